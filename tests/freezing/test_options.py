"""`freeze` options: horizons, groups, duplicate rows, empty labels and scoring settings."""

import inspect
import json
import re
from datetime import timedelta
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import foldseal
from support.directories import CONTRACT, MANIFEST, edit_bytes, set_cell
from support.running import audit, mentions_option
from support.tables import TIME_SERIES_ROLES, make_grouped_frame, make_time_series_frame

OUT = Path("frozen")


def freeze_and_build_folds(frame, **options):
    result = foldseal.freeze(frame, OUT, **options).audits[0]
    assert foldseal.folds(OUT).ok
    return result


def get_freeze_finding(frame, **options):
    with pytest.raises(foldseal.AuditError) as raised:
        foldseal.freeze(frame, OUT, **options)
    assert not OUT.exists()
    (finding,) = raised.value.report.findings
    return finding


def read_manifest():
    return pd.read_csv(OUT / MANIFEST, dtype=str, keep_default_na=False)


def read_contract():
    return json.loads((OUT / CONTRACT).read_text())


def build_frame_with_trailing_nulls(null_count):
    frame = make_time_series_frame(days=60).drop(columns="known")
    return frame.assign(up=frame.groupby("firm")["x"].shift(-null_count))


@pytest.mark.parametrize(
    "horizon", ["36h", timedelta(hours=36), pd.Timedelta("36h"), np.timedelta64(36, "h")]
)
def test_horizon_accepts_duration(horizon):
    frame = pd.DataFrame({"at": pd.date_range("2021-01-01", periods=400, freq="6h")})
    assert set(
        freeze_and_build_folds(frame, time="at", horizon=horizon).evidence["dropped"].values()
    ) == {6}
    assert read_manifest()["label_time"][0] == "2021-01-02T12:00:00"


def test_horizon_is_measured_in_timestamps_when_ids_are_unique():
    frame = pd.DataFrame({"id": range(90), "era": [f"era{n // 3 * 2}" for n in range(90)]})
    evidence = freeze_and_build_folds(
        frame, id="id", time="era", time_unit="step", horizon=2
    ).evidence
    assert set(evidence["dropped"].values()) == {6}
    assert evidence["label_span_steps"] == {"min": 4, "max": 4}


@pytest.mark.parametrize("options", [{}, {"drop_unlabelled": True}])
@pytest.mark.parametrize("horizon", [0, 1, 2, "1d"])
def test_horizon_shorter_than_trailing_empty_labels_is_rejected(horizon, options):
    roles = {"id": "firm", "time": "day", "label": "up"} | options
    assert (
        get_freeze_finding(build_frame_with_trailing_nulls(3), horizon=horizon, **roles).rule
        == "horizon-violated"
    )
    evidence = freeze_and_build_folds(
        build_frame_with_trailing_nulls(3), horizon=3, **roles
    ).evidence
    assert evidence["dropped"]["label not known yet"] == 3 * 4


@pytest.mark.parametrize("options", [{}, {"drop_unlabelled": True}])
@pytest.mark.parametrize(
    "label_time_options", [{"horizon": 0}, {"horizon": "0d"}, {"label_time": "day"}]
)
def test_zero_horizon_with_unique_ids_and_trailing_empty_labels_is_rejected(
    label_time_options, options
):
    frame = pd.DataFrame(
        {"id": range(80), "day": pd.date_range("2021-01-01", periods=40).repeat(2)}
    )
    frame["y"] = (frame["id"] / 3).shift(-6)
    roles = {"id": "id", "time": "day", "label": "y"} | label_time_options | options
    assert get_freeze_finding(frame, **roles).rule == "horizon-violated"


def test_empty_label_at_zero_horizon_requires_drop_unlabelled():
    days = pd.date_range("2021-01-01", periods=40)
    frame = pd.DataFrame({"id": range(40), "day": days, "y": np.arange(40) / 3})
    frame.loc[7, "y"] = None
    roles = {"id": "id", "time": "day", "label": "y", "horizon": 0}
    assert mentions_option(get_freeze_finding(frame, **roles).message, "--drop-unlabelled")
    assert (
        freeze_and_build_folds(frame, drop_unlabelled=True, **roles).evidence["dropped"]["no label"]
        == 1
    )


