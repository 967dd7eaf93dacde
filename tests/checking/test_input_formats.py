"""`check` accepts a split as files, frames, fold columns, index pairs or a splitter."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn.model_selection import GroupKFold, LeaveOneOut

import foldseal
from support.running import audit
from support.tables import make_grouped_frame, make_time_series_frame

ROLES = {"id": "firm", "time": "day", "label_time": "known"}
FLAGS = ["--id", "firm", "--time", "day", "--label-time", "known"]


def build_sides(is_purged):
    frame = make_time_series_frame()
    train, test = frame[frame["day"] < "2021-04-01"], frame[frame["day"] >= "2021-04-01"]
    return (train[train["known"] < "2021-04-01"] if is_purged else train), test


def get_finding_counts(report):
    return [(finding.rule, finding.fold, finding.count) for finding in report.findings]


def test_test_file_may_omit_label_and_label_time():
    train, test = build_sides(is_purged=True)
    train.to_csv("train.csv", index=False)
    test.drop(columns=["known", "up"]).to_parquet("test.parquet")
    command = ["check", "--train", "train.csv", "--test", "test.parquet", *FLAGS, "--label", "up"]
    assert audit(*command).assert_passed().evidence["splits"]["test"]["n"] == len(test)


def test_finding_reports_file_and_line():
    train, test = build_sides(is_purged=False)
    train.to_csv("train.csv", index=False)
    pd.concat([test, test[:1]]).to_csv("test.csv", index=False)
    result = audit("check", "--train", "train.csv", "--test", "test.csv", *FLAGS)
    leak, duplicate = result.get_finding("purge-violated"), result.get_finding("duplicate-key")
    assert (leak["file"], leak["line"]) == ("train.csv", np.argmax(train["known"] >= "2021-04") + 2)
    assert (duplicate["file"], duplicate["line"]) == ("test.csv", len(test) + 2)


@pytest.mark.parametrize(
    "convert", [pd.DataFrame, pl.from_pandas, pa.table, lambda f: pl.from_pandas(f).lazy()]
)
def test_all_frame_types_give_identical_findings(convert):
    train, test = build_sides(is_purged=False)
    combined = pd.concat([train.assign(side="train"), test.assign(side="test")])
    expected = get_finding_counts(foldseal.check(combined, split="side", **ROLES))
    assert expected == [("purge-violated", None, (train["known"] >= "2021-04").sum())]
    assert (
        get_finding_counts(foldseal.check(train=convert(train), test=convert(test), **ROLES))
        == expected
    )
    assert get_finding_counts(foldseal.check(convert(combined), split="side", **ROLES)) == expected


def test_empty_label_times_are_allowed_only_on_last_side():
    train, test = build_sides(is_purged=True)
    combined = pd.concat([train.assign(side="train"), test.assign(side="test", known=pd.NaT)])
    assert foldseal.check(combined, split="side", **ROLES).ok
    assert not foldseal.check(combined, split="side", guarantee="interval-disjoint", **ROLES).ok
    combined.iloc[0, combined.columns.get_loc("known")] = pd.NaT
    assert get_finding_counts(foldseal.check(combined, split="side", **ROLES)) == [
        ("value-invalid", None, 1)
    ]


@pytest.mark.parametrize("names", [("训练集", "验证集", "测试集"), ("Train", "dev", "holdout")])
def test_side_aliases_are_accepted(names):
    report = foldseal.check(pd.DataFrame({"id": [1, 2, 3], "side": names}), split="side", id="id")
    assert list(report.audits[0].evidence["splits"]) == ["train", "validation", "test"]


def test_fold_column_scores_each_fold_against_remaining_rows():
    frame = pd.DataFrame({"patient": np.arange(24) // 2, "fold": np.arange(24) % 4})
    result = get_finding_counts(foldseal.check(frame, fold="fold", group="patient"))
    assert result == [("group-overlap", fold, 6) for fold in range(4)]
    combined = foldseal.check(frame.assign(fold=frame["patient"] % 4), fold="fold", group="patient")
    assert (combined.ok, combined.audits[0].evidence["fold_count"]) == (True, 4)
    assert not foldseal.check(frame.assign(fold=0), fold="fold", group="patient").ok
    assert not foldseal.check(frame[:0], fold="fold", group="patient").ok
    assert "duplicate-key" in str(foldseal.check(frame, fold="fold", id="patient"))


@pytest.mark.parametrize(
    "make_indices", [list, np.array, pd.Index, lambda rows: range(rows[0], rows[-1] + 1)]
)
def test_single_index_pair_is_accepted(make_indices):
    frame = make_grouped_frame()
    assert foldseal.check((make_indices([0, 1]), make_indices([2, 3])), frame).ok
    result = foldseal.check([make_indices([0, 1, 2]), make_indices([2, 3])], frame, keys_only=True)
    assert get_finding_counts(result) == [("duplicate-key", 1, 1)]


def test_score_indices_may_be_list_of_blocks():
    pair = np.array([0, 1, 5]), [np.array([2, 3]), np.array([5])]
    for folds in (pair, [pair], [pair, pair]):
        result = foldseal.check(folds, make_grouped_frame(), repeated=True, keys_only=True)
        assert get_finding_counts(result)[0] == ("duplicate-key", 1, 1)


def test_splitter_on_polars_frame_keeps_connected_groups_together():
    frame = pl.from_pandas(make_grouped_frame().assign(household=lambda rows: rows.index // 2 % 44))
    frame = frame.with_columns(patient=pl.int_range(pl.len()) // 3)
    assert foldseal.check(GroupKFold(3), frame, group=["patient", "household"], keys_only=True).ok


def test_leave_one_out_detects_group_overlap():
    frame = pd.DataFrame({"g": [*range(299), 0]})
    result = foldseal.check(LeaveOneOut().split(frame), frame, group="g")
    assert get_finding_counts(result) == [("group-overlap", 1, 1), ("group-overlap", 300, 1)]


@pytest.mark.parametrize(
    "arguments",
    [
        (make_grouped_frame(), make_grouped_frame()),
        (),
        (3, make_grouped_frame()),
        ([1, 2, 3], make_grouped_frame()),
        ([([0], [1], [2])], make_grouped_frame()),
        (GroupKFold(3), make_grouped_frame()),
        (GroupKFold(3), np.zeros((9, 2))),
        (GroupKFold(3), "t.csv"),
    ],
)
def test_invalid_split_argument_is_usage_error(arguments):
    with pytest.raises(foldseal.UsageError):
        foldseal.check(*arguments)


def test_time_is_series_key_for_split_column_and_index_pair():
    days = pd.date_range("2024-01-01", periods=50)
    series = pd.DataFrame({"day": days.append(days[:4]), "side": ["train"] * 50 + ["test"] * 4})
    options = {"time": "day", "guarantee": "disjoint", "keys_only": True}
    by_column = foldseal.check(series, split="side", **options)
    by_position = foldseal.check((np.arange(50), np.arange(50, 54)), series, **options)
    assert get_finding_counts(by_column) == [("duplicate-key", None, 4)]
    assert get_finding_counts(by_position) == [("duplicate-key", 1, 4)]
