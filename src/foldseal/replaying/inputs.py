"""The unperturbed inputs of a replay, with the key, time and split of each row.

A *doubled time index* is twice the index of a time on the table's time axis. Odd values denote
times between two of those, such as a label time or a source's timestamp.
"""

import re
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Self

import numpy as np
import pyarrow as pa

from foldseal import limits
from foldseal.columnar import arrow
from foldseal.columnar.arrays import Floats, Ints, Mask, factorize, find_duplicate_rows, unique
from foldseal.dataset.dataset import CellError, Dataset, DecodedTable, TimeColumns, require_not_none
from foldseal.dataset.schema import TRAIN, ReadOptions, Roles, TimeResolution, deduplicate_names
from foldseal.errors import UsageError
from foldseal.features.encoding import encode_features, is_encodable_type
from foldseal.files import PathLike
from foldseal.frozen_dataclass import identity_dataclass
from foldseal.replaying.options import (
    ReplayOptions,
    SourceDelay,
    SourceSpec,
    delay_timestamps,
    validate_delay_unit,
)
from foldseal.results.catalog import Rule
from foldseal.results.formatting import quote_value, truncate_value
from foldseal.results.result import FindingError
from foldseal.rules.subjects import ValidatedTable
from foldseal.tables.io.column import ChunkedColumn
from foldseal.tables.io.column_names import (
    STORED_INDEX_NAME,
    find_present_columns,
    is_unnamed_column,
    split_compound_name,
)
from foldseal.tables.io.source import open_table
from foldseal.tables.io.table import SAMPLE_ROW_COUNT, TableReader
from foldseal.tables.io.table_types import FrameLike
from foldseal.tables.parsing.datetime_columns import (
    TimeColumn,
    get_label_end_granularity,
    infer_time_resolution,
    parse_user_times,
)
from foldseal.tables.parsing.datetimes import DAY
from foldseal.tables.parsing.numbers import nullify_missing_values
from foldseal.tables.parsing.table import ParseOptions, decode_table

# The names that pandas uses for an index that it converts to a column.
_SAVED_INDEX_NAMES = ("index", "level_0", STORED_INDEX_NAME)
_MIDNIGHT_PATTERN = re.compile(r" 00:00:00(\.0+)?$")

NEVER_KNOWN = np.iinfo(np.int32).max


