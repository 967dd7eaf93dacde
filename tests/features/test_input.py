"""Totals rows, missing values, file paths and absent columns in the feature rules."""

import numpy as np
import pandas as pd
import pytest

import foldseal
from support.features import (
    check_table,
    concat_splits,
    count_duplicate_rows,
    list_findings,
    make_normal_features,
    split_randomly,
)


def check_files(train, test, **options):
    train.to_csv("train.csv", index=False)
    test.to_csv("test.csv", index=False)
    return foldseal.check(train="train.csv", test="test.csv", **options).audits[0]


def generate_standardised_table():
    table = np.exp(make_normal_features(200, 3))
    return table.assign(x0=(table.x0 - table.x0.mean()) / table.x0.std())


@pytest.mark.parametrize("decimals", [2, 6, 15])
@pytest.mark.parametrize("is_first", [False, True])
@pytest.mark.parametrize("side", ["train", "test"])
def test_totals_row_is_rejected_with_line_number(side, is_first, decimals):
    table = generate_standardised_table()
    sides = {"train": table[:150], "test": table[150:]}
    parts = [sides[side], sides[side].sum().to_frame().T]
    sides[side] = pd.concat(parts[::-1] if is_first else parts).round(decimals)
    (finding,) = check_files(**sides).findings
    expected_line = 2 if is_first else len(sides[side]) + 1
    assert (finding.rule, finding.file) == ("file-unreadable", f"{side}.csv")
    assert finding.line == expected_line


def test_freeze_rejects_totals_row():
    table = np.exp(make_normal_features(200, 3)).assign(y=np.random.default_rng(0).random(200))
    table.loc[200] = table.sum()
    table.loc[200, "y"] = 0.5
    with pytest.raises(foldseal.AuditError) as raised:
        foldseal.freeze(table, out="split", label="y")
    assert [finding.rule for finding in raised.value.report.findings] == ["file-unreadable"]


def test_totals_row_outside_frozen_split_does_not_mask_scaling():
    rng = np.random.default_rng(0)
    table = generate_standardised_table().assign(key=rng.permutation(200), y=rng.random(200))
    foldseal.freeze(table[:190][["key", "y"]], out="split", id="key", label="y")
    table.loc[200] = table.sum()
    (audit,) = foldseal.check(table.astype({"key": int}), sealed="split").audits
    assert list_findings(audit) == [("fitted-on-held-out", "x0")]


@pytest.mark.parametrize("seed", range(10))
def test_row_of_small_counts_is_not_detected_as_totals_row(seed):
    table = pd.DataFrame(np.random.default_rng(seed).poisson(0.2, (24, 40))).rename(columns=str)
    assert check_files(table[:16], table[16:]).ok


@pytest.mark.parametrize(
    ("sentinel", "dtype"), [(-999, float), (-99.9, "float32"), (-999, str), ("C", str)]
)
def test_missing_value_option_applies_to_feature_columns(sentinel, dtype):
    table = split_randomly(generate_standardised_table())
    extra_rows = split_randomly(make_normal_features(20, 3, seed=1)).assign(x0=sentinel)
    table = pd.concat([table, extra_rows], ignore_index=True).astype({"x0": dtype})
    table = table.assign(y=np.arange(len(table)) < 200)
    assert ("label-proxy", "x0") in list_findings(
        check_table(table, label="y", missing_values=[sentinel])
    )
    audit = check_table(table.drop(columns="y"), missing_values=[sentinel])
    assert list_findings(audit) == [("fitted-on-held-out", "x0")]


def test_missing_value_option_applies_to_freeze_duplicate_detection():
    table = make_normal_features(200, 4).assign(y=np.arange(200) * 0.37 % 1)
    table = pd.concat([table[:1].assign(x0=np.nan), table[:1].assign(x0=-1), table[1:]])
    table = table.reset_index(drop=True)
    report = foldseal.freeze(table, out="split", label="y", missing_values=[-1], dry_run=True)
    assert report.to_dict()["audits"][0]["evidence"]["copied_rows"] == 2


def test_dot_is_a_null_token():
    table = make_normal_features(200, 4)
    assert (
        count_duplicate_rows(
            check_files(table.assign(x0=table.x0.shift()), table[:1].assign(x0="."))
        )
        == 1
    )


@pytest.mark.parametrize("name", ["path", "image_id"])
@pytest.mark.parametrize("pattern", ["data/{}.jpg", "C:\\scans\\{}.h5", "img_{}.png"])
def test_equal_file_paths_are_duplicates(pattern, name):
    table = pd.DataFrame({name: [pattern.format(number) for number in range(300)]})
    assert check_files(table[:200], table[200:]).ok
    assert count_duplicate_rows(check_files(table[:200], table[197:])) == 3


def test_sequential_file_names_on_both_sides_are_not_duplicates():
    table = pd.DataFrame({"file": [f"{number}.jpg" for number in range(200)]})
    assert check_files(table, table[:50]).ok


def test_distinct_paths_do_not_mask_duplicates():
    rows = make_normal_features(200, 4)
    table = concat_splits(rows[:150], rows[148:])
    table["path"] = [f"my scanned documents/page {number}.pdf" for number in range(len(table))]
    assert count_duplicate_rows(check_table(table)) == 2


@pytest.mark.parametrize("side", ["train", "test"])
def test_headline_reports_feature_on_only_one_side(side):
    table = make_normal_features(200, 4)
    sides = {"train": table[:197], "test": table[197:]}
    sides[side] = sides[side].assign(extra=lambda rows: rows.x0.shift() ** 2)
    audit = check_files(**sides)
    assert audit.ok
    assert "'extra'" in audit.headline


def test_headline_reports_feature_with_units_on_one_side():
    table = generate_standardised_table()
    audit = check_files(table[:150], table[150:].assign(x0=table.x0.map("{} kg".format)))
    assert "'x0'" in audit.headline


@pytest.mark.parametrize("text", ["#DIV/0!", "about 3"])
def test_one_text_cell_does_not_mask_threshold_proxy(text):
    table = make_normal_features(200, 3)
    table = table.assign(y=table.x0 > 0, x0=table.x0.astype(object))
    table.loc[(~table.y).idxmax(), "x0"] = text
    assert list_findings(check_files(table[:150], table[150:], label="y")) == [
        ("label-proxy", "x0")
    ]


def test_unknown_allowed_column_is_usage_error():
    table = split_randomly(make_normal_features(50, 3)).assign(key=range(50))
    with pytest.raises(foldseal.UsageError, match="'x9'"):
        check_table(table, id="key", allow_columns=["x0", "x9"])


def test_unknown_allowed_column_is_usage_error_with_sealed():
    table = make_normal_features(100, 3)
    foldseal.freeze(table, out="split", label="x0")
    with pytest.raises(foldseal.UsageError, match="'x9'"):
        foldseal.check(table, sealed="split", allow_columns=["x9"])
