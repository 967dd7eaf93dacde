"""`plan.predict` with fitted components, raw scores, encoded classes and worker processes."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn.base import BaseEstimator, ClassifierMixin, TransformerMixin
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import RandomForestClassifier, VotingClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.linear_model import (
    LogisticRegression,
    Perceptron,
    Ridge,
    RidgeClassifier,
    SGDClassifier,
)
from sklearn.model_selection import GridSearchCV, cross_val_predict, cross_val_score
from sklearn.multiclass import OneVsRestClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, Normalizer, StandardScaler
from sklearn.svm import SVC, LinearSVC
from sklearn.tree import DecisionTreeClassifier

import foldseal
from support.tables import (
    TIME_SERIES_ROLES,
    create_plan,
    make_grouped_frame,
    make_policy,
    make_time_series_frame,
)

FEATURES = ["a", "b"]
GLOBAL_MODEL = None
CLASSIFIERS = [
    LogisticRegression(),
    GaussianNB(),
    LinearDiscriminantAnalysis(),
    KNeighborsClassifier(),
    DecisionTreeClassifier(max_depth=3, random_state=0),
    RandomForestClassifier(3, random_state=0),
    DummyClassifier(),
    LinearSVC(),
    LinearSVC(penalty="l1", C=1e-6),
    SVC(),
    RidgeClassifier(),
    RidgeClassifier(alpha=1e4),
    Perceptron(random_state=0),
    SGDClassifier(random_state=0),
    OneVsRestClassifier(LinearSVC()),
    make_pipeline(StandardScaler(), LinearSVC()),
    GridSearchCV(RidgeClassifier(), {"alpha": [0.1, 10]}, cv=2),
]


def create_frame(classes, seed=0, threshold=0.0):
    rng = np.random.RandomState(seed)
    frame = pd.DataFrame(rng.standard_normal((rng.randint(100, 140), 2)), columns=FEATURES)
    is_second_class = frame["a"] + rng.standard_normal(len(frame)) > threshold
    return frame.assign(y=np.array(classes)[is_second_class.astype(int)])


def get_metrics(plan, predictions, **options):
    report = foldseal.score("d", predictions, split="folds", plan=plan.name, **options)
    assert report.ok, report
    return report.audits[0].evidence["metrics"]


@pytest.mark.parametrize(
    ("seed", "classes", "roles"),
    [
        (0, [0, 1], {}),
        (1, ["no", "Yes"], {}),
        (2, ["cat", "dog"], {}),
        (3, ["dog", "cat"], {"positive": "cat"}),
        (4, [2, 10], {}),
        (5, [-1, 1], {}),
        (6, [0, 1], {"positive": "0"}),
    ],
)
def test_auc_equals_cross_val_score(seed, classes, roles):
    rng = np.random.RandomState(seed)
    frame = create_frame(classes, seed, rng.uniform(-1, 1))
    document = make_policy("k-fold", folds=int(rng.randint(2, 5)), seed=seed, stratify=True)
    plan = create_plan(frame, "d", document, label="y", **roles)
    for model in CLASSIFIERS:
        expected = cross_val_score(
            model, frame[FEATURES], frame["y"], cv=plan.cv(frame), scoring="roc_auc"
        )
        metrics = get_metrics(plan, plan.predict(model, frame, FEATURES))
        assert metrics["auc"] == pytest.approx(expected.mean(), abs=1e-9), model


def test_auc_equals_cross_val_score_on_timed_folds():
    frame = make_time_series_frame(seed=7)
    plan, model = create_plan(frame, "d", "purged-k-fold", **TIME_SERIES_ROLES), LinearSVC()
    expected = cross_val_score(
        model, frame[["x"]], frame["up"], cv=plan.cv(frame), scoring="roc_auc"
    )
    metrics = get_metrics(plan, plan.predict(model, frame, "x"))
    assert metrics["auc"] == pytest.approx(expected.mean())


def test_raw_scores_within_the_unit_interval_are_not_scored_as_probabilities():
    frame = create_frame([0, 1], threshold=-1)
    plan, model = (
        create_plan(frame, "d", "stratified-k-fold", label="y"),
        RidgeClassifier(alpha=1e4),
    )
    predictions = plan.predict(model, frame, FEATURES)
    expected = cross_val_predict(
        model, frame[FEATURES], frame["y"], cv=plan.cv(frame), method="decision_function"
    )
    assert predictions["prediction"].sort_index().values == pytest.approx(expected)
    assert predictions["prediction"].between(0, 1).all()
    assert get_metrics(plan, predictions)["log_loss"] is None


@pytest.mark.parametrize(
    ("roles", "options"), [({"metric": "error_rate"}, {}), ({}, {"method": "predict"})]
)
def test_predict_returns_classes_for_error_rate_metric(roles, options):
    frame = create_frame(["no", "yes"])
    plan = create_plan(frame, "d", "k-fold", label="y", **roles)
    expected = 1 - cross_val_score(LinearSVC(), frame[FEATURES], frame["y"], cv=plan.cv(frame))
    predictions = plan.predict(LinearSVC(), frame, FEATURES, **options)
    metrics = get_metrics(plan, predictions, metric="error_rate")
    assert metrics["error_rate"] == pytest.approx(expected.mean())


@pytest.mark.parametrize(
    ("label", "method"),
    [("kind", "transform"), ("kind", "predict_proba"), ("kind", "decision_function")],
)
def test_unsupported_prediction_method_is_usage_error(label, method):
    frame = make_grouped_frame()
    with pytest.raises(foldseal.UsageError, match="method"):
        create_plan(frame, "d", "k-fold", label=label).predict(
            LinearSVC(), frame, "x", method=method
        )


class FittedModelWrapper:
    def __init__(self, model):
        self.model = model

    def fit(self, features, labels):
        return self

    def predict(self, features):
        return self.model.predict(features)


def call_model(model, features):
    return model.predict_proba(features)


def append_classifier(transformer):
    return make_pipeline(transformer, LogisticRegression())


@pytest.mark.parametrize(
    "wrap",
    [
        FrozenEstimator,
        FittedModelWrapper,
        lambda fitted: CalibratedClassifierCV(FrozenEstimator(fitted)),
        lambda fitted: VotingClassifier([("frozen", FrozenEstimator(fitted))], voting="soft"),
        lambda fitted: GridSearchCV(
            make_pipeline(GaussianNB()), {"gaussiannb": [FrozenEstimator(fitted)]}
        ),
        lambda fitted: append_classifier(FunctionTransformer(fitted.predict_proba)),
        lambda fitted: append_classifier(
            FunctionTransformer(lambda rows: fitted.predict_proba(rows))
        ),
        lambda fitted: append_classifier(FunctionTransformer(partial(call_model, fitted))),
    ],
)
def test_fitted_component_requires_allow_fitted(wrap):
    frame, other = create_frame([0, 1]), create_frame([0, 1], seed=1)
    plan = create_plan(frame, "d", "k-fold", label="y")
    model = wrap(GaussianNB().fit(other[FEATURES], other["y"]))
    with pytest.raises(foldseal.UsageError, match=r"GaussianNB.*allow_fitted"):
        plan.predict(model, frame, FEATURES)
    assert len(plan.predict(model, frame, FEATURES, allow_fitted=True)) == len(frame)


def test_fitted_global_variable_is_detected(monkeypatch):
    frame = create_frame([0, 1])
    plan = create_plan(frame, "d", "k-fold", label="y")
    monkeypatch.setitem(globals(), "GLOBAL_MODEL", GaussianNB().fit(frame[FEATURES], frame["y"]))
    model = append_classifier(FunctionTransformer(lambda rows: GLOBAL_MODEL.predict_proba(rows)))
    with pytest.raises(foldseal.UsageError, match="allow_fitted"):
        plan.predict(model, frame, FEATURES)


class StatelessTransformer(TransformerMixin, BaseEstimator):
    def __init__(self, lambda_=1.0):
        self.lambda_ = lambda_

    def fit(self, features, labels=None):
        return self

    def transform(self, features):
        return features

    def __sklearn_is_fitted__(self):
        return True


def test_stateless_and_cloneable_components_are_accepted():
    frame = create_frame([0, 1])
    plan = create_plan(frame, "d", "k-fold", label="y")
    stateless = make_pipeline(StatelessTransformer(), Normalizer(), FunctionTransformer(np.tanh))
    expected = plan.predict(model := append_classifier(stateless), frame, FEATURES)
    model.fit(frame[FEATURES], frame["y"])
    pd.testing.assert_frame_equal(plan.predict(model, frame, FEATURES), expected)


class CodesOnlyClassifier(ClassifierMixin, BaseEstimator):
    """Accepts only the classes 0 to n - 1, as XGBoost does."""

    def fit(self, features, labels):
        self.classes_ = np.unique(labels)
        if self.classes_.tolist() != list(range(len(self.classes_))):
            raise ValueError("Invalid classes inferred from unique values of `y`.")
        self.model_ = GaussianNB(var_smoothing=0.1).fit(features, labels)
        return self

    def predict(self, features):
        return self.model_.predict(features)

    def predict_proba(self, features):
        return self.model_.predict_proba(features)


@pytest.mark.parametrize("method", [None, "predict"])
@pytest.mark.parametrize("classes", [["Yes", "no"], [-1, 1], [1, 2, 10], ["b", "a", "c"], [0, 2]])
def test_predict_encodes_labels_for_classifier_requiring_class_codes(classes, method):
    frame = make_grouped_frame()
    frame["y"] = np.array(classes)[(frame["dose"].rank() * len(classes) // 91).astype(int)]
    if classes == [0, 2]:
        # One fit side lacks this class, so its classes are not consecutive.
        frame.loc[7, "y"] = 1
    plan = create_plan(frame, "d", "k-fold", label="y")
    pd.testing.assert_frame_equal(
        plan.predict(make_pipeline(CodesOnlyClassifier()), frame, "x", method=method),
        plan.predict(GaussianNB(var_smoothing=0.1), frame, "x", method=method),
    )


def test_class_names_are_passed_to_model_that_accepts_them():
    frame = make_grouped_frame()
    plan = create_plan(frame, "d", "k-fold", label="kind")
    predictions = plan.predict(DummyClassifier(strategy="constant", constant="b"), frame, "x")
    assert set(predictions["prediction"]) == {"b"}
    with pytest.raises(ValueError, match="float"):
        plan.predict(Ridge(), frame, "x")


def test_workers_receive_the_scikit_learn_configuration():
    frame = create_frame([0, 1])
    plan = create_plan(frame, "d", "k-fold", label="y")
    column_selector = make_column_transformer(("passthrough", ["b"]))
    model = make_pipeline(SimpleImputer(), column_selector, LogisticRegression())
    with sklearn.config_context(transform_output="pandas"):
        expected = plan.predict(model, frame, FEATURES)
        pd.testing.assert_frame_equal(plan.predict(model, frame, FEATURES, n_jobs=2), expected)
