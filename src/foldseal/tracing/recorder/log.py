"""The event log of one process: a JSON Lines file, and a file with the arrays that it refers to.

Nothing is buffered and no file stays open, so the log survives `os._exit` and a fork, and a program
that closes file descriptors cannot redirect it.
"""

from __future__ import annotations

import json
import os
import threading
import time
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

EVENTS_SUFFIX, ARRAYS_SUFFIX = ".events", ".arrays"
# A renamed file marks a failure, because renaming works on a full disk.
STATUS_OK_FILE, STATUS_FAILED_FILE = "ok", "failed"


class EventLog:
    """An append-only log in `directory`, with separate files for each process."""

    def __init__(self, directory: str) -> None:
        self.directory = directory
        self._start_files()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._start_files)

    def write_event(self, kind: str, **fields: object) -> None:
        line = json.dumps({"kind": kind, "time": time.monotonic_ns(), **fields})
        self._append_chunks(EVENTS_SUFFIX, [f"{line}\n".encode()])

    def write_arrays(self, arrays: Iterable[Any]) -> tuple[str, int]:
        """Append the contiguous `arrays`, and return their file stem and byte offset."""
        return self.file_stem, self._append_chunks(ARRAYS_SUFFIX, arrays)

    def record_failure(self, description: str) -> None:
        """Mark the log as incomplete, and add `description` if that is possible."""
        with suppress(OSError):
            os.rename(
                os.path.join(self.directory, STATUS_OK_FILE),
                os.path.join(self.directory, STATUS_FAILED_FILE),
            )
        with suppress(OSError):
            self.write_event("failure", description=description)

    def _start_files(self) -> None:
        # An operating system reuses process ids.
        self.file_stem = f"{os.getpid()}-{time.monotonic_ns()}"
        self.array_byte_count = 0
        self._lock = threading.RLock()

    def _append_chunks(self, suffix: str, chunks: Iterable[Any]) -> int:
        """Append `chunks` to the file with `suffix`, and return the offset of the first."""
        path = os.path.join(self.directory, self.file_stem + suffix)
        with self._lock, open(path, "ab") as file:
            offset = file.tell()
            for chunk in chunks:
                file.write(chunk)
            if suffix == ARRAYS_SUFFIX:
                self.array_byte_count = file.tell()
        return offset
