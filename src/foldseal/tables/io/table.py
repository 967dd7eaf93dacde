"""The `TableReader` interface for all file and frame formats, and the `Table` that it returns."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import IO, NoReturn

import numpy as np
import pyarrow as pa

from foldseal import limits, progress
from foldseal.columnar import arrow
from foldseal.columnar.arrays import Ints
from foldseal.columnar.sparse import SparseMatrix
from foldseal.dataset.dataset import SourceLocation
from foldseal.dataset.schema import (
    FIRST_COLUMN,
    ReadOptions,
    deduplicate_names,
    normalize_column_name,
)
from foldseal.errors import UsageError
from foldseal.files import make_unreadable_file_error
from foldseal.frozen_dataclass import frozen_dataclass
from foldseal.results.formatting import format_list, quote_value
from foldseal.tables.io.column import ChunkedColumn, ColumnBuilder, TimeCompactors, is_key_type
from foldseal.tables.io.column_names import (
    describe_duplicate_columns,
    find_present_columns,
    is_unnamed_column,
    split_compound_name,
)

SAMPLE_ROW_COUNT = 200
# The column index that denotes a pandas index, which is not in `column_names`.
PANDAS_INDEX_COLUMN = -1
_MAX_BATCH_ROWS, _MAX_BATCH_CELLS = 1 << 18, 1 << 22


@dataclass
class ExtraColumn:
    """Statistics of a column that was not requested, used to check that it contains no label."""

    name: str
    column_index: int
    nonempty_count: int = 0
    is_increasing: bool = True
    _last_value: int = -1

    @property
    def is_unnamed(self) -> bool:
        return is_unnamed_column(self.name, self.column_index)

    @property
    def is_ignorable(self) -> bool:
        """Whether the column is empty, or is a saved index: unnamed increasing integers."""
        return not self.nonempty_count or (self.is_unnamed and self.is_increasing)

    def add_encoded_block(self, codes: Ints, values: arrow.Array) -> None:
        """Update the statistics with a block of rows whose `codes` index into `values`."""
        values = arrow.trim_whitespace(values)
        self.nonempty_count += int(np.count_nonzero(~arrow.find_empty_strings(values)[codes]))
        if self.is_increasing and self.is_unnamed and len(codes):
            row_values = arrow.take(values, codes)
            self.is_increasing = bool(arrow.match_regex(row_values, "[0-9]{1,18}").all())
            if self.is_increasing:
                numbers = arrow.to_numpy(row_values, np.int64)
                self.is_increasing = bool((np.diff(numbers, prepend=self._last_value) > 0).all())
                self._last_value = int(numbers[-1])


@frozen_dataclass
class Table:
    """The requested columns of a table in memory, with their source location."""

    location: SourceLocation
    row_count: int
    columns: dict[str, ChunkedColumn]
    extra_columns: list[ExtraColumn] = field(default_factory=list)
    header_line: int | None = None
    decimal_comma: bool = False
    # For per-side tables: each row's split code, and the last side's first row index for each
    # column that it lacks.
    split_codes: Ints | None = None
    missing_column_start_rows: Mapping[str, int] = field(default_factory=dict)
    # If only some sides use decimal commas: each column converted to decimal points.
    decimal_point_columns: Mapping[str, ChunkedColumn] = field(default_factory=dict)

    def get_label_column(self, name: str) -> ChunkedColumn:
        """Return the column `name` with consistent decimal marks, for parsing as numbers.

        Ids must be taken from `columns`, where the text is unmodified.
        """
        return self.decimal_point_columns.get(name, self.columns[name])


class TableReader(ABC):
    """An open table with known column names. Every read starts at the first row."""

    header_line: int | None = None
    decimal_comma = False
    # Whether a footer line was skipped. Valid only after all rows have been read.
    has_footer = False
    # Whether the table has a pandas index, and whether it differs from the default range.
    has_index = False
    has_custom_index = False
    has_unnamed_index = False
    # The series, such as tickers, of a wide table with a multi-row header.
    series_names: Sequence[str] = ()
    # Columns that are matched by exact name, because their names may differ only in letter case.
    case_sensitive_names: Collection[str] = ()
    # Whether the table is an array, whose columns are identified only by their index.
    has_positional_names = False
    # The features of a sparse table, which are not among `column_names`.
    sparse_matrix: SparseMatrix | None = None
    missing_column_remediation = "Check the column names."

    def __init__(self, file_name: str, column_names: list[str]) -> None:
        self.file_name, self.column_names = file_name, column_names
        if len(column_names) > limits.MAX_COLUMNS:
            problem = f"{file_name} exceeds the limit of {limits.MAX_COLUMNS:,} columns."
            raise make_unreadable_file_error(
                file_name, problem, "Remove some feature columns.", self.header_line
            )

    @abstractmethod
    def iter_batches(
        self, column_indices: Sequence[int], batch_size: int
    ) -> Iterator[list[arrow.Array]]:
        """Yield the columns at `column_indices` in batches of about `batch_size` rows."""

    def iter_batches_by_name(self, column_names: Sequence[str]) -> Iterator[list[arrow.Array]]:
        """Return an iterator over batches of the columns `column_names`.

        The values are raw strings for text files, and typed values for other formats.
        """
        column_indices = self.locate_columns(column_names)
        batches = self.iter_batches(
            [column_indices[name] for name in column_names], compute_batch_size(len(column_names))
        )
        return ([arrow.dictionary_decode(values) for values in batch] for batch in batches)

    def read_head(self, column_indices: Sequence[int]) -> list[arrow.Array]:
        """Return up to `SAMPLE_ROW_COUNT` leading values of the columns at `column_indices`."""
        first_batch = next(
            self.iter_batches(column_indices, SAMPLE_ROW_COUNT),
            [arrow.make_string_array([])] * len(column_indices),
        )
        return [
            arrow.dictionary_decode(values.slice(0, SAMPLE_ROW_COUNT)) for values in first_batch
        ]

    def read_table(
        self,
        column_names: Sequence[str],
        row_key_name: str | None = None,
        time_compactors: TimeCompactors = frozendict(),
    ) -> Table:
        """Read the columns `column_names` into a `Table`.

        If `row_key_name` is set, a column of that name contains each row's position or index label.
        Columns in `time_compactors` may be returned as numbers or timestamps instead of text.
        """
        parts_by_name = {
            name: split_compound_name(name, self.column_names)
            for name in column_names
            if name != row_key_name
        }
        column_indices = self.locate_columns(
            deduplicate_names(*(part for parts in parts_by_name.values() for part in parts))
        )
        table = self._read_columns(column_indices, time_compactors)
        columns = {
            name: ChunkedColumn.from_struct_fields({part: table.columns[part] for part in parts})
            if len(parts) > 1
            else table.columns[name]
            for name, parts in parts_by_name.items()
        }
        if row_key_name:
            columns[row_key_name] = self.build_row_keys(table.row_count)
            table = replace(table, location=replace(table.location, has_row_keys=True))
        return replace(table, columns=columns)

    def build_row_keys(self, row_count: int) -> ChunkedColumn:
        """Return the default keys for a table without key columns: row numbers from 0."""
        return ChunkedColumn.from_row_values(arrow.from_numpy(np.arange(row_count)))

    def locate_columns(self, column_names: Sequence[str]) -> dict[str, int]:
        """Return the index of each of `column_names`.

        Raise `FindingError` if a column is missing or duplicated.
        """
        index_by_key = {FIRST_COLUMN: self._get_first_column_index()} if self.column_names else {}
        index_by_key |= {
            normalize_column_name(name): index for index, name in enumerate(self.column_names)
        }
        if missing_names := [
            name for name in column_names if normalize_column_name(name) not in index_by_key
        ]:
            raise make_unreadable_file_error(
                self.file_name,
                *self._describe_missing_columns(missing_names, column_names),
                self.header_line,
            )
        stripped_names = enumerate(map(str.strip, self.column_names))
        exact_indices = {
            name: index for index, name in stripped_names if name in self.case_sensitive_names
        }
        if problem := describe_duplicate_columns(
            self.column_names, [name for name in column_names if name not in exact_indices]
        ):
            raise make_unreadable_file_error(
                self.file_name, problem, "Remove or rename the duplicate columns.", self.header_line
            )
        return {
            name: exact_indices.get(name, index_by_key[normalize_column_name(name)])
            for name in column_names
        }

    def require_columns(self, names: Sequence[str], optional: Collection[str | None] = ()) -> None:
        """Raise `UsageError` if the table lacks any of the user-specified `names`.

        The last of several sides may lack those in `optional`.
        """
        present_names = find_present_columns(self.column_names, names)
        if missing_names := [name for name in names if name not in present_names]:
            problem, remediation = self._describe_missing_columns(missing_names, names)
            raise UsageError(f"{self.file_name}: {problem} {remediation}")

    def find_column_indices(self, column_names: Iterable[str]) -> set[int]:
        """Return the indices of the `column_names` that exist. A compound time name has two."""
        if self.sparse_matrix:
            # `#1` is a column of the matrix here, not an alias of the first of `column_names`.
            column_names = [name for name in column_names if name != FIRST_COLUMN]
        parts = [
            part for name in column_names for part in split_compound_name(name, self.column_names)
        ]
        return set(self.locate_columns(find_present_columns(self.column_names, parts)).values())

    def find_remaining_columns(self, *excluded_names: str | None) -> list[int]:
        """Return the indices of all columns except `excluded_names`."""
        excluded_indices = self.find_column_indices(deduplicate_names(*excluded_names))
        return [index for index in range(len(self.column_names)) if index not in excluded_indices]

    def resolve_column_name(self, name: str) -> str:
        """Return the first column's header name for `#1` if it has one, or else `name`."""
        if (
            name != FIRST_COLUMN
            or (index := self.locate_columns([name])[name]) == PANDAS_INDEX_COLUMN
        ):
            return name
        header_name = self.column_names[index].strip()
        return (
            name
            if is_unnamed_column(header_name, index) or not header_name.isprintable()
            else header_name
        )

    def _get_first_column_index(self) -> int:
        """Return the index for `#1`. A custom pandas index is first, as in `DataFrame.to_csv`."""
        return (
            PANDAS_INDEX_COLUMN
            if self.has_custom_index and not is_unnamed_column(self.column_names[0], 0)
            else 0
        )

    def _describe_missing_columns(
        self, missing_names: list[str], requested_names: Sequence[str]
    ) -> tuple[str, str]:
        """Return the problem and remediation messages for `missing_names`."""
        problem = f"The table lacks the column {format_list(missing_names)}."
        if self.series_names:
            return (
                f"{problem} It is a wide table, with columns for each of "
                f"{format_list(self.series_names)}.",
                "Reshape it to one row for each ticker and time, as pandas' `stack` does, and "
                "pass --id.",
            )
        # A header with no requested name may be a data row, so quoting it could reveal a label.
        if set(requested_names) - {*missing_names, FIRST_COLUMN}:
            problem += f" It has {format_list(self.column_names)}."
        remediation = self.missing_column_remediation
        if self.header_line and any(re.fullmatch("#[0-9]+", name) for name in missing_names):
            remediation = "If the file has no header, pass --no-header."
        return problem, remediation

    def _check_key_type(self, name: str, data_type: pa.DataType) -> None:
        """Raise `FindingError` if `data_type` is unsupported for ids, times and labels."""
        if not is_key_type(data_type):
            self._reject_key_type(name, str(data_type))

    def _reject_key_type(self, name: str, type_name: str) -> NoReturn:
        """Raise `FindingError` for the column `name`, whose type is `type_name`."""
        problem = f"The column {quote_value(name)} has the unsupported type {type_name}."
        raise make_unreadable_file_error(
            self.file_name, problem, "Cast the column to a string, numeric or date type."
        )

    def _read_columns(
        self, column_indices: Mapping[str, int], time_compactors: TimeCompactors
    ) -> Table:
        """Read and encode the columns at `column_indices`."""
        builders = {name: ColumnBuilder(time_compactors.get(name)) for name in column_indices}
        # The rows must be counted even if no column is requested.
        indices_to_read, row_count = list(column_indices.values()), 0
        if not indices_to_read and self.column_names:
            indices_to_read = [0]
        with progress.start_task(f"Reading {self.file_name}") as task:
            for batch in (
                self.iter_batches(indices_to_read, _MAX_BATCH_ROWS) if indices_to_read else ()
            ):
                validate_row_count(row_count := row_count + len(batch[0]), self.file_name)
                for (name, builder), values in zip(builders.items(), batch, strict=False):
                    self._check_key_type(name, values.type)
                    builder.add_array(values)
                task.completed = row_count
        return Table(
            SourceLocation(self.file_name),
            row_count,
            {name: builder.build_column() for name, builder in builders.items()},
        )


