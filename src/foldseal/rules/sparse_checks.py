"""Execution of the feature rules that apply to a sparse matrix."""

from collections.abc import Sequence

import numpy as np

from foldseal.columnar.arrays import Floats, indices_to_mask
from foldseal.columnar.sparse import SparseMatrix
from foldseal.dataset.dataset import Dataset
from foldseal.features.loading import FeatureTable
from foldseal.features.matrix import SpoolFile, open_spool_file
from foldseal.features.sparse_columns import (
    extract_columns,
    find_proxy_candidates,
    has_enough_labels,
)
from foldseal.features.sparse_duplicates import find_sparse_duplicates
from foldseal.features.target import (
    EncodedTarget,
    nullify_placeholders,
)
from foldseal.results.catalog import Rule
from foldseal.rules.feature_checks import FeatureCount
from foldseal.rules.feature_subjects import NamedSides, SplitFeatures
from foldseal.rules.fitted_on_held_out import SplitSignatures
from foldseal.rules.label_proxy import LabelledRows
from foldseal.rules.row_copied import iter_held_out_sides
from foldseal.rules.runner import MissingSubject, ResultCollector, SkippedResult, skip_rules
from foldseal.tables.io.arrays import parse_column_index

_SKIP = SkippedResult(
    "a sparse matrix is searched only for exact copies and one-column label proxies"
)
_SUPPORTED_RULES = (Rule.ROW_COPIED, Rule.LABEL_PROXY)


def audit_sparse_features(
    collector: ResultCollector,
    matrix: SparseMatrix,
    table: FeatureTable,
    dataset: Dataset,
    splits: Sequence[NamedSides],
) -> None:
    """Run `row-copied` and `label-proxy` on `matrix`, and skip the other feature rules.

    `table` supplies the labels and the allowed columns.
    """
    allowed_indices = set(map(parse_column_index, table.allowed_columns))
    matrix = matrix.select_cells(~np.isin(matrix.column_indices, list(allowed_indices)))
    source_rows = dataset.location.get_source_rows(dataset.row_count)
    matrix = matrix.select_rows(indices_to_mask(source_rows, matrix.row_count))
    labels = None
    if table.label_column:
        with table.load_features(dataset) as store:
            labels = store.labels
    with open_spool_file() as spool:
        _check_label_proxies(collector, matrix, dataset, labels, spool)
        duplicates = find_sparse_duplicates(matrix, dataset, spool)
    for index, (fold, sides) in enumerate(splits):
        collector.run_rules(*iter_held_out_sides(dataset, duplicates, sides, fold, index == 0))
    for subject_type in (SplitSignatures, SplitFeatures):
        collector.run_rules(MissingSubject(subject_type, _SKIP, _SUPPORTED_RULES))
    collector.add_results(FeatureCount(matrix.column_count - len(allowed_indices)))


def _check_label_proxies(
    collector: ResultCollector,
    matrix: SparseMatrix,
    dataset: Dataset,
    labels: Floats | None,
    spool: SpoolFile,
) -> None:
    """Run `label-proxy` on the columns of `matrix` that may determine `labels`."""
    column_indices = np.empty(0, np.int64)
    if labels is not None:
        labels = nullify_placeholders(labels, dataset)
        target = EncodedTarget.from_dataset(dataset, labels)
        if target.rows.row_count and target.unique_count > 1:
            if not has_enough_labels(target, matrix.column_count):
                reason = (
                    f"the minority class has too few rows to test {matrix.column_count:,} columns"
                )
                collector.run_rules(*skip_rules(reason, LabelledRows))
                return
            column_indices = find_proxy_candidates(matrix, target)
    features = extract_columns(matrix, column_indices, spool)
    collector.run_rules(LabelledRows(dataset, features, labels))
