"""Splitting of a byte stream into UTF-8 chunks, lines and CSV records.

Arrow parses the fields, but does not report record boundaries.
"""

import codecs
import gzip
import hashlib
import re
import zlib
from collections.abc import Iterable, Iterator
from typing import IO

import numpy as np

from foldseal import files, limits
from foldseal.columnar import arrow
from foldseal.columnar.arrays import Ints, Mask, indices_to_mask
from foldseal.frozen_dataclass import frozen_dataclass
from foldseal.progress import ProgressTask

_QUOTE, _CR, _LF = b'"\r\n'
_MAX_LOOKAHEAD_BYTES = 1 << 12


class InvalidTextError(Exception):
    """Invalid text, located `line_offset` lines after the end of the last yielded chunk."""

    def __init__(self, problem: str, remediation: str, line_offset: int = 0) -> None:
        super().__init__(problem)
        self.problem, self.remediation, self.line_offset = problem, remediation, line_offset


class ByteChunkReader:
    """Iterable over a stream's chunks. It hashes the same bytes that the parser receives."""

    def __init__(self, stream: IO[bytes], task: ProgressTask, compute_hash: bool) -> None:
        self._stream, self.task = stream, task
        self._digest = hashlib.sha256() if compute_hash else None

    def __iter__(self) -> Iterator[bytes]:
        while chunk := self._stream.read(self._extend_to_line_end(self._chunk_size)):
            if self._digest:
                self._digest.update(chunk)
            self.task.completed += len(chunk)
            yield chunk

    @property
    def has_more_chunks(self) -> bool:
        return self.task.completed != self.task.total

    @property
    def _chunk_size(self) -> int:
        """The byte count of the next read.

        The first chunk is smaller, because the parser uses it to choose column types. Frozen
        (hashed) tables are read concurrently, so their chunks are smaller too, and grow only when
        the file is large enough to amortize the allocation.
        """
        if self._digest:
            return files.BLOCK_BYTES // (2 if self.task.completed > 4 * files.BLOCK_BYTES else 4)
        return files.BLOCK_BYTES // (1 if self.task.completed else 4)

    def _extend_to_line_end(self, byte_count: int) -> int:
        """Return `byte_count` plus the rest of the line there, so that the chunk is not copied.

        Only a frozen table is known to be a regular file, in which seeking is inexpensive.
        """
        if not self._digest:
            return byte_count
        offset = self._stream.tell()
        self._stream.seek(offset + byte_count)
        byte_count += len(self._stream.readline(_MAX_LOOKAHEAD_BYTES))
        self._stream.seek(offset)
        return byte_count

    def compute_sha256(self) -> str:
        """Return the SHA-256 of the whole file, reading any bytes that the parser did not."""
        for _ in self:
            pass
        return self._digest.hexdigest() if self._digest else ""


def count_lines(text: bytes) -> int:
    """Return the number of LF, CR and CRLF line breaks in `text`."""
    return text.count(b"\n") + text.count(b"\r") - text.count(b"\r\n")


def iter_line_chunks(raw_chunks: ByteChunkReader, encoding: str | None) -> Iterator[bytes]:
    """Yield UTF-8 chunks that end with a line break, or raise `InvalidTextError`."""
    try:
        for chunk in _align_chunks_to_lines(
            _transcode_to_utf8(raw_chunks, encoding) if encoding else raw_chunks
        ):
            if not arrow.is_utf8(chunk):
                chunk.decode()  # Raises an error with the byte offset.
            yield chunk
    except gzip.BadGzipFile, EOFError, zlib.error:
        raise InvalidTextError("The file is not a valid gzip file.", "Export it again.") from None
    except UnicodeError as error:
        line_offset = (
            count_lines(error.object[: error.start]) if type(error) is UnicodeDecodeError else 0
        )
        remediation = (
            "Specify --encoding, such as gbk or utf-16, or save the file as UTF-8. If it is an "
            "archive or in another program's format, extract it or save it as CSV or Parquet."
        )
        raise InvalidTextError(
            f"The file is not {encoding or 'UTF-8'} text.", remediation, line_offset
        ) from None


@frozen_dataclass
class RecordLayout:
    """The positions of a chunk's complete records. Lines are numbered from 0 within the chunk."""

    first_lines: Ints
    is_blank: Mask
    # The byte offset of each record in the chunk.
    start_offsets: Ints
    line_count: int
    end_offset: int
    # The line of a quote that spans a line break and closes in the middle of a field.
    unbalanced_quote_line: int | None


def find_line_ends(text: bytes) -> Mask:
    """Return a mask of the last byte of each line break in `text`."""
    data = np.frombuffer(text, np.uint8)
    is_line_end: Mask = data == _LF
    if b"\r" in text:
        is_lone_cr = data == _CR
        is_lone_cr[:-1] &= ~is_line_end[1:]
        is_line_end |= is_lone_cr
    return is_line_end


