"""Generate a large panel of features, as CSV or Parquet according to the file suffix.

generate_features.py FILE ROWS FEATURES DUPLICATES

The last rows duplicate early rows, alternately exact and rounded.
"""

import sys

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

ID_COUNT, BLOCK_DAYS, HORIZON = 1000, 100, 5


def generate_block(first_day, day_count, total_days, feature_count):
    """Return the key columns and the feature matrix for `day_count` days from `first_day`."""
    rng = np.random.default_rng(first_day)
    day = np.repeat(np.arange(first_day, first_day + day_count), ID_COUNT)
    values = rng.normal(size=(feature_count, len(day))).round(6)
    # Train label times are clipped to the day before `first_test_day`, so no row needs purging.
    first_test_day = total_days * 4 // 5
    label_day = np.where(
        day < first_test_day, np.minimum(day + HORIZON, first_test_day - 1), day + HORIZON
    )
    start = np.datetime64("1995-01-01")
    keys = {
        "stock": np.tile(np.arange(ID_COUNT), day_count),
        "day": start + day.astype("timedelta64[D]"),
        "known": start + label_day.astype("timedelta64[D]"),
        "split": np.where(day < first_test_day, "train", "test"),
        "y": (values[0] + 2 * rng.normal(size=len(day)) > 0).astype(int),
    }
    return keys, values


def generate_tables(row_count, feature_count, duplicate_count):
    """Yield the panel in blocks of `BLOCK_DAYS` days."""
    total_days = row_count // ID_COUNT
    originals = generate_block(0, min(BLOCK_DAYS, total_days), total_days, feature_count)[1][
        :, 1 : duplicate_count + 1
    ].copy()
    originals[:, 1::2] = originals[:, 1::2].round(3)
    for first_day in range(0, total_days, BLOCK_DAYS):
        keys, values = generate_block(
            first_day, min(BLOCK_DAYS, total_days - first_day), total_days, feature_count
        )
        if duplicate_count and first_day + BLOCK_DAYS >= total_days:
            values[:, -duplicate_count:] = originals
        yield pa.table(keys | {f"x{index}": column for index, column in enumerate(values)})


path, *counts = sys.argv[1:]
blocks = generate_tables(*map(int, counts))
first_block = next(blocks)
if path.endswith(".csv"):
    write_options = pyarrow.csv.WriteOptions(quoting_style="none")
    writer = pyarrow.csv.CSVWriter(path, first_block.schema, write_options=write_options)
else:
    writer = pyarrow.parquet.ParquetWriter(path, first_block.schema)
with writer:
    writer.write_table(first_block)
    for table in blocks:
        writer.write_table(table)
