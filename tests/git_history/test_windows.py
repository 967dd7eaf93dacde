"""Git on Windows: line ending conversion, case-insensitive names and path formats."""

import shutil
from pathlib import Path

import pytest

from foldseal.git.repository import Repository
from foldseal.git.worktree import WorkTreeComparator
from git_history.repositories import FROZEN_DIRECTORY, commit_all, git, verify_staged
from support.directories import CONTRACT, DEVELOPMENT, flip_label, write_rows
from support.running import audit
from support.system import IS_CASE_INSENSITIVE, needs_case_insensitive_paths, needs_windows

pytestmark = pytest.mark.usefixtures("repository")

PATH_FORMATS = {
    "backslashes": lambda path: f".\\{path}\\",
    "lowercase drive letter": lambda path: f"{Path.cwd().drive.lower()}{str(path.absolute())[2:]}",
    "no drive letter": lambda path: str(path.absolute())[2:],
    "drive-relative": lambda path: f"{Path.cwd().drive}{path}",
    "uppercase": lambda path: str(path.absolute()).upper(),
    "trailing dot": lambda path: f"{path}.",
}


def get_changed_files(result):
    assert result.rules == {"frozen-changed"}, result
    return {finding["file"] for finding in result.findings}


def test_frozen_split_verifies_with_autocrlf():
    git("config", "core.autocrlf", "true")
    table = write_rows(Path("../table.csv"), [{"id": f"r{n}", "y": n % 3} for n in range(60)])
    audit(
        "freeze", table, "--out", "split", "--id", "id", "--label", "y", "--no-time"
    ).assert_passed()
    audit("folds", "split").assert_passed()
    verify_staged().assert_passed()
    commit_all()
    git("clone", "-c", "core.autocrlf=true", ".", "../clone")
    assert "git_revision" in audit("verify", "../clone/split").assert_passed().evidence


@needs_windows
@pytest.mark.parametrize("path_format", PATH_FORMATS)
def test_every_path_format_is_compared_with_history(path_format):
    path_argument = PATH_FORMATS[path_format](FROZEN_DIRECTORY)
    assert "git_revision" in audit("verify", path_argument).assert_passed().evidence
    flip_label(FROZEN_DIRECTORY)
    assert (
        get_changed_files(audit("verify", path_argument))
        == get_changed_files(verify_staged(path_argument))
        == {CONTRACT, DEVELOPMENT}
    )
    commit_all()
    assert get_changed_files(audit("verify", path_argument)) == {CONTRACT, DEVELOPMENT}


@needs_windows
def test_extended_length_path_is_compared_with_history():
    path_argument = f"\\\\?\\{FROZEN_DIRECTORY.absolute()}"
    flip_label(FROZEN_DIRECTORY)
    assert get_changed_files(audit("verify", path_argument)) == {CONTRACT, DEVELOPMENT}
    verify_staged(path_argument).assert_usage_error("--staged")


@needs_case_insensitive_paths
@pytest.mark.parametrize("renamed_path", [FROZEN_DIRECTORY, FROZEN_DIRECTORY.parent])
def test_directory_renamed_to_uppercase_retains_history(renamed_path):
    renamed_path.rename("between").rename(renamed_path.with_name(renamed_path.name.upper()))
    assert "git_revision" in audit("verify").assert_passed().evidence
    flip_label(FROZEN_DIRECTORY)
    assert (
        get_changed_files(audit("verify"))
        == get_changed_files(verify_staged())
        == {CONTRACT, DEVELOPMENT}
    )
    commit_all()
    assert get_changed_files(audit("verify")) == {CONTRACT, DEVELOPMENT}


@pytest.mark.parametrize("is_changed", [False, True])
def test_split_restored_in_uppercase_is_compared_with_original_path(is_changed, monkeypatch):
    if not IS_CASE_INSENSITIVE:
        monkeypatch.setattr(Repository, "ignores_case", True)
    shutil.move(FROZEN_DIRECTORY, "../away")
    commit_all()
    uppercase_path = Path("../away").rename(
        FROZEN_DIRECTORY.with_name(FROZEN_DIRECTORY.name.upper())
    )
    if is_changed:
        flip_label(uppercase_path)
    results = [audit("verify"), verify_staged()]
    commit_all()
    results += [
        audit("verify"),
        audit("verify", FROZEN_DIRECTORY if IS_CASE_INSENSITIVE else uppercase_path),
    ]
    expected = {CONTRACT, DEVELOPMENT} if is_changed else set()
    assert [{finding["file"] for finding in entry.findings} for entry in results] == [expected] * 4


@pytest.mark.skipif(IS_CASE_INSENSITIVE, reason="the file system is case-insensitive")
def test_uppercase_path_is_distinct_on_case_sensitive_file_system():
    shutil.move(FROZEN_DIRECTORY, "../away")
    commit_all()
    flip_label(Path("../away").rename(FROZEN_DIRECTORY.with_name(FROZEN_DIRECTORY.name.upper())))
    commit_all()
    audit("verify").assert_passed()


@needs_case_insensitive_paths
def test_change_in_file_renamed_to_uppercase_is_detected():
    flip_label(FROZEN_DIRECTORY)
    for name in (CONTRACT, DEVELOPMENT):
        (FROZEN_DIRECTORY / name).rename("between").rename(FROZEN_DIRECTORY / name.upper())
    assert "frozen-changed" in audit("verify").rules & verify_staged().rules


def test_search_from_drive_root_finds_deleted_split():
    shutil.rmtree(FROZEN_DIRECTORY)
    # The command itself would search the whole drive for repositories.
    work_trees = WorkTreeComparator([Path.cwd()], [], against=None)
    assert [
        Path(entry.path) for entry in work_trees.iter_removed_directories(Path(Path.cwd().anchor))
    ] == [FROZEN_DIRECTORY]
