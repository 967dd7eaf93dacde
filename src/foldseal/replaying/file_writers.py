"""Writers of perturbed copies of an input file, in the file's own format."""

import codecs
import gzip
import io
import json
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
lazy import openpyxl

from foldseal.columnar import arrow
from foldseal.columnar.arrays import Ints, indices_to_mask
from foldseal.dataset.schema import ReadOptions
from foldseal.errors import UsageError
from foldseal.replaying.edits import TableEdit
from foldseal.replaying.frame_writers import (
    FileWriter,
    create_directory_writer,
    create_feather_writer,
    create_parquet_writer,
)
from foldseal.replaying.inputs import InMemoryTable
from foldseal.results.formatting import format_path
from foldseal.tables.io.arrow import FeatherReader, ParquetReader
from foldseal.tables.io.csv import open_csv, open_gzipped_csv
from foldseal.tables.io.csv_chunks import find_line_ends, find_quoted_spans
from foldseal.tables.io.csv_header import resolve_header
from foldseal.tables.io.excel import open_workbook, resolve_sheet_name
from foldseal.tables.io.json_lines import JsonLinesReader
from foldseal.tables.io.source import get_reader_factory

_NUMBER_PATTERN = re.compile(r"-?[0-9]+(?:([.,])([0-9]+))?")
_FIELDS_PER_CHUNK = 1 << 18
_HEADER_BYTES = 2 << 20


class DelimitedWriter:
    """Writer of delimited text. Fields are copied as bytes, which preserves their formatting."""

    def __init__(
        self,
        original_path: Path,
        row_count: int,
        expected_columns: Sequence[str],
        read_options: ReadOptions,
    ) -> None:
        """Load `original_path`, and split it into a header, `row_count` rows and a footer."""
        encoding = read_options.encoding
        self._is_compressed, self._encoding = original_path.suffix.lower() == ".gz", encoding
        text = original_path.read_bytes()
        text = gzip.decompress(text) if self._is_compressed else text
        text = text.decode(encoding).encode() if encoding else text
        header = resolve_header(
            _ensure_line_ending(text[:_HEADER_BYTES]),
            expected_columns,
            format_path(original_path),
            read_options,
        )
        self._header, self._column_count = text[: header.end_offset], len(header.column_names)
        body = _ensure_line_ending(
            text[header.end_offset :], b"\r\n" if b"\r\n" in text[:_HEADER_BYTES] else b"\n"
        )
        self._fields, row_starts = _split_fields(body, header.separator, self._column_count)
        self._row_starts = row_starts[:row_count]
        # Keep the footer, since a program that skips it would otherwise skip the last row.
        footer_field_index = int(self._row_starts[-1]) + self._column_count
        footer_offset = int(arrow.get_offsets(self._fields)[footer_field_index])
        self._footer = body[footer_offset:]

    def __call__(self, edit: TableEdit, path: Path) -> None:
        """Write the table with `edit` applied to `path`."""
        fields, replacement_indices = self._fields, dict[tuple[int, int], int]()
        for column_index, replacements in edit.replacement_values.items():
            for row in replacements:
                replacement_indices[row, column_index] = len(fields) + len(replacement_indices)
        if replacement_indices:
            formatted = (
                self._format_replacement(edit, row, column_index)
                for row, column_index in replacement_indices
            )
            fields = arrow.concatenate([fields, arrow.make_string_array(formatted)])
        rows = np.arange(len(self._row_starts)) if edit.kept_rows is None else edit.kept_rows
        encode = codecs.getincrementalencoder(self._encoding or "utf-8")().encode
        with gzip.open(path, "wb", 1) if self._is_compressed else path.open("wb") as file:
            file.write(encode(self._header.decode()))
            chunk_row_count = _FIELDS_PER_CHUNK // self._column_count + 1
            for start in range(0, len(rows), chunk_row_count):
                field_indices = self._compute_field_indices(
                    edit, rows[start : start + chunk_row_count]
                )
                for (row, column_index), field_index in replacement_indices.items():
                    if start <= row < start + chunk_row_count:
                        field_indices[row - start, column_index] = field_index
                text = arrow.get_string_bytes(arrow.take(fields, field_indices.ravel()))
                file.write(encode(str(text, "utf-8")) if self._encoding else text)
            file.write(encode(self._footer.decode()))

    def _compute_field_indices(self, edit: TableEdit, rows: Ints) -> Ints:
        """Return the index of the source field for each column of `rows`."""
        field_indices: Ints = self._row_starts[rows, None] + np.arange(self._column_count)
        for column_index, source_indices in edit.source_indices.items():
            field_indices[:, column_index] = self._row_starts[source_indices[rows]] + column_index
        return field_indices

    def _format_replacement(self, edit: TableEdit, row: int, column_index: int) -> str:
        """Format a replacement with the precision, decimal mark and quotes of its source field."""
        source_row = int(edit.source_indices[column_index][row])
        field = str(self._fields[int(self._row_starts[source_row]) + column_index].as_py())
        unterminated = (
            field.rstrip("\r\n") if column_index == self._column_count - 1 else field[:-1]
        )
        if not (number_match := _NUMBER_PATTERN.fullmatch(unterminated.strip('" '))):
            return field
        formatted = f"{edit.replacement_values[column_index][row]:.{len(number_match[2] or '')}f}"
        return field.replace(number_match[0], formatted.replace(".", number_match[1] or "."), 1)


