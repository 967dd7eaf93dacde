"""Encoding of feature values as float64, so that files of different types can be compared.

A number encodes as itself, a duration as seconds, and a null as NaN. A string encodes as a token:
its hash, stored in a float too large to be a measurement. Tokens ignore letter case and whitespace,
and are the same in every run.
"""

from collections import Counter
from collections.abc import Iterable
from dataclasses import field
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow.compute import utf8_normalize

from foldseal.columnar import arrow
from foldseal.columnar.arrays import (
    Floats,
    Ints,
    Mask,
    expand_ranges,
    make_chunk_slices,
)
from foldseal.dataset.schema import DAY_SECONDS
from foldseal.frozen_dataclass import frozen_dataclass
from foldseal.tables.parsing.datetimes import TICKS_PER_SECOND
from foldseal.tables.parsing.numbers import NULL_TOKENS

_DURATION_REGEX = r"(-?\d{1,9}) days?(?:,? \+?(\d\d?):(\d\d):(\d\d)(\.\d{1,9})?)?"

UInt64Array = NDArray[np.uint64]

_WORD_BYTES = 8
_GOLDEN_GAMMA = np.uint64(0x9E3779B97F4A7C15)
# Temporary arrays of this many words fit in the CPU cache.
_HASH_CHUNK_SIZE = 1 << 15

_OPPOSITE_SEPARATOR = {",": ".", ".": ","}
_LEADING_GROUP_REGEX = r"[1-9]\d{0,2}"
# A sign, a currency or a unit.
_AFFIX_REGEX = r"[^\pL\d.,]*"
_SEPARATOR_SAMPLE_SIZE = 64
# With this many ambiguous values, one unambiguous value is an outlier and does not set the format.
_MIN_AMBIGUOUS_VALUES = 50

_NUMBER_REGEX = r"[+-]?(?:[0-9]+[.,]?[0-9]*|[.,][0-9]+)(?:e[+-]?[0-9]+)?|[+-]?inf(?:inity)?"
_FORMATTED_NUMBER_REGEX = r"[-+0-9.,' ()$€£¥%]+"
_ACCOUNTING_FORMAT_REWRITES = (
    (r"^(-?)[$€£¥] ?([-0-9.,]+)$|^([-0-9., ]+?) ?[%€]$", r"\1\2\3"),
    (r"^(?:\(([0-9.,]+)\)|([0-9.,]+)-)$", r"-\1\2"),
    (r"^(-?\d{1,3})[ '](\d{3})(?:[ '](\d{3}))?(?:[ '](\d{3}))?([.,]\d+)?$", r"\1\2\3\4\5"),
)
_KEYWORD_VALUES = {
    **dict.fromkeys(NULL_TOKENS, np.nan),
    **dict.fromkeys(("false", "no"), 0.0),
    **dict.fromkeys(("true", "yes"), 1.0),
}
_MIN_TOKEN = 2.0**513
_TOKEN_BITS, _FREE_TEXT_BIT = np.uint64(0b011 << 61), np.uint64(1 << 63)
# The minimum length of free text, and of a sentence: four words without a time of day.
_MIN_FREE_TEXT_BYTES, _MIN_SENTENCE_BYTES = 24, 16
_SENTENCE_REGEX = r"(?:[^ :]+ +){3}[^:]+"
# Sentence punctuation. The group retains a sign or a separator in a number.
_PUNCTUATION_REGEX = (
    r"((?:\d[.,:;-]\d+)(?:[.,:;-]\d+)*|[-.]\d+(?:[.,:;-]\d+)*)"
    r"|[-.,:;!?'\"`()¡¿«»\x{2010}-\x{2027}\x{3001}\x{3002}\x{300c}\x{300d}]"
)
# Prose has two adjacent words, or a run of CJK characters. In a formula, punctuation has meaning.
_PROSE_REGEX = (
    r"(?s).*(?:[a-z\x{c0}-\x{1fff}]{2}[.,:;!?]? +[a-z\x{c0}-\x{1fff}]{2}"
    r"|[\x{1100}-\x{11ff}\x{3040}-\x{9fff}]{4}).*"
)
# Tokens of dates are larger than all others.
_DATE_REGEX = r"[0-9]{1,4}[-/.][0-9]{1,2}(?:[-/.][0-9]{1,4})?"
_DATE_BIT, _MIN_DATE_TOKEN = np.uint64(1 << 60), 2.0**769
# A file path has a directory and an extension, or is the name of a media file. A name such as
# `12.jpg` is excluded, because each directory may number its own files.
_PATH_REGEX = (
    r"(?:.*[^/:])?[/\\][^/\\]+\.[a-z][a-z0-9]{1,4}"
    r"|.*[^0-9].*\.(?:jpe?g|png|gif|bmp|tiff?|webp|dcm|nii(?:\.gz)?|wav|mp[34]|flac|ogg|avi"
    r"|np[yz]|pdf|txt)"
)
# A path token has both bits set, so it is smaller than all other tokens.
_PATH_BITS = _FREE_TEXT_BIT | _DATE_BIT
# From this magnitude, float64 cannot represent consecutive integers.
_EXACT_INTEGER_LIMIT = 2.0**53
_CAST_SAMPLE_SIZE = 8

