"""Readers for tables with an Arrow schema: Parquet, Feather and partitioned Parquet."""

import re
from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO
from urllib.parse import unquote

import numpy as np
import orjson
import pyarrow as pa
lazy import pyarrow.parquet

from foldseal import limits
from foldseal.columnar import arrow
from foldseal.files import make_unreadable_file_error, open_regular_file
from foldseal.frozen_dataclass import frozen_dataclass
from foldseal.results.formatting import format_list, format_path
from foldseal.tables.io.column import ChunkedColumn, TimeCompactors, normalize_type
from foldseal.tables.io.column_levels import flatten_column_levels, parse_column_levels
from foldseal.tables.io.column_names import STORED_INDEX_NAME
from foldseal.tables.io.int128_columns import (
    find_ipc_file_int128_columns,
    find_ipc_stream_int128_columns,
    find_parquet_int128_columns,
)
from foldseal.tables.io.table import (
    PANDAS_INDEX_COLUMN,
    Table,
    TableFile,
    TableReader,
    compute_batch_size,
    translate_arrow_errors,
    validate_row_count,
)
from foldseal.tables.parsing.epochs import format_pandas_periods
lazy from foldseal.tables.frames.pandas import format_multiindex_labels

_MAX_COALESCED_BYTES = 64 << 20

_IPC_FILE_MAGIC = b"ARROW1"

_TEXT_SUFFIXES = {".csv", ".tsv", ".txt", ".json", ".jsonl"}
_HIVE_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"
# These formats list their live files in a log, so reading every file would restore deleted rows.
_TRANSACTION_LOG_NAMES = ("_delta_log", ".hoodie")


class ArrowTableReader(TableReader):
    """Base reader that exposes the same columns and index as pandas would for the table."""

    def __init__(self, file_name: str, schema: pa.Schema, row_count: int | None) -> None:
        validate_row_count(row_count or 0, file_name)
        self._schema, self._index_levels = schema, _parse_index_levels(schema, row_count)
        level_values = [level.values for level in self._index_levels]
        columns = [name for name in schema.names if name not in level_values]
        named_levels = {
            level.name: level.values
            for level in self._index_levels
            if level.name and level.name not in columns
        }
        self._columns: list[str | range] = [*columns, *named_levels.values()]
        self.has_index = bool(self._index_levels)
        if len(self._index_levels) == 1:
            self.has_custom_index = bool(named_levels) or level_values != [range(row_count or 0)]
            self.has_unnamed_index = self.has_custom_index and not self._index_levels[0].name
        names, self.series_names = flatten_column_levels(parse_column_levels(columns))
        super().__init__(file_name, [*names, *named_levels])

    @abstractmethod
    def iter_record_batches(
        self, column_names: list[str], batch_size: int
    ) -> Iterator[pa.RecordBatch]:
        """Yield record batches that contain at least the stored columns `column_names`."""

    def iter_batches(
        self, column_indices: Sequence[int], batch_size: int
    ) -> Iterator[list[arrow.Array]]:
        return _coalesce_batches(
            self._iter_stored_batches(
                list(map(self.get_stored_column, column_indices)), batch_size
            ),
            batch_size,
        )

    def get_stored_column(self, column_index: int) -> str | range:
        """Return the schema name of the column at `column_index`.

        For a range index that is stored only in the metadata, return its range.
        """
        return (
            self._index_levels[0].values
            if column_index == PANDAS_INDEX_COLUMN
            else self._columns[column_index]
        )

    def build_row_keys(self, row_count: int) -> ChunkedColumn:
        if not self._index_levels or not row_count:
            return super().build_row_keys(row_count)
        batches = self._iter_stored_batches(
            [level.values for level in self._index_levels], compute_batch_size(1)
        )
        levels = [arrow.concatenate(level) for level in zip(*batches, strict=True)]
        if len(levels) == 1:
            return ChunkedColumn.from_index_labels(levels[0])
        return ChunkedColumn.from_index_labels(format_multiindex_labels(levels))

    def _read_columns(
        self, column_indices: Mapping[str, int], time_compactors: TimeCompactors
    ) -> Table:
        # Check the schema, because batches replace an unknown time zone with UTC, in which
        # local midnights would not be recognized as dates.
        stored_columns = {
            name: self.get_stored_column(index) for name, index in column_indices.items()
        }
        for field in self._schema:
            if pa.types.is_timestamp(field.type):
                for name in (name for name in stored_columns if stored_columns[name] == field.name):
                    self._check_key_type(name, field.type)
        return super()._read_columns(column_indices, time_compactors)

    def _iter_stored_batches(
        self, columns: list[str | range], batch_size: int
    ) -> Iterator[list[arrow.Array]]:
        """Yield the arrays of `columns` in batches of at most `batch_size` rows."""
        stored_names = list(dict.fromkeys(column for column in columns if isinstance(column, str)))
        start = 0
        for record_batch in self.iter_record_batches(
            stored_names or self._schema.names[:1], batch_size
        ):
            for offset in range(0, len(record_batch), batch_size):
                batch = record_batch.slice(offset, batch_size)
                yield [_extract_column(batch, column, start) for column in columns]
                start += len(batch)


