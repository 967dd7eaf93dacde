"""Reading and verifying the test labels.

Any cell of the file may be a label, in any column or in the header. This module therefore replaces
every finding of a reader with one that has at most a line number and a count.
"""

import os
from functools import partial

import numpy as np

from foldseal.artifacts import test_labels
from foldseal.artifacts.contract import Contract
from foldseal.artifacts.test_labels import KEY_COLUMN, KEY_PATTERN
from foldseal.columnar import arrow
from foldseal.columnar.arrays import Ints, indices_to_mask
from foldseal.dataset.dataset import CellError, Dataset, Labels, require_not_none
from foldseal.dataset.schema import ReadOptions
from foldseal.errors import UsageError
from foldseal.frozen_dataclass import identity_dataclass
from foldseal.results.catalog import Rule
from foldseal.results.formatting import format_count, format_list, quote_value
from foldseal.results.result import Finding, FindingError
from foldseal.rules.runner import (
    ReadTableStage,
    ResultCollector,
    ValidateValuesStage,
    ValidationStage,
    VerifyIntegrityStage,
)
from foldseal.scoring.metrics import TargetValues
from foldseal.scoring.task import (
    PredictionTask,
    TaskType,
    build_key_roles,
    read_keyed_table,
)
from foldseal.tables.io.column_names import find_present_columns
from foldseal.tables.io.source import get_table_name, get_table_paths, materialize_table, open_table
from foldseal.tables.io.table import Table
from foldseal.tables.io.table_types import TableLike
from foldseal.tables.parsing.key_join import decode_keys, join_by_key
from foldseal.tables.parsing.label_validation import find_test_label_errors
from foldseal.tables.parsing.labels import LabelColumn
from foldseal.tables.parsing.numbers import AMBIGUOUS_SEPARATOR_MESSAGE, to_trimmed_text

_COMMITTED_FILE_REMEDIATION = (
    "Use the file that `audit freeze --test-labels` wrote for this directory."
)
_REFREEZE_REMEDIATION = "Correct the labels in the table that was frozen, and freeze it again."


def require_labels_file(table: TableLike) -> None:
    """Raise `UsageError` if `table` is the path of a file that does not exist."""
    if missing_paths := [path for path in get_table_paths(table) if not path.exists()]:
        raise UsageError(
            f"The --test-labels file {get_table_name(missing_paths[0])} does not exist."
        )


