"""Parsing of labels and predictions as binary, numeric or classes. No message contains a value."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Self

import numpy as np
import pyarrow as pa

from foldseal.columnar import arrow
from foldseal.columnar.arrays import Floats, Ints, Mask, downcast_codes, unique
from foldseal.dataset.dataset import CellError, Labels
from foldseal.dataset.schema import LabelKind
from foldseal.frozen_dataclass import identity_dataclass
from foldseal.tables.io.column import ChunkedColumn
from foldseal.tables.parsing.numbers import (
    AMBIGUOUS_SEPARATOR_MESSAGE,
    FORMULA_ERROR_MESSAGE,
    NUMBER_REGEX,
    SPREADSHEET_ERROR_REGEX,
    SeparatorUsage,
    match_null_tokens,
    nullify_missing_values,
    replace_decimal_commas,
)

# Text such as 1,234, (5) or 12%, which is meant as a number but cannot be parsed safely.
_NUMBER_LIKE_REGEX = r"[^\pL]*\p{Nd}[^\pL]*|(?i:[+-]?inf(?:inity)?)"
_INTEGRAL_FLOAT_REGEX = r"^(0|-?[1-9][0-9]{0,14})\.0+$"
_BLANK_REGEX = "|#N/A"
_MAX_INTEGER_CLASSES = 20

_MIN_ROWS_FOR_TOTAL = 10
_INVALID_LABEL_MESSAGES = {
    "binary": ("is not 0 or 1", "Encode the label as 0 or 1."),
    "numeric": (
        "is not a finite number",
        "Write numbers without units or thousands separators. Declare a sentinel for a missing "
        "label with --missing-value. For class labels, freeze with --label-kind classes.",
    ),
}
_TOTALS_ROW_MESSAGE = (
    "is the sum of all the rows above",
    "Remove the totals row. If it is data, specify --label-kind.",
)
_AMBIGUOUS_NULL_MESSAGE = (
    "has a null token such as NA or None, which may be a class name or a missing label,",
    "If it is a class, pass --label-kind classes. If not, declare it with --missing-value.",
)


@identity_dataclass
class LabelValues:
    """The values of a label column, each interpreted as a number, a boolean and a null."""

    values: arrow.Array
    numbers: Floats
    is_boolean: Mask
    # `is_blank` marks empty values. `is_null` also marks null tokens such as NA.
    is_blank: Mask
    is_null: Mask

    @classmethod
    def from_array(cls, values: arrow.Array, decimal_comma: bool) -> Self:
        """Interpret `values`, accepting a comma as the decimal mark if `decimal_comma`."""
        numbers = np.full(len(values), np.nan)
        is_boolean, is_blank, is_null = np.zeros((3, len(values)), bool)
        if pa.types.is_float64(values.type):
            is_valid = arrow.is_valid(values)
            numbers[is_valid] = arrow.to_numpy(values, np.float64)[is_valid]
            return cls(values, numbers + 0.0, is_boolean, np.isnan(numbers), np.isnan(numbers))
        if pa.types.is_floating(values.type):
            values = arrow.replace_nan_with_null(values)
        texts = arrow.trim_whitespace(values)
        texts = replace_decimal_commas(texts) if decimal_comma else texts
        is_number = arrow.match_regex(texts, NUMBER_REGEX)
        numbers[is_number] = arrow.to_numpy(arrow.filter_by_mask(texts, is_number), np.float64)
        non_numbers = arrow.filter_by_mask(texts, ~is_number)
        is_blank[~is_number] = arrow.match_regex(non_numbers, _BLANK_REGEX)
        is_null[~is_number] = match_null_tokens(non_numbers)
        is_boolean[~is_number] = arrow.match_regex(non_numbers, "(?i:true|false)")
        numbers[is_boolean] = arrow.match_regex(
            arrow.filter_by_mask(texts, is_boolean), "(?i:true)"
        )
        # Adding zero turns -0.0 into 0.0.
        return cls(texts, numbers + 0.0, is_boolean, is_blank, is_null)

    @property
    def is_all_numeric(self) -> bool:
        return bool(np.isfinite(self.numbers).all())

    @property
    def _integer_mask(self) -> Mask:
        """A mask of the integers that a float represents exactly."""
        is_exact = np.abs(self.numbers) < 2**53
        return is_exact & np.equal(self.numbers, np.floor(self.numbers))

    @property
    def formula_error_mask(self) -> Mask:
        """A mask of the spreadsheet errors, such as #REF!."""
        is_error = np.isnan(self.numbers) & ~self.is_null
        is_error[is_error] = arrow.match_regex(
            arrow.to_strings(arrow.filter_by_mask(self.values, is_error)), SPREADSHEET_ERROR_REGEX
        )
        return is_error

    def get_valid_label_mask(self, label_kind: LabelKind) -> Mask:
        """Return a mask of the values that are valid labels of `label_kind`."""
        if label_kind == "classes":
            return np.ones(len(self.numbers), bool)
        return (
            np.isin(self.numbers, (0, 1)) if label_kind == "binary" else np.isfinite(self.numbers)
        )

    def format_class_names(self) -> arrow.Array:
        """Return the values as class names, normalizing `1.0` to `1` and `TRUE` to `True`.

        This reverses the formatting changes that file writers apply.
        """
        if not arrow.is_string_type(self.values.type):
            return self.format_canonical_names()
        return self._normalize_booleans(
            arrow.replace_regex(self.values, _INTEGRAL_FLOAT_REGEX, r"\1")
        )

    def format_canonical_names(self) -> arrow.Array:
        """Return class names in which all formats of the same integer are equal."""
        is_integer = self._integer_mask & ~self.is_boolean
        integers = arrow.to_strings(arrow.from_numpy(self.numbers[is_integer].astype(np.int64)))
        return self._normalize_booleans(
            arrow.replace_with_mask(arrow.to_strings(self.values), is_integer, integers)
        )

    def _normalize_booleans(self, names: arrow.Array) -> arrow.Array:
        """Return `names` with each boolean written as `True` or `False`."""
        boolean_names = arrow.take(
            arrow.make_string_array(["False", "True"]), self.numbers[self.is_boolean].astype(int)
        )
        return arrow.replace_with_mask(names, self.is_boolean, boolean_names)

    def infer_label_kind(self, row_counts: Ints) -> LabelKind:
        """Infer the label kind from the values, given the `row_counts` of each."""
        is_number = np.isfinite(self.numbers) & (row_counts > 0)
        if (is_text := ~is_number & ~self.is_null & (row_counts > 0)).any():
            is_number_like = is_number.copy()
            texts = arrow.to_strings(arrow.filter_by_mask(self.values, is_text))
            is_number_like[is_text] = arrow.match_regex(texts, _NUMBER_LIKE_REGEX)
            # A few malformed cells must not silently turn a numeric column into classes.
            if row_counts[is_number_like].sum() <= row_counts[is_text & ~is_number_like].sum():
                return "classes"
        if not is_number.any() or not self._integer_mask[is_number].all():
            return "numeric"
        distinct_numbers = unique(self.numbers[is_number])
        if self._has_zero_padded_codes(is_number) and not is_text.any():
            return "classes"
        if distinct_numbers[0] >= 0 and distinct_numbers[-1] <= 1:
            return "binary"
        has_few_values = has_class_cardinality(
            len(distinct_numbers), int(row_counts[is_number].sum())
        )
        return "classes" if has_few_values and not is_text.any() else "numeric"

    def _has_zero_padded_codes(self, is_used: Mask) -> bool:
        """Return whether two values selected by `is_used` differ only in leading zeros.

        This indicates that the values are categorical codes.
        """
        if not arrow.is_string_type(self.values.type):
            return False
        digits = arrow.dictionary_encode(
            arrow.filter_by_mask(self.values, is_used & arrow.match_regex(self.values, "[0-9]+"))
        )[1]
        return len(unique(arrow.to_numpy(digits, np.float64))) < len(digits)


