"""Standard errors of metrics, and the t distribution that turns them into intervals.

A held-out split counts as a single fold. The t distribution is implemented here because importing
SciPy would take longer than a whole run of `score`.
"""

import math
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import count
from statistics import NormalDist
from typing import Protocol

import numpy as np

from foldseal.columnar.arrays import Floats, Ints, compute_mean
from foldseal.frozen_dataclass import frozen_dataclass, identity_dataclass
from foldseal.results.scores import MIN_RESAMPLING_UNITS, UnitType
from foldseal.scoring.metrics import Metric, MetricInput, mask_nonpositive_counts
from foldseal.scoring.resampling_units import (
    ResamplingUnits,
    build_group_units,
    build_row_units,
    build_time_block_units,
)


@identity_dataclass
class MetricEstimate:
    """One model's mean metric over the folds where it is defined, or NaN if none exist."""

    value: float
    fold_values: Floats
    # One value for each unit or fold, paired across models. Their dispersion gives the standard
    # error.
    deviations: Floats


class VarianceEstimator(Protocol):
    """A method of estimating a metric and its standard error."""

    @property
    def unit_type(self) -> UnitType: ...

    @property
    def unit_count(self) -> int: ...

    def estimate_metric(self, metric: Metric, folds: Iterable[MetricInput]) -> MetricEstimate:
        """Return the mean of `metric` over `folds`, with its deviations."""

    def compute_standard_error(self, deviations: Floats) -> StandardError | None:
        """Return the standard error from `deviations`, or None if the data do not define one."""


@frozen_dataclass
class StandardError:
    """A standard error, with the degrees of freedom of its t distribution."""

    value: float
    degrees_of_freedom: int


@identity_dataclass
class JackknifeEstimator:
    """The leave-one-unit-out estimator. For a mean over equal units, it equals the t-test."""

    units: ResamplingUnits
    fold_slices: Sequence[slice]

    @property
    def unit_type(self) -> UnitType:
        return self.units.unit_type

    @property
    def unit_count(self) -> int:
        return self.units.unit_count

    def estimate_metric(self, metric: Metric, folds: Iterable[MetricInput]) -> MetricEstimate:
        fold_values = np.empty(len(self.fold_slices))
        # A unit influences the mean through each fold's metric, and through its weight in that
        # fold.
        weights, influences = np.zeros(self.unit_count), np.zeros(self.unit_count)
        for fold_index, (metric_input, rows) in enumerate(
            zip(folds, self.fold_slices, strict=True)
        ):
            value = fold_values[fold_index] = metric.formula.compute_value(metric_input)
            if not math.isfinite(value):
                continue
            units = self.units.slice_rows(rows)
            leave_one_out = metric.formula.compute_jackknife_values(metric_input, units)
            if (is_required := np.isnan(leave_one_out)).any():
                # The fold's metric is undefined without these units, so they get all its weight.
                fold_weights = is_required / is_required.sum()
            else:
                fold_weights = units.sum_by_unit() / len(units.codes)
                influences += (1 - fold_weights) * (value - leave_one_out)
            weights += fold_weights
            influences += fold_weights * value
        mean, defined_fold_count = (
            compute_fold_mean(fold_values),
            np.count_nonzero(np.isfinite(fold_values)),
        )
        if np.count_nonzero(weights) < MIN_RESAMPLING_UNITS:
            return MetricEstimate(mean, fold_values, np.full(self.unit_count, np.nan))
        return MetricEstimate(
            mean,
            fold_values,
            (influences - weights * mean) / mask_nonpositive_counts(defined_fold_count - weights),
        )

    def compute_standard_error(self, deviations: Floats) -> StandardError | None:
        if not np.isfinite(deviations).all():
            return None
        degrees_of_freedom = self.unit_count - 1
        return StandardError(
            compute_sample_std(deviations) * degrees_of_freedom / math.sqrt(self.unit_count),
            degrees_of_freedom,
        )


@frozen_dataclass
class NadeauBengioCorrection:
    """Nadeau and Bengio's corrected variance for untimed folds.

    Such folds share fit rows, so the variance of their scores underestimates the error.
    """

    unit_count: int
    score_to_fit_ratio: float
    unit_type: UnitType = "folds"

    def estimate_metric(self, metric: Metric, folds: Iterable[MetricInput]) -> MetricEstimate:
        fold_values = np.array(
            [metric.formula.compute_value(metric_input) for metric_input in folds]
        )
        return MetricEstimate(compute_fold_mean(fold_values), fold_values, fold_values)

    def compute_standard_error(self, deviations: Floats) -> StandardError | None:
        if len(finite_values := deviations[np.isfinite(deviations)]) < MIN_RESAMPLING_UNITS:
            return None
        factor = math.sqrt(1 / len(finite_values) + self.score_to_fit_ratio)
        return StandardError(compute_sample_std(finite_values) * factor, len(finite_values) - 1)


