"""The subject that feature detectors share, and the evidence of the rows that they flag."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from foldseal.columnar.arrays import Floats, Ints
from foldseal.dataset.dataset import Dataset
from foldseal.dataset.selection import RowSelection
from foldseal.frozen_dataclass import identity_dataclass
from foldseal.results.catalog import Rule
from foldseal.results.evidence import Evidence

if TYPE_CHECKING:
    from foldseal.features.duplicates import DuplicateSearchResult
    from foldseal.features.loading import FeatureTable
    from foldseal.features.matrix import FeatureMatrix

# A fold's name (None for a single split) and its sides in order, starting with the fit side.
NamedSides = tuple[str | int | None, dict[str, RowSelection]]


@identity_dataclass
class SplitFeatures:
    """The features and labels of `dataset`, with the sides of its split or of each fold.

    `features` has the encoded values. `table` can be read again for the original strings.
    """

    table: FeatureTable
    dataset: Dataset
    features: FeatureMatrix
    labels: Floats | None
    splits: Sequence[NamedSides]
    emit_notes: bool = True
    # Lets a detector omit the rows that are already reported as duplicates.
    duplicates: DuplicateSearchResult | None = None


@identity_dataclass
class FlaggedRows(Evidence):
    """The held-out rows that cause a row-level finding, and the matching fit row of each."""

    in_json = False

    rule: Rule
    dataset: Dataset
    side: str
    fold: str | int | None
    row_indices: Ints
    matched_row_indices: Ints


def iter_sides_with_predecessors(
    sides: dict[str, RowSelection],
) -> Iterator[tuple[dict[str, RowSelection], str, RowSelection]]:
    """Yield each non-empty entry of `sides` after the first, with all preceding entries.

    Test rows are also compared with validation, because a final model is fitted on both train and
    validation.
    """
    earlier_sides: dict[str, RowSelection] = {}
    for name, rows in sides.items():
        if rows.row_count:
            if earlier_sides:
                yield earlier_sides, name, rows
            earlier_sides = {**earlier_sides, name: rows}
