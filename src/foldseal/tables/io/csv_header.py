"""Detection of a CSV file's separator and header, below any title or comments."""

import codecs
import csv
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import dropwhile, islice

from foldseal.dataset.schema import FIRST_COLUMN, ReadOptions, normalize_column_name
from foldseal.files import make_unreadable_file_error
from foldseal.frozen_dataclass import frozen_dataclass
from foldseal.results.result import FindingError
from foldseal.tables.io.column_levels import (
    find_multilevel_header,
    flatten_column_levels,
    is_group_header_row,
)
from foldseal.tables.io.column_names import build_header_keys, find_present_columns
from foldseal.tables.io.csv_chunks import count_lines
from foldseal.tables.io.row_classification import (
    has_digit,
    has_only_column_names,
    has_space_separated_fields,
    is_data_row,
    is_header_row,
)
from foldseal.tables.io.table import SAMPLE_ROW_COUNT

LFS_POINTER_PREFIX = b"version https://git-lfs"
_SEPARATORS = ",;\t"
_MAX_HEADER_ROWS = 10
_SEPARATOR_NAMES = {",": "commas", ";": "semicolons", "\t": "tabs", " ": "spaces"}
# A spreadsheet quotes a comment that contains the separator.
_COMMENT_PATTERN = re.compile(rb'\s*+((?:#|"#(?:[^"]|"")*+")[^\r\n]*+)(?:\r\n|\r|\n)')
_LINE_PATTERN = re.compile(rb"[^\r\n]*(?:\r\n|\r|\n)")


@frozen_dataclass
class CsvHeader:
    """A CSV file's column names and separator, and the location of its header."""

    column_names: list[str]
    separator: str
    # None if the file has no header, in which case the columns are numbered.
    line_number: int | None
    end_offset: int
    last_line: int
    # The series, such as tickers, of a wide table with a multi-row header.
    series_names: Sequence[str] = ()

    def sample_rows(self, chunk: bytes) -> list[list[str]]:
        """Return the first full-width rows below the header. `chunk` must contain the header."""
        rows = _parse_rows(chunk[self.end_offset :], self.separator, SAMPLE_ROW_COUNT)
        return [row.cells for row in rows if len(row.cells) == len(self.column_names)]


def find_header(chunk: bytes, expected_columns: Sequence[str], file_name: str) -> CsvHeader:
    """Return the first row with the most `expected_columns`, or else the first mostly full row.

    Raise `FindingError` if the header is missing or ambiguous.
    """
    _reject_non_csv_content(chunk, file_name)
    start = _skip_comments(chunk, expected_columns)
    header = _match_header(chunk, start, expected_columns, file_name)
    if not _count_expected_names(header.column_names, expected_columns):
        _reject_space_separator([header.column_names, *header.sample_rows(chunk)], file_name)
        _require_header(chunk, start, header, file_name)
    _require_one_separator(chunk, header, file_name)
    _reject_comment_rows(chunk, header, file_name)
    return header


def find_frozen_header(chunk: bytes, expected_columns: Sequence[str], file_name: str) -> CsvHeader:
    """Return the header of a frozen directory's table, in which a row may start with `#`."""
    _reject_non_csv_content(chunk, file_name)
    return _match_header(chunk, 0, expected_columns, file_name)


