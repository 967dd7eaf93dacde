"""Detection of columns that are a forward difference or return of another column.

Candidates are looked up by value in a few blocks of rows, so the search is not quadratic in the
number of columns. Each candidate is then verified in all rows.
"""

import re
from collections.abc import Callable, Iterator
from functools import cached_property
from weakref import WeakKeyDictionary

import numpy as np

from foldseal.columnar.arrays import Floats, Ints, Mask, find_run_starts, sample_indices, unique
from foldseal.dataset.dataset import Dataset, require_not_none
from foldseal.features.encoding import compute_median_tolerance, nullify_tokens
from foldseal.features.matrix import FeatureMatrix
from foldseal.features.target import compute_segment_ids
from foldseal.frozen_dataclass import frozen_dataclass, identity_dataclass

_MAX_HORIZON, _MIN_MAX_HORIZON = 366, 32
# The maximum product of columns and horizons, which shortens the horizons of a wide table.
_MAX_SEARCH_SIZE = 40_000
_BLOCK_ROW_COUNT = 512
# The position of the first anchor row in each block, as a fraction of its length.
_ANCHOR_POSITIONS = (0.05, 0.25, 0.5)
# Linearly independent over the integers, so that different integer rows have different sums.
_ANCHOR_WEIGHTS = np.sqrt([1.0, 2.0, 3.0, 5.0])
_MAX_NEIGHBORS, _MAX_CANDIDATES = 256, 4
_MIN_MATCHING_ROWS, _MIN_UNIQUE_VALUES = 20, 5
# Rows that were dropped after the computation shift the rows before them.
_MIN_MATCH_RATE = 0.9
_FLOAT32_ERROR = 2.4e-7
# Names of columns whose value is known before their row: by an unknown lag, or by one row.
_LAGGED_NAME = re.compile(r"(?<![a-z])(lag|prev|prior|shift|past|yesterday)", re.IGNORECASE)
_OPENING_NAME = re.compile(r"open|start|begin|before|balance|inventory", re.IGNORECASE)


@frozen_dataclass
class _Formula:
    """A function of a column's current and later values."""

    name: str
    compute: Callable[[Floats, Floats], Floats]
    # The factor that converts a relative error of the operands to an error of the result. None if
    # it is the operands' magnitude.
    error_scale: float | None = 1


_FORMULAS = (
    _Formula("difference", lambda current, later: later - current, None),
    _Formula("difference", lambda current, later: current - later, None),
    _Formula("return", lambda current, later: later / current - 1),
    _Formula("return", lambda current, later: current / later - 1),
    _Formula("percentage return", lambda current, later: 100 * (later / current - 1), 100),
    _Formula("log return", lambda current, later: np.log(later / current)),
    _Formula("ratio", lambda current, later: later / current),
)


@identity_dataclass
class ForwardDifference:
    """A column that is computed from a value `horizon` rows later in the series.

    The column is the label if `column_name` is None.
    """

    column_name: str | None
    source_name: str
    formula_name: str
    horizon: int
    # The rows whose later operand is not known at their time, or at their label time for a label.
    row_indices: Ints
    # False if the source may be a lagged column or a running total, whose next value is known.
    is_conclusive: bool


_RESULTS = WeakKeyDictionary[FeatureMatrix, list[ForwardDifference]]()


def find_forward_differences(
    features: FeatureMatrix, dataset: Dataset, labels: Floats | None
) -> list[ForwardDifference]:
    """Return the forward differences among `features` and `labels` of a timed `dataset`.

    The result is cached for the lifetime of `features`, because two rules report it.
    """
    if features not in _RESULTS:
        with np.errstate(all="ignore"):
            _RESULTS[features] = list(_DifferenceSearch(features, dataset, labels).iter_matches())
    return _RESULTS[features]


