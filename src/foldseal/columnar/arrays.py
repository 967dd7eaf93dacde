"""NumPy helpers for codes, indices, ranks and samples."""

import math
from math import log
from typing import Any

import numpy as np
from numpy.typing import NDArray

# Integers of any width: NumPy's type annotations cannot follow the conversions between widths.
Ints = NDArray[Any]
Mask = NDArray[np.bool_]
Floats = NDArray[np.float64]
Timestamps = NDArray[np.datetime64]

# NumPy indexes twice as fast with `intp` indices, and this many of them fit in the CPU cache.
_CHUNK_SIZE = 1 << 16


def get_code_dtype(category_count: int) -> np.dtype[Any]:
    """Return the smallest dtype that holds 0 to `category_count`, inclusive."""
    return np.min_scalar_type(category_count) if category_count < 1 << 32 else np.dtype(np.int64)


def downcast_codes(codes: Ints, category_count: int) -> Ints:
    return codes.astype(get_code_dtype(category_count), copy=False)


def find_run_starts(values: NDArray[np.generic]) -> Mask:
    """Return a mask of the first item in each run of equal `values`."""
    is_start = np.ones(len(values), bool)
    np.not_equal(values[1:], values[:-1], out=is_start[1:])
    return is_start


def unique[Item: np.generic](values: NDArray[Item]) -> NDArray[Item]:
    """Return the sorted distinct `values`.

    The first call to `np.unique` imports `numpy.ma`, which would slow down every command.
    """
    sorted_values = np.sort(values)
    return sorted_values[find_run_starts(sorted_values)]


def make_chunk_slices(length: int, chunk_size: int) -> list[slice]:
    """Return slices of at most `chunk_size` items that cover `length` items, to bound memory."""
    return [slice(start, min(start + chunk_size, length)) for start in range(0, length, chunk_size)]


def is_strictly_increasing(values: Ints) -> bool:
    return bool((values[1:] > values[:-1]).all())


def fits_lookup_table(value_range: int, value_count: int) -> bool:
    """Return whether a lookup table is faster than sorting `value_count` values.

    `value_range` is the number of entries in the lookup table.
    """
    return value_range <= 8 * value_count


def has_duplicates(codes: Ints) -> bool:
    """Return whether any of `codes` occurs more than once."""
    if is_strictly_increasing(codes):
        return False
    if fits_lookup_table(value_range := int(codes.max()) + 1, len(codes)):
        return int(np.count_nonzero(indices_to_mask(codes, value_range))) < len(codes)
    return not is_strictly_increasing(np.sort(codes))


def build_index_table(codes: Ints, table_size: int) -> Ints:
    """Return a lookup table that maps each code below `table_size` to its index in `codes`.

    The entry is -1 if the code does not occur in `codes`.
    """
    index_table = np.full(table_size, -1, np.int32)
    for chunk in make_chunk_slices(len(codes), _CHUNK_SIZE):
        chunk_indices = np.arange(chunk.start, chunk.stop, dtype=np.int32)
        index_table[codes[chunk].astype(np.intp, copy=False)] = chunk_indices
    return index_table


def argsort_keys(keys: Ints) -> Ints:
    """Return `argsort_stable(keys)`, using a lookup table if `keys` are dense and distinct."""
    if len(keys) and fits_lookup_table(value_range := int(keys.max()) + 1, len(keys)):
        index_table = build_index_table(keys, value_range)
        if len(order := index_table[index_table >= 0]) == len(keys):
            return order
    return argsort_stable(keys)


def find_indices(values: Ints, value_set: Ints) -> Ints:
    """Return the index of each of `values` in `value_set`, or -1 if it is absent."""
    if not len(value_set):
        return np.full(len(values), -1)
    low, high = int(value_set.min()), int(value_set.max())
    if low >= 0 and fits_lookup_table(high, len(value_set)):
        indices = build_index_table(value_set, high + 2).take(values, mode="clip")
        indices[values < 0] = -1
        return indices
    order = (
        np.arange(len(value_set))
        if is_strictly_increasing(value_set)
        else argsort_stable(value_set)
    )
    nearest = order[np.searchsorted(value_set[order], values).clip(max=len(value_set) - 1)]
    return np.where(value_set[nearest] == values, nearest, -1)


def argsort_stable(codes: Ints) -> Ints:
    """Return the indices that stably sort `codes`."""
    index_bits = len(codes).bit_length()
    # NumPy's stable sort is a radix sort for types of at most 16 bits.
    if (
        codes.dtype.kind not in "iu"
        or codes.itemsize <= 2
        or codes.min(initial=0) < 0
        or int(codes.max(initial=0)).bit_length() + index_bits > 63
    ):
        return np.argsort(codes, kind="stable")
    # Sorting packed (code, index) pairs is several times faster than `argsort`.
    pairs = codes.astype(np.int64)
    pairs <<= index_bits
    pairs |= np.arange(len(codes), dtype=np.uint32)
    pairs.sort()
    pairs &= (1 << index_bits) - 1
    return pairs


def factorize(values: Ints) -> tuple[Ints, int]:
    """Return order-preserving, consecutive codes for `values`, and the number of categories."""
    are_indices = len(values) and values.dtype.kind != "f" and values.min() >= 0
    if are_indices and fits_lookup_table(value_range := int(values.max()) + 1, len(values)):
        category_count = int(np.count_nonzero(is_used := indices_to_mask(values, value_range)))
        return downcast_codes(np.cumsum(is_used, dtype=np.uint32) - 1, category_count)[
            values
        ], category_count
    order = argsort_stable(values) if values.dtype == np.uint32 else np.argsort(values)
    is_run_start = find_run_starts(values[order])
    category_count = int(np.count_nonzero(is_run_start))
    codes = np.empty(len(values), get_code_dtype(category_count))
    codes[order] = np.cumsum(is_run_start, dtype=codes.dtype) - 1
    return codes, category_count


