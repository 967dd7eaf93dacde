"""Dictionary-encoded columns, built in blocks so that each distinct value is processed once."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from datetime import datetime, tzinfo
from functools import cache
from itertools import accumulate
from uuid import UUID
from zoneinfo import ZoneInfo, available_timezones

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from foldseal.columnar import arrow
from foldseal.columnar.arrays import (
    Ints,
    Mask,
    combine_codes,
    downcast_codes,
    factorize,
    is_strictly_increasing,
)
from foldseal.columnar.string_index import StringIndex, encode_large_array, is_indexable
from foldseal.columnar.threads import run_for_each_chunk
from foldseal.frozen_dataclass import frozen_dataclass
from foldseal.tables.parsing.numbers import get_precision_loss_mask, to_trimmed_text

_BINARY_TYPES = (pa.binary(), pa.large_binary(), pa.binary_view())
_UUID_BYTES = 16

# The indices of the values that a block of rows uses, and each row's code into those indices.
# The codes are a range from 0 if each row has a separate value.
CodeBlock = tuple[Ints | slice, Ints | range]

# Converts a chunk of times to a smaller type that parses equally, or returns it unchanged.
type TimeCompactor = Callable[[arrow.Array], arrow.Array]
type TimeCompactors = Mapping[str, TimeCompactor]

# Up to this count, each block's values are stored without compaction.
_MAX_UNCOMPACTED_VALUES = 1 << 18
_TEXT_SAMPLE_SIZE = 1000


def is_binary_type(data_type: pa.DataType) -> bool:
    return data_type in _BINARY_TYPES or pa.types.is_fixed_size_binary(data_type)


def is_key_type(data_type: pa.DataType) -> bool:
    """Return whether a column of `data_type` can contain ids, times or labels."""
    if pa.types.is_dictionary(data_type):
        return is_key_type(data_type.value_type)
    if pa.types.is_timestamp(data_type) and data_type.tz:
        return resolve_time_zone(data_type.tz) is not None
    if pa.types.is_interval(data_type):
        return False
    is_number = pa.types.is_primitive(data_type) or pa.types.is_decimal(data_type)
    return (
        is_number
        or arrow.is_string_type(data_type)
        or is_binary_type(data_type)
        or pa.types.is_null(data_type)
    )


def load_time_zone(name: str) -> tzinfo | None:
    """Return the time zone for an IANA `name` or a UTC offset, or None if it is unknown."""
    try:
        return datetime.strptime(name, "%z").tzinfo if name[0] in "+-" else ZoneInfo(name)
    except ValueError, LookupError, OSError:
        return None


@cache
def resolve_time_zone(name: str) -> str | None:
    """Return the time zone database's spelling of `name`, or None for an unknown zone."""
    if name.upper() in ("UTC", "Z"):
        return "UTC"
    if load_time_zone(name):
        return name
    return next((zone for zone in available_timezones() if zone.lower() == name.lower()), None)


def normalize_type(values: arrow.Array) -> arrow.Array:
    """Cast `values` losslessly to a type that Arrow's compute kernels support.

    An unknown time zone is replaced by UTC.
    """
    data_type = values.type
    if pa.types.is_timestamp(data_type) and data_type.tz:
        return values.view(pa.timestamp(data_type.unit, resolve_time_zone(data_type.tz) or "UTC"))
    return arrow.to_kernel_type(values) if pa.types.is_decimal(data_type) else values


def canonicalize_values(values: arrow.Array) -> arrow.Array:
    """Cast binary, string and null `values` to one string type, so chunks can be concatenated."""
    if is_binary_type(values.type):
        return arrow.make_string_array(map(_format_bytes, values.to_pylist()))
    if arrow.is_string_type(values.type) or pa.types.is_null(values.type):
        return arrow.cast(values, arrow.STRING_TYPE)
    return values


