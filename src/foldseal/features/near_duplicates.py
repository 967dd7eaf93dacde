"""Detection of rows that equal another row after rounding or a cast to float32.

A grid index, refined one column at a time, avoids comparing all pairs of rows.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import cycle
from typing import Self

import numpy as np

from foldseal.columnar.arrays import (
    Floats,
    Ints,
    Mask,
    expand_ranges,
    factorize,
    find_indices,
    find_run_starts,
    indices_to_mask,
    make_chunk_slices,
    sample_indices,
    unique,
)
from foldseal.columnar.threads import run_for_each_chunk
from foldseal.features.collision_model import UniqueRows, flag_significant_duplicates
from foldseal.features.encoding import (
    compute_rounding_tolerance,
    get_number_mask,
    update_row_hashes,
)
from foldseal.features.matrix import FeatureMatrix
from foldseal.frozen_dataclass import identity_dataclass

# The maximum number of probes, or candidate pairs, beyond one per row.
EXTRA_PROBE_CAPACITY = 4_000_000
_MIN_BINARY_SEARCH_EDGES = 8

# Start with few bins, so that a coarsely rounded row probes few buckets. Use more bins when those
# stop separating rows, as with few or correlated columns.
_BIN_COUNTS = (8, 64, 1024, 16_384)
_MIN_COLLISION_REDUCTION = 2
_MAX_INDEXED_COLUMNS = 64
# A bucket often contains both the query row and its source.
_LEAF_BUCKET_SIZE = 2
# A row with more candidates than this after the last column is too ambiguous to match.
_MAX_CANDIDATES = 16
_COMMON_ZERO_FRACTION = 0.02
# Temporary arrays of this many values fit in the CPU cache.
_CHUNK_SIZE = 1 << 16

_MAX_CATEGORICAL_INTEGERS = 20
# The number of significance tests. Each retry drops the more coarsely rounded half of the pairs.
_MAX_ATTEMPTS = 3
# A row with more possible sources than this is too coarse to match.
_MAX_SOURCE_ROWS = 3


@identity_dataclass
class QuantileBins:
    """Value ranges of a column that contain about the same number of rows each."""

    edges: Floats

    @classmethod
    def from_values(cls, encoded_values: Floats, bin_count: int) -> Self:
        """Estimate at most `bin_count` bins from a sample of `encoded_values`."""
        sample = encoded_values[sample_indices(len(encoded_values), 4 * bin_count + 1024)]
        numbers = np.sort(sample[get_number_mask(sample)])
        bin_maxima = unique(
            numbers[np.arange(1, bin_count) * len(numbers) // bin_count if len(numbers) else []]
        )
        next_indices = np.searchsorted(numbers, bin_maxima, "right")
        bin_maxima, next_indices = (
            bin_maxima[next_indices < len(numbers)],
            next_indices[next_indices < len(numbers)],
        )
        # An edge midway between two values is within the tolerance of the fewest rows.
        return cls((bin_maxima + numbers[next_indices]) / 2)

    def assign_bins(self, values: Floats) -> Ints:
        """Return the bin index of each of `values`."""
        if len(self.edges) >= _MIN_BINARY_SEARCH_EDGES:
            return np.searchsorted(self.edges, values).astype(np.int16)
        # Several times faster than a binary search.
        bin_indices = np.zeros(len(values), np.uint8)
        for edge in self.edges:
            bin_indices += (values > edge).view(np.uint8)
        return bin_indices.astype(np.int16)

    def find_bin_ranges(
        self, bin_indices: Ints, values: Floats, tolerances: Floats
    ) -> tuple[Ints, Ints]:
        """Return the first and last bin within `tolerances` of `values` in `bin_indices`."""
        bounds = np.concatenate([[-np.inf], self.edges, [np.inf]])
        first_bins, last_bins = bin_indices.copy(), bin_indices.copy()
        rows = np.flatnonzero(tolerances > 0)
        values, tolerances, bin_indices = values[rows], tolerances[rows], bin_indices[rows]
        crosses_edge = (values - tolerances <= bounds[bin_indices]) | (
            values + tolerances > bounds[bin_indices + 1]
        )
        first_bins[rows[crosses_edge]] = self.assign_bins(
            values[crosses_edge] - tolerances[crosses_edge]
        )
        last_bins[rows[crosses_edge]] = self.assign_bins(
            values[crosses_edge] + tolerances[crosses_edge]
        )
        return first_bins, last_bins


class GridIndex:
    """A grid index for near-duplicate search.

    Each row is in one bucket, and each query row probes every bucket that may contain its unrounded
    source.
    """

    def __init__(self, bucket_ids: Ints, bucket_count: int) -> None:
        self._capacity = len(bucket_ids) + EXTRA_PROBE_CAPACITY
        self._row_indices = self.query_rows = np.arange(len(bucket_ids), dtype=np.int32)
        self._bucket_ids = self._probe_buckets = bucket_ids.astype(np.int32)
        self._bucket_sizes = np.bincount(self._bucket_ids, minlength=bucket_count)

    @property
    def collision_count(self) -> float:
        """The number of ordered pairs of rows that share a bucket."""
        return float(np.square(self._bucket_sizes, dtype=np.float64).sum())

    def pop_candidate_pairs(self, max_bucket_size: int) -> Ints:
        """Remove the buckets of at most `max_bucket_size` rows, and return their pairs."""
        leaf_sizes = np.where(self._bucket_sizes <= max_bucket_size, self._bucket_sizes, 0)
        is_leaf_probe = (self._bucket_sizes <= max_bucket_size)[self._probe_buckets]
        if not is_leaf_probe.any():
            return np.empty((2, 0), np.int32)
        query_rows, probe_buckets = (
            self.query_rows[is_leaf_probe],
            self._probe_buckets[is_leaf_probe],
        )
        self.query_rows, self._probe_buckets = (
            self.query_rows[~is_leaf_probe],
            self._probe_buckets[~is_leaf_probe],
        )
        if leaf_sizes[probe_buckets].sum() > 2 * self._capacity:
            # This many candidates are coincidental. Keep the probes with the fewest candidates,
            # which are the most likely duplicates.
            order = np.argsort(leaf_sizes[probe_buckets], kind="stable")
            order = order[np.cumsum(leaf_sizes[probe_buckets[order]]) <= 2 * self._capacity]
            query_rows, probe_buckets = query_rows[order], probe_buckets[order]
        is_leaf_row = (leaf_sizes > 0)[self._bucket_ids]
        rows = self._row_indices[is_leaf_row][np.argsort(self._bucket_ids[is_leaf_row])]
        self._row_indices, self._bucket_ids = (
            self._row_indices[~is_leaf_row],
            self._bucket_ids[~is_leaf_row],
        )
        self._bucket_sizes -= leaf_sizes
        stops = np.cumsum(leaf_sizes)[probe_buckets]
        candidate_rows = rows[expand_ranges(stops - leaf_sizes[probe_buckets], stops)]
        query_rows = np.repeat(query_rows, leaf_sizes[probe_buckets])
        return np.stack(
            [query_rows[query_rows != candidate_rows], candidate_rows[query_rows != candidate_rows]]
        )

    def split_buckets(
        self, bin_indices: Ints, first_bins: Ints, last_bins: Ints, bin_count: int
    ) -> None:
        """Subdivide each bucket by `bin_indices`, and probe from `first_bins` to `last_bins`."""
        query_bins = first_bins[self.query_rows]
        extra_counts = last_bins[self.query_rows] - query_bins
        probe_buckets = self._probe_buckets.astype(np.int64) * bin_count + query_bins
        wide_probes = self._limit_probes(np.flatnonzero(extra_counts), extra_counts)
        probe_buckets = np.concatenate(
            [
                probe_buckets,
                expand_ranges(
                    probe_buckets[wide_probes] + 1,
                    probe_buckets[wide_probes] + 1 + extra_counts[wide_probes],
                ),
            ]
        )
        query_rows = np.concatenate(
            [self.query_rows, np.repeat(self.query_rows[wide_probes], extra_counts[wide_probes])]
        )
        bucket_ids = self._bucket_ids.astype(np.int64) * bin_count + bin_indices[self._row_indices]
        if (bucket_count := len(self._bucket_sizes) * bin_count) > len(bucket_ids):
            dense_ids, bucket_count = factorize(bucket_ids)
            sparse_ids = np.empty(bucket_count, np.int64)
            sparse_ids[dense_ids] = bucket_ids
            bucket_ids, probe_buckets = dense_ids, find_indices(probe_buckets, sparse_ids)
            query_rows, probe_buckets = (
                query_rows[probe_buckets >= 0],
                probe_buckets[probe_buckets >= 0],
            )
        self.query_rows, self._probe_buckets = query_rows, probe_buckets.astype(np.int32)
        self._bucket_ids = bucket_ids.astype(np.int32)
        self._bucket_sizes = np.bincount(self._bucket_ids, minlength=bucket_count)

    def _limit_probes(self, wide_probes: Ints, extra_counts: Ints) -> Ints:
        """Return the subset of `wide_probes` that fits within the capacity.

        Probes of the rows with the lowest precision are dropped first.
        """
        free_capacity = self._capacity - len(self.query_rows)
        if extra_counts.sum(dtype=np.int64) <= free_capacity:
            return wide_probes
        costs = np.bincount(self.query_rows[wide_probes], extra_counts[wide_probes])[
            self.query_rows[wide_probes]
        ]
        cheapest_first = wide_probes[np.argsort(costs, kind="stable")]
        accepted_probes: Ints = cheapest_first[
            np.cumsum(extra_counts[cheapest_first], dtype=np.int64) <= free_capacity
        ]
        return accepted_probes


@identity_dataclass
class NearDuplicateSearch:
    """A search for pairs of rows of which one may be the other after rounding.

    `approximate_columns` may be rounded, and are sorted by descending cardinality. `exact_columns`
    must be equal.
    """

    features: FeatureMatrix
    approximate_columns: Sequence[int]
    exact_columns: Sequence[int]

    def find_pairs(self) -> Ints:
        """Return an array of shape (2, pair count): the rounded rows and their possible sources."""
        verified_pairs, pending_pairs = [], [np.empty((2, 0), np.int32)]
        for candidates in self._iter_candidate_pairs():
            pending_pairs.append(candidates)
            if sum(pairs.shape[1] for pairs in pending_pairs) > EXTRA_PROBE_CAPACITY:
                verified_pairs.append(self._verify_pairs(np.hstack(pending_pairs)))
                del pending_pairs[1:]
        return np.hstack([*verified_pairs, self._verify_pairs(np.hstack(pending_pairs))])

    def _verify_pairs(self, pairs: Ints) -> Ints:
        """Return the `pairs` that are within the rounding tolerance in every approximate column."""
        for column in self.approximate_columns:
            if not pairs.size:
                break
            rounded_values, source_values = self.features[column][pairs]
            is_match = rounded_values.view(np.uint64) == source_values.view(np.uint64)
            rounded_values, source_values = rounded_values[~is_match], source_values[~is_match]
            with np.errstate(invalid="ignore", over="ignore"):
                is_match[~is_match] = np.abs(
                    rounded_values - source_values
                ) <= compute_rounding_tolerance(rounded_values)
            pairs = pairs[:, is_match]
        return pairs

    def _iter_candidate_pairs(self) -> Iterator[Ints]:
        """Refine the grid one column at a time, and yield the pairs from each small bucket."""
        grid, columns = (
            GridIndex(*self._assign_initial_buckets()),
            self.approximate_columns[:_MAX_INDEXED_COLUMNS],
        )
        column_cycle = cycle(columns)
        yield grid.pop_candidate_pairs(_LEAF_BUCKET_SIZE)
        for bin_count in _BIN_COUNTS:
            for _ in columns:
                if not len(grid.query_rows):
                    return
                previous_collision_count = grid.collision_count
                grid.split_buckets(*self._bin_column(next(column_cycle), bin_count))
                has_stalled = (
                    grid.collision_count * _MIN_COLLISION_REDUCTION > previous_collision_count
                )
                yield grid.pop_candidate_pairs(_LEAF_BUCKET_SIZE)
                if has_stalled and bin_count != _BIN_COUNTS[-1]:
                    break
        yield grid.pop_candidate_pairs(_MAX_CANDIDATES)

    def _assign_initial_buckets(self) -> tuple[Ints, int]:
        """Group the rows by `exact_columns`, and return their bucket ids and the bucket count."""
        if not self.exact_columns:
            return np.zeros(self.features.row_count, np.int32), 1
        hashes = np.zeros(self.features.row_count, np.uint64)
        for column in self.exact_columns:
            hashes = update_row_hashes(hashes, self.features[column])
        return factorize(hashes)

    def _bin_column(self, column: int, bin_count: int) -> tuple[Ints, Ints, Ints, int]:
        """Return each row's bin, the first and last bin of its source, and the number of bins."""
        encoded_values = self.features[column]
        bins, row_count = QuantileBins.from_values(encoded_values, bin_count), len(encoded_values)
        zero_fraction = (encoded_values[sample_indices(row_count)] == 0).mean()
        zero_tolerances = self._zero_tolerances if zero_fraction > _COMMON_ZERO_FRACTION else None
        tolerances, min_tolerances = np.empty(row_count), [np.inf]
        bin_indices = np.empty((3, row_count), np.int16)

        def compute_tolerances(chunk: slice) -> None:
            is_zero = encoded_values[chunk] == 0
            tolerances[chunk] = compute_rounding_tolerance(encoded_values[chunk])
            if zero_tolerances is not None:
                np.copyto(tolerances[chunk], zero_tolerances[chunk], where=is_zero)
            is_inexact = (tolerances[chunk] > 0) & ~is_zero
            min_tolerances.append(tolerances[chunk].min(where=is_inexact, initial=np.inf))

        def assign_bins(chunk: slice) -> None:
            # The most precise values cannot be rounded from other values in the column.
            tolerances[chunk] *= tolerances[chunk] >= 1.5 * min_tolerance
            bin_indices[0, chunk] = bins.assign_bins(encoded_values[chunk])
            bin_indices[1:, chunk] = bins.find_bin_ranges(
                bin_indices[0, chunk], encoded_values[chunk], tolerances[chunk]
            )

        chunks = make_chunk_slices(row_count, _CHUNK_SIZE)
        run_for_each_chunk(compute_tolerances, chunks, row_count)
        min_tolerance = min(min_tolerances)
        run_for_each_chunk(assign_bins, chunks, row_count)
        return bin_indices[0], bin_indices[1], bin_indices[2], len(bins.edges) + 1

    @cached_property
    def _zero_tolerances(self) -> Floats:
        """The rounding tolerance of a zero in each row.

        The precision of a zero cannot be inferred from its digits, so it is estimated from the
        row's other values.
        """
        row_tolerances = np.full(self.features.row_count, 0.5)
        for column in self.approximate_columns[:_MAX_INDEXED_COLUMNS]:
            tolerances = compute_rounding_tolerance(self.features[column])
            np.minimum(row_tolerances, tolerances, out=row_tolerances, where=tolerances > 0)
        return row_tolerances


