"""Time values are parsed in every supported format and match their stored form."""

import re
from datetime import date, timedelta

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from foldseal import UsageError
from foldseal.dataset.dataset import format_timestamps
from foldseal.dataset.schema import TimeResolution
from foldseal.tables.io.column_names import join_time_column_names
from foldseal.tables.parsing import datetime_patterns
from foldseal.tables.parsing.datetime_formats import validate_date_format
from foldseal.tables.parsing.datetimes import apply_duration_horizon, parse_duration
from support.reading import TABLE_FORMATS, get_cell_error, parse_table, read_values, write_csv_text
from support.running import mentions_option

TIME_CASES = [
    *((text, {}, "2010-Q2") for text in ("2010 Q2", "2010Q2", "2010-q2", "Q2 2010", "2Q2010")),
    *((text, {}, "2020-W53") for text in ("2020-W53", "2020W53", "2020-12-28/2021-01-03")),
    *((text, {}, "2001-07") for text in ("200107", "2001M07", "7/2001", "2001 Jul", 200107.0)),
    *((text, {"time_unit": "step"}, "7") for text in ("7", "0007", "era7", "Era 7", 7, 7.0)),
    (1674864000, {"time_unit": "s"}, "2023-01-28"),
    (1674864000.25, {"time_unit": "s"}, "2023-01-28T00:00:00.250"),
    ("1674864061000", {"time_unit": "ms"}, "2023-01-28T00:01:01"),
    (1674864000000001, {"time_unit": "us"}, "2023-01-28T00:00:00.000001"),
    (1674864000000000001, {"time_unit": "ns"}, "2023-01-28T00:00:00.000000001"),
    ("20200102093000", {}, "2020-01-02T09:30:00"),
    ("Thu, 02 Jan 2020 09:30:00 GMT", {}, "2020-01-02T09:30:00Z"),
    ("Mon Apr 06 22:19:45 PDT 2009", {}, "2009-04-07T05:19:45Z"),
    ("2020-01-02 09:30:00+08:00[Asia/Shanghai]", {}, "2020-01-02T01:30:00Z"),
    ("2021 05", {"date_format": "%G %V"}, "2021-W05"),
    ("2019-05", {"date_format": "%Y-%W"}, "2019-W06"),
    ("01/03/2024 09:30", {"date_format": "%d/%m/%Y"}, "2024-03-01T09:30:00"),
    (
        "01.03.2024 09:30:00.123456789",
        {"date_format": "%m.%d.%Y %H:%M:%S.%f"},
        "2024-01-03T09:30:00.123456789",
    ),
    ("1/2/69", {"date_format": "%m/%d/%y"}, "1969-01-02"),
]


def build_table(**columns):
    return pd.DataFrame(columns)


@pytest.mark.parametrize(("value", "options", "stored"), TIME_CASES)
def test_time_format_round_trips(value, options, stored):
    parsed = read_values(build_table(t=[value]), time="t", **options)
    assert parsed["at"] == [stored]
    frozen = read_values(
        build_table(t=[stored], k=[stored]), time="t", known="k", time_resolution=parsed["clock"]
    )
    assert frozen == parsed
    date_format = options.get("date_format")
    assert (
        read_values(
            build_table(t=[value]),
            time="t",
            time_resolution=parsed["clock"],
            date_format=date_format,
        )
        == parsed
    )


@given(st.dates(date(1, 1, 8), date(9999, 12, 1)))
def test_iso_weeks_match_isocalendar(day):
    year, week, weekday = day.isocalendar()
    times = parse_table(build_table(t=[f"{year:04d}-W{week:02d}"]), time="t").dataset.times
    assert times.axis.tolist() == [day - timedelta(weekday - 1)]


@pytest.mark.parametrize(
    ("values", "options"),
    [
        pytest.param(["2021-W53"], {}, id="week_53"),
        pytest.param(["2021 Q5"], {}, id="quarter_5"),
        pytest.param([1674864000000], {}, id="epoch_ms"),
        pytest.param([1674864000], {}, id="epoch_s"),
        pytest.param(["era7"], {}, id="prefixed_step"),
        pytest.param([7], {}, id="integer_step"),
        pytest.param(["a1", "a2", "b1"], {"time_unit": "step"}, id="mixed_prefixes"),
        pytest.param([1674864000000], {"time_unit": "s"}, id="wrong_unit"),
        pytest.param(["2020-01-02 10:00 CST"], {}, id="ambiguous_zone"),
        pytest.param(["1/2/68", "1/2/70"], {"date_format": "%m/%d/%y"}, id="ambiguous_century"),
    ],
)
def test_invalid_time_is_reported_with_cause(values, options, snapshot):
    cell_error = get_cell_error(build_table(t=values), time="t", **options)
    assert f"{cell_error.cause} {cell_error.remediation}" == snapshot


