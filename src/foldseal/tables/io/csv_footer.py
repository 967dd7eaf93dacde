"""Detection of content below a CSV table: a footer, a note or a second table."""

import re
from codecs import BOM_UTF8
from collections.abc import Iterable, Iterator
from functools import cached_property

import numpy as np

from foldseal.columnar.arrays import Ints
from foldseal.files import make_unreadable_file_error
from foldseal.frozen_dataclass import frozen_dataclass
from foldseal.results.result import FindingError
from foldseal.tables.io.csv_chunks import InvalidTextError, RecordLayout, count_lines
from foldseal.tables.io.csv_header import CsvHeader
from foldseal.tables.io.row_classification import has_digit

# The number of bytes above a footer candidate that it is compared with.
_CONTEXT_BYTES = 4096
_CHARACTER_CLASSES = (r"[A-Za-z]", r"[^\W\x00-\x7f]", r"\s", r"[:\uff1a]", r"^#")
_KEY_VALUE_PATTERN = re.compile(r"[^\W\d][^:\uff1a]*[:\uff1a].*")
_SOURCE_LINE_PATTERN = re.compile(r"[^\W\d][^:\uff1a]*(?:: |\uff1a).*")


class FooterFilter:
    """Filter that removes a footer: a last line with one cell, a comment or a source line.

    A cell that could be the prefix of a first-column value is a truncated row, and is kept.
    """

    def __init__(self, header: CsvHeader, first_chunk: bytes) -> None:
        self._header, self._first_chunk = header, first_chunk
        separator = header.separator.encode()
        self._blank_bytes = b" \t\r\n" + separator
        self._single_cell_pattern = re.compile(rb' *+(?:"([^"]*+)"|([^"%b]++))' % separator)
        # Set when `filter_chunks` has been exhausted.
        self.has_footer = False

    def filter_chunks(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        """Yield `chunks` without the footer, withholding a candidate until more content follows."""
        withheld = context = b""
        try:
            for chunk in chunks:
                if not (end := self._find_content_end(chunk)) and withheld:
                    withheld += chunk
                    continue
                if withheld:
                    yield withheld
                start = chunk.rfind(b"\n", 0, end) + 1
                start = max(start, chunk.rfind(b"\r", start, end) + 1)
                preceding_text = context + chunk[max(start - _CONTEXT_BYTES, 0) : start]
                is_footer = self._is_footer(chunk[start:], end - start, preceding_text)
                context = (context + chunk[-_CONTEXT_BYTES:])[-_CONTEXT_BYTES:]
                chunk, withheld = (chunk[:start], chunk[start:]) if is_footer else (chunk, b"")
                if chunk:
                    yield chunk
        except InvalidTextError:
            # The error's line number counts from the end of the last chunk.
            if withheld:
                yield withheld
            raise
        self.has_footer = bool(withheld)

    def _find_content_end(self, chunk: bytes) -> int:
        """Return the length of `chunk` without trailing blanks, avoiding a full copy."""
        tail = chunk[-_CONTEXT_BYTES:]
        if content := tail.rstrip(self._blank_bytes):
            return len(chunk) - len(tail) + len(content)
        return len(chunk.rstrip(self._blank_bytes))

    def _is_footer(self, tail: bytes, content_length: int, preceding_text: bytes) -> bool:
        """Return whether `tail`, which starts with the last non-blank line, is a footer."""
        if not (match := self._single_cell_pattern.fullmatch(tail, 0, content_length)):
            return self._is_footnote(tail[:content_length], preceding_text)
        cell = (match[1] or match[2] or b"").decode().strip()
        lines, separator = preceding_text.splitlines(), self._header.separator.encode()
        is_blank = [not line.strip(self._blank_bytes) for line in lines]
        if not any(map(str.isalpha, cell)) or all(is_blank):
            return False
        # A blank line is not significant in a file that has one after every row.
        follows_blank = is_blank[-1] and not any(
            is_blank[: len(is_blank) - is_blank[::-1].index(False)][-2:]
        )
        is_padded = separator in tail[content_length:].splitlines()[0]
        if follows_blank and not is_padded:
            return True
        # A padded line is also a valid row whose other cells are empty.
        if is_padded and not (follows_blank or _KEY_VALUE_PATTERN.fullmatch(cell)):
            return False
        values = self._sample_first_column(preceding_text)
        return any(
            re.search(pattern, cell) and not any(re.search(pattern, value) for value in values)
            for pattern in _CHARACTER_CLASSES
        )

    def _is_footnote(self, line: bytes, preceding_text: bytes) -> bool:
        """Return whether `line`, which contains the separator, is a comment or source citation."""
        cell = line.partition(self._header.separator.encode())[0].decode(errors="ignore")
        if cell.startswith("# "):
            pattern = "^#"
        elif _SOURCE_LINE_PATTERN.fullmatch(cell):
            pattern = r"[^\W\d]"
        else:
            return False
        # With an unpaired quote, `line` ends a field that began on an earlier line.
        if line.count(b'"') % 2 or not preceding_text.strip(self._blank_bytes):
            return False
        return not any(
            re.search(pattern, value) for value in self._sample_first_column(preceding_text)
        )

    def _sample_first_column(self, preceding_text: bytes) -> list[str]:
        """Return the first cell of the table's first rows and of each line in `preceding_text`."""
        separator = self._header.separator.encode()
        values = [row[0] for row in self._header.sample_rows(self._first_chunk)[:-1]]
        cells = (line.partition(separator)[0] for line in preceding_text.splitlines())
        return values + [cell.decode(errors="ignore").strip() for cell in cells]


@frozen_dataclass
class SecondTableDetector:
    """Detector for a second table or a note, whose lines would otherwise be read as rows.

    Each method takes a chunk as `text`, and the number of its first line as `line`.
    """

    file_name: str
    header: CsvHeader
    first_chunk: bytes

    def reject_repeated_header(self, text: bytes, line: int) -> None:
        """Raise `FindingError` if `text` repeats the header, as in concatenated files."""
        if self.header.line_number is None:
            return
        header = self.first_chunk[: self.header.end_offset].splitlines()[-1].removeprefix(BOM_UTF8)
        start = text.find(header)
        while start >= 0:
            prefix, stop = text[max(start - 4, 0) : start], start + len(header)
            if prefix.removesuffix(BOM_UTF8)[-1:] in b"\r\n" and text[stop] in b"\r\n":
                raise build_second_table_error(self.file_name, line + count_lines(text[:start]))
            start = text.find(header, stop)

    def reject_text_after_blank_line(
        self, text: bytes, records: RecordLayout, line: int, follows_blank_line: bool
    ) -> None:
        """Raise `FindingError` if a row without digits follows a blank line in numeric data."""
        if (
            len(text_records := _find_text_after_blank_lines(text, records, follows_blank_line))
            and self._has_digits_in_rows
        ):
            raise build_second_table_error(
                self.file_name, line + int(records.first_lines[text_records[0]])
            )

    @cached_property
    def _has_digits_in_rows(self) -> bool:
        """Whether the first row, and over 75% of the sampled rows, contain a digit."""
        rows = self.header.sample_rows(self.first_chunk)
        has_digits = [has_digit("".join(row)) for row in rows]
        return has_digits[:1] == [True] and sum(has_digits) > 0.75 * len(has_digits)


def build_second_table_error(file_name: str, line: int) -> FindingError:
    """Return the error for a second table or a note that starts at `line`."""
    problem = f"A second table or a note starts at line {line}, below the first table."
    remediation = (
        "Delete those lines, or save them as a separate file. To concatenate tables, keep one "
        "header."
    )
    return make_unreadable_file_error(file_name, problem, remediation, line)


def _find_text_after_blank_lines(
    text: bytes, records: RecordLayout, follows_blank_line: bool
) -> Ints:
    """Return the indices of the `records` that have no digits and follow a blank line.

    Such records are likely to be titles or headers.
    """
    candidates = np.flatnonzero(
        np.append(follows_blank_line, records.is_blank)[:-1] & ~records.is_blank
    )
    if not len(candidates):
        return candidates
    data = np.frombuffer(text, np.uint8, records.end_offset)
    record_has_digit = np.logical_or.reduceat(
        (data >= ord("0")) & (data <= ord("9")), records.start_offsets
    )
    text_records: Ints = candidates[~record_has_digit[candidates]]
    return text_records
