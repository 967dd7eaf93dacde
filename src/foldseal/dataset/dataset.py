"""The in-memory table model, whose columns are small integer codes that sort like their values."""

import hashlib
from bisect import bisect_right
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from foldseal.columnar import arrow
from foldseal.columnar.arrays import (
    Ints,
    Mask,
    Timestamps,
    argsort_keys,
    combine_codes,
    find_connected_components,
    indices_to_mask,
    is_strictly_increasing,
)
from foldseal.columnar.parallel_arrays import take
from foldseal.dataset.schema import SPLIT_NAMES, TEST, LabelKind, TimeResolution
from foldseal.dataset.selection import (
    ComplementSelection,
    IndexSelection,
    RangeSelection,
    RowSelection,
    mask_to_selection,
)
from foldseal.frozen_dataclass import frozen_dataclass, identity_dataclass
from foldseal.results.formatting import truncate_value
from foldseal.results.result import MAX_EXAMPLES, FindingLocation
lazy from foldseal.dataset.iso_timestamps import format_iso_timestamps


@dataclass
class LineNumberMap:
    """Mapping from row index to line number in a file.

    A block of rows stores its first line number, or all of them if they are not consecutive.
    """

    _first_rows: list[int] = field(default_factory=list)
    _lines: list[int | Ints] = field(default_factory=list)

    def add_block(self, first_row: int, lines: int | Ints) -> None:
        """Append a block at `first_row`. `lines` is its first line number, or one per row."""
        self._first_rows.append(first_row)
        self._lines.append(lines)

    def __getitem__(self, row: int) -> int:
        block_index = bisect_right(self._first_rows, row) - 1
        lines, offset = self._lines[block_index], row - self._first_rows[block_index]
        return lines + offset if isinstance(lines, int) else int(lines[offset])


@frozen_dataclass
class SourceLocation:
    """Provenance of a dataset's rows: their file, and their row and line in it."""

    file: str
    line_numbers: LineNumberMap | None = None
    selections: tuple[RowSelection, ...] = ()
    # For concatenated tables, the first row and the location of each.
    parts: tuple[tuple[int, SourceLocation], ...] = ()
    # Whether the key is each row's position or index label, instead of a column of the table.
    has_row_keys: bool = False

    def select_rows(self, rows: RowSelection) -> SourceLocation:
        """Return the location of the selected `rows`."""
        if not isinstance(rows, IndexSelection):
            return replace(self, selections=(*self.selections, rows))
        # An index array is as long as the table, so consecutive ones are composed into one int32
        # array.
        selections, indices = self.selections, rows.indices
        if selections and isinstance(last_selection := selections[-1], IndexSelection):
            selections, indices = selections[:-1], take(last_selection.indices, indices)
        return replace(
            self, selections=(*selections, IndexSelection(indices.astype(np.int32, copy=False)))
        )

    def get_source_row(self, row_index: int) -> int:
        """Return the index that `row_index` had in the source table, before any selection."""
        for selection in reversed(self.selections):
            row_index = int(selection.to_indices()[row_index])
        return int(row_index)

    def get_source_rows(self, row_count: int) -> Ints:
        """Return `get_source_row` for each of the `row_count` selected rows."""
        indices: Ints = np.arange(row_count)
        for selection in reversed(self.selections):
            indices = selection.to_indices()[indices]
        return indices

    def get_file(self, row_index: int) -> str:
        return self._locate_row(row_index)[0].file

    def get_line_number(self, row_index: int) -> int | None:
        """Return the line number of `row_index` in its file, or None if the file has no lines."""
        location, row = self._locate_row(row_index)
        return location.line_numbers[row] if location.line_numbers else None

    def format_row(self, row_index: int, reference_index: int | None = None) -> str:
        """Return "line N" for `row_index`, or the zero-based "row N" if its table has no lines.

        The table's name is appended if the row `reference_index` is in another table.
        """
        location, row = self._locate_row(row_index)
        text = f"line {location.line_numbers[row]}" if location.line_numbers else f"row {row}"
        if reference_index is None or self.get_file(reference_index) == location.file:
            return text
        return f"{text} of {location.file}"

    def _locate_row(self, row_index: int) -> tuple[SourceLocation, int]:
        """Return the location of the file that contains `row_index`, and the row's index in it."""
        row = self.get_source_row(row_index)
        first_row, location = next(
            (part for part in reversed(self.parts) if part[0] <= row), (0, self)
        )
        return location, row - first_row