# Nine significant digits represent any float32. Longer numbers use the ninth digit's tolerance.
_SIGNIFICANT_DIGITS = 9
_FLOAT32_EPSILON = 2.0**-23
_TOLERANCE_FACTOR = 1 + 1e-6
_POWERS_OF_TEN = 10.0 ** np.arange(-160, 161)
_EXPONENT_OFFSET = 160
_TRAILING_ZEROS = sum(np.arange(10_000) % 10**power == 0 for power in range(1, 5)) + np.zeros(
    10_000, np.int8
)
# Temporary arrays of this many values fit in the CPU cache.
_TOLERANCE_CHUNK_SIZE = 1 << 15


def convert_durations_to_seconds(values: arrow.Array) -> Floats:
    """Convert an Arrow duration array to seconds, with NaN for nulls."""
    ticks_per_second = TICKS_PER_SECOND[values.type.unit]
    whole_seconds, ticks = np.divmod(arrow.to_numpy(values, np.int64), ticks_per_second)
    seconds: Floats = whole_seconds + ticks / ticks_per_second
    seconds[~arrow.is_valid(values)] = np.nan
    return seconds


def match_duration_text(texts: arrow.Array) -> Mask:
    """Return the mask of `texts` that are durations in the format of pandas or Python."""
    return arrow.match_regex(texts, _DURATION_REGEX)


def parse_duration_seconds(texts: arrow.Array) -> Floats:
    """Parse `texts`, which must all satisfy `match_duration_text`, into seconds."""
    # Only the days have a sign. The other groups are optional, so they get a leading zero.
    days, hours, minutes, seconds, fraction = (
        arrow.to_numpy(arrow.replace_regex(texts, f"^{_DURATION_REGEX}$", replacement), np.float64)
        for replacement in (r"\1", r"0\2", r"0\3", r"0\4", r"0\5")
    )
    total_seconds: Floats = days * DAY_SECONDS + (hours * 60 + minutes) * 60 + seconds + fraction
    return total_seconds


def update_row_hashes(hashes: UInt64Array, encoded_values: Floats) -> UInt64Array:
    """Return the row `hashes` combined with one more column, `encoded_values`."""
    words = np.empty(len(hashes), np.uint64)
    for chunk in make_chunk_slices(len(hashes), _HASH_CHUNK_SIZE):
        chunk_words = np.add(hashes[chunk], _GOLDEN_GAMMA, out=words[chunk])
        chunk_words ^= encoded_values[chunk].view(np.uint64)
        _mix_bits(chunk_words)
    return words


def hash_strings(texts: arrow.Array) -> UInt64Array:
    """Return a deterministic 64-bit hash of each of `texts`."""
    offsets = arrow.get_offsets(texts) - arrow.get_offsets(texts)[0]
    lengths = np.diff(offsets)
    word_counts = lengths // _WORD_BYTES + 1
    padded = b"".join([arrow.get_string_bytes(texts), bytes(_WORD_BYTES)])
    words_by_offset: UInt64Array = np.ndarray(
        len(padded) - _WORD_BYTES + 1, "<u8", padded, strides=(1,)
    )
    word_indices = expand_ranges(np.zeros_like(word_counts), word_counts)
    words = words_by_offset[np.repeat(offsets[:-1], word_counts) + _WORD_BYTES * word_indices]
    ends = np.cumsum(word_counts)
    # Clear the bytes of each string's last word that belong to the next string.
    words[ends - 1] &= (
        np.uint64(1) << (8 * (lengths % _WORD_BYTES)).astype(np.uint64)
    ) - np.uint64(1)
    words = _mix_bits(
        _mix_bits(words) + word_indices.astype(np.uint64) * _GOLDEN_GAMMA + _GOLDEN_GAMMA
    )
    return _mix_bits(np.add.reduceat(words, ends - word_counts))


