"""Join of a provided table to the frozen dataset by key."""

from collections.abc import Collection, Iterable, Sequence

import numpy as np

from foldseal.columnar import arrow
from foldseal.columnar.arrays import (
    Ints,
    Mask,
    combine_codes,
    downcast_codes,
    find_duplicate_rows,
    find_indices,
    indices_to_mask,
    make_chunk_slices,
)
from foldseal.dataset.dataset import Dataset, DecodedTable, DictionaryColumn, require_not_none
from foldseal.dataset.id_normalization import describe_lost_leading_zeros
from foldseal.dataset.schema import DAY_SECONDS, ReadOptions, Roles, TimeResolution
from foldseal.dataset.selection import RangeSelection
from foldseal.frozen_dataclass import identity_dataclass
from foldseal.tables.io.table import Table
from foldseal.tables.parsing.table import ParseOptions, decode_table

_CHUNK_ROWS = 1 << 20


@identity_dataclass
class KeyJoin:
    """The matches between the rows of `provided_dataset` and those of `frozen_dataset`."""

    frozen_dataset: Dataset
    provided_dataset: Dataset
    # Parallel arrays with one entry per matched provided row.
    provided_indices: Ints
    frozen_indices: Ints

    @property
    def duplicate_rows(self) -> Ints:
        """The provided rows that match the same frozen row as an earlier row."""
        return self.provided_indices[find_duplicate_rows(self.frozen_indices)]

    @property
    def unmatched_rows(self) -> Ints:
        """The provided rows that match no frozen row."""
        return np.flatnonzero(
            ~indices_to_mask(self.provided_indices, self.provided_dataset.row_count)
        )

    @property
    def missing_frozen_rows(self) -> Ints:
        """The frozen rows that no provided row matches."""
        return np.flatnonzero(~indices_to_mask(self.frozen_indices, self.frozen_dataset.row_count))

    def map_frozen_to_provided_rows(self) -> Ints:
        """Return the provided row of each frozen row, which must have exactly one match."""
        row_indices = np.empty(self.frozen_dataset.row_count, np.intp)
        row_indices[self.frozen_indices] = self.provided_indices
        return row_indices

    def compare_column(self, expected: DictionaryColumn, actual: DictionaryColumn) -> Mask:
        """Return a mask of the matched rows where provided `actual` equals frozen `expected`."""
        # The codes are shifted by 1, so that a value absent from `expected` fits an unsigned type.
        code_map = downcast_codes(
            _map_category_codes(actual, expected) + 1, len(expected.categories)
        )
        actual_codes = code_map[actual.codes[self.provided_indices]]
        expected_codes = expected.codes[self.frozen_indices]
        is_equal: Mask = (actual_codes > 0) & (actual_codes - 1 == expected_codes)
        return is_equal

    def find_label_time_mismatches(self) -> Ints:
        """Return the provided rows whose label time differs from the frozen one."""
        frozen_times, provided_times = (
            require_not_none(self.frozen_dataset.times),
            require_not_none(self.provided_dataset.times),
        )
        actual, expected = (
            provided_times.axis[provided_times.label_time_codes[self.provided_indices]],
            frozen_times.axis[frozen_times.label_time_codes[self.frozen_indices]],
        )
        differs = actual != expected
        if (
            differs.any()
            and not frozen_times.resolution.is_calendar
            and not frozen_times.resolution.is_step_index
        ):
            # A column of midnights is parsed as ends of days, unless it was converted to another
            # zone.
            seconds = np.abs(actual - expected) / np.timedelta64(1, "s")
            differs &= (seconds < DAY_SECONDS - 1) | (seconds > DAY_SECONDS)
        return self.provided_indices.compress(differs)

    def format_mismatch_hint(self) -> str:
        """Return a sentence about ids that lost leading zeros, or "" if none did."""
        return describe_lost_leading_zeros(
            self.provided_dataset,
            self.unmatched_rows,
            self.frozen_dataset,
            self.missing_frozen_rows,
        )


