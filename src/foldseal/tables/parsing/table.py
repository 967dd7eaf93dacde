"""Decoding of tables into datasets. Tables that are decoded together share their codes."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import field, replace
from functools import partial
from itertools import pairwise
from typing import Self

import numpy as np

from foldseal.columnar import arrow
from foldseal.columnar.arrays import Ints, Timestamps
from foldseal.columnar.parallel_arrays import build_time_axis
from foldseal.dataset.dataset import (
    CellError,
    Dataset,
    DecodedTable,
    DictionaryColumn,
    Labels,
    TimeColumns,
)
from foldseal.dataset.schema import (
    SPLIT_ALIASES,
    SPLIT_COLUMN,
    SPLIT_NAMES,
    LabelKind,
    ReadOptions,
    Roles,
    TimeResolution,
    TimeUnit,
    deduplicate_names,
    normalize_column_name,
)
from foldseal.files import make_unreadable_file_error
from foldseal.frozen_dataclass import frozen_dataclass, identity_dataclass
from foldseal.results.formatting import format_list
from foldseal.tables.io.column import CodeBlock, TimeCompactor, TimeCompactors, decode_blocks
from foldseal.tables.io.table import Table
from foldseal.tables.parsing.datetime_columns import (
    TimeColumn,
    compact_to_timestamps,
    flag_coarse_periods,
    get_label_end_granularity,
    infer_time_resolution,
    parse_user_times,
)
from foldseal.tables.parsing.datetimes import SECOND
from foldseal.tables.parsing.epochs import compact_to_integers
from foldseal.tables.parsing.group_patterns import extract_group_column
from foldseal.tables.parsing.ids import IdColumn, build_shared_dictionary
from foldseal.tables.parsing.labels import parse_labels
from foldseal.tables.parsing.numbers import PRECISION_LOSS_MESSAGE

_SPLIT_CODES = {name: code for code, name in enumerate(SPLIT_NAMES)}

_UNKNOWN_SPLIT_CODE = 255
_LABEL_LIKE_VALUES = ("true", "false", "yes", "no")


@frozen_dataclass
class ParseOptions:
    """Options for parsing columns. A `time_resolution` or `label_kind` of None is inferred."""

    roles: Roles
    time_resolution: TimeResolution | None = None
    label_kind: LabelKind | None = None
    date_format: str | None = None
    split_column: str | None = SPLIT_COLUMN
    split_codes: Mapping[str, int] = field(default_factory=lambda: _SPLIT_CODES)
    time_unit: TimeUnit | None = None
    # Whether this is a user's table at a contract's resolution. Its label times are parsed as in
    # `freeze`.
    is_user_table: bool = False

    @classmethod
    def from_read_options(
        cls,
        roles: Roles,
        read_options: ReadOptions,
        split_column: str | None = None,
        time_resolution: TimeResolution | None = None,
    ) -> Self:
        """Return options for a user's table, which may name its splits by any `SPLIT_ALIASES`."""
        return cls(
            roles,
            time_resolution,
            None,
            read_options.date_format,
            split_column,
            SPLIT_ALIASES,
            read_options.time_unit,
        )

    @property
    def time_compactors(self) -> TimeCompactors:
        """The compactor for each time column that has no other role."""
        if not (compactor := self._compactor):
            return {}
        roles = self.roles
        other_columns = deduplicate_names(*roles.ids, *roles.groups, roles.label, self.split_column)
        other_columns += [pattern.column for pattern in roles.group_patterns]
        excluded_names = set(map(normalize_column_name, other_columns))
        time_columns = deduplicate_names(roles.time, roles.label_time)
        return {
            name: compactor
            for name in time_columns
            if normalize_column_name(name) not in excluded_names
        }

    @property
    def _compactor(self) -> TimeCompactor | None:
        """The function that converts chunks of time text to a smaller type, if one is safe."""
        if self.time_unit == "step" or (
            self.time_resolution and self.time_resolution.is_step_index
        ):
            return None
        if self.time_unit:
            return compact_to_integers
        # Timestamps become ISO text if another chunk stays text, and this format could misparse
        # that.
        if self.date_format and self.date_format.startswith("%Y-%d"):
            return None
        return partial(compact_to_timestamps, date_format=self.date_format)

    @property
    def is_frozen_file(self) -> bool:
        """Whether times must be formatted at the contract's precision."""
        return (
            self.time_resolution is not None
            and self.roles.label_time is not None
            and not self.is_user_table
        )


@frozen_dataclass
class ParsedTable:
    """The columns of one table, each parsed for its role. A role may have no column."""

    dataset: Dataset
    id_columns: dict[str, IdColumn]
    time_resolution: TimeResolution | None
    # The time, and then the label time.
    time_columns: list[_TimestampColumn]
    cell_errors: list[CellError]
    absent_start_rows: Mapping[str, int] = field(default_factory=dict)

    def iter_cell_errors(self) -> Iterator[CellError]:
        """Yield the errors of the id columns, then of the time columns, and then `cell_errors`."""
        for id_column in self.id_columns.values():
            yield from id_column.iter_cell_errors()
        # One column may be both the time and the label time.
        yield from {
            (error.column, error.cause): error
            for column in self.time_columns
            for error in column.cell_errors
        }.values()
        yield from self.cell_errors


