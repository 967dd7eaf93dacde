"""The ranking of submissions, with ties, identical predictions and outliers."""

import math
from collections.abc import Iterator, Sequence
from statistics import median

from foldseal.results.evidence import Evidence
from foldseal.results.formatting import format_list
from foldseal.results.result import Annotation
from foldseal.results.scores import GraderNote, ScoreDifference, SubmissionRank
from foldseal.scoring.comparison import (
    ModelEvaluation,
    ModelEvaluator,
    compute_confidence_interval,
    compute_paired_differences,
    find_best_model,
)

_MAX_LISTED_DUPLICATES = 10
_MIN_REMAINING_MODELS = 3
# Without intervals, an outlier is closer to the optimal value by at least this fraction.
_MIN_RELATIVE_GAP = 0.25


def rank_submissions(
    evaluator: ModelEvaluator,
    models: Sequence[ModelEvaluation],
    ranked_models: Sequence[ModelEvaluation],
) -> Iterator[tuple[ModelEvaluation, list[Annotation | Evidence]]]:
    """Yield each of `models` with its rank among `ranked_models` and its notes for the grader."""
    metric = evaluator.metric
    losses = {model: metric.to_loss(model.estimate.value) for model in ranked_models}
    outliers = _find_outliers(evaluator, models)
    difference_by_model = _compare_with_best(evaluator, ranked_models)
    listed_names: set[str] = set()
    for model in models:
        loss = losses.get(model, math.nan)
        rank = None if math.isnan(loss) else 1 + sum(other < loss for other in losses.values())
        difference = difference_by_model.get(model)
        identical_names = [
            other.name
            for other in models
            if other is not model and model.has_same_predictions(other)
        ]
        is_perfect = math.isclose(model.estimate.value, metric.optimal_value, abs_tol=1e-12)
        is_tied, is_outlier = None, model in outliers
        if difference and difference.p_value is not None:
            is_tied = not difference.is_significant
        elif (
            rank == 1
            and not difference
            and compute_confidence_interval(metric, model.estimate, evaluator.variance_estimator)
        ):
            is_tied = True
        # Only a group's first member lists all the others, which keeps the report linear.
        duplicates = (
            identical_names[:_MAX_LISTED_DUPLICATES]
            if model.name in listed_names
            else identical_names
        )
        listed_names.update(duplicates)
        ranking = SubmissionRank(rank, difference, is_tied, is_perfect, duplicates, is_outlier)
        yield model, [ranking, *_iter_grader_notes(is_perfect, is_outlier, identical_names)]


def _compare_with_best(
    evaluator: ModelEvaluator, models: Sequence[ModelEvaluation]
) -> dict[ModelEvaluation, ScoreDifference]:
    """Return the paired difference between each of the other `models` and the best."""
    best_index = find_best_model(evaluator.metric, [model.estimate for model in models])
    if best_index is None:
        return {}
    best = models[best_index]
    others = [model for model in models if model is not best]
    differences = compute_paired_differences(
        [model.estimate for model in others], best.estimate, evaluator.variance_estimator
    )
    return dict(zip(others, differences, strict=True))


def _iter_grader_notes(
    is_perfect: bool, is_outlier: bool, identical_names: Sequence[str]
) -> Iterator[GraderNote]:
    if is_perfect:
        yield GraderNote("The predictions are perfect, which suggests a leaked label.")
    elif is_outlier:
        yield GraderNote("The score is far above the rest of the class, which suggests a leak.")
    if identical_names:
        yield GraderNote(
            f"The predictions are identical to those of {format_list(identical_names)}."
        )


def _find_outliers(
    evaluator: ModelEvaluator, models: Sequence[ModelEvaluation]
) -> list[ModelEvaluation]:
    """Return the top `models` whose scores are outliers, up to a third of `models`.

    The gap between these scores and the remaining scores must exceed both the sampling error and
    the distance from the best remaining score to the median remaining score. Very poor scores
    therefore do not mask an outlier.
    """
    to_loss = evaluator.metric.to_loss
    sorted_models = sorted(
        (model for model in models if not math.isnan(model.estimate.value)),
        key=lambda model: to_loss(model.estimate.value),
    )
    losses = [to_loss(model.estimate.value) for model in sorted_models]
    for count in range(min(len(losses) // 3, len(losses) - _MIN_REMAINING_MODELS), 0, -1):
        gap, spread = losses[count] - losses[count - 1], median(losses[count:]) - losses[count]
        if gap > spread and _is_separated(
            evaluator, sorted_models[count - 1], sorted_models[count]
        ):
            return sorted_models[:count]
    return []


def _is_separated(
    evaluator: ModelEvaluator, better: ModelEvaluation, worse: ModelEvaluation
) -> bool:
    """Return whether the confidence intervals of `better` and `worse` are disjoint.

    If either interval is undefined, return whether the estimates differ by at least
    `_MIN_RELATIVE_GAP` times the distance from `worse` to the metric's optimal value.
    """
    metric = evaluator.metric
    better_interval, worse_interval = (
        compute_confidence_interval(metric, model.estimate, evaluator.variance_estimator)
        for model in (better, worse)
    )
    if better_interval and worse_interval:
        return max(map(metric.to_loss, better_interval)) < min(map(metric.to_loss, worse_interval))
    gap = abs(better.estimate.value - worse.estimate.value)
    return gap >= _MIN_RELATIVE_GAP * abs(metric.optimal_value - worse.estimate.value)
