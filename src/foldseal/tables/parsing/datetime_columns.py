"""Parsing of time columns, and inference of the resolution that they share."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from datetime import timedelta, tzinfo
from typing import Self

import numpy as np
import pyarrow as pa

from foldseal.columnar import arrow
from foldseal.columnar.arrays import Ints, Mask, Timestamps, indices_to_mask, make_chunk_slices
from foldseal.dataset.dataset import CellError, require_not_none
from foldseal.dataset.schema import DAY_SECONDS, PRECISIONS, TimeResolution, TimeUnit
from foldseal.frozen_dataclass import identity_dataclass
from foldseal.tables.io.column import ChunkedColumn, load_time_zone
from foldseal.tables.parsing import epochs
from foldseal.tables.parsing.datetime_patterns import (
    combine_datetime_parts,
    parse_datetime_chunk,
    parse_datetimes,
)
from foldseal.tables.parsing.datetimes import (
    DAY,
    EPOCH,
    NANOSECOND_RANGE,
    PARSE_ERROR_MESSAGES,
    SECOND,
    SECONDS_RANGE,
    TICKS_PER_SECOND,
    WEEK,
    YEAR,
    DatetimeParseError,
    ParsedDatetimes,
    compute_next_period_start,
    floor_timestamps,
)
from foldseal.tables.parsing.numbers import to_trimmed_text

_CHUNK_SIZE = 1 << 16

_NUMERIC_ERROR_CODES = (DatetimeParseError.NUMBER, DatetimeParseError.WRONG_UNIT)
_MAX_DEDUPLICATED_TIMESTAMPS = 1 << 20

# The indices of the first six equal the granularities `YEAR` to `SECOND`.
_PRECISION_NAMES = [name for name in PRECISIONS if name != "step"]


def parse_timestamp_chunks(values: arrow.Array, error_codes: Ints) -> Iterable[ParsedDatetimes]:
    """Return the Arrow timestamps `values` as parsed chunks, which share `error_codes`.

    Values that may all be dates are returned as one stored chunk, which the caller may modify.
    """
    chunks = _TimestampChunks(values, error_codes)
    if len(values) > _CHUNK_SIZE and next(iter(chunks)).time_of_day_mask.any():
        return chunks
    return [_parse_timestamp_array(values, error_codes)]


def compact_to_timestamps(texts: arrow.Array, date_format: str | None = None) -> arrow.Array:
    """Convert the chunk `texts` to Arrow timestamps, which take a third of the memory.

    Return `texts` unchanged if the rest of the column could affect how it is parsed.
    """
    if texts.type != arrow.STRING_TYPE or not (
        datetimes := parse_datetime_chunk(to_trimmed_text(texts), date_format)
    ):
        return texts
    is_valid = datetimes.valid_mask
    if not (is_valid | (datetimes.error_codes == DatetimeParseError.EMPTY)).all():
        return texts
    if not is_valid.any():
        return arrow.make_null_array(len(texts))
    has_time_zone = datetimes.has_time_zone[is_valid]
    if has_time_zone.any() != has_time_zone.all() or datetimes.granularity[is_valid].min() < DAY:
        return texts
    # Midnights may be dates, and timestamps would lose the UTC offsets that show it.
    if not (
        datetimes.time_of_day_mask
        & (datetimes.seconds // DAY_SECONDS * DAY_SECONDS != datetimes.seconds)
    ).any():
        return texts
    unit = "ns" if (datetimes.nanoseconds // 1000 * 1000 != datetimes.nanoseconds).any() else "us"
    min_seconds, max_seconds = (
        (-NANOSECOND_RANGE, NANOSECOND_RANGE) if unit == "ns" else SECONDS_RANGE
    )
    if datetimes.seconds.min() < min_seconds or datetimes.seconds.max() > max_seconds:
        return texts
    ticks = datetimes.seconds * TICKS_PER_SECOND[unit] + datetimes.nanoseconds // (
        10**9 // TICKS_PER_SECOND[unit]
    )
    dtype = pa.timestamp(unit, "+00:00" if has_time_zone.all() else None)
    return arrow.from_masked_numpy(arrow.copy_to_pool(ticks), is_valid, dtype)


@identity_dataclass
class TimeColumn:
    """A parsed time column, with an error code for each value."""

    name: str
    column: ChunkedColumn
    # The parsed values. Only a large array of timestamps that are not all dates has several chunks.
    chunks: Iterable[ParsedDatetimes]
    # One `DatetimeParseError` per value, shared with `chunks`.
    error_codes: Ints
    # The finest granularity of any value, since many writers omit a time of day that is midnight.
    granularity: int
    # The unit in which numeric values were parsed, if there are any.
    unit: TimeUnit | None = None

    @classmethod
    def from_column(
        cls, name: str, column: ChunkedColumn, date_format: str | None, unit: TimeUnit | None = None
    ) -> Self:
        """Parse `column`, using `date_format` for text and `unit` for numbers."""
        if pa.types.is_struct(column.values.type):
            column = ChunkedColumn(
                combine_datetime_parts(column.values, date_format), column.blocks
            )
        if (epoch_timestamps := epochs.cast_recent_epochs(column.values, unit)) is not None:
            column = replace(column, values=epoch_timestamps)
        is_typed, value_count = arrow.is_date_or_timestamp(column.values.type), len(column.values)
        # If few times repeat, parsing all of them is cheaper than deduplicating.
        if 2 * value_count <= column.row_count and not (
            is_typed and value_count > _MAX_DEDUPLICATED_TIMESTAMPS
        ):
            column = column.deduplicate_values()
        if unit == "step":
            steps = epochs.parse_steps(to_trimmed_text(column.values))
            return cls(name, column, [steps], steps.error_codes, SECOND, unit)
        if is_typed:
            error_codes = np.zeros(len(column.values), np.uint8)
            chunks, unit = (
                parse_timestamp_chunks(column.values, error_codes),
                None if epoch_timestamps is None else unit,
            )
        else:
            texts = to_trimmed_text(column.values)
            datetimes = parse_datetimes(texts, date_format)
            if unit and not epochs.parse_epochs(texts, unit, datetimes):
                unit = None
            chunks, error_codes = [datetimes], datetimes.error_codes
        (min_seconds, max_seconds), finest_granularity = SECONDS_RANGE, YEAR
        for datetimes in chunks:
            datetimes.flag_invalid_values(
                (datetimes.seconds < min_seconds) | (datetimes.seconds > max_seconds),
                DatetimeParseError.MALFORMED,
            )
            finest_granularity = int(
                datetimes.granularity.max(initial=finest_granularity, where=datetimes.valid_mask)
            )
            # In a column of full dates, a year or month alone is a truncated date.
            datetimes.flag_invalid_values(
                datetimes.granularity < min(finest_granularity, DAY), DatetimeParseError.MALFORMED
            )
        return cls(name, column, chunks, error_codes, finest_granularity, unit)

    @property
    def valid_mask(self) -> Mask:
        return np.equal(self.error_codes, 0)

    @property
    def has_only_dates(self) -> bool:
        """Whether every value is midnight in local time, which makes the column date-only."""
        if self.granularity < DAY or self.unit == "step":
            return False
        return not any(datetimes.time_of_day_mask.any() for datetimes in self.chunks)

    def has_only_midnights(self, rows: slice) -> bool:
        """Return whether every time in `rows` is valid and a local midnight."""
        values = self.column.values
        is_used = indices_to_mask(self.column.compute_row_codes()[rows], len(values))
        if not self.valid_mask[is_used].all():
            return False
        if not arrow.is_date_or_timestamp(values.type):
            (datetimes,) = self.chunks
            return not datetimes.time_of_day_mask[is_used].any()
        # UTC offsets are set only up to the first time of day, so these values are parsed again.
        chunks = parse_timestamp_chunks(
            arrow.filter_by_mask(values, is_used), self.error_codes[is_used]
        )
        return not any(datetimes.time_of_day_mask.any() for datetimes in chunks)

    @property
    def _has_mixed_units(self) -> bool:
        """Whether some values are valid in `unit`, so invalid numbers imply mixed epoch units."""
        return self.unit is not None and bool(self.valid_mask.any())

    def infer_epoch_unit(self) -> TimeUnit | None:
        """Return the likely epoch unit, if more values are unparsed numbers than valid times."""
        is_number = np.isin(self.error_codes, _NUMERIC_ERROR_CODES)
        if np.count_nonzero(is_number) <= np.count_nonzero(self.valid_mask):
            return None
        texts = to_trimmed_text(arrow.filter_by_mask(self.column.values, is_number))
        return epochs.infer_epoch_unit(epochs.extract_epoch_numbers(texts))

    def to_timestamps(
        self, resolution: TimeResolution, end_granularity: int = SECOND
    ) -> Timestamps:
        """Return each value at `resolution`, flagging those that it cannot represent.

        If `end_granularity` is coarser than `SECOND`, return the end of each value's period instead
        of its start.
        """
        timestamps, start = np.empty(len(self.error_codes), resolution.dtype), 0
        for datetimes in self.chunks:
            chunk_timestamps = _convert_to_resolution(
                datetimes, resolution, end_granularity, is_epoch=self.unit is not None
            )
            timestamps[start : (start := start + len(chunk_timestamps))] = chunk_timestamps
        if not (is_valid := self.valid_mask).all():
            # Overwrite invalid values, so that they add no time to the axis.
            np.copyto(timestamps, timestamps[is_valid.argmax()], where=~is_valid)
        return timestamps

    def iter_cell_errors(self, suggests_unit: bool = True) -> Iterator[CellError]:
        """Yield a `CellError` for each type of parse error in the column.

        If `suggests_unit` is false, no message mentions `--time-unit`.
        """
        if self.valid_mask.all():
            return
        for error_code in PARSE_ERROR_MESSAGES:
            if len(rows := self.column.find_rows(self.error_codes == error_code)):
                cause, remediation = self._describe_error(error_code, suggests_unit)
                value = self.column.get_cell_text(rows[0])
                displayed_value = value if _is_date_like(value) else None
                yield CellError(
                    self.name,
                    rows,
                    cause,
                    remediation,
                    error_code == DatetimeParseError.EMPTY,
                    displayed_value,
                )

    def _describe_error(
        self, error_code: DatetimeParseError, suggests_unit: bool
    ) -> tuple[str, str]:
        """Return the cause and the remediation for the values with `error_code`."""
        is_number = error_code in _NUMERIC_ERROR_CODES
        if not suggests_unit:
            return PARSE_ERROR_MESSAGES[DatetimeParseError.NUMBER if is_number else error_code]
        cause, remediation = PARSE_ERROR_MESSAGES[error_code]
        if is_number and not self._has_mixed_units and (unit := self.infer_epoch_unit()):
            remediation = f"If the values are times since 1970, pass --time-unit {unit}."
        elif error_code in (DatetimeParseError.NUMBER, DatetimeParseError.SPREADSHEET_SERIAL):
            remediation += " If the values are integer time indices, pass --time-unit step."
        return cause, remediation


def parse_user_times(
    name: str,
    column: ChunkedColumn,
    resolution: TimeResolution,
    date_format: str | None,
    unit: TimeUnit | None,
) -> TimeColumn:
    """Parse a user's `column` for comparison at `resolution`, accepting what `freeze` does."""
    if resolution.is_step_index:
        return TimeColumn.from_column(name, column, None, "step")
    time_column = TimeColumn.from_column(name, column, date_format, unit)
    if not unit and (unit := time_column.infer_epoch_unit()):
        time_column = TimeColumn.from_column(name, column, date_format, unit)
    if resolution.is_calendar and time_column.has_only_dates:
        (datetimes,) = time_column.chunks
        datetimes.seconds[:] += datetimes.utc_offset
        datetimes.utc_offset[:], datetimes.has_time_zone[:] = 0, False
    return time_column


