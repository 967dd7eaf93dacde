"""Loading of the key, split, fold and label columns of the table to check."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pyarrow as pa

from foldseal.checking.options import CheckOptions
from foldseal.columnar import arrow
from foldseal.columnar.arrays import combine_codes, factorize
from foldseal.dataset.dataset import Dataset, DecodedTable, DictionaryColumn
from foldseal.dataset.schema import SPLIT_NAMES, TRAIN, deduplicate_names
from foldseal.errors import UsageError
from foldseal.frozen_dataclass import frozen_dataclass
from foldseal.results.formatting import format_list, quote_value
from foldseal.results.result import Limitation
from foldseal.rules.subjects import ValidatedTable
from foldseal.tables.io.column import is_key_type
from foldseal.tables.io.table import Table, TableReader
from foldseal.tables.parsing.datetimes import apply_duration_horizon
from foldseal.tables.parsing.ids import IdColumn
from foldseal.tables.parsing.labels import LabelColumn, LabelValues
from foldseal.tables.parsing.table import ParseOptions, decode_table
from foldseal.tables.parsing.time_detection import (
    find_unused_time_columns,
    reject_unused_time_columns,
)

# Above this mean, a table is a panel rather than a series with a few accidental duplicates.
_MAX_MEAN_ROWS_PER_TIME = 1.5
_MAX_SHORT_TABLE_ROWS = 1 << 16


@frozen_dataclass
class LoadedTable:
    """The decoded and validated role columns of a table."""

    validated_table: ValidatedTable
    # The fold of each valid row.
    fold_column: DictionaryColumn | None
    # Whether the id and time columns identify rows.
    has_keys: bool
    limitation: Limitation | None
    # The label of each table row, if the label may be categorical.
    labels: LabelColumn | None
    # The cells that `labels` was parsed from, as one array for each input file.
    label_cells: Sequence[arrow.Array]


def load_table(reader: TableReader, options: CheckOptions) -> LoadedTable:
    """Read, decode and validate the role columns of `reader`."""
    roles, read_options = replace(options.roles, label=None), options.read_options
    reader.locate_columns(deduplicate_names(options.roles.label))
    label_name = _find_class_label_column(reader, options.roles.label)
    parse_options = ParseOptions.from_read_options(roles, read_options, options.split_column)
    time_compactors = {
        name: compactor
        for name, compactor in parse_options.time_compactors.items()
        if name not in (options.fold_column, label_name)
    }
    table = reader.read_table(
        deduplicate_names(
            *roles.non_label_columns, options.split_column, options.fold_column, label_name
        ),
        None,
        time_compactors,
    )
    limitation = _check_time_columns(reader, options)
    decoded = decode_table(table, parse_options)
    if options.horizon and (times := decoded.dataset.times) and len(times.axis):
        times = apply_duration_horizon(times, options.horizon)
        decoded = DecodedTable(replace(decoded.dataset, times=times), decoded.cell_errors)
    if options.guarantee != "interval-disjoint":
        decoded = _allow_empty_last_label_times(decoded, options)
    elif roles.label_time in table.missing_column_start_rows:
        raise UsageError(
            "--guarantee interval-disjoint requires the --label-time column "
            f"{quote_value(str(roles.label_time))} in every side."
        )
    fold_column = None
    if options.fold_column:
        fold_ids = IdColumn.from_column(options.fold_column, table.columns[options.fold_column])
        decoded = DecodedTable(
            decoded.dataset, [*decoded.cell_errors, *fold_ids.iter_cell_errors()]
        )
        fold_column = fold_ids.to_dictionary_column().select_rows(decoded.get_valid_rows())
    validated_table = ValidatedTable(decoded, roles, options.split_column)
    has_keys = bool(roles.ids) or _is_single_series(
        reader, options, validated_table.valid_dataset, fold_column
    )
    labels = None
    if label_name:
        labels = parse_label_column(table, label_name, read_options.missing_values)
    label_cells = _split_cells_by_file(table, label_name) if label_name else []
    return LoadedTable(validated_table, fold_column, has_keys, limitation, labels, label_cells)


def parse_label_column(table: Table, name: str, missing_values: Sequence[str] = ()) -> LabelColumn:
    """Return the column `name` of `table` as labels, with `missing_values` as nulls."""
    return LabelColumn.from_column(
        name, table.get_label_column(name), None, table.decimal_comma, missing_values
    )


def _split_cells_by_file(table: Table, name: str) -> list[arrow.Array]:
    """Return the column `name` as one dictionary array for each input file of `table`.

    Return no arrays if floats were cast to text to match another file, which rounds a float32.
    """
    column = table.columns[name]
    if column.precision_loss_mask is not None:
        return []
    cells = pa.DictionaryArray.from_arrays(
        arrow.from_numpy(column.compute_row_codes()), column.values
    )
    starts = [start for start, _ in table.location.parts] or [0]
    return [cells[start:stop] for start, stop in pairwise([*starts, table.row_count])]


def _find_class_label_column(reader: TableReader, label: str | None) -> str | None:
    """Return `label` if it may be categorical, or None to skip reading it.

    A label with a fractional number among its first values is numeric.
    """
    if not label or not is_key_type(
        (head := reader.read_head([reader.locate_columns([label])[label]])[0]).type
    ):
        return None
    numbers = LabelValues.from_array(head, reader.decimal_comma).numbers
    return None if (np.abs(np.modf(numbers)[0]) > 0).any() else label


def _check_time_columns(reader: TableReader, options: CheckOptions) -> Limitation | None:
    """Return a limitation if time order is not checked, and reject undeclared date columns.

    Ignoring a date column would let a split that fits on the future pass.
    """
    if options.guarantee != "disjoint":
        return None
    if options.roles.time or options.no_time:
        return Limitation("time order was not examined")
    ignored_columns = deduplicate_names(
        options.roles.label, options.split_column, options.fold_column
    )
    if options.has_split:
        reject_unused_time_columns(reader, options.read_options, ignored_columns)
    elif columns := find_unused_time_columns(reader, options.read_options, ignored_columns):
        names = format_list(column.name for column in columns)
        return Limitation(f"a random split would ignore the times in {names}")
    return None


def _allow_empty_last_label_times(table: DecodedTable, options: CheckOptions) -> DecodedTable:
    """Accept empty label times in the last split of `table`.

    The purge rule does not use the label times of the last split.
    """
    dataset, name = table.dataset, options.roles.label_time
    empty_error = next(
        (error for error in table.cell_errors if error.column == name and error.is_empty), None
    )
    if not empty_error or not dataset.times or dataset.split is None or name == options.roles.time:
        return table
    last_split = dataset.split[dataset.split < len(SPLIT_NAMES)].max(initial=TRAIN)
    is_allowed = (dataset.split[empty_error.rows] == last_split) & (last_split != TRAIN)
    label_time_codes = dataset.times.label_time_codes.copy()
    label_time_codes[empty_error.rows[is_allowed]] = dataset.times.time_codes[
        empty_error.rows[is_allowed]
    ]
    cell_errors = [
        replace(cell_error, rows=cell_error.rows[~is_allowed])
        if cell_error is empty_error
        else cell_error
        for cell_error in table.cell_errors
    ]
    dataset = replace(dataset, times=replace(dataset.times, label_time_codes=label_time_codes))
    return DecodedTable(dataset, [error for error in cell_errors if len(error.rows)])


def _is_single_series(
    reader: TableReader,
    options: CheckOptions,
    dataset: Dataset,
    fold_column: DictionaryColumn | None,
) -> bool:
    """Return whether the table is a single series, keyed by time, rather than a panel."""
    if not dataset.times:
        return False
    code_columns = list(dataset.key_columns)
    if dataset.split is not None:
        code_columns.append((dataset.split, len(SPLIT_NAMES)))
        if fold_column:
            code_columns.append((fold_column.codes, len(fold_column.categories)))
    max_row_count = _MAX_MEAN_ROWS_PER_TIME * factorize(combine_codes(code_columns)[0])[1]
    if dataset.row_count <= max_row_count:
        return True
    # Count only distinct rows, because a series with duplicated rows is not a panel. Only a short
    # table can be misclassified this way.
    other_columns = reader.find_remaining_columns(
        *options.roles.key_columns,
        options.roles.label_time,
        options.split_column,
        options.fold_column,
    )
    block = (
        next(reader.iter_batches(other_columns, _MAX_SHORT_TABLE_ROWS), []) if other_columns else []
    )
    rows = dataset.location.get_source_rows(dataset.row_count)
    if not block or len(block[0]) <= rows[-1]:
        return False
    encoded_columns = (
        arrow.dictionary_encode(arrow.dictionary_decode(values))
        for values in block
        if is_key_type(values.type)
    )
    code_columns += [
        (codes.astype(np.uint32)[rows], len(values)) for codes, values in encoded_columns
    ]
    return factorize(combine_codes(code_columns)[0])[1] <= max_row_count
