"""The last side of a split and its labels, which `--predictions` is scored against."""

from collections.abc import Sequence

from foldseal.checking.loading import LoadedTable, parse_label_column
from foldseal.checking.options import CheckOptions
from foldseal.dataset.dataset import require_not_none
from foldseal.errors import UsageError
from foldseal.frozen_dataclass import identity_dataclass
from foldseal.results.evidence import Evidence
from foldseal.rules.subjects import SidePair
from foldseal.tables.io.table import TableReader
from foldseal.tables.parsing.labels import LabelColumn


@identity_dataclass
class ScoredSideEvidence(Evidence):
    """The fit side and the last side of a split, with the label of each table row."""

    in_json = False

    sides: SidePair
    labels: LabelColumn
    # Whether the id and time columns identify rows.
    has_keys: bool


def read_scored_side(
    reader: TableReader, table: LoadedTable, pairs: Sequence[SidePair], options: CheckOptions
) -> ScoredSideEvidence | None:
    """Return the last side of `pairs`, or None if a side is empty."""
    if not pairs:
        return None
    if pairs[0].fold != pairs[-1].fold:
        raise UsageError("--predictions requires a single split, but there are several folds.")
    if not (labels := table.labels):
        name = require_not_none(options.roles.label)
        missing_values = options.read_options.missing_values
        labels = parse_label_column(reader.read_table([name]), name, missing_values)
    sides = next(pair for pair in pairs if pair.score_name == pairs[-1].score_name)
    return ScoredSideEvidence(sides, labels, table.has_keys)