def group_equal_hashes(hashes: UInt64Array) -> tuple[Ints, Ints]:
    """Return the indices of repeated `hashes`, grouped by value, and the size of each group.

    Hashes are truncated, so a few of several million distinct values may collide.
    """
    # Sorting truncated hashes packed with their indices is several times faster than `argsort`.
    index_bits = np.uint64(len(hashes).bit_length())
    packed = np.empty(len(hashes), np.uint64)
    chunks = make_chunk_slices(len(hashes), _HASH_CHUNK_SIZE)
    for chunk in chunks:
        words = _mix_bits(np.add(hashes[chunk], _GOLDEN_GAMMA, out=packed[chunk]))
        words <<= index_bits
        words |= np.arange(chunk.start, chunk.stop, dtype=np.uint64)
    packed.sort()
    # The repeated items are compacted into the start of `packed` and `is_group_start`.
    is_group_start, repeated_count = np.ones(len(hashes) + 1, bool), 0
    for chunk in chunks:
        words = packed[chunk.start : chunk.stop + 1] >> index_bits
        np.not_equal(words[1:], words[:-1], out=is_group_start[chunk.start + 1 :][: len(words) - 1])
    for chunk in chunks:
        is_start = is_group_start[chunk.start : chunk.stop + 1]
        indices = np.flatnonzero(~(is_start[:-1] & is_start[1:]))
        output = slice(repeated_count, repeated_count := repeated_count + len(indices))
        packed[output], is_group_start[output] = packed[chunk][indices], is_start[indices]
    is_group_start[repeated_count] = True
    boundaries = np.flatnonzero(is_group_start[: repeated_count + 1])
    group_sizes = np.empty(len(boundaries) - 1, np.int32)
    np.subtract(boundaries[1:], boundaries[:-1], out=group_sizes)
    # The cast discards most hash bits, and the mask discards the others.
    repeated_indices = packed[:repeated_count].astype(np.int32)
    repeated_indices &= (1 << int(index_bits)) - 1
    return repeated_indices, group_sizes


class NumberFormat(NamedTuple):
    """The thousands separator inferred for a column, and whether the inference is uncertain."""

    # Empty if both the comma and the point are decimal separators.
    thousands_separator: str
    is_ambiguous: bool = False


@frozen_dataclass
class SeparatorCounts:
    """Counts that indicate whether the separator in `1,234` or `1.234` groups thousands."""

    # For each separator, the number of values in which it must be the decimal separator.
    decimal_counts: Counter[str] = field(default_factory=Counter)
    # For each separator, the number of values that are valid under both interpretations.
    ambiguous_counts: Counter[str] = field(default_factory=Counter)
    # Whether an integer from 1 to 999 occurs without a separator.
    has_integers: bool = False

    @property
    def decimal_separators(self) -> frozenset[str]:
        """The characters that are unambiguous decimal separators in enough values."""
        min_count = 2 if self.ambiguous_counts.total() >= _MIN_AMBIGUOUS_VALUES else 1
        return frozenset(
            separator for separator, count in self.decimal_counts.items() if count >= min_count
        )

    @classmethod
    def from_strings(cls, texts: arrow.Array, decimal_comma: bool) -> SeparatorCounts:
        """Count the separators in `texts`. Without commas or `decimal_comma`, all counts are 0."""
        content = bytes(arrow.get_string_bytes(texts))
        present_separators = frozenset(
            separator for separator in _OPPOSITE_SEPARATOR if separator.encode() in content
        )
        if "," not in present_separators and not decimal_comma:
            return cls()
        # Fast path: a short sample identifies the only separator of a column of measurements.
        if len(present_separators) == 1:
            counts = _count_separators(
                texts[:_SEPARATOR_SAMPLE_SIZE], present_separators
            ).decimal_counts
            if counts.keys() == present_separators and counts.total() > 1:
                return cls(counts, Counter(present_separators))
        return _count_separators(texts, present_separators)

    @classmethod
    def merge_counts(cls, parts: Iterable[SeparatorCounts]) -> SeparatorCounts:
        """Return the sum of the counts in `parts`."""
        decimal_counts, ambiguous_counts, has_integers = Counter[str](), Counter[str](), False
        for part in parts:
            decimal_counts.update(part.decimal_counts)
            ambiguous_counts.update(part.ambiguous_counts)
            has_integers |= part.has_integers
        return cls(decimal_counts, ambiguous_counts, has_integers)

    def infer_format(self, table_counts: SeparatorCounts, decimal_comma: bool) -> NumberFormat:
        """Return this column's format, using `table_counts` if its own values are inconclusive."""
        decimal_separators = self.decimal_separators or table_counts.decimal_separators
        if not self.ambiguous_counts:
            return NumberFormat(get_default_thousands_separator(decimal_comma))
        if not decimal_comma and "," not in self.decimal_separators:
            # Columns with only points are not counted in this case, so a decimal point is always
            # possible.
            decimal_separators |= {"."}
        if len(decimal_separators) > 1:
            return NumberFormat("", is_ambiguous=True)
        if not decimal_separators:
            # Beside `987`, `1.234` is more likely an integer than a number with three decimals.
            has_points = "." in self.ambiguous_counts
            thousands_separator = "." if has_points and self.has_integers else ""
            return NumberFormat(thousands_separator, is_ambiguous=has_points or self.has_integers)
        grouping_separator = "".join(
            _OPPOSITE_SEPARATOR[separator] for separator in decimal_separators
        )
        return NumberFormat(
            grouping_separator if grouping_separator in self.ambiguous_counts else ""
        )


