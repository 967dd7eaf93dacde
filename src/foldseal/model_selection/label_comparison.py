"""Comparison of a user's labels with the frozen labels: changed, recoded or reordered."""

import numpy as np
from numpy.typing import NDArray

from foldseal.columnar import arrow
from foldseal.columnar.arrays import Floats, Ints, Mask, find_run_starts, unique
from foldseal.dataset.dataset import Labels, require_not_none
from foldseal.dataset.selection import IndexSelection
from foldseal.tables.parsing.key_join import KeyJoin
from foldseal.tables.parsing.labels import LabelColumn, LabelValues, find_class_indices


def find_number_mismatches(actual: Floats, expected: Floats, single_precision: bool) -> Mask:
    """Return the mask of rows where `actual` and `expected` differ by more than rounding error."""
    # pandas' parser can miss the last digits of a double.
    return ~np.isclose(actual, expected, 1e-6 if single_precision else 1e-9, 0)


def find_label_mismatches(actual: Labels, expected: Labels, single_precision: bool) -> Mask:
    """Return the mask of rows where `actual` differs from `expected`."""
    if expected.classes is not None:
        is_mismatch = (
            find_class_indices(actual.classes, expected.classes)[actual.values] != expected.values
        )
    elif expected.kind == "binary":
        is_mismatch = actual.values != expected.values
    else:
        is_mismatch = find_number_mismatches(actual.values, expected.values, single_precision)
    return np.asarray(is_mismatch, bool)


def select_joined_labels(join: KeyJoin) -> tuple[Labels, Labels]:
    """Return the provided and the frozen label of each matched row of `join`."""
    provided, frozen = join.provided_dataset.label, join.frozen_dataset.label
    return (
        require_not_none(provided).select_rows(IndexSelection(join.provided_indices)),
        require_not_none(frozen).select_rows(IndexSelection(join.frozen_indices)),
    )


def find_restated_labels(column: LabelColumn, rows: Ints, frozen_labels: Labels) -> Ints:
    """Return the indices of the `frozen_labels` that differ in `column`.

    Blank labels and a one-to-one recoding are accepted. `rows` holds the table row of each frozen
    label.
    """
    value_indices = column.column.compute_row_codes()[rows]
    labelled_indices = np.flatnonzero(~column.values.is_null[value_indices])
    if not len(labelled_indices):
        return labelled_indices
    value_indices, frozen_labels = (
        value_indices[labelled_indices],
        frozen_labels.select_rows(IndexSelection(labelled_indices)),
    )
    numbers = column.values.numbers[value_indices]
    if frozen_labels.kind == "numeric" and not np.isnan(numbers).all():
        return labelled_indices[_compare_numbers(numbers, frozen_labels.values)]
    codes, class_names = arrow.dictionary_encode(column.values.format_class_names())
    codes = codes[value_indices]
    frozen_codes = np.unique(frozen_labels.values, return_inverse=True)[1]
    is_changed = _compare_classes(codes, frozen_codes)
    if is_changed.any() and frozen_labels.kind != "numeric":
        # Comparing by name finds the exact rows, even if most of one class changed.
        if frozen_labels.kind == "binary":
            has_other_name = numbers != frozen_labels.values
        else:
            has_other_name = (
                find_class_indices(class_names, frozen_labels.class_names)[codes]
                != frozen_labels.values
            )
        if has_other_name.mean() <= max(is_changed.mean(), 0.5):
            is_changed = has_other_name
    return labelled_indices[is_changed]


def find_permuted_labels(y: object, frozen_labels: Labels) -> Mask:
    """Return the mask of rows where `y` differs, if `y` is a permutation of `frozen_labels`.

    For any other `y`, such as transformed labels, the mask is all false.
    """
    values, empty_mask = np.asarray(y), np.zeros(len(frozen_labels.values), bool)
    if values.shape not in (empty_mask.shape, (*empty_mask.shape, 1)):
        return empty_mask
    if frozen_labels.kind != "numeric":
        return _find_permuted_classes(values.ravel(), frozen_labels)
    try:
        numbers = values.ravel().astype(np.float64)
    except TypeError, ValueError:
        return empty_mask
    expected = frozen_labels.values
    is_changed = find_number_mismatches(numbers, expected, single_precision=True)
    is_permutation = (
        is_changed.any()
        and not find_number_mismatches(
            np.sort(numbers), np.sort(expected), single_precision=True
        ).any()
    )
    return is_changed if is_permutation else empty_mask


