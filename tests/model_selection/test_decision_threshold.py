"""`plan.predict` does not discard a classifier's decision threshold."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import (
    FixedThresholdClassifier,
    TunedThresholdClassifierCV,
    cross_val_score,
)
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import foldseal

FIXED = FixedThresholdClassifier(LogisticRegression(), threshold=0.9)
TUNED = TunedThresholdClassifierCV(LogisticRegression(), scoring="recall", thresholds=5, cv=2)


def create_plan(directory, metric):
    random = np.random.default_rng(0)
    table = pd.DataFrame({"x": random.normal(size=300)})
    table["y"] = (table["x"] + random.normal(size=300) > 0).astype(int)
    foldseal.freeze(table, directory, label="y", metric=metric)
    assert foldseal.folds(directory)
    plan = foldseal.load(directory)
    return plan, plan.rows(table, "train")


@pytest.mark.parametrize("model", [FIXED, TUNED, make_pipeline(StandardScaler(), FIXED)])
def test_error_rate_matches_scikit_learn_cross_val_score(tmp_path, model):
    plan, train = create_plan(tmp_path / "split", "error_rate")
    report = foldseal.score(tmp_path / "split", plan.predict(model, train, ["x"]), split="folds")
    accuracy = cross_val_score(model, train[["x"]], train["y"], cv=plan.cv(train)).mean()
    assert report.audits[0].evidence["metrics"]["error_rate"] == pytest.approx(1 - accuracy)


def test_prediction_method_is_required_without_registered_metric(tmp_path):
    plan, train = create_plan(tmp_path / "split", None)
    with pytest.raises(foldseal.UsageError, match="method="):
        plan.predict(FIXED, train, ["x"])
    assert set(plan.predict(FIXED, train, ["x"], method="predict")["prediction"]) == {0, 1}


def test_ranking_metric_uses_probabilities(tmp_path):
    plan, train = create_plan(tmp_path / "split", "auc")
    expected = plan.predict(LogisticRegression(), train, ["x"])
    pd.testing.assert_frame_equal(plan.predict(FIXED, train, ["x"]), expected)
