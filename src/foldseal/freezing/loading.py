"""Loading of the input table: resolving column roles, and reading those columns.

Labels are parsed only after the split is assigned, so that no output depends on a test label.
"""

import re
from collections.abc import Collection, Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa

from foldseal.artifacts.contract import find_role_conflict
from foldseal.columnar import arrow
from foldseal.columnar.arrays import Ints, indices_to_mask
from foldseal.course.columns import apply_course_roles, get_expected_columns, get_label_time_column
from foldseal.dataset.dataset import Dataset, DecodedTable, Labels, require_not_none
from foldseal.dataset.schema import (
    POSITION_COLUMN,
    SPLIT_ALIASES,
    TEST,
    TRAIN,
    LabelKind,
    Roles,
    deduplicate_names,
    get_applicable_metrics,
    normalize_column_name,
)
from foldseal.errors import UsageError
from foldseal.freezing.options import (
    ExtensionOptions,
    FreezeOptions,
    NewSplitOptions,
    PredefinedSplitOptions,
)
from foldseal.frozen_dataclass import frozen_dataclass
from foldseal.results.formatting import format_list, quote_value
from foldseal.rules.runner import ResultCollector
from foldseal.rules.subjects import ValidatedTable
from foldseal.tables.io.column import ChunkedColumn, is_key_type
from foldseal.tables.io.column_names import find_present_columns
from foldseal.tables.io.source import open_table, reject_unused_options
from foldseal.tables.io.table import PANDAS_INDEX_COLUMN, Table, TableReader
from foldseal.tables.io.table_types import SplitTables, TableLike
from foldseal.tables.parsing.label_validation import find_test_label_errors
from foldseal.tables.parsing.labels import LabelColumn, find_class_indices, has_numeric_classes
from foldseal.tables.parsing.numbers import to_trimmed_text
from foldseal.tables.parsing.table import ParseOptions, decode_tables, parse_columns
from foldseal.tables.parsing.time_detection import reject_unused_time_columns

# NumPy converts indices to 64 bits, so they are passed in blocks to limit memory.
_BLOCK_ROWS = 1 << 18


_NO_SPLIT = -1
_SPLIT_FLAG_NAME_PATTERN = re.compile(
    r"train|i[sn][ _.]?(?:train|training|test|holdout)(?:[ _.]?set)?"
)
_BOOLEAN_PATTERN = r"(?i)^(?:[01](?:\.0)?|t|f|true|false|y|n|yes|no)$"