@identity_dataclass
class TimeStructure:
    """Each scored row's index into `axis`, and the label span in the unit of `axis`."""

    time_codes: Ints
    axis: Ints
    label_span: float
    # For a pooled score, the number of distinct times in each test set.
    generation_sizes: Sequence[int] = ()


def create_variance_estimator(
    fold_slices: Sequence[slice],
    fit_row_count: int,
    time_structure: TimeStructure | None,
    groups: Ints | None,
) -> VarianceEstimator:
    """Return the estimator for the data: by time block, fold, group or row, in that priority.

    `fold_slices` partition the concatenated scored rows. `fit_row_count` is the sum over all folds.
    """
    if time_structure:
        return JackknifeEstimator(
            build_time_block_units(
                time_structure.time_codes,
                time_structure.axis,
                time_structure.label_span,
                time_structure.generation_sizes,
            ),
            fold_slices,
        )
    if len(fold_slices) > 1:
        return NadeauBengioCorrection(len(fold_slices), fold_slices[-1].stop / fit_row_count)
    if groups is not None:
        return JackknifeEstimator(build_group_units(groups), fold_slices)
    return JackknifeEstimator(build_row_units(fold_slices[-1].stop), fold_slices)


def compute_fold_mean(fold_values: Floats) -> float:
    """Return the mean of the `fold_values` that are not NaN, or NaN if there are none."""
    defined_values = fold_values[~np.isnan(fold_values)]
    return compute_mean(defined_values) if len(defined_values) else math.nan


def compute_sample_std(values: Floats) -> float:
    """Return the sample standard deviation, scaling `values` so that no square overflows."""
    scale = float(np.abs(values).max())
    return float((values / scale).std(ddof=1)) * scale if scale else 0.0


def compute_two_sided_p_value(t: float, degrees_of_freedom: int) -> float:
    """Return the two-sided p-value of the statistic `t`.

    This is the regularised incomplete beta function at df / (df + t²).
    """
    if (t_squared := t * t) == 0:
        return 1.0
    if math.isinf(t_squared):
        return 0.0
    a, b = degrees_of_freedom / 2, 0.5
    x, complement = (
        degrees_of_freedom / (degrees_of_freedom + t_squared),
        t_squared / (degrees_of_freedom + t_squared),
    )
    prefactor = math.sqrt(complement) * math.exp(
        -a * math.log1p(t_squared / degrees_of_freedom) - _compute_log_beta(degrees_of_freedom)
    )
    # The continued fraction converges quickly below the mean. Above it, use the symmetry relation.
    if x < (a + 1) / (a + b + 2):
        return prefactor * _evaluate_continued_fraction(a, b, x) / a
    return 1 - prefactor * _evaluate_continued_fraction(b, a, complement) / b


@lru_cache(maxsize=256)
def compute_critical_value(alpha: float, degrees_of_freedom: int) -> float:
    """Return the t statistic whose two-sided p-value is `alpha`.

    The tail probability is a convex function of t, so Newton's method converges from below.
    """
    t = -NormalDist().inv_cdf(alpha / 2)
    while True:
        log_density = -(degrees_of_freedom + 1) / 2 * math.log1p(
            t * t / degrees_of_freedom
        ) - _compute_log_beta(degrees_of_freedom)
        density = math.exp(log_density) / math.sqrt(degrees_of_freedom)
        step = (compute_two_sided_p_value(t, degrees_of_freedom) - alpha) / (2 * density)
        t += step
        if step < 1e-10 * t:
            return t


def _compute_log_beta(degrees_of_freedom: int) -> float:
    """Return the logarithm of the beta function B(`degrees_of_freedom` / 2, 1 / 2)."""
    return (
        math.lgamma(degrees_of_freedom / 2)
        + math.lgamma(0.5)
        - math.lgamma((degrees_of_freedom + 1) / 2)
    )


def _evaluate_continued_fraction(a: float, b: float, x: float) -> float:
    """Evaluate formula 8.17.22 of NIST's DLMF by Lentz's method."""
    value, numerator_ratio, denominator_ratio = 1.0, 1.0, 0.0
    for step in count(1):
        m = step // 2
        term = x / ((a + step - 1) * (a + step))
        term *= -(a + m) * (a + b + m) if step % 2 else m * (b - m)
        numerator_ratio, denominator_ratio = (
            1 + term / numerator_ratio,
            1 / (1 + term * denominator_ratio),
        )
        value *= numerator_ratio * denominator_ratio
        if abs(numerator_ratio * denominator_ratio - 1) < 1e-14:
            break
    return 1 / value
