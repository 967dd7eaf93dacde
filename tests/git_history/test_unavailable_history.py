"""An impossible git comparison is reported, and an unchanged work tree passes."""

import os
import re
import shutil
import sys
from pathlib import Path

import pytest

import foldseal
from git_history.repositories import FROZEN_DIRECTORY, commit_all, get_headline, git, verify_staged
from support.directories import (
    CONTRACT,
    DEVELOPMENT,
    MANIFEST,
    TABLES,
    flip_label,
    hash_file,
    make_panel_rows,
    write_directory,
)
from support.running import audit, run
from support.system import needs_symlinks


def mask_hashes(text):
    return re.sub(r"\b[0-9a-f]{10,}\b", "<hash>", text)


def get_usage_error(*arguments):
    """Return the error message, with the working directory replaced by a placeholder."""
    result = run(*arguments)
    assert (result.code, result.out) == (2, "")
    return result.err.replace(Path.cwd().as_posix(), "<cwd>")


@pytest.mark.parametrize("variable", ["PATH", "GIT_TEST_ASSUME_DIFFERENT_OWNER"])
def test_git_failure_is_usage_error_or_named_in_verdict(
    repository, monkeypatch, variable, snapshot
):
    monkeypatch.setenv(variable, "1")
    pin = ("--contract-sha256", hash_file(FROZEN_DIRECTORY / CONTRACT))
    for options in ((), (*pin, "--against", "main")):
        message = get_usage_error("verify", *options)
        if variable == "PATH":
            assert message == snapshot
        else:
            assert "--add safe.directory" in message
    for arguments in (("verify", *pin), ("folds", FROZEN_DIRECTORY), ("verify", "--no-git")):
        result = audit(*arguments).assert_passed()
        assert result.get_status("frozen-changed") == "skipped"
        assert get_headline(result) == snapshot


def test_no_git_option_skips_history_comparison(repository):
    flip_label(FROZEN_DIRECTORY)
    assert audit("verify", "--no-git").assert_passed().get_status("frozen-changed") == "skipped"
    assert foldseal.verify(no_git=True).ok
    run("verify", "--no-git", "--against", "main").assert_usage_error("--no-git")
    run("verify", "--no-git", "--staged").assert_usage_error("--no-git")


def test_git_executable_in_working_directory_is_not_run(repository, monkeypatch):
    for name in ("git", "git.exe"):
        Path(name).write_text("#!/bin/sh\nexit 9\n")
        Path(name).chmod(0o755)
    monkeypatch.setenv("PATH", os.curdir, prepend=os.pathsep)
    assert "git_revision" in audit("verify").assert_passed().evidence


def test_path_on_another_drive_is_reported_as_absolute(repository, monkeypatch):
    def raise_drive_mismatch(path):
        raise ValueError("path is on mount 'D:', start on mount 'C:'")

    shutil.rmtree(FROZEN_DIRECTORY)
    monkeypatch.setattr(os.path, "relpath", raise_drive_mismatch)
    assert [entry.path for entry in foldseal.verify().audits] == [
        FROZEN_DIRECTORY.absolute().as_posix()
    ]


def test_gitignored_contract_requires_pin(empty_repository, snapshot):
    Path(".gitignore").write_text("my data/\n")
    commit_all()
    for options in (("--against", "main"), ()):
        assert get_usage_error("verify", *options) == snapshot
    pinned = audit(
        "verify", "--contract-sha256", hash_file(FROZEN_DIRECTORY / CONTRACT)
    ).assert_passed()
    assert pinned.get_status("frozen-changed") == "skipped"
    assert get_headline(pinned) == snapshot
    git("add", "--force", FROZEN_DIRECTORY / CONTRACT)
    commit_all()
    audit("verify", "--against", "main").assert_passed()


def move_tables_to_cache(cache):
    cache.mkdir()
    for name in TABLES:
        (FROZEN_DIRECTORY / name).symlink_to((FROZEN_DIRECTORY / name).rename(cache / name))


SYMLINK_STORAGE = [
    pytest.param(storage, marks=needs_symlinks) for storage in ("links", "ignored links")
]


@pytest.mark.parametrize("storage", ["ignored", *SYMLINK_STORAGE])
@pytest.mark.parametrize("is_initially_external", [True, False])
def test_tables_may_be_stored_outside_git(
    empty_repository, tmp_path, storage, is_initially_external
):
    if not is_initially_external:
        commit_all()
        git("rm", "--cached", "*.csv")
    if "links" in storage:
        move_tables_to_cache(tmp_path / "cache")
    if "ignored" in storage:
        Path(".gitignore").write_text("*.csv\n")
    verify_staged().assert_passed()
    commit_all()
    audit("verify", "--against", "main").assert_passed()
    audit("folds", FROZEN_DIRECTORY).assert_passed()
    flip_label(FROZEN_DIRECTORY)
    assert "frozen-changed" in verify_staged().rules & audit("verify").rules


