"""Vectorized parsing with `date_format` matches `strptime` on each value."""

from dataclasses import astuple
from datetime import datetime, timedelta, timezone

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from foldseal import UsageError
from foldseal.columnar import arrow
from foldseal.tables.parsing import datetime_formats, datetime_patterns
from foldseal.tables.parsing.datetime_formats import DateFormatPatterns

FORMATS = [
    "%d/%m/%Y %H:%M:%S",
    "%m-%d-%Y %I:%M %p",
    "%Y-%d-%m",
    "%Y%d%m",
    "%d%m%Y%H%M%S%f",
    "%d%b%Y:%H:%M:%S.%f",
    "%Y.%m.%dT%Hh%M %z",
    "%H:%M  %d. %b %Y",
    "%Y年%m月%d日 %H时",
    "%m/%Y",
    "%b %Y",
    "FY%Y",
]
ZONES = st.sampled_from([timezone(timedelta(minutes=offset)) for offset in (0, 330, -480)])
TIMES = st.datetimes(datetime(1000, 1, 2), datetime(9999, 12, 30), timezones=ZONES)
EDITS = st.lists(st.tuples(st.integers(0, 30), st.sampled_from(["", "0", "3", "9", " ", "９"])))


def apply_edits(text, edits):
    for index, replacement in edits[:2]:
        text = text[:index] + replacement + text[index + 1 :]
    return text


def parse_datetimes(texts, date_format):
    parsed = datetime_patterns.parse_datetimes(arrow.make_string_array(texts), date_format)
    return parsed.error_codes.tolist(), [
        part[parsed.valid_mask].tolist() for part in astuple(parsed)
    ]


@pytest.mark.parametrize("date_format", FORMATS)
@given(st.lists(st.tuples(TIMES, EDITS), min_size=1, max_size=20))
def test_vectorized_parser_matches_strptime(date_format, cases):
    texts = [apply_edits(time.strftime(date_format), edits) for time, edits in cases]
    texts += [time.isoformat() for time, _ in cases[:2]]
    actual = parse_datetimes(texts, date_format)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(DateFormatPatterns, "from_date_format", lambda _: None)
        assert actual == parse_datetimes(texts, date_format)


@pytest.mark.parametrize("date_format", FORMATS)
def test_well_formed_values_skip_scalar_parser(date_format, monkeypatch):
    scalar_inputs = []
    monkeypatch.setattr(
        datetime_patterns, "parse_with_strptime", lambda texts, *_: scalar_inputs.extend(texts)
    )
    text = datetime(2021, 3, 4, 5, 6, 7, 8, timezone(timedelta(hours=8))).strftime(date_format)
    assert np.all(
        datetime_patterns.parse_datetimes(arrow.make_string_array([text]), date_format).valid_mask
    )
    assert not scalar_inputs


@pytest.mark.parametrize("date_format", ["%Y-%Y", "%Y %m %b", "%Y%m%d %H %I%p", "%y/%m/%Y"])
def test_format_with_repeated_field_is_rejected(date_format, snapshot):
    with pytest.raises(UsageError) as raised:
        datetime_formats.validate_date_format(date_format)
    assert str(raised.value) == snapshot