@identity_dataclass
class LabelColumn:
    """A label column that can be parsed for a subset of rows, given as indices into the table.

    The kind and classes are inferred from that subset, so they reveal nothing about other rows.
    """

    name: str
    column: ChunkedColumn
    values: LabelValues
    declared_kind: LabelKind | None
    # Whether `column` has only a subset of the rows that `values` came from.
    is_partial: bool = False
    # The values whose separator could mark thousands or decimals. None outside semicolon files.
    is_ambiguous: Mask | None = None

    @classmethod
    def from_column(
        cls,
        name: str,
        column: ChunkedColumn,
        label_kind: LabelKind | None,
        decimal_comma: bool,
        missing_values: Sequence[str] = (),
    ) -> Self:
        """Interpret the values of `column`, treating `missing_values` as null."""
        raw_values = nullify_missing_values(column.values, missing_values, decimal_comma)
        values, is_ambiguous = LabelValues.from_array(raw_values, decimal_comma), None
        if decimal_comma and label_kind != "classes":
            is_ambiguous = SeparatorUsage.from_values(raw_values).ambiguous_mask
            values = replace(values, numbers=np.where(is_ambiguous, np.nan, values.numbers))
        return cls(name, column, values, label_kind, is_ambiguous=is_ambiguous)

    @property
    def _missing_mask(self) -> Mask:
        return self.values.is_blank if self.declared_kind == "classes" else self.values.is_null

    def find_missing_labels(self) -> list[CellError]:
        """Return errors for empty cells, spreadsheet errors and a totals row."""
        empty_rows = self.column.find_rows(self._missing_mask)
        errors = [
            CellError(
                self.name, empty_rows, "is empty", "Fill in the label, or drop the row.", True
            )
        ]
        errors.append(
            CellError(
                self.name,
                self.column.find_rows(self.values.formula_error_mask),
                *FORMULA_ERROR_MESSAGE,
            )
        )
        if not self.declared_kind:
            errors.append(CellError(self.name, self._find_totals_row(), *_TOTALS_ROW_MESSAGE))
        return [error for error in errors if len(error.rows)]

    def parse_rows(self, rows: Ints | None = None) -> tuple[Labels, list[CellError]]:
        """Return the labels in `rows` (None for all), and errors for invalid, non-missing ones."""
        column = self._select_rows(rows)
        if self.declared_kind and rows is None and not self.is_partial:
            label_kind, is_used = self.declared_kind, np.ones(len(column.values), bool)
        else:
            row_counts = column.count_rows_per_value()
            label_kind, is_used = (
                self.declared_kind or self.values.infer_label_kind(row_counts),
                row_counts > 0,
            )
        errors = (
            self.find_invalid_numbers(rows, label_kind, _INVALID_LABEL_MESSAGES[label_kind])
            if label_kind in _INVALID_LABEL_MESSAGES
            else []
        )
        return self._build_labels(label_kind, column, is_used), errors

    def find_invalid_numbers(
        self, rows: Ints | None, label_kind: LabelKind, message: tuple[str, str]
    ) -> list[CellError]:
        """Return errors for non-missing labels in `rows` (None for all) not of `label_kind`."""
        is_invalid = ~(
            self.values.get_valid_label_mask(label_kind)
            | self._missing_mask
            | self.values.formula_error_mask
        )
        if not is_invalid.any():
            return []
        causes = {message: is_invalid}
        if self.is_ambiguous is not None:
            causes = {
                AMBIGUOUS_SEPARATOR_MESSAGE: self.is_ambiguous,
                message: is_invalid & ~self.is_ambiguous,
            }
        column, errors = self._select_rows(rows), []
        for cause, has_error in causes.items():
            if len(indices := column.find_rows(has_error)):
                errors.append(
                    CellError(self.name, indices if rows is None else rows[indices], *cause)
                )
        return errors

    def find_ambiguous_nulls(self, labels: Labels) -> list[CellError]:
        """Return errors for null tokens among text classes, if no kind was declared.

        R writes a missing label as NA, which could also be the name of a class.
        """
        if (
            self.declared_kind
            or labels.classes is None
            or LabelValues.from_array(labels.classes, False).is_all_numeric
        ):
            return []
        rows = self.column.find_rows(self.values.is_null & ~self.values.is_blank)
        return [CellError(self.name, rows, *_AMBIGUOUS_NULL_MESSAGE)] if len(rows) else []

    def parse_held_out_rows(self, rows: Ints | None, label_kind: LabelKind) -> Labels:
        """Parse the labels in `rows` as `label_kind`, without reporting errors.

        If any label is invalid for `label_kind`, all labels are parsed as classes.
        """
        column = self._select_rows(rows)
        is_used = column.count_rows_per_value() > 0
        return self._build_labels(
            label_kind
            if self.values.get_valid_label_mask(label_kind)[is_used].all()
            else "classes",
            column,
            is_used,
        )

    def _select_rows(self, rows: Ints | None) -> ChunkedColumn:
        """Return the column restricted to `rows` (None for all)."""
        if rows is None:
            return self.column
        return ChunkedColumn(
            self.column.values, [(slice(None), self.column.compute_row_codes()[rows])]
        )

    def _build_labels(self, label_kind: LabelKind, column: ChunkedColumn, is_used: Mask) -> Labels:
        """Encode `column` as `label_kind`. Only the values at `is_used` become classes."""
        if label_kind == "binary":
            return Labels(label_kind, column.decode_rows((self.values.numbers == 1).view(np.uint8)))
        if label_kind != "classes":
            return Labels(label_kind, column.decode_rows(self.values.numbers))
        if (is_used & ~self._missing_mask).any():
            is_used = is_used & ~self._missing_mask
        value_codes, classes = arrow.dictionary_encode(
            arrow.filter_by_mask(self.values.format_class_names(), is_used)
        )
        order = arrow.argsort(classes)
        ranks = downcast_codes(np.zeros(len(is_used)), len(order))
        ranks[is_used] = np.argsort(order)[value_codes]
        return Labels(label_kind, column.decode_rows(ranks), arrow.take(classes, order))

    def _find_totals_row(self) -> Ints:
        """Return the index of the last row if it is the sum of the others, or an empty array."""
        # Binary labels cannot contain a total, and are the most common labels in large tables.
        if self.values.get_valid_label_mask("binary").all():
            return np.empty(0, np.intp)
        numbers = self.column.decode_rows(self.values.numbers)
        preceding, last = numbers[:-1], numbers[-1:]
        if len(preceding) >= _MIN_ROWS_FOR_TOTAL and abs(last[0]) > np.abs(preceding).max():
            with np.errstate(over="ignore", invalid="ignore"):
                return np.flatnonzero(np.isclose(last, preceding.sum(), 1e-9, 0)) + len(preceding)
        return np.empty(0, np.intp)


