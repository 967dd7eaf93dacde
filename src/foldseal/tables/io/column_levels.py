"""Detection and flattening of multi-level column names, such as a price field and a ticker."""

import re
from collections.abc import Sequence
from itertools import pairwise

from foldseal.frozen_dataclass import frozen_dataclass
from foldseal.tables.io.row_classification import has_digit
from foldseal.tables.parsing.epochs import NULL_REGEX
from foldseal.tables.parsing.numbers import NUMBER_REGEX

# Arrow stores the name of a pandas MultiIndex column as the `repr` of a tuple.
_TUPLE_NAME_PATTERN = re.compile(r"\('(.*)'\)")
_NUMBER_OR_NULL_PATTERN = re.compile(f"{NUMBER_REGEX}|{NULL_REGEX}")


@frozen_dataclass
class MultiLevelHeader:
    """A header that spans several rows. Both row indices are inclusive."""

    first_row_index: int
    last_row_index: int
    # For each column, its name on each level.
    column_levels: list[list[str]]


def parse_column_levels(names: Sequence[str]) -> list[list[str]]:
    """Split each of the Arrow column `names` into its levels."""
    matches = [_TUPLE_NAME_PATTERN.fullmatch(name) for name in names]
    return [
        match[1].split("', '") if match else [name]
        for name, match in zip(names, matches, strict=True)
    ]


def flatten_column_levels(columns: Sequence[Sequence[str]]) -> tuple[list[str], list[str]]:
    """Return one name for each of the multi-level `columns`, and any series names.

    Series names are returned only if the table is in wide format.

    A level that is not needed to distinguish the columns, such as a single ticker, is omitted.
    """
    depth = max(map(len, columns), default=1)
    complete_columns = [column for column in columns if len(column) == depth and all(column)]
    levels = [
        list(dict.fromkeys(column[index] for column in complete_columns)) for index in range(depth)
    ]
    unique_level = [index for index in range(depth) if len(levels[index]) == len(complete_columns)][
        :1
    ]
    kept_levels = unique_level or [index for index in range(depth) if len(levels[index]) > 1] or [0]

    def join_levels(column: Sequence[str]) -> str:
        is_complete = len(column) == depth and all(column)
        return "_".join(
            [column[index] for index in kept_levels] if is_complete else filter(None, column)
        )

    names = list(map(join_levels, columns))
    return names, _select_ticker_level([levels[index] for index in kept_levels]) if len(
        kept_levels
    ) > 1 else []


def find_multilevel_header(rows: Sequence[list[str]]) -> MultiLevelHeader | None:
    """Return the multi-row header in `rows`, in the layout that pandas writes, or None.

    A data row must never be classified as a header row. The levels must therefore contain no
    numbers, the first column may have digits only below them, and the last header row must have
    empty cells where a data row would not.
    """
    body_start = next((index for index, row in enumerate(rows) if _is_data_row(row)), 0)
    if body_start < 2 or len(rows[body_start - 1]) != len(rows[body_start]):
        return None
    last_row = rows[body_start - 1]
    index_names = [cell for cell in last_row if cell]
    if any(last_row[len(index_names) :]) or len(index_names) == len(last_row):
        index_names = []
    stop = start = body_start - bool(index_names)
    while start and _is_level_row(rows[start - 1], len(last_row)):
        start -= 1
    levels, index_width = rows[start:stop], len(index_names) or 1
    if len(levels) < 2 or any(map(has_digit, index_names)):
        return None
    if not index_names and (last_row[0] or 2 * sum(map(bool, last_row)) < len(last_row)):
        return None
    index_columns = [[name] for name in index_names or [levels[0][0]]]
    return MultiLevelHeader(
        start,
        body_start - 1,
        index_columns + _fill_merged_cells([level[index_width:] for level in levels]),
    )


def is_group_header_row(row: list[str], rows_below: Sequence[list[str]]) -> bool:
    """Return whether `row` is a header of column groups above `rows_below`.

    Such a row has no digits, and has non-numeric text in a column that is numeric in `rows_below`.
    """
    body = [cells for cells in rows_below if len(cells) == len(row)]
    return (
        len(body) > 2
        and not any(map(has_digit, row))
        and any(
            not _is_number_or_null(word)
            and all(re.fullmatch(NUMBER_REGEX, cells[index]) for cells in body)
            for index, word in enumerate(row[1:], 1)
        )
    )


def _fill_merged_cells(levels: list[list[str]]) -> list[list[str]]:
    """Return each column's names in `levels`, forward-filling merged workbook cells."""
    columns = [list(names) for names in zip(*levels, strict=True)]
    for previous_column, column in pairwise(columns):
        if column[-1]:
            column[:-1] = [
                name or previous_name
                for name, previous_name in zip(column[:-1], previous_column, strict=False)
            ]
    return columns


def _select_ticker_level(levels: list[list[str]]) -> list[str]:
    """Return the first of `levels` that is in upper case, or else the last level."""
    return next((names for names in levels if "".join(names).isupper()), levels[-1])


def _is_data_row(row: list[str]) -> bool:
    """Return whether `row` has a digit in its first cell, and is at least half numeric or null."""
    numbers = [cell for cell in row[1:] if _is_number_or_null(cell)]
    return has_digit(row[0]) and 2 * len(numbers) >= len(row)


def _is_level_row(row: list[str], width: int) -> bool:
    """Return whether `row` could be one level of a header with `width` columns."""
    names = [cell for cell in row[1:] if cell]
    has_names = bool(names) and not any(map(_is_number_or_null, names))
    return len(row) == width and has_names and not has_digit(row[0])


def _is_number_or_null(cell: str) -> bool:
    return bool(_NUMBER_OR_NULL_PATTERN.fullmatch(cell.replace(",", ".")))
