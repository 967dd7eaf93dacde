"""A plan accepts each supported frame type, and rejects rows that differ from the frozen rows."""

import sys
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import foldseal
from support.running import build_option_pattern, run_subprocess
from support.tables import (
    TIME_SERIES_ROLES,
    create_plan,
    make_grouped_frame,
    make_policy,
    make_time_series_frame,
    to_index_sets,
)

FRAME_CONVERTERS = {
    "pandas": lambda frame: frame,
    "polars": pl.from_pandas,
    "lazy": lambda frame: pl.from_pandas(frame).lazy(),
    "arrow": lambda frame: pa.Table.from_pandas(frame, preserve_index=False),
    "views": lambda frame: pa.table(pl.from_pandas(frame)),
    "batch": lambda frame: pa.RecordBatch.from_pandas(frame, preserve_index=False),
    "duckdb": lambda frame: duckdb.from_arrow(pa.Table.from_pandas(frame, preserve_index=False)),
}
parametrize_frame_types = pytest.mark.parametrize(
    "convert_frame", FRAME_CONVERTERS.values(), ids=FRAME_CONVERTERS
)


def to_pandas(frame):
    return pa.table(frame.collect() if isinstance(frame, pl.LazyFrame) else frame).to_pandas()


def freeze_and_load(frame, **roles):
    foldseal.freeze(frame, "frozen", **roles)
    assert foldseal.folds("frozen")
    return foldseal.load("frozen")


@pytest.fixture
def frame():
    return make_time_series_frame().sample(frac=1, random_state=0)


@pytest.fixture
def plan(frame):
    return freeze_and_load(frame, **TIME_SERIES_ROLES)


@parametrize_frame_types
def test_all_frame_types_give_same_rows_and_folds(plan, frame, convert_frame):
    expected, converted = plan.rows(frame, "train"), convert_frame(frame.drop(columns="up"))
    train = plan.rows(converted, "train", labels=True)
    assert type(train) is type(converted)
    assert to_pandas(train)[["firm", "x", "up"]].values.tolist() == (
        expected[["firm", "x", "up"]].values.tolist()
    )
    assert to_index_sets(plan.cv(train)) == to_index_sets(plan.cv(expected))
    assert "up" not in to_pandas(plan.rows(convert_frame(frame), "test"))


@parametrize_frame_types
def test_position_keys_are_preserved_for_all_frame_types(convert_frame):
    frame = make_grouped_frame()
    plan = freeze_and_load(frame, label="dose")
    expected, train = plan.rows(frame, "train"), plan.rows(convert_frame(frame), "train")
    assert to_pandas(train)["x"].tolist() == expected["x"].tolist()
    assert to_index_sets(plan.cv(train)) == to_index_sets(plan.cv(expected))


@parametrize_frame_types
def test_statistic_receives_input_frame_type(convert_frame):
    frame = make_grouped_frame(40)
    document = make_policy("bootstrap", unit="group", replicates=5)
    plan, converted = create_plan(frame, "d", document, group="patient"), convert_frame(frame)

    def compute_statistic(rows):
        return [to_pandas(rows)["x"].mean(), to_pandas(rows)["patient"].nunique()]

    observed_types = set()
    result = plan.estimate(
        lambda rows: observed_types.add(type(rows)) or compute_statistic(rows), converted
    )
    assert observed_types == {type(converted)}
    assert result.replicates == pytest.approx(plan.estimate(compute_statistic, frame).replicates)


def test_non_pandas_frames_do_not_import_pandas(plan, frame):
    frame.to_parquet("table.parquet", index=False)
    foldseal.folds("frozen", policy="moving-block-bootstrap")
    code = """
import sys, foldseal, duckdb, polars as pl, pyarrow as pa, pyarrow.parquet as pq
class MeanRegressor:
    def fit(self, x, y): self.mean = y.mean()
    def predict(self, x): return [self.mean] * len(x)
plan, name = foldseal.load("frozen"), "table.parquet"
def imports_pandas(frame):
    train = plan.rows(frame, "train", labels=True)
    list(plan.cv(train).split(train))
    plan.predict(MeanRegressor(), train, ["x"])
    foldseal.load("frozen", "moving-block-bootstrap").estimate(lambda rows: 0, train)
    return "pandas" in sys.modules
table = pq.ParquetFile(name).read()
assert not imports_pandas(pl.scan_parquet(name)) and not imports_pandas(table)
# An old DuckDB itself imports pandas to scan an Arrow table.
pa.RecordBatchReader.from_stream(duckdb.from_arrow(table)).read_all()
imported_by_duckdb = "pandas" in sys.modules
assert imports_pandas(duckdb.read_parquet(name)) == imported_by_duckdb
"""
    run_subprocess("-c", code, command=[sys.executable]).assert_passed()


