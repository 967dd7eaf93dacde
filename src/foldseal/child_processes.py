"""Starting a user's program, and terminating it together with its descendants."""

import os
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from foldseal.environment_defaults import get_original_environment
from foldseal.results.formatting import quote_value


class StartError(Exception):
    """An executable cannot be started. The arguments are the problem and its remediation."""


if sys.platform == "win32":
    import ctypes
    from ctypes.wintypes import DWORD, HANDLE

    _SET_QUOTA_AND_TERMINATE = 0x0101
    # JOBOBJECT_BASIC_ACCOUNTING_INFORMATION: its class, its size in words, and ActiveProcesses.
    _ACCOUNTING_INFO_CLASS, _ACCOUNTING_INFO_DWORDS, _ACTIVE_PROCESSES_INDEX = 1, 12, 10
    _JOB_POLL_SECONDS, _MAX_JOB_POLLS = 0.01, 500

    _kernel32 = ctypes.WinDLL("kernel32")
    _kernel32.CreateJobObjectW.restype = _kernel32.OpenProcess.restype = HANDLE

    @contextmanager
    def _manage_process_tree(pid: int) -> Iterator[None]:
        """Terminate `pid` and its descendants on exit. They inherit its Windows job object."""
        job = HANDLE(_kernel32.CreateJobObjectW(None, None))
        process = HANDLE(_kernel32.OpenProcess(_SET_QUOTA_AND_TERMINATE, False, pid))
        _kernel32.AssignProcessToJobObject(job, process)
        _kernel32.CloseHandle(process)
        try:
            yield
        finally:
            _kernel32.TerminateJobObject(job, 1)
            # Wait for the processes to exit, since their open files cannot be deleted.
            for _ in range(_MAX_JOB_POLLS):
                accounting_info = (DWORD * _ACCOUNTING_INFO_DWORDS)()
                byte_count = ctypes.sizeof(accounting_info)
                _kernel32.QueryInformationJobObject(
                    job, _ACCOUNTING_INFO_CLASS, accounting_info, byte_count, None
                )
                if not accounting_info[_ACTIVE_PROCESSES_INDEX]:
                    break
                time.sleep(_JOB_POLL_SECONDS)
            _kernel32.CloseHandle(job)

else:

    @contextmanager
    def _manage_process_tree(pid: int) -> Iterator[None]:
        """Terminate `pid` and its descendants on exit. `pid` must be a process group leader."""
        try:
            yield
        finally:
            # macOS raises PermissionError for a group that contains only zombie processes.
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(pid, signal.SIGKILL)


@contextmanager
def start_process_tree(
    command: Sequence[str], variables: dict[str, str] | None = None, **popen_options: Any
) -> Iterator[subprocess.Popen[bytes]]:
    """Start `command` with the extra `variables`, and terminate it and its descendants on exit."""
    try:
        child = subprocess.Popen(
            # Windows would search this executable's directory before the PATH.
            [shutil.which(command[0]) or command[0], *command[1:]],
            env=get_original_environment() | (variables or {}),
            # A separate process group can be killed as a whole.
            start_new_session=True,
            **popen_options,
        )
    except OSError as error:
        raise StartError(
            f"{quote_value(command[0])} cannot be started: {error.strerror}",
            "No shell is used, so the command must start with an executable, such as python.",
        ) from None
    try:
        with _manage_process_tree(child.pid):
            yield child
    finally:
        child.kill()
        child.wait()


def describe_exit_code(exit_code: int) -> str:
    """Return the predicate of "The program ..." for a non-zero `exit_code`."""
    if exit_code > 0:
        return f"failed with exit code {exit_code}"
    return f"was terminated by signal {-exit_code}"