@pytest.mark.parametrize("values", [[44287], [7], [1674864000000, 1674950400000, 1674864000]])
def test_invalid_time_at_frozen_resolution_does_not_suggest_time_unit(values):
    resolution = parse_table(build_table(t=["2020-01-02"]), time="t").dataset.times.resolution
    error = get_cell_error(build_table(t=values), time="t", time_resolution=resolution)
    assert not mentions_option(f"{error.cause} {error.remediation}", "--time-unit")


@pytest.mark.parametrize(
    "form",
    ["%m/%d", "%Y %U", "%Y-%d", "%Y-%m %W", "%Y%m%d %I:%M", "%Y%m%d %H %Z", "%Y %V", "%Y %H"],
)
def test_incomplete_date_format_is_rejected(form, snapshot):
    with pytest.raises(UsageError) as raised:
        validate_date_format(form)
    assert str(raised.value) == snapshot


@pytest.mark.parametrize(
    "frequency", ["Y", "Y-JUN", "Q", "Q-NOV", "M", "W", "W-FRI", "D", "h", "s"]
)
def test_period_bounds_match_pandas(frequency):
    periods = pd.period_range("1969-11-30", periods=9, freq=frequency)
    frame = build_table(t=periods, at=periods.start_time + pd.Timedelta(milliseconds=1))
    frame.to_parquet("t.parquet")
    for each in (frame, "t.parquet"):
        starts = parse_table(each, time="t").dataset.times
        assert list(pd.DatetimeIndex(starts.axis[starts.time_codes])) == list(periods.start_time)
        if frequency not in "hs":
            ends = pd.DatetimeIndex(read_values(each, time="at", known="t")["known"])
            assert list(ends) == list(periods.end_time.floor("ms"))


@pytest.mark.parametrize(
    ("time", "known", "expected"),
    [
        ("2020 Q1", "2020", ("2020-Q1", "2020-Q4")),
        ("2020-01", "2020 Q1", ("2020-01", "2020-03")),
        ("2020-W02", "2020-02", ("2020-01-06", "2020-02-29")),
        ("2020-01-07", "2020-W02", ("2020-01-07", "2020-01-12")),
    ],
)
def test_period_label_time_is_period_end(time, known, expected):
    parsed = read_values(build_table(t=[time], k=[known]), time="t", known="k")
    assert (*parsed["at"], *parsed["known"]) == expected


@pytest.mark.parametrize("form", ["CSV", "workbook", "Parquet", "pandas"])
@pytest.mark.parametrize(
    ("other", "first_known"),
    [("2020-01-03 00:00", "2020-01-02T23:59:59"), ("2020-01-03 12:00", "2020-01-02T00:00:00")],
    ids=["all midnights are dates", "one midnight is an instant"],
)
def test_midnight_is_parsed_as_date_only_if_whole_column_is_midnight(
    form, other, first_known, tmp_path
):
    frame = build_table(t=["2020-01-01 09:00"] * 2, k=["2020-01-02 00:00", other]).apply(
        pd.to_datetime
    )
    assert (
        read_values(TABLE_FORMATS[form](frame, tmp_path), time="t", known="k")["known"][0]
        == first_known
    )


@pytest.mark.parametrize("form", ["CSV", "Parquet", "pandas", "Polars"])
def test_local_midnights_are_parsed_as_dates(form, tmp_path):
    frame = build_table(t=["2020-01-01 09:00"], k=["2020-01-02 00:00"]).apply(
        lambda column: pd.to_datetime(column).dt.tz_localize("Asia/Shanghai")
    )
    saved = TABLE_FORMATS[form](frame, tmp_path)
    assert read_values(saved, time="t", known="k")["known"] == ["2020-01-02T15:59:59Z"]
    assert read_values(saved, time="k", time_resolution=TimeResolution("day"))["at"] == [
        "2020-01-02"
    ]


