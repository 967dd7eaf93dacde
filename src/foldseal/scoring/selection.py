"""The two corrections for the selection of the best model: of the level, and of its error.

Bonferroni's correction counts every model, although tuned variants of one model succeed and fail
on the same units. The count here makes that correction equal to the single-step max-t procedure.
"""

import math
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from foldseal.columnar.arrays import Floats
from foldseal.results.scores import ALPHA
from foldseal.scoring.metrics import Metric
from foldseal.scoring.standard_errors import MetricEstimate, VarianceEstimator

# A record stores the interval that results from these four values, so a change needs a new method.
_SEED = 0
_DRAW_COUNT = 16_000
# More units are summed in this many random buckets, which preserves the correlations of models.
_MAX_DIMENSIONS = 64
# A quantile, unlike a mean, ignores the few models whose predictions diverge.
_ERROR_QUANTILE = 0.75
_BLOCK_ELEMENTS = 1 << 20


def estimate_effective_model_count(metric: Metric, estimates: Sequence[MetricEstimate]) -> float:
    """Return the Bonferroni factor for `estimates`, from 1 to their number.

    It is 1 for models with proportional deviations, and near their number for independent ones.
    The result does not depend on the order of `estimates`.
    """
    if len(estimates) == 1:
        return 1
    unit_count = len(estimates[0].deviations)
    dimension_count = min(unit_count, _MAX_DIMENSIONS)
    buckets = np.random.RandomState(_SEED).permutation(unit_count) % dimension_count
    directions, perfect_count = [], 0
    for estimate in estimates:
        direction = np.bincount(buckets, _center_deviations(estimate.deviations))
        if estimate.value == metric.optimal_value:
            # A perfect score has no deviations to correlate, but it can be due to chance.
            perfect_count += 1
        elif norm := np.linalg.norm(direction):
            directions.append(direction / norm)
    # A model whose score does not vary, such as a constant's AUC, cannot be overestimated.
    count = _simulate_model_count(np.array(directions)) if directions else 0
    return max(count + perfect_count, 1)


def estimate_error_inflation(
    metric: Metric,
    selected: MetricEstimate,
    estimates: Sequence[MetricEstimate],
    resampling: VarianceEstimator,
) -> float:
    """Return the factor that raises the error of `selected` to the upper quartile of `estimates`.

    If losses are skewed, the best model is one that avoided the rare large loss by chance, so its
    standard error is too small as well. The factor is at least 1.
    """

    def compute_relative_error(estimate: MetricEstimate) -> float | None:
        """Return the standard error on the log or logit scale, which intervals use."""
        error = resampling.compute_standard_error(estimate.deviations)
        if not error or not metric.lower_bound < estimate.value < metric.upper_bound:
            return None
        upper_distance = (
            1 if math.isinf(metric.upper_bound) else metric.upper_bound - estimate.value
        )
        return error.value / (estimate.value - metric.lower_bound) / upper_distance

    if not (selected_error := compute_relative_error(selected)):
        return 1
    errors = [error for error in map(compute_relative_error, estimates) if error is not None]
    return max(float(np.quantile(errors, _ERROR_QUANTILE, method="lower")) / selected_error, 1)


def _center_deviations(deviations: Floats) -> Floats:
    """Return `deviations` centred and scaled to avoid overflow, with 0 for undefined units."""
    centered = np.zeros(len(deviations))
    is_defined = np.isfinite(deviations)
    if scale := np.abs(deviations[is_defined]).max(initial=0):
        scaled = deviations[is_defined] / scale
        centered[is_defined] = scaled - scaled.mean()
    return centered


def _simulate_model_count(directions: Floats) -> float:
    """Return P(any model's t statistic exceeds the max-t quantile) / P(one model's does).

    `directions` has a unit vector of deviations for each model. Under a random rotation of the
    units, a model's t statistic is an increasing function of its cosine with a random unit vector.
    """
    draws = _draw_unit_vectors(directions.shape[1])
    blocks = np.array_split(draws, 1 + len(draws) * len(directions) // _BLOCK_ELEMENTS)
    maxima = np.concatenate([(directions @ block.T).max(axis=0) for block in blocks])
    quantile = np.quantile(maxima, 1 - ALPHA / 2)
    tail_draws = draws[maxima > quantile]
    mean_exceedance_count = np.count_nonzero(directions @ tail_draws.T > quantile) / len(tail_draws)
    return float(len(directions) / mean_exceedance_count)


@lru_cache(maxsize=1)
def _draw_unit_vectors(dimension_count: int) -> Floats:
    """Return seeded rows that are uniformly distributed on the unit sphere."""
    draws = np.random.RandomState(_SEED).standard_normal((_DRAW_COUNT, dimension_count))
    unit_vectors: Floats = draws / np.linalg.norm(draws, axis=1, keepdims=True)
    return unit_vectors
