"""`score --each` audits submitted frozen directories and features, and remarks on outliers."""

import csv
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import foldseal
from foldseal.artifacts import layout
from foldseal.reports.signatures import is_report
from foldseal.verifying import pipeline
from git_history.repositories import commit_all, git
from support.running import run

ROW_COUNT = 1500
ROLES = {"id": "id", "label": "y"}


@pytest.fixture
def frame():
    x, z, noise = np.random.default_rng(0).normal(size=(3, ROW_COUNT))
    table = pd.DataFrame({"id": np.arange(ROW_COUNT), "x": x, "z": z})
    table["y"] = (x + 1.5 * noise > 0).astype(int)
    foldseal.freeze(table, "frozen", test_labels="labels.csv", **ROLES)
    assert foldseal.folds("frozen")
    return table


def write_submission(frame, name, signal=None, *, has_copy=False, features=None):
    directory = Path("class", name)
    directory.mkdir(parents=True)
    noise = np.random.default_rng(list(name.encode())).normal(size=ROW_COUNT)
    signal = (frame["x"] if signal is None else signal) + 0.3 * noise
    predictions = frame[["id"]].assign(prediction=1 / (1 + np.exp(-signal)))
    is_test = frame["id"].isin(pd.read_csv("labels.csv")["id"])
    predictions[is_test].to_csv(directory / "predictions.csv", index=False)
    if has_copy:
        shutil.copytree("frozen", directory / "split")
    if features is not None:
        features.to_csv(directory / "features.csv", index=False)
    return directory


def score_class(**options):
    output_directory = None if options.get("dry_run") else "out"
    report = foldseal.score(
        "frozen", each="class", test_labels="labels.csv", output_dir=output_directory, **options
    )
    audits = {audit.submission: audit for audit in report.audits}
    assert len(audits) == len(report.audits)
    return audits


def freeze_edited_labels(frame, directory):
    edited = frame.assign(y=frame["y"].where(frame["id"] > 20, 1 - frame["y"]))
    foldseal.freeze(edited, directory, test_labels="other-labels.csv", **ROLES)


def test_gradebook_combines_verification_features_and_score(frame):
    features = frame[["id", "x", "z"]]
    write_submission(frame, "minimal")
    write_submission(frame, "complete", has_copy=True, features=features)
    write_submission(frame, "leaky", 9 * frame["y"], features=features.assign(z=frame["y"]))
    freeze_edited_labels(frame, write_submission(frame, "edited") / "split")
    command = "score frozen --each class --test-labels labels.csv --output-dir out --format csv"
    for _ in range(2):
        assert run(*command.split(), "--output", "grades.csv").code == 1
    reader = csv.DictReader(Path("grades.csv").read_text(encoding="utf-8-sig").splitlines())
    rows = {row["submission"]: row for row in reader}
    assert reader.fieldnames[0] == "submission"
    assert {name: row["failures"] for name, row in rows.items()} == {
        "complete": "",
        "edited": f"hash-mismatch: class/edited/split/{layout.CONTRACT}",
        "leaky": "label-proxy: class/leaky/features.csv",
        "minimal": "",
    }
    assert {rows["complete"]["rank"], rows["minimal"]["rank"]} == {"1", "2"}
    assert rows["edited"]["rank"] == rows["leaky"]["rank"] == ""
    assert len({row["contract_sha256"] for row in rows.values()}) == 1
    for name, row in rows.items():
        assert row["auc"]
        assert Path("out", "records", f"{name}.json").exists()
        assert "retire" not in Path("out", f"{name}.html").read_text(encoding="utf-8")
    text = run(*command.split()[:-2]).out
    assert "FAIL  class/leaky" in text


def test_verify_page_does_not_advise_retirement(frame):
    copy = write_submission(frame, "ann", has_copy=True) / "split"
    freeze_edited_labels(frame, "edited")
    git("init")
    commit_all()
    shutil.rmtree(copy)
    shutil.copytree("edited", copy)
    report = foldseal.verify("class", each=True, output_dir="pages")
    assert any(layout.RETIRED in finding.advice for finding in report.findings)
    page = Path("pages", "ann.html").read_text(encoding="utf-8")
    assert "frozen-changed" in page
    assert "retire" not in page


def test_restored_copy_passes_with_recorded_score(frame):
    copy = write_submission(frame, "ann", has_copy=True) / "split"
    with (copy / layout.DEVELOPMENT).open("a") as stream:
        stream.write("\n")
    assert score_class(dry_run=True)["ann"].failed_rules == ["hash-mismatch"]
    metrics = score_class()["ann"].evidence["metrics"]
    shutil.copy(Path("frozen", layout.DEVELOPMENT), copy)
    audit = score_class()["ann"]
    assert (audit.ok, audit.evidence["metrics"], audit.evidence["rank"]) == (True, metrics, 1)


