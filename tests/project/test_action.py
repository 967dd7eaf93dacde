"""The GitHub Action's shell steps, run with bash."""

import os
import re
import shutil
import sys

import pytest
import yaml

from git_history.repositories import commit_all, git
from support.directories import CONTRACT, flip_label, hash_file, make_panel_rows, write_directory
from support.running import ROOT, run_subprocess
from support.system import BASH, needs_bash, needs_shell_scripts

ACTION = yaml.safe_load((ROOT / "action.yml").read_text("utf-8"))


def run_action_step(provided_inputs, python=sys.executable, step=-1):
    inputs = {name: definition["default"] for name, definition in ACTION["inputs"].items()}
    inputs |= {"against": "0" * 40} | provided_inputs
    values = {f"${{{{ inputs.{name} }}}}": value for name, value in inputs.items()}
    values["${{ steps.python.outputs.python-path }}"] = python
    values["${{ github.event.repository.default_branch }}"] = "main"
    step = ACTION["runs"]["steps"][step]
    variables = {name: values[value] for name, value in step["env"].items()}
    variables["GITHUB_WORKSPACE"] = os.getcwd()
    return run_subprocess(
        step["run"], command=[BASH, "-eo", "pipefail", "-c"], env=os.environ | variables
    )


@needs_bash
def test_action_passes_without_shell_expansion_of_path(directory, tmp_path):
    (tmp_path / "foldseal.py").write_text("raise SystemExit(0)")
    moved = directory.rename(tmp_path / "-$(exit 3) data")
    result = run_action_step(
        {"path": moved.name, "contract-sha256": hash_file(moved / CONTRACT)}
    ).assert_passed()
    assert "pinned by contract_sha256" in result.out


@pytest.mark.parametrize("pin", ["contract-sha256", "policy-sha256", "fold-sha256"])
@needs_bash
def test_wrong_pin_fails_and_empty_pin_is_usage_error(directory, pin):
    assert run_action_step({pin: "0" * 64}).out.startswith("::error file=")
    run_action_step({pin: ""}).assert_usage_error(f"--{pin}")


@pytest.mark.parametrize("change", [flip_label, shutil.rmtree])
@needs_bash
def test_first_push_is_compared_with_default_branch(directory, tmp_path, change):
    write_directory(tmp_path / "other", make_panel_rows(seed=1))
    git("init", "-b", "topic")
    commit_all()
    git("update-ref", "refs/remotes/origin/main", "HEAD")
    run_action_step({}).assert_passed()
    change(directory)
    commit_all()
    result = run_action_step({})
    assert (result.code, "frozen-changed" in result.out) == (1, True)


@needs_bash
def test_action_accepts_workspace_with_different_owner(directory, monkeypatch):
    git("init")
    commit_all()
    monkeypatch.setenv("GIT_TEST_ASSUME_DIFFERENT_OWNER", "1")
    assert (
        "unchanged since git revision" in run_action_step({"against": "HEAD"}).assert_passed().out
    )


@needs_shell_scripts
@pytest.mark.parametrize("step", [1, 2])
def test_steps_set_python_library_path(tmp_path, step):
    python = tmp_path / "tool/bin/python"
    python.parent.mkdir(parents=True)
    python.write_text('#!/bin/sh\nprintf %s "$LD_LIBRARY_PATH"\n')
    python.chmod(0o755)
    assert run_action_step({}, str(python), step).out.split(":")[0] == str(tmp_path / "tool/lib")


def test_referenced_actions_support_node_24():
    min_major_versions = {"checkout": 5, "setup-python": 6}
    text = "".join((ROOT / name).read_text("utf-8") for name in ("action.yml", "docs/ci.md"))
    major_versions = dict(re.findall(r"actions/([\w-]+)@v(\d+)", text))
    assert all(int(major_versions[name]) >= major for name, major in min_major_versions.items())
