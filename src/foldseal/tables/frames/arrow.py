"""Readers and the adapter for lazy queries and frames with the Arrow C stream interface."""

import re
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, Protocol, Self, cast

import numpy as np
import pyarrow as pa

from foldseal.columnar import arrow
from foldseal.columnar.arrays import Ints
from foldseal.dataset.schema import normalize_column_name
from foldseal.dataset.selection import RowSelection
from foldseal.errors import UsageError
from foldseal.frozen_dataclass import identity_dataclass
from foldseal.tables.frames.base import FrameAdapter
from foldseal.tables.frames.detection import (
    FrameType,
    detect_frame_type,
)
from foldseal.tables.io.arrow import ArrowTableReader
from foldseal.tables.io.table import SAMPLE_ROW_COUNT, TableReader
from foldseal.tables.io.table_types import FRAME_NAME, ArrowStream, LazyFrame
lazy from foldseal.tables.frames.pandas import PandasReader

# The Arrow export changes the values of these types, so casting back would not restore them.
_LOSSY_TYPES = re.compile(r"\b(BIT|TIME WITH TIME ZONE)\b")
_QUOTED_TEXT = re.compile(r"'[^']*'|\"[^\"]*\"")

# Selects the named columns of a frame, up to a row limit unless that is None.
_ColumnSelector = Callable[[list[str], int | None], ArrowStream]


def create_relation_converter(
    relation: Any, schema: pa.Schema | None
) -> Callable[[pa.Table], object]:
    """Return a function that converts a table to a relation with the types of `relation`.

    DuckDB exports ENUM, UUID and JSON as text, and HUGEINT as a decimal. `schema` is the exported
    schema: a column whose Arrow type differs from it has been replaced, and is not cast.
    """
    # The caller has imported DuckDB. An import statement would make mypy analyse all of it.
    duckdb = sys.modules["duckdb"]
    keys = list(map(normalize_column_name, relation.columns))
    key_counts, column_types = Counter(keys), relation.types
    index_by_key = {
        key: index
        for index, key in enumerate(keys)
        if key_counts[key] == 1
        and not _LOSSY_TYPES.search(_QUOTED_TEXT.sub("", str(column_types[index])))
    }

    def convert_table(table: pa.Table) -> object:
        converted, expressions = duckdb.from_arrow(table), []
        for number, (name, field) in enumerate(
            zip(converted.columns, table.schema, strict=True), 1
        ):
            expression = duckdb.SQLExpression(f"#{number}")
            index = index_by_key.get(normalize_column_name(field.name))
            if index is not None and (schema is None or schema.field(index).type == field.type):
                expression = expression.cast(column_types[index])
            expressions.append(expression.alias(name))
        return converted.project(*expressions)

    return convert_table


class InMemoryArrowReader(ArrowTableReader):
    """Reader for an in-memory Arrow table."""

    def __init__(self, table: pa.Table, name: str) -> None:
        self._table = table
        super().__init__(name, table.schema, len(table))

    def iter_record_batches(
        self, column_names: list[str], batch_size: int
    ) -> Iterator[pa.RecordBatch]:
        field_indices = [self._table.schema.get_all_field_indices(name)[0] for name in column_names]
        yield from self._table.select(field_indices).to_batches()


def open_frame(frame: Any, name: str) -> TableReader:
    """Return a reader for `frame`, or raise `UsageError` if it is not a frame."""
    match detect_frame_type(frame):
        case FrameType.PANDAS:
            return PandasReader(frame, name=name)
        case FrameType.POLARS:
            return open_frame(frame.lazy(), name)
        case FrameType.LAZY:
            columns = list(frame.collect_schema())
            return _LazyQueryReader(name, columns, _create_polars_selector(frame))
        case FrameType.DUCKDB:
            return _LazyQueryReader(name, frame.columns, _create_duckdb_selector(frame))
        case FrameType.ARROW:
            return InMemoryArrowReader(_open_batch_reader(frame).read_all(), name)
    type_name = type(frame).__name__
    raise UsageError(
        f"Expected a path, or a frame of pandas, Polars, Arrow or DuckDB, not {type_name}."
    )


