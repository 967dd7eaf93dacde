"""The check that a new random split does not divide an entity that no option declares."""

from contextlib import ExitStack

import numpy as np

from foldseal.dataset.dataset import Dataset, require_not_none
from foldseal.dataset.schema import TRAIN, VALIDATION
from foldseal.features.loading import FeatureTable
from foldseal.features.target import convert_labels_to_floats
from foldseal.features.undeclared_groups import has_candidate_features
from foldseal.rules.group_undeclared import UngroupedSplit
from foldseal.rules.runner import ReadTableStage, ResultCollector


def check_undeclared_groups(
    collector: ResultCollector, table: FeatureTable, dataset: Dataset, development: Dataset
) -> None:
    """Run the `group-undeclared` rule on the splits of `dataset`.

    The rule receives only the labels of `development`. Test labels are NaN.
    """
    labels = np.full(dataset.row_count, np.nan)
    labels[dataset.get_split_rows(TRAIN, VALIDATION).to_indices()] = convert_labels_to_floats(
        require_not_none(development.label)
    )

    def run_rule(stage_collector: ResultCollector) -> None:
        with ExitStack() as stack:
            features = None
            if has_candidate_features(table, dataset, labels):
                features = stack.enter_context(table.load_features(dataset)).features
            splits = [(None, dataset.get_rows_by_split())]
            stage_collector.run_rules(UngroupedSplit(table, dataset, features, labels, splits))

    collector.run_nested_stage(run_rule, ReadTableStage)
