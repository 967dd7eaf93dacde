"""The adapter for Polars frames."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Self

import polars as pl

from foldseal.columnar import arrow
from foldseal.columnar.arrays import Ints
from foldseal.dataset.selection import RowSelection
from foldseal.frozen_dataclass import identity_dataclass
from foldseal.tables.frames.arrow import open_frame
from foldseal.tables.frames.base import FrameAdapter
from foldseal.tables.io.table import TableReader
from foldseal.tables.io.table_types import FRAME_NAME


@identity_dataclass
class PolarsAdapter(FrameAdapter):
    """Adapter for a Polars DataFrame, or a LazyFrame that has been collected.

    Columns are selected by index, because Polars interprets some names as patterns.
    """

    frame: pl.DataFrame
    was_lazy: bool

    @property
    def eager_frame(self) -> object:
        return self.frame

    @property
    def row_count(self) -> int:
        return self.frame.height

    @property
    def columns(self) -> list[str]:
        return self.frame.columns

    def create_reader(self) -> TableReader:
        return open_frame(self.frame, FRAME_NAME)

    def to_native(self) -> object:
        return self.frame.lazy() if self.was_lazy else self.frame

    def take_rows(self, rows: RowSelection) -> Self:
        return replace(self, frame=self.frame[rows.to_indices()])

    def select_features(self, columns: Sequence[str]) -> Self:
        return self._replace_columns([self.frame.get_column(name) for name in columns])

    def select_columns(self, names: Sequence[str]) -> Self:
        return self._replace_columns([self._get_column(name).alias(name) for name in names])

    def set_column(self, name: str, values: arrow.Array) -> Self:
        column = pl.Series(self._get_column(name).name if self.has_column(name) else name, values)
        return replace(self, frame=self.frame.with_columns(column))

    def append_columns(self, columns: Mapping[str, arrow.Array]) -> Self:
        return self._replace_columns(
            [*self.frame, *(pl.Series(*column) for column in columns.items())]
        )

    def reorder_column(self, name: str, source_indices: Ints) -> Self:
        return replace(
            self, frame=self.frame.with_columns(self._get_column(name).gather(source_indices))
        )

    def drop_column(self, name: str) -> Self:
        columns = self.frame.get_columns()
        del columns[self._get_column_index(name)]
        return self._replace_columns(columns)

    def _get_column(self, name: str) -> pl.Series:
        return self.frame.to_series(self._get_column_index(name))

    def _replace_columns(self, columns: list[pl.Series]) -> Self:
        return replace(self, frame=pl.DataFrame(columns))
