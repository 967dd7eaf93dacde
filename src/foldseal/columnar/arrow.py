"""Wrappers for Arrow arrays and compute kernels that do not import pandas.

`pa.array`, `pa.scalar` and `to_numpy` import pandas, which would double the time of a small run.
"""

import math
from collections.abc import Iterable, Sequence
from itertools import accumulate
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import DTypeLike, NDArray

from foldseal.columnar.arrays import Ints, Mask, indices_to_mask

type Array = pa.Array
STRING_TYPE = pa.large_string()
_RELEASE_THRESHOLD_BYTES = 64 << 20


def call_kernel(name: str, *arguments: Array, options: pc.FunctionOptions | None = None) -> Array:
    """Call the Arrow compute function `name` with `arguments`."""
    return pc.call_function(name, list(arguments), options)


def from_numpy(values: NDArray[np.generic]) -> Array:
    """Return an Arrow array of `values`, without a copy if they are contiguous."""
    buffers = [None, pa.py_buffer(np.ascontiguousarray(values))]
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), buffers)


def from_masked_numpy(values: NDArray[np.generic], is_valid: Mask, dtype: pa.DataType) -> Array:
    """Return `values` as an array of `dtype`, with a null wherever `is_valid` is false."""
    validity_bitmap = pa.py_buffer(np.packbits(is_valid, bitorder="little"))
    return pa.Array.from_buffers(dtype, len(values), [validity_bitmap, pa.py_buffer(values)])


def to_numpy(values: Array, dtype: DTypeLike) -> NDArray[Any]:
    """Return `values` as a NumPy array of `dtype`. The value of a null is undefined."""
    if not len(values):
        return np.empty(0, dtype)
    values = cast(values, pa.from_numpy_dtype(dtype))
    return np.frombuffer(values.buffers()[1], dtype, values.offset + len(values))[values.offset :]


def allocate_array(shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
    """Allocate an uninitialized array in Arrow's memory pool.

    The pool can release memory to the operating system, whereas the C heap would stay fragmented.
    """
    byte_count = math.prod(shape) * np.dtype(dtype).itemsize
    return np.frombuffer(pa.allocate_buffer(byte_count), dtype).reshape(shape)


def copy_to_pool(values: Ints) -> Ints:
    """Return a copy of `values` in Arrow's memory pool."""
    copy = allocate_array(values.shape, values.dtype)
    copy[:] = values
    return copy


def release_memory() -> None:
    """Release the unused memory of Arrow's pool, if its peak exceeded the threshold.

    Below the threshold, the next allocation would only request the same pages again.
    """
    if (pool := pa.default_memory_pool()).max_memory() > _RELEASE_THRESHOLD_BYTES:
        pool.release_unused()


def to_mask(flags: Array) -> Mask:
    """Return the boolean array `flags` as a NumPy mask. The value of a null is undefined."""
    if not len(flags):
        return np.empty(0, bool)
    bits = np.frombuffer(flags.buffers()[1], np.uint8)
    unpacked = np.unpackbits(bits, count=flags.offset + len(flags), bitorder="little")
    return unpacked[flags.offset :].view(bool)


def make_string_array(values: Iterable[str]) -> Array:
    """Return `values` as an array of `STRING_TYPE`."""
    encoded = [value.encode() for value in values]
    offsets = np.fromiter(accumulate(map(len, encoded), initial=0), np.int64)
    return from_bytes(b"".join(encoded), offsets)


def from_bytes(content: bytes | NDArray[np.generic], offsets: Ints) -> Array:
    """Return a string array over the buffer `content`, split at `offsets`, without a copy."""
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(content)]
    return pa.Array.from_buffers(STRING_TYPE, len(offsets) - 1, buffers)


def is_utf8(data: bytes) -> bool:
    """Return whether `data` is valid UTF-8. Unlike `bytes.decode`, this releases the GIL."""
    try:
        from_bytes(data, np.array([0, len(data)], np.int64)).validate(full=True)
    except pa.ArrowInvalid:
        return False
    return True


def are_bytes_equal(first: memoryview, second: memoryview) -> bool:
    """Return `first == second`, which Python would evaluate one byte at a time."""
    return bool(pa.py_buffer(first).equals(pa.py_buffer(second)))


