"""The vectorized conversions between times and text agree with NumPy and Python."""

import numpy as np
import pytest

from foldseal.columnar import arrow
from foldseal.dataset.iso_timestamps import format_iso_timestamps
from foldseal.tables.parsing.datetime_patterns import parse_datetimes
from foldseal.tables.parsing.epochs import compact_to_integers


@pytest.mark.parametrize("has_time_zone", [False, True])
@pytest.mark.parametrize(
    ("unit", "first", "last"),
    [
        ("s", "0001-01-01", "9999-12-31"),
        ("s", "1969-12-30", "1970-01-03"),
        ("ms", "0900-01-01", "2100-01-01"),
        ("us", "1960-01-01", "1980-01-01"),
        ("ns", "1680-01-01", "2260-01-01"),
    ],
)
def test_formatted_timestamps_match_numpy_and_parse_back(unit, first, last, has_time_zone):
    bounds = np.array([first, last], f"datetime64[{unit}]").view(np.int64)
    ticks = np.random.default_rng(0).integers(*bounds, size=500)
    timestamps = np.append(ticks, bounds).view(f"datetime64[{unit}]")
    texts = format_iso_timestamps(timestamps, has_time_zone)
    expected = np.datetime_as_string(timestamps, timezone="UTC" if has_time_zone else "naive")
    assert texts.to_pylist() == expected.tolist()
    parsed = parse_datetimes(texts, None)
    seconds, remainders = np.divmod(timestamps.view(np.int64), 1000 ** "smun".index(unit[0]))
    assert parsed.valid_mask.all()
    assert parsed.seconds.tolist() == seconds.tolist()
    assert parsed.nanoseconds.tolist() == (remainders * 1000 ** "nums".index(unit[0])).tolist()


def test_texts_that_concatenate_like_one_pattern_are_parsed_separately():
    texts = arrow.make_string_array(["2020", "20", "202020", "2021"])
    assert parse_datetimes(texts, None).valid_mask.tolist() == [True, False, False, True]


@pytest.mark.parametrize("text", ["1", "1600000000000", "8" * 19, "9" * 18, ""])
def test_lossless_epoch_is_compacted(text):
    compacted = compact_to_integers(arrow.make_string_array(["x", "17", text, ""])[1:])
    assert compacted.to_pylist() == [17, int(text) if text else None, None]


@pytest.mark.parametrize(
    "text", ["0", "017", "-5", "1.5", " 1", "1:", "9" * 19, "1" * 20, "\u0661"]
)
def test_other_text_is_not_compacted(text):
    texts = arrow.make_string_array(["17", text])
    assert compact_to_integers(texts) == texts
