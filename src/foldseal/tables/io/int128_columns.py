"""Detection of 128-bit integer columns, which Polars writes and Arrow cannot read.

Arrow rejects the whole schema without naming a field, so the names are read from the serialized
schema. It is a FlatBuffer, whose tables are defined in Arrow's `Schema.fbs`.
"""

import base64
import io
import re
import struct
from collections.abc import Iterator
from typing import IO, Self

from foldseal.frozen_dataclass import frozen_dataclass

_IPC_CONTINUATION_MARKER = b"\xff\xff\xff\xff"
# A Parquet footer's key, the Thrift field header and length of its value, and the value in Base64.
_STORED_SCHEMA_PATTERN = re.compile(
    rb"ARROW:schema\x18[\x80-\xff]*[\x00-\x7f]((?:[A-Za-z0-9+/]{4})+(?:[A-Za-z0-9+/]{2,3})?)"
)
# Field indexes in the tables Message, Footer, Schema, Int and Field.
_MESSAGE_HEADER, _FOOTER_SCHEMA, _SCHEMA_FIELDS, _INT_BIT_WIDTH = 2, 1, 1, 0
_FIELD_NAME, _FIELD_TYPE_ID, _FIELD_TYPE, _FIELD_CHILDREN = 0, 2, 3, 5
_INT_TYPE_ID, _MAX_BIT_WIDTH = 2, 64


def find_parquet_int128_columns(stream: IO[bytes]) -> list[str]:
    """Return the columns with integers of over 64 bits in a Parquet file's stored Arrow schema."""
    match = _STORED_SCHEMA_PATTERN.search(_read_footer(stream, b"PAR1"))
    return (
        find_ipc_stream_int128_columns(io.BytesIO(base64.b64decode(match[1] + b"==")))
        if match
        else []
    )


def find_ipc_file_int128_columns(stream: IO[bytes]) -> list[str]:
    """Return the columns with integers of over 64 bits in an Arrow IPC file."""
    return _find_int128_columns(_read_footer(stream, b"ARROW1"), _FOOTER_SCHEMA)


def find_ipc_stream_int128_columns(stream: IO[bytes]) -> list[str]:
    """Return the columns with integers of over 64 bits in an Arrow IPC stream."""
    stream.seek(0)
    prefix = stream.read(4)
    length = int.from_bytes(
        stream.read(4) if prefix == _IPC_CONTINUATION_MARKER else prefix, "little"
    )
    return _find_int128_columns(stream.read(length), _MESSAGE_HEADER)


@frozen_dataclass
class _FlatBufferTable:
    """A FlatBuffers table at byte `position` of `buffer`, with fields accessed by index."""

    buffer: bytes
    position: int

    def read_integer(self, index: int, format_code: str) -> int:
        position = self._locate_field(index)
        return self._unpack_integer(format_code, position) if position else 0

    def read_table(self, index: int) -> Self:
        return type(self)(self.buffer, self._dereference_offset(self._locate_field(index)))

    def read_tables(self, index: int) -> Iterator[Self]:
        start, length = self._locate_vector(index)
        for position in range(start, start + 4 * length, 4):
            yield type(self)(self.buffer, self._dereference_offset(position))

    def read_string(self, index: int) -> str:
        start, length = self._locate_vector(index)
        return self.buffer[start : start + length].decode(errors="replace")

    def _locate_vector(self, index: int) -> tuple[int, int]:
        """Return the position and length of the vector field `index`, or zeros if absent."""
        if not (position := self._locate_field(index)):
            return 0, 0
        start = self._dereference_offset(position)
        return start + 4, self._unpack_integer("I", start)

    def _locate_field(self, index: int) -> int:
        """Return the buffer position of the field `index`, or 0 if it is absent."""
        vtable, slot = self.position - self._unpack_integer("i", self.position), 4 + 2 * index
        offset = (
            self._unpack_integer("H", vtable + slot)
            if slot < self._unpack_integer("H", vtable)
            else 0
        )
        return offset and self.position + offset

    def _dereference_offset(self, position: int) -> int:
        return position + self._unpack_integer("I", position)

    def _unpack_integer(self, format_code: str, position: int) -> int:
        return int(struct.unpack_from(f"<{format_code}", self.buffer, position)[0])


def _read_footer(stream: IO[bytes], magic: bytes) -> bytes:
    """Return the footer of `stream`, which precedes a trailing 32-bit length and `magic`."""
    end = stream.seek(-4 - len(magic), io.SEEK_END)
    start = stream.seek(max(end - int.from_bytes(stream.read(4), "little"), 0))
    return stream.read(end - start)


def _find_int128_columns(buffer: bytes, schema_index: int) -> list[str]:
    """Return the 128-bit integer columns of the schema at `schema_index` in the root table."""
    try:
        root = _FlatBufferTable(buffer, int.from_bytes(buffer[:4], "little"))
        fields = root.read_table(schema_index).read_tables(_SCHEMA_FIELDS)
        return [field.read_string(_FIELD_NAME) for field in fields if _has_wide_integers(field)]
    except struct.error, RecursionError:
        return []


def _has_wide_integers(field: _FlatBufferTable) -> bool:
    """Return whether `field` or a nested field is an integer of over 64 bits."""
    if field.read_integer(_FIELD_TYPE_ID, "B") == _INT_TYPE_ID:
        return field.read_table(_FIELD_TYPE).read_integer(_INT_BIT_WIDTH, "i") > _MAX_BIT_WIDTH
    return any(map(_has_wide_integers, field.read_tables(_FIELD_CHILDREN)))
