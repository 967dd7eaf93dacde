"""Metric formulas, each with the leave-one-out values that the jackknife needs.

Ranking metrics sort once, regardless of the number of resampling units. `foldseal.dataset.schema`
defines which metrics apply to which label kind.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Protocol

import numpy as np

from foldseal.columnar.arrays import (
    Floats,
    Ints,
    Mask,
    argsort_stable,
    build_index_table,
    combine_codes,
    compute_auc,
    compute_mean,
    compute_ranks,
    factorize,
    find_run_starts,
)
from foldseal.dataset.dataset import require_not_none
from foldseal.frozen_dataclass import frozen_dataclass, identity_dataclass
from foldseal.scoring.resampling_units import ResamplingUnits

# Numbers or class codes, depending on the task type.
type TargetValues = Floats | Ints


# As in scikit-learn, probabilities are clipped so that the log loss is finite.
_MIN_PROBABILITY = float(np.finfo(np.float64).eps)


def predict_classes(y_pred: TargetValues, column_codes: Ints | None) -> Ints | Mask:
    """Return the most probable class code for each row of `y_pred`.

    A probability of 0.5 is classified as positive.
    """
    if y_pred.ndim == 2:
        columns = y_pred.argmax(axis=1)
        return columns if column_codes is None else column_codes[columns]
    return y_pred >= 0.5 if y_pred.dtype.kind == "f" else y_pred


@identity_dataclass
class PredictionRanking:
    """The rows in ascending order of prediction, grouped into runs of equal predictions."""

    order: Ints
    run_starts: Ints
    # For each run, the number of rows and the number of positive rows.
    run_sizes: Ints
    positive_counts: Ints


@identity_dataclass
class MetricInput:
    """The labels and one model's predictions for one fold.

    `y_true` holds numbers or class codes. With two classes, the positive class has the code 1.

    `y_pred` holds class codes, floats (numbers, or the positive class's probability), or a column
    of probabilities for each class. A single row of such columns applies to all rows.
    """

    y_true: TargetValues
    y_pred: TargetValues
    time_codes: Ints | None = None
    # The sorted class codes of the columns of `y_pred`. None means one column for each class.
    column_codes: Ints | None = None

    @cached_property
    def positive_mask(self) -> Mask:
        is_positive: Mask = self.y_true == 1
        return is_positive

    @cached_property
    def misclassified_mask(self) -> Mask:
        is_misclassified: Mask = predict_classes(self.y_pred, self.column_codes) != self.y_true
        return is_misclassified

    @cached_property
    def ranking(self) -> PredictionRanking:
        order = np.argsort(self.y_pred)
        run_starts = np.flatnonzero(find_run_starts(self.y_pred[order]))
        positive_counts = np.add.reduceat(self.positive_mask[order], run_starts, dtype=np.int64)
        return PredictionRanking(
            order, run_starts, np.diff(run_starts, append=len(order)), positive_counts
        )


@frozen_dataclass
class MeanLoss:
    """A metric that is the mean of a per-row loss."""

    loss_function: Callable[[MetricInput], Floats]

    def compute_value(self, metric_input: MetricInput) -> float:
        return compute_mean(self.loss_function(metric_input))

    def compute_jackknife_values(self, metric_input: MetricInput, units: ResamplingUnits) -> Floats:
        return compute_leave_one_out_means(self.loss_function(metric_input), units)


def compute_leave_one_out_means(values: Floats, units: ResamplingUnits) -> Floats:
    """Return the mean of `values` with each of `units` left out in turn."""
    mean = compute_mean(values)
    remaining_counts = len(values) - units.sum_by_unit()
    return mean - units.sum_by_unit((values - mean) / len(values)) * len(
        values
    ) / mask_nonpositive_counts(remaining_counts)


def compute_squared_errors(metric_input: MetricInput) -> Floats:
    losses: Floats = np.square(metric_input.y_pred - metric_input.y_true)
    return losses


def compute_absolute_errors(metric_input: MetricInput) -> Floats:
    losses: Floats = np.abs(metric_input.y_pred - metric_input.y_true)
    return losses


def compute_brier_losses(metric_input: MetricInput) -> Floats:
    losses: Floats = np.square(metric_input.y_pred - metric_input.positive_mask)
    return losses


def compute_zero_one_losses(metric_input: MetricInput) -> Floats:
    return metric_input.misclassified_mask.astype(np.float64)


def compute_log_losses(metric_input: MetricInput) -> Floats:
    """Return the per-row log loss of `metric_input`, or NaN for class code predictions."""
    y_true, y_pred = metric_input.y_true, metric_input.y_pred
    if y_pred.dtype.kind != "f":
        # Class codes carry no probabilities.
        return np.full(len(y_true), np.nan)
    if y_pred.ndim == 2:
        codes = (
            np.arange(y_pred.shape[1])
            if metric_input.column_codes is None
            else metric_input.column_codes
        )
        columns = np.minimum(np.searchsorted(codes, y_true), len(codes) - 1)
        probabilities = y_pred[np.arange(len(y_pred)), columns]
        has_no_column = codes[columns] != y_true
    else:
        probabilities = np.where(metric_input.positive_mask, y_pred, 1 - y_pred)
        has_no_column = y_true >= 2
    # A class without a column has the probability 0.
    probabilities[has_no_column] = 0
    losses: Floats = -np.log(probabilities.clip(_MIN_PROBABILITY, 1 - _MIN_PROBABILITY))
    return losses


class BalancedAccuracy:
    """The mean recall of the classes that occur."""

    def compute_value(self, metric_input: MetricInput) -> float:
        classes: Ints = metric_input.y_true
        class_sizes, correct_counts = (
            np.bincount(classes),
            np.bincount(classes, ~metric_input.misclassified_mask),
        )
        return float((correct_counts[class_sizes > 0] / class_sizes[class_sizes > 0]).mean())

    def compute_jackknife_values(self, metric_input: MetricInput, units: ResamplingUnits) -> Floats:
        classes, class_count = factorize(metric_input.y_true)
        is_correct = ~metric_input.misclassified_mask
        class_sizes, correct_counts = np.bincount(classes), np.bincount(classes, is_correct)
        recalls = correct_counts / class_sizes
        # Leaving a unit out changes only its own classes, so group the rows by (unit, class) pair.
        pair_codes, pair_count = factorize(
            combine_codes([(units.codes, units.unit_count), (classes, class_count)])[0]
        )
        pair_rows = build_index_table(pair_codes, pair_count)
        pair_classes = classes[pair_rows]
        pair_units = ResamplingUnits(units.unit_type, units.codes[pair_rows], units.unit_count)
        remaining_counts = class_sizes[pair_classes] - np.bincount(pair_codes)
        remaining_recalls = (
            correct_counts[pair_classes] - np.bincount(pair_codes, is_correct)
        ) / np.maximum(remaining_counts, 1)
        recall_sums = recalls.sum() + pair_units.sum_by_unit(
            remaining_recalls - recalls[pair_classes]
        )
        leave_one_out: Floats = recall_sums / mask_nonpositive_counts(
            class_count - pair_units.sum_by_unit(remaining_counts == 0)
        )
        return leave_one_out


def mask_nonpositive_counts(counts: Floats) -> Floats:
    """Return `counts` with NaN for values of 0 or less, so that dividing by them gives NaN."""
    return np.where(counts > 0, counts, np.nan)


class RocAuc:
    """The probability that a positive row ranks above a negative row. A tie counts as 0.5."""

    def compute_value(self, metric_input: MetricInput) -> float:
        return compute_auc(
            metric_input.ranking.positive_counts,
            metric_input.ranking.run_sizes - metric_input.ranking.positive_counts,
        )

    def compute_jackknife_values(self, metric_input: MetricInput, units: ResamplingUnits) -> Floats:
        ranking = metric_input.ranking
        positive_counts, negative_counts = (
            ranking.positive_counts,
            ranking.run_sizes - ranking.positive_counts,
        )
        is_positive = metric_input.positive_mask[ranking.order]
        ranked_units = ResamplingUnits(
            units.unit_type, units.codes[ranking.order], units.unit_count
        )
        negatives_below = np.cumsum(negative_counts) - negative_counts / 2
        positives_above = positive_counts.sum() - np.cumsum(positive_counts) + positive_counts / 2
        run_codes = np.repeat(np.arange(len(positive_counts), dtype=np.uint32), ranking.run_sizes)
        # A pair within one unit is counted by both of its rows, but is removed only once.
        removed_concordant = ranked_units.sum_by_unit(
            np.where(is_positive, negatives_below[run_codes], positives_above[run_codes])
        )
        removed_concordant -= _count_within_unit_pairs(ranked_units, run_codes, is_positive)
        unit_positive_counts = ranked_units.sum_by_unit(is_positive)
        remaining_pair_counts = (positive_counts.sum() - unit_positive_counts) * (
            negative_counts.sum() - ranked_units.sum_by_unit() + unit_positive_counts
        )
        leave_one_out: Floats = (
            (positive_counts * negatives_below).sum() - removed_concordant
        ) / mask_nonpositive_counts(remaining_pair_counts)
        return leave_one_out


class AveragePrecision:
    """The mean, over positive rows, of the precision among the rows ranked at least as high."""

    def compute_value(self, metric_input: MetricInput) -> float:
        positive_counts, run_sizes = (
            metric_input.ranking.positive_counts[::-1],
            metric_input.ranking.run_sizes[::-1],
        )
        return float(
            (positive_counts * (np.cumsum(positive_counts) / np.cumsum(run_sizes))).sum()
            / max(positive_counts.sum(), 1)
        )

    def compute_jackknife_values(self, metric_input: MetricInput, units: ResamplingUnits) -> Floats:
        """Return the jackknife value of the metric for each of `units`.

        The values are exact for single-row units. Otherwise they are approximated by summing the
        leave-one-out effects of each unit's rows.
        """
        ranking = metric_input.ranking
        positive_counts = ranking.positive_counts
        true_positives, predicted_positives = (
            np.cumsum(positive_counts[::-1])[::-1],
            np.cumsum(ranking.run_sizes[::-1])[::-1],
        )
        precision, remaining_predicted = (
            true_positives / predicted_positives,
            np.maximum(predicted_positives - 1, 1),
        )
        # A row counts in the precision of its own run, and of all lower ones.
        reduced_precision = (true_positives - 1) / remaining_predicted
        positive_effects = (
            np.cumsum(positive_counts * (reduced_precision - precision)) - reduced_precision
        )
        negative_effects = np.cumsum(
            positive_counts * (true_positives / remaining_predicted - precision)
        )
        is_positive = metric_input.positive_mask[ranking.order]
        effects = np.where(
            is_positive,
            np.repeat(positive_effects, ranking.run_sizes),
            np.repeat(negative_effects, ranking.run_sizes),
        )
        ranked_units = ResamplingUnits(
            units.unit_type, units.codes[ranking.order], units.unit_count
        )
        precision_sums = (positive_counts * precision).sum() + ranked_units.sum_by_unit(effects)
        leave_one_out: Floats = precision_sums / mask_nonpositive_counts(
            positive_counts.sum() - ranked_units.sum_by_unit(is_positive)
        )
        return leave_one_out


@frozen_dataclass
class RankIc:
    """The mean of each time's Spearman correlation, over the times at which the labels vary.

    A time with constant predictions counts as 0, or is excluded with `skips_constant_predictions`.
    """

    skips_constant_predictions: bool = False

    def compute_value(self, metric_input: MetricInput) -> float:
        _, correlations = _compute_rank_correlations(metric_input, self.skips_constant_predictions)
        return float(correlations.mean()) if len(correlations) else math.nan

    def compute_jackknife_values(self, metric_input: MetricInput, units: ResamplingUnits) -> Floats:
        time_codes, correlations = _compute_rank_correlations(
            metric_input, self.skips_constant_predictions
        )
        unit_code_by_time = np.zeros(
            int(require_not_none(metric_input.time_codes).max()) + 1, np.intp
        )
        unit_code_by_time[metric_input.time_codes] = units.codes
        return compute_leave_one_out_means(
            correlations,
            ResamplingUnits(units.unit_type, unit_code_by_time[time_codes], units.unit_count),
        )


class MetricFormula(Protocol):
    """The computation of a metric. A value that the rows do not define is NaN."""

    def compute_value(self, metric_input: MetricInput) -> float:
        """Return the metric over all rows of `metric_input`."""

    def compute_jackknife_values(self, metric_input: MetricInput, units: ResamplingUnits) -> Floats:
        """Return the metric with each of `units` left out in turn."""


@frozen_dataclass
class Metric:
    """A metric's formula, direction and bounds."""

    formula: MetricFormula
    higher_is_better: bool
    lower_bound: float = 0
    upper_bound: float = 1

    @property
    def optimal_value(self) -> float:
        return self.upper_bound if self.higher_is_better else self.lower_bound

    def to_loss(self, value: float) -> float:
        """Return `value` with its sign chosen so that lower is better."""
        return -value if self.higher_is_better else value


METRICS = {
    "auc": Metric(RocAuc(), True),
    "log_loss": Metric(MeanLoss(compute_log_losses), False, upper_bound=math.inf),
    "brier_score": Metric(MeanLoss(compute_brier_losses), False),
    "average_precision": Metric(AveragePrecision(), True),
    "error_rate": Metric(MeanLoss(compute_zero_one_losses), False),
    "balanced_accuracy": Metric(BalancedAccuracy(), True),
    "mean_squared_error": Metric(MeanLoss(compute_squared_errors), False, upper_bound=math.inf),
    "mean_absolute_error": Metric(MeanLoss(compute_absolute_errors), False, upper_bound=math.inf),
    "rank_ic": Metric(RankIc(), True, lower_bound=-1),
}

# A record stores the number of its method, and is rescored by it. Any change to a formula, to the
# resampling units, to intervals or to p-values needs a new method.
METRICS_BY_METHOD = {
    1: METRICS
    | {"rank_ic": replace(METRICS["rank_ic"], formula=RankIc(skips_constant_predictions=True))},
    2: METRICS,
}


def select_method_version(metric_names: Sequence[str]) -> int:
    """Return the earliest method version with the current definitions of `metric_names`.

    Using the earliest version lets older releases rescore the record.
    """
    return min(
        method
        for method, metrics in METRICS_BY_METHOD.items()
        if all(metrics[name] is METRICS[name] for name in metric_names)
    )


def _count_within_unit_pairs(
    ranked_units: ResamplingUnits, run_codes: Ints, is_positive: Ints
) -> Floats:
    """Return the number of concordant row pairs within each unit of `ranked_units`.

    A tied pair counts as 0.5.
    """
    order = argsort_stable(ranked_units.codes)
    codes = ranked_units.codes[order]
    run_starts = np.flatnonzero(find_run_starts(codes) | find_run_starts(run_codes[order]))
    positive_counts = np.add.reduceat(is_positive[order], run_starts, dtype=np.int64)
    negative_counts = np.diff(run_starts, append=len(order)) - positive_counts
    run_units = ResamplingUnits(ranked_units.unit_type, codes[run_starts], ranked_units.unit_count)
    unit_negative_counts = run_units.sum_by_unit(negative_counts)
    negative_offsets = np.cumsum(unit_negative_counts) - unit_negative_counts
    return run_units.sum_by_unit(
        positive_counts
        * (np.cumsum(negative_counts) - negative_counts / 2 - negative_offsets[run_units.codes])
    )


def _compute_rank_correlations(
    metric_input: MetricInput, skips_constant_predictions: bool
) -> tuple[Ints, Floats]:
    """Return the included time codes of `metric_input`, and their Spearman correlations.

    Times with constant labels are excluded. If `skips_constant_predictions` is true, times with
    constant predictions are also excluded.
    """
    time_codes = require_not_none(metric_input.time_codes)
    label_ranks, prediction_ranks = (
        _compute_centred_ranks(metric_input.y_true, time_codes),
        _compute_centred_ranks(metric_input.y_pred, time_codes),
    )
    label_squares = np.bincount(time_codes, label_ranks * label_ranks)
    square_products = label_squares * np.bincount(time_codes, prediction_ranks * prediction_ranks)
    included_times = np.flatnonzero(
        square_products if skips_constant_predictions else label_squares
    )
    # A constant prediction has a covariance of exactly 0, so any positive divisor is valid.
    divisors = np.sqrt(np.where(square_products > 0, square_products, 1))
    return included_times, (np.bincount(time_codes, label_ranks * prediction_ranks) / divisors)[
        included_times
    ]


def _compute_centred_ranks(values: Floats, time_codes: Ints) -> Floats:
    """Return the mean-centred ranks of `values` within each group of equal `time_codes`."""
    row_counts = np.bincount(time_codes)
    mean_ranks: Floats = np.cumsum(row_counts) - (row_counts + 1) / 2
    return compute_ranks(values, time_codes) - mean_ranks.take(time_codes)