def get_offsets(values: Array) -> Ints:
    """Return the start byte offset of each string in `values`, followed by the end offset."""
    offsets = np.frombuffer(values.buffers()[1], np.int64, values.offset + len(values) + 1)
    return offsets[values.offset :]


def get_string_bytes(values: Array) -> memoryview:
    """Return the concatenated bytes of the strings in `values`, without a copy."""
    if not len(values):
        return memoryview(b"")
    offsets = get_offsets(values)
    return memoryview(values.buffers()[2] or b"").cast("B")[offsets[0] : offsets[-1]]


def cast(values: Array, dtype: pa.DataType) -> Array:
    """Return `values` converted to `dtype`."""
    return (
        values
        if values.type == dtype
        else call_kernel("cast", values, options=pc.CastOptions(dtype))
    )


def make_null_array(length: int) -> Array:
    return pa.nulls(length, STRING_TYPE)


def is_date_or_timestamp(dtype: pa.DataType) -> bool:
    return bool(pa.types.is_date(dtype) or pa.types.is_timestamp(dtype))


def is_string_type(dtype: pa.DataType) -> bool:
    return dtype in (pa.string(), STRING_TYPE, pa.string_view())


def is_valid(values: Array) -> Mask:
    return to_mask(call_kernel("is_valid", values))


def to_kernel_type(values: Array) -> Array:
    """Cast `values` from a view or narrow numeric type to one that Arrow's kernels support."""
    if pa.types.is_decimal32(values.type) or pa.types.is_decimal64(values.type):
        return cast(values, pa.decimal128(values.type.precision, values.type.scale))
    wider_types = {
        pa.string_view(): STRING_TYPE,
        pa.binary_view(): pa.large_binary(),
        pa.float16(): pa.float32(),
    }
    return cast(values, wider_types.get(values.type, values.type))


def dictionary_decode(values: Array) -> Array:
    """Return `values` without dictionary encoding, and with strings as `STRING_TYPE`."""
    if pa.types.is_dictionary(values.type):
        values = call_kernel("array_take", to_kernel_type(values.dictionary), values.indices)
    return cast(values, STRING_TYPE) if is_string_type(values.type) else to_kernel_type(values)


def replace_nan_with_null(floats: Array) -> Array:
    """Return `floats` with each NaN replaced by null.

    pandas writes a missing number as null, whereas other libraries write NaN.
    """
    return call_kernel(
        "if_else", call_kernel("is_nan", floats), pa.nulls(1, floats.type)[0], floats
    )


def to_strings(values: Array) -> Array:
    """Return `values` as strings, with the empty string for a null."""
    values = cast(values, STRING_TYPE)
    return (
        call_kernel("coalesce", values, make_string_array([""])[0]) if values.null_count else values
    )


def format_positional_numbers(numbers: Array) -> Array:
    """Return `numbers` as strings without an exponent."""
    floats = to_numpy(numbers, np.float64)
    return make_string_array(np.format_float_positional(number, trim="-") for number in floats)


def trim_whitespace(values: Array) -> Array:
    return call_kernel("utf8_trim_whitespace", to_strings(values))


def find_empty_strings(values: Array) -> Mask:
    """Return a mask of the empty strings in `values`."""
    return np.diff(get_offsets(values)) == 0 if len(values) else np.empty(0, bool)


def take(values: Array, indices: Ints) -> Array:
    return call_kernel("array_take", values, from_numpy(indices))


def filter_by_mask(values: Array, mask: Mask) -> Array:
    return values if mask.all() else take(values, np.flatnonzero(mask))


def concatenate(arrays: Sequence[Array]) -> Array:
    return pa.concat_arrays(arrays) if len(arrays) != 1 else arrays[0]


def dictionary_encode(values: Array) -> tuple[Ints, Array]:
    """Return a code for each of `values`, and the distinct values. Null has its own code."""
    encoded = call_kernel("dictionary_encode", values, options=pc.DictionaryEncodeOptions("encode"))
    return to_numpy(encoded.indices, np.int32), encoded.dictionary