def compute_batch_size(column_count: int) -> int:
    """Return the number of rows per batch for `column_count` columns."""
    return min(_MAX_BATCH_ROWS, _MAX_BATCH_CELLS // max(column_count, 1))


def validate_row_count(row_count: int, file_name: str) -> None:
    """Raise `FindingError` if `row_count` exceeds `MAX_ROWS`."""
    if row_count > limits.MAX_ROWS:
        raise make_unreadable_file_error(
            file_name,
            f"{file_name} exceeds the limit of {limits.MAX_ROWS:,} rows.",
            "Split the table.",
        )


@frozen_dataclass
class TableFile:
    """An open table file, with the options for its format's reader."""

    stream: IO[bytes]
    name: str
    # Column names that distinguish the header from a title above it.
    expected_columns: Sequence[str] = ()
    read_options: ReadOptions = ReadOptions()


@contextmanager
def translate_arrow_errors(
    file_name: str, format_name: str, find_wide_columns: Callable[[], list[str]] = list
) -> Iterator[None]:
    """Convert Arrow errors to `FindingError`, omitting Arrow's message, which may quote a cell.

    `find_wide_columns` returns the file's 128-bit integer columns, to name them in the error.
    """
    try:
        yield
    except pa.ArrowNotImplementedError:
        if names := find_wide_columns():
            problem = (
                f"The column {format_list(names)} has 128-bit integers, which Arrow cannot read."
            )
            raise make_unreadable_file_error(
                file_name, problem, "Cast the column to a string or a 64-bit integer type."
            ) from None
        problem = f"{file_name} uses a {format_name} type or codec that Arrow does not support."
        raise make_unreadable_file_error(
            file_name, problem, "Export it with standard types and compression."
        ) from None
    except pa.ArrowException, OSError, UnicodeError:
        raise make_unreadable_file_error(
            file_name, f"{file_name} is not a valid {format_name} file.", "Export it again."
        ) from None
