"""Serialization of encoded columns to Parquet and to canonical, platform-independent CSV."""

from collections.abc import Iterable, Iterator, Sequence
from typing import IO

import numpy as np
import pyarrow as pa
lazy import pyarrow.parquet

from foldseal.columnar import arrow
from foldseal.columnar.arrays import Floats, Ints, Mask, make_chunk_slices
from foldseal.columnar.threads import map_in_threads
from foldseal.dataset.dataset import Dataset, Labels, TimeColumns, format_timestamps
from foldseal.dataset.schema import Roles
from foldseal.frozen_dataclass import identity_dataclass

_CHUNK_ROWS = 1 << 15
_MAX_PREFORMATTED_VALUES = 1 << 18


@identity_dataclass
class LazyTimeFormatter:
    """A substitute for the strings of a long time axis, which formats times on demand."""

    times: TimeColumns

    def __len__(self) -> int:
        return len(self.times.axis)

    def take(self, codes: Ints) -> arrow.Array:
        """Format the times at `codes`. A code equal to the axis length gives an empty cell."""
        has_time = codes < len(self)
        formatted = format_timestamps(self.times.axis.take(codes[has_time]), self.times.resolution)
        if has_time.all():
            return formatted
        return arrow.replace_with_mask(
            arrow.to_strings(arrow.make_null_array(len(codes))), has_time, formatted
        )


@identity_dataclass
class LazyNumberFormatter:
    """A substitute for the strings of many numbers, which formats them on demand."""

    numbers: Floats

    def __len__(self) -> int:
        return len(self.numbers)

    def take(self, codes: Ints) -> arrow.Array:
        return arrow.to_strings(arrow.from_numpy(self.numbers.take(codes)))


LazyFormatter = LazyTimeFormatter | LazyNumberFormatter


@identity_dataclass
class OutputColumn:
    """A column to write, as row codes and the text for each code."""

    codes: Ints
    categories: arrow.Array | LazyFormatter

    def clear_rows(self, row_mask: Mask) -> OutputColumn:
        """Return a copy in which the rows in `row_mask` are empty."""
        codes, categories = self.codes.copy(), self.categories
        codes[row_mask] = len(categories)
        if not isinstance(categories, LazyFormatter):
            categories = arrow.concatenate([categories, arrow.make_string_array([""])])
        return OutputColumn(codes, categories)


def build_manifest_columns(dataset: Dataset, roles: Roles) -> dict[str, OutputColumn]:
    """Return the id, time, label time and group columns of `dataset`, named by `roles`."""
    columns = {
        name: OutputColumn(column.codes, column.categories)
        for name, column in zip(roles.ids, dataset.ids, strict=True)
    }
    if (times := dataset.times) and roles.time and roles.label_time:
        categories = (
            LazyTimeFormatter(times)
            if len(times.axis) > _MAX_PREFORMATTED_VALUES
            else times.format_axis()
        )
        columns[roles.time] = OutputColumn(times.time_codes, categories)
        columns[roles.label_time] = OutputColumn(times.label_time_codes, categories)
    for name, group in zip(roles.groups, dataset.groups, strict=True):
        columns[name] = OutputColumn(group.codes, group.categories)
    return columns


def build_label_column(labels: Labels) -> OutputColumn:
    """Return `labels` as an output column of numbers or class names."""
    if labels.kind == "numeric":
        formatter = LazyNumberFormatter(labels.values)
        codes = np.arange(len(formatter), dtype=np.uint32)
        is_long = len(formatter) > _MAX_PREFORMATTED_VALUES
        return OutputColumn(codes, formatter if is_long else formatter.take(codes))
    return OutputColumn(labels.values, labels.class_names)


