"""`test-reused` compares the timed directories of one search that hold the same data."""

import shutil

import pytest

import foldseal
from foldseal.verifying import test_reuse
from support.chains import (
    DAYS,
    freeze_panel,
    list_rules,
    make_panel,
    read_development,
    read_test_keys,
    retire_contract,
    score_test,
)

LABEL_CONVERTERS = {
    "numeric": lambda y: y,
    "binary": lambda y: (y > 0).astype(int),
    "rare": lambda y: (y > 1.5).astype(int),
    "classes": lambda y: y.map(lambda value: "abc"[int(value * 100) % 3]),
}


def freeze_and_score(table, directory, **options):
    freeze_panel(table, directory, **options)
    prediction = "a" if read_development(directory)["y"].dtype.kind not in "if" else 0.5
    assert score_test(directory, prediction).ok


@pytest.mark.parametrize("label_kind", LABEL_CONVERTERS)
@pytest.mark.parametrize("seed", [0, 1])
def test_two_scored_tests_with_shared_keys_fail_only_on_the_same_data(label_kind, seed):
    first, second = (
        table.assign(y=LABEL_CONVERTERS[label_kind](table["y"]))
        for table in (make_panel(200), make_panel(210, seed))
    )
    # A few restated labels do not make it other data.
    second.loc[:9, "y"] = second.loc[10:19, "y"].to_numpy()
    freeze_and_score(first, "a")
    freeze_and_score(second, "b")
    shared_count = len(read_test_keys("a").merge(read_test_keys("b")))
    report = foldseal.verify(".")
    assert [(item.rule, item.count) for item in report.findings] == (
        [] if seed else [("test-reused", shared_count)]
    )
    assert report.audits[0].ok


def test_same_data_is_recognized_under_other_column_names_and_in_a_small_subset(monkeypatch):
    monkeypatch.setattr(test_reuse, "_SAMPLE_ROWS", 4)
    freeze_and_score(make_panel(60).query("firm == 'B'"), "a")
    freeze_and_score(make_panel(62).rename(columns={"firm": "ticker"}), "b", id="ticker")
    assert list_rules(foldseal.verify(".")) == ["test-reused"]


def test_unscored_test_labels_in_another_development_table_fail():
    freeze_panel(60, "a")
    freeze_panel(100, "b")
    (finding,) = foldseal.verify(".").audits[0].findings
    exposed_keys = read_test_keys("a").merge(read_development("b"), on=["firm", "day"])
    assert (finding.rule, finding.count) == ("test-reused", len(exposed_keys))
    assert foldseal.verify("a").ok
    score_test("a")
    assert foldseal.verify(".").ok


def test_disjoint_tests_of_the_same_data_pass():
    freeze_and_score(60, "a")
    freeze_and_score(70, "b", test_start=DAYS[58])
    freeze_and_score(make_panel(70).assign(firm=lambda rows: rows["firm"] + "2"), "c")
    report = foldseal.verify(".")
    assert [("test-reused", "passed", None) in item.checks for item in report.audits] == [True] * 3


@pytest.mark.parametrize("retired", ["a", "b"])
def test_retired_contract_is_exempt_but_named(retired):
    freeze_and_score(60, "a")
    freeze_and_score(62, "b")
    retire_contract(retired)
    report = foldseal.verify(".")
    assert report.ok
    assert [f"retired '{retired}'" in item.headline for item in report.audits] == [
        name != retired for name in "ab"
    ]


def test_copies_of_a_directory_fail_only_with_different_records():
    freeze_panel(60, "a")
    shutil.copytree("a", "unscored")
    score_test("a")
    shutil.copytree("a", "copy")
    assert foldseal.verify(".").ok
    score_test("unscored", 0.1, labels_of="a")
    assert list_rules(foldseal.verify(".")) == ["test-reused"]


def test_submissions_are_not_compared_with_each_other():
    freeze_and_score(60, "class/a")
    freeze_and_score(62, "class/b")
    assert foldseal.verify("class", each=True).ok
