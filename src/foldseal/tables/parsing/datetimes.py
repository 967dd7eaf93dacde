"""Numeric representation of parsed datetimes, with its error codes and period arithmetic."""

import re
from dataclasses import fields, replace
from datetime import UTC, datetime, timedelta
from enum import IntEnum
from typing import Self

import numpy as np

from foldseal.columnar.arrays import Ints, Mask, Timestamps
from foldseal.columnar.parallel_arrays import build_time_axis
from foldseal.dataset.dataset import TimeColumns
from foldseal.dataset.schema import DAY_SECONDS, PRECISIONS, TimeResolution
from foldseal.errors import UsageError
from foldseal.frozen_dataclass import identity_dataclass
from foldseal.results.formatting import quote_value

_FORMAT_REMEDIATION = "Write dates as 2020-01-02, or specify their format with --date-format"

# Granularity: the finest field that a value specifies. SECOND covers any time of day.
YEAR, QUARTER, MONTH, WEEK, DAY, SECOND = range(6)
MONTHS_PER_PERIOD = {YEAR: 12, QUARTER: 3, MONTH: 1}
TICKS_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
# Years 1 to 9999, and the subrange that 64-bit nanoseconds can represent, in seconds.
SECONDS_RANGE = (-62_135_596_800, 253_402_300_799)
NANOSECOND_RANGE = 9_180_000_000
# Day 0, 1 January 1970, was a Thursday.
_EPOCH_WEEKDAY = 3

_SECONDS_PER_UNIT = {"s": 1, "min": 60, "h": 3600, "d": DAY_SECONDS, "w": 7 * DAY_SECONDS}


class DatetimeParseError(IntEnum):
    """The reason why a value is not a valid time."""

    NONE = 0
    EMPTY = 1
    MALFORMED = 2
    AMBIGUOUS = 3
    SHORT_YEAR = 4
    SPREADSHEET_SERIAL = 5
    EXCESS_PRECISION = 6
    MIXED_TIME_ZONES = 7
    AMBIGUOUS_ZONE_NAME = 8
    AMBIGUOUS_CENTURY = 9
    NUMBER = 10
    INVALID_STEP = 11
    AMBIGUOUS_PERIOD = 12
    WRONG_UNIT = 13
    NANOSECOND_OVERFLOW = 14


PARSE_ERROR_MESSAGES = {
    DatetimeParseError.EMPTY: ("is empty", "Fill in the value, or remove the row."),
    DatetimeParseError.MALFORMED: ("is not a valid date", f"{_FORMAT_REMEDIATION}."),
    DatetimeParseError.AMBIGUOUS: (
        "is ambiguous between day-first and month-first",
        "Pass --date-format %d/%m/%Y or --date-format %m/%d/%Y.",
    ),
    DatetimeParseError.SHORT_YEAR: (
        "has an ambiguous two-digit year",
        f"{_FORMAT_REMEDIATION}, such as %m/%d/%y.",
    ),
    DatetimeParseError.AMBIGUOUS_CENTURY: (
        "has a two-digit year from 40 to 68, whose century is ambiguous",
        "Write the years with four digits.",
    ),
    DatetimeParseError.SPREADSHEET_SERIAL: (
        "contains a spreadsheet serial number instead of a date",
        "Convert the column to dates.",
    ),
    DatetimeParseError.NUMBER: (
        "contains a number that is not a valid date",
        f"{_FORMAT_REMEDIATION}.",
    ),
    DatetimeParseError.WRONG_UNIT: (
        "is not a valid date from 2000 to 2040 in the specified --time-unit",
        "Write every time in one unit, and specify that unit.",
    ),
    DatetimeParseError.NANOSECOND_OVERFLOW: (
        "is outside the years 1680 to 2260, the range of nanosecond timestamps",
        "Use a time in that range, or round all times to microseconds.",
    ),
    DatetimeParseError.INVALID_STEP: (
        "is not a valid step index",
        "Write steps as 7, 0007 or era7, all with the same prefix.",
    ),
    DatetimeParseError.AMBIGUOUS_PERIOD: (
        "has a year and a number that could be its week, month or quarter",
        "Pass --date-format '%G %V' or '%Y %m', or name the second column after its period.",
    ),
    DatetimeParseError.EXCESS_PRECISION: (
        "has a time of day or a zone, or is otherwise finer than the contract's precision",
        "Truncating the times could mask a leak. Write dates only, or freeze the table with its "
        "timestamps.",
    ),
    DatetimeParseError.MIXED_TIME_ZONES: (
        "mixes times with and without a zone",
        "Naive and aware times cannot be ordered. Specify a time zone for all times or for none.",
    ),
    DatetimeParseError.AMBIGUOUS_ZONE_NAME: (
        "has a time zone name with an ambiguous UTC offset",
        "Write the zone as an offset, such as +08:00, or omit it.",
    ),
}


