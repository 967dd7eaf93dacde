"""Parsing, help, completion, exit codes and imports of the command line."""

import inspect
import os
import subprocess
import sys
from pathlib import Path

import pytest
import typer

import foldseal
from foldseal.cli import verification
from foldseal.cli.commands import COMMANDS
from support.running import run

COMMAND = [sys.executable, "-m", "foldseal"]


def list_imported_modules(*arguments):
    script = (
        "import sys; from foldseal import cli; assert cli.run(sys.argv[1:]) == 0;"
        "print(*sys.modules, file=sys.stderr)"
    )
    command = [sys.executable, "-c", script, *map(str, arguments)]
    return set(subprocess.run(command, capture_output=True, text=True, check=True).stderr.split())


@pytest.mark.parametrize("name", COMMANDS)
def test_each_command_has_help(name):
    assert f"audit {name} [OPTIONS]" in run(name, "-h").assert_passed().out


def test_usage_line_shows_metavars_unchanged():
    assert "[OPTIONS] TABLE -- COMMAND... " in run("replay", "--help").out
    assert "[OPTIONS] DIR [PREDICTIONS]... " in run("score", "--help").out


def test_version_option_prints_package_version():
    assert run("--version").assert_passed().out == f"foldseal {foldseal.__version__}\n"


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ([], "Usage:"),
        (["verfy"], "verfy"),
        (["verify", "--unknown"], "--unknown"),
        (["verify", "--plan", "a", "--plan=b"], "--plan takes one value"),
        (["verify", "--plan"], "--plan"),
        (["freeze", "--seed", "x"], "--seed"),
        (["export", "."], "--output"),
        (["replay", "t.csv"], "COMMAND"),
    ],
)
def test_usage_error_exits_with_2(arguments, expected):
    run(*arguments).assert_usage_error(expected)


@pytest.mark.parametrize("prefix", [[], ["verify", "--format"], ["folds", "."], ["explain"]])
def test_error_escapes_markup_and_control_codes(prefix):
    result = run(*prefix, "[/b]\x1b[2J\n::error::")
    result.assert_usage_error("[/b]")
    assert "\x1b" not in result.err
    assert "\n::" not in result.err


def test_format_option_is_case_insensitive(directory):
    assert run("verify", directory, "--format", "JSON").assert_passed().out.startswith("{")


@pytest.mark.parametrize("name", [name for name in COMMANDS if hasattr(foldseal, name)])
def test_every_option_is_passed_to_the_api(name, monkeypatch):
    api_parameters = inspect.signature(getattr(foldseal, name)).parameters
    expected = {key for key, value in api_parameters.items() if value.kind is value.KEYWORD_ONLY}
    keywords = {}

    def record_call(*_, **call_keywords):
        keywords.update(call_keywords)
        raise foldseal.UsageError("recorded")

    monkeypatch.setattr(foldseal, name, record_call)
    arguments = {"replay": ["t", "--", "a", "-h"], "score": ["."], "export": [".", "--output=-"]}
    arguments["trace"] = ["train.py"]
    run(name, *arguments.get(name, [])).assert_usage_error("recorded")
    assert set(keywords) - {"out"} == expected


@pytest.mark.parametrize(
    ("error", "expected"),
    [(KeyboardInterrupt(), 130), (typer.Abort(), 130), (EOFError("secret"), 3), (SystemExit(1), 2)],
)
def test_exception_never_exits_with_1(error, expected, monkeypatch):
    def raise_error(*_, **__):
        raise error

    monkeypatch.setattr(foldseal, "verify", raise_error)
    result = run("verify")
    assert result.code == expected
    assert "secret" not in result.err


@pytest.mark.parametrize("arguments", [["--help"], ["--version"], ["verify", "-h"], ["explain"]])
def test_closed_pipe_never_exits_with_1(arguments):
    read_descriptor, write_descriptor = os.pipe()
    os.close(read_descriptor)
    with open(write_descriptor, "wb") as stream:
        assert subprocess.run([*COMMAND, *arguments], stdout=stream).returncode in (0, 2)


@pytest.mark.parametrize(
    ("words", "expected"),
    [("ver", "verify"), ("verify --sta", "--staged"), ("check --format j", "json\njunit")],
)
def test_shell_completion_prints_matching_candidate(words, expected):
    environment = os.environ | {
        "_AUDIT_COMPLETE": "complete_bash",
        "COMP_WORDS": f"audit {words}",
        "COMP_CWORD": str(len(words.split())),
    }
    assert subprocess.check_output(COMMAND, env=environment, text=True).strip() == expected


def test_hook_imports_no_heavy_module_on_unrelated_commit():
    Path("a.txt").write_text("a", "utf-8")
    subprocess.run(["git", "init", "-q"], check=True)
    subprocess.run(["git", "add", "a.txt"], check=True)
    assert not list_imported_modules("verify", "--staged") & {"typer", "numpy", "pydantic", "rich"}


def test_hook_and_command_have_equal_defaults():
    def get_defaults(function):
        return {key: value.default for key, value in inspect.signature(function).parameters.items()}

    assert get_defaults(verification.run_verify) == get_defaults(COMMANDS["verify"])


def test_redirected_report_does_not_import_rich(directory):
    assert "rich" not in list_imported_modules("verify", directory)


@pytest.mark.parametrize(
    "arguments",
    [
        "freeze t.csv --out o --test-labels y.csv --output y.csv",
        "freeze t.csv --out o --output o",
        "score d --each class --output-dir o --output o/records",
        "verify class --each --output-dir o --output o/ann.html",
    ],
)
def test_output_path_created_by_same_command_is_usage_error(arguments):
    Path("class/ann").mkdir(parents=True)
    run(*arguments.split()).assert_usage_error("would overwrite")
    assert not Path(arguments.split()[-1]).exists()


def test_output_path_equal_to_input_path_is_rejected():
    Path("t.csv").write_text("a,side\n1,train\n2,test\n", "utf-8")
    run("check", "t.csv", "--split", "side", "--output", "t.csv").assert_usage_error(
        "not overwritten"
    )


@pytest.mark.parametrize(("option", "value"), [("--seed", "seven"), ("--test-size", "20%")])
def test_malformed_number_error_names_option_and_value(option, value):
    result = run("freeze", "t.csv", option, value)
    result.assert_usage_error(option)
    assert value in result.err
