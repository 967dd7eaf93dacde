"""Benchmarks of plans with many splits, and of the Python API."""

import json
import shutil
import subprocess
import sys

from timing import (
    AUDIT,
    BENCHMARK_DIRECTORY,
    Job,
    ensure_panel,
    make_plan_cleaner,
    measure_interleaved,
    measure_job,
    print_row,
    print_table_header,
)


def benchmark_large_plans(data_directory, *_):
    """Measure leave-one-out and bootstrap plans with thousands of splits."""
    print_table_header("Large plans", "Plan", "folds", "verify")
    for row_count in (25_000, 100_000):
        table, directory = data_directory / "rows.csv", data_directory / "rows"
        table.write_text("y\n" + "".join(f"{number}.5\n" for number in range(row_count)))
        shutil.rmtree(directory, ignore_errors=True)
        train_only_flags = ["--validation-size", 0, "--test-size", 0]
        measure_job(
            Job([AUDIT, "freeze", table, "--out", directory, "--label", "y", *train_only_flags])
        )
        print_row(
            f"leave-one-out, {row_count:,} rows",
            *measure_folds_and_verify(directory, "leave-one-out"),
        )
    for replicate_count in (2_500, 10_000):
        splitter = {"construction": "bootstrap", "unit": "moving-block", "block_length": 20}
        document = {
            "schema_version": "2",
            "name": "blocks",
            "replicates": replicate_count,
            **splitter,
        }
        (policy := data_directory / "blocks.json").write_text(json.dumps(document))
        measurements = measure_folds_and_verify(ensure_panel(data_directory, "course"), policy)
        print_row(f"{replicate_count:,} block replicates, course size", *measurements)


def measure_folds_and_verify(directory, policy):
    """Return the measurements of `folds` and `verify` for `policy`, then delete the plan."""
    folds_job = Job([AUDIT, "folds", directory, "--policy", policy], make_plan_cleaner(directory))
    measurements = measure_interleaved([folds_job, Job([AUDIT, "verify", directory])], 3)
    folds_job.setup()
    return measurements


def benchmark_python_api(data_directory, *_):
    """Run `python_api.py` in a subprocess on the small and course panels."""
    directories = [ensure_panel(data_directory, size) for size in ("small", "course")]
    subprocess.run(
        [sys.executable, BENCHMARK_DIRECTORY / "python_api.py", *directories], check=True
    )
