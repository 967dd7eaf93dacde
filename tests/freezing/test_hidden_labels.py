"""Neither a frozen directory nor a report leaks test labels."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import foldseal
from foldseal.dataset.dataset import Labels, TimeColumns
from foldseal.dataset.label_inference import compute_span_leakage_auc
from foldseal.dataset.schema import TimeResolution
from support.directories import CONTRACT, MANIFEST, TEST_KEYS, read_files, set_cell
from support.running import ROOT, audit, build_option_pattern
from support.system import needs_symlinks
from support.tables import TIME_SERIES_ROLES, make_grouped_frame, make_time_series_frame

OUT = Path("frozen")
UNPINNED_VERDICT = "consistent, not pinned"
LABELS = {
    "binary": ["0", "1"],
    "counts": ["0", "1", "2", "5"],
    "text": ["cat", "dog", "eel"],
    "numbers": [f"{number / 7:.3f}" for number in range(40)],
}
TEST_ONLY_LABELS = {
    "binary": ["TRUE", "0.0"],
    "counts": ["-0.5", "001", "1e308"],
    "text": ["2", "only in test", "12%", "2021-03-04", "train", "TRUE"],
    "numbers": ["2", "-0.5", "001", "1e308"],
}
LAYOUTS = {
    "rows": {"id": "n"},
    "groups": {"id": "n", "group": "firm"},
    "timed": {"id": "n", "time": "day", "label_time": "known"},
    "horizon": {"id": ["firm", "n"], "time": "day", "horizon": 2},
    "given": {"id": "n", "split": "side"},
}


def read_manifest(directory=OUT):
    return pd.read_csv(directory / MANIFEST, dtype=str, keep_default_na=False)


def capture_freeze_outputs(frame, **options):
    """Return the dry-run report, the report and the files, without the commitment hashes."""
    frame.to_csv("t.csv", index=False)
    shutil.rmtree(OUT, ignore_errors=True)
    Path("labels.csv").unlink(missing_ok=True)
    dry_run_report = foldseal.freeze("t.csv", dry_run=True, **options).to_dict()
    report = foldseal.freeze("t.csv", OUT, test_labels="labels.csv", **options).to_dict()
    files = read_files(OUT)
    files[CONTRACT] = json.loads(files[CONTRACT]) | {"test_labels_hmac": None}
    del report["audits"][0]["evidence"]["contract_sha256"]
    return dry_run_report, report, files


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("label_kind", LABELS)
def test_changing_test_labels_changes_only_the_commitment(layout, label_kind):
    rng = np.random.RandomState(len(layout) * len(label_kind))
    frame = (
        make_time_series_frame(firms=10, days=40).drop(columns="up").rename_axis("n").reset_index()
    )
    frame["y"] = rng.choice(LABELS[label_kind], len(frame))
    options = LAYOUTS[layout] | {"label": "y"}
    options["no_time"] = "time" not in options
    if layout == "given":
        frame["side"] = rng.choice(["train", "dev", "holdout"], len(frame))
    before = capture_freeze_outputs(frame, **options)
    is_test = frame["n"].isin(pd.read_csv(OUT / TEST_KEYS)["n"])
    for values in (LABELS[label_kind], [*LABELS[label_kind], *TEST_ONLY_LABELS[label_kind]]):
        frame.loc[is_test, "y"] = rng.choice(values, is_test.sum())
        assert capture_freeze_outputs(frame, **options) == before


def test_stratified_split_is_seeded_by_commitment_key():
    frame = make_grouped_frame(rows=120)
    for name in "ab":
        foldseal.freeze(frame, name, label="kind", stratify=True, test_labels=f"{name}.csv")
        assert pd.read_csv(f"{name}.csv")["kind"].value_counts().tolist() == [12, 8, 4]
    assert read_files(Path("a"))[TEST_KEYS] != read_files(Path("b"))[TEST_KEYS]
    rerun = foldseal.freeze(frame, "a", label="kind", stratify=True, test_labels="a.csv")
    assert rerun.audits[0].evidence["written"] == []


@pytest.mark.parametrize("role", ["label", "id"])
@pytest.mark.parametrize("name", ["commitment_key", "Commitment_Key"])
def test_column_named_commitment_key_is_usage_error(role, name):
    frame = pd.DataFrame({name: range(50), "y": np.arange(50) / 7})
    frame = frame.apply(np.random.RandomState(1).permutation)
    with pytest.raises(foldseal.UsageError, match=r"(?i)commitment_key"):
        foldseal.freeze(frame, OUT, test_labels="labels.csv", **{"label": "y", role: name})
    assert not Path("labels.csv").exists()


def test_freeze_accepts_many_groups_with_many_classes():
    rows = np.arange(20_000)
    frame = pd.DataFrame({"g": rows, "y": [f"c{number}" for number in rows % 6_000]})
    assert foldseal.freeze(frame, label="y", group="g", dry_run=True).ok


def build_first_touch_frame(days=400, firms=3):
    """Return rows whose label span is below 20 days if `up` is 1, and 20 days otherwise."""
    rng = np.random.RandomState(0)
    frame = pd.MultiIndex.from_product(
        [[f"f{n}" for n in range(firms)], pd.date_range("2021-01-01", periods=days)],
        names=["firm", "day"],
    ).to_frame(index=False)
    frame["up"] = rng.randint(2, size=len(frame))
    spans = np.where(frame["up"], rng.randint(1, 20, len(frame)), 20)
    frame["known"] = frame["day"] + pd.to_timedelta(spans, "D")
    return frame[frame["known"] <= frame["day"].max()]


def rename_to_course_columns(frame):
    names = {"firm": "order_book_id", "day": "prediction_date", "known": "label_date", "up": "y"}
    return frame.rename(columns=names)


def test_test_rows_omit_label_time():
    foldseal.freeze(make_time_series_frame(), OUT, **TIME_SERIES_ROLES)
    rows = read_manifest()
    assert ((rows["known"] == "") == (rows["split"] == "test")).all()
    assert "known" not in pd.read_csv(OUT / TEST_KEYS)
    assert audit("verify", OUT).assert_passed().get_status("label-exposed") == "passed"
    set_cell(OUT, MANIFEST, len(rows) - 1, "known", "2022-01-01")
    assert audit("verify", OUT).get_finding("label-exposed")["count"] == 1


def test_freeze_drops_last_rows_when_label_span_predicts_label():
    frame = build_first_touch_frame()
    evidence = foldseal.freeze(frame, OUT, **TIME_SERIES_ROLES).audits[0].evidence
    first_dropped_day = frame["day"].max() - pd.Timedelta(days=20)
    assert evidence["dropped"]["too near the end"] == (frame["day"] >= first_dropped_day).sum()
    assert pd.Timestamp(read_manifest()["day"].max()) == first_dropped_day - pd.Timedelta(days=1)
    control = (
        foldseal.freeze(make_time_series_frame(), dry_run=True, **TIME_SERIES_ROLES)
        .audits[0]
        .evidence
    )
    assert "too near the end" not in control["dropped"]


def test_course_layout_rejects_span_that_predicts_label():
    rename_to_course_columns(build_first_touch_frame()).to_csv("t.csv", index=False)
    assert "1.00" in audit("freeze", "t.csv", "--out", OUT).get_finding("label-exposed")["message"]
    assert not OUT.exists()


def test_unlabelled_test_split_rejects_predictive_label_dates(snapshot):
    frame = rename_to_course_columns(build_first_touch_frame())
    frame["side"] = np.select(
        [frame["prediction_date"] < day for day in ("2021-08-01", "2021-11-01")],
        ["train", "validation"],
        "test",
    )
    is_test = frame["side"] == "test"
    frame["y"] = frame["y"].mask(is_test)
    with pytest.raises(foldseal.AuditError, match="label-exposed") as raised:
        foldseal.freeze(frame, OUT, split="side", purge=True)
    assert [finding.message for finding in raised.value.report.findings] == snapshot
    frame["label_date"] = frame["label_date"].mask(is_test)
    assert foldseal.freeze(frame, OUT, split="side", purge=True).ok
    assert (read_manifest()["split"] == "test").sum() == is_test.sum()


@pytest.mark.parametrize("seed", range(12))
def test_span_auc_matches_scikit_learn(seed):
    rng = np.random.RandomState(seed)
    y = rng.randint(2, size=300)
    spans = rng.randint(10, size=300) + seed * (y if seed % 2 else 1 - y)
    axis = np.arange(30).astype("datetime64[D]")
    times = TimeColumns(np.zeros(300, int), spans, axis, TimeResolution())
    auc = 0.5 + abs(roc_auc_score(y, spans) - 0.5)
    assert compute_span_leakage_auc(times, Labels("binary", y)) == (
        pytest.approx(auc) if auc >= 0.9 else None
    )
    truncated_times = TimeColumns(times.time_codes[:199], spans[:199], axis, TimeResolution())
    assert compute_span_leakage_auc(truncated_times, Labels("binary", y[:199])) is None


@pytest.mark.parametrize(("sample", "has_limitation"), [("classes", True), ("timed", False)])
def test_verify_reports_inferable_labels_of_legacy_stratified_split(
    sample, has_limitation, snapshot
):
    shutil.copytree(ROOT / "fixtures" / "format-2" / sample, OUT)
    headline = audit("verify", OUT).assert_passed().audits[0]["headline"]
    assert (headline != UNPINNED_VERDICT) == has_limitation
    assert headline == snapshot


def test_verify_reports_stored_label_times_that_predict_labels(snapshot):
    frame = rename_to_course_columns(build_first_touch_frame())
    foldseal.freeze(frame.assign(y=np.arange(len(frame)) % 2), OUT)
    assert audit("verify", OUT).assert_passed().audits[0]["headline"] == UNPINNED_VERDICT
    path = OUT / "project-development-v1.csv"
    rows = pd.read_csv(path, parse_dates=["prediction_date", "label_date"])
    rows["y"] = ((rows["label_date"] - rows["prediction_date"]).dt.days < 20).astype(int)
    rows.to_csv(path, index=False)
    set_cell(OUT, path.name, 0, "y", str(rows["y"][0]))
    headline = audit("verify", OUT).assert_passed().audits[0]["headline"]
    assert "1.00" in headline
    assert headline == snapshot


@pytest.mark.parametrize(
    "name", ["source.csv", "source.parquet", "source.xls", "source.bak", "source.xlsx"]
)
@pytest.mark.parametrize("roles", [TIME_SERIES_ROLES, {"label": "up", "no_time": True}])
def test_source_table_in_directory_is_reported_as_label_exposed(name, roles):
    frame = make_time_series_frame(days=60)
    test_row_count = foldseal.freeze(frame, OUT, **roles).audits[0].evidence["splits"]["test"]["n"]
    write = {"parquet": frame.to_parquet, "xlsx": frame.to_excel}.get(name[7:], frame.to_csv)
    write(OUT / name, index=False)
    finding = audit("verify", OUT).get_finding("label-exposed")
    assert (finding["file"], finding["count"]) == (name, test_row_count)
    with pytest.raises(foldseal.AuditError) as raised:
        foldseal.freeze(frame, OUT, **roles)
    findings = raised.value.report.findings
    assert [(f.rule, f.file, f.count) for f in findings] == [
        ("label-exposed", name, test_row_count)
    ]


def test_labels_file_in_directory_is_reported_as_label_exposed():
    foldseal.freeze(make_time_series_frame(), OUT, test_labels="labels.csv", **TIME_SERIES_ROLES)
    shutil.copy("labels.csv", OUT / "notes.txt")
    assert audit("verify", OUT).get_finding("label-exposed")["file"] == "notes.txt"


def test_extra_files_without_test_labels_pass():
    frame = make_time_series_frame()
    foldseal.freeze(frame, OUT, **TIME_SERIES_ROLES)
    is_early = frame["day"] < "2021-03-01"
    frame[is_early].to_csv(OUT / "train.csv", index=False)
    frame.assign(up=frame["up"].where(is_early)).to_csv(OUT / "masked.csv", index=False)
    frame.drop(columns="up").to_parquet(OUT / "features.parquet")
    (OUT / "README.md").write_text("# A split\n\nUp, up and away.\n")
    (OUT / "plot.png").write_bytes(bytes(range(256)))
    assert audit("verify", OUT).assert_passed().get_status("label-exposed") == "passed"


@pytest.mark.parametrize(
    "content", [b"up\n1\n0\n", b"firm,day,up\nunknown,2021-05-29,1\n", b"\x00\xff"]
)
def test_incomparable_table_is_named_in_verdict(content):
    foldseal.freeze(make_time_series_frame(), OUT, **TIME_SERIES_ROLES)
    (OUT / "other.csv").write_bytes(content)
    assert "other.csv" in audit("verify", OUT).assert_passed().audits[0]["headline"]


@pytest.mark.parametrize("encoding", ["utf-16", "gbk", "cp1252"])
def test_table_in_another_encoding_is_named_in_verdict(encoding):
    frame = make_time_series_frame(days=60).assign(note="é")
    foldseal.freeze(frame, OUT, **TIME_SERIES_ROLES)
    frame.to_csv(OUT / "source.csv", index=False, encoding=encoding)
    result = audit("verify", OUT).assert_passed()
    assert result.get_status("label-exposed") == "skipped"
    assert "source.csv" in result.audits[0]["headline"]


@pytest.mark.parametrize(
    "name",
    ["source.zip", "source.pkl", "source.json", pytest.param("link.csv", marks=needs_symlinks)],
)
def test_unread_table_skips_label_exposed_and_is_named_in_headline(name):
    frame = make_time_series_frame(days=60)
    foldseal.freeze(frame, OUT, **TIME_SERIES_ROLES)
    (OUT / "settings.json").write_text('{"up": 1}', encoding="utf-8")
    if name == "link.csv":
        frame.to_csv("source.csv")
        (OUT / name).symlink_to(Path("source.csv").resolve())
    else:
        frame = frame.astype(str)
        {"pkl": frame.to_pickle, "json": frame.to_json}.get(name[7:], frame.to_csv)(OUT / name)
    result = audit("verify", OUT).assert_passed()
    assert result.get_status("label-exposed") == "skipped"
    headline = result.audits[0]["headline"]
    assert name in headline
    assert "settings.json" not in headline


def test_labels_path_inside_another_frozen_directory_is_usage_error():
    foldseal.freeze(make_time_series_frame(), OUT, **TIME_SERIES_ROLES)
    with pytest.raises(foldseal.UsageError, match=build_option_pattern("--test-labels")):
        foldseal.freeze(
            make_time_series_frame(), "other", test_labels=OUT / "labels.csv", **TIME_SERIES_ROLES
        )
    assert not (OUT / "labels.csv").exists()


@pytest.mark.parametrize(
    ("name", "values"), [("is_test", [0, 1]), ("isTrain", [True, False]), ("train", ["T", "F"])]
)
def test_unused_split_indicator_column_is_usage_error(name, values):
    frame = pd.DataFrame({"y": np.random.RandomState(1).permutation(40) / 7, name: values * 20})
    frame.to_csv("t.csv", index=False)
    for table in (frame, "t.csv"):
        with pytest.raises(foldseal.UsageError, match=name):
            foldseal.freeze(table, label="y", dry_run=True)
    assert foldseal.freeze(frame, label="y", test_size=0.2, dry_run=True).ok
    assert foldseal.freeze(frame.assign(**{name: range(40)}), label="y", dry_run=True).ok
