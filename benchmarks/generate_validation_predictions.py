"""Generate random predictions for the validation rows of a directory.

generate_validation_predictions.py DIRECTORY OUTPUT_FILE
"""

import sys

import numpy as np
import polars as pl

rows = pl.scan_csv(f"{sys.argv[1]}/project-manifest-v1.csv").filter(split="validation").collect()
rows.with_columns(prediction=np.random.RandomState(0).rand(len(rows))).write_csv(sys.argv[2])