@identity_dataclass
class InMemoryTable:
    """A fully loaded table: an input or an output of the program."""

    column_names: list[str]
    # By column index. A pandas index that serves as a key has the index -1.
    arrays: dict[int, arrow.Array]
    # The column indices of each role column that is present. A time may span two columns.
    indices_by_name: dict[str, list[int]]
    # Tokens that `encode_column` treats as null. `arrays` keeps them, since the program expects
    # them.
    missing_values: Sequence[str] = ()
    decimal_comma: bool = False
    # Whether a last line was skipped as a footer.
    has_footer: bool = False

    @classmethod
    def from_reader(
        cls,
        reader: TableReader,
        role_columns: Sequence[str],
        float_columns: Mapping[int, Floats] | None = None,
        missing_values: Sequence[str] = (),
    ) -> Self:
        """Read all columns of `reader`, except the already loaded `float_columns`."""
        indices_by_name = {
            name: list(
                reader.locate_columns(split_compound_name(name, reader.column_names)).values()
            )
            for name in find_present_columns(reader.column_names, role_columns)
        }
        float_columns = float_columns or {}
        column_indices = sorted(
            {*range(len(reader.column_names))}.difference(float_columns).union(
                *indices_by_name.values()
            )
        )
        batches = (
            list(reader.iter_batches(column_indices, limits.MAX_ROWS)) if column_indices else []
        )
        arrays = {
            column_index: _concat_chunks(
                [arrow.dictionary_decode(batch[batch_column_index]) for batch in batches]
            )
            for batch_column_index, column_index in enumerate(column_indices)
        }
        float_arrays = {
            column_index: arrow.from_numpy(values) for column_index, values in float_columns.items()
        }
        return cls(
            reader.column_names,
            float_arrays | arrays,
            indices_by_name,
            missing_values,
            reader.decimal_comma,
            reader.has_footer,
        )

    @property
    def row_count(self) -> int:
        return len(next(iter(self.arrays.values()), ()))

    def get_column_indices(self, names: Sequence[str | None]) -> list[int]:
        return [
            column_index
            for name in names
            if name
            for column_index in self.indices_by_name.get(name, ())
        ]

    def get_column_index(self, name: str | None) -> int | None:
        return next(iter(self.get_column_indices([name])), None)

    def get_column(self, name: str) -> ChunkedColumn:
        """Return the role column `name`, as a struct if it spans several columns."""
        fields = {
            self.column_names[column_index]: ChunkedColumn.from_array(self.arrays[column_index])
            for column_index in self.indices_by_name[name]
        }
        return (
            ChunkedColumn.from_struct_fields(fields)
            if len(fields) > 1
            else next(iter(fields.values()))
        )

    def encode_column(self, column_index: int) -> Floats:
        """Encode the column at `column_index` as floats.

        The values 1, 1.0 and "1" have the same encoding. All nulls have the same encoding.
        """
        values = nullify_missing_values(
            self.arrays[column_index], self.missing_values, self.decimal_comma
        )
        if pa.types.is_float64(values.type) and not values.null_count:
            return arrow.to_numpy(values, np.float64)
        if not is_encodable_type(values.type):
            values = arrow.make_string_array(map(str, values.to_pylist()))
        return encode_features(values)

    def find_saved_index_columns(self) -> list[int]:
        """Return the indices of the columns that hold a saved row index.

        Such a column is not a feature, and changes when a row is removed.
        """
        return [
            column_index
            for column_index, name in enumerate(self.column_names)
            if (is_unnamed_column(name, column_index) or name in _SAVED_INDEX_NAMES)
            and _is_unique_integer_column(self.encode_column(column_index))
        ]

    def format_cell(self, column_index: int, row: int) -> str:
        """Format the value at `row` and `column_index` for a message.

        A long value is truncated, and a time component of 00:00:00 is omitted.
        """
        cell = self.arrays[column_index][int(row) :][:1]
        text = arrow.to_strings(cell)[0] if is_encodable_type(cell.type) else cell[0]
        return truncate_value(_MIDNIGHT_PATTERN.sub("", str(text.as_py())))


def find_bitwise_differences(left: Floats, right: Floats) -> Mask:
    """Return a mask of where `left` and `right` differ bitwise, which is a fast comparison.

    `FloatTolerance` later discards zeros and NaNs that differ only in sign.
    """
    return np.not_equal(left.view(np.int64), right.view(np.int64))


def parse_times(
    name: str, column: ChunkedColumn, resolution: TimeResolution, read_options: ReadOptions
) -> TimeColumn:
    """Parse `column` with the declared date format, or else with an inferred one.

    A program may keep the input's date format, or write another.
    """
    time_column = parse_user_times(
        name, column, resolution, read_options.date_format, read_options.time_unit
    )
    if read_options.date_format and not time_column.valid_mask.any():
        return parse_user_times(name, column, resolution, None, read_options.time_unit)
    return time_column


def is_date_column(values: arrow.Array, read_options: ReadOptions) -> bool:
    """Return whether a sample of `values` consists of valid dates or timestamps."""
    sample = values[:SAMPLE_ROW_COUNT]
    if not arrow.is_string_type(sample.type) and not pa.types.is_integer(sample.type):
        return arrow.is_date_or_timestamp(sample.type)
    non_empty = arrow.filter_by_mask(
        sample, ~arrow.find_empty_strings(arrow.trim_whitespace(sample))
    )
    # Fast path: no date is shorter than this, which excludes most numeric columns.
    if not len(non_empty) or len(str(non_empty[0].as_py())) < len("1/2/20"):
        return False
    column = ChunkedColumn.from_row_values(non_empty)
    time_columns = (
        TimeColumn.from_column("", column, date_format)
        for date_format in {None, read_options.date_format}
    )
    return any(
        time_column.granularity >= DAY and time_column.valid_mask.all()
        for time_column in time_columns
    )


