"""Logging of frames, arrays, sparse matrices and lists as matrices of float64 columns."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from .estimators import list_base_packages
from .log import EventLog

SAMPLE_ROW_COUNT = 256
# Row hashes cover every column. The values of a larger matrix are kept for its densest columns.
_MAX_STORED_CELLS, _MIN_STORED_COLUMNS = 1 << 22, 64
# Past this size of the log, a matrix keeps only this many columns.
_MAX_LOG_BYTES, _REDUCED_COLUMN_COUNT = 4 << 30, 4
_BLOCK_CELLS = 1 << 18
# The density of a column is estimated from this many leading rows.
_DENSITY_ROW_COUNT = 4096
_TABLE_PACKAGES = frozenset({"numpy", "pandas", "polars", "pyarrow", "scipy"})


def get_sample_rows(row_count: int) -> Any:
    """Return up to `SAMPLE_ROW_COUNT` evenly spaced row indices."""
    sample_size = min(row_count, SAMPLE_ROW_COUNT)
    return np.arange(sample_size) * row_count // sample_size


class MatrixWriter:
    """A writer that logs each distinct matrix once."""

    def __init__(self, log: EventLog) -> None:
        self._log = log
        self._references: dict[str, tuple[str, int]] = {}
        self._written_ids: set[str] = set()

    def write_matrix(self, data: Any) -> str | None:
        """Log `data` and return its id, or None if it is not a non-empty table or vector."""
        with np.errstate(all="ignore"):
            columns = _read_columns(data)
            if columns is None or not columns.row_count or not columns.column_count:
                return None
            hashes = columns.hash_rows()
            content_id, row_labels = _compute_digest(hashes), _get_row_labels(data)
            label_reference = None if row_labels is None else self.write_integers(row_labels)
            matrix_id = _compute_digest(repr((content_id, columns.names, label_reference)).encode())
            if content_id not in self._written_ids:
                self._write_content(content_id, columns, hashes)
        if matrix_id not in self._written_ids:
            self._log.write_event(
                "matrix",
                id=matrix_id,
                content=content_id,
                names=columns.names,
                row_labels=label_reference,
            )
            self._written_ids.add(matrix_id)
        return matrix_id

    def write_subset(self, matrix_id: str, rows: Any) -> str:
        """Log the `rows` of a logged matrix, and return their id."""
        reference = self.write_integers(rows)
        subset_id = _compute_digest(repr((matrix_id, reference)).encode())
        self._log.write_event("subset", id=subset_id, parent=matrix_id, rows=reference)
        return subset_id

    def write_integers(self, values: Any) -> tuple[str, int, int]:
        """Log `values` as int64, and return their file stem, offset and count."""
        integers = np.ascontiguousarray(values, np.int64)
        if (digest := _compute_digest(integers)) not in self._references:
            self._references[digest] = self._log.write_arrays([integers])
        return *self._references[digest], len(integers)

    def write_fold(self, fit_rows: Any, scored_rows: Any, row_count: int) -> list[object]:
        """Log a fold's indices or masks. The fit side is None if it is all other rows."""
        all_rows = np.arange(row_count)
        fit_rows, scored_rows = (all_rows[np.asarray(rows)] for rows in (fit_rows, scored_rows))
        is_complement = np.array_equal(fit_rows, np.delete(all_rows, scored_rows))
        return [
            None if is_complement else self.write_integers(fit_rows),
            self.write_integers(scored_rows),
        ]

    def _write_content(self, content_id: str, columns: _Columns, hashes: Any) -> None:
        """Log the row `hashes`, then the stored columns, then a sample of their rows."""
        is_reduced = self._log.array_byte_count > _MAX_LOG_BYTES
        indices = columns.select_columns(_REDUCED_COLUMN_COUNT if is_reduced else None)
        sample_rows = get_sample_rows(columns.row_count)

        def iter_arrays() -> Iterator[Any]:
            yield hashes
            samples = []
            for block in columns.iter_blocks(indices):
                samples.append(np.ascontiguousarray(block[:, sample_rows]))
                yield block
            yield from samples

        self._log.write_event(
            "content",
            id=content_id,
            arrays=self._log.write_arrays(iter_arrays()),
            row_count=columns.row_count,
            column_count=columns.column_count,
            column_indices=indices,
            texts=[columns.texts.get(index) for index in indices] if columns.texts else None,
            is_reduced=is_reduced and len(indices) < columns.column_count,
        )
        self._written_ids.add(content_id)


