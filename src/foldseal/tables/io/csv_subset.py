"""Byte comparison of a CSV file with a subset of the rows and columns of another CSV file.

The development and test files repeat the manifest's keys, and comparing those bytes is several
times faster than parsing them. A mismatch is not an error: the caller then parses the file.
"""

import re
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Self

import numpy as np

from foldseal.columnar import arrow
from foldseal.columnar.arrays import Ints, Mask
from foldseal.dataset.dataset import LineNumberMap, SourceLocation
from foldseal.frozen_dataclass import identity_dataclass
from foldseal.tables.io.column import ColumnBuilder
from foldseal.tables.io.csv import CsvReader, EncodedTextColumn
from foldseal.tables.io.csv_chunks import InvalidTextError, find_line_ends
from foldseal.tables.io.table import Table

_ISO_TIME_PATTERN = re.compile(rb"0000-00-00(?:[T ]00:00:00(?:\.0+)?(?:Z|\+00:00)?)?")


@identity_dataclass
class CsvBlock:
    """Consecutive rows of a CSV file, with one line per row and no quotes."""

    text: bytes
    # Every column of the file, in file order.
    columns: list[EncodedTextColumn]
    # The byte count of each line break.
    line_break_length: int

    @classmethod
    def from_parsed_text(cls, text: bytes, columns: list[EncodedTextColumn]) -> Self | None:
        """Return the block, or None if `text` has quotes or both CRLF and other line breaks."""
        block = cls(text, columns, 2 if text.endswith(b"\r\n") else 1)
        # A line break has one or two bytes, so the total matches only if all have the same length.
        is_plain = b'"' not in text and block._line_offsets[-1] == len(text)
        return block if is_plain else None

    @property
    def row_count(self) -> int:
        return len(self.columns[0][0])

    def find_rows(self, column_index: int, texts: Collection[str]) -> Mask:
        """Return a mask of the rows whose field at `column_index` is one of `texts`."""
        codes, values = self.columns[column_index]
        is_requested = (
            arrow.find_indices(arrow.to_strings(values), arrow.make_string_array(texts)) >= 0
        )
        if len(values) == 1:
            return np.full(self.row_count, is_requested[0])
        return is_requested.take(codes)

    def sum_field_lengths(self, column_indices: Sequence[int], rows: Ints | slice) -> Ints:
        """Return the byte count of the fields at `column_indices` and their separators, by row."""
        lengths = sum(map(self._field_lengths.__getitem__, column_indices), len(column_indices) - 1)
        return np.broadcast_to(lengths, self.row_count)[rows]

    def select_text(self, column_indices: Sequence[int], rows: Ints | slice) -> memoryview:
        """Return the lines of `rows` with only `column_indices`, which increase from 0."""
        line_starts, line_stops = self._line_offsets[:-1][rows], self._line_offsets[1:][rows]
        if len(column_indices) == len(self.columns) and isinstance(rows, slice):
            return memoryview(self.text)[line_starts[0] : line_stops[-1]]
        boundaries = [line_starts]
        for column_index in range(1, len(self.columns)):
            if column_index not in column_indices:
                # The field is omitted together with the separator before it.
                start = line_starts + self.sum_field_lengths(range(column_index), rows)
                boundaries += [start, start + 1 + self.sum_field_lengths([column_index], rows)]
        offsets = np.stack([*boundaries, line_stops], axis=1).ravel()
        return arrow.get_string_bytes(_take_byte_ranges(self.text, offsets))

    @cached_property
    def _field_lengths(self) -> list[Ints | int]:
        """For each column, the byte count of each row's field, or one count if all are equal."""
        field_lengths: list[Ints | int] = []
        for codes, values in self.columns:
            lengths = np.diff(arrow.get_offsets(arrow.to_strings(values)))
            is_constant = lengths.min() == lengths.max()
            field_lengths.append(int(lengths[0]) if is_constant else lengths.take(codes))
        return field_lengths

    @cached_property
    def _line_offsets(self) -> Ints:
        """The start byte offset of each line, followed by the end offset."""
        lengths = self.sum_field_lengths(range(len(self.columns)), slice(None))
        return _to_offsets(lengths + self.line_break_length)


