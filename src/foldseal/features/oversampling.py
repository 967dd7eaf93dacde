"""Detection of rows that were repeated by oversampling, in low-cardinality data.

A row that repeats by chance is a probable one, so similar rows are frequent too. An oversampled row
repeats often, although it is as isolated as the rows that occur once.
"""

import math
from typing import NamedTuple

import numpy as np

from foldseal.columnar.arrays import Floats, Ints, Mask, indices_to_mask, sample_indices, unique
from foldseal.features.collision_model import (
    MAX_LOW_CARDINALITY,
    UniqueRows,
    compute_log_poisson_bound,
)
from foldseal.features.occurrences import (
    count_occurrences,
)

_MIN_OCCURRENCES = 3
_MAX_EXPECTED_OCCURRENCES = 0.25
_SAMPLE_SIZE, _MAX_COMPARED_ROWS, _MAX_COMPARED_COLUMNS = 64, 20_000, 255
_NEIGHBOR_COUNT = 4
_SIGNIFICANCE_LEVEL = 1e-5
# The probability that a frequent row is more isolated than a singleton is 0.5 after oversampling.
_MIN_ISOLATION_PROBABILITY = 0.33
# Four standard errors of a fraction in a sample of `_SAMPLE_SIZE` rows.
_MAX_EXCESS_VARIANT_FRACTION = 0.25


class _CountLimits(NamedTuple):
    """Lower limits for the numbers of singletons and of frequent rows."""

    frequent_rows: int
    singletons_per_pair: float
    frequent_rows_per_pair: float


# No Poisson distribution or power law of occurrence counts has both ratios.
# Respondents who give one answer throughout a scale of 0 to 10 make 11 frequent rows.
_STRICT_LIMITS = _CountLimits(20, 7, 2)
# These exclude only a Poisson distribution, so they apply to counts without a heavy tail.
_LIGHT_TAIL_LIMITS = _CountLimits(30, 5, 0.5)


def flag_oversampled_rows(
    unique_rows: UniqueRows,
    duplicate_indices: Ints,
    occurrence_counts: Ints,
    spans_sides: Mask | None,
) -> Mask:
    """Return the mask of `duplicate_indices` whose `occurrence_counts` indicate oversampling.

    `spans_sides` marks the rows that occur both in and outside the fit side, if there is one.
    """
    is_frequent: Mask = occurrence_counts >= _MIN_OCCURRENCES
    no_rows = np.zeros(len(duplicate_indices), bool)
    singleton_count = unique_rows.row_count - len(duplicate_indices)
    pair_count = int(np.count_nonzero(~is_frequent))
    if not _has_excess_frequent_rows(singleton_count, pair_count, occurrence_counts[is_frequent]):
        return no_rows
    if not _is_mostly_low_cardinality(unique_rows):
        return no_rows
    if spans_sides is not None and not _is_overlap_significant(
        spans_sides, is_frequent, singleton_count
    ):
        return no_rows
    is_frequent &= (
        _estimate_occurrence_counts(unique_rows, duplicate_indices) < _MAX_EXPECTED_OCCURRENCES
    )
    if not _has_excess_frequent_rows(singleton_count, pair_count, occurrence_counts[is_frequent]):
        return no_rows
    singleton_indices = np.delete(np.arange(unique_rows.row_count), duplicate_indices)
    is_isolated = _are_rows_isolated(unique_rows, duplicate_indices[is_frequent], singleton_indices)
    return is_frequent if is_isolated else no_rows


def _has_excess_frequent_rows(singleton_count: int, pair_count: int, frequent_counts: Ints) -> bool:
    """Return whether `frequent_counts` has more rows than expected.

    The expectation is estimated from `singleton_count` and `pair_count`.
    """
    if not 0 < len(frequent_counts) <= singleton_count:
        return False
    has_light_tail = frequent_counts.var() <= frequent_counts.mean()
    return any(
        len(frequent_counts)
        >= max(limits.frequent_rows, limits.frequent_rows_per_pair * pair_count)
        and singleton_count >= limits.singletons_per_pair * pair_count
        for limits in [_STRICT_LIMITS, *([_LIGHT_TAIL_LIMITS] if has_light_tail else [])]
    )


