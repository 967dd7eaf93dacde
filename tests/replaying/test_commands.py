"""`audit replay` with external commands: input files, failures and process cleanup."""

import os
import re
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import pandas as pd
import pytest

from replaying import markets
from support.running import COMMAND, run
from support.system import needs_signals

PYTHON = [sys.executable, "-S", "-E"]
KEY_OPTIONS = ["--id", "ticker", "--time", "day"]
SQL_SCRIPT = """
import csv, sqlite3, sys
query, output, *tables = sys.argv[1:]
base = sqlite3.connect(":memory:")
for name, path in zip(("prices", "filings"), tables):
    header, *rows = csv.reader(open(path, newline=""))
    base.execute(f"create table {name} ({', '.join(c + ' numeric' for c in header)})")
    base.executemany(f"insert into {name} values ({', '.join('?' * len(header))})", rows)
result = base.execute(query)
with open(output, "w", newline="") as file:
    csv.writer(file).writerows([[column[0] for column in result.description], *result])
"""
COPY_SCRIPT = "import shutil, sys; shutil.copy(sys.argv[1], sys.argv[2])\n"


@pytest.fixture(autouse=True)
def temporary_directory(monkeypatch, tmp_path):
    markets.create_prices().to_csv("prices.csv", index=False)
    (directory := tmp_path / "temporary files").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(directory))
    monkeypatch.setenv("TMPDIR", str(directory))
    return directory


def build_arguments(code, *options, command_arguments=("{input}", "{output}")):
    return [
        "replay",
        "prices.csv",
        *KEY_OPTIONS,
        *options,
        "--",
        *PYTHON,
        "-c",
        code,
        *command_arguments,
    ]


def test_sql_command_with_source_reports_leaking_columns(temporary_directory):
    markets.create_filings().to_csv("filings.csv", index=False)
    original_bytes = Path("prices.csv").read_bytes(), Path("filings.csv").read_bytes()
    subquery = (
        "(select profit from filings f where f.ticker = p.ticker and {0} <= day order by {0} desc)"
    )
    query = f"""select ticker, day,
        avg(close) over (partition by ticker order by day rows 4 preceding) as trailing,
        avg(close) over (partition by ticker) as whole,
        rank() over (partition by day order by close) as same_day,
        lead(close) over (partition by ticker order by day) as tomorrow,
        {subquery.format("announced")} as announced, {subquery.format("period")} as early
        from prices p"""
    options = ["--source", "filings.csv:announced", "--format", "json"]
    result = run(
        *build_arguments(
            SQL_SCRIPT, *options, command_arguments=[query, "{output}", "{input}", "{filings}"]
        )
    )
    assert [finding["column"] for finding in result.findings] == ["whole", "tomorrow", "early"]
    finding = result.get_finding("look-ahead")
    line = Path("prices.csv").read_text().splitlines()[finding["line"] - 1]
    assert "({}, {})".format(*line.split(",")) in finding["message"]
    assert original_bytes == (Path("prices.csv").read_bytes(), Path("filings.csv").read_bytes())
    assert not any(temporary_directory.iterdir())


def test_arguments_bypass_shell_and_saved_index_is_ignored():
    code = """import sys
assert sys.argv[3] == "$HOME; {other} > *"
head, *lines = open(sys.argv[1][len("--in="):])
open(sys.argv[2], "w").writelines([f",{head}", *(f"{n},{x}" for n, x in enumerate(lines))])"""
    command_arguments = ["--in={input}", "{output}", "$HOME; {other} > *"]
    result = run(
        *build_arguments(
            code, "--runs", "6", "--format", "json", command_arguments=command_arguments
        )
    )
    assert result.assert_passed().evidence["runs"] == 6


def get_usage_error(result):
    """Return stderr of a run that must have exited with a usage error."""
    assert (result.code, result.out) == (2, ""), result.err or result.out
    assert "Traceback" not in result.err
    return result.err


FAILING_SCRIPTS = {
    "timeout": "import time; time.sleep(60)",
    "output-limit": "while True: print('x' * 100_000)",
    "no-output": "pass",
    "binary-output": "import sys; open(sys.argv[2], 'wb').write(bytes(range(256)))",
    "missing-key": "import sys; open(sys.argv[2], 'w').write('a,b\\n1,2')",
    "ignored-input": COPY_SCRIPT.replace("sys.argv[1]", "'prices.csv'"),
}


@pytest.mark.parametrize("code", FAILING_SCRIPTS.values(), ids=FAILING_SCRIPTS)
def test_failing_command_is_usage_error(code, temporary_directory, snapshot):
    timeout = "0.3" if "sleep" in code else "60"
    assert (
        get_usage_error(run(*build_arguments(code, "--runs", "5", "--timeout", timeout)))
        == snapshot
    )
    assert not any(temporary_directory.iterdir())


