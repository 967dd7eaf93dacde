"""Labels that are passed separately from their table, and are matched to its rows by position."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from foldseal.columnar import arrow
from foldseal.dataset.schema import ReadOptions
from foldseal.errors import UsageError
from foldseal.results.formatting import format_count, quote_value
from foldseal.results.result import FindingError, Note, emit_note
from foldseal.tables.frames.detection import is_library_instance
from foldseal.tables.io.arrays import DenseArrayReader
from foldseal.tables.io.column import ChunkedColumn, ColumnBuilder, TimeCompactors, is_key_type
from foldseal.tables.io.column_names import find_present_columns, is_unnamed_column
from foldseal.tables.io.table import Table, TableReader, compute_batch_size
from foldseal.tables.parsing.numbers import replace_decimal_commas

# The header that pandas writes for a Series without a name.
_UNNAMED_SERIES_HEADER = "0"


class LabelledReader(TableReader):
    """Reader for the columns of another reader, followed by a label column."""

    def __init__(self, reader: TableReader, label_name: str, labels: arrow.Array) -> None:
        self._reader, self._label_name, self._labels = reader, label_name, labels
        self.header_line, self.decimal_comma = reader.header_line, reader.decimal_comma
        self.has_index, self.has_custom_index = reader.has_index, reader.has_custom_index
        self.has_unnamed_index, self.series_names = reader.has_unnamed_index, reader.series_names
        self.sparse_matrix = reader.sparse_matrix
        self.has_positional_names = reader.has_positional_names
        super().__init__(reader.file_name, [*reader.column_names, label_name])

    def iter_batches(
        self, column_indices: Sequence[int], batch_size: int
    ) -> Iterator[list[arrow.Array]]:
        label_index, start = len(self._reader.column_names), 0
        if not (table_indices := [index for index in column_indices if index != label_index]):
            for start in range(0, len(self._labels), batch_size):
                yield [self._labels.slice(start, batch_size)] * len(column_indices)
            return
        for batch in self._reader.iter_batches(table_indices, batch_size):
            columns, labels = iter(batch), self._labels.slice(start, len(batch[0]))
            yield [labels if index == label_index else next(columns) for index in column_indices]
            start += len(labels)

    def read_table(
        self,
        column_names: Sequence[str],
        row_key_name: str | None = None,
        time_compactors: TimeCompactors = frozendict(),
    ) -> Table:
        table_names = [name for name in column_names if name != self._label_name]
        table = self._reader.read_table(table_names, row_key_name, time_compactors)
        if self._label_name not in column_names:
            return table
        builder = ColumnBuilder(None)
        if len(self._labels):
            builder.add_array(self._labels)
        return replace(table, columns=table.columns | {self._label_name: builder.build_column()})

    def locate_columns(self, column_names: Sequence[str]) -> dict[str, int]:
        table_names = [name for name in column_names if name != self._label_name]
        indices = self._reader.locate_columns(table_names)
        return {name: indices.get(name, len(self._reader.column_names)) for name in column_names}

    def build_row_keys(self, row_count: int) -> ChunkedColumn:
        return self._reader.build_row_keys(row_count)

    def require_columns(self, names: Sequence[str], optional: Collection[str | None] = ()) -> None:
        self._reader.require_columns([name for name in names if name != self._label_name], optional)


def attach_labels(
    reader: TableReader,
    label_name: str,
    labels: Any,
    option: str,
    open_labels: Callable[[Any, ReadOptions], TableReader],
    read_options: ReadOptions,
) -> TableReader:
    """Return `reader` with `labels`, the argument of `option`, as its column `label_name`.

    `open_labels` returns the reader for a path, a frame or an array.
    """
    if find_present_columns(reader.column_names, [label_name]):
        raise UsageError(
            f"{reader.file_name} already has the label column {quote_value(label_name)}. Remove "
            f"that column, or omit {option} and name the column with --label."
        )
    labels = _convert_to_table(labels)
    try:
        # `numpy.savetxt` writes no header. The reader rejects an obvious one, and `_has_header`
        # detects the others from all of the values.
        label_reader = open_labels(labels, replace(read_options, no_header=True))
    except FindingError:
        label_reader = open_labels(labels, read_options)
    values = _read_label_column(label_reader, option)
    row_count = reader.read_table([]).row_count
    may_have_header = label_reader.column_names[-1].startswith("#") and not (
        read_options.no_header or isinstance(label_reader, DenseArrayReader)
    )
    header_suffix = ""
    if may_have_header and _has_header(values, row_count):
        if values[0].as_py().strip() == _UNNAMED_SERIES_HEADER:
            emit_note(Note(f"The first line of {label_reader.file_name} was read as a header."))
        values, header_suffix = values.slice(1), " below its header"
    if len(values) != row_count:
        raise UsageError(
            f"{option} has {format_count(len(values), 'label')}{header_suffix}, but "
            f"{reader.file_name} has {format_count(row_count, 'row')}. Pass one label for each "
            "row, in the same order."
        )
    if label_reader.decimal_comma:
        values = replace_decimal_commas(values)
    return LabelledReader(reader, label_name, values)


def _convert_to_table(labels: Any) -> object:
    """Return a sequence of `labels` as a frame or an array. Return anything else unchanged."""
    if any(is_library_instance(labels, library, "Series") for library in ("pandas", "polars")):
        labels = labels.to_frame("label")
    if is_library_instance(labels, "pandas", "DataFrame"):
        return labels.reset_index(drop=True)
    if isinstance(labels, pa.Array | pa.ChunkedArray):
        return pa.table({"label": labels})
    if isinstance(labels, list | tuple | range):
        return np.array(labels, object)
    # A pandas Index or extension array. Frames also have `__array__`, but have `columns` too.
    is_array_like = hasattr(labels, "__array__") and not hasattr(labels, "columns")
    return np.asanyarray(labels) if is_array_like else labels


def _read_label_column(reader: TableReader, option: str) -> arrow.Array:
    """Return the only column of `reader`. A saved pandas index before it is ignored."""
    column_count = len(reader.column_names)
    has_saved_index = column_count == 2 and _has_saved_index(reader)
    if reader.sparse_matrix or column_count - has_saved_index != 1:
        description = "is sparse" if reader.sparse_matrix else f"has {column_count:,} columns"
        raise UsageError(f"{option} must be one column of labels, but {description}.")
    batches = [
        arrow.dictionary_decode(values)
        for (values,) in reader.iter_batches([column_count - 1], compute_batch_size(1))
    ]
    if unsupported := [batch.type for batch in batches if not is_key_type(batch.type)]:
        raise UsageError(f"{option} must contain numbers or text, not {unsupported[0]}.")
    if len({batch.type for batch in batches}) != 1:
        batches = [arrow.make_string_array([]), *map(arrow.to_strings, batches)]
    return arrow.concatenate(batches)


def _has_saved_index(reader: TableReader) -> bool:
    """Return whether `reader` has a saved pandas index, whose header cell is empty.

    This is also detected if the header was parsed as a data row.
    """
    if reader.column_names[1] != "#2":
        return is_unnamed_column(reader.column_names[0], 0)
    return bool(reader.read_head([0])[0].slice(0, 1).to_pylist() == [""])


def _has_header(values: arrow.Array, row_count: int) -> bool:
    """Return whether the first of a file's `values` is a column name: text that does not recur."""
    if not len(values) or not arrow.is_string_type(values.type):
        return False
    if (first_value := (values[0].as_py() or "").strip()) == _UNNAMED_SERIES_HEADER:
        return len(values) == row_count + 1
    with suppress(ValueError):
        float(first_value or "nan")
        return False
    codes, _ = arrow.dictionary_encode(values)
    return bool(np.count_nonzero(codes == codes[0]) == 1)