def to_doubled_time_indices(timestamps: Ints, axis: Ints) -> Ints:
    """Return the doubled time index of each of `timestamps` on `axis`."""
    time_indices: Ints = (
        np.searchsorted(axis, timestamps) + np.searchsorted(axis, timestamps, "right") - 1
    )
    return time_indices


def compute_label_time_indices(
    name: str, column: ChunkedColumn, times: TimeColumns, read_options: ReadOptions
) -> tuple[Ints, list[CellError]]:
    """Return each row's label time as a doubled time index, and the cell errors.

    An empty label time maps to `NEVER_KNOWN`.
    """
    time_indices, _, cell_errors = compute_known_time_indices(name, column, times, read_options, 0)
    return time_indices, cell_errors


def compute_known_time_indices(
    name: str,
    column: ChunkedColumn,
    times: TimeColumns,
    read_options: ReadOptions,
    delay: SourceDelay,
) -> tuple[Ints, Mask, list[CellError]]:
    """Parse the known times in `column`, and return their indices, a mask and cell errors.

    The indices are doubled time indices, and include `delay`. The mask marks the known times that
    occur in `times`. A value with a coarser resolution than `times`, such as a date in a table of
    timestamps, is not known before the end of its period.
    """
    time_column = parse_times(name, column, times.resolution, read_options)
    column_resolution = infer_time_resolution(time_column, None)
    dtype = np.promote_types(column_resolution.dtype, times.resolution.dtype)
    resolution = (
        column_resolution
        if dtype == column_resolution.dtype != np.dtype(times.resolution.dtype)
        else times.resolution
    )
    if not time_column.has_only_dates and not times.resolution.is_calendar:
        resolution = TimeResolution(resolution.precision, times.resolution.has_time_zone)
    elif time_column.has_only_dates:
        resolution = TimeResolution(resolution.precision, column_resolution.has_time_zone)
    timestamps = time_column.to_timestamps(
        resolution, get_label_end_granularity(time_column, is_frozen_file=False)
    )
    starts, axis = time_column.to_timestamps(resolution), times.axis.astype(resolution.dtype)
    time_indices = to_doubled_time_indices(timestamps, axis)
    is_simultaneous = (time_indices % 2 == 0) & (starts == timestamps)
    if delay:
        time_indices = np.maximum(
            time_indices, to_doubled_time_indices(*delay_timestamps(starts, axis, delay))
        )
    time_indices[~time_column.valid_mask] = NEVER_KNOWN
    return (
        time_column.column.decode_rows(time_indices),
        time_column.column.decode_rows(is_simultaneous),
        list(time_column.iter_cell_errors()),
    )


@identity_dataclass
class SourceInput:
    """A loaded source, with the doubled time index at which each row is known."""

    spec: SourceSpec
    table: InMemoryTable
    known_time_indices: Ints
    # The time codes that equal a timestamp of this source, if it has no declared delay.
    ambiguous_times: Ints


