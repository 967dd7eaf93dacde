"""Reading of Excel workbooks.

A sheet is converted to CSV text, so that the CSV reader handles its titles, blank rows and dates.
Its extent and number formats, which calamine does not expose, are read from the XML.
"""

import csv
import io
import posixpath
import re
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import islice
from typing import IO, cast
from xml.etree import ElementTree
from xml.etree.ElementTree import ParseError
from xml.parsers import expat
from xml.parsers.expat import ExpatError
from zipfile import BadZipFile, ZipFile

lazy from python_calamine import CalamineError, CalamineWorkbook, CellError, SheetTypeEnum

from foldseal import limits
from foldseal.files import make_unreadable_file_error
from foldseal.results.formatting import format_count, format_list, quote_value
from foldseal.tables.io.column_names import find_present_columns
from foldseal.tables.io.csv import open_csv
from foldseal.tables.io.table import SAMPLE_ROW_COUNT, TableFile, TableReader
from foldseal.tables.parsing.numbers import format_integral_float

_WORKBOOK_PATH, _RELATIONSHIPS_PATH = "xl/workbook.xml", "xl/_rels/workbook.xml.rels"
_DIGITS = "0123456789"

# `zipfile` raises RuntimeError for a member that is encrypted or has an unknown compression.
_CORRUPT_WORKBOOK_ERRORS = (
    RuntimeError,
    EOFError,
    CalamineError,
    BadZipFile,
    zlib.error,
    ExpatError,
    ParseError,
    LookupError,
    ValueError,
)


@dataclass
class SheetMetadata:
    """A sheet's extent and zero padding. Row and column indices start at 0."""

    cell_count: int = 0
    last_row: int = 0
    last_column: int = 0
    # The display width of each zero-padded cell, by row and column.
    zero_pad_widths: dict[tuple[int, int], int] = field(default_factory=dict)

    @property
    def area(self) -> int:
        return (self.last_row + 1) * (self.last_column + 1)


def scan_sheet(archive: ZipFile, sheet_name: str) -> SheetMetadata:
    """Return the metadata of `sheet_name` from one pass over its XML, without storing values."""
    metadata, width_by_style = SheetMetadata(), _find_zero_padded_styles(archive)
    row = column = -1
    style = ""

    def handle_start_tag(tag: str, attributes: dict[str, str]) -> None:
        nonlocal row, column, style
        tag = tag.rpartition(":")[2]
        if tag == "c":
            style, column = attributes.get("s", ""), column + 1
            if reference := attributes.get("r"):
                letters = reference.rstrip(_DIGITS)
                row, column = int(reference[len(letters) :]) - 1, _parse_column_letters(letters)
        elif tag in ("v", "is"):
            metadata.cell_count += 1
            metadata.last_row = max(metadata.last_row, row)
            metadata.last_column = max(metadata.last_column, column)
            if style in width_by_style:
                metadata.zero_pad_widths[row, column] = width_by_style[style]
        elif tag == "row":
            row, column = int(attributes.get("r", row + 2)) - 1, -1

    parser = expat.ParserCreate()
    parser.StartElementHandler = handle_start_tag
    with archive.open(_find_sheet_path(archive, sheet_name)) as stream:
        parser.ParseFile(stream)
    return metadata


def open_workbook(file: TableFile) -> TableReader:
    """Convert the selected sheet of `file` to CSV, and open a reader for it."""
    text = io.StringIO()
    with _translate_workbook_errors(file.name):
        workbook = _Workbook(file.stream, file.name)
        csv.writer(text).writerows(
            workbook.iter_rows(
                workbook.select_sheet(file.expected_columns, file.read_options.sheet)
            )
        )
    stream = io.BytesIO(text.getvalue().encode())
    read_options = replace(file.read_options, encoding=None)
    return open_csv(replace(file, stream=stream, read_options=read_options))


def resolve_sheet_name(
    stream: IO[bytes], file_name: str, expected_columns: Sequence[str], sheet: str | None
) -> str:
    """Return the name of the sheet that `open_workbook` would read."""
    with _translate_workbook_errors(file_name):
        return _Workbook(stream, file_name).select_sheet(expected_columns, sheet)


@cache
def _parse_column_letters(letters: str) -> int:
    """Return the zero-based index of a column reference such as `AB`."""
    return (
        sum(
            (ord(letter) - ord("A") + 1) * 26**exponent
            for exponent, letter in enumerate(letters.upper()[::-1])
        )
        - 1
    )


def _find_sheet_path(archive: ZipFile, sheet_name: str) -> str:
    """Return the path of the XML file for `sheet_name` in `archive`."""
    sheets = {
        element.get("name"): element
        for element in _find_xml_elements(archive, _WORKBOOK_PATH, "sheets/{*}sheet")
    }
    (relationship_id,) = (value for key, value in sheets[sheet_name].items() if key.endswith("}id"))
    relationships = {
        element.get("Id"): element
        for element in _find_xml_elements(archive, _RELATIONSHIPS_PATH, "Relationship")
    }
    return posixpath.join("xl", relationships[relationship_id].attrib["Target"]).lstrip("/")


