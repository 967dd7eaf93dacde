"""`score --each` writes one record, one gradebook row and one HTML page per submission."""

import csv
import io
import shutil
from itertools import count
from pathlib import Path

import pytest

import foldseal
from support import faults
from support.running import audit, run
from support.system import needs_symlinks

SCORE_EACH_COMMAND = [
    "score",
    "frozen",
    "--each",
    "class",
    "--output-dir",
    "out",
    "--test-labels",
    "labels.csv",
]


@pytest.fixture
def submission_writer(three_model_panel):
    frame = three_model_panel
    test = frame.loc[foldseal.load("frozen").rows(frame, "test").index]

    def write_submission(name, column, file="predictions.csv"):
        path = Path("class", name, file)
        path.parent.mkdir(parents=True, exist_ok=True)
        table = test[["firm", "day"]].assign(prediction=test[column])
        (table.to_parquet if file.endswith("parquet") else table.to_csv)(path, index=False)

    write_submission("amira", "weak")
    write_submission("boris", "random")
    write_submission("chidi", "strong", "predictions.parquet")
    return write_submission


def read_gradebook(*arguments):
    text = run(*arguments, "--format", "csv").out.removeprefix("\ufeff")
    rows = list(csv.DictReader(io.StringIO(text)))
    assert len({row["submission"] for row in rows}) == len(rows)
    return {row["submission"]: row for row in rows}


def read_records():
    return {path.name: path.read_bytes() for path in Path("out", "records").glob("[!.]*")}


def test_gradebook_has_one_ranked_row_per_submission(submission_writer):
    Path("class", "empty").mkdir()
    Path("class", "late.zip").touch()
    submission_writer("wrong", "day")
    rows = read_gradebook(*SCORE_EACH_COMMAND)
    assert {name: row["failures"] for name, row in rows.items() if row["ok"] == "false"} == {
        "empty": "file-missing: class/empty/predictions.csv",
        "late.zip": "file-unreadable: class/late.zip",
        "wrong": "value-invalid: class/wrong/predictions.csv",
    }
    scored_rows = [rows[name] for name in ("amira", "boris", "chidi")]
    by_auc = sorted(scored_rows, key=lambda row: -float(row["auc"]))
    assert [row["rank"] for row in by_auc] == ["1", "2", "3"]
    assert [row["tied_with_best"] for row in scored_rows] == ["true", "false", "true"]
    assert read_records().keys() == {"amira.json", "boris.json", "chidi.json"}
    assert sorted(path.stem for path in Path("out").glob("*.html")) == sorted(rows)
    assert not audit("verify", "frozen").assert_passed().evidence.get("test_scored")


def test_late_submission_is_added_and_changed_submission_conflicts(submission_writer):
    run(*SCORE_EACH_COMMAND, "--format", "csv", "--output", "out/grades.csv").assert_passed()
    original_records = read_records()
    submission_writer("boris", "strong")
    submission_writer("dara", "random")
    rows = read_gradebook(*SCORE_EACH_COMMAND)
    assert rows["boris"]["failures"] == "artifact-conflict: out/records/boris.json"
    assert (rows["boris"]["auc"], rows["dara"]["rank"]) == ("", "3")
    assert original_records.items() < read_records().items()
    for path in map(Path, ["out/records/amira.json", "class/amira/predictions.csv"]):
        content = path.read_bytes()
        run(*SCORE_EACH_COMMAND, "--output", path).assert_usage_error(path.name)
        assert path.read_bytes() == content


def test_cross_submission_notes_appear_only_in_summary_report(submission_writer, snapshot):
    submission_writer("elena", "weak")
    submission_writer("farid", "up")
    text = run(*SCORE_EACH_COMMAND).assert_passed().out
    assert "amira, elena" in text
    assert text.count("farid") > text.count("boris") > 0
    lines = [" ".join(line.split()) for line in text.splitlines()]
    assert [line for line in lines if "elena" in line or "farid" in line] == snapshot
    rows = read_gradebook(*SCORE_EACH_COMMAND)
    assert "'elena'" in rows["amira"]["remarks"]
    pages = {name: Path("out", f"{name}.html").read_bytes() for name in rows}
    assert f"{float(rows['amira']['auc']):.4f}".encode() in pages["amira"]
    for name in rows.keys() - {"amira"}:
        shutil.rmtree(Path("class", name))
    run(*SCORE_EACH_COMMAND).assert_passed()
    assert Path("out", "amira.html").read_bytes() == pages["amira"]


@needs_symlinks
def test_symlink_to_another_submission_is_rejected(submission_writer):
    Path("class", "linked").mkdir()
    Path("class", "linked", "predictions.csv").symlink_to(Path("../amira/predictions.csv"))
    assert read_gradebook(*SCORE_EACH_COMMAND)["linked"]["rules"] == "file-missing"


def test_dry_run_writes_nothing_and_output_dir_is_validated(submission_writer):
    files = set(Path().rglob("*"))
    result = run(*SCORE_EACH_COMMAND[:4], *SCORE_EACH_COMMAND[6:], "--dry-run")
    assert "auc" not in result.assert_passed().out
    assert set(Path().rglob("*")) == files
    run(*SCORE_EACH_COMMAND[:4], *SCORE_EACH_COMMAND[6:]).assert_usage_error("--output-dir")
    run(*SCORE_EACH_COMMAND[:5], "class/out", *SCORE_EACH_COMMAND[6:]).assert_usage_error(
        "--output-dir"
    )
    assert not Path("class", "out").exists()


def test_disk_full_at_any_call_leaves_complete_records_and_rerun_recovers(submission_writer):
    run(*SCORE_EACH_COMMAND).assert_passed()
    expected_records = read_records()
    for call_number in count(1):
        shutil.rmtree("out", ignore_errors=True)
        with faults.inject_fault(call_number, faults.raise_disk_full) as calls:
            assert run(*SCORE_EACH_COMMAND).code in (0, 2)
        assert read_records().items() <= expected_records.items()
        run(*SCORE_EACH_COMMAND).assert_passed()
        assert read_records() == expected_records
        if len(calls) < call_number:
            break
    assert call_number > 9
