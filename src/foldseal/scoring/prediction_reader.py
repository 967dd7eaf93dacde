"""Reading a table of predictions, and aligning its keys with the scored rows."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from foldseal.artifacts.contract import Contract
from foldseal.columnar import arrow
from foldseal.columnar.arrays import downcast_codes
from foldseal.dataset.dataset import (
    Dataset,
    DecodedTable,
    DictionaryColumn,
)
from foldseal.dataset.schema import (
    FOLD_COLUMN,
    PREDICTION_COLUMN,
    ReadOptions,
)
from foldseal.files import make_unreadable_file_error
from foldseal.frozen_dataclass import identity_dataclass
from foldseal.rules.duplicate_key import TableKeys
from foldseal.rules.member_mismatch import KeyedValues
from foldseal.rules.runner import ReadTableStage, ResultCollector
from foldseal.rules.subjects import ValidatedTable
from foldseal.scoring.predictions import Predictions, read_predictions, select_prediction_columns
from foldseal.scoring.task import (
    EvaluationSet,
    PredictionTask,
    build_key_roles,
    read_keyed_table,
)
from foldseal.tables.io.column_names import find_present_columns, split_compound_name
from foldseal.tables.io.source import open_table
from foldseal.tables.io.table import TableReader
from foldseal.tables.io.table_types import TableLike
from foldseal.tables.parsing.key_join import KeyJoin, decode_keys, join_by_key


@identity_dataclass
class PredictionReader:
    """A reader of prediction tables, which must have exactly the keys of `evaluation_set`."""

    contract: Contract
    task: PredictionTask
    evaluation_set: EvaluationSet
    read_options: ReadOptions

    def read_predictions(
        self, collector: ResultCollector, table: TableLike, name: str | None = None
    ) -> Predictions | None:
        """Return the predictions in the order of `evaluation_set`, or None after a finding.

        `name` identifies an in-memory frame in findings.
        """
        if (parsed := self.parse_table(collector, table, name)) is None:
            return None
        split = "the plan" if self.evaluation_set.is_cross_validation else self.evaluation_set.split
        return self.align_predictions(collector, *parsed, split)

    def parse_table(
        self, collector: ResultCollector, table: TableLike, name: str | None
    ) -> tuple[Predictions, ValidatedTable] | None:
        """Return the predictions and keys of `table` in its order, or None after a finding."""
        parsed = collector.run_stage(lambda: self._read_table(table, name), ReadTableStage)
        if parsed is None:
            return None
        validated = parsed[1]
        keys = TableKeys(validated.valid_dataset, validated.exclusion_reason)
        return parsed if collector.run_rules(validated, keys) else None

    def align_predictions(
        self,
        collector: ResultCollector,
        predictions: Predictions,
        validated: ValidatedTable,
        split: str,
    ) -> Predictions | None:
        """Return `predictions` in the order of `evaluation_set`, which findings call `split`."""
        key_join = self._match_keys(validated.table, validated.roles.ids != self.contract.roles.ids)
        is_valid = collector.run_rules(KeyedValues(split, key_join))
        return predictions.take_rows(key_join.map_frozen_to_provided_rows()) if is_valid else None

    def _match_keys(self, table: DecodedTable, has_folds: bool) -> KeyJoin:
        """Join `table` to the scored rows by key, and also by fold if `has_folds` is true."""
        if not has_folds:
            return join_by_key(self.evaluation_set.dataset, table, low_memory=True)
        expected, provided = self._dataset_with_fold_key, table.dataset
        if self.evaluation_set.has_repeated_keys:
            return join_by_key(expected, table, low_memory=True)
        # Compare the fold separately. As a key column, it would multiply the size of the join
        # table.
        keys = DecodedTable(replace(provided, ids=provided.ids[:-1]), [])
        key_join = join_by_key(self.evaluation_set.dataset, keys, low_memory=True)
        is_same_fold = key_join.compare_column(expected.ids[-1], provided.ids[-1])
        return KeyJoin(
            expected,
            provided,
            key_join.provided_indices[is_same_fold],
            key_join.frozen_indices[is_same_fold],
        )

    def _read_table(self, table: TableLike, name: str | None) -> tuple[Predictions, ValidatedTable]:
        """Return the predictions and the decoded keys of `table`, both in table order."""
        key_columns = self.contract.roles.key_columns
        with open_table(table, [*key_columns, PREDICTION_COLUMN], self.read_options) as reader:
            reader.file_name = name or reader.file_name
            columns = select_prediction_columns(reader.column_names, key_columns, self.task)
            fold_columns = self._find_fold_column(reader)
            # Classes such as `a` and `A` each have a column. Two columns of one class are rejected.
            if len(set(columns.values())) == len(columns) > 1:
                reader.case_sensitive_names = frozenset(columns)
            # Locate the keys too, so that the error for a missing column lists the present ones.
            key_parts = [
                part
                for key in key_columns
                for part in split_compound_name(key, reader.column_names)
            ]
            reader.locate_columns([*find_present_columns(reader.column_names, key_parts), *columns])
            key_table = read_keyed_table(reader, self.contract, fold_columns)
            predictions, cell_errors = read_predictions(reader, columns, self.task)
        arrow.release_memory()
        roles = build_key_roles(self.contract, fold_columns)
        decoded = decode_keys(key_table, roles, self.read_options, self.contract.time_resolution)
        dataset = decoded.dataset
        if fold_columns:
            dataset = replace(dataset, ids=(*dataset.ids[:-1], self._to_fold_ids(dataset.ids[-1])))
        return predictions, ValidatedTable(
            DecodedTable(dataset, decoded.cell_errors + cell_errors), roles
        )

    def _find_fold_column(self, reader: TableReader) -> list[str]:
        """Return a list with the name of the fold column, or an empty list if there is none.

        The column is checked even where it is optional, to detect predictions made on other folds.
        """
        if not self.evaluation_set.is_cross_validation:
            return []
        fold_columns = (
            []
            if find_present_columns(self.contract.roles.key_columns, [FOLD_COLUMN])
            else find_present_columns(reader.column_names, [FOLD_COLUMN])
        )
        if not fold_columns and self.evaluation_set.has_repeated_keys:
            problem = (
                f"The table has no column '{FOLD_COLUMN}', but several folds score the same key."
            )
            raise make_unreadable_file_error(
                reader.file_name,
                problem,
                "Add a column with each row's fold id, as `plan.predict` does.",
            )
        return fold_columns

    def _to_fold_ids(self, folds: DictionaryColumn) -> DictionaryColumn:
        """Convert the fold numbers in `folds` to fold ids.

        The numbers are zero-based if 0 occurs, and otherwise one-based.
        """
        names = [name.removesuffix(".0") for name in folds.categories.to_pylist()]
        numbered_folds = enumerate(self.evaluation_set.folds, 0 if "0" in names else 1)
        fold_id_by_number = {str(number): fold.id for number, fold in numbered_folds}
        fold_ids = (
            fold_id_by_number.get(name.lstrip("0") or "0", name) if name else name for name in names
        )
        codes, categories = arrow.dictionary_encode(arrow.make_string_array(fold_ids))
        return DictionaryColumn(downcast_codes(codes, len(categories))[folds.codes], categories)

    @cached_property
    def _dataset_with_fold_key(self) -> Dataset:
        """The scored rows, with the fold id as an additional key column."""
        folds, dataset = self.evaluation_set.folds, self.evaluation_set.dataset
        fold_sizes = [fold.rows.stop - fold.rows.start for fold in folds]
        codes = np.repeat(downcast_codes(np.arange(len(folds)), len(folds)), fold_sizes)
        return replace(
            dataset,
            ids=(
                *dataset.ids,
                DictionaryColumn(codes, arrow.make_string_array(fold.id for fold in folds)),
            ),
        )