@identity_dataclass
class _DifferenceSearch:
    """A search in which the label has the column index that follows the last feature."""

    features: FeatureMatrix
    dataset: Dataset
    labels: Floats | None

    @property
    def _feature_count(self) -> int:
        return len(self.features.column_names)

    @cached_property
    def _series_order(self) -> Ints:
        return self.dataset.argsort_by_series()

    @cached_property
    def _segment_ids(self) -> Ints:
        return compute_segment_ids(self.dataset, self._series_order)

    @cached_property
    def _blocks(self) -> list[Floats]:
        """Consecutive rows of the longest segments, each of shape (column count, row count)."""
        starts = np.flatnonzero(find_run_starts(self._segment_ids))
        lengths = np.diff(starts, append=self.dataset.row_count)
        longest = np.argsort(-lengths, kind="stable")[: len(_ANCHOR_POSITIONS)]
        longest = longest[2 * lengths[longest] > lengths.max()]
        block_rows = []
        for index, position in enumerate(_ANCHOR_POSITIONS):
            segment = longest[index % len(longest)]
            length = min(int(lengths[segment]), _BLOCK_ROW_COUNT)
            start = int(starts[segment] + (lengths[segment] - length) * position)
            block_rows.append(self._series_order[start : start + length])
        rows = np.concatenate(block_rows)
        columns = range(self._feature_count + (self.labels is not None))
        values = np.array([self._read_column(column, rows) for column in columns])
        return np.split(values, np.cumsum([len(rows) for rows in block_rows[:-1]]), axis=1)

    def _read_column(self, column: int, rows: Ints) -> Floats:
        """Return the `rows` of `column`, with NaN for each value that is not a number."""
        is_label = column == self._feature_count
        values = (require_not_none(self.labels) if is_label else self.features[column])[rows]
        return nullify_tokens(values)

    @cached_property
    def _tolerances(self) -> dict[int, float]:
        """The rounding error of each column that has enough distinct values to be matched."""
        tolerances = {}
        for column, values in enumerate(np.hstack(self._blocks)):
            values = unique(values[~np.isnan(values)])
            if len(values) >= _MIN_UNIQUE_VALUES:
                fractions = values[values != np.rint(values)]
                tolerances[column] = compute_median_tolerance(
                    fractions[sample_indices(len(fractions), 32)]
                )
        return tolerances

    def iter_matches(self) -> Iterator[ForwardDifference]:
        """Yield at most one forward difference for each column."""
        if self.dataset.row_count < _MIN_MATCHING_ROWS:
            return
        candidates = dict[int, set[tuple[int, int, int]]]()
        for block, position in zip(self._blocks, _ANCHOR_POSITIONS, strict=True):
            anchor_block = block[:, int(block.shape[1] * position) :]
            for column, candidate in self._iter_candidates(anchor_block):
                candidates.setdefault(column, set()).add(candidate)
        for column in sorted(candidates):
            for horizon, source, formula_index in sorted(candidates[column])[:_MAX_CANDIDATES]:
                if match := self._verify(column, source, horizon, _FORMULAS[formula_index]):
                    if len(match.row_indices):
                        yield match
                    break

    def _iter_candidates(self, block: Floats) -> Iterator[tuple[int, tuple[int, int, int]]]:
        """Yield the candidate forward differences that match the first rows of `block`.

        Each item is `(column, (horizon, source, formula index))`.
        """
        sources = [column for column in self._tolerances if column < self._feature_count]
        anchor_count = len(_ANCHOR_WEIGHTS)
        max_horizon = min(
            max(_MAX_SEARCH_SIZE // max(len(sources), 1), _MIN_MAX_HORIZON),
            _MAX_HORIZON,
            block.shape[1] - anchor_count,
        )
        if not sources or max_horizon < 1:
            return
        source_block = block[sources]
        # Both have the axes (anchor, source, horizon).
        current = source_block[:, :anchor_count].T[:, :, None]
        later = np.array(
            [source_block[:, row + 1 : row + 1 + max_horizon] for row in range(anchor_count)]
        )
        results = np.stack([formula.compute(current, later) for formula in _FORMULAS], axis=1)
        shape, results = results.shape[1:], results.reshape(anchor_count, -1)
        sums = _ANCHOR_WEIGHTS @ results
        order = np.argsort(sums)
        sums = sums[order]
        magnitudes = np.nan_to_num(np.abs(current).max(axis=(0, 2)))
        scales = [
            np.full(len(sources), formula.error_scale) if formula.error_scale else magnitudes
            for formula in _FORMULAS
        ]
        errors = 2 * _FLOAT32_ERROR * np.ravel(scales)
        for column, tolerance in self._tolerances.items():
            anchors = block[column, :anchor_count]
            if not np.ptp(anchors) > 0:
                continue
            center = int(np.searchsorted(sums, _ANCHOR_WEIGHTS @ anchors))
            neighbors = order[max(center - _MAX_NEIGHBORS, 0) : center + _MAX_NEIGHBORS]
            distances = np.abs(results[:, neighbors] - anchors[:, None]).max(axis=0)
            matches = neighbors[distances <= tolerance + errors[neighbors // max_horizon]]
            for match in matches[: 4 * _MAX_CANDIDATES].tolist():
                formula_index, source_index, offset = map(int, np.unravel_index(match, shape))
                source, horizon = sources[source_index], offset + 1
                is_match, is_informative = _match_formula(
                    block[column], block[source], horizon, _FORMULAS[formula_index], tolerance
                )
                if source != column and 2 * is_match.sum() > is_informative.sum():
                    yield column, (horizon, source, formula_index)

    def _verify(
        self, column: int, source: int, horizon: int, formula: _Formula
    ) -> ForwardDifference | None:
        """Return the match if `column` is `formula` of `source` at `horizon`, or else None."""
        order, tolerance = self._series_order, self._tolerances[column]
        values, source_values = self._read_column(column, order), self._read_column(source, order)
        is_match, is_informative = _match_formula(
            values, source_values, horizon, formula, tolerance
        )
        is_in_segment = self._segment_ids[horizon:] == self._segment_ids[:-horizon]
        indices = np.flatnonzero(is_match & is_in_segment)
        if (
            len(indices) < _MIN_MATCH_RATE * np.count_nonzero(is_informative & is_in_segment)
            or np.count_nonzero(find_run_starts(values[indices])) < _MIN_MATCHING_ROWS
        ):
            return None
        # A trend or a smooth curve is predictable, so its next step is not future data.
        steps = np.abs(np.diff(source_values, 2))
        error = _FLOAT32_ERROR * np.abs(source_values[1:-1])
        is_backward_match, _ = _match_formula(
            values[horizon:], source_values[:-horizon], horizon, formula, tolerance
        )
        if 2 * is_backward_match.sum() > len(indices) or (
            np.count_nonzero(steps > error) < len(indices) / 4
        ):
            return None
        times, is_label = require_not_none(self.dataset.times), column == self._feature_count
        deadlines = (times.label_time_codes if is_label else times.time_codes)[order[indices]]
        is_late = np.ones(len(indices), bool)
        for lag, time_codes in self._iter_aliases(source):
            alias_indices = (indices + horizon - lag).clip(min=0)
            is_late &= (time_codes[order[alias_indices]] > deadlines) & (
                self._segment_ids[alias_indices] == self._segment_ids[indices]
            )
        source_name = self.features.column_names[source]
        is_opening_value = bool(_OPENING_NAME.search(source_name)) or (
            formula.error_scale is None and self._is_running_total(source_values, values[indices])
        )
        is_conclusive = not _LAGGED_NAME.search(source_name) and not (
            is_opening_value
            and (times.time_codes[order[indices + horizon - 1]] <= deadlines)[is_late].all()
        )
        return ForwardDifference(
            None if is_label else self.features.column_names[column],
            source_name,
            formula.name,
            horizon,
            np.sort(order[indices[is_late]]),
            is_conclusive,
        )

    def _is_running_total(self, source_values: Floats, steps: Floats) -> bool:
        """Return whether `source_values` start at 0 or null, or all `steps` have one sign."""
        return bool(not abs(source_values[0]) > 0 or steps.min() >= 0 or steps.max() <= 0)

    def _iter_aliases(self, source: int) -> Iterator[tuple[int, Ints]]:
        """Yield each lag at which `source` equals a column, and that column's time codes.

        The time codes indicate when the column's values become available. The difference between a
        price and its lagged copy is a backward difference of the price, but also a forward
        difference of the copy. A periodic column is a lagged copy of itself.
        """
        times = require_not_none(self.dataset.times)
        yield 0, times.time_codes
        for block in self._blocks:
            if len(rows := np.flatnonzero(~np.isnan(block[source]))[-8:]) < 2:
                continue
            columns, lags = np.nonzero(
                np.isclose(block[:, : rows[-1]][:, ::-1], block[source, rows[-1]], 1e-6, 0)
            )
            lags += 1
            earlier_rows = rows[:, None] - lags
            is_equal = np.isclose(
                block[columns, earlier_rows.clip(min=0)], block[source, rows, None], 1e-6, 0
            )
            is_alias = is_equal.all(axis=0) & (lags <= rows[0])
            is_label = columns == self._feature_count
            for mask, time_codes in (
                (is_alias & ~is_label, times.time_codes),
                (is_alias & is_label, times.label_time_codes),
            ):
                if mask.any():
                    yield int(lags[mask].max()), time_codes
            # One block suffices, unless `source` is constant in these rows.
            if np.ptp(block[source, rows]) > 0:
                return


def _match_formula(
    values: Floats, source_values: Floats, horizon: int, formula: _Formula, tolerance: float
) -> tuple[Mask, Mask]:
    """Return the masks of matching and of informative rows, without the last `horizon` rows.

    A row is informative unless it has a null, or it matches while `source_values` is unchanged.
    """
    current, later, values = source_values[:-horizon], source_values[horizon:], values[:-horizon]
    distances = np.abs(formula.compute(current, later) - values)
    scale = formula.error_scale or np.abs(current) + np.abs(later)
    is_match = distances <= tolerance + _FLOAT32_ERROR * (scale + np.abs(values))
    is_informative = np.isfinite(distances) & ~(is_match & (current == later))
    return is_match & is_informative, is_informative