def resolve_header(
    chunk: bytes, expected_columns: Sequence[str], file_name: str, read_options: ReadOptions
) -> CsvHeader:
    """Return the header in `chunk`, or numbered columns if `read_options.no_header` is set."""
    if not read_options.no_header:
        return find_header(chunk, expected_columns, file_name)
    _reject_non_csv_content(chunk, file_name)
    comments = _find_comments(chunk)
    separator, rows = _sample_table(chunk, comments[-1].end() if comments else 0)
    end = len(codecs.BOM_UTF8) if chunk.startswith(codecs.BOM_UTF8) else 0
    for comment in comments if rows else ():
        cells, body = _split_line(comment[1], separator), _get_cells(rows)
        is_row = len(cells) == _find_modal_width(rows)[1] and not cells[0].startswith(("# ", "##"))
        if is_row and not is_header_row(cells, body):
            break
        end = comment.end()
    separator, rows = _sample_table(chunk, end)
    if not rows:
        raise make_unreadable_file_error(
            file_name,
            f"The file {file_name} is empty.",
            "Export the table again, including its data rows.",
        )
    _reject_space_separator(_get_cells(rows), file_name)
    if is_header_row(rows[0].cells, _get_cells(rows[1:]), read_options.missing_values):
        problem = "The first row has column names, which --no-header would read as data."
        raise make_unreadable_file_error(file_name, problem, "Omit --no-header.", rows[0].last_line)
    names = [f"#{number}" for number in range(1, _find_modal_width(rows)[1] + 1)]
    return CsvHeader(names, separator, None, end, count_lines(chunk[:end]))


@frozen_dataclass
class _CsvRow:
    """A parsed row, with its last line number and the byte offset of its end."""

    cells: list[str]
    last_line: int
    end_offset: int

    def to_header(self, separator: str) -> CsvHeader:
        return CsvHeader(self.cells, separator, self.last_line, self.end_offset, self.last_line)


def _find_comments(chunk: bytes) -> list[re.Match[bytes]]:
    """Return the leading lines of `chunk` that start with `#`."""
    comments = []
    end = len(codecs.BOM_UTF8) if chunk.startswith(codecs.BOM_UTF8) else 0
    while comment := _COMMENT_PATTERN.match(chunk, end):
        comments.append(comment)
        end = comment.end()
    return comments


def _skip_comments(chunk: bytes, expected_columns: Sequence[str]) -> int:
    """Return the byte offset after the leading comments of `chunk`.

    A header such as `#CHROM` is not a comment.
    """
    if not (comments := _find_comments(chunk)):
        return 0
    end = comments[-1].end()
    separator, rows = _sample_table(chunk, end)
    if len(rows) < 2 and not (rows and _count_expected_names(rows[0].cells, expected_columns)):
        return 0
    first_row, *body = _get_cells(rows)
    name_counts = {}
    for comment in comments:
        # The header may use a different separator from the rows.
        cells_by_separator = {
            delimiter: _split_line(comment[1], delimiter) for delimiter in _SEPARATORS
        }
        count = max(
            _count_expected_names(cells, expected_columns) for cells in cells_by_separator.values()
        )
        if count or len(cells_by_separator[separator]) == len(first_row) > 1:
            name_counts[comment] = count
    if not name_counts or is_header_row(first_row, body):
        return end
    best_comment = max(name_counts, key=name_counts.__getitem__)
    # A value that recurs in its column, as `y` does among `y` and `n`, is not a name.
    unique_cells = [
        cell
        for index, cell in enumerate(first_row)
        if not any(row[index : index + 1] == [cell] for row in body)
    ]
    if name_count := _count_expected_names(unique_cells, expected_columns):
        is_first_header = name_count >= name_counts[best_comment]
    else:
        is_prose = len(name_counts) > 1 or best_comment[1].startswith((b"# ", b"##"))
        is_first_header = (
            is_prose and not name_counts[best_comment] and not is_data_row(first_row, body)
        )
    return end if is_first_header else best_comment.start(1)


