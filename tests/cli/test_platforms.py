"""Command output is byte-identical on every platform."""

import os
import shutil
from pathlib import Path

import pytest

from support.directories import MANIFEST, POLICY
from support.running import audit, run, run_subprocess


def test_paths_use_forward_slashes(directory):
    nested = shutil.copytree(directory, Path("term", "one"))
    assert f"=term/one/{POLICY}\n" in run("register", nested).assert_passed().out
    (nested / MANIFEST).unlink()
    assert audit("verify", nested).audits[0]["path"] == "term/one"
    assert f"term/one/{MANIFEST}" in run("verify", nested).out


@pytest.mark.parametrize("code_page", ["cp1252", "cp936"])
def test_piped_error_uses_utf_8_and_lf(code_page):
    result = run_subprocess("verify", "数据", env=os.environ | {"PYTHONIOENCODING": code_page})
    result.assert_usage_error("数据")
    assert result.err.endswith("\n")
    assert "\r" not in result.err


@pytest.mark.skipif(os.name != "nt", reason="only on Windows does the program expand wildcards")
def test_wildcards_are_expanded(directory):
    for name in ("[a] 1", "[a] 2", "a 3"):
        shutil.copytree(directory, name)
    result = run_subprocess("verify", "[a] *", "--format", "json").assert_passed()
    assert [entry["path"] for entry in result.audits] == ["[a] 1", "[a] 2"]
