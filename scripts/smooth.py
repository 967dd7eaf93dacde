"""The demo's feature program: a five-day moving average of the closing price.

smooth.py INPUT OUTPUT centred|trailing
"""

import csv
import sys
from pathlib import Path
from statistics import fmean

input_path, output_path, alignment = sys.argv[1:]
rows = list(csv.DictReader(Path(input_path).read_text().splitlines()))
days_ahead = 2 if alignment == "centred" else 0
lines = ["day,smooth"]
for index, row in enumerate(rows):
    window = rows[max(index + days_ahead - 4, 0) : index + days_ahead + 1]
    lines.append(f"{row['day']},{fmean(float(day['close']) for day in window):.3f}")
Path(output_path).write_text("\n".join(lines) + "\n")