def test_rows_supports_float16_and_string_view_columns(plan, frame):
    extra_columns = {
        "list": pl.concat_list("firm"),
        "struct": pl.struct("firm"),
        "category": pl.col("firm").cast(pl.Categorical),
    }
    table = pa.table(pl.from_pandas(frame).with_columns(**extra_columns))
    for name in ("x", "up"):
        column_index = table.column_names.index(name)
        table = table.set_column(column_index, name, pa.array(frame[name].to_numpy(np.float16)))
    assert plan.rows(table, "train").schema == table.schema
    assert len(plan.rows(frame.astype({"up": "float16"}), "train")) == len(
        plan.rows(table, "train")
    )


@pytest.mark.parametrize(
    "read_parquet",
    [pd.read_parquet, pl.read_parquet, pq.read_table],
    ids=["pandas", "polars", "arrow"],
)
def test_parquet_file_and_loaded_frame_have_same_keys(read_parquet):
    frame = make_grouped_frame().sample(frac=1, random_state=0)
    frame.to_parquet("table.parquet")
    plan = freeze_and_load("table.parquet", group="patient")
    table = read_parquet("table.parquet")
    train, test = (to_pandas(plan.rows(table, split)) for split in ("train", "test"))
    assert not set(train["patient"]) & set(test["patient"])
    assert train["x"].tolist() == plan.rows(frame, "train")["x"].tolist()
    assert len(list(plan.cv(plan.rows(table, "train")))) == 5


def test_changed_group_is_rejected():
    frame = make_grouped_frame()
    plan = freeze_and_load(frame, group="patient")
    with pytest.raises(foldseal.UsageError, match="'patient'"):
        plan.rows(frame.sort_values("x", ignore_index=True), "train")


def test_changed_label_time_is_rejected(plan, frame):
    for known in (frame["known"] + pd.Timedelta(days=1), pd.NaT):
        with pytest.raises(foldseal.UsageError, match="'known'"):
            plan.rows(frame.assign(known=known), "train")


def test_multiple_splits_preserve_frame_order(plan, frame, usage_error_snapshot):
    combined = plan.rows(frame.drop(columns="up"), ["validation", "train"], labels=True)
    expected_index = plan.rows(frame, "train").index.union(plan.rows(frame, "validation").index)
    pd.testing.assert_frame_equal(combined, frame[frame.index.isin(expected_index)])
    assert "up" not in plan.rows(frame, ["train", "test"])
    for splits in ("test", ["train", "test"]):
        with usage_error_snapshot():
            plan.rows(frame, splits, labels=True)


@pytest.mark.parametrize(
    "labels", [list("abc"), ["001", "1", "2"], [3, 10, -1], [0.5, 1e-7, 2.25], [0, 1, 1]]
)
def test_restored_labels_equal_original_labels(labels):
    frame = pd.DataFrame({"x": range(60), "y": labels * 20})
    train = freeze_and_load(frame, label="y").rows(frame[["x"]], "train", labels=True)
    assert train["y"].tolist() == frame["y"][train.index].tolist()


def test_dropping_rows_preserves_fold_assignment(plan, frame, usage_error_snapshot):
    kept = frame[frame["firm"] != "000002"]
    with pytest.raises(foldseal.UsageError, match='missing="drop"'):
        plan.rows(kept, "train")
    full_train, train = plan.rows(frame, "train"), plan.rows(kept, "train", missing="drop")
    with pytest.raises(foldseal.UsageError, match='missing="drop"'):
        plan.cv(train)
    assert [
        [list(train.index[side]) for side in sides] for sides in plan.cv(train, missing="drop")
    ] == [
        [[row for row in full_train.index[side] if row in kept.index] for side in sides]
        for sides in plan.cv(full_train)
    ]
    with usage_error_snapshot():
        plan.cv(kept, missing="drop")


@pytest.mark.parametrize("name", ["nested", "bootstrapped-nested"])
def test_dropping_rows_preserves_inner_fold_assignment(name):
    frame = make_grouped_frame(200)
    plan, kept = create_plan(frame, "d", name), frame.iloc[::-1].drop(index=range(0, 200, 7))

    def get_inner_rows(rows, **options):
        return [
            [row for row in rows.index[fit][side] if row in kept.index]
            for fit, _, inner in plan.nested(rows, **options)
            for sides in inner.split(rows.iloc[fit])
            for side in sides
        ]

    assert get_inner_rows(kept, missing="drop") == get_inner_rows(frame)


def test_empty_side_after_dropping_rows_is_rejected(plan, frame, usage_error_snapshot):
    train = plan.rows(frame, "train")
    with usage_error_snapshot():
        plan.cv(train[train["day"] > "2021-02-10"], missing="drop")
    with usage_error_snapshot():
        plan.rows(train, "validation", missing="drop")


