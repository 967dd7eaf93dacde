"""Inner cross-validation in `plan.predict` respects times, groups and duplicate rows."""

import numpy as np
import pandas as pd
import pytest
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor
from sklearn.ensemble import (
    BaggingClassifier,
    StackingClassifier,
    StackingRegressor,
    VotingClassifier,
)
from sklearn.feature_selection import RFECV, SequentialFeatureSelector
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LassoCV, LogisticRegression, LogisticRegressionCV, Ridge, RidgeCV
from sklearn.model_selection import GridSearchCV, KFold, TunedThresholdClassifierCV, check_cv
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, TargetEncoder

import foldseal
from foldseal.model_selection.inner_cv import InnerSplitter
from support.tables import (
    TIME_SERIES_ROLES,
    create_plan,
    make_grouped_frame,
    make_policy,
    make_time_series_frame,
)

FEATURES = ["index", "x"]
# The frame's row indices on the fit and score side of each inner fold.
recorded_folds = []


@pytest.fixture(autouse=True)
def clear_recorded_folds():
    recorded_folds.clear()


class FoldRecorder(ClassifierMixin, BaseEstimator):
    """Records the folds of its own `cv`. The first feature is the row index."""

    def __init__(self, cv=None):
        self.cv = cv

    def fit(self, features, labels):
        rows, self.classes_ = np.asarray(features)[:, 0].astype(int), np.unique(labels)
        folds = check_cv(self.cv).split(features, labels)
        recorded_folds.extend((rows[fit], rows[score]) for fit, score in folds)
        return self

    def predict(self, features):
        return self.classes_[np.zeros(len(features), int)]

    def predict_proba(self, features):
        return np.full((len(features), len(self.classes_)), 1 / len(self.classes_))


def create_timed_case(document, **roles):
    frame = (
        make_time_series_frame(6, 120)
        .sample(frac=1, random_state=0, ignore_index=True)
        .reset_index()
    )
    return frame, create_plan(frame, "d", document, **TIME_SERIES_ROLES, **roles)


def assert_purged(frame, is_forward):
    assert recorded_folds
    start, end = frame["day"].values, frame["known"].values
    for fit, score in recorded_folds:
        is_before, is_after = end[fit] < start[score].min(), start[fit] > end[score].max()
        assert (is_before if is_forward else is_before | is_after).all()


def assert_disjoint(values):
    assert recorded_folds
    assert all(set(values[fit]).isdisjoint(values[score]) for fit, score in recorded_folds)


WRAPPERS = {
    "bare": lambda model: model,
    "pipeline": lambda model: make_pipeline(FunctionTransformer(np.asarray), model),
    "voting": lambda model: VotingClassifier([("model", model)], voting="soft"),
    "search": lambda model: GridSearchCV(model, {}, cv=2, error_score="raise"),
    "grid cv": lambda model: GridSearchCV(model, {"cv": [2, 3]}, cv=2, error_score="raise"),
    "grid value": lambda model: GridSearchCV(
        make_pipeline(Ridge()), {"ridge": [model]}, cv=2, scoring="accuracy", error_score="raise"
    ),
    "explicit search": lambda model: GridSearchCV(model, {}, cv=KFold(3), error_score="raise"),
    "stacking": lambda model: StackingClassifier([("model", model)], cv=3),
    "calibration": lambda model: CalibratedClassifierCV(model, cv=2),
}


@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_inner_folds_of_a_forward_plan_fit_on_earlier_rows(wrapper):
    frame, plan = create_timed_case(make_policy("expanding-date-blocks", blocks=3))
    plan.predict(WRAPPERS[wrapper](FoldRecorder()), frame, FEATURES)
    assert_purged(frame, is_forward=True)


