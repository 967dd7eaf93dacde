"""Detection of ids that differ only in format, as after a spreadsheet or a float conversion."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from foldseal.columnar import arrow
from foldseal.columnar.arrays import (
    Ints,
    Mask,
    combine_codes,
    factorize,
    has_duplicates,
    make_chunk_slices,
    unique,
)
from foldseal.dataset.dataset import Dataset, DictionaryColumn
from foldseal.dataset.selection import RowSelection, find_shared_codes
from foldseal.frozen_dataclass import identity_dataclass
from foldseal.results.formatting import quote_escaped_value, quote_value, truncate_value

_DATE_PATTERN, _ZONE_PATTERN = r"\d{4}-\d\d-\d\d", r"z|\+00:?00|([+-]\d\d):?(\d\d)"
_OFFSET_DATETIME_PATTERN = rf"{_DATE_PATTERN}[t ]\d\d:\d\d(?::\d\d(?:\.\d{{1,9}})?)?[+-]\d\d:?\d\d"
# Requires a point or a sign, so that a hash such as 123e45 does not match.
_EXPONENT_PATTERN = r"-?[0-9](?:\.[0-9]+e\+?|e\+)[0-9]{1,2}"
_THOUSANDS_PATTERN = r"-?[1-9][0-9]{0,2}(?:(?:,[0-9]{3})+|(?:[.' ][0-9]{3}){2,})"
_NUMBER_PATTERN = r"\+?(-?)0*([0-9]+)(?:\.0*|(\.[0-9]*[1-9])0*)?"
_UUID_PATTERN = r"\{?[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}\}?"
# A spreadsheet keeps 15 significant digits, and replaces the rest with zeros.
_SPREADSHEET_DIGITS = 15
# Fewer trailing zeros in a column would often occur by chance.
_MIN_TRAILING_ZEROS = 3
_LONG_NUMBER_PATTERN, _TRUNCATED_NUMBER_PATTERN = (
    rf"[1-9][0-9]{{{_SPREADSHEET_DIGITS - 1}}}{digit_pattern}+" for digit_pattern in ("[0-9]", "0")
)
_CHUNK_BYTES = 1 << 22


def compute_normalized_codes(column: DictionaryColumn) -> Ints | None:
    """Return a normalized code per category of `column`, or None if no two codes are equal."""
    if (
        column.integer_categories is not None
        and column.integer_categories.max(initial=0) < 10**_SPREADSHEET_DIGITS
    ):
        return None
    ids = column.categories
    if not column.is_integer and _needs_normalization(ids):
        ids = _normalize_ids(ids)
    elif not arrow.match_regex(ids, _TRUNCATED_NUMBER_PATTERN).any():
        return None
    codes, normalized_ids = arrow.dictionary_encode(ids)
    codes = _merge_truncated_numbers(normalized_ids)[codes]
    return codes if has_duplicates(codes) else None


@identity_dataclass
class NormalizationCollisions:
    """Columns in which one id has several variants, such as 17 and 17.0, or AAPL and aapl."""

    columns: Sequence[DictionaryColumn]
    # (Row codes, category count) pairs, before and after normalization.
    raw_codes: tuple[Ints, int]
    normalized_codes: tuple[Ints, int]

    @classmethod
    def from_columns(
        cls, columns: Sequence[DictionaryColumn], other_key_columns: Sequence[tuple[Ints, int]] = ()
    ) -> Self | None:
        """Return the collisions in `columns`, or None if there are none.

        `other_key_columns` are the remaining columns of the same key.
        """
        mappings = list(map(compute_normalized_codes, columns))
        if all(mapping is None for mapping in mappings):
            return None
        raw_columns = [(column.codes, len(column.categories)) for column in columns]
        normalized_columns = [
            (codes if mapping is None else mapping[codes], category_count)
            for mapping, (codes, category_count) in zip(mappings, raw_columns, strict=True)
        ]
        return cls(
            columns,
            *(
                factorize(combine_codes([*other_key_columns, *key])[0])
                for key in (raw_columns, normalized_columns)
            ),
        )

    def find_shared_rows(self, rows: RowSelection, other_rows: RowSelection) -> Mask:
        """Return a mask of the `rows` whose id occurs in `other_rows` only after normalization."""
        return find_shared_codes(rows, other_rows, *self.normalized_codes) & ~find_shared_codes(
            rows, other_rows, *self.raw_codes
        )

    def find_variant_rows(self) -> Ints:
        """Return the rows whose raw id differs from the first row with the same normalized id."""
        (raw_codes, _), (normalized_codes, category_count) = self.raw_codes, self.normalized_codes
        first_variants = np.empty(category_count, raw_codes.dtype)
        first_variants[normalized_codes[::-1]] = raw_codes[::-1]
        return np.flatnonzero(first_variants[normalized_codes] != raw_codes)

    def count_ids(self, rows: Ints) -> int:
        """Return the number of distinct normalized ids in `rows`."""
        return len(unique(self.normalized_codes[0][rows]))

    def format_example(self, row: int) -> str:
        """Return the id of `row` and one of its variants, quoted for a message."""
        (raw_codes, _), (normalized_codes, _) = self.raw_codes, self.normalized_codes
        variant_row = int(
            ((normalized_codes == normalized_codes[row]) & (raw_codes != raw_codes[row])).argmax()
        )
        keys = (
            [truncate_value(column.get_value(index)) for column in self.columns]
            for index in (row, variant_row)
        )
        return " and ".join(quote_escaped_value(", ".join(key)) for key in keys)


def describe_lost_leading_zeros(
    actual: Dataset, extra_rows: Ints, expected: Dataset, missing_rows: Ints
) -> str:
    """Describe ids in `extra_rows` and `missing_rows` that differ only in leading zeros.

    Return an empty string if there are no such ids.
    """
    for actual_ids, expected_ids in zip(actual.ids, expected.ids, strict=True):
        ids_by_digits = {
            id_text.lstrip("0"): id_text for id_text in _get_first_ids(expected_ids, missing_rows)
        }
        for id_text in _get_first_ids(actual_ids, extra_rows):
            if (expected_id := ids_by_digits.get(id_text.lstrip("0"), id_text)) != id_text:
                return (
                    f" The id {quote_value(id_text)} should be {quote_value(expected_id)}: "
                    "leading zeros were lost. Read and save ids as text."
                )
    return ""


def _collect_characters(ids: arrow.Array) -> set[str]:
    """Return the distinct bytes of `ids`, as characters."""
    content, is_present = np.frombuffer(arrow.get_string_bytes(ids), np.uint8), np.zeros(256, bool)
    for chunk in make_chunk_slices(len(content), _CHUNK_BYTES):
        is_present[content[chunk]] = True
    return set(map(chr, np.flatnonzero(is_present)))


def _needs_normalization(ids: arrow.Array) -> bool:
    """Return whether normalization could merge any `ids`. This fast check excludes most columns."""
    characters = _collect_characters(ids)
    if any(char in "=':,+{" or not "!" <= char <= "~" for char in characters):
        return True
    if any(char.isupper() and char.lower() in characters for char in characters):
        return True
    hex_uuid_pattern = "|[0-9a-fA-F]{32}" if "-" in characters else ""
    return bool(arrow.match_regex(ids, f"[-0-9.]+(?:[eE][0-9]+)?{hex_uuid_pattern}").any())


def _normalize_ids(ids: arrow.Array) -> arrow.Array:
    """Normalize case, Unicode, whitespace, and the formats of numbers, UUIDs and times in `ids`."""
    if all("!" <= char <= "~" for char in _collect_characters(ids)):
        ids = pc.utf8_lower(ids)
    else:
        ids = pc.utf8_lower(pc.utf8_normalize(ids, "NFKD"))
        ids = arrow.replace_regex(
            arrow.replace_regex(ids, r"[\pZ\s]+", " "), r"[\p{Cc}\p{Cf}]|^ | $", ""
        )
    characters = _collect_characters(ids)
    if characters & set("='"):
        # Remove the escapes that make a spreadsheet keep a number as text.
        ids = arrow.replace_regex(ids, r"""^(?:="(.*)"|'(.+))$""", r"\1\2")
    if characters & set(",.' "):
        ids = _transform_matches(
            ids, _THOUSANDS_PATTERN, lambda matches: arrow.replace_regex(matches, "[,.' ]", "")
        )
        ids = arrow.replace_regex(ids, "^(-?[0-9]+),([0-9]+)$", r"\1.\2")
    if "e" in characters:
        ids = _transform_matches(ids, _EXPONENT_PATTERN, arrow.format_positional_numbers)
    if "-" in characters:
        ids = _transform_matches(
            ids, _UUID_PATTERN, lambda matches: arrow.replace_regex(matches, "[-{}]", "")
        )
    if ":" in characters:
        ids = _normalize_datetimes(_transform_matches(ids, _OFFSET_DATETIME_PATTERN, _to_utc))
    # Matching is several times faster than replacing, and few ids of a text column are numbers.
    return _transform_matches(
        ids,
        _NUMBER_PATTERN,
        lambda matches: arrow.replace_regex(matches, f"^{_NUMBER_PATTERN}$", r"\1\2\3"),
    )


def _normalize_datetimes(ids: arrow.Array) -> arrow.Array:
    """Remove the zero time components of timestamp `ids`, which a text file may omit."""
    ids = arrow.replace_regex(ids, rf"^({_DATE_PATTERN})t(\d\d:)", r"\1 \2")
    time_pattern = (
        rf"^((?:{_DATE_PATTERN} )?\d\d:\d\d:\d\d)(?:\.0*|(\.\d*[1-9])0*)?(?:{_ZONE_PATTERN})?$"
    )
    return arrow.replace_regex(
        arrow.replace_regex(ids, time_pattern, r"\1\2\3\4"), rf"^({_DATE_PATTERN}) 00:00:00$", r"\1"
    )


def _transform_matches(
    ids: arrow.Array, pattern: str, transform: Callable[[arrow.Array], arrow.Array]
) -> arrow.Array:
    """Apply `transform` to the `ids` that match `pattern`."""
    is_match = arrow.match_regex(ids, pattern)
    return arrow.replace_with_mask(ids, is_match, transform(arrow.filter_by_mask(ids, is_match)))


def _to_utc(times: arrow.Array) -> arrow.Array:
    """Convert the strings `times` to UTC, or return them unchanged if any is invalid."""
    with suppress(pa.ArrowInvalid):
        timestamps = arrow.cast(
            arrow.replace_substring(times, "t", " "), pa.timestamp("ns", "+00:00")
        )
        return arrow.to_strings(timestamps.view(pa.timestamp("ns")))
    return times


def _merge_truncated_numbers(normalized_ids: arrow.Array) -> Ints:
    """Return the index of each of `normalized_ids`, merging truncated numbers.

    A truncated number gets the index of the untruncated number. Consecutive numbers also share
    their leading digits, but usually in groups of more than two.
    """
    codes = np.arange(len(normalized_ids), dtype=np.uint32)
    if not (is_truncated := arrow.match_regex(normalized_ids, _TRUNCATED_NUMBER_PATTERN)).any():
        return codes
    indices = np.flatnonzero(arrow.match_regex(normalized_ids, _LONG_NUMBER_PATTERN))
    numbers, is_truncated = arrow.take(normalized_ids, indices), is_truncated[indices]
    prefix_codes, prefixes = arrow.dictionary_encode(
        pc.utf8_slice_codeunits(numbers, 0, _SPREADSHEET_DIGITS)
    )
    lengths = np.diff(arrow.get_offsets(numbers))
    bucket_ids, bucket_count = factorize(
        combine_codes([(prefix_codes, len(prefixes)), factorize(lengths)])[0]
    )
    intact_counts = np.bincount(bucket_ids[~is_truncated], minlength=bucket_count)
    is_paired = is_truncated & (intact_counts[bucket_ids] == 1)
    zero_count = int((lengths[is_paired] - _SPREADSHEET_DIGITS).sum())
    if (
        np.count_nonzero(is_paired) > np.count_nonzero(intact_counts > 1)
        and zero_count >= _MIN_TRAILING_ZEROS
    ):
        intact_indices = np.zeros(bucket_count, np.uint32)
        intact_indices[bucket_ids[~is_truncated]] = indices[~is_truncated]
        codes[indices[is_paired]] = intact_indices[bucket_ids[is_paired]]
    return codes


def _get_first_ids(ids: DictionaryColumn, rows: Ints) -> list[str]:
    """Return up to 10,000 of the distinct `ids` in `rows`, in sorted order."""
    return list(arrow.take(ids.categories, unique(ids.codes[rows])[:10_000]).to_pylist())