@identity_dataclass
class HeldOutLabelReader:
    """A reader of the test labels in `table`, whose findings never quote a cell."""

    contract: Contract
    task: PredictionTask
    test_dataset: Dataset
    table: TableLike

    def read_labels(
        self, collector: ResultCollector, read_options: ReadOptions
    ) -> TargetValues | None:
        """Return the labels in the order of the test keys.

        `read_options` do not apply to committed labels, since `freeze` wrote their file.
        """
        require_labels_file(self.table)
        stages: list[type[ValidationStage]] = [ReadTableStage, ValidateValuesStage]
        if self._has_commitment:
            stages.append(VerifyIntegrityStage)
            read_options = ReadOptions()
        return collector.run_stage(
            partial(self._read_validated_labels, materialize_table(self.table), read_options),
            *stages,
        )

    @property
    def _has_commitment(self) -> bool:
        return self.contract.test_labels_hmac is not None

    @property
    def _label_column(self) -> str:
        return require_not_none(self.contract.roles.label)

    def _read_validated_labels(self, table: TableLike, read_options: ReadOptions) -> TargetValues:
        """Return the validated and encoded labels, or raise `FindingError`."""
        label_table = self._read_table(table, read_options)
        rows, label_kind = (
            self._match_test_keys(label_table, read_options),
            self.contract.label_kind,
        )
        if label_kind == "classes" and self.task.task_type is TaskType.REGRESSION:
            # A commitment covers the class names, which must then stay text.
            label_kind = label_kind if self._has_commitment else "numeric"
        column = LabelColumn.from_column(
            self._label_column,
            label_table.get_label_column(self._label_column),
            label_kind,
            label_table.decimal_comma,
            read_options.missing_values,
        )
        for missing_labels in column.find_missing_labels():
            if len(
                empty_rows := missing_labels.rows[
                    indices_to_mask(rows, label_table.row_count)[missing_labels.rows]
                ]
            ):
                raise self._create_finding_error(
                    Rule.VALUE_INVALID,
                    f"The label {missing_labels.cause} in {{}}.",
                    label_table,
                    empty_rows,
                )
        labels = column.parse_held_out_rows(rows, label_kind)
        classes = arrow.make_string_array(self.task.classes)
        cell_errors = find_test_label_errors(
            column, rows, label_kind, classes, self._allows_new_classes
        )
        # An ambiguous number has no value that could be compared with the commitment.
        if self._has_commitment and not any(
            cell_error.cause == AMBIGUOUS_SEPARATOR_MESSAGE[0] for cell_error in cell_errors
        ):
            self._verify_commitment(labels, label_table)
        if cell_errors:
            raise self._create_label_error(cell_errors[0], label_table)
        y_true = self.task.encode_labels(labels)
        if not self._has_compatible_labels(y_true):
            problem = f"The test labels are not of the development label kind, {label_kind}."
            remediation = f"Format {quote_value(self._label_column)} as in the development file."
            if self._has_commitment:
                remediation = _REFREEZE_REMEDIATION
            raise FindingError(
                Finding(Rule.VALUE_INVALID, problem, remediation, get_table_name(table))
            )
        return y_true

    def _has_compatible_labels(self, y_true: TargetValues) -> bool:
        """Return whether `y_true` is finite for regression, or else contains a known class."""
        if self.task.task_type is TaskType.REGRESSION:
            return bool(np.isfinite(y_true).all())
        # With no class in common, every prediction would be scored as an error.
        return bool((y_true < len(self.task.classes)).any())

    @property
    def _allows_new_classes(self) -> bool:
        """Whether unknown classes are valid.

        `freeze` has already validated committed labels, and a regression metric accepts any number.
        """
        return self._has_commitment or self.task.task_type is TaskType.REGRESSION

    def _create_label_error(self, cell_error: CellError, label_table: Table) -> FindingError:
        """Return the error for `cell_error`, without the invalid value."""
        rows, remediation = np.sort(cell_error.rows), cell_error.remediation
        if self._has_commitment:
            is_ambiguous = cell_error.cause == AMBIGUOUS_SEPARATOR_MESSAGE[0]
            remediation = _COMMITTED_FILE_REMEDIATION if is_ambiguous else _REFREEZE_REMEDIATION
        row_summary = format_count(len(rows), "row")
        problem = (
            f"The column {quote_value(self._label_column)} {cell_error.cause} in {row_summary}."
        )
        file, line = label_table.location.file, label_table.location.get_line_number(rows[0])
        return FindingError(
            Finding(Rule.VALUE_INVALID, problem, remediation, file, line, len(rows))
        )

    def _read_table(self, table: TableLike, read_options: ReadOptions) -> Table:
        """Read the key and label columns of `table`, omitting cell values from any error."""
        columns = [self._label_column, KEY_COLUMN] if self._has_commitment else [self._label_column]
        expected_columns, missing_columns = [*self.contract.roles.key_columns, *columns], []
        try:
            with open_table(table, expected_columns, read_options) as reader:
                missing_columns = [
                    name
                    for name in expected_columns
                    if not find_present_columns(reader.column_names, [name])
                ]
                return read_keyed_table(reader, self.contract, columns)
        except FindingError as error:
            line = error.finding.line
        except UsageError:
            line = None
        problem = f"The table cannot be read with the columns {format_list(expected_columns)}."
        if missing_columns:
            problem += f" It lacks {format_list(missing_columns)}."
        remediation = "Save it as Parquet, or as UTF-8 CSV with one header and equal field counts."
        if not isinstance(table, str | os.PathLike):
            remediation = "Pass a table with each of these columns once."
        advice = _COMMITTED_FILE_REMEDIATION if self._has_commitment else remediation
        raise FindingError(
            Finding(Rule.FILE_UNREADABLE, problem, advice, get_table_name(table), line)
        )

    def _match_test_keys(self, label_table: Table, read_options: ReadOptions) -> Ints:
        """Return the row index of each test key. Uncommitted labels may have extra rows."""
        roles = build_key_roles(self.contract)
        try:
            decoded = decode_keys(label_table, roles, read_options, self.contract.time_resolution)
        except FindingError, UsageError:
            raise self._create_finding_error(
                Rule.VALUE_INVALID,
                f"The key columns {format_list(roles.key_columns)} cannot be decoded.",
                label_table,
            ) from None
        key_join = join_by_key(self.test_dataset, decoded, low_memory=True)
        if decoded.cell_errors and (self._has_commitment or len(key_join.missing_frozen_rows)):
            problem = "A key is empty, or is not a valid id or time, in {}."
            raise self._create_finding_error(
                Rule.VALUE_INVALID, problem, label_table, decoded.cell_errors[0].rows
            )
        if len(key_join.duplicate_rows):
            problem = "The key is a duplicate in {}."
            raise self._create_finding_error(
                Rule.DUPLICATE_KEY, problem, label_table, key_join.duplicate_rows
            )
        if len(key_join.missing_frozen_rows):
            problem = (
                "The table is missing "
                f"{format_count(len(key_join.missing_frozen_rows), 'test key')}."
            )
            if key_join.format_mismatch_hint():
                problem += " Its ids are missing their leading zeros."
            raise self._create_finding_error(Rule.MEMBER_MISMATCH, problem, label_table)
        if self._has_commitment and len(key_join.unmatched_rows):
            problem = "The key is not in the test split in {}."
            raise self._create_finding_error(
                Rule.MEMBER_MISMATCH, problem, label_table, key_join.unmatched_rows
            )
        return key_join.map_frozen_to_provided_rows()

    def _verify_commitment(self, labels: Labels, label_table: Table) -> None:
        """Raise `FindingError` unless `labels` and the file's key match the contract's HMAC."""
        key_values = to_trimmed_text(label_table.columns[KEY_COLUMN].values)
        secret_keys = arrow.take(
            key_values, np.flatnonzero(arrow.match_regex(key_values, KEY_PATTERN))[:1]
        ).to_pylist()
        if (
            not secret_keys
            or test_labels.compute_commitment(labels, secret_keys[0])
            != self.contract.test_labels_hmac
        ):
            problem = "The test labels or the secret key do not match the contract's commitment."
            raise self._create_finding_error(Rule.HASH_MISMATCH, problem, label_table)

    def _create_finding_error(
        self, rule: Rule, problem: str, label_table: Table, rows: Ints | None = None
    ) -> FindingError:
        """Return the error for `rule`. A `{}` in `problem` is replaced by the count of `rows`."""
        remediation = (
            "Include one labelled row for each test key. Check the column names and --date-format."
        )
        if self._has_commitment:
            remediation = _COMMITTED_FILE_REMEDIATION
        if rows is None:
            return FindingError(Finding(rule, problem, remediation, label_table.location.file))
        problem, line = (
            problem.format(format_count(len(rows), "row")),
            label_table.location.get_line_number(rows[0]),
        )
        return FindingError(
            Finding(rule, problem, remediation, label_table.location.file, line, len(rows))
        )
