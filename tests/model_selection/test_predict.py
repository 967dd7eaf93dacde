"""Out-of-fold predictions, and permutation tests of them."""

import io
import sys
import time

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn.ensemble import StackingRegressor
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge, SGDRegressor
from sklearn.metrics import mean_squared_error
from sklearn.model_selection import (
    GridSearchCV,
    cross_val_predict,
    cross_val_score,
)
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC

import foldseal
from support.tables import (
    TIME_SERIES_ROLES,
    create_plan,
    make_grouped_frame,
    make_policy,
    make_time_series_frame,
    to_index_sets,
)


class LeastSquaresModel:
    """Least squares through the origin, independent of scikit-learn."""

    def fit(self, x, y):
        self.slope = np.linalg.lstsq(np.asarray(x), y)[0]

    def predict(self, x):
        return np.asarray(x) @ self.slope


@pytest.mark.parametrize(
    "convert_frame", [lambda f: f, pl.from_pandas, pa.table], ids=["pd", "pl", "pa"]
)
def test_time_series_predictions_match_manual_loop(convert_frame):
    frame = make_time_series_frame().sample(frac=1, random_state=0, ignore_index=True)
    plan, expected = create_plan(frame, "d", "expanding-date-blocks", **TIME_SERIES_ROLES), []
    for number, (fit, score) in enumerate(plan.cv(frame), 1):
        model = LogisticRegression().fit(frame[["x"]].iloc[fit], frame["up"].iloc[fit])
        rows = frame.iloc[score]
        probability = model.predict_proba(rows[["x"]])[:, 1]
        expected.append(
            rows[["firm", "day"]].assign(fold=f"fold-{number:02d}", prediction=probability)
        )
    converted = convert_frame(frame.drop(columns="up"))
    predictions = plan.predict(LogisticRegression(), converted, ["x"])
    assert type(predictions) is type(converted)
    actual = pa.table(predictions).to_pandas().reset_index(drop=True)
    pd.testing.assert_frame_equal(actual, pd.concat(expected, ignore_index=True))


def test_model_is_cloned_for_any_n_jobs():
    frame = make_grouped_frame()
    plan = create_plan(frame, "d", "k-fold", label="dose")
    model = SGDRegressor(warm_start=True, random_state=0).fit(frame[["x"]], -frame["dose"])
    original_coefficients = model.coef_.copy()
    expected = cross_val_predict(model, frame[["x"]], frame["dose"], cv=plan.cv(frame))
    for n_jobs in (None, 2):
        predictions = plan.predict(model, frame, "x", n_jobs=n_jobs)
        assert list(predictions) == ["row", "fold", "prediction"]
        assert predictions["row"].tolist() == predictions.index.tolist()
        assert predictions["prediction"].sort_index().values == pytest.approx(expected)
    assert model.coef_ == original_coefficients


@pytest.mark.parametrize(
    ("classes", "positive"), [(["no", "yes"], 1), (["Yes", "no"], 0), ([-1, 1], 1)]
)
def test_binary_prediction_is_positive_class_probability(classes, positive):
    frame = make_grouped_frame()
    frame["y"] = np.array(classes)[(frame["dose"] > 0).astype(int)]
    predictions = create_plan(frame, "d", "k-fold", label="y").predict(GaussianNB(), frame, ["x"])
    assert predictions["prediction"].corr(frame["y"] == classes[positive]) > 0.5


def test_class_absent_from_fit_side_has_zero_probability():
    frame = make_grouped_frame()
    frame.loc[7, "kind"] = "B"
    plan = create_plan(frame, "d", "k-fold", label="kind")
    predictions = plan.predict(GaussianNB(var_smoothing=0.1), frame, ["x"])
    probabilities = predictions[[f"prediction_{name}" for name in "Babc"]]
    assert probabilities.sum(axis=1).values == pytest.approx(1)
    is_affected_fold = predictions["fold"] == predictions["fold"][7]
    assert (probabilities["prediction_B"] == 0).equals(is_affected_fold)
    assert ("prediction_" + predictions["prediction"]).tolist() == probabilities.idxmax(
        axis=1
    ).tolist()
    assert set(plan.predict(LinearSVC(), frame, ["x"])["prediction"]) <= set("Babc")