def decode_keys(
    table: Table, roles: Roles, read_options: ReadOptions, time_resolution: TimeResolution | None
) -> DecodedTable:
    """Decode the key columns of a user's `table` at the frozen `time_resolution`."""
    parse_options = ParseOptions.from_read_options(
        roles.to_key_roles(), read_options, time_resolution=time_resolution
    )
    return decode_table(table, parse_options)


def join_by_key(
    frozen_dataset: Dataset,
    table: DecodedTable,
    key_names: Collection[str] | None = None,
    *,
    low_memory: bool = False,
) -> KeyJoin:
    """Match the rows of `table` to `frozen_dataset`.

    `table` must have been decoded at the time resolution of `frozen_dataset`. A row matches nothing
    if it has a cell error in one of `key_names`, or in any column if that is None. The join uses
    many times the memory of the keys, so `low_memory` processes `table` in chunks, which is slower.
    """
    provided_dataset = table.dataset
    if low_memory:
        frozen_indices: Ints = np.empty(provided_dataset.row_count, np.int32)
        for chunk in make_chunk_slices(provided_dataset.row_count, _CHUNK_ROWS):
            chunk_rows = RangeSelection.from_range(chunk.start, chunk.stop)
            frozen_indices[chunk] = _find_frozen_rows(
                frozen_dataset, provided_dataset.select_rows(chunk_rows)
            )
    else:
        frozen_indices = _find_frozen_rows(frozen_dataset, provided_dataset)
    for error in table.cell_errors:
        if key_names is None or error.column in key_names:
            frozen_indices[error.rows] = -1
    rows = np.flatnonzero(frozen_indices >= 0)
    return KeyJoin(
        frozen_dataset,
        provided_dataset,
        rows,
        frozen_indices if len(rows) == len(frozen_indices) else frozen_indices[rows],
    )


def encode_shared_keys(
    left_columns: Sequence[tuple[Ints, int]], right_codes: Iterable[Ints]
) -> tuple[Ints, Ints]:
    """Return one code per row for each of two tables. Rows with equal keys have equal codes.

    `left_columns` has the (codes, category count) pair of each key column. `right_codes` has the
    other table's columns, encoded with the same categories.
    """
    keys, _ = combine_codes(
        [
            (np.concatenate([codes, other_codes]), category_count)
            for (codes, category_count), other_codes in zip(left_columns, right_codes, strict=True)
        ]
    )
    left_row_count = len(left_columns[0][0])
    return keys[:left_row_count], keys[left_row_count:]


def _find_frozen_rows(frozen_dataset: Dataset, provided_dataset: Dataset) -> Ints:
    """Return the row of `frozen_dataset` that has the key of each provided row, or -1."""
    columns = []
    if frozen_dataset.times:
        times = require_not_none(provided_dataset.times)
        axis_indices = find_indices(
            times.axis.view(np.int64), frozen_dataset.times.axis.view(np.int64)
        )
        columns.append((axis_indices, times.time_codes))
    for frozen_ids, provided_ids in zip(frozen_dataset.ids, provided_dataset.ids, strict=True):
        columns.append((_map_category_codes(provided_ids, frozen_ids), provided_ids.codes))
    # One extra code represents every value that the frozen column lacks.
    frozen_columns = frozen_dataset.key_columns
    frozen_keys, provided_keys = encode_shared_keys(
        [(codes, category_count + 1) for codes, category_count in frozen_columns],
        (
            downcast_codes(code_map % (category_count + 1), category_count).take(codes)
            for (_, category_count), (code_map, codes) in zip(frozen_columns, columns, strict=True)
        ),
    )
    return find_indices(provided_keys, frozen_keys)


def _map_category_codes(provided: DictionaryColumn, frozen: DictionaryColumn) -> Ints:
    """Return the code in `frozen` of each category of `provided`, or -1 if it is absent."""
    if (
        provided.integer_categories is None
        or frozen.integer_categories is None
        or frozen.integer_categories.dtype != provided.integer_categories.dtype
    ):
        return arrow.find_indices(provided.categories, frozen.categories)
    return find_indices(provided.integer_categories, frozen.integer_categories)