@identity_dataclass
class ReplayInput:
    """The loaded table and sources of a replay, with its options."""

    options: ReplayOptions
    table: InMemoryTable
    dataset: Dataset
    # Each row's label time as a doubled time index, if the table has that column.
    label_time_indices: Ints | None
    sources: tuple[SourceInput, ...]

    @property
    def row_count(self) -> int:
        return self.dataset.row_count

    @cached_property
    def time_codes(self) -> Ints:
        times = self.dataset.times
        return times.time_codes.astype(np.int32) if times else np.zeros(self.row_count, np.int32)

    @property
    def time_count(self) -> int:
        return len(self.dataset.times.axis) if self.dataset.times else 1

    @cached_property
    def series_codes(self) -> Ints:
        """The series code of each row. Without ids or times, each row is its own series."""
        if not self.dataset.ids:
            return (
                np.zeros(self.row_count, np.int64)
                if self.dataset.times
                else np.arange(self.row_count)
            )
        return factorize(self.dataset.compute_id_codes())[0].astype(np.int64)

    @cached_property
    def series_count(self) -> int:
        return int(self.series_codes.max()) + 1

    @cached_property
    def held_out_mask(self) -> Mask:
        """A mask of the validation and test rows, or of all rows if there is no split."""
        split = self.dataset.split
        return np.ones(self.row_count, bool) if split is None else np.not_equal(split, TRAIN)

    @cached_property
    def is_interleaved(self) -> bool:
        """Whether some held-out rows come before the end of train."""
        return bool(self.time_codes[self.held_out_mask].min() < self.train_end_time_code)

    @cached_property
    def train_end_time_code(self) -> int:
        """The last time code of train, or 0 without a split."""
        return int(self.time_codes[~self.held_out_mask].max(initial=0))

    @cached_property
    def first_cutoff(self) -> int:
        """The time code of the earliest cutoff.

        This is `train_end_time_code` or, if `is_interleaved` is true, the time code before the
        first held-out row.
        """
        if self.is_interleaved:
            return max(int(self.time_codes[self.held_out_mask].min()) - 1, 0)
        return self.train_end_time_code

    @property
    def label_index(self) -> int | None:
        """The index of the label column in `table`, if it has one."""
        return self.table.get_column_index(self.options.roles.label)

    @cached_property
    def labels(self) -> Floats | None:
        """The encoded labels, or None if the table has no label column."""
        return None if self.label_index is None else self.table.encode_column(self.label_index)

    def count_rows_until_time(self, series: Ints, time_codes: Ints | int) -> Ints:
        """Return the row count of each of `series` up to `time_codes`, inclusive."""
        starts = series * self.time_count
        keys = self._sorted_keys
        counts: Ints = np.searchsorted(keys, starts + time_codes, "right") - np.searchsorted(
            keys, starts
        )
        return counts

    def find_last_times(self, rows: Mask | Ints) -> Ints:
        """Return each series' last time code among `rows`, or -1 if it has none."""
        last_times = np.full(self.series_count, -1, np.int32)
        np.maximum.at(last_times, self.series_codes[rows], self.time_codes[rows])
        return last_times

    @cached_property
    def _sorted_keys(self) -> Ints:
        keys: Ints = self.series_codes * self.time_count + self.time_codes
        return np.sort(keys)


def read_replay_input(table: PathLike | FrameLike, options: ReplayOptions) -> ReplayInput:
    """Read and validate `table` and the sources in `options`."""
    roles, read_options = options.roles, options.read_options
    with open_table(table, options.required_columns, read_options) as reader:
        key_table = reader.read_table(options.required_columns)
        loaded_table = InMemoryTable.from_reader(
            reader,
            deduplicate_names(*options.required_columns, roles.label, roles.label_time),
            missing_values=read_options.missing_values,
        )
    if not key_table.row_count:
        raise UsageError(f"The table {key_table.location.file} has no rows.")
    decoded_table = decode_table(
        key_table,
        ParseOptions.from_read_options(roles.to_key_roles(), read_options, options.split_column),
    )
    dataset, label_time_indices = decoded_table.dataset, None
    validate_cells(decoded_table, roles)
    if dataset.times and roles.label_time in loaded_table.indices_by_name:
        name = require_not_none(roles.label_time)
        label_time_indices, cell_errors = compute_label_time_indices(
            name, loaded_table.get_column(name), dataset.times, read_options
        )
        validate_cells(DecodedTable(dataset, exclude_null_errors(cell_errors)), roles)
    sources = (
        _read_source(spec, require_not_none(dataset.times), options) for spec in options.sources
    )
    replay_input = ReplayInput(options, loaded_table, dataset, label_time_indices, tuple(sources))
    _validate_input(replay_input)
    return replay_input


