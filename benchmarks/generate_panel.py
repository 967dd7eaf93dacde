"""Generate a synthetic stock panel: an artifact directory and, next to it, its source table.

generate_panel.py OUTPUT_DIRECTORY STOCKS DAYS [SHAPE]
"""

import hashlib
import json
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

import foldseal
from foldseal.artifacts import layout

HORIZON = 20
DATE_COLUMNS = ("prediction_date", "label_date")
TIME_FORMATTERS = {
    "timestamps": lambda timestamps: timestamps,
    "epochs": lambda timestamps: timestamps.cast(pa.timestamp("ms")).cast(pa.int64()),
    "day-first": lambda timestamps: pc.strftime(timestamps, "%d/%m/%Y %H:%M:%S"),
}


def make_stock_ids(stock_count, shape):
    """Return `stock_count` ids. With the shape `mixed-ids`, they vary in length and script."""
    if shape == "mixed-ids":
        return [f"{'股X'[index % 2] * (index % 9)}{index}" for index in range(stock_count)]
    return [f"{7 * index + 1:06d}.XSHG" for index in range(stock_count)]


def generate_rows(stock_count, day_count, shape):
    """Return a table of keys and labels, in the row order that `shape` selects.

    About half of the stocks are suspended once, which delays the preceding label times.
    """
    rng = np.random.RandomState(stock_count + day_count)
    day = np.arange(day_count + HORIZON)
    suspension_starts = rng.randint(2 * day_count, size=(stock_count, 1))
    suspension_lengths = rng.randint(60, size=(stock_count, 1))
    stock, day_index = np.nonzero(
        (day < suspension_starts) | (day >= suspension_starts + suspension_lengths)
    )
    labelled_indices = np.flatnonzero(stock[:-HORIZON] == stock[HORIZON:])
    stock, day_index, label_day_index = (
        stock[labelled_indices],
        day_index[labelled_indices],
        day_index[labelled_indices + HORIZON],
    )
    if shape == "million-ids":
        stock = (day_index * stock_count + stock) % 1_000_000
    orders = {"by-stock": np.arange, "shuffled": rng.permutation}
    order = (
        orders[shape](len(day_index)) if shape in orders else np.argsort(day_index, kind="stable")
    )
    calendar = pa.array(np.busday_offset("2012-01-02", day))
    return pa.table(
        {
            "order_book_id": pa.array(make_stock_ids(stock.max() + 1, shape)).take(stock[order]),
            DATE_COLUMNS[0]: calendar.take(day_index[order]),
            DATE_COLUMNS[1]: calendar.take(label_day_index[order]),
            "y": rng.binomial(1, 0.25, len(order)).astype(np.int8),
        }
    )


def append_features(table, feature_count):
    """Return `table` with `feature_count` random float columns appended."""
    values = (
        np.random.RandomState(0).randint(1000, size=len(table) + feature_count).astype(np.float32)
        / 8
    )
    for index in range(feature_count):
        table = table.append_column(f"x{index}", pa.array(values[index:][: len(table)]))
    return table


def write_csv(table, path, shape):
    """Write `table` in the CSV dialect that `shape` selects, and return the file's SHA-256."""
    is_excel = shape == "excel"
    for name in DATE_COLUMNS if is_excel else ():
        formatted = pc.replace_substring_regex(table[name].cast(pa.string()), "-0?", "/")
        table = table.set_column(table.column_names.index(name), name, formatted)
    with path.open("wb") as stream:
        stream.write(b"\xef\xbb\xbf" * is_excel + ",".join(table.column_names).encode() + b"\n")
        style = "needed" if shape == "quoted" else "none"
        options = pyarrow.csv.WriteOptions(include_header=False, quoting_style=style)
        pyarrow.csv.write_csv(table, stream, options)
    if is_excel:
        path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def write_directory(output_directory, table, shape):
    """Write a purged 60/20/20 split of `table` in the course's layout."""
    days = np.unique(table[DATE_COLUMNS[0]].to_numpy())
    starts = days[[len(days) * 6 // 10, len(days) * 8 // 10]]
    split, label_split = (
        np.searchsorted(starts, table[name].to_numpy(), "right") for name in DATE_COLUMNS
    )
    split_names = pa.array(["train", "validation", "test"]).take(split)
    rows, split = (
        table.append_column("split", split_names),
        np.where(split == label_split, split, -1),
    )
    development = rows.filter((split == 0) | (split == 1))
    tables = {
        layout.MANIFEST: rows.drop_columns("y").filter(split >= 0),
        layout.DEVELOPMENT: append_features(development, 500 * (shape == "500-features")),
        layout.TEST_KEYS: rows.drop_columns(["y", "split"]).filter(split == 2),
    }
    hashes = {
        layout.TABLES[name]: write_csv(subset, output_directory / name, shape)
        for name, subset in tables.items()
    }
    (output_directory / layout.CONTRACT).write_text(json.dumps({"artifact_hashes": hashes}))


def write_panel(output_directory, stock_count, day_count, shape="plain"):
    """Write the artifact directory and its source table."""
    table = generate_rows(int(stock_count), int(day_count), shape)
    (output_directory := Path(output_directory)).mkdir(parents=True)
    if shape.startswith("parquet"):
        feature_count = 200 * shape.endswith("features")
        pyarrow.parquet.write_table(
            append_features(table, feature_count), f"{output_directory}.parquet"
        )
        foldseal.freeze(table.to_pandas(), output_directory)
    elif shape in TIME_FORMATTERS:
        seconds = np.random.RandomState(0).randint(86_400, size=len(table)).astype("timedelta64[s]")
        formatted = table
        for column_index, name in enumerate(DATE_COLUMNS, 1):
            timestamps = pa.array(table[name].to_numpy().astype("datetime64[s]") + seconds)
            table = table.set_column(column_index, name, timestamps)
            formatted = formatted.set_column(column_index, name, TIME_FORMATTERS[shape](timestamps))
        write_csv(formatted, Path(f"{output_directory}.csv"), shape)
        foldseal.freeze(table.to_pandas(), output_directory)
    else:
        write_csv(
            append_features(table, 500 * (shape == "500-features")),
            Path(f"{output_directory}.csv"),
            shape,
        )
        write_directory(output_directory, table, shape)


if __name__ == "__main__":
    write_panel(*sys.argv[1:])