def find_indices(values: Array, value_set: Array) -> Ints:
    """Return the index of each of `values` in `value_set`, or -1 if it is absent."""
    indices = call_kernel("index_in", values, options=pc.SetLookupOptions(value_set))
    return np.where(is_valid(indices), to_numpy(indices, np.int32), -1)


def argsort(values: Array) -> Ints:
    return to_numpy(call_kernel("array_sort_indices", values), np.int64)


def match_regex(values: Array, pattern: str) -> Mask:
    """Return a mask of the `values` that match `pattern` in full."""
    options = pc.MatchSubstringOptions(f"^(?:{pattern})$")
    return to_mask(call_kernel("match_substring_regex", values, options=options))


def match_any_byte(values: Array, characters: bytes) -> Mask:
    """Return a mask of the `values` that contain any of `characters`.

    This is much faster than a regular expression.
    """
    is_requested = indices_to_mask(np.frombuffer(characters, np.uint8), 256)
    byte_indices = np.flatnonzero(is_requested[np.frombuffer(get_string_bytes(values), np.uint8)])
    offsets = get_offsets(values)
    return indices_to_mask(
        np.searchsorted(offsets, byte_indices + offsets[0], side="right") - 1, len(values)
    )


def replace_substring(values: Array, old: str, new: str) -> Array:
    return call_kernel("replace_substring", values, options=pc.ReplaceSubstringOptions(old, new))


def replace_regex(values: Array, pattern: str, replacement: str) -> Array:
    options = pc.ReplaceSubstringOptions(pattern, replacement)
    return call_kernel("replace_substring_regex", values, options=options)


def normalize_visible_text(values: Array) -> Array:
    """Return `values` in NFD, with whitespace as spaces and without invisible characters."""
    values = replace_regex(replace_regex(values, r"[\pZ\s]", " "), r"[\p{Cc}\p{Cf}]", "")
    return call_kernel("utf8_normalize", values, options=pc.Utf8NormalizeOptions("NFD"))


def replace_with_mask(values: Array, mask: Mask, replacements: Array) -> Array:
    """Return `values` with the items at `mask` replaced by `replacements`, in order."""
    if not len(replacements):
        return values
    indices = np.arange(len(values))
    indices[mask] = len(values) + np.arange(len(replacements))
    return take(concatenate([values, replacements]), indices)


def wrap_strings(prefix: str, values: Array, suffix: str) -> Array:
    """Return each of `values` between `prefix` and `suffix`."""
    prefix_scalar, suffix_scalar, separator = make_string_array([prefix, suffix, ""])
    return call_kernel("binary_join_element_wise", prefix_scalar, values, suffix_scalar, separator)


def concat_strings(first: Array, separator: str, second: Array) -> Array:
    """Join `first` and `second` element-wise with `separator`."""
    return call_kernel("binary_join_element_wise", first, second, make_string_array([separator])[0])


class RowRenderer:
    """Renderer of text rows, whose fields are looked up by code in preformatted `fragments`."""

    def __init__(self, fragments: Sequence[Array]) -> None:
        self._fragments = concatenate(fragments)
        self._column_offsets = list(accumulate(map(len, fragments), initial=0))

    def compute_row_offsets(self, codes: Sequence[Ints]) -> Ints:
        """Return the start byte offset of each row in `codes`, followed by the end offset."""
        offsets, lengths = get_offsets(self._fragments), np.zeros(len(codes[0]) + 1, np.int64)
        for start, column_codes in zip(self._column_offsets, codes, strict=False):
            lengths[1:] += offsets[start + 1 :][column_codes] - offsets[start:][column_codes]
        return np.cumsum(lengths)

    def __call__(self, codes: Sequence[Ints]) -> memoryview:
        """Return the rendered bytes of the rows in `codes`, which has one array per column."""
        fragment_indices = np.empty((len(codes[0]), len(codes)), np.uint32)
        for column_index, column_codes in enumerate(codes):
            np.add(
                column_codes,
                self._column_offsets[column_index],
                out=fragment_indices[:, column_index],
                dtype=np.uint32,
            )
        return get_string_bytes(take(self._fragments, fragment_indices.ravel()))
