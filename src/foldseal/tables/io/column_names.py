"""Matching of requested column names against a table's header."""

from collections import Counter
from collections.abc import Sequence

from foldseal.dataset.schema import FIRST_COLUMN, normalize_column_name
from foldseal.errors import UsageError
from foldseal.results.formatting import format_list

# The column name under which other libraries see an unnamed pandas index.
STORED_INDEX_NAME = "__index_level_0__"
_NAME_SEPARATOR = "+"


def join_time_column_names(columns: Sequence[str]) -> str | None:
    """Return the single name for one or two time `columns`, such as `Date+Time`, or None."""
    if len(columns) > 2 or len(set(map(normalize_column_name, columns))) < len(columns):
        raise UsageError(
            "--time accepts one column, or two different columns that form one time, not "
            f"{format_list(columns)}. To use more than two, combine them in the table first."
        )
    return _NAME_SEPARATOR.join(columns) or None


def split_compound_name(name: str, column_names: Sequence[str]) -> list[str]:
    """Return the two `column_names` that the compound `name` joins, or else `[name]`."""
    keys = {*map(normalize_column_name, column_names), FIRST_COLUMN}
    if normalize_column_name(name) not in keys:
        for index in (
            index for index, character in enumerate(name) if character == _NAME_SEPARATOR
        ):
            parts = [name[:index], name[index + 1 :]]
            if keys.issuperset(map(normalize_column_name, parts)):
                return parts
    return [name]


def build_header_keys(expected_columns: Sequence[str]) -> set[str]:
    """Return the normalized names that a header with `expected_columns` may contain."""
    return {
        normalize_column_name(part)
        for name in expected_columns
        for part in (name, *name.split(_NAME_SEPARATOR))
    } - {""}


def find_present_columns(
    column_names: Sequence[str], requested_columns: Sequence[str]
) -> list[str]:
    """Return the `requested_columns` that match `column_names`, including compound names."""
    keys = {*map(normalize_column_name, column_names), FIRST_COLUMN}
    return [
        name
        for name in requested_columns
        if normalize_column_name(name) in keys or len(split_compound_name(name, column_names)) > 1
    ]


def is_unnamed_column(name: str, column_index: int) -> bool:
    """Return whether `name` is empty, or is pandas' placeholder for `column_index`."""
    # pandas writes `Unnamed: N` for an unnamed column that it has read and saved again.
    return name in ("", f"Unnamed: {column_index}")


def describe_duplicate_columns(
    column_names: Sequence[str], requested_columns: Sequence[str]
) -> str | None:
    """Return an error message if `column_names` has duplicates, or else None.

    Names in `requested_columns` are compared case-insensitively, and all others exactly.
    """
    key_counts, name_counts = (
        Counter(map(normalize_column_name, column_names)),
        Counter(name.strip() for name in column_names),
    )
    duplicates = [name for name in requested_columns if key_counts[normalize_column_name(name)] > 1]
    duplicates = duplicates or [name for name, count in name_counts.items() if name and count > 1]
    return f"The table repeats the column {format_list(duplicates)}." if duplicates else None
