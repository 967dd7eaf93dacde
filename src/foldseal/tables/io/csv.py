"""Chunked reading of comma-, semicolon- and tab-separated text."""

import codecs
import gzip
import io
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import chain
from typing import IO, NamedTuple, cast

import numpy as np
import pyarrow as pa
import pyarrow.csv

from foldseal import limits, progress
from foldseal.columnar import arrow
from foldseal.columnar.arrays import Ints, downcast_codes, find_run_starts, indices_to_mask
from foldseal.columnar.string_index import StringIndex
from foldseal.columnar.threads import map_in_threads
from foldseal.dataset.dataset import LineNumberMap, SourceLocation, require_not_none
from foldseal.dataset.schema import ReadOptions
from foldseal.files import make_unreadable_file_error
from foldseal.frozen_dataclass import frozen_dataclass
from foldseal.results.formatting import format_count
from foldseal.results.result import FailureNote, FindingError, emit_note
from foldseal.tables.io.column import ColumnBuilder, TimeCompactors
from foldseal.tables.io.csv_chunks import (
    ByteChunkReader,
    InvalidTextError,
    RecordLayout,
    has_one_line_records,
    iter_line_chunks,
    scan_records,
    strip_quote_padding,
)
from foldseal.tables.io.csv_footer import (
    FooterFilter,
    SecondTableDetector,
    build_second_table_error,
)
from foldseal.tables.io.csv_header import find_frozen_header, resolve_header
from foldseal.tables.io.table import ExtraColumn, Table, TableFile, TableReader, validate_row_count

EncodedTextColumn = tuple[Ints, arrow.Array]
# Receives a block's text, or None unless each line is one row, and its columns in file order.
type BlockObserver = Callable[[bytes | None, list[EncodedTextColumn]], None]

_DICTIONARY_TYPE = pa.dictionary(pa.int32(), pa.string())
# From this mean run length, comparing adjacent values is faster than hashing each value.
_MIN_RUN_LENGTH = 6
_RUN_SAMPLE_SIZE = 4096
_HIGH_CARDINALITY_RATIO = 0.9

_DEFAULT_READ_OPTIONS = ReadOptions()


@frozen_dataclass
class ParsedChunk:
    """The requested columns of one CSV chunk, each as row codes and values."""

    columns: list[EncodedTextColumn]
    # The field count of each record that Arrow skipped, by record index.
    ragged_field_counts: dict[int, int]

    @property
    def record_count(self) -> int:
        return len(self.columns[0][0]) + len(self.ragged_field_counts)

    @property
    def is_regular(self) -> bool:
        """Whether the chunk is known to have no ragged records and no blank rows.

        Blank rows are impossible if at least one column has no empty value.
        """
        values_by_length = sorted((values for _, values in self.columns), key=len)
        has_empty = (
            arrow.find_empty_strings(arrow.trim_whitespace(values)).any()
            for values in values_by_length
        )
        return not self.ragged_field_counts and not all(has_empty)


class _RowBlock(NamedTuple):
    """The non-blank rows of one CSV chunk."""

    columns: list[EncodedTextColumn]
    # Consecutive line numbers are represented by one integer, the first line number.
    line_numbers: int | Ints
    # The chunk, if each of its lines is one row.
    text: bytes | None = None


@dataclass
class FieldParser:
    """Arrow-based parser for the columns at `column_indices` of successive CSV chunks."""

    separator: str
    column_count: int
    column_indices: list[int]
    # If False, each row has a separate value, which is faster when few values repeat.
    use_dictionary: bool = True
    # The Arrow type for each column of the next chunk, chosen from the previous chunk.
    _column_types: dict[str, pa.DataType] = field(default_factory=dict)

    def parse_chunk(self, text: bytes) -> ParsedChunk:
        """Parse `text`, skipping and recording the records with the wrong field count."""
        ragged_field_counts = {}

        def skip_ragged_row(row: pyarrow.csv.InvalidRow) -> str:
            # Arrow's default error would quote the row, including its label.
            ragged_field_counts[row.number - 1] = row.actual_columns
            return "skip"

        names = [str(column_index) for column_index in self.column_indices]
        initial_type = _DICTIONARY_TYPE if self.use_dictionary else arrow.STRING_TYPE
        # Arrow strips a leading BOM from every chunk, even if it is part of a value.
        escaped_text = codecs.BOM_UTF8 + text if text.startswith(codecs.BOM_UTF8) else text
        table = pyarrow.csv.read_csv(
            pa.py_buffer(escaped_text),
            pyarrow.csv.ReadOptions(
                use_threads=False,
                block_size=len(escaped_text) + 1,
                column_names=[str(column_index) for column_index in range(self.column_count)],
            ),
            pyarrow.csv.ParseOptions(
                delimiter=self.separator,
                quote_char=b'"' in text and '"',
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=skip_ragged_row,
            ),
            pyarrow.csv.ConvertOptions(
                check_utf8=False,
                include_columns=names,
                column_types=self._column_types or dict.fromkeys(names, initial_type),
            ),
        )
        if not self.use_dictionary:
            codes = np.arange(len(table))
            return ParsedChunk(
                [(codes, arrow.concatenate(column.chunks)) for column in table.columns],
                ragged_field_counts,
            )
        columns = [
            _encode_text_column(arrow.concatenate(column.chunks)) for column in table.columns
        ]
        # Replace the dict atomically, because another thread may be reading it.
        self._column_types = {
            name: _choose_column_type(*column) for name, column in zip(names, columns, strict=True)
        }
        return ParsedChunk(columns, ragged_field_counts)


