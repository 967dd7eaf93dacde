"""Evaluation and comparison of models: metrics, intervals and paired differences."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from foldseal.columnar.arrays import Floats, Ints, subsample_values
from foldseal.frozen_dataclass import identity_dataclass
from foldseal.plans.builder import MAX_REPORTED_FOLDS
from foldseal.results.scores import (
    ALPHA,
    BestModel,
    FoldScore,
    Interval,
    Metrics,
    ModelScore,
    ResamplingUnits,
    Score,
    ScoreDifference,
    UnitType,
)
from foldseal.scoring.metrics import METRICS_BY_METHOD, Metric, MetricInput, TargetValues
from foldseal.scoring.predictions import Predictions
from foldseal.scoring.selection import estimate_effective_model_count, estimate_error_inflation
from foldseal.scoring.standard_errors import (
    MetricEstimate,
    StandardError,
    VarianceEstimator,
    compute_critical_value,
    compute_fold_mean,
    compute_sample_std,
    compute_two_sided_p_value,
)
from foldseal.scoring.task import EvaluationFold, EvaluationSet, PredictionTask

# The relative difference between two models' metrics that rounding alone can cause.
_ROUNDING_TOLERANCE = 1e-9
# An upper bound on exponents, so that `math.exp` does not overflow.
_MAX_EXPONENT = 700


_SAMPLE_SIZE = 1000
# Rounding to six decimals changes a prediction by less than this fraction of the range.
_DUPLICATE_TOLERANCE = 1e-5


def to_finite_or_none(value: float) -> float | None:
    return float(value) if math.isfinite(value) else None


def compute_confidence_interval(
    metric: Metric, estimate: MetricEstimate, resampling: VarianceEstimator, alpha: float = ALPHA
) -> Interval | None:
    """Return the 1 - `alpha` confidence interval of `estimate`, or None if it is undefined.

    The interval is computed on the logit or log scale, since a metric is skewed near its bounds.
    """
    if not (error := resampling.compute_standard_error(estimate.deviations)):
        return None
    value, low, high = estimate.value, metric.lower_bound, metric.upper_bound
    margin = compute_critical_value(alpha, error.degrees_of_freedom) * error.value
    if math.isinf(high):
        factor = math.exp(min(margin / value, _MAX_EXPONENT)) if value else 1
        # A loss has a long upper tail. The log scale allows for it, but raises the lower bound too
        # far, so that bound uses the linear scale.
        return (max(value - margin, 0), value * factor) if math.isfinite(value * factor) else None
    if not low < value < high:
        # The metric is at a bound, so no unit has failed. Use the exact binomial upper limit of the
        # failure rate.
        boundary_margin = (high - low) * (1 - (alpha / 2) ** (1 / (error.degrees_of_freedom + 1)))
        return max(value - boundary_margin, low), min(value + boundary_margin, high)
    lower_distance, upper_distance = value - low, high - value
    factor = math.exp(min(margin * (high - low) / (lower_distance * upper_distance), _MAX_EXPONENT))
    lower, upper = (
        low + (high - low) * lower_distance / (lower_distance + upper_distance * scale)
        for scale in (factor, 1 / factor)
    )
    return min(lower, value), max(upper, value)


def compute_selected_interval(
    metric: Metric,
    selected: MetricEstimate,
    estimates: Sequence[MetricEstimate],
    resampling: VarianceEstimator,
) -> Interval | None:
    """Return the confidence interval of `selected`, allowing for its selection from `estimates`.

    Selecting the best score can only overestimate it. The pessimistic bound therefore holds for all
    of `estimates` simultaneously, and the optimistic bound is not adjusted.
    """
    if not (unadjusted := compute_confidence_interval(metric, selected, resampling)):
        return None
    alpha = ALPHA / estimate_effective_model_count(metric, estimates)
    factor = estimate_error_inflation(metric, selected, estimates, resampling)
    inflated = replace(selected, deviations=selected.deviations * factor)
    if not (adjusted := compute_confidence_interval(metric, inflated, resampling, alpha)):
        return None
    return (adjusted[0], unadjusted[1]) if metric.higher_is_better else (unadjusted[0], adjusted[1])


def compute_paired_differences(
    estimates: Sequence[MetricEstimate], reference: MetricEstimate, resampling: VarianceEstimator
) -> list[ScoreDifference]:
    """Return the paired difference between each of `estimates` and `reference`.

    Holm's correction for multiple comparisons is applied.
    """
    values = [estimate.value - reference.value for estimate in estimates]
    errors = [
        resampling.compute_standard_error(estimate.deviations - reference.deviations)
        for estimate in estimates
    ]
    differences = [ScoreDifference(to_finite_or_none(value), None, None) for value in values]
    tests = sorted(
        (
            _compute_p_value(values[index], error, reference.value, resampling.unit_type),
            index,
            error,
        )
        for index, error in enumerate(errors)
        if error
    )
    adjusted_p_value, comparison_count = 0.0, len(tests)
    for rank, (p_value, index, error) in enumerate(tests):
        # Use the level of Holm's last step, so that an interval excludes 0 exactly if its p-value
        # is significant.
        if adjusted_p_value < ALPHA:
            comparison_count = len(tests) - rank
        adjusted_p_value = min(max(adjusted_p_value, p_value * (len(tests) - rank)), 1.0)
        value = values[index]
        margin = (
            compute_critical_value(ALPHA / comparison_count, error.degrees_of_freedom) * error.value
        )
        bounds = (value - margin, value + margin) if math.isfinite(abs(value) + margin) else None
        differences[index] = ScoreDifference(to_finite_or_none(value), bounds, adjusted_p_value)
    return differences


def find_best_model(metric: Metric, estimates: Sequence[MetricEstimate]) -> int | None:
    """Return the index of the best of `estimates` by `metric`, or None if all are NaN."""
    defined_indices = [
        index for index, estimate in enumerate(estimates) if not math.isnan(estimate.value)
    ]
    return min(
        defined_indices, key=lambda index: metric.to_loss(estimates[index].value), default=None
    )


def apply_one_standard_error_rule(
    metric: Metric,
    estimates: Sequence[MetricEstimate],
    resampling: VarianceEstimator,
    on_folds: bool,
) -> int | None:
    """Return the index of the first of `estimates` within one standard error of the best.

    If the standard error is undefined, return the best model's index if `on_folds` is true, and
    otherwise None.
    """
    if (best_index := find_best_model(metric, estimates)) is None:
        return None
    best = estimates[best_index]
    if len(fold_values := best.fold_values[np.isfinite(best.fold_values)]) > 1:
        standard_error = compute_sample_std(fold_values) / math.sqrt(len(fold_values))
    elif error := resampling.compute_standard_error(best.deviations):
        standard_error = error.value
    else:
        return best_index if on_folds else None
    max_loss = metric.to_loss(best.value) + standard_error
    return next(
        index
        for index, estimate in enumerate(estimates)
        if metric.to_loss(estimate.value) <= max_loss
    )


@identity_dataclass
class ModelEvaluation:
    """One model's results. It omits the full predictions, so that many models use little memory."""

    name: str
    sha256: str
    estimate: MetricEstimate
    # A row for each fold, and a column for each of the task's metrics.
    fold_metrics: Floats
    # Evenly spaced rows of the predictions.
    prediction_sample: TargetValues

    def has_same_predictions(self, other: ModelEvaluation) -> bool:
        """Return whether `other` has the same predictions, allowing for spreadsheet rounding."""
        if self.sha256 == other.sha256:
            return True
        if not math.isclose(self.estimate.value, other.estimate.value, rel_tol=1e-3):
            return False
        sample, other_sample = self.prediction_sample, other.prediction_sample
        # Integers are not affected by rounding, and two samples of them can match by chance.
        if (
            sample.shape != other_sample.shape
            or not (sample % 1).any()
            or not (other_sample % 1).any()
        ):
            return False
        return bool(
            np.abs(sample - other_sample).max()
            < _DUPLICATE_TOLERANCE * min(np.ptp(sample), np.ptp(other_sample))
        )


