"""Helpers that run git in the working directory."""

import subprocess
import sys
from pathlib import Path

import pytest

from support.running import audit, run_subprocess
from support.system import HAS_GIT, NO_GIT_REASON

FROZEN_DIRECTORY = Path("my data/冻结 v1")


def git(*arguments, check=True):
    """Run git with a test identity, or skip the test if git is not installed."""
    if not HAS_GIT:
        pytest.skip(NO_GIT_REASON)
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.invalid"]
    command = ["git", *identity, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, encoding="utf-8", check=check)


def commit_all(*flags):
    """Stage all files and attempt a commit, which a hook may reject."""
    git("add", "-A")
    return git("commit", "-m", "Change", *flags, check=False)


def get_head_commit():
    return git("rev-parse", "HEAD").stdout.strip()


def verify_staged(*options):
    """Stage all files and return the result of `verify --staged`."""
    git("add", "-A")
    return audit("verify", "--staged", *options)


def get_headline(result):
    return result.audits[0]["headline"]


def assert_passes(completed):
    assert completed.returncode == 0, completed.stdout + completed.stderr


def run_pre_commit(*arguments):
    return run_subprocess(*arguments, command=[sys.executable, "-m", "pre_commit"])
