"""`freeze` writes a purged, write-once directory from a table."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

import foldseal
from support import oracle
from support.directories import (
    CONTRACT,
    DEVELOPMENT,
    FOLDS,
    MANIFEST,
    TEST_KEYS,
    edit_bytes,
    make_panel_rows,
    read_files,
    set_cell,
    stat_files,
    write_rows,
)
from support.running import audit, mentions_option, run
from support.system import needs_permissions
from support.tables import (
    TIME_SERIES_FLAGS,
    TIME_SERIES_ROLES,
    make_grouped_frame,
    make_time_series_frame,
)

OUT = Path("frozen")


def read_manifest():
    assert foldseal.folds(OUT).ok
    return pd.read_csv(OUT / MANIFEST, dtype=str, keep_default_na=False)


def read_contract():
    return json.loads((OUT / CONTRACT).read_text())


def get_freeze_finding(frame, **options):
    with pytest.raises(foldseal.AuditError) as raised:
        foldseal.freeze(frame, OUT, **options)
    assert not OUT.exists()
    return raised.value.report.findings[0]


def test_purge_drops_exactly_rows_whose_label_time_reaches_next_split():
    frame = make_time_series_frame()
    starts = {"validation_start": "2021-04-01", "test_start": "2021-05-01"}
    dropped = (
        foldseal.freeze(frame, OUT, **TIME_SERIES_ROLES, **starts).audits[0].evidence["dropped"]
    )
    crossing = [(frame["day"] < start) & (frame["known"] >= start) for start in starts.values()]
    assert list(dropped.values()) == [rows.sum() for rows in crossing]
    retained = frame[~crossing[0] & ~crossing[1]].astype(str).sort_values(["day", "firm"])
    retained.loc[retained["day"] >= starts["test_start"], "known"] = ""
    columns = ["firm", "day", "known"]
    assert read_manifest()[columns].values.tolist() == retained[columns].values.tolist()


def test_output_bytes_are_independent_of_row_order_and_input_type():
    frame = make_time_series_frame()
    foldseal.freeze(
        frame.set_index(["firm", "day"]), OUT, test_labels="labels.csv", **TIME_SERIES_ROLES
    )
    frame.sample(frac=1, random_state=0).to_csv("t.csv")
    audit(
        "freeze", "t.csv", "--out", "again", "--test-labels", "labels.csv", *TIME_SERIES_FLAGS
    ).assert_passed()
    assert read_files(OUT) == read_files(Path("again"))
    assert b"-text" in read_files(OUT)[".gitattributes"]


def test_second_freeze_never_overwrites_directory():
    foldseal.freeze(make_time_series_frame(), OUT, **TIME_SERIES_ROLES)
    before = stat_files(OUT)
    foldseal.freeze(make_time_series_frame(), OUT, **TIME_SERIES_ROLES)
    with pytest.raises(foldseal.AuditError, match="status=artifact_conflict"):
        foldseal.freeze(
            make_time_series_frame(seed=1), OUT, test_labels="labels.csv", **TIME_SERIES_ROLES
        )
    assert stat_files(OUT) == before
    assert not Path("labels.csv").exists()


def test_course_columns_need_no_options_and_use_format_1():
    write_rows(Path("t.csv"), make_panel_rows(days=200))
    audit("freeze", "t.csv", "--out", OUT, "--split", "split", "--purge").assert_passed()
    _, expected = oracle.compute_outputs(read_files(OUT))
    audit("folds", OUT).assert_passed()
    assert (OUT / FOLDS).read_bytes() == expected


def test_horizon_is_measured_in_rows_per_id():
    frame = make_time_series_frame().drop(columns="known")
    report = foldseal.freeze(frame, OUT, id="firm", time="day", label="up", horizon=3)
    assert report.audits[0].evidence["dropped"]["label not known yet"] == 3 * 4
    assert mentions_option(" ".join(report.audits[0].notes), "--label-time")
    frame["expected"] = frame.groupby("firm")["day"].shift(-3)
    merged = read_manifest().query("split != 'test'").merge(frame.astype(str), on=["firm", "day"])
    assert (merged["label_time"] == merged["expected"]).all()


def test_label_time_equal_to_time_matches_zero_horizon():
    foldseal.freeze(make_time_series_frame(), OUT, id="firm", time="day", label_time="day")
    assert not foldseal.freeze(
        make_time_series_frame(), OUT, id="firm", time="day", horizon=0
    ).findings


def test_empty_label_is_dropped_only_at_end_of_series():
    frame = make_time_series_frame().astype({"up": float})
    frame.loc[frame.index[-2:], "up"] = None
    evidence = foldseal.freeze(frame, dry_run=True, **TIME_SERIES_ROLES).audits[0].evidence
    assert evidence["dropped"]["label not known yet"] == 2
    frame.loc[5, "up"] = None
    assert get_freeze_finding(frame, **TIME_SERIES_ROLES).rule == "value-invalid"


def test_timestamps_are_compared_in_utc():
    timestamps = pd.date_range("2021-03-27", periods=100, freq="h", tz="Europe/Paris")
    label_times = (timestamps + pd.Timedelta("2h")).tz_convert("Asia/Tokyo")
    pd.DataFrame({"at": timestamps, "known": label_times}).to_csv("t.csv", index=False)
    result = audit("freeze", "t.csv", "--out", OUT, "--time", "at", "--label-time", "known")
    assert set(result.assert_passed().evidence["dropped"].values()) == {2}
    assert read_manifest()["at"][0] == "2021-03-26T23:00:00Z"
    assert (read_contract()["time_precision"], read_contract()["time_zone"]) == ("second", "UTC")


def test_coarser_label_time_resolves_to_end_of_period():
    timestamps = pd.date_range("2021-01-01 09:00", periods=240, freq="h")
    frame = pd.DataFrame({"at": timestamps, "known": timestamps.strftime("%Y-%m-%d")})
    foldseal.freeze(
        frame, OUT, time="at", label_time="known", validation_size=0, test_start="2021-01-09 12:00"
    )
    assert read_manifest().query("split == 'train'")["at"].max() == "2021-01-08T23:00:00"


@pytest.mark.parametrize(
    ("times", "precision"),
    [(range(1950, 2000), "year"), (pd.period_range("2000-01", periods=50, freq="M"), "month")],
)
def test_years_and_months_are_parsed_as_times(times, precision):
    foldseal.freeze(pd.DataFrame({"t": times}), OUT, time="t", horizon=1)
    assert read_contract()["time_precision"] == precision
    assert read_manifest()["t"][0] == str(times[0])


def test_untimed_split_is_seeded_and_validation_is_stratified():
    frame = make_grouped_frame(rows=120)
    foldseal.freeze(frame, OUT, label="kind")
    rows = read_manifest()
    assert sorted(rows["row"].astype(int)) == list(range(120))
    counts = pd.crosstab(rows["split"].set_axis(rows["row"].astype(int)), frame["kind"])
    assert (counts.loc["validation"] - counts.loc["train"] / 3).abs().max() < 4 / 3
    foldseal.freeze(frame, "other", label="kind", seed=1)
    assert read_files(OUT)[MANIFEST] != read_files(Path("other"))[MANIFEST]


def test_groups_are_disjoint_and_verify_detects_overlap():
    foldseal.freeze(make_grouped_frame(), OUT, label="dose", group="patient")
    rows = read_manifest()
    assert (rows.groupby("patient")["split"].nunique() == 1).all()
    patient = rows.query("split == 'test'")["patient"].iloc[0]
    set_cell(OUT, MANIFEST, rows.query("split == 'train'").index[0], "patient", patient)
    assert patient in audit("verify", OUT).get_finding("group-overlap")["message"]


def test_verify_detects_group_mismatch_between_development_and_manifest():
    foldseal.freeze(make_grouped_frame(), OUT, group="patient")
    set_cell(OUT, DEVELOPMENT, 0, "patient", "someone else")
    finding = audit("verify", OUT).get_finding("member-mismatch")
    assert (finding["file"], finding["count"]) == (DEVELOPMENT, 1)
    assert "patient" in finding["message"]


def test_groups_spanning_timed_splits_are_counted():
    report = foldseal.freeze(
        make_time_series_frame(), OUT, group="firm", groups="shared", **TIME_SERIES_ROLES
    )
    assert report.audits[0].evidence["groups_spanning_splits"] == 4


def test_zero_size_omits_split():
    foldseal.freeze(make_grouped_frame(), OUT, label="dose", test_size=0)
    assert set(read_manifest()["split"]) == {"train", "validation"}
    assert read_contract()["splits"] == ["train", "validation"]


def test_directory_and_report_contain_no_test_labels():
    frame = make_grouped_frame().assign(dose=[f"77{number:03d}.5" for number in range(90)])
    frame = frame.sample(frac=1, random_state=1).reset_index(drop=True)
    report = foldseal.freeze(frame, OUT, label="dose", test_labels="labels.csv")
    test_labels = pd.read_csv("labels.csv", dtype=str)
    public_text = b"".join(read_files(OUT).values()).decode() + json.dumps(report.to_dict())
    assert len(test_labels) == 18
    assert not any(
        value in public_text for value in [*test_labels["dose"], test_labels["commitment_key"][0]]
    )


@needs_permissions
def test_labels_file_has_owner_only_permissions():
    foldseal.freeze(make_grouped_frame(), OUT, label="dose", test_labels="labels.csv")
    assert Path("labels.csv").stat().st_mode & 0o077 == 0


def test_commitment_key_differs_between_runs():
    digests = set()
    for name in "ab":
        foldseal.freeze(make_grouped_frame(), OUT, label="dose", test_labels=f"{name}.csv")
        digests.add(read_contract()["test_labels_hmac"])
        shutil.rmtree(OUT)
    assert len(digests) == 2


def test_freeze_rejects_split_emptied_by_purge(snapshot):
    frame = make_time_series_frame().assign(known=lambda rows: rows["day"] + pd.Timedelta(days=40))
    finding = get_freeze_finding(frame, **TIME_SERIES_ROLES)
    assert (finding.rule, finding.message) == snapshot


def test_freeze_rejects_duplicate_key():
    assert (
        get_freeze_finding(make_time_series_frame(), time="day", horizon=1).rule == "duplicate-key"
    )


def test_dry_run_reports_feasible_policy_and_writes_nothing():
    frame = make_time_series_frame(days=400).assign(
        known=lambda rows: rows["day"] + pd.Timedelta(days=45)
    )
    policy = (
        foldseal.freeze(frame, OUT, dry_run=True, **TIME_SERIES_ROLES).audits[0].evidence["policy"]
    )
    assert not OUT.exists()
    assert policy["blocks"] < 6
    foldseal.freeze(frame, OUT, **TIME_SERIES_ROLES)
    assert foldseal.folds(OUT).audits[0].evidence["fold_count"] == policy["blocks"] - 1


@pytest.mark.parametrize(
    ("options", "expected_token"),
    [
        ([], "--no-time"),
        (["--time", "day"], "--label-time"),
        ([*TIME_SERIES_FLAGS, "--horizon", 1], "--horizon"),
        ([*TIME_SERIES_FLAGS, "--test-labels", "frozen/labels.csv"], "--test-labels"),
        ([*TIME_SERIES_FLAGS, "--test-size", 1], "--test-size"),
        ([*TIME_SERIES_FLAGS, "--seed", 1], "--seed"),
        ([*TIME_SERIES_FLAGS, "--test-start", "soon"], "soon"),
        ([*TIME_SERIES_FLAGS, "--id", "up"], "'up'"),
    ],
)
def test_invalid_options_are_usage_errors(options, expected_token, snapshot):
    make_time_series_frame().to_csv("t.csv", index=False)
    result = run("freeze", "t.csv", "--out", OUT, *options)
    result.assert_usage_error(expected_token)
    assert result.err == snapshot
    assert not OUT.exists()


@pytest.mark.parametrize("key", [b'"surprise": 1,', b'"encoding": 1,'])
def test_verify_rejects_unknown_contract_key(key):
    foldseal.freeze(make_time_series_frame(), OUT, **TIME_SERIES_ROLES)
    edit_bytes(OUT / CONTRACT, lambda text: text.replace(b"{", b"{" + key, 1))
    assert audit("verify", OUT).rules == {"contract-invalid"}


@pytest.mark.parametrize(
    ("name", "rule"), [(DEVELOPMENT, "member-mismatch"), (TEST_KEYS, "label-exposed")]
)
def test_verify_detects_edited_label_time(name, rule):
    foldseal.freeze(make_time_series_frame(), OUT, **TIME_SERIES_ROLES)
    assert audit("verify", set_cell(OUT, name, 0, "known", "2022-01-01")).rules == {rule}