def parse_timestamp(
    text: str, resolution: TimeResolution, date_format: str | None, unit: TimeUnit | None = None
) -> np.datetime64 | None:
    """Parse `text` for comparison at `resolution`, or return None if it is invalid.

    If `resolution` has a time zone, a `text` without one is UTC.
    """
    column = parse_user_times(
        "", ChunkedColumn.from_array(arrow.make_string_array([text])), resolution, date_format, unit
    )
    (datetimes,) = column.chunks
    if not datetimes.valid_mask[0] or (datetimes.has_time_zone[0] and not resolution.has_time_zone):
        return None
    start = np.datetime64(int(datetimes.seconds[0]), "s")
    if nanoseconds := int(datetimes.nanoseconds[0]):
        return start + np.timedelta64(nanoseconds, "ns")
    return start


def infer_time_resolution(time: TimeColumn, label_time: TimeColumn | None) -> TimeResolution:
    """Return the coarsest resolution that represents `time` and `label_time` exactly."""
    if time.unit == "step":
        return TimeResolution("step")
    columns = [time, label_time] if label_time else [time]
    precision = next(
        precision
        for precision in range(len(_PRECISION_NAMES))
        if all(
            _is_representable(chunk, column.granularity, precision)
            for column in columns
            for chunk in column.chunks
        )
    )
    # Epoch times are absolute, so they are compatible with both aware and naive label times.
    zone_column = label_time if time.unit and label_time else time
    return TimeResolution(_PRECISION_NAMES[precision], _is_mostly_timezone_aware(zone_column))


