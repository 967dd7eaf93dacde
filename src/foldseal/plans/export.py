"""Export of a plan's folds as a table, for other languages and for `audit check`."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from functools import partial
from pathlib import Path

import numpy as np

from foldseal import limits, progress
from foldseal.artifacts.outputs import STANDARD_OUTPUT, open_atomic_writer, validate_output_path
from foldseal.columnar import arrow
from foldseal.columnar.arrays import Ints, indices_to_mask
from foldseal.dataset.schema import (
    FOLD_COLUMN,
    SPLIT_COLUMN,
    ReadOptions,
    Roles,
    normalize_column_name,
)
from foldseal.errors import UsageError
from foldseal.plans.stored import SplitEntry, StoredPlan
from foldseal.results.formatting import quote_value
from foldseal.results.result import FindingError
from foldseal.tables.io.source import open_table
from foldseal.tables.io.writers import (
    LazyFormatter,
    OutputColumn,
    build_manifest_columns,
    write_csv,
    write_parquet,
)
from foldseal.tables.parsing.numbers import UNSIGNED_NUMBER_REGEX

WRITERS = {".csv": write_csv, ".parquet": write_parquet}
_BATCH_ROWS = 1 << 20
# Spreadsheets in East Asian locales also accept the full-width characters.
_FORMULA_PATTERN = r"(?s)[-=+@\x{ff0d}\x{ff1d}\x{ff0b}\x{ff20}].*"


def write_fold_table(plan: StoredPlan, roles: Roles, path: Path) -> int:
    """Write one row per fold and key to `path`, and return the row count."""
    if FOLD_COLUMN in map(normalize_column_name, roles.non_label_columns):
        raise UsageError(
            f"The directory has a column '{FOLD_COLUMN}', which is reserved in the export."
        )
    row_counts = dict(_iter_fold_sizes(plan.iter_entries(), ""))
    if (total_row_count := sum(row_counts.values())) > limits.MAX_ROWS:
        raise UsageError(
            f"The export has {total_row_count:,} rows, which exceeds the limit of "
            f"{limits.MAX_ROWS:,}."
        )
    columns, write = (
        build_manifest_columns(plan.dataset, roles),
        WRITERS.get(path.suffix.lower(), write_csv),
    )
    if write is write_csv:
        validate_no_formulas(columns)
    if path != STANDARD_OUTPUT:
        is_export = partial(_has_columns, column_names=[*columns, FOLD_COLUMN, SPLIT_COLUMN])
        validate_output_path(path, "an earlier export with the same columns", is_export)
    no_codes = np.empty(0, np.uint8)
    fold_columns = {
        FOLD_COLUMN: OutputColumn(no_codes, arrow.make_string_array(row_counts)),
        SPLIT_COLUMN: OutputColumn(no_codes, arrow.make_string_array(["fit", "score"])),
    }
    destination = (
        nullcontext(sys.stdout.buffer) if path == STANDARD_OUTPUT else open_atomic_writer(path)
    )
    with (
        destination as stream,
        progress.start_task(f"Writing {path.name}", total_row_count) as task,
    ):
        batches = _iter_batches(plan, [column.codes for column in columns.values()], task)
        write(stream, columns | fold_columns, batches)
    return total_row_count


def validate_no_formulas(columns: dict[str, OutputColumn]) -> None:
    """Raise `UsageError` if a spreadsheet would evaluate a name or value as a formula.

    Escaping would change the ids, so the export could not be joined with the table.
    """
    for name, column in columns.items():
        strings = arrow.make_string_array([name])
        if not isinstance(column.categories, LazyFormatter):
            used_categories = arrow.filter_by_mask(
                column.categories, indices_to_mask(column.codes, len(column.categories))
            )
            strings = arrow.concatenate([strings, used_categories])
        is_formula = arrow.match_regex(strings, _FORMULA_PATTERN) & ~arrow.match_regex(
            strings, f"-{UNSIGNED_NUMBER_REGEX}"
        )
        if is_formula.any():
            raise UsageError(
                f"Column {quote_value(name)} contains "
                f"{quote_value(strings[int(is_formula.argmax())].as_py())}, which a spreadsheet "
                "would evaluate as a formula. Export to a .parquet file instead."
            )


def _has_columns(path: Path, column_names: list[str]) -> bool:
    """Return whether the table at `path` has exactly `column_names`, in that order."""
    try:
        with open_table(path, column_names, ReadOptions()) as reader:
            return list(reader.column_names) == column_names
    except FindingError, UsageError:
        return False


def _iter_fold_sizes(entries: Iterable[SplitEntry], prefix: str) -> Iterator[tuple[str, int]]:
    """Yield the id and row count of each fold in `entries`, and then of its inner folds."""
    for entry in entries:
        yield prefix + entry["id"], entry["fit_rows"] + entry.get("score_rows", 0)
        yield from _iter_fold_sizes(entry.get("inner", ()), f"{entry['id']}/")


def _iter_fold_indices(plan: StoredPlan, dataset_indices: Ints) -> Iterator[list[Ints]]:
    """Yield the row indices of each fold's sides, in the order of `_iter_fold_sizes`."""
    for split, entry in plan.iter_splits():
        yield [side.take(dataset_indices) for side in (split.fit, split.score) if side is not None]
        if split.inner:
            yield from _iter_fold_indices(
                plan.get_inner_plan(split, entry), split.inner.rows.take(dataset_indices)
            )


def _iter_batches(
    plan: StoredPlan, codes: list[Ints], task: progress.ProgressTask
) -> Iterator[list[Ints]]:
    """Yield the codes of each output column in batches of about `_BATCH_ROWS` rows."""
    pending: list[tuple[Ints, int, int]] = []
    pending_row_count = 0
    for fold, sides in enumerate(
        _iter_fold_indices(plan, np.arange(plan.dataset.row_count, dtype=np.uint32))
    ):
        for side, rows in enumerate(sides):
            for start in range(0, len(rows), _BATCH_ROWS):
                pending.append((rows[start : start + _BATCH_ROWS], fold, side))
                if (pending_row_count := pending_row_count + len(pending[-1][0])) >= _BATCH_ROWS:
                    yield _build_batch(pending, codes)
                    task.completed, pending, pending_row_count = (
                        task.completed + pending_row_count,
                        [],
                        0,
                    )
    if pending:
        yield _build_batch(pending, codes)


def _build_batch(pending: list[tuple[Ints, int, int]], codes: list[Ints]) -> list[Ints]:
    """Concatenate the `pending` chunks into one code array per output column.

    Each chunk is a (row indices, fold, side) tuple.
    """
    chunks, folds, sides = zip(*pending, strict=True)
    rows, row_counts = np.concatenate(chunks), list(map(len, chunks))
    fold_and_side_codes = [
        np.repeat(np.array(values, np.uint32), row_counts) for values in (folds, sides)
    ]
    return [column.take(rows) for column in codes] + fold_and_side_codes
