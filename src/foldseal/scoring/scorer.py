"""The scoring state that all models or submissions share for one evaluation set."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Self

from foldseal.artifacts import layout
from foldseal.dataset.dataset import require_not_none
from foldseal.dataset.schema import SPLIT_NAMES, TEST, ReadOptions
from foldseal.errors import UsageError
from foldseal.frozen_dataclass import frozen_dataclass, identity_dataclass
from foldseal.plans.stored import StoredPlan
from foldseal.results.result import Outcome, RuleResults
from foldseal.results.scores import UNREGISTERED_LABELS, BaseScore
from foldseal.rules.runner import ResultCollector
from foldseal.rules.value_invalid import HardClassPredictions, NonFiniteScore
from foldseal.scoring.comparison import ModelEvaluation, ModelEvaluator
from foldseal.scoring.metrics import METRICS_BY_METHOD, select_method_version
from foldseal.scoring.model_notes import (
    describe_predictions,
    describe_score,
    describe_undefined_folds,
)
from foldseal.scoring.prediction_reader import PredictionReader
from foldseal.scoring.record import ScoreRecorder, read_records
from foldseal.scoring.task import (
    PredictionTask,
    build_fold_evaluation_set,
    build_split_evaluation_set,
)
from foldseal.scoring.test_labels import HeldOutLabelReader, require_labels_file
from foldseal.tables.io.source import get_table_name, is_path
from foldseal.tables.io.table_types import TableLike
from foldseal.verifying.tables import FrozenTables


@frozen_dataclass
class ScoreOptions:
    """The options of `score` that select the split, the metric and the test labels."""

    split: str
    metric: str | None
    test_labels: TableLike | None
    dry_run: bool
    read_options: ReadOptions

    @property
    def is_test_split(self) -> bool:
        return self.split == SPLIT_NAMES[TEST]


def create_task(tables: FrozenTables, options: ScoreOptions) -> PredictionTask:
    """Return the task for `tables`. On test, `options.metric` cannot override the contract's."""
    contract = tables.contract
    if options.is_test_split and contract.metric and options.metric not in (None, contract.metric):
        raise UsageError(
            f"The contract registers the metric {contract.metric} for the test split. "
            f"Remove --metric {options.metric}."
        )
    return PredictionTask.from_contract(
        contract, require_not_none(tables.development.label), options.metric
    )


def create_test_evaluator(
    collector: ResultCollector,
    reader: PredictionReader,
    task: PredictionTask,
    labels_table: TableLike,
    method_version: int,
) -> ModelEvaluator | None:
    """Return an evaluator for the test rows of `reader`, or None if their labels have a finding."""
    contract, evaluation_set = reader.contract, reader.evaluation_set
    label_reader = HeldOutLabelReader(contract, task, evaluation_set.dataset, labels_table)
    y_true = label_reader.read_labels(collector, reader.read_options)
    is_committed = contract.test_labels_hmac is not None
    collector.add_results(None if is_committed else UNREGISTERED_LABELS)
    if y_true is None:
        return None
    return ModelEvaluator(task, evaluation_set, y_true, is_committed, method_version)


