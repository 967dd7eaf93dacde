"""A statistical test of whether duplicate rows are coincidental.

If rows are equal by chance, many more rows match in only some columns. These partial matches
predict the number of coincidental duplicates. Duplicates far above that number are significant.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import compress
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from foldseal.columnar.arrays import (
    Floats,
    Ints,
    Mask,
    compute_ranks,
    factorize,
    indices_to_mask,
    make_chunk_slices,
    sample_indices,
    unique,
)
from foldseal.columnar.parallel_arrays import take
from foldseal.columnar.threads import map_in_threads
from foldseal.features.dependent_columns import DEPENDENCY_SAMPLE_SIZE, flag_dependent_columns
from foldseal.features.encoding import (
    UInt64Array,
    compute_median_tolerance,
    get_date_mask,
    get_free_text_mask,
    get_number_mask,
    group_equal_hashes,
    update_row_hashes,
)
from foldseal.frozen_dataclass import identity_dataclass

Float32Array = NDArray[np.float32]

_FREE_TEXT_PROBABILITY = 1e-12
MAX_LOW_CARDINALITY = 20
_DOMINANT_FRACTION = 0.9
_MIN_COLLISION_PROBABILITY = 1e-3
_MAX_CYCLIC_COLUMNS = 256
# The maximum error of sin^2 + cos^2 after rounding both values to two decimals.
_UNIT_CIRCLE_TOLERANCE = 0.015
# The maximum distance of the fit rows' mean or median from that of all rows, in standard errors.
_CENTER_STANDARD_ERRORS = 2

# With fewer expected matches, observing none may be a coincidence.
_MIN_EXPECTED_MATCHES = 30
_MAX_DERIVED_COLUMNS = 3
_MAX_UNTRIMMED_VALUES = 4
# If steps are below this fraction of a column's range, a close value indicates a rounded duplicate.
_MIN_RELATIVE_STEP = 1e-6
# Pairs with a lower probability contribute nothing measurable in any table.
_NEGLIGIBLE_PROBABILITY = 1e-12
_DENSITY_MULTIPLIER, _MIN_DENSITY_WEIGHT = 5, 0.25

# The threshold for a conservative upper bound on the probability of a table's duplicates.
_SIGNIFICANCE_LEVEL = 0.002
# Duplicates of rows this improbable stay significant despite one partial match in the table.
_RARE_ROW_PROBABILITY, _RARE_ROW_SIGNIFICANCE_LEVEL = 1e-5, 0.02
# The expected count is an estimate, so the observed count must exceed it by this factor.
_EXPECTED_COUNT_MARGIN = 8
# A row with this probability of a coincidental duplicate is never significant.
_MAX_COLLISION_PROBABILITY = 0.25
_INITIAL_COLUMN_COUNT = 6
# The frequencies of this many columns are kept for reuse, at one or two bytes per value.
_MAX_STORED_COLUMNS = 2 * _INITIAL_COLUMN_COUNT
# Each worker holds several full-length arrays.
_WORKER_COUNT = 2
# Temporary arrays of this many values fit in the CPU cache.
_CHUNK_SIZE = 1 << 16
_LARGE_DUPLICATE_COUNT = 30
# Replaces `_LARGE_DUPLICATE_COUNT` for rows that are rarer than `_RARE_ROW_PROBABILITY`.
_MIN_RARE_DUPLICATE_COUNT = 3
# Thresholds for the result of `compute_residual_ratios`.
_DERIVED_RESIDUAL_RATIO, _CORRELATED_RESIDUAL_RATIO = 1e-6, 0.17


@identity_dataclass
class ValueFrequencies:
    """The frequency of each value in one column of distinct rows."""

    # For each row, its index into `log_frequency_by_code`.
    frequency_codes: Ints
    # The log of the fraction of other rows expected to have the same value.
    log_frequency_by_code: Float32Array
    is_low_cardinality: bool
    # For a free-text column (not category names), the mask of strings that at most one other row
    # has. None for other columns.
    is_identifying: Mask | None

    @classmethod
    def from_values(cls, encoded_values: Floats, is_highly_duplicated: bool) -> Self:
        """Estimate the probability that another row has each of `encoded_values`."""
        row_count = len(encoded_values)
        repeated_indices, group_sizes = group_equal_hashes(encoded_values.view(np.uint64))
        singleton_count, paired_count = (
            row_count - len(repeated_indices),
            2 * int(np.count_nonzero(group_sizes == 2)),
        )
        # The Good-Turing estimate for a value that occurs once.
        singleton_probability = min(1.0, (paired_count + 2) / max(singleton_count, 1)) / row_count
        if row_count - singleton_count <= 2:
            # A category or a date does not identify a row, even if each occurs once.
            identifies_rows = not (is_highly_duplicated or get_date_mask(encoded_values).any())
            digit_probability = _estimate_value_probability(
                encoded_values, singleton_probability if identifies_rows or paired_count else 1.0
            )
            # One repeat that is improbable at this precision is no evidence about other values.
            if not paired_count or digit_probability * row_count**2 < _MIN_COLLISION_PROBABILITY:
                singleton_probability = digit_probability
        min_frequency = np.float32(max(singleton_probability, 1e-30))
        # Code 0 is for unique free text, and code 1 for any other value that occurs once.
        size_codes, size_count = factorize(
            np.concatenate([np.arange(2, dtype=np.int32), group_sizes])
        )
        match_counts = np.zeros(size_count, np.float32)
        match_counts[size_codes[2:]] = group_sizes - 1
        frequency_by_code = np.maximum(match_counts / max(row_count - 1, 1), min_frequency)
        frequency_by_code[0] = _FREE_TEXT_PROBABILITY
        frequency_codes = np.ones(row_count, size_codes.dtype)
        frequency_codes[repeated_indices] = np.repeat(size_codes[2:], group_sizes)
        has_few_values = singleton_count + len(group_sizes) <= MAX_LOW_CARDINALITY
        is_unique_text = get_free_text_mask(encoded_values)
        if free_text_count := np.count_nonzero(is_unique_text):
            is_unique_text[repeated_indices] = False
        is_mostly_unique = np.count_nonzero(is_unique_text) > _DOMINANT_FRACTION * free_text_count
        is_identifying = None
        if is_mostly_unique and not (is_highly_duplicated and has_few_values):
            frequency_codes[is_unique_text] = 0
            is_identifying = get_free_text_mask(encoded_values)
            is_identifying[repeated_indices[np.repeat(group_sizes > 2, group_sizes)]] = False
        return cls(frequency_codes, np.log(frequency_by_code), has_few_values, is_identifying)

    def get_log_frequencies(self, rows: Ints | slice = slice(None)) -> Float32Array:
        """Return the log frequency of the value in each of `rows`."""
        return take(self.log_frequency_by_code, self.frequency_codes[rows])


def compute_log_poisson_bound(count: int, mean: float) -> float:
    """Return the log of mean ** count / count!, which bounds a Poisson variable's upper tail."""
    return count * math.log(max(mean, 1e-300)) - math.lgamma(count + 1)