@frozen_dataclass
class ChunkedColumn:
    """A column stored as an array of values, and blocks of row codes that index into it."""

    values: arrow.Array
    blocks: list[CodeBlock]
    # Whether `values` may contain the same value for several blocks.
    may_have_duplicates: bool = True
    # Marks the floats that had lost precision. Set when they are cast to text, which hides that.
    precision_loss_mask: Mask | None = None

    @staticmethod
    def from_array(values: arrow.Array) -> ChunkedColumn:
        """Build a column by dictionary-encoding `values`."""
        codes, unique_values = dictionary_encode(values)
        return ChunkedColumn(
            canonicalize_values(unique_values),
            [(slice(None), downcast_codes(codes, len(unique_values)))],
        )

    @staticmethod
    def from_row_values(values: arrow.Array) -> ChunkedColumn:
        """Build a column without encoding, for `values` that are known to be mostly unique."""
        return ChunkedColumn(values, [(slice(None), range(len(values)))])

    @staticmethod
    def from_index_labels(labels: arrow.Array) -> ChunkedColumn:
        """Build a column from pandas index `labels`, which are usually unique."""
        return ChunkedColumn.from_row_values(canonicalize_values(arrow.dictionary_decode(labels)))

    @staticmethod
    def concat_columns(columns: Sequence[ChunkedColumn]) -> ChunkedColumn:
        """Concatenate the rows of `columns` in order."""
        blocks: list[CodeBlock] = []
        start = 0
        for column in columns:
            value_range = range(start, start := start + len(column.values))
            blocks += [
                (_shift_indices(value_indices, value_range), row_codes)
                for value_indices, row_codes in column.blocks
            ]
        concatenated = ChunkedColumn.from_chunks([column.values for column in columns], blocks)
        if all(column.precision_loss_mask is None for column in columns):
            return concatenated
        return replace(
            concatenated,
            precision_loss_mask=np.concatenate(
                [column._get_precision_loss_mask() for column in columns]
            ),
        )

    @staticmethod
    def from_chunks(chunks: Sequence[arrow.Array], blocks: list[CodeBlock]) -> ChunkedColumn:
        """Build a column whose `blocks` index into the concatenation of `chunks`."""
        values, precision_loss_mask = _concat_chunks(chunks), None
        if values.type == arrow.STRING_TYPE and any(
            pa.types.is_floating(chunk.type) for chunk in chunks
        ):
            precision_loss_mask = np.concatenate(list(map(get_precision_loss_mask, chunks)))
        return ChunkedColumn(values, blocks, precision_loss_mask=precision_loss_mask)

    @staticmethod
    def from_struct_fields(field_columns: Mapping[str, ChunkedColumn]) -> ChunkedColumn:
        """Build a struct column with one named field for each of `field_columns`."""
        columns = [column.deduplicate_values() for column in field_columns.values()]
        codes = [(column.compute_row_codes(), len(column.values)) for column in columns]
        struct_codes, struct_count = factorize(combine_codes(codes)[0])
        row_by_code = np.empty(struct_count, np.intp)
        row_by_code[struct_codes] = np.arange(len(struct_codes))
        fields = [
            arrow.take(column.values, field_codes[row_by_code])
            for column, (field_codes, _) in zip(columns, codes, strict=True)
        ]
        return ChunkedColumn(
            pa.StructArray.from_arrays(fields, list(field_columns)), [(slice(None), struct_codes)]
        )

    def compute_row_codes(self) -> Ints:
        """Return each row's index into `values`."""
        return self.decode_rows(downcast_codes(np.arange(len(self.values)), len(self.values)))

    def count_rows_per_value(self) -> Ints:
        """Return the number of rows that have each value."""
        counts, all_indices = np.zeros(len(self.values), np.int64), np.arange(len(self.values))
        for value_indices, row_codes in self.blocks:
            indices = all_indices[value_indices]
            if isinstance(row_codes, range) or len(indices) > len(row_codes):
                np.add.at(counts, _take_indices(indices, row_codes), 1)
            else:
                np.add.at(counts, indices, np.bincount(row_codes, minlength=len(indices)))
        return counts

    @property
    def row_count(self) -> int:
        return sum(len(row_codes) for _, row_codes in self.blocks)

    def deduplicate_values(self) -> ChunkedColumn:
        """Return an equal column in which values that recur across blocks are stored once."""
        if len(self.blocks) < 2 or not self.may_have_duplicates:
            return self
        codes, values = encode_large_array(self.values)
        return ChunkedColumn(
            values,
            [
                build_code_block(codes[value_indices], row_codes)
                for value_indices, row_codes in self.blocks
            ],
            False,
        )

    def decode_rows(self, lookup_table: NDArray[np.generic]) -> Ints:
        """Expand `lookup_table` from one element per value to one element per row."""
        return decode_blocks(self.blocks, lookup_table)

    def find_rows(self, value_mask: Mask) -> Ints:
        """Return the indices of the rows whose value is selected by `value_mask`."""
        return (
            np.flatnonzero(self.decode_rows(value_mask))
            if value_mask.any()
            else np.empty(0, np.intp)
        )

    def find_precision_loss_rows(self) -> Ints:
        """Return the indices of the rows whose value lost precision as a float."""
        return self.find_rows(self._get_precision_loss_mask())

    def _get_precision_loss_mask(self) -> Mask:
        return (
            get_precision_loss_mask(self.values)
            if self.precision_loss_mask is None
            else self.precision_loss_mask
        )

    def get_cell_text(self, row_index: int) -> str:
        """Return the value at `row_index` as text without surrounding whitespace."""
        for value_indices, row_codes in self.blocks:
            if row_index < len(row_codes):
                indices = (
                    range(len(self.values))[value_indices]
                    if isinstance(value_indices, slice)
                    else value_indices
                )
                return str(
                    arrow.trim_whitespace(self.values.slice(indices[row_codes[row_index]], 1))[
                        0
                    ].as_py()
                )
            row_index -= len(row_codes)
        raise IndexError(row_index)


