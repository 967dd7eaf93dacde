"""Reading of JSON Lines files, with values converted to the text that a CSV file would have."""

import re
from codecs import BOM_UTF8
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
import orjson

from foldseal import limits, progress
from foldseal.columnar import arrow
from foldseal.columnar.arrays import Ints
from foldseal.dataset.dataset import LineNumberMap, SourceLocation
from foldseal.files import make_unreadable_file_error
from foldseal.tables.io.column import TimeCompactors
from foldseal.tables.io.csv_chunks import ByteChunkReader, InvalidTextError, iter_line_chunks
from foldseal.tables.io.table import Table, TableFile, TableReader
from foldseal.tables.parsing.numbers import format_integral_float

_Record = dict[str, object]
_REMEDIATION = "Write one complete object on each line, with null for a missing value."
_STRING_OR_UNSAFE_NUMBER = re.compile(
    rb'("(?:[^"\\\n]++|\\.)*+"?)|(NaN|-?Infinity|(?<![0-9.])-?[0-9]{19,}+(?![.eE]))'
)
_SURROGATE_ESCAPE = re.compile(rb"\\u[dD][89a-fA-F]")
_VALID_ESCAPE_OR_SURROGATE = re.compile(
    rb"(\\\\|\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2})|(\\ud[89a-f][0-9a-f]{2})", re.IGNORECASE
)


class JsonLinesReader(TableReader):
    """Reader for a file with one JSON object per line.

    Arrow's reader is unsuitable: it infers types per block, and reports no line numbers.
    """

    def __init__(self, file: TableFile) -> None:
        self._file, self._line_numbers = file, LineNumberMap()
        # Writers omit the keys of missing values, so any line may introduce a column.
        names: _Record = {}
        self._row_count = self._value_count = 0
        for records, _ in self._iter_record_batches():
            for record in records:
                names |= record
            self._row_count += len(records)
            self._value_count += sum(map(len, records))
            if len(names) > limits.MAX_COLUMNS:
                break
        if not names:
            raise make_unreadable_file_error(
                file.name, f"The file {file.name} is empty.", _REMEDIATION
            )
        if self._row_count == 1 and file.name.lower().endswith(".json"):
            problem = f"{file.name} is one JSON document, not JSON Lines."
            raise make_unreadable_file_error(file.name, problem, _REMEDIATION, 1)
        super().__init__(file.name, list(names))

    def iter_batches(
        self, column_indices: Sequence[int], batch_size: int
    ) -> Iterator[list[arrow.Array]]:
        self._check_sparsity(len(column_indices))
        self._line_numbers, row_count = LineNumberMap(), 0
        names = [self.column_names[index] for index in column_indices]
        for records, lines in self._iter_record_batches():
            self._line_numbers.add_block(row_count, lines)
            row_count += len(records)
            yield [
                arrow.make_string_array([_format_value(record.get(name)) for record in records])
                for name in names
            ]

    def _check_sparsity(self, column_count: int) -> None:
        """Raise `FindingError` if a table with `column_count` columns would be too sparse.

        This keeps the cost of reading linear in the number of values.
        """
        max_cells = max(limits.MAX_EMPTY_CELLS, limits.MAX_CELLS_PER_JSON_VALUE * self._value_count)
        if self._row_count * column_count > max_cells:
            problem = (
                f"The file has {self._value_count:,} values in {self._row_count:,} lines and "
                f"{len(self.column_names):,} keys. That exceeds the limit of {max_cells:,} cells, "
                "including empty cells."
            )
            remediation = (
                "Nest the rare keys in one key, or pass --keys-only with --time or --no-time."
            )
            raise make_unreadable_file_error(self.file_name, problem, remediation)

    def _read_columns(
        self, column_indices: Mapping[str, int], time_compactors: TimeCompactors
    ) -> Table:
        table = super()._read_columns(column_indices, time_compactors)
        return replace(table, location=SourceLocation(self.file_name, self._line_numbers))

    def _iter_record_batches(self) -> Iterator[tuple[list[_Record], Ints]]:
        """Yield each chunk's objects and their line numbers."""
        file, first_line = self._file, 1
        file.stream.seek(0)
        raw_chunks = ByteChunkReader(
            file.stream, progress.ProgressTask(file.name, None), compute_hash=False
        )
        try:
            for chunk in iter_line_chunks(raw_chunks, file.read_options.encoding):
                text = _escape_lone_surrogates(chunk.removeprefix(BOM_UTF8))
                lines = _quote_unsafe_numbers(text).splitlines()
                nonblank_lines = {
                    line_number: line
                    for line_number, line in enumerate(lines, first_line)
                    if line.strip()
                }
                if nonblank_lines:
                    records = [
                        self._parse_record(line, line_number)
                        for line_number, line in nonblank_lines.items()
                    ]
                    yield records, np.fromiter(nonblank_lines, np.int64)
                first_line += len(lines)
        except InvalidTextError as error:
            raise make_unreadable_file_error(
                file.name, error.problem, error.remediation, first_line + error.line_offset
            ) from None

    def _parse_record(self, line: bytes, line_number: int) -> _Record:
        """Parse `line`, or raise `FindingError` if it is not a JSON object."""
        try:
            record = orjson.loads(line)
        except orjson.JSONDecodeError:
            record = None
        if not isinstance(record, dict):
            raise make_unreadable_file_error(
                self._file.name,
                f"Line {line_number} is not a JSON object.",
                _REMEDIATION,
                line_number,
            )
        return record


def _escape_lone_surrogates(chunk: bytes) -> bytes:
    """Escape the unpaired surrogates in `chunk` as literal text.

    JSON allows unpaired surrogates, but orjson rejects them.
    """
    if not _SURROGATE_ESCAPE.search(chunk):
        return chunk
    return _VALID_ESCAPE_OR_SURROGATE.sub(lambda match: match[1] or b"\\" + match[2], chunk)


def _quote_unsafe_numbers(chunk: bytes) -> bytes:
    """Quote NaN, infinities and integers of 19 or more digits in `chunk`.

    Python writes NaN although it is invalid JSON, and orjson would round an id of over 64 bits.
    """
    if not re.search(rb"NaN|Infinity|[0-9]{19}", chunk):
        return chunk
    return _STRING_OR_UNSAFE_NUMBER.sub(lambda match: match[1] or b'"%b"' % match[2], chunk)


def _format_value(value: object) -> str:
    """Return `value` as CSV text, which is empty for null and NaN."""
    if isinstance(value, float) and value.is_integer():
        return format_integral_float(value)
    return "" if value in (None, "NaN") else str(value)