@identity_dataclass
class ColumnProfile:
    """The cardinality of a column, and whether its values may be rounded."""

    # The number of distinct values in a sample of the column.
    unique_count: int
    may_be_rounded: bool
    sample: Floats

    @classmethod
    def from_values(cls, encoded_values: Floats) -> Self:
        """Return the profile of `encoded_values`.

        A column is treated as possibly rounded if it has non-integers or high cardinality.
        """
        values = unique(encoded_values[sample_indices(len(encoded_values))].view(np.uint64)).view(
            np.float64
        )
        has_many_numbers = np.count_nonzero(get_number_mask(values)) > _MAX_CATEGORICAL_INTEGERS
        may_be_rounded = bool(
            has_many_numbers
            or (get_number_mask(encoded_values) & (encoded_values != np.rint(encoded_values))).any()
        )
        return cls(
            len(values), may_be_rounded, encoded_values[sample_indices(len(encoded_values), 64)]
        )


@identity_dataclass
class RoundedDuplicateDetector:
    """A detector of rounded duplicates among distinct rows of different entities."""

    unique_rows: UniqueRows
    column_profiles: dict[int, ColumnProfile]
    entity_ids: Ints | None
    features: FeatureMatrix

    @property
    def _approximate_columns(self) -> list[int]:
        """The columns that may be rounded, by descending cardinality."""
        columns = [
            column for column, profile in self.column_profiles.items() if profile.may_be_rounded
        ]
        return sorted(columns, key=lambda column: self.column_profiles[column].unique_count)[::-1]

    def find_pairs(self) -> tuple[Ints, Ints]:
        """Return the statistically significant rounded rows, and the source row of each."""
        no_rows = np.empty(0, np.intp)
        if not self._approximate_columns:
            return no_rows, no_rows
        exact_columns = [
            column for column, profile in self.column_profiles.items() if not profile.may_be_rounded
        ]
        rounded_rows, source_rows = NearDuplicateSearch(
            self.features, self._approximate_columns, exact_columns
        ).find_pairs()
        if self.entity_ids is not None:
            has_other_entity = self.entity_ids[rounded_rows] != self.entity_ids[source_rows]
            rounded_rows, source_rows = (
                rounded_rows[has_other_entity],
                source_rows[has_other_entity],
            )
        is_unambiguous = np.bincount(rounded_rows)[rounded_rows] <= _MAX_SOURCE_ROWS
        rounded_rows, source_rows = rounded_rows[is_unambiguous], source_rows[is_unambiguous]
        rounded_rows, source_rows = _drop_symmetric_pairs(
            rounded_rows, source_rows, self.features.row_count
        )
        is_retained = ~indices_to_mask(rounded_rows, self.features.row_count)
        is_retained[source_rows] = True
        is_frequent = self.unique_rows.is_frequent.copy()
        is_frequent[source_rows[is_frequent[rounded_rows]]] = True
        duplicate_count = self.unique_rows.duplicate_count + len(rounded_rows)
        retained_rows = replace(
            self.unique_rows, is_frequent=is_frequent[is_retained], duplicate_count=duplicate_count
        )
        for _ in range(_MAX_ATTEMPTS):
            if not len(rounded_rows):
                break
            steps, eligible_fraction, precision_losses = self._estimate_rounding_steps(
                rounded_rows, source_rows
            )
            # Test the pairs as exact duplicates, in a table in which every row is rounded.
            get_column = partial(self._quantize_column, steps, is_retained)
            duplicate_indices = unique(source_rows)
            quantized_rows = replace(
                retained_rows, get_column=get_column, eligible_fraction=eligible_fraction
            )
            is_significant = flag_significant_duplicates(
                quantized_rows, np.cumsum(is_retained, dtype=np.int32)[duplicate_indices] - 1
            )
            if (
                is_significant := is_significant[np.searchsorted(duplicate_indices, source_rows)]
            ).any():
                return rounded_rows[is_significant], source_rows[is_significant]
            precise_pairs = np.argsort(precision_losses, kind="stable")[
                : len(precision_losses) // 2
            ]
            rounded_rows, source_rows = rounded_rows[precise_pairs], source_rows[precise_pairs]
        return no_rows, no_rows

    def _estimate_rounding_steps(
        self, rounded_rows: Ints, source_rows: Ints
    ) -> tuple[dict[int, float], float, Floats]:
        """Estimate how `rounded_rows` were rounded from `source_rows`.

        Return each column's median step, the fraction of rows that look equally rounded, and each
        pair's loss of precision.
        """
        steps, precision_losses = {}, np.zeros(len(rounded_rows))
        eligible_fraction = len(rounded_rows) / self.features.row_count
        for column in self._approximate_columns:
            encoded_values = self.features[column]
            is_different = encoded_values[rounded_rows].view(np.uint64) != encoded_values[
                source_rows
            ].view(np.uint64)
            if is_different.any():
                widths = 2 * compute_rounding_tolerance(encoded_values[rounded_rows[is_different]])
                steps[column] = float(np.sort(widths)[len(widths) // 2])
                precision_losses[is_different] += np.log(widths) - np.log(
                    np.abs(encoded_values[source_rows[is_different]]) + 1
                )
                sample = compute_rounding_tolerance(
                    encoded_values[sample_indices(len(encoded_values))]
                )
                rounded_count = np.count_nonzero(sample > steps[column] / 10)
                eligible_fraction = max(eligible_fraction, 2 * (rounded_count + 1) / len(sample))
        return steps, min(eligible_fraction, 1.0), precision_losses

    def _quantize_column(self, steps: dict[int, float], rows: Mask, column: int) -> Floats:
        """Return `column` in integer multiples of its step, so that digits reflect precision."""
        encoded_values = self.features[column][rows]
        if step := steps.get(column):
            np.divide(
                encoded_values, step, out=encoded_values, where=get_number_mask(encoded_values)
            )
            np.rint(encoded_values, out=encoded_values)
            encoded_values += 0.0
        return encoded_values


def _drop_symmetric_pairs(
    rounded_rows: Ints, source_rows: Ints, row_count: int
) -> tuple[Ints, Ints]:
    """Deduplicate pairs of `rounded_rows` and `source_rows` that match in both directions."""
    pair_ids = np.minimum(rounded_rows, source_rows).astype(np.int64) * row_count + np.maximum(
        rounded_rows, source_rows
    )
    order = np.lexsort((-rounded_rows, pair_ids))
    first_indices = order[find_run_starts(pair_ids[order])]
    return rounded_rows[first_indices], source_rows[first_indices]