class CsvSerializer:
    """CSV serializer for rows whose codes index into the categories of `columns`."""

    def __init__(self, columns: dict[str, OutputColumn]) -> None:
        self._columns = columns
        self.header = (
            ",".join(_quote_fields(arrow.make_string_array(columns)).to_pylist()) + "\n"
        ).encode()
        self._terminators = "," * (len(columns) - 1) + "\n"
        self._fragments = [
            column.categories
            if isinstance(column.categories, LazyFormatter)
            else arrow.wrap_strings("", _quote_fields(column.categories), terminator)
            for column, terminator in zip(columns.values(), self._terminators, strict=True)
        ]
        has_lazy_columns = any(
            isinstance(fragments, LazyFormatter) for fragments in self._fragments
        )
        self._render_chunk = (
            self._render_lazily if has_lazy_columns else arrow.RowRenderer(self._fragments)
        )

    def __call__(self) -> Iterator[bytes | memoryview]:
        """Yield the header, and then all rows in chunks."""
        yield self.header
        yield from self.serialize_rows([column.codes for column in self._columns.values()])

    def serialize_rows(self, codes: list[Ints]) -> Iterator[memoryview]:
        """Serialize the rows in `codes`, which has one array per column, in parallel chunks."""
        chunks = make_chunk_slices(len(codes[0]), _CHUNK_ROWS)
        return map_in_threads(
            lambda chunk: self._render_chunk([column_codes[chunk] for column_codes in codes]),
            chunks,
        )

    def _render_lazily(self, codes: Sequence[Ints]) -> memoryview:
        """Render one chunk, formatting only the times and numbers that it uses."""
        columns = [
            _append_terminator(fragments.take(column_codes), terminator)
            if isinstance(fragments, LazyFormatter)
            else arrow.take(fragments, column_codes)
            for fragments, column_codes, terminator in zip(
                self._fragments, codes, self._terminators, strict=True
            )
        ]
        return arrow.RowRenderer(columns)(
            [np.arange(len(codes[0]), dtype=np.uint32)] * len(columns)
        )


def write_csv(
    stream: IO[bytes], columns: dict[str, OutputColumn], batches: Iterable[list[Ints]]
) -> None:
    """Write `batches` of row codes into `columns` to `stream` as CSV."""
    serializer = CsvSerializer(columns)
    stream.write(serializer.header)
    for codes in batches:
        stream.writelines(serializer.serialize_rows(codes))


def write_parquet(
    stream: IO[bytes], columns: dict[str, OutputColumn], batches: Iterable[list[Ints]]
) -> None:
    """Write `batches` of row codes into `columns` to `stream` as Parquet.

    Every column is text, as in CSV, to preserve leading zeros in ids and the precision of times.
    """
    schema = pa.schema(dict.fromkeys(columns, pa.dictionary(pa.int32(), pa.string())))
    # Without the stored schema, readers load strings instead of categoricals.
    with pyarrow.parquet.ParquetWriter(
        stream, schema, store_schema=False, write_statistics=False
    ) as writer:
        for codes in batches:
            arrays = list(
                map(
                    _build_dictionary_array,
                    (column.categories for column in columns.values()),
                    codes,
                    strict=True,
                )
            )
            writer.write_batch(pa.RecordBatch.from_arrays(arrays, schema=schema))


def _build_dictionary_array(categories: arrow.Array | LazyFormatter, codes: Ints) -> arrow.Array:
    if isinstance(categories, LazyFormatter):
        categories, codes = categories.take(codes), np.arange(len(codes))
    indices = arrow.from_numpy(codes.astype(np.int32))
    return pa.DictionaryArray.from_arrays(indices, arrow.cast(categories, pa.string()))


def _append_terminator(fields: arrow.Array, terminator: str) -> arrow.Array:
    """Append the ASCII character `terminator` to each of `fields`."""
    widths = np.diff(arrow.get_offsets(fields))
    if (widths != widths[0]).any():
        return arrow.wrap_strings("", fields, terminator)
    # Copying a matrix is several times faster than joining strings.
    rows = np.full((len(fields), widths[0] + 1), ord(terminator), np.uint8)
    rows[:, :-1] = np.frombuffer(arrow.get_string_bytes(fields), np.uint8).reshape(
        rows[:, 1:].shape
    )
    return arrow.from_bytes(rows, np.arange(0, rows.size + 1, rows.shape[1]))


def _quote_fields(fields: arrow.Array) -> arrow.Array:
    """Quote the `fields` that contain a comma, a quote or a line break."""
    needs_quotes = arrow.match_any_byte(fields, b',"\r\n')
    escaped = arrow.replace_substring(arrow.take(fields, np.flatnonzero(needs_quotes)), '"', '""')
    return arrow.replace_with_mask(fields, needs_quotes, arrow.wrap_strings('"', escaped, '"'))