@pytest.mark.parametrize(
    ("code", "exit_code", "expected_output"),
    [
        ("raise SystemExit(37)", 37, "37"),
        ("raise SystemExit('ticker ZZ')", 1, "ticker ZZ"),
        ("input()", 1, "EOFError"),
    ],
)
def test_failed_command_reports_exit_code_and_output(
    code, exit_code, expected_output, temporary_directory
):
    message = get_usage_error(run(*build_arguments(code, "--runs", "5", "--timeout", "60")))
    assert re.search(rf"\b{exit_code}\b", message)
    assert expected_output in message
    assert not any(temporary_directory.iterdir())


def test_invalid_replay_arguments_are_usage_errors():
    result = run("replay", "prices.csv", *KEY_OPTIONS, "--", "absent {input} {output}")
    result.assert_usage_error("'absent ")
    assert "shell" in result.err
    run(
        *build_arguments(COPY_SCRIPT, command_arguments=["prices.csv", "{output}"])
    ).assert_usage_error("'{input}'")
    run(*build_arguments(COPY_SCRIPT, "--source", "prices.csv:day")).assert_usage_error(
        "'{prices}'"
    )
    run(*build_arguments(COPY_SCRIPT, "--source", "prices.csv")).assert_usage_error("FILE:COL")
    run(*build_arguments(COPY_SCRIPT, "--runs", "many")).assert_usage_error("--runs")
    untimed = ["--split", "side", "--time-unit", "step", "--", "cp", "{input}", "{output}"]
    assert re.search(r"--time(?!-)", get_usage_error(run("replay", "prices.csv", *untimed)))


def test_stripped_leading_zeros_are_diagnosed(snapshot):
    markets.create_prices(tickers=["001", "002"]).to_csv("prices.csv", index=False)
    code = "import sys; open(sys.argv[2], 'w').writelines(x.lstrip('0') for x in open(sys.argv[1]))"
    assert get_usage_error(run(*build_arguments(code))) == snapshot


def test_input_of_failed_run_is_preserved(temporary_directory):
    row_count = len(markets.create_prices())
    code = f"""{COPY_SCRIPT}rows = len(list(open(sys.argv[1]))) - 1
assert rows == {row_count}, f"{{rows}} rows"
"""
    result = run(*build_arguments(code))
    result.assert_usage_error("2023-03-10")
    (preserved_path,) = (path for path in temporary_directory.rglob("*") if path.is_file())
    assert str(preserved_path) in result.err
    preserved_table = pd.read_csv(preserved_path)
    assert preserved_table["day"].max() == "2023-03-10"
    assert f"AssertionError: {len(preserved_table)} rows" in result.err


def test_child_processes_are_terminated_after_command_exits(temporary_directory):
    """Windows cannot delete the run's directory while the child holds the log open."""
    child = "import socket; s = socket.create_connection(%r); print(flush=True); s.recv(1)"
    with socket.create_server(("127.0.0.1", 0)) as server:
        code = f"""import subprocess, sys
child = {child % (server.getsockname(),)!r}
subprocess.Popen([sys.executable, "-c", child], stdout=subprocess.PIPE).stdout.read(1)"""
        run(*build_arguments(code, "--runs", "5")).assert_usage_error("{output}")
        with server.accept()[0] as connection, suppress(ConnectionResetError):
            connection.settimeout(30)
            assert connection.recv(1) == b""
    assert not any(temporary_directory.iterdir())


@needs_signals
@pytest.mark.parametrize("signal_name", ["SIGINT", "SIGTERM"])
@pytest.mark.parametrize("hangs_on_first_run", [True, False])
def test_signal_terminates_children_and_removes_temporary_files(
    signal_name, hangs_on_first_run, temporary_directory
):
    # The grandchild holds the only open end of a pipe, which therefore closes when it dies.
    os.mkfifo("alive")
    code = f"""{COPY_SCRIPT}import os, subprocess
if {hangs_on_first_run} or os.path.exists("ran"):
    subprocess.run([sys.executable, "-c", "import time; print(flush=True); time.sleep(60)"],
        stdout=open("alive", "w"))
open("ran", "w")"""
    with (
        subprocess.Popen(
            [*COMMAND, *build_arguments(code)], preexec_fn=_restore_sigint_handler
        ) as audit,
        open("alive") as fifo,
    ):
        fifo.readline()
        audit.send_signal(getattr(signal, signal_name))
        assert audit.wait(30) == 130
        deadline = time.monotonic() + 30
        fifo.read()
        assert time.monotonic() < deadline
    assert not any(temporary_directory.iterdir())


def _restore_sigint_handler():
    """Restore the default SIGINT handler, which a background job inherits as ignored."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)