def decode_table(table: Table, parse_options: ParseOptions) -> DecodedTable:
    """Parse and encode `table` independently of other tables."""
    return decode_tables([parse_columns(table, parse_options)], parse_options)[0]


def parse_columns(table: Table, parse_options: ParseOptions) -> ParsedTable:
    """Parse the columns of `table`: the stage of decoding that is independent of other tables."""
    roles, columns = parse_options.roles, table.columns
    _require_key_columns(table, parse_options)
    columns = columns | {
        pattern.group_name: extract_group_column(table, pattern) for pattern in roles.group_patterns
    }
    time, label_time = (
        _parse_time_column(name, table, parse_options) if name in columns else None
        for name in (roles.time, roles.label_time)
    )
    cell_errors: list[CellError] = []
    split = _parse_split_column(table, parse_options, cell_errors)
    label: Labels | None = None
    if roles.label in columns:
        label, label_errors = parse_labels(
            roles.label,
            table.get_label_column(roles.label),
            parse_options.label_kind,
            table.decimal_comma,
        )
        cell_errors += label_errors
    id_names = [name for name in deduplicate_names(*roles.ids, *roles.groups) if name in columns]
    id_columns = {name: IdColumn.from_column(name, columns[name]) for name in id_names}
    # Ids are checked for spreadsheet damage only before they are frozen.
    if parse_options.time_resolution is None:
        cell_errors += [
            error for column in id_columns.values() for error in column.iter_formula_errors()
        ]
        lossy_rows = {name: columns[name].find_precision_loss_rows() for name in id_names}
        cell_errors += [
            CellError(name, rows, *PRECISION_LOSS_MESSAGE)
            for name, rows in lossy_rows.items()
            if len(rows)
        ]
    if label_time:
        cell_errors += _find_date_only_sides(label_time, table)
    resolution, times = (
        _convert_time_columns(time, label_time, parse_options) if time else (None, [])
    )
    dataset = Dataset(table.row_count, table.location, split=split, label=label)
    return ParsedTable(
        dataset, id_columns, resolution, times, cell_errors, table.missing_column_start_rows
    )


def decode_tables(tables: list[ParsedTable], parse_options: ParseOptions) -> list[DecodedTable]:
    """Encode `tables`, which must have one time resolution, with shared ids and a shared axis.

    `tables` is emptied, so that each table is freed as soon as it is decoded.
    """
    roles = parse_options.roles
    ranked_ids = _rank_id_columns(tables, deduplicate_names(*roles.ids, *roles.groups))
    axis, axis_indices = _build_time_axis(tables)

    def build_decoded_table(table: ParsedTable) -> DecodedTable:
        # NumPy allocates the row codes, and cannot reuse memory that Arrow's pool retains.
        arrow.release_memory()
        id_columns = {
            name: column.expand_to_rows(ranked_ids.pop(column))
            for name, column in table.id_columns.items()
        }
        times = None
        if table.time_resolution:
            row_codes = [
                decode_blocks(column.blocks, axis_indices.pop(column))
                for column in table.time_columns
            ]
            time_codes, label_time_codes = row_codes[0], row_codes[-1]
            if (
                first_absent_row := table.absent_start_rows.get(roles.label_time or "")
            ) is not None:
                label_time_codes[first_absent_row:] = time_codes[first_absent_row:]
            times = TimeColumns(time_codes, label_time_codes, axis, table.time_resolution)
        dataset = replace(
            table.dataset,
            ids=tuple(id_columns[name] for name in roles.ids),
            times=times,
            groups=tuple(id_columns[name] for name in roles.groups),
        )
        return DecodedTable(
            dataset,
            drop_absent_column_errors(list(table.iter_cell_errors()), table.absent_start_rows),
        )

    return [build_decoded_table(tables.pop(0)) for _ in range(len(tables))]


def drop_absent_column_errors(
    cell_errors: list[CellError], absent_start_rows: Mapping[str, int]
) -> list[CellError]:
    """Return `cell_errors` without the placeholder cells of columns that the last side lacks."""
    trimmed_errors = (
        replace(error, rows=error.rows[error.rows < absent_start_rows[error.column]])
        if error.column in absent_start_rows
        else error
        for error in cell_errors
    )
    return [error for error in trimmed_errors if len(error.rows)]


@identity_dataclass
class _TimestampColumn:
    """A time column converted to its resolution, without its text, which can then be freed."""

    timestamps: Timestamps
    blocks: list[CodeBlock]
    cell_errors: list[CellError]


def _rank_id_columns(
    tables: Sequence[ParsedTable], names: list[str]
) -> dict[IdColumn, DictionaryColumn]:
    """Rank the values of each id column in `names` across all `tables`."""
    ranked_ids: dict[IdColumn, DictionaryColumn] = {}
    for name in names:
        if columns := [table.id_columns[name] for table in tables if name in table.id_columns]:
            ranked_ids |= zip(columns, build_shared_dictionary(columns), strict=True)
    return ranked_ids


