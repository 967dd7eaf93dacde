"""Help and failure output in an 80-column terminal."""

import json
import re
from pathlib import Path

import pytest

import foldseal
from foldseal.cli import output as terminal
from foldseal.cli.commands import COMMANDS
from foldseal.results.formatting import get_display_width
from support.directories import TEST_KEYS
from support.running import audit, run
from support.tables import make_policy


@pytest.fixture(autouse=True)
def narrow_terminal(monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")


def test_help_does_not_truncate_command_summaries():
    help_text = " ".join(re.sub(r"[│|]", "", run("--help").assert_passed().out).split())
    assert len(COMMANDS) == 11
    for name, function in COMMANDS.items():
        assert f"{name} {function.__doc__}" in help_text


def test_unrelated_note_is_shown_only_with_verbose(directory, snapshot):
    (directory / TEST_KEYS).unlink()
    # This policy leaves gaps between its scored windows, which produces a note.
    policy = make_policy("rolling-date-windows", fit_dates=12, score_dates=2, step=5)
    Path("policy.json").write_text(json.dumps(policy), "utf-8")
    arguments = ["folds", directory, "--policy", "policy.json"]
    notes = audit(*arguments).audits[0]["notes"]
    default, verbose = (
        " ".join(run(*arguments, *options).out.split()) for options in ([], ["--verbose"])
    )
    assert all(note in verbose for note in notes)
    assert {note: note in default for note in notes} == snapshot
    assert {note in default for note in notes} == {True, False}


def test_unbuilt_folds_are_not_listed_as_skipped(directory):
    (directory / TEST_KEYS).unlink()
    result = audit("verify", directory)
    assert result.get_status("label-exposed") == result.get_status("folds-mismatch") == "skipped"
    output = run("verify", directory).out
    assert "label-exposed" in output
    assert "folds-mismatch" not in output


def test_remediation_note_is_shown_without_verbose():
    Path("t.csv").write_text("day,known,side,y\n1,3,train,0\n2,3,test,1\n", "utf-8")
    roles = ["--time", "day", "--label-time", "known", "--time-unit", "step", "--label", "y"]
    assert "--purge" in run("freeze", "t.csv", "--out", "o", "--split", "side", *roles).out


def test_wide_characters_wrap_within_terminal_width(capsys):
    rows = [f"平安银行股份有限公司{n},{split}\n" for split in ("train", "test") for n in "一二三"]
    Path("t.csv").write_text("".join(["股票,side\n", *rows]), "utf-8")
    terminal.print_to_terminal(foldseal.check("t.csv", split="side", id="股票"), verbose=False)
    output = capsys.readouterr().out
    assert "平安银行股份有限公司三" in output
    assert max(map(get_display_width, output.splitlines())) <= 80