def combine_codes(columns: list[tuple[Ints, int]]) -> tuple[Ints, int]:
    """Return one code per row of `columns`, and an exclusive upper bound on those codes.

    Each column is a (codes, category count) pair. The first column is the most significant.
    """
    combined_codes, code_range = columns[0]
    for codes, category_count in columns[1:]:
        if code_range * category_count >= 1 << 62:
            combined_codes, code_range = factorize(combined_codes)
        code_range *= category_count
        combined_codes = combined_codes.astype(np.uint32 if code_range < 1 << 32 else np.int64)
        combined_codes *= category_count
        combined_codes += codes
    return combined_codes, code_range


def indices_to_mask(indices: Ints, length: int) -> Mask:
    """Return a mask of `length` items that is true at `indices`."""
    mask = np.zeros(length, bool)
    for chunk in make_chunk_slices(len(indices), _CHUNK_SIZE):
        mask[indices[chunk].astype(np.intp, copy=False)] = True
    return mask


def count_codes(codes: Ints, category_count: int) -> Ints:
    """Return the frequency of each of `codes`, without the `intp` copy of `np.bincount`."""
    counts = np.zeros(category_count, np.int64)
    for chunk in make_chunk_slices(len(codes), max(category_count, _CHUNK_SIZE)):
        counts += np.bincount(codes[chunk], minlength=category_count)
    return counts


def expand_ranges(starts: Ints, stops: Ints) -> Ints:
    """Return the concatenated integers of the half-open ranges from `starts` to `stops`."""
    lengths = stops - starts
    indices: Ints = np.repeat(stops - np.cumsum(lengths), lengths)
    indices += np.arange(len(indices))
    return indices


def find_duplicate_rows(keys: Ints) -> Ints:
    """Return the indices of `keys` that repeat an earlier key."""
    if not has_duplicates(keys):
        return np.empty(0, np.intp)
    order = argsort_stable(keys)
    return np.sort(order[~find_run_starts(keys[order])])


def find_connected_components(columns: list[tuple[Ints, int]]) -> Ints:
    """Return each row's component, where rows that share a code in any of `columns` are linked.

    A component is identified by its lowest code in the first column.
    """
    first_codes, category_count = columns[0]
    roots = np.arange(category_count)
    while True:
        previous_roots = roots.copy()
        for codes, other_category_count in columns[1:]:
            min_roots = np.full(other_category_count, category_count)
            np.minimum.at(min_roots, codes, roots[first_codes])
            np.minimum.at(roots, roots[first_codes], min_roots[codes])
            while not np.array_equal(next_roots := roots[roots], roots):
                roots = next_roots
        if np.array_equal(previous_roots, roots):
            return downcast_codes(roots, category_count)[first_codes]


@np.errstate(over="ignore", invalid="ignore")
def compute_mean(values: Floats) -> float:
    """Return the mean of `values`, even if their sum overflows."""
    mean = float(values.mean())
    return mean if math.isfinite(mean) else 2 * float((values / (2 * len(values))).sum())


def compute_ranks(values: Floats, groups: Ints | None = None) -> Floats:
    """Return zero-based ranks, ordered by `groups` and then `values`. Ties get their mean rank."""
    order = np.argsort(values)
    if groups is None:
        starts = np.flatnonzero(find_run_starts(values[order]))
    else:
        order = order[argsort_stable(groups[order])]
        starts = np.flatnonzero(find_run_starts(groups[order]) | find_run_starts(values[order]))
    tie_counts = np.diff(starts, append=len(values))
    ranks = np.empty(len(values))
    ranks[order] = np.repeat(starts + (tie_counts - 1) / 2, tie_counts)
    return ranks


def compute_auc(positive_counts: Ints, negative_counts: Ints) -> float:
    """Return the probability that a positive row outranks a negative one. Ties count half.

    `positive_counts` and `negative_counts` hold the number of rows for each score, in ascending
    order of score. The result is NaN if either class has no rows.
    """
    if not (pair_count := int(positive_counts.sum()) * int(negative_counts.sum())):
        return math.nan
    return int((positive_counts * (2 * np.cumsum(negative_counts) - negative_counts)).sum()) / (
        2 * pair_count
    )


def subsample_values[Item: np.generic](values: NDArray[Item], max_count: int) -> NDArray[Item]:
    """Return a view of at most `max_count` of `values`, with a constant stride."""
    return values[:: len(values) // max_count + 1]


def sample_indices(row_count: int, max_count: int = 1024) -> Ints:
    """Return at most `max_count` row indices, spread over `row_count` rows.

    A sample can guide a search or refute a hypothesis, but proves nothing about the other rows.
    """
    if row_count <= max_count:
        return np.arange(row_count)
    # A constant stride could match the period of a panel and sample only one id.
    stride = row_count // max_count
    return (
        np.arange(max_count) * row_count // max_count
        + np.arange(max_count) ** 2 * 7919 % 104_729 % stride
    )


def compute_bernoulli_divergence(rate: float, probability: float) -> float:
    """Return the Kullback-Leibler divergence of a positive success `rate` from `probability`.

    Times the number of trials, it is the negative exponent of the Chernoff bound.
    """
    divergence = rate * log(rate / probability)
    if rate < 1:
        divergence += (1 - rate) * log((1 - rate) / (1 - probability))
    return divergence
