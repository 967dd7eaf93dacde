"""Assignment of label times, and detection of labels that are not known yet."""

from dataclasses import replace
from datetime import timedelta
from typing import Protocol

import numpy as np

from foldseal.columnar.arrays import (
    Ints,
    Mask,
    count_codes,
    factorize,
    find_run_starts,
    has_duplicates,
    indices_to_mask,
    subsample_values,
)
from foldseal.dataset.dataset import Dataset, DecodedTable, TimeColumns, require_not_none
from foldseal.dataset.schema import Roles
from foldseal.freezing.options import Horizon
from foldseal.frozen_dataclass import identity_dataclass
from foldseal.tables.parsing.datetimes import apply_duration_horizon

_SPAN_SAMPLE_SIZE = 1 << 16


class RowSequence(Protocol):
    """Time-ordered row sequences for computing horizon offsets."""

    def find_lead_times(self, step_count: int) -> tuple[Ints, Mask]:
        """Return the time code `step_count` steps after each row, and an out-of-range mask.

        The mask is true for the rows whose series has no time at that offset.
        """

    def find_trailing_rows(self, flagged: Mask) -> Mask:
        """Return the `flagged` rows that are followed only by flagged rows in their series."""

    def find_last_rows(self) -> Ints:
        """Return, for each row, the index of the last row of its series."""

    def is_every_series_flagged(self, flagged: Mask, candidates: Mask) -> bool:
        """Return whether every series with a row in `candidates` has a `flagged` row."""


def create_row_sequence(dataset: Dataset, has_horizon: bool) -> RowSequence:
    """Return a `RowSequence` for `dataset`, with one series per id by default.

    If `has_horizon` is true and no id repeats, all rows form one global series.
    """
    if has_horizon and dataset.ids and not has_duplicates(dataset.compute_id_codes()):
        return GlobalTimeSequence(require_not_none(dataset.times).time_codes)
    return PerIdSequence(dataset)


class PerIdSequence:
    """A `RowSequence` with one time-ordered series per id."""

    def __init__(self, dataset: Dataset) -> None:
        self._time_codes = require_not_none(dataset.times).time_codes
        self._order = dataset.argsort_by_series()
        self._is_series_start = np.zeros(dataset.row_count, bool)
        self._is_series_start[:1] = True
        for column in dataset.ids:
            self._is_series_start |= find_run_starts(column.codes[self._order])

    def find_lead_times(self, step_count: int) -> tuple[Ints, Mask]:
        order, series_codes = self._order, np.cumsum(self._is_series_start, dtype=np.uint32)
        stop = max(len(order) - step_count, 0)
        has_next = series_codes[:stop] == series_codes[step_count:]
        rows = order[:stop][has_next]
        later_codes = self._time_codes.copy()
        later_codes[rows] = self._time_codes[order[step_count:][has_next]]
        return later_codes, ~indices_to_mask(rows, len(order))

    def find_trailing_rows(self, flagged: Mask) -> Mask:
        sorted_flags = flagged[self._order]
        unflagged_counts = np.cumsum(~sorted_flags, dtype=np.uint32)
        is_trailing = sorted_flags & (
            unflagged_counts == self._broadcast_last_values(unflagged_counts)
        )
        return indices_to_mask(self._order[is_trailing], len(flagged))

    def find_last_rows(self) -> Ints:
        last_rows = np.empty_like(self._order)
        last_rows[self._order] = self._broadcast_last_values(self._order)
        return last_rows

    def is_every_series_flagged(self, flagged: Mask, candidates: Mask) -> bool:
        starts = np.flatnonzero(self._is_series_start)
        has_flag, has_candidate = (
            np.logical_or.reduceat(mask[self._order], starts) for mask in (flagged, candidates)
        )
        return bool(has_candidate.any() and has_flag[has_candidate].all())

    def _broadcast_last_values(self, sorted_values: Ints) -> Ints:
        """Replace each of `sorted_values` with the last value of its series."""
        last_indices = np.flatnonzero(np.append(self._is_series_start[1:], True))
        return np.repeat(sorted_values[last_indices], np.diff(last_indices, prepend=-1))