class _Columns:
    """Dense columns. A column in `texts` is read as indices into its distinct strings."""

    def __init__(
        self,
        shape: tuple[int, int],
        read_columns: Callable[[list[int]], Any],
        names: list[str] | None = None,
    ) -> None:
        self.row_count, self.column_count = shape
        self.names, self._read_columns = names, read_columns
        self.texts: dict[int, list[str]] = {}
        self._nonzero_counts = np.zeros(self.column_count, np.int64)
        self._max_column_count = max(_MAX_STORED_CELLS // max(shape[0], 1), _MIN_STORED_COLUMNS)

    @classmethod
    def from_vectors(cls, vectors: Sequence[Any], names: list[str] | None = None) -> _Columns:
        """Return the columns of `vectors`, which may have any types."""
        codes: dict[int, Any] = {}

        def read_column(index: int) -> Any:
            if index in codes:
                return codes[index]
            values = np.asarray(vectors[index])
            if values.dtype.kind in "mM":
                return np.where(np.isnat(values), np.nan, values.astype(np.int64))
            if values.dtype.kind in "biufc" and values.ndim == 1:
                return values.real
            columns.texts[index], codes[index] = _factorize_texts(values)
            return codes[index]

        shape = len(vectors[0]) if len(vectors) else 0, len(vectors)
        columns = cls(shape, lambda indices: list(map(read_column, indices)), names)
        return columns

    def iter_blocks(self, indices: list[int]) -> Iterator[Any]:
        """Yield the columns at `indices` as new float64 arrays of shape (columns, rows)."""
        block_size = max(_BLOCK_CELLS // self.row_count, 1)
        for start in range(0, len(indices), block_size):
            block = self._read_columns(indices[start : start + block_size])
            yield np.array(block, np.float64, order="C")

    def hash_rows(self) -> Any:
        """Return a hash of each row, which is the same for a sparse and a dense matrix."""
        hashes, start = np.zeros(self.row_count, np.uint64), 0
        multipliers = _build_multipliers(self.column_count)
        for block in self.iter_blocks(list(range(self.column_count))):
            stop = start + len(block)
            for index in self.texts.keys() & range(start, stop):
                tokens = np.array(list(map(_convert_text, self.texts[index])))
                block[index - start] = tokens[block[index - start].astype(np.intp)]
            if self.column_count > _REDUCED_COLUMN_COUNT:
                self._nonzero_counts[start:stop] = (block[:, :_DENSITY_ROW_COUNT] != 0).sum(axis=1)
            words = _mix_bits(block)
            words *= multipliers[start:stop, None]
            hashes += words[0] if len(words) == 1 else words.sum(axis=0)
            start = stop
        return hashes

    def select_columns(self, max_count: int | None) -> list[int]:
        """Return the indices of the columns to store. Call `hash_rows` first."""
        order = np.argsort(-self._nonzero_counts, kind="stable")
        return sorted(order[: max_count or self._max_column_count].tolist())


class _SparseColumns(_Columns):
    """The columns of a SciPy sparse matrix."""

    def __init__(self, matrix: Any) -> None:
        self._matrix = matrix = matrix.tocsr()
        super().__init__(matrix.shape, lambda indices: matrix[:, indices].toarray().T)
        self._max_column_count = _MIN_STORED_COLUMNS

    def hash_rows(self) -> Any:
        matrix = self._matrix
        self._nonzero_counts = np.bincount(matrix.indices, minlength=self.column_count)
        words = _mix_bits(matrix.data.astype(np.float64))
        words *= _build_multipliers(self.column_count)[matrix.indices]
        sums = np.zeros(len(words) + 1, np.uint64)
        np.cumsum(words, out=sums[1:])
        return np.diff(sums[matrix.indptr])


def _read_columns(data: Any) -> _Columns | None:
    """Return the columns of `data`, without consuming an iterator or running a lazy query."""
    packages = set(list_base_packages(data))
    if isinstance(data, list | tuple | range):
        data = np.array(data, object)
    elif not packages & _TABLE_PACKAGES or not getattr(data, "shape", getattr(data, "type", None)):
        return None
    elif hasattr(data, "tocsr"):
        return _SparseColumns(data) if len(data.shape) == 2 else None
    elif "pandas" in packages and data.ndim == 2:
        names, dtypes = list(map(str, data.columns)), set(data.dtypes)
        if len(dtypes) > 1 or getattr(next(iter(dtypes), None), "kind", "O") not in "biuf":
            return _Columns.from_vectors([column for _, column in data.items()], names)
        return _read_array(data.to_numpy(), names)
    elif hasattr(data, "get_columns"):
        return _Columns.from_vectors(data.get_columns(), data.columns)
    elif hasattr(data, "column_names"):
        return _Columns.from_vectors(data.columns, data.column_names)
    name = getattr(data, "name", None)
    return _read_array(np.asarray(data), None if name is None else [str(name)])


def _read_array(array: Any, names: list[str] | None) -> _Columns | None:
    """Return the columns of `array`, whose first axis is its rows."""
    if not array.ndim or not array.size:
        return None
    if array.dtype.names:
        return _Columns.from_vectors([array[name] for name in array.dtype.names], None)
    columns = array.reshape(len(array), -1).T
    if array.dtype.kind not in "biuf":
        return _Columns.from_vectors(columns, names)

    def read_columns(indices: list[int]) -> Any:
        is_range = indices[-1] - indices[0] == len(indices) - 1
        return columns[indices[0] : indices[-1] + 1] if is_range else columns[indices]

    return _Columns(columns.T.shape, read_columns, names)


def _get_row_labels(data: Any) -> Any:
    """Return the pandas index of `data`, or the row addresses of a NumPy view, or None."""
    if isinstance(data, np.ndarray):
        is_slice = isinstance(data.base, np.ndarray) and data.base.size > data.size
        return data.ctypes.data + np.arange(len(data)) * data.strides[0] if is_slice else None
    if not hasattr(data, "iloc"):
        return None
    if data.index.dtype.kind in "iu" and not data.index.hasnans:
        return data.index.to_numpy()
    from pandas.util import hash_pandas_object

    return hash_pandas_object(data.index).to_numpy().view(np.int64)


def _factorize_texts(values: Any) -> tuple[list[str], Any]:
    """Return the distinct strings of `values`, and the index of each value among them."""
    texts = list(map(str, values.tolist()))
    indices = {text: index for index, text in enumerate(dict.fromkeys(texts))}
    distinct_texts = [text.encode(errors="backslashreplace").decode() for text in indices]
    return distinct_texts, np.fromiter(map(indices.__getitem__, texts), np.int32, len(texts))


def _convert_text(text: str) -> float:
    """Return the number that `text` represents, else a hash of it."""
    try:
        return float(text)
    except ValueError:
        return float(int.from_bytes(hashlib.sha256(text.encode()).digest()[:6]))


def _mix_bits(values: Any) -> Any:
    """Return the bits of the float64 `values`, mixed in place. Both zeros map to 0."""
    values += 0.0
    words = values.view(np.uint64)
    words ^= words >> np.uint64(32)
    words *= np.uint64(0xD6E8FEB86659FD93)
    words ^= words >> np.uint64(32)
    return words


def _build_multipliers(column_count: int) -> Any:
    """Return a fixed odd pseudo-random integer for each column, without a random generator."""
    return _mix_bits(np.sqrt(np.arange(column_count) + 0.1)) | np.uint64(1)


def _compute_digest(data: Any) -> str:
    return hashlib.sha256(data).hexdigest()[:24]
