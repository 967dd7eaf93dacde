"""Detection of columns whose values are no independent evidence that two rows are duplicates."""

from itertools import chain, combinations, islice

import numpy as np

from foldseal.columnar.arrays import Floats, Ints, Mask

DEPENDENCY_SAMPLE_SIZE = 1024
# The limit on columns times determinants, which keeps the time linear in wide tables.
_MAX_COMPARISONS = 100_000
_MAX_PAIRED_DETERMINANTS = 16
# An independent column would have this many mismatches where a dependent column has none.
_MIN_EXPECTED_MISMATCHES = 6
# Both tolerances allow for rounding to three decimals.
_NORM_TOLERANCE, _QUOTIENT_TOLERANCE = 0.005, 0.01
_MIN_NORMALIZED_FRACTION = 0.9
# About 1 for indicators, and about `_QUOTIENT_TOLERANCE` or less for measurements.
_MIN_PROPORTIONAL_FRACTION = 0.25


def flag_dependent_columns(samples: list[Floats]) -> Mask:
    """Return the mask of `samples` that are a function of one or two other, categorical samples.

    `samples` hold the same rows of each column, sorted by ascending cardinality.
    """
    codes = np.array([_encode_by_first_row(sample.view(np.int64)) for sample in samples])
    row_count = codes.shape[1]
    mismatch_rates = np.array([1 - np.square(np.bincount(row) / row_count).sum() for row in codes])
    is_dependent, determinants = np.zeros(len(samples), bool), dict[bytes, int]()
    for column in reversed(range(len(samples))):
        if _is_categorical(codes[column]):
            is_dependent[column] = determinants.setdefault(codes[column].tobytes(), column) > column
    keys = chain(
        combinations(determinants.values(), 1),
        combinations(islice(determinants.values(), _MAX_PAIRED_DETERMINANTS), 2),
    )
    for key in map(list, islice(keys, _MAX_COMPARISONS // len(samples))):
        if is_dependent[key].any():
            continue
        first_rows = _encode_by_first_row(
            codes[key[0]].astype(np.int32) * row_count + codes[key[-1]]
        )
        if _is_categorical(first_rows):
            pair_count = np.count_nonzero(first_rows != np.arange(row_count))
            is_determined = (codes == codes.take(first_rows, axis=1)).all(axis=1)
            is_determined[key] = False
            is_dependent |= is_determined & (
                pair_count * mismatch_rates >= _MIN_EXPECTED_MISMATCHES
            )
    return is_dependent


def find_normalized_indicator_columns(samples: dict[int, Floats]) -> set[int]:
    """Return the columns of `samples` that are weighted indicators divided by their row's norm.

    TF-IDF of one-hot columns is an example. The values look like precise measurements, but the
    positions of a row's zeros determine them.
    """
    columns = [
        column for column, sample in samples.items() if ((sample >= 0) & (sample <= 1)).all()
    ]
    if not columns:
        return set()
    table = np.array([samples[column] for column in columns]).T
    if table.all():
        return set()
    table = table[table.any(axis=1)]
    is_normalized = len(table) and any(
        (np.abs((table**power).sum(axis=1) - 1) < _NORM_TOLERANCE).mean() > _MIN_NORMALIZED_FRACTION
        for power in (1, 2)
    )
    return set(columns) if is_normalized and _has_proportional_rows(table) else set()


def _has_proportional_rows(table: Floats) -> bool:
    """Return whether many row pairs of `table` are proportional in their common nonzero columns."""
    table = np.unique(table, axis=0)
    pair_count = proportional_count = 0
    for index, row in enumerate(table):
        quotients = table[:index].compress(row > 0, axis=1) / row[row > 0]
        quotients = quotients[np.count_nonzero(quotients, axis=1) > 1]
        minima = quotients.min(axis=1, where=quotients > 0, initial=np.inf)
        pair_count += len(quotients)
        proportional_count += int(
            np.count_nonzero(quotients.max(axis=1) < minima * (1 + _QUOTIENT_TOLERANCE))
        )
    return proportional_count > _MIN_PROPORTIONAL_FRACTION * pair_count


def _is_categorical(codes: Ints) -> bool:
    """Return whether most `codes` other than their mode repeat.

    Sparse measurements may share their zeros or nulls, and be independent.
    """
    counts = np.bincount(codes)
    return bool(2 * np.count_nonzero(counts == 1) < len(codes) - counts.max())


def _encode_by_first_row(values: Ints) -> Ints:
    """Return the first row with each of `values`, which every recoding preserves."""
    _, first_rows, codes = np.unique(values, return_index=True, return_inverse=True)
    return first_rows.astype(np.int16).take(codes)
