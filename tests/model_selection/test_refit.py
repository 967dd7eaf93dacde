"""`plan.predict` for validation and test, compared with a plain refit."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV, KFold

import foldseal
from support.tables import (
    TIME_SERIES_ROLES,
    make_grouped_frame,
    make_policy,
    make_time_series_frame,
)


@pytest.fixture
def frame():
    return make_time_series_frame().sample(frac=1, random_state=0, ignore_index=True)


@pytest.fixture
def plan(frame):
    foldseal.freeze(frame, "d", test_labels="labels.csv", **TIME_SERIES_ROLES)
    return foldseal.load("d")


def capture_fit_rows(plan, frame, **options):
    received = []
    plan.predict(
        Ridge(), frame, "x", fit_params=lambda rows: received.append(rows) or {}, **options
    )
    (rows,) = received
    return rows


@pytest.mark.parametrize(
    "convert_frame", [lambda f: f, pl.from_pandas, pa.table], ids=["pd", "pl", "pa"]
)
@pytest.mark.parametrize(
    ("split", "fit_splits"), [("validation", ["train"]), ("test", ["train", "validation"])]
)
def test_predictions_match_plain_refit(plan, frame, convert_frame, split, fit_splits):
    fit, score = plan.rows(frame, fit_splits), plan.rows(frame, split)
    model = LogisticRegression().fit(fit[["x"]], fit["up"])
    expected = score[["firm", "day"]].assign(prediction=model.predict_proba(score[["x"]])[:, 1])
    predictions = plan.predict(LogisticRegression(), convert_frame(frame), "x", split=split)
    actual = pa.table(predictions).to_pandas()
    pd.testing.assert_frame_equal(actual.reset_index(drop=True), expected.reset_index(drop=True))
    labels = {"test_labels": "labels.csv"} if split == "test" else {}
    assert foldseal.score("d", predictions, split=split, **labels)


@pytest.mark.parametrize("convert_frame", [lambda f: f, pl.from_pandas], ids=["pd", "pl"])
def test_position_keys_match_plain_refit(convert_frame):
    frame = make_grouped_frame()[["x", "dose"]]
    foldseal.freeze(frame, "d", label="dose", test_labels="labels.csv")
    plan = foldseal.load("d")
    fit, score = plan.rows(frame, ["train", "validation"]), plan.rows(frame, "test")
    predictions = plan.predict(Ridge(), convert_frame(frame), "x", split="test")
    assert list(predictions["row"]) == list(score.index)
    expected = Ridge().fit(fit[["x"]], fit["dose"]).predict(score[["x"]])
    assert list(predictions["prediction"]) == pytest.approx(expected)


@pytest.mark.parametrize("split", ["validation", "test"])
@pytest.mark.parametrize("gap", [0, 5])
def test_fit_rows_are_purged(frame, plan, split, gap):
    assert foldseal.folds("d", policy=make_policy("expanding-date-blocks", blocks=3, gap=gap))
    first_day = plan.rows(frame, split)["day"].min()
    earlier = plan.rows(frame, ["train", "validation"]).query("day < @first_day")
    boundary = [*np.unique(earlier["day"]), first_day][-1 - gap]
    rows = capture_fit_rows(foldseal.load("d", "plan"), frame, split=split)
    assert set(rows.index) == set(earlier.index[earlier["known"] < boundary])
    assert len(rows) < (frame["day"] < first_day).sum()
    assert rows["day"].is_monotonic_increasing


def test_values_of_test_rows_are_never_read(plan, frame):
    class Unreadable:
        def __str__(self):
            raise AssertionError("A value of a test row was read.")

        __repr__ = __float__ = __int__ = __bool__ = __str__

    frame["rank"] = frame["up"] + frame["x"]
    options = {"split": "test", "target": "rank"}
    expected = plan.predict(Ridge(), frame, "x", **options)
    hidden = frame.astype(dict.fromkeys(["up", "rank", "known"], object))
    hidden.loc[plan.rows(frame, "test").index, ["up", "rank", "known"]] = Unreadable()
    for table in (hidden, frame.drop(columns=["up", "known"])):
        pd.testing.assert_frame_equal(plan.predict(Ridge(), table, "x", **options), expected)


@pytest.mark.parametrize("split", ["train", "validation"])
def test_changed_fit_label_is_rejected(plan, frame, split):
    frame.loc[plan.rows(frame, split).index[0], "up"] ^= 1
    with pytest.raises(foldseal.UsageError, match="'up'"):
        plan.predict(Ridge(), frame, "x", split="test")


@pytest.mark.parametrize("split", ["train", "validation", "test"])
def test_missing_rows_require_drop(plan, frame, split):
    subset = frame.drop(plan.rows(frame, split).index[:3])
    with pytest.raises(foldseal.UsageError, match="missing"):
        plan.predict(Ridge(), subset, "x", split="test")
    predictions = plan.predict(Ridge(), subset, "x", split="test", missing="drop")
    fit = plan.rows(subset, ["train", "validation"], missing="drop")
    score = plan.rows(subset, "test", missing="drop")
    expected = Ridge().fit(fit[["x"]], fit["up"]).predict(score[["x"]])
    assert predictions["prediction"].to_numpy() == pytest.approx(expected)


@pytest.mark.parametrize("split", ["train", "validation", None, ["test"]])
def test_unknown_or_absent_split_is_rejected(frame, split):
    foldseal.freeze(frame, "d", validation_size=0, **TIME_SERIES_ROLES)
    plan = foldseal.load("d")
    assert len(capture_fit_rows(plan, frame, split="test")) == len(plan.rows(frame, "train"))
    with pytest.raises(foldseal.UsageError, match="split"):
        plan.predict(Ridge(), frame, "x", split=split)


@pytest.mark.parametrize("is_nested", [False, True])
def test_search_in_refit_gets_purged_forward_folds(plan, frame, is_nested):
    class RowRecorder(Ridge):
        def fit(self, features, labels):
            self.rows = frame.loc[features.index]
            return super().fit(features, labels)

    def check_fold(model, features, labels):
        outcomes.append(model.rows["known"].max() < frame.loc[features.index, "day"].min())
        return 0

    if is_nested:
        inner = {"construction": "expanding-date-blocks", "blocks": 4}
        assert foldseal.folds("d", policy=make_policy("nested", outer=inner, inner=inner))
        plan = foldseal.load("d", "plan")
    outcomes, cv = [], KFold(2) if is_nested else 3
    search = GridSearchCV(RowRecorder(), {"alpha": [1]}, scoring=check_fold, cv=cv)
    plan.predict(search, frame, "x", split="test")
    assert outcomes == [True] * 3


def test_course_directory_predicts_test(directory):
    keys = pd.read_csv(directory / "project-manifest-v1.csv")
    frame = keys[["order_book_id", "prediction_date"]].assign(x=np.arange(len(keys)) % 7)
    predictions = foldseal.load(directory).predict(Ridge(), frame, "x", split="test")
    assert list(predictions.index) == list(keys.index[keys["split"] == "test"])
