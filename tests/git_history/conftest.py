import os
from pathlib import Path

import pytest
import yaml

from git_history.repositories import (
    FROZEN_DIRECTORY,
    assert_passes,
    commit_all,
    git,
    run_pre_commit,
)
from support.directories import make_panel_rows, write_directory
from support.running import EXECUTABLE_PATH, ROOT


@pytest.fixture
def empty_repository(monkeypatch):
    git("init", "-b", "main", "repository")
    monkeypatch.chdir("repository")
    write_directory(FROZEN_DIRECTORY, make_panel_rows())


@pytest.fixture
def repository(empty_repository):
    assert_passes(commit_all())


@pytest.fixture
def hook(tmp_path, monkeypatch):
    """Install the pre-commit hook with `language: system`, so that nothing is downloaded."""
    monkeypatch.setenv("PRE_COMMIT_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("PATH", EXECUTABLE_PATH, prepend=os.pathsep)
    (hook_definition,) = yaml.safe_load((ROOT / ".pre-commit-hooks.yaml").read_text())
    config = {"repos": [{"repo": "local", "hooks": [hook_definition | {"language": "system"}]}]}
    Path(".pre-commit-config.yaml").write_text(yaml.safe_dump(config))
    run_pre_commit("install").assert_passed()