def _match_header(
    chunk: bytes, start: int, expected_columns: Sequence[str], file_name: str
) -> CsvHeader:
    """Return the header in `chunk`, searching from the byte offset `start`.

    The order of precedence is a multi-row header, a first row with all `expected_columns`, and then
    the best-matching other row.
    """
    rows_by_separator = {
        delimiter: _parse_rows(chunk, delimiter, _MAX_HEADER_ROWS, start)
        for delimiter in _SEPARATORS
    }
    for separator, rows in rows_by_separator.items():
        if multilevel_header := find_multilevel_header([row.cells for row in rows]):
            names, series_names = flatten_column_levels(multilevel_header.column_levels)
            last_row = rows[multilevel_header.last_row_index]
            _reject_data_above_header(
                rows[: multilevel_header.first_row_index],
                last_row,
                rows[multilevel_header.last_row_index + 1 :],
                file_name,
            )
            line = rows[multilevel_header.first_row_index].last_line
            return CsvHeader(
                names, separator, line, last_row.end_offset, last_row.last_line, series_names
            )
    keys = build_header_keys(expected_columns)
    for separator, rows in rows_by_separator.items() if len(keys) > 1 else ():
        if (
            rows
            and len(rows[0].cells) > 1
            and find_present_columns(rows[0].cells, expected_columns) == list(expected_columns)
        ):
            return rows[0].to_header(separator)
    return _search_header_row(chunk, start, keys, file_name)


def _search_header_row(chunk: bytes, start: int, keys: set[str], file_name: str) -> CsvHeader:
    """Return the sampled row that matches the most `keys`, or else the first mostly full row."""
    rows_by_separator = {
        delimiter: _parse_rows(chunk, delimiter, SAMPLE_ROW_COUNT, start)
        for delimiter in _SEPARATORS
    }
    if not any(rows_by_separator.values()):
        if len(chunk.strip()) > csv.field_size_limit():
            problem = (
                "The header has an unclosed quote, or a column name longer than "
                f"{csv.field_size_limit():,} characters."
            )
            raise make_unreadable_file_error(
                file_name, problem, "Check that the file is a table with a header.", 1
            )
        raise make_unreadable_file_error(
            file_name,
            f"The file {file_name} is empty.",
            "Export the table again, with a header and data rows.",
        )
    candidates = [
        (
            len(keys.intersection(map(normalize_column_name, row.cells))),
            len(row.cells),
            separator,
            row_index,
        )
        for separator, rows in rows_by_separator.items()
        for row_index, row in enumerate(rows)
    ]
    match_count, _, separator, row_index = max(candidates, key=lambda candidate: candidate[:2])
    rows = rows_by_separator[separator]
    if not match_count:
        separator = max(
            rows_by_separator,
            key=lambda delimiter: (
                _find_modal_width(rows_by_separator[delimiter]),
                len(rows_by_separator[delimiter]),
            ),
        )
        rows = rows_by_separator[separator]
        width = _find_modal_width(rows)[1]
        # Count an empty first cell, because a saved index has no name.
        nonempty_counts = (_count_nonempty_cells(row) + (row.cells[0] == "") for row in rows)
        row_index = next(
            (index for index, count in enumerate(nonempty_counts) if 2 * count > width), 0
        )
    _reject_data_above_header(rows[:row_index], rows[row_index], rows[row_index + 1 :], file_name)
    return rows[row_index].to_header(separator)


def _require_header(chunk: bytes, start: int, header: CsvHeader, file_name: str) -> None:
    """Raise a finding if `header`, which has no expected name, is the first row of data."""
    names, body = header.column_names, header.sample_rows(chunk)
    is_data = is_data_row(names, body)
    titles = (
        chunk[start : header.end_offset].splitlines()[:-1]
        if header.line_number == header.last_line
        else []
    )
    if (title := next(filter(bytes.strip, reversed(titles)), None)) and len(names) > 1:
        is_suspect = is_data or (len(names) > 2 and not is_header_row(names, body))
        for separator in _SEPARATOR_NAMES if is_data else _SEPARATORS if is_suspect else ():
            cells = _split_line(title.strip(), separator)
            if separator != header.separator and len(cells) == len(names):
                raise _build_separator_error(
                    file_name, separator, header.separator, header.line_number
                )
    if is_data:
        problem = (
            f"The table has no header: line {header.line_number} has data, which would be lost."
        )
        remediation = "Pass --no-header, which names the columns #1, #2 and so on, or add a header."
        raise make_unreadable_file_error(file_name, problem, remediation, header.line_number)
    if body and has_only_column_names(body[0], body[1:]):
        problem = (
            f"The row below line {header.line_number} also contains column names, so the header "
            "could be a title."
        )
        remediation = "Delete the title or the second header, or start the title with #."
        raise make_unreadable_file_error(file_name, problem, remediation, header.line_number)