@identity_dataclass
class ModelEvaluator:
    """An evaluator of predictions against the labels `y_true` of one evaluation set."""

    task: PredictionTask
    evaluation_set: EvaluationSet
    y_true: TargetValues
    labels_committed: bool | None
    # A key of `METRICS_BY_METHOD`.
    method_version: int

    @property
    def metric(self) -> Metric:
        return METRICS_BY_METHOD[self.method_version][self.task.metric]

    @cached_property
    def variance_estimator(self) -> VarianceEstimator:
        return self.evaluation_set.create_variance_estimator()

    def evaluate_model(self, name: str, predictions: Predictions) -> ModelEvaluation:
        """Return the metrics of `predictions` on each fold.

        For raw scores, the metrics that need probabilities or a threshold are NaN.
        """
        fold_metrics = []
        sha256 = predictions.compute_sha256(self.task)
        y_pred = predictions.to_y_pred(self.task)

        def iter_metric_inputs() -> Iterator[MetricInput]:
            # One fold is in memory at a time, and all its metrics share its ranking.
            for fold in self.evaluation_set.folds:
                metric_input = self._build_metric_input(
                    fold, y_pred[fold.rows], predictions.column_codes
                )
                fold_metrics.append(
                    self._compute_metric_values(metric_input, predictions.has_raw_scores)
                )
                yield metric_input

        with np.errstate(over="ignore", invalid="ignore"):
            estimate = self.variance_estimator.estimate_metric(self.metric, iter_metric_inputs())
        sample = subsample_values(y_pred, _SAMPLE_SIZE).copy()
        return ModelEvaluation(name, sha256, estimate, np.array(fold_metrics), sample)

    def build_score(self, models: Sequence[ModelEvaluation]) -> Score:
        """Return the score of `models`, each of which is compared with the first."""
        resampling, estimates = self.variance_estimator, [model.estimate for model in models]
        differences = [None, *compute_paired_differences(estimates[1:], estimates[0], resampling)]
        model_scores = [
            ModelScore(
                model.name,
                self.average_fold_metrics(model.fold_metrics),
                compute_confidence_interval(self.metric, model.estimate, resampling),
                self._build_fold_scores(model.fold_metrics),
                difference,
            )
            for model, difference in zip(models, differences, strict=True)
        ]
        selected_index = apply_one_standard_error_rule(
            self.metric, estimates, resampling, self.evaluation_set.is_cross_validation
        )
        return Score(
            scored_split=self.evaluation_set.split,
            scored_rows=len(self.y_true),
            metrics=model_scores[0].metrics,
            baseline_metrics=self.baseline_metrics,
            metric=self.task.metric,
            higher_is_better=self.metric.higher_is_better,
            resampling=ResamplingUnits(resampling.unit_type, resampling.unit_count),
            models=model_scores,
            one_standard_error=None if selected_index is None else models[selected_index].name,
            test_labels_committed=self.labels_committed,
            best=self._select_best_model(models),
        )

    def _select_best_model(self, models: Sequence[ModelEvaluation]) -> BestModel | None:
        """Return the first of the best `models`, or None if no model's metric is defined."""
        estimates = [model.estimate for model in models]
        if (best_index := find_best_model(self.metric, estimates)) is None:
            return None
        # A record stores the name, so rounding must not break a tie.
        best_value = estimates[best_index].value
        best = next(
            model
            for model in models
            if math.isclose(model.estimate.value, best_value, rel_tol=_ROUNDING_TOLERANCE)
        )
        return BestModel(
            best.name,
            compute_selected_interval(
                self.metric, best.estimate, estimates, self.variance_estimator
            ),
        )

    @property
    def baseline_metrics(self) -> Metrics:
        return self.average_fold_metrics(self._baseline_fold_metrics)

    @cached_property
    def _baseline_fold_metrics(self) -> Floats:
        """The baseline's metrics, with a row for each fold and a column for each metric."""
        fold_metrics = []
        for fold in self.evaluation_set.folds:
            # Class probabilities stay a single row: argmax would copy a rows-by-classes view.
            row_count = 1 if np.ndim(fold.baseline_prediction) else fold.rows.stop - fold.rows.start
            shape = (row_count, *np.shape(fold.baseline_prediction))
            with np.errstate(over="ignore"):
                fold_metrics.append(
                    self._compute_metric_values(
                        self._build_metric_input(
                            fold, np.broadcast_to(fold.baseline_prediction, shape)
                        )
                    )
                )
        return np.array(fold_metrics)

    def _build_metric_input(
        self, fold: EvaluationFold, y_pred: TargetValues, column_codes: Ints | None = None
    ) -> MetricInput:
        times = self.evaluation_set.dataset.times
        time_codes = times.time_codes[fold.rows] if times else None
        return MetricInput(self.y_true[fold.rows], y_pred, time_codes, column_codes)

    def _compute_metric_values(
        self, metric_input: MetricInput, has_raw_scores: bool = False
    ) -> list[float]:
        """Return each task metric's value for `metric_input`, or NaN where it is undefined."""
        metrics = METRICS_BY_METHOD[self.method_version]
        defined_metrics = self.task.raw_score_metrics if has_raw_scores else self.task.metrics
        return [
            metrics[name].formula.compute_value(metric_input)
            if name in defined_metrics
            else math.nan
            for name in self.task.metrics
        ]

    def _to_metrics_dict(self, values: Iterable[float]) -> Metrics:
        return dict(zip(self.task.metrics, map(to_finite_or_none, values), strict=True))

    def average_fold_metrics(self, fold_metrics: Floats) -> Metrics:
        """Return each metric's mean over the rows of `fold_metrics` that define it."""
        return self._to_metrics_dict(map(compute_fold_mean, fold_metrics.T))

    def _build_fold_scores(self, fold_metrics: Floats) -> list[FoldScore]:
        """Return the scores of the first `MAX_REPORTED_FOLDS` folds in `fold_metrics`.

        A held-out split has no fold scores.
        """
        folds = (
            self.evaluation_set.folds[:MAX_REPORTED_FOLDS]
            if self.evaluation_set.is_cross_validation
            else []
        )
        return [
            FoldScore(
                fold.id,
                fold.rows.stop - fold.rows.start,
                self._to_metrics_dict(model_values),
                self._to_metrics_dict(baseline_values),
            )
            for fold, model_values, baseline_values in zip(
                folds, fold_metrics, self._baseline_fold_metrics, strict=False
            )
        ]


def _compute_p_value(
    difference: float, error: StandardError, reference_value: float, unit_type: UnitType
) -> float:
    """Return the two-sided p-value of the paired `difference`."""
    # Two computations of one model can differ in the last bits, even with a constant sign.
    if abs(difference) <= _ROUNDING_TOLERANCE * abs(reference_value):
        return 1.0
    if error.value > _ROUNDING_TOLERANCE * abs(difference):
        return compute_two_sided_p_value(difference / error.value, error.degrees_of_freedom)
    # All units have the same difference, so the t statistic is undefined. Use the sign test.
    return 0.0 if unit_type == "folds" else 0.5**error.degrees_of_freedom
