"""Integration tests with git, Git LFS and pre-commit."""

import re
import shutil
from pathlib import Path

import pytest

from git_history.repositories import (
    FROZEN_DIRECTORY,
    assert_passes,
    commit_all,
    git,
    run_pre_commit,
)
from support.directories import (
    CONTRACT,
    DEVELOPMENT,
    FOLDS,
    MANIFEST,
    TEST_KEYS,
    edit_bytes,
    flip_label,
    hash_file,
)
from support.running import ROOT, audit, run
from support.system import needs_program


def assert_commit_rejected(completed, rule):
    assert completed.returncode == 1
    assert rule in completed.stdout + completed.stderr


def retire_directory():
    Path("retired-artifacts.txt").write_text(
        f"{hash_file(FROZEN_DIRECTORY / CONTRACT)} replaced by v2\n"
    )
    shutil.rmtree(FROZEN_DIRECTORY)


REJECTED = {
    "deleted test keys": lambda: (FROZEN_DIRECTORY / TEST_KEYS).unlink(),
    "changed labels and contract": lambda: flip_label(FROZEN_DIRECTORY),
    "deleted directory": lambda: shutil.rmtree(FROZEN_DIRECTORY),
    "moved and changed": lambda: flip_label(FROZEN_DIRECTORY.rename("moved")),
    "retired with no reason": lambda: (
        retire_directory() or edit_bytes(Path("retired-artifacts.txt"), lambda line: line[:64])
    ),
}
ACCEPTED = {
    "added folds": lambda: audit("folds", FROZEN_DIRECTORY).assert_passed(),
    "added named plan": lambda: audit(
        "folds", FROZEN_DIRECTORY, "--policy", "purged-k-fold"
    ).assert_passed(),
    "moved directory": lambda: FROZEN_DIRECTORY.rename("moved"),
    "retired directory": retire_directory,
    "unrelated change": lambda: Path("notes.txt").write_text("hello"),
}


def test_hook_manifest_is_valid():
    run_pre_commit("validate-manifest", ROOT / ".pre-commit-hooks.yaml").assert_passed()


@pytest.mark.parametrize("change", REJECTED)
def test_verify_and_hook_report_frozen_changed_for_forbidden_edit(repository, hook, change):
    REJECTED[change]()
    audit("verify").get_finding("frozen-changed")
    assert_commit_rejected(commit_all(), "frozen-changed")


@pytest.mark.parametrize("change", ACCEPTED)
def test_verify_and_hook_pass_for_permitted_edit(repository, hook, change):
    ACCEPTED[change]()
    audit("verify").assert_passed()
    assert_passes(commit_all())


def test_first_commit_with_missing_frozen_table_is_rejected(empty_repository, hook):
    git("add", "-A")
    git("rm", "--cached", FROZEN_DIRECTORY / TEST_KEYS)
    assert_commit_rejected(git("commit", "-m", "Start", check=False), "file-missing")
    assert_passes(commit_all())


def test_all_files_run_detects_committed_corruption(empty_repository, hook):
    edit_bytes(FROZEN_DIRECTORY / MANIFEST, lambda text: text + b"\n")
    assert_passes(commit_all("--no-verify"))
    result = run_pre_commit("run", "--all-files")
    assert result.code == 1
    assert "hash-mismatch" in result.out


def test_commit_range_is_compared_with_its_base(repository, hook):
    flip_label(FROZEN_DIRECTORY)
    assert_passes(commit_all("--no-verify"))
    assert "frozen-changed" in run_pre_commit("run", "--all-files").out
    assert "frozen-changed" in run_pre_commit("run", "--from-ref", "HEAD~", "--to-ref", "HEAD").out


def test_staged_option_audits_index_instead_of_work_tree(repository):
    git("add", flip_label(FROZEN_DIRECTORY))
    git("restore", "--source", "HEAD", "--worktree", FROZEN_DIRECTORY)
    audit("verify").assert_passed()
    assert audit("verify", "--staged").rules == {"frozen-changed"}


def test_finding_contains_valid_retirement_line(repository):
    shutil.rmtree(FROZEN_DIRECTORY)
    line = audit("verify").get_finding("frozen-changed")["message"].splitlines()[-1]
    Path("retired-artifacts.txt").write_text(line)
    audit("verify").assert_passed()


def test_retirement_does_not_bypass_pin(repository):
    pin = hash_file(FROZEN_DIRECTORY / CONTRACT)
    retire_directory()
    assert audit("verify", "--contract-sha256", pin).rules == {"file-missing"}


def test_verdict_reports_git_revision(repository):
    result = audit("verify", FROZEN_DIRECTORY).assert_passed()
    assert result.evidence["git_revision"] == git("rev-parse", "HEAD").stdout.strip()
    assert result.audits[0]["headline"].startswith("unchanged since git revision")


def test_moved_directory_retains_git_revision(repository):
    assert (
        "git_revision" in audit("verify", FROZEN_DIRECTORY.rename("moved")).assert_passed().evidence
    )


def test_against_option_compares_with_merge_base(repository):
    git("branch", "topic")
    audit("folds", FROZEN_DIRECTORY).assert_passed()
    commit_all()
    git("checkout", "topic")
    audit("verify", "--against", "main").assert_passed()
    flip_label(FROZEN_DIRECTORY)
    commit_all()
    findings = audit("verify", "--against", "main").findings
    assert {finding["file"] for finding in findings} == {CONTRACT, DEVELOPMENT}


def test_revision_missing_from_shallow_clone_is_usage_error(repository, monkeypatch, snapshot):
    commit_all("--allow-empty")
    git("clone", "--depth", 1, "--no-local", ".", "../shallow")
    monkeypatch.chdir("../shallow")
    result = run("verify", "--against", "HEAD~")
    result.assert_usage_error("HEAD~")
    assert result.err == snapshot


def test_against_and_staged_options_require_git_repository(directory):
    run("verify", directory, "--against", "main").assert_usage_error("--against")
    run("verify", "--staged").assert_usage_error("--staged")


def test_folds_command_restores_deleted_output(repository):
    audit("folds", FROZEN_DIRECTORY).assert_passed()
    commit_all()
    (FROZEN_DIRECTORY / FOLDS).unlink()
    assert audit("verify").rules == {"frozen-changed"}
    assert audit("folds", FROZEN_DIRECTORY).assert_passed().evidence["written"] == [FOLDS]


def test_autocrlf_clone_reports_line_ending_conversion(repository, snapshot):
    git("clone", "-c", "core.autocrlf=true", ".", "../windows")
    message = audit("verify", "../windows").get_finding("hash-mismatch")["message"]
    assert re.sub(r"\b[0-9a-f]{8,}\b", "<hash>", message) == snapshot
    assert ".gitattributes" in message


@needs_program("git-lfs")
def test_lfs_files_are_compared_by_content(empty_repository, hook):
    git("lfs", "install", "--local")
    git("lfs", "track", "*.csv")
    assert_passes(commit_all())
    audit("verify").assert_passed()
    run_pre_commit("run", "--all-files").assert_passed()
    git("clone", ".", "../pointers")
    assert "git lfs pull" in audit("verify", "../pointers").get_finding("hash-mismatch")["message"]
    flip_label(FROZEN_DIRECTORY)
    assert_commit_rejected(commit_all(), "frozen-changed")
