"""A Python caller's messages name keywords, and the command line's name flags."""

import inspect
import pickle
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from typer.main import get_command

import foldseal
from foldseal.cli.app import build_app
from foldseal.results.keywords import translate_message
from support.running import run


@pytest.fixture
def table():
    Path("t.csv").write_text("day,known,side,y\n1,3,train,0\n2,3,test,1\n", "utf-8")
    return "t.csv"


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("--time-unit requires --time.", "time_unit= requires time=."),
        ("Give --keys-only, or not.", "Give keys_only=True, or not."),
        ("Give --groups shared if so.", 'Give groups="shared" if so.'),
        ("--groups is shared or apart.", "groups= is shared or apart."),
        ("Admit it with --allow-column.", "Admit it with allow_columns=."),
        ("Such as --test-size 0.2.", "Such as test_size=0.2."),
        ("Give --time 'day' --time-unit s, or", "Give time='day' time_unit=\"s\", or"),
        ("Use --date-format %d/%m/%Y.", 'Use date_format="%d/%m/%Y".'),
        ("Give --source-delay a=SPAN: now", 'Give source_delays={"a": SPAN}: now'),
        ("The id's --group, a row's --id.", "The id's group=, a row's id=."),
    ],
)
def test_cli_flags_in_messages_are_translated_to_keywords(message, expected):
    assert translate_message(message, {}) == expected


@pytest.mark.parametrize(
    "message",
    [
        "There is no column '--time', or 'it's --id here'.",
        "Run `git restore --source abc --staged --worktree a.csv`.",
        "Run `audit freeze --dry-run`.",
        "The files --time.csv, a/--time and a--time are empty.",
        "--verbose and --format json have no keyword. Give --output.",
        "The program failed. Its last output was: usage: a.py --time T",
    ],
)
def test_user_text_and_flags_without_keywords_are_unchanged(message):
    assert translate_message(message, {}) == message


def test_every_option_translates_to_its_keyword():
    for name, command in get_command(build_app()).commands.items():
        if not hasattr(foldseal, name):
            continue
        parameters = inspect.signature(getattr(foldseal, name)).parameters
        for option in command.params:
            flag = option.opts[0]
            # These two depend on the called function.
            if flag in ("--each", "--output") or not flag.startswith("--"):
                continue
            expected = flag
            if option.name in parameters:
                expected = f"{option.name}={'True' if option.is_flag else ''}"
            assert translate_message(flag, {}) == expected


def test_usage_error_is_rendered_for_each_interface(table):
    arguments = ["check", table, "--split", "side", "--time-unit", "s"]
    assert "--time-unit 's' requires --time." in run(*arguments).err
    with pytest.raises(foldseal.UsageError, match="time_unit='s' requires time="):
        foldseal.check(table, split="side", time_unit="s")


def test_usage_error_names_keyword_of_called_function(directory):
    with pytest.raises(foldseal.UsageError, match="each=True"):
        foldseal.verify(staged=True, each=True)
    with pytest.raises(foldseal.UsageError, match="each=SUBMISSIONS"):
        foldseal.score(directory, split="folds")
    with pytest.raises(foldseal.UsageError, match="output= must"):
        foldseal.export(directory, output="a.txt")


def test_min_label_days_is_rendered_for_each_interface(directory):
    assert "--min-label-days" in run("verify", directory, "--min-label-days", "-1").err
    with pytest.raises(foldseal.UsageError, match="min_label_days="):
        foldseal.verify(directory, min_label_days=-1)


def test_headline_and_skip_reasons_name_keywords(table):
    report = foldseal.check(table, split="side", id="day", keys_only=True)
    assert "keys_only=True" in str(report.to_dict())
    assert "--" not in str(report.to_dict())


def test_audit_error_names_keywords(table):
    columns = {"time": "day", "label_time": "known", "label": "y", "split": "side"}
    with pytest.raises(foldseal.AuditError) as raised:
        foldseal.freeze(table, "out", time_unit="step", **columns)
    for error in (raised.value, pickle.loads(pickle.dumps(raised.value))):
        assert "purge=True" in " ".join(error.report.audits[0].notes)
        assert "--" not in str(error)


def test_default_remediation_omits_cli_flags_in_python_api():
    frame = pd.DataFrame({"key": [1, 1, 2], "side": ["train", "train", "test"]})
    finding = foldseal.check(frame, split="side", id="key").findings[0]
    assert "--id" in finding.rule.remediation
    assert "--id" not in finding.message


def test_flag_in_file_name_is_not_translated_to_keyword():
    Path("a --time b").mkdir()
    with pytest.raises(foldseal.UsageError, match="a --time b is not"):
        foldseal.load(Path("a --time b"))


def test_flag_in_subprocess_output_is_not_translated_to_keyword(table):
    command = [sys.executable, "-c", "exit('Give --time now')", "{input}", "{output}"]
    with pytest.raises(foldseal.UsageError, match="Give --time now"):
        foldseal.replay(command, table, id="day", split="side")


def test_program_exception_is_unchanged(table):
    def fail(_):
        raise ValueError("Pass --time now")

    with pytest.raises(foldseal.UsageError, match="Pass --time now"):
        foldseal.replay(fail, pd.read_csv(table), id="day", split="side")


def test_report_of_failed_trace_names_keywords():
    preprocessing = pytest.importorskip("sklearn.preprocessing")
    linear_model = pytest.importorskip("sklearn.linear_model")
    values = np.random.default_rng(0).random((200, 4))

    def train():
        features, labels = preprocessing.StandardScaler().fit_transform(values[:, 1:]), values[:, 0]
        model = linear_model.Ridge().fit(features[:150], labels[:150])
        model.score(features[150:], labels[150:])
        raise KeyError

    with pytest.raises(foldseal.UsageError) as raised:
        foldseal.trace(train)
    assert "allow_steps=" in raised.value.report.findings[0].message