def _find_zero_padded_styles(archive: ZipFile) -> dict[str, int]:
    """Return the width of each style whose number format is all zeros, such as 000000."""
    styles_path = "xl/styles.xml"
    if styles_path not in archive.namelist():
        return {}
    width_by_format = {
        element.get("numFmtId"): len(match[1])
        for element in _find_xml_elements(archive, styles_path, "numFmts/{*}numFmt")
        if (match := re.fullmatch(r"(0{2,30})(?:_.)?(?:;.*)?", element.get("formatCode", "")))
    }
    format_ids = (
        element.get("numFmtId")
        for element in _find_xml_elements(archive, styles_path, "cellXfs/{*}xf")
    )
    return {
        str(index): width_by_format[format_id]
        for index, format_id in enumerate(format_ids)
        if format_id in width_by_format
    }


def _find_xml_elements(archive: ZipFile, member_path: str, xpath: str) -> list[ElementTree.Element]:
    return ElementTree.fromstring(archive.read(member_path)).findall("{*}" + xpath)


class _Workbook:
    """An open workbook, with size limits checked before any sheet is loaded."""

    def __init__(self, stream: IO[bytes], file_name: str) -> None:
        self._file_name, self._archive = file_name, ZipFile(stream)
        if sum(member.file_size for member in self._archive.infolist()) > limits.MAX_WORKBOOK_BYTES:
            problem = (
                "The uncompressed workbook exceeds the limit of "
                f"{limits.MAX_WORKBOOK_BYTES >> 30} GiB."
            )
            raise make_unreadable_file_error(
                file_name, problem, "Save the sheet as CSV or Parquet."
            )
        stream.seek(0)
        self._workbook = CalamineWorkbook.from_filelike(stream)
        self._get_sheet_metadata = cache(self._load_sheet_metadata)

    def select_sheet(self, expected_columns: Sequence[str], sheet: str | None) -> str:
        """Return `sheet` if specified, or else the one sheet with the most `expected_columns`."""
        names = [
            metadata.name
            for metadata in self._workbook.sheets_metadata
            if metadata.typ == SheetTypeEnum.WorkSheet
        ]
        if sheet and sheet not in names:
            problem = f"The workbook has no sheet {quote_value(sheet)}, only {format_list(names)}."
            raise make_unreadable_file_error(self._file_name, problem, "Select one with --sheet.")
        if sheet:
            return sheet
        match_counts = {}
        for name in names if len(names) > 1 else ():
            if rows := list(islice(self.iter_rows(name), SAMPLE_ROW_COUNT)):
                match_counts[name] = max(
                    len(find_present_columns(row, expected_columns)) for row in rows
                )
        best_names = [
            name for name in match_counts if match_counts[name] == max(match_counts.values())
        ] or names[:1]
        if len(best_names) > 1:
            problem = f"The table could be on any of the sheets {format_list(best_names)}."
            raise make_unreadable_file_error(self._file_name, problem, "Select one with --sheet.")
        return best_names[0]

    def iter_rows(self, sheet: str) -> Iterator[list[str]]:
        """Yield the rows of `sheet` as text."""
        pad_widths = self._get_sheet_metadata(sheet).zero_pad_widths
        worksheet = self._workbook.get_sheet_by_name(sheet, load_merged_cells=False)
        rows = worksheet.to_python(skip_empty_area=False, preserve_errors=True)
        for row, cells in enumerate(cast(list[list[object]], rows)):
            yield [
                _format_cell(cell, pad_widths.get((row, column), 0))
                for column, cell in enumerate(cells)
            ]

    def _load_sheet_metadata(self, sheet: str) -> SheetMetadata:
        """Scan `sheet`, and raise `FindingError` if it has too many empty cells.

        calamine allocates every cell up to the last value, including empty ones.
        """
        metadata = scan_sheet(self._archive, sheet)
        if metadata.area - metadata.cell_count > max(
            limits.MAX_EMPTY_CELLS, 10 * metadata.cell_count
        ):
            problem = (
                f"The sheet {quote_value(sheet)} has {format_count(metadata.cell_count, 'value')}, "
                f"but extends to row {metadata.last_row + 1:,} and "
                f"column {metadata.last_column + 1:,}. That exceeds the limit on empty cells."
            )
            raise make_unreadable_file_error(
                self._file_name, problem, "Delete the cells outside the table."
            )
        return metadata


def _format_cell(cell: object, pad_width: int) -> str:
    """Return `cell` as text, with an integer zero-padded to `pad_width`."""
    # A sheet stores every number as a float.
    if isinstance(cell, float) and cell.is_integer():
        return format_integral_float(cell).zfill(pad_width)
    return cell.value if isinstance(cell, CellError) else str(cell)


@contextmanager
def _translate_workbook_errors(file_name: str) -> Iterator[None]:
    """Convert the errors from a corrupt workbook to `FindingError`."""
    try:
        yield
    except _CORRUPT_WORKBOOK_ERRORS:
        raise make_unreadable_file_error(
            file_name, f"{file_name} is not a valid workbook.", "Export it again as .xlsx."
        ) from None
