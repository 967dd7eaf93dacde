"""Perturbed copies of in-memory frames, and of the Arrow-based files that store them."""

import json
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
lazy import pandas as pd
lazy import pyarrow.parquet

from foldseal.columnar import arrow
from foldseal.columnar.arrays import indices_to_mask
from foldseal.dataset.selection import IndexSelection
from foldseal.replaying.edits import TableEdit
from foldseal.replaying.errors import RunError
from foldseal.results.formatting import format_path
from foldseal.tables.frames.arrow import (
    InMemoryArrowReader,
    create_native_converter,
    wrap_arrow_stream,
)
from foldseal.tables.frames.detection import (
    FrameType,
    detect_frame_type,
    is_frame,
    is_library_instance,
    is_pandas_frame,
)
from foldseal.tables.io.arrow import (
    is_ipc_file,
    list_parquet_files,
    open_ipc_reader,
    open_parquet_file,
)
from foldseal.tables.io.column_names import STORED_INDEX_NAME
from foldseal.tables.io.source import materialize_table
from foldseal.tables.io.table import PANDAS_INDEX_COLUMN
from foldseal.tables.io.table_types import (
    FRAME_NAME,
    FrameLike,
)

FileWriter = Callable[[TableEdit, Path], None]

# A frame of the caller's library, which Foldseal does not import.
type NativeFrame = Any
type FrameEditor = Callable[[TableEdit], NativeFrame]


def create_table_editor(table: pa.Table) -> Callable[[TableEdit], pa.Table]:
    """Return a function that applies a `TableEdit` to `table`.

    An edit's column indices are those of a `TableReader`, which lists a pandas index last or omits
    it.
    """
    table = _materialize_range_index(table)
    reader = InMemoryArrowReader(table, FRAME_NAME)
    column_indices = {
        reader.get_stored_column(column_index): column_index
        for column_index in range(len(reader.column_names))
    }
    return partial(
        _apply_edit,
        table,
        [column_indices.get(name, len(column_indices)) for name in table.column_names],
    )


def create_parquet_writer(original_path: Path) -> FileWriter:
    """Return a writer of edited copies of the Parquet file at `original_path`."""
    edit_table = create_table_editor(_read_parquet(original_path))
    return lambda edit, path: pyarrow.parquet.write_table(edit_table(edit), path)


def create_feather_writer(original_path: Path) -> FileWriter:
    """Return a writer of edited copies of the Arrow IPC file or stream at `original_path`."""
    with original_path.open("rb") as file:
        open_writer = pa.ipc.new_file if is_ipc_file(file) else pa.ipc.new_stream
        table = open_ipc_reader(file).read_all().unify_dictionaries().combine_chunks()
    edit_table = create_table_editor(table)

    def write_edited_file(edit: TableEdit, path: Path) -> None:
        edited = edit_table(edit)
        with path.open("wb") as file, open_writer(file, edited.schema) as writer:
            writer.write_table(edited)

    return write_edited_file


def create_directory_writer(original_path: Path) -> FileWriter:
    """Return a writer of edited copies of the Parquet directory at `original_path`.

    Each row stays in its file, which preserves the partition columns encoded in directory names.
    """
    files = list_parquet_files(original_path, format_path(original_path))
    file_tables = [_read_parquet(file) for file in files]
    table = pa.concat_tables(file_tables, promote_options="permissive").combine_chunks()
    row_offsets = np.cumsum([0, *map(len, file_tables)])

    def write_edited_directory(edit: TableEdit, directory: Path) -> None:
        edited_table = _apply_edit(table, range(table.num_columns), edit)
        bounds = (
            row_offsets if edit.kept_rows is None else np.searchsorted(edit.kept_rows, row_offsets)
        )
        for file, start, stop in zip(files, bounds[:-1], bounds[1:], strict=True):
            if stop > start:
                path = directory / file.relative_to(original_path)
                path.parent.mkdir(parents=True, exist_ok=True)
                pyarrow.parquet.write_table(edited_table[start:stop], path)

    return write_edited_directory


def create_frame_editor(native_frame: NativeFrame, loaded_frame: NativeFrame) -> FrameEditor:
    """Return a function that builds an edited copy of `native_frame`, with the same type.

    The program may mutate the copy. `loaded_frame` holds the rows of `native_frame`, which may be a
    query or a stream.
    """
    match detect_frame_type(native_frame):
        case FrameType.PANDAS:
            return partial(_edit_pandas_frame, native_frame)
        case FrameType.POLARS:
            return partial(_edit_polars_frame, native_frame)
        case FrameType.LAZY:
            return lambda edit: _edit_polars_frame(loaded_frame, edit).lazy()
    table = pa.table(loaded_frame).combine_chunks()
    edit_table, to_native = (
        create_table_editor(table),
        create_native_converter(native_frame, table.schema),
    )
    return lambda edit: to_native(edit_table(edit))


def to_frame_like(result: NativeFrame, index: pd.Index | None) -> FrameLike:
    """Convert a function's `result` to a frame. Reorder keyless pandas rows to match `index`."""
    if is_library_instance(result, "pandas", "Series"):
        result = result.to_frame()
    if not is_frame(result):
        result_description = "nothing" if result is None else f"a {type(result).__name__}"
        raise RunError(
            f"returned {result_description}",
            "The function must return a frame with the key columns.",
        )
    frame: NativeFrame = materialize_table(result)
    if index is not None and is_pandas_frame(frame) and len(frame) == len(index):
        is_reordered = frame.index.is_unique and frame.index.isin(index).all()
        frame = frame.loc[index] if is_reordered else frame
    table: FrameLike = frame
    return table


