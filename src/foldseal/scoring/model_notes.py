"""Notes on individual models, which are summarized if many models have the same note."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from foldseal.results.formatting import format_count, format_list, quote_value
from foldseal.results.result import Audit, Note, Outcome
from foldseal.results.scores import BaseScore, Score
from foldseal.scoring.comparison import ModelEvaluation
from foldseal.scoring.metrics import predict_classes
from foldseal.scoring.predictions import Predictions
from foldseal.scoring.task import PredictionTask, TaskType

_MAX_LISTED_MODELS = 3


@dataclass(frozen=True, kw_only=True)
class ModelNote(Note):
    """A note on the model `name`. Its text is `template` with the quoted name in place of `{}`."""

    name: str
    template: str

    @classmethod
    def from_template(cls, template: str, name: str) -> Self:
        return cls(template.format(quote_value(name)), name=name, template=template)


def summarize_model_notes(audit: Audit) -> Audit:
    """Return `audit` with one note for each frequent template, whose notes become verbose-only."""
    notes_by_template = defaultdict[str, list[ModelNote]](list)
    for note in audit.results.annotations:
        if isinstance(note, ModelNote):
            notes_by_template[note.template].append(note)
    summarized: list[Note] = []
    for template, notes in notes_by_template.items():
        if is_frequent := len(notes) > _MAX_LISTED_MODELS:
            names = format_list((note.name for note in notes), _MAX_LISTED_MODELS)
            summarized.append(Note(template.format(names)))
        summarized += (replace(note, verbose_only=is_frequent) for note in notes)
    return audit.exclude_types(ModelNote).add_results(*summarized)


def describe_predictions(
    name: str, predictions: Predictions, task: PredictionTask
) -> Iterator[Note]:
    """Yield the label-independent notes on `predictions`, which a dry run also reports."""
    if task.task_type is TaskType.REGRESSION:
        return

    def create_note(predicate: str) -> ModelNote:
        return ModelNote.from_template("The predictions of {} " + predicate, name)

    y_pred, is_binary = predictions.to_y_pred(task), task.task_type is TaskType.BINARY
    if predictions.has_raw_scores:
        undefined_metrics = ", ".join(
            metric for metric in task.metrics if metric not in task.raw_score_metrics
        )
        yield create_note(
            "are raw scores, outside 0 to 1. These metrics are undefined for raw scores: "
            f"{undefined_metrics}."
        )
        if is_binary:
            return
    if is_binary and task.metric != "error_rate" and ((y_pred == 0) | (y_pred == 1)).all():
        yield create_note(
            f"are classes, not probabilities. Hard classes usually yield a worse {task.metric}."
        )
    classes = predict_classes(y_pred, predictions.column_codes)
    if len(classes) > 1 and (classes == classes[0]).all():
        threshold = " at the threshold 0.5" if is_binary else ""
        yield create_note(f"assign every row to one class{threshold}.")


def describe_score(score: BaseScore) -> Iterator[Outcome | Note]:
    """Yield the result of `score` for the headline, and the notes on its intervals."""
    yield Outcome(score.summary)
    if isinstance(score, Score):
        yield Note(score.uncertainty_summary)
        yield from _describe_models_below_baseline(score)


def _describe_models_below_baseline(score: Score) -> Iterator[Note]:
    """Yield a note for each model in `score` that is significantly worse than baseline.

    The model's entire confidence interval must be worse than the constant prediction.
    """
    if (baseline := score.baseline_metrics.get(score.metric)) is None:
        return
    for model in score.models:
        if not model.interval:
            continue
        low, high = model.interval
        best_bound = high if score.higher_is_better else low
        if (best_bound < baseline) == score.higher_is_better and not math.isclose(
            best_bound, baseline
        ):
            yield ModelNote.from_template(
                f"For {{}}, the whole confidence interval of {score.metric} is worse than the "
                "baseline. Check that the predictions are not inverted.",
                model.name,
            )


def describe_undefined_folds(model: ModelEvaluation) -> Note | None:
    """Return a note if the primary metric of `model` is undefined on some folds."""
    fold_values = model.estimate.fold_values
    if len(fold_values) == 1 or not (undefined_count := int(np.isnan(fold_values).sum())):
        return None
    fold_summary = f"{undefined_count:,} of {format_count(len(fold_values), 'fold')}"
    suffix = (
        ". Specify another metric with --metric"
        if undefined_count == len(fold_values)
        else ", which are excluded"
    )
    return ModelNote.from_template(
        f"For {{}}, the primary metric is undefined on {fold_summary}{suffix}.", model.name
    )
