"""Selection and opening of the reader for a table file or frame."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, TypeGuard

import numpy as np

from foldseal.dataset.schema import SPLIT_NAMES, ReadOptions, deduplicate_names
from foldseal.errors import UsageError
from foldseal.files import PathLike, open_regular_file
from foldseal.results.formatting import format_path
from foldseal.tables.frames.arrow import materialize_frame, open_frame
from foldseal.tables.frames.detection import is_frame
from foldseal.tables.io import csv, excel, json_lines
from foldseal.tables.io.arrow import FeatherReader, ParquetReader, PartitionedParquetReader
from foldseal.tables.io.concat import ConcatenatedReader
from foldseal.tables.io.table import TableFile, TableReader
from foldseal.tables.io.table_types import (
    FRAME_NAME,
    FrameLike,
    ScipySparseMatrix,
    SplitTables,
    TableLike,
)
lazy from foldseal.tables.io.arrays import open_array, validate_array_sides
lazy from foldseal.tables.io.numpy_files import load_numpy_file
lazy from foldseal.tables.io.separate_labels import attach_labels

# A file with any other suffix is read as delimited text.
READERS_BY_SUFFIX: dict[str, Callable[[TableFile], TableReader]] = {
    ".gz": csv.open_gzipped_csv,
    ".parquet": ParquetReader,
    ".pq": ParquetReader,
    ".feather": FeatherReader,
    ".arrow": FeatherReader,
    ".ipc": FeatherReader,
    ".json": json_lines.JsonLinesReader,
    ".jsonl": json_lines.JsonLinesReader,
    ".ndjson": json_lines.JsonLinesReader,
    ".xlsx": excel.open_workbook,
    ".xlsm": excel.open_workbook,
}
# pandas' documentation names a file after its internal codec, as in `df.parquet.gzip`.
READERS_BY_SUFFIX |= {
    f".parquet.{codec}": ParquetReader
    for codec in ("gzip", "gz", "snappy", "zstd", "zst", "brotli", "lz4")
}
# The suffixes that identify a file as a table. Most `.json` files are not.
KNOWN_FORMAT_SUFFIXES = tuple(suffix for suffix in READERS_BY_SUFFIX if suffix != ".json")
_TEXT_READERS = (csv.open_csv, csv.open_gzipped_csv)
# Only `check` reads these, so they are not in `READERS_BY_SUFFIX`.
_ARRAY_SUFFIXES = (".npy", ".npz")


def get_suffix(path: Path) -> str:
    """Return the suffix that decides the format of `path`, in lower case. It may have two parts."""
    compound = "".join(path.suffixes[-2:]).lower()
    return compound if compound in READERS_BY_SUFFIX else path.suffix.lower()


def get_reader_factory(path: Path) -> Callable[[TableFile], TableReader]:
    """Return the reader factory for the suffix of `path`, which defaults to CSV."""
    return READERS_BY_SUFFIX.get(get_suffix(path), csv.open_csv)


def reject_unused_options(tables: Iterable[TableLike], read_options: ReadOptions) -> None:
    """Raise `UsageError` for an option in `read_options` that applies to none of `tables`."""
    paths = [path for table in tables for path in get_table_paths(table) if not path.is_dir()]
    readers = {
        get_reader_factory(path) for path in paths if get_suffix(path) not in _ARRAY_SUFFIXES
    }
    for option, is_set, applicable_readers, description in (
        ("--sheet", read_options.sheet is not None, [excel.open_workbook], "a workbook"),
        (
            "--encoding",
            read_options.encoding,
            [*_TEXT_READERS, json_lines.JsonLinesReader],
            "a text file",
        ),
        (
            "--no-header",
            read_options.no_header,
            [*_TEXT_READERS, excel.open_workbook],
            "a CSV file or a workbook",
        ),
    ):
        if is_set and readers.isdisjoint(applicable_readers):
            raise UsageError(f"{option} has no effect, since no input is {description}.")


def is_path(table: object) -> TypeGuard[PathLike]:
    return isinstance(table, str | os.PathLike)


def is_array(table: object) -> bool:
    """Return whether `table` is a NumPy array or a SciPy sparse matrix."""
    return isinstance(table, np.ndarray | ScipySparseMatrix)


def get_table_name(table: TableLike) -> str:
    """Return the display name of `table` for messages."""
    if isinstance(table, SplitTables):
        return ", ".join(
            _get_side_name(split_code, side) for split_code, side in table.tables_by_split.items()
        )
    return format_path(table) if is_path(table) else "array" if is_array(table) else FRAME_NAME


def get_table_paths(table: TableLike) -> list[Path]:
    """Return the paths in `table`, skipping in-memory frames."""
    tables: list[object] = [table]
    if isinstance(table, SplitTables):
        tables = [*table.tables_by_split.values(), *table.labels_by_split.values()]
    return [Path(side) for side in tables if is_path(side)]


def materialize_table(table: TableLike) -> TableLike:
    """Return `table` in a form that yields the same rows in the same order on every read.

    A stream can be read only once, and a query may order its rows differently on each run.
    """
    if isinstance(table, SplitTables):
        return replace(
            table,
            **{
                SPLIT_NAMES[split_code]: materialize_frame(side)
                for split_code, side in table.tables_by_split.items()
            },
        )
    materialized: TableLike = materialize_frame(table)
    return materialized


@contextmanager
def open_table(
    table: TableLike,
    expected_columns: Sequence[str],
    read_options: ReadOptions,
    accepts_arrays: bool = False,
) -> Iterator[TableReader]:
    """Open a reader for `table`. `expected_columns` distinguishes the header from a title."""
    open_reader = _open_table_or_array if accepts_arrays else _open_single_table
    role_columns = expected_columns
    with ExitStack() as exit_stack:
        if isinstance(table, SplitTables):
            side_readers = {}
            for split_code, side in table.tables_by_split.items():
                labels = table.labels_by_split.get(split_code)
                reader = open_reader(
                    side,
                    _get_side_name(split_code, side),
                    [
                        name
                        for name in expected_columns
                        if labels is None or name != table.label_column
                    ],
                    read_options,
                    exit_stack,
                )
                if labels is not None:
                    option = f"--{SPLIT_NAMES[split_code]}-labels"
                    open_labels = partial(_open_labels, option, exit_stack)
                    reader = attach_labels(
                        reader, table.label_column, labels, option, open_labels, read_options
                    )
                side_readers[split_code] = reader
                # A later side may lack every requested column, so match the other columns too.
                expected_columns = deduplicate_names(
                    *expected_columns, *side_readers[split_code].column_names
                )
            if any(reader.has_positional_names for reader in side_readers.values()):
                validate_array_sides(list(side_readers.values()), role_columns)
            yield ConcatenatedReader(get_table_name(table), side_readers)
        else:
            yield open_reader(
                table, get_table_name(table), expected_columns, read_options, exit_stack
            )


def _open_table_or_array(
    table: PathLike | FrameLike,
    name: str,
    expected_columns: Sequence[str],
    read_options: ReadOptions,
    exit_stack: ExitStack,
) -> TableReader:
    """Open a reader for an array or a NumPy file, or else as `_open_single_table` does."""
    if is_path(table) and get_suffix(path := Path(table)) in _ARRAY_SUFFIXES and path.exists():
        return open_array(load_numpy_file(path, name), name)
    if is_array(table):
        return open_array(table, name)
    return _open_single_table(table, name, expected_columns, read_options, exit_stack)


def _open_labels(
    option: str, exit_stack: ExitStack, labels: Any, read_options: ReadOptions
) -> TableReader:
    """Open a reader for `labels`, the argument of `option`."""
    if not (is_path(labels) or is_array(labels) or is_frame(labels)):
        raise UsageError(
            f"{option} must be an array, a list, a Series or a path, not {type(labels).__name__}."
        )
    name = format_path(labels) if is_path(labels) else option
    return _open_table_or_array(labels, name, (), read_options, exit_stack)


def _open_single_table(
    table: PathLike | FrameLike,
    name: str,
    expected_columns: Sequence[str],
    read_options: ReadOptions,
    exit_stack: ExitStack,
) -> TableReader:
    """Open a reader for one path or frame, and register any open file with `exit_stack`."""
    if not is_path(table):
        return open_frame(table, name)
    path = Path(table)
    if not path.exists():
        raise UsageError(f"The file {name} does not exist.")
    if path.is_dir():
        return PartitionedParquetReader(path, name)
    file = TableFile(
        exit_stack.enter_context(open_regular_file(path, name)),
        name,
        expected_columns,
        read_options,
    )
    return get_reader_factory(path)(file)


def _get_side_name(split_code: int, side: PathLike | FrameLike) -> str:
    return (
        format_path(side) if is_path(side) else f"{SPLIT_NAMES[split_code]} {get_table_name(side)}"
    )