def _reject_space_separator(rows: list[list[str]], file_name: str) -> None:
    """Raise a finding if the single column of `rows` holds several space-separated columns."""
    if all(len(row) == 1 for row in rows) and has_space_separated_fields([row[0] for row in rows]):
        problem = "The fields are separated by spaces, and would be read as a single column."
        raise make_unreadable_file_error(
            file_name, problem, "Separate the fields with commas, semicolons or tabs."
        )


def _require_one_separator(chunk: bytes, header: CsvHeader, file_name: str) -> None:
    """Raise a finding if the rows use a different separator from `header`."""

    def count_full_rows(separator: str) -> int:
        rows = _parse_rows(chunk, separator, _MAX_HEADER_ROWS, header.end_offset)
        return sum(len(row.cells) >= len(header.column_names) for row in rows)

    if len(header.column_names) > 1 and not count_full_rows(header.separator):
        for separator in filter(count_full_rows, _SEPARATORS):
            raise _build_separator_error(
                file_name, header.separator, separator, header.last_line + 1
            )


def _build_separator_error(
    file_name: str, header_separator: str, row_separator: str, line: int | None
) -> FindingError:
    problem = (
        f"The header and the rows have different separators: {_SEPARATOR_NAMES[header_separator]} "
        f"in the header, and {_SEPARATOR_NAMES[row_separator]} in the rows."
    )
    return make_unreadable_file_error(
        file_name, problem, f"Use {_SEPARATOR_NAMES[row_separator]} in the header.", line
    )


def _reject_comment_rows(chunk: bytes, header: CsvHeader, file_name: str) -> None:
    """Raise `FindingError` for lines that start with `#` directly below `header`.

    Lines that are recognized as data rows are accepted.
    """
    if not _COMMENT_PATTERN.match(chunk, header.end_offset):
        return
    rows = _parse_rows(chunk, header.separator, SAMPLE_ROW_COUNT, header.end_offset)
    body = _get_cells(list(dropwhile(lambda row: row.cells[0].startswith("#"), rows)))
    if len(body) < 2 or len(body) == len(rows) or any(row[0].startswith("#") for row in body):
        return
    first = rows[0].cells
    may_be_comment = header.column_names[0].startswith("#") and not is_data_row(first, body)
    if may_be_comment or first[0].startswith("# ") or is_header_row(first, body):
        problem = (
            f"Line {rows[0].last_line} starts with # below the header, and could be a comment or "
            "a row."
        )
        remediation = "Move comments above the header, and use the column names from that header."
        raise make_unreadable_file_error(file_name, problem, remediation, rows[0].last_line)


def _sample_table(chunk: bytes, start: int) -> tuple[str, list[_CsvRow]]:
    """Return the detected separator of `chunk`, and sample rows from the offset `start`.

    The separator is the one that gives the most rows with the same field count.
    """
    # A tie goes to tabs, then semicolons, since commas beside them are decimal marks or text.
    samples = [
        (delimiter, _parse_rows(chunk, delimiter, SAMPLE_ROW_COUNT, start))
        for delimiter in reversed(_SEPARATORS)
    ]
    return max(samples, key=lambda sample: _find_modal_width(sample[1])[0])


def _split_line(line: bytes, separator: str) -> list[str]:
    rows = _parse_rows(line + b"\n", separator, 1)
    return rows[0].cells if rows else [""]


def _get_cells(rows: list[_CsvRow]) -> list[list[str]]:
    return [row.cells for row in rows]


def _count_expected_names(cells: Sequence[str], expected_columns: Sequence[str]) -> int:
    """Return how many `expected_columns` are in `cells`, ignoring `#1`, which matches any table."""
    return len(
        (build_header_keys(expected_columns) - {FIRST_COLUMN}).intersection(
            map(normalize_column_name, cells)
        )
    )


