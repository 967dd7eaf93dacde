"""`score` accepts the output of `plan.predict` unchanged."""

import numpy as np
import polars as pl
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score

import foldseal
from support.tables import (
    TIME_SERIES_ROLES,
    create_plan,
    make_grouped_frame,
    make_policy,
    make_time_series_frame,
)


def get_metrics(plan, predictions):
    report = foldseal.score("d", predictions, split="folds", plan=plan.name)
    assert report.ok, report
    return report.audits[0].evidence["metrics"]


@pytest.mark.parametrize(
    "convert_frame", [lambda frame: frame, pl.from_pandas], ids=["pandas", "polars"]
)
@pytest.mark.parametrize("name", ["expanding-date-blocks", "combinatorial-purged"])
def test_timed_fold_auc_matches_cross_val_score(convert_frame, name):
    frame = make_time_series_frame()
    plan, model = create_plan(frame, "d", name, **TIME_SERIES_ROLES), LogisticRegression()
    scores = cross_val_score(model, frame[["x"]], frame["up"], cv=plan.cv(frame), scoring="roc_auc")
    predictions = plan.predict(model, convert_frame(frame), ["x"])
    assert get_metrics(plan, predictions)["auc"] == pytest.approx(scores.mean())


@pytest.mark.parametrize(
    ("classes", "roles"),
    [
        (["no", "yes"], {}),
        (["cat", "dog"], {}),
        (["cat", "dog"], {"positive": "cat"}),
        ([1, 2], {}),
        ([2, 10, 30], {}),
        (["a", "b", "c"], {}),
    ],
)
def test_log_loss_matches_cross_val_score(classes, roles):
    frame = make_grouped_frame().sample(frac=1, random_state=0)
    frame["y"] = np.array(classes)[(frame["dose"].rank() * len(classes) // 91).astype(int)]
    plan, model = create_plan(frame, "d", "k-fold", label="y", **roles), LogisticRegression()
    scores = cross_val_score(
        model, frame[["x"]], frame["y"], cv=plan.cv(frame), scoring="neg_log_loss"
    )
    metrics = get_metrics(plan, plan.predict(model, frame, ["x"]))
    assert metrics["log_loss"] == pytest.approx(-scores.mean())


def test_permutation_replicate_is_scored_against_permuted_labels():
    frame = make_grouped_frame()
    frame["y"] = (frame["dose"] > 0).astype(int)
    folds = create_plan(frame, "d", "stratified-k-fold", label="y")
    foldseal.folds("d", policy=make_policy("permutation", "shuffles", replicates=4))

    def compute_log_losses(rows):
        metric, cv = "neg_log_loss", folds.cv(rows)
        scores = cross_val_score(
            LogisticRegression(), rows[["x"]], rows["y"], cv=cv, scoring=metric
        )
        actual = get_metrics(folds, folds.predict(LogisticRegression(), rows, ["x"]))["log_loss"]
        return actual, -scores.mean()

    actual, expected = (
        foldseal.load("d", "shuffles").estimate(compute_log_losses, frame).replicates.T
    )
    assert actual == pytest.approx(expected)
