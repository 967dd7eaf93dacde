"""Parsing of numbers and null tokens from text."""

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Self

import numpy as np
import pyarrow as pa

from foldseal.columnar import arrow
from foldseal.columnar.arrays import Mask
from foldseal.frozen_dataclass import identity_dataclass

UNSIGNED_NUMBER_REGEX = r"(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?"
NUMBER_REGEX = f"[+-]?{UNSIGNED_NUMBER_REGEX}"
CANONICAL_INTEGER_REGEX = "0|-?[1-9][0-9]*"
SPREADSHEET_ERROR_REGEX = r"#[A-Z/0_]+[!?]"
FORMULA_ERROR_MESSAGE = (
    "contains a spreadsheet error",
    "Fix the formula, or replace the error with its value.",
)
PRECISION_LOSS_MESSAGE = (
    "contains a long number that has lost precision",
    "The value was stored as a float, so equal ids may differ. Store the column as strings.",
)
AMBIGUOUS_SEPARATOR_MESSAGE = (
    "has three digits after a point or comma, which could mark thousands or decimals,",
    "Remove thousands separators. If it marks decimals, append a zero to one such number.",
)
# Matches neither a hash such as 123e45 nor a decimal type's number, which has several zeros.
_LARGE_FLOAT_REGEX = r"-?(?:[0-9]{16,}\.0|[1-9](?:\.[0-9]+[eE]\+?|[eE]\+)[0-9]{1,2})"
# From this magnitude, a spreadsheet writes an integer with an exponent and six digits.
_MIN_SCIENTIFIC_NOTATION = 1e11
_DECIMAL_COMMA_REGEX = r"\s*[+-]?[0-9]*,[0-9]+(?:[eE][+-]?[0-9]+)?\s*"
_SEPARATED_DIGITS_REGEX = r"\s*[+-]?[0-9]*(?:[.,][0-9]+)+(?:[eE][+-]?[0-9]+)?\s*"
_BOTH_SEPARATORS_REGEX = r".*(?:\..*,|,.*\.).*"

# Matched case-insensitively. FRED, Stata and SAS write a point for a missing value.
NULL_TOKENS = ("", "na", "n/a", "#n/a", "<na>", "nan", "nat", "null", "none", ".")


@identity_dataclass
class SeparatorUsage:
    """The usage of points and commas in one column of a semicolon-delimited file.

    The fields are keyed by separator.
    """

    # Whether some value, such as `0,5`, can only have the separator as its decimal mark.
    is_decimal: dict[str, bool]
    # The values, such as `1,234`, in which the separator could also group thousands.
    may_group_thousands: dict[str, Mask]

    @classmethod
    def from_values(cls, values: arrow.Array) -> Self:
        """Return the separator usage of the strings in `values`."""
        if not arrow.is_string_type(values.type):
            no_values = np.zeros(len(values), bool)
            return cls(dict.fromkeys(".,", False), dict.fromkeys(".,", no_values))
        texts, is_decimal, may_group = arrow.trim_whitespace(values), {}, {}
        for separator in ".,":
            may_group[separator] = arrow.match_regex(
                texts, rf"[+-]?[1-9]\d{{0,2}}\{separator}\d{{3}}"
            )
            has_fraction = arrow.match_regex(texts, rf"[+-]?\d*\{separator}\d+(?:[eE][+-]?\d+)?")
            is_decimal[separator] = bool((has_fraction & ~may_group[separator]).any())
        return cls(is_decimal, may_group)

    @classmethod
    def from_blocks(cls, blocks: Sequence[SeparatorUsage]) -> Self:
        """Return the combined usage of the consecutive `blocks` of one column."""
        return cls(
            {separator: any(block.is_decimal[separator] for block in blocks) for separator in ".,"},
            {
                separator: np.concatenate(
                    [block.may_group_thousands[separator] for block in blocks]
                )
                for separator in ".,"
            },
        )

    @property
    def ambiguous_mask(self) -> Mask:
        """A mask of the values whose separator could be a thousands or a decimal separator."""
        has_decimal_point, has_decimal_comma = self.is_decimal["."], self.is_decimal[","]
        ambiguous_points = self.may_group_thousands["."] & (
            has_decimal_comma or not has_decimal_point
        )
        return ambiguous_points | (
            self.may_group_thousands[","] & (has_decimal_point or not has_decimal_comma)
        )


def to_trimmed_text(values: arrow.Array) -> arrow.Array:
    """Return `values` as trimmed strings.

    Integral floats lose their decimal point, since a null makes an integer column a float column.
    """
    if pa.types.is_floating(values.type):
        with suppress(pa.ArrowInvalid):
            values = arrow.cast(arrow.replace_nan_with_null(values), pa.int64())
    texts = arrow.trim_whitespace(values)
    if not pa.types.is_floating(values.type) or not len(texts):
        return texts
    # Arrow formats a large float with an exponent, which would not parse as an id or a time.
    has_exponent = arrow.match_any_byte(texts, b"e")
    positional_texts = arrow.format_positional_numbers(arrow.filter_by_mask(values, has_exponent))
    return arrow.replace_with_mask(texts, has_exponent, positional_texts)


def format_integral_float(number: float) -> str:
    """Format `number` as an integer, or with `.0` if it is large enough to have lost digits."""
    return str(int(number)) if abs(number) < 2**53 else f"{number:.1f}"