def parse_labels(
    name: str, column: ChunkedColumn, label_kind: LabelKind | None, decimal_comma: bool
) -> tuple[Labels, list[CellError]]:
    """Return the labels of all rows in `column`, and their cell errors."""
    label_column = LabelColumn.from_column(name, column, label_kind, decimal_comma)
    labels, invalid_errors = label_column.parse_rows()
    missing_errors, ambiguity_errors = (
        label_column.find_missing_labels(),
        label_column.find_ambiguous_nulls(labels),
    )
    if ambiguity_errors:
        missing_errors = replace(label_column, declared_kind="classes").find_missing_labels()
    return labels, [*missing_errors, *invalid_errors, *ambiguity_errors]


def find_class_indices(query_classes: arrow.Array, reference_classes: arrow.Array) -> Ints:
    """Return the index of each of `query_classes` in `reference_classes`, or -1.

    `1` matches `001` and vice versa, unless two reference classes have that numeric value.
    """
    exact_indices = arrow.find_indices(query_classes, reference_classes)
    reference_names, query_names = (
        LabelValues.from_array(classes, False).format_canonical_names()
        for classes in (reference_classes, query_classes)
    )
    codes, _ = arrow.dictionary_encode(reference_names)
    is_unique = np.append(np.bincount(codes)[codes] == 1, False)
    canonical_indices = arrow.find_indices(query_names, reference_names)
    return np.where(
        (exact_indices < 0) & is_unique[canonical_indices], canonical_indices, exact_indices
    )


def has_class_cardinality(unique_count: int, row_count: int) -> bool:
    """Return whether `unique_count` distinct integers in `row_count` rows count as classes."""
    return unique_count <= _MAX_INTEGER_CLASSES and 2 * unique_count <= row_count


def has_numeric_classes(labels: Labels) -> bool:
    """Return whether all classes of `labels` are non-boolean numbers.

    Such labels can be scored as numbers.
    """
    if labels.classes is None:
        return False
    values = LabelValues.from_array(labels.classes, False)
    return values.is_all_numeric and not values.is_boolean.any()
