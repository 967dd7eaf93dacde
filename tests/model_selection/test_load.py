"""`foldseal.load` verifies a plan, and supplies its folds to pandas and scikit-learn."""

import json
import pickle
from pathlib import Path

import pandas as pd
import pytest
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.neighbors import KNeighborsClassifier

import foldseal
from foldseal import limits
from foldseal.splitters import time_series
from support.directories import FOLDS, MANIFEST, edit_bytes, make_panel_rows
from support.running import audit, run
from support.tables import (
    TIME_SERIES_FLAGS,
    TIME_SERIES_ROLES,
    create_plan,
    make_grouped_frame,
    make_time_series_frame,
    to_index_sets,
)

FROZEN_DIRECTORY = Path("frozen")


@pytest.fixture
def frame():
    return make_time_series_frame().sample(frac=1, random_state=0)


@pytest.fixture
def plan(frame):
    foldseal.freeze(frame, FROZEN_DIRECTORY, **TIME_SERIES_ROLES)
    foldseal.folds(FROZEN_DIRECTORY)
    return foldseal.load(FROZEN_DIRECTORY)


def test_format_1_folds_match_stored_keys(directory):
    foldseal.folds(directory)
    plan = foldseal.load(directory)
    train = plan.rows(pd.DataFrame(make_panel_rows()).sample(frac=1, random_state=0), "train")
    keys = train[["order_book_id", "prediction_date"]].values
    stored = json.loads((directory / FOLDS).read_bytes())["folds"]
    assert [(keys[fit].tolist(), keys[score].tolist()) for fit, score in plan.cv(train)] == [
        (fold["fit_keys"], fold["score_keys"]) for fold in stored
    ]


def test_splitter_works_in_parallel_grid_search(plan, frame):
    train = plan.rows(frame, "train")
    cv = pickle.loads(pickle.dumps(plan.cv(train)))
    search = GridSearchCV(KNeighborsClassifier(), {"n_neighbors": [1, 15]}, cv=cv, n_jobs=2)
    assert search.fit(train[["x"]], train["up"]).best_params_ == {"n_neighbors": 15}
    assert foldseal.check(cv, train, id="firm", time="day", label_time="known").ok


@pytest.mark.parametrize(
    "transform",
    [
        lambda frame: frame.set_index(["day", "firm"]),
        lambda frame: frame.assign(day=frame["day"].dt.strftime("%Y/%m/%d")),
        lambda frame: frame.assign(day=frame["day"].dt.strftime("%Y%m%d").astype(int)),
        lambda frame: frame.assign(day=frame["day"].dt.date),
        lambda frame: frame.assign(day=frame["day"].dt.to_period("D")),
        lambda frame: frame.assign(day=frame["day"].dt.tz_localize("Asia/Shanghai")),
        lambda frame: frame.astype({"day": "datetime64[s]", "firm": "category", "up": bool}),
        lambda frame: frame.convert_dtypes(dtype_backend="pyarrow"),
    ],
)
def test_rows_match_by_key_and_preserve_order(plan, frame, transform):
    expected = plan.rows(frame, "validation")
    assert expected.index.equals(frame.index[frame.index.isin(expected.index)])
    assert plan.rows(transform(frame), "validation")["x"].tolist() == expected["x"].tolist()


def test_rows_of_test_split_omit_label(plan, frame):
    assert list(plan.rows(frame, "test")) == ["firm", "day", "known", "x"]


@pytest.mark.parametrize(
    "transform",
    [
        lambda train: train[1:],
        lambda train: pd.concat([train, train[:1]]),
        lambda train: train.assign(up=0),
        lambda train: train.astype({"firm": int}),
        lambda train: train.drop(columns="day"),
    ],
)
def test_frame_that_differs_from_frozen_data_is_rejected(
    plan, frame, transform, usage_error_snapshot
):
    transformed = transform(plan.rows(frame, "train"))
    with usage_error_snapshot():
        plan.rows(transformed, "train")
    with usage_error_snapshot():
        plan.cv(transformed)


