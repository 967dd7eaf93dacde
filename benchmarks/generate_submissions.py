"""Generate student submissions of equal size, each with different labels.

generate_submissions.py OUTPUT_DIRECTORY SUBMISSIONS STOCKS DAYS
"""

import sys
from pathlib import Path

import numpy as np

import foldseal
from generate_panel import generate_rows, write_directory

output_directory = Path(sys.argv[1])
(submission_count, stock_count, day_count) = map(int, sys.argv[2:])
table = generate_rows(stock_count, day_count, "plain")
for index in range(submission_count):
    labels = np.random.RandomState(index).permutation(table["y"].to_numpy())
    (directory := output_directory / f"{index:03d}").mkdir(parents=True)
    write_directory(directory, table.drop_columns("y").append_column("y", [labels]), "plain")
    foldseal.folds(directory)
