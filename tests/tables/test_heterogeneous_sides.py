"""Columns and groups are matched across sides with different formats."""

import numpy as np
import pandas as pd
import pytest

import foldseal
from foldseal.tables.io.table_types import SplitTables
from support.reading import TABLE_FORMATS, get_parse_finding, read_values, write_csv_text
from support.system import needs_time_zones


def build_sides_with_five_duplicates(columns):
    rows = pd.DataFrame(np.random.RandomState(0).standard_normal((250, 4)).round(6))
    rows = rows.set_axis(columns, axis=1)
    return rows[:200], pd.concat([rows[200:], rows[:5]], ignore_index=True)


def get_finding_counts(report):
    return {finding.rule: finding.count for finding in report.findings}


@pytest.mark.parametrize("order", [["T", "t", "c", "d"], ["D", "t", "C", "T"]])
def test_features_differing_only_in_case_stay_distinct(order):
    train, test = build_sides_with_five_duplicates(["T", "t", "c", "d"])
    test = test.assign(C=test["c"], D=test["d"])[order]
    assert get_finding_counts(foldseal.check(train=train, test=test)) == {"row-copied": 5}


@pytest.mark.parametrize("train_index", [True, False])
@pytest.mark.parametrize("test_index", [True, False])
def test_saved_index_does_not_mask_duplicate_rows(train_index, test_index):
    train, test = build_sides_with_five_duplicates(list("abcd"))
    train.to_csv("train.csv", index=train_index)
    test.to_csv("test.csv", index=test_index)
    assert get_finding_counts(foldseal.check(train="train.csv", test="test.csv")) == {
        "row-copied": 5
    }


def test_positional_id_does_not_match_feature_column():
    train = write_csv_text(",x\n1,0.5\n2,0.7\n", "train.csv")
    finding = get_parse_finding(SplitTables(train, test=write_csv_text("x\n0.5\n")), "#1")
    assert finding.file == "t.csv"
    assert "#1" in finding.problem
    assert "train.csv" in finding.problem
    assert get_parse_finding(SplitTables("t.csv", test=train), "#1").file == "train.csv"
    assert read_values(SplitTables(train, test=write_csv_text("id,x\n3,0.5\n")), "#1")["ids"] == [
        ["1", "2", "3"]
    ]
    indexed = pd.DataFrame({"id": [7], "x": [0.1]}).set_index("id")
    assert read_values(SplitTables(indexed, test="t.csv"), "#1")["ids"] == [["7", "3"]]


@pytest.mark.parametrize("table_format", ["CSV", "Parquet", "JSON Lines", "workbook"])
@pytest.mark.parametrize("first", ["2020-01-01", "2020-01-01 09:30", "2020-01-01 09:30:00.25"])
def test_timestamp_group_matches_across_units(table_format, first):
    train = pd.DataFrame({"day": pd.date_range(first, periods=9, unit="ns")})
    test = TABLE_FORMATS[table_format](train[:2].astype("datetime64[ms]"), ".")
    report = foldseal.check(train=train, test=test, group="day", no_time=True)
    assert get_finding_counts(report) == {"group-overlap": 2}


@needs_time_zones
@pytest.mark.parametrize("zone", ["UTC", "Asia/Shanghai"])
def test_timestamp_group_with_zone_matches_across_formats(zone):
    days = pd.DataFrame({"day": pd.date_range("2020-01-01", periods=9, tz=zone)})
    for start, expected in ((4, {"group-overlap": 1}), (5, {})):
        test = TABLE_FORMATS["CSV"](days[start:], ".")
        assert (
            get_finding_counts(foldseal.check(train=days[:5], test=test, group="day", no_time=True))
            == expected
        )
