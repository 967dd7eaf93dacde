"""A test for excess duplicates among independent low-cardinality columns.

The collision model allows for any dependence, so it overestimates the coincidental duplicates of
independent columns. This test computes their number, after verifying that independence also
predicts the partial matches.
"""

import math

import numpy as np

from foldseal.columnar.arrays import Floats, Ints, factorize, sample_indices
from foldseal.features.collision_model import (
    MAX_LOW_CARDINALITY,
    UniqueRows,
    compute_log_poisson_bound,
)

# A few special rows, such as one answer to every question, repeat even among independent columns.
# At most 27% of them occur exactly twice, whatever their frequency.
_MIN_PAIR_COUNT, _MIN_PAIR_FRACTION = 10, 0.8
_MAX_COLUMNS, _MAX_COMPARED_ROWS, _SAMPLE_SIZE = 255, 20_000, 256
_SIGNIFICANCE_LEVEL = 1e-6
# The excess over independence that is tolerated for partial matches, and assumed for duplicates.
_PARTIAL_MATCH_MARGIN, _DUPLICATE_MARGIN = 1.25, 6
_MAX_STANDARD_ERRORS = 4


def has_excess_pairs(
    unique_rows: UniqueRows, duplicate_indices: Ints, occurrence_counts: Ints
) -> bool:
    """Return whether significantly many of `duplicate_indices` have an occurrence count of 2."""
    pair_count = int(np.count_nonzero(occurrence_counts == 2))
    if pair_count < max(_MIN_PAIR_COUNT, _MIN_PAIR_FRACTION * len(occurrence_counts)):
        return False
    probe_rows = duplicate_indices[sample_indices(len(duplicate_indices), _SAMPLE_SIZE)]
    compared_rows = sample_indices(unique_rows.row_count, _MAX_COMPARED_ROWS)
    rows = np.concatenate([probe_rows, np.setdiff1d(compared_rows, probe_rows)])
    if not (columns := _encode_categories(unique_rows, rows)):
        return False
    # For each column and row, the fraction of the other rows that have the same category.
    frequencies = np.array([np.bincount(codes).take(codes) - 1 for codes in columns]) / (
        len(rows) - 1
    )
    row_count = unique_rows.row_count + int((occurrence_counts - 1).sum())
    # An upper bound, since it includes the match of each row with itself.
    match_probability = (frequencies.mean(axis=1) + 1 / len(rows)).prod()
    expected_count = _DUPLICATE_MARGIN * float(match_probability) * row_count**2 / 2
    if compute_log_poisson_bound(pair_count, expected_count) > math.log(_SIGNIFICANCE_LEVEL):
        return False
    return all(
        _are_distances_independent(columns, frequencies, indices)
        for indices in (np.arange(len(probe_rows)), sample_indices(len(rows), _SAMPLE_SIZE))
    )


def _encode_categories(unique_rows: UniqueRows, rows: Ints) -> list[Ints]:
    """Return the category codes of `rows`, or no columns if one has a high cardinality.

    Adjacent indicators that are mutually exclusive, as after one-hot encoding, become one column.
    """
    if len(unique_rows.column_indices) > _MAX_COLUMNS:
        return []
    columns, indicator_count = list[Ints](), 0
    for column in sorted(unique_rows.column_indices):
        values = unique_rows.get_column(column)[rows]
        codes, category_count = factorize(values.view(np.int64))
        if category_count > MAX_LOW_CARDINALITY:
            return []
        if not np.isin(values, (0, 1)).all():
            columns.append(codes.astype(np.uint8))
            indicator_count = 0
        elif indicator_count and not columns[-1][values == 1].any():
            indicator_count += 1
            columns[-1][values == 1] = indicator_count
        else:
            columns.append(values.astype(np.uint8))
            indicator_count = 1
    return columns


def _are_distances_independent(columns: list[Ints], frequencies: Floats, indices: Ints) -> bool:
    """Return whether the rows at `indices` have no more close rows than independence predicts."""
    row_count = len(columns[0])
    distances = np.zeros((len(indices), row_count), np.uint8)
    # The Poisson binomial distribution of each row's Hamming distance to another row.
    probabilities = np.zeros((len(columns) + 1, len(indices)))
    probabilities[0] = 1
    for codes, match_rates in zip(columns, frequencies.take(indices, axis=1), strict=True):
        distances += codes.take(indices)[:, None] != codes
        mismatch_probabilities = np.roll(probabilities, 1, axis=0) * (1 - match_rates)
        probabilities = probabilities * match_rates + mismatch_probabilities
    counts = np.sum([np.bincount(row, minlength=len(probabilities)) for row in distances], axis=0)
    expected_counts = probabilities.sum(axis=1)[1:].cumsum() * (row_count - 1)
    # A pair is counted twice if both rows are in `indices`, which doubles the variance.
    standard_errors = np.sqrt(2 * expected_counts + 1)
    limits = _PARTIAL_MATCH_MARGIN * expected_counts + _MAX_STANDARD_ERRORS * standard_errors
    return bool((counts[1:].cumsum() <= limits).all())