def exclude_null_errors(errors: list[CellError]) -> list[CellError]:
    """Return `errors` without the errors for empty cells.

    The label times of the last rows may be unknown, and therefore empty.
    """
    return [cell_error for cell_error in errors if not cell_error.is_empty]


def validate_cells(table: DecodedTable, roles: Roles) -> None:
    """Raise `FindingError` for the first cell error of `table`."""
    if table.cell_errors:
        raise FindingError(
            ValidatedTable(table, roles).build_finding(Rule.VALUE_INVALID, table.cell_errors[0])
        )


def _is_unique_integer_column(values: Floats) -> bool:
    """Return whether the non-null `values` are unique integers.

    This includes the all-null column that trailing separators produce, which is not a feature
    either.
    """
    values = values[~np.isnan(values)]
    return bool((values == np.rint(values)).all()) and len(unique(values)) == len(values)


def _concat_chunks(chunks: list[arrow.Array]) -> arrow.Array:
    # A column's type may differ between the files of a directory.
    if len({chunk.type for chunk in chunks}) > 1:
        chunks = [arrow.to_strings(chunk) for chunk in chunks]
    return arrow.concatenate(chunks) if chunks else pa.nulls(0, arrow.STRING_TYPE)


def _read_source(spec: SourceSpec, times: TimeColumns, options: ReplayOptions) -> SourceInput:
    """Read and validate the source `spec`, and map its timestamps onto `times`."""
    with open_table(spec.table, [spec.known_time_column], options.source_read_options) as reader:
        time_table = reader.read_table([spec.known_time_column])
        loaded_table = InMemoryTable.from_reader(
            reader,
            [spec.known_time_column, *options.roles.ids],
            missing_values=options.read_options.missing_values,
        )
    if not time_table.row_count:
        raise UsageError(f"The source {quote_value(spec.name)} has no rows.")
    validate_delay_unit(spec.name, spec.delay or 0, times.resolution)
    known_time_indices, is_simultaneous, cell_errors = compute_known_time_indices(
        spec.known_time_column,
        time_table.columns[spec.known_time_column],
        times,
        options.read_options,
        spec.delay or 0,
    )
    validate_cells(
        DecodedTable(Dataset(time_table.row_count, time_table.location), cell_errors), Roles()
    )
    ambiguous_times = unique(known_time_indices[is_simultaneous & (spec.delay is None)] // 2)
    return SourceInput(spec, loaded_table, known_time_indices, ambiguous_times)


def _validate_input(replay_input: ReplayInput) -> None:
    """Raise `UsageError` if `replay_input` cannot be replayed.

    The causes are duplicate keys, an empty side of the split, and no row after the first cutoff.
    """
    dataset = replay_input.dataset
    if len(
        duplicate_rows := find_duplicate_rows(
            replay_input.series_codes * replay_input.time_count + replay_input.time_codes
        )
    ):
        raise UsageError(
            f"The table has the key {dataset.format_key(duplicate_rows[0])} more than once, so "
            "output rows cannot be matched. Pass --id for each column of the key."
        )
    if dataset.split is not None and (
        replay_input.held_out_mask.all() or not replay_input.held_out_mask.any()
    ):
        raise UsageError(
            f"--split {replay_input.options.split_column!r} requires train rows, and validation "
            "or test rows."
        )
    if dataset.times and replay_input.first_cutoff >= replay_input.time_count - 1:
        boundary = "the end of train" if replay_input.options.split_column else "its first time"
        cutoff = dataset.times.format_time(replay_input.first_cutoff)
        raise UsageError(
            f"Column {quote_value(replay_input.options.roles.time or '')} has no value after "
            f"{cutoff}, "
            f"{boundary}, so no row can be perturbed."
        )