@identity_dataclass
class ParsedDatetimes:
    """Parsed datetimes without a resolution, each stored as the epoch time of its start."""

    seconds: Ints
    nanoseconds: Ints
    granularity: Ints
    has_time_zone: Mask
    # In seconds, for values that have a time zone.
    utc_offset: Ints
    error_codes: Ints

    @classmethod
    def from_value_count(cls, value_count: int, error_codes: DatetimeParseError | Ints) -> Self:
        """Return `value_count` zero values. An `error_codes` array is shared, not copied."""
        return cls(
            np.zeros(value_count, np.int64),
            np.zeros(value_count, np.int32),
            np.full(value_count, DAY, np.uint8),
            np.zeros(value_count, bool),
            np.zeros(value_count, np.int32),
            np.full(value_count, error_codes, np.uint8)
            if isinstance(error_codes, DatetimeParseError)
            else error_codes,
        )

    @property
    def valid_mask(self) -> Mask:
        return np.equal(self.error_codes, 0)

    @property
    def time_of_day_mask(self) -> Mask:
        """A mask of the valid values that are not a local midnight."""
        local_seconds = self.seconds + self.utc_offset
        # Division by a constant is vectorized, but the remainder is not.
        is_after_midnight: Mask = local_seconds // DAY_SECONDS * DAY_SECONDS != local_seconds
        is_after_midnight |= self.nanoseconds > 0
        return is_after_midnight & self.valid_mask

    def copy_valid_values(self, other: ParsedDatetimes, indices: Ints) -> None:
        """Copy the valid values of `other` to their entries in the increasing `indices`."""
        is_valid = other.valid_mask
        source = slice(None) if is_valid.all() else is_valid
        target = slice_if_consecutive(indices[source])
        for field in fields(self):
            getattr(self, field.name)[target] = getattr(other, field.name)[source]

    def flag_invalid_values(self, mask: Mask, error_code: DatetimeParseError) -> None:
        """Set `error_code` for the values at `mask` that have no error yet."""
        self.error_codes[mask & self.valid_mask] = error_code


def slice_if_consecutive(indices: Ints) -> Ints | slice:
    """Return the increasing `indices` as a slice if they have no gap, for faster indexing."""
    if len(indices) and indices[-1] - indices[0] == len(indices) - 1:
        return slice(indices[0], indices[-1] + 1)
    return indices


def floor_to_monday(days: Ints) -> Ints:
    """Return the Monday on or before each of `days`, as days since 1970."""
    mondays: Ints = days - (days + _EPOCH_WEEKDAY) % 7
    return mondays


def floor_timestamps(timestamps: Timestamps, resolution: TimeResolution) -> Timestamps:
    """Round `timestamps` down to the start of their period at `resolution`."""
    ticks: Ints = timestamps.astype(resolution.dtype).view(np.int64)
    if resolution.precision == "quarter":
        ticks -= ticks % 3
    return (floor_to_monday(ticks) if resolution.precision == "week" else ticks).view(
        resolution.dtype
    )


def compute_next_period_start(starts: Timestamps, granularity: int) -> Timestamps:
    """Return the start of the year, quarter, month, week or day after each of `starts`."""
    if granularity in MONTHS_PER_PERIOD:
        months: Timestamps = starts.astype("datetime64[M]")
        return months + np.timedelta64(MONTHS_PER_PERIOD[granularity], "M")
    return starts + np.timedelta64(7 if granularity == WEEK else 1, "D")


def parse_duration(text: str) -> timedelta:
    """Parse a duration such as `24h` or `30d`, raising `UsageError` if `text` is invalid."""
    match = re.fullmatch(rf"([0-9]{{1,8}}) ?({'|'.join(_SECONDS_PER_UNIT)})", text.strip().lower())
    if not match:
        raise UsageError(
            f"{quote_value(text)} is not a duration. Specify an integer and s, min, h, d or w, as "
            "in 30d."
        )
    return timedelta(seconds=int(match[1]) * _SECONDS_PER_UNIT[match[2]])


def apply_duration_horizon(times: TimeColumns, horizon: timedelta) -> TimeColumns:
    """Return `times` with each label time set to its time plus `horizon`, rounded up."""
    resolution, unit = times.resolution, PRECISIONS[times.resolution.precision]
    if resolution.is_step_index:
        raise UsageError(
            f"--horizon is a duration ({horizon}), but steps have no duration. Specify a number of "
            "steps."
        )
    max_seconds = (
        times.axis[-1:].astype("datetime64[s]").view(np.int64)[0] + horizon.total_seconds()
    )
    if max_seconds > (NANOSECOND_RANGE if unit == "ns" else SECONDS_RANGE[1] - 366 * DAY_SECONDS):
        raise UsageError(f"--horizon ({horizon}) yields a label time above the maximum timestamp.")
    microseconds, ticks_per_second = (
        horizon // timedelta(microseconds=1),
        TICKS_PER_SECOND.get(unit, 1),
    )
    ticks = -(-microseconds * ticks_per_second // 10**6)
    if resolution.is_calendar:
        exact_times = times.axis.astype("datetime64[s]") + np.timedelta64(ticks, "s")
        label_times = floor_timestamps(exact_times, resolution)
        next_starts = compute_next_period_start(
            label_times, list(PRECISIONS).index(resolution.precision)
        )
        label_times = np.where(
            label_times < exact_times, next_starts.astype(resolution.dtype), label_times
        )
    else:
        label_times = (times.axis.view(np.int64) + ticks).view(resolution.dtype)
    axis, (time_codes, label_time_codes) = build_time_axis([times.axis, label_times])
    return replace(
        times,
        time_codes=time_codes[times.time_codes],
        label_time_codes=label_time_codes[times.time_codes],
        axis=axis,
    )
