"""The predictions of `Plan.predict`, in the format that `score` reads."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
lazy import joblib
lazy from sklearn.utils import parallel as sklearn_parallel

from foldseal import progress
from foldseal.columnar import arrow
from foldseal.columnar.arrays import Floats, Ints, is_strictly_increasing
from foldseal.dataset.dataset import Labels, require_not_none
from foldseal.dataset.schema import (
    FOLD_COLUMN,
    PREDICTION_COLUMN,
    Roles,
    find_positive_class,
    normalize_column_name,
)
from foldseal.dataset.selection import IndexSelection, RangeSelection, RowSelection
from foldseal.errors import UsageError
from foldseal.frozen_dataclass import frozen_dataclass, identity_dataclass
from foldseal.model_selection.alignment import decode_class_names, decode_labels
from foldseal.model_selection.early_stopping import hold_out_evaluation_rows
from foldseal.model_selection.estimators import (
    Model,
    ResponseMethod,
    clone_model,
    has_decision_threshold,
    is_classifier,
)
from foldseal.model_selection.fit_data import FitData, FitParams, call_fit_params
from foldseal.model_selection.fit_schedule import FitSchedule, ScheduledFit
from foldseal.model_selection.fitting import FitOptions, ModelOutput, fit_and_predict
from foldseal.model_selection.inner_cv import InnerFoldBuilder, assign_inner_cv
from foldseal.model_selection.targets import read_target
from foldseal.results.formatting import format_list, quote_value
from foldseal.tables.frames.base import FrameAdapter


@frozen_dataclass
class PredictOptions:
    """The validated arguments of `Plan.predict` that apply to every fit."""

    features: Sequence[str]
    n_jobs: int | None
    method: ResponseMethod | None
    allow_fitted: bool
    target: str | None
    fit_params: FitParams | None
    early_stopping: float | None


def predict_scored_rows(
    model: Model, schedule: FitSchedule, options: PredictOptions
) -> FrameAdapter:
    """Fit a clone of `model` for each fit of `schedule`, and return one row per scored row."""
    selector, contract = schedule.selector, schedule.selector.tables.contract
    if not (labels := schedule.dataset.label):
        raise UsageError("plan.predict requires a table that was frozen with label=.")
    _validate_feature_columns(options.features, selector.frame, contract.roles, options.target)
    if options.target is not None:
        labels = read_target(schedule, options.target, is_classifier(model))
    has_classes = labels.kind != "numeric"
    class_names = labels.class_names.to_pylist() if has_classes else []
    positive = (
        find_positive_class(class_names, contract.positive) if len(class_names) == 2 else None
    )
    fit_options = FitOptions(
        _select_methods(model, options.method, len(class_names), contract.metric),
        has_classes,
        None if positive is None else _get_class_array(labels)[positive],
    )
    inputs = _ModelInputs(
        schedule,
        options,
        selector.frame.select_features(options.features),
        _get_class_array(labels)[labels.values] if has_classes else labels.values,
        InnerFoldBuilder(schedule.constraints, replace(schedule.dataset, label=labels)),
    )
    results, score_indices_by_fold = _run_fits(model, inputs, fit_options)
    row_counts = [len(rows) for rows in score_indices_by_fold.values()]
    columns = _build_prediction_columns(results, row_counts, labels, positive)
    if schedule.has_folds:
        fold_ids = arrow.take(
            arrow.make_string_array(score_indices_by_fold),
            np.repeat(np.arange(len(row_counts)), row_counts),
        )
        columns = {FOLD_COLUMN: fold_ids, **columns}
    table = selector.take_key_columns(
        _to_row_selection(np.concatenate(list(score_indices_by_fold.values())))
    )
    return table.append_columns(columns)


@identity_dataclass
class _ModelInputs:
    """The source of the arguments of each call of a model's `fit` and `predict`."""

    schedule: FitSchedule
    options: PredictOptions
    features: FrameAdapter
    # The label or target of each row of the schedule's dataset, as the model receives it.
    y: NDArray[np.generic]
    builder: InnerFoldBuilder

    def prepare_fit(self, model: Model, fit: ScheduledFit) -> tuple[Model, FitData, FitData | None]:
        """Return a clone of `model`, its fit data, and its evaluation set for early stopping."""
        subset, nested_folds = self.schedule.dataset_indices[fit.fit], fit.nested_folds
        if self.options.early_stopping is None:
            fit_rows, evaluation = fit.fit, None
        else:
            holdout = hold_out_evaluation_rows(self.builder, subset, self.options.early_stopping)
            fit_rows, subset = fit.fit[holdout.is_fit], subset[holdout.is_fit]
            nested_folds = nested_folds and holdout.restrict_folds(nested_folds)
            evaluation = self._take_fit_data(fit.fit[holdout.is_evaluation])
        cloned_model = clone_model(model)
        assign_inner_cv(cloned_model, self.builder, subset, nested_folds)
        return cloned_model, self._take_fit_data(fit_rows), evaluation

    def take_features(self, rows: Ints) -> object:
        return self.features.take_rows(_to_row_selection(rows)).eager_frame

    def _take_fit_data(self, rows: Ints) -> FitData:
        subset, keywords = self.schedule.dataset_indices[rows], {}
        if (fit_params := self.options.fit_params) is not None:
            selector = self.schedule.selector
            frame = selector.frame.take_rows(_to_row_selection(rows))
            label = require_not_none(selector.tables.contract.roles.label)
            if not frame.has_column(label):
                labels = require_not_none(self.schedule.dataset.label)
                frame = frame.set_column(
                    label, decode_labels(labels.select_rows(IndexSelection(subset)))
                )
            keywords = call_fit_params(fit_params, frame.eager_frame, self.options.allow_fitted)
        return FitData(self.take_features(rows), self.y[subset], keywords)


