"""Loading of `.npy` and `.npz` files, including those of `scipy.sparse.save_npz`.

Nothing is unpickled, and the size that a header declares is validated before it is allocated.
"""

import math
import os
import tokenize
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from foldseal.columnar.arrays import Ints
from foldseal.columnar.sparse import SparseMatrix
from foldseal.files import make_unreadable_file_error, open_regular_file
from foldseal.results.formatting import format_list

type AnyArray = NDArray[Any]

# What NumPy's header parser, `zipfile` and the sparse decoders raise for malformed content.
_MALFORMED_CONTENT_ERRORS = (
    ValueError,
    TypeError,
    LookupError,
    OverflowError,
    EOFError,
    OSError,
    RuntimeError,
    SyntaxError,
    tokenize.TokenError,
    zipfile.BadZipFile,
    zlib.error,
)


def load_numpy_file(path: Path, name: str) -> AnyArray | SparseMatrix:
    """Return the array or sparse matrix in `path`, or raise `FindingError` for `name`."""
    with open_regular_file(path, name) as stream:
        try:
            if stream.peek(2).startswith(b"PK"):
                return _read_archive(stream, name)
            return _read_array(stream, os.fstat(stream.fileno()).st_size, name)
        except MemoryError:
            problem, remediation = f"{name} does not fit in memory.", "Save it as Parquet."
        except _MALFORMED_CONTENT_ERRORS:
            # NumPy's message is omitted, because it may quote the content.
            problem = f"{name} is not a valid NumPy file, or is truncated."
            remediation = "Save it again with `numpy.save` or `scipy.sparse.save_npz`."
    raise make_unreadable_file_error(name, problem, remediation)


def build_sparse_matrix(
    shape: tuple[int, ...], row_indices: Ints, column_indices: Ints, values: AnyArray
) -> SparseMatrix:
    """Return a sparse matrix of `shape` with `values` at the given coordinates.

    The coordinates are `row_indices` and `column_indices`. Raise `ValueError` if the arguments are
    inconsistent.
    """
    if len(shape) != 2 or min(shape) < 0:
        raise ValueError(f"its shape is {shape}, not (row count, column count)")
    if values.dtype.kind not in "biuf":
        raise ValueError(f"its dtype is {values.dtype}, not a real number type")
    for indices, length in zip((row_indices, column_indices), shape, strict=True):
        if indices.dtype.kind not in "iu" or indices.shape != (values.size,) or values.ndim != 1:
            raise ValueError("it does not have one integer index for each value")
        if len(indices) and not 0 <= indices.min() <= indices.max() < length:
            raise ValueError(f"an index is outside its shape {shape}")
    return SparseMatrix.from_cells((shape[0], shape[1]), row_indices, column_indices, values)


def _read_array(stream: IO[bytes], byte_count: int, name: str) -> AnyArray:
    """Read the `.npy` content of `stream`, which has `byte_count` bytes."""
    read_header = (
        np.lib.format.read_array_header_1_0
        if np.lib.format.read_magic(stream) == (1, 0)
        else np.lib.format.read_array_header_2_0
    )
    shape, _, dtype = read_header(stream)
    if dtype.hasobject:
        raise make_unreadable_file_error(
            name,
            f"{name} contains pickled Python objects, which are never loaded, because unpickling "
            "can execute code.",
            "Save the array after `astype(float)` or `astype(str)`, and a sparse matrix with "
            "`scipy.sparse.save_npz`.",
        )
    if math.prod(shape) * dtype.itemsize != byte_count - stream.tell():
        raise ValueError("the header's shape does not match the file size")
    stream.seek(0)
    return np.lib.format.read_array(stream, allow_pickle=False)


def _read_archive(stream: IO[bytes], name: str) -> AnyArray | SparseMatrix:
    """Read the only array, or the sparse matrix, in the `.npz` content of `stream`."""
    with zipfile.ZipFile(stream) as archive:
        members = {member.filename.removesuffix(".npy"): member for member in archive.infolist()}
        is_sparse = {"format", "shape", "data"} <= members.keys()
        if not is_sparse and len(members) != 1:
            raise make_unreadable_file_error(
                name,
                f"{name} must contain one array, but has {format_list(members) or 'none'}.",
                "Save each side's features and labels in separate files.",
            )
        arrays = {}
        for key, member in members.items():
            with archive.open(member) as member_stream:
                arrays[key] = _read_array(member_stream, member.file_size, name)
    return _decode_sparse_matrix(arrays) if is_sparse else next(iter(arrays.values()))


def _decode_sparse_matrix(arrays: Mapping[str, AnyArray]) -> SparseMatrix:
    """Return the matrix that `scipy.sparse.save_npz` stored as `arrays`."""
    shape, values = tuple(map(int, arrays["shape"])), arrays["data"]
    match arrays["format"].astype(str).item():
        case "coo":
            rows, columns = (
                arrays["coords"] if "coords" in arrays else (arrays["row"], arrays["col"])
            )
        case "csr":
            rows, columns = _expand_offsets(arrays["indptr"], len(values)), arrays["indices"]
        case "csc":
            rows, columns = arrays["indices"], _expand_offsets(arrays["indptr"], len(values))
        case "bsr":
            blocks, rows, columns = np.nonzero(values)
            block_rows = _expand_offsets(arrays["indptr"], len(values)).take(blocks)
            block_columns = arrays["indices"].astype(np.int64).take(blocks)
            rows = rows + block_rows * values.shape[1]
            columns = columns + block_columns * values.shape[2]
            values = values[values != 0]
        case "dia":
            diagonals, columns = np.nonzero(values)
            rows = columns - arrays["offsets"].take(diagonals)
            # A diagonal is padded beyond the matrix.
            is_inside = (rows >= 0) & (rows < shape[0]) & (columns < shape[1])
            rows, columns = rows[is_inside], columns[is_inside]
            values = values[values != 0].compress(is_inside)
        case _:
            raise ValueError("unknown sparse format")
    return build_sparse_matrix(shape, rows, columns, values)


def _expand_offsets(offsets: Ints, item_count: int) -> Ints:
    """Expand `offsets`, a SciPy `indptr` array, to `item_count` row or column indices."""
    lengths = np.diff(offsets)
    if offsets[0] != 0 or offsets[-1] != item_count or (offsets[1:] < offsets[:-1]).any():
        raise ValueError("indptr does not cover the values")
    return np.repeat(np.arange(len(lengths)), lengths)
