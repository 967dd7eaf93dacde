"""The overhead of `trace`, as the difference from a plain run of the same program."""

import sys

from timing import (
    AUDIT,
    BENCHMARK_DIRECTORY,
    Job,
    measure_interleaved,
    print_row,
    print_table_header,
)

PROGRAM = BENCHMARK_DIRECTORY / "training_program.py"
# The arguments of the program, by description.
CASES = {
    "Scaler and logistic regression, 2,000 rows": ("holdout", 2000),
    "Search over a forest, 2,000 rows": ("search", 2000),
    "TF-IDF and logistic regression, 10,000 texts": ("text", 10_000),
    "Scaler and logistic regression, 700,000 rows": ("holdout", 700_000),
    "The same, imputed and scaled in pandas": ("manual", 700_000),
    "100 fits in a loop, 2,000 rows": ("loop", 2000, 100),
    "1,000 fits in a loop, 2,000 rows": ("loop", 2000, 1000),
}


def benchmark_tracing(*_):
    print_table_header("Tracing, 20 features", "Program", "Plain run", "Traced", "Overhead")
    for description, arguments in CASES.items():
        command = [sys.executable, PROGRAM, *arguments]
        jobs = Job(command), Job([AUDIT, "trace", "--", *command])
        plain, traced = measure_interleaved(jobs, 3)
        print_row(description, plain, traced, f"{traced.seconds - plain.seconds:.2f} s")