class JsonLinesWriter:
    """Writer of JSON Lines. Unchanged lines are copied verbatim."""

    def __init__(
        self, original_path: Path, column_names: Sequence[str], encoding: str | None
    ) -> None:
        """Load the records of `original_path`, and detect its line ending and JSON style."""
        self._column_names, self._encoding = column_names, encoding or "utf-8"
        text = original_path.read_bytes().decode(self._encoding).removeprefix("\ufeff").encode()
        self._lines = [line for line in text.splitlines() if line.strip()]
        self._line_end = b"\r\n" if b"\r\n" in text else b"\n"
        self._records = list(map(json.loads, self._lines))
        self._separators = (", ", ": ") if b'": ' in self._lines[0] else (",", ":")
        self._is_ascii = text.isascii()

    def __call__(self, edit: TableEdit, path: Path) -> None:
        """Write the table with `edit` applied to `path`."""
        rows = np.arange(len(self._lines))
        changed = np.zeros(len(rows), bool)
        for source_indices in edit.source_indices.values():
            changed |= source_indices != rows
        lines = [
            self._serialize_edited_row(edit, row) if changed[row] else self._lines[row]
            for row in (rows if edit.kept_rows is None else edit.kept_rows).tolist()
        ]
        path.write_bytes(self._line_end.join([*lines, b""]).decode().encode(self._encoding))

    def _serialize_edited_row(self, edit: TableEdit, row: int) -> bytes:
        """Return the JSON line for `row` with `edit` applied, in the file's own style."""
        record = dict(self._records[row])
        for column_index, source_indices in edit.source_indices.items():
            if (name := self._column_names[column_index]) in record:
                value = self._records[source_indices[row]].get(name)
                number = edit.replacement_values.get(column_index, {}).get(row)
                is_replaced = number is not None and isinstance(value, int | float)
                record[name] = type(value)(number) if is_replaced else value
        line = json.dumps(record, separators=self._separators, ensure_ascii=self._is_ascii)
        # A lone surrogate is written as its JSON escape.
        return line.encode(errors="backslashreplace")


def create_file_writer(
    path: Path, table: InMemoryTable, expected_columns: Sequence[str], read_options: ReadOptions
) -> FileWriter:
    """Return the writer for the format that `path` is read in."""
    if path.is_dir():
        return create_directory_writer(path)
    reader = get_reader_factory(path)
    if reader is ParquetReader:
        return create_parquet_writer(path)
    if reader is FeatherReader:
        return create_feather_writer(path)
    if reader is JsonLinesReader:
        return JsonLinesWriter(path, table.column_names, read_options.encoding)
    if reader is open_workbook:
        return WorkbookWriter(path, table, expected_columns, read_options.sheet)
    if reader not in (open_csv, open_gzipped_csv):
        raise UsageError(f"replay cannot write {path.suffix} files. Save the table as Parquet.")
    return DelimitedWriter(path, table.row_count, expected_columns, read_options)


def is_always_rewritten(path: Path) -> bool:
    """Return whether `path` is rewritten for unperturbed runs too, to keep one schema."""
    return path.is_dir() or get_reader_factory(path) in (ParquetReader, FeatherReader)