def decode_blocks(blocks: Sequence[CodeBlock], lookup_table: NDArray[np.generic]) -> Ints:
    """Expand `lookup_table` from one element per value to one element per row of `blocks`."""
    starts = list(accumulate((len(row_codes) for _, row_codes in blocks), initial=0))
    decoded = np.empty(starts[-1], lookup_table.dtype)

    def decode_block(block_index: int) -> None:
        (value_indices, row_codes), output = (
            blocks[block_index],
            decoded[starts[block_index] : starts[block_index + 1]],
        )
        if isinstance(row_codes, range):
            output[:] = lookup_table[value_indices]
        else:
            # The default mode would fill a buffer first and then copy it.
            lookup_table[value_indices].take(row_codes, out=output, mode="clip")

    run_for_each_chunk(decode_block, range(len(blocks)), len(decoded))
    return decoded


def dictionary_encode(values: arrow.Array) -> tuple[Ints, arrow.Array]:
    """Return a code for each row, and the distinct values."""
    if not pa.types.is_dictionary(values.type):
        return arrow.dictionary_encode(arrow.to_kernel_type(values))
    # Drop the categories that no row uses.
    codes, used_indices = arrow.dictionary_encode(values.indices)
    return codes, arrow.call_kernel(
        "array_take", arrow.to_kernel_type(values.dictionary), used_indices
    )


def build_code_block(value_indices: Ints, row_codes: Ints | range) -> CodeBlock:
    """Return the smaller `CodeBlock` representation of `value_indices` and `row_codes`.

    `value_indices` is copied, because a view would prevent the indices of all other blocks from
    being freed.
    """
    if 2 * len(value_indices) > len(row_codes):
        return slice(None), arrow.copy_to_pool(_take_indices(value_indices, row_codes))
    return value_indices.copy(), row_codes


