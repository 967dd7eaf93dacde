"""The reader and adapter for pandas frames. A named index level is treated as a column."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Self

import numpy as np
import pandas as pd
import pyarrow as pa

from foldseal.columnar import arrow
from foldseal.columnar.arrays import Ints
from foldseal.dataset.dataset import SourceLocation
from foldseal.dataset.schema import normalize_column_name
from foldseal.dataset.selection import RangeSelection, RowSelection
from foldseal.errors import UsageError
from foldseal.frozen_dataclass import identity_dataclass
from foldseal.results.formatting import quote_value
from foldseal.tables.frames.base import FrameAdapter, PandasIndex
from foldseal.tables.io.arrow import unwrap_extension_array
from foldseal.tables.io.column import ChunkedColumn, TimeCompactors
from foldseal.tables.io.column_levels import flatten_column_levels
from foldseal.tables.io.column_names import find_present_columns
from foldseal.tables.io.table import (
    PANDAS_INDEX_COLUMN,
    SAMPLE_ROW_COUNT,
    Table,
    TableReader,
    validate_row_count,
)
from foldseal.tables.io.table_types import FRAME_NAME

type DataFrame = pd.DataFrame
type PandasValues = pd.Series | pd.Index | pd.api.extensions.ExtensionArray

# From about this mean length, copying slices is faster than `DataFrame.take`.
_MIN_SLICE_LENGTH = 1000
_CONTAINER_TYPES = (list, dict, set, frozenset, np.ndarray)


class PandasReader(TableReader):
    """Reader for a pandas DataFrame."""

    has_index = True

    def __init__(self, frame: DataFrame, name: str = FRAME_NAME) -> None:
        validate_row_count(len(frame), name)
        self._frame, index = frame, frame.index
        self._index_level_names = [
            level_name
            for level_name in index.names
            if level_name is not None and level_name not in frame.columns
        ]
        is_default = isinstance(index, pd.RangeIndex) and index.equals(pd.RangeIndex(len(frame)))
        self.has_custom_index = index.nlevels == 1 and (
            bool(self._index_level_names) or not is_default
        )
        self.has_unnamed_index = self.has_custom_index and index.name is None
        labels = frame.columns if frame.columns.nlevels > 1 else zip(frame.columns)
        names, self.series_names = flatten_column_levels(
            [list(map(str, label)) for label in labels]
        )
        super().__init__(name, [*names, *map(str, self._index_level_names)])

    def iter_batches(
        self, column_indices: Sequence[int], batch_size: int
    ) -> Iterator[list[arrow.Array]]:
        columns = [self._get_values(column_index) for column_index in column_indices]
        # Convert object columns in full, because type inference needs all their values.
        object_arrays = {
            index: _to_arrow(column)
            for index, column in enumerate(columns)
            if column.dtype == object
        }
        for start in range(0, len(self._frame), batch_size):
            row_slice = slice(start, start + batch_size)
            yield [
                object_arrays[index][row_slice]
                if index in object_arrays
                else _to_arrow(_slice_values(column, row_slice))
                for index, column in enumerate(columns)
            ]

    def read_head(self, column_indices: Sequence[int]) -> list[arrow.Array]:
        return [
            _to_arrow(_slice_values(self._get_values(index), slice(SAMPLE_ROW_COUNT)))
            for index in column_indices
        ]

    def _read_columns(
        self, column_indices: Mapping[str, int], time_compactors: TimeCompactors
    ) -> Table:
        for name, column_index in column_indices.items():
            if type_name := _find_container_type(self._get_values(column_index)):
                self._reject_key_type(name, type_name)
        # A frame may have rows and no column.
        return (
            super()._read_columns(column_indices, time_compactors)
            if column_indices
            else Table(SourceLocation(self.file_name), len(self._frame), {})
        )

    def build_row_keys(self, row_count: int) -> ChunkedColumn:
        """Return the index labels, which identify rows even after shuffling or selection."""
        return ChunkedColumn.from_index_labels(_to_arrow(self._frame.index.to_flat_index()))

    def get_column(self, name: str) -> PandasValues:
        """Return the column or index level `name`, or raise `UsageError` if it is missing."""
        if not find_present_columns(self.column_names, [name]):
            raise UsageError(f"The frame has no column {quote_value(name)}.")
        return self._get_values(self.locate_columns([name])[name])

    def _get_values(self, column_index: int) -> PandasValues:
        """Return the column, index or index level at `column_index`."""
        frame, column_count = self._frame, self._frame.shape[1]
        if column_index == PANDAS_INDEX_COLUMN:
            return frame.index
        if column_index < column_count:
            return frame.iloc[:, column_index]
        return frame.index.get_level_values(self._index_level_names[column_index - column_count])


def format_multiindex_labels(levels: Sequence[arrow.Array]) -> arrow.Array:
    """Return the labels of a MultiIndex with `levels`, formatted as tuples."""
    index = pd.MultiIndex.from_arrays([level.to_pandas() for level in levels])
    return _to_arrow(index.to_flat_index())


@identity_dataclass
class PandasAdapter(FrameAdapter):
    """Adapter for a pandas DataFrame."""

    frame: pd.DataFrame

    @property
    def eager_frame(self) -> object:
        return self.frame

    @property
    def row_count(self) -> int:
        return len(self.frame)

    @property
    def columns(self) -> list[str]:
        return list(self.frame.columns)

    @property
    def index(self) -> PandasIndex:
        index: PandasIndex = self.frame.index
        return index

    @property
    def has_default_index(self) -> bool:
        return bool(self.frame.index.equals(pd.RangeIndex(self.row_count)))

    def create_reader(self) -> PandasReader:
        return PandasReader(self.frame)

    def to_native(self) -> object:
        return self.frame

    def take_rows(self, rows: RowSelection) -> Self:
        """Select `rows`, copying long ranges as slices for speed."""
        frame = self.frame
        if isinstance(rows, RangeSelection) and len(rows.starts) == 1:
            return replace(self, frame=frame.iloc[rows.to_slices()[0]].copy())
        if (
            not isinstance(rows, RangeSelection)
            or rows.row_count < len(rows.starts) * _MIN_SLICE_LENGTH
            or frame.empty
        ):
            return replace(self, frame=frame.take(rows.to_indices()))
        slices, index = rows.to_slices(), frame.index
        columns = {
            column_index: _concat_slices(column, slices)
            for column_index, (_, column) in enumerate(frame.items())
        }
        subset = pd.DataFrame(columns, copy=False)
        subset.columns = frame.columns
        if index.dtype == np.int64:
            subset.index = pd.Index(_concat_slices(index, slices), name=index.name, copy=False)
        else:
            subset.index = index.take(rows.to_indices())
        return replace(self, frame=subset)

    def select_features(self, columns: Sequence[str]) -> Self:
        return replace(self, frame=self.frame[list(columns)])

    def select_columns(self, names: Sequence[str]) -> Self:
        reader, index = self.create_reader(), self.frame.index
        # pandas cannot merge or group by a name that is both a column and a level.
        can_keep_index = {normalize_column_name(str(level)) for level in index.names}.isdisjoint(
            map(normalize_column_name, names)
        )
        columns = {name: reader.get_column(name).array for name in names}
        return replace(
            self, frame=pd.DataFrame(columns, index if can_keep_index else range(self.row_count))
        )

    def set_column(self, name: str, values: arrow.Array) -> Self:
        return self._assign_column(name, values.to_pandas().array)

    def append_columns(self, columns: Mapping[str, arrow.Array]) -> Self:
        new_columns = pd.DataFrame({name: values.to_pandas() for name, values in columns.items()})
        combined = pd.concat([self.frame.reset_index(drop=True), new_columns], axis=1)
        return replace(self, frame=combined.set_axis(self.frame.index))

    def reorder_column(self, name: str, source_indices: Ints) -> Self:
        return self._assign_column(
            name, self.create_reader().get_column(name).array.take(source_indices)
        )

    def drop_column(self, name: str) -> Self:
        frame, key = self.frame, normalize_column_name(name)
        labels_and_names = zip(frame.columns, self.create_reader().column_names, strict=False)
        frame = frame.drop(
            columns=[
                label
                for label, column_name in labels_and_names
                if normalize_column_name(column_name) == key
            ]
        )
        levels = self._find_index_levels(name)
        return replace(self, frame=frame.reset_index(levels, drop=True) if levels else frame)

    def _assign_column(self, name: str, values: pd.api.extensions.ExtensionArray) -> Self:
        """Set the column or index level `name` to `values` in a copy of the frame."""
        frame = self.frame.copy()
        if not self.has_column(name):
            frame[name] = values
        elif (column_index := self._get_column_index(name)) < frame.shape[1]:
            frame.isetitem(column_index, values)
        else:
            levels = frame.index.to_frame(index=False)
            levels[self._find_index_levels(name)[0]] = values
            frame.index = levels.set_index(list(levels)).index.set_names(frame.index.names)
        return replace(self, frame=frame)

    def _find_index_levels(self, name: str) -> list[str]:
        key = normalize_column_name(name)
        return [
            level for level in self.frame.index.names if normalize_column_name(str(level)) == key
        ]


def _slice_values(values: PandasValues, row_slice: slice) -> PandasValues:
    return values.iloc[row_slice] if isinstance(values, pd.Series) else values[row_slice]


def _find_container_type(values: PandasValues) -> str | None:
    """Return the type name of the first list, array, dict or set in `values`, if there is one.

    Their text is not a reliable key, and other frame libraries' keys cannot be nested. Tuples are
    supported, because they are the labels of a MultiIndex.
    """
    if isinstance(values.dtype, pd.ArrowDtype):
        data_type = values.dtype.pyarrow_dtype
        return str(data_type) if pa.types.is_nested(data_type) else None
    if values.dtype != object or pd.api.types.infer_dtype(values) == "string":
        return None
    cell_types = dict.fromkeys(map(type, np.asarray(values)))
    return next(
        (cell_type.__name__ for cell_type in cell_types if issubclass(cell_type, _CONTAINER_TYPES)),
        None,
    )


def _format_cell(cell: object) -> str:
    """Return `cell` as text. An array is formatted as a list, because NumPy abbreviates it."""
    if isinstance(cell, np.ndarray):
        cell = cell.tolist()
    return str(cell).encode(errors="backslashreplace").decode()


def _is_lossy_time_conversion(array: arrow.Array, values: PandasValues) -> bool:
    """Return whether converting the time objects in `values` to `array` was lossy.

    Arrow applies the first object's type and time zone to all of them, and truncates nanoseconds.
    """
    if isinstance(values.dtype, pd.CategoricalDtype):
        array, values = array.dictionary, values.dtype.categories
    if values.dtype != object or not arrow.is_date_or_timestamp(array.type):
        return False
    times = values.dropna().unique()
    types_and_zones = {(type(time), str(getattr(time, "tzinfo", None))) for time in times}
    return len(types_and_zones) > 1 or any(getattr(time, "nanosecond", 0) for time in times)


def _to_arrow(values: PandasValues) -> arrow.Array:
    """Convert `values` to a flat Arrow array, or to strings if no Arrow type represents them."""
    try:
        array = pa.array(values, from_pandas=True)
        array = array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array
        array = unwrap_extension_array(array, {})
        if not pa.types.is_nested(array.type) and not _is_lossy_time_conversion(array, values):
            return array
    except pa.ArrowException, OverflowError, TypeError, UnicodeError:
        pass
    # Represent tuples, intervals and mixed objects as strings.
    cells = zip(values, pd.isna(values), strict=True)
    return arrow.make_string_array(
        "" if is_missing else _format_cell(cell) for cell, is_missing in cells
    )


def _concat_slices(values: pd.Series | pd.Index, slices: list[slice]) -> object:
    """Concatenate `slices` of `values`, preserving the dtype."""
    if not isinstance(values.dtype, np.dtype):
        # Despite its underscore, this is part of pandas' documented array interface.
        return values.array._concat_same_type([values.array[row_slice] for row_slice in slices])
    concatenated = np.concatenate(list(map(values.to_numpy().__getitem__, slices)))
    # pandas would infer another type for a bare array of objects.
    return (
        pd.Series(concatenated, dtype=object, copy=False)
        if concatenated.dtype == object
        else concatenated
    )