def find_moved_labels(actual: Floats, expected: Floats, all_labels: Floats) -> Mask:
    """Return the mask of rows where `actual` has the frozen label of another row.

    Unlike `find_permuted_labels`, this accepts a subset of the rows, and NaN in `expected` for a
    sealed label. `all_labels` is the table's whole label column.
    """
    is_labelled = ~np.isnan(expected)
    # Labels that were recoded or blanked after freezing are no evidence of the row order.
    is_moved: Mask = is_labelled & (actual != expected) & np.isin(actual, expected)
    if is_moved.any() and np.isin(unique(expected[is_labelled]), all_labels).mean() > 0.5:
        return is_moved
    return np.zeros_like(is_moved)


def _compare_numbers(actual: Floats, expected: Floats) -> Mask:
    """Return the mask of rows where `actual` differs from `expected`.

    The mask is all false if `actual` is a strictly monotonic transform of `expected`. A one-to-one
    mapping is not sufficient, because distinct numbers remain distinct after almost any change.
    """
    # A file may hold single-precision values as text, which hides their type.
    is_changed = find_number_mismatches(actual, expected, single_precision=True)
    if not is_changed.any() or np.isnan(actual).any():
        return is_changed
    order = np.argsort(expected, kind="stable")
    actual, expected = actual[order], expected[order]
    is_first = find_run_starts(expected)
    # A transform changes most distinct values. Restating a few values can also preserve the order.
    if is_changed[order][is_first].mean() < 0.5:
        return is_changed
    is_tie = ~is_first[1:]
    is_step = find_number_mismatches(expected[1:], expected[:-1], single_precision=True)
    is_increasing, is_decreasing = (
        (actual[1:] > actual[:-1])[is_step],
        (actual[1:] < actual[:-1])[is_step],
    )
    keeps_ties = not find_number_mismatches(actual[1:], actual[:-1], single_precision=True)[
        is_tie
    ].any()
    is_recoding = keeps_ties and (is_increasing.all() or is_decreasing.all())
    return np.zeros_like(is_changed) if is_recoding else is_changed


def _compare_classes(actual: Ints, expected: Ints) -> Mask:
    """Return the mask of rows that violate a one-to-one map from `actual` to `expected`.

    The map is built greedily from the most frequent pairs of class codes.
    """
    class_count = int(expected.max()) + 1
    pairs, pair_indices, counts = np.unique(
        actual.astype(np.int64) * class_count + expected, return_inverse=True, return_counts=True
    )
    is_changed, used_actual_codes, used_expected_codes = (
        np.ones(len(pairs), bool),
        set[int](),
        set[int](),
    )
    for index in np.argsort(-counts, kind="stable").tolist():
        actual_code, expected_code = divmod(int(pairs[index]), class_count)
        if actual_code not in used_actual_codes and expected_code not in used_expected_codes:
            is_changed[index] = False
            used_actual_codes.add(actual_code)
            used_expected_codes.add(expected_code)
    return is_changed[pair_indices]


def _find_permuted_classes(values: NDArray[np.generic], frozen: Labels) -> Mask:
    """Return the mask of rows where `values` differs, if it is a permutation of `frozen`.

    Classes are matched by name, or by frequency if they were renamed.
    """
    if values.dtype.kind in "biuf":
        codes, names = arrow.dictionary_encode(arrow.from_numpy(values.astype(np.float64)))
    else:
        codes, names = arrow.dictionary_encode(arrow.make_string_array(map(str, values)))
    frozen_codes = frozen.values.astype(np.intp)
    class_sizes, frozen_class_sizes = np.bincount(codes), np.bincount(frozen_codes)
    empty_mask = np.zeros(len(frozen_codes), bool)
    if not np.array_equal(
        np.sort(class_sizes), np.sort(frozen_class_sizes[frozen_class_sizes > 0])
    ):
        return empty_mask
    class_names = LabelValues.from_array(names, False).format_class_names()
    matched_codes = find_class_indices(class_names, frozen.class_names)[codes]
    if matched_codes.min() >= 0 and np.array_equal(np.bincount(matched_codes), frozen_class_sizes):
        return np.not_equal(matched_codes, frozen_codes)
    # If classes were renamed and no row moved, each frozen class maps to exactly one code.
    code_by_class = np.zeros(len(frozen_class_sizes), codes.dtype)
    code_by_class[frozen_codes] = codes
    return np.not_equal(code_by_class[frozen_codes], codes)