def find_likely_imputed_rows(encoded_values: Floats, rows: Ints, is_frequent: Mask) -> Mask:
    """Return the mask of `rows` whose value in `encoded_values` may be imputed.

    Such a value is NaN, 0 or the minimum, or it is close to the mean or median and `is_frequent` is
    true for its row.
    """
    row_values = encoded_values[rows]
    is_imputed: Mask = np.isnan(row_values) | (row_values == 0)
    # A mostly non-numeric column has no meaningful center or minimum.
    numbers = encoded_values[get_number_mask(encoded_values)]
    if len(numbers) > np.count_nonzero(~np.isnan(encoded_values)) / 2:
        sample = np.sort(numbers[sample_indices(len(numbers))])
        quantiles = np.searchsorted(sample, row_values) / len(sample)
        tolerance = _CENTER_STANDARD_ERRORS * 0.5 / np.sqrt(max(len(sample), 100))
        for center in (0.5, np.searchsorted(sample, numbers.mean()) / len(sample)):
            is_imputed |= (
                (np.abs(quantiles - center) <= tolerance)
                & is_frequent
                & get_number_mask(row_values)
            )
        is_imputed |= row_values == numbers.min()
    return is_imputed


def find_cyclic_columns(samples: dict[int, Floats]) -> set[int]:
    """Return the sine and cosine column pairs, whose digits overstate their precision."""
    columns = [column for column, sample in samples.items() if not (np.abs(sample) > 1).any()]
    if not (columns := columns[:_MAX_CYCLIC_COLUMNS]):
        return set()
    squares = np.array([samples[column] for column in columns]) ** 2
    return {
        column
        for column, column_squares in zip(columns, squares, strict=True)
        if (
            (np.abs(column_squares + squares - 1) < _UNIT_CIRCLE_TOLERANCE).mean(axis=1)
            > _DOMINANT_FRACTION
        ).any()
    }


