"""Reading of a split's per-side tables as one table, with rows in side order."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from foldseal.columnar import arrow
from foldseal.columnar.arrays import make_chunk_slices
from foldseal.columnar.sparse import SparseMatrix
from foldseal.dataset.dataset import SourceLocation
from foldseal.dataset.schema import FIRST_COLUMN, TRAIN, normalize_column_name
from foldseal.errors import UsageError
from foldseal.files import make_unreadable_file_error
from foldseal.tables.io.column import ChunkedColumn, TimeCompactor, TimeCompactors
from foldseal.tables.io.column_names import (
    find_present_columns,
    is_unnamed_column,
    split_compound_name,
)
from foldseal.tables.io.table import PANDAS_INDEX_COLUMN, Table, TableReader, validate_row_count
from foldseal.tables.parsing.numbers import normalize_decimal_marks, replace_decimal_commas


class ConcatenatedReader(TableReader):
    """Reader with the columns of the first side. Only the last side may lack a requested column."""

    def __init__(self, name: str, sides: Mapping[int, TableReader]) -> None:
        if TRAIN not in sides:
            raise UsageError("--validation and --test require --train.")
        self.side_readers, self._first_reader, self._row_counts = sides, sides[TRAIN], list[int]()
        self.has_index = all(side.has_index for side in sides.values())
        self.has_custom_index = self._first_reader.has_custom_index
        self.has_unnamed_index = self._first_reader.has_unnamed_index
        self.decimal_comma = all(side.decimal_comma for side in sides.values())
        if matrices := [side.sparse_matrix for side in sides.values() if side.sparse_matrix]:
            self.sparse_matrix = SparseMatrix.concat_rows(matrices)
        super().__init__(name, self._first_reader.column_names)

    def locate_columns(self, column_names: Sequence[str]) -> dict[str, int]:
        return self._first_reader.locate_columns(column_names)

    def require_columns(self, names: Sequence[str], optional: Collection[str | None] = ()) -> None:
        *other_sides, last_side = self.side_readers.values()
        for side in other_sides:
            side.require_columns(names)
        last_side.require_columns(
            [name for name in names if not other_sides or name not in optional]
        )

    def iter_batches(
        self, column_indices: Sequence[int], batch_size: int
    ) -> Iterator[list[arrow.Array]]:
        """Yield each side's batches, with nulls for missing columns. Types may vary by side."""
        for side in self.side_readers.values():
            for batch in self.iter_side_batches(side, column_indices, batch_size):
                yield (
                    list(map(replace_decimal_commas, batch))
                    if self._has_different_decimal_mark(side)
                    else batch
                )

    def iter_side_batches(
        self, side: TableReader, column_indices: Sequence[int], batch_size: int
    ) -> Iterator[list[arrow.Array]]:
        """Yield the unmodified values of `side`, with nulls for each column that it lacks."""
        if side.sparse_matrix and not side.column_names:
            for rows in make_chunk_slices(side.sparse_matrix.row_count, batch_size):
                yield [arrow.make_null_array(rows.stop - rows.start)] * len(column_indices)
            return
        side_indices = self._map_column_indices(side, column_indices)
        present_indices = [index for index in side_indices if index is not None]
        for batch in side.iter_batches(present_indices or [0], batch_size):
            columns = iter(batch)
            yield [
                arrow.make_null_array(len(batch[0])) if index is None else next(columns)
                for index in side_indices
            ]

    def read_table(
        self,
        column_names: Sequence[str],
        row_key_name: str | None = None,
        time_compactors: TimeCompactors = frozendict(),
    ) -> Table:
        """Read `column_names` from every side, and record each row's split code."""
        column_names = [name for name in column_names if name != row_key_name]
        if any(
            FIRST_COLUMN in split_compound_name(name, self.column_names) for name in column_names
        ):
            self._validate_first_columns()
        *other_sides, last_side = self.side_readers.values()
        tables = [side.read_table(column_names, None, time_compactors) for side in other_sides]
        # A last side that shares no column with the first is unrelated, so nothing is optional.
        allows_missing = other_sides and (
            self.sparse_matrix or find_present_columns(last_side.column_names, self.column_names)
        )
        tables.append(
            last_side.read_table(
                find_present_columns(last_side.column_names, column_names)
                if allows_missing
                else column_names,
                None,
                time_compactors,
            )
        )
        self._row_counts = [table.row_count for table in tables]
        validate_row_count(row_count := sum(self._row_counts), self.file_name)
        start_rows = np.cumsum([0, *self._row_counts[:-1]]).tolist()
        columns = {
            name: _concat_side_columns(tables, name, time_compactors.get(name))
            for name in column_names
        }
        decimal_point_columns = {}
        if any(map(self._has_different_decimal_mark, tables)):
            converted_tables = [
                _convert_decimal_commas(table) if self._has_different_decimal_mark(table) else table
                for table in tables
            ]
            decimal_point_columns = {
                name: _concat_side_columns(converted_tables, name, None)
                for name in column_names
                if name not in time_compactors
            }
        if row_key_name:
            columns[row_key_name] = self.build_row_keys(row_count)
        return Table(
            SourceLocation(
                self.file_name,
                parts=tuple(zip(start_rows, (table.location for table in tables), strict=True)),
                has_row_keys=bool(row_key_name),
            ),
            row_count,
            columns,
            decimal_comma=self.decimal_comma,
            split_codes=np.repeat(np.array(list(self.side_readers), np.uint8), self._row_counts),
            missing_column_start_rows={
                name: start_rows[-1] for name in column_names if name not in tables[-1].columns
            },
            decimal_point_columns=decimal_point_columns,
        )

    def build_row_keys(self, row_count: int) -> ChunkedColumn:
        """Return the index labels if they are unique across sides, or else consecutive numbers.

        Frames that were sliced from one frame thus keep its index.
        """
        if self.has_index:
            side_row_counts = zip(self.side_readers.values(), self._row_counts, strict=True)
            labels = ChunkedColumn.concat_columns(
                [side.build_row_keys(row_count) for side, row_count in side_row_counts]
            )
            if len(arrow.dictionary_encode(labels.values)[1]) == row_count:
                return labels
        return super().build_row_keys(row_count)

    def has_column_in_every_side(self, column_indices: Sequence[int]) -> bool:
        """Return whether each side has at least one of `column_indices`."""
        return all(
            {*self._map_column_indices(side, column_indices)} - {None}
            for side in self.side_readers.values()
        )

    def _map_column_indices(
        self, side: TableReader, column_indices: Sequence[int]
    ) -> list[int | None]:
        """Map the first side's `column_indices` to those of `side`, with None if missing."""
        if side is self._first_reader or side.sparse_matrix:
            return list(column_indices)
        first_index = (
            None
            if self._has_different_first_column(side)
            else side.locate_columns([FIRST_COLUMN])[FIRST_COLUMN]
        )
        # Two features may differ only in letter case, so try the exact name first.
        index_by_name = {name.strip(): index for index, name in enumerate(side.column_names)}
        index_by_key = {
            normalize_column_name(name): index for index, name in enumerate(side.column_names)
        }

        def map_index(index: int) -> int | None:
            if index == PANDAS_INDEX_COLUMN or (
                index == 0 and is_unnamed_column(self.column_names[0], 0)
            ):
                return first_index
            return index_by_name.get(
                self.column_names[index].strip(),
                index_by_key.get(normalize_column_name(self.column_names[index])),
            )

        return list(map(map_index, column_indices))

    def _has_different_first_column(self, side: TableReader) -> bool:
        """Return whether `side` and the first side have different first columns.

        A difference counts only if one of these two columns also occurs in the other table.
        """
        if any(reader.has_custom_index and not reader.has_unnamed_index for reader in (self, side)):
            return False
        expected_name, actual_name = (
            self._first_reader.resolve_column_name(FIRST_COLUMN),
            side.resolve_column_name(FIRST_COLUMN),
        )
        shared_names = {
            *find_present_columns(self.column_names, [actual_name]),
            *find_present_columns(side.column_names, [expected_name]),
        } - {FIRST_COLUMN}
        return bool(shared_names) and normalize_column_name(expected_name) != normalize_column_name(
            actual_name
        )

    def _validate_first_columns(self) -> None:
        """Raise `FindingError` if `#1` refers to different columns in different sides."""
        for side in filter(self._has_different_first_column, self.side_readers.values()):
            problem = (
                f"{FIRST_COLUMN} refers to a different column in {side.file_name} than in "
                f"{self._first_reader.file_name}."
            )
            remediation = "Save all tables with the same columns, or specify the column by name."
            raise make_unreadable_file_error(side.file_name, problem, remediation, side.header_line)

    def _has_different_decimal_mark(self, side: TableReader | Table) -> bool:
        """Return whether `side` uses decimal commas while another side uses points."""
        return side.decimal_comma and not self.decimal_comma


def _concat_side_columns(
    tables: Sequence[Table], name: str, compactor: TimeCompactor | None
) -> ChunkedColumn:
    """Concatenate the column `name` of `tables`, with nulls where a table lacks it."""
    columns = [table.columns.get(name) or _create_null_column(table.row_count) for table in tables]
    # Compact every side, or a short side's strings would cast a long side's timestamps to text.
    if compactor and any(
        column.values.type not in (arrow.STRING_TYPE, pa.null()) for column in columns
    ):
        columns = [ChunkedColumn(compactor(column.values), column.blocks) for column in columns]
    return ChunkedColumn.concat_columns(columns)


def _create_null_column(row_count: int) -> ChunkedColumn:
    return ChunkedColumn(arrow.make_null_array(1), [(slice(None), np.zeros(row_count, np.uint8))])


def _convert_decimal_commas(table: Table) -> Table:
    """Return `table` with decimal points in place of decimal commas."""
    columns = {
        name: ChunkedColumn(normalize_decimal_marks(column.values), column.blocks)
        for name, column in table.columns.items()
    }
    return replace(table, columns=columns)
