"""Process pool for many small tasks that hold the GIL.

Every command imports this module, so `multiprocessing` is imported lazily.
"""

import gc
import os
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, Executor, Future
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from importlib import import_module
lazy from concurrent.futures.process import ProcessPoolExecutor
lazy from multiprocessing import get_context, parent_process

from foldseal.columnar.threads import WORKER_COUNT, map_in_threads

# Only the command line sets this. A spawned process imports the main script, and a Python
# caller's script may lack a `__main__` guard.
MAY_START_PROCESSES = ContextVar("may_start_processes", default=False)
# Fewer items do not justify the memory and startup time of a process.
_MIN_ITEMS_PER_PROCESS = 24


class WorkerPool:
    """Optional worker processes for tasks without side effects, which may be repeated or killed."""

    def __init__(self, executor: Executor | None = None) -> None:
        self._executor = executor

    def map[Item, Result](
        self, function: Callable[[Item], Result], items: Sequence[Item]
    ) -> Iterator[Result]:
        """Yield `function(item)` for `items` in order, using threads if there are no workers.

        The parent process starts at the first item, and the workers at the last. The parent never
        waits: it computes each result that is not ready, so it also raises any error itself.
        """
        if self._executor is None:
            # A thread has its own heap, so it could not reuse the memory that this one freed.
            yield from map_in_threads(function, items, WORKER_COUNT if len(items) > 1 else 0)
            return
        futures: dict[int, Future[Result]] = {}
        with suppress(BrokenExecutor, OSError):
            for index in reversed(range(1, len(items))):
                futures[index] = self._executor.submit(function, items[index])
        for index, item in enumerate(items):
            future = futures.pop(index, None)
            if future and not future.cancel() and future.done() and future.exception() is None:
                yield future.result()
            else:
                yield function(item)


@contextmanager
def start_worker_pool(item_count: int, module_name: str) -> Iterator[WorkerPool]:
    """Start workers for `item_count` items, and kill them when the context exits.

    The workers import `module_name` immediately, while the parent process does the same.
    """
    worker_count = min(WORKER_COUNT - 1, item_count // _MIN_ITEMS_PER_PROCESS)
    with ExitStack() as cleanup:
        pool = WorkerPool()
        if worker_count and MAY_START_PROCESSES.get():
            # A system may limit processes, or lack semaphores. Threads then run the tasks.
            with suppress(BrokenExecutor, NotImplementedError, OSError):
                pool = WorkerPool(_start_executor(worker_count, module_name, cleanup))
        yield pool


def _start_executor(worker_count: int, module_name: str, cleanup: ExitStack) -> Executor:
    """Spawn `worker_count` processes, and register their termination with `cleanup`."""
    # Python would otherwise import from the current directory, which may contain submissions.
    os.environ["PYTHONSAFEPATH"] = "1"
    # The command ends with `os._exit`, so the resource tracker unlinks the executor's semaphores.
    # It would warn that they leaked.
    os.environ["PYTHONWARNINGS"] = "ignore:resource_tracker"
    executor = ProcessPoolExecutor(
        worker_count, get_context("spawn"), _initialize_worker, (module_name,)
    )
    cleanup.callback(executor.kill_workers)
    # The executor spawns a process only when a task is submitted.
    for _ in range(worker_count):
        executor.submit(os.getpid)
    return executor


def _initialize_worker(module_name: str) -> None:
    """Configure a worker process, and import `module_name`."""
    # The parent process handles Ctrl-C, and kills the workers.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    gc.disable()
    # The executor would log a traceback. The parent process reports the same error.
    with suppress(Exception):
        import_module(module_name)


def _exit_with_parent() -> None:
    """Exit when the parent process does. An orphaned worker would wait for tasks forever."""
    if parent := parent_process():
        parent.join()
        os._exit(1)
