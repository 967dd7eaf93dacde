"""A table without a split is examined on a trial split."""

import numpy as np
import pandas as pd
import pytest

import foldseal


@pytest.fixture
def table():
    generator = np.random.default_rng(0)
    rows = pd.DataFrame(generator.normal(size=(200, 4)), columns=list("abcd"))
    return rows.assign(y=generator.integers(0, 2, len(rows)))


def get_rule_ids(table, **keywords):
    return {finding.rule for finding in foldseal.check(table, label="y", **keywords).findings}


def test_passing_audit_reports_no_split_limitation(table):
    (audit,) = foldseal.check(table, label="y").audits
    assert audit.ok
    assert "the table has no split" in audit.limitations


@pytest.mark.parametrize("row", range(5))
def test_single_duplicate_is_found_wherever_it_is(table, row):
    assert get_rule_ids(table.iloc[[*range(200), row]].reset_index(drop=True)) == {"row-copied"}


def test_rules_that_need_no_split_run(table):
    assert get_rule_ids(table.assign(e=1 - table["y"])) == {"label-proxy"}
    assert get_rule_ids(table.assign(id=[*range(199), 0]), id="id") == {"duplicate-key"}


def test_duplicates_within_a_declared_group_pass(table):
    repeated = pd.concat([table.assign(patient=range(200))] * 2, ignore_index=True)
    assert not get_rule_ids(repeated, group="patient")


def test_times_need_no_label_time(table):
    table["day"] = pd.date_range("2020-01-01", periods=len(table))
    assert not get_rule_ids(table, time="day")
    assert "'day'" in foldseal.check(table, label="y").audits[0].headline


def test_missing_split_option_is_a_usage_error(table):
    table["Split"] = ["train", "test"] * 100
    with pytest.raises(foldseal.UsageError, match="split="):
        get_rule_ids(table)
    assert not get_rule_ids(table, allow_columns="split")


@pytest.mark.parametrize("row_count", [0, 1])
def test_table_that_cannot_be_split_does_not_pass(table, row_count):
    with pytest.raises(foldseal.UsageError):
        get_rule_ids(table[:row_count])
