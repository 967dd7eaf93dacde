"""Readers for NumPy arrays and SciPy sparse matrices, whose columns are `#1`, `#2` and so on."""

import math
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from foldseal import limits
from foldseal.columnar import arrow
from foldseal.columnar.arrays import make_chunk_slices
from foldseal.columnar.sparse import SparseMatrix
from foldseal.dataset.dataset import SourceLocation
from foldseal.errors import UsageError
from foldseal.files import make_unreadable_file_error
from foldseal.results.formatting import format_count, format_list
from foldseal.tables.io.column import TimeCompactors, normalize_type
from foldseal.tables.io.numpy_files import AnyArray, build_sparse_matrix
from foldseal.tables.io.table import Table, TableReader, validate_row_count


class DenseArrayReader(TableReader):
    """Reader for a NumPy array. Axis 0 indexes rows, and the other axes are flattened."""

    def __init__(self, array: AnyArray, name: str) -> None:
        if not array.ndim or 0 in array.shape[1:]:
            problem = f"{name} is a scalar or has no columns: its shape is {array.shape}."
            raise make_unreadable_file_error(
                name, problem, "Pass an array of shape (rows, columns)."
            )
        validate_row_count(len(array), name)
        self._array, field_names = array, array.dtype.names
        self.has_positional_names = not field_names
        dtypes = [array.dtype[field] for field in field_names] if field_names else [array.dtype]
        if any(dtype.kind in "cV" for dtype in dtypes) or (field_names and array.ndim > 1):
            problem = f"{name} has the unsupported dtype {array.dtype} with shape {array.shape}."
            raise make_unreadable_file_error(name, problem, "Store real numbers, text or dates.")
        # One name above the limit is enough for the base class to reject the array.
        column_count = min(math.prod(array.shape[1:]), limits.MAX_COLUMNS + 1)
        super().__init__(name, list(field_names or map(format_column_name, range(column_count))))

    def iter_batches(
        self, column_indices: Sequence[int], batch_size: int
    ) -> Iterator[list[arrow.Array]]:
        for rows in make_chunk_slices(len(self._array), batch_size):
            block = self._array[rows]
            if self.has_positional_names:
                # A `numpy.matrix` would keep two dimensions when a column is selected.
                block = np.asarray(block) if isinstance(block, np.matrix) else block
                block = block.reshape(len(block), -1)
                yield [convert_to_arrow(block[:, index]) for index in column_indices]
            else:
                yield [convert_to_arrow(block[self.column_names[i]]) for i in column_indices]


class SparseMatrixReader(TableReader):
    """Reader that has rows but no columns. The feature rules read `sparse_matrix` instead."""

    has_positional_names = True

    def __init__(self, matrix: SparseMatrix, name: str) -> None:
        validate_row_count(matrix.row_count, name)
        self.sparse_matrix: SparseMatrix = matrix
        super().__init__(name, [])

    def iter_batches(
        self, column_indices: Sequence[int], batch_size: int
    ) -> Iterator[list[arrow.Array]]:
        return iter(())

    def require_columns(self, names: Sequence[str], optional: Collection[str | None] = ()) -> None:
        column_count = self.sparse_matrix.column_count
        if missing := [name for name in names if not 0 <= parse_column_index(name) < column_count]:
            raise UsageError(
                f"{self.file_name} lacks the column {format_list(missing)}. It is a sparse matrix "
                f"with {format_count(column_count, 'column')}, named #1, #2 and so on."
            )

    def locate_columns(self, column_names: Sequence[str]) -> dict[str, int]:
        if column_names:
            raise UsageError(
                f"A column of a sparse matrix cannot have a role: {format_list(column_names)}. "
                "Pass labels as --train-labels and --test-labels."
            )
        return {}

    def _read_columns(
        self, column_indices: Mapping[str, int], time_compactors: TimeCompactors
    ) -> Table:
        return Table(SourceLocation(self.file_name), self.sparse_matrix.row_count, {})


def format_column_name(column_index: int) -> str:
    return f"#{column_index + 1}"


def parse_column_index(name: str) -> int:
    """Return the index of a column `name` such as `#3`, or -1 for any other name."""
    return int(name[1:]) - 1 if re.fullmatch("#[0-9]{1,18}", name) else -1


def open_array(array: Any, name: str) -> TableReader:
    """Return a reader for a NumPy array, a `SparseMatrix` or a SciPy sparse matrix."""
    if isinstance(array, np.ndarray):
        return DenseArrayReader(array, name)
    if not isinstance(array, SparseMatrix):
        try:
            cells = array.tocoo()
            array = build_sparse_matrix(tuple(cells.shape), cells.row, cells.col, cells.data)
        except ValueError as error:
            problem = f"{name} is not a valid sparse matrix: {error}."
            raise make_unreadable_file_error(name, problem, "Build the matrix again.") from None
    return SparseMatrixReader(array, name)


def convert_to_arrow(values: AnyArray) -> arrow.Array:
    """Return the one-dimensional `values` as an Arrow array. A masked item becomes null."""
    if isinstance(values, np.ma.MaskedArray):
        converted, is_valid = convert_to_arrow(values.data), ~np.ma.getmaskarray(values)
        indices = arrow.from_masked_numpy(np.arange(len(values)), is_valid, pa.int64())
        return arrow.call_kernel("array_take", converted, indices)
    if not values.dtype.isnative:
        values = values.astype(values.dtype.newbyteorder("="))
    match values.dtype.kind:
        case "b":
            return arrow.cast(arrow.from_numpy(values.astype(np.uint8)), pa.bool_())
        case "i" | "u":
            return arrow.from_numpy(values)
        case "f":
            floats = values if values.dtype == np.float32 else values.astype(np.float64)
            return arrow.replace_nan_with_null(arrow.from_numpy(floats))
        case "S":
            values = np.strings.decode(values, "utf-8", "backslashreplace")
    items = values if values.dtype.kind in "mM" else values.tolist()
    try:
        return normalize_type(pa.array(items, from_pandas=True))
    except pa.ArrowException, TypeError, OverflowError, UnicodeError:
        # The items have mixed types, or a time unit that Arrow lacks.
        texts = ("" if item is None else str(item) for item in items)
        return arrow.make_string_array(text.encode(errors="replace").decode() for text in texts)


def validate_array_sides(readers: Sequence[TableReader], role_columns: Collection[str]) -> None:
    """Raise `UsageError` unless the sides in `readers` can be matched column by column.

    A side may lack trailing `role_columns`, such as the label.
    """
    first_reader, *other_readers = readers
    for reader in other_readers:
        first, second = first_reader.sparse_matrix, reader.sparse_matrix
        names = f"{first_reader.file_name} and {reader.file_name}"
        if (first is None) != (second is None):
            raise UsageError(f"Only one of {names} is sparse. Pass every side as a sparse matrix.")
        if first and second:
            counts = first.column_count, second.column_count
        elif first_reader.has_positional_names or reader.has_positional_names:
            first_names, second_names = (
                set(side.column_names).difference(role_columns) for side in (first_reader, reader)
            )
            counts = len(first_names), len(second_names)
            if first_names != second_names and counts[0] == counts[1]:
                raise UsageError(
                    f"Only one of {names} has column names. Pass every side as an array, or "
                    "every side as a table."
                )
        else:
            continue
        if counts[0] != counts[1]:
            raise UsageError(
                f"{names} have {counts[0]:,} and {counts[1]:,} feature columns. Arrays are "
                "matched by column index, so every side must have the same columns."
            )
