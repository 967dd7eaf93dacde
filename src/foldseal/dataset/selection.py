"""Compact representations of row selections. A selection may contain a row more than once."""

from functools import cached_property
from typing import Self, cast

import numpy as np
from numpy.typing import NDArray

from foldseal.columnar.arrays import (
    Ints,
    Mask,
    expand_ranges,
    fits_lookup_table,
    indices_to_mask,
    unique,
)
from foldseal.columnar.parallel_arrays import take
from foldseal.frozen_dataclass import identity_dataclass

# From about this length, copying a range by slice is faster than indexing its rows.
_MIN_SLICE_LENGTH = 100


@identity_dataclass
class IndexSelection:
    """Rows selected by an array of indices."""

    indices: Ints

    @property
    def row_count(self) -> int:
        return len(self.indices)

    def to_indices(self) -> Ints:
        return self.indices

    def take[Item: np.generic](self, column: NDArray[Item]) -> NDArray[Item]:
        return take(column, self.indices)

    def to_mask(self, total_rows: int) -> Mask:
        return indices_to_mask(self.indices, total_rows)

    def count_unique_rows(self, total_rows: int) -> int:
        """Return the number of distinct selected rows in a table of `total_rows`."""
        if self.row_count < 2:
            return self.row_count
        if self.row_count * _MIN_SLICE_LENGTH < total_rows:
            return len(unique(self.indices))
        return int(np.count_nonzero(self.to_mask(total_rows)))


@identity_dataclass
class RangeSelection:
    """Rows selected by half-open ranges from `starts` to `stops`."""

    starts: Ints
    stops: Ints

    @classmethod
    def from_range(cls, start: int, stop: int) -> Self:
        return cls(np.array([start]), np.array([stop]))

    @classmethod
    def from_mask(cls, mask: Mask, offset: int = 0) -> Self:
        """Return the runs of true values in `mask`, shifted by `offset`."""
        padded = np.concatenate([[False], mask, [False]])
        edges = np.flatnonzero(padded[1:] != padded[:-1]) + offset
        return cls(edges[::2], edges[1::2])

    @cached_property
    def row_count(self) -> int:
        return int((self.stops - self.starts).sum())

    def to_indices(self) -> Ints:
        if len(self.starts) == 1:
            return np.arange(self.starts[0], self.stops[0], dtype=np.intp)
        return expand_ranges(self.starts, self.stops)

    def take[Item: np.generic](self, column: NDArray[Item]) -> NDArray[Item]:
        """Return the selected items of `column`, as a view if there is only one range."""
        if len(self.starts) == 1:
            return column[self.starts[0] : self.stops[0]]
        if not self._has_long_ranges:
            return cast("NDArray[Item]", column.take(self.to_indices()))
        return np.concatenate([column[row_slice] for row_slice in self.to_slices()])

    def to_mask(self, total_rows: int) -> Mask:
        """Return a mask of the selected rows in a table of `total_rows`."""
        if not self._has_long_ranges:
            return indices_to_mask(self.to_indices(), total_rows)
        mask = np.zeros(total_rows, bool)
        for row_slice in self.to_slices():
            mask[row_slice] = True
        return mask

    def count_unique_rows(self, total_rows: int) -> int:
        """Return the number of distinct selected rows. Ranges may overlap."""
        # With both sorted independently, a start exceeds the previous stop only at a gap in
        # coverage.
        starts, stops = np.sort(self.starts), np.sort(self.stops)
        return self.row_count - int(np.maximum(stops[:-1] - starts[1:], 0).sum())

    @property
    def _has_long_ranges(self) -> bool:
        return self.row_count > len(self.starts) * _MIN_SLICE_LENGTH

    def to_slices(self) -> list[slice]:
        return list(map(slice, self.starts.tolist(), self.stops.tolist(), strict=True))


@identity_dataclass
class ComplementSelection:
    """Every row below `total_rows` that is not in `excluded`."""

    excluded: IndexSelection | RangeSelection
    total_rows: int

    @property
    def row_count(self) -> int:
        return self.total_rows - self.excluded.count_unique_rows(self.total_rows)

    def to_indices(self) -> Ints:
        return np.flatnonzero(self.to_mask(self.total_rows))

    def take[Item: np.generic](self, column: NDArray[Item]) -> NDArray[Item]:
        """Return the selected items of `column`."""
        if (
            isinstance(self.excluded, RangeSelection)
            or self.excluded.row_count * _MIN_SLICE_LENGTH < self.total_rows
        ):
            return column[self.to_mask(self.total_rows)]
        # Indexing by a mask is slow where the mask has no long runs.
        return cast("NDArray[Item]", column.take(self.to_indices()))

    def to_mask(self, total_rows: int) -> Mask:
        return ~self.excluded.to_mask(total_rows)


RowSelection = IndexSelection | RangeSelection | ComplementSelection


def find_shared_codes(
    rows: RowSelection, other_rows: RowSelection, codes: Ints, category_count: int
) -> Mask:
    """Return a mask of the `rows` whose code also occurs in `other_rows`.

    The cost depends on the sizes of the selections, not on `category_count`.
    """
    if fits_lookup_table(category_count, rows.row_count + other_rows.row_count):
        is_shared: Mask = indices_to_mask(other_rows.take(codes), category_count)[rows.take(codes)]
        return is_shared
    return np.isin(rows.take(codes), other_rows.take(codes))


def mask_to_selection(mask: Mask) -> IndexSelection | RangeSelection:
    """Return the rows at `mask` as ranges if those are long, and as indices otherwise.

    Long ranges take less memory, and a single range is selected without a copy.
    """
    if not (row_count := int(np.count_nonzero(mask))):
        return RangeSelection.from_range(0, 0)
    start = int(mask.argmax())
    if np.count_nonzero(mask[start : start + row_count]) == row_count:
        return RangeSelection.from_range(start, start + row_count)
    run_count = int(np.count_nonzero(mask[1:] > mask[:-1])) + bool(mask[0])
    if run_count * _MIN_SLICE_LENGTH < row_count:
        return RangeSelection.from_mask(mask)
    return IndexSelection(np.flatnonzero(mask))
