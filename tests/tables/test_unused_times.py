"""Undeclared time columns are detected, and other numeric columns are not."""

import numpy as np
import pandas as pd
import pytest

from foldseal import files
from foldseal.dataset.schema import ReadOptions
from foldseal.tables.io.source import open_table
from foldseal.tables.parsing.time_detection import UnusedTimeColumn, find_unused_time_columns
from support.reading import TABLE_FORMATS, read_values

DAYS = pd.date_range("2019-01-01", periods=60, freq="11D", unit="s")
SECONDS = DAYS.astype(np.int64).to_numpy()
RNG = np.random.RandomState(0)
TIME_COLUMNS = {
    "dates": DAYS,
    "periods": DAYS.to_period("M"),
    "weekly periods": DAYS.to_period("W"),
    "quarters": DAYS.to_period("Q").astype(str),
    "YYYYMM": DAYS.year * 100 + DAYS.month,
    **{form: DAYS.strftime(form) for form in ("%Y-%m", "%b %Y", "%b-%y", "%G-W%V", "%m/%d/%y")},
    **{zone: DAYS.strftime(f"%Y-%m-%d %H:%M {zone}") for zone in ("EST", "CST", "Asia/Tokyo")},
}
NON_TIME_COLUMNS = {
    "id": np.arange(200_101, 200_161),
    "serial": np.arange(1_500_000_000, 1_500_000_060),
    "x": RNG.randint(10**9, 2 * 10**9, 60),
    "market_cap": np.sort(RNG.randint(10**9, 2 * 10**9, 60)),
    "marketcap": np.sort(RNG.randint(10**9, 2 * 10**9, 60)),
    "lifetime_value": RNG.randint(10**9, 2 * 10**9, 60),
    "time_spent_ms": RNG.randint(10**8, 2 * 10**9, 60),
    "budget": RNG.randint(1000, 2000, 60) * 10**6,
    "response_time": RNG.randint(1, 9000, 60),
    "YearBuilt": RNG.randint(1950, 2010, 60),
    "weight": RNG.randint(1900, 2100, 60),
    "zip": RNG.randint(10_000, 99_999, 60),
    "price": RNG.uniform(1990, 2030, 60).round(2),
    "part": [f"{4000 + n}-{n % 12 + 1:02d}" for n in range(60)],
    "nothing": None,
}


def find_unused_times(table, *ignored):
    with open_table(table, [], ReadOptions()) as source:
        return find_unused_time_columns(source, ReadOptions(), ignored)


@pytest.mark.parametrize("form", ["CSV", "Parquet", "pandas"])
def test_only_time_columns_are_detected(form, tmp_path):
    frame = pd.DataFrame(
        NON_TIME_COLUMNS | {f"c{n}": each for n, each in enumerate(TIME_COLUMNS.values())}
    )
    names = [each.name for each in find_unused_times(TABLE_FORMATS[form](frame, tmp_path), "C0")]
    assert names == [f"c{n}" for n in range(1, len(TIME_COLUMNS))]


@pytest.mark.parametrize(("unit", "ticks"), [("s", 1), ("ms", 10**3), ("us", 10**6), ("ns", 10**9)])
def test_epoch_columns_are_detected_with_unit(unit, ticks):
    jittered = (SECONDS + RNG.randint(60, size=60)) * ticks
    frame = pd.DataFrame(
        {"a": SECONDS * ticks, "b": jittered, "createdAt": RNG.permutation(jittered)}
    )
    assert find_unused_times(frame) == [UnusedTimeColumn(name, unit) for name in frame]


def test_year_columns_are_detected_by_name():
    frame = pd.DataFrame(dict.fromkeys(["Year", "birth_year", "fiscal_year", "n"], DAYS.year))
    assert [each.name for each in find_unused_times(frame)] == ["Year", "fiscal_year"]


@pytest.mark.parametrize("index", [DAYS, DAYS.to_period("D")])
def test_unnamed_index_is_detected_as_first_column(index):
    frame = pd.DataFrame({"y": 1}, index=index)
    frame.to_parquet("t.parquet")
    frame.to_csv("t.csv")
    for table in (frame, "t.parquet", "t.csv", pd.read_csv("t.csv")):
        assert (find_unused_times(table), find_unused_times(table, "#1")) == (
            [UnusedTimeColumn("#1")],
            [],
        )
        assert read_values(table, time="#1")["at"] == DAYS.strftime("%Y-%m-%d").tolist()


@pytest.mark.parametrize("form", ["CSV", "gzip", "Parquet", "pandas", "lazy Polars", "JSON Lines"])
def test_dates_after_many_nulls_are_detected(form, tmp_path, monkeypatch):
    monkeypatch.setattr(files, "BLOCK_BYTES", 4000)
    frame = pd.DataFrame({"y": 1, "seen": [None] * 5000 + DAYS.strftime("%Y-%m-%d").tolist()})
    assert find_unused_times(TABLE_FORMATS[form](frame, tmp_path)) == [UnusedTimeColumn("seen")]