class WorkbookWriter:
    """Writer of Excel workbooks.

    Title rows, other sheets and number formats are preserved. Formulas are replaced by their
    values.
    """

    def __init__(
        self,
        original_path: Path,
        table: InMemoryTable,
        expected_columns: Sequence[str],
        sheet: str | None,
    ) -> None:
        """Load the values and formats of the data rows in `sheet` of `original_path`."""
        self._content = original_path.read_bytes()
        self._sheet = resolve_sheet_name(
            io.BytesIO(self._content), format_path(original_path), expected_columns, sheet
        )
        try:
            rows = self._load_workbook()[self._sheet].iter_rows()
        except KeyError, OSError, TypeError, ValueError:
            raise UsageError(
                f"replay cannot write copies of {format_path(original_path)}, which is not a "
                "standard workbook (Strict Open XML, for example). Save it as an Excel Workbook "
                "or as CSV."
            ) from None
        data_rows = [
            row
            for row in rows
            if any(cell.value is not None and str(cell.value).strip() for cell in row)
        ][-table.row_count - table.has_footer :][: table.row_count]
        self._last_row: int = data_rows[-1][0].row
        self._first_row: int = data_rows[0][0].row
        self._rows = [
            [(cell.value, cell.data_type, cell.number_format) for cell in row] for row in data_rows
        ]

    def __call__(self, edit: TableEdit, path: Path) -> None:
        """Write the workbook with `edit` applied to `path`."""
        workbook = self._load_workbook()
        sheet = workbook[self._sheet]
        rows = range(len(self._rows)) if edit.kept_rows is None else edit.kept_rows.tolist()
        # Any footer moves up with the end of the table.
        sheet.delete_rows(self._first_row, self._last_row + 1 - self._first_row)
        sheet.insert_rows(self._first_row, len(rows))
        for sheet_row, row in enumerate(rows, self._first_row):
            for column_index in range(len(self._rows[row])):
                source_row = (
                    edit.source_indices[column_index][row]
                    if column_index in edit.source_indices
                    else row
                )
                value, data_type, number_format = self._rows[source_row][column_index]
                if isinstance(value, int | float):
                    value = edit.replacement_values.get(column_index, {}).get(row, value)
                cell = sheet.cell(sheet_row, column_index + 1, value)
                # openpyxl would otherwise treat a string that starts with = as a formula.
                cell.data_type, cell.number_format = data_type, number_format
        workbook.save(path)

    def _load_workbook(self) -> openpyxl.Workbook:
        return openpyxl.load_workbook(io.BytesIO(self._content), data_only=True)


def _ensure_line_ending(text: bytes, line_end: bytes = b"\n") -> bytes:
    return text if text.endswith((b"\n", b"\r")) else text + line_end


def _split_fields(body: bytes, separator: str, column_count: int) -> tuple[arrow.Array, Ints]:
    """Return all fields with their terminators, and the index of each row's first field."""
    data = np.frombuffer(body, np.uint8)
    is_line_end = find_line_ends(body)
    ends = np.flatnonzero(is_line_end | (data == ord(separator)))
    delimiters = f"{separator}\r\n".encode()
    if b'"' in body:
        is_delimiter = indices_to_mask(np.frombuffer(delimiters, np.uint8), 256)
        opens, closes = find_quoted_spans(_mask_quote_padding(body, separator), is_delimiter)
        ends = ends[np.searchsorted(opens, ends) == np.searchsorted(closes, ends)]
    bounds: Ints = np.r_[0, ends + 1]
    last_fields = np.flatnonzero(is_line_end[ends])
    starts: Ints = np.r_[0, last_fields + 1]
    is_content = ~indices_to_mask(np.frombuffer(delimiters + b' \t"', np.uint8), 256)
    is_row = np.diff(starts) == column_count
    # Fast path: the first byte of nearly every row shows that it is not blank.
    line_offsets = bounds[starts[:-1]]
    first_bytes = data[line_offsets]
    if not is_content[first_bytes].all():
        is_row &= np.logical_or.reduceat(is_content[data], line_offsets)
    return arrow.from_bytes(body, bounds), starts[:-1][is_row]


def _mask_quote_padding(body: bytes, separator: str) -> Ints:
    """Return the bytes of `body`, with spaces before an opening quote replaced by `separator`."""
    separator_bytes = separator.encode()
    if b' "' in body:
        pattern = rb'(?<![^%b\r\n])( *)("(?:[^"]++|"")*+")' % separator_bytes
        body = re.sub(pattern, lambda field: separator_bytes * len(field[1]) + field[2], body)
    return np.frombuffer(body, np.uint8)