def has_one_line_records(text: bytes, record_count: int, separator: str) -> bool:
    """Return whether no quoted field spans a line break. `record_count` is Arrow's count."""
    if b'"' not in text:
        return True
    if np.count_nonzero(find_line_ends(text)) != record_count:
        return False
    # An unclosed quote on the last line does not affect the record count.
    end = len(text) - (2 if text.endswith(b"\r\n") else 1)
    start = max(text.rfind(b"\n", 0, end), text.rfind(b"\r", 0, end)) + 1
    return scan_records(text[start:], separator).end_offset > 0


def scan_records(text: bytes, separator: str) -> RecordLayout:
    """Locate the complete records in `text`, allowing for line breaks in quoted fields."""
    data = np.frombuffer(text, np.uint8)
    line_ends = np.flatnonzero(find_line_ends(text))
    is_delimiter = indices_to_mask(np.array([ord(separator), _CR, _LF]), 256)
    open_offsets, close_offsets = find_quoted_spans(data, is_delimiter)
    ends_record = np.searchsorted(open_offsets, line_ends) == np.searchsorted(
        close_offsets, line_ends
    )
    last_lines = np.flatnonzero(ends_record)
    first_lines = np.concatenate([[0], last_lines + 1])
    record_offsets = np.concatenate([[0], line_ends[last_lines] + 1])

    is_content = ~(is_delimiter | indices_to_mask(np.frombuffer(b' \t"', np.uint8), 256))
    is_blank = ~np.logical_or.reduceat(
        is_content.take(data), record_offsets[record_offsets < len(data)]
    )

    open_lines = np.searchsorted(line_ends, open_offsets[: len(close_offsets)])
    next_bytes = data[close_offsets + 1]
    is_unbalanced = (
        (open_lines < np.searchsorted(line_ends, close_offsets))
        & ~is_delimiter[next_bytes]
        & (next_bytes != ord(" "))
    )
    return RecordLayout(
        first_lines[:-1],
        is_blank[: len(last_lines)],
        record_offsets[:-1],
        int(first_lines[-1]),
        int(record_offsets[-1]),
        int(open_lines[is_unbalanced][0]) if is_unbalanced.any() else None,
    )


def strip_quote_padding(text: bytes, separator: str) -> bytes:
    """Remove spaces before opening quotes, because Arrow would parse such quotes as text."""
    separator_bytes = separator.encode()
    if b'"' not in text or b" " not in text or not re.search(rb'%b +"' % separator_bytes, text):
        return text
    return re.sub(rb'(?<![^%b\r\n]) *("(?:[^"]++|"")*+(?:"|\Z))' % separator_bytes, rb"\1", text)


def find_quoted_spans(data: Ints, is_delimiter: Mask) -> tuple[Ints, Ints]:
    """Return the offsets of the quotes that open and close fields, as Arrow parses them.

    An even-length run of quotes has no effect. An odd-length run at the start of a field opens a
    quoted field, or closes the open one. After any other odd-length run, such as the inch mark in
    5", no field is open.
    """
    edges = np.flatnonzero(np.diff(data == _QUOTE, prepend=False, append=False))
    run_starts, run_ends = edges[::2], edges[1::2] - 1
    is_odd = (run_ends - run_starts) % 2 == 0
    run_starts, run_ends = run_starts[is_odd], run_ends[is_odd]
    # A chunk ends with a line break, so index -1 acts as the delimiter before its first byte.
    is_toggle = is_delimiter[data[run_starts - 1]]
    toggle_counts = np.cumsum(is_toggle)
    is_quoted = (
        toggle_counts - np.maximum.accumulate(np.where(is_toggle, 0, toggle_counts))
    ) % 2 == 1
    return run_starts[is_quoted], run_ends[1:][is_quoted[:-1]]


def _transcode_to_utf8(raw_chunks: ByteChunkReader, encoding: str) -> Iterator[bytes]:
    return (text.encode() for text in codecs.iterdecode(raw_chunks, encoding))


def _align_chunks_to_lines(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """Yield `chunks` re-split at line breaks, adding a final LF if it is missing."""
    partial_line = b""
    for chunk in chunks:
        _validate_line_length(partial_line, chunk)
        # A final CR may be half of a CRLF.
        end = max(chunk.rfind(b"\n"), chunk.rfind(b"\r", chunk.rfind(b"\n") + 1, -1)) + 1
        if end:
            is_aligned = end == len(chunk) and not partial_line
            yield chunk if is_aligned else partial_line + memoryview(chunk)[:end]
            partial_line = b""
        partial_line += chunk[end:]
    if partial_line:
        yield partial_line + b"\n"


def _validate_line_length(partial_line: bytes, chunk: bytes) -> None:
    """Raise `InvalidTextError` if the line that `chunk` continues exceeds `MAX_LINE_BYTES`."""
    remaining_bytes = limits.MAX_LINE_BYTES - len(partial_line)
    if len(chunk) > remaining_bytes and not any(
        end in chunk[: remaining_bytes + 1] for end in (b"\n", b"\r")
    ):
        problem = f"A line exceeds the limit of {limits.MAX_LINE_BYTES >> 20} MiB."
        raise InvalidTextError(problem, "Check that the file is a table with one row per line.")
