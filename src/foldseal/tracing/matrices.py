"""The matrices of an event log, and views of their rows."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from foldseal.columnar import arrow
from foldseal.columnar.arrays import Floats, Ints, Mask, unique
from foldseal.features.encoding import UInt64Array, encode_features, get_number_mask
from foldseal.frozen_dataclass import identity_dataclass
from foldseal.tracing.recorder.matrices import SAMPLE_ROW_COUNT, get_sample_rows

# The path, byte offset and item count of an array in the log.
type ArrayReference = tuple[Path, int, int]

_ITEM_BYTES = 8
# The distinct values of a longer column are not cached.
_MAX_CACHED_ROWS = 50_000
# The mantissa bits that float64 has beyond float32.
_EXTRA_BITS = np.uint64(29)
# A vector whose direction changes this often does not recur by chance.
_MIN_DIRECTION_CHANGES = 12
_MIN_DISTINCT_COUNT = 3


def round_values(values: Floats) -> UInt64Array:
    """Return a code for each of `values` that does not change in a cast to float32."""
    bits = np.where(np.isnan(values), np.nan, values + 0.0).view(np.uint64)
    return (bits + (np.uint64(1) << (_EXTRA_BITS - np.uint64(1)))) >> _EXTRA_BITS


def is_irregular(values: Floats) -> bool:
    """Return whether the order of `values` identifies their rows, unlike a sorted column's."""
    is_rising = values[1:] > values[:-1]
    changes = np.count_nonzero(is_rising[1:] != is_rising[:-1])
    return bool(changes >= _MIN_DIRECTION_CHANGES)


def is_monotonic(source: Floats, values: Floats, *, is_ordered: bool = True) -> bool:
    """Return whether `values` are a function of `source`, and non-decreasing if `is_ordered`."""
    order = np.argsort(source, kind="stable")
    source, values = source[order], values[order]
    is_valid_step = (values[1:] >= values[:-1]) | (not is_ordered)
    return bool(np.where(source[1:] == source[:-1], values[1:] == values[:-1], is_valid_step).all())


