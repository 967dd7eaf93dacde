"""Numbers with thousands separators are parsed, or the headline reports the ambiguity."""

import numpy as np
import pandas as pd
import pytest

import foldseal
from foldseal.dataset.dataset import Dataset, SourceLocation
from foldseal.dataset.schema import ReadOptions
from foldseal.features.loading import FeatureTable
from support.features import (
    check_table,
    count_duplicate_rows,
    list_findings,
    make_normal_features,
    split_randomly,
)

GERMAN = str.maketrans(",.", ".,")


def parse_first_column(columns, separator=None):
    """Return the values of the first column and the limitations for the headline."""
    table = pd.DataFrame(columns).assign(split="train")
    dataset = Dataset(len(table), SourceLocation("t.csv"))
    if separator:
        table.to_csv("t.csv", sep=separator, index=False)
    with FeatureTable("t.csv" if separator else table, ReadOptions(), ["split"]).load_features(
        dataset
    ) as stored:
        return stored.features[0].tolist(), [each.text for each in stored.limitations]


@pytest.mark.parametrize(
    ("separators", "values", "numbers"),
    [
        (",\t", ["1,234", "999", "-12,000"], [1234, 999, -12000]),
        (",\t", ["+1,234", "+5"], [1234, 5]),
        (",\t", ["$1,234", "(1,234)", "1,234 €"], [1234, -1234, 1234]),
        (",\t;", ["1,234", "1,234,567"], [1234, 1234567]),
        (",\t;", ["1,234", "12.5", "1.234"], [1234, 12.5, 1.234]),
        (",\t;", ["1,234", "12,5"], [1.234, 12.5]),
        (",\t;", ["1,234", "0,234"], [1.234, 0.234]),
        (",\t", ["1.234", "999"], [1.234, 999]),
        (",\t;", ["1.234", "1.234,5", "1,234"], [1234, 1234.5, 1.234]),
        (";", ["1.234", "1.234.567"], [1234, 1234567]),
        (";", ["1,234", "2,345"], [1.234, 2.345]),
    ],
)
def test_separators_are_inferred_from_column(separators, values, numbers):
    for separator in separators:
        assert parse_first_column({"x": values}, separator) == (numbers, [])


def test_ambiguous_column_uses_format_of_other_columns():
    assert parse_first_column({"x": ["1.234", "999"], "z": ["0,5", "1"]}, ";") == ([1234, 999], [])
    assert parse_first_column({"x": ["1,234", "999"], "z": ["0.5", "1"]}, ";") == ([1234, 999], [])


def test_number_format_inferred_from_last_block_applies_to_first(monkeypatch):
    monkeypatch.setattr("foldseal.features.loading.compute_batch_size", lambda _: 10)
    values, limitations = parse_first_column({"x": ["1,234"] * 30 + ["12,5"]})
    assert (set(values), limitations) == ({1.234, 12.5}, [])


@pytest.mark.parametrize(
    "columns", [{"x": ["1,234", "12,5", "12.5"]}, {"x": ["1,234", "999"], "z": ["0,5", "1"]}]
)
def test_conflicting_separators_are_reported(columns, snapshot):
    _, (limitation,) = parse_first_column(columns, "\t")
    assert limitation == snapshot


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (["1.234", "999"], [1234, 999]),
        (["1.234", "2.345"], [1.234, 2.345]),
        (["1,234", "999"], [1.234, 999]),
    ],
)
def test_ambiguous_number_column_in_semicolon_file_is_reported(values, expected):
    numbers, (limitation,) = parse_first_column({"x": values}, ";")
    assert numbers == expected
    assert "'x'" in limitation


def test_one_cell_does_not_change_format_of_long_column():
    assert parse_first_column({"x": ["1,234"] * 60 + ["12,5"]}, ",") == ([1234] * 60 + [12.5], [])


@pytest.mark.parametrize("train_separator", [",", ";"])
def test_number_format_is_inferred_per_file(train_separator):
    table = make_normal_features(300, 3).round(2)
    table["owed"] = np.random.default_rng(0).integers(0, 3000, len(table))
    table["y"] = (table.owed > 1500).astype(int)
    table[:220].to_csv("train.csv", sep=train_separator, index=False)
    german = table[220:].map(lambda number: f"{number:,}".translate(GERMAN))
    german.to_csv("test.csv", sep=";", index=False)
    (audit,) = foldseal.check(train="train.csv", test="test.csv", label="y").audits
    assert list_findings(audit) == [("label-proxy", "owed")]


def test_threshold_proxy_is_detected_in_grouped_integers():
    table = split_randomly(make_normal_features(400, 3))
    owed = np.random.default_rng(0).integers(0, 2000, len(table))
    table = table.assign(y=(owed > 600).astype(int), owed=[f"{each:,}" for each in owed])
    table.to_csv("t.csv", index=False)
    assert list_findings(check_table("t.csv", label="y")) == [("label-proxy", "owed")]


@pytest.mark.parametrize(
    ("separator", "formatter"),
    [(",", "{:,.0f}".format), (";", lambda number: f"{number:,.2f}".translate(GERMAN))],
)
def test_duplicate_is_detected_when_one_side_groups_thousands(separator, formatter):
    rows = make_normal_features(400, 5).assign(
        owed=lambda rows: 5000 + (500 * rows.x0.abs() ** 3).round()
    )
    rows[:300].to_parquet("train.parquet", index=False)
    test = pd.concat([rows[300:], rows[:3]])
    test.assign(owed=test.owed.map(formatter)).to_csv("test.csv", sep=separator, index=False)
    assert (
        count_duplicate_rows(foldseal.check(train="train.parquet", test="test.csv").audits[0]) == 3
    )
