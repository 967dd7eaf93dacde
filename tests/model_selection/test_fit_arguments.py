"""`plan.predict` with `target` and `fit_params`, compared with plain loops."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import sklearn
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import foldseal
from support.tables import (
    TIME_SERIES_ROLES,
    create_plan,
    make_grouped_frame,
    make_policy,
    make_time_series_frame,
)

FRAME_TYPES = pytest.mark.parametrize(
    "convert_frame", [lambda f: f, pl.from_pandas, pa.table], ids=["pd", "pl", "pa"]
)


@pytest.fixture
def frame():
    frame = make_time_series_frame().sample(frac=1, random_state=0, ignore_index=True)
    rng = np.random.RandomState(1)
    frame["gain"] = frame["x"] + rng.standard_normal(len(frame))
    frame["rank"] = frame.groupby("day")["gain"].rank(pct=True)
    return frame.assign(weight=rng.rand(len(frame)))


@pytest.fixture
def plan(frame):
    return create_plan(frame, "d", "expanding-date-blocks", **TIME_SERIES_ROLES | {"label": "gain"})


def predict_in_loop(plan, frame, predict_fold):
    folds = plan.cv(frame)
    return np.concatenate(
        [predict_fold(frame.iloc[fit], frame.iloc[score]) for fit, score in folds]
    )


def get_predictions(predictions):
    return pa.table(predictions)["prediction"].to_numpy()


def compute_weights(rows):
    return {"sample_weight": np.asarray(rows["weight"]) * np.abs(np.asarray(rows["gain"]))}


@FRAME_TYPES
def test_target_and_weights_match_plain_loop(plan, frame, convert_frame):
    def predict_fold(fit, score):
        return Ridge().fit(fit[["x"]], fit["rank"], **compute_weights(fit)).predict(score[["x"]])

    # The frozen label is added to the rows that `fit_params` receives.
    train = convert_frame(frame.drop(columns="gain"))
    predictions = plan.predict(Ridge(), train, "x", target="rank", fit_params=compute_weights)
    expected = predict_in_loop(plan, frame, predict_fold)
    assert get_predictions(predictions) == pytest.approx(expected)
    report = foldseal.score("d", predictions, split="folds", plan=plan.name)
    labels = predict_in_loop(plan, frame, lambda _, score: score["gain"])
    metrics = report.audits[0].evidence["models"][0]["metrics"]
    assert metrics["mean_squared_error"] == pytest.approx(((expected - labels) ** 2).mean(), 1e-2)


def test_fit_params_receives_exactly_the_fit_rows(plan, frame):
    received = []
    plan.predict(Ridge(), frame, "x", fit_params=lambda rows: received.append(rows) or {})
    for rows, (fit, _) in zip(received, plan.cv(frame), strict=True):
        pd.testing.assert_frame_equal(rows, frame.iloc[fit])


@pytest.mark.parametrize("name", ["sample_weight", "ridge__sample_weight"])
def test_pipeline_keyword_without_step_goes_to_final_step(plan, frame, name):
    def predict_fold(fit, score):
        model.fit(fit[["x"]], fit["gain"], ridge__sample_weight=fit["weight"])
        return model.predict(score[["x"]])

    model = make_pipeline(StandardScaler(), Ridge(50))
    predictions = plan.predict(model, frame, "x", fit_params=lambda rows: {name: rows["weight"]})
    assert get_predictions(predictions) == pytest.approx(predict_in_loop(plan, frame, predict_fold))


def test_metadata_routing_receives_keywords_unchanged(plan, frame):
    def predict_fold(fit, score):
        return model.fit(fit[["x"]], fit["gain"], **compute_weights(fit)).predict(score[["x"]])

    with sklearn.config_context(enable_metadata_routing=True):
        model = make_pipeline(
            StandardScaler().set_fit_request(sample_weight=True),
            Ridge(50).set_fit_request(sample_weight=False),
        )
        predictions = plan.predict(model, frame, "x", fit_params=compute_weights)
        expected = predict_in_loop(plan, frame, predict_fold)
    assert get_predictions(predictions) == pytest.approx(expected)


def test_fold_does_not_depend_on_target_of_its_score_side(frame):
    plan = create_plan(frame, "d", "purged-k-fold", **TIME_SERIES_ROLES)
    expected = plan.predict(Ridge(), frame, "x", target="rank")
    is_first_fold = (expected["fold"] == "fold-01").to_numpy()
    frame.loc[expected.index[is_first_fold], "rank"] = 1000
    actual = plan.predict(Ridge(), frame, "x", target="rank")
    assert ((actual["prediction"] == expected["prediction"]) == is_first_fold).all()


@pytest.mark.parametrize("value", [np.nan, np.inf, "unknown"])
def test_target_is_not_read_for_rows_that_are_only_scored(plan, frame, value):
    expected = plan.predict(Ridge(), frame, "x", target="rank")
    frame["rank"] = frame["rank"].astype(object)
    frame.loc[expected.index[expected["fold"] == expected["fold"].max()], "rank"] = value
    pd.testing.assert_frame_equal(plan.predict(Ridge(), frame, "x", target="rank"), expected)


@pytest.mark.parametrize(
    "encode",
    [
        lambda flags: flags,
        lambda flags: flags.astype(float),
        lambda flags: flags.astype("Int8").astype("category"),
        lambda flags: flags.map({True: "yes", False: "no"}),
    ],
)
def test_classifier_of_binary_target_predicts_probabilities(plan, frame, encode):
    def predict_fold(fit, score):
        model = LogisticRegression().fit(fit[["x"]], fit["gain"] > 0)
        return model.predict_proba(score[["x"]])[:, 1]

    train = frame.assign(rises=encode(frame["gain"] > 0))
    predictions = plan.predict(LogisticRegression(), train, "x", target="rises")
    assert get_predictions(predictions) == pytest.approx(predict_in_loop(plan, frame, predict_fold))
    assert foldseal.score("d", predictions, split="folds", plan=plan.name, metric="rank_ic")


def test_regressor_of_numeric_target_ranks_binary_label(frame):
    plan = create_plan(frame, "d", "expanding-date-blocks", **TIME_SERIES_ROLES)
    predictions = plan.predict(Ridge(), frame, "x", target="gain")
    report = foldseal.score("d", predictions, split="folds", plan=plan.name)
    assert report.audits[0].evidence["models"][0]["metrics"]["auc"] > 0.7


def test_search_on_target_gets_forward_inner_folds(plan, frame):
    def record_days(model, features, target):
        day_ranges.append((model.last_day, features["number"].min()))
        return 0

    class DayRecorder(Ridge):
        def fit(self, features, target):
            self.last_day = features["number"].max()
            return super().fit(features, target)

    day_ranges, train = [], frame.assign(number=frame["day"].dt.day_of_year)
    search = GridSearchCV(DayRecorder(), {"alpha": [1]}, scoring=record_days, cv=2)
    plan.predict(search, train, ["x", "number"], target="rank")
    assert len(day_ranges) == 2 * plan.cv(frame).get_n_splits()
    assert all(last_fit + 1 < first_score for last_fit, first_score in day_ranges)


def test_target_that_names_the_label_uses_frozen_labels(plan, frame):
    train = frame.drop(columns="gain")
    expected = plan.predict(Ridge(), train, "x")
    pd.testing.assert_frame_equal(plan.predict(Ridge(), train, "x", target="gain"), expected)


@pytest.mark.parametrize(
    ("model", "features", "options", "keyword"),
    [
        (Ridge(), ["x", "rank"], {"target": "rank"}, "features"),
        (Ridge(), ["x", "rank"], {"target": "RANK"}, "features"),
        (Ridge(), ["x", "up"], {"target": "rank"}, "features"),
        (Ridge(), ["x", "day"], {"target": "day"}, "features"),
        (Ridge(), "x", {"target": "absent"}, "target"),
        (Ridge(), "x", {"target": ["rank"]}, "target"),
        (Ridge(), "x", {"target": "firm"}, "target"),
        (Ridge(), "x", {"target": "known"}, "target"),
        (Ridge(), "x", {"target": "sparse"}, "target"),
        (LogisticRegression(), "x", {"target": "rank"}, "target"),
        (LogisticRegression(), "x", {"target": "tercile"}, "target"),
        (Ridge(), "x", {"fit_params": {"sample_weight": [1]}}, "fit_params"),
        (Ridge(), "x", {"fit_params": lambda rows: rows["weight"]}, "fit_params"),
        (Ridge(), "x", {"fit_params": lambda rows: {"init_model": "model.txt"}}, "allow_fitted"),
        (Ridge(), "x", {"fit_params": lambda _: {"a": Ridge().fit([[0]], [0])}}, "allow_fitted"),
    ],
)
def test_invalid_argument_is_usage_error(frame, model, features, options, keyword):
    plan = create_plan(frame, "d", "expanding-date-blocks", **TIME_SERIES_ROLES)
    frame["sparse"] = frame["rank"].where(frame["x"] < 1)
    frame["tercile"] = pd.qcut(frame["gain"], 3, labels=False)
    with pytest.raises(foldseal.UsageError, match=keyword):
        plan.predict(model, frame, features, **options)


@pytest.mark.parametrize("options", [{"target": "cubed"}, {"split": "validation"}])
def test_permutation_test_rejects_unpermuted_labels(options):
    frame = make_grouped_frame().assign(cubed=lambda rows: rows["dose"] ** 3)
    foldseal.freeze(frame[["x", "dose"]], "d", label="dose")
    foldseal.folds("d")
    foldseal.folds("d", policy=make_policy("permutation", "shuffles", replicates=3))
    plan = foldseal.load("d")
    with pytest.raises(foldseal.UsageError, match="permutation"):
        foldseal.load("d", "shuffles").estimate(
            lambda rows: len(
                plan.predict(Ridge(), frame if "split" in options else rows, "x", **options)
            ),
            plan.rows(frame, "train"),
        )
