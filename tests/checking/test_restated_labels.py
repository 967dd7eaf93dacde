"""`check(sealed=)` compares a table's development labels with the frozen ones."""

import numpy as np
import pandas as pd
import pytest

import foldseal

DAYS = pd.date_range("2022-03-01", periods=100)


def freeze_frame(kind):
    rng = np.random.RandomState(3)
    frame = pd.MultiIndex.from_product([["a", "b"], DAYS], names=["firm", "day"]).to_frame(False)
    frame["x"] = rng.standard_normal(200)
    frame["y"] = {
        "numeric": rng.standard_normal(200),
        "binary": rng.randint(2, size=200),
        "classes": rng.choice(["low", "mid", "high"], 200),
    }[kind]
    foldseal.freeze(frame, "d", id="firm", time="day", label_time="day", label="y")
    return frame


def get_mismatches(frame):
    report = foldseal.check(frame, sealed="d")
    assert {finding.rule for finding in report.findings} <= {"member-mismatch"}
    return report.findings


CHANGES = {
    "numeric": lambda y: y * 1.001,
    "binary": lambda y: 1 - y,
    "classes": lambda y: y.map({"low": "mid", "mid": "high", "high": "new"}),
}


@pytest.mark.parametrize("as_file", [False, True])
@pytest.mark.parametrize("kind", CHANGES)
def test_changed_labels_finding_reports_count_and_time_range(kind, as_file):
    frame, rows = freeze_frame(kind), [4, 9, 130]
    frame.loc[rows, "y"] = CHANGES[kind](frame.loc[rows, "y"])
    frame = frame.sample(frac=1, random_state=0)
    frame.to_csv("t.csv", index=False)
    (finding,) = get_mismatches("t.csv" if as_file else frame)
    assert finding.count == 3
    assert "2022-03-05" in finding.problem
    assert "2022-03-31" in finding.problem


@pytest.mark.parametrize(
    ("kind", "recode"),
    [
        ("numeric", lambda y: y * 100),
        ("numeric", lambda y: np.exp(-y)),
        ("numeric", lambda y: y.astype("float32")),
        ("numeric", lambda y: y.mask(y > 0)),
        ("numeric", lambda y: None),
        ("binary", lambda y: y.map({0: "no", 1: "yes"})),
        ("binary", lambda y: y.astype(bool)),
        ("binary", lambda y: y.mask(y.index % 3 == 0)),
        *((kind, CHANGES[kind]) for kind in ("binary", "classes")),
        ("classes", lambda y: y.astype("category").cat.codes),
    ],
)
def test_blank_labels_and_one_to_one_recodings_pass(kind, recode):
    frame = freeze_frame(kind)
    assert foldseal.check(frame.assign(y=recode(frame["y"])), sealed="d")


@pytest.mark.parametrize(
    ("kind", "recode"),
    [
        ("numeric", lambda y: (y > 0).astype(int)),
        ("numeric", lambda y: y.clip(-1, 1)),
        ("numeric", lambda y: y.shift(1)),
        ("numeric", lambda y: y.mask(y == y[:50].max(), y[:50].max() + 1e-4)),
        ("numeric", lambda y: y.astype(str).mask(y.index == 2, "unknown")),
        ("binary", lambda y: y * 0),
        ("classes", lambda y: y.replace("mid", "low")),
    ],
)
def test_non_bijective_label_changes_fail(kind, recode):
    frame = freeze_frame(kind)
    assert len(get_mismatches(frame.assign(y=recode(frame["y"])))) == 1


def test_changed_labels_are_counted_after_recoding():
    frame = freeze_frame("binary")
    frame.loc[[3, 8], "y"] = 1 - frame.loc[[3, 8], "y"]
    (finding,) = get_mismatches(frame.assign(y=frame["y"].map({0: "stay", 1: "leave"})))
    assert finding.count == 2


@pytest.mark.parametrize("kind", CHANGES)
def test_test_labels_do_not_affect_the_report(kind):
    frame = freeze_frame(kind)
    expected, rows = foldseal.check(frame, sealed="d"), frame["day"] > DAYS[-5]
    frame.loc[rows, "y"] = CHANGES[kind](frame.loc[rows, "y"])
    assert expected
    assert foldseal.check(frame, sealed="d").to_dict() == expected.to_dict()


def test_labels_are_compared_in_separate_side_tables():
    frame = freeze_frame("binary")
    plan = foldseal.load("d")
    train, test = plan.rows(frame, "train"), plan.rows(frame, "test")
    assert foldseal.check(train=train, test=test, sealed="d")
    train.loc[5, "y"] = 1 - train.loc[5, "y"]
    (finding,) = foldseal.check(train=train, test=test, sealed="d").findings
    assert (finding.rule, finding.count) == ("member-mismatch", 1)
