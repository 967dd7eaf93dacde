"""The program's output on the unperturbed input, and the encoding of output keys against it."""

from functools import cached_property

import numpy as np

from foldseal.columnar import arrow
from foldseal.columnar.arrays import (
    Floats,
    Ints,
    Mask,
    downcast_codes,
    find_duplicate_rows,
    find_indices,
    indices_to_mask,
    unique,
)
from foldseal.dataset.dataset import DictionaryColumn, format_timestamps, require_not_none
from foldseal.errors import UsageError
from foldseal.frozen_dataclass import identity_dataclass
from foldseal.replaying.errors import RunError
from foldseal.replaying.inputs import (
    NEVER_KNOWN,
    InMemoryTable,
    ReplayInput,
    compute_label_time_indices,
    exclude_null_errors,
    find_bitwise_differences,
    parse_times,
    to_doubled_time_indices,
)
from foldseal.results.formatting import format_count, format_list, quote_value, truncate_value
from foldseal.tables.parsing.key_join import encode_shared_keys
from foldseal.tables.parsing.numbers import to_trimmed_text

_KEYS_REMEDIATION = "The program must return the key columns unchanged."


@identity_dataclass
class OutputKeys:
    """The series and time of each row of an output."""

    series: Ints
    # Each row's index into `timestamps`, which have the input table's time resolution.
    time_codes: Ints
    timestamps: Ints


@identity_dataclass
class KeyReader:
    """Decoder of an output's key columns, whose type or format may differ from the input's."""

    replay_input: ReplayInput

    def read_keys(self, output: InMemoryTable, kept_rows: Ints | None) -> OutputKeys:
        """Return the keys of `output`. `kept_rows` are the input rows, or None for all of them."""
        roles = self.replay_input.options.roles
        if missing_names := [
            name for name in roles.key_columns if name not in output.indices_by_name
        ]:
            raise RunError(
                f"returned a table without the key column {format_list(missing_names)}",
                _KEYS_REMEDIATION,
            )
        zeros = np.zeros(output.row_count, np.int64)
        if not roles.key_columns:
            return OutputKeys(
                self._match_rows_by_position(output, kept_rows), zeros, np.zeros(1, np.int64)
            )
        series = self._read_series(output) if roles.ids else zeros
        if not roles.time or not output.row_count:
            return OutputKeys(series, zeros, np.zeros(1, np.int64))
        return OutputKeys(series, *self._read_times(roles.time, output))

    def _read_series(self, output: InMemoryTable) -> Ints:
        """Return the series code of each row of `output`."""
        ids = zip(self.replay_input.options.roles.ids, self.replay_input.dataset.ids, strict=True)
        codes = [
            _encode_ids(name, output.arrays[output.indices_by_name[name][0]], input_ids)
            for name, input_ids in ids
        ]
        if len(codes) == 1:
            return codes[0]
        series_keys, output_keys = encode_shared_keys(
            self._series_ids,
            (
                downcast_codes(column, count)
                for column, (_, count) in zip(codes, self._series_ids, strict=True)
            ),
        )
        series = find_indices(output_keys, series_keys).astype(np.int64)
        if (series < 0).any():
            raise RunError(
                "changed the keys: it returned a combination of ids that is not in the table",
                _KEYS_REMEDIATION,
            )
        return series

    @cached_property
    def _series_ids(self) -> list[tuple[Ints, int]]:
        """The (codes, category count) pair of each id column, with one row per series code."""
        first_rows = np.unique(self.replay_input.series_codes, return_index=True)[1]
        return [
            (ids.codes[first_rows], len(ids.categories)) for ids in self.replay_input.dataset.ids
        ]

    def _read_times(self, name: str, output: InMemoryTable) -> tuple[Ints, Ints]:
        """Return the time code of each row of `output`, and the timestamps that the codes index."""
        times = require_not_none(self.replay_input.dataset.times)
        axis, (time_values, time_codes) = times.axis.view(np.int64), self._time_lookup
        values = [output.arrays[column_index] for column_index in output.indices_by_name[name]]
        # A lookup is faster than parsing, and a day-first date may be ambiguous in a short table.
        if len(values) == 1 and time_values is not None and values[0].type == time_values.type:
            indices = arrow.find_indices(values[0], time_values)
            if indices.min() >= 0:
                return indices, axis[time_codes]
        time_column = parse_times(
            name, output.get_column(name), times.resolution, self.replay_input.options.read_options
        )
        timestamps = time_column.to_timestamps(times.resolution).view(np.int64)
        for cell_error in time_column.iter_cell_errors():
            raise RunError(
                f"changed the keys: its column {quote_value(name)} {cell_error.cause}",
                _KEYS_REMEDIATION,
            )
        return time_column.column.compute_row_codes(), timestamps

    @cached_property
    def _time_lookup(self) -> tuple[arrow.Array | None, Ints]:
        """The distinct values of the input's time column, and the time code of each."""
        table, row_time_codes = self.replay_input.table, self.replay_input.time_codes
        column_index, *other_indices = table.get_column_indices(
            [self.replay_input.options.roles.time]
        )
        if other_indices:
            return None, row_time_codes
        codes, time_values = arrow.dictionary_encode(table.arrays[column_index])
        time_codes = np.empty(len(time_values), row_time_codes.dtype)
        time_codes[codes] = row_time_codes
        return time_values, time_codes

    def _match_rows_by_position(self, output: InMemoryTable, kept_rows: Ints | None) -> Ints:
        """Return the input row index of each `output` row, after validating row count and order."""
        table, split_column = self.replay_input.table, self.replay_input.options.split_column
        rows = np.arange(self.replay_input.row_count) if kept_rows is None else kept_rows
        remediation = "Without --id, rows are matched by position. Pass --id, or preserve the rows."
        if output.row_count != len(rows):
            raise RunError(
                f"returned {format_count(output.row_count, 'row')} for an input of {len(rows):,}",
                remediation,
            )
        if (column_index := output.get_column_index(split_column)) is not None:
            split_values = table.encode_column(
                require_not_none(table.get_column_index(split_column))
            )
            if find_bitwise_differences(
                split_values[rows], output.encode_column(column_index)
            ).any():
                raise RunError("changed the order of the rows", remediation)
        return rows


