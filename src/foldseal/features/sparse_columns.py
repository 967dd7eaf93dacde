"""Selection of the few columns of a sparse matrix that are examined as ordinary features."""

from math import lgamma, log

import numpy as np

from foldseal.columnar import arrow
from foldseal.columnar.arrays import Floats, Ints, Mask, argsort_stable, factorize
from foldseal.columnar.sparse import SparseMatrix
from foldseal.features.encoding import encode_features
from foldseal.features.matrix import FeatureMatrix, SpooledBlock, SpoolFile
from foldseal.features.target import MAX_CLASS_COUNT, EncodedTarget
from foldseal.tables.io.arrays import format_column_name

# The family-wise level for all columns of a matrix.
_SIGNIFICANCE_LEVEL = 1e-4
# Expanding a column with this fraction of non-zero cells has a cost proportional to those cells.
_MIN_FREQUENT_FRACTION = 1 / 3
# Bounds the time if many infrequent columns repeat a rare label.
_MAX_INFREQUENT_CANDIDATES = 64


def extract_columns(matrix: SparseMatrix, column_indices: Ints, spool: SpoolFile) -> FeatureMatrix:
    """Write the columns at the sorted `column_indices` to `spool`, one at a time."""
    cells = matrix.select_cells(np.isin(matrix.column_indices, column_indices))
    order = argsort_stable(cells.column_indices)
    stops = np.searchsorted(cells.column_indices[order], column_indices, "right")
    offsets = []
    for cell_indices in np.split(order, stops)[:-1]:
        values = np.zeros(matrix.row_count)
        values.put(cells.row_indices[cell_indices], cells.values[cell_indices])
        offsets.append(spool.append_array(encode_features(arrow.from_numpy(values))))
    names = list(map(format_column_name, column_indices.tolist()))
    return FeatureMatrix(
        names, spool, [SpooledBlock(np.array(offsets, np.int64), matrix.row_count)]
    )


def find_frequent_columns(matrix: SparseMatrix) -> Ints:
    """Return the sorted indices of the columns that are non-zero in many rows."""
    columns, cell_counts = np.unique(matrix.column_indices, return_counts=True)
    return columns.compress(cell_counts >= _MIN_FREQUENT_FRACTION * matrix.row_count)


def has_enough_labels(target: EncodedTarget, column_count: int) -> bool:
    """Return whether `target` has enough labels to make a chance match negligible.

    The proxy search divides its significance level only by the number of candidates. This check
    accounts for all `column_count` columns.
    """
    class_sizes = np.bincount(target.label_codes).tolist()
    log_permutation_count = lgamma(sum(class_sizes) + 1) - sum(
        lgamma(class_size + 1) for class_size in class_sizes
    )
    return log_permutation_count > log(2 * max(column_count, 1) / _SIGNIFICANCE_LEVEL)


def find_proxy_candidates(matrix: SparseMatrix, target: EncodedTarget) -> Ints:
    """Return the sorted indices of the columns that may determine `target`.

    The zeros of such a column have one label. It is therefore frequent, or is non-zero in the rows
    outside the most common label, or indicates one class in a one-hot encoding.
    """
    matrix = matrix.select_rows(target.rows.to_mask(matrix.row_count))
    column_codes, code_count = factorize(matrix.column_indices)
    columns = np.zeros(code_count, np.int64)
    columns[column_codes] = matrix.column_indices
    cell_counts, class_sizes = np.bincount(column_codes), np.bincount(target.label_codes)
    cell_labels, majority_code = target.label_codes[matrix.row_indices], class_sizes.argmax()

    def compute_overlap(is_member: Mask, member_count: int) -> Floats:
        """Return the Jaccard index between each column's non-zero rows and a set of rows.

        The set has `member_count` rows, and `is_member` marks the cells in those rows.
        """
        shared_counts = np.bincount(column_codes[is_member], minlength=code_count)
        return np.asarray(shared_counts / (cell_counts + member_count - shared_counts))

    overlaps = compute_overlap(
        cell_labels != majority_code, matrix.row_count - int(class_sizes.max())
    )
    if target.unique_count <= MAX_CLASS_COUNT:
        for code, class_size in enumerate(class_sizes.tolist()):
            overlaps = np.maximum(overlaps, compute_overlap(cell_labels == code, class_size))
    best_codes = np.argsort(-overlaps, kind="stable")[:_MAX_INFREQUENT_CANDIDATES]
    best_codes = best_codes.compress(overlaps[best_codes] >= 0.5)
    return np.union1d(columns[best_codes], find_frequent_columns(matrix))