def test_regressor_predicts_integer_labels_as_numbers():
    frame = make_grouped_frame().assign(count=lambda rows: (rows["dose"].abs() // 1).astype(int))
    plan = create_plan(frame, "d", "k-fold", label="count")
    expected = cross_val_predict(Ridge(), frame[["x"]], frame["count"], cv=plan.cv(frame))
    actual = plan.predict(Ridge(), frame, ["x"])["prediction"].sort_index()
    assert actual.values == pytest.approx(expected)


@pytest.mark.parametrize("name", ["nested", "bootstrapped-nested"])
@pytest.mark.parametrize("wrap", [lambda s: s, lambda s: make_pipeline(StandardScaler(), s)])
def test_grid_search_receives_inner_splitter(name, wrap):
    frame = make_grouped_frame()
    inner = make_policy("k-fold", folds=2)
    outer = {"construction": "k-fold", "folds": 2, "bootstrap_fit": name != "nested"}
    document = make_policy(
        "nested", outer=outer, inner={"construction": inner["construction"], "folds": 2}
    )
    plan, scored_labels = create_plan(frame, "d", document, label="dose"), []

    def record_labels(model, x, y):
        scored_labels.append(list(y))
        return 0

    plan.predict(wrap(GridSearchCV(Ridge(), {"alpha": [1]}, scoring=record_labels)), frame, ["x"])
    labels = frame["dose"].values
    assert scored_labels == [
        list(labels[fit][score]) for fit, _, cv in plan.nested(frame) for _, score in cv
    ]


@pytest.mark.parametrize(
    ("model", "features"),
    [
        (Ridge(), ["x", "up"]),
        (Ridge(), ["x", "known"]),
        (Ridge(), ["z"]),
        (Ridge(), []),
        (Ridge(), np.zeros((3, 2))),
        (Ridge(), [pl.col("x")]),
        (Ridge, ["x"]),
        (StandardScaler(), ["x"]),
    ],
)
def test_invalid_predict_argument_is_usage_error(model, features, usage_error_snapshot):
    frame = make_time_series_frame(2, 40)
    plan = create_plan(frame, "d", "expanding-date-blocks", **TIME_SERIES_ROLES)
    with usage_error_snapshot():
        plan.predict(model, frame, features)


def test_dropped_rows_are_not_predicted():
    frame = make_grouped_frame()
    plan, kept = create_plan(frame, "d", "k-fold", label="dose"), frame[frame["x"] < 1]
    assert sorted(plan.predict(LeastSquaresModel(), kept, ["x"], missing="drop")["row"]) == list(
        kept.index
    )


def test_progress_is_shown_on_terminal(monkeypatch):
    class FakeTerminal(io.StringIO):
        def isatty(self):
            return True

    class BlockingModel(LeastSquaresModel):
        def fit(self, x, y):
            for _ in range(1000):
                if "k-fold" in terminal.getvalue():
                    break
                time.sleep(0.01)
            super().fit(x, y)

    frame = make_grouped_frame()
    plan = create_plan(frame, "d", "k-fold", label="dose")
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys, "stderr", terminal := FakeTerminal())
    plan.predict(BlockingModel(), frame, ["x"])
    assert "k-fold" in terminal.getvalue()


def create_fold_and_permutation_plans(frame, replicates):
    folds = create_plan(frame, "d", make_policy("k-fold", "folds", folds=2), label="y")
    assert foldseal.folds("d", policy=make_policy("permutation", "shuffles", replicates=replicates))
    return folds, foldseal.load("d", "shuffles")


def test_permuted_labels_propagate_to_other_plan(usage_error_snapshot):
    frame = make_grouped_frame().rename(columns={"dose": "y"})
    folds, permutations = create_fold_and_permutation_plans(frame, 19)
    pairs = list(folds.cv(frame))

    def compute_errors(rows):
        x, y = rows[["x"]], rows["y"]
        expected = cross_val_predict(LinearRegression(), x, y, cv=pairs)
        actual = folds.predict(LinearRegression(), x, ["x"])["prediction"].sort_index()
        assert actual.values == pytest.approx(expected)
        scores = cross_val_score(LinearRegression(), x.values, y.values, cv=folds.cv(rows))
        return [mean_squared_error(y, actual), -scores.mean()]

    assert permutations.estimate(compute_errors, frame[["x"]]).p_value("less").tolist() == [
        0.05,
        0.05,
    ]
    with usage_error_snapshot():
        permutations.estimate(
            lambda rows: len(folds.predict(LeastSquaresModel(), frame, ["x"])), frame
        )
    with usage_error_snapshot():
        folds.cv(frame.assign(y=frame["y"].values[::-1]))


def test_null_p_values_are_uniform():
    rng = np.random.RandomState(0)
    noise = [f"x{number}" for number in range(200)]
    frame = pd.DataFrame(rng.standard_normal((50, 201)), columns=[*noise, "y"])
    folds, permutations = create_fold_and_permutation_plans(frame, 39)

    def compute_feature_errors(rows):
        x, y, errors = rows[noise].values, rows[["y"]].values, 0
        for fit, score in folds.cv(rows).split(x, y):
            slopes = (x[fit] * y[fit]).sum(axis=0) / (x[fit] ** 2).sum(axis=0)
            errors += ((y[score] - slopes * x[score]) ** 2).sum(axis=0)
        return errors

    p_values = permutations.estimate(compute_feature_errors, frame).p_value("less")
    rejection_rates = [(p_values <= level).mean() for level in (0.1, 0.25, 0.5, 0.75)]
    assert rejection_rates == pytest.approx([0.1, 0.25, 0.5, 0.75], abs=0.09)


def test_replicate_without_out_of_bag_rows_adds_no_predictions():
    frame = make_grouped_frame(3)
    plan = create_plan(frame, "d", make_policy("bootstrap", replicates=20), label="dose")
    row_counts = [len(score) for _, score in plan.cv(frame)]
    assert 0 in row_counts
    assert len(plan.predict(LeastSquaresModel(), frame, ["x"])) == sum(row_counts)


def test_plan_without_any_out_of_bag_row_is_usage_error():
    frame = make_grouped_frame(2)
    policy = make_policy("bootstrap", replicates=1, seed=0)
    plan = create_plan(frame, "d", policy, label="dose")
    with pytest.raises(foldseal.UsageError, match="replicates"):
        plan.predict(LeastSquaresModel(), frame, ["x"])
    with pytest.raises(foldseal.UsageError, match="replicates"):
        foldseal.score("d", frame.assign(prediction=0), split="folds")


@pytest.mark.parametrize("stratify", [True, False])
def test_stratified_folds_are_reassigned_for_permuted_labels(stratify):
    frame = pd.DataFrame({"x": np.arange(60.0), "y": [0, 1, 1] * 20})
    folds = create_plan(frame, "d", make_policy("k-fold", "folds", stratify=stratify), label="y")
    foldseal.folds("d", policy=make_policy("permutation", "shuffles", replicates=5))
    original_cv = folds.cv(frame)
    original_folds = to_index_sets(original_cv)

    def check_folds(rows):
        x, y = rows[["x"]].values, rows["y"].values
        assignments = [list(cv.split(x, y)) for cv in (original_cv, folds.cv(rows))]
        if stratify:
            return [y[score].sum() == 8 for pairs in assignments for _, score in pairs]
        return [to_index_sets(pairs) == original_folds for pairs in assignments]

    assert foldseal.load("d", "shuffles").estimate(check_folds, frame).replicates.all()
    assert to_index_sets(original_cv) == original_folds


def test_stacking_regressor_predicts_all_rows_of_nested_plan():
    frame = make_time_series_frame()
    plan = create_plan(frame, "d", "nested-forward", **TIME_SERIES_ROLES)
    predictions = plan.predict(StackingRegressor([("ridge", Ridge())]), frame, ["x"])
    assert len(predictions) == sum(len(score) for _, score in plan.cv(frame))
