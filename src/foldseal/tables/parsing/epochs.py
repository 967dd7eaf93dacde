"""Parsing of numeric times: epoch times, step indices and pandas period ordinals."""

import numpy as np
import pyarrow as pa

from foldseal.columnar import arrow
from foldseal.columnar.arrays import Floats, Ints, Mask, Timestamps
from foldseal.dataset.dataset import format_timestamps
from foldseal.dataset.schema import TimeResolution, TimeUnit
from foldseal.tables.parsing.datetimes import (
    SECOND,
    TICKS_PER_SECOND,
    DatetimeParseError,
    ParsedDatetimes,
)

NULL_REGEX = "(?i:|na|n/a|#n/a|nan|nat|null|none)"
# A longer number would overflow 64 bits.
_EPOCH_NUMBER_REGEX = r"-?(?:[0-8][0-9]{18}|[0-9]{1,18})(?:\.[0-9]{1,9})?"
_STEP_REGEX = r"(\pL[\pL _-]*|)(-?[0-9]{1,15})(?:\.0+)?"
_EPOCH_UNITS: tuple[TimeUnit, ...] = ("s", "ms", "us", "ns")
# 1973 to 2128. No number is in this range in more than one unit.
_PLAUSIBLE_SECONDS_RANGE = (1e8, 5e9)
# 2000 to 2040. A number in this range is very likely a time.
RECENT_SECONDS_RANGE = (946_684_800, 2_208_988_800)

_MONTH_ABBREVIATIONS = [
    "JAN",
    "FEB",
    "MAR",
    "APR",
    "MAY",
    "JUN",
    "JUL",
    "AUG",
    "SEP",
    "OCT",
    "NOV",
    "DEC",
]
_WEEKDAY_ABBREVIATIONS = ["MON", "TUE", "WED", "THU", "FRI", "SAT", "SUN"]
_ONE_DAY = np.timedelta64(1, "D")
_MONTHS_PER_FREQUENCY = {"Y": 12, "A": 12, "Q": 3}
_UNIT_BY_FREQUENCY = {
    "M": "M",
    "D": "D",
    "h": "h",
    "H": "h",
    "min": "m",
    "T": "m",
    "s": "s",
    "S": "s",
}
_UNIT_BY_FREQUENCY |= {unit: unit for unit in ("ms", "us", "ns")}