@pytest.mark.parametrize(
    ("text", "date_format", "expected"),
    [
        ("Date,Time\n2019.05.06,4:00", None, "2019-05-06T04:00:00"),
        ("Time,Date\n4:00 PM,20190506", None, "2019-05-06T16:00:00"),
        ("Date,Time\n05/06/2019,093000", "%d/%m/%Y", "2019-06-05T09:30:00"),
        ("Date,Time\n05/06/2019,0930", "%d/%m/%Y %H%M", "2019-06-05T09:30:00"),
        ("Date,Hour\n2019-05-06,7", None, "2019-05-06T07:00:00"),
        ("YEAR,WEEK\n2021,5", None, "2021-W05"),
        ("month,year\n5,2021", None, "2021-05"),
        ("year,name\n2021,May", None, "2021-05"),
        ("fyear,fqtr\n2021,3", None, "2021-Q3"),
        ("year,part\n2021,Q3", None, "2021-Q3"),
        ("year,part\n2021,3", "%Y %m", "2021-03"),
    ],
)
def test_time_is_combined_from_two_columns(text, date_format, expected):
    name = join_time_column_names(text.split()[0].split(","))
    assert read_values(write_csv_text(text), time=name, date_format=date_format)["at"] == [expected]


def test_typed_date_and_time_columns_are_combined():
    timestamp = pd.Timestamp("2019-05-06 04:30")
    frame = build_table(d=[timestamp.normalize()], t=[timestamp.time()])
    assert read_values(frame, time="d+t")["at"] == ["2019-05-06T04:30:00"]


def test_invalid_time_column_pair_is_rejected(snapshot):
    remedy = get_cell_error(write_csv_text("year,part\n2021,3"), time="year+part").remediation
    assert mentions_option(remedy, "--date-format")
    assert get_cell_error(write_csv_text("d,t\n2021-01-01,10:00\n2021-01-02,"), time="d+t").is_empty
    with pytest.raises(UsageError) as raised:
        parse_table(write_csv_text("a,b\n2021-01-01,2021-01-02"), time="a+b")
    assert str(raised.value) == snapshot(name="two_dates")
    with pytest.raises(UsageError) as raised:
        join_time_column_names(["a", "b", "c"])
    assert str(raised.value) == snapshot(name="three_columns")


@pytest.mark.parametrize(
    ("time", "span", "known"),
    [
        ("2020-02-28 09:00", "24h", "2020-02-29T09:00:00"),
        ("2020-02-28", "30d", "2020-03-29"),
        ("2020-02-28", "90min", "2020-02-29"),
        ("2020-W05", "8d", "2020-W07"),
        ("2020 Q1", "1w", "2020-Q2"),
    ],
)
def test_label_span_rounds_up_to_time_resolution(time, span, known):
    times = apply_duration_horizon(
        parse_table(build_table(t=[time]), time="t").dataset.times, parse_duration(span)
    )
    assert format_timestamps(times.axis[times.label_time_codes], times.resolution).to_pylist() == [
        known
    ]


@pytest.mark.parametrize("span", ["3m", "-1d", "1.5h", "99999999w"])
def test_invalid_label_span_is_rejected(span):
    with pytest.raises(UsageError):
        apply_duration_horizon(
            parse_table(build_table(t=["2020"]), time="t").dataset.times, parse_duration(span)
        )


def test_chunked_column_uses_one_day_month_order(monkeypatch):
    monkeypatch.setattr(datetime_patterns, "_CHUNK_SIZE", 2)
    frame = build_table(t=["1/2/2020", "2020-05-06", "3/4/2020", "2020-05-07", "25/4/2020"])
    expected = ["2020-02-01", "2020-05-06", "2020-04-03", "2020-05-07", "2020-04-25"]
    assert read_values(frame, time="t")["at"] == expected
    frame.loc[3, "t"] = "soon"
    assert get_cell_error(frame, time="t").rows.tolist() == [3]


def test_time_outside_nanosecond_range_is_reported():
    times = build_table(day=["2020-01-02 00:00:00.000000001", "9999-12-31"])
    assert {"1680", "2260"} <= set(re.findall(r"\d+", get_cell_error(times, time="day").cause))


def test_date_format_does_not_apply_to_other_separators():
    times = build_table(day=["01/03/2024 09:30", "01-03-2024 09:30"])
    assert get_cell_error(times, time="day", date_format="%d/%m/%Y").rows.tolist() == [1]