def compute_residual_ratios(samples: list[Floats]) -> Floats:
    """Return the fraction of each column's spread that the preceding columns do not explain.

    The ratio is 0 for an exact sum, product, quotient or monotonic function of those columns.
    """
    ratios, table = np.ones(len(samples)), np.array(samples)
    numeric_columns = np.flatnonzero(get_number_mask(table).all(axis=1))[: table.shape[1] // 3][:64]
    positive_columns = numeric_columns[(table[numeric_columns] > 0).all(axis=1)]
    ranks = np.array([compute_ranks(table[column]) for column in numeric_columns])
    transforms = (
        (numeric_columns, table[numeric_columns]),
        (positive_columns, np.log(table[positive_columns])),
        (numeric_columns, ranks),
    )
    for columns, values in transforms:
        if len(columns) > 1:
            centered = _center_values_without_outlier(values)
            residual_norms = np.abs(np.diag(np.linalg.qr(centered.T, mode="r")))
            norms = np.linalg.norm(centered, axis=1)
            transform_ratios = np.divide(
                residual_norms, norms, out=np.ones(len(columns)), where=norms > 0
            )
            ratios[columns] = np.minimum(ratios[columns], transform_ratios)
    return ratios


@identity_dataclass
class UniqueRows:
    """The distinct rows of a table. `get_column` returns one column of them."""

    get_column: Callable[[int], Floats]
    # Sorted by ascending number of distinct values.
    column_indices: Sequence[int]
    # Whether each row occurs three or more times in the table.
    is_frequent: Mask
    # Whether most rows repeat often, in which case they may be categories rather than entities.
    is_highly_duplicated: bool
    # The number of these rows that have a duplicate.
    duplicate_count: int
    # The fraction of rows that could be a duplicate. For rounded duplicates, those that look
    # rounded.
    eligible_fraction: float = 1.0

    @property
    def row_count(self) -> int:
        return len(self.is_frequent)

    def select_rows(self, row_mask: Mask) -> UniqueRows:
        """Return a view of the rows in `row_mask`."""
        is_frequent = self.is_frequent[row_mask]
        return replace(
            self,
            get_column=lambda column: self.get_column(column)[row_mask],
            is_frequent=is_frequent,
        )

    def binarize_columns(self, columns: set[int]) -> UniqueRows:
        """Return a view in which the nonzero values of `columns` are 1."""

        def get_column(column: int) -> Floats:
            values = self.get_column(column)
            return (values != 0).astype(np.float64) if column in columns else values

        return replace(self, get_column=get_column)


def estimate_collision_counts(
    unique_rows: UniqueRows,
    column_order: list[int],
    log_frequencies: Float32Array,
    has_correlated_columns: bool,
    column_frequencies: Mapping[int, ValueFrequencies] = frozendict(),
) -> Float32Array:
    """Estimate the number of coincidental duplicates of each row from its partial matches.

    Columns are compared in `column_order`. A row that still matches another row after some columns
    could have matched it in the rest. The matches so far are counted rather than estimated, which
    accounts for dependent columns. `log_frequencies` holds each row's sum over all the columns.
    The frequencies of a column that is missing from `column_frequencies` are computed here.
    """
    rows = np.arange(unique_rows.row_count, dtype=np.int32)
    neighbor_indices = _find_sorted_successors(unique_rows.get_column(column_order[0]))
    hashes, remaining_log_frequencies = np.zeros(len(rows), np.uint64), log_frequencies.copy()
    match_counts = np.full(len(rows), len(rows) - 1, np.float32)
    expected_counts: Float32Array = match_counts * np.exp(remaining_log_frequencies)
    min_expected_matches = _MIN_EXPECTED_MATCHES / (10 if unique_rows.is_highly_duplicated else 1)
    for compared_count, column in enumerate(column_order, 1):
        encoded_values = unique_rows.get_column(column)
        column_log_frequencies = (
            column_frequencies.get(column)
            or ValueFrequencies.from_values(encoded_values, unique_rows.is_highly_duplicated)
        ).get_log_frequencies(rows)
        if len(rows) < len(encoded_values):
            encoded_values = encoded_values[rows]
        hashes = update_row_hashes(hashes, encoded_values)
        del encoded_values
        remaining_log_frequencies -= column_log_frequencies
        predicted_counts = match_counts * np.exp(column_log_frequencies)
        del match_counts, column_log_frequencies
        expected_match_count = float(-np.expm1(-predicted_counts).sum())
        match_counts = _link_matching_rows(hashes, rows, neighbor_indices)
        # A key such as (ticker, date) has no matches either, but more columns follow it.
        is_explained_by_duplicates = (
            expected_match_count / 4 <= unique_rows.duplicate_count
            and len(column_order) - compared_count <= _MAX_DERIVED_COLUMNS
        )
        are_matches_duplicates = unique_rows.is_highly_duplicated or is_explained_by_duplicates
        if (
            expected_match_count >= min_expected_matches
            and np.count_nonzero(match_counts) < expected_match_count / 4
            and are_matches_duplicates
        ):
            # The expected matches are the duplicates themselves, so the remaining columns are
            # derived from these and add no evidence.
            expected_counts[rows] = np.maximum(expected_counts[rows], predicted_counts)
        del predicted_counts
        # `rows` stays sorted, because random access to a long column misses the CPU cache.
        if not (is_matching := match_counts > 0).any():
            break
        rows, hashes = rows.compress(is_matching), hashes.compress(is_matching)
        match_counts = match_counts.compress(is_matching)
        remaining_log_frequencies = remaining_log_frequencies.compress(is_matching)
        expected_counts[rows] = np.maximum(
            expected_counts[rows], match_counts * np.exp(remaining_log_frequencies.clip(max=0))
        )
    rows, similarity = _compute_neighbor_similarity(unique_rows, column_order, neighbor_indices)
    if not has_correlated_columns:
        # A coincidental duplicate implies many close rows. One neighbor represents them all only in
        # a dense table.
        similarity *= np.clip(
            _DENSITY_MULTIPLIER * similarity.sum() / unique_rows.row_count, _MIN_DENSITY_WEIGHT, 1
        )
    expected_counts[rows] = np.maximum(expected_counts[rows], similarity)
    return expected_counts


def flag_significant_duplicates(unique_rows: UniqueRows, duplicate_indices: Ints) -> Mask:
    """Return the mask of `duplicate_indices` whose duplication is statistically significant."""
    if len(unique_rows.column_indices) > 2 * _INITIAL_COLUMN_COUNT:
        # More columns only add evidence, so a subset suffices if it flags every duplicate.
        column_subset = replace(
            unique_rows, column_indices=unique_rows.column_indices[:_INITIAL_COLUMN_COUNT]
        )
        if (is_significant := _flag_improbable_duplicates(column_subset, duplicate_indices)).all():
            return is_significant
    is_significant = _flag_improbable_duplicates(unique_rows, duplicate_indices)
    if is_significant.any() or len(duplicate_indices) >= _LARGE_DUPLICATE_COUNT:
        return is_significant
    if (partial_match := _find_single_partial_match(unique_rows, duplicate_indices)) is None:
        return is_significant
    # A single partial match is more likely an edited duplicate than evidence of coincidence.
    other_rows = unique_rows.select_rows(np.arange(unique_rows.row_count) != partial_match)
    return _flag_improbable_duplicates(
        other_rows, duplicate_indices - (duplicate_indices > partial_match)
    )


def _estimate_value_probability(encoded_values: Floats, text_probability: float) -> float:
    """Estimate the collision probability of a column without repeats from its precision.

    Return `text_probability` if the column is mostly non-numeric.
    """
    sample = encoded_values[sample_indices(len(encoded_values))]
    numbers = np.sort(sample[get_number_mask(sample)])
    if len(numbers) < max(2, len(sample) // 2):
        return text_probability
    interquartile_range = numbers[len(numbers) * 3 // 4] - numbers[len(numbers) // 4]
    return (
        min(1.0, compute_median_tolerance(numbers) / float(interquartile_range))
        if interquartile_range
        else 1.0
    )


def _center_values_without_outlier(values: Floats) -> Floats:
    """Center each row of `values`, without the observation that dominates their variance, if any.

    An extreme observation would make all variables look collinear.
    """
    centered: Floats = values - values.mean(axis=1, keepdims=True)
    squares = np.square(centered)
    dominated_counts = np.count_nonzero(2 * squares > squares.sum(axis=1, keepdims=True), axis=0)
    if dominated_counts.max() > 1:
        values = np.delete(values, dominated_counts.argmax(), axis=1)
        centered = values - values.mean(axis=1, keepdims=True)
    return centered


def _find_sorted_successors(encoded_values: Floats) -> Ints:
    """Return the index of each row's successor in sorted order, wrapping around at the end."""
    order = np.argsort(encoded_values).astype(np.int32)
    successors = np.empty(len(encoded_values), np.int32)
    successors[order] = np.roll(order, -1)
    return successors


def _link_matching_rows(hashes: UInt64Array, rows: Ints, neighbor_indices: Ints) -> Float32Array:
    """Return the number of other `rows` with the same hash, for each of `hashes`.

    For each row that has a match, set its entry in `neighbor_indices` to an adjacent match.
    """
    matching_indices, group_sizes = group_equal_hashes(hashes)
    matching_rows = (
        matching_indices if len(rows) == len(neighbor_indices) else rows[matching_indices]
    )
    group_ends = np.cumsum(group_sizes, dtype=np.int32) - 1
    neighbor_rows = np.roll(matching_rows, -1)
    neighbor_rows[group_ends] = matching_rows[group_ends - 1]
    neighbor_indices[matching_rows] = neighbor_rows
    match_counts = np.zeros(len(rows), np.float32)
    match_counts[matching_indices] = np.repeat((group_sizes - 1).astype(np.float32), group_sizes)
    return match_counts


def _compute_neighbor_similarity(
    unique_rows: UniqueRows, column_order: list[int], neighbor_indices: Ints
) -> tuple[Ints, Float32Array]:
    """Return the rows that are similar to their neighbors, and the odds of equality.

    `neighbor_indices` holds the neighbor of each row. With correlated columns, a difference of one
    quantization step is almost as probable as equality.
    """
    rows = np.arange(len(neighbor_indices), dtype=np.int32)
    rows = rows[neighbor_indices != rows]
    similarity = np.ones(len(rows), np.float32)
    for column in reversed(column_order):
        encoded_values = unique_rows.get_column(column)
        step = _estimate_quantization_step(encoded_values)
        for chunk in make_chunk_slices(len(rows), _CHUNK_SIZE):
            similarity[chunk] *= _estimate_equality_odds(
                encoded_values.take(rows[chunk]),
                encoded_values.take(neighbor_indices.take(rows[chunk])),
                step,
            )
        del encoded_values
        is_similar = similarity > _NEGLIGIBLE_PROBABILITY
        rows, similarity = rows.compress(is_similar), similarity.compress(is_similar)
        if not len(rows):
            break
    return rows, similarity


def _estimate_equality_odds(values: Floats, neighbor_values: Floats, step: float) -> Floats:
    """Return the odds that `values` equal `neighbor_values`, for the quantization `step`."""
    are_equal = values.view(np.uint64) == neighbor_values.view(np.uint64)
    with np.errstate(all="ignore"):
        odds: Floats = (step / 2) / (np.abs(values - neighbor_values) + step / 2)
    # Strings and nulls have no distance, so only their frequencies count.
    odds[np.isnan(odds)] = 0
    odds[are_equal] = 1
    return odds


def _estimate_quantization_step(encoded_values: Floats) -> float:
    """Return the distance between adjacent possible values, or 0 for a continuous column."""
    sample = encoded_values[sample_indices(len(encoded_values))]
    numbers = sample[get_number_mask(sample)]
    values = unique(numbers)
    # Trim the extremes, so that one outlier does not inflate the range.
    trimmed_values = values[1:-1] if len(values) > _MAX_UNTRIMMED_VALUES else values
    min_step = _MIN_RELATIVE_STEP * np.ptp(trimmed_values) if len(values) else 0
    gaps = np.diff(values)
    if not len(gaps := gaps[gaps > min_step]):
        return 0.0
    has_repeats = len(gaps) < 0.9 * len(numbers) - 1
    step = float(
        gaps.min() if has_repeats else min(gaps.min(), 2 * compute_median_tolerance(numbers))
    )
    return step if step > min_step else 0.0


@identity_dataclass
class _ColumnSummary:
    """The statistics of one column that determine its order and independence."""

    collision_probability: float
    sample: Floats
    dependency_sample: Floats
    # `ValueFrequencies.is_identifying`, restricted to the duplicated rows.
    is_identifying: Mask | None


class _RowFrequencies(NamedTuple):
    """The value frequencies of each row, combined over all columns."""

    # The columns that distinguish rows, by descending collision probability.
    column_order: list[int]
    # For each row, the sum of the log frequencies of its values.
    log_frequencies: Float32Array
    # The same sum for the duplicated rows, excluding values that may be imputed.
    duplicate_log_frequencies: Float32Array
    has_correlated_columns: bool
    # Whether each duplicated row has free text, which does not repeat by chance.
    has_free_text: Mask
    # The frequencies of at most `_MAX_STORED_COLUMNS` columns.
    column_frequencies: dict[int, ValueFrequencies]


def _find_single_partial_match(unique_rows: UniqueRows, duplicate_indices: Ints) -> int | None:
    """Return the only other row that matches the duplicated rows in most columns, or None.

    Low-cardinality columns are ignored.
    """
    match_counts, column_count = np.zeros(unique_rows.row_count, np.int32), 0
    for column in unique_rows.column_indices:
        bits = unique_rows.get_column(column).view(np.uint64)
        if len(unique(bits[sample_indices(len(bits))])) <= MAX_LOW_CARDINALITY:
            continue
        column_count += 1
        match_counts += np.isin(bits, bits[duplicate_indices])
    match_counts[duplicate_indices] = 0
    rows = np.flatnonzero(2 * match_counts > max(column_count, 2))
    return int(rows[0]) if len(rows) == 1 else None


def _flag_improbable_duplicates(unique_rows: UniqueRows, duplicate_indices: Ints) -> Mask:
    """Return the mask of `duplicate_indices` that have free text or exceed the expected count."""
    frequencies = _compute_row_frequencies(unique_rows, duplicate_indices)
    if frequencies.has_free_text.all():
        return frequencies.has_free_text
    return frequencies.has_free_text | _flag_excess_duplicates(
        unique_rows, duplicate_indices, frequencies
    )


def _flag_excess_duplicates(
    unique_rows: UniqueRows, duplicate_indices: Ints, frequencies: _RowFrequencies
) -> Mask:
    """Return the mask of the least probable `duplicate_indices`.

    They are flagged only if their count significantly exceeds the expected collision count.
    """
    column_order, log_frequencies, duplicate_log_frequencies, has_correlated_columns, *_ = (
        frequencies
    )
    if not column_order:
        return np.zeros(len(duplicate_indices), bool)
    forward_counts, reverse_counts = map_in_threads(
        lambda columns: estimate_collision_counts(
            unique_rows,
            columns,
            log_frequencies,
            has_correlated_columns,
            frequencies.column_frequencies,
        ),
        (column_order, column_order[::-1]),
        _WORKER_COUNT,
    )
    expected_counts = np.maximum(forward_counts, reverse_counts).clip(max=1)
    is_candidate = (expected_counts[duplicate_indices] < _MAX_COLLISION_PROBABILITY) & (
        duplicate_log_frequencies < np.log(_MAX_COLLISION_PROBABILITY / unique_rows.row_count)
    )
    if not len(candidates := np.flatnonzero(is_candidate)):
        return np.zeros(len(duplicate_indices), bool)
    candidates = candidates[
        np.argsort(log_frequencies[duplicate_indices[candidates]], kind="stable")
    ]
    rarity = (-log_frequencies).astype(np.intp)
    candidate_rarity = rarity[duplicate_indices[candidates]]
    rarity_threshold = np.log(unique_rows.row_count**2 / _RARE_ROW_PROBABILITY)
    if not has_correlated_columns and (candidate_rarity > rarity_threshold).all():
        # Ignore the two rows of the closest partial match.
        expected_counts[np.argpartition(expected_counts, -min(2, len(expected_counts)))[-2:]] = 0
    # The expected number of duplicates among the rows of at least each rarity.
    cumulative_counts = np.cumsum(np.bincount(rarity, expected_counts)[::-1], dtype=np.float64)[
        ::-1
    ]
    cumulative_counts *= unique_rows.eligible_fraction
    # Test small counts against all rows at least half as rare, and large counts against rows of
    # similar rarity. Many sparse rows then cannot hide duplicates of dense rows.
    significance_levels = np.where(
        candidate_rarity > rarity_threshold, _RARE_ROW_SIGNIFICANCE_LEVEL, _SIGNIFICANCE_LEVEL
    )
    small_count = _find_max_significant_count(
        cumulative_counts[candidate_rarity // 2], significance_levels
    )
    similar_row_counts = _EXPECTED_COUNT_MARGIN * cumulative_counts[candidate_rarity * 9 // 10]
    large_count = _find_max_significant_count(similar_row_counts, significance_levels)
    if large_count < _LARGE_DUPLICATE_COUNT:
        # `candidates` is sorted with the rarest rows first.
        rare_count = np.count_nonzero(candidate_rarity > rarity_threshold)
        large_count = _find_max_significant_count(
            similar_row_counts[:rare_count], significance_levels[:rare_count]
        )
        large_count = large_count if large_count >= _MIN_RARE_DUPLICATE_COUNT else 0
    return indices_to_mask(candidates[: max(small_count, large_count)], len(duplicate_indices))


def _find_max_significant_count(expected_counts: Floats, significance_levels: Floats) -> int:
    """Return the largest significant count k, where `expected_counts[k - 1]` is its expectation."""
    counts = np.arange(1, len(expected_counts) + 1)
    # For a Poisson variable, P(X >= k) <= mean ** k / k!.
    log_bounds = counts * np.log(expected_counts.clip(min=1e-300)) - np.cumsum(np.log(counts))
    return int(
        counts[
            (log_bounds < np.log(significance_levels))
            & (counts > _EXPECTED_COUNT_MARGIN * expected_counts)
        ].max(initial=0)
    )


def _compute_independence_ratios(summaries: list[_ColumnSummary]) -> Floats:
    """Return the residual ratio of each of `summaries`, or 0 for a function of a category."""
    ratios = np.zeros(len(summaries))
    if summaries:
        is_dependent = flag_dependent_columns([summary.dependency_sample for summary in summaries])
        ratios[~is_dependent] = compute_residual_ratios(
            [summary.sample for summary in compress(summaries, ~is_dependent)]
        )
    return ratios


def _compute_row_frequencies(unique_rows: UniqueRows, duplicate_indices: Ints) -> _RowFrequencies:
    """Sum the log frequencies of each row over the columns that are not derived from others."""

    def summarize_column(column: int) -> tuple[_ColumnSummary, ValueFrequencies, Float32Array]:
        """Return the summary of `column`, its frequencies, and those of the duplicated rows."""
        encoded_values = unique_rows.get_column(column)
        frequencies = ValueFrequencies.from_values(encoded_values, unique_rows.is_highly_duplicated)
        duplicate_terms = frequencies.get_log_frequencies(duplicate_indices)
        if not frequencies.is_low_cardinality:
            duplicate_terms[
                find_likely_imputed_rows(
                    encoded_values, duplicate_indices, unique_rows.is_frequent[duplicate_indices]
                )
            ] = 0
        collision_probability, sample = (
            float(
                take(np.exp(frequencies.log_frequency_by_code), frequencies.frequency_codes).mean()
            ),
            encoded_values[sample_indices(len(encoded_values), 256)],
        )
        is_identifying = (
            None
            if frequencies.is_identifying is None
            else frequencies.is_identifying[duplicate_indices]
        )
        dependency_sample = encoded_values[
            sample_indices(len(encoded_values), DEPENDENCY_SAMPLE_SIZE)
        ]
        return (
            _ColumnSummary(collision_probability, sample, dependency_sample, is_identifying),
            frequencies,
            duplicate_terms,
        )

    log_frequencies, duplicate_log_frequencies = (
        np.zeros(unique_rows.row_count, np.float32),
        np.zeros(len(duplicate_indices), np.float32),
    )
    summaries, column_frequencies = {}, dict[int, ValueFrequencies]()
    column_results = map_in_threads(summarize_column, unique_rows.column_indices, _WORKER_COUNT)
    for column, (summary, frequencies, duplicate_terms) in zip(
        unique_rows.column_indices, column_results, strict=True
    ):
        log_frequencies += frequencies.get_log_frequencies()
        duplicate_log_frequencies += duplicate_terms
        if summary.collision_probability < 1:
            summaries[column] = summary
            if len(column_frequencies) < _MAX_STORED_COLUMNS:
                column_frequencies[column] = frequencies
    column_order = sorted(summaries, key=lambda column: -summaries[column].collision_probability)
    residual_ratios = _compute_independence_ratios([summaries[column] for column in column_order])
    for column in np.array(column_order, int)[residual_ratios < _DERIVED_RESIDUAL_RATIO].tolist():
        _, frequencies, duplicate_terms = summarize_column(column)
        log_frequencies -= frequencies.get_log_frequencies()
        duplicate_log_frequencies -= duplicate_terms
        column_order.remove(column)
    # Partial matches need two columns, or three if the rows describe categories.
    is_narrow = len(column_order) < (3 if unique_rows.is_highly_duplicated else 2)
    free_text_masks = [
        column_summary.is_identifying
        for column_summary in summaries.values()
        if column_summary.is_identifying is not None
    ]
    has_free_text = np.logical_or.reduce([np.zeros(len(duplicate_indices), bool), *free_text_masks])
    if is_narrow and not free_text_masks:
        column_order = []
    has_correlated_columns = bool(
        (
            residual_ratios[residual_ratios >= _DERIVED_RESIDUAL_RATIO] < _CORRELATED_RESIDUAL_RATIO
        ).any()
    )
    return _RowFrequencies(
        column_order,
        log_frequencies.clip(max=0),
        duplicate_log_frequencies,
        has_correlated_columns,
        has_free_text,
        column_frequencies,
    )
