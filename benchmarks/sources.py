"""Benchmarks of input sources: a Parquet file, partitioned directories, a frame, and two files.

sources.py write PANEL

sources.py freeze TABLE OUTPUT_DIRECTORY [polars]
"""

import shutil
import statistics
import subprocess
import sys
import time
from pathlib import Path

from timing import (
    AUDIT,
    Job,
    ensure_panel,
    get_table_path,
    measure_interleaved,
    measure_job,
    print_row,
    print_table_header,
)

KEY_FLAGS = ["--id", "order_book_id", "--time", "prediction_date", "--label-time", "label_date"]


def get_formats_directory(directory):
    """Return a sibling of `directory`, because the source tables have test labels."""
    return directory.with_name(f"{directory.name}-formats")


def write_source_formats(directory):
    """Write the panel as partitioned Parquet, and its manifest as one and as two CSV files."""
    import polars as pl

    frame, output_directory = (
        pl.read_parquet(get_table_path(directory)),
        get_formats_directory(directory),
    )
    by_year = frame.with_columns(year=pl.col("prediction_date").dt.year())
    by_year.write_parquet(output_directory / "by-year", partition_by="year", mkdir=True)
    frame.write_parquet(output_directory / "by-day", partition_by="prediction_date")
    manifest = pl.read_csv(directory / "project-manifest-v1.csv", infer_schema=False)
    manifest = manifest.filter(pl.col("split") != "validation")
    manifest.write_csv(output_directory / "both.csv")
    for name in ("train", "test"):
        manifest.filter(pl.col("split") == name).drop("split").write_csv(
            output_directory / f"{name}.csv"
        )


def print_freeze_seconds(table, output_directory, as_frame=False):
    """Print the time of the `freeze` call alone, since a frame's caller has already loaded it."""
    import polars as pl

    from foldseal import freeze

    table = pl.read_parquet(table) if as_frame else table
    shutil.rmtree(output_directory, ignore_errors=True)
    start = time.perf_counter()
    # Without `keys_only`, only the partitioned source would have a feature to analyse: `year`.
    freeze(table, output_directory, keys_only=True)
    print(time.perf_counter() - start)


def benchmark_sources(data_directory, *_, size="market"):
    """Measure `freeze` and `check` on the same rows from each source."""
    directory = ensure_panel(data_directory, size, "parquet")
    formats_directory = get_formats_directory(directory)
    table_path = get_table_path(directory)
    output_directory = data_directory / "frozen"
    if not formats_directory.exists():
        measure_job(Job([sys.executable, __file__, "write", directory]))
    calls = {
        "One Parquet file": [table_path, output_directory],
        "A directory, partitioned by year": [formats_directory / "by-year", output_directory],
        "A directory, partitioned by day": [formats_directory / "by-day", output_directory],
        "A Polars frame": [table_path, output_directory, "polars"],
    }
    seconds = {name: [] for name in calls}
    for _round in range(3):
        for name, call in calls.items():
            command = [sys.executable, __file__, "freeze", *call]
            seconds[name].append(float(subprocess.check_output(command)))
    medians = {name: statistics.median(durations) for name, durations in seconds.items()}
    print_table_header("Sources", "freeze from", "Time", "Relative to one file")
    for name, median in medians.items():
        print_row(name, f"{median:.2f} s", f"{median / medians['One Parquet file']:.2f}x")

    tables = {
        "One table": [formats_directory / "both.csv", "--split", "split"],
        "Two files": [
            "--train",
            formats_directory / "train.csv",
            "--test",
            formats_directory / "test.csv",
        ],
    }
    measurements = measure_interleaved(
        [Job([AUDIT, "check", *arguments, *KEY_FLAGS]) for arguments in tables.values()], 3
    )
    print_table_header("Sides", "check on", "Time and memory")
    for name, measurement in zip(tables, measurements, strict=True):
        print_row(name, measurement)


if __name__ == "__main__":
    if sys.argv[1] == "write":
        write_source_formats(Path(sys.argv[2]))
    else:
        print_freeze_seconds(*sys.argv[2:])
