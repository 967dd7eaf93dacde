"""The file of `--flagged-rows`, which lists every held-out row that a row-level rule flagged."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from foldseal.artifacts.outputs import STANDARD_OUTPUT, open_atomic_writer, validate_output_path
from foldseal.checking.trial_split import TRIAL_TEST, TRIAL_TRAIN
from foldseal.columnar import arrow
from foldseal.columnar.arrays import Ints, combine_codes, find_duplicate_rows, unique
from foldseal.dataset.dataset import Dataset, format_timestamps
from foldseal.dataset.schema import (
    FOLD_COLUMN,
    POSITION_COLUMN,
    SPLIT_NAMES,
    ReadOptions,
    Roles,
    normalize_column_name,
)
from foldseal.dataset.selection import IndexSelection
from foldseal.errors import UsageError
from foldseal.plans.export import WRITERS, validate_no_formulas
from foldseal.results.formatting import format_count, format_path, quote_value
from foldseal.results.result import Audit, FailureNote, FindingError
from foldseal.rules.feature_subjects import FlaggedRows
from foldseal.tables.io.source import open_table
from foldseal.tables.io.writers import OutputColumn, write_csv

_MATCHED_PREFIX = "matched_"
_SIDE_COLUMN, _RULE_COLUMN = "side", "rule"
_MATCHED_SIDE_COLUMN = _MATCHED_PREFIX + _SIDE_COLUMN
_FIT_SIDE_NAMES = {TRIAL_TEST: TRIAL_TRAIN}


def validate_flagged_rows_path(path: Path) -> None:
    """Raise `UsageError` unless `path` is a CSV or Parquet file that may be replaced."""
    if path == STANDARD_OUTPUT or path.suffix.lower() not in WRITERS:
        raise UsageError(
            f"--flagged-rows must be a .csv or .parquet file, not {quote_value(path.name)}."
        )
    validate_output_path(path, "an earlier list of flagged rows", _is_flagged_rows_file)


def write_flagged_rows(audit: Audit, roles: Roles, path: Path) -> FailureNote:
    """Write one row per flagged row, rule and fold of `audit` to `path`, and return a note."""
    items = [item for item in audit.get_evidence(FlaggedRows) if len(item.row_indices)]
    key_names = [*roles.ids, *filter(None, [roles.time]), *([] if roles.ids else [POSITION_COLUMN])]
    names = [*key_names, _SIDE_COLUMN, _RULE_COLUMN]
    names += [*(_MATCHED_PREFIX + name for name in key_names), _MATCHED_SIDE_COLUMN]
    if has_folds := "fold_count" in audit.evidence:
        names.append(FOLD_COLUMN)
    normalized_names = list(map(normalize_column_name, names))
    if conflict := next((name for name in names if normalized_names.count(name) > 1), None):
        raise UsageError(
            f"The key column {quote_value(conflict)} has a name that --flagged-rows reserves. "
            "Rename it."
        )
    values = _build_columns(items, has_folds) if items else [_encode_strings([])] * len(names)
    columns = dict(zip(names, values, strict=True))
    if (write := WRITERS[path.suffix.lower()]) is write_csv:
        validate_no_formulas(columns)
    validate_flagged_rows_path(path)
    with open_atomic_writer(path) as stream:
        write(stream, columns, [[column.codes for column in values]] if items else [])
    row_count = (
        len(unique(np.concatenate([get_source_rows(item) for item in items]))) if items else 0
    )
    return FailureNote(f"Wrote {format_count(row_count, 'flagged row')} to {format_path(path)}.")


def get_source_rows(item: FlaggedRows) -> Ints:
    """Return the index in the source table of each row that `item` flags."""
    location = item.dataset.location.select_rows(IndexSelection(item.row_indices))
    return location.get_source_rows(len(item.row_indices))


def _is_flagged_rows_file(path: Path) -> bool:
    """Return whether `path` is a table with the required columns of a flagged-rows file."""
    names = [_SIDE_COLUMN, _RULE_COLUMN, _MATCHED_SIDE_COLUMN]
    try:
        with open_table(path, names, ReadOptions()) as reader:
            return set(names) <= set(reader.column_names)
    except FindingError, UsageError:
        return False


def _build_columns(items: Sequence[FlaggedRows], has_folds: bool) -> list[OutputColumn]:
    """Return the output columns of `items`, with only the first match of each row and rule."""
    item_indices = np.repeat(np.arange(len(items)), [len(item.row_indices) for item in items])

    def repeat_strings(strings: Sequence[str]) -> OutputColumn:
        """Return a column that has `strings[i]` in each row of `items[i]`."""
        column = _encode_strings(strings)
        return OutputColumn(column.codes[item_indices], column.categories)

    flagged = [item.dataset.select_rows(IndexSelection(item.row_indices)) for item in items]
    matched = [item.dataset.select_rows(IndexSelection(item.matched_row_indices)) for item in items]
    sides = repeat_strings([item.side for item in items])
    rules = repeat_strings([item.rule.value for item in items])
    folds = repeat_strings([str(item.fold) for item in items])
    if splits := [rows.split for rows in matched if rows.split is not None]:
        matched_sides = OutputColumn(np.concatenate(splits), arrow.make_string_array(SPLIT_NAMES))
    else:
        matched_sides = repeat_strings([_FIT_SIDE_NAMES.get(item.side, "fit") for item in items])
    columns = [*_build_key_columns(flagged), sides, rules]
    columns += [*_build_key_columns(matched), matched_sides, *([folds] if has_folds else [])]
    source_rows = np.concatenate([get_source_rows(item) for item in items])
    entry_codes, _ = combine_codes(
        [
            (source_rows, int(source_rows.max()) + 1),
            *((column.codes, len(column.categories)) for column in (rules, folds)),
        ]
    )
    repeated_rows = find_duplicate_rows(entry_codes)
    return [
        OutputColumn(np.delete(column.codes, repeated_rows), column.categories)
        for column in columns
    ]


def _build_key_columns(datasets: Sequence[Dataset]) -> list[OutputColumn]:
    """Return the id and time columns of the concatenated `datasets`.

    Row positions are included if there are no id columns. `datasets` are selections from one table,
    so they share their categories and time axis.
    """
    columns = [
        OutputColumn(np.concatenate([rows.ids[index].codes for rows in datasets]), ids.categories)
        for index, ids in enumerate(datasets[0].ids)
    ]
    if times := datasets[0].times:
        codes = np.concatenate([rows.times.time_codes for rows in datasets if rows.times])
        strings = format_timestamps(times.axis[codes], times.resolution)
        columns.append(OutputColumn(np.arange(len(codes), dtype=np.uint32), strings))
    if not datasets[0].ids:
        positions = np.concatenate(list(map(_get_positions_in_file, datasets)))
        strings = arrow.to_strings(arrow.from_numpy(positions))
        columns.append(OutputColumn(np.arange(len(positions), dtype=np.uint32), strings))
    return columns


def _get_positions_in_file(dataset: Dataset) -> Ints:
    """Return the 0-based position of each row of `dataset` among the rows of its own file."""
    source_rows = dataset.location.get_source_rows(dataset.row_count)
    starts = np.array([0, *(start for start, _ in dataset.location.parts)])
    positions: Ints = source_rows - starts[np.searchsorted(starts, source_rows, "right") - 1]
    return positions


def _encode_strings(strings: Sequence[str]) -> OutputColumn:
    """Return `strings` as a dictionary-encoded column."""
    codes = {string: code for code, string in enumerate(dict.fromkeys(strings))}
    return OutputColumn(
        np.array([codes[string] for string in strings], np.uint32), arrow.make_string_array(codes)
    )