def _is_mostly_low_cardinality(unique_rows: UniqueRows) -> bool:
    """Return whether the median column has few values, so Hamming distance measures similarity."""
    if not unique_rows.column_indices:
        return False
    column = unique_rows.column_indices[(len(unique_rows.column_indices) - 1) // 2]
    sample = unique_rows.get_column(column)[sample_indices(unique_rows.row_count)]
    return len(unique(sample.view(np.uint64))) <= MAX_LOW_CARDINALITY


def _is_overlap_significant(spans_sides: Mask, is_frequent: Mask, singleton_count: int) -> bool:
    """Return whether significantly many rows of `is_frequent` are in `spans_sides`.

    The null hypothesis is that only the fit side was oversampled.
    """
    # The pairs that span sides bound the probability that a held-out row equals a given fit row.
    match_probability = 2 * (np.count_nonzero(spans_sides & ~is_frequent) + 2) / singleton_count
    expected_count = match_probability * np.count_nonzero(is_frequent)
    count = int(np.count_nonzero(spans_sides & is_frequent))
    return compute_log_poisson_bound(count, expected_count) < math.log(_SIGNIFICANCE_LEVEL)


def _estimate_occurrence_counts(unique_rows: UniqueRows, indices: Ints) -> Floats:
    """Return the expected count of each row at `indices`, if the columns were independent."""
    counts = np.full(len(indices), float(unique_rows.row_count))
    for column in unique_rows.column_indices:
        bits = unique_rows.get_column(column).view(np.uint64)
        counts *= count_occurrences(bits[indices], bits) / len(bits)
    return counts


def _are_rows_isolated(
    unique_rows: UniqueRows, frequent_indices: Ints, singleton_indices: Ints
) -> bool:
    """Return whether frequent rows have no more near neighbors than singleton rows have.

    `frequent_indices` and `singleton_indices` are indices into `unique_rows`.
    """
    compared_rows = sample_indices(unique_rows.row_count, _MAX_COMPARED_ROWS)
    frequent_distances, singleton_distances = (
        _compute_hamming_distances(
            unique_rows, indices[sample_indices(len(indices), _SAMPLE_SIZE)], compared_rows
        )
        for indices in (frequent_indices, singleton_indices)
    )
    # In a table of common answer patterns, singletons are variants of the frequent rows.
    is_frequent = indices_to_mask(frequent_indices, unique_rows.row_count)[compared_rows]
    is_nearest = singleton_distances == singleton_distances.min(axis=1, keepdims=True)
    variant_fraction = ((is_nearest & is_frequent).sum(axis=1) / is_nearest.sum(axis=1)).mean()
    if variant_fraction > is_frequent.mean() + _MAX_EXCESS_VARIANT_FRACTION:
        return False
    frequent_means, singleton_means = (
        np.partition(distances, _NEIGHBOR_COUNT, axis=1)[:, :_NEIGHBOR_COUNT].mean(axis=1)
        for distances in (frequent_distances, singleton_distances)
    )
    comparisons = np.sign(frequent_means[:, None] - singleton_means)
    return bool((comparisons.mean() + 1) / 2 >= _MIN_ISOLATION_PROBABILITY)


def _compute_hamming_distances(unique_rows: UniqueRows, indices: Ints, compared_rows: Ints) -> Ints:
    """Return the Hamming distances between the rows `indices` and `compared_rows`.

    The distance from a row to itself is set to the maximum.
    """
    distances = np.zeros((len(indices), len(compared_rows)), np.uint8)
    for column in unique_rows.column_indices[-_MAX_COMPARED_COLUMNS:]:
        bits = unique_rows.get_column(column).view(np.uint64)
        distances += bits[indices, None] != bits[compared_rows]
    distances[indices[:, None] == compared_rows] = _MAX_COMPARED_COLUMNS
    return distances
