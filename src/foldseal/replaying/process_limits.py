"""Execution of a child process under limits on its time and output."""

import re
import subprocess
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from foldseal import limits
from foldseal.child_processes import StartError, describe_exit_code, start_process_tree
from foldseal.replaying.errors import RunError

_CHILD_POLL_SECONDS = 0.005
# Traceback lines that carry no information.
_TRACEBACK_BOILERPLATE = re.compile(r"[\s^~]*|Traceback \(most recent call last\):")
_LOG_TAIL_BYTES, _LOG_TAIL_LINES = 1000, 6


@dataclass(frozen=True)
class ProcessLimits:
    """The conditions under which a running child process is terminated."""

    timeout_seconds: float
    max_output_bytes: int
    stop_event: threading.Event


def run_process(
    command: Sequence[str], log_path: Path, output_path: Path, process_limits: ProcessLimits
) -> None:
    """Run `command` within `process_limits`, and raise `RunError` if it fails.

    Its stdout and stderr go to `log_path`, since a pipe would stay open while its descendants run.
    """
    try:
        with (
            log_path.open("wb") as log_file,
            start_process_tree(
                command, stdin=subprocess.DEVNULL, stdout=log_file, stderr=subprocess.STDOUT
            ) as child,
        ):
            _monitor_process(child, log_path, output_path, process_limits)
    except StartError as error:
        raise RunError(*error.args) from None
    if child.returncode:
        raise RunError(describe_exit_code(child.returncode), _read_log_tail(log_path))


def _monitor_process(
    child: subprocess.Popen[bytes], log_path: Path, output_path: Path, process_limits: ProcessLimits
) -> None:
    """Wait for `child`, and raise `RunError` if it exceeds `process_limits` or is stopped."""
    deadline = time.monotonic() + process_limits.timeout_seconds
    while child.poll() is None:
        if process_limits.stop_event.wait(_CHILD_POLL_SECONDS):
            raise RunError("was stopped")
        if time.monotonic() > deadline:
            detail = f"Increase --timeout if it needs more time. {_read_log_tail(log_path)}"
            raise RunError(
                f"did not finish in {process_limits.timeout_seconds:g} s", detail.strip()
            )
        if _get_file_size(log_path) > limits.MAX_PRINTED_BYTES:
            problem = f"printed more than {limits.MAX_PRINTED_BYTES >> 20} MiB, and was stopped"
            raise RunError(problem, "It must write its table to {output}, not to stdout or stderr.")
        if _get_file_size(output_path) > process_limits.max_output_bytes:
            problem = (
                f"wrote more than {process_limits.max_output_bytes >> 30} GiB, and was stopped"
            )
            raise RunError(problem, "Check for an infinite loop, or a join that multiplies rows.")


def _get_file_size(path: Path) -> int:
    try:
        return path.stat().st_size
    except OSError:
        return 0


def _read_log_tail(log_path: Path) -> str:
    """Return a sentence with the last lines of `log_path`, or "" if it has none."""
    with log_path.open("rb") as file:
        file.seek(max(_get_file_size(log_path) - _LOG_TAIL_BYTES, 0))
        text = file.read(_LOG_TAIL_BYTES).decode(errors="replace")
    lines = [
        line.strip() for line in text.splitlines() if not _TRACEBACK_BOILERPLATE.fullmatch(line)
    ]
    return f"Its last output was: {' | '.join(lines[-_LOG_TAIL_LINES:])}" if lines else ""
