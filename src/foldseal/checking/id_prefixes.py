"""The search for undeclared groups in a table that has ids and labels but no features."""

from collections.abc import Sequence

from foldseal.checking.options import CheckOptions
from foldseal.columnar import arrow
from foldseal.columnar.arrays import Floats
from foldseal.dataset.dataset import Dataset
from foldseal.dataset.schema import deduplicate_names
from foldseal.rules.feature_subjects import NamedSides
from foldseal.rules.group_undeclared import UngroupedSplit
from foldseal.rules.runner import ResultCollector
from foldseal.tables.io.table import TableReader
lazy from foldseal.features.id_prefixes import list_prefix_patterns
lazy from foldseal.features.loading import FeatureTable
lazy from foldseal.features.target import nullify_placeholders


def check_id_prefixes(
    collector: ResultCollector,
    reader: TableReader,
    options: CheckOptions,
    dataset: Dataset,
    splits: Sequence[NamedSides],
    labels: Floats | None,
    label_cells: Sequence[arrow.Array],
) -> None:
    """Run the `group-undeclared` rule if an id column of `dataset` has prefixes.

    `labels` overrides the label column. `label_cells` is as in `FeatureTable`.
    """
    roles = options.roles
    if options.keys_only or options.shares_groups or not (splits and roles.label):
        return
    if not any(not ids.is_integer and list_prefix_patterns(ids.categories) for ids in dataset.ids):
        return
    role_columns = deduplicate_names(*roles.columns, options.split_column, options.fold_column)
    table = FeatureTable(
        reader,
        options.read_options,
        role_columns,
        options.allowed_columns,
        roles.label,
        label_cells=label_cells,
    )
    if labels is None:
        with table.load_features(dataset) as store:
            labels = store.labels
    if labels is not None:
        labels = nullify_placeholders(labels, dataset)
    collector.run_rules(UngroupedSplit(table, dataset, None, labels, splits))