def open_csv(file: TableFile) -> TableReader:
    """Open `file` as delimited text."""

    def reopen_file() -> ByteChunkReader:
        task = progress.ProgressTask(f"Reading {file.name}", file.stream.seek(0, io.SEEK_END))
        file.stream.seek(0)
        return ByteChunkReader(file.stream, task, compute_hash=False)

    return _open_delimited_file(file, reopen_file)


def open_gzipped_csv(file: TableFile) -> TableReader:
    """Open `file` as gzip-compressed delimited text."""

    def reopen_file() -> ByteChunkReader:
        file.stream.seek(0)
        decompressed = cast(IO[bytes], gzip.GzipFile(fileobj=file.stream))
        return ByteChunkReader(
            decompressed, progress.ProgressTask(f"Reading {file.name}", None), compute_hash=False
        )

    return _open_delimited_file(file, reopen_file)


class CsvReader(TableReader):
    """Reader for delimited text. `reopen` returns a new reader at the start of the file.

    Without `reopen`, the file is a frozen table: it can be read only once, and has no comments or
    footer.
    """

    missing_column_remediation = (
        "Check the header's names, and separate them with commas, semicolons or tabs."
    )

    def __init__(
        self,
        raw_chunks: ByteChunkReader,
        file_name: str,
        expected_columns: Sequence[str],
        encoding: str | None,
        reopen: Callable[[], ByteChunkReader] | None = None,
        read_options: ReadOptions = _DEFAULT_READ_OPTIONS,
    ) -> None:
        self.file_name, self._line_number = file_name, 1
        self._encoding, self._reopen = encoding, reopen
        self._raw_chunks, self._has_started = raw_chunks, False
        self._chunks = iter_line_chunks(raw_chunks, encoding)
        with self._translate_text_errors():
            self._first_chunk = next(self._chunks, b"")
        if reopen:
            self._header = resolve_header(
                self._first_chunk, expected_columns, file_name, read_options
            )
        else:
            self._header = find_frozen_header(self._first_chunk, expected_columns, file_name)
        self.header_line, self.series_names = self._header.line_number, self._header.series_names
        self.separator, self.first_row_line = self._header.separator, self._header.last_line + 1
        self.decimal_comma = self.separator == ";"
        super().__init__(file_name, self._header.column_names)
        self._tracks_extra_columns = False
        self._text_indexes: Mapping[str, StringIndex] = {}
        self._observe_block: BlockObserver | None = None
        # Frozen tables skip this detection, because their rules report such rows.
        detects_second_table = reopen is not None and len(self.column_names) > 1
        self._second_table_detector = (
            SecondTableDetector(file_name, self._header, self._first_chunk)
            if detects_second_table
            else None
        )

    def read_head(self, column_indices: Sequence[int]) -> list[arrow.Array]:
        rows = self._header.sample_rows(self._first_chunk)
        return [
            arrow.make_string_array(row[column_index] for row in rows)
            for column_index in column_indices
        ]

    def iter_batches(
        self, column_indices: Sequence[int], batch_size: int
    ) -> Iterator[list[arrow.Array]]:
        unique_indices = list(dict.fromkeys(column_indices))
        output_indices = {
            column_index: output_index for output_index, column_index in enumerate(unique_indices)
        }
        for block in self._iter_row_blocks(unique_indices, use_dictionary=False):
            arrays = [values for _, values in block.columns]
            if len(arrays[0]):
                yield [arrays[output_indices[column_index]] for column_index in column_indices]

    def read_frozen_table(
        self,
        column_names: Sequence[str],
        time_compactors: TimeCompactors,
        text_indexes: Mapping[str, StringIndex],
        track_extra_columns: bool,
        observe_block: BlockObserver | None = None,
    ) -> Table:
        """Read a frozen table, sharing `text_indexes` with the other tables of its directory.

        `observe_block` is called for each block in order, on one background thread.
        """
        self._observe_block = observe_block
        self._text_indexes, self._tracks_extra_columns = text_indexes, track_extra_columns
        return self.read_table(column_names, None, time_compactors)

    def _read_columns(
        self, column_indices: Mapping[str, int], time_compactors: TimeCompactors
    ) -> Table:
        builders = {
            column_index: ColumnBuilder(time_compactors.get(name), self._text_indexes.get(name))
            for name, column_index in column_indices.items()
        }
        extra_columns = {
            column_index: ExtraColumn(name, column_index)
            for column_index, name in enumerate(self.column_names)
            if self._tracks_extra_columns and column_index not in builders
        }
        # The rows must be counted even if no column is requested.
        collectors: dict[int, ColumnBuilder | ExtraColumn] = {**builders, **extra_columns}
        collectors = collectors or {0: ExtraColumn("", 0)}
        line_numbers, row_count = LineNumberMap(), 0
        parsed_indices = sorted(collectors)
        blocks = self._iter_row_blocks(parsed_indices, use_dictionary=True)
        if observe_block := self._observe_block:

            def observe_and_return(block: _RowBlock) -> _RowBlock:
                observe_block(block.text, block.columns)
                return block

            blocks = map_in_threads(observe_and_return, blocks, worker_count=1)
        for columns, chunk_lines, _ in blocks:
            for column_index, column in zip(parsed_indices, columns, strict=True):
                collectors[column_index].add_encoded_block(*column)
            line_numbers.add_block(row_count, chunk_lines)
            row_count += len(columns[0][0])
            validate_row_count(row_count, self.file_name)
        columns_by_index = {
            column_index: builder.build_column() for column_index, builder in builders.items()
        }
        return Table(
            SourceLocation(self.file_name, line_numbers),
            row_count,
            {name: columns_by_index[column_index] for name, column_index in column_indices.items()},
            list(extra_columns.values()),
            self.header_line,
            self.decimal_comma,
        )

    def iter_body_chunks(self) -> Iterator[bytes]:
        """Return an iterator over the chunks below the header, reopening the file if needed."""
        if self._has_started:
            self._raw_chunks = require_not_none(self._reopen)()
            self._chunks = iter_line_chunks(self._raw_chunks, self._encoding)
            self._first_chunk = next(self._chunks, b"")
        self._has_started, self._line_number = True, self.first_row_line
        return filter(None, chain([self._first_chunk[self._header.end_offset :]], self._chunks))

    def _iter_row_blocks(
        self, column_indices: list[int], use_dictionary: bool
    ) -> Iterator[_RowBlock]:
        """Yield each chunk's non-blank rows at `column_indices`."""
        separator, partial_record, follows_blank_line = self.separator, b"", False
        field_parser = FieldParser(
            separator, len(self.column_names), column_indices, use_dictionary
        )

        def parse_chunk(chunk: bytes) -> tuple[bytes, bytes, ParsedChunk]:
            return (
                chunk,
                (text := strip_quote_padding(chunk, separator)),
                field_parser.parse_chunk(text),
            )

        footer_filter = FooterFilter(self._header, self._first_chunk)
        body_chunks = (
            footer_filter.filter_chunks(self.iter_body_chunks())
            if self._second_table_detector
            else self.iter_body_chunks()
        )
        # Callers of `iter_batches` may stop early, so their chunks are not parsed in advance.
        worker_count = 2 if use_dictionary and self._raw_chunks.has_more_chunks else 0
        with self._translate_text_errors(), progress.track_task(self._raw_chunks.task):
            for chunk, text, parsed in map_in_threads(parse_chunk, body_chunks, worker_count):
                if partial_record:
                    # The chunk was parsed assuming that it starts at a record boundary.
                    (_, text, parsed), partial_record = parse_chunk(partial_record + chunk), b""
                if self._second_table_detector:
                    self._second_table_detector.reject_repeated_header(text, self._line_number)
                is_regular = parsed.is_regular and not follows_blank_line
                if is_regular and has_one_line_records(text, parsed.record_count, separator):
                    yield _RowBlock(parsed.columns, self._line_number, text)
                    self._line_number += parsed.record_count
                    continue
                records = scan_records(text, separator)
                if records.unbalanced_quote_line is not None:
                    raise self._build_unclosed_quote_error(
                        self._line_number + records.unbalanced_quote_line
                    )
                if self._second_table_detector:
                    self._second_table_detector.reject_text_after_blank_line(
                        text, records, self._line_number, follows_blank_line
                    )
                if len(records.is_blank):
                    follows_blank_line = bool(records.is_blank[-1])
                yield self._drop_blank_rows(parsed, records)
                self._line_number += records.line_count
                partial_record = text[records.end_offset :]
                if len(partial_record) > limits.MAX_LINE_BYTES:
                    break
        if partial_record:
            raise self._build_unclosed_quote_error(self._line_number)
        if footer_filter.has_footer:
            self.has_footer = True
            location = f"Line {self._line_number} of {self.file_name}"
            emit_note(FailureNote(f"{location} is not a data row, and was skipped as a footer."))

    def _drop_blank_rows(self, parsed: ParsedChunk, records: RecordLayout) -> _RowBlock:
        """Return the columns of `parsed` and their line numbers, without blank rows.

        A truncated last record is also dropped.

        Raise `FindingError` for a ragged record that is not blank.
        """
        line_numbers = records.first_lines + self._line_number
        is_row = np.ones(len(line_numbers), bool)
        for record_index, field_count in parsed.ragged_field_counts.items():
            if record_index < len(line_numbers):
                if not records.is_blank[record_index]:
                    if records.is_blank[record_index - 1 : record_index].any() and field_count == 1:
                        raise build_second_table_error(
                            self.file_name, int(line_numbers[record_index])
                        )
                    raise self._build_ragged_row_error(field_count, int(line_numbers[record_index]))
                is_row[record_index] = False
        kept_rows = np.flatnonzero(~records.is_blank[is_row])
        columns = []
        for codes, values in parsed.columns:
            is_used = indices_to_mask(codes[kept_rows], len(values))
            new_codes = (np.cumsum(is_used) - 1)[codes[kept_rows]]
            columns.append((new_codes, arrow.take(values, np.flatnonzero(is_used))))
        return _RowBlock(columns, line_numbers[is_row][kept_rows])

    def _build_ragged_row_error(self, field_count: int, line: int) -> FindingError:
        problem = (
            f"Line {line} has {format_count(field_count, 'field')}, "
            f"but the header has {len(self.column_names)}."
        )
        remediation = "Match the header's field count, and quote values that contain the separator."
        return make_unreadable_file_error(self.file_name, problem, remediation, line)

    def _build_unclosed_quote_error(self, line: int) -> FindingError:
        problem = f"A quote opens on line {line} and is not closed at the end of a field."
        return make_unreadable_file_error(
            self.file_name, problem, "Close or remove the quote.", line
        )

    @contextmanager
    def _translate_text_errors(self) -> Iterator[None]:
        """Convert `InvalidTextError` to `FindingError` with an absolute line number."""
        try:
            yield
        except InvalidTextError as error:
            raise make_unreadable_file_error(
                self.file_name,
                error.problem,
                error.remediation,
                self._line_number + error.line_offset,
            ) from None