def _run_fits(
    model: Model, inputs: _ModelInputs, fit_options: FitOptions
) -> tuple[list[ModelOutput], dict[str, Ints]]:
    """Return the output of each scheduled fit, and its scored frame rows by fold id."""
    # scikit-learn's wrappers of joblib pass its configuration on to the workers.
    parallel = sklearn_parallel if "sklearn" in sys.modules else joblib
    schedule, n_jobs = inputs.schedule, inputs.options.n_jobs
    score_indices_by_fold: dict[str, Ints] = {}

    def iter_jobs() -> Iterator[object]:
        for fit in schedule.iter_fits():
            score_indices_by_fold[fit.id] = fit.score
            yield parallel.delayed(fit_and_predict)(
                *inputs.prepare_fit(model, fit), inputs.take_features(fit.score), fit_options
            )

    results = []
    with progress.start_task(f"Fitting on {schedule.name}", schedule.fit_count) as task:
        for result in parallel.Parallel(n_jobs, return_as="generator")(iter_jobs()):
            results.append(result)
            task.completed += 1
    return results, score_indices_by_fold


def _select_methods(
    model: Model, method: ResponseMethod | None, class_count: int, metric: str | None
) -> tuple[ResponseMethod, ...]:
    """Return the names of the candidate prediction methods of `model`, in priority order.

    `class_count` is 0 for a numeric label.
    """
    if method == "predict_proba" and not class_count:
        raise UsageError("method='predict_proba' requires classes, but the label is numeric.")
    if method == "decision_function" and class_count != 2:
        raise UsageError(
            "method='decision_function' requires a label with two classes, not "
            f"{class_count or 'a numeric label'}."
        )
    if method or not class_count:
        return (method or "predict",)
    # Probabilities ignore the model's decision threshold, and `score` would threshold them at 0.5.
    if metric in (None, "error_rate", "balanced_accuracy") and has_decision_threshold(model):
        if metric is None:
            raise UsageError(
                "The model has a decision threshold, which its probabilities ignore. Pass "
                "method='predict' to score its classes, as for error_rate, or "
                "method='predict_proba' to score its probabilities, as for auc."
            )
        return ("predict",)
    if class_count == 2 and metric in (None, "auc", "average_precision"):
        return ("predict_proba", "decision_function", "predict")
    return ("predict_proba", "predict")


def _to_row_selection(rows: Ints) -> RowSelection:
    """Return `rows` as a range if they are contiguous, which is much faster to copy.

    The sides of a frame that is sorted by time are contiguous.
    """
    is_contiguous = rows[-1] - rows[0] + 1 == len(rows) and is_strictly_increasing(rows)
    return (
        RangeSelection.from_range(rows[0], rows[-1] + 1) if is_contiguous else IndexSelection(rows)
    )


