"""Test labels in a staged table, in a submission, and in a subdirectory of a frozen directory."""

import shutil
import sys
from pathlib import Path

import pandas as pd
import pytest

import foldseal
from foldseal.tables.io.source import KNOWN_FORMAT_SUFFIXES
from foldseal.verifying.table_headers import TABLE_SUFFIXES
from git_history.repositories import FROZEN_DIRECTORY, commit_all, get_headline, git, verify_staged
from support.directories import make_panel_rows, write_rows
from support.running import audit, run_subprocess

pytestmark = pytest.mark.usefixtures("repository")

SOURCE = pd.DataFrame(make_panel_rows())
TEST_ROW_COUNT = int((SOURCE["split"] == "test").sum())
WRITERS = {
    "all.csv": SOURCE.to_csv,
    "all.bak": lambda path: SOURCE.rename(columns=str.upper).to_csv(path, sep=";", quoting=1),
    "all.txt": lambda path: Path(path).write_text(
        "Export\n" + SOURCE.to_csv(sep="\t", index=False)
    ),
    "all.csv.gz": SOURCE.to_csv,
    "all.parquet": SOURCE.to_parquet,
    "all.jsonl": lambda path: SOURCE.to_json(path, orient="records", lines=True),
}


def test_table_suffixes_cover_every_reader():
    uncovered = {suffix for suffix in KNOWN_FORMAT_SUFFIXES if not suffix.endswith(TABLE_SUFFIXES)}
    # A .json file counts as a table only if it names the columns.
    assert uncovered <= {".json"}


@pytest.mark.parametrize("name", WRITERS)
def test_staged_table_is_rejected_unless_allowed(name):
    WRITERS[name](name)
    git("add", "-A")
    Path(name).write_text("Only the index has the labels.")
    finding = audit("verify", "--staged").get_finding("label-exposed")
    assert (finding["file"], finding["count"]) == (name, TEST_ROW_COUNT)
    Path(".gitattributes").write_text(f"{name} foldseal-test-labels\n")
    git("add", ".gitattributes")
    audit("verify", "--staged").assert_passed()


def test_staged_table_without_test_labels_passes():
    SOURCE[SOURCE["split"] != "test"].to_csv("train.csv")
    SOURCE.drop(columns="y").to_parquet("features.parquet")
    assert verify_staged().assert_passed().audits == []


def test_staged_table_that_cannot_be_read_is_reported():
    SOURCE.to_pickle("all.pkl")
    assert "all.pkl" in get_headline(verify_staged().assert_passed())
    SOURCE.to_csv("all.csv", encoding="utf-16")
    assert verify_staged().get_finding("file-unreadable")["file"] == "all.csv"


def test_position_keys_report_label_exposure_only_for_source_table():
    frames = [pd.DataFrame({"x": range(90), "y": [n // k % 2 for n in range(90)]}) for k in (1, 2)]
    for seed, frame in enumerate(frames):
        foldseal.freeze(frame, f"split-{seed}", label="y", no_time=True, seed=seed)
    verify_staged().assert_passed()
    commit_all()
    frames[0].to_csv("source.csv", index=False)
    assert len(verify_staged().findings) == 1


def test_second_split_of_same_table_is_reported_as_label_exposed():
    frame = pd.DataFrame({"id": [f"r{n}" for n in range(90)], "y": [0, 1] * 45})
    foldseal.freeze(frame, "first", id="id", label="y", seed=1)
    commit_all()
    shutil.copytree("first", "copy")
    verify_staged().assert_passed()
    foldseal.freeze(frame, "second", id="id", label="y", seed=2)
    assert verify_staged().rules == {"label-exposed"}


def test_table_without_label_column_imports_no_numpy():
    write_rows(
        Path("features.csv"), [row | {"y": "y"} for row in make_panel_rows()], ["order_book_id"]
    )
    Path("answers.csv").write_text("order_book_id,prediction_date,done\nA,2020-01-01,y\n")
    Path("points.csv").write_text("x,y\n1,2\n")
    Path("plot.png").write_bytes(bytes(range(256)))
    git("add", "-A")
    command = [sys.executable, "-X", "importtime", "-m", "foldseal"]
    imported = run_subprocess("verify", "--staged", command=command).assert_passed().err
    # Positive control: the import log is present.
    assert "foldseal.cli" in imported
    assert "numpy" not in imported


@pytest.mark.parametrize("location", ["work/extra/deep", "data"])
def test_each_option_fails_only_submission_with_test_labels(location):
    for student in ("a", "b", "c"):
        shutil.copytree(FROZEN_DIRECTORY, f"class/{student}/work")
        Path("class", student, location).mkdir(parents=True)
        # The files have equal sizes, so the submissions differ only in content.
        table = SOURCE if student == "b" else SOURCE.rename(columns={"y": "z"})
        table.to_csv(Path("class", student, location, "all.csv"))
    result = audit("verify", "--each", "class")
    assert [entry["ok"] for entry in result.audits] == [True, False, True]
    assert Path("class/b/work", result.get_finding("label-exposed")["file"]).is_file()


def test_each_option_headline_names_allowed_test_labels_table():
    shutil.copytree(FROZEN_DIRECTORY, "class/a/work")
    SOURCE.to_csv("class/a/all.csv")
    Path(".gitattributes").write_text("all.csv foldseal-test-labels\n")
    assert "all.csv" in get_headline(audit("verify", "--each", "class").assert_passed())


def test_labels_in_subdirectory_of_frozen_directory_are_detected():
    (FROZEN_DIRECTORY / "old/raw").mkdir(parents=True)
    SOURCE.to_csv(FROZEN_DIRECTORY / "old/raw/all.csv")
    assert audit("verify").get_finding("label-exposed")["file"] == "old/raw/all.csv"
    assert len(verify_staged().findings) == 1
    commit_all()
    assert audit("verify", "--staged").get_finding("label-exposed")["file"] == "old/raw/all.csv"
