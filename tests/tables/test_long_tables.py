"""Chunked reading and writing give the same result as a single chunk."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

import foldseal
from foldseal.dataset.schema import ReadOptions, Roles
from foldseal.tables.io.source import open_table
from foldseal.tables.io.table_types import SplitTables
from foldseal.tables.parsing.table import ParseOptions, decode_table
from support.directories import DEVELOPMENT
from support.sizes import use_small_chunks
from support.tables import TIME_SERIES_ROLES, make_time_series_frame

START = pd.Timestamp("2020-01-06")
TIME_FORMATS = [
    "{:%Y-%m-%d %H:%M:%S}",
    " {:%Y/%m/%d %I:%M %p} ",
    "{:%Y-%m-%dT%H:%M:%S.%f}",
    "{:%Y-%m-%dT%H:%M:%S}.000000001",
    "{:%Y-%m-%d %H:%M:%S}+08:00",
    "{:%Y-%m-%d %H:%M:%S}Z",
    "{:%Y-%m-%d} 00:00+08:00",
    "{:%Y-%m-%d} 08:00+08:00",
    "{:%Y-%m-%d}",
    "{:%d/%m/%Y %H:%M}",
    "{:%m/%d/%Y %H:%M}",
    "{:%Y%m%d%H%M%S}",
    "{:%Y-%m}",
    "0001-01-01 00:{:%M}+08:00",
    "9999-12-31 23:{:%M}",
    "2020-02-30 09:{:%M}",
    "NA",
    "",
]
# Runs of other formats within the main format, each shorter or longer than a block.
FORMAT_RUNS = st.lists(
    st.tuples(st.sampled_from(TIME_FORMATS), st.sampled_from([1, 3, 40])), max_size=2
)
PARSE_OPTIONS = ParseOptions(Roles(("id",), "at", "known"), split_column=None)


def build_timed_table(time_format, format_runs):
    row_formats = [time_format] * 60
    for other, count in format_runs:
        row_formats += [other] * count + [time_format] * 20
    texts = [
        each.format(START + pd.Timedelta(minutes=431 * n)) for n, each in enumerate(row_formats)
    ]
    return pd.DataFrame({"id": "a", "at": texts, "known": texts[::-1]})


def read_table(table, parse_options=PARSE_OPTIONS):
    with open_table(table, parse_options.roles.non_label_columns, ReadOptions()) as source:
        return source.read_table(
            parse_options.roles.non_label_columns, None, parse_options.time_compactors
        )


def decode_times(table, parse_options=PARSE_OPTIONS):
    decoded = decode_table(read_table(table, parse_options), parse_options)
    times = decoded.select_valid_rows().times
    flaws = [(flaw.column, flaw.cause, flaw.rows.tolist()) for flaw in decoded.cell_errors]
    return (
        times.resolution,
        times.axis[times.time_codes].tolist(),
        times.axis[times.label_time_codes].tolist(),
        flaws,
    )


@pytest.mark.parametrize("time_format", TIME_FORMATS[:11])
@example([(TIME_FORMATS[0], 3), (TIME_FORMATS[4], 40)], False)
@given(FORMAT_RUNS, st.booleans())
def test_chunked_time_parsing_matches_single_chunk(time_format, format_runs, has_sides):
    table = build_timed_table(time_format, format_runs)
    if has_sides:
        table = SplitTables(train=table[:-5], test=table[-5:])
    expected = decode_times(table)
    with use_small_chunks():
        assert decode_times(table) == expected


@pytest.mark.parametrize("time_format", TIME_FORMATS[:6])
def test_chunked_timestamps_are_not_stored_as_strings(time_format):
    frame = build_timed_table(time_format, [("", 40)])
    with use_small_chunks():
        for table in (frame, SplitTables(train=frame[:-2], test=frame[-2:])):
            assert pa.types.is_timestamp(read_table(table).columns["at"].values.type)


@pytest.mark.parametrize(
    "date_format", ["%d/%m/%Y %H:%M", "%m/%d/%Y %H:%M", "%Y-%d-%m %H:%M:%S", "%d%b%Y:%H:%M:%S%z"]
)
@example([("soon", 1)], False)
@given(FORMAT_RUNS, st.booleans())
def test_chunked_date_format_parsing_matches_single_chunk(date_format, format_runs, has_sides):
    table = build_timed_table(f"{{:{date_format.replace('%z', '+0800')}}}", format_runs)
    if has_sides:
        table = SplitTables(train=table[:-5], test=table[-5:])
    expected = decode_times(table, parse_options := replace(PARSE_OPTIONS, date_format=date_format))
    with use_small_chunks():
        assert decode_times(table, parse_options) == expected


@pytest.mark.parametrize(
    "irregular_value", ["", "NA", "1578300000", "0157830000000", "17", "2020-01-06 09:30Z"]
)
@pytest.mark.parametrize("count", [0, 1, 40])
def test_chunked_epoch_parsing_matches_single_chunk(irregular_value, count):
    texts = [str(1_578_300_000_123 + 25_860_000 * number) for number in range(120)]
    texts[60 : 60 + count] = [irregular_value] * count
    table = pd.DataFrame({"id": "a", "at": texts, "known": texts[::-1]})
    expected = decode_times(table, parse_options := replace(PARSE_OPTIONS, time_unit="ms"))
    assert expected[1][0] == np.datetime64("2020-01-06T08:40:00.123")
    with use_small_chunks():
        assert decode_times(table, parse_options) == expected


@pytest.mark.parametrize(
    ("time_format", "options"),
    [
        ("{:%d/%m/%Y %H:%M}", {"date_format": "%d/%m/%Y %H:%M"}),
        ("{:1578%j%H%M00}", {"time_unit": "ms"}),
    ],
)
def test_chunked_times_with_declared_format_are_not_stored_as_strings(time_format, options):
    with use_small_chunks():
        table = read_table(
            build_timed_table(time_format, [("", 40)]), replace(PARSE_OPTIONS, **options)
        )
    assert table.columns["at"].values.type.bit_width == 64


@pytest.fixture
def tick_file():
    """A CSV file with distinct timestamps in each row."""
    frame = make_time_series_frame(firms=6)
    seconds = pd.to_timedelta(np.random.RandomState(0).randint(86_400, size=len(frame)), "s")
    frame.assign(day=frame["day"] + seconds, known=frame["known"] + seconds).to_csv(
        "ticks.csv", index=False
    )
    return "ticks.csv"


def freeze_and_export(table, out):
    assert foldseal.freeze(table, out, **TIME_SERIES_ROLES).ok
    assert foldseal.folds(out).ok
    for suffix in ("csv", "parquet"):
        foldseal.export(out, output=f"{out}.{suffix}")
    files = {path.name: path.read_bytes() for path in Path(out).iterdir()}
    return files, Path(f"{out}.csv").read_bytes(), pd.read_parquet(f"{out}.parquet").to_dict()


def test_chunked_freeze_and_export_match_single_chunk(tick_file):
    expected = freeze_and_export(tick_file, "short")
    with use_small_chunks():
        assert freeze_and_export(tick_file, "long") == expected


@pytest.mark.parametrize("column", ["firm", "day", "known"])
def test_chunked_verify_detects_one_changed_cell(tick_file, column):
    foldseal.freeze(tick_file, "frozen", **TIME_SERIES_ROLES)
    frame = pd.read_csv(path := Path("frozen", DEVELOPMENT), dtype=str)
    cell = frame.loc[300, column]
    frame.loc[300, column] = cell[:-1] + ("8" if cell.endswith("9") else "9")
    frame.to_csv(path, index=False, lineterminator="\n")
    with use_small_chunks():
        findings = foldseal.verify("frozen").audits[0].findings
    assert ("member-mismatch", DEVELOPMENT, 302) in [(f.rule, f.file, f.line) for f in findings]
