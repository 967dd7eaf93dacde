"""The hook rejects staged test labels, and imports no large library for other commits."""

import shutil
import sys
from pathlib import Path

import pytest

from git_history.repositories import FROZEN_DIRECTORY, commit_all, git, verify_staged
from support.directories import make_panel_rows, read_rows, write_rows
from support.running import audit, run_subprocess
from support.system import needs_program

pytestmark = pytest.mark.usefixtures("repository")


@pytest.fixture
def labels(repository, tmp_path):
    rows = [{"id": f"r{number}", "y": number % 3} for number in range(60)]
    table, labels = write_rows(tmp_path / "table.csv", rows), tmp_path / "labels.csv"
    options = ("--id", "id", "--label", "y", "--no-time", "--test-labels", labels)
    audit("freeze", table, "--out", tmp_path / "split", *options).assert_passed()
    return labels


@pytest.mark.parametrize("name", ["labels.csv", "docs/notes.txt"])
def test_staged_labels_file_is_rejected_unless_allowed(labels, name):
    Path("docs").mkdir()
    shutil.copy(labels, name)
    result = verify_staged()
    assert result.get_finding("label-exposed")["file"] == Path(name).name
    assert read_rows(labels)[0]["commitment_key"] not in result.out
    assert "foldseal-test-labels" in result.out
    Path(".gitattributes").write_text(f"{name} foldseal-test-labels\n")
    verify_staged().assert_passed()


def test_labels_overwriting_tracked_file_are_rejected(labels):
    Path("notes.txt").write_text("hello")
    commit_all()
    shutil.copy(labels, "notes.txt")
    git("add", "-A")
    Path("notes.txt").write_text("only the index has them")
    audit("verify", "--staged").get_finding("label-exposed")


@needs_program("git-lfs")
def test_labels_tracked_by_lfs_are_rejected(labels):
    git("lfs", "install", "--local")
    git("lfs", "track", "labels.csv")
    shutil.copy(labels, "labels.csv")
    verify_staged().get_finding("label-exposed")


def test_source_table_in_frozen_directory_is_rejected():
    write_rows(FROZEN_DIRECTORY / "source.csv", make_panel_rows())
    assert verify_staged().get_finding("label-exposed")["file"] == "source.csv"


def test_unrelated_commit_imports_no_large_library():
    Path("notes.txt").write_text("commitment_key is a column's name")
    git("add", "-A")
    command = [sys.executable, "-X", "importtime", "-m", "foldseal"]
    imported = run_subprocess("verify", "--staged", command=command).assert_passed().err
    # Positive control: the import log is present.
    assert "foldseal.cli" in imported
    assert not [name for name in ("numpy", "pyarrow", "pydantic") if name in imported]
