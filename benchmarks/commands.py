"""Benchmarks of each command, by input size and shape.

Run this file to measure some of the parts in `PARTS` with another number of rounds.
"""

import argparse
import shutil
import sys
import tempfile
from pathlib import Path

from timing import (
    AUDIT,
    Job,
    ensure_panel,
    format_ratio,
    get_table_path,
    make_plan_cleaner,
    make_script_job,
    measure_interleaved,
    measure_job,
    print_row,
    print_table_header,
)

ROUND_COUNT = 3
SIZES = ("small", "course", "market")
KEY_FLAGS = ["--id", "order_book_id", "--time", "prediction_date", "--label-time", "label_date"]
SHAPES = [
    *(("market", shape) for shape in ("plain", "by-stock", "shuffled", "mixed-ids", "quoted")),
    *(("market", shape) for shape in ("million-ids", "excel", "parquet", "parquet-features")),
    *(("market", shape) for shape in ("timestamps", "epochs", "day-first")),
    ("course", "plain"),
    ("course", "timestamps"),
    ("course", "500-features"),
]
SHAPE_FLAGS = {"epochs": ["--time-unit", "ms"], "day-first": ["--date-format", "%d/%m/%Y %H:%M:%S"]}


def warm_page_cache(directory):
    """Read the files of `directory` and its source table, so that no round waits for the disk."""
    for path in filter(Path.is_file, [get_table_path(directory), *directory.iterdir()]):
        with path.open("rb") as stream:
            while stream.read(1 << 20):
                pass


def make_freeze_job(directory, *options):
    """Return a job that freezes the source table of `directory` into a new directory."""
    output_directory = directory.with_name("frozen")
    command = [AUDIT, "freeze", get_table_path(directory), "--out", output_directory, *options]
    return Job(command, lambda: shutil.rmtree(output_directory, ignore_errors=True))


def make_key_mutator(folds_path, digit):
    """Return a callback that writes `digit` into the year of a key in the middle of a fold file."""

    def mutate_key():
        with folds_path.open("r+b") as stream:
            start = stream.seek(folds_path.stat().st_size // 2)
            stream.seek(start + stream.read(200).index(b'","201') + 6)
            stream.write(digit)

    return mutate_key


def make_command_jobs(directory):
    """Return the jobs for `directory` by name. Each depends on the state left by earlier ones."""
    delete_plans, frozen_directory = make_plan_cleaner(directory), directory.with_name("frozen")
    predictions_path = directory.with_name("predictions.csv")
    export_path = directory.with_name("x.parquet")
    predict_job = make_script_job(
        "generate_validation_predictions.py", frozen_directory, predictions_path
    )
    verify_command, manifest = [AUDIT, "verify", directory], directory / "project-manifest-v1.csv"
    return {
        "--help": Job([AUDIT, "--help"]),
        "verify, no folds stored": Job(verify_command, delete_plans),
        "folds": Job([AUDIT, "folds", directory]),
        "verify": Job(verify_command),
        "export to Parquet": Job([AUDIT, "export", directory, "--output", export_path]),
        "verify, one key altered": Job(
            verify_command, make_key_mutator(directory / "forward-folds-v1.json", b"0"), 1
        ),
        "verify, every row failing": Job(
            [*verify_command, "--min-label-days", 999], delete_plans, 1
        ),
        "check": Job([AUDIT, "check", manifest, "--split", "split", *KEY_FLAGS]),
        "freeze": make_freeze_job(directory),
        "score": Job(
            [AUDIT, "score", frozen_directory, predictions_path, "--split", "validation"],
            lambda: measure_job(predict_job),
        ),
    }


def benchmark_commands(data_directory, *_, round_count=ROUND_COUNT):
    """Measure each command at each panel size."""
    jobs = [make_command_jobs(ensure_panel(data_directory, size)) for size in SIZES]
    columns = [measure_interleaved(size_jobs.values(), round_count) for size_jobs in jobs]
    print_table_header("Commands", "Command", *SIZES)
    for name, *measurements in zip(jobs[0], *columns, strict=True):
        print_row(name, *measurements)


def benchmark_shapes(data_directory, script, polars, round_count=ROUND_COUNT):
    """Measure `freeze`, `folds` and the Polars baseline on each input shape."""
    print_table_header("Shapes", "Size", "Shape", "freeze", "folds", "Polars")
    for size, shape in SHAPES:
        directory = ensure_panel(data_directory, size, shape)
        warm_page_cache(directory)
        jobs = [
            make_freeze_job(directory, *SHAPE_FLAGS.get(shape, ())),
            Job([AUDIT, "folds", directory], make_plan_cleaner(directory)),
        ]
        # The baseline supports only ISO dates and the course's columns.
        if polars and shape in (
            "plain",
            "by-stock",
            "shuffled",
            "mixed-ids",
            "quoted",
            "million-ids",
        ):
            jobs.append(Job([sys.executable, polars, directory, data_directory / "polars.json"]))
        freeze_run, folds_run, *polars_runs = measure_interleaved(jobs, round_count)
        print_row(
            size,
            shape,
            freeze_run,
            folds_run,
            f"{polars_runs[0]}: {format_ratio(polars_runs[0], folds_run)}"
            if polars_runs
            else "not run",
        )
        jobs[1].setup()


def benchmark_scaling(data_directory, *_, round_count=ROUND_COUNT):
    """Measure `folds` and `freeze` as the stock count grows."""
    print_table_header("Scaling", "Size", "folds", "freeze")
    for size in ("course", "course-x10", "market", "market-x3"):
        directory = ensure_panel(data_directory, size)
        warm_page_cache(directory)
        folds_job = Job([AUDIT, "folds", directory], make_plan_cleaner(directory))
        print_row(size, *measure_interleaved([folds_job, make_freeze_job(directory)], round_count))
        folds_job.setup()


PARTS = {"verbs": benchmark_commands, "shapes": benchmark_shapes, "scaling": benchmark_scaling}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", choices=PARTS, help="by default all")
    parser.add_argument("--data", type=Path, help="directory in which to cache the panels")
    parser.add_argument("--polars", type=Path, help="the Polars baseline: FILE DIR OUT_FILE")
    parser.add_argument("--rounds", type=int, default=ROUND_COUNT, help="runs of each job")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        data_directory = arguments.data or Path(temporary_directory)
        for name in arguments.parts or PARTS:
            PARTS[name](data_directory, None, arguments.polars, round_count=arguments.rounds)


if __name__ == "__main__":
    main()
