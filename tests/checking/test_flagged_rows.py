"""`flagged_rows` lists every held-out row behind a row-level finding."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import foldseal
from support.running import run

DAYS = pd.date_range("2020-01-01", periods=10)


def list_flagged_rows(*arguments, path="leaks.csv", **keywords):
    foldseal.check(*arguments, flagged_rows=path, **keywords)
    return pd.read_csv(path, dtype=str) if path.endswith(".csv") else pd.read_parquet(path)


@pytest.mark.parametrize("path", ["leaks.csv", "leaks.parquet"])
def test_copies_are_listed_by_position_in_their_side(path):
    rows = pd.DataFrame(np.random.default_rng(0).normal(size=(100, 4)), columns=list("abcd"))
    test = rows.iloc[[*range(80, 100), *range(10, 20)]].reset_index(drop=True)
    flagged = list_flagged_rows(train=rows[:80], test=test, path=path)
    assert list(flagged) == ["row", "side", "rule", "matched_row", "matched_side"]
    assert flagged.to_numpy().tolist() == [
        [str(20 + index), "test", "row-copied", str(10 + index), "train"] for index in range(10)
    ]


def test_keys_and_groups_are_listed_once_per_rule_and_keep_leading_zeros():
    frame = pd.DataFrame(
        [("01", "a", "train"), ("02", "b", "val"), ("03", "a", "val"), ("02", "c", "test"),
         ("04", "a", "test"), ("05", "d", "test")],
        columns=["id", "patient", "part"],
    )  # fmt: skip
    flagged = list_flagged_rows(frame, split="part", id="id", group="patient")
    assert sorted(flagged.to_numpy().tolist()) == [
        ["02", "test", "duplicate-key", "02", "validation"],
        ["03", "validation", "group-overlap", "01", "train"],
        ["04", "test", "group-overlap", "01", "train"],
    ]


def test_key_in_two_folds_is_listed_for_each_fold():
    frame = pd.DataFrame({"id": list("abac"), "k": [1, 1, 2, 2]})
    flagged = list_flagged_rows(frame, fold="k", id="id")
    assert flagged[["id", "fold"]].to_numpy().tolist() == [["a", "1"], ["a", "2"]]
    flagged = list_flagged_rows(([0, 1], [2, 3]), frame[["id"]], id="id")
    assert flagged[["id", "side"]].to_numpy().tolist() == [["a", "score"]]


@pytest.mark.parametrize("guarantee", ["forward", "interval-disjoint"])
def test_purge_violations_list_the_held_out_rows_that_a_label_reaches(guarantee):
    frame = pd.DataFrame({"day": DAYS, "part": ["train"] * 5 + ["test"] * 5})
    flagged = list_flagged_rows(frame, split="part", time="day", horizon="2d", guarantee=guarantee)
    assert flagged["day"].tolist() == ["2020-01-06", "2020-01-07"]
    assert set(flagged["matched_day"]) == {"2020-01-05"}


@pytest.mark.parametrize("path", ["leaks.csv", "leaks.parquet"])
def test_pass_replaces_an_earlier_list_with_an_empty_one(path):
    for ids, expected_count in (("aa", 1), ("ab", 0), ("aa", 1)):
        frame = pd.DataFrame({"id": list(ids), "part": ["train", "test"]})
        assert len(list_flagged_rows(frame, split="part", id="id", path=path)) == expected_count


def test_other_files_are_not_replaced():
    Path("t.csv").write_text(content := "id,part\na,train\na,test\n")
    arguments = ["check", "t.csv", "--split", "part", "--id", "id", "--flagged-rows"]
    for extra in (["t.csv"], ["-"], ["leaks.xlsx"], ["out.csv", "--output", "out.csv"]):
        assert run(*arguments, *extra).code == 2
    assert Path("t.csv").read_text() == content


def test_formula_id_requires_parquet():
    frame = pd.DataFrame({"id": ["=1+1", "=1+1"], "part": ["train", "test"]})
    with pytest.raises(foldseal.UsageError, match="parquet"):
        list_flagged_rows(frame, split="part", id="id")
    assert len(list_flagged_rows(frame, split="part", id="id", path="leaks.parquet")) == 1


def test_reserved_key_name_is_rejected():
    frame = pd.DataFrame({"Rule": list("aa"), "part": ["train", "test"]})
    with pytest.raises(foldseal.UsageError, match="reserves"):
        list_flagged_rows(frame, split="part", id="Rule")


def test_sealed_table_is_listed_by_its_frozen_key():
    generator = np.random.default_rng(0)
    frame = pd.DataFrame(generator.normal(size=(100, 4)), columns=list("abcd"))
    frame = frame.assign(id=range(100), y=[0, 1] * 50, part=["train"] * 80 + ["test"] * 20)
    foldseal.freeze(frame, "split", split="part", id="id", label="y")
    frame.loc[90, list("abcd")] = frame.loc[4, list("abcd")]
    flagged = list_flagged_rows(frame.drop(columns="part")[::-1], sealed="split")
    assert flagged.to_numpy().tolist() == [["90", "test", "row-copied", "4", "train"]]