@pytest.mark.parametrize("footer", [{"firm": "Source: vendor"}, {"day": pd.Timestamp(2021, 1, 9)}])
def test_footer_row_does_not_mask_horizon_violation(footer):
    frame = pd.concat(
        [build_frame_with_trailing_nulls(3), pd.DataFrame([footer])], ignore_index=True
    )
    roles = {"id": "firm", "time": "day", "label": "up", "drop_unlabelled": True}
    finding = get_freeze_finding(frame, horizon=1, **roles)
    assert (finding.rule, finding.count) == ("horizon-violated", 2 * 4)
    assert freeze_and_build_folds(frame, horizon=3, **roles).ok


def test_single_series_ending_early_does_not_violate_horizon():
    frame = build_frame_with_trailing_nulls(1)
    frame.loc[frame.index[-5:], "up"] = None
    freeze_and_build_folds(frame, id="firm", time="day", label="up", horizon=1)


def test_horizon_skips_dropped_unlabelled_rows():
    frame = pd.DataFrame({"day": pd.date_range("2021-01-01", periods=40), "y": np.arange(40) / 3})
    frame.loc[[1, 39], "y"] = None
    roles = {"time": "day", "label": "y", "horizon": 1}
    assert mentions_option(get_freeze_finding(frame, **roles).message, "--drop-unlabelled")
    dropped = freeze_and_build_folds(frame, drop_unlabelled=True, **roles).evidence["dropped"]
    assert (dropped["no label"], dropped["label not known yet"]) == (1, 1)
    assert read_manifest()["label_time"][0] == "2021-01-03"


def test_dropping_rows_preserves_position_keys():
    freeze_and_build_folds(
        make_grouped_frame().assign(y=[None, 0.5, 1.5] * 30), label="y", drop_unlabelled=True
    )
    assert sorted(read_manifest()["row"].astype(int))[:3] == [1, 2, 4]


@pytest.mark.parametrize("row", [5, 59])
def test_na_among_text_classes_is_dropped_only_if_declared(row):
    frame = pd.DataFrame({"day": pd.date_range("2021-01-01", periods=60), "y": ["EU", "AS"] * 30})
    frame.loc[row, "y"] = "NA"
    roles = {"time": "day", "label": "y", "horizon": 1}
    message = get_freeze_finding(frame, **roles).message
    assert mentions_option(message, "--label-kind")
    assert "classes" in message
    assert foldseal.freeze(frame, label_kind="classes", dry_run=True, **roles).ok
    assert get_freeze_finding(frame, drop_unlabelled=True, **roles).rule == "value-invalid"
    roles |= {"drop_unlabelled": True, "missing_values": "NA"}
    assert foldseal.freeze(frame, dry_run=True, **roles).ok


def test_time_option_accepts_two_columns_or_column_position():
    timestamps = pd.date_range("2021-01-01", periods=50, freq="4h")
    freeze_and_build_folds(
        pd.DataFrame({"d": timestamps.date, "t": timestamps.strftime("%H:%M")}),
        time=["d", "t"],
        horizon=1,
    )
    assert read_manifest()["d+t"][1] == "2021-01-01T04:00:00"
    pd.DataFrame({"y": range(50)}, index=timestamps).to_csv("t.csv")
    audit("freeze", "t.csv", "--out", "other", "--time", "#1", "--horizon", 1).assert_passed()
    audit("folds", "other").assert_passed()


