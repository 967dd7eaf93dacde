"""A traced program runs as it would alone, and an incomplete run never passes."""

import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest

import foldseal
from foldseal.tracing.recorder.matrices import MatrixWriter
from support.programs import (
    HONEST_SCORE,
    LEAKING_SCORE,
    PREAMBLE,
    PROGRAM_PYTHON,
    needs_program_environment,
    write_script,
)
from support.running import COMMAND, audit, run_subprocess
from support.system import needs_bash, needs_signals

RANDOM_PROGRAM = """
import os, random, sys
import pandas as pd
from sklearn.ensemble import RandomForestClassifier
from sklearn.model_selection import KFold, cross_val_score, train_test_split
random.seed(0), np.random.seed(0)
frame = pd.DataFrame(X).sample(frac=1, replace=True).assign(text="a")
X_train, X_test, y_train, y_test = train_test_split(X, y)
model = RandomForestClassifier(5).fit(X_train, y_train)
print(cross_val_score(model, X_train, y_train, cv=KFold(3, shuffle=True)), frame[0].mean())
print(model.score(X_test, y_test), random.random(), np.random.random(), rng.random())
print(sys.argv, sys.path, os.getcwd(), os.environ.get("OPENBLAS_NUM_THREADS"), input())
print("warning", file=sys.stderr)
"""


def is_running(pid):
    """Return whether `pid` is a process that has not exited."""
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True).stdout
    return bool(state.strip()) and not state.strip().startswith(b"Z")


def wait_until(predicate):
    deadline = time.monotonic() + 120
    while not predicate():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@pytest.mark.parametrize(
    "python", [sys.executable, pytest.param(PROGRAM_PYTHON, marks=needs_program_environment)]
)
def test_output_and_random_streams_equal_plain_run(python, monkeypatch):
    monkeypatch.delenv("OPENBLAS_NUM_THREADS", raising=False)
    command = [python, write_script(RANDOM_PROGRAM), "--seed", "a b"]
    plain = run_subprocess(command=command, input=b"typed\n").assert_passed()
    traced = run_subprocess("trace", "--output", "report.txt", "--", *command, input=b"typed\n")
    assert (traced.code, traced.out, traced.err) == (0, plain.out, plain.err)
    assert "typed" in plain.out


@needs_program_environment
def test_program_environment_has_no_foldseal():
    result = run_subprocess("-c", "import foldseal", command=[PROGRAM_PYTHON])
    assert "ModuleNotFoundError" in result.err


def test_program_prints_to_stderr_if_report_is_json():
    result = run_subprocess("trace", write_script(HONEST_SCORE), "--format", "json")
    assert [call["kind"] for call in result.assert_passed().evidence["calls"]] == ["fit", "score"]
    assert 0 < float(result.err) < 1


def test_shadowed_sitecustomize_still_runs(monkeypatch):
    Path("site").mkdir()
    Path("site/sitecustomize.py").write_text("VALUE = 7", "utf-8")
    monkeypatch.setenv("PYTHONPATH", os.path.abspath("site"))
    script = write_script(HONEST_SCORE, "import sitecustomize; assert sitecustomize.VALUE == 7")
    assert foldseal.trace(script)


@pytest.mark.parametrize(
    ("ending", "expected_text"),
    [
        ("raise ValueError", "exit code 1"),
        ("import os; os._exit(7)", "exit code 7"),
        pytest.param("import os; os.kill(os.getpid(), 9)", "signal 9", marks=needs_signals),
        ("input()", "exit code 1"),
    ],
)
def test_failed_run_is_error_with_findings_so_far(ending, expected_text):
    script = write_script(LEAKING_SCORE, ending)
    result = run_subprocess("trace", script, "--format", "json", stdin=subprocess.DEVNULL)
    assert (result.code, result.rules) == (2, {"scored-on-fit-rows"})
    assert expected_text in result.err.splitlines()[-1]


def test_failed_run_without_findings_has_no_report():
    audit("trace", write_script(HONEST_SCORE, "raise SystemExit(3)")).assert_usage_error("code 3")


