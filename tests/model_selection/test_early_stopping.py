"""`plan.predict` with `early_stopping`, compared with plain loops over LightGBM and XGBoost."""

import lightgbm
import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn
from lightgbm import LGBMClassifier, LGBMRanker, LGBMRegressor
from sklearn.base import BaseEstimator, RegressorMixin, clone
from sklearn.ensemble import HistGradientBoostingRegressor, VotingRegressor
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from xgboost import XGBClassifier, XGBRanker, XGBRegressor

import foldseal
from support.tables import (
    TIME_SERIES_ROLES,
    create_plan,
    make_grouped_frame,
    make_policy,
    make_time_series_frame,
)

# A deprecated keyword fails the test.
pytestmark = pytest.mark.filterwarnings("error::FutureWarning", "error::DeprecationWarning")

TREES = {"n_estimators": 60, "learning_rate": 0.2, "max_depth": 3, "n_jobs": 1}
XGBOOST = TREES | {"early_stopping_rounds": 3}
LIGHTGBM = XGBOOST | {"verbose": -1, "min_child_samples": 5}
FORWARD_POLICY = make_policy("expanding-date-blocks", blocks=3)
ROLES = TIME_SERIES_ROLES | {"label": "gain"}


class RowRecorder(RegressorMixin, BaseEstimator):
    """Appends the index of the fit, evaluation and score rows of each fit to `calls`."""

    calls: list

    def fit(self, features, labels, eval_set):
        self.rows_ = features.index, eval_set[0][0].index
        return self

    def predict(self, features):
        self.calls.append((*self.rows_, features.index))
        return np.zeros(len(features))


@pytest.fixture
def calls(monkeypatch):
    monkeypatch.setattr(RowRecorder, "calls", [], raising=False)
    return RowRecorder.calls


@pytest.fixture
def frame():
    frame = make_time_series_frame(firms=8).sample(frac=1, random_state=0, ignore_index=True)
    rng = np.random.RandomState(1)
    frame["gain"] = frame["x"] + rng.standard_normal(len(frame))
    frame["grade"] = frame.groupby("day")["gain"].rank().astype(int) // 2
    return frame.assign(x=frame["x"] * 100 + 500, weight=rng.rand(len(frame)) ** 3)


@pytest.fixture
def plan(frame):
    return create_plan(frame, "d", FORWARD_POLICY, **ROLES)


def hold_out_last_days(rows, share):
    days = np.unique(rows["day"])
    first_day = days[-round(len(days) * share)]
    return rows[rows["known"] < first_day], rows[rows["day"] >= first_day]


def assert_matches_loop(plan, frame, predictions, predict_fold):
    expected = [
        predict_fold(*hold_out_last_days(frame.iloc[fit], 0.2), frame.iloc[score][["x"]])
        for fit, score in plan.cv(frame)
    ]
    assert predictions["prediction"].to_numpy() == pytest.approx(np.concatenate(expected), 1e-5)


def get_weights(rows):
    return {"sample_weight": rows["weight"].to_numpy()}


def count_rows_by_day(rows):
    return rows.groupby("day").size().to_numpy()


def fit_lightgbm(model, fit, evaluation, transform=lambda rows: rows[["x"]]):
    model = clone(model).fit(
        transform(fit),
        fit["gain"],
        sample_weight=fit["weight"],
        eval_X=transform(evaluation),
        eval_y=evaluation["gain"],
        eval_sample_weight=[evaluation["weight"]],
    )
    assert model.best_iteration_ < TREES["n_estimators"]
    return model


@pytest.mark.parametrize("convert_frame", [lambda f: f, pl.from_pandas], ids=["pd", "pl"])
def test_weighted_lightgbm_matches_loop(plan, frame, convert_frame):
    model, train = LGBMRegressor(**LIGHTGBM), convert_frame(frame)
    predictions = plan.predict(model, train, "x", fit_params=get_weights, early_stopping=0.2)
    assert_matches_loop(
        plan, frame, predictions, lambda fit, rows, x: fit_lightgbm(model, fit, rows).predict(x)
    )


def test_weighted_xgboost_matches_loop_and_prints_nothing(plan, frame, capfd):
    def predict_fold(fit, evaluation, features):
        keywords = {
            "eval_set": [(evaluation[["x"]], evaluation["gain"])],
            "sample_weight_eval_set": [evaluation["weight"]],
        }
        return model.fit(fit[["x"]], fit["gain"], **get_weights(fit), **keywords).predict(features)

    model = XGBRegressor(**XGBOOST)
    predictions = plan.predict(model, frame, "x", fit_params=get_weights, early_stopping=0.2)
    assert not capfd.readouterr().out
    assert_matches_loop(plan, frame, predictions, predict_fold)


def test_histogram_gradient_boosting_matches_loop(plan, frame):
    def predict_fold(fit, evaluation, features):
        keywords = {
            "X_val": evaluation[["x"]],
            "y_val": evaluation["gain"],
            "sample_weight_val": evaluation["weight"],
        }
        return model.fit(fit[["x"]], fit["gain"], **get_weights(fit), **keywords).predict(features)

    model = HistGradientBoostingRegressor(max_depth=2, learning_rate=0.5, n_iter_no_change=2)
    predictions = plan.predict(model, frame, "x", fit_params=get_weights, early_stopping=0.2)
    assert_matches_loop(plan, frame, predictions, predict_fold)