def test_groups_apart_option_drops_rows_from_later_splits():
    frame = make_time_series_frame().assign(batch=lambda rows: rows["day"].dt.day_of_year // 14)
    dropped = freeze_and_build_folds(
        frame, group="batch", groups="apart", **TIME_SERIES_ROLES
    ).evidence["dropped"]
    rows = read_manifest()
    assert (rows.groupby("batch")["split"].nunique() == 1).all()
    assert dropped["group seen before test"] > 0
    assert len(rows) + sum(dropped.values()) == len(frame)
    set_cell(OUT, MANIFEST, len(rows) - 1, "batch", "0")
    assert "group-overlap" in audit("verify", OUT).rules


@pytest.mark.parametrize(("days", "is_apart"), [(3, True), (135, False)])
def test_default_folds_separate_groups_or_report_limitation(days, is_apart, snapshot):
    frame = make_time_series_frame().assign(batch=lambda rows: rows["day"].dt.day_of_year // days)
    boundaries = {"test_start": "2021-05-15", "validation_size": 0}
    freeze_and_build_folds(frame, group="batch", groups="apart", **boundaries, **TIME_SERIES_ROLES)
    (result,) = foldseal.folds(OUT).audits
    assert (result.headline == "consistent, not pinned") == is_apart
    assert result.headline == snapshot
    train = foldseal.load(OUT).rows(frame, "train")
    batches = train["batch"].to_numpy()
    folds = foldseal.load(OUT).cv(train).split(train)
    assert is_apart == all({*batches[fit]}.isdisjoint(batches[score]) for fit, score in folds)


def test_groups_apart_option_rejects_empty_split():
    message = get_freeze_finding(
        make_time_series_frame(), group="firm", groups="apart", **TIME_SERIES_ROLES
    ).message
    assert mentions_option(message, "--groups")
    assert "shared" in message


def test_rows_sharing_any_group_column_get_same_split():
    rows = np.arange(200)
    frame = pd.DataFrame({"a": rows // 2, "b": np.where(rows < 80, (rows + 1) // 2, rows + 99)})
    notes = freeze_and_build_folds(frame, group=["a", "b"]).notes
    assert all((read_manifest().groupby(name)["split"].nunique() == 1).all() for name in "ab")
    assert any({"80", "200"} <= set(re.findall(r"\d+", note)) for note in notes)


def test_ids_differing_in_case_require_exact_ids():
    frame = pd.DataFrame({"id": [f"{letter}{n}" for n in range(20) for letter in "aA"]})
    assert mentions_option(get_freeze_finding(frame, id="id").message, "--exact-ids")
    freeze_and_build_folds(frame, id="id", exact_ids=True)
    assert read_contract()["exact_ids"] is True


def build_frame_with_duplicates():
    values = np.random.RandomState(0).standard_normal((300, 4))
    values[200:230] = values[:30]
    return pd.DataFrame(values, columns=list("abcd")).assign(y=np.arange(300) % 3)


def test_duplicate_rows_share_split_and_fold(snapshot):
    frame = build_frame_with_duplicates()
    result = freeze_and_build_folds(frame, label="y")
    assert (result.evidence["copied_rows"], result.evidence["sets_of_copies"]) == (60, 30)
    assert result.headline == snapshot
    splits = read_manifest()["split"].set_axis(read_manifest()["row"].astype(int))
    assert (splits.groupby(frame["a"]).nunique() == 1).all()
    plan = foldseal.load(OUT)
    train = plan.rows(frame, "train")
    for fit, score in plan.cv(train).split():
        assert not set(train["a"].iloc[fit]) & set(train["a"].iloc[score])
    first_rows = read_manifest().reset_index().groupby("split").first()
    set_cell(
        OUT, MANIFEST, first_rows["index"]["test"], "copy_set", first_rows["copy_set"]["train"]
    )
    assert "group-overlap" in audit("verify", OUT).rules


@pytest.mark.parametrize("split_column", [{"split": ["train", "test"]}, {"is_test": [0, 1]}])
@pytest.mark.parametrize(
    "split_options",
    [{"test_size": 0.2}, {"test_size": 0.4, "time": "day", "horizon": 1}, {"split": "side"}],
    ids=["random", "timed", "predefined"],
)
def test_unused_split_column_does_not_mask_duplicate_rows(split_column, split_options):
    frame = build_frame_with_duplicates().assign(
        **{n: np.repeat(split_values, [200, 100]) for n, split_values in split_column.items()}
    )
    if "time" in split_options:
        frame["day"] = pd.date_range("2021-01-01", periods=300)
    if "split" in split_options:
        frame["side"] = np.resize(["train", "train", "test"], 300)
    with pytest.raises(foldseal.UsageError, match=f"'{next(iter(split_column))}'"):
        foldseal.freeze(frame, OUT, label="y", **split_options)
    assert freeze_and_build_folds(frame[30:], label="y", **split_options).ok


def test_timed_duplicates_across_splits_are_rejected(snapshot):
    frame = build_frame_with_duplicates().assign(day=pd.date_range("2021-01-01", periods=300))
    roles = {"time": "day", "label": "y", "horizon": 1, "validation_size": 0, "test_size": 0.4}
    assert (get_freeze_finding(frame, **roles).rule, get_freeze_finding(frame, **roles).count) == (
        "row-copied",
        30,
    )
    assert freeze_and_build_folds(frame, keys_only=True, **roles).headline == snapshot


def test_class_absent_from_train_is_named_in_note(snapshot):
    frame = pd.DataFrame(
        {"y": list("aaab" + "ac" + "d"), "s": ["train"] * 4 + ["dev"] * 2 + ["test"]}
    )
    notes = foldseal.freeze(frame, OUT, label="y", split="s").audits[0].notes
    (note,) = [note for note in notes if "'c'" in note]
    assert "'d'" not in note
    assert note == snapshot
    assert note in audit("verify", OUT).audits[0]["notes"]


def test_training_mean_does_not_overflow():
    pd.DataFrame({"y": [1.7e308, 1.5e308] * 20}).to_csv("t.csv", index=False)
    mean = (
        audit("freeze", "t.csv", "--out", OUT, "--label", "y")
        .assert_passed()
        .evidence["training_mean"]
    )
    assert 1.5e308 < mean < 1.7e308


@pytest.mark.parametrize(
    ("values", "positive", "stored"), [(["ham", "spam"], "spam", "spam"), ([0, 1], False, "0")]
)
def test_metric_and_positive_class_are_stored(values, positive, stored):
    freeze_and_build_folds(
        pd.DataFrame({"y": values * 30}), label="y", metric="log_loss", positive=positive
    )
    assert (read_contract()["metric"], read_contract()["positive"]) == ("log_loss", stored)


def test_metric_incompatible_with_label_kind_is_usage_error():
    frame = pd.DataFrame({"y": [True, False] * 30})
    with pytest.raises(foldseal.UsageError, match="mean_squared_error"):
        foldseal.freeze(frame, OUT, label="y", label_kind="classes", metric="mean_squared_error")


def test_contract_omits_keys_with_default_values():
    freeze_and_build_folds(make_grouped_frame(), label="kind")
    assert not {"metric", "positive", "groups", "exact_ids", "copies_column"} & set(read_contract())


@pytest.mark.parametrize(
    "change",
    [
        {"schema_version": "foldseal-1"},
        {"schema_version": "foldseal-3"},
        {"schema_version": None},
        {"keeps_test_label_times": True},
        {"copies_column": "up"},
        {"metric": "luck"},
    ],
)
def test_verify_rejects_inconsistent_contract(change):
    foldseal.freeze(make_time_series_frame(), OUT, exact_ids=True, **TIME_SERIES_ROLES)
    edit_bytes(OUT / CONTRACT, lambda text: json.dumps(json.loads(text) | change).encode())
    assert audit("verify", OUT).rules == {"contract-invalid"}


@pytest.mark.parametrize(
    "options",
    [
        {"metric": "luck"},
        {"metric": "auc"},
        {"positive": "a"},
        {"label": "two", "positive": "z"},
        {"label": None, "metric": "auc"},
        {"stratify": True},
        {"label": "dose", "stratify": True, "test_labels": "l.csv"},
        {"time_unit": "s"},
        {"groups": "apart"},
        {"group": "patient", "groups": "shared"},
        {"group": "patient", "groups": "some"},
    ],
    ids=lambda options: ",".join(f"{name}={value}" for name, value in options.items()),
)
def test_invalid_options_are_usage_errors(options, snapshot):
    frame = make_grouped_frame().assign(two=list("xy" * 45))
    with pytest.raises(foldseal.UsageError) as raised:
        foldseal.freeze(frame, OUT, **{"label": "kind"} | options)
    assert str(raised.value) == snapshot
    assert not OUT.exists()


@pytest.mark.parametrize("value", [2.5, b"x", [None], {"a": 1}, object(), np.arange(2), -1])
def test_keyword_of_wrong_type_raises_only_public_errors(value):
    frame = make_time_series_frame(firms=1, days=30)
    for keyword in inspect.signature(foldseal.freeze).parameters:
        if keyword == "missing_values" and isinstance(value, int | float):
            continue
        options = {"table": frame, "time": "day", "horizon": 1, "dry_run": True, keyword: value}
        with pytest.raises((foldseal.UsageError, foldseal.AuditError)):
            foldseal.freeze(**options)


@pytest.mark.parametrize(
    "horizon", [2.0, True, "soon", "2m", timedelta(days=-1), np.timedelta64("NaT", "h")]
)
def test_invalid_horizon_is_usage_error(horizon):
    expected_pattern = f"horizon.*'{horizon}'" if isinstance(horizon, str) else "horizon"
    with pytest.raises(foldseal.UsageError, match=expected_pattern):
        foldseal.freeze(make_time_series_frame(), OUT, id="firm", time="day", horizon=horizon)