def materialize_frame(frame: Any) -> Any:
    """Evaluate `frame` if it is a query, or consume it if it is a stream. Otherwise return it."""
    match detect_frame_type(frame):
        case FrameType.LAZY:
            return frame.collect()
        case FrameType.DUCKDB | FrameType.ARROW:
            return _open_batch_reader(frame).read_all()
    return frame


@identity_dataclass
class ArrowAdapter(FrameAdapter):
    """Adapter for Arrow tables, DuckDB relations and other Arrow C stream frames."""

    table: pa.Table
    # Converts a table to the caller's frame type.
    native_converter: Callable[[pa.Table], object]

    @property
    def eager_frame(self) -> object:
        return self.table

    @property
    def row_count(self) -> int:
        return len(self.table)

    @property
    def columns(self) -> list[str]:
        return list(self.table.column_names)

    def create_reader(self) -> InMemoryArrowReader:
        return InMemoryArrowReader(self.table, FRAME_NAME)

    def to_native(self) -> object:
        return self.native_converter(self.table)

    def take_rows(self, rows: RowSelection) -> Self:
        columns = [_take_rows(column, rows.to_indices()) for column in self.table.columns]
        # The metadata may describe a pandas index as a range, which these rows no longer follow.
        schema = self.table.schema.remove_metadata()
        return replace(self, table=pa.Table.from_arrays(columns, schema=schema))

    def select_features(self, columns: Sequence[str]) -> Self:
        return replace(self, table=self.table.select(list(columns)))

    def select_columns(self, names: Sequence[str]) -> Self:
        return replace(self, table=pa.table(list(map(self._get_column, names)), names=list(names)))

    def set_column(self, name: str, values: arrow.Array) -> Self:
        if not self.has_column(name):
            return replace(self, table=self.table.append_column(name, values))
        index = self._get_column_index(name)
        return replace(self, table=self.table.set_column(index, self.columns[index], values))

    def append_columns(self, columns: Mapping[str, arrow.Array]) -> Self:
        table = self.table
        for name, values in columns.items():
            table = table.append_column(name, values)
        return replace(self, table=table)

    def reorder_column(self, name: str, source_indices: Ints) -> Self:
        return self.set_column(name, _take_rows(self._get_column(name), source_indices))

    def drop_column(self, name: str) -> Self:
        return replace(self, table=self.table.remove_column(self._get_column_index(name)))

    def _get_column(self, name: str) -> pa.ChunkedArray:
        """Return the column `name`, materializing a metadata-only range index."""
        if isinstance(stored_column := self._get_stored_column(name), range):
            return pa.chunked_array(
                [np.arange(stored_column.start, stored_column.stop, stored_column.step)]
            )
        return self.table.column(stored_column)

    def _get_column_index(self, name: str) -> int:
        return self.columns.index(str(self._get_stored_column(name)))

    def _get_stored_column(self, name: str) -> str | range:
        """Return the schema name of the column `name`, or the range of a metadata-only index.

        A reader's column indices differ from the schema's: it lists a pandas index last or not at
        all.
        """
        return self.create_reader().get_stored_column(super()._get_column_index(name))


def wrap_arrow_stream(frame: ArrowStream) -> ArrowAdapter:
    """Load `frame` into memory, and return an adapter for it."""
    table: pa.Table = materialize_frame(frame)
    return ArrowAdapter(table, create_native_converter(frame, table.schema))


def create_native_converter(
    native_frame: object, schema: pa.Schema | None = None
) -> Callable[[pa.Table], object]:
    """Return a function that converts an Arrow table to the type of `native_frame`."""
    if detect_frame_type(native_frame) is FrameType.DUCKDB:
        return create_relation_converter(native_frame, schema)
    if isinstance(native_frame, pa.RecordBatch):
        return _to_record_batch
    return _to_batch_reader if isinstance(native_frame, pa.RecordBatchReader) else _to_table


