"""The definition of a scoring task: its metrics, the rows to score, and their keys."""

from collections.abc import Sequence
from dataclasses import replace
from enum import Enum, auto
from itertools import accumulate, pairwise
from typing import Protocol, Self

import numpy as np

from foldseal import limits
from foldseal.artifacts.contract import Contract
from foldseal.columnar import arrow
from foldseal.columnar.arrays import Floats, Ints, compute_mean, downcast_codes
from foldseal.columnar.parallel_arrays import take
from foldseal.dataset import schema
from foldseal.dataset.dataset import Dataset, Labels, require_not_none
from foldseal.dataset.schema import TRAIN, Roles
from foldseal.dataset.selection import IndexSelection, RangeSelection, RowSelection
from foldseal.errors import UsageError
from foldseal.frozen_dataclass import identity_dataclass
from foldseal.model_selection.alignment import apply_permuted_labels
from foldseal.plans.stored import StoredPlan
from foldseal.results.formatting import format_list, quote_value
from foldseal.scoring.metrics import TargetValues
from foldseal.scoring.resampling_units import estimate_label_span
from foldseal.scoring.standard_errors import (
    TimeStructure,
    VarianceEstimator,
    create_variance_estimator,
)
from foldseal.tables.io.column_names import find_present_columns
from foldseal.tables.io.table import Table, TableReader
from foldseal.tables.parsing.labels import LabelValues, find_class_indices, has_numeric_classes
from foldseal.verifying.tables import FrozenTables

FOLDS_SPLIT = "folds"


class TaskType(Enum):
    BINARY = auto()
    MULTICLASS = auto()
    REGRESSION = auto()


class TaskSettings(Protocol):
    """The attributes of a contract that define a `PredictionTask`."""

    @property
    def label_kind(self) -> schema.LabelKind: ...

    @property
    def roles(self) -> Roles: ...

    @property
    def metric(self) -> str | None: ...

    @property
    def positive(self) -> str | None: ...