def infer_epoch_unit(numbers: Floats) -> TimeUnit | None:
    """Return the unit in which the median of `numbers` is a plausible epoch time, or None."""
    min_seconds, max_seconds = _PLAUSIBLE_SECONDS_RANGE
    median = np.sort(numbers)[len(numbers) // 2] if len(numbers) else 0
    return next(
        (
            unit
            for unit in _EPOCH_UNITS
            if min_seconds <= median / TICKS_PER_SECOND[unit] < max_seconds
        ),
        None,
    )


def extract_epoch_numbers(texts: arrow.Array) -> Floats:
    """Return the `texts` that could be epoch times, as floats."""
    return arrow.to_numpy(
        arrow.filter_by_mask(texts, arrow.match_regex(texts, _EPOCH_NUMBER_REGEX)), np.float64
    )


def parse_epochs(texts: arrow.Array, unit: TimeUnit, datetimes: ParsedDatetimes) -> bool:
    """Store numeric `texts` in `datetimes` as epochs in `unit`. Return whether there were any."""
    is_number = arrow.match_regex(texts, _EPOCH_NUMBER_REGEX)
    numbers, tick_nanoseconds = (
        arrow.filter_by_mask(texts, is_number),
        10**9 // TICKS_PER_SECOND[unit],
    )
    integer_texts, fraction_nanoseconds = numbers, np.zeros(len(numbers), np.int64)
    if len(numbers) and arrow.match_any_byte(numbers, b".").any():
        integer_texts = arrow.replace_regex(numbers, r"\..*", "")
        fractions = arrow.to_numpy(arrow.replace_regex(numbers, "^(-?)[0-9]+", r"\10"), np.float64)
        fraction_nanoseconds = np.rint(fractions * tick_nanoseconds).astype(np.int64)
    integers = arrow.to_numpy(integer_texts, np.int64)
    seconds, ticks = np.divmod(integers, TICKS_PER_SECOND[unit])
    carry, nanoseconds = np.divmod(ticks * tick_nanoseconds + fraction_nanoseconds, 10**9)
    datetimes.seconds[is_number], datetimes.nanoseconds[is_number] = seconds + carry, nanoseconds
    datetimes.granularity[is_number], datetimes.error_codes[is_number] = (
        SECOND,
        DatetimeParseError.NONE,
    )
    # Detect a wrong `unit`, or a column whose unit changes between rows.
    if np.any(
        [_find_recent_epochs(integers, candidate_unit) for candidate_unit in _EPOCH_UNITS], axis=0
    ).all():
        datetimes.error_codes[np.flatnonzero(is_number)[~_find_recent_epochs(integers, unit)]] = (
            DatetimeParseError.WRONG_UNIT
        )
    return bool(len(numbers))


def compact_to_integers(texts: arrow.Array) -> arrow.Array:
    """Convert the chunk `texts` to integers if that is lossless, and else return it unchanged."""
    if texts.type != arrow.STRING_TYPE:
        return texts
    content, offsets = (
        np.frombuffer(arrow.get_string_bytes(texts), np.uint8),
        arrow.get_offsets(texts),
    )
    if not len(texts) or (content - np.uint8(ord("0")) > 9).any():
        return texts
    lengths = np.diff(offsets)
    is_number = lengths > 0
    first_bytes = content[offsets[:-1][is_number] - offsets[0]]
    # A leading zero would be lost, and a longer number could overflow 64 bits.
    if ((first_bytes == ord("0")) | (lengths[is_number] + (first_bytes == ord("9")) > 19)).any():
        return texts
    numbers = np.zeros(len(texts), np.int64)
    numbers[is_number] = arrow.to_numpy(arrow.filter_by_mask(texts, is_number), np.int64)
    return arrow.from_masked_numpy(arrow.copy_to_pool(numbers), is_number, pa.int64())


def cast_recent_epochs(values: arrow.Array, unit: TimeUnit | None) -> arrow.Array | None:
    """Return `values` as timestamps if all are recent integer epochs in `unit`, or else None.

    Such values are all valid, so they need no parsing.
    """
    if values.type != pa.int64() or unit not in _EPOCH_UNITS or values.null_count == len(values):
        return None
    extremes = arrow.call_kernel("min_max", values).as_py()
    is_recent = _find_recent_epochs(np.array([extremes["min"], extremes["max"]]), unit).all()
    return values.view(pa.timestamp(unit)) if is_recent else None


def parse_steps(texts: arrow.Array) -> ParsedDatetimes:
    """Parse step indices such as `7`, `0007` and `era7`.

    Different prefixes denote different counters, so only the most frequent prefix is valid.
    """
    datetimes = ParsedDatetimes.from_value_count(len(texts), DatetimeParseError.INVALID_STEP)
    datetimes.error_codes[arrow.match_regex(texts, NULL_REGEX)] = DatetimeParseError.EMPTY
    indices = np.flatnonzero(arrow.match_regex(texts, _STEP_REGEX))
    steps = arrow.take(texts, indices)
    datetimes.seconds[indices] = arrow.to_numpy(
        arrow.replace_regex(steps, f"^{_STEP_REGEX}$", r"\2"), np.int64
    )
    prefixes = arrow.call_kernel(
        "utf8_lower", arrow.replace_regex(steps, f"^{_STEP_REGEX}$", r"\1")
    )
    codes, has_prefix = arrow.dictionary_encode(prefixes)[0], ~arrow.find_empty_strings(prefixes)
    most_frequent_code = np.bincount(codes[has_prefix], minlength=1).argmax()
    datetimes.error_codes[indices[~has_prefix | (codes == most_frequent_code)]] = (
        DatetimeParseError.NONE
    )
    datetimes.granularity[:] = SECOND
    return datetimes


def format_pandas_periods(ordinals: arrow.Array, frequency: str) -> arrow.Array:
    """Format pandas period `ordinals`, which count periods of `frequency` since 1970.

    An unsupported `frequency` yields text that does not parse as a time.
    """
    codes, distinct_ordinals = arrow.dictionary_encode(arrow.cast(ordinals, pa.int64()))
    is_valid = arrow.is_valid(distinct_ordinals)
    texts = _format_period_ordinals(
        np.where(is_valid, arrow.to_numpy(distinct_ordinals, np.int64), 0), frequency
    )
    return arrow.take(
        arrow.replace_with_mask(
            texts, ~is_valid, arrow.make_string_array([""] * (~is_valid).sum())
        ),
        codes,
    )


def _find_recent_epochs(numbers: Ints, unit: TimeUnit) -> Mask:
    """Return a mask of the `numbers` that are within `RECENT_SECONDS_RANGE` in `unit`."""
    min_ticks, max_ticks = (seconds * TICKS_PER_SECOND[unit] for seconds in RECENT_SECONDS_RANGE)
    return (numbers >= min_ticks) & (numbers <= max_ticks)


def _format_period_ordinals(ordinals: Ints, frequency: str) -> arrow.Array:
    """Format non-null `ordinals` of `frequency` as times, periods or date ranges."""
    base_frequency, _, anchor = frequency.partition("-")
    if base_frequency in _UNIT_BY_FREQUENCY:
        times = _to_datetime64(ordinals, _UNIT_BY_FREQUENCY[base_frequency])
        return arrow.make_string_array(
            map(str, times.astype("datetime64[m]") if base_frequency in "hH" else times)
        )
    if base_frequency == "B":
        return arrow.make_string_array(
            np.busday_offset(np.datetime64(0, "D"), ordinals).astype(str)
        )
    if base_frequency == "W" and anchor in _WEEKDAY_ABBREVIATIONS:
        # Week 1 is the first that ends on or after Sunday 4 January 1970.
        last_days = _to_datetime64(
            ordinals * 7 - 4 + (_WEEKDAY_ABBREVIATIONS.index(anchor) + 1) % 7, "D"
        )
        return _format_date_ranges(last_days - 6 * _ONE_DAY, last_days)
    if base_frequency in _MONTHS_PER_FREQUENCY and anchor in _MONTH_ABBREVIATIONS:
        starts = _to_datetime64(
            ordinals * _MONTHS_PER_FREQUENCY[base_frequency]
            + _MONTH_ABBREVIATIONS.index(anchor)
            - 11,
            "M",
        )
        if anchor != "DEC":
            next_starts = (
                starts + np.timedelta64(_MONTHS_PER_FREQUENCY[base_frequency], "M")
            ).astype("datetime64[D]")
            return _format_date_ranges(starts.astype("datetime64[D]"), next_starts - _ONE_DAY)
        if base_frequency == "Q":
            return arrow.replace_substring(
                format_timestamps(starts, TimeResolution("quarter")), "-", ""
            )
        return arrow.make_string_array(np.datetime_as_string(starts, "Y"))
    return arrow.make_string_array(f"period {ordinal} of {frequency}" for ordinal in ordinals)


def _to_datetime64(ordinals: Ints, unit: str) -> Timestamps:
    return ordinals.astype(f"datetime64[{unit}]")


def _format_date_ranges(first_days: Timestamps, last_days: Timestamps) -> arrow.Array:
    return arrow.make_string_array(
        f"{start}/{end}" for start, end in zip(first_days, last_days, strict=True)
    )
