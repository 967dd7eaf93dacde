"""Detection of time columns that have no role. Ignoring one in a split may cause look-ahead."""

import re
from collections.abc import Collection, Iterator

import numpy as np
import pyarrow as pa

from foldseal.columnar import arrow
from foldseal.columnar.arrays import Floats, unique
from foldseal.dataset.schema import (
    DAY_SECONDS,
    FIRST_COLUMN,
    ReadOptions,
    TimeUnit,
    normalize_column_name,
)
from foldseal.errors import UsageError
from foldseal.frozen_dataclass import frozen_dataclass
from foldseal.results.formatting import format_list, quote_value
from foldseal.tables.io.column import ChunkedColumn, is_binary_type, is_key_type
from foldseal.tables.io.column_names import is_unnamed_column
from foldseal.tables.io.table import (
    PANDAS_INDEX_COLUMN,
    SAMPLE_ROW_COUNT,
    TableReader,
    compute_batch_size,
)
from foldseal.tables.parsing import epochs
from foldseal.tables.parsing.datetime_columns import TimeColumn
from foldseal.tables.parsing.datetimes import MONTH, TICKS_PER_SECOND, YEAR, DatetimeParseError
from foldseal.tables.parsing.numbers import to_trimmed_text

# Digits that parse as a date further than this from 1970 are assumed to be a coincidence.
_MAX_SECONDS_FROM_EPOCH = 170 * 365 * DAY_SECONDS
# 1990 to 2050, as spreadsheet serial numbers.
_SPREADSHEET_SERIAL_RANGE = (32_874, 54_789)
_DATE_LIKE_ERROR_CODES = (
    DatetimeParseError.AMBIGUOUS,
    DatetimeParseError.SHORT_YEAR,
    DatetimeParseError.AMBIGUOUS_CENTURY,
    DatetimeParseError.AMBIGUOUS_ZONE_NAME,
)
_TIME_NAME_PATTERN = re.compile(
    r"\b(?:\w*(?:time|date|stamp)s?|t|ts|dt|ds|day|month|period|epoch|unix|utc|when|created"
    r"|updated|at|ym|yyyymm)\b|时间|日期|年月|月份"
)
_DURATION_NAME_PATTERN = re.compile(
    r"\b(?:(?:life|run|up|down) ?time|spent|elapsed|duration|latency)\b"
)
_NON_TIME_NAME_PATTERN = re.compile(
    r"\b(?:\w*id|key|code|no|number|account|phone|zip|amount|price|value|volume|\w*cap|count|total"
    r"|size|bytes|revenue|sales|salary|income|population|shares)s?\b|代码|编号|金额"
)
_YEAR_NAME_PATTERN = re.compile(
    r"(?:(?:fiscal|calendar|report|survey|obs|data|f) ?)?(?:year|yr|date|time|period)|fy|年[份度]?"
)


@frozen_dataclass
class UnusedTimeColumn:
    """A column that appears to contain times, but has no role."""

    # The value to pass as --time.
    name: str
    # The likely --time-unit, for epoch times.
    unit: TimeUnit | None = None


def reject_unused_time_columns(
    reader: TableReader, read_options: ReadOptions, ignored_columns: Collection[str]
) -> None:
    """Raise `UsageError` if a column outside `ignored_columns` appears to contain times."""
    if time_columns := find_unused_time_columns(reader, read_options, ignored_columns):
        unit_option = f" --time-unit {time_columns[0].unit}" if time_columns[0].unit else ""
        raise UsageError(
            f"The table has times in {format_list(column.name for column in time_columns)}, and a "
            "split that ignores them may fit on future rows. "
            f"Pass --time {quote_value(time_columns[0].name)}{unit_option}, or "
            "--no-time if their order does not matter."
        )


def find_unused_time_columns(
    reader: TableReader, read_options: ReadOptions, ignored_columns: Collection[str] = ()
) -> list[UnusedTimeColumn]:
    """Return the columns outside `ignored_columns` that appear to contain times."""
    ignored_indices = reader.find_column_indices(ignored_columns)
    names = {
        index: name
        for index, name in enumerate(reader.column_names)
        if index not in ignored_indices
    }
    if 0 in names and is_unnamed_column(names[0], 0):
        names[0] = FIRST_COLUMN
    if reader.has_unnamed_index and PANDAS_INDEX_COLUMN not in ignored_indices:
        names = {PANDAS_INDEX_COLUMN: FIRST_COLUMN} | names
    samples = dict(_sample_columns(reader, list(names)))
    detections = (
        _detect_time_column(name, samples[index], read_options.date_format)
        for index, name in names.items()
    )
    return list(filter(None, detections))


