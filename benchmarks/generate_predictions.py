"""Generate predictions: a file for each model on the folds, or test submissions and labels.

generate_predictions.py DIRECTORY OUTPUT_DIRECTORY (folds|test) COUNT
"""

import sys
from pathlib import Path

import numpy as np
import polars as pl

import foldseal
from foldseal.artifacts import layout

KEYS = ["order_book_id", "prediction_date"]
directory = Path(sys.argv[1])
output_directory = Path(sys.argv[2])
split = sys.argv[3]
model_count = int(sys.argv[4])
output_directory.mkdir(parents=True)
if split == "folds":
    foldseal.export(directory, output=output_directory / "folds.parquet")
    rows = (
        pl.scan_parquet(output_directory / "folds.parquet")
        .filter(split="score")
        .select(*KEYS, "fold")
    )
    paths = [output_directory / f"model-{index}.csv" for index in range(model_count)]
else:
    rows = pl.scan_csv(directory / layout.TEST_KEYS).select(KEYS)
    paths = [
        output_directory / "class" / f"student-{index:03d}" / "predictions.csv"
        for index in range(model_count)
    ]
keys, rng = rows.collect(), np.random.RandomState(0)
if split == "test":
    keys.with_columns(y=rng.binomial(1, 0.25, len(keys))).write_csv(output_directory / "labels.csv")
for path in paths:
    path.parent.mkdir(parents=True, exist_ok=True)
    keys.with_columns(prediction=rng.rand(len(keys))).write_csv(path)
(output_directory / "folds.parquet").unlink(missing_ok=True)
