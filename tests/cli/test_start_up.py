"""`folds` and `verify` defer imports in a real process, without any change to their output."""

import sys

import pytest

from support.directories import DEVELOPMENT, FOLDS, edit_bytes, read_rows, write_rows
from support.running import run, run_subprocess


def test_folds_does_not_import_rarely_used_modules(directory):
    command = [sys.executable, "-X", "importtime", "-m", "foldseal"]
    log = run_subprocess("folds", directory, command=command).assert_passed().err
    modules = {line.rpartition("|")[2].strip() for line in log.splitlines()}
    assert {"numpy", "pyarrow.compute", "pydantic", "typer"} <= modules
    assert modules.isdisjoint({"difflib", "importlib.metadata", "numpy.linalg", "pydoc"})


@pytest.mark.parametrize("report_format", ["text", "json", "html", "sarif"])
def test_deferred_imports_give_the_same_failing_report(directory, report_format):
    run("folds", directory).assert_passed()
    edit_bytes(directory / FOLDS, lambda content: content.replace(b'"A"', b'"Z"', 1))
    write_rows(directory / "notes.csv", read_rows(directory / DEVELOPMENT))
    arguments = ("verify", directory, "--format", report_format)
    result = run_subprocess(*arguments)
    assert result.code == 1
    assert result == run(*arguments)


@pytest.mark.parametrize(("option", "code"), [("--help", 0), ("--polcy", 2)])
def test_deferred_imports_allow_help_and_suggestions(option, code):
    result = run_subprocess("folds", option)
    assert result.code == code
    assert "--policy" in result.out + result.err