def _detect_time_column(
    name: str, values: arrow.Array, date_format: str | None
) -> UnusedTimeColumn | None:
    """Return the column if its `name` and sample `values` indicate times, or else None."""
    if not _is_time_compatible_type(values.type) or not len(values := _drop_nulls(values)):
        return None
    if arrow.is_date_or_timestamp(values.type):
        return UnusedTimeColumn(name)
    texts, words = to_trimmed_text(values), _split_name_into_words(name)
    column = TimeColumn.from_column(name, ChunkedColumn.from_row_values(texts), date_format)
    (datetimes,), numbers = column.chunks, epochs.extract_epoch_numbers(texts)
    is_date = datetimes.valid_mask & (np.abs(datetimes.seconds) < _MAX_SECONDS_FROM_EPOCH)
    if column.granularity == YEAR and is_date.any():
        return (
            UnusedTimeColumn(name)
            if _YEAR_NAME_PATTERN.fullmatch(words) and is_date.mean() > 0.8
            else None
        )
    has_time_name = bool(_TIME_NAME_PATTERN.search(words)) and not _DURATION_NAME_PATTERN.search(
        words
    )
    has_non_time_name = not has_time_name and bool(_NON_TIME_NAME_PATTERN.search(words))
    if column.granularity == MONTH and len(numbers):
        # One in eight six-digit numbers is a valid YYYYMM, so every value must be one.
        return UnusedTimeColumn(name) if is_date.all() and not has_non_time_name else None
    if (is_date | np.isin(datetimes.error_codes, _DATE_LIKE_ERROR_CODES)).mean() > 0.8:
        return UnusedTimeColumn(name)
    is_serial = (numbers >= _SPREADSHEET_SERIAL_RANGE[0]) & (numbers < _SPREADSHEET_SERIAL_RANGE[1])
    if has_time_name and np.count_nonzero(is_serial) == len(texts):
        return UnusedTimeColumn(name)
    unit = epochs.infer_epoch_unit(numbers)
    if not unit or has_non_time_name or len(numbers) <= 0.8 * len(texts):
        return None
    is_time = has_time_name or _is_timestamp_sequence(numbers / TICKS_PER_SECOND[unit])
    return UnusedTimeColumn(name, unit) if is_time else None


def _is_timestamp_sequence(seconds: Floats) -> bool:
    """Return whether `seconds` are plausible Unix timestamps.

    They must be recent, and either multiples of 60, or sorted but not consecutive.
    """
    distinct_seconds, differences = unique(seconds), np.diff(seconds)
    if (
        distinct_seconds[0] < epochs.RECENT_SECONDS_RANGE[0]
        or distinct_seconds[-1] > epochs.RECENT_SECONDS_RANGE[1]
    ):
        return False
    if not (distinct_seconds % 60).any():
        return len(distinct_seconds) > 2 or bool((distinct_seconds % 1_000_000).any())
    is_sorted = bool((differences >= 0).all() or (differences <= 0).all())
    return (
        is_sorted and len(distinct_seconds) >= 10 and bool(np.diff(distinct_seconds).mean() > 1.5)
    )


def _sample_columns(
    reader: TableReader, column_indices: list[int]
) -> Iterator[tuple[int, arrow.Array]]:
    """Yield each of `column_indices` with a sample of its column, skipping leading nulls."""
    pending: dict[int, arrow.Array] = {}
    for index, values in zip(
        column_indices, reader.read_head(column_indices) if column_indices else [], strict=True
    ):
        values = arrow.dictionary_decode(values)
        if _is_time_compatible_type(values.type) and not len(_drop_nulls(values)):
            pending[index] = values
        else:
            yield index, values
    scanned_indices = list(pending)
    for batch in (
        reader.iter_batches(scanned_indices, compute_batch_size(len(scanned_indices)))
        if scanned_indices
        else ()
    ):
        for index, values in zip(scanned_indices, batch, strict=True):
            if index in pending and len(
                non_null_values := _drop_nulls(arrow.dictionary_decode(values))
            ):
                del pending[index]
                yield index, non_null_values.slice(0, SAMPLE_ROW_COUNT)
        if not pending:
            break
    yield from pending.items()


def _is_time_compatible_type(dtype: pa.DataType) -> bool:
    return is_key_type(dtype) and not is_binary_type(dtype)


def _drop_nulls(values: arrow.Array) -> arrow.Array:
    """Return `values` without nulls, NaNs and null tokens."""
    if values.null_count:
        values = arrow.filter_by_mask(values, arrow.is_valid(values))
    if arrow.is_string_type(values.type):
        return arrow.filter_by_mask(
            values, ~arrow.match_regex(arrow.trim_whitespace(values), epochs.NULL_REGEX)
        )
    if pa.types.is_floating(values.type):
        return arrow.filter_by_mask(values, ~arrow.to_mask(arrow.call_kernel("is_nan", values)))
    return values


def _split_name_into_words(name: str) -> str:
    """Return `name` as lowercase words: `createdAt` and `created_at` become `created at`."""
    return normalize_column_name(re.sub(r"[\W_]+|(?<=[a-z])(?=[A-Z])", " ", name))