class BaselineOutput:
    """The output of the unperturbed run, against which every other run is compared.

    A *key* is an integer that encodes a series and a time. The time grid includes any times that
    the program inserts.
    """

    def __init__(self, replay_input: ReplayInput, output: InMemoryTable) -> None:
        """Validate and encode `output`. Raise `RunError` if it is empty or has invalid keys."""
        self.replay_input, self.output, self._reader = replay_input, output, KeyReader(replay_input)
        times, roles = replay_input.dataset.times, replay_input.options.roles
        if not output.row_count:
            raise RunError("returned a table with no rows")
        output_keys = self._reader.read_keys(output, None)
        axis = times.axis.view(np.int64) if times else np.zeros(1, np.int64)
        self._time_grid = unique(np.concatenate([axis, output_keys.timestamps]))
        self._grid_time_indices = to_doubled_time_indices(self._time_grid, axis)
        self.keys = self._combine_keys(output_keys)
        self.series, self.time_indices = self.decode_keys(self.keys)
        grid_indices = np.searchsorted(self._time_grid, axis)
        self.table_keys = (
            replay_input.series_codes * len(self._time_grid) + grid_indices[replay_input.time_codes]
        )
        # The input row of each output row, or -1 for a row that the program inserted.
        self.input_rows = find_indices(self.keys, self.table_keys)
        self._validate_keys()
        self._validate_label_columns()
        self._saved_index_names = [
            output.column_names[column_index] for column_index in output.find_saved_index_columns()
        ]
        self.column_indices = self.select_compared_columns(output)
        # Copied, since a function may reuse the buffer for its next result.
        self.encoded_values = {
            name: output.encode_column(index).copy() for name, index in self.column_indices.items()
        }
        label_index = output.get_column_index(roles.label)
        self.label_name = None if label_index is None else output.column_names[label_index]
        self.creates_label = label_index is not None and replay_input.labels is None
        self.label_time_indices = self._compute_label_time_indices()

    def select_compared_columns(self, output: InMemoryTable) -> dict[str, int]:
        """Return the index of each column of `output` to compare, by name.

        The label time column is excluded, since it refers to the future by definition.
        """
        options = self.replay_input.options
        skipped = output.get_column_indices([*options.required_columns, options.roles.label_time])
        return {
            name: column_index
            for column_index, name in enumerate(output.column_names)
            if column_index not in skipped
            and not options.is_column_allowed(name)
            and name not in self._saved_index_names
        }

    def encode_keys(self, output: InMemoryTable, kept_rows: Ints | None) -> Ints:
        """Return the keys of another run's `output`, with -1 for a time outside the time grid."""
        names = self.replay_input.options.roles.key_columns
        output_arrays = [
            output.arrays[column_index] for column_index in output.get_column_indices(names)
        ]
        baseline_arrays = [
            self.output.arrays[column_index]
            for column_index in self.output.get_column_indices(names)
        ]
        if names and output_arrays == baseline_arrays:
            return self.keys
        return self._combine_keys(self._reader.read_keys(output, kept_rows))

    def decode_keys(self, keys: Ints) -> tuple[Ints, Ints]:
        """Return the series code and the doubled time index of each of `keys`."""
        series, grid_indices = np.divmod(keys, len(self._time_grid))
        return series, self._grid_time_indices[grid_indices]

    def format_key(self, key: int) -> str:
        """Format the ids and time of `key` for a message."""
        dataset, (series, grid_index) = self.replay_input.dataset, divmod(key, len(self._time_grid))
        row = int(np.argmax(self.replay_input.series_codes == series))
        if not dataset.times:
            return dataset.format_key(row)
        timestamp = self._time_grid[[grid_index]].view(dataset.times.axis.dtype)
        time = str(format_timestamps(timestamp, dataset.times.resolution)[0].as_py())
        return (
            f"({', '.join([*(truncate_value(ids.get_value(row)) for ids in dataset.ids), time])})"
        )

    def format_label_time(self, row: int) -> str:
        """Format the label time of output `row`, from the output or else from the input."""
        name = require_not_none(self.replay_input.options.roles.label_time)
        if name in self.output.indices_by_name:
            return self.output.format_cell(self.output.indices_by_name[name][0], row)
        table = self.replay_input.table
        return table.format_cell(table.indices_by_name[name][0], self.input_rows[row])

    @cached_property
    def labels(self) -> Floats | None:
        """The label of each output row, from the output or else from the input."""
        column_index = self.output.get_column_index(self.replay_input.options.roles.label)
        if column_index is not None:
            return self.output.encode_column(column_index)
        labels = self.replay_input.labels
        return (
            None
            if labels is None
            else np.where(self.input_rows >= 0, labels[self.input_rows], np.nan)
        )

    @cached_property
    def dropped_mask(self) -> Mask:
        """A mask of the input rows that the output lacks."""
        return ~indices_to_mask(self.input_rows[self.input_rows >= 0], self.replay_input.row_count)

    @property
    def ambiguous_index_columns(self) -> list[str]:
        """The saved index columns that match neither the input nor the output row numbers.

        Such a column may be a feature, such as a rank.
        """
        table, names = self.replay_input.table, []
        for column_index in self.output.find_saved_index_columns():
            name, values = (
                self.output.column_names[column_index],
                self.output.encode_column(column_index),
            )
            row_numberings = (self.input_rows, np.arange(len(values)))
            is_row_number = any(
                len(unique(values - row_numbers)) == 1 for row_numbers in row_numberings
            )
            if not (is_row_number or name in table.column_names or np.isnan(values).all()):
                names.append(name)
        return names

    def _combine_keys(self, output_keys: OutputKeys) -> Ints:
        grid_indices = find_indices(output_keys.timestamps, self._time_grid)[output_keys.time_codes]
        keys: Ints = np.where(
            grid_indices >= 0, output_keys.series * len(self._time_grid) + grid_indices, -1
        )
        return keys

    def _validate_keys(self) -> None:
        """Raise `RunError` if an output key is duplicated or outside the input's time range."""
        if len(duplicate_rows := find_duplicate_rows(self.keys)):
            duplicate_key = self.format_key(self.keys[duplicate_rows[0]])
            problem = f"changed the keys: it returned {duplicate_key} twice"
            raise RunError(problem, "Each key must be unique.")
        is_out_of_range = (self.time_indices < 0) | (
            self.time_indices > 2 * (self.replay_input.time_count - 1)
        )
        if is_out_of_range.any() or (self.input_rows < 0).all():
            key = self.format_key(self.keys[is_out_of_range.argmax()])
            problem = f"changed the keys: the table has no key {key}"
            raise RunError(
                problem, "The program may drop or insert rows, but must not shift times."
            )

    def _validate_label_columns(self) -> None:
        """Raise `UsageError` if a label column is in neither the input nor the output."""
        options, table, output = self.replay_input.options, self.replay_input.table, self.output
        label_columns = [name for name in (options.roles.label, options.roles.label_time) if name]
        if missing_names := [
            name
            for name in label_columns
            if name not in table.indices_by_name | output.indices_by_name
        ]:
            raise UsageError(
                "Neither the table nor the program's output has the column "
                f"{format_list(missing_names)}."
            )

    def _compute_label_time_indices(self) -> Ints | None:
        """Return the label time of each output row as a doubled time index, if there is one."""
        replay_input = self.replay_input
        name, times = replay_input.options.roles.label_time, replay_input.dataset.times
        if name and times and name in self.output.indices_by_name:
            label_time_column, read_options = (
                self.output.get_column(name),
                replay_input.options.read_options,
            )
            label_time_indices, cell_errors = compute_label_time_indices(
                name, label_time_column, times, read_options
            )
            for cell_error in exclude_null_errors(cell_errors):
                raise RunError(
                    f"returned a column {quote_value(name)} that {cell_error.cause}",
                    cell_error.remediation,
                )
            return label_time_indices
        if replay_input.label_time_indices is None:
            return None
        return np.where(
            self.input_rows >= 0, replay_input.label_time_indices[self.input_rows], NEVER_KNOWN
        )


def _encode_ids(name: str, values: arrow.Array, input_ids: DictionaryColumn) -> Ints:
    """Return the codes of `values` in `input_ids`. Raise `RunError` for an unknown id."""
    codes, distinct_values = arrow.dictionary_encode(values)
    strings = to_trimmed_text(distinct_values)
    indices = arrow.find_indices(strings, input_ids.categories)
    if (indices < 0).any():
        unknown_id = str(strings[int(indices.argmin())].as_py())
        has_lost_zeros = unknown_id in (
            category.lstrip("0") for category in input_ids.categories.to_pylist()
        )
        remediation = (
            "Leading zeros were lost. Read ids as strings." if has_lost_zeros else _KEYS_REMEDIATION
        )
        problem = (
            f"changed the keys: the table's column {quote_value(name)} has no value "
            f"{quote_value(unknown_id)}"
        )
        raise RunError(problem, remediation)
    return indices.astype(np.int64)[codes]
