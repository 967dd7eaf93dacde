"""Progress tracking, and progress bars on a terminal.

A display polls `active_tasks`. Rich is imported only when the work outlasts the display delay.
"""

import sys
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass

lazy from rich.console import Console
lazy from rich.live import Live
lazy from rich.progress_bar import ProgressBar
lazy from rich.table import Table
lazy from rich.text import Text

from foldseal.results.formatting import escape_unprintable_text

active_tasks: list[ProgressTask] = []

_DISPLAY_DELAY_SECONDS = 0.4
_REFRESH_SECONDS = 0.1
_MAX_BARS = 4
# One display shows all tasks, so a nested `show_progress` does not start another.
_display_lock = threading.Lock()


@dataclass(eq=False)
class ProgressTask:
    """A progress counter. `total` is None if the amount of work is unknown."""

    description: str
    total: int | None
    completed: int = 0


def start_task(description: str, total: int | None = None) -> AbstractContextManager[ProgressTask]:
    """Return a context manager that tracks a new task."""
    return track_task(ProgressTask(description, total))


@contextmanager
def track_task(task: ProgressTask) -> Iterator[ProgressTask]:
    """Keep `task` in `active_tasks` for the duration of the context. Calls may be nested."""
    if task in active_tasks:
        yield task
        return
    active_tasks.append(task)
    try:
        yield task
    finally:
        active_tasks.remove(task)


@contextmanager
def show_progress() -> Iterator[None]:
    """Display the active tasks on stderr during the context, if stderr is a terminal."""
    if not (sys.stderr and sys.stderr.isatty()) or not _display_lock.acquire(blocking=False):
        yield
        return
    finished = threading.Event()
    render_thread = threading.Thread(target=_render_progress, args=(finished,), daemon=True)
    render_thread.start()
    try:
        yield
    finally:
        finished.set()
        _display_lock.release()
        render_thread.join()


def _render_progress(finished: threading.Event) -> None:
    """Redraw the progress bars until `finished` is set, after an initial delay."""
    if finished.wait(_DISPLAY_DELAY_SECONDS):
        return
    with Live(console=Console(stderr=True), transient=True, auto_refresh=False) as live:
        while not finished.wait(_REFRESH_SECONDS):
            bars = Table.grid(padding=(0, 2))
            for task in active_tasks[:_MAX_BARS] or [ProgressTask("Checking", None)]:
                bar = ProgressBar(task.total, task.completed, width=30)
                bars.add_row(bar, Text(escape_unprintable_text(task.description), no_wrap=True))
            live.update(bars, refresh=True)
