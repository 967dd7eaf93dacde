"""Worker processes are optional, never block the parent process, and never outlive it.

Workers inherit the script's output pipes, so a surviving worker would block `run_script`.
"""

import multiprocessing
import os
import subprocess
import sys
from contextvars import copy_context
from pathlib import Path

import pytest

from foldseal.columnar import processes
from foldseal.columnar.threads import WORKER_COUNT

SCRIPT = """
import multiprocessing, os, pathlib, signal, time
from foldseal.columnar import processes

def process_item(item):
    if multiprocessing.parent_process():
        if item == 40:
            pathlib.Path("reached").touch()
            {worker_action}
    else:
        while not os.path.exists("reached"):
            time.sleep(0.01)
        {parent_action}
    return item, bool(multiprocessing.parent_process())

if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.default_int_handler)
    processes.MAY_START_PROCESSES.set(True)
    try:
        with processes.start_worker_pool(47, "time") as pool:
            results = list(pool.map(process_item, range(47)))
    except KeyboardInterrupt:
        os._exit(130)
    assert [item for item, _ in results] == list(range(47))
    print(*(item for item, ran_in_worker in results if ran_in_worker), flush=True)
    os._exit(0)
"""

requires_two_cores = pytest.mark.skipif(
    WORKER_COUNT < 2, reason="worker processes require at least 2 cores"
)


def run_script(worker_action, parent_action="pass"):
    # Submissions may have any name, and must not be imported.
    Path("multiprocessing.py").write_text("raise SystemExit('imported')", "utf-8")
    (script := Path("bin/script.py")).parent.mkdir()
    source = SCRIPT.format(worker_action=worker_action, parent_action=parent_action)
    script.write_text(source, "utf-8")
    return subprocess.run(
        [sys.executable, script],
        capture_output=True,
        text=True,
        timeout=60,
        check=False,
        start_new_session=True,
    )


@requires_two_cores
@pytest.mark.parametrize(
    "worker_action", ["os._exit(1)", "raise ValueError('a label')", "time.sleep(99)"]
)
def test_parent_completes_items_of_failed_worker(worker_action):
    result = run_script(worker_action)
    assert (result.returncode, result.stderr) == (0, "")
    worker_items = result.stdout.split()
    assert "46" in worker_items
    assert "40" not in worker_items


@requires_two_cores
def test_worker_exits_when_parent_exits_without_cleanup():
    result = run_script("time.sleep(99)", "os._exit(7)")
    assert (result.returncode, result.stderr) == (7, "")


@requires_two_cores
@pytest.mark.skipif(sys.platform == "win32", reason="requires process groups")
def test_interrupt_stops_workers_without_traceback():
    result = run_script("time.sleep(99)", "os.killpg(os.getpid(), signal.SIGINT); time.sleep(99)")
    assert (result.returncode, result.stderr) == (130, "")


@pytest.mark.parametrize(
    ("may_start_processes", "item_count"),
    [pytest.param(False, 500, id="python-api"), pytest.param(True, 23, id="few-items")],
)
def test_pool_runs_in_parent_when_workers_are_disabled_or_unneeded(may_start_processes, item_count):
    def assert_runs_in_parent():
        processes.MAY_START_PROCESSES.set(may_start_processes)
        # joblib keeps the workers of earlier tests alive.
        earlier_children = set(multiprocessing.active_children())
        with processes.start_worker_pool(item_count, "os") as pool:
            assert set(pool.map(lambda _: os.getpid(), range(item_count))) == {os.getpid()}
            assert set(multiprocessing.active_children()) <= earlier_children

    copy_context().run(assert_runs_in_parent)
