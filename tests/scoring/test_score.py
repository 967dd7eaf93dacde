"""The validation split can be scored repeatedly, and the test split only once."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

import foldseal
from support.directories import EVALUATION, edit_bytes, read_files, read_rows, write_rows
from support.running import audit, run
from support.tables import TIME_SERIES_ROLES, make_grouped_frame, make_time_series_frame

FROZEN_DIRECTORY = Path("frozen")
SCORE_TEST_COMMAND = ["score", FROZEN_DIRECTORY, "p.csv", "--test-labels", "labels.csv"]


@pytest.fixture
def frame():
    frame = make_time_series_frame()
    foldseal.freeze(frame, FROZEN_DIRECTORY, test_labels="labels.csv", **TIME_SERIES_ROLES)
    return frame.assign(prediction=(1 / (1 + np.exp(-frame["x"]))).round(1))


def write_predictions(frame, split, seed=0):
    rows = foldseal.load(FROZEN_DIRECTORY).rows(frame, split).sample(frac=1, random_state=seed)
    rows[["firm", "day", "prediction"]].to_csv("p.csv", index=False)
    return frame.loc[rows.index]


@pytest.mark.parametrize("split", ["validation", "test"])
def test_binary_metrics_match_sklearn(frame, split):
    rows = write_predictions(frame, split)
    command = (
        SCORE_TEST_COMMAND
        if split == "test"
        else ["score", FROZEN_DIRECTORY, "p.csv", "--split", split]
    )
    evidence = audit(*command).assert_passed().evidence
    y_true, predicted = rows["up"], rows["prediction"]
    assert evidence["metrics"] == pytest.approx(
        {
            "auc": metrics.roc_auc_score(y_true, predicted),
            "log_loss": metrics.log_loss(y_true, predicted),
            "average_precision": metrics.average_precision_score(y_true, predicted),
            "brier_score": metrics.brier_score_loss(y_true, predicted),
            "error_rate": metrics.zero_one_loss(y_true, predicted >= 0.5),
        }
    )
    positive_rate = foldseal.load(FROZEN_DIRECTORY).rows(frame, "train")["up"].mean()
    assert evidence["baseline_metrics"]["brier_score"] == pytest.approx(
        ((y_true - positive_rate) ** 2).mean()
    )
    assert (FROZEN_DIRECTORY / EVALUATION).exists() == (split == "test")


@pytest.mark.parametrize(
    ("label", "constant", "name", "metric"),
    [
        ("dose", 0.5, "mean_squared_error", metrics.mean_squared_error),
        ("dose", 0.5, "mean_absolute_error", metrics.mean_absolute_error),
        ("kind", "b", "error_rate", metrics.zero_one_loss),
    ],
)
def test_regression_and_multiclass_metrics_match_sklearn(label, constant, name, metric):
    frame = make_grouped_frame()
    foldseal.freeze(frame, FROZEN_DIRECTORY, label=label, test_labels="labels.csv")
    rows = foldseal.load(FROZEN_DIRECTORY).rows(frame, "test").assign(prediction=constant)
    evidence = foldseal.score(FROZEN_DIRECTORY, rows, test_labels="labels.csv").audits[0].evidence
    expected = metric(frame[label][rows.index], rows["prediction"])
    assert evidence["metrics"][name] == pytest.approx(expected)


def test_second_test_score_with_other_predictions_conflicts(frame):
    write_predictions(frame, "test")
    first, before = audit(*SCORE_TEST_COMMAND).assert_passed(), read_files(FROZEN_DIRECTORY)
    write_predictions(frame, "test", seed=1)
    assert (
        audit(*SCORE_TEST_COMMAND).assert_passed().evidence["metrics"] == first.evidence["metrics"]
    )
    write_predictions(frame.assign(prediction=0.5), "test")
    rejected = audit(*SCORE_TEST_COMMAND)
    assert rejected.rules == {"artifact-conflict"}
    assert "auc" not in rejected.out + run(*SCORE_TEST_COMMAND).out
    assert read_files(FROZEN_DIRECTORY) == before


@pytest.mark.parametrize(
    ("mutate", "rule"),
    [
        (lambda rows: rows.pop(), "member-mismatch"),
        (lambda rows: rows.append(rows[0] | {"firm": "other"}), "member-mismatch"),
        (lambda rows: rows.append(rows[0]), "duplicate-key"),
        (lambda rows: rows[0].update(prediction=""), "value-invalid"),
        (lambda rows: rows[0].update(prediction="1.5"), "value-invalid"),
    ],
)
def test_invalid_predictions_write_no_record(frame, mutate, rule):
    write_predictions(frame, "test")
    rows = read_rows(Path("p.csv"))
    mutate(rows)
    write_rows(Path("p.csv"), rows)
    assert (
        audit(*SCORE_TEST_COMMAND).rules == audit(*SCORE_TEST_COMMAND, "--dry-run").rules == {rule}
    )
    assert not (FROZEN_DIRECTORY / EVALUATION).exists()


def test_dry_run_reports_no_metric(frame):
    write_predictions(frame, "test")
    assert "auc" not in audit(*SCORE_TEST_COMMAND, "--dry-run").assert_passed().out
    assert not (FROZEN_DIRECTORY / EVALUATION).exists()


def test_labels_must_match_commitment_in_any_row_order(frame):
    write_predictions(frame, "test")
    labels = pd.read_csv("labels.csv", dtype={"firm": str})[::-1]
    labels.assign(up=1 - labels["up"]).to_csv("labels.csv")
    assert audit(*SCORE_TEST_COMMAND).rules == {"hash-mismatch"}
    assert not (FROZEN_DIRECTORY / EVALUATION).exists()
    labels.to_csv("labels.csv", sep=";")
    audit(*SCORE_TEST_COMMAND).assert_passed()


def test_verify_detects_copied_or_edited_record(frame, snapshot):
    write_predictions(frame, "test")
    audit(*SCORE_TEST_COMMAND).assert_passed()
    assert audit("verify", FROZEN_DIRECTORY).assert_passed().evidence["test_scored"]
    foldseal.freeze(make_time_series_frame(seed=1), "other", **TIME_SERIES_ROLES)
    shutil.copy(FROZEN_DIRECTORY / EVALUATION, "other")
    finding = audit("verify", "other").get_finding("hash-mismatch")
    assert finding["file"] == EVALUATION
    assert finding["message"] == snapshot
    edit_bytes(FROZEN_DIRECTORY / EVALUATION, lambda text: text.replace(b'"auc":0.', b'"auc":0.9'))
    assert audit("verify", FROZEN_DIRECTORY).get_finding("hash-mismatch")["file"] == EVALUATION


@pytest.mark.parametrize("options", [[], ["--split", "test"], ["--split", "train"]])
def test_missing_test_labels_option_is_usage_error(frame, options):
    run("score", FROZEN_DIRECTORY, "p.csv", *options).assert_usage_error("--test-labels")