def test_immediate_exit_with_success_loses_no_event():
    script = write_script(LEAKING_SCORE, "import os; os._exit(0)")
    assert audit("trace", script).get_finding("scored-on-fit-rows")["line"] == 5


def test_hanging_program_is_stopped():
    result = audit("trace", "--timeout", 0.5, "--", sys.executable, "-c", "while True: pass")
    result.assert_usage_error("--timeout")


@pytest.mark.parametrize("method", [pytest.param("fork", marks=needs_signals), "spawn"])
def test_fit_in_child_process_is_traced(method):
    script = write_script(
        f"""
        import multiprocessing
        def evaluate():
            {LEAKING_SCORE}
        if __name__ == "__main__":
            process = multiprocessing.get_context({method!r}).Process(target=evaluate)
            process.start(), process.join()
        """
    )
    assert audit("trace", script).rules == {"scored-on-fit-rows"}


@needs_bash
def test_python_started_by_another_program_is_traced():
    command = f'"{sys.executable}" {write_script(LEAKING_SCORE)}'
    assert [finding.line for finding in foldseal.trace(["bash", "-c", command]).findings] == [5]


@pytest.mark.parametrize("flag", ["-I", "-E"])
def test_interpreter_that_ignores_recorder_is_error(flag):
    with pytest.raises(foldseal.UsageError, match="PYTHONPATH"):
        foldseal.trace([sys.executable, flag, "-c", "pass"])


@needs_signals
@pytest.mark.parametrize("signal_name", ["SIGINT", "SIGTERM"])
def test_interrupt_leaves_no_process_and_no_file(signal_name, tmp_path):
    (temporary_directory := tmp_path / "temporary").mkdir()
    Path("wait.py").write_text(
        "import os, signal, time\n"
        "signal.signal(signal.SIGINT, signal.SIG_IGN)\n"
        "os.fork()\n"
        "open(f'{os.getpid()}.pid', 'w').close()\n"
        "time.sleep(600)\n"
    )
    environment = os.environ | {"TMPDIR": str(temporary_directory)}
    # A background job of a shell ignores SIGINT, and its children inherit that.
    with subprocess.Popen(
        [*COMMAND, "trace", "wait.py"],
        env=environment,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        wait_until(lambda: len(list(tmp_path.glob("*.pid"))) == 2)
        assert list(temporary_directory.iterdir())
        process.send_signal(getattr(signal, signal_name))
    assert (process.returncode, list(temporary_directory.iterdir())) == (130, [])
    wait_until(lambda: not any(is_running(path.stem) for path in tmp_path.glob("*.pid")))


def test_recorder_fault_neither_breaks_program_nor_passes(monkeypatch):
    write_matrix, namespace = MatrixWriter.write_matrix, {}

    def fail_on_all_rows(writer, data):
        return 1 / 0 if len(data) == 200 else write_matrix(writer, data)

    monkeypatch.setattr(MatrixWriter, "write_matrix", fail_on_all_rows)
    script = write_script(HONEST_SCORE, LEAKING_SCORE, "has_finished = True")
    code = compile(Path(script).read_text(), os.path.abspath(script), "exec")
    with pytest.raises(foldseal.UsageError, match="ZeroDivisionError"):
        foldseal.trace(lambda: exec(code, namespace))
    assert namespace["has_finished"]


@needs_signals
def test_unwritable_log_is_error():
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))\n"
    script = write_script(HONEST_SCORE.replace("print", ""), limit, "GaussianNB().fit(X, y)")
    audit("trace", script).assert_usage_error("recorder")


def test_function_exception_is_cause_of_error():
    def train():
        exec(compile(PREAMBLE + LEAKING_SCORE, __file__, "exec"), {})
        raise KeyError("column")

    with pytest.raises(foldseal.UsageError) as raised:
        foldseal.trace(train)
    assert isinstance(raised.value.__cause__, KeyError)
    assert [finding.rule for finding in raised.value.report.findings] == ["scored-on-fit-rows"]
    assert not any(map(sys.monitoring.get_tool, (3, 4)))
    assert not list(Path(tempfile.gettempdir()).glob(f"foldseal-trace-*/{os.getpid()}-*"))