@pytest.mark.parametrize(
    ("model", "name", "get_queries"),
    [
        (LGBMRanker(**LIGHTGBM), "group", count_rows_by_day),
        (XGBRanker(**XGBOOST), "group", count_rows_by_day),
        (XGBRanker(**XGBOOST), "qid", lambda rows: rows["day"].dt.day_of_year.to_numpy()),
    ],
)
def test_ranker_matches_loop(plan, frame, model, name, get_queries):
    def predict_fold(fit, evaluation, features):
        x, y = evaluation[["x"]], evaluation["grade"]
        is_lightgbm = isinstance(model, LGBMRanker)
        keywords = {"eval_X": x, "eval_y": y} if is_lightgbm else {"eval_set": [(x, y)]}
        keywords |= {name: get_queries(fit), f"eval_{name}": [get_queries(evaluation)]}
        return clone(model).fit(fit[["x"]], fit["grade"], **keywords).predict(features)

    options = {"target": "grade", "fit_params": lambda rows: {name: get_queries(rows)}}
    predictions = plan.predict(model, frame, "x", early_stopping=0.2, **options)
    assert_matches_loop(plan, frame, predictions, predict_fold)


@pytest.mark.parametrize("classes", [[0, 1], [-1, 1], ["no", "yes"], ["no", "Yes"]])
@pytest.mark.parametrize("library", ["lightgbm", "xgboost"])
def test_classifier_is_evaluated_on_encoded_classes(frame, classes, library):
    def predict_fold(fit, evaluation, features):
        x, y = evaluation[["x"]], evaluation["up"]
        if library == "lightgbm":
            weights = {0: 1, 1: 3}
            reference = LGBMClassifier(**LIGHTGBM, class_weight=weights)
            keywords = {"eval_X": x, "eval_y": y, "eval_class_weight": [weights]}
        else:
            reference, keywords = XGBClassifier(**XGBOOST), {"eval_set": [(x, y)]}
        return reference.fit(fit[["x"]], fit["up"], **keywords).predict_proba(features)[:, 1]

    frame["kind"] = np.array(classes)[frame["up"]]
    plan = create_plan(frame.drop(columns="up"), "d", FORWARD_POLICY, **ROLES | {"label": "kind"})
    model = XGBClassifier(**XGBOOST)
    if library == "lightgbm":
        model = LGBMClassifier(**LIGHTGBM, class_weight={classes[0]: 1, classes[1]: 3})
    assert_matches_loop(
        plan, frame, plan.predict(model, frame, "x", early_stopping=0.2), predict_fold
    )


@pytest.mark.parametrize("kind", ["flat", "cached", "nested", "qualified", "routed"])
def test_pipeline_transforms_evaluation_set(plan, frame, kind):
    def predict_fold(fit, evaluation, features):
        scaler = StandardScaler().fit(fit[["x"]])
        model = fit_lightgbm(booster, fit, evaluation, lambda rows: scaler.transform(rows[["x"]]))
        return model.predict(scaler.transform(features))

    booster, scaler = LGBMRegressor(**LIGHTGBM), StandardScaler()
    name = "lgbmregressor__sample_weight" if kind == "qualified" else "sample_weight"
    with sklearn.config_context(enable_metadata_routing=kind == "routed"):
        if kind == "routed":
            scaler.set_fit_request(sample_weight=False)
            booster.set_fit_request(sample_weight=True)
        model = make_pipeline(
            scaler,
            make_pipeline(booster) if kind == "nested" else booster,
            memory="cache" if kind == "cached" else None,
        )
        predictions = plan.predict(
            model, frame, "x", fit_params=lambda rows: {name: rows["weight"]}, early_stopping=0.2
        )
    assert_matches_loop(plan, frame, predictions, predict_fold)


def test_search_and_callback_match_plain_model(plan, frame):
    def add_callback(rows):
        return get_weights(rows) | {"callbacks": [lightgbm.early_stopping(3, verbose=False)]}

    model, options = LGBMRegressor(**LIGHTGBM), {"early_stopping": 0.2, "fit_params": get_weights}
    expected = plan.predict(model, frame, "x", **options)
    search = GridSearchCV(model, {"max_depth": [3]}, cv=2, error_score="raise")
    pd.testing.assert_frame_equal(plan.predict(search, frame, "x", **options), expected)
    model.set_params(early_stopping_rounds=None)
    actual = plan.predict(model, frame, "x", early_stopping=0.2, fit_params=add_callback, n_jobs=2)
    pd.testing.assert_frame_equal(actual, expected)