class IsoTimeMatcher:
    """Checks that all non-empty values of a column are ISO times with one digit pattern.

    Any subset of such a column is parsed in the same way as the whole column. In other columns, one
    value can determine the order of day and month, or whether a date denotes the end of its day.
    """

    def __init__(self) -> None:
        self._pattern = b""

    def match_values(self, values: arrow.Array) -> bool:
        """Return whether the non-empty `values` have the pattern of the first value seen."""
        values = arrow.to_strings(values)
        lengths = np.diff(arrow.get_offsets(values))
        if not len(lengths := lengths[lengths > 0]):
            return True
        content = arrow.get_string_bytes(values)
        self._pattern = self._pattern or re.sub(rb"[0-9]", b"0", content[: lengths[0]])
        if not _ISO_TIME_PATTERN.fullmatch(self._pattern) or (lengths != len(self._pattern)).any():
            return False
        max_differences = bytes(9 * (byte == ord("0")) for byte in self._pattern)
        data, min_bytes, max_difference_bytes = (
            np.frombuffer(buffer, np.uint8)
            for buffer in (content, self._pattern * len(lengths), max_differences * len(lengths))
        )
        # The unsigned subtraction wraps around for a byte below the minimum.
        return bool((data - min_bytes <= max_difference_bytes).all())


