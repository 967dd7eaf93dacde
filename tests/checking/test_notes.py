"""`check` adds notes for conditions that are not leaks, and reports what it did not compare."""

import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import LeaveOneOut

import foldseal


def get_notes(*arguments, **options):
    report = foldseal.check(*arguments, **options)
    assert report.ok, report.findings
    return " ".join(report.audits[0].notes)


def build_side(first_id, labels):
    return pd.DataFrame({"id": range(first_id, first_id + len(labels)), "y": labels})


def test_note_names_class_missing_from_train_unless_test_only(snapshot):
    train, validation = build_side(0, ["a", "b", None, "a"]), build_side(10, ["a", "rare", None])
    test = build_side(20, ["a", "secret", "rare"])
    text = get_notes(train=train, validation=validation, test=test, id="id", label="y")
    assert "'rare'" in text
    assert text == snapshot
    assert "secret" not in text


def test_score_side_of_single_pair_is_treated_as_test(snapshot):
    text = get_notes(([0, 1], [2, 3]), build_side(0, ["a", "b", "a", "secret"]), id="id", label="y")
    assert "secret" not in text
    assert text == snapshot


@pytest.mark.parametrize("held_out", [[-1, -1], [None, None], ["?", "?"], [1.0, 0.0]])
def test_placeholder_or_reformatted_label_is_not_new_class(held_out):
    assert not get_notes(
        train=build_side(0, [0, 1, 1]), test=build_side(9, held_out), id="id", label="y"
    )


def test_numeric_label_produces_no_class_note():
    assert not get_notes(
        train=build_side(0, range(50)), test=build_side(60, [70, 80]), id="id", label="y"
    )


def test_class_missing_from_fit_side_produces_note(snapshot):
    frame = build_side(0, ["a", "a", "b", "b", None, "c"]).assign(fold=[0, 1] * 3)
    assert get_notes(frame, fold="fold", id="id", label="y") == snapshot(name="fold_column")
    text = get_notes(LeaveOneOut().split(frame), frame, id="id", label="y")
    assert text == snapshot(name="leave_one_out")


def test_unscored_keys_and_single_date_fit_produce_notes(snapshot):
    frame = pd.DataFrame(
        {"id": list("ababab"), "day": np.repeat([20200101, 20200102, 20200103], 2)}
    )
    folds, roles = [([0, 1], [2, 3]), ([0, 2, 1], [4])], {"time": "day", "label_time": "day"}
    rows = pd.concat(
        frame.iloc[positions].assign(fold=number, side=name)
        for number, pair in enumerate(folds, 1)
        for name, positions in zip(["train", "test"], pair, strict=True)
    )
    text = get_notes(folds, frame, id="id", **roles)
    assert text == snapshot(name="index_pairs")
    text = get_notes(rows, split="side", fold="fold", id="id", **roles)
    assert text == snapshot(name="fold_table")


def test_headline_reports_folds_not_compared(snapshot):
    frame = pd.DataFrame({"id": range(4), "patient": list("abba"), "fold": [0, 1, 0, 1]})
    frame["side"] = ["train", "train", "test", "test"]
    audit = foldseal.check(frame, split="side", fold="fold", id="id", group="patient").audits[0]
    assert audit.headline == snapshot(name="headline")
    assert " ".join(audit.notes) == snapshot(name="notes")


def test_headline_reports_test_side_without_features(snapshot):
    train = build_side(0, [0, 1] * 5).assign(x=np.arange(10) ** 0.5)
    report = foldseal.check(train=train, test=build_side(20, [0, 1]), id="id", label="y")
    assert report.audits[0].headline == snapshot


@pytest.mark.parametrize("key", [{}, {"id": "id"}])
def test_source_tables_can_be_checked_against_frozen_directory(key, snapshot):
    frame = build_side(0, [0, 1] * 40).assign(x=np.random.RandomState(0).rand(80))
    frame["status"] = frame["y"].map({0: "open", 1: "closed"})
    frame[:60].to_csv("train.csv", index=False)
    frame[60:].drop(columns="y").to_csv("test.csv", index=False)
    sides = {"train": "train.csv", "test": "test.csv"}
    foldseal.freeze(**sides, out="d", label="y", **key)
    (finding,) = foldseal.check(**sides, sealed="d").findings
    assert (finding.rule, finding.column) == ("label-proxy", "status")
    with pytest.raises(foldseal.UsageError) as raised:
        foldseal.check("train.csv", sealed="d")
    assert str(raised.value) == snapshot
    with pytest.raises(foldseal.UsageError, match=r"\b10\b"):
        foldseal.check(train=frame[:70], test=frame[70:], sealed="d")