class GlobalTimeSequence:
    """A single series of the table's distinct times, for tables in which no id repeats."""

    def __init__(self, time_codes: Ints) -> None:
        self._time_codes = time_codes

    def find_lead_times(self, step_count: int) -> tuple[Ints, Mask]:
        is_used = indices_to_mask(self._time_codes, int(self._time_codes.max()) + 1)
        used_codes = np.flatnonzero(is_used).astype(self._time_codes.dtype)
        target_ranks = (np.cumsum(is_used) - 1)[self._time_codes] + min(step_count, len(used_codes))
        beyond_horizon = target_ranks >= len(used_codes)
        return np.where(
            beyond_horizon, self._time_codes, used_codes.take(target_ranks, mode="clip")
        ), beyond_horizon

    def find_trailing_rows(self, flagged: Mask) -> Mask:
        return flagged if flagged.all() else self._time_codes > self._time_codes[~flagged].max()

    def find_last_rows(self) -> Ints:
        return np.full(len(self._time_codes), self._time_codes.argmax())

    def is_every_series_flagged(self, flagged: Mask, candidates: Mask) -> bool:
        return bool(candidates.any() and flagged.any())


class CensoringDetector:
    """A classifier of missing labels, by comparison with the table's last time and last label."""

    def __init__(self, times: TimeColumns, is_labelled: Mask, has_label_time: Mask) -> None:
        self._times, self._is_labelled, self._has_label_time = times, is_labelled, has_label_time
        self._ticks = ticks = times.axis.view(np.int64)
        row_times, label_times = times.time_codes[is_labelled], times.label_time_codes[is_labelled]
        spans = ticks[label_times] - ticks[row_times]
        self._max_span = int(spans.max())
        self._median_span = int(np.median(subsample_values(spans, _SPAN_SAMPLE_SIZE)))
        self._last_time = int(ticks[times.time_codes.max()])
        self._last_labelled_time = int(ticks[row_times.max()])
        self._last_label_time = int(ticks[label_times.max()])

    def find_labels_past_horizon(self, candidates: Mask) -> Mask:
        """Return the `candidates` whose label should be known by the table's last time."""
        rows = np.flatnonzero(candidates)
        return indices_to_mask(
            rows[self._find_rows_past_horizon(rows, self._last_time)], len(candidates)
        )

    def find_early_series_ends(self, candidates: Mask, last_rows: Ints) -> Mask:
        """Return the `candidates` whose series or labels end before the table's last time."""
        times, rows = self._times, np.flatnonzero(candidates)
        series_end = self._ticks[times.time_codes[last_rows[rows]]]
        has_ended = series_end + max(self._median_span, 1) <= self._last_time
        # Once a label reaches the last row, later ones cannot be known, even after a long gap.
        reaches_end = self._is_labelled & (times.label_time_codes >= times.time_codes[last_rows])
        is_complete = indices_to_mask(last_rows[reaches_end], len(candidates))[last_rows[rows]]
        is_early = has_ended | (self._find_rows_past_horizon(rows, series_end) & ~is_complete)
        return indices_to_mask(rows[is_early], len(candidates))

    def _find_rows_past_horizon(self, rows: Ints, end: Ints | int) -> Mask:
        """Return which of `rows` should have a known label before the time `end`."""
        row_times = self._ticks[self._times.time_codes[rows]]
        label_times = self._ticks[self._times.label_time_codes[rows]]
        due_time = np.where(self._has_label_time[rows], label_times, row_times + self._max_span)
        is_due: Mask = due_time < np.minimum(end, self._last_label_time)
        return is_due & (row_times <= self._last_labelled_time)


@identity_dataclass
class LabelTimeTable:
    """A decoded table with label times, and masks of the rows whose label is unknown."""

    table: DecodedTable
    # The rows at the end that have no label, or no label time.
    trailing_null_mask: Mask
    # The rows that have no row `horizon` ahead.
    beyond_horizon_mask: Mask
    # If every series ends in more empty labels than the horizon explains, those rows.
    overdue_mask: Mask
    # The trailing null or beyond-horizon rows whose series, or labels, end before the table does.
    ended_early_mask: Mask


