"""The runner's path variables apply only to the directory that they name."""

import shlex
import shutil
from pathlib import Path

import pytest

from support.directories import flip_label
from support.running import audit, run


@pytest.mark.parametrize("command", ["verify", "folds", "register"])
def test_directory_argument_overrides_path_variables_but_not_pins(directory, monkeypatch, command):
    audit("folds", directory).assert_passed()
    for assignment in shlex.split(run("register", directory).assert_passed().out):
        monkeypatch.setenv(*assignment.split("=", 1))
    copy = Path(shutil.copytree(directory, "copy"))
    audit(command, copy).assert_passed()
    audit(command, flip_label(copy)).get_finding("hash-mismatch")
