"""A sparse matrix whose memory is proportional to its non-zero cells. It does not use SciPy."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Self

import numpy as np

from foldseal.columnar.arrays import Floats, Ints, Mask, find_run_starts
from foldseal.frozen_dataclass import identity_dataclass


@identity_dataclass
class SparseMatrix:
    """The non-zero cells of a matrix, sorted by row and then column, with each cell once."""

    row_count: int
    column_count: int
    row_indices: Ints
    column_indices: Ints
    values: Floats

    @classmethod
    def from_cells(
        cls, shape: tuple[int, int], row_indices: Ints, column_indices: Ints, values: Floats
    ) -> Self:
        """Sort the cells, sum those with equal coordinates as SciPy does, and drop the zeros."""
        rows, columns = row_indices.astype(np.int64), column_indices.astype(np.int64)
        values, row_steps = values.astype(np.float64), np.diff(rows)
        if not ((row_steps > 0) | ((row_steps == 0) & (np.diff(columns) > 0))).all():
            order = np.lexsort((columns, rows))
            rows, columns = rows[order], columns[order]
            starts = np.flatnonzero(find_run_starts(rows) | find_run_starts(columns))
            with np.errstate(all="ignore"):
                values = np.add.reduceat(values[order], starts)
            rows, columns = rows[starts], columns[starts]
        # Rows are compared by their bits, and NaN has several bit patterns.
        values[np.isnan(values)] = np.nan
        return cls(*shape, rows, columns, values).select_cells(values != 0)

    @classmethod
    def concat_rows(cls, matrices: Sequence[SparseMatrix]) -> Self:
        """Stack `matrices`, which have the same column count."""
        *offsets, row_count = accumulate((matrix.row_count for matrix in matrices), initial=0)
        row_indices = [
            matrix.row_indices + offset for matrix, offset in zip(matrices, offsets, strict=True)
        ]
        return cls(
            row_count,
            matrices[0].column_count,
            np.concatenate(row_indices),
            np.concatenate([matrix.column_indices for matrix in matrices]),
            np.concatenate([matrix.values for matrix in matrices]),
        )

    def select_cells(self, cell_mask: Mask) -> Self:
        """Return a matrix of the same shape with only the cells in `cell_mask`."""
        if cell_mask.all():
            return self
        return type(self)(
            self.row_count,
            self.column_count,
            self.row_indices[cell_mask],
            self.column_indices[cell_mask],
            self.values[cell_mask],
        )

    def select_rows(self, row_mask: Mask) -> Self:
        """Return the rows in `row_mask`, renumbered from 0."""
        cells, new_indices = self.select_cells(row_mask[self.row_indices]), np.cumsum(row_mask) - 1
        return type(self)(
            int(np.count_nonzero(row_mask)),
            self.column_count,
            new_indices[cells.row_indices],
            cells.column_indices,
            cells.values,
        )

    def sum_by_row(self, cell_weights: Floats) -> Floats:
        """Return each row's sum of `cell_weights`, which has one item per cell."""
        return np.bincount(self.row_indices, cell_weights, self.row_count).astype(np.float64)