def unwrap_extension_array(values: arrow.Array, field_metadata: dict[bytes, bytes]) -> arrow.Array:
    """Return the storage array of the extension array `values`.

    Pandas periods are formatted as text.

    An unregistered extension type is visible only in `field_metadata`.
    """
    extension_name, extension_metadata = (
        field_metadata.get(b"ARROW:extension:name"),
        field_metadata.get(b"ARROW:extension:metadata", b""),
    )
    if isinstance(values.type, pa.BaseExtensionType):
        if isinstance(values.type, pa.ExtensionType):
            extension_name = values.type.extension_name.encode()
            extension_metadata = values.type.__arrow_ext_serialize__()
        values = values.storage
    if extension_name == b"pandas.period":
        return format_pandas_periods(values, orjson.loads(extension_metadata)["freq"])
    return normalize_type(values)


def open_parquet_file(stream: IO[bytes]) -> pyarrow.parquet.ParquetFile:
    """Open `stream` with INT96 timestamps as microseconds. Nanoseconds overflow after 2262."""
    # If unbuffered or pre-buffered, Arrow would load whole columns to return their first rows.
    return pyarrow.parquet.ParquetFile(
        stream, buffer_size=1 << 16, pre_buffer=False, coerce_int96_timestamp_unit="us"
    )


class _ParquetSource:
    """An open Parquet file, whose Arrow errors are raised as `FindingError`."""

    def __init__(self, stream: IO[bytes], name: str) -> None:
        self._name = name
        with translate_arrow_errors(name, "Parquet", lambda: find_parquet_int128_columns(stream)):
            self._file = open_parquet_file(stream)
            self.schema, self.row_count = self._file.schema_arrow, self._file.metadata.num_rows

    def iter_record_batches(
        self, column_names: list[str], batch_size: int
    ) -> Iterator[pa.RecordBatch]:
        """Yield the validated columns `column_names`, in batches of at most `batch_size` rows."""
        with translate_arrow_errors(self._name, "Parquet"):
            for batch in self._file.iter_batches(
                batch_size, columns=column_names, use_threads=False
            ):
                # Arrow does not validate UTF-8 when it reads a file.
                batch.validate(full=True)
                yield batch


class ParquetReader(ArrowTableReader):
    """Reader for a Parquet file, which loads the requested columns one batch at a time."""

    def __init__(self, file: TableFile) -> None:
        self._source = _ParquetSource(file.stream, file.name)
        with translate_arrow_errors(file.name, "Parquet"):
            super().__init__(file.name, self._source.schema, self._source.row_count)

    def iter_record_batches(
        self, column_names: list[str], batch_size: int
    ) -> Iterator[pa.RecordBatch]:
        return self._source.iter_record_batches(column_names, batch_size)


def is_ipc_file(stream: IO[bytes]) -> bool:
    """Return whether `stream` has the IPC file format, not the stream format, and rewind it."""
    stream.seek(0)
    magic = stream.read(len(_IPC_FILE_MAGIC))
    stream.seek(0)
    return magic == _IPC_FILE_MAGIC


def open_ipc_reader(
    stream: IO[bytes], options: pa.ipc.IpcReadOptions | None = None
) -> pa.RecordBatchFileReader | pa.RecordBatchStreamReader:
    """Open `stream` with the reader for its IPC format, file or stream."""
    open_reader = pa.ipc.open_file if is_ipc_file(stream) else pa.ipc.open_stream
    return open_reader(stream, options=options)