@identity_dataclass
class PredictionTask:
    """The task type, metrics and classes, which depend on the development labels only."""

    task_type: TaskType
    # The primary metric, and all reported metrics.
    metric: str
    metrics: tuple[str, ...]
    # In code order. With two classes, the positive class is second.
    classes: list[str]
    has_positive_class: bool
    has_binary_label_kind: bool
    has_numeric_classes: bool
    # Whether the caller passed `metric`.
    is_metric_explicit: bool

    @classmethod
    def from_contract(
        cls, contract: TaskSettings, development_labels: Labels, metric: str | None
    ) -> Self:
        """Return the task for `contract`, with `metric` as its primary metric.

        `metric` defaults to the metric of `contract`, or else to the default metric for the label
        kind.
        """
        label_kind, roles = contract.label_kind, contract.roles
        classes = [] if label_kind == "numeric" else development_labels.class_names.to_pylist()
        are_classes_numeric = has_numeric_classes(development_labels)
        has_two_classes, is_panel = len(classes) == 2, bool(roles.time and roles.ids)
        applicable_metrics = schema.get_applicable_metrics(
            label_kind,
            has_two_classes=has_two_classes,
            has_numeric_classes=are_classes_numeric,
            is_panel=is_panel,
        )
        is_metric_explicit = metric is not None
        metric = metric or contract.metric or applicable_metrics[0]
        if metric not in applicable_metrics:
            choices = format_list(applicable_metrics)
            raise UsageError(
                f"--metric {quote_value(metric)} does not apply to this label, of kind "
                f"{label_kind}. "
                f"Use {choices}."
            )
        positive_index = (
            schema.find_positive_class(classes, contract.positive) if has_two_classes else None
        )
        if positive_index == 0:
            classes.reverse()
        if metric in schema.REGRESSION_METRICS:
            task_type = TaskType.REGRESSION
            reported_metrics = [
                name for name in schema.REGRESSION_METRICS if name in applicable_metrics
            ]
        elif has_two_classes:
            task_type, reported_metrics = TaskType.BINARY, list(schema.BINARY_METRICS)
            if positive_index is None:
                # The other metrics are the same whichever class is the positive one.
                reported_metrics.remove("average_precision")
        else:
            task_type, reported_metrics = TaskType.MULTICLASS, list(schema.MULTICLASS_METRICS)
        if metric == "average_precision" and positive_index is None:
            raise UsageError("average_precision requires a positive class. Freeze with --positive.")
        metrics = tuple(dict.fromkeys([*reported_metrics, metric]))
        return cls(
            task_type,
            metric,
            metrics,
            classes,
            positive_index is not None,
            label_kind == "binary",
            are_classes_numeric,
            is_metric_explicit,
        )

    @property
    def raw_score_metrics(self) -> tuple[str, ...]:
        """The metrics that depend only on the order of scores: across rows, or across classes."""
        if self.task_type is TaskType.BINARY:
            return ("auc", "average_precision") if self.has_positive_class else ("auc",)
        return ("error_rate", "balanced_accuracy")

    def encode_labels(self, labels: Labels) -> TargetValues:
        """Return `labels` as numbers for regression, and otherwise as class codes.

        For regression, a class that is not a number becomes NaN. Otherwise, unknown classes get
        codes from `len(self.classes)` upwards.
        """
        if labels.classes is None:
            if self.task_type is TaskType.REGRESSION:
                return labels.values
            return labels.values if self.classes[1] == "1" else 1 - labels.values
        if self.task_type is TaskType.REGRESSION:
            return take(LabelValues.from_array(labels.classes, False).numbers, labels.values)
        codes = self.encode_class_names(labels.classes)
        is_new = codes < 0
        codes[is_new] = len(self.classes) + np.arange(np.count_nonzero(is_new))
        return take(downcast_codes(codes, len(self.classes) + len(codes)), labels.values)

    def encode_class_names(self, names: arrow.Array) -> Ints:
        """Return the class code of each of `names`, or -1 for an unknown class."""
        if self.has_binary_label_kind:
            numbers = LabelValues.from_array(names, False).numbers
            return np.select([numbers == float(name) for name in self.classes], [0, 1], -1)
        return find_class_indices(names, arrow.make_string_array(self.classes))

    def compute_baseline_prediction(self, y_train: TargetValues) -> Floats | float:
        """Return the constant prediction from `y_train`: its mean, or its class frequencies."""
        if self.task_type is TaskType.REGRESSION:
            return compute_mean(y_train)
        codes: Ints = y_train
        frequencies = np.bincount(codes, minlength=len(self.classes)) / len(y_train)
        if self.task_type is TaskType.MULTICLASS:
            return frequencies
        # Break a tie as `verify` does for the majority class: 1, or the first class by name.
        is_positive_on_tie = self.classes[1] == (
            "1" if self.has_binary_label_kind else min(self.classes)
        )
        return float(
            frequencies[1] if frequencies[1] != 0.5 or is_positive_on_tie else np.nextafter(0.5, 0)
        )


@identity_dataclass
class EvaluationFold:
    """One fold's slice of the scored rows, and its baseline."""

    id: str
    rows: slice
    # Computed from the labels of the fold's fit side.
    baseline_prediction: Floats | float
    # Excludes the repeated rows of a bootstrap sample.
    fit_row_count: int


@identity_dataclass
class EvaluationSet:
    """The rows to score: one split, or the concatenated score sides of a plan's folds."""

    split: str
    dataset: Dataset
    folds: list[EvaluationFold]
    # None if the rows have no times.
    label_span: float | None
    has_repeated_keys: bool = False
    # For a pooled score, the number of distinct times in each test set.
    generation_sizes: Sequence[int] = ()

    @property
    def is_cross_validation(self) -> bool:
        return self.split == FOLDS_SPLIT

    def create_variance_estimator(self) -> VarianceEstimator:
        """Return the variance estimator for the folds, times and groups of these rows."""
        times, groups = self.dataset.times, self.dataset.atomic_clusters
        return create_variance_estimator(
            [fold.rows for fold in self.folds],
            sum(fold.fit_row_count for fold in self.folds),
            TimeStructure(
                times.time_codes,
                times.axis.view(np.int64),
                require_not_none(self.label_span),
                self.generation_sizes,
            )
            if times
            else None,
            groups.codes if groups else None,
        )