def _reject_data_above_header(
    rows_above: list[_CsvRow], header: _CsvRow, rows_below: list[_CsvRow], file_name: str
) -> None:
    """Raise `FindingError` if `rows_above` contains data rows.

    This happens if `header` was sorted together with the data rows.
    """
    width, body = len(header.cells), [row.cells for row in rows_below]
    for row in rows_above:
        resembles_data = bool(rows_below) and _flag_cells_with_digits(
            row
        ) == _flag_cells_with_digits(rows_below[0]) != _flag_cells_with_digits(header)
        if row.cells[0].startswith(("# ", "sep=")) or is_group_header_row(row.cells, body):
            continue
        if width == 1:
            has_row_shape = len(row.cells) == 1 and " " not in row.cells[0]
        else:
            has_row_shape = len(row.cells) == width and 2 * _count_nonempty_cells(row) > width
        if has_row_shape or (resembles_data and _count_nonempty_cells(row) > 1):
            problem = (
                f"Line {row.last_line}, above the header, matches the data rows but would be "
                "skipped as a title."
            )
            remediation = "Move the header to the top, or delete the rows above it."
            raise make_unreadable_file_error(file_name, problem, remediation, row.last_line)


def _reject_non_csv_content(chunk: bytes, file_name: str) -> None:
    """Raise a finding if `chunk` starts with a Git LFS pointer, JSON or binary data."""
    if chunk.startswith(LFS_POINTER_PREFIX):
        raise make_unreadable_file_error(
            file_name, f"{file_name} is a Git LFS pointer, not a table.", "Run `git lfs pull`."
        )
    if re.match(rb'[\[\s]*\{\s*"', chunk):
        remediation = "Save it uncompressed, with one object on each line and the suffix .jsonl."
        raise make_unreadable_file_error(
            file_name, f"{file_name} contains JSON, but was read as CSV.", remediation, 1
        )
    if b"\0" in chunk[:256].lstrip().partition(b"\n")[0]:
        problem = "The file contains NUL bytes, so it is UTF-16 or is not text."
        raise make_unreadable_file_error(
            file_name, problem, "Pass --encoding utf-16-le, or save it as UTF-8 CSV.", 1
        )


def _parse_rows(chunk: bytes, separator: str, max_rows: int, start: int = 0) -> list[_CsvRow]:
    """Parse up to `max_rows` rows from the byte offset `start`, and return the non-blank ones."""
    end = start or (len(codecs.BOM_UTF8) if chunk.startswith(codecs.BOM_UTF8) else 0)
    skipped_lines = count_lines(chunk[:start])

    def iter_lines() -> Iterator[str]:
        nonlocal end
        for line in _LINE_PATTERN.finditer(chunk, end):
            end = line.end()
            yield line[0].decode()

    rows = []
    reader = csv.reader(iter_lines(), delimiter=separator, skipinitialspace=True)
    try:
        for cells in islice(reader, max_rows):
            if any(stripped := [cell.strip() for cell in cells]):
                rows.append(_CsvRow(stripped, skipped_lines + reader.line_num, end))
    except csv.Error:
        pass  # A very long field ends the sample. Arrow, which reads the rows, has no such limit.
    return rows


def _find_modal_width(rows: list[_CsvRow]) -> tuple[int, int]:
    """Return the frequency of the modal field count of `rows`, and that field count.

    The frequency is 0 if the modal field count is 1.
    """
    width_counts = Counter(len(row.cells) for row in rows)
    count, width = max(((count, width) for width, count in width_counts.items()), default=(0, 1))
    return (count if width > 1 else 0), width


def _count_nonempty_cells(row: _CsvRow) -> int:
    return sum(map(bool, row.cells))


def _flag_cells_with_digits(row: _CsvRow) -> list[bool]:
    return list(map(has_digit, row.cells))