class ColumnBuilder:
    """Incremental builder of a `ChunkedColumn`, with memory proportional to its distinct values.

    Above a threshold, repetitive strings are moved to a `StringIndex`, and times are converted by
    `compactor`. `shared_index` is shared with other tables that are expected to have the same
    strings.
    """

    def __init__(
        self, compactor: TimeCompactor | None = None, shared_index: StringIndex | None = None
    ) -> None:
        self._compactor, self._is_compact = compactor, False
        self._chunks: list[arrow.Array] = []
        self._blocks: list[CodeBlock] = []
        self._value_count, self._compaction_threshold = 0, _MAX_UNCOMPACTED_VALUES
        self._shared_index = shared_index
        self._text_index: StringIndex | None = None

    def add_encoded_block(self, codes: Ints, values: arrow.Array) -> None:
        """Append a block of rows whose `codes` index into `values`."""
        values = canonicalize_values(values)
        has_identity_codes = len(values) == len(codes) and is_strictly_increasing(codes)
        row_codes = (
            range(len(codes))
            if has_identity_codes
            else arrow.copy_to_pool(downcast_codes(codes, len(values)))
        )
        if self._text_index and is_indexable(values):
            self._blocks.append(
                build_code_block(self._text_index.encode_strings(values), row_codes)
            )
            return
        self._flush_text_index()
        self._chunks.append(
            self._compactor(values) if self._compactor and self._is_compact else values
        )
        self._blocks.append((slice(self._value_count, self._value_count + len(values)), row_codes))
        self._value_count += len(values)
        if self._value_count > self._compaction_threshold:
            self._compaction_threshold = 2 * self._value_count
            self._compact_chunks()

    def add_array(self, values: arrow.Array) -> None:
        self.add_encoded_block(*dictionary_encode(values))

    def build_column(self) -> ChunkedColumn:
        """Return the finished column, and release the builder's chunks."""
        may_have_duplicates = self._text_index is None
        self._flush_text_index()
        chunks, self._chunks = self._chunks or [arrow.make_string_array([])], []
        column = replace(
            ChunkedColumn.from_chunks(chunks, self._blocks), may_have_duplicates=may_have_duplicates
        )
        if len(chunks) > 1 and len(column.values) > _MAX_UNCOMPACTED_VALUES:
            chunks.clear()
            arrow.release_memory()
        return column

    def _compact_chunks(self) -> None:
        """Move repetitive strings to an index, or else apply the time compactor."""
        chunks = self._chunks
        if all(map(is_indexable, chunks)) and (
            self._shared_index or _is_last_chunk_repetitive(chunks)
        ):
            self._text_index, self._chunks = self._shared_index or StringIndex(), []
            codes = np.concatenate([self._text_index.encode_strings(chunk) for chunk in chunks])
            self._blocks = [
                build_code_block(codes[value_indices], row_codes)
                for value_indices, row_codes in self._blocks
            ]
        elif self._compactor and not self._is_compact:
            self._chunks, self._is_compact = list(map(self._compactor, chunks)), True

    def _flush_text_index(self) -> None:
        """Replace the index with its strings as the first chunk, which keeps its codes valid."""
        if self._text_index:
            self._chunks, self._text_index = [self._text_index.get_categories()], None
            self._value_count = len(self._chunks[0])


def _format_bytes(value: bytes | None) -> str:
    """Decode `value` if it is printable UTF-8, or else format it as a UUID or as hexadecimal.

    Some writers store text as bytes.
    """
    if value is None:
        return ""
    text = value.decode(errors="surrogateescape")
    if text.isprintable():
        return text
    return str(UUID(bytes=value)) if len(value) == _UUID_BYTES else value.hex()


def _concat_chunks(chunks: Sequence[arrow.Array]) -> arrow.Array:
    """Concatenate `chunks`, casting them to text if their types differ between files."""
    data_types = {chunk.type for chunk in chunks if chunk.null_count < len(chunk)} or {
        chunks[0].type
    }
    if len(data_types) > 1:
        return arrow.concatenate([_cast_to_text(chunk) for chunk in chunks])
    (data_type,) = data_types
    return arrow.concatenate(
        [chunk if chunk.type == data_type else pa.nulls(len(chunk), data_type) for chunk in chunks]
    )


def _take_indices(value_indices: Ints, row_codes: Ints | range) -> Ints:
    return value_indices if isinstance(row_codes, range) else value_indices.take(row_codes)


def _shift_indices(value_indices: Ints | slice, value_range: range) -> Ints | slice:
    """Return `value_indices` adjusted for values that have moved to `value_range`."""
    if isinstance(value_indices, slice):
        return slice(value_range[value_indices].start, value_range[value_indices].stop)
    return value_indices.astype(np.intp) + value_range.start


def _cast_to_text(values: arrow.Array) -> arrow.Array:
    """Cast `values`, or each field of a struct array, to trimmed text."""
    if pa.types.is_struct(values.type):
        names = [field.name for field in values.type]
        return pa.StructArray.from_arrays(list(map(to_trimmed_text, values.flatten())), names)
    return to_trimmed_text(values)


def _is_last_chunk_repetitive(chunks: Sequence[arrow.Array]) -> bool:
    """Return whether over 25% of a sample of the last of `chunks` occurs in earlier ones.

    Indexing strings that rarely repeat would save no memory.
    """
    sample = chunks[-1][-_TEXT_SAMPLE_SIZE:]
    # The extra element absorbs index -1, which means that a string is not in the sample.
    is_repeated = np.zeros(len(sample) + 1, bool)
    for chunk in chunks[:-1]:
        is_repeated[arrow.find_indices(chunk, sample)] = True
        if 4 * np.count_nonzero(is_repeated[:-1]) > len(sample):
            return True
    return False