def get_precision_loss_mask(values: arrow.Array) -> Mask:
    """Return a mask of the floats in `values` that exceed the exact integer range.

    Such a float does not identify a unique integer. `values` may be numeric or text.
    """
    if pa.types.is_floating(values.type):
        max_exact_integer = 2.0**24 if values.type == pa.float32() else 2.0**53
        is_long: Mask = np.abs(arrow.to_numpy(values, np.float64)) >= max_exact_integer
        return is_long & arrow.is_valid(values)
    is_lossy = np.zeros(len(values), bool)
    if (
        not arrow.is_string_type(values.type)
        or not arrow.match_any_byte(arrow.to_strings(values), b".,+").any()
    ):
        return is_lossy
    texts = arrow.replace_substring(arrow.trim_whitespace(values), ",", ".")
    rows = np.flatnonzero(arrow.match_regex(texts, _LARGE_FLOAT_REGEX))
    floats = arrow.take(texts, rows)
    magnitudes = np.abs(arrow.to_numpy(floats, np.float64))
    digit_counts = np.diff(arrow.get_offsets(arrow.replace_regex(floats, r"[eE].*|[-.]", "")))
    lacks_digits = magnitudes >= 10.0 ** digit_counts.clip(max=16)
    # R writes an exact integer as 1e+06, but only if that is shorter than positional notation.
    is_shorter = magnitudes >= 10.0 ** np.diff(arrow.get_offsets(floats)).clip(max=16)
    is_lossy[rows] = (magnitudes >= 2.0**53) | (
        lacks_digits & ((magnitudes >= _MIN_SCIENTIFIC_NOTATION) | ~is_shorter)
    )
    return is_lossy


def replace_decimal_commas(texts: arrow.Array) -> arrow.Array:
    """Replace decimal commas in `texts` with points.

    If any value has a decimal comma, a point may be a thousands separator, so a number with a point
    is made unparsable.
    """
    if not arrow.is_string_type(texts.type):
        return texts
    texts = arrow.to_strings(texts)
    if not arrow.match_regex(texts, _DECIMAL_COMMA_REGEX).any():
        return texts
    # A value with both separators already fails to parse as a number, and is unambiguous as a
    # feature.
    is_number = arrow.match_regex(texts, _SEPARATED_DIGITS_REGEX) & ~arrow.match_regex(
        texts, _BOTH_SEPARATORS_REGEX
    )
    numbers = arrow.replace_substring(arrow.filter_by_mask(texts, is_number), ".", "?")
    return arrow.replace_with_mask(texts, is_number, arrow.replace_substring(numbers, ",", "."))


def normalize_decimal_marks(values: arrow.Array) -> arrow.Array:
    """Convert the decimal marks in `values` to points.

    `values` must be an entire column of a semicolon-delimited file. An ambiguous number is written
    with a comma, so that it fails to parse when combined with other files.
    """
    is_ambiguous = SeparatorUsage.from_values(values).ambiguous_mask
    if not is_ambiguous.any():
        return replace_decimal_commas(values)
    with_commas = arrow.replace_substring(
        arrow.filter_by_mask(arrow.to_strings(values), is_ambiguous), ".", ","
    )
    return arrow.replace_with_mask(replace_decimal_commas(values), is_ambiguous, with_commas)


def match_null_tokens(texts: arrow.Array) -> Mask:
    """Return which of the trimmed `texts` are in `NULL_TOKENS`."""
    return (
        arrow.find_indices(
            arrow.call_kernel("ascii_lower", texts), arrow.make_string_array(NULL_TOKENS)
        )
        >= 0
    )


def nullify_missing_values(
    values: arrow.Array, missing_values: Sequence[str], decimal_comma: bool = False
) -> arrow.Array:
    """Return `values` with a null for each of `missing_values`, in the same data type.

    A token matches trimmed text case-sensitively. A numeric token also matches by value, so
    `-999` matches `-999.0`, `-999,0` with `decimal_comma`, and the value in a numeric array.
    """
    if not missing_values or not len(values):
        return values
    values = arrow.dictionary_decode(values)
    if not (is_missing := _match_missing_values(values, missing_values, decimal_comma)).any():
        return values
    indices = arrow.from_masked_numpy(
        np.arange(len(values), dtype=np.int64), ~is_missing, pa.int64()
    )
    return arrow.call_kernel("array_take", values, indices)


def _match_missing_values(
    values: arrow.Array, missing_values: Sequence[str], decimal_comma: bool
) -> Mask:
    """Return a mask of the `values` that equal one of `missing_values`, as text or as a number."""
    tokens = [token.replace(",", ".") if decimal_comma else token for token in missing_values]
    numbers = [float(token) for token in tokens if re.fullmatch(f"{NUMBER_REGEX}|[+-]?inf", token)]
    if pa.types.is_floating(values.type):
        # A float32 array holds the token rounded to float32.
        dtype = np.float32 if values.type == pa.float32() else np.float64
        with np.errstate(over="ignore"):
            return np.isin(arrow.to_numpy(values, dtype), np.array(numbers, dtype))
    is_exact_number = pa.types.is_integer(values.type) or pa.types.is_decimal(values.type)
    if not is_exact_number and not arrow.is_string_type(values.type):
        return np.zeros(len(values), bool)
    texts = arrow.trim_whitespace(values)
    is_missing = arrow.find_indices(texts, arrow.make_string_array(missing_values)) >= 0
    if numbers:
        texts = arrow.replace_substring(texts, ",", ".") if decimal_comma else texts
        is_number = arrow.match_regex(texts, NUMBER_REGEX)
        parsed = arrow.to_numpy(arrow.filter_by_mask(texts, is_number), np.float64)
        is_missing[is_number] |= np.isin(parsed, numbers)
    return is_missing
