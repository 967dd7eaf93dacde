"""`freeze` audits a predefined split and stores it unchanged."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import foldseal
from support.directories import MANIFEST, read_files
from support.running import audit, build_option_pattern, run
from support.tables import (
    TIME_SERIES_FLAGS,
    TIME_SERIES_ROLES,
    make_grouped_frame,
    make_time_series_frame,
)

OUT = Path("frozen")


def read_manifest():
    assert foldseal.verify(OUT).ok
    return pd.read_csv(OUT / MANIFEST, dtype=str, keep_default_na=False)


def build_frame_with_split_column():
    return make_grouped_frame().assign(side=["训练集"] * 50 + ["dev"] * 20 + ["Holdout"] * 20)


def split_by_time():
    frame = make_time_series_frame()
    return frame[frame["day"] < "2021-05-01"], frame[frame["day"] >= "2021-05-01"]


def test_split_column_and_separate_tables_give_identical_directories():
    frame = build_frame_with_split_column()
    foldseal.freeze(frame, OUT, split="side", label="kind", test_labels="labels.csv")
    assert read_manifest()["split"].tolist() == ["train"] * 50 + ["validation"] * 20 + ["test"] * 20
    flags = []
    for name, rows in zip(
        ("train", "validation", "test"), (frame[:50], frame[50:70], frame[70:]), strict=True
    ):
        rows.drop(columns="side").to_csv(f"{name}.csv", index=False)
        flags += [f"--{name}", f"{name}.csv"]
    audit(
        "freeze", *flags, "--out", "again", "--label", "kind", "--test-labels", "labels.csv"
    ).assert_passed()
    assert read_files(OUT) == read_files(Path("again"))


def test_split_column_accepts_column_position():
    frame = build_frame_with_split_column()[["side", "kind"]]
    assert foldseal.freeze(frame, OUT, split="#1", label="kind").ok
    with pytest.raises(foldseal.UsageError, match="'side'"):
        foldseal.freeze(frame, OUT, split="#1", label="side")


def test_unused_split_column_is_usage_error():
    pd.concat(
        [build_frame_with_split_column()[:1]] * 300 + [build_frame_with_split_column()]
    ).to_csv("t.csv", index=False)
    result = run("freeze", "t.csv", "--out", OUT)
    result.assert_usage_error("--split")
    assert "'side'" in result.err
    audit("freeze", "t.csv", "--out", OUT, "--test-size", 0.2).assert_passed()


@pytest.mark.parametrize("values", [["fit", "small", "large"], ["valid", "test"], ["train", "bus"]])
def test_column_with_some_split_names_is_not_a_split_column(values):
    assert foldseal.freeze(pd.DataFrame({"x": values * 20}), OUT).ok


def test_label_time_reaching_next_split_is_rejected_unless_purged():
    train, test = split_by_time()
    train.to_csv("train.csv", index=False)
    test.to_csv("test.csv", index=False)
    arguments = [
        "freeze",
        "--train",
        "train.csv",
        "--test",
        "test.csv",
        "--out",
        OUT,
        *TIME_SERIES_FLAGS,
    ]
    leaking_row_count = (train["known"] >= "2021-05-01").sum()
    finding = audit(*arguments).get_finding("purge-violated")
    assert (finding["file"], finding["count"], OUT.exists()) == (
        "train.csv",
        leaking_row_count,
        False,
    )
    assert audit(*arguments, "--purge").assert_passed().evidence["dropped"] == {
        "purged from train": leaking_row_count
    }
    assert len(read_manifest()) == len(train) + len(test) - leaking_row_count


@pytest.mark.parametrize("as_one_table", [False, True])
def test_test_split_may_omit_labels_and_label_times(as_one_table):
    train, test = split_by_time()
    foldseal.freeze(train=train, test=test, out="whole", purge=True, **TIME_SERIES_ROLES)
    inputs = {"train": train, "test": test.drop(columns=["up", "known"])}
    if as_one_table:
        table = pd.concat([rows.assign(side=split_name) for split_name, rows in inputs.items()])
        inputs = {"table": table, "split": "side"}
    foldseal.freeze(**inputs, out=OUT, purge=True, **TIME_SERIES_ROLES)
    assert read_files(OUT) == read_files(Path("whole"))
    with pytest.raises(foldseal.UsageError, match=build_option_pattern("--test-labels")):
        foldseal.freeze(
            **inputs, out="other", purge=True, test_labels="labels.csv", **TIME_SERIES_ROLES
        )


def test_validation_split_requires_label_times():
    train, validation = split_by_time()
    with pytest.raises(foldseal.UsageError, match="'known'"):
        foldseal.freeze(
            train=train, validation=validation.drop(columns="known"), out=OUT, **TIME_SERIES_ROLES
        )


def test_horizon_retains_all_test_rows():
    train, test = split_by_time()
    roles = {"id": "firm", "time": "day", "label": "up", "horizon": 2}
    report = foldseal.freeze(train=train, test=test, out=OUT, purge=True, **roles)
    assert report.audits[0].evidence["dropped"] == {"purged from train": 2 * 4}
    assert (read_manifest()["split"] == "test").sum() == len(test)


def test_group_overlap_is_rejected_unless_groups_are_shared():
    build_frame_with_split_column().to_csv("t.csv", index=False)
    arguments = ["freeze", "t.csv", "--out", OUT, "--split", "side", "--group", "patient"]
    assert audit(*arguments).rules == {"group-overlap"}
    audit(*arguments, "--groups", "shared").assert_passed()
    audit("verify", OUT).assert_passed()


def test_duplicate_row_across_splits_is_rejected():
    values = np.random.RandomState(0).standard_normal((200, 4))
    values[190] = values[3]
    frame = pd.DataFrame(values, columns=list("abcd"))
    with pytest.raises(foldseal.AuditError) as raised:
        foldseal.freeze(train=frame[:150], test=frame[150:], out=OUT)
    assert [(f.rule, f.count) for f in raised.value.report.findings] == [("row-copied", 1)]


def test_unknown_or_empty_split_is_rejected(snapshot):
    build_frame_with_split_column().replace({"dev": "spare"}).to_csv("t.csv", index=False)
    assert audit("freeze", "t.csv", "--out", OUT, "--split", "side").rules == {"split-invalid"}
    Path("empty.csv").write_text("patient,x,dose,kind,side\n")
    result = audit("freeze", "--train", "t.csv", "--test", "empty.csv", "--out", OUT)
    assert result.get_finding("split-invalid")["message"] == snapshot


@pytest.mark.parametrize(
    ("options", "option"),
    [
        ([], "--train"),
        (["t.csv", "--train", "t.csv"], "--train"),
        (["--test", "t.csv"], "--train"),
        (["--train", "t.csv", "--split", "side"], "--split"),
        (["t.csv", "--split", "side", "--test-size", 0.3], "size"),
        (["t.csv", "--split", "side", "--label", "side"], "'side'"),
        (["t.csv", "--split", "side", "--purge"], "--time"),
        (["t.csv", "--purge"], "--purge"),
    ],
)
def test_invalid_options_are_usage_errors(options, option, snapshot):
    build_frame_with_split_column().to_csv("t.csv", index=False)
    result = run("freeze", *options, "--out", OUT)
    result.assert_usage_error(option)
    assert result.err == snapshot
    assert not OUT.exists()