def assign_label_times(
    table: DecodedTable, roles: Roles, horizon: Horizon | None
) -> LabelTimeTable:
    """Return `table` with label times from `horizon`, and masks of rows with unknown labels.

    An empty label in the middle of a series remains a cell error.
    """
    dataset, no_rows = table.dataset, np.zeros(table.dataset.row_count, bool)
    null_mask = find_null_rows(table, roles.label, roles.label_time)
    if not _is_sortable(table, roles) or not (horizon or null_mask.any()):
        return LabelTimeTable(table, no_rows, no_rows, no_rows, no_rows)
    sequence, beyond_horizon = create_row_sequence(dataset, horizon is not None), no_rows
    if isinstance(horizon, timedelta):
        dataset = replace(
            dataset, times=apply_duration_horizon(require_not_none(dataset.times), horizon)
        )
    elif horizon:
        label_time_codes, beyond_horizon = sequence.find_lead_times(horizon)
        dataset = replace(
            dataset,
            times=replace(require_not_none(dataset.times), label_time_codes=label_time_codes),
        )
    table = DecodedTable(dataset, table.cell_errors)
    trailing, overdue = no_rows, no_rows
    if null_mask.any():
        trailing = sequence.find_trailing_rows(beyond_horizon | null_mask) & null_mask
        if horizon is not None:
            overdue = _find_uncensored_null_labels(dataset, sequence, null_mask, beyond_horizon)
    unknown_mask = trailing | beyond_horizon
    is_labelled = table.get_valid_rows().to_mask(dataset.row_count) & ~unknown_mask
    if not unknown_mask.any() or not is_labelled.any():
        return LabelTimeTable(table, trailing, beyond_horizon, overdue, no_rows)
    has_label_time = ~(beyond_horizon | find_null_rows(table, roles.label_time))
    detector = CensoringDetector(require_not_none(dataset.times), is_labelled, has_label_time)
    if _is_panel(dataset):
        ended_early = detector.find_early_series_ends(unknown_mask, sequence.find_last_rows())
        return LabelTimeTable(table, trailing, beyond_horizon, overdue, ended_early)
    # An id with one row is not a series, so only the end of the table explains its empty label.
    trailing = trailing & (overdue | beyond_horizon | ~detector.find_labels_past_horizon(trailing))
    ended_early = detector.find_early_series_ends(beyond_horizon, sequence.find_last_rows())
    return LabelTimeTable(table, trailing, beyond_horizon, overdue, ended_early)


def find_interior_unlabelled_rows(
    table: DecodedTable, roles: Roles, horizon: Horizon | None
) -> Mask:
    """Return a mask of the rows of `table` with a null label, excluding trailing rows.

    Trailing rows are excluded because they count as steps when `horizon` is applied.
    """
    null_mask = find_null_rows(table, roles.label)
    if not null_mask.any() or not _is_sortable(table, roles):
        return null_mask
    return null_mask & ~create_row_sequence(table.dataset, horizon is not None).find_trailing_rows(
        null_mask
    )


def find_null_rows(table: DecodedTable, *columns: str | None) -> Mask:
    """Return a mask of the rows that are empty in any of `columns`."""
    null_mask = np.zeros(table.dataset.row_count, bool)
    for cell_error in table.cell_errors:
        if cell_error.is_empty and cell_error.column in columns:
            null_mask[cell_error.rows] = True
    return null_mask


def _is_panel(dataset: Dataset) -> bool:
    """Return whether `dataset` is panel data: most rows have ids that are not unique."""
    if not dataset.ids:
        return True
    row_counts = count_codes(*factorize(dataset.compute_id_codes()))
    return 2 * int(np.count_nonzero(row_counts == 1)) < dataset.row_count


def _is_sortable(table: DecodedTable, roles: Roles) -> bool:
    """Return whether `table` has times, at least one row, and no invalid key."""
    has_times = table.dataset.times is not None and table.dataset.row_count > 0
    return has_times and not any(
        cell_error.column in roles.key_columns for cell_error in table.cell_errors
    )


def _find_uncensored_null_labels(
    dataset: Dataset, sequence: RowSequence, null_mask: Mask, beyond_horizon: Mask
) -> Mask:
    """Return a mask of the trailing null labels in `null_mask` that are not censored.

    A label is uncensored if its row is not in `beyond_horizon` and its label time is at or before
    the last time of its series. The mask is all false unless every labelled series has such a row.
    """
    times = require_not_none(dataset.times)
    is_due = ~beyond_horizon & (
        times.label_time_codes <= times.time_codes[sequence.find_last_rows()]
    )
    overdue = sequence.find_trailing_rows(null_mask) & is_due
    return (
        overdue if sequence.is_every_series_flagged(overdue, ~null_mask) else np.zeros_like(overdue)
    )
