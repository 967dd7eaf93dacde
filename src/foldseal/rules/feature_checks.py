"""Execution of the feature rules for a split or for folds.

Results that do not depend on the fold are computed once.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from foldseal import progress
from foldseal.columnar import arrow
from foldseal.columnar.arrays import Floats, factorize, find_indices, find_run_starts, unique
from foldseal.columnar.threads import set_input_size
from foldseal.dataset.dataset import Dataset, DictionaryColumn
from foldseal.dataset.selection import IndexSelection, RowSelection
from foldseal.features.duplicates import DuplicateSearchResult, find_duplicates
from foldseal.features.loading import FeatureTable
from foldseal.features.matrix import FeatureMatrix, submit_background_task
from foldseal.features.preprocessing_leakage import (
    ColumnSignature,
    TargetEncodingTable,
    find_preprocessing_signatures,
)
from foldseal.features.target import nullify_placeholders
from foldseal.frozen_dataclass import frozen_dataclass
from foldseal.results.catalog import Rule
from foldseal.results.evidence import Evidence, ReportSection
from foldseal.results.result import Limitation, RuleResults
from foldseal.rules.feature_subjects import NamedSides, SplitFeatures
from foldseal.rules.fitted_on_held_out import SplitSignatures
from foldseal.rules.label_proxy import LabelledRows
from foldseal.rules.row_copied import HeldOutRows, iter_held_out_sides
from foldseal.rules.runner import ReadTableStage, ResultCollector, skip_rules

_SAMPLE_COLUMN_COUNT = 6


@frozen_dataclass
class FeatureCount(Evidence):
    """The number of feature columns that were examined."""

    feature_count: int

    def build_sections(self) -> Iterator[ReportSection]:
        yield ReportSection("Features", [("examined", f"{self.feature_count:,}")])


def audit_features(
    collector: ResultCollector,
    table: FeatureTable,
    dataset: Dataset,
    splits: Sequence[NamedSides],
    labels: Floats | None = None,
    has_rows_per_fold: bool = False,
) -> None:
    """Load the features of `table`, and run the feature rules for each of `splits`.

    `labels` overrides the table's label column. With `has_rows_per_fold`, each fold has separate
    rows, whose features may differ between folds.
    """
    with table.load_features(dataset) as store:
        features = store.features
        if not features.column_names:
            skipped_subjects = skip_rules(
                "the table has no readable feature column",
                HeldOutRows,
                LabelledRows,
                SplitSignatures,
                SplitFeatures,
            )
            collector.add_results(*store.limitations)
            collector.run_rules(*skipped_subjects)
            return
        # Frozen labels omit the test rows and the purged rows, which an encoding may have read.
        labelled_table = None if labels is None else store.labelled_table
        labels = store.labels if labels is None else labels
        checker = _FeatureChecker(collector, table)
        with progress.start_task("Examining the features"), set_input_size(store.byte_count):
            if has_rows_per_fold:
                checker.check_folds_separately(features, dataset, labels, splits)
            else:
                checker.check_splits(
                    features, dataset, labels, splits, store.full_table_features, labelled_table
                )
    collector.add_results(*store.limitations, FeatureCount(len(features.column_names)))


@frozen_dataclass
class ExactDuplicates:
    """The exact duplicate rows of a dataset, which `freeze` finds before sampling a split."""

    dataset: Dataset
    # None if there was no feature to compare.
    duplicates: DuplicateSearchResult | None
    # The findings and limitations from reading the features.
    results: RuleResults

    @property
    def row_count(self) -> int:
        """The number of rows that have a duplicate."""
        return len(self.duplicates.exact_clusters.row_indices) if self.duplicates else 0

    @property
    def cluster_count(self) -> int:
        return (
            int(np.count_nonzero(find_run_starts(self.duplicates.exact_clusters.cluster_ids)))
            if self.duplicates
            else 0
        )

    def encode_clusters(self) -> DictionaryColumn | None:
        """Return each row's cluster code, ordered by first row, or None without duplicates."""
        if not self.duplicates or not self.row_count:
            return None
        clusters, first_rows = self.duplicates.exact_clusters, np.arange(self.dataset.row_count)
        starts = np.flatnonzero(find_run_starts(clusters.cluster_ids))
        cluster_sizes = np.diff(starts, append=len(clusters.row_indices))
        first_rows[clusters.row_indices] = np.repeat(
            np.minimum.reduceat(clusters.row_indices, starts), cluster_sizes
        )
        codes, code_count = factorize(first_rows)
        return DictionaryColumn(
            codes, arrow.to_strings(arrow.from_numpy(np.arange(code_count))), np.arange(code_count)
        )

    def check_split(self, collector: ResultCollector, split: Dataset) -> None:
        """Run `row-copied` on `split`, which is a subset of the dataset with assigned sides."""
        collector.merge_collectors(self.results)
        if not self.duplicates:
            return
        source_rows = self.dataset.location.get_source_rows(self.dataset.row_count)
        row_indices = find_indices(split.location.get_source_rows(split.row_count), source_rows)
        sides: dict[str, RowSelection] = {
            name: IndexSelection(rows.take(row_indices))
            for name, rows in split.get_rows_by_split().items()
        }
        collector.run_rules(*iter_held_out_sides(self.dataset, self.duplicates, sides))


