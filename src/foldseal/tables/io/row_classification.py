"""Classification of a text row as header or data, by comparison with the rows below it."""

import re
from collections.abc import Callable, Collection, Iterator, Sequence
from itertools import pairwise

from foldseal.tables.parsing.epochs import NULL_REGEX
from foldseal.tables.parsing.numbers import NUMBER_REGEX

type RowCells = Sequence[str]

# The fraction of a column's values that must share a trait for it to describe the column.
_DOMINANT_FRACTION = 0.8
_MIN_SAMPLE_ROWS, _MAX_SAMPLE_CELLS = 5, 4000
_MIN_SENTENCE_WORDS = 4
_MIN_HASH_LENGTH = 8
_YEAR_RANGE = range(1900, 2101)
_PATH_PATTERN = re.compile(r".+\.[A-Za-z][A-Za-z0-9]{1,4}|.*[^\s\d][/\\]\S.*")


def is_header_row(
    row: RowCells, body: Sequence[RowCells], null_tokens: Collection[str] = ()
) -> bool:
    """Return whether `body` has numeric columns, and `row` has non-numeric text in each."""
    cells = [
        cell
        for cell, values in _iter_columns(row, body)
        if len(values) > 1 and all(map(_is_number, values))
    ]
    return bool(cells) and all(_is_word(cell) and cell not in null_tokens for cell in cells)


def is_data_row(row: RowCells, body: Sequence[RowCells]) -> bool:
    """Return whether `row` is a data row, given the sample rows `body`.

    At least one cell must match the values of its column in `body`, and no cell may be classified
    as a column name.
    """
    if not row[0] or _has_numbered_names(row):
        return False
    columns = list(_iter_columns(row, body))
    return any(_matches_column(*column) for column in columns) and not any(
        _is_column_name(*column) for column in columns
    )


def has_only_column_names(row: RowCells, body: Sequence[RowCells]) -> bool:
    """Return whether `row` has several distinct cells, all classified as column names.

    Each cell is classified by comparison with the values of its column in `body`.
    """
    name_count = sum(_is_column_name(*column) for column in _iter_columns(row, body))
    return len(body) >= _MIN_SAMPLE_ROWS and name_count == len(row) == len(set(row)) > 1


def has_space_separated_fields(lines: Sequence[str]) -> bool:
    """Return whether `lines` split on spaces into equally many fields, mostly numbers."""
    rows = [line.split() for line in lines]
    if len(rows) < 2 or len(set(map(len, rows))) > 1:
        return False
    numbers = list(filter(_is_number, rows[-1]))
    # A date such as `2 Jan 2020`, or a phone number, is one value of up to three integers.
    is_one_value = len(numbers) < 2 or (len(numbers) <= 3 and "." not in "".join(numbers))
    return not is_one_value and 2 * len(numbers) > len(rows[-1])


def has_digit(cell: str) -> bool:
    return any(map(str.isdigit, cell))


def _iter_columns(row: RowCells, body: Sequence[RowCells]) -> Iterator[tuple[str, list[str]]]:
    """Yield each non-null cell of `row` with the non-null values of its column in `body`.

    Columns without non-null values are skipped.
    """
    sample = body[: max(_MIN_SAMPLE_ROWS, _MAX_SAMPLE_CELLS // len(row))]
    columns = zip(*(cells for cells in sample if len(cells) == len(row)), strict=True)
    for cell, column in zip(row, columns, strict=False):
        if not _is_null(cell) and (values := [value for value in column if not _is_null(value)]):
            yield cell, values


def _matches_column(cell: str, values: list[str]) -> bool:
    """Return whether `cell` is among `values`, or has their dominant type or digit pattern."""

    def is_dominant(has_trait: Callable[[str], bool]) -> bool:
        return sum(map(has_trait, values)) >= _DOMINANT_FRACTION * len(values)

    if cell in values:
        return True
    if any(
        has_trait(cell) and is_dominant(has_trait)
        for has_trait in (_is_number, _is_path, _is_sentence)
    ):
        return True
    if not has_digit(cell):
        return False
    pattern = _mask_digits(cell)
    return any(_mask_digits(value) == pattern for value in values) or (
        len(cell) >= _MIN_HASH_LENGTH and all(len(value) == len(cell) for value in values)
    )


def _is_column_name(cell: str, values: list[str]) -> bool:
    """Return whether `cell` is a column name, given the `values` of its column.

    `cell` must be non-numeric text that does not match `values`, and must fail a predicate that all
    `values` satisfy: being a number, a path or a sentence, or containing a digit.
    """
    traits = (_is_number, _is_path, _is_sentence, has_digit)
    return (
        _is_word(cell)
        and not _matches_column(cell, values)
        and any(not has_trait(cell) and all(map(has_trait, values)) for has_trait in traits)
    )


def _has_numbered_names(row: RowCells) -> bool:
    """Return whether the numeric cells of `row` are an ascending sequence of column names.

    They must be pandas' default column names, years, or an arithmetic progression.
    """
    cells = list(filter(_is_number, row))
    if len(cells) < 2 or not all(re.fullmatch("[0-9]{1,9}", cell) for cell in cells):
        return False
    numbers = list(map(int, cells))
    steps = {second - first for first, second in pairwise(numbers)}
    if min(steps) <= 0:
        return False
    is_sequence = len(steps) == 1 and len(numbers) > 3
    return (
        is_sequence
        or numbers == list(range(len(row)))
        or all(number in _YEAR_RANGE for number in numbers)
    )


def _is_null(cell: str) -> bool:
    return not cell or bool(re.fullmatch(NULL_REGEX, cell))


def _is_number(cell: str) -> bool:
    return bool(re.fullmatch(NUMBER_REGEX, cell.replace(",", ".")))


def _is_word(cell: str) -> bool:
    return any(map(str.isalpha, cell)) and not _is_number(cell)


def _is_path(cell: str) -> bool:
    return bool(_PATH_PATTERN.fullmatch(cell[-256:]))


def _is_sentence(cell: str) -> bool:
    return len(cell.split(maxsplit=_MIN_SENTENCE_WORDS)) >= _MIN_SENTENCE_WORDS


def _mask_digits(cell: str) -> str:
    return re.sub(r"\d+", "0", cell)
