"""Whether two sets of rows share rows, as opposed to having rows that are equal by chance."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from math import log

import numpy as np

from foldseal.columnar.arrays import (
    Floats,
    Mask,
    compute_bernoulli_divergence,
    indices_to_mask,
    unique,
)
from foldseal.dataset.dataset import Dataset, SourceLocation
from foldseal.dataset.selection import RangeSelection
from foldseal.features.duplicates import find_duplicates
from foldseal.features.encoding import UInt64Array, update_row_hashes
from foldseal.features.matrix import FeatureMatrix, SpooledBlock, open_spool_file
from foldseal.features.occurrences import (
    count_occurrences,
)
from foldseal.frozen_dataclass import frozen_dataclass
from foldseal.tracing.events import SplitCall
from foldseal.tracing.lineage import Ancestor, Lineage
from foldseal.tracing.matrices import Matrix, RowView

_SIGNIFICANCE_LEVEL = 1e-4
# Rows with equal index labels are the same rows if nearly all of them have equal values.
_MIN_LABEL_AGREEMENT, _INDEX_SIGNIFICANCE_LEVEL = 0.95, 0.02
# Fewer scored rows than this are tested at a stricter level.
_MIN_INDEXED_ROWS, _SHORT_INDEX_SIGNIFICANCE_LEVEL = 8, _INDEX_SIGNIFICANCE_LEVEL**4
# Fewer duplicates than this change a score little, and most public tables have some.
_MIN_DUPLICATE_SHARE, _MIN_DUPLICATE_COUNT = 0.1, 5


@frozen_dataclass
class RowOverlap:
    """The number of rows that a first and a second set of rows share."""

    count: int = 0
    # Whether the shared rows are all rows of the first set, and all rows of the second.
    covers_first: bool = False
    covers_second: bool = False
    # Whether the sets are known to be different rows of one matrix.
    is_disjoint: bool = False


@contextmanager
def stack_views(
    views: Sequence[RowView], columns: Sequence[int]
) -> Iterator[tuple[FeatureMatrix, Dataset]]:
    """Yield the `columns` of the concatenated `views`, as the feature detectors take them."""
    row_count = sum(view.row_count for view in views)
    names = [views[0].matrix.get_column_name(column) or f"column {column}" for column in columns]
    with open_spool_file() as spool:
        offsets = [
            spool.append_array(np.concatenate([view.read_column(column) for view in views]))
            for column in columns
        ]
        features = FeatureMatrix(names, spool, [SpooledBlock(np.array(offsets), row_count)])
        yield features, Dataset(row_count, SourceLocation(""))


class RowComparer:
    """Compares the rows of views, using their lineage."""

    def __init__(self, lineage: Lineage) -> None:
        self.lineage = lineage
        self._overlaps: dict[tuple[object, object], RowOverlap] = {}

    def find_overlap(self, first: RowView, second: RowView) -> RowOverlap:
        """Return the rows that `first` and `second` share."""
        if (key := (first.key, second.key)) not in self._overlaps:
            self._overlaps[key] = self._compute_overlap(first, second)
        return self._overlaps[key]

    def count_duplicates(
        self, fit: RowView, scored: RowView, labels: tuple[Floats, Floats] | None
    ) -> int:
        """Return how many `scored` rows have a duplicate in `fit`, if that is far beyond chance.

        A duplicate must also have the same label, if `labels` has those of both sides.
        """
        min_count = max(_MIN_DUPLICATE_SHARE * scored.row_count, _MIN_DUPLICATE_COUNT)
        hashes = fit.read_hashes(), scored.read_hashes()
        if (count := np.count_nonzero(_is_in(hashes[1], hashes[0]))) < min_count:
            return 0
        if labels:
            fit_keys, scored_keys = map(update_row_hashes, hashes, labels, strict=True)
            if np.count_nonzero(_is_in(scored_keys, fit_keys)) < _MIN_LABEL_AGREEMENT * count:
                return 0
        # A step can make a few categories look like measurements, so use the earliest state.
        *_, (fit, scored) = self._iter_comparable_views(fit, scored)
        columns = [column for column in fit.content.columns if column in scored.content.positions]
        with stack_views([fit, scored], columns) as (features, dataset):
            sides = (
                RangeSelection.from_range(0, fit.row_count),
                RangeSelection.from_range(fit.row_count, dataset.row_count),
            )
            result = find_duplicates(features, dataset, include_rounded=False, fit_rows=sides[0])
        rows, _ = result.exact_clusters.find_cross_split_pairs(
            sides[:1], sides[1], dataset.row_count
        )
        # The detector ignores some columns, and only the hashes cover all of them.
        is_equal = _is_in(scored.read_hashes(), fit.read_hashes())
        count = np.count_nonzero(is_equal[rows - fit.row_count])
        return int(count) if count >= min_count else 0

    def _compute_overlap(self, first: RowView, second: RowView) -> RowOverlap:
        if first.content is second.content and first.rows is None and second.rows is None:
            return RowOverlap(first.row_count, True, True)
        for first_state, second_state in self.iter_common_ancestors(first, second):
            if first_state.is_exact and second_state.is_exact:
                return _intersect_rows(first_state.view, second_state.view)
        overlaps = [_compare_values(*pair) for pair in self._iter_comparable_views(first, second)]
        return max(overlaps, key=lambda overlap: overlap.count, default=RowOverlap())

    def iter_common_ancestors(
        self, first: RowView, second: RowView
    ) -> Iterator[tuple[Ancestor, Ancestor]]:
        """Yield the states of `first` and `second` that are rows of one matrix."""
        first_states = self.lineage.list_ancestors(first, second.row_count)
        by_content = {state.view.content: state for state in reversed(first_states)}
        for state in self.lineage.list_ancestors(second, first.row_count):
            if state.view.content in by_content:
                yield by_content[state.view.content], state

    def _iter_comparable_views(
        self, first: RowView, second: RowView
    ) -> Iterator[tuple[RowView, RowView]]:
        """Yield the states of `first` and `second` with equally many columns, the latest first."""
        first_views, second_views = (
            [
                # An inexact link may name an equal row, which has another index label.
                state.view
                if state.is_exact
                else RowView(Matrix(state.view.content), state.view.rows)
                for state in self.lineage.list_ancestors(view, other.row_count)
                # The input of a split has the same values as its output.
                if state.is_whole and state.view.row_count and not isinstance(state.call, SplitCall)
            ]
            for view, other in ((first, second), (second, first))
        )
        for first_view in first_views:
            for second_view in second_views:
                if first_view.content.column_count == second_view.content.column_count:
                    yield first_view, second_view


def _is_in(values: UInt64Array, reference: UInt64Array) -> Mask:
    return count_occurrences(values, reference) > 0


def _intersect_rows(first: RowView, second: RowView) -> RowOverlap:
    """Return the overlap of two views of one matrix."""
    first_mask, second_mask = (
        indices_to_mask(view.get_row_indices(), view.matrix.row_count) for view in (first, second)
    )
    count = np.count_nonzero(first_mask & second_mask)
    covers_first, covers_second = (
        bool(count and count == np.count_nonzero(mask)) for mask in (first_mask, second_mask)
    )
    return RowOverlap(int(count), covers_first, covers_second, not count)


def _compare_values(first: RowView, second: RowView) -> RowOverlap:
    """Return the overlap of two views with the same columns, from their values and indexes."""
    first_hashes, second_hashes = first.read_hashes(), second.read_hashes()
    occurrence_counts = count_occurrences(second_hashes, first_hashes)
    if not (is_shared := occurrence_counts > 0).any():
        return RowOverlap()
    if np.array_equal(np.sort(first_hashes), np.sort(second_hashes)) and len(first_hashes) > 1:
        return RowOverlap(second.row_count, True, True)
    first_labels, second_labels = first.read_row_labels(), second.read_row_labels()
    if first_labels is not None and second_labels is not None:
        first_keys = update_row_hashes(first_hashes, first_labels.view(np.float64))
        second_keys = update_row_hashes(second_hashes, second_labels.view(np.float64))
        is_same = _is_in(second_keys, first_keys)
        labelled_count = np.count_nonzero(count_occurrences(second_labels, first_labels))
        log_probability = np.log(occurrence_counts[is_same] / first.row_count).sum()
        is_short = second.row_count < _MIN_INDEXED_ROWS
        level = _SHORT_INDEX_SIGNIFICANCE_LEVEL if is_short else _INDEX_SIGNIFICANCE_LEVEL
        if is_same.sum() >= _MIN_LABEL_AGREEMENT * labelled_count and log_probability < log(level):
            return _build_overlap(is_same, _is_in(first_keys, second_keys))
    if _exceeds_own_duplicates(first_hashes, is_shared, len(unique(second_hashes))):
        return _build_overlap(is_shared, _is_in(first_hashes, second_hashes))
    return RowOverlap()


def _build_overlap(is_second_shared: Mask, is_first_shared: Mask) -> RowOverlap:
    count = int(np.count_nonzero(is_second_shared))
    return RowOverlap(count, bool(is_first_shared.all()), bool(is_second_shared.all()))


def _exceeds_own_duplicates(hashes: UInt64Array, is_shared: Mask, trial_count: int) -> bool:
    """Return whether more rows are in `hashes` than new rows of the same population would be.

    A new row is in `hashes` about as often as one of their own rows has a duplicate. `trial_count`
    is the number of distinct new rows.
    """
    duplicate_count = np.count_nonzero(count_occurrences(hashes, hashes) > 1)
    # The margin of three standard errors covers the error of this estimate.
    probability = (duplicate_count + 3 * np.sqrt(2 * duplicate_count) + 2) / (len(hashes) + 2)
    rate = np.count_nonzero(is_shared) / len(is_shared)
    return bool(
        rate > probability
        and trial_count * compute_bernoulli_divergence(rate, probability)
        > -log(_SIGNIFICANCE_LEVEL)
    )
