"""Time and peak memory of subprocesses, printed as Markdown tables.

Jobs are interleaved, so that load on the machine affects them equally. Keep this process small: a
child's peak memory includes its parent's at the time of the fork.
"""

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from foldseal.artifacts import layout

AUDIT = str(Path(sys.executable).with_name("audit"))
BENCHMARK_DIRECTORY = Path(__file__).parent
# Stock count and day count.
PANEL_SIZES = {
    "small": (20, 500),
    "class": (32, 280),
    "course": (300, 2400),
    "course-x10": (3000, 2400),
    "market": (4200, 2400),
    "market-x3": (12600, 2400),
}


@dataclass(frozen=True)
class Job:
    """A command to measure, with an untimed `setup` callback and its expected exit code."""

    command: list
    setup: Callable[[], object] = lambda: None
    exit_code: int = 0
    cwd: Path | None = None


@dataclass(frozen=True)
class Measurement:
    """Wall-clock time and peak resident memory."""

    seconds: float
    megabytes: float

    def __str__(self):
        return f"{self.seconds:.2f} s, {self.megabytes:,.0f} MB"


def make_script_job(script_name, *arguments):
    """Return a job that runs the Python script `script_name` from this directory."""
    return Job([sys.executable, BENCHMARK_DIRECTORY / script_name, *arguments])


def measure_job(job):
    """Run `job` once and return its measurement. Exit if its exit code is unexpected."""
    job.setup()
    start = time.perf_counter()
    child = subprocess.Popen(list(map(str, job.command)), stdout=subprocess.DEVNULL, cwd=job.cwd)
    _, status, usage = os.wait4(child.pid, 0)
    seconds, child.returncode = time.perf_counter() - start, os.waitstatus_to_exitcode(status)
    if child.returncode != job.exit_code:
        sys.exit(f"{job.command} exited with code {child.returncode}, not {job.exit_code}.")
    return Measurement(seconds, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6)


def measure_interleaved(jobs, round_count=5):
    """Run `jobs` round-robin and return each job's median time and maximum memory."""
    runs = zip(*([measure_job(job) for job in jobs] for _ in range(round_count)), strict=True)
    return [
        Measurement(
            statistics.median(run.seconds for run in job_runs),
            max(run.megabytes for run in job_runs),
        )
        for job_runs in runs
    ]


def ensure_panel(data_directory, size, shape="plain"):
    """Return the artifact directory for `size` and `shape`, generating it if it is missing."""
    path = data_directory / (size if shape == "plain" else f"{size}-{shape}")
    if not path.exists():
        measure_job(make_script_job("generate_panel.py", path, *PANEL_SIZES[size], shape))
    return path


def get_table_path(directory):
    """Return the source table of `directory`, stored next to it because it has test labels."""
    return next(directory.parent.glob(f"{directory.name}.*"))


def make_plan_cleaner(directory):
    """Return a callback that deletes the policy and fold files in `directory`."""

    def delete_plans():
        for path in directory.iterdir():
            if layout.parse_plan_name(path.name):
                path.unlink()

    return delete_plans


def print_table_header(title, *columns):
    print(f"\n## {title}\n")
    print_row(*columns)
    print_row(*["---"] * len(columns))


def print_row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def format_ratio(slower, faster):
    """Format the ratio of two measured times, such as `2.5x`."""
    return f"{slower.seconds / faster.seconds:.1f}x"
