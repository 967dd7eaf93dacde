"""`predictions` scores the last side with and without its flagged rows."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import mean_squared_error, roc_auc_score

import foldseal
from support.running import audit

COPY_COUNT = 30


@pytest.fixture
def sides():
    """A train and a test side. The first `COPY_COUNT` test rows are copies of train rows."""
    generator = np.random.default_rng(0)
    rows = pd.DataFrame(generator.normal(size=(270, 4)), columns=list("abcd"))
    rows["y"] = generator.integers(0, 2, len(rows))
    test = pd.concat([rows[:COPY_COUNT], rows[200:]], ignore_index=True)
    return rows[:200].assign(id=range(200)), test.assign(id=range(200, 300))


def make_predictions(test):
    values = np.random.default_rng(1).random(len(test))
    values[:COPY_COUNT] = test["y"][:COPY_COUNT]
    return pd.DataFrame({"id": test["id"], "prediction": values})


def get_impact(train, test, predictions, **keywords):
    report = foldseal.check(train=train, test=test, label="y", predictions=predictions, **keywords)
    return report.audits[0].evidence["score_impact"]


@pytest.mark.parametrize(
    ("metric", "function"), [(None, roc_auc_score), ("brier_score", mean_squared_error)]
)
def test_predictions_are_matched_by_key(sides, metric, function):
    train, test = sides
    predictions = make_predictions(test)
    y_true, y_pred = test["y"], predictions["prediction"]
    assert get_impact(train, test, predictions[::-1], id="id", metric=metric) == {
        "metric": metric or "auc",
        "all_rows": pytest.approx(function(y_true, y_pred)),
        "unflagged_rows": pytest.approx(function(y_true[COPY_COUNT:], y_pred[COPY_COUNT:])),
        "flagged_row_count": COPY_COUNT,
    }


def test_command_matches_by_position_without_a_key(sides):
    train, test = sides
    predictions = make_predictions(test)
    for name, table in {"train": train, "test": test, "model": predictions}.items():
        table.drop(columns="id").to_csv(f"{name}.csv", index=False)
    arguments = ["--train", "train.csv", "--test", "test.csv", "--predictions", "model.csv"]
    assert audit("check", *arguments, "--label", "y").code == 1
    assert get_impact("train.csv", "test.csv", "model.csv") == pytest.approx(
        get_impact(train, test, predictions, id="id")
    )


def test_numeric_and_text_labels_use_their_default_metrics(sides):
    train, test = sides
    numeric = [side.assign(y=side["y"] + np.sin(99 * side["a"])) for side in sides]
    impact = get_impact(*numeric, test[["id"]].assign(prediction=0), id="id")
    assert impact["metric"] == "mean_squared_error"
    assert impact["all_rows"] == pytest.approx((numeric[1]["y"] ** 2).mean())
    classes = [side.assign(y=np.array(list("pqr"))[side["id"] % 3]) for side in (train, test)]
    impact = get_impact(*classes, test[["id"]].assign(prediction="p"), id="id")
    assert impact["metric"] == "error_rate"
    assert impact["all_rows"] == pytest.approx((classes[1]["y"] != "p").mean())


def test_score_is_null_if_every_row_is_flagged(sides):
    train, test = sides[0], sides[1][:COPY_COUNT]
    impact = get_impact(train, test, make_predictions(test), id="id")
    assert (impact["all_rows"], impact["unflagged_rows"]) == (1, None)


def test_unlabelled_rows_are_not_scored(sides):
    train, test = sides
    predictions = make_predictions(test)
    impact = get_impact(train, test.assign(y=test["y"].mask(test.index < 10)), predictions, id="id")
    assert impact["flagged_row_count"] == COPY_COUNT - 10


@pytest.mark.parametrize(
    "modify",
    [
        lambda table: table[1:],
        lambda table: table[1:].drop(columns="id"),
        lambda table: pd.concat([table, table[:1]]),
        lambda table: table.assign(prediction=np.nan),
        lambda table: table.rename(columns={"prediction": "p"}),
        lambda _: 0.5,
    ],
)
def test_invalid_predictions_are_a_usage_error(sides, modify):
    with pytest.raises(foldseal.UsageError, match="predictions"):
        get_impact(*sides, modify(make_predictions(sides[1])), id="id")


def test_predictions_require_one_labelled_split(sides):
    train, test = sides
    predictions = make_predictions(test)
    for keywords in (
        {"train": train, "test": test},
        {"train": train, "test": test.drop(columns="y"), "label": "y"},
        {"splits": train, "label": "y"},
        {"splits": train.assign(k=train["id"] % 3), "fold": "k", "label": "y"},
    ):
        with pytest.raises(foldseal.UsageError, match="predictions"):
            foldseal.check(**keywords, id="id", predictions=predictions)


def test_arrays_and_row_indices_give_the_same_impact(sides):
    train, test = (side.drop(columns="id") for side in sides)
    predictions = make_predictions(sides[1])["prediction"].to_numpy()
    expected = get_impact(train, test, pd.DataFrame({"prediction": predictions}))
    array_report = foldseal.check(
        train=train.drop(columns="y").to_numpy(),
        test=test.drop(columns="y").to_numpy(),
        train_labels=train["y"].to_numpy(),
        test_labels=test["y"].to_numpy(),
        predictions=predictions,
    )
    index_report = foldseal.check(
        (np.arange(200), np.arange(200, 300)[::-1]),
        pd.concat([train, test], ignore_index=True),
        label="y",
        predictions=predictions[::-1],
    )
    for report in (array_report, index_report):
        assert report.audits[0].evidence["score_impact"] == pytest.approx(expected)
