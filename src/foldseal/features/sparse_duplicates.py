"""Detection of equal rows in a sparse matrix, in time and memory proportional to its cells.

A cell's rarity is the negative log of the fraction of distinct rows that have the same value in its
column. Equal rows are significant if their cells are too rare to coincide, or if the frequent
columns alone identify them, as in a dense table.
"""

from math import log

import numpy as np

from foldseal.columnar.arrays import Floats, Ints, Mask, factorize, indices_to_mask, sample_indices
from foldseal.columnar.sparse import SparseMatrix
from foldseal.dataset.dataset import Dataset
from foldseal.features.collision_model import MAX_LOW_CARDINALITY
from foldseal.features.duplicates import DuplicateClusters, DuplicateSearchResult, find_duplicates
from foldseal.features.encoding import UInt64Array, update_row_hashes
from foldseal.features.matrix import SpoolFile
from foldseal.features.sparse_columns import extract_columns, find_frequent_columns

# The bound on the expected number of significant pairs that are equal by chance.
_SIGNIFICANCE_LEVEL = 1e-4
# Rarity is divided by at least this factor, because cells are never fully independent.
_MIN_REDUNDANCY = 1.5
# The number of rows of each size class whose nearest row is searched.
_PROBE_ROW_COUNT = 7
_NORM_TOLERANCE = 1e-4


def find_sparse_duplicates(
    matrix: SparseMatrix, dataset: Dataset, spool: SpoolFile
) -> DuplicateSearchResult:
    """Return the clusters of equal rows in `matrix`, which has the rows of `dataset`."""
    row_hashes = _sum_hashes_by_row(matrix, _hash_cells(matrix, matrix.values))
    _, first_rows, cluster_ids, cluster_sizes = np.unique(
        row_hashes, return_index=True, return_inverse=True, return_counts=True
    )
    repeated_rows = np.flatnonzero(cluster_sizes[cluster_ids] > 1)
    is_significant = np.zeros(matrix.row_count, bool)
    if len(repeated_rows):
        is_first = indices_to_mask(first_rows, matrix.row_count)
        is_repeated = indices_to_mask(repeated_rows, matrix.row_count)
        is_significant[is_first] = _flag_rare_rows(
            matrix.select_rows(is_first), is_repeated[is_first]
        )
        if _has_measurements(matrix, columns := find_frequent_columns(matrix)):
            features = extract_columns(matrix, columns, spool)
            dense_result = find_duplicates(features, dataset, include_rounded=False)
            is_significant[dense_result.exact_clusters.row_indices] = True
    clusters = DuplicateClusters.from_assignments(
        dataset, repeated_rows, cluster_ids[repeated_rows]
    )
    is_significant_cluster = indices_to_mask(cluster_ids[is_significant], len(first_rows))
    is_copy = is_significant_cluster.take(cluster_ids[clusters.row_indices])
    copies = clusters.select_rows(np.flatnonzero(is_copy))
    coincidences = clusters.select_rows(np.flatnonzero(~is_copy))
    return DuplicateSearchResult(copies, copies, coincidences, (), matrix.column_count)


def _hash_cells(matrix: SparseMatrix, values: Floats) -> UInt64Array:
    """Return a hash of each cell's column index and its item in `values`."""
    seeds = np.zeros(len(values), np.uint64)
    return update_row_hashes(
        update_row_hashes(seeds, matrix.column_indices.view(np.float64)), values
    )


def _sum_hashes_by_row(matrix: SparseMatrix, cell_hashes: UInt64Array) -> UInt64Array:
    """Return each row's sum of `cell_hashes`, modulo 2**64."""
    row_hashes = np.zeros(matrix.row_count, np.uint64)
    np.add.at(row_hashes, matrix.row_indices, cell_hashes)
    return row_hashes


