"""Detection of a copy or a recoding of the label that is wrong in a few rows."""

import numpy as np

from foldseal.columnar.arrays import Floats, Ints, Mask, factorize, unique
from foldseal.features.encoding import get_number_mask
from foldseal.features.label_associations import NearCopy
from foldseal.features.target import MAX_CLASS_COUNT, EncodedTarget

# The maximum share of mismatches in each class, and in a sample, which may overestimate it.
_MAX_MISMATCH_RATE, _MAX_SAMPLE_MISMATCH_RATE = 0.005, 0.03
# The minimum number of independent, matching rows outside the most frequent class.
_MIN_MINORITY_ROWS = 20
# The previous value of a persistent label is wrong at every change, and a copy at about 0.5%.
_MAX_CHANGE_MISMATCH_RATE = 0.1


def find_near_copy(encoded_values: Floats, target: EncodedTarget) -> NearCopy | None:
    """Return a `NearCopy` if `encoded_values` determine the label in almost all rows.

    The match rate must be at least 99.5% in each class of `target`.
    """
    sample = target.sample_indices[~np.isnan(encoded_values[target.sample_indices])]
    is_match = _match_rows(encoded_values, sample, target)
    if is_match is None or 1 - is_match.mean() > _MAX_SAMPLE_MISMATCH_RATE:
        return None
    rows = np.flatnonzero(~np.isnan(encoded_values))
    if (is_match := _match_rows(encoded_values, rows, target)) is None or is_match.all():
        return None
    classes = target.label_codes[rows]
    is_minority = classes != np.argmax(np.bincount(classes))
    if target.is_numeric:
        # A label that is mostly zero must also match in its other rows.
        classes = is_minority.astype(np.uint8)
    if (np.bincount(classes, ~is_match) > _MAX_MISMATCH_RATE * np.bincount(classes)).any():
        return None
    independent_classes = target.label_codes[rows[is_match & target.independent_row_mask[rows]]]
    class_sizes = np.bincount(independent_classes, minlength=1)
    if class_sizes.sum() - class_sizes.max() < _MIN_MINORITY_ROWS:
        return None
    if _has_mismatches_at_label_changes(rows, is_match, target):
        return None
    return NearCopy(rows[is_match], int(np.count_nonzero(~is_match)))


def _match_rows(encoded_values: Floats, rows: Ints, target: EncodedTarget) -> Mask | None:
    """Return the mask of `rows` in which `encoded_values` are a recoding of the label.

    Return None if no recoding is possible.
    """
    values, classes = encoded_values[rows], target.label_codes[rows]
    if len(rows) < _MIN_MINORITY_ROWS:
        return None
    is_copy: Mask = values == target.encoded_values[rows]
    if target.is_numeric or 1 - is_copy.mean() <= _MAX_MISMATCH_RATE:
        return is_copy
    # Each mismatch may add a distinct value.
    max_value_count = max(MAX_CLASS_COUNT, target.unique_count)
    if len(unique(values)) > max_value_count + _MAX_SAMPLE_MISMATCH_RATE * len(rows):
        return None
    value_codes, value_count = factorize(values)
    pair_codes = value_codes.astype(np.int64) * target.unique_count + classes
    pair_indices, _ = factorize(pair_codes)
    pair_sizes = np.bincount(pair_indices)[pair_indices]
    # A value maps to its most frequent class, if it is also the most frequent value of that class.
    # Several strings may map to one class, but several numbers are a measurement.
    is_match = _is_largest_pair(value_codes, value_count, pair_sizes, classes)
    is_modal_value = _is_largest_pair(classes, target.unique_count, pair_sizes, value_codes)
    is_frequent_text = ~get_number_mask(values) & (pair_sizes > _MAX_MISMATCH_RATE * len(rows))
    return is_match & (is_modal_value | is_frequent_text)


def _is_largest_pair(codes: Ints, code_count: int, pair_sizes: Ints, tiebreaker: Ints) -> Mask:
    """Return the mask of rows with the highest of `pair_sizes` among the rows of their code."""
    keys = pair_sizes * (int(tiebreaker.max()) + 1) + tiebreaker
    max_keys = np.zeros(code_count, np.int64)
    np.maximum.at(max_keys, codes, keys)
    is_largest: Mask = keys == max_keys[codes]
    return is_largest


def _has_mismatches_at_label_changes(rows: Ints, is_match: Mask, target: EncodedTarget) -> bool:
    """Return whether the mismatches in `is_match` coincide with changes of the label.

    This indicates that the column is a lagged value of a label that rarely changes.
    """
    previous_rows = target.previous_rows[rows]
    is_change = (previous_rows >= 0) & (
        target.label_codes[previous_rows] != target.label_codes[rows]
    )
    return bool((is_change & ~is_match).sum() > _MAX_CHANGE_MISMATCH_RATE * is_change.sum())
