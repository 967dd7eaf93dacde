"""Limitations and notes in a score report, and rejected options and inputs."""

import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

import foldseal
from foldseal.results.scores import UNREGISTERED_LABELS
from support.running import run


def freeze_labels(labels, **options):
    """Return the labelled table, and the id and label of each validation row."""
    frame = pd.DataFrame({"id": range(len(labels)), "y": labels})
    sides = np.select(
        [frame.index < len(frame) * s for s in (0.5, 0.9)], ["train", "validation"], "test"
    )
    foldseal.freeze(frame.assign(side=sides), "frozen", id="id", label="y", split="side", **options)
    return frame, frame[sides == "validation"]


def draw_labels(classes, count=300):
    return np.random.default_rng(0).choice(classes, count)


def count_notes(rows, prediction, **options):
    predictions = rows[["id"]].assign(prediction=prediction)
    (audit,) = foldseal.score("frozen", predictions, split="validation", **options).audits
    assert audit.ok
    return len(audit.notes)


@pytest.mark.parametrize("metric", ["auc", "average_precision", "log_loss", "error_rate"])
def test_confidence_interval_worse_than_chance_produces_note(metric):
    _, rows = freeze_labels(draw_labels([0, 1]))
    noise = np.random.default_rng(1).random(len(rows))
    informed = 0.05 + 0.4 * rows["y"] + 0.5 * noise
    expected = count_notes(rows, informed, metric=metric)
    assert count_notes(rows, 0.45 + noise / 10, metric=metric) == expected
    assert count_notes(rows, 1 - informed, metric=metric) == expected + 1


@pytest.mark.parametrize(("classes", "constant"), [([0, 1], 0.2), (["a", "b", "c"], "b")])
def test_single_predicted_class_adds_a_note(classes, constant):
    _, rows = freeze_labels(draw_labels(classes))
    options = {"metric": "error_rate", "dry_run": True}
    assert count_notes(rows, constant, **options) == count_notes(rows, rows["y"], **options) + 1


@pytest.mark.parametrize("is_registered", [True, False])
def test_every_test_score_headline_reports_unregistered_labels(is_registered):
    options = {"test_labels": "labels.csv"} if is_registered else {}
    frame, validation = freeze_labels(draw_labels([0, 1]), **options)
    labels = "labels.csv" if is_registered else frame
    test = foldseal.load("frozen").rows(frame, "test").assign(prediction=0.5)
    reports = [
        foldseal.verify("frozen"),
        foldseal.score("frozen", test, test_labels=labels),
        foldseal.verify("frozen"),
        foldseal.score("frozen", validation.assign(prediction=0.5), split="validation"),
    ]
    is_named = [UNREGISTERED_LABELS.text in report.audits[0].headline for report in reports]
    assert is_named == [False, not is_registered, not is_registered, False]


def test_tied_with_best_is_null_without_an_interval():
    sides = ["train"] * 4 + ["validation"] * 3 + ["test"] * 3
    frame = pd.DataFrame({"id": range(10), "y": [0, 1] * 5, "side": sides})
    foldseal.freeze(frame, "frozen", id="id", label="y", split="side")
    rows = frame[4:7]
    for name, prediction in {"perfect": rows["y"], "constant": 0.5}.items():
        Path("class", name).mkdir(parents=True)
        rows.assign(prediction=prediction).to_csv(f"class/{name}/predictions.csv", index=False)
    report = foldseal.score("frozen", each="class", split="validation")
    assert [audit.evidence["tied_with_best"] for audit in report.audits] == [None, None]


@pytest.mark.parametrize(
    "option",
    [
        ["--sheet", "final"],
        ["--encoding", "gbk"],
        ["--date-format", "%d/%m/%Y"],
        ["--min-label-days", "3"],
        ["--allow-column", "note"],
    ],
)
def test_option_without_effect_is_a_usage_error(option):
    _, rows = freeze_labels(draw_labels([0, 1]))
    rows.assign(prediction=0.5).to_parquet("model.parquet")
    arguments = ["score", "frozen", "model.parquet", "--split", "validation"]
    run(*arguments).assert_passed()
    run(*arguments, *option).assert_usage_error(option[0])


def test_dry_run_with_output_dir_is_a_usage_error():
    freeze_labels(draw_labels([0, 1]))
    Path("class", "ann").mkdir(parents=True)
    arguments = ["score", "frozen", "--each", "class", "--split", "validation", "--dry-run"]
    result = run(*arguments, "--output-dir", "marks", "--output", "marks/report.txt")
    assert result.code == 2
    run(*arguments, "--output-dir", "marks").assert_usage_error("--output-dir")
    assert not Path("marks").exists()


def test_dry_run_rejects_a_missing_test_labels_file():
    frame, _ = freeze_labels(draw_labels([0, 1]))
    test = foldseal.load("frozen").rows(frame, "test").assign(prediction=0.5)
    with pytest.raises(foldseal.UsageError, match="absent"):
        foldseal.score("frozen", test, test_labels="absent.csv", dry_run=True)


@pytest.mark.parametrize(
    "columns", [{"prediction": "c7"}, {"prediction_c9": 0.25, "prediction_c7": 0.75}]
)
def test_memory_usage_is_not_proportional_to_row_class_product(columns):
    class_count = 2000
    _, rows = freeze_labels([f"c{index % class_count}" for index in range(10_000)])
    predictions = rows[["id"]].assign(**columns)
    tracemalloc.start()
    try:
        report = foldseal.score("frozen", predictions, split="validation")
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert report.audits[0].evidence["metrics"]["error_rate"] == (rows["y"] != "c7").mean()
    assert peak_bytes < len(rows) * class_count * 4


def test_class_without_prediction_column_has_zero_probability():
    _, rows = freeze_labels(draw_labels(list("abcd")))
    probabilities = np.random.default_rng(1).random(len(rows))
    predictions = rows[["id"]].assign(prediction_d=probabilities, prediction_b=1 - probabilities)
    evidence = foldseal.score("frozen", predictions, split="validation").audits[0].evidence
    dense = np.column_stack(
        [0 * probabilities, 1 - probabilities, 0 * probabilities, probabilities]
    )
    assert evidence["metrics"]["log_loss"] == pytest.approx(metrics.log_loss(rows["y"], dense))
    assert (
        evidence["metrics"]["error_rate"]
        == (np.where(probabilities > 0.5, "d", "b") != rows["y"]).mean()
    )