def _flag_rare_rows(matrix: SparseMatrix, is_repeated: Mask) -> Mask:
    """Return the mask of the distinct rows in `matrix` that cannot be repeated by chance."""
    if matrix.row_count < 2 or not len(matrix.values):
        return np.zeros(matrix.row_count, bool)
    # A normalized value depends on its whole row, so it is no independent evidence.
    values = np.ones(len(matrix.values)) if _has_normalized_rows(matrix) else matrix.values
    cell_hashes = _hash_cells(matrix, values)
    _, cell_codes = np.unique(cell_hashes, return_inverse=True)
    cell_rarities = _compute_cell_rarities(matrix, cell_codes)
    row_rarities = matrix.sum_by_row(cell_rarities)
    min_rarity = log(matrix.row_count**2 / 2 / _SIGNIFICANCE_LEVEL)
    is_rare: Mask = is_repeated & (row_rarities >= _MIN_REDUNDANCY * min_rarity)
    size_classes = np.log2(row_rarities + 1).astype(np.intp)
    for size_class in set(size_classes[is_rare].tolist()):
        rows = np.flatnonzero(size_classes == size_class)
        shared_fractions = [
            _measure_shared_fraction(matrix, cell_codes, cell_rarities, row)
            for row in rows[sample_indices(len(rows), _PROBE_ROW_COUNT)].tolist()
        ]
        # The best match among n rows has a probability of about 1/n, whatever its nominal rarity.
        # This rescales the rarity of correlated columns, such as n-grams and interaction terms.
        if float(np.median(shared_fractions)) * min_rarity > log(matrix.row_count):
            is_rare[rows] = False
    # A row that is frequent by chance, such as a default record, has variants that share a part.
    for is_in_half in (cell_hashes % 2 == 0, cell_hashes % 2 == 1):
        half = matrix.select_cells(is_in_half)
        half_codes, _ = factorize(_sum_hashes_by_row(half, cell_hashes[is_in_half]).view(np.int64))
        has_variant = np.bincount(half_codes).take(half_codes) > 1
        is_rare &= ~has_variant | (half.sum_by_row(cell_rarities[is_in_half]) < row_rarities / 3)
    return is_rare


def _has_measurements(matrix: SparseMatrix, column_indices: Ints) -> bool:
    """Return whether the columns `column_indices` of `matrix` have high cardinality.

    This distinguishes continuous features from counts and indicators.
    """
    values = matrix.values[np.isin(matrix.column_indices, column_indices)]
    return len(np.unique(values)) > MAX_LOW_CARDINALITY and not _has_normalized_rows(matrix)


def _has_normalized_rows(matrix: SparseMatrix) -> bool:
    """Return whether every non-empty row has an L1 or L2 norm of 1, as after TF-IDF."""
    with np.errstate(all="ignore"):
        norms = [matrix.sum_by_row(np.abs(matrix.values) ** power) for power in (1, 2)]
    return any(((norm == 0) | (np.abs(norm - 1) < _NORM_TOLERANCE)).all() for norm in norms)


def _compute_cell_rarities(matrix: SparseMatrix, cell_codes: Ints) -> Floats:
    """Return the rarity of each cell. `cell_codes` identify the pairs of column and value."""
    value_counts = np.bincount(cell_codes).take(cell_codes)
    column_codes, _ = factorize(matrix.column_indices)
    singleton_counts = np.bincount(column_codes, value_counts == 1)
    paired_counts = np.bincount(column_codes, value_counts == 2)
    # The Good-Turing estimate of the count of a value that occurs once in its column.
    adjusted_counts = np.minimum(1, (paired_counts + 2) / np.maximum(singleton_counts, 1))
    counts = np.where(value_counts == 1, adjusted_counts.take(column_codes), value_counts)
    rarities: Floats = np.log(matrix.row_count / counts)
    return rarities


def _measure_shared_fraction(
    matrix: SparseMatrix, cell_codes: Ints, cell_rarities: Floats, row: int
) -> float:
    """Return the largest fraction of the rarity of `row` that one other row shares."""
    start, stop = np.searchsorted(matrix.row_indices, [row, row + 1]).tolist()
    is_shared = indices_to_mask(cell_codes[start:stop], len(cell_codes)).take(cell_codes)
    shared_rarities = matrix.select_cells(is_shared).sum_by_row(cell_rarities[is_shared])
    row_rarity, shared_rarities[row] = shared_rarities[row], 0
    return float(shared_rarities.max() / row_rarity)
