"""The pipeline of `score --pool`, which scores the test sets of a chain together.

Every input must be one that a record already covers, so a pooled score reveals nothing new about a
test set, and nothing is stored.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import numpy as np

from foldseal.artifacts import layout
from foldseal.artifacts.chain import Chain, Generation, read_chain
from foldseal.artifacts.directory import ArtifactDirectory
from foldseal.artifacts.record import read_record
from foldseal.dataset.dataset import Dataset, TimeColumns, require_not_none
from foldseal.errors import UsageError
from foldseal.files import PathLike
from foldseal.frozen_dataclass import frozen_dataclass
from foldseal.results.evidence import Evidence, Timeline
from foldseal.results.formatting import format_count, format_list, quote_value
from foldseal.results.result import Assertion, Audit, Limitation, Note, Outcome
from foldseal.results.scores import FoldScore, Metrics, Score
from foldseal.rules.runner import ResultCollector
from foldseal.scoring.comparison import ModelEvaluator
from foldseal.scoring.metrics import METRICS_BY_METHOD, select_method_version
from foldseal.scoring.model_notes import describe_predictions, describe_score, summarize_model_notes
from foldseal.scoring.pipeline import audit_scored_directory, validate_options
from foldseal.scoring.pooled_inputs import (
    PooledModel,
    ScoredGeneration,
    assemble_models,
    read_prediction_parts,
    verify_recorded_metrics,
)
from foldseal.scoring.pooled_labels import LabelSources, read_pooled_labels
from foldseal.scoring.prediction_reader import PredictionReader
from foldseal.scoring.predictions import concat_predictions
from foldseal.scoring.scorer import ScoreOptions, create_task
from foldseal.scoring.task import EvaluationSet, PredictionTask, build_split_evaluation_set
from foldseal.tables.io.table_types import TableLike
from foldseal.verifying.options import VerifyOptions
from foldseal.verifying.pending_score import find_scored_descendants
from foldseal.verifying.tables import FrozenTables


@frozen_dataclass
class PooledGeneration(Evidence):
    """One generation whose test set is in a pooled score."""

    path: str
    contract_sha256: str
    rows: int


@frozen_dataclass
class PoolEvidence(Evidence):
    """The generations of a pooled score, oldest first."""

    pooled: list[PooledGeneration]


def score_chain(
    directory: PathLike,
    verify_options: VerifyOptions,
    options: ScoreOptions,
    tables: Sequence[tuple[str, TableLike]],
    label_tables: Sequence[TableLike],
) -> Audit:
    """Audit `directory` and its scored ancestors, then score their test sets together.

    `tables` holds each prediction table with its name for findings.
    """
    audit, frozen_tables, _ = audit_scored_directory(directory, verify_options, options)
    if frozen_tables is None:
        return audit
    if not frozen_tables.contract.roles.time:
        raise UsageError("--pool has no effect, since a split without times cannot be extended.")
    chain = read_chain(ArtifactDirectory(Path(directory)))
    *ancestors, newest = scored = _select_generations(chain)
    label_sources = LabelSources.from_arguments(label_tables)
    label_sources.validate_count(scored, len(chain.generations))
    collector = ResultCollector(audit.exclude_types(Timeline).results)
    if later_paths := [item.display_path for item in find_scored_descendants(newest)]:
        # Ending the pool at a good month would inflate the score.
        omitted = format_count(len(later_paths), "later scored test set")
        collector.add_results(
            Limitation(f"the pool omits {omitted}, such as that of '{later_paths[0]}'")
        )
    generations = [_load_generation(newest, frozen_tables, options, None)]
    for ancestor in reversed(ancestors):
        # Only the test keys of each generation stay in memory.
        del frozen_tables
        # The pins are those of `directory`, whose contract pins its ancestors.
        ancestor_audit, frozen_tables, _ = audit_scored_directory(
            ancestor.directory.path, VerifyOptions(), options
        )
        if frozen_tables is None:
            return replace(ancestor_audit, path=ancestor.display_path)
        collector.merge_collectors(ancestor_audit.exclude_types(Evidence, Assertion, Note).results)
        generations.insert(
            0, _load_generation(ancestor, frozen_tables, options, generations[-1].task)
        )
    del frozen_tables
    has_user_labels = any(item.reader.contract.test_labels_hmac is None for item in generations)
    inputs = [table for _, table in tables] + (label_sources.tables if has_user_labels else [])
    validate_options(options, verify_options.flags, generations[-1].reader.contract, inputs, None)
    evaluators = read_pooled_labels(collector, generations, label_sources)
    parts = read_prediction_parts(collector, generations, tables)
    if collector.ok:
        models = assemble_models(collector, generations, parts)
        fold_scores = verify_recorded_metrics(collector, generations, evaluators, models)
        if collector.ok:
            _add_pooled_score(collector, generations, evaluators, models, fold_scores)
    return summarize_model_notes(Audit(audit.path, collector.to_results()))


def _select_generations(chain: Chain) -> list[Generation]:
    """Return the last generation of `chain`, and those that were scored before their extension.

    Their test sets are disjoint, and contain those of the other generations.
    """
    last = chain.generations[-1]
    if chain.gap:
        raise UsageError(f"--pool needs every generation of {last.display_path}, but {chain.gap}.")
    if chain.changed_records:
        paths = format_list(generation.display_path for generation in chain.changed_records)
        raise UsageError(
            "--pool needs the record that each generation had when it was extended. Restore "
            f"{layout.EVALUATION} in {paths}."
        )
    if not last.is_scored:
        raise UsageError(
            f"The test set of {last.display_path} is not scored, and --pool takes only recorded "
            "predictions. Score it without --pool first, or pool an earlier generation."
        )
    ancestors = [
        parent
        for parent, child in pairwise(chain.generations)
        if require_not_none(child.parent).evaluation_sha256
    ]
    return [*ancestors, last]


def _load_generation(
    generation: Generation,
    tables: FrozenTables,
    options: ScoreOptions,
    pooled_task: PredictionTask | None,
) -> ScoredGeneration:
    """Return the record and test set of `generation`. The newest one defines `pooled_task`."""
    record = read_record(generation.directory, generation.contract_sha256)
    if record.method not in METRICS_BY_METHOD:
        raise UsageError(
            f"The record of {generation.display_path} has the unknown method {record.method}. "
            "Upgrade Foldseal to the release that wrote it."
        )
    metric = pooled_task.metric if pooled_task else options.metric
    if isinstance(record.score, Score):
        if metric not in (None, record.score.metric):
            raise UsageError(
                f"The test set of {generation.display_path} was scored with the metric "
                f"{record.score.metric}, so it cannot be pooled with the metric {metric}."
            )
        metric = record.score.metric
    task = create_task(tables, replace(options, metric=metric))
    pooled_task = pooled_task or task
    _validate_classes(generation, task, pooled_task)
    evaluation_set = build_split_evaluation_set(tables, options.split, pooled_task)
    reader = PredictionReader(tables.contract, task, evaluation_set, options.read_options)
    return ScoredGeneration(generation, record, reader, pooled_task)


def _validate_classes(
    generation: Generation, task: PredictionTask, pooled_task: PredictionTask
) -> None:
    """Raise `UsageError` if predictions for `task` cannot be expressed in `pooled_task`."""
    if task.task_type is not pooled_task.task_type or set(task.classes) - set(pooled_task.classes):
        raise UsageError(
            f"The predictions of {quote_value(generation.display_path)}, for the classes "
            f"{format_list(task.classes)}, cannot be pooled with those for the classes "
            f"{format_list(pooled_task.classes)}."
        )


def _add_pooled_score(
    collector: ResultCollector,
    generations: Sequence[ScoredGeneration],
    evaluators: Sequence[ModelEvaluator],
    models: Sequence[PooledModel],
    fold_scores: Sequence[list[FoldScore]],
) -> None:
    """Add the score of `models` on all test rows. `fold_scores` has a list for each model."""
    task = generations[-1].task
    evaluator = ModelEvaluator(
        task,
        _concat_evaluation_sets([item.evaluation_set for item in evaluators]),
        np.concatenate([item.y_true for item in evaluators]),
        all(item.labels_committed for item in evaluators),
        select_method_version(task.metrics),
    )
    evaluations = []
    for model in models:
        predictions = concat_predictions([part.predictions for part in model.parts], task)
        collector.add_results(*describe_predictions(model.name, predictions, task))
        evaluations.append(evaluator.evaluate_model(model.name, predictions))
    score = evaluator.build_score(evaluations)
    score = replace(
        score,
        baseline_metrics=_average_baseline_metrics(fold_scores[0]),
        models=[
            replace(model, folds=folds)
            for model, folds in zip(score.models, fold_scores, strict=True)
        ],
    )
    pooled = [
        PooledGeneration(item.path, item.generation.contract_sha256, fold.rows)
        for item, fold in zip(generations, fold_scores[0], strict=True)
    ]
    collector.add_results(
        score,
        PoolEvidence(pooled),
        *describe_score(score),
        Outcome(f"pooled over {format_count(len(generations), 'test set')}"),
    )


def _concat_evaluation_sets(parts: Sequence[EvaluationSet]) -> EvaluationSet:
    """Return the times of `parts` as one test set, whose blocks of time may span generations."""
    part_times = [require_not_none(part.dataset.times) for part in parts]
    axis, time_codes = np.unique(
        np.concatenate([times.axis[times.time_codes] for times in part_times]), return_inverse=True
    )
    last = parts[-1]
    times = TimeColumns(time_codes, time_codes, axis, part_times[-1].resolution)
    return EvaluationSet(
        last.split,
        Dataset(len(time_codes), last.dataset.location, times=times),
        [replace(last.folds[0], rows=slice(0, len(time_codes)))],
        max(require_not_none(part.label_span) for part in parts),
        generation_sizes=[len(np.unique(times.time_codes)) for times in part_times],
    )


def _average_baseline_metrics(fold_scores: Sequence[FoldScore]) -> Metrics:
    """Return the row-weighted mean of each generation's baseline metrics, where they are defined.

    For a loss, this equals the metric of the concatenated baselines. For AUC it is 0.5, whereas
    the concatenated constants would rank the generations by chance.
    """
    averages: Metrics = {}
    for name in fold_scores[0].baseline_metrics:
        pairs = [
            (value, fold.rows)
            for fold in fold_scores
            if (value := fold.baseline_metrics[name]) is not None
        ]
        row_count = sum(rows for _, rows in pairs)
        averages[name] = sum(value * rows for value, rows in pairs) / row_count if pairs else None
    return averages