@frozen_dataclass
class DeferredLabels:
    """The unparsed label column. Until parsing, a dataset's labels are indices into its values."""

    column: LabelColumn

    def to_placeholder_labels(self) -> Labels:
        """Return labels that hold each row's index into the column's values."""
        return Labels("none", self.column.column.compute_row_codes())

    def read_labels(self, dataset: Dataset) -> DecodedTable:
        """Return `dataset` with parsed labels, inferring kind and classes from its rows only."""
        labels, cell_errors = self._select_label_column(dataset).parse_rows()
        return DecodedTable(replace(dataset, label=labels), cell_errors)

    def read_held_out_labels(self, dataset: Dataset, label_kind: LabelKind) -> Dataset:
        """Return `dataset` with its labels parsed as `label_kind`."""
        return replace(
            dataset, label=self._select_label_column(dataset).parse_held_out_rows(None, label_kind)
        )

    def validate_test_labels(
        self,
        collector: ResultCollector,
        dataset: Dataset,
        development: Labels,
        roles: Roles,
        is_stored: bool,
    ) -> None:
        """Validate the test labels of `dataset` against the `development` labels.

        `is_stored` is true with `--test-labels`.
        """
        test = dataset.select_rows(dataset.get_split_rows(TEST))
        column, has_declared_classes = (
            self._select_label_column(test),
            self.column.declared_kind == "classes",
        )
        cell_errors = find_test_label_errors(
            column,
            None,
            development.kind,
            development.classes,
            allow_new_classes=has_declared_classes,
        )
        if not cell_errors:
            return
        # A constant test label, such as -1, is a placeholder for withheld labels.
        if (
            not is_stored
            and test.row_count > 1
            and len(column.parse_held_out_rows(None, "classes").class_names) == 1
        ):
            return
        collector.run_rules(
            ValidatedTable(DecodedTable(replace(test, label=None), cell_errors), roles, None)
        )

    def find_ambiguous_nulls(self, unlabelled: Dataset, labels: Labels) -> DecodedTable:
        """Return `unlabelled` with a cell error for each ambiguous null marker.

        A marker such as NA is ambiguous if it may be a class name of `labels`.
        """
        return DecodedTable(
            unlabelled, self._select_label_column(unlabelled).find_ambiguous_nulls(labels)
        )

    def _select_label_column(self, dataset: Dataset) -> LabelColumn:
        """Return the label column restricted to the rows of `dataset`."""
        value_indices = require_not_none(dataset.label).values
        blocks = np.array_split(value_indices, len(value_indices) // _BLOCK_ROWS + 1)
        selected = ChunkedColumn(
            self.column.column.values, [(slice(None), rows) for rows in blocks]
        )
        return replace(self.column, column=selected, is_partial=True)


def validate_metric(metric: str, development_labels: Labels, roles: Roles) -> None:
    """Raise `UsageError` unless `metric` applies to `development_labels` and `roles`."""
    classes = development_labels.classes
    applicable_metrics = get_applicable_metrics(
        development_labels.kind,
        has_two_classes=classes is not None and len(classes) == 2,
        has_numeric_classes=has_numeric_classes(development_labels),
        is_panel=bool(roles.time and roles.ids),
    )
    if metric not in applicable_metrics:
        raise UsageError(
            f"--metric {metric} does not apply to this table, whose label kind is "
            f"{development_labels.kind}. Use one of {format_list(applicable_metrics)}."
        )


def resolve_positive_class(name: str, development_labels: Labels) -> str:
    """Return the class `name` of `--positive`, formatted as in the development file."""
    classes = development_labels.classes
    if development_labels.kind == "binary":
        classes = arrow.make_string_array("01")
        name = {"false": "0", "true": "1"}.get(name.lower(), name)
    if classes is None or len(classes) != 2:
        raise UsageError(
            f"--positive {quote_value(name)} requires a label with exactly two values."
        )
    if (index := int(find_class_indices(arrow.make_string_array([name.strip()]), classes)[0])) < 0:
        raise UsageError(
            f"--positive {quote_value(name)} is not a class. "
            f"Use one of {format_list(classes.to_pylist())}."
        )
    return str(classes[index].as_py())


def reject_unused_split_columns(reader: TableReader, label: str | None) -> None:
    """Raise `UsageError` if a column other than `label` already defines a split."""
    for name, is_flag in find_split_columns(reader, deduplicate_names(label)):
        if is_flag:
            raise UsageError(
                f"The column {quote_value(name)} appears to flag an existing split, and a new "
                "split "
                "would move test rows into train. To freeze that split, change its values to "
                f"train and test, and pass --split {quote_value(name)}. For a new split, specify "
                "sizes "
                "or starts, such as --test-size 0.2."
            )
        raise UsageError(
            f"The column {quote_value(name)} already defines a split, and a new split would move "
            "test "
            f"rows into train. Pass --split {quote_value(name)} to freeze that split. For a new "
            "split, "
            "specify sizes or starts, such as --test-size 0.2."
        )


def find_split_columns(
    reader: TableReader, ignored_columns: Collection[str]
) -> Iterator[tuple[str, bool]]:
    """Yield each split column outside `ignored_columns`, and whether it is a boolean flag."""
    ignored_indices = reader.find_column_indices(ignored_columns)
    heads = reader.read_head(range(len(reader.column_names)))
    for index, (name, head) in enumerate(zip(reader.column_names, heads, strict=True)):
        if index in ignored_indices:
            continue
        if _SPLIT_FLAG_NAME_PATTERN.fullmatch(normalize_column_name(name)) and _is_boolean_column(
            head
        ):
            yield name, True
        elif (_parse_split_codes(head) != _NO_SPLIT).any() and _is_split_column(reader, index):
            yield name, False


@frozen_dataclass
class ColumnLayout:
    """The roles of the input table's columns."""

    # The roles in the frozen directory, including a position key and a label time derived from the
    # horizon.
    roles: Roles
    position_key: bool
    # The column that holds each row's split, if any.
    split_column: str | None
    labels: DeferredLabels | None
    # The input columns that were read.
    role_columns: list[str]
    has_features: bool
    # The feature columns that hold an earlier split.
    previous_split_columns: list[str]
    # The codes of the splits that the caller provided.
    provided_splits: frozenset[int]
    # The label and label time columns that the provided test split omits.
    withheld_columns: frozenset[str]


def read_columns(table: TableLike, options: FreezeOptions) -> tuple[DecodedTable, ColumnLayout]:
    """Resolve the column roles of `table`, and decode the columns that have a role."""
    read_options = options.read_options
    split_column = (
        options.split.column if isinstance(options.split, PredefinedSplitOptions) else None
    )
    expected_columns = deduplicate_names(*options.roles.columns, split_column)
    reject_unused_options([table], read_options)
    with open_table(table, get_expected_columns(expected_columns), read_options) as reader:
        roles = _resolve_roles(reader, options, expected_columns)
        split_column = split_column and reader.resolve_column_name(split_column)
        options.validate_roles(roles)
        position_key, frozen_roles = not roles.key_columns, _build_frozen_roles(roles, split_column)
        if not roles.time and not options.no_time:
            reject_unused_time_columns(reader, read_options, deduplicate_names(roles.label))
        role_columns, previous_split_columns = deduplicate_names(*roles.columns, split_column), []
        if isinstance(options.split, NewSplitOptions) and not options.split.is_explicit:
            reject_unused_split_columns(reader, roles.label)
        elif not options.keys_only:
            previous_split_columns = [name for name, _ in find_split_columns(reader, role_columns)]
        parse_options = ParseOptions.from_read_options(
            replace(roles, ids=frozen_roles.ids, label=None), read_options, split_column
        )
        raw_table = reader.read_table(
            role_columns, POSITION_COLUMN if position_key else None, parse_options.time_compactors
        )
        has_features = len(reader.column_names) > len(
            reader.find_column_indices(role_columns) - {PANDAS_INDEX_COLUMN}
        )
    parsed_tables = [parse_columns(raw_table, parse_options)]
    # Free the raw times before the time axis is built, which is the peak in memory.
    label_columns = {name: raw_table.columns[name] for name in deduplicate_names(roles.label)}
    raw_table = replace(raw_table, columns=label_columns)
    decoded, labels = decode_tables(parsed_tables, parse_options)[0], None
    if name := roles.label:
        column = LabelColumn.from_column(
            name,
            raw_table.get_label_column(name),
            options.label.kind,
            raw_table.decimal_comma,
            read_options.missing_values,
        )
        if options.label.has_null_tokens:
            column = replace(column, values=replace(column.values, is_blank=column.values.is_null))
        labels = DeferredLabels(column)
        dataset = replace(decoded.dataset, label=labels.to_placeholder_labels())
        decoded = DecodedTable(dataset, decoded.cell_errors + column.find_missing_labels())
    decoded, withheld_columns = _allow_unlabelled_test_split(decoded, raw_table, roles)
    provided_splits = frozenset(
        () if decoded.dataset.split is None else decoded.dataset.get_split_codes()
    )
    if isinstance(table, SplitTables):
        provided_splits = frozenset(table.tables_by_split)
    return decoded, ColumnLayout(
        frozen_roles,
        position_key,
        split_column,
        labels,
        role_columns,
        has_features,
        previous_split_columns,
        provided_splits,
        withheld_columns,
    )


def _resolve_roles(
    reader: TableReader, options: FreezeOptions, expected_columns: list[str]
) -> Roles:
    """Return the roles of `options` as columns of `reader`, which must have `expected_columns`."""
    if isinstance(options.split, ExtensionOptions):
        _require_parent_columns(reader, options.roles)
    reader.require_columns(expected_columns, (options.roles.label, options.roles.label_time))
    roles = _resolve_column_names(options.roles, reader)
    if not options.no_time:
        roles = apply_course_roles(roles, reader.column_names, options.horizon is not None)
    derived_names = [pattern.group_name for pattern in roles.group_patterns]
    if names := find_present_columns(reader.column_names, derived_names):
        raise UsageError(
            f"--group-pattern derives the column {format_list(names)}, which the table "
            "already has. Rename that column, or pass it as --group."
        )
    return roles


def _require_parent_columns(reader: TableReader, roles: Roles) -> None:
    """Raise `UsageError` if `reader` lacks a column of `roles`, which come from a parent."""
    missing_names = [name for name in roles.columns if not reader.find_column_indices([name])]
    if not missing_names:
        return
    if missing_names == [roles.label_time] == [get_label_time_column(require_not_none(roles.time))]:
        raise UsageError(
            f"The table has no column {format_list(missing_names)}, and the parent's contract "
            "does not state a horizon. Pass the --horizon that the parent was frozen with."
        )
    has_groups = not set(missing_names).isdisjoint(roles.groups)
    raise UsageError(
        f"The table lacks the parent's columns {format_list(missing_names)}. Its columns are "
        f"{format_list(reader.column_names)}."
        + " If the parent derived a group with --group-pattern, repeat that option."
        * has_groups
    )


def _is_boolean_column(values: arrow.Array) -> bool:
    """Return whether `values` have a boolean type, or are mostly boolean literals."""
    values = arrow.dictionary_decode(values)
    if pa.types.is_boolean(values.type):
        return True
    return is_key_type(values.type) and bool(
        arrow.match_regex(to_trimmed_text(values), _BOOLEAN_PATTERN).mean() > 0.5
    )


def _is_split_column(reader: TableReader, index: int) -> bool:
    """Return whether most values of column `index` in `reader` are split names.

    The values must include train and at least one other split.
    """
    split_codes = np.concatenate(
        [_parse_split_codes(values) for (values,) in reader.iter_batches([index], 1 << 18)]
    )
    valid_codes = split_codes[split_codes != _NO_SPLIT]
    return (
        2 * len(valid_codes) > len(split_codes) and valid_codes.min() == TRAIN < valid_codes.max()
    )


def _parse_split_codes(values: arrow.Array) -> Ints:
    """Return the split code that each of `values` names, or `_NO_SPLIT`."""
    values = arrow.dictionary_decode(values)
    if not arrow.is_string_type(values.type):
        return np.full(len(values), _NO_SPLIT, np.int8)
    normalized = arrow.call_kernel("utf8_lower", arrow.trim_whitespace(values))
    codes = np.array([*SPLIT_ALIASES.values(), _NO_SPLIT], np.int8)
    return codes[arrow.find_indices(normalized, arrow.make_string_array(SPLIT_ALIASES))]


def _resolve_column_names(roles: Roles, reader: TableReader) -> Roles:
    """Return `roles` with references such as `#1` replaced by column names, where they exist."""
    time, label_time, label = (
        name and reader.resolve_column_name(name)
        for name in (roles.time, roles.label_time, roles.label)
    )
    ids, groups = (
        tuple(map(reader.resolve_column_name, names)) for names in (roles.ids, roles.groups)
    )
    return Roles(ids, time, label_time, groups, label, roles.group_patterns)


def _build_frozen_roles(roles: Roles, split_column: str | None) -> Roles:
    """Return `roles` with a position key and a label time column added where needed."""
    if not roles.key_columns:
        roles = replace(roles, ids=(POSITION_COLUMN,))
    if split_column and normalize_column_name(split_column) in map(
        normalize_column_name, roles.columns
    ):
        raise UsageError(
            f"The column {quote_value(split_column)} is specified as --split and in another role. "
            "Rename it, or specify another column."
        )
    # A frozen directory stores a derived group as an ordinary column.
    roles = replace(roles, group_patterns=())
    if roles.time and not roles.label_time:
        roles = replace(roles, label_time=get_label_time_column(roles.time))
    if conflict := find_role_conflict(roles):
        raise UsageError(f"{conflict}. Rename it in the table, or specify another column.")
    return roles


def _allow_unlabelled_test_split(
    table: DecodedTable, raw_table: Table, roles: Roles
) -> tuple[DecodedTable, frozenset[str]]:
    """Accept a predefined test split whose label or label time is absent or entirely empty.

    Return `table` without those cell errors, and the names of the withheld columns.
    """
    dataset, withheld_columns = table.dataset, set(raw_table.missing_column_start_rows)
    if dataset.split is None or not (is_test := dataset.split == TEST).any():
        if withheld_columns:
            raise UsageError(
                f"The validation split is missing {format_list(sorted(withheld_columns))}. "
                "Only a test split may omit these columns, so pass it as --test."
            )
        return table, frozenset()
    cell_errors = []
    for cell_error in table.cell_errors:
        is_optional = cell_error.is_empty and cell_error.column in (roles.label, roles.label_time)
        if is_optional and indices_to_mask(cell_error.rows, dataset.row_count)[is_test].all():
            withheld_columns.add(cell_error.column)
            cell_errors.append(replace(cell_error, rows=cell_error.rows[~is_test[cell_error.rows]]))
        else:
            cell_errors.append(cell_error)
    if roles.label_time in withheld_columns:
        dataset = dataset.mask_test_label_times()
    return DecodedTable(
        dataset, [cell_error for cell_error in cell_errors if len(cell_error.rows)]
    ), frozenset(withheld_columns)
