"""Generate a chain of scored monthly splits, and the table of the month after it.

generate_chain.py OUTPUT_DIRECTORY STOCKS DAYS GENERATIONS binary|numeric
"""

import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

import foldseal
from generate_panel import DATE_COLUMNS, generate_rows

MONTH_DAYS = 21


def write_chain(output_directory, stock_count, day_count, generation_count, label_kind):
    """Write `splits/00` and its descendants, and `next.parquet`."""
    table = generate_rows(int(stock_count), int(day_count), "plain")
    if label_kind == "numeric":
        returns = np.random.RandomState(0).normal(0, 0.1, len(table))
        table = table.set_column(table.column_names.index("y"), "y", pa.array(returns))
    (output_directory := Path(output_directory)).mkdir(parents=True)
    days, parent = np.unique(table[DATE_COLUMNS[0]].to_numpy()), None
    table_path = output_directory / "next.parquet"
    for index in range(int(generation_count)):
        last_day = days[-1 - MONTH_DAYS * (int(generation_count) - index)]
        rows = table.filter(pc.field(DATE_COLUMNS[0]) <= pa.scalar(last_day.item()))
        pyarrow.parquet.write_table(rows, table_path)
        directory = output_directory / "splits" / f"{index:02d}"
        labels_path = output_directory / f"labels-{index:02d}.csv"
        foldseal.freeze(table_path, directory, extends=parent, test_labels=labels_path)
        keys = pyarrow.csv.read_csv(labels_path).select(["order_book_id", DATE_COLUMNS[0]])
        predictions = pa.array(np.random.RandomState(index).rand(len(keys)))
        report = foldseal.score(
            directory, keys.append_column("prediction", predictions), test_labels=labels_path
        )
        if not report.ok:
            sys.exit(str(report))
        parent = directory
    pyarrow.parquet.write_table(table, table_path)


if __name__ == "__main__":
    write_chain(*sys.argv[1:])