@identity_dataclass
class Scorer:
    """The prediction reader and the evaluator for one evaluation set."""

    options: ScoreOptions
    contract_sha256: str
    reader: PredictionReader
    # None in a dry run, and where the test labels have findings.
    evaluator: ModelEvaluator | None
    label_results: RuleResults

    @classmethod
    def from_tables(
        cls, tables: FrozenTables, plan: StoredPlan | None, options: ScoreOptions
    ) -> Self:
        """Return a scorer for the folds of `plan`, or for `options.split` if `plan` is None."""
        contract, split = tables.contract, options.split
        if contract.label_kind == "none" or not (plan or split in contract.splits):
            raise UsageError(f"The directory has no labelled {split} split to score.")
        task = create_task(tables, options)
        evaluation_set = (
            build_fold_evaluation_set(tables, plan, task)
            if plan
            else build_split_evaluation_set(tables, split, task)
        )
        reader = PredictionReader(contract, task, evaluation_set, options.read_options)
        # All submissions share the results for the test labels.
        collector = ResultCollector()
        evaluator, method_version = None, select_method_version(task.metrics)
        if options.dry_run:
            if options.test_labels is not None:
                require_labels_file(options.test_labels)
        elif options.test_labels is None:
            evaluator = ModelEvaluator(
                task,
                evaluation_set,
                task.encode_labels(require_not_none(evaluation_set.dataset.label)),
                None,
                method_version,
            )
        else:
            evaluator = create_test_evaluator(
                collector, reader, task, options.test_labels, method_version
            )
        return cls(options, tables.contract_sha256, reader, evaluator, collector.to_results())

    def load_stored_method_version(self, record_paths: Iterable[Path]) -> Self:
        """Return a scorer with the method of the first valid record among `record_paths`."""
        if self.evaluator and self.options.is_test_split:
            for record in read_records(record_paths, self.contract_sha256):
                if record.method in METRICS_BY_METHOD:
                    return replace(
                        self, evaluator=replace(self.evaluator, method_version=record.method)
                    )
        return self

    def score_models(
        self, collector: ResultCollector, tables: Mapping[str, TableLike], directory: Path
    ) -> None:
        """Score `tables` together. If any table has a finding, no table is scored."""
        scorer = self.load_stored_method_version(directory.glob(layout.EVALUATION))
        collector.merge_collectors(self.label_results)
        models = [
            scorer.evaluate_table(collector, name, table, len(tables) > 1)
            for name, table in tables.items()
        ]
        if collector.ok:
            scorer.finalize_score(
                collector, list(filter(None, models)), directory, layout.EVALUATION
            )

    def evaluate_table(
        self,
        collector: ResultCollector,
        name: str,
        table: TableLike,
        has_other_models: bool = False,
    ) -> ModelEvaluation | None:
        """Read and evaluate one model's `table`. Return None after a finding, or in a dry run."""
        display_name = name if has_other_models and not is_path(table) else None
        # A finding about the metric replaces the results of reading, which has passed by then.
        read_collector, model = ResultCollector(), None
        predictions = self.reader.read_predictions(read_collector, table, display_name)
        if predictions is not None:
            task, file = self.reader.task, display_name or get_table_name(table)
            if task.metric == "log_loss" and predictions.to_y_pred(task).dtype.kind != "f":
                collector.run_rules(HardClassPredictions(file))
                return None
            read_collector.add_results(*describe_predictions(name, predictions, task))
            model = self.evaluator.evaluate_model(name, predictions) if self.evaluator else None
            if model and math.isinf(model.estimate.value):
                collector.run_rules(NonFiniteScore(file, task.metric))
                return None
        collector.merge_collectors(read_collector.to_results())
        return model

    def finalize_score(
        self,
        collector: ResultCollector,
        models: Sequence[ModelEvaluation],
        directory: Path,
        record_name: str,
    ) -> None:
        """Add the score of `models` to `collector`.

        A test score is first stored in `directory` as `record_name`. A dry run has no score.
        """
        if self.evaluator is None:
            split_description = (
                "the plan's folds"
                if self.reader.evaluation_set.is_cross_validation
                else self.options.split
            )
            collector.add_results(
                Outcome(f"valid predictions for {split_description}, not scored in a dry run")
            )
            return
        note_collector, score_collector = collector.create_child(), collector.create_child()
        if self.options.is_test_split:
            ScoreRecorder(
                self.evaluator, self.contract_sha256, directory, record_name
            ).record_score(score_collector, models)
        else:
            score_collector.add_results(
                self.evaluator.build_score(models), *map(describe_undefined_folds, models)
            )
        for evidence in score_collector.to_results().evidence:
            if isinstance(evidence, BaseScore):
                note_collector.add_results(*describe_score(evidence))
