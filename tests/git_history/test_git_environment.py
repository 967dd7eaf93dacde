"""Git's configuration, variables and hook environment do not change a verdict."""

import os
import shutil
from pathlib import Path

import pytest

from git_history.repositories import (
    FROZEN_DIRECTORY,
    commit_all,
    get_head_commit,
    git,
    verify_staged,
)
from support.directories import flip_label, make_panel_rows, write_directory
from support.running import EXECUTABLE_PATH, audit, run

pytestmark = pytest.mark.usefixtures("repository")

SETTINGS = {
    "core.fsyncObjectFiles": "true",
    "i18n.logOutputEncoding": "UTF-16",
    "i18n.commitEncoding": "UTF-16LE",
    "diff.orderFile": "absent",
    "diff.relative": "true",
    "color.ui": "always",
    "core.abbrev": "5",
    "log.showSignature": "true",
}


def assert_verdicts_are_correct():
    audit("verify").assert_passed()
    audit("verify", "--staged").assert_passed()
    flip_label(FROZEN_DIRECTORY)
    assert audit("verify").rules == {"frozen-changed"}


@pytest.mark.parametrize(("name", "value"), SETTINGS.items())
def test_git_config_setting_does_not_change_verdict(name, value):
    write_directory(Path("new"), make_panel_rows())
    git("config", name, value)
    assert_verdicts_are_correct()
    assert verify_staged().rules == {"frozen-changed"}


@pytest.mark.parametrize(
    ("name", "value"),
    [("GIT_TRACE", "1"), ("GIT_TRACE", "/dev/stdout"), ("GIT_TRACE2", "/dev/stdout")],
)
def test_trace_variable_does_not_change_verdict(name, value, monkeypatch):
    monkeypatch.setenv(name, value)
    assert_verdicts_are_correct()


@pytest.mark.parametrize("method", ["graft", "replace"])
def test_change_is_detected_despite_replaced_parent_commits(method):
    flip_label(FROZEN_DIRECTORY)
    commit_all()
    if method == "graft":
        Path(".git/info").mkdir(exist_ok=True)
        Path(".git/info/grafts").write_text(f"{get_head_commit()}\n")
    else:
        git("replace", "--graft", "HEAD")
        git("config", "core.useReplaceRefs", "true")
    assert audit("verify").rules == {"frozen-changed"}


@pytest.mark.parametrize("content", ["1" * 40 + "\n", "not an object id\n"])
def test_corrupt_head_is_not_treated_as_empty_history(content):
    Path(".git/refs/heads/main").write_text(content)
    assert run("verify").code == 2


@pytest.mark.parametrize("checkout", ["main", "linked", "explicit"])
def test_hook_finds_root_after_changing_directory(checkout, monkeypatch):
    monkeypatch.setenv("PATH", EXECUTABLE_PATH, prepend=os.pathsep)
    hook = Path(".git/hooks/pre-commit")
    hook.parent.mkdir(exist_ok=True)
    parent, name = FROZEN_DIRECTORY.parent, FROZEN_DIRECTORY.name
    script = f"#!/bin/sh\ncd '{parent}' && foldseal verify --staged '{name}'\n"
    hook.write_text(script, encoding="utf-8")
    hook.chmod(0o755)
    if checkout == "linked":
        git("worktree", "add", "../linked")
        monkeypatch.chdir("../linked")
    options = ["--git-dir=.git", "--work-tree=."] if checkout == "explicit" else []
    Path("notes.txt").write_text("unrelated")
    git("add", "-A")
    git(*options, "commit", "-m", "Add notes")
    flip_label(FROZEN_DIRECTORY)
    assert "frozen-changed" in git(*options, "commit", "-am", "Change", check=False).stderr


@pytest.mark.parametrize("directory", ["absent", "docs", "my data/冻结"])
def test_staged_option_rejects_directory_without_artifacts(directory):
    Path("docs").mkdir()
    Path("docs/notes.txt").write_text("unrelated")
    git("add", "-A")
    run("verify", "--staged", FROZEN_DIRECTORY, directory).assert_usage_error(directory)


def test_staged_option_accepts_deleted_directory():
    shutil.rmtree(FROZEN_DIRECTORY)
    assert verify_staged(FROZEN_DIRECTORY).rules == {"frozen-changed"}
    commit_all()
    assert verify_staged(FROZEN_DIRECTORY, "--against", "HEAD~").rules == {"frozen-changed"}