@frozen_dataclass
class FileSeparatorCounts:
    """The separator counts of each column of one file."""

    column_counts: list[SeparatorCounts]
    decimal_comma: bool

    @property
    def table_counts(self) -> SeparatorCounts:
        return SeparatorCounts.merge_counts(self.column_counts)

    def infer_formats(self, files: Iterable[FileSeparatorCounts]) -> list[NumberFormat]:
        """Return each column's format, pooling the `files` that may share this file's locale.

        `files` includes this one. Pooling makes equal strings parse to equal numbers in all files.
        """
        decimal_separators, pooled_counts = self.table_counts.decimal_separators, []
        for file in files:
            other_separators = file.table_counts.decimal_separators
            has_conflict = (
                decimal_separators
                and other_separators
                and decimal_separators.isdisjoint(other_separators)
            )
            if file.decimal_comma == self.decimal_comma and not has_conflict:
                pooled_counts.append(file.column_counts)
        columns = list(map(SeparatorCounts.merge_counts, zip(*pooled_counts, strict=True)))
        table_counts = SeparatorCounts.merge_counts(columns)
        return [column.infer_format(table_counts, self.decimal_comma) for column in columns]


def get_default_thousands_separator(decimal_comma: bool) -> str:
    return "" if decimal_comma else ","


def strip_thousands_separators(texts: arrow.Array, thousands_separator: str) -> arrow.Array:
    """Remove `thousands_separator`, and unambiguous thousands separators, from numeric `texts`."""
    for separator, decimal_separator in _OPPOSITE_SEPARATOR.items():
        decimal_regex = rf"\d{{1,3}}(?:\{separator}\d{{3}})+\{decimal_separator}\d+"
        integer_regex = _build_grouping_regex(
            separator, "+" if separator == thousands_separator else "{2,}"
        )
        if (
            is_grouped := arrow.match_regex(texts, f"[-+]?(?:{decimal_regex}|{integer_regex})")
        ).any():
            stripped = arrow.replace_substring(
                arrow.filter_by_mask(texts, is_grouped), separator, ""
            )
            texts = arrow.replace_with_mask(texts, is_grouped, stripped)
    return texts


def get_number_mask(encoded_values: Floats) -> Mask:
    """Return the mask of `encoded_values` that are finite numbers rather than tokens."""
    # Taking `abs` would copy the column.
    return (encoded_values < _MIN_TOKEN) & (encoded_values > -_MIN_TOKEN)


def nullify_tokens(encoded_values: Floats) -> Floats:
    """Return `encoded_values` with NaN for each value that is not a finite number."""
    return np.where(get_number_mask(encoded_values), encoded_values, np.nan)


def get_free_text_mask(encoded_values: Floats) -> Mask:
    """Return the mask of multi-word strings and file paths, which do not repeat by chance."""
    return (encoded_values <= -_MIN_TOKEN) & np.isfinite(encoded_values)