def identifies_rows(values: Floats) -> bool:
    """Return whether two vectors are unlikely to both equal `values`, unless of the same rows."""
    return is_irregular(values) or len(unique(values)) > max(len(values) // 2, _MIN_DISTINCT_COUNT)


def get_fraction_mask(values: Floats) -> Mask:
    """Return the mask of numbers in `values` that are not integers or their midpoints."""
    return np.asarray(get_number_mask(values) & (values * 2 != np.rint(values * 2)))


def read_array(path: Path, offset: int, count: int, dtype: type[np.generic]) -> NDArray[Any]:
    return np.fromfile(path, dtype, count, offset=offset)


@dataclass(eq=False)
class MatrixContent:
    """The values of a matrix. A column is identified by its index in the program's matrix."""

    # The number of events before the matrix first occurred.
    first_index: int
    row_count: int
    column_count: int
    # The stored columns, which are a subset in a large or sparse matrix.
    columns: list[int]
    path: Path
    offset: int
    # For each stored column of text, the strings that its values index.
    texts: Sequence[list[str] | None] | None = None
    _distinct_codes: dict[int, UInt64Array] = field(default_factory=dict)

    def read_hashes(self) -> UInt64Array:
        """Return the hash of each row over all columns."""
        return read_array(self.path, self.offset, self.row_count, np.uint64)

    def read_column(self, column: int) -> Floats:
        """Return `column` in the encoding of features."""
        position = self.positions[column]
        if self.row_count <= SAMPLE_ROW_COUNT:
            sample: Floats = self.sample[position]
            return sample
        offset = self.offset + (position + 1) * self.row_count * _ITEM_BYTES
        return self._encode_texts(
            position, read_array(self.path, offset, self.row_count, np.double)
        )

    def get_distinct_codes(self, column: int) -> UInt64Array:
        """Return the sorted distinct `round_values` of `column`."""
        if (codes := self._distinct_codes.get(column)) is None:
            codes = unique(round_values(self.read_column(column)))
            if self.row_count <= _MAX_CACHED_ROWS:
                self._distinct_codes[column] = codes
        return codes

    @cached_property
    def positions(self) -> dict[int, int]:
        """The position of each stored column in `columns`."""
        return {column: position for position, column in enumerate(self.columns)}

    @cached_property
    def sample(self) -> Floats:
        """Evenly spaced rows, of shape (stored column count, sampled row count)."""
        shape = len(self.columns), min(self.row_count, SAMPLE_ROW_COUNT)
        offset = self.offset + (shape[0] + 1) * self.row_count * _ITEM_BYTES
        sample = read_array(self.path, offset, shape[0] * shape[1], np.double).reshape(shape)
        for position in self._encoded_texts:
            sample[position] = self._encode_texts(position, sample[position])
        return sample

    @cached_property
    def column_signatures(self) -> list[int]:
        """A hash of the row count and the sample of each stored column."""
        return self.compute_signatures(self.sample)

    @property
    def constant_mask(self) -> Mask:
        """Whether the sample of each stored column has a single value."""
        return np.asarray((self.sample == self.sample[:, :1]).all(axis=1))

    def compute_signatures(self, sample: Floats) -> list[int]:
        return [hash((self.row_count, codes.tobytes())) for codes in round_values(sample)]

    @cached_property
    def _encoded_texts(self) -> dict[int, Floats]:
        return {
            position: encode_features(arrow.make_string_array(texts))
            for position, texts in enumerate(self.texts or ())
            if texts
        }

    def _encode_texts(self, position: int, values: Floats) -> Floats:
        texts = self._encoded_texts.get(position)
        return values if texts is None else texts[values.astype(np.intp)]


class ConcatenatedContent(MatrixContent):
    """The rows of other matrices, such as all batches of `partial_fit` or a slice of a DMatrix."""

    def __init__(self, views: Sequence[RowView], first_index: int) -> None:
        last = views[-1].content
        columns = [
            column
            for column in last.columns
            if all(column in view.content.positions for view in views)
        ]
        row_count = sum(view.row_count for view in views)
        super().__init__(first_index, row_count, last.column_count, columns, last.path, 0)
        # Both containers may have later views, which `append_view` has added for its result.
        self._views, self._view_count = list(views), len(views)
        self._view_indices = {view.content: index for index, view in enumerate(views)}

    @property
    def views(self) -> list[RowView]:
        return self._views[: self._view_count]

    def has_content(self, content: MatrixContent) -> bool:
        """Return whether one of `views` has rows of `content`."""
        return self._view_indices.get(content, self._view_count) < self._view_count

    def append_view(self, view: RowView, first_index: int) -> ConcatenatedContent:
        """Return these rows followed by `view`. A sequence of appends takes linear time."""
        if len(self._views) > self._view_count:
            return ConcatenatedContent([*self.views, view], first_index)
        self._views.append(view)
        self._view_indices.setdefault(view.content, self._view_count)
        result = ConcatenatedContent([view], first_index)
        result.columns = [column for column in self.columns if column in view.content.positions]
        result.row_count += self.row_count
        result._views, result._view_indices = self._views, self._view_indices
        result._view_count = len(self._views)
        return result

    def read_hashes(self) -> UInt64Array:
        return np.concatenate([view.read_hashes() for view in self.views])

    def read_column(self, column: int) -> Floats:
        return np.concatenate([view.read_column(column) for view in self.views])

    @cached_property
    def sample(self) -> Floats:
        rows = get_sample_rows(self.row_count)
        columns = [self.read_column(column)[rows] for column in self.columns]
        return np.array(columns).reshape(len(columns), len(rows))


class StackedContent(MatrixContent):
    """Vectors as the columns of a matrix, such as those that a loop correlates with the label."""

    def __init__(self, vectors: Sequence[Floats | MatrixContent], row_count: int) -> None:
        self._vectors = vectors
        super().__init__(0, row_count, len(vectors), list(range(len(vectors))), Path(), 0)

    def read_column(self, column: int) -> Floats:
        vector = self._vectors[column]
        return vector.read_column(0) if isinstance(vector, MatrixContent) else vector


@identity_dataclass
class Matrix:
    """A frame, array, sparse matrix or list that the program passed to a library."""

    content: MatrixContent
    names: list[str] | None = None
    # A pandas index, or the row addresses of a NumPy view.
    row_labels: ArrayReference | None = None

    @property
    def row_count(self) -> int:
        return self.content.row_count

    def get_column_name(self, column: int) -> str | None:
        return self.names[column] if self.names else None


@identity_dataclass
class RowView:
    """The `rows` of `matrix`, or all of them."""

    matrix: Matrix
    rows: Ints | None = None

    @property
    def content(self) -> MatrixContent:
        return self.matrix.content

    @property
    def row_count(self) -> int:
        return self.matrix.row_count if self.rows is None else len(self.rows)

    @cached_property
    def key(self) -> tuple[Matrix, int | None]:
        """A value that is equal for equal views."""
        return self.matrix, None if self.rows is None else hash(self.rows.tobytes())

    def get_row_indices(self) -> Ints:
        return np.arange(self.row_count) if self.rows is None else self.rows

    def read_hashes(self) -> UInt64Array:
        return self._take_values(self.content.read_hashes())

    def read_column(self, column: int) -> Floats:
        return self._take_values(self.content.read_column(column))

    def read_row_labels(self) -> Ints | None:
        reference = self.matrix.row_labels
        return None if reference is None else self._take_values(read_array(*reference, np.int64))

    def _take_values[Item: np.generic](self, values: NDArray[Item]) -> NDArray[Item]:
        return values if self.rows is None else values[self.rows]