def test_frame_above_column_limit_is_usage_error(plan, frame, monkeypatch):
    monkeypatch.setattr(limits, "MAX_COLUMNS", 4)
    with pytest.raises(foldseal.UsageError, match=r"\b4\b"):
        plan.rows(frame, "train")


def test_cv_rejects_rows_outside_train(plan, frame, usage_error_snapshot):
    with usage_error_snapshot():
        plan.cv(frame)
    train = plan.rows(frame, "train")
    for other in (frame, train.sort_index()):
        with pytest.raises(foldseal.UsageError):
            plan.cv(train).split(other)


def test_large_k_fold_matches_sklearn():
    frame = pd.DataFrame({"x": range(60_000)})
    expected = KFold(5, shuffle=True, random_state=0).split(frame)
    assert to_index_sets(create_plan(frame, FROZEN_DIRECTORY, "k-fold").cv(frame)) == to_index_sets(
        expected
    )


def test_pandas_index_supplies_position_keys(usage_error_snapshot):
    frame = make_grouped_frame()
    plan = create_plan(frame, FROZEN_DIRECTORY, "k-fold", label="dose")
    shuffled = frame.sample(frac=1, random_state=0)
    index_pairs = [(shuffled.index[fit], shuffled.index[score]) for fit, score in plan.cv(shuffled)]
    assert to_index_sets(index_pairs) == to_index_sets(plan.cv(frame))
    with usage_error_snapshot():
        plan.cv(shuffled.reset_index(drop=True))


def test_split_digest_is_verified_during_iteration(plan, frame, monkeypatch, usage_error_snapshot):
    cv, original_splitter = plan.cv(plan.rows(frame, "train")), time_series.iter_expanding_splits
    monkeypatch.setattr(
        time_series, "iter_expanding_splits", lambda rows, n, _: original_splitter(rows, n, 1)
    )
    with usage_error_snapshot():
        next(cv.split())


def test_load_verifies_pins_of_other_plans(plan):
    foldseal.folds(FROZEN_DIRECTORY, policy="purged-k-fold")
    with pytest.raises(foldseal.AuditError, match="hash-mismatch"):
        foldseal.load(FROZEN_DIRECTORY, plan_pins={"purged-k-fold": (None, "0" * 64)})


def test_load_rejects_edited_manifest(plan):
    edit_bytes(FROZEN_DIRECTORY / MANIFEST, lambda text: text + b"\n")
    with pytest.raises(foldseal.AuditError) as raised:
        foldseal.load(FROZEN_DIRECTORY)
    assert raised.value.report.findings[0].rule == "hash-mismatch"


def test_unbuilt_or_unknown_plan_is_rejected(frame, usage_error_snapshot):
    foldseal.freeze(frame, FROZEN_DIRECTORY, **TIME_SERIES_ROLES)
    plan = foldseal.load(FROZEN_DIRECTORY)
    with usage_error_snapshot():
        plan.cv(plan.rows(frame, "train"))
    with pytest.raises(foldseal.AuditError, match="file-missing"):
        foldseal.load(FROZEN_DIRECTORY, "typo")


@pytest.mark.parametrize("name", ["folds.csv", "folds.parquet"])
def test_export_matches_folds_and_passes_check(plan, frame, name):
    run("export", FROZEN_DIRECTORY, "default", "--output", name).assert_passed()
    table = pd.read_csv(name, dtype=str) if name.endswith("csv") else pd.read_parquet(name)
    train = plan.rows(frame, "train").astype(str)
    assert table[["fold", "split", "firm", "day"]].values.tolist() == [
        [f"fold-{number:02d}", side, *key]
        for number, sides in enumerate(plan.cv(train), 1)
        for side, rows in zip(("fit", "score"), sides, strict=True)
        for key in train[["firm", "day"]].values[rows]
    ]
    audit(
        "check", name, "--split", "split", "--fold", "fold", *TIME_SERIES_FLAGS[:-2]
    ).assert_passed()
