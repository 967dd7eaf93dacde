"""Fault injection at the Nth call that modifies the file system.

python -m support.faults kill|interrupt N ARGUMENT...
"""

import errno
import os
import signal
import sys
from contextlib import contextmanager
from unittest import mock

from foldseal import cli

PATCHED_CALLS = ("write", "fsync", "link", "rename", "mkdir", "unlink")
KILLED_EXIT_CODE = 137


@contextmanager
def inject_fault(call_number, action):
    """Call `action` before call `call_number` of `PATCHED_CALLS`, and yield the list of calls.

    If that call is `write`, half of its bytes are written first.
    """
    calls = []

    def wrap_call(name, original):
        def call_with_fault(*arguments, **keywords):
            calls.append(name)
            if len(calls) == call_number:
                if name == "write":
                    original(arguments[0], arguments[1][: len(arguments[1]) // 2])
                action()
            return original(*arguments, **keywords)

        return call_with_fault

    with mock.patch.multiple(
        os, **{name: wrap_call(name, getattr(os, name)) for name in PATCHED_CALLS}
    ):
        yield calls


def raise_disk_full():
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def kill_process():
    """Exit without flushing or cleanup, like SIGKILL, which Windows lacks."""
    os._exit(KILLED_EXIT_CODE)


def send_interrupt():
    signal.raise_signal(signal.SIGINT)


if __name__ == "__main__":
    # A shell starts its background jobs with this signal ignored.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with inject_fault(
        int(sys.argv[2]), {"kill": kill_process, "interrupt": send_interrupt}[sys.argv[1]]
    ):
        sys.exit(cli.run(sys.argv[3:]))
