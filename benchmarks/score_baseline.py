"""Baseline for `score --split folds` with pandas, scikit-learn and arch, without any audit.

score_baseline.py DIRECTORY REPLICATES PREDICTIONS...
"""

import sys

import numpy as np
import pandas as pd
from arch.bootstrap import CircularBlockBootstrap
from sklearn import metrics

KEYS = ["order_book_id", "prediction_date"]
BLOCK_LENGTH = 60
METRICS = {
    "auc": metrics.roc_auc_score,
    "log_loss": metrics.log_loss,
    "brier_score": metrics.brier_score_loss,
    "average_precision": metrics.average_precision_score,
    "error_rate": lambda y_true, y_prob: metrics.zero_one_loss(y_true, y_prob >= 0.5),
}

directory, replicate_count, *files = sys.argv[1:]
labels = pd.read_csv(f"{directory}/project-development-v1.csv", usecols=[*KEYS, "y"])
models = [pd.read_csv(file).set_index([*KEYS, "fold"])["prediction"].rename(file) for file in files]
rows = pd.concat(models, axis=1).reset_index().merge(labels, on=KEYS, validate="one_to_one")
for fold, fold_rows in rows.groupby("fold"):
    for file in files:
        print(
            fold,
            file,
            {name: metric(fold_rows["y"], fold_rows[file]) for name, metric in METRICS.items()},
        )

rows_by_date = list(rows.groupby("prediction_date").indices.values())


def compute_aucs_and_differences(dates):
    """Return each model's mean AUC on `dates`, then the differences from the first model."""
    sample = rows[["fold", "y", *files]].take(
        np.concatenate([rows_by_date[date] for date in dates])
    )
    by_fold = [
        [metrics.roc_auc_score(fold_rows["y"], fold_rows[file]) for file in files]
        for _, fold_rows in sample.groupby("fold")
    ]
    aucs = np.mean(by_fold, axis=0)
    return np.concatenate([aucs, aucs[1:] - aucs[0]])


bootstrap = CircularBlockBootstrap(BLOCK_LENGTH, np.arange(len(rows_by_date)), seed=0)
print(bootstrap.conf_int(compute_aucs_and_differences, reps=int(replicate_count), method="norm"))
