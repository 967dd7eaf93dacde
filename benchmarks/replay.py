"""Benchmarks of the overhead of `replay`, and of its detection rate against leakprobe.

Each part runs in a subprocess, which keeps the parent's memory low.
"""

import operator
import os
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

from timing import BENCHMARK_DIRECTORY, print_row, print_table_header

SIZES = {"10,000 rows": (20, 500), "700,000 rows": (350, 2000)}
KEY_ROLES = {"id": "ticker", "time": "day"}


def benchmark_replay(data_directory, *_):
    for part in (measure_overhead, measure_detection):
        subprocess.run([sys.executable, __file__, part.__name__, data_directory], check=True)


def measure_overhead(data_directory):
    """Print the CPU time of the replayed program and the CPU time that Foldseal adds."""
    print_table_header("Replay, 24 runs", "Table", "Program", "Program time", "Overhead", "Ratio")
    for size, shape in SIZES.items():
        table, path = _generate_prices(*shape), data_directory / "replay.csv"
        table.to_csv(path, index=False)
        for program_type, (program_seconds, overhead_seconds) in (
            ("function", _time_function_replay(table)),
            ("command", _time_command_replay(path)),
        ):
            print_row(
                size,
                program_type,
                f"{program_seconds:.2f} s",
                f"{overhead_seconds:.2f} s",
                f"{overhead_seconds / program_seconds:.0%}",
            )


def _generate_prices(ticker_count, day_count):
    import numpy as np
    import pandas as pd

    rng = np.random.RandomState(0)
    close = 50 * np.exp(np.cumsum(rng.normal(0, 0.02, (ticker_count, day_count)), axis=1)).ravel()
    columns = {
        "ticker": np.repeat([f"T{index:04}" for index in range(ticker_count)], day_count),
        "day": np.tile(pd.bdate_range("2015-01-01", periods=day_count), ticker_count),
        "open": (close * rng.uniform(0.99, 1.01, len(close))).round(3),
        "close": close.round(3),
        "volume": rng.randint(1_000, 1_000_000, len(close)),
    }
    return pd.DataFrame(columns)


def _time_function_replay(table):
    """Return the CPU seconds spent inside the feature function and outside it."""
    import foldseal
    from replay_program import compute_features

    durations = []

    def compute_and_time(frame):
        start = time.process_time()
        features = compute_features(frame)
        durations.append(time.process_time() - start)
        return features

    # Warm up, so that lazy imports are not timed.
    foldseal.replay(compute_features, table[:1000], runs=5, **KEY_ROLES)
    start = time.process_time()
    if not foldseal.replay(compute_and_time, table, **KEY_ROLES):
        sys.exit("replay reported a leak in the leak-free program.")
    return sum(durations), time.process_time() - start - sum(durations)


def _time_command_replay(path):
    """Return the CPU seconds of the child processes and of this process."""
    import foldseal

    command = [sys.executable, BENCHMARK_DIRECTORY / "replay_program.py", "{input}", "{output}"]
    before = os.times()
    if not foldseal.replay(command, path, **KEY_ROLES):
        sys.exit("replay reported a leak in the leak-free program.")
    user, system, child_user, child_system, _ = map(operator.sub, os.times(), before, strict=True)
    return child_user + child_system, user + system


def measure_detection(_):
    """Print the detections, false positives and errors of each tool on the test corpus."""
    sys.path.append(str(BENCHMARK_DIRECTORY.parent / "tests"))
    from replaying import blind_corpus, corpus

    cases = [*corpus.PIPELINES, *blind_corpus.CASES]
    # leakprobe supports neither splits nor labels.
    time_only_cases = [
        case for case in cases if case.get_options().keys() <= {"id", "time", "sources"}
    ]
    print_table_header(
        "Replay on the corpus", "Tool", "Pipelines", "Leaks detected", "False positives", "Errors"
    )
    for name, detector, subset_name, subset in (
        ("Foldseal", _run_foldseal, "all", cases),
        ("Foldseal", _run_foldseal, "no split or label", time_only_cases),
        ("leakprobe, one cutoff", _run_leakprobe, "no split or label", time_only_cases),
    ):
        counts = Counter((bool(case.rule), _try_detector(detector, case)) for case in subset)
        leak_count = sum(bool(case.rule) for case in subset)
        error_count = counts[True, None] + counts[False, None]
        false_positives = f"{counts[False, True]} of {len(subset) - leak_count}"
        print_row(
            name, subset_name, f"{counts[True, True]} of {leak_count}", false_positives, error_count
        )


def _try_detector(detector, case):
    """Return whether `detector` reports a leak in `case`, or None if it raises."""
    try:
        return detector(case)
    except ValueError, RuntimeError, LookupError, TypeError:
        return None


def _run_foldseal(case):
    import foldseal

    return not foldseal.replay(case.function, case.create_table(), **case.get_options()).ok


def _run_leakprobe(case):
    """Return whether leakprobe reports a leak in `case`.

    leakprobe takes pandas frames with the time in a column, and matches rows by index.
    """
    import leakprobe
    import pandas as pd
    import polars as pl

    options, input_table = case.get_options(), case.create_table()
    keys = [options[role] for role in ("id", "time") if role in options]

    def flatten_index(frame):
        frame = frame.to_pandas() if isinstance(frame, pl.DataFrame) else pd.DataFrame(frame)
        return frame.reset_index(
            [name for name in frame.index.names if name and name not in frame] or None,
            drop=not any(frame.index.names),
        )

    def to_input_type(frame):
        if isinstance(input_table, pl.DataFrame):
            return pl.from_pandas(frame)
        return (
            frame.set_index(input_table.index.names)
            if any(input_table.index.names)
            else frame.copy()
        )

    def run_case(tables):
        frames = {name: to_input_type(frame) for name, frame in tables.items()}
        return flatten_index(case.function(frames.pop("table"), **frames)).set_index(keys)

    sources = {"table": (input_table, options["time"]), **options.get("sources", {})}
    tables = {name: flatten_index(frame) for name, (frame, _) in sources.items()}
    times = tables["table"][options["time"]].sort_values()
    cutoff = times.iloc[len(times) * 2 // 3]

    def run_until_cutoff(tables):
        output = run_case(tables)
        return output[output.index.get_level_values(options["time"]) <= cutoff]

    report = leakprobe.check(
        run_until_cutoff,
        tables,
        {name: column for name, (_, column) in sources.items()},
        dict.fromkeys(run_case(tables).columns, tuple(tables)),
        # Disable the probe for reads of undeclared tables, which are not look-ahead.
        perturb=lambda frame, *_: frame,
        tolerance=1e-9,
        cutoff=cutoff,
    )
    return bool(report.leaks or report.future)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (measure_overhead, measure_detection)}
    parts[sys.argv[1]](Path(sys.argv[2]))
