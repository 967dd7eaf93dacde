"""Validation of test labels against the development labels. No message contains a label."""

from collections.abc import Sequence

import numpy as np
from pyarrow.compute import utf8_normalize

from foldseal.columnar import arrow
from foldseal.columnar.arrays import Ints, Mask, indices_to_mask
from foldseal.dataset.dataset import CellError
from foldseal.dataset.schema import LabelKind
from foldseal.tables.parsing.labels import LabelColumn, LabelValues, find_class_indices
from foldseal.tables.parsing.numbers import match_null_tokens

CLASS_VARIANT_CAUSE = (
    "has a test label that differs from a development class only in letter case, accents, "
    "spacing or punctuation"
)
_CLASS_VARIANT_MESSAGE = (CLASS_VARIANT_CAUSE, "Use the same class names as the development rows.")
_NULL_TOKEN_MESSAGE = (
    "has a test label that is a null token and not a development class",
    "Fill in the label, or freeze with that token as --missing-value.",
)
_UNKNOWN_CLASS_MESSAGE = (
    "has a test label that is not a development class",
    "Encode the classes as the development rows do. If only test has that class, freeze with "
    "--label-kind classes and --test-labels.",
)
_INVALID_NUMBER_MESSAGES = {
    "binary": (
        "has a test label that is not 0 or 1",
        "Write it as 0 or 1, as the development rows do, or freeze with another --label-kind.",
    ),
    "numeric": (
        "has a test label that is not a finite number",
        "Write numbers without units or thousands separators. If it is a sentinel for a "
        "missing label, freeze with it as --missing-value.",
    ),
}
# Signs and symbols are kept: `A+` and `A-`, or `>50K` and `<=50K`, are different classes.
_WORD_SEPARATOR = (r"(\pL)[ _-]+([\pL\pN])", r"\1\2")
_NORMALIZATION_REWRITES = (
    (r"[\x{300}-\x{36f}]", ""),
    (r"^b?['\"](.+)['\"]$", r"\1"),
    (r"([\pL\pN])[.,;:!]+$", r"\1"),
    # Matches cannot overlap, so `a-b-c` takes two passes.
    _WORD_SEPARATOR,
    _WORD_SEPARATOR,
    (" ", ""),
)


def find_test_label_errors(
    column: LabelColumn,
    rows: Ints | None,
    label_kind: LabelKind,
    classes: arrow.Array | None,
    allow_new_classes: bool,
) -> list[CellError]:
    """Return the test labels in `rows` (None for all) that cannot be scored correctly.

    `label_kind` and `classes` describe the development labels. Without `allow_new_classes`, a
    class that occurs only in test is invalid if a typo or another encoding is the likely cause.
    """
    if label_kind != "classes" or classes is None:
        return column.find_invalid_numbers(rows, label_kind, _INVALID_NUMBER_MESSAGES[label_kind])
    labels = column.parse_held_out_rows(rows, "classes")
    names = labels.class_names
    is_new = find_class_indices(names, classes) < 0
    is_new &= indices_to_mask(labels.values, len(names))
    if not is_new.any():
        return []
    is_null = is_new & match_null_tokens(names)
    is_variant = is_new & ~is_null & _match_class_variants(names, classes, allow_new_classes)
    is_unknown = is_new & ~is_null & ~is_variant
    if allow_new_classes:
        is_unknown[:] = False
    elif len(classes) > 2 and not (is_unknown.all() and len(names) > 1):
        has_numeric_classes = LabelValues.from_array(classes, False).is_all_numeric
        is_unknown &= has_numeric_classes & np.isnan(LabelValues.from_array(names, False).numbers)
    causes: Sequence[tuple[Mask, tuple[str, str]]] = (
        (is_variant, _CLASS_VARIANT_MESSAGE),
        (is_null, _NULL_TOKEN_MESSAGE),
        (is_unknown, _UNKNOWN_CLASS_MESSAGE),
    )
    errors = []
    for is_invalid, message in causes:
        if len(indices := np.flatnonzero(is_invalid[labels.values])):
            errors.append(
                CellError(column.name, indices if rows is None else rows[indices], *message)
            )
    return errors


def _match_class_variants(
    names: arrow.Array, classes: arrow.Array, allow_new_classes: bool
) -> Mask:
    """Return which of `names` equal one of `classes` after normalization."""
    normalized = arrow.dictionary_encode(_normalize_class_names(classes))[1]
    # Development classes such as `a` and `A` show that spelling is significant.
    if allow_new_classes and len(normalized) < len(classes):
        return np.zeros(len(names), bool)
    return arrow.find_indices(_normalize_class_names(names), normalized) >= 0


def _normalize_class_names(names: arrow.Array) -> arrow.Array:
    """Normalize the case, accents, quotes, spacing and trailing punctuation of `names`."""
    names = arrow.call_kernel(
        "utf8_lower", utf8_normalize(arrow.normalize_visible_text(names), "NFKD")
    )
    for pattern, replacement in _NORMALIZATION_REWRITES:
        names = arrow.replace_regex(names, pattern, replacement)
    return names