class SubsetMatcher:
    """Compares the lines of `reader` with rows of a source file, and reads its label column.

    `source_indices` has the index in the source file of each column except the label. The lines
    match if they equal the source's lines byte for byte, apart from omitted columns and the label.
    """

    def __init__(
        self,
        reader: CsvReader,
        source_indices: Sequence[int],
        label_indices: Mapping[str, int],
    ) -> None:
        self._reader, self._source_indices = reader, source_indices
        self._label_name: str | None = next(iter(label_indices), None)
        self._label_index = next(iter(label_indices.values()), 0)
        self._label_builder, self._row_count = ColumnBuilder(), 0
        self._chunks, self._chunk, self._offset = reader.iter_body_chunks(), b"", 0
        # The end offset of each line of `_chunk`, if it had to be searched for line breaks.
        self._line_ends: Ints | None = None

    def match_rows(self, block: CsvBlock, mask: Mask) -> bool:
        """Return whether the next lines are the rows of `block` at `mask`, and consume them."""
        if not (row_count := int(np.count_nonzero(mask))):
            return True
        start = int(mask.argmax())
        is_contiguous = mask[start : start + row_count].all()
        rows = slice(start, start + row_count) if is_contiguous else np.flatnonzero(mask)
        expected = block.select_text(self._source_indices, rows)
        expected_offsets = _to_offsets(
            block.sum_field_lengths(self._source_indices, rows) + block.line_break_length
        )
        label_offsets = (
            block.sum_field_lengths(self._source_indices[: self._label_index], rows)
            if self._label_name
            else None
        )
        start = 0
        while start < row_count:
            offsets = self._consume_lines(expected_offsets[start:])
            if (stop := start + len(offsets) - 1) == start:
                return False
            actual: memoryview | None = memoryview(self._chunk)[offsets[0] : offsets[-1]]
            if label_offsets is not None:
                actual = self._extract_labels(
                    offsets, np.diff(expected_offsets[start : stop + 1]), label_offsets[start:stop]
                )
            if actual is None or not arrow.are_bytes_equal(
                actual, expected[expected_offsets[start] : expected_offsets[stop]]
            ):
                return False
            start = stop
        self._row_count += row_count
        return True

    def build_label_table(self) -> Table | None:
        """Return a table with only the label column, or None if unmatched content remains."""
        try:
            if self._offset < len(self._chunk) or next(self._chunks, None):
                return None
        except InvalidTextError:
            return None
        reader, line_numbers = self._reader, LineNumberMap()
        line_numbers.add_block(0, reader.first_row_line)
        return Table(
            SourceLocation(reader.file_name, line_numbers),
            self._row_count,
            {self._label_name: self._label_builder.build_column()} if self._label_name else {},
            header_line=reader.header_line,
            decimal_comma=reader.decimal_comma,
        )

    def _consume_lines(self, expected_offsets: Ints) -> Ints:
        """Return the offsets in `_chunk` of the next lines, followed by their end offset.

        There are at most as many lines as in `expected_offsets`, and none at the end of the file
        or if the text is invalid.
        """
        if self._offset == len(self._chunk):
            self._chunk, self._offset, self._line_ends = b"", 0, None
            with suppress(InvalidTextError):
                self._chunk = next(self._chunks, b"")
        offsets = self._predict_line_offsets(expected_offsets) if self._line_ends is None else None
        if offsets is None:
            if self._line_ends is None:
                self._line_ends = np.flatnonzero(find_line_ends(self._chunk)) + 1
            line_ends = self._line_ends[np.searchsorted(self._line_ends, self._offset, "right") :]
            offsets = np.concatenate([[self._offset], line_ends[: len(expected_offsets) - 1]])
        self._offset = int(offsets[-1])
        return offsets

    def _predict_line_offsets(self, expected_offsets: Ints) -> Ints | None:
        """Return the result of `_consume_lines` if each label has one byte, and otherwise None.

        This avoids searching for line breaks. A wrong prediction cannot cause a match, because
        every byte is compared afterwards.
        """
        offsets = expected_offsets + (self._offset - expected_offsets[0])
        if self._label_name:
            offsets += np.arange(0, 2 * len(offsets), 2)
        offsets = offsets[: np.searchsorted(offsets, len(self._chunk), "right")]
        last_bytes = np.frombuffer(self._chunk, np.uint8).take(offsets[1:] - 1)
        return offsets if len(last_bytes) and (last_bytes == ord("\n")).all() else None

    def _extract_labels(
        self, line_offsets: Ints, expected_lengths: Ints, label_offsets: Ints
    ) -> memoryview | None:
        """Store the label of each line, and return the lines without their label fields.

        A line's bytes beyond `expected_lengths` must be a separator and one unquoted field, at
        `label_offsets` from the line's start. Otherwise return None.
        """
        separator = self._reader.separator.encode()
        field_lengths = np.diff(line_offsets) - expected_lengths
        if field_lengths.min() < 1:
            return None
        offsets = np.empty(2 * len(line_offsets), np.int64)
        offsets[0], offsets[-1] = line_offsets[0], line_offsets[-1]
        offsets[1:-1:2] = field_starts = line_offsets[:-1] + label_offsets
        offsets[2:-1:2] = field_starts + field_lengths
        data = np.frombuffer(self._chunk, np.uint8)
        if (data.take(field_starts) != ord(separator)).any():
            return None
        remaining_text = arrow.get_string_bytes(_take_byte_ranges(self._chunk, offsets))
        if (field_lengths == 2).all():
            # Single bytes are encoded without hashing.
            codes, distinct_bytes = arrow.dictionary_encode(
                arrow.from_numpy(data[1:].take(field_starts))
            )
            labels = arrow.from_bytes(
                arrow.to_numpy(distinct_bytes, np.uint8), np.arange(len(distinct_bytes) + 1)
            )
        else:
            offsets[1:-1:2] += 1
            codes, labels = arrow.dictionary_encode(_take_byte_ranges(self._chunk, offsets[1:-1]))
        label_bytes = bytes(arrow.get_string_bytes(labels))
        if any(byte in label_bytes for byte in separator + b'"\r\n'):
            return None
        self._label_builder.add_encoded_block(codes, labels)
        return remaining_text


def _to_offsets(lengths: Ints) -> Ints:
    """Return the start offset of each of the adjacent ranges of `lengths`, and the end offset."""
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def _take_byte_ranges(text: bytes, offsets: Ints) -> arrow.Array:
    """Return the ranges of `text` between the non-decreasing (start, stop) pairs in `offsets`."""
    return arrow.take(
        arrow.from_bytes(text, offsets), np.arange(0, len(offsets), 2, dtype=np.uint32)
    )