def test_identical_copies_are_audited_once(frame, monkeypatch):
    for name in ("a", "b", "c", "d"):
        write_submission(frame, name, has_copy=True)
    plan_name = foldseal.verify("frozen").audits[0].evidence["plan"]
    for name in ("c", "d"):
        for file_name in layout.get_plan_files(plan_name):
            Path("class", name, "split", file_name).unlink()
    paths, audit_directory = [], pipeline.audit_directory

    def record_path(directory, *arguments):
        paths.append(directory.path.as_posix())
        return audit_directory(directory, *arguments)

    monkeypatch.setattr(pipeline, "audit_directory", record_path)
    assert all(audit.ok for audit in score_class().values())
    assert paths == ["frozen", "class/c/split"]


def test_plan_with_reference_name_must_match_reference(frame):
    copy = write_submission(frame, "ann", has_copy=True) / "split"
    for directory, split_count in (("frozen", 3), (copy, 4)):
        policy = {
            "schema_version": "2",
            "name": "cv",
            "construction": "k-fold",
            "folds": split_count,
        }
        assert foldseal.folds(directory, policy=policy)
    assert score_class()["ann"].failed_rules == ["hash-mismatch"]


def test_submitted_test_labels_are_exposed(frame):
    shutil.copy("labels.csv", write_submission(frame, "ann", has_copy=True))
    (finding,) = score_class()["ann"].findings
    assert (finding.rule, finding.file) == ("label-exposed", "class/ann/labels.csv")


def test_allowed_column_is_excluded_where_present(frame):
    write_submission(frame, "ann", has_copy=True, features=frame[["id", "x"]].assign(z=frame["y"]))
    write_submission(frame, "bob", features=frame[["id", "x"]])
    Path("class", "ann", "split", "notes.txt").write_text("notes")
    assert score_class()["ann"].failed_rules == ["label-proxy"]
    assert all(audit.ok for audit in score_class(allow_columns="z").values())


def test_unusable_features_fail_only_their_submission(frame):
    features = frame[["id", "x"]]
    write_submission(frame, "other_keys", features=features.assign(id=frame["id"] + ROW_COUNT))
    (write_submission(frame, "empty") / "features.csv").touch()
    features.to_parquet(write_submission(frame, "parquet") / "features.parquet")
    (write_submission(frame, "package") / "features").mkdir()
    audits = score_class(encoding="latin-1")
    assert {name for name, audit in audits.items() if not audit.ok} == {"other_keys", "empty"}
    assert audits["parquet"].evidence["matched_rows"] == ROW_COUNT


@pytest.mark.parametrize("metric", ["auc", "log_loss"])
@pytest.mark.parametrize("outlier_count", [0, 1, 2])
def test_outliers_are_reported_only_to_grader(frame, metric, outlier_count):
    for index in range(4):
        write_submission(frame, f"honest{index}")
    write_submission(frame, "inverted", -frame["x"])
    expected = {f"outlier{index}" for index in range(outlier_count)}
    for name in expected:
        write_submission(frame, name, frame["z"] + 5 * frame["y"] - 2.5)
    audits = score_class(metric=metric)
    assert all(audit.ok for audit in audits.values())
    assert {name for name, audit in audits.items() if audit.evidence["outlier"]} == expected
    for name in expected:
        assert any("far above" in note for note in audits[name].notes)
        assert "far above" not in Path("out", f"{name}.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(("label_weight", "is_outlier"), [(0.2, False), (4, True)])
def test_outlier_without_intervals_requires_large_gap(frame, monkeypatch, label_weight, is_outlier):
    monkeypatch.setattr("foldseal.scoring.ranking.compute_confidence_interval", lambda *_: None)
    for name in ("a", "b", "c"):
        write_submission(frame, name)
    write_submission(frame, "best", frame["x"] + label_weight * frame["y"])
    evidence = score_class()["best"].evidence
    assert (evidence["rank"], evidence["outlier"]) == (1, is_outlier)


@pytest.mark.parametrize("prefix", ["", "submission,", '\ufeff"submission";'])
def test_both_csv_headers_are_recognized_as_reports(prefix):
    path = Path("grades.csv")
    path.write_text(f"{prefix}path,ok,headline,findings,rules,first_finding\n", encoding="utf-8")
    assert is_report(path)
