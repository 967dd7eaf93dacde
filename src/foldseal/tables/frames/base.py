"""The library-independent interface to a user's frame."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Protocol, Self

from foldseal.columnar import arrow
from foldseal.columnar.arrays import Ints
from foldseal.dataset.selection import RowSelection
from foldseal.tables.io.column_names import find_present_columns
from foldseal.tables.io.table import TableReader


class PandasIndex(Protocol):
    """The row labels of a pandas frame."""

    def equals(self, other: object, /) -> bool: ...


class FrameAdapter(ABC):
    """An immutable wrapper around a frame. Operations return a new adapter.

    Column names are matched case-insensitively, except in `select_features`.
    """

    @property
    @abstractmethod
    def eager_frame(self) -> object:
        """The in-memory frame, as it is passed to a model."""

    @property
    @abstractmethod
    def row_count(self) -> int: ...

    @property
    @abstractmethod
    def columns(self) -> list[str]: ...

    @property
    def index(self) -> PandasIndex | None:
        """The pandas index, or None for other libraries."""
        return None

    @property
    def has_default_index(self) -> bool:
        """Whether rows are identified only by position, as after pandas' `reset_index`."""
        return not self.create_reader().has_custom_index

    @abstractmethod
    def create_reader(self) -> TableReader:
        """Return a `TableReader` for the frame."""

    def has_column(self, name: str) -> bool:
        return bool(find_present_columns(self.create_reader().column_names, [name]))

    @abstractmethod
    def to_native(self) -> object:
        """Return the rows in the caller's frame type."""

    @abstractmethod
    def take_rows(self, rows: RowSelection) -> Self:
        """Select `rows`."""

    @abstractmethod
    def select_features(self, columns: Sequence[str]) -> Self:
        """Select `columns` by exact name."""

    @abstractmethod
    def select_columns(self, names: Sequence[str]) -> Self:
        """Select the columns that match `names`, and rename them to `names`."""

    @abstractmethod
    def set_column(self, name: str, values: arrow.Array) -> Self:
        """Replace the column `name` with `values` at the same index, or append it if missing."""

    @abstractmethod
    def append_columns(self, columns: Mapping[str, arrow.Array]) -> Self:
        """Append `columns`, whose names may differ only in letter case, as class names can."""

    @abstractmethod
    def reorder_column(self, name: str, source_indices: Ints) -> Self:
        """Replace the column `name` with its values at `source_indices`."""

    @abstractmethod
    def drop_column(self, name: str) -> Self:
        """Remove the column `name`."""

    def _get_column_index(self, name: str) -> int:
        return self.create_reader().locate_columns([name])[name]
