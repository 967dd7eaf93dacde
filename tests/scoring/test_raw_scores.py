"""Raw scores define the metrics that depend only on order. The other metrics are null."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

import foldseal
from support.directories import EVALUATION
from support.running import build_option_pattern, mentions_option

METRIC_AUC_PATTERN = rf"(?:{build_option_pattern('--metric')})\W*auc"


def freeze_labels(classes, **options):
    """Return the test rows with their labels."""
    frame = pd.DataFrame({"id": range(300), "y": np.random.default_rng(0).choice(classes, 300)})
    foldseal.freeze(frame, "frozen", id="id", label="y", test_labels="labels.csv", **options)
    return foldseal.load("frozen").rows(frame, "test")[["id"]].merge(frame)


def score_columns(test, columns, **options):
    predictions = test[["id"]].assign(**columns)
    return foldseal.score("frozen", predictions, test_labels="labels.csv", **options)


def draw_margins(is_positive):
    return np.random.default_rng(1).normal(size=len(is_positive)) + is_positive


@pytest.mark.parametrize("offset", [0, 500, -500])
@pytest.mark.parametrize("classes", [[0, 1], ["no", "yes"], [-1, 1]])
def test_binary_raw_scores_match_sklearn(classes, offset):
    test = freeze_labels(classes)
    is_positive = test["y"] == classes[1]
    margins = draw_margins(is_positive) + offset
    for _ in ("record", "rescore"):
        report = score_columns(test, {"prediction": margins})
        assert report.audits[0].evidence["metrics"] == {
            "auc": pytest.approx(metrics.roc_auc_score(is_positive, margins)),
            "average_precision": pytest.approx(
                metrics.average_precision_score(is_positive, margins)
            ),
            **dict.fromkeys(["log_loss", "brier_score", "error_rate"]),
        }
    printed = " ".join(str(report).split())
    assert any("brier_score" in note for note in report.audits[0].notes)
    assert all(note in printed for note in report.audits[0].notes)


@pytest.mark.parametrize("names", [["cat"], ["dog"], ["dog", "cat"]])
def test_class_column_names_determine_sign_of_binary_raw_scores(names):
    test = freeze_labels(["cat", "dog"])
    margins = draw_margins(test["y"] == "dog")
    shift = np.arange(len(test)) * (len(names) - 1)
    scores = {"dog": margins + shift, "cat": shift - margins}
    report = score_columns(test, {f"prediction_{name}": scores[name] for name in names})
    expected = metrics.roc_auc_score(test["y"] == "dog", margins)
    assert report.audits[0].evidence["metrics"]["auc"] == pytest.approx(expected)


@pytest.mark.parametrize("metric", ["log_loss", "brier_score", "error_rate", "balanced_accuracy"])
def test_non_ranking_metrics_reject_binary_raw_scores(metric):
    test = freeze_labels([0, 1])
    (finding,) = score_columns(
        test, {"prediction": draw_margins(test["y"])}, metric=metric
    ).findings
    assert finding.rule == "value-invalid"
    assert re.search(METRIC_AUC_PATTERN, finding.message)
    assert not Path("frozen", EVALUATION).exists()


@pytest.mark.parametrize("invalid", [np.nan, np.inf])
def test_non_finite_raw_score_is_invalid(invalid):
    test = freeze_labels([0, 1])
    margins = draw_margins(test["y"]).mask(test.index == 3, invalid)
    assert score_columns(test, {"prediction": margins}).audits[0].failed_rules == ["value-invalid"]


def test_multiclass_raw_scores_are_scored_by_argmax():
    test = freeze_labels(["a", "b", "c"])
    scores = np.random.default_rng(1).normal(size=(len(test), 3))
    columns = {f"prediction_{name}": scores[:, "abc".index(name)] for name in "cab"}
    incomplete = {name: columns[name] for name in ("prediction_a", "prediction_b")}
    assert "prediction_c" in score_columns(test, incomplete).findings[0].message
    finding = score_columns(test, columns, metric="log_loss").findings[0]
    assert mentions_option(finding.message, "--metric")
    predicted = np.array(list("abc"))[scores.argmax(axis=1)]
    assert score_columns(test, columns).audits[0].evidence["metrics"] == {
        "error_rate": pytest.approx(metrics.zero_one_loss(test["y"], predicted)),
        "balanced_accuracy": pytest.approx(metrics.balanced_accuracy_score(test["y"], predicted)),
        "log_loss": None,
    }


def test_few_out_of_range_probabilities_require_explicit_metric():
    test = freeze_labels([0, 1])
    values = draw_margins(test["y"]).rank(pct=True).mask(test.index < 2, -999)
    (finding,) = score_columns(test, {"prediction": values}).findings
    assert re.search(METRIC_AUC_PATTERN, finding.message)
    evidence = score_columns(test, {"prediction": values}, metric="auc").audits[0].evidence
    assert evidence["metrics"]["auc"] == pytest.approx(metrics.roc_auc_score(test["y"], values))
