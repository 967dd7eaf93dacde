"""`score --each` with unusual, misplaced and duplicate submission files."""

import html
from pathlib import Path

import pandas as pd
import pytest

import foldseal


@pytest.fixture
def table():
    """Return 100 test rows with predictions. The contract has no test label commitment."""
    days = pd.date_range("2024-01-01", periods=500).strftime("%Y-%m-%d")
    frame = pd.DataFrame({"day": days, "y": [int(n % 3 == 0) for n in range(500)]})
    frame.to_csv("labels.csv", index=False)
    foldseal.freeze(frame, "frozen", time="day", horizon=0, label="y")
    test = foldseal.load("frozen").rows(frame, "test")
    return test.assign(prediction=[n * 37 % 101 / 101 for n in range(len(test))])


def write_submission(file, table, encoding="utf-8"):
    (path := Path("class", file)).parent.mkdir(parents=True, exist_ok=True)
    table.to_csv(path, index=False, encoding=encoding)


def score_submissions(test_labels="labels.csv", **options):
    output_directory = None if options.get("dry_run") else "out"
    report = foldseal.score(
        "frozen", each="class", output_dir=output_directory, test_labels=test_labels, **options
    )
    return {audit.submission: audit for audit in report.audits}


def test_read_options_apply_to_every_submission(table):
    day_first = table.assign(day=pd.to_datetime(table["day"]).dt.strftime("%d/%m/%Y"), 备注="好")
    write_submission("matching/predictions.csv", day_first, "gbk")
    write_submission("other-encoding/predictions.csv", day_first)
    audits = score_submissions(
        None, split="test", dry_run=True, encoding="gbk", date_format="%d/%m/%Y"
    )
    assert {name: audit.ok for name, audit in audits.items()} == {
        "matching": True,
        "other-encoding": False,
    }


@pytest.mark.parametrize("final_sheet", ["final", "renamed"])
def test_only_the_named_sheet_is_read(table, final_sheet):
    write_submission("text/predictions.csv", table)
    Path("class", "workbook").mkdir()
    with pd.ExcelWriter("class/workbook/predictions.xlsx") as writer:
        table.to_excel(writer, sheet_name="draft", index=False)
        table[["day"]].to_excel(writer, sheet_name=final_sheet, index=False)
    audits = score_submissions(sheet="final")
    assert (audits["text"].ok, audits["workbook"].ok) == (True, False)
    assert not Path("out", "records", "workbook.json").exists()


def test_identical_to_lists_are_truncated_after_first_submission(table):
    for index in range(25):
        write_submission(f"{index:02}/predictions.csv", table)
    counts = [len(audit.evidence["identical_to"]) for audit in score_submissions().values()]
    assert counts == [24] + [10] * 24


def test_misplaced_predictions_fail_and_unrelated_files_are_ignored(table, snapshot):
    write_submission("wrapped/homework/predictions.csv", table)
    write_submission("twice/predictions.csv.csv", table)
    write_submission("loose.csv", table.assign(备注="好"), "gbk")
    write_submission("roster.csv", pd.DataFrame({"name": ["wrapped"], "mark": [1]}))
    messages = {name: audit.findings[0].message for name, audit in score_submissions().items()}
    assert messages.keys() == {"wrapped", "twice", "loose.csv"}
    assert "homework" in messages["wrapped"]
    assert "'predictions.csv.csv'" in messages["twice"]
    assert messages["loose.csv"] == snapshot


def test_rounded_duplicate_is_detected_and_similar_model_is_not(table):
    write_submission("first/predictions.csv", table)
    write_submission("rounded/predictions.csv", table.round(6))
    write_submission(
        "similar/predictions.csv", table.assign(prediction=table["prediction"] * 0.999)
    )
    duplicates = {
        name: audit.evidence["identical_to"] for name, audit in score_submissions().items()
    }
    assert duplicates == {"first": ["rounded"], "rounded": ["first"], "similar": []}


def test_hard_class_predictions_add_note_in_dry_run_and_scoring(table, snapshot):
    write_submission("classes/predictions.csv", table.round())
    write_submission("probabilities/predictions.csv", table)
    for audits in (score_submissions(dry_run=True), score_submissions()):
        (note,) = set(audits["classes"].notes) - set(audits["probabilities"].notes)
        assert note == snapshot
    page = Path("out", "classes.html").read_bytes()
    assert note in html.unescape(page.decode())
    score_submissions()
    assert Path("out", "classes.html").read_bytes() == page


@pytest.mark.parametrize("changed_options", [{"metric": "log_loss"}, {"test_labels": "other.csv"}])
def test_late_submission_with_other_metric_or_labels_conflicts(table, changed_options):
    labels = pd.read_csv("labels.csv")
    labels.assign(y=1 - labels["y"]).to_csv("other.csv", index=False)
    write_submission("early/predictions.csv", table)
    score_submissions()
    write_submission("late/predictions.csv", table)
    late = score_submissions(**changed_options)["late"]
    assert (late.failed_rules, "metrics" in late.evidence) == (["artifact-conflict"], False)
    assert all(audit.ok for audit in score_submissions().values())