def build_split_evaluation_set(
    tables: FrozenTables, split: str, task: PredictionTask
) -> EvaluationSet:
    """Return `split` as a single fold, with a baseline from the train labels."""
    dataset, development = tables.select_split(split), tables.development
    y_train = _encode_dataset_labels(
        development.select_rows(development.get_split_rows(TRAIN)), task
    )
    fold = EvaluationFold(
        split, slice(0, dataset.row_count), task.compute_baseline_prediction(y_train), len(y_train)
    )
    return EvaluationSet(split, dataset, [fold], _estimate_development_span(tables))


def build_fold_evaluation_set(
    tables: FrozenTables, plan: StoredPlan, task: PredictionTask
) -> EvaluationSet:
    """Return the score sides of the folds of `plan`, each with a baseline from its fit side."""
    # Within a permutation test, the labels are the permuted ones.
    plan = plan.require_score_sides().replace_dataset(
        apply_permuted_labels(tables.contract_sha256, plan.dataset)
    )
    train, y_true = plan.dataset, _encode_dataset_labels(plan.dataset, task)
    selections: list[RowSelection] = []
    unsliced_folds, total_row_count = [], 0
    for split, _ in plan.iter_splits():
        # A bootstrap sample can have no out-of-bag rows.
        if not (selection := require_not_none(split.score)).row_count:
            continue
        if (total_row_count := total_row_count + selection.row_count) > limits.MAX_ROWS:
            raise UsageError(
                f"This plan scores at least {total_row_count:,} rows, more than the limit of "
                f"{limits.MAX_ROWS:,} rows."
            )
        baseline = task.compute_baseline_prediction(split.fit.take(y_true))
        unsliced_folds.append(
            EvaluationFold(
                split.id,
                slice(0),
                baseline,
                min(split.fit.row_count, train.row_count - selection.row_count),
            )
        )
        selections.append(selection)
    fold_bounds = pairwise(accumulate((selection.row_count for selection in selections), initial=0))
    folds = [
        replace(fold, rows=slice(*bounds))
        for fold, bounds in zip(unsliced_folds, fold_bounds, strict=True)
    ]
    rows = _concat_selections(selections)
    has_repeated_keys = rows.count_unique_rows(train.row_count) < rows.row_count
    return EvaluationSet(
        FOLDS_SPLIT,
        train.select_rows(rows),
        folds,
        _estimate_development_span(tables),
        has_repeated_keys,
    )


def read_keyed_table(reader: TableReader, contract: Contract, columns: Sequence[str]) -> Table:
    """Read the contract's key columns and `columns`. A frame's index can supply a position key."""
    key_columns = contract.roles.key_columns
    uses_index = (
        contract.position_key
        and reader.has_index
        and not find_present_columns(reader.column_names, key_columns)
    )
    return reader.read_table([*key_columns, *columns], key_columns[0] if uses_index else None)


def build_key_roles(contract: Contract, extra_ids: Sequence[str] = ()) -> Roles:
    """Return the roles of the contract's key columns, with `extra_ids` as additional ids."""
    return Roles((*contract.roles.ids, *extra_ids), contract.roles.time)


def _concat_selections(selections: list[RowSelection]) -> IndexSelection | RangeSelection:
    """Concatenate `selections`, as ranges if all of them are ranges."""
    range_selections = [
        selection for selection in selections if isinstance(selection, RangeSelection)
    ]
    if len(range_selections) == len(selections):
        starts, stops = (
            [selection.starts for selection in range_selections],
            [selection.stops for selection in range_selections],
        )
        return RangeSelection(np.concatenate(starts), np.concatenate(stops))
    return IndexSelection(np.concatenate([selection.to_indices() for selection in selections]))


def _encode_dataset_labels(dataset: Dataset, task: PredictionTask) -> TargetValues:
    return task.encode_labels(require_not_none(dataset.label))


def _estimate_development_span(tables: FrozenTables) -> float | None:
    """Return the label span of the development rows of `tables`.

    Test rows are excluded, because they may have no label time.
    """
    return estimate_label_span(tables.development.times) if tables.development.times else None