@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_inner_folds_are_group_disjoint(wrapper):
    # Equal groups and sorted labels give every inner fit side the same `y`.
    frame = pd.DataFrame({"x": np.arange(96) / 7, "y": np.arange(96) // 48}).reset_index()
    frame["site"] = frame["index"] % 24
    plan = create_plan(frame, "d", make_policy("k-fold", folds=2), label="y", group="site")
    model = WRAPPERS[wrapper](FoldRecorder(3))
    if wrapper == "explicit search":
        model.set_params(cv=KFold(3, shuffle=True, random_state=0))
    plan.predict(model, frame, FEATURES)
    assert_disjoint(frame["site"].values)


def test_inner_folds_are_group_disjoint_and_forward():
    document = make_policy("grouped-forward", blocks=2, folds=2)
    frame, plan = create_timed_case(document, group="firm", groups="shared")
    plan.predict(FoldRecorder(), frame, FEATURES)
    assert_purged(frame, is_forward=True)
    assert_disjoint(frame["firm"].values)


def test_inner_folds_of_a_purged_plan_keep_fold_count():
    frame, plan = create_timed_case(make_policy("purged-k-fold", folds=3))
    plan.predict(FoldRecorder(4), frame, FEATURES)
    assert len(recorded_folds) == 3 * 4
    assert_purged(frame, is_forward=False)


def test_estimator_nested_in_search_receives_purged_inner_folds():
    blocks = {"construction": "expanding-date-blocks", "blocks": 2}
    frame, plan = create_timed_case(make_policy("nested", outer=blocks, inner=blocks))
    plan.predict(WRAPPERS["search"](FoldRecorder()), frame, FEATURES)
    assert_purged(frame, is_forward=True)


def test_repeated_bootstrap_rows_do_not_span_inner_fold_sides():
    frame = make_grouped_frame().reset_index()
    plan = create_plan(frame, "d", make_policy("bootstrap", replicates=3), label="kind")
    plan.predict(FoldRecorder(), frame, FEATURES)
    assert_disjoint(frame["index"].values)


@pytest.mark.parametrize(
    "model",
    [
        LogisticRegressionCV(alphas=2, cv=2, scoring="roc_auc"),
        CalibratedClassifierCV(LogisticRegression(), cv=2, ensemble=False),
        TunedThresholdClassifierCV(LogisticRegression(), cv=2),
        StackingClassifier([("model", LogisticRegression())], cv=2),
        StackingRegressor([("model", RidgeCV(store_cv_results=True))], cv=2),
        TransformedTargetRegressor(LassoCV(), func=np.negative, inverse_func=np.negative),
        RFECV(LogisticRegression(), cv=2),
        make_pipeline(SequentialFeatureSelector(Ridge(), cv=2), Ridge()),
        make_pipeline(TargetEncoder(), Ridge()),
    ],
    ids=lambda model: type(model).__name__,
)
def test_scikit_learn_estimators_use_purged_folds(model, monkeypatch):
    frame, plan = create_timed_case(make_policy("expanding-date-blocks", blocks=2))
    original_split, parameters = InnerSplitter.split, repr(model)
    ((rows, _),) = plan.cv(frame)

    def record_split(self, features, labels=None, groups=None):
        folds = list(original_split(self, features, labels))
        if len(labels) == len(rows):
            recorded_folds.extend((rows[fit], rows[score]) for fit, score in folds)
        return iter(folds)

    monkeypatch.setattr(InnerSplitter, "split", record_split)
    method = "predict" if isinstance(model, TunedThresholdClassifierCV) else None
    plan.predict(model, frame.assign(z=frame["x"].round()), ["x", "z"], method=method)
    assert_purged(frame, is_forward=False)
    assert repr(model) == parameters


def test_explicit_inner_splitter_is_not_replaced():
    frame, plan = create_timed_case(make_policy("expanding-date-blocks", blocks=2))
    plan.predict(FoldRecorder(KFold(2)), frame, FEATURES)
    ((rows, _),) = plan.cv(frame)
    assert np.concatenate([score for _, score in recorded_folds]).tolist() == rows.tolist()


def test_explicit_splitter_reading_columns_requires_explicit_inner_splitter():
    class ColumnSplitter:
        def get_n_splits(self, *arguments, **keywords):
            return 1

        def split(self, features, *arguments, **keywords):
            yield np.flatnonzero(features["x"] < 0), np.flatnonzero(features["x"] >= 0)

    frame, plan = create_timed_case(make_policy("expanding-date-blocks", blocks=2))
    search = GridSearchCV(FoldRecorder(KFold(2)), {}, cv=ColumnSplitter(), error_score="raise")
    assert len(plan.predict(search, frame, FEATURES))
    with pytest.raises(foldseal.UsageError, match="FoldRecorder"):
        plan.predict(search.set_params(estimator__cv=2), frame, FEATURES)


def test_inner_cv_estimator_inside_bagging_is_usage_error():
    frame, plan = create_timed_case("expanding-date-blocks")
    with pytest.raises(foldseal.UsageError, match="FoldRecorder"):
        plan.predict(BaggingClassifier(FoldRecorder(), random_state=0), frame, FEATURES)


def test_fit_side_too_small_for_inner_folds_is_rejected():
    frame, plan = create_timed_case(
        make_policy("rolling-date-windows", fit_dates=3, score_dates=60)
    )
    with pytest.raises(foldseal.UsageError, match="cv=None"):
        plan.predict(FoldRecorder(), frame, FEATURES)


def test_search_inside_frozen_estimator_keeps_cv_parameter():
    frame, plan = create_timed_case("expanding-date-blocks")
    other = make_time_series_frame(seed=1)
    search = GridSearchCV(LogisticRegression(), {"tol": [1e-3]}).fit(other[["x"]], other["up"])
    model = CalibratedClassifierCV(FrozenEstimator(search))
    plan.predict(model, frame, "x", allow_fitted=True)
    assert search.cv is None