def format_timestamps(timestamps: Timestamps, resolution: TimeResolution) -> arrow.Array:
    """Format `timestamps` for `resolution`, as in `2020-01-02`, `2020-Q1`, `2020-W01` or `7`."""
    if resolution.is_step_index or not len(timestamps):
        return arrow.to_strings(arrow.from_numpy(timestamps.view(np.int64)))
    if resolution.precision == "quarter":
        years, months = np.divmod(timestamps.view(np.int64), 12)
        quarters = zip(years + 1970, months // 3 + 1, strict=True)
        return arrow.make_string_array(f"{year:04d}-Q{quarter}" for year, quarter in quarters)
    if resolution.precision == "week":
        weeks = (day.isocalendar() for day in timestamps.tolist())
        return arrow.make_string_array(f"{week.year:04d}-W{week.week:02d}" for week in weeks)
    if resolution.is_calendar:
        return arrow.make_string_array(np.datetime_as_string(timestamps).tolist())
    return format_iso_timestamps(timestamps, resolution.has_time_zone)


@identity_dataclass
class DictionaryColumn:
    """Dictionary-encoded column of ids, groups or folds.

    `categories` is sorted numerically if all are integers, and by code point otherwise.
    """

    codes: Ints
    categories: arrow.Array
    # The numeric values of `categories`, if all are integers.
    integer_categories: Ints | None = None
    had_spaces: bool = False

    @property
    def is_integer(self) -> bool:
        return self.integer_categories is not None

    def select_rows(self, rows: RowSelection) -> Self:
        return replace(self, codes=rows.take(self.codes))

    def get_value(self, row: int) -> str:
        return str(self.categories[int(self.codes[row])].as_py())


@identity_dataclass
class TimeColumns:
    """Each row's prediction time and label time, as indices into the sorted `axis`."""

    time_codes: Ints
    label_time_codes: Ints
    axis: Timestamps
    resolution: TimeResolution

    def select_rows(self, rows: RowSelection) -> Self:
        return replace(
            self,
            time_codes=rows.take(self.time_codes),
            label_time_codes=rows.take(self.label_time_codes),
        )

    def format_time(self, code: int | np.integer) -> str:
        """Return the formatted time at index `code` of `axis`."""
        return str(format_timestamps(self.axis[[int(code)]], self.resolution)[0].as_py())

    def format_axis(self) -> arrow.Array:
        """Return every time on `axis` as a string."""
        return format_timestamps(self.axis, self.resolution)


@identity_dataclass
class Labels:
    """Label column, whose `values` are 0 and 1, floats, or indices into `classes`."""

    kind: LabelKind
    values: NDArray[Any]
    classes: arrow.Array | None = None

    @property
    def class_names(self) -> arrow.Array:
        """The name of each class. Not meaningful if `kind` is numeric."""
        return arrow.make_string_array("01") if self.classes is None else self.classes

    def select_rows(self, rows: RowSelection) -> Self:
        return replace(self, values=rows.take(self.values))


@identity_dataclass
class Dataset:
    """Encoded ids, times, split, groups and labels of a table's rows."""

    row_count: int
    location: SourceLocation
    ids: tuple[DictionaryColumn, ...] = ()
    times: TimeColumns | None = None
    split: Ints | None = None
    groups: tuple[DictionaryColumn, ...] = ()
    label: Labels | None = None
    # Rows with the same code have equal features. A row without duplicates has a unique code.
    duplicates: DictionaryColumn | None = None

    def select_rows(self, rows: RowSelection) -> Dataset:
        """Return a dataset of the selected `rows`."""
        return Dataset(
            rows.row_count,
            self.location.select_rows(rows),
            tuple(column.select_rows(rows) for column in self.ids),
            self.times and self.times.select_rows(rows),
            None if self.split is None else rows.take(self.split),
            tuple(column.select_rows(rows) for column in self.groups),
            self.label and self.label.select_rows(rows),
            self.duplicates and self.duplicates.select_rows(rows),
        )

    def get_split_rows(self, *splits: int) -> RowSelection:
        """Return the rows whose split code is from `min(splits)` to `max(splits)`, inclusive."""
        split, bounds = require_not_none(self.split), (min(splits), max(splits))
        if (rows := self._split_ranges.get(bounds)) is not None:
            return rows
        is_single = bounds[0] == bounds[1]
        mask = split == bounds[0] if is_single else (split >= bounds[0]) & (split <= bounds[1])
        # Row indices are not cached, because they take as much memory as a column.
        if isinstance(selection := mask_to_selection(mask), RangeSelection):
            self._split_ranges[bounds] = selection
        return selection

    @cached_property
    def _split_ranges(self) -> dict[tuple[int, int], RangeSelection]:
        return {}

    def get_split_codes(self) -> list[int]:
        """Return the codes of the non-empty splits, in ascending order."""
        return [
            code for code in range(len(SPLIT_NAMES)) if (require_not_none(self.split) == code).any()
        ]

    def mask_test_label_times(self) -> Dataset:
        """Set each test row's label time to its time, so that it cannot reveal the label."""
        if not (times := self.times):
            return self
        label_time_codes = np.where(
            require_not_none(self.split) == TEST, times.time_codes, times.label_time_codes
        )
        return replace(self, times=replace(times, label_time_codes=label_time_codes))

    def get_rows_by_split(self) -> dict[str, RowSelection]:
        """Return the rows of each split, keyed by split name."""
        return {name: self.get_split_rows(code) for code, name in enumerate(SPLIT_NAMES)}

    @property
    def key_columns(self) -> list[tuple[Ints, int]]:
        """The (codes, category count) pair of each key column: the time, then the ids."""
        time_columns = [(self.times.time_codes, len(self.times.axis))] if self.times else []
        return time_columns + [(column.codes, len(column.categories)) for column in self.ids]

    def compute_key_codes(self) -> Ints:
        """Return a code for each row's key. The codes sort by time and then by id."""
        return combine_codes(self.key_columns)[0]

    def argsort_by_series(self) -> Ints:
        """Return the indices that sort timed rows by id and then by time."""
        time_column, *id_columns = self.key_columns
        return argsort_keys(combine_codes([*id_columns, time_column])[0])

    def compute_id_codes(self) -> Ints:
        """Return a code for each row's ids, ignoring its time."""
        return combine_codes([(column.codes, len(column.categories)) for column in self.ids])[0]

    def sort_by_key(self) -> Dataset:
        """Return the dataset sorted by time and then by id."""
        keys = self.compute_key_codes()
        return (
            self
            if is_strictly_increasing(keys)
            else self.select_rows(IndexSelection(argsort_keys(keys)))
        )

    def sort_for_plan(self) -> Dataset:
        """Sort timed rows by key. Untimed rows keep the table's order, as in scikit-learn."""
        return self.sort_by_key() if self.times else self

    @cached_property
    def group_clusters(self) -> DictionaryColumn | None:
        """Each row's cluster. Rows that share a group in any column are in one cluster."""
        return _merge_clusters(self.groups)

    @cached_property
    def atomic_clusters(self) -> DictionaryColumn | None:
        """The cluster of each row, where groups and exact duplicates are merged.

        An untimed split must assign all rows of a cluster to the same side.
        """
        return (
            _merge_clusters((*self.groups, self.duplicates))
            if self.duplicates
            else self.group_clusters
        )

    @cached_property
    def group_sizes(self) -> Ints:
        """The number of rows in each of `group_clusters`."""
        clusters = require_not_none(self.group_clusters)
        return np.bincount(clusters.codes, minlength=len(clusters.categories))

    def has_displayed_key(self, row: int) -> bool:
        """Return whether messages identify `row` by its key, instead of by its location."""
        if self.times:
            return True
        # A generated key is a row number, which would contradict the row's line number.
        is_generated = self.location.has_row_keys and self.location.get_line_number(row)
        return bool(self.ids) and not is_generated

    def format_key(self, row: int, reference_row: int | None = None) -> str:
        """Return the key of `row` for a message, or its location if it has no key.

        A location names its table if `reference_row` is in another table.
        """
        if not self.has_displayed_key(row):
            return self.location.format_row(row, reference_row)
        parts = [truncate_value(column.get_value(row)) for column in self.ids]
        if self.times:
            parts.append(self.times.format_time(self.times.time_codes[row]))
        return f"({', '.join(parts)})"

    def get_finding_location(self, rows: Ints) -> FindingLocation:
        """Return the file and line of the first of `rows`, their count, and example keys."""
        return {
            "file": self.location.get_file(rows[0]),
            "line": self.location.get_line_number(rows[0]),
            "count": len(rows),
            "examples": tuple(self.format_key(row, rows[0]) for row in rows[:MAX_EXAMPLES]),
        }


def require_not_none[Value](value: Value | None) -> Value:
    """Return `value`, raising `TypeError` if it is None."""
    if value is None:
        raise TypeError("value must not be None.")
    return value


@identity_dataclass
class CellError:
    """The rows of one column whose cells are invalid for the same cause."""

    column: str
    rows: Ints
    # The predicate of a sentence that starts with "The column NAME".
    cause: str
    remediation: str
    is_empty: bool = False
    # The first invalid value. None if it could be a label.
    value: str | None = None


@frozen_dataclass
class DecodedTable:
    """A dataset and its cell errors. The code of an invalid cell is undefined."""

    dataset: Dataset
    cell_errors: list[CellError]

    def get_valid_rows(self, ignored_column: str | None = None) -> RowSelection:
        """Return the rows without a cell error, ignoring errors in `ignored_column`."""
        invalid_rows = [error.rows for error in self.cell_errors if error.column != ignored_column]
        if not invalid_rows:
            return RangeSelection.from_range(0, self.dataset.row_count)
        return mask_to_selection(
            ~indices_to_mask(np.concatenate(invalid_rows), self.dataset.row_count)
        )

    def select_valid_rows(self, ignored_column: str | None = None) -> Dataset:
        """Return the dataset restricted to `get_valid_rows(ignored_column)`."""
        return (
            self.dataset.select_rows(self.get_valid_rows(ignored_column))
            if self.cell_errors
            else self.dataset
        )

    def select_rows(self, mask: Mask) -> DecodedTable:
        """Return the rows at `mask`, with their cell errors reindexed."""
        if mask.all():
            return self
        new_indices = np.cumsum(mask) - 1 if self.cell_errors else mask
        errors = [
            replace(error, rows=new_indices[error.rows[mask[error.rows]]])
            for error in self.cell_errors
        ]
        return DecodedTable(
            self.dataset.select_rows(mask_to_selection(mask)),
            [error for error in errors if len(error.rows)],
        )


@identity_dataclass
class Split:
    """The fit and score rows of one fold, as indices into a plan's dataset.

    In a permutation, `fit` holds the index of the row that supplies each row's label, and no row is
    scored.
    """

    id: str
    fit: RowSelection
    score: RowSelection | None
    # Splits with the same round score no row twice. None if the splitter does not guarantee that.
    round: int | None = 0
    purged: RowSelection | None = None
    # In a group bootstrap, the number of rows in each drawn group.
    drawn_group_sizes: Ints | None = None
    inner: InnerDataset | None = None

    def compute_digest(self) -> str:
        """Return the SHA-256 of the `fit` and `score` selections, as docs/formats.md defines it."""
        digest = hashlib.sha256()
        for side in (self.fit, self.score):
            if side is None or isinstance(side, ComplementSelection):
                digest.update(b"none;" if side is None else b"rest;")
                continue
            is_index_selection = isinstance(side, IndexSelection)
            arrays = (
                [side.indices] if isinstance(side, IndexSelection) else [side.starts, side.stops]
            )
            digest.update(b"%b %d;" % (b"rows" if is_index_selection else b"runs", len(arrays[0])))
            for array in arrays:
                digest.update(array.astype("<u4", order="C", copy=False).data)
        return digest.hexdigest()


@identity_dataclass
class InnerDataset:
    """The distinct fit rows of an outer fold, which the inner splitter splits."""

    rows: RowSelection
    dataset: Dataset


def format_fold_id(number: int, prefix: str = "fold") -> str:
    """Return the id of fold `number`, such as `fold-01`."""
    return f"{prefix}-{number:02d}"


def _merge_clusters(columns: tuple[DictionaryColumn, ...]) -> DictionaryColumn | None:
    """Return the connected components of the rows that share a code in any of `columns`."""
    if len(columns) < 2:
        return next(iter(columns), None)
    return replace(
        columns[0],
        codes=find_connected_components(
            [(column.codes, len(column.categories)) for column in columns]
        ),
    )
