"""The HMAC commitment to the test labels, and detection of the file that holds its key.

Only the test-labels file has the key. With an unkeyed hash, a small set of labels could be
recovered by brute force.
"""

import hmac
import os
import re
import secrets
import zlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO
lazy from gzip import GzipFile
lazy from zipfile import ZIP_DEFLATED, ZIP_STORED, BadZipFile, ZipFile

lazy import numpy as np

lazy from foldseal.columnar import arrow
lazy from foldseal.dataset.dataset import Labels

KEY_COLUMN = "commitment_key"
# The prefix prevents a spreadsheet from parsing the key as a number.
KEY_PATTERN = "key-[0-9a-f]{64}"
# The key is in the first row, so it is within this many bytes of the start.
_PREFIX_BYTES = 1 << 20
_HEADER_BYTES = 4096
# After this many archive members, only the header and first row of each are decompressed.
_MAX_FULL_PREFIX_READS = 32
# Matches the column name or the key as a whole field in delimited text, JSON or sheet XML.
_KEY_CELL_PATTERN = re.compile(
    rf'(?im)(?:^|[,;\t{{>])[" ]*(?:{KEY_COLUMN}|{KEY_PATTERN})[" ]*(?:[,;\t\r:<]|$)'.encode()
)


def generate_key() -> str:
    return f"key-{secrets.token_hex(32)}"


def read_stored_key(path: Path) -> str | None:
    """Return the key in the test-labels file at `path`, or None if there is none."""
    if not path.is_file():
        return None
    with path.open("rb") as stream:
        match = re.search(rf",({KEY_PATTERN})\n".encode(), stream.read(_PREFIX_BYTES))
    return match[1].decode() if match else None


def is_labels_file(stream: IO[bytes]) -> bool:
    """Return whether `stream` is a test-labels file, even if converted to another format."""
    head = stream.read(_PREFIX_BYTES)
    if head.startswith((b"PAR1", b"ARROW1")):
        # Parquet and Arrow files compress their values, but have column names in the footer.
        stream.seek(max(stream.seek(0, os.SEEK_END) - _PREFIX_BYTES, 0))
        return KEY_COLUMN.encode() in stream.read()
    stream.seek(0)
    is_compressed = head.startswith((b"\x1f\x8b", b"PK\x03\x04"))
    return any(
        map(
            _is_labels_prefix,
            _iter_decompressed_prefixes(stream, head) if is_compressed else [head],
        )
    )


def compute_commitment(labels: Labels, key: str) -> str:
    """Return the HMAC-SHA-256 of `labels` under `key`. `labels` must be in test key order."""
    digest = hmac.new(key.encode(), digestmod="sha256")
    for chunk in serialize_labels(labels):
        digest.update(chunk)
    return digest.hexdigest()


def serialize_labels(labels: Labels) -> list[bytes | memoryview]:
    """Serialize the values of `labels`, independently of their text format in a file."""
    if labels.classes is None:
        return [labels.values.astype("<f8").tobytes()]
    names = arrow.take(labels.classes, labels.values)
    return [
        np.diff(arrow.get_offsets(names)).astype("<i8").tobytes(),
        arrow.get_string_bytes(names),
    ]


def _iter_decompressed_prefixes(stream: IO[bytes], head: bytes) -> Iterator[bytes]:
    """Yield the first bytes of a gzip stream, or of each member of a zip archive."""
    # A corrupt or encrypted file exposes no labels.
    with suppress(OSError, EOFError, ValueError, RuntimeError, BadZipFile, zlib.error):
        if head.startswith(b"PK"):
            archive = ZipFile(stream)
            for index, member in enumerate(archive.infolist()):
                # The other compression methods decompress without a size limit.
                if member.compress_type in (ZIP_STORED, ZIP_DEFLATED):
                    with archive.open(member) as content:
                        yield content.read(
                            _PREFIX_BYTES if index < _MAX_FULL_PREFIX_READS else _HEADER_BYTES
                        )
        else:
            yield GzipFile(fileobj=stream, mode="rb").read(_PREFIX_BYTES)


def _is_labels_prefix(head: bytes) -> bool:
    """Return whether `head` is the start of a text file with the commitment key column."""
    # Removing NUL bytes converts ASCII text from UTF-16.
    text = head.replace(b"\0", b"")
    # Code and notes may mention the column, so also require the key, unless sorting the rows could
    # have moved it beyond `head`.
    if re.search(KEY_PATTERN.encode(), text):
        return _KEY_CELL_PATTERN.search(text) is not None
    return len(head) == _PREFIX_BYTES and _KEY_CELL_PATTERN.search(text[:_HEADER_BYTES]) is not None