class FeatherReader(ArrowTableReader):
    """Reader for the Arrow IPC file (Feather) and stream formats."""

    def __init__(self, file: TableFile) -> None:
        self._stream, self.file_name = file.stream, file.name
        find_wide_columns = (
            find_ipc_file_int128_columns
            if is_ipc_file(file.stream)
            else find_ipc_stream_int128_columns
        )
        with translate_arrow_errors(file.name, "Feather", lambda: find_wide_columns(file.stream)):
            self._schema = open_ipc_reader(file.stream).schema
            row_count = None
            if b"pandas" in (self._schema.metadata or {}):
                row_count = sum(map(len, self.iter_record_batches(self._schema.names[:1], 0)))
            super().__init__(file.name, self._schema, row_count)

    def iter_record_batches(
        self, column_names: list[str], batch_size: int
    ) -> Iterator[pa.RecordBatch]:
        field_indices = [self._schema.get_all_field_indices(name)[0] for name in column_names]
        options = pa.ipc.IpcReadOptions(included_fields=field_indices)
        with translate_arrow_errors(self.file_name, "Feather"):
            batches = reader = open_ipc_reader(self._stream, options)
            if isinstance(reader, pa.RecordBatchFileReader):
                batches = map(reader.get_batch, range(reader.num_record_batches))
            for batch in batches:
                # The file's buffers are used directly, so a corrupt file could crash a kernel.
                batch.validate(full=True)
                yield batch


class PartitionedParquetReader(ArrowTableReader):
    """Reader for a directory of Parquet files, in path order as in pandas.

    A subdirectory named `key=value` adds the column `key` to its rows.
    """

    def __init__(self, directory: Path, name: str) -> None:
        self._partition_files = [
            _parse_partition_path(path, directory) for path in list_parquet_files(directory, name)
        ]
        if not self._partition_files:
            raise make_unreadable_file_error(
                name, f"The directory {name} contains no Parquet file.", "Specify a table file."
            )
        if text_files := [
            file for file in self._partition_files if file.path.suffix in _TEXT_SUFFIXES
        ]:
            problem = (
                f"The file has the text suffix {text_files[0].path.suffix}, but a directory is "
                "read as Parquet."
            )
            raise make_unreadable_file_error(
                text_files[0].name, problem, "Specify a single file, or write Parquet files."
            )
        with self._partition_files[0].open_source() as first_source:
            self._file_schema = first_source.schema
        self._partition_keys = [
            key
            for key in self._partition_files[0].partition_values
            if key not in self._file_schema.names
        ]
        fields = [
            *self._file_schema,
            *(pa.field(key, arrow.STRING_TYPE) for key in self._partition_keys),
        ]
        self._all_column_names = {field.name for field in fields}
        super().__init__(name, pa.schema(fields, self._file_schema.metadata), None)

    def iter_record_batches(
        self, column_names: list[str], batch_size: int
    ) -> Iterator[pa.RecordBatch]:
        stored_names = [
            name for name in column_names if name not in self._partition_keys
        ] or self._file_schema.names[:1]
        requested_keys = [key for key in self._partition_keys if key in column_names]
        for file in self._partition_files:
            with file.open_source() as source:
                self._check_columns(file, source.schema)
                for batch in source.iter_record_batches(stored_names, batch_size):
                    for key in requested_keys:
                        codes = arrow.from_numpy(np.zeros(len(batch), np.int32))
                        key_column = pa.DictionaryArray.from_arrays(
                            codes, arrow.make_string_array([file.partition_values[key]])
                        )
                        batch = batch.append_column(key, key_column)
                    yield batch

    def _check_columns(self, file: _PartitionFile, schema: pa.Schema) -> None:
        """Raise `FindingError` if `file` has different columns from the first file."""
        if mismatched_names := {*schema.names, *file.partition_values} ^ self._all_column_names:
            problem = (
                f"{file.name} and {self._partition_files[0].name} differ in the column "
                f"{format_list(sorted(mismatched_names))}."
            )
            raise make_unreadable_file_error(
                file.name, problem, "Keep only one table's files in the directory."
            )


def list_parquet_files(directory: Path, name: str) -> list[Path]:
    """Return the sorted data files under `directory`. `name` is its display name in errors.

    Entries that start with `.` or `_` are writer metadata, and are skipped.
    """
    if any((directory / log_name).exists() for log_name in _TRANSACTION_LOG_NAMES):
        problem = f"{name} is a Delta or Hudi table, whose files also contain deleted rows."
        raise make_unreadable_file_error(
            name, problem, "Read the table with a Delta or Hudi library, and pass the frame."
        )
    files, pending, entry_count = list[Path](), [directory], 0
    while pending:
        try:
            children = list(pending.pop().iterdir())
        except OSError as error:
            problem = f"{name} or a subdirectory cannot be listed: {error.strerror}."
            raise make_unreadable_file_error(name, problem, "Grant read permission.") from None
        if (entry_count := entry_count + len(children)) > limits.MAX_DIRECTORY_ENTRIES:
            problem = f"{name} exceeds the limit of {limits.MAX_DIRECTORY_ENTRIES:,} entries."
            raise make_unreadable_file_error(
                name, problem, "Write the table with fewer partitions."
            )
        for child in children:
            if not re.fullmatch(r"\..*|_[^=]*", child.name):
                (pending if child.info.is_dir() else files).append(child)
    return sorted(files, key=Path.as_posix)


