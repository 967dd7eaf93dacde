"""Byte-identical submissions share one audit, and each gets a separate verdict."""

import shutil
from pathlib import Path

import pytest

import foldseal
from foldseal.verifying import pipeline
from git_history.repositories import commit_all, git
from support.directories import (
    CONTRACT,
    FOLDS,
    KEYS,
    MANIFEST,
    POLICY,
    TABLES,
    edit_bytes,
    flip_label,
    make_panel_rows,
    read_rows,
    write_directory,
    write_rows,
)
from support.running import audit, run_subprocess
from support.system import needs_symlinks


@pytest.fixture
def copies(directory):
    foldseal.folds(directory)
    return [shutil.copytree(directory, Path("class", name)) for name in "abc"]


@pytest.fixture
def audited_names(monkeypatch):
    names, audit_directory = [], pipeline.audit_directory

    def record_audit(artifact_directory, *arguments):
        names.append(artifact_directory.path.name)
        return audit_directory(artifact_directory, *arguments)

    monkeypatch.setattr(pipeline, "audit_directory", record_audit)
    return names


def verify_submissions():
    return [result.ok for result in foldseal.verify("class", each=True).audits]


def test_identical_directories_are_audited_once_with_unchanged_reports(copies, audited_names):
    batch_audits = audit("verify", "class", "--each").audits
    assert audited_names == ["a"]
    individual_audits = [
        audit("verify", path).audits[0] | {"submission": path.name} for path in copies
    ]
    assert batch_audits == individual_audits


@pytest.mark.parametrize("name", [CONTRACT, *TABLES, POLICY, FOLDS])
def test_single_changed_byte_in_any_artifact_is_detected(copies, name):
    edit_bytes(copies[1] / name, lambda content: content[:-2] + b"?" + content[-1:])
    assert verify_submissions() == [True, False, True]


def test_exposed_labels_in_extra_table_of_equal_size_are_detected(copies):
    rows = read_rows(copies[0] / MANIFEST)
    for copy, split in zip(copies, ("train", "test", "train"), strict=True):
        row = next(row for row in rows if row["split"] == split)
        write_rows(copy / "extra.csv", [row | {"y": "1"}], [*KEYS, "y"])
    assert verify_submissions() == [True, False, True]


@needs_symlinks
def test_symlink_to_identical_bytes_is_audited_separately(copies):
    (copies[1] / MANIFEST).unlink()
    (copies[1] / MANIFEST).symlink_to((copies[0] / MANIFEST).absolute())
    shutil.rmtree(copies[2])
    copies[2].mkdir()
    (copies[2] / "work").symlink_to(copies[0].absolute(), target_is_directory=True)
    assert verify_submissions() == [True, False, False]


def test_identical_directories_are_compared_with_separate_histories(copies, monkeypatch):
    flip_label(copies[1])
    with monkeypatch.context() as patch:
        patch.chdir("class")
        git("init")
        commit_all()
    shutil.copytree(copies[0], copies[1], dirs_exist_ok=True)
    assert verify_submissions() == [True, False, True]


def test_directory_modified_during_audit_does_not_share_result(copies, monkeypatch):
    for copy in copies:
        (copy / FOLDS).write_bytes(b"{}")
    audit_directory = pipeline.audit_directory

    def repair_and_audit(*arguments):
        (copies[0] / FOLDS).unlink(missing_ok=True)
        return audit_directory(*arguments)

    monkeypatch.setattr(pipeline, "audit_directory", repair_and_audit)
    assert verify_submissions() == [True, False, False]


def test_multiprocess_report_matches_single_process_report():
    for seed in range(100):
        directory = write_directory(Path("class", f"{seed:03d}"), make_panel_rows(seed=seed))
        if seed % 7 == 0:
            (directory / MANIFEST).unlink()
    arguments = ("verify", "class", "--each", "--policy", "expanding-date-blocks")
    assert run_subprocess(*arguments, "--format", "json").audits == audit(*arguments).audits
