"""Vectorized formatting of timestamps in ISO 8601."""

from functools import cache

import numpy as np
from numpy.typing import NDArray

from foldseal.columnar import arrow
from foldseal.columnar.arrays import Timestamps, factorize
from foldseal.dataset.schema import DAY_SECONDS

_FRACTION_DIGITS = {"s": 0, "ms": 3, "us": 6, "ns": 9}
_DATE_DTYPE = np.dtype((np.void, len("2020-01-02")))


def format_iso_timestamps(timestamps: Timestamps, has_time_zone: bool) -> arrow.Array:
    """Format `timestamps` as in `2020-01-02T03:04:05.678Z`. The array must not be empty.

    The date and the time of day are copied from lookup tables, which is several times faster than
    Arrow's cast. Years have four digits, so all strings have the same length.
    """
    digit_count = _FRACTION_DIGITS[np.datetime_data(timestamps.dtype)[0]]
    template = f"2020-01-02T03:04:05.{'0' * digit_count}".rstrip(".") + "Z" * has_time_zone
    content = np.frombuffer(bytearray(template.encode()) * len(timestamps), np.uint8)
    rows = content.reshape(len(timestamps), -1)
    # `np.divmod` is slower than these two operations.
    seconds = timestamps.view(np.int64) // 10**digit_count
    days = seconds // DAY_SECONDS
    day_codes, day_count = factorize(days - days.min())
    unique_days = np.empty(day_count, np.int32)
    unique_days[day_codes] = days
    dates = arrow.get_string_bytes(arrow.to_strings(arrow.from_numpy(unique_days).view("date32")))
    rows[:, :10].view(_DATE_DTYPE)[:, 0] = np.frombuffer(dates, _DATE_DTYPE).take(day_codes)
    rows[:, 11:19].view(np.uint64)[:, 0] = _build_time_table().take(seconds - days * DAY_SECONDS)
    if digit_count:
        fractions = (timestamps.view(np.int64) - seconds * 10**digit_count).astype(np.int32)
        for offset in reversed(range(20, 20 + digit_count)):
            quotients = fractions // 10
            rows[:, offset], fractions = fractions - 10 * quotients + ord("0"), quotients
    return arrow.from_bytes(content, np.arange(0, len(content) + 1, len(template)))


@cache
def _build_time_table() -> NDArray[np.uint64]:
    """Return the eight bytes of `HH:MM:SS` for each second of a day."""
    digits = np.frombuffer("".join(f"{number:02}" for number in range(60)).encode(), np.uint8)
    pairs, table = digits.reshape(60, 2), np.full((24, 60, 60, 8), ord(":"), np.uint8)
    table[..., 0:2] = pairs[:24, None, None]
    table[..., 3:5] = pairs[:, None]
    table[..., 6:8] = pairs
    return table.view(np.uint64).ravel()