def _choose_column_type(codes: Ints, values: arrow.Array) -> pa.DataType:
    """Return the Arrow type for parsing a column that is encoded as `codes` and `values`.

    This is the string type for long runs of equal values or high cardinality, and otherwise the
    dictionary type.
    """
    sample = codes[:_RUN_SAMPLE_SIZE]
    has_long_runs = find_run_starts(sample).sum() * _MIN_RUN_LENGTH < len(sample)
    is_mostly_unique = len(values) > _HIGH_CARDINALITY_RATIO * len(codes) > _RUN_SAMPLE_SIZE
    return pa.string() if has_long_runs or is_mostly_unique else _DICTIONARY_TYPE


def _encode_text_column(strings: arrow.Array) -> EncodedTextColumn:
    """Return row codes and values for `strings`, hashing only the first value of each run."""
    if strings.type == _DICTIONARY_TYPE:
        return arrow.to_numpy(strings.indices, np.int32), strings.dictionary
    is_changed = arrow.to_mask(arrow.call_kernel("not_equal", strings[1:], strings[:-1]))
    run_starts = np.flatnonzero(np.concatenate([[True], is_changed])[: len(strings)])
    if len(run_starts) > _HIGH_CARDINALITY_RATIO * len(strings):
        return np.arange(len(strings)), strings
    codes, values = arrow.dictionary_encode(arrow.take(strings, run_starts))
    return np.repeat(
        downcast_codes(codes, len(values)), np.diff(run_starts, append=len(strings))
    ), values


def _open_delimited_file(file: TableFile, reopen: Callable[[], ByteChunkReader]) -> TableReader:
    read_options = file.read_options
    return CsvReader(
        reopen(), file.name, file.expected_columns, read_options.encoding, reopen, read_options
    )
