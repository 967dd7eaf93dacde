"""Benchmarks against the course's script and the Polars baseline."""

import shutil
import subprocess
import sys
from functools import partial

from timing import (
    AUDIT,
    PANEL_SIZES,
    Job,
    ensure_panel,
    format_ratio,
    make_plan_cleaner,
    make_script_job,
    measure_interleaved,
    measure_job,
    print_row,
    print_table_header,
)

SUBMISSION_COUNT = 120
DISTINCT_SUBMISSION_INTERVAL = 10


def benchmark_folds(data_directory, script, polars):
    """Compare `audit folds` with the baselines at each panel size."""
    print_table_header("audit folds", "Size", "Foldseal", "Script", "Polars", "Hashing only")
    for size in ("small", "course", "market"):
        directory, output_path = ensure_panel(data_directory, size), data_directory / "polars.json"
        delete_plans = make_plan_cleaner(directory)
        jobs = {"foldseal": Job([AUDIT, "folds", directory], delete_plans)}
        jobs["hash"] = make_script_job("hash_baseline.py", directory)
        if polars:
            jobs["polars"] = Job(
                [sys.executable, polars, directory, output_path], partial(output_path.unlink, True)
            )
        # At market size the script needs minutes, and 9 GB.
        if script and size != "market":
            jobs["script"] = Job([sys.executable, script, directory], delete_plans)
        measurements = dict(zip(jobs, measure_interleaved(jobs.values()), strict=True))
        foldseal_run, hash_run = measurements["foldseal"], measurements["hash"]
        baseline_runs = (measurements.get(name) for name in ("script", "polars"))
        cells = [
            f"{baseline_run}: {format_ratio(baseline_run, foldseal_run)}"
            if baseline_run
            else "not run"
            for baseline_run in baseline_runs
        ]
        print_row(
            size,
            foldseal_run,
            *cells,
            f"{hash_run.seconds:.2f} s: Foldseal takes {format_ratio(foldseal_run, hash_run)}",
        )


def benchmark_grading(data_directory, script, polars):
    """Compare `verify --each` and the pre-commit hook with the course's script."""
    if not script:
        return
    base_directory = ensure_panel(data_directory, "class")
    repository = data_directory / "repository"
    distinct_directory = data_directory / "submissions-differing"
    duplicated_directory = data_directory / "submissions-mostly-same"
    if not distinct_directory.exists():
        measure_job(
            make_script_job(
                "generate_submissions.py",
                distinct_directory,
                SUBMISSION_COUNT,
                *PANEL_SIZES["class"],
            )
        )
    measure_job(Job([AUDIT, "folds", base_directory]))
    for index, submission in enumerate(sorted(distinct_directory.iterdir())):
        source = base_directory if index % DISTINCT_SUBMISSION_INTERVAL else submission
        shutil.copytree(source, duplicated_directory / submission.name, dirs_exist_ok=True)
    shutil.copytree(base_directory, repository / "artifacts", dirs_exist_ok=True)
    identity = "-c user.name=Benchmark -c user.email=benchmark@example.invalid"
    git_commands = (
        f"git init -q; git add .; git {identity} commit -qm Start; echo >>notes; git add notes"
    )
    subprocess.run(git_commands, shell=True, cwd=repository, check=True)
    loop = 'for each in "$2"/*; do "$0" "$1" "$each" || exit; done'
    (script_loop_run,) = measure_interleaved(
        [Job(["sh", "-c", loop, sys.executable, script, distinct_directory])], 1
    )
    duplicated_run, distinct_run, hook_run, script_run = measure_interleaved(
        [
            Job([AUDIT, "verify", "--each", duplicated_directory]),
            Job([AUDIT, "verify", "--each", distinct_directory]),
            Job([AUDIT, "verify", "--staged"], cwd=repository),
            Job([sys.executable, script, base_directory]),
        ]
    )
    print_table_header("Grading and the hook", "Job", "Foldseal", "Script", "Speedup")
    print_row(
        f"{SUBMISSION_COUNT} submissions, mostly identical",
        duplicated_run,
        script_loop_run,
        format_ratio(script_loop_run, duplicated_run),
    )
    print_row(
        f"{SUBMISSION_COUNT} submissions, all different",
        distinct_run,
        script_loop_run,
        format_ratio(script_loop_run, distinct_run),
    )
    print_row(
        "The hook, with no artifact changed",
        hook_run,
        script_run,
        format_ratio(script_run, hook_run),
    )