def test_missing_drop_rejects_reset_index(usage_error_snapshot):
    frame = make_grouped_frame()
    plan, features = freeze_and_load(frame, label="dose"), frame[["x"]]
    for transformed in (features[3:].reset_index(drop=True), pl.from_pandas(features[3:])):
        with usage_error_snapshot():
            plan.rows(transformed, ["train", "validation", "test"], missing="drop")
    with usage_error_snapshot():
        plan.rows(pl.from_pandas(features).with_row_index("row", 1), "test")


def test_missing_drop_rejects_ids_without_leading_zeros(plan, frame, usage_error_snapshot):
    corrupted = frame.assign(firm=frame["firm"].replace("000002", "2"))
    with usage_error_snapshot():
        plan.rows(corrupted, "train", missing="drop")


@pytest.mark.parametrize(
    "call",
    [
        lambda plan, frame: foldseal.load(frame),
        lambda plan, frame: foldseal.load("frozen", make_policy("k-fold")),
        lambda plan, frame: foldseal.load("frozen", "a", plan="b"),
        lambda plan, frame: plan.rows("table.csv", "train"),
        lambda plan, frame: plan.rows(frame.values, "train"),
        lambda plan, frame: plan.rows(frame["x"], "train"),
        lambda plan, frame: plan.rows(frame, []),
        lambda plan, frame: plan.rows(frame, 0),
        lambda plan, frame: plan.rows(frame, "train", missing=True),
        lambda plan, frame: plan.estimate(frame, len),
    ],
)
def test_invalid_argument_is_usage_error(plan, frame, call, usage_error_snapshot):
    with usage_error_snapshot():
        call(plan, frame)


def test_load_accepts_plan_keyword(plan):
    foldseal.folds("frozen", policy="purged-k-fold")
    assert foldseal.load("frozen", plan="purged-k-fold").name == "purged-k-fold"


def test_plan_is_independent_of_later_working_directory_change(
    frame, monkeypatch, usage_error_snapshot
):
    foldseal.freeze(frame, "frozen", **TIME_SERIES_ROLES)
    unbuilt = foldseal.load("frozen")
    foldseal.folds("frozen")
    plan = foldseal.load("frozen")
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    assert len(list(plan.cv(plan.rows(frame, "train")))) == 5
    with usage_error_snapshot():
        unbuilt.cv(plan.rows(frame, "train"))


def test_missing_drop_rejects_unparsable_keys(plan, frame, usage_error_snapshot):
    days = frame["day"].dt.strftime("%Y-%m-%d").replace("2021-01-05", "5th")
    with usage_error_snapshot():
        plan.rows(frame.assign(day=days), "train", missing="drop")


def test_label_times_match_after_time_zone_conversion(frame):
    local = frame.assign(**{n: frame[n].dt.tz_localize("Asia/Shanghai") for n in ("day", "known")})
    plan = freeze_and_load(local, **TIME_SERIES_ROLES)
    transformed = local.assign(**{n: local[n].dt.tz_convert("UTC") for n in ("day", "known")})
    assert plan.rows(transformed, "train").index.equals(plan.rows(local, "train").index)


def test_ambiguous_dates_require_date_format():
    months = pd.date_range("2001-01-01", periods=90, freq="MS").strftime("%d/%m/%Y")
    frame = pd.DataFrame({"month": months, "y": np.arange(90) % 7 / 3})
    plan = freeze_and_load(frame, time="month", horizon=1, label="y", date_format="%d/%m/%Y")
    with pytest.raises(foldseal.UsageError, match=build_option_pattern("--date-format")):
        plan.rows(frame, "train")
    train = foldseal.load("frozen", date_format="%d/%m/%Y").rows(frame, "train")
    assert train.equals(frame[: len(train)])


def test_conversion_to_pandas_preserves_position_keys():
    frame = make_grouped_frame()
    plan = freeze_and_load(frame)
    train = plan.rows(pl.from_pandas(frame), "train").sort("x")
    assert to_index_sets(plan.cv(train.to_pandas())) == to_index_sets(plan.cv(train))


def test_user_column_named_row_is_not_a_pandas_key():
    frame = make_grouped_frame().assign(row=np.arange(90) % 9)
    plan = freeze_and_load(frame, label="dose")
    assert len(plan.rows(frame[:50], "train", missing="drop")) > 20


def test_subset_with_only_midnight_label_times_matches_frozen_rows():
    times = pd.date_range("2020-01-01", periods=200, freq="12h")
    frame = pd.DataFrame({"t": times, "k": times + pd.Timedelta(days=1)})
    plan = freeze_and_load(frame, time="t", label_time="k")
    assert plan.rows(frame[::2], "train", missing="drop").equals(plan.rows(frame, "train")[::2])