def get_label_end_granularity(column: TimeColumn, is_frozen_file: bool) -> int:
    """Return the period granularity of the label times in `column`.

    A label is known at the end of its period.

    If `is_frozen_file`, midnight is an exact time and not a date.
    """
    return DAY if not is_frozen_file and column.has_only_dates else column.granularity


def flag_coarse_periods(column: TimeColumn, resolution: TimeResolution) -> None:
    """Flag the values of a frozen `column` that are periods coarser than `resolution`."""
    min_granularity = min(DAY, list(PRECISIONS).index(resolution.precision))
    if column.granularity < min_granularity:
        column.error_codes[column.valid_mask] = DatetimeParseError.MALFORMED


@identity_dataclass
class _TimestampChunks:
    """Iterable that parses `values` in chunks on each pass, and stores only `error_codes`."""

    values: arrow.Array
    error_codes: Ints

    def __iter__(self) -> Iterator[ParsedDatetimes]:
        for chunk in make_chunk_slices(len(self.values), _CHUNK_SIZE):
            yield _parse_timestamp_array(self.values[chunk], self.error_codes[chunk])


def _parse_timestamp_array(values: arrow.Array, error_codes: Ints) -> ParsedDatetimes:
    """Parse Arrow dates or timestamps, recording errors in `error_codes`."""
    datetimes = ParsedDatetimes.from_value_count(len(values), error_codes)
    if pa.types.is_date(values.type):
        values = arrow.cast(values, pa.timestamp("ms"))
    else:
        datetimes.granularity[:], datetimes.has_time_zone[:] = SECOND, values.type.tz is not None
    ticks_per_second, ticks = TICKS_PER_SECOND[values.type.unit], arrow.to_numpy(values, np.int64)
    np.floor_divide(ticks, ticks_per_second, out=datetimes.seconds)
    datetimes.nanoseconds[:] = (ticks - datetimes.seconds * ticks_per_second) * (
        10**9 // ticks_per_second
    )
    if values.null_count:
        datetimes.flag_invalid_values(~arrow.is_valid(values), DatetimeParseError.EMPTY)
    if values.type.tz:
        _set_midnight_offsets(datetimes, require_not_none(load_time_zone(values.type.tz)))
    return datetimes