@pytest.mark.parametrize(
    "policy",
    [
        FORWARD_POLICY,
        make_policy("expanding-date-blocks", blocks=3, gap=4),
        make_policy("purged-k-fold", folds=3, embargo=2),
        make_policy("grouped-forward", blocks=3, folds=2),
    ],
)
def test_evaluation_set_is_purged_within_fit_side(frame, calls, policy):
    plan = create_plan(frame, "d", policy, group="firm", groups="shared", **ROLES)
    plan.predict(RowRecorder(), frame, "x", early_stopping=0.25)
    for (fit, evaluation, score), (fit_side, score_side) in zip(calls, plan.cv(frame), strict=True):
        assert list(score) == list(score_side)
        assert {*fit, *evaluation} < set(fit_side)
        fit, evaluation = frame.loc[fit], frame.loc[evaluation]
        gap = pd.Timedelta(days=policy.get("gap", 0))
        assert fit["known"].max() + gap < evaluation["day"].min()
        if policy["construction"] == "grouped-forward":
            assert set(fit["firm"]).isdisjoint(evaluation["firm"])
        else:
            assert evaluation.equals(hold_out_last_days(frame.loc[fit_side], 0.25)[1])


@pytest.mark.parametrize("policy", ["k-fold", make_policy("bootstrap", replicates=4, unit="group")])
@pytest.mark.parametrize("label", ["dose", "kind"])
def test_evaluation_set_holds_whole_groups(calls, policy, label):
    frame = make_grouped_frame(400)
    plan = create_plan(frame, "d", policy, label=label, group="patient")
    plan.predict(RowRecorder(), frame, "x", early_stopping=0.2)
    for (fit, evaluation, _), (fit_side, _) in zip(calls, plan.cv(frame), strict=True):
        assert sorted([*fit, *evaluation]) == sorted(fit_side)
        fit_groups, evaluation_groups = (set(frame.loc[i, "patient"]) for i in (fit, evaluation))
        assert fit_groups.isdisjoint(evaluation_groups)
        assert len(evaluation_groups) == round(0.2 * len(fit_groups | evaluation_groups))


def test_refit_holds_out_last_times_of_validation(frame, calls):
    foldseal.freeze(frame, "d", **ROLES)
    plan = foldseal.load("d")
    plan.predict(RowRecorder(), frame, "x", early_stopping=0.1, split="test")
    fit, evaluation = hold_out_last_days(plan.rows(frame, ["train", "validation"]), 0.1)
    expected = [set(rows.index) for rows in (fit, evaluation, plan.rows(frame, "test"))]
    assert [list(map(set, call)) for call in calls] == [expected]


def test_inner_folds_of_nested_plan_exclude_evaluation_set(frame, calls):
    level = {"construction": "expanding-date-blocks", "blocks": 3}
    plan = create_plan(frame, "d", make_policy("nested", outer=level, inner=level), **ROLES)
    search = GridSearchCV(RowRecorder(), {}, error_score="raise")
    plan.predict(search, frame, "x", early_stopping=0.2)
    # Each of the two outer folds has two inner fits and a refit.
    assert len(calls) == 6
    for fit, evaluation, score in calls:
        assert set(evaluation).isdisjoint([*fit, *score])
        assert frame.loc[fit, "known"].max() < frame.loc[score, "day"].min()


def test_class_that_only_evaluation_set_has_is_omitted(frame):
    frame["kind"] = np.where(frame["up"], "a", "b")
    frame.loc[frame["day"].dt.day_of_year.between(44, 46), "kind"] = "c"
    plan = create_plan(frame, "d", FORWARD_POLICY, **ROLES | {"label": "kind"})
    predictions = plan.predict(LGBMClassifier(**LIGHTGBM), frame, "x", early_stopping=0.2)
    maxima = predictions.groupby("fold")["prediction_c"].max()
    assert (maxima > 0).tolist() == [False, True]


@pytest.mark.parametrize(
    ("model", "options"),
    [
        (Ridge(), {}),
        (make_pipeline(StandardScaler(), Ridge()), {}),
        (VotingRegressor([("a", LGBMRegressor(**LIGHTGBM))]), {}),
        (GridSearchCV(make_pipeline(StandardScaler(), LGBMRegressor(**LIGHTGBM)), {}), {}),
        (LGBMRegressor(**TREES, verbose=-1), {}),
        (LGBMRegressor(**LIGHTGBM, boosting_type="dart"), {}),
        (make_pipeline(StandardScaler(), XGBRegressor(**TREES)), {}),
        (GridSearchCV(XGBRegressor(**TREES), {}, cv=2), {}),
        (XGBRegressor(**XGBOOST), {"fit_params": lambda rows: {"eval_set": []}}),
        (
            XGBRegressor(**XGBOOST),
            {"fit_params": lambda rows: {"eval_set": []}, "early_stopping": None},
        ),
        (HistGradientBoostingRegressor(early_stopping=False), {}),
        *(
            (XGBRegressor(**XGBOOST), {"early_stopping": share})
            for share in (0, 1, 50, True, "0.1", np.nan, 0.999)
        ),
    ],
)
def test_ineffective_or_invalid_early_stopping_is_usage_error(plan, frame, model, options):
    with pytest.raises(foldseal.UsageError, match="early_stopping"):
        plan.predict(model, frame, "x", **{"early_stopping": 0.2} | options)