def get_file_path_mask(encoded_values: Floats) -> Mask:
    """Return the mask of `encoded_values` that are tokens of file paths."""
    return (encoded_values <= -_MIN_DATE_TOKEN) & np.isfinite(encoded_values)


def get_date_mask(encoded_values: Floats) -> Mask:
    """Return the mask of `encoded_values` that are tokens of dates."""
    return (encoded_values >= _MIN_DATE_TOKEN) & np.isfinite(encoded_values)


def is_encodable_type(data_type: pa.DataType) -> bool:
    """Return whether `encode_features` supports `data_type`."""
    predicates = (
        pa.types.is_null,
        pa.types.is_boolean,
        pa.types.is_integer,
        pa.types.is_floating,
        pa.types.is_decimal,
        pa.types.is_timestamp,
        pa.types.is_date,
        pa.types.is_time,
        pa.types.is_duration,
    )
    return arrow.is_string_type(data_type) or any(predicate(data_type) for predicate in predicates)


def encode_features(
    values: arrow.Array, thousands_separator: str = "", *, ignore_punctuation: bool = False
) -> Floats:
    """Encode each of `values` as a float.

    The separator in `1,234` or `1.234` is decimal, unless it equals `thousands_separator`. With
    `ignore_punctuation`, free texts that differ only in sentence punctuation have the same token.
    """
    data_type = values.type
    if pa.types.is_null(data_type) or not len(values):
        return np.full(len(values), np.nan)
    if pa.types.is_duration(data_type):
        return convert_durations_to_seconds(values)
    has_grouping_points = thousands_separator == "." and arrow.is_string_type(data_type)
    if not has_grouping_points and (numbers := _try_encode_numbers(values)) is not None:
        return numbers
    codes, texts = arrow.dictionary_encode(
        values if pa.types.is_temporal(data_type) else arrow.to_strings(values)
    )
    return _encode_strings(arrow.to_strings(texts), thousands_separator, ignore_punctuation)[codes]


def compute_rounding_tolerance(encoded_values: Floats) -> Floats:
    """Return the maximum rounding error of each number, and 0 for other values.

    The error is half a unit in the last digit, plus one float32 step if a cast is possible.
    """
    tolerances = np.empty(len(encoded_values))
    for chunk in make_chunk_slices(len(encoded_values), _TOLERANCE_CHUNK_SIZE):
        tolerances[chunk] = _compute_chunk_tolerance(encoded_values[chunk])
    return tolerances


