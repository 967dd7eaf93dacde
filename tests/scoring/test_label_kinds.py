"""The contract's `label_kind` determines how predictions are parsed."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

import foldseal
from support.directories import EVALUATION
from support.running import audit, run

SCORE_TEST_COMMAND = ["score", "d", "p.csv", "--test-labels", "labels.csv"]


def freeze_labels(labels, **options):
    """Freeze random `labels`, and return the test rows with their labels."""
    frame = pd.DataFrame({"y": np.random.default_rng(0).choice(labels, 200)})
    foldseal.freeze(frame, "d", label="y", test_labels="labels.csv", **options)
    return frame.loc[foldseal.load("d").rows(frame, "test").index]


def write_predictions(test, **columns):
    pd.DataFrame(columns, test.index).to_csv("p.csv", index_label="row")


def draw_probabilities(test):
    return np.random.default_rng(1).random(len(test)).round(2)


@pytest.mark.parametrize(
    ("labels", "positive", "options"),
    [
        (["no", "yes"], "yes", {}),
        (["YES", "maybe"], "YES", {}),
        ([False, True], True, {}),
        ([-1, 1], 1, {}),
        (["ill", "well"], "ill", {"positive": "ill"}),
        ([0, 1], 0, {"positive": "0"}),
    ],
)
def test_binary_labels_accept_probabilities_or_classes(labels, positive, options):
    test = freeze_labels(labels, **options)
    write_predictions(test, prediction=draw_probabilities(test))
    actual = audit(*SCORE_TEST_COMMAND).assert_passed().evidence["metrics"]
    is_positive = test["y"] == positive
    assert actual["auc"] == pytest.approx(
        metrics.roc_auc_score(is_positive, draw_probabilities(test))
    )
    expected = metrics.average_precision_score(is_positive, draw_probabilities(test))
    assert actual["average_precision"] == pytest.approx(expected)
    Path("d", EVALUATION).unlink()
    write_predictions(test, prediction=test["y"])
    assert audit(*SCORE_TEST_COMMAND).assert_passed().evidence["metrics"]["error_rate"] == 0


@pytest.mark.parametrize("labels", [["cat", "dog"], [1, 2]])
def test_column_name_selects_positive_class_when_ambiguous(labels):
    test = freeze_labels(labels)
    write_predictions(test, prediction=draw_probabilities(test))
    assert (
        f"'prediction_{labels[0]}'"
        in audit(*SCORE_TEST_COMMAND).get_finding("value-invalid")["message"]
    )
    write_predictions(test, **{f"prediction_{labels[0]}": draw_probabilities(test)})
    expected = metrics.roc_auc_score(test["y"] == labels[0], draw_probabilities(test))
    run(*SCORE_TEST_COMMAND, "--metric", "average_precision").assert_usage_error("--positive")
    assert audit(*SCORE_TEST_COMMAND).assert_passed().evidence["metrics"]["auc"] == pytest.approx(
        expected
    )


def test_multiclass_probability_columns_match_sklearn(snapshot):
    test = freeze_labels(["a", "b", "c"])
    probabilities = np.random.default_rng(1).dirichlet([1, 1, 1], len(test))
    columns = {f"prediction_{name}": probabilities[:, "abc".index(name)] for name in "cab"}
    write_predictions(test, **columns | {"prediction_a": probabilities[:, 0] / 2})
    assert audit(*SCORE_TEST_COMMAND).get_finding("value-invalid")["message"] == snapshot
    write_predictions(test, prediction=test["y"])
    assert audit(*SCORE_TEST_COMMAND, "--metric", "log_loss", "--dry-run").rules == {
        "value-invalid"
    }
    write_predictions(test, **columns)
    predicted_classes = np.array(list("abc"))[probabilities.argmax(axis=1)]
    assert audit(*SCORE_TEST_COMMAND).assert_passed().evidence["metrics"] == pytest.approx(
        {
            "error_rate": metrics.zero_one_loss(test["y"], predicted_classes),
            "balanced_accuracy": metrics.balanced_accuracy_score(test["y"], predicted_classes),
            "log_loss": metrics.log_loss(test["y"], probabilities),
        }
    )


def test_numeric_predictions_for_integer_classes_require_regression_metric():
    test = freeze_labels([0, 1, 2, 3, 5])
    write_predictions(test, prediction=1.5)
    for options in ([], ["--dry-run"]):
        message = audit(*SCORE_TEST_COMMAND, *options).get_finding("value-invalid")["message"]
        assert "--metric mean_squared_error" in message
    assert not Path("d", EVALUATION).exists()
    actual = (
        audit(*SCORE_TEST_COMMAND, "--metric", "mean_squared_error")
        .assert_passed()
        .evidence["metrics"]
    )
    assert actual["mean_squared_error"] == pytest.approx(((test["y"] - 1.5) ** 2).mean())


def test_class_absent_from_train_is_never_disclosed():
    frame = pd.DataFrame(
        {"day": pd.date_range("2020-01-01", periods=99), "y": ["a", "b", "c"] * 33}
    )
    frame.loc[95, "y"] = "secret"
    frame["known"] = frame["day"] + pd.Timedelta(days=1)
    foldseal.freeze(frame, "d", time="day", label_time="known", label="y", test_labels="labels.csv")
    test, reports = foldseal.load("d").rows(frame, "test")[["day"]], []
    for predicted_class in ("secret", "other"):
        test.assign(prediction=predicted_class).to_csv("p.csv", index=False)
        reports.append(audit(*SCORE_TEST_COMMAND))
    assert reports[0] == reports[1]
    assert reports[0].rules == {"value-invalid"}
    test.assign(prediction=frame["y"].replace("secret", "c")).to_csv("p.csv", index=False)
    result = audit(*SCORE_TEST_COMMAND).assert_passed()
    assert result.evidence["metrics"]["error_rate"] == 1 / len(test)
    assert "secret" not in result.out + Path("d", EVALUATION).read_text(encoding="utf-8")


def test_registered_metric_cannot_be_overridden_on_test():
    test = freeze_labels([0, 1], metric="log_loss")
    write_predictions(test, prediction=draw_probabilities(test))
    run(*SCORE_TEST_COMMAND, "--metric", "auc").assert_usage_error("log_loss")
    assert audit(*SCORE_TEST_COMMAND).assert_passed().evidence["metric"] == "log_loss"


@pytest.mark.parametrize("output_format", ["json", "text", "html", "csv"])
def test_labels_near_float_max_do_not_overflow(output_format, snapshot):
    test = freeze_labels([1.7e308, 1.6e308, 1.5e308, 1.2e308])
    write_predictions(test, prediction=1.5e308)
    assert audit(*SCORE_TEST_COMMAND).get_finding("value-invalid")["message"] == snapshot
    run(
        *SCORE_TEST_COMMAND, "--metric", "mean_absolute_error", "--format", output_format
    ).assert_passed()
    evidence = audit("verify", "d").assert_passed().evidence
    expected = (abs(test["y"] - 1.5e308) / len(test)).sum()
    assert evidence["metrics"] == {
        "mean_squared_error": None,
        "mean_absolute_error": pytest.approx(expected),
    }