@frozen_dataclass
class _IndexLevel:
    """A pandas index level: a stored column's name, or a range defined only in the metadata."""

    name: str | None
    values: str | range


def _coalesce_batches(
    batches: Iterator[list[arrow.Array]], batch_size: int
) -> Iterator[list[arrow.Array]]:
    """Concatenate small batches, such as those of many small files, up to `batch_size` rows.

    Ids are dictionary-encoded once per batch, so fewer batches are faster.
    """
    pending: list[list[arrow.Array]] = []
    pending_types: list[pa.DataType] = []
    row_count = byte_count = 0
    for batch in batches:
        is_full = row_count + len(batch[0]) > batch_size or byte_count > _MAX_COALESCED_BYTES
        data_types = [values.type for values in batch]
        if pending and (is_full or data_types != pending_types):
            yield [arrow.concatenate(chunks) for chunks in zip(*pending, strict=True)]
            pending, row_count, byte_count = [], 0, 0
        pending.append(batch)
        pending_types = data_types
        row_count += len(batch[0])
        byte_count += sum(values.get_total_buffer_size() for values in batch)
    if pending:
        yield [arrow.concatenate(chunks) for chunks in zip(*pending, strict=True)]


def _extract_column(batch: pa.RecordBatch, column: str | range, start: int) -> arrow.Array:
    """Return `column` of `batch` in a normalized type. `start` is the batch's first row index."""
    if isinstance(column, range):
        index_range = column[start : start + len(batch)]
        return arrow.from_numpy(np.arange(index_range.start, index_range.stop, index_range.step))
    field_index = batch.schema.get_all_field_indices(column)[0]
    values = unwrap_extension_array(
        batch.column(field_index), batch.schema.field(field_index).metadata or {}
    )
    if not pa.types.is_dictionary(values.type):
        return values
    if values.dictionary.null_count or not arrow.is_string_type(values.type.value_type):
        return unwrap_extension_array(arrow.dictionary_decode(values), {})
    # Narrow codes could overflow when batches are concatenated, and orderings may differ.
    codes = arrow.cast(values.indices, pa.int32())
    return pa.DictionaryArray.from_arrays(codes, arrow.to_kernel_type(values.dictionary))


def _parse_index_levels(schema: pa.Schema, row_count: int | None) -> list[_IndexLevel]:
    """Return the index levels in the pandas metadata of `schema`.

    Stale metadata is ignored, as it is in pandas.
    """
    levels = []
    try:
        metadata = schema.pandas_metadata or {}
        names = {column["field_name"]: column["name"] for column in metadata.get("columns", ())}
        for level in metadata.get("index_columns", ()):
            if isinstance(level, str) and level in schema.names:
                name = names.get(level)
                levels.append(
                    _IndexLevel(None if name in (None, STORED_INDEX_NAME) else str(name), level)
                )
            elif isinstance(level, dict):
                index_range = range(level["start"], level["stop"], level["step"])
                if len(index_range) == row_count:
                    levels.append(_IndexLevel(level["name"] and str(level["name"]), index_range))
    except ValueError, LookupError, TypeError, AttributeError, OverflowError:
        return []
    return levels


@frozen_dataclass
class _PartitionFile:
    """One file of a partitioned table, with the `key=value` pairs from its path."""

    path: Path
    name: str
    partition_values: dict[str, str]

    @contextmanager
    def open_source(self) -> Iterator[_ParquetSource]:
        with open_regular_file(self.path, self.name) as stream:
            yield _ParquetSource(stream, self.name)


def _parse_partition_path(path: Path, directory: Path) -> _PartitionFile:
    """Parse the `key=value` segments of `path` relative to `directory`."""
    pairs = (
        format_path(segment).partition("=") for segment in path.parts[len(directory.parts) : -1]
    )
    partition_values = {
        unquote(key): "" if value == _HIVE_NULL_PARTITION else unquote(value)
        for key, separator, value in pairs
        if separator
    }
    return _PartitionFile(path, format_path(path), partition_values)