def compute_median_tolerance(numbers: Floats) -> float:
    """Return the median rounding tolerance, which ignores numbers that end in zeros by chance."""
    tolerances = np.sort(compute_rounding_tolerance(numbers))
    return float(tolerances[(len(tolerances) - 1) // 2]) if len(tolerances) else 0.0


def _mix_bits(words: UInt64Array) -> UInt64Array:
    """Apply the SplitMix64 finalizer to `words` in place, and return them."""
    for chunk in make_chunk_slices(len(words), _HASH_CHUNK_SIZE):
        chunk_words = words[chunk]
        for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
            chunk_words ^= chunk_words >> np.uint64(shift)
            chunk_words *= np.uint64(factor)
        chunk_words ^= chunk_words >> np.uint64(31)
    return words


def _count_separators(texts: arrow.Array, present_separators: frozenset[str]) -> SeparatorCounts:
    """Count the decimal and ambiguous uses of each of `present_separators` in `texts`."""
    decimal_counts, ambiguous_counts = Counter[str](), Counter[str]()
    for separator in present_separators:
        is_ambiguous = arrow.match_regex(
            texts, _AFFIX_REGEX + _build_grouping_regex(separator, "") + _AFFIX_REGEX
        )
        fraction_regex = (
            rf"[\d\pZ'\{_OPPOSITE_SEPARATOR[separator]}]*\{separator}\d+(?:[eE][+-]?\d+)?"
        )
        is_fraction = (
            arrow.match_regex(texts, _AFFIX_REGEX + fraction_regex + _AFFIX_REGEX) & ~is_ambiguous
        )
        is_grouped = arrow.match_regex(
            texts, _AFFIX_REGEX + _build_grouping_regex(separator, "{2,}") + _AFFIX_REGEX
        )
        ambiguous_counts[separator] += int(np.count_nonzero(is_ambiguous))
        decimal_counts[separator] += int(np.count_nonzero(is_fraction))
        decimal_counts[_OPPOSITE_SEPARATOR[separator]] += int(np.count_nonzero(is_grouped))
    has_integers = bool(
        arrow.match_regex(texts, _AFFIX_REGEX + _LEADING_GROUP_REGEX + _AFFIX_REGEX).any()
    )
    # Unary plus removes the zero counts.
    return SeparatorCounts(+decimal_counts, +ambiguous_counts, has_integers)


def _build_grouping_regex(separator: str, quantifier: str) -> str:
    """Return a regex for an integer whose three-digit groups repeat according to `quantifier`."""
    return rf"{_LEADING_GROUP_REGEX}(?:\{separator}\d{{3}}){quantifier}"


def _try_encode_numbers(values: arrow.Array) -> Floats | None:
    """Encode `values` with a fast cast, or return None unless all are numbers or nulls."""
    is_text = arrow.is_string_type(values.type)
    # Arrow's cast of a decimal may differ in the last bit from the result of parsing its text.
    if pa.types.is_temporal(values.type) or pa.types.is_decimal(values.type):
        return None
    try:
        numbers = _parse_floats(values) if is_text else arrow.cast(values, pa.float64())
    except pa.ArrowInvalid:
        return None
    # Adding zero turns -0.0 into 0.0.
    encoded_values: Floats = arrow.to_numpy(numbers, np.float64) + 0.0
    if numbers.null_count:
        encoded_values[~arrow.is_valid(numbers)] = np.nan
    # Normalize NaN, which has many bit patterns.
    encoded_values[np.isnan(encoded_values)] = np.nan
    return (
        None
        if is_text and (np.abs(encoded_values) >= _EXACT_INTEGER_LIMIT).any()
        else encoded_values
    )


def _parse_floats(texts: arrow.Array) -> arrow.Array:
    """Cast `texts` to float64, with nulls for empty strings. Raise `ArrowInvalid` on other text."""
    texts = arrow.to_strings(texts)
    if (is_empty := arrow.find_empty_strings(texts)).any():
        validity_bitmap = pa.py_buffer(np.packbits(~is_empty, bitorder="little"))
        buffers = [validity_bitmap, pa.py_buffer(arrow.get_offsets(texts)), texts.buffers()[2]]
        texts = pa.Array.from_buffers(arrow.STRING_TYPE, len(texts), buffers)
    # Try a sample first, because a failing cast still scans the whole array.
    arrow.cast(texts.slice(0, _CAST_SAMPLE_SIZE), pa.float64())
    return arrow.cast(texts, pa.float64())


def _encode_strings(
    texts: arrow.Array, thousands_separator: str, ignore_punctuation: bool
) -> Floats:
    """Normalize `texts`, and encode each as a number, duration, keyword value or token."""
    is_ascii = np.frombuffer(arrow.get_string_bytes(texts), np.uint8).max(initial=0) < 128
    if not is_ascii or arrow.match_any_byte(texts, b"\t\n\v\f\r").any():
        # Convert to upper case first, so that a final sigma equals any other sigma.
        texts = arrow.call_kernel("utf8_upper", arrow.normalize_visible_text(texts))
        texts = utf8_normalize(arrow.replace_substring(texts, "\N{MINUS SIGN}", "-"), "NFKD")
    texts = arrow.trim_whitespace(arrow.call_kernel("utf8_lower", texts))
    if arrow.match_regex(texts, _FORMATTED_NUMBER_REGEX).any():
        for pattern, replacement in _ACCOUNTING_FORMAT_REWRITES:
            texts = arrow.replace_regex(texts, pattern, replacement)
        texts = strip_thousands_separators(texts, thousands_separator)
    encoded_values = _compute_hash_tokens(texts, ignore_punctuation)
    if len(rows := np.flatnonzero(arrow.match_regex(texts, _NUMBER_REGEX))):
        number_texts = arrow.take(texts, rows)
        numbers = arrow.to_numpy(arrow.replace_substring(number_texts, ",", "."), np.float64) + 0.0
        is_representable = (np.abs(numbers) < _EXACT_INTEGER_LIMIT) | ~arrow.match_regex(
            number_texts, "[+-]?[0-9]+"
        )
        encoded_values[rows[is_representable]] = numbers[is_representable]
    if len(rows := np.flatnonzero(match_duration_text(texts))):
        encoded_values[rows] = parse_duration_seconds(arrow.take(texts, rows))
    keyword_indices = arrow.find_indices(texts, arrow.make_string_array(_KEYWORD_VALUES))
    encoded_values[keyword_indices >= 0] = np.array(list(_KEYWORD_VALUES.values()))[
        keyword_indices[keyword_indices >= 0]
    ]
    return encoded_values


def _compute_hash_tokens(texts: arrow.Array, ignore_punctuation: bool) -> Floats:
    """Return the token of each of `texts`, with flag bits for dates, free text and paths."""
    has_words = arrow.match_any_byte(texts, b" " + bytes(range(0xE0, 0x100)))
    is_sentence = arrow.match_regex(texts, _SENTENCE_REGEX) if has_words.any() else has_words
    if arrow.match_any_byte(texts, b":").any():
        # Remove trailing zero fields, which a typed timestamp has and a CSV file omits.
        texts = arrow.replace_regex(texts, r"^(\d{4}-\d\d-\d\d)[ t]00:00:00(?:\.0+)?$", r"\1")
        texts = arrow.replace_regex(texts, r"(:\d\d)\.0+$", r"\1")
        has_words &= ~arrow.match_regex(texts, r"[-+0-9:. tz]*")
    spaced_texts = texts
    texts = (
        arrow.replace_substring(texts, " ", "")
        if arrow.match_any_byte(texts, b" ").any()
        else texts
    )
    bits = (hash_strings(texts) >> np.uint64(5)) | _TOKEN_BITS
    bits[arrow.match_regex(texts, _DATE_REGEX)] |= _DATE_BIT
    min_lengths = np.where(is_sentence, _MIN_SENTENCE_BYTES, _MIN_FREE_TEXT_BYTES)
    bits[has_words & (np.diff(arrow.get_offsets(texts)) >= min_lengths)] |= _FREE_TEXT_BIT
    if arrow.match_any_byte(texts, b".").any():
        bits[arrow.match_regex(texts, _PATH_REGEX)] |= _PATH_BITS
    tokens = bits.view(np.float64)
    if ignore_punctuation and len(
        rows := np.flatnonzero(get_free_text_mask(tokens) & ~get_file_path_mask(tokens))
    ):
        bits[rows] = _hash_without_punctuation(arrow.take(spaced_texts, rows), bits[rows])
    return tokens


def _hash_without_punctuation(texts: arrow.Array, bits: UInt64Array) -> UInt64Array:
    """Return `bits`, with a punctuation-insensitive token for each prose item of `texts`."""
    stripped = arrow.replace_substring(
        arrow.replace_regex(texts, _PUNCTUATION_REGEX, r"\1"), " ", ""
    )
    stripped_bits = (hash_strings(stripped) >> np.uint64(5)) | _TOKEN_BITS | _FREE_TEXT_BIT
    return np.where(arrow.match_regex(texts, _PROSE_REGEX), stripped_bits, bits)


def _compute_chunk_tolerance(encoded_values: Floats) -> Floats:
    """Return the maximum rounding error of each of `encoded_values`, a cache-sized chunk."""
    magnitudes = np.abs(encoded_values)
    is_in_range = (magnitudes > 1e-140) & (magnitudes < 1e140)
    magnitudes[~is_in_range] = 1.0
    last_exponent = np.floor(np.log10(magnitudes)).astype(np.intp) + (1 - _SIGNIFICANT_DIGITS)
    scaled = magnitudes * _POWERS_OF_TEN[_EXPONENT_OFFSET - last_exponent]
    digits = np.rint(scaled)
    short_indices = np.flatnonzero(np.abs(scaled - digits) < 1e-6)
    high_digits, low_digits = np.divmod(digits[short_indices].astype(np.int32), 10_000)
    last_exponent[short_indices] += _TRAILING_ZEROS[low_digits] + np.where(
        low_digits, 0, _TRAILING_ZEROS[high_digits % 10_000]
    )
    tolerances = _POWERS_OF_TEN[_EXPONENT_OFFSET + last_exponent] * (0.5 * _TOLERANCE_FACTOR)
    with np.errstate(over="ignore"):
        may_be_cast = magnitudes.astype(np.float32) == magnitudes
    may_be_cast[short_indices] = True
    np.add(tolerances, magnitudes * _FLOAT32_EPSILON, out=tolerances, where=may_be_cast)
    tolerances[~is_in_range] = 0.0
    tolerances[encoded_values == 0] = 0.5 * _TOLERANCE_FACTOR
    return tolerances