def _set_midnight_offsets(datetimes: ParsedDatetimes, zone: tzinfo) -> None:
    """Set the UTC offsets of `datetimes` in `zone`, up to the first time that is not midnight.

    The offsets are needed only to decide whether every time is a local midnight.
    """
    # Adding the offset must not overflow the range of `datetime`.
    in_range = np.abs(datetimes.seconds) < -SECONDS_RANGE[0] - DAY_SECONDS
    for index in np.flatnonzero(datetimes.valid_mask & in_range):
        timestamp = EPOCH + timedelta(seconds=int(datetimes.seconds[index]))
        datetimes.utc_offset[index] = require_not_none(
            timestamp.astimezone(zone).utcoffset()
        ).total_seconds()
        if (datetimes.seconds[index] + datetimes.utc_offset[index]) % DAY_SECONDS:
            return


def _convert_to_resolution(
    datetimes: ParsedDatetimes, resolution: TimeResolution, end_granularity: int, is_epoch: bool
) -> Timestamps:
    """Convert one chunk for `TimeColumn.to_timestamps`. If `is_epoch`, zones are not checked."""
    unit = PRECISIONS[resolution.precision]
    if unit == "ns":
        datetimes.flag_invalid_values(
            np.abs(datetimes.seconds) > NANOSECOND_RANGE, DatetimeParseError.NANOSECOND_OVERFLOW
        )
    seconds = np.where(datetimes.valid_mask, datetimes.seconds, 0).view("datetime64[s]")
    timestamps = floor_timestamps(seconds, resolution)
    if unit in TICKS_PER_SECOND:
        tick_nanoseconds = 10**9 // TICKS_PER_SECOND[unit]
        ticks = datetimes.nanoseconds // tick_nanoseconds
        timestamps.view(np.int64)[:] += ticks
        if not is_epoch:
            datetimes.flag_invalid_values(
                datetimes.has_time_zone != resolution.has_time_zone,
                DatetimeParseError.MIXED_TIME_ZONES,
            )
        datetimes.flag_invalid_values(
            ticks * tick_nanoseconds != datetimes.nanoseconds, DatetimeParseError.EXCESS_PRECISION
        )
    else:
        is_truncated = (
            (timestamps != seconds) | (datetimes.nanoseconds > 0) | datetimes.has_time_zone
        )
        datetimes.flag_invalid_values(is_truncated, DatetimeParseError.EXCESS_PRECISION)
    if end_granularity < SECOND:
        next_starts = compute_next_period_start(seconds, end_granularity).astype(resolution.dtype)
        timestamps = floor_timestamps(
            (next_starts.view(np.int64) - 1).view(resolution.dtype), resolution
        )
    return timestamps


