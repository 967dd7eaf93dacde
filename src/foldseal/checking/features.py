"""The feature stage of `check`. The analysis modules are imported only if there are features."""

from collections.abc import Sequence
from itertools import groupby

from foldseal.checking.id_prefixes import check_id_prefixes
from foldseal.checking.options import CheckOptions
from foldseal.columnar import arrow
from foldseal.columnar.arrays import Floats
from foldseal.dataset.dataset import Dataset
from foldseal.dataset.schema import normalize_column_name
from foldseal.dataset.selection import RowSelection
from foldseal.results.formatting import format_list
from foldseal.results.result import Limitation
from foldseal.rules.feature_subjects import SplitFeatures
from foldseal.rules.fitted_on_held_out import SplitSignatures
from foldseal.rules.label_proxy import LabelledRows
from foldseal.rules.row_copied import HeldOutRows, RowReferences
from foldseal.rules.runner import MissingSubject, NotApplicableResult, ResultCollector, skip_rules
from foldseal.rules.subjects import SidePair
from foldseal.tables.io.column_names import find_present_columns, is_unnamed_column
from foldseal.tables.io.concat import ConcatenatedReader
from foldseal.tables.io.table import TableReader
lazy from foldseal.features.loading import FeatureTable
lazy from foldseal.rules.feature_checks import audit_features
lazy from foldseal.rules.sparse_checks import audit_sparse_features

FEATURE_SUBJECT_TYPES = (HeldOutRows, LabelledRows, SplitSignatures, SplitFeatures)


def check_features(
    collector: ResultCollector,
    reader: TableReader,
    options: CheckOptions,
    dataset: Dataset,
    pairs: Sequence[SidePair],
    labels: Floats | None = None,
    label_cells: Sequence[arrow.Array] = (),
) -> None:
    """Run the feature rules on the table open in `reader`, or record why they are skipped.

    `labels` overrides the table's label column, which is then used only to detect target encodings.
    `label_cells` is as in `FeatureTable`.
    """
    roles, allowed_columns = options.roles, options.allowed_columns
    role_columns = [
        *roles.non_label_columns,
        *filter(None, [roles.label, options.split_column, options.fold_column]),
    ]
    allowed_limitation = (
        Limitation(f"not examined (allowed): {format_list(allowed_columns)}")
        if allowed_columns
        else None
    )
    splits = [
        (fold, _collect_sides(list(fold_pairs)))
        for fold, fold_pairs in groupby(pairs, lambda pair: pair.fold)
    ]
    if options.file_column:
        reader.require_columns([options.file_column])
    collector.run_rules(
        RowReferences(
            reader, dataset, splits, options.file_column, roles.label, labels, label_cells
        )
    )
    if not (reader.sparse_matrix or reader.find_remaining_columns(*role_columns, *allowed_columns)):
        _skip_feature_rules(collector, "the table has no features")
        check_id_prefixes(collector, reader, options, dataset, splits, labels, label_cells)
        collector.add_results(allowed_limitation)
        return
    if options.keys_only:
        _skip_feature_rules(collector, "--keys-only")
        collector.add_results(Limitation("features not examined"))
        return
    if not pairs:
        collector.run_rules(*skip_rules("a side is empty", *FEATURE_SUBJECT_TYPES))
        return
    label_column = roles.label
    if (
        labels is not None
        and label_column
        and not find_present_columns(reader.column_names, [label_column])
    ):
        label_column = None
    features = FeatureTable(
        reader,
        options.read_options,
        role_columns,
        allowed_columns,
        label_column,
        label_cells=label_cells,
        shares_groups=options.shares_groups,
        file_column=options.file_column,
    )
    has_rows_per_fold = bool(options.split_column and options.fold_column)
    if reader.sparse_matrix:
        audit_sparse_features(collector, reader.sparse_matrix, features, dataset, splits)
    else:
        audit_features(collector, features, dataset, splits, labels, has_rows_per_fold)
    collector.add_results(allowed_limitation, _report_columns_not_in_train(reader, role_columns))


def _report_columns_not_in_train(
    reader: TableReader, role_columns: Sequence[str]
) -> Limitation | None:
    """Return a limitation that lists the held-out columns missing from the train table.

    These columns are not read.
    """
    held_out_readers = (
        list(reader.side_readers.values())[1:] if isinstance(reader, ConcatenatedReader) else []
    )
    train_names = set(map(normalize_column_name, reader.column_names))
    names = {
        name: None
        for side in held_out_readers
        for index in side.find_remaining_columns(*role_columns)
        if not is_unnamed_column(name := side.column_names[index].strip(), index)
        and normalize_column_name(name) not in train_names
    }
    return Limitation(f"not examined (missing from train): {format_list(names)}") if names else None


def _skip_feature_rules(collector: ResultCollector, reason: str) -> None:
    """Record the feature rules as not applicable because of `reason`."""
    collector.run_rules(
        *(
            MissingSubject(subject_type, NotApplicableResult(reason))
            for subject_type in FEATURE_SUBJECT_TYPES
        )
    )


def _collect_sides(pairs: list[SidePair]) -> dict[str, RowSelection]:
    """Return the sides of one fold's `pairs` by name, starting with the fit side."""
    return {pairs[0].fit_name: pairs[0].fit} | {pair.score_name: pair.score for pair in pairs}
