"""Benchmarks of the feature rules of `check` against targetleak.

Run this file to measure only some of the parts in `PARTS`.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

from timing import (
    AUDIT,
    BENCHMARK_DIRECTORY,
    Job,
    format_ratio,
    make_script_job,
    measure_interleaved,
    measure_job,
    print_row,
    print_table_header,
)

TARGETLEAK = Path(sys.executable).with_name("targetleak")
ROLE_FLAGS = ["--split", "split", "--id", "stock", "--time", "day", "--label-time", "known"]
ROW_COUNT, MARKET_ROW_COUNT, FEATURE_COUNT, DUPLICATE_COUNT = 700_000, 10_000_000, 20, 2800
TEXT_COUNTS = (20_000, 200_000)
SPARSE_ROW_COUNT, SPARSE_COLUMN_COUNT, NONZERO_COUNTS = 100_000, 50_000, (1_000_000, 10_000_000)
# `generate_features.py` needs enough days for a train side and for `DUPLICATE_COUNT` test rows.
MIN_ROW_COUNT = 20_000


def ensure_table(
    data_directory, suffix, row_count=ROW_COUNT, feature_count=FEATURE_COUNT, duplicate_count=0
):
    """Return the path of a feature table, generating it if it is missing."""
    path = data_directory / f"features-{row_count}x{feature_count}-{duplicate_count}.{suffix}"
    if not path.exists():
        measure_job(
            make_script_job("generate_features.py", path, row_count, feature_count, duplicate_count)
        )
    return path


def make_check_job(path, *options, exit_code=0):
    return Job([AUDIT, "check", path, *ROLE_FLAGS, "--label", "y", *options], exit_code=exit_code)


def compare_speed(data_directory, row_count):
    """Compare `check` with targetleak on CSV and Parquet, with and without duplicate rows."""
    title = f"Features: {row_count:,} rows of {FEATURE_COUNT}"
    print_table_header(title, "File", "Duplicates", "check --keys-only", "check", "targetleak")
    for suffix in ("csv", "parquet"):
        for duplicate_count in (0, DUPLICATE_COUNT):
            path = ensure_table(data_directory, suffix, row_count, duplicate_count=duplicate_count)
            # targetleak compares whole rows, including keys, so it misses these duplicates.
            targetleak_job = Job([TARGETLEAK, path, "--target", "y", "--split", "split"])
            jobs = [
                make_check_job(path, "--keys-only"),
                make_check_job(path, exit_code=int(duplicate_count > 0)),
                targetleak_job,
            ]
            keys_only_run, check_run, targetleak_run = measure_interleaved(jobs, 3)
            print_row(
                suffix,
                f"{duplicate_count:,}",
                keys_only_run,
                check_run,
                f"{targetleak_run}: {format_ratio(targetleak_run, check_run)}",
            )


def measure_scaling(data_directory, shapes):
    """Measure `check` for each pair of row count and feature count in `shapes`."""
    print_table_header(
        "Features: scaling, Parquet with duplicates", "Rows", "Features", "check", "ns per value"
    )
    for row_count, feature_count in shapes:
        path = ensure_table(data_directory, "parquet", row_count, feature_count, DUPLICATE_COUNT)
        measurement = measure_job(make_check_job(path, exit_code=1))
        print_row(
            f"{row_count:,}",
            feature_count,
            measurement,
            f"{measurement.seconds / row_count / feature_count * 1e9:.0f}",
        )


def scale_row_count(row_count, scale):
    return max(MIN_ROW_COUNT, round(row_count * scale))


def benchmark_speed(data_directory, scale):
    compare_speed(data_directory, scale_row_count(ROW_COUNT, scale))


def benchmark_scaling(data_directory, scale):
    shapes = [
        (scale_row_count(ROW_COUNT, scale), FEATURE_COUNT),
        (scale_row_count(ROW_COUNT, scale), 5 * FEATURE_COUNT),
        (scale_row_count(10 * ROW_COUNT, scale), FEATURE_COUNT),
    ]
    measure_scaling(data_directory, shapes)


def benchmark_memory(data_directory, scale):
    """Measure peak memory on the largest table, with and without duplicate rows."""
    row_count = scale_row_count(MARKET_ROW_COUNT, scale)
    title = f"Features: {row_count:,} rows of {FEATURE_COUNT}, Parquet"
    print_table_header(title, "Duplicates", "check")
    for duplicate_count in (0, DUPLICATE_COUNT):
        path = ensure_table(data_directory, "parquet", row_count, duplicate_count=duplicate_count)
        job = make_check_job(path, exit_code=int(duplicate_count > 0))
        print_row(f"{duplicate_count:,}", measure_job(job))


def benchmark_text(data_directory, scale):
    print_table_header("Features: texts of 1 KB, Parquet", "Texts", "check")
    for text_count in (round(count * scale) for count in TEXT_COUNTS):
        path = data_directory / f"texts-{text_count}.parquet"
        if not path.exists():
            measure_job(make_script_job("generate_texts.py", path, text_count))
        job = Job([AUDIT, "check", path, "--split", "split", "--label", "y"])
        print_row(f"{text_count:,}", measure_job(job))


def benchmark_sparse(data_directory, scale):
    shape = (round(SPARSE_ROW_COUNT * scale), SPARSE_COLUMN_COUNT)
    title = f"Features: sparse matrices, {shape[0]:,} rows of {shape[1]:,}"
    print_table_header(title, "Non-zero values", "Matrix size", "check")
    for nonzero_count in (round(count * scale) for count in NONZERO_COUNTS):
        directory = data_directory / f"sparse-{shape[0]}x{shape[1]}-{nonzero_count}"
        if not directory.exists():
            measure_job(make_script_job("generate_sparse.py", directory, *shape, nonzero_count))
        command = [AUDIT, "check"]
        for side in ("train", "test"):
            command += [f"--{side}", directory / f"{side}.npz"]
            command += [f"--{side}-labels", directory / f"{side}-labels.npy"]
        megabytes = sum(path.stat().st_size for path in directory.glob("*.npz")) / 1e6
        print_row(f"{nonzero_count:,}", f"{megabytes:,.0f} MB", measure_job(Job(command)))


def run_script(script_name):
    """Run `script_name` in a subprocess, which keeps this process's memory low; see `timing`."""
    subprocess.run([sys.executable, BENCHMARK_DIRECTORY / script_name], check=True)


def benchmark_detection(*_):
    run_script("feature_detection.py")


def benchmark_leaks(*_):
    run_script("leak_simulation.py")


PARTS = {
    "speed": benchmark_speed,
    "scaling": benchmark_scaling,
    "memory": benchmark_memory,
    "text": benchmark_text,
    "sparse": benchmark_sparse,
    "detection": benchmark_detection,
}


def benchmark_features(data_directory, *_):
    """Measure time, memory, detections and false positives."""
    for benchmark_part in PARTS.values():
        benchmark_part(data_directory, 1)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", choices=PARTS, help="by default all")
    parser.add_argument("--data", type=Path, help="directory in which to cache the tables")
    parser.add_argument("--scale", type=float, default=1, help="multiplier of the row counts")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        data_directory = arguments.data or Path(temporary_directory)
        data_directory.mkdir(parents=True, exist_ok=True)
        for name in arguments.parts or PARTS:
            PARTS[name](data_directory, arguments.scale)


if __name__ == "__main__":
    main()
