"""Running a command, a notebook or a function with the recorder."""

import os
import signal
import subprocess
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from foldseal.child_processes import StartError, describe_exit_code, start_process_tree
from foldseal.errors import UsageError
from foldseal.frozen_dataclass import identity_dataclass
from foldseal.tracing.recorder import Recorder
lazy from foldseal.tracing.notebooks import Notebook

DEFAULT_TIMEOUT = 3600.0
_BOOTSTRAP_DIRECTORY = Path(__file__).with_name("bootstrap")
# An interrupted program has this long to remove its own temporary files.
_GRACE_SECONDS = 2.0
_STANDARD_ERROR = 2


@identity_dataclass
class ProgramFailure:
    """Why a run did not finish. `problem` completes "The program ..."."""

    problem: str
    cause: BaseException | None = None


def run_command(
    command: Sequence[str],
    log_directory: Path,
    timeout: float,
    redirects_output: bool,
    prepare_analysis: Callable[[], object],
    variables: dict[str, str] | None = None,
    working_directory: Path | None = None,
) -> ProgramFailure | None:
    """Run `command`, and call `prepare_analysis` while it runs.

    It inherits the standard streams. If `redirects_output`, it prints to standard error instead.
    """
    python_path = filter(None, [os.fspath(_BOOTSTRAP_DIRECTORY), os.environ.get("PYTHONPATH")])
    variables = (variables or {}) | {
        "PYTHONPATH": os.pathsep.join(python_path),
        "FOLDSEAL_TRACE_DIRECTORY": os.fspath(log_directory),
    }
    stdout = _STANDARD_ERROR if redirects_output else None
    try:
        with start_process_tree(command, variables, stdout=stdout, cwd=working_directory) as child:
            try:
                prepare_analysis()
                exit_code = child.wait(timeout)
            finally:
                _interrupt_process(child)
    except StartError as error:
        raise UsageError("The program {}. {}".format(*error.args)) from None
    except subprocess.TimeoutExpired:
        return ProgramFailure(
            f"did not finish in {timeout:g} s. Increase --timeout if it needs more time"
        )
    return ProgramFailure(describe_exit_code(exit_code)) if exit_code else None


def run_notebook(
    notebook: Notebook,
    python: str,
    log_directory: Path,
    timeout: float,
    redirects_output: bool,
    prepare_analysis: Callable[[], object],
) -> ProgramFailure | None:
    """Run the cells of `notebook` with `python`, in the notebook's directory as Jupyter does."""
    notebook.write_cells(cells_path := log_directory / "cells.json")
    runner_path = _BOOTSTRAP_DIRECTORY / "foldseal_notebook.py"
    return run_command(
        [python, os.fspath(runner_path), os.fspath(cells_path)],
        log_directory,
        timeout,
        redirects_output,
        prepare_analysis,
        # A notebook's plots open no window.
        {"MPLBACKEND": "Agg"},
        notebook.path.parent,
    )


def run_function(function: Callable[[], object], log_directory: Path) -> ProgramFailure | None:
    """Call `function` in this process."""
    recorder = Recorder(os.fspath(log_directory))
    recorder.start()
    try:
        function()
    except (Exception, SystemExit) as error:
        if not isinstance(error, SystemExit) or error.code:
            return ProgramFailure(f"raised {type(error).__name__}", error)
    finally:
        recorder.stop()
    return None


def _interrupt_process(child: subprocess.Popen[bytes]) -> None:
    """Send Ctrl-C to the process group of `child` if it still runs, and wait for it briefly."""
    if child.poll() is None and sys.platform != "win32":
        with suppress(OSError, subprocess.TimeoutExpired):
            os.killpg(child.pid, signal.SIGINT)
            child.wait(_GRACE_SECONDS)