def _build_time_axis(
    tables: Sequence[ParsedTable],
) -> tuple[Timestamps, dict[_TimestampColumn, Ints]]:
    """Return the shared time axis of `tables`, and each time column's indices into it."""
    columns = [column for table in tables for column in table.time_columns]
    arrow.release_memory()
    axis, indices = build_time_axis([column.timestamps for column in columns])
    return axis, dict(zip(columns, indices, strict=True))


def _require_key_columns(table: Table, parse_options: ParseOptions) -> None:
    """Raise an error if the last side of `table` lacks a key or group column."""
    roles = parse_options.roles
    if missing_columns := [
        name
        for name in deduplicate_names(
            *roles.key_columns, *roles.groups, *(pattern.column for pattern in roles.group_patterns)
        )
        if name in table.missing_column_start_rows
    ]:
        raise make_unreadable_file_error(
            table.location.parts[-1][1].file,
            f"The table lacks the column {format_list(missing_columns)}.",
            "Add the column. The last side may lack only the label and the label time.",
        )


def _find_date_only_sides(label_time: TimeColumn, table: Table) -> list[CellError]:
    """Return errors for sides whose `label_time` is date-only, if others have timestamps.

    A date-only value denotes the end of its day, but in a column of timestamps it would be parsed
    as the start of the day.
    """
    starts = [start for start, _ in table.location.parts]
    if (
        len(starts) < 2
        or label_time.unit
        or label_time.granularity < SECOND
        or label_time.has_only_dates
    ):
        return []
    cause = "contains only dates in this table, and times of day in another"
    return [
        CellError(
            label_time.name,
            np.arange(start, stop),
            cause,
            "Include times of day in all tables or in none.",
        )
        for start, stop in pairwise(starts)
        if stop > start and label_time.has_only_midnights(slice(start, stop))
    ]


def _parse_time_column(name: str, table: Table, parse_options: ParseOptions) -> TimeColumn:
    """Parse the time column `name` of `table`, strictly if it is a frozen file."""
    column, resolution = table.columns[name], parse_options.time_resolution
    if resolution is None:
        return TimeColumn.from_column(
            name, column, parse_options.date_format, parse_options.time_unit
        )
    if not parse_options.is_frozen_file:
        return parse_user_times(
            name, column, resolution, parse_options.date_format, parse_options.time_unit
        )
    time_column = TimeColumn.from_column(
        name, column, parse_options.date_format, "step" if resolution.is_step_index else None
    )
    flag_coarse_periods(time_column, resolution)
    return time_column


def _convert_time_columns(
    time: TimeColumn, label_time: TimeColumn | None, parse_options: ParseOptions
) -> tuple[TimeResolution, list[_TimestampColumn]]:
    """Return the declared or inferred resolution, and `time` and `label_time` converted to it."""
    resolution, end_granularities = (
        parse_options.time_resolution or infer_time_resolution(time, label_time),
        {time: SECOND},
    )
    if label_time:
        end_granularities[label_time] = get_label_end_granularity(
            label_time, parse_options.is_frozen_file
        )
    # A frozen resolution determines the unit, and `score` and `verify` have no `--time-unit`.
    suggests_unit = parse_options.time_resolution is None or parse_options.time_unit is not None
    # `to_timestamps` flags values that do not fit the resolution, so it must run first.
    return resolution, [
        _TimestampColumn(
            column.to_timestamps(resolution, end_granularity),
            column.column.blocks,
            list(column.iter_cell_errors(suggests_unit)),
        )
        for column, end_granularity in end_granularities.items()
    ]


def _parse_split_column(
    table: Table, parse_options: ParseOptions, cell_errors: list[CellError]
) -> Ints | None:
    """Return each row's split code, appending errors for invalid names to `cell_errors`."""
    if parse_options.split_column not in table.columns:
        return table.split_codes
    split_column = IdColumn.from_column(
        parse_options.split_column, table.columns[parse_options.split_column]
    )
    cell_errors += split_column.iter_cell_errors()
    lowercase_names = arrow.call_kernel("utf8_lower", split_column.trimmed_strings)
    indices = arrow.find_indices(
        lowercase_names, arrow.make_string_array(parse_options.split_codes)
    )
    if len(
        rows := split_column.column.find_rows(
            (indices < 0) & ~arrow.find_empty_strings(split_column.trimmed_strings)
        )
    ):
        value = split_column.column.get_cell_text(rows[0])
        displayed_value = (
            value if value.isalpha() and value.lower() not in _LABEL_LIKE_VALUES else None
        )
        remediation = f"Use one of {format_list(parse_options.split_codes)}."
        cell_errors.append(
            CellError(
                split_column.name,
                rows,
                "names an unknown split",
                remediation,
                value=displayed_value,
            )
        )
    codes = np.array([*parse_options.split_codes.values(), _UNKNOWN_SPLIT_CODE], np.uint8)
    return split_column.column.decode_rows(codes[indices])