@needs_symlinks
@pytest.mark.parametrize("options", [(), ("--staged",)])
def test_mismatched_symlink_target_is_not_disclosed(empty_repository, tmp_path, options):
    move_tables_to_cache(tmp_path / "cache")
    target = tmp_path / "cache" / MANIFEST
    target.write_text("private,words\nare,here\n")
    git("add", "-A")
    result = audit("verify", *options)
    assert result.get_finding("file-missing")["file"] == MANIFEST
    assert "private" not in result.out
    assert hash_file(target) not in result.out


@needs_symlinks
def test_each_option_rejects_only_symlinks_outside_submission(empty_repository, tmp_path):
    move_tables_to_cache(FROZEN_DIRECTORY.parent.absolute() / "cache")
    for name in TABLES:
        target = (FROZEN_DIRECTORY / name).resolve()
        (FROZEN_DIRECTORY / name).unlink()
        (FROZEN_DIRECTORY / name).symlink_to(target.rename(target.with_suffix(".cached")))
    audit("verify", "--each", ".").assert_passed()
    assert audit("verify", "--each", FROZEN_DIRECTORY.parent).rules == {"file-missing"}


def test_sparse_checkout_is_reported_and_changes_are_detected(repository, snapshot):
    write_directory(Path("other"), make_panel_rows(seed=1))
    commit_all()
    git("sparse-checkout", "set", "other")
    assert not FROZEN_DIRECTORY.exists()
    audits = audit("verify", "--against", "HEAD~").assert_passed().audits
    (excluded,) = [entry for entry in audits if Path(entry["path"]) == FROZEN_DIRECTORY]
    assert mask_hashes(excluded["headline"]) == snapshot
    git("sparse-checkout", "disable")
    flip_label(FROZEN_DIRECTORY)
    commit_all()
    git("sparse-checkout", "set", "other")
    assert audit("verify").rules == {"frozen-changed"}


def test_content_filter_gives_no_false_positive(empty_repository, tmp_path):
    script = tmp_path / "reverse.py"
    script.write_text("import sys\nsys.stdout.buffer.write(sys.stdin.buffer.read()[::-1])")
    for direction in ("clean", "smudge"):
        command = f'"{Path(sys.executable).as_posix()}" -S "{script.as_posix()}"'
        git("config", f"filter.reverse.{direction}", command)
    Path(".gitattributes").write_text("project-* filter=reverse\n")
    verify_staged().assert_passed()
    commit_all()
    audit("verify").assert_passed()
    flip_label(FROZEN_DIRECTORY)
    assert {finding["file"] for finding in audit("verify").findings} == {CONTRACT, DEVELOPMENT}


def test_missing_blob_in_partial_clone_is_usage_error(repository, monkeypatch):
    git("config", "uploadpack.allowFilter", "true")
    git("clone", "--filter=blob:none", "--no-local", ".", "../clean")
    audit("verify", "../clean").assert_passed()
    flip_label(FROZEN_DIRECTORY)
    commit_all()
    git("clone", "--filter=blob:none", "--no-local", ".", "../changed")
    monkeypatch.chdir("../changed")
    run("verify", "--against", "HEAD~").assert_usage_error("--refetch")
    git("fetch", "--refetch", "--no-filter")
    audit("verify").get_finding("frozen-changed")


def test_corrupt_repository_fails_only_its_submission(directory, tmp_path):
    for name in ("ada", "bo"):
        shutil.copytree(directory, tmp_path / "class" / name)
    (tmp_path / "class/ada/.git").write_text("not a repository")
    result = audit("verify", "--each", "class")
    assert [entry["ok"] for entry in result.audits] == [False, True]


def test_unstaged_unignored_table_is_reported_missing(empty_repository):
    git("add", FROZEN_DIRECTORY / CONTRACT)
    assert audit("verify", "--staged").rules == {"file-missing"}


def test_unknown_revision_is_usage_error_with_only_retired_directory(repository):
    Path("retired-artifacts.txt").write_text(
        f"{hash_file(FROZEN_DIRECTORY / CONTRACT)} no longer used"
    )
    shutil.rmtree(FROZEN_DIRECTORY)
    run("verify", "--against", "typo").assert_usage_error("typo")


def test_corrupt_nested_repository_is_usage_error(repository):
    (FROZEN_DIRECTORY / ".git").mkdir()
    # The message quotes the output of git itself.
    run("verify").assert_usage_error("not a git repository")