def find_exact_duplicates(table: FeatureTable, dataset: Dataset) -> ExactDuplicates:
    """Return the rows of `dataset` whose features in `table` are exact duplicates."""

    def search_columns(
        column_stride: int,
    ) -> tuple[DuplicateSearchResult | None, tuple[Limitation, ...]]:
        """Search every `column_stride`-th feature column for exact duplicates."""
        with table.load_features(dataset, column_stride) as store, set_input_size(store.byte_count):
            if not (store.features.column_names and dataset.row_count):
                return None, store.limitations
            return find_duplicates(
                store.features, dataset, include_rounded=False
            ), store.limitations

    def search_table() -> tuple[DuplicateSearchResult | None, tuple[Limitation, ...]]:
        """Search a subset of the columns for exact duplicates.

        If the result is inconclusive, search all columns.
        """
        # Rows that differ in a column subset are distinct, so a wide table rarely needs a full
        # read.
        if (column_stride := table.count_features() // _SAMPLE_COLUMN_COUNT) > 2:
            duplicates, _ = search_columns(column_stride)
            is_conclusive = (
                duplicates
                and duplicates.compared_column_count
                and not duplicates.has_optional_columns
            )
            if (
                duplicates
                and is_conclusive
                and not len(duplicates.exact_clusters.row_indices)
                + len(duplicates.coincidental_clusters.row_indices)
            ):
                return duplicates, ()
        return search_columns(1)

    # These results are merged only after a split is drawn.
    collector = ResultCollector()
    duplicates, limitations = collector.run_stage(search_table, ReadTableStage) or (None, ())
    collector.add_results(*limitations)
    return ExactDuplicates(dataset, duplicates, collector.to_results())


@dataclass
class _FeatureChecker:
    """A runner of feature rules that reports each leaking column only for its first fold."""

    collector: ResultCollector
    table: FeatureTable
    is_first_call: bool = True
    reported_columns: set[tuple[Rule, str | None]] = field(default_factory=set)

    def check_folds_separately(
        self,
        features: FeatureMatrix,
        dataset: Dataset,
        labels: Floats | None,
        folds: Sequence[NamedSides],
    ) -> None:
        """Run the feature rules on the rows of each of `folds` as a separate table."""
        fold_rows = [
            IndexSelection(unique(np.concatenate([rows.to_indices() for rows in sides.values()])))
            for _, sides in folds
        ]
        for (fold, sides), rows, fold_features in zip(
            folds, fold_rows, features.partition_rows(fold_rows), strict=True
        ):
            fold_sides: dict[str, RowSelection] = {
                name: IndexSelection(np.searchsorted(rows.indices, side.to_indices()))
                for name, side in sides.items()
            }
            fold_labels = None if labels is None else rows.take(labels)
            self.check_splits(
                fold_features, dataset.select_rows(rows), fold_labels, [(fold, fold_sides)]
            )

    def check_splits(
        self,
        features: FeatureMatrix,
        dataset: Dataset,
        labels: Floats | None,
        splits: Sequence[NamedSides],
        all_row_features: FeatureMatrix | None = None,
        labelled_table: TargetEncodingTable | None = None,
    ) -> None:
        """Analyze `features` once, and run the feature rules for each of `splits`."""
        include_notes, self.is_first_call = self.is_first_call, False
        label_collector = self.collector.create_child()
        labels = None if labels is None else nullify_placeholders(labels, dataset)

        def analyze_columns() -> list[ColumnSignature]:
            """Run `label-proxy` on unreported columns, and return the preprocessing signatures."""
            names = enumerate(features.column_names)
            unreported_columns = [
                index
                for index, name in names
                if (Rule.LABEL_PROXY, name) not in self.reported_columns
            ]
            label_collector.run_rules(
                LabelledRows(
                    dataset, features.select_columns(unreported_columns), labels, include_notes
                )
            )
            encodings = labelled_table.find_target_encodings(dataset) if labelled_table else []
            return (
                find_preprocessing_signatures(features, dataset, labels, all_row_features)
                + encodings
            )

        signatures_future = submit_background_task(analyze_columns, features.row_count)
        fit_rows = next((rows for _, sides in splits for rows in sides.values()), None)
        duplicates = find_duplicates(features, dataset, fit_rows=fit_rows)
        signatures = signatures_future.result()
        self._mark_columns_reported(label_collector)
        split_features = SplitFeatures(
            self.table, dataset, features, labels, splits, include_notes, duplicates=duplicates
        )
        for fold, sides in splits:
            signatures = [
                signature
                for signature in signatures
                if (Rule.FITTED_ON_HELD_OUT, signature.column_name) not in self.reported_columns
            ]
            held_out = iter_held_out_sides(dataset, duplicates, sides, fold, include_notes)
            fold_collector = self.collector.create_child()
            fold_collector.run_rules(
                *held_out, SplitSignatures(dataset, signatures, sides, fold, include_notes)
            )
            self._mark_columns_reported(fold_collector)
            include_notes = False
        # Run last, so that exact duplicates are listed before approximate ones.
        self.collector.run_rules(split_features)

    def _mark_columns_reported(self, collector: ResultCollector) -> None:
        self.reported_columns |= {
            (finding.rule, finding.column) for finding in collector.to_results().findings
        }
