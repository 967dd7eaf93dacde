"""Helpers that convert a frame to each supported format, and parse tables as the commands do."""

from pathlib import Path

import duckdb
import polars as pl
import pyarrow as pa
import pytest

from foldseal.dataset.dataset import format_timestamps
from foldseal.dataset.schema import POSITION_COLUMN, ReadOptions, Roles, deduplicate_names
from foldseal.results.result import FindingError
from foldseal.tables.io.source import open_table
from foldseal.tables.parsing.table import ParseOptions, decode_table


def _make_file_converter(suffix, save):
    """Return a function that writes a frame to a directory with `save`, and returns the path."""

    def convert(frame, directory):
        save(frame, path := Path(directory, f"table{suffix}"))
        return path

    return convert


def _to_arrow(frame):
    return pa.Table.from_pandas(frame, preserve_index=False)


def _write_parquet_parts(frame, path):
    path.mkdir()
    for start in range(0, len(frame), 7):
        frame[start : start + 7].to_parquet(path / f"part-{start:04d}.parquet", index=False)


def _write_json_lines(frame, path):
    frame.to_json(path, orient="records", lines=True, date_format="iso", double_precision=15)


TABLE_FORMATS = {
    "CSV": _make_file_converter(".csv", lambda frame, path: frame.to_csv(path, index=False)),
    "gzip": _make_file_converter(".csv.gz", lambda frame, path: frame.to_csv(path, index=False)),
    "workbook": _make_file_converter(
        ".xlsx", lambda frame, path: frame.to_excel(path, index=False)
    ),
    "Parquet": _make_file_converter(".parquet", lambda frame, path: frame.to_parquet(path)),
    "Feather": _make_file_converter(".feather", lambda frame, path: frame.to_feather(path)),
    "JSON Lines": _make_file_converter(".jsonl", _write_json_lines),
    "directory": _make_file_converter("", _write_parquet_parts),
    "pandas": lambda frame, _: frame,
    "Arrow": lambda frame, _: _to_arrow(frame),
    "Polars": lambda frame, _: pl.from_arrow(_to_arrow(frame)),
    "lazy Polars": lambda frame, _: pl.from_arrow(_to_arrow(frame)).lazy(),
    "DuckDB": lambda frame, _: duckdb.from_arrow(_to_arrow(frame)),
}


def write_csv_text(text, name="t.csv"):
    Path(name).write_bytes(text.encode())
    return name


def parse_table(table, *ids, time=None, known=None, label=None, **parse_options):
    """Read and decode `table`. Without `ids` or `time`, rows are keyed by position."""
    position_key = None if ids or time else POSITION_COLUMN
    roles = Roles(ids or tuple(deduplicate_names(position_key)), time, known, label=label)
    columns = [
        name for name in deduplicate_names(*roles.non_label_columns, label) if name != position_key
    ]
    with open_table(table, columns, ReadOptions()) as source:
        encoded_table = source.read_table(columns, position_key)
    return decode_table(encoded_table, ParseOptions(roles, split_column=None, **parse_options))


def read_values(table, *ids, **roles):
    """Return the decoded columns of `table` as lists, asserting that it has no cell errors."""
    decoded_table = parse_table(table, *ids, **roles)
    assert not decoded_table.cell_errors, decoded_table.cell_errors
    dataset = decoded_table.dataset
    columns = {"ids": [column.categories.take(column.codes).to_pylist() for column in dataset.ids]}
    if times := dataset.times:
        timestamps = format_timestamps(times.axis, times.resolution)
        columns |= {"at": timestamps.take(times.time_codes).to_pylist(), "clock": times.resolution}
        columns["known"] = timestamps.take(times.label_time_codes).to_pylist()
    if label := dataset.label:
        values = label.values if label.classes is None else label.classes.take(label.values)
        columns |= {"kind": label.kind, "label": values.tolist()}
    return columns


def get_parse_finding(table, *ids, **roles):
    """Return the finding that parsing `table` raises."""
    with pytest.raises(FindingError) as raised:
        parse_table(table, *ids, **roles)
    return raised.value.finding


def get_cell_error(table, *ids, **roles):
    """Return the only cell error in `table`."""
    (cell_error,) = parse_table(table, *ids, **roles).cell_errors
    return cell_error