def _validate_feature_columns(
    features: Sequence[str], frame: FrameAdapter, roles: Roles, target: str | None
) -> None:
    """Raise `UsageError` if `features` is invalid, or a key conflicts with an output column."""
    if not features:
        raise UsageError("features must contain at least one column name.")
    normalized_names = {normalize_column_name(str(name)) for name in features}
    label_time = None if roles.label_time == roles.time else roles.label_time
    for role, name in (("label", roles.label), ("label time", label_time), ("target", target)):
        if name and normalize_column_name(name) in normalized_names:
            raise UsageError(
                f"features contains the {role} {quote_value(name)}, which is unknown at prediction "
                "time. Remove it."
            )
    if missing_features := [str(name) for name in features if name not in frame.columns]:
        raise UsageError(
            f"features contains columns that train lacks: {format_list(missing_features)}."
        )
    if len(set(features)) < len(features):
        duplicate = next(name for name in features if features.count(name) > 1)
        raise UsageError(
            f"features contains a duplicate column name: {quote_value(str(duplicate))}."
        )
    if conflicting_keys := [
        key
        for key in roles.key_columns
        if normalize_column_name(key) in (FOLD_COLUMN, PREDICTION_COLUMN)
    ]:
        raise UsageError(
            f"Key column {quote_value(conflicting_keys[0])} has the same name as an output column."
        )


def _get_class_array(labels: Labels) -> NDArray[np.generic]:
    """Return the classes of `labels` as the model receives them: integers or strings."""
    values = decode_class_names(labels)
    return np.array(values.to_pylist(), object if arrow.is_string_type(values.type) else np.int64)


def _build_prediction_columns(
    results: list[ModelOutput], row_counts: list[int], labels: Labels, positive: int | None
) -> dict[str, arrow.Array]:
    """Validate and concatenate the output of each fold into the prediction columns."""
    if len(methods := sorted({result.method for result in results})) > 1:
        raise UsageError(
            f"The folds' models differ in their methods: {format_list(methods)}. Pass method= to "
            "select one that all of them have."
        )
    for result, row_count in zip(results, row_counts, strict=True):
        is_matrix = result.method == "predict_proba"
        expected_shape = (
            (row_count, len(require_not_none(result.classes))) if is_matrix else (row_count,)
        )
        if result.values.shape not in (expected_shape, (*expected_shape, 1)):
            raise UsageError(
                f"The model's {result.method} output has shape {result.values.shape}, expected "
                f"{expected_shape}."
            )
    if methods == ["predict"]:
        return {
            PREDICTION_COLUMN: _to_arrow_array(
                np.concatenate([result.values.ravel() for result in results])
            )
        }
    class_indices = {value: index for index, value in enumerate(_get_class_array(labels).tolist())}
    class_scores = np.concatenate(
        [_align_class_scores(result, class_indices) for result in results]
    )
    if positive is None:
        columns = {
            PREDICTION_COLUMN: arrow.take(decode_class_names(labels), class_scores.argmax(axis=1))
        }
    else:
        columns = {PREDICTION_COLUMN: arrow.from_numpy(class_scores[:, positive])}
    # One column of raw scores could lie within [0, 1] and be read as probabilities. Two columns
    # of opposite signs cannot, unless all their values are 0.
    if class_scores.any() and (positive is None or methods == ["decision_function"]):
        for index, name in enumerate(labels.class_names.to_pylist()):
            columns[f"{PREDICTION_COLUMN}_{name}"] = arrow.from_numpy(class_scores[:, index])
    return columns


def _align_class_scores(result: ModelOutput, class_indices: Mapping[object, int]) -> Floats:
    """Return the scores of `result`, with one column per class in `class_indices`.

    The column of a class that is absent from the fit side is 0.
    """
    classes, values = require_not_none(result.classes).tolist(), result.values
    if not class_indices.keys() >= set(classes):
        raise UsageError(
            "The model's classes_ are not the classes that it was fitted on: "
            f"{format_list(map(str, class_indices))}."
        )
    if result.method == "decision_function":
        if len(classes) != 2:
            raise UsageError("decision_function requires two classes, but a fit side has one.")
        # The score is that of `classes_[1]`.
        values = np.outer(values.astype(np.float64), (-1, 1))
    class_scores = np.zeros((len(values), len(class_indices)))
    class_scores[:, [class_indices[value] for value in classes]] = values
    return class_scores


def _to_arrow_array(values: NDArray[np.generic]) -> arrow.Array:
    """Convert predictions to an Arrow array of floats, integers or strings."""
    if values.dtype.kind in "biuf":
        return arrow.from_numpy(values.astype(np.float64 if values.dtype.kind == "f" else np.int64))
    return arrow.make_string_array(map(str, values))
