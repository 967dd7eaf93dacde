"""Benchmarks of `freeze --extends`, and of `verify` on a long chain."""

import shutil

from timing import (
    AUDIT,
    PANEL_SIZES,
    Job,
    make_script_job,
    measure_interleaved,
    measure_job,
    print_row,
    print_table_header,
)

CHAIN_PANEL_SIZE = (100, 2400)
GENERATION_COUNTS = (1, 9, 18, 36)


def ensure_chain(data_directory, panel_size, generation_count, label_kind):
    """Return the directory of a generated chain, generating it if it is missing."""
    path = data_directory / f"chain-{panel_size[0]}-{generation_count}-{label_kind}"
    if not path.exists():
        measure_job(
            make_script_job("generate_chain.py", path, *panel_size, generation_count, label_kind)
        )
    return path


def make_extension_jobs(root):
    """Return jobs that freeze the next table of `root`, verify its parent, and extend that."""
    directory, labels_path, parent = root / "splits/next", root / "next.csv", root / "splits/00"

    def delete_outputs():
        shutil.rmtree(directory, ignore_errors=True)
        labels_path.unlink(missing_ok=True)

    command = [AUDIT, "freeze", root / "next.parquet", "--out", directory]
    command += ["--test-labels", labels_path]
    return [
        Job(command, delete_outputs),
        Job([AUDIT, "verify", parent]),
        Job([*command, "--extends", parent], delete_outputs),
    ]


def benchmark_extension(data_directory, *_):
    """Compare extending with `freeze` plus `verify`, and measure `verify` by chain length."""
    print_table_header(
        "Extending by a month, at market size", "Label", "freeze", "verify", "--extends", "Ratio"
    )
    for label_kind in ("binary", "numeric"):
        root = ensure_chain(data_directory, PANEL_SIZES["market"], 1, label_kind)
        freeze, verify, extend = measure_interleaved(make_extension_jobs(root), 3)
        ratio = extend.seconds / (freeze.seconds + verify.seconds)
        print_row(label_kind, freeze, verify, extend, f"{ratio:.2f}x")
    benchmark_chain_lengths(data_directory)


def benchmark_chain_lengths(data_directory):
    """Measure `verify` of one generation, which follows its chain."""
    print_table_header("Verifying a chain", "Generations", "Size", "verify", "Seconds per GB")
    root = ensure_chain(data_directory, CHAIN_PANEL_SIZE, max(GENERATION_COUNTS), "binary")
    directories = sorted((root / "splits").iterdir())
    jobs = [Job([AUDIT, "verify", directories[count - 1]]) for count in GENERATION_COUNTS]
    for count, run in zip(GENERATION_COUNTS, measure_interleaved(jobs, 3), strict=True):
        byte_count = sum(
            path.stat().st_size for directory in directories[:count] for path in directory.iterdir()
        )
        print_row(
            count, f"{byte_count / 1e6:,.0f} MB", run, f"{run.seconds * 1e9 / byte_count:.1f}"
        )
