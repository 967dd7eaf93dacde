"""Thread-based parallelism. hashlib, Arrow and NumPy release the GIL."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar

WORKER_COUNT = min(os.process_cpu_count() or 1, 8)
# On a smaller input, GIL contention costs more than threads save.
_MIN_PARALLEL_BYTES = 2 << 20
_MAX_SERIAL_ROWS = 1 << 19
_is_small_input = ContextVar("is_small_input", default=False)


@contextmanager
def set_input_size(byte_count: int) -> Iterator[None]:
    """Run tasks on the calling thread within this context, if `byte_count` is small."""
    token = _is_small_input.set(byte_count < _MIN_PARALLEL_BYTES)
    try:
        yield
    finally:
        _is_small_input.reset(token)


def run_for_each_chunk[Item](
    function: Callable[[Item], None], chunks: Iterable[Item], row_count: int
) -> None:
    """Call `function` on each of `chunks`, using threads only if `row_count` is very large.

    This is for operations that take nanoseconds per row.
    """
    for _ in (
        map_in_threads(function, chunks) if row_count > _MAX_SERIAL_ROWS else map(function, chunks)
    ):
        pass


def map_in_threads[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], worker_count: int = WORKER_COUNT
) -> Iterator[Result]:
    """Yield `function(item)` for `items` in order, with bounded prefetching to limit memory.

    If `worker_count` is 0, `function` runs on the calling thread.
    """
    executor = _create_executor(worker_count)
    pending: deque[Future[Result]] = deque()
    try:
        for future in _submit_items(executor, function, items):
            pending.append(future)
            if len(pending) > 2 * worker_count:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        # With `wait=True`, Ctrl-C would block until a large file is processed.
        executor.shutdown(wait=False, cancel_futures=True)


def map_in_background_thread[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item]
) -> list[Future[Result]]:
    """Submit `function` for each of `items`, in order, to one background thread."""
    executor = _create_executor(1)
    futures = [executor.submit(function, item) for item in items]
    executor.shutdown(wait=False)
    return futures


def _submit_items[Item, Result](
    executor: Executor, function: Callable[[Item], Result], items: Iterable[Item]
) -> Iterator[Future[Result]]:
    """Yield a future per item. An error from iterating `items` becomes the last future."""
    try:
        for item in items:
            yield executor.submit(function, item)
    except Exception as error:
        failed_future = Future[Result]()
        failed_future.set_exception(error)
        yield failed_future


def _create_executor(worker_count: int) -> Executor:
    """Return a thread pool, or an inline executor for a small input or a `worker_count` of 0."""
    return (
        _InlineExecutor()
        if _is_small_input.get() or not worker_count
        else ThreadPoolExecutor(worker_count)
    )


class _InlineExecutor(Executor):
    """Executor that runs each task on the calling thread when it is submitted."""

    def submit[**Params, Result](
        self, function: Callable[Params, Result], /, *args: Params.args, **kwargs: Params.kwargs
    ) -> Future[Result]:
        future = Future[Result]()
        try:
            future.set_result(function(*args, **kwargs))
        except Exception as error:
            future.set_exception(error)
        return future