def _is_date_like(value: str) -> bool:
    """Return whether `value` resembles a date, and can therefore be quoted in a message.

    In a misaligned row, any other text could be a label.
    """
    separator_count = sum(map(value.count, "-/.年"))
    is_single_field = not any(delimiter in value for delimiter in ",;\t\r\n")
    return is_single_field and 6 <= len(value) <= 35 and separator_count >= 2 and value[0].isdigit()


def _is_mostly_timezone_aware(times: TimeColumn) -> bool:
    """Return whether most valid rows of `times` have a time zone."""
    has_time_zone, is_valid = (
        np.concatenate([datetimes.has_time_zone for datetimes in times.chunks]),
        times.valid_mask,
    )
    if (has_time_zone & is_valid).any() and (is_valid & ~has_time_zone).any():
        # Count rows, because the number of copies of a value depends on the block boundaries.
        row_counts = times.column.count_rows_per_value()
        return bool(2 * row_counts[has_time_zone & is_valid].sum() > row_counts[is_valid].sum())
    return bool((has_time_zone & is_valid).any())


def _is_representable(datetimes: ParsedDatetimes, granularity: int, precision: int) -> bool:
    """Return whether `_PRECISION_NAMES[precision]` represents all valid `datetimes` exactly."""
    is_valid, resolution = datetimes.valid_mask, TimeResolution(_PRECISION_NAMES[precision])
    if precision >= SECOND:
        tick_nanoseconds = 10**9 // TICKS_PER_SECOND[PRECISIONS[resolution.precision]]
        return not (
            is_valid
            & (
                datetimes.nanoseconds // tick_nanoseconds * tick_nanoseconds
                != datetimes.nanoseconds
            )
        ).any()
    if not is_valid.any():
        return True
    granularity = min(granularity, DAY)
    # Month and year boundaries are not aligned with week boundaries.
    if granularity > precision or granularity < precision == WEEK:
        return False
    starts = datetimes.seconds[is_valid].view("datetime64[s]")
    is_naive_whole_second = (
        not datetimes.has_time_zone[is_valid].any() and not datetimes.nanoseconds[is_valid].any()
    )
    return is_naive_whole_second and bool((floor_timestamps(starts, resolution) == starts).all())
