"""Benchmarks of the Python API against other libraries, in one process, on in-memory frames.

python_api.py DIRECTORY...
"""

import statistics
import sys
import tempfile
import time
from collections import deque
from pathlib import Path

import numpy as np
import pandas as pd
import purgedcv
from arch import bootstrap
from purgedcv.diagnostics import assert_no_temporal_leakage
from sklearn import model_selection

import foldseal
from timing import make_plan_cleaner, print_row, print_table_header

TIME, LABEL_TIME, ID = "prediction_date", "label_date", "order_book_id"
REPLICATE_COUNT = 100


def compare_speed(name, baseline_name, run_foldseal, run_baseline):
    """Print the median times to call `run_foldseal` and `run_baseline` and exhaust the results."""

    def time_call(function):
        start = time.perf_counter()
        deque(function(), maxlen=0)
        return time.perf_counter() - start

    runs = zip(*((time_call(run_foldseal), time_call(run_baseline)) for _ in range(5)), strict=True)
    foldseal_seconds, baseline_seconds = map(statistics.median, runs)
    print_row(
        name,
        f"{foldseal_seconds * 1000:,.1f} ms",
        baseline_name,
        f"{baseline_seconds * 1000:,.1f} ms",
        f"{baseline_seconds / foldseal_seconds:.1f}x",
    )


def create_plan(directory, construction, **parameters):
    """Build a plan with a unique name in `directory`, and load it."""
    name = f"{construction}-{len(list(directory.iterdir()))}"
    document = {"schema_version": "2", "name": name, "construction": construction, **parameters}
    foldseal.folds(directory, policy=document)
    return foldseal.load(directory, name)


def benchmark_load_and_check(directory, train, time_arguments):
    """Compare `load`, `cv` and `check` with purgedcv's walk-forward split and leak assertion."""

    def split_walk_forward():
        splitter = purgedcv.WalkForwardSplit(
            5, len(train) // 6, purge_horizon="1D", **time_arguments
        )
        return splitter.split(train)

    def check_folds():
        return [foldseal.check(folds, train, time=TIME, label_time=LABEL_TIME)]

    def assert_folds():
        return [
            assert_no_temporal_leakage(*fold, *time_arguments.values(), purge_horizon="1D")
            for fold in folds
        ]

    foldseal.folds(directory)
    folds, plan = list(split_walk_forward()), foldseal.load(directory)
    compare_speed(
        "load, cv, iterate",
        "WalkForwardSplit",
        lambda: foldseal.load(directory).cv(train),
        split_walk_forward,
    )
    compare_speed("cv, iterate", "WalkForwardSplit", lambda: plan.cv(train), split_walk_forward)
    compare_speed("check five folds", "assert_no_temporal_leakage", check_folds, assert_folds)


def benchmark_purged_splitters(directory, train, time_arguments):
    """Compare the purged splitters with purgedcv's."""
    for name, parameters, baseline, counts in (
        ("purged-k-fold", {"folds": 5}, purgedcv.PurgedKFold, [5]),
        ("combinatorial-purged", {"blocks": 6}, purgedcv.CombinatorialPurgedCV, [6, 2]),
    ):
        compare_speed(
            name,
            baseline.__name__,
            create_plan(directory, name, **parameters).cv(train).split,
            lambda baseline=baseline, counts=counts: baseline(*counts, **time_arguments).split(
                train
            ),
        )


def benchmark_block_bootstraps(directory, train):
    """Compare `Plan.estimate` with `arch`, whose sampled dates are expanded to their rows."""
    first_rows = np.unique(train[TIME], return_index=True)[1]
    rows_by_date = np.split(np.arange(len(train)), first_rows[1:])
    values = train[[ID, TIME, "y"]]

    def compute_mean_label(frame):
        return frame["y"].mean()

    for unit, baseline in (
        ("moving-block", bootstrap.MovingBlockBootstrap),
        ("stationary", bootstrap.StationaryBootstrap),
    ):
        plan = create_plan(
            directory, "bootstrap", unit=unit, block_length=20, replicates=REPLICATE_COUNT
        )

        def run_baseline(baseline=baseline):
            for (dates,), _ in baseline(20, np.arange(len(first_rows)), seed=0).bootstrap(
                REPLICATE_COUNT
            ):
                yield compute_mean_label(
                    values.take(np.concatenate([rows_by_date[date] for date in dates]))
                )

        compare_speed(
            f"estimate, {unit}",
            "arch",
            lambda p=plan: [p.estimate(compute_mean_label, values)],
            run_baseline,
        )


def benchmark_untimed_splitters(train):
    """Compare the splitters for untimed data with scikit-learn and NumPy."""
    frame = train[[ID, "y"]]
    labels, groups = frame["y"].to_numpy(), frame[ID]
    shuffled = {"shuffle": True, "random_state": 0}
    for group, name, parameters, baseline in (
        (ID, "k-fold", {"stratify": True}, model_selection.StratifiedGroupKFold(5, **shuffled)),
        (ID, "k-fold", {}, model_selection.GroupKFold(5)),
        (None, "k-fold", {"stratify": True}, model_selection.StratifiedKFold(5, **shuffled)),
        (None, "k-fold", {}, model_selection.KFold(5, **shuffled)),
        (None, "shuffle-split", {"repeats": 10}, model_selection.ShuffleSplit(10, test_size=0.2)),
        (None, "bootstrap", {"replicates": REPLICATE_COUNT}, None),
    ):
        with tempfile.TemporaryDirectory() as path:
            foldseal.freeze(frame, path, label="y", group=group, validation_size=0, test_size=0)
            plan = create_plan(Path(path), name, **parameters)

        def run_baseline(baseline=baseline, group=group):
            if baseline:
                return baseline.split(frame, labels, groups if group else None)
            return generate_bootstrap_splits(len(frame))

        title = name + ", stratified" * ("stratify" in parameters) + ", groups" * bool(group)
        compare_speed(
            title,
            type(baseline).__name__ if baseline else "NumPy",
            plan.cv(frame).split,
            run_baseline,
        )


def generate_bootstrap_splits(row_count):
    """Yield the sampled and the out-of-bag indices of each bootstrap replicate."""
    rng = np.random.RandomState(0)
    for _ in range(REPLICATE_COUNT):
        sampled, is_out_of_bag = rng.randint(row_count, size=row_count), np.ones(row_count, bool)
        is_out_of_bag[sampled] = False
        yield sampled, np.flatnonzero(is_out_of_bag)


for directory in map(Path, sys.argv[1:]):
    delete_plans = make_plan_cleaner(directory)
    delete_plans()
    table = pd.read_csv(directory / "project-development-v1.csv", parse_dates=[TIME, LABEL_TIME])
    train = table[table["split"] == "train"].reset_index(drop=True)
    time_arguments = {"prediction_times": train[TIME], "evaluation_times": train[LABEL_TIME]}
    title = f"Python, {directory.name} size"
    print_table_header(title, "Job", "Foldseal", "Baseline", "Baseline time", "Speedup")
    benchmark_load_and_check(directory, train, time_arguments)
    benchmark_purged_splitters(directory, train, time_arguments)
    benchmark_block_bootstraps(directory, train)
    benchmark_untimed_splitters(train)
    delete_plans()
