"""Benchmark of `Plan.predict` against a plain loop over the same folds, on an in-memory frame."""

import statistics
import subprocess
import sys
import time
from pathlib import Path

from timing import ensure_panel, make_plan_cleaner, print_row, print_table_header

FEATURES = [f"x{index}" for index in range(20)]
ROUND_COUNT = 5


def benchmark_predict(data_directory, *_):
    # A subprocess keeps this process's memory low; see `timing`.
    subprocess.run([sys.executable, __file__, ensure_panel(data_directory, "course")], check=True)


def compare_with_loop(directory):
    """Print the median times of `Plan.predict` and of the loop, for two models."""
    import numpy as np
    import pandas as pd
    from sklearn.ensemble import HistGradientBoostingClassifier
    from sklearn.linear_model import LogisticRegression

    import foldseal

    delete_plans = make_plan_cleaner(directory)
    delete_plans()
    foldseal.folds(directory)
    plan = foldseal.load(directory)
    delete_plans()
    table = pd.read_csv(directory / "project-development-v1.csv")
    train = plan.rows(table, "train")
    noise = np.random.RandomState(0).standard_normal((len(train), len(FEATURES)))
    signal = pd.DataFrame(noise + 0.1 * train[["y"]].to_numpy(), train.index, FEATURES)
    train = pd.concat([train, signal], axis=1)
    folds = list(plan.cv(train))

    def predict_in_loop(make_model):
        x, y = train[FEATURES], train["y"]
        return [
            make_model().fit(x.iloc[fit], y.iloc[fit]).predict_proba(x.iloc[score])[:, 1]
            for fit, score in folds
        ]

    def time_call(function, *arguments):
        start = time.perf_counter()
        function(*arguments)
        return time.perf_counter() - start

    print_table_header(
        f"Out of fold, {len(train):,} rows", "Model", "plan.predict", "Plain loop", "Ratio"
    )
    for make_model in (LogisticRegression, lambda: HistGradientBoostingClassifier(max_iter=20)):
        runs = [
            (
                time_call(plan.predict, make_model(), train, FEATURES),
                time_call(predict_in_loop, make_model),
            )
            for _ in range(ROUND_COUNT)
        ]
        predict_seconds, loop_seconds = map(statistics.median, zip(*runs, strict=True))
        print_row(
            type(make_model()).__name__,
            f"{predict_seconds:.2f} s",
            f"{loop_seconds:.2f} s",
            f"{predict_seconds / loop_seconds:.2f}",
        )


if __name__ == "__main__":
    compare_with_loop(Path(sys.argv[1]))