class _DuckDbRelation(ArrowStream, Protocol):
    """An unevaluated DuckDB query."""

    @property
    def columns(self) -> list[str]: ...

    def project(self, columns: str, /) -> Self: ...

    def limit(self, rows: int, /) -> Self: ...


class _LazyQueryReader(ArrowTableReader):
    """Reader for a lazy query, which computes only the requested columns."""

    def __init__(self, name: str, columns: list[str], select: _ColumnSelector) -> None:
        self._select_columns = select
        super().__init__(name, pa.schema([(column, pa.null()) for column in columns]), None)

    def iter_record_batches(
        self, column_names: list[str], batch_size: int
    ) -> Iterator[pa.RecordBatch]:
        yield from _open_batch_reader(self._select_columns(column_names, None))

    def read_head(self, column_indices: Sequence[int]) -> list[arrow.Array]:
        head = _open_batch_reader(
            self._select_columns(self._schema.names, SAMPLE_ROW_COUNT)
        ).read_all()
        return InMemoryArrowReader(head.combine_chunks(), self.file_name).read_head(column_indices)


def _create_polars_selector(frame: LazyFrame) -> _ColumnSelector:
    """Return a function that evaluates selected columns of `frame`."""
    polars, schema = sys.modules["polars"], cast(Mapping[str, object], frame.collect_schema())
    index_by_name = {name: index for index, name in enumerate(schema)}

    def select_column(name: str) -> object:
        # Select by index, because Polars interprets some names as patterns.
        column = polars.nth(index_by_name[name])
        # Arrow has no 128-bit integers.
        return column.cast(polars.String) if str(schema[name]) in ("Int128", "UInt128") else column

    def select_columns(names: list[str], max_rows: int | None) -> ArrowStream:
        query = frame.select(list(map(select_column, names)))
        return (query if max_rows is None else query.head(max_rows)).collect()

    return select_columns


def _create_duckdb_selector(relation: _DuckDbRelation) -> _ColumnSelector:
    """Return a function that projects `relation` onto selected columns."""

    def select_columns(names: list[str], max_rows: int | None) -> ArrowStream:
        query = relation.project(", ".join('"' + name.replace('"', '""') + '"' for name in names))
        return query if max_rows is None else query.limit(max_rows)

    return select_columns


def _open_batch_reader(frame: ArrowStream) -> pa.RecordBatchReader:
    """Open the Arrow stream of `frame`, or raise `UsageError` if it is not tabular."""
    try:
        return pa.RecordBatchReader.from_stream(frame)
    except pa.ArrowException:
        raise UsageError(f"Expected a tabular Arrow stream, not {type(frame).__name__}.") from None


def _to_batch_reader(table: pa.Table) -> object:
    return table.to_reader()


def _to_table(table: pa.Table) -> object:
    return table


def _to_record_batch(table: pa.Table) -> object:
    columns = [column.combine_chunks() for column in table.columns]
    return pa.RecordBatch.from_arrays(columns, schema=table.schema)


def _take_rows(column: pa.ChunkedArray, row_indices: Ints) -> pa.ChunkedArray:
    """Return the values of `column` at `row_indices`, preserving its type."""
    without_views = arrow.cast(column, _replace_view_types(column.type))
    return arrow.cast(
        arrow.call_kernel("take", without_views, arrow.from_numpy(row_indices)), column.type
    )


def _replace_view_types(data_type: pa.DataType) -> pa.DataType:
    """Return `data_type` with its view types replaced by large string and binary types.

    Arrow's `take` kernel does not support views, and Polars exports all strings as views.
    """
    if pa.types.is_struct(data_type):
        return pa.struct([field.with_type(_replace_view_types(field.type)) for field in data_type])
    if (
        pa.types.is_list(data_type)
        or pa.types.is_large_list(data_type)
        or pa.types.is_fixed_size_list(data_type)
    ):
        value_type = _replace_view_types(data_type.value_type)
        return data_type if value_type == data_type.value_type else pa.large_list(value_type)
    return {pa.string_view(): arrow.STRING_TYPE, pa.binary_view(): pa.large_binary()}.get(
        data_type, data_type
    )
