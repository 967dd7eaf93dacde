"""A `plan.cv` splitter rejects reordered rows, and accepts other transformations of its input."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.linear_model import LassoCV, LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV, cross_val_score, permutation_test_score
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from foldseal import limits
from support.tables import (
    TIME_SERIES_ROLES,
    create_plan,
    make_grouped_frame,
    make_time_series_frame,
)


@pytest.fixture
def panel():
    frame = make_time_series_frame()
    plan = create_plan(frame, "d", "expanding-date-blocks", **TIME_SERIES_ROLES)
    return plan, plan.rows(frame, "train").reset_index(drop=True)


@pytest.mark.parametrize(
    "get_split_arguments",
    [
        lambda rows: (rows[["x"]].values, rows["up"].values),
        lambda rows: (rows[["x"]].values.tolist(), rows["up"].tolist()),
        lambda rows: (rows[["x"]].values, rows[["up"]]),
        lambda rows: (rows[["x"]].values, rows["up"].astype(bool)),
        lambda rows: (rows[["x"]].values, rows["up"].map({0: "down", 1: "up"})),
        lambda rows: (rows[["x"]], rows["up"]),
        lambda rows: (pl.from_pandas(rows[["x"]]), pl.from_pandas(rows["up"])),
        lambda rows: (rows[["firm", "day", "x"]], None),
        lambda rows: (pl.from_pandas(rows[["firm", "day"]]), None),
    ],
)
@pytest.mark.parametrize(
    "convert_frame", [lambda frame: frame, pl.from_pandas], ids=["pandas", "polars"]
)
def test_split_rejects_reordered_frame(
    panel, get_split_arguments, convert_frame, usage_error_snapshot
):
    plan, train = panel
    cv = pickle.loads(pickle.dumps(plan.cv(convert_frame(train))))
    assert len(list(cv.split(*get_split_arguments(train)))) == 4
    with usage_error_snapshot():
        cv.split(*get_split_arguments(train.sort_values("day", ignore_index=True)))


@pytest.mark.parametrize("label", ["dose", "kind"])
def test_split_rejects_reordered_numeric_and_class_labels(label, usage_error_snapshot):
    frame = make_grouped_frame()
    cv = create_plan(frame, "d", "k-fold", label=label).cv(frame.drop(columns=label))
    reordered = frame.sort_values("x")
    assert list(cv.split(frame[["x"]].values, frame[label].values))
    with usage_error_snapshot():
        cv.split(reordered[["x"]].values, reordered[label].values)


def test_split_accepts_transformed_labels_and_arrays():
    frame = make_grouped_frame()
    cv, x = create_plan(frame, "d", "k-fold", label="dose").cv(frame), frame[["x"]]
    for y in (np.exp(frame["dose"]), -frame["dose"], frame["dose"].astype("float32")):
        assert len(cross_val_score(Ridge(), x.values, y, cv=cv)) == 5
    assert LassoCV(cv=cv).fit(x, frame["dose"]).mse_path_.shape[1] == 5
    cv = create_plan(frame, "e", "k-fold", label="kind").cv(frame)
    search = make_pipeline(
        StandardScaler(), GridSearchCV(LogisticRegression(), {"tol": [1e-4]}, cv=cv)
    )
    assert len(OneVsRestClassifier(search).fit(x, frame["kind"]).estimators_) == 3
    assert list(cv.split(x.values, pd.factorize(frame["kind"][::-1])[0][::-1]))


def test_split_accepts_permuted_labels_with_unchanged_features(panel):
    plan, train = panel
    _, scores, _ = permutation_test_score(
        Ridge(), train[["x"]], train["up"], cv=plan.cv(train), n_permutations=2
    )
    assert len(scores) == 2


def test_keys_take_precedence_over_index_unless_recoded(panel):
    plan, train = panel
    cv = plan.cv(train.set_axis(train.index + 5))
    assert list(cv.split(train[["firm", "day", "x"]], train["up"]))
    recoded = train.assign(firm=pd.factorize(train["firm"])[0], day=train["day"].dt.day)
    assert list(plan.cv(train).split(recoded, train["up"]))


def test_column_limit_does_not_apply_to_split_features(panel, monkeypatch):
    plan, train = panel
    cv = plan.cv(train)
    monkeypatch.setattr(limits, "MAX_COLUMNS", 2)
    assert list(cv.split(train, train["up"]))