def _materialize_range_index(table: pa.Table) -> pa.Table:
    """Store a pandas `RangeIndex` as a column, since a range cannot describe a subset of rows."""
    reader = InMemoryArrowReader(table, FRAME_NAME)
    if not reader.has_custom_index or not isinstance(
        index := reader.get_stored_column(PANDAS_INDEX_COLUMN), range
    ):
        return table
    metadata = table.schema.pandas_metadata
    name = metadata["index_columns"][0]["name"]
    field_name = STORED_INDEX_NAME if name is None or str(name) in table.column_names else str(name)
    types = {"pandas_type": "int64", "numpy_type": "int64", "metadata": None}
    metadata["columns"].append({"name": name, "field_name": field_name, **types})
    metadata["index_columns"] = [field_name]
    values = arrow.from_numpy(np.arange(index.start, index.stop, index.step))
    schema_metadata = table.schema.metadata | {b"pandas": json.dumps(metadata)}
    return table.append_column(field_name, values).replace_schema_metadata(schema_metadata)


def _apply_edit(table: pa.Table, column_indices: Sequence[int], edit: TableEdit) -> pa.Table:
    """Return `table` with `edit` applied. `column_indices` maps its columns to those of `edit`."""
    columns = []
    for column_index, column in zip(column_indices, table.columns, strict=True):
        rows = edit.get_source_indices(column_index)
        if rows is not None and pa.types.is_nested(column.type):
            column = (
                wrap_arrow_stream(pa.table([column], ["values"]))
                .take_rows(IndexSelection(rows))
                .table[0]
            )
        elif rows is not None:
            values = arrow.take(arrow.to_kernel_type(column.combine_chunks()), rows)
            is_numeric = pa.types.is_integer(values.type) or pa.types.is_floating(values.type)
            if is_numeric and (replacements := edit.replacement_values.get(column_index)):
                new_values = arrow.from_numpy(
                    np.array([replacements[row] for row in sorted(replacements)])
                )
                replacement_mask = indices_to_mask(np.array(list(replacements)), len(values))
                values = arrow.replace_with_mask(
                    values, replacement_mask, new_values.cast(values.type, safe=False)
                )
            column = arrow.cast(values, column.type)
        columns.append(column)
    return pa.Table.from_arrays(columns, schema=table.schema)


def _read_parquet(path: Path) -> pa.Table:
    with path.open("rb") as file:
        return open_parquet_file(file).read().combine_chunks()


def _edit_pandas_frame(frame: pd.DataFrame, edit: TableEdit) -> pd.DataFrame:
    """Return a copy of `frame` with `edit` applied, and the same dtypes."""
    if edit.kept_rows is not None:
        copy = frame.take(edit.kept_rows)
        # Reset a default index, as reading the shorter table would.
        if frame.index.name is None and frame.index.equals(pd.RangeIndex(len(frame))):
            copy.index = pd.RangeIndex(len(copy))
        return copy
    columns = {}
    for column_index, (_, column) in enumerate(frame.items()):
        rows = edit.get_source_indices(column_index)
        values = column.array.copy() if rows is None else column.array.take(rows)
        if column.dtype.kind in "iuf" and column_index in edit.replacement_values:
            # A sparse array is immutable.
            values = np.array(values) if isinstance(column.dtype, pd.SparseDtype) else values
            for row, number in edit.replacement_values[column_index].items():
                values[row] = _cast_number(number, column.dtype.kind == "f")
        columns[column_index] = pd.Series(values, dtype=column.dtype, copy=False)
    copy = pd.DataFrame(columns, pd.RangeIndex(len(frame)), copy=False)
    copy.columns, copy.index, copy.attrs = (
        frame.columns.copy(),
        _edit_pandas_index(frame, edit),
        frame.attrs,
    )
    return copy


def _edit_pandas_index(frame: pd.DataFrame, edit: TableEdit) -> pd.Index:
    """Return the edited index of `frame`. Named levels are numbered after the columns."""
    index = frame.index
    level_names = [name for name in index.names if name is not None and name not in frame.columns]
    source_indices = {
        name: edit.source_indices.get(column_index)
        for column_index, name in enumerate(level_names, frame.shape[1])
    }
    if all(rows is None for rows in source_indices.values()):
        return index.copy()
    levels = [index.get_level_values(level) for level in range(index.nlevels)]
    levels = [
        values if source_indices.get(values.name) is None else values[source_indices[values.name]]
        for values in levels
    ]
    return pd.MultiIndex.from_arrays(levels) if len(levels) > 1 else levels[0]


def _edit_polars_frame(frame: NativeFrame, edit: TableEdit) -> NativeFrame:
    """Return a copy of `frame` with `edit` applied, and the same dtypes."""
    if edit.kept_rows is not None:
        return frame[edit.kept_rows]
    columns = frame.get_columns()
    for column_index, rows in edit.source_indices.items():
        column = columns[column_index] = columns[column_index].gather(rows)
        if column.dtype.is_integer() or column.dtype.is_float():
            for row, number in edit.replacement_values.get(column_index, {}).items():
                column.scatter(row, _cast_number(number, column.dtype.is_float()))
    return type(frame)(columns)


def _cast_number(number: float, is_float: bool) -> float:
    """Cast `number` to int, or to float32 precision, which every float column can store."""
    return float(np.float32(number)) if is_float else int(number)
