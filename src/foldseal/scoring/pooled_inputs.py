"""The inputs of `score --pool`: assigning predictions to generations and records.

Scored test sets cover consecutive periods, so a table's times identify its generations.
"""

import string
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import takewhile

import numpy as np

from foldseal.artifacts import layout
from foldseal.artifacts.chain import Generation
from foldseal.artifacts.record import EvaluationRecord, EvaluationRecordV1
from foldseal.columnar.arrays import Ints
from foldseal.dataset.dataset import Dataset, require_not_none
from foldseal.dataset.schema import ReadOptions
from foldseal.errors import UsageError
from foldseal.files import make_unreadable_file_error
from foldseal.frozen_dataclass import identity_dataclass
from foldseal.results.catalog import Rule
from foldseal.results.formatting import format_list, quote_value
from foldseal.results.result import Finding, FindingError, Limitation
from foldseal.results.scores import FoldScore, Metrics, Score
from foldseal.rules.artifact_conflict import WriteConflict
from foldseal.rules.runner import ReadTableStage, ResultCollector, VerifyIntegrityStage
from foldseal.scoring.comparison import ModelEvaluator
from foldseal.scoring.prediction_reader import PredictionReader
from foldseal.scoring.predictions import Predictions
from foldseal.scoring.record import is_approximately_equal
from foldseal.scoring.task import PredictionTask, build_key_roles, read_keyed_table
from foldseal.tables.io.source import get_table_name, is_path, materialize_table, open_table
from foldseal.tables.io.table_types import TableLike
from foldseal.tables.parsing.key_join import decode_keys


@identity_dataclass
class ScoredGeneration:
    """A generation's record and test set. Its `reader` has the classes that it was scored with."""

    generation: Generation
    record: EvaluationRecordV1 | EvaluationRecord
    reader: PredictionReader
    # The task of the newest generation, which all pooled values are encoded for.
    task: PredictionTask

    @property
    def path(self) -> str:
        return self.generation.display_path

    @property
    def record_path(self) -> str:
        return f"{self.path}/{layout.EVALUATION}"

    @cached_property
    def last_time(self) -> int:
        return int(_get_row_times(self.reader.evaluation_set.dataset).max())

    @property
    def recorded_metrics(self) -> Mapping[str, Metrics]:
        """The metrics of each recorded model by name, in the order of the record."""
        score = self.record.score
        if isinstance(score, Score):
            return {model.name: model.metrics for model in score.models}
        return {"model-1": score.metrics}


@identity_dataclass
class PredictionPart:
    """One model's predictions for one generation."""

    table_name: str
    predictions: Predictions
    # The positions in the record of the models with these predictions.
    record_indices: list[int]


@identity_dataclass
class PooledModel:
    """One model's part, and its position in the record, for each generation."""

    name: str
    parts: list[PredictionPart]
    record_indices: list[int]


def read_prediction_parts(
    collector: ResultCollector,
    generations: Sequence[ScoredGeneration],
    tables: Sequence[tuple[str, TableLike]],
) -> list[list[PredictionPart]]:
    """Return the parts of the named `tables` for each of `generations`.

    A table may cover several generations. A part that its record does not hold is a finding.
    """
    parts: list[list[PredictionPart]] = [[] for _ in generations]
    for name, table in tables:
        table_name = get_table_name(table) if is_path(table) else name
        for index, predictions in _split_table(collector, generations, table_name, table):
            item = generations[index]
            sha256 = predictions.compute_sha256(item.reader.task)
            record_indices = [
                record_index
                for record_index, recorded in enumerate(item.record.prediction_hashes)
                if recorded == sha256
            ]
            if not record_indices:
                cause = f"The predictions in {table_name} are not those that {item.path} recorded."
                remediation = "Pool the predictions that each test set was scored with."
                collector.run_rules(WriteConflict([item.record_path], cause, remediation))
            converted = predictions.convert_classes(item.reader.task, item.task)
            parts[index].append(PredictionPart(table_name, converted, record_indices))
    collector.run_rules(WriteConflict([]))
    return parts


def assemble_models(
    collector: ResultCollector,
    generations: Sequence[ScoredGeneration],
    parts: Sequence[Sequence[PredictionPart]],
) -> list[PooledModel]:
    """Return the models that have one of `parts` in every generation.

    The records determine which parts are one model, because choosing each generation's winner
    afterwards would inflate the score. Raise `UsageError` if a part belongs to no such model.
    """
    if missing_paths := [
        item.path for item, given in zip(generations, parts, strict=True) if not given
    ]:
        raise UsageError(
            f"--pool has no predictions for the test set of {format_list(missing_paths)}."
        )
    names = [list(item.recorded_metrics) for item in generations]
    part_by_index = [
        {index: part for part in given for index in part.record_indices} for given in parts
    ]
    candidates = _link_recorded_models(names)
    complete = [
        indices
        for indices in candidates
        if all(index in given for index, given in zip(indices, part_by_index, strict=True))
    ]
    for position, (item, given) in enumerate(zip(generations, parts, strict=True)):
        used_indices = {indices[position] for indices in complete}
        for part in given:
            if used_indices.isdisjoint(part.record_indices):
                name = quote_value(names[position][part.record_indices[0]])
                raise UsageError(
                    f"{part.table_name} is the model {name} of {item.path}, but --pool needs that "
                    "model's predictions for every test set. A model has the same name in all "
                    "records, or else the same position."
                )
    if len(complete) < (recorded_count := max(map(len, names))):
        collector.add_results(
            Limitation(
                f"{len(complete):,} of {recorded_count:,} recorded models pooled, and no interval "
                "allows for that choice"
            )
        )
    model_names = _name_models(
        [
            [recorded[index] for recorded, index in zip(names, indices, strict=True)]
            for indices in complete
        ]
    )
    return [
        PooledModel(
            name,
            [given[index] for given, index in zip(part_by_index, indices, strict=True)],
            indices,
        )
        for name, indices in zip(model_names, complete, strict=True)
    ]


def verify_recorded_metrics(
    collector: ResultCollector,
    generations: Sequence[ScoredGeneration],
    evaluators: Sequence[ModelEvaluator],
    models: Sequence[PooledModel],
) -> list[list[FoldScore]]:
    """Return the score of each of `models` on each generation, which must equal its record's.

    This detects other labels than the scored ones, where a contract has no commitment to them.
    """
    fold_scores: list[list[FoldScore]] = [[] for _ in models]
    for position, (item, evaluator) in enumerate(zip(generations, evaluators, strict=True)):
        recorded_metrics, is_intact = list(item.recorded_metrics.values()), True
        for model, folds in zip(models, fold_scores, strict=True):
            evaluation = evaluator.evaluate_model(model.name, model.parts[position].predictions)
            metrics = evaluator.average_fold_metrics(evaluation.fold_metrics)
            recorded = recorded_metrics[model.record_indices[position]]
            is_intact &= is_approximately_equal(
                recorded, {name: metrics.get(name) for name in recorded}
            )
            folds.append(
                FoldScore(item.path, len(evaluator.y_true), metrics, evaluator.baseline_metrics)
            )
        finding = Finding(
            Rule.HASH_MISMATCH,
            f"The predictions and labels do not reproduce the metrics that {item.path} recorded.",
            "Pass the test labels that it was scored with, or restore its edited record.",
            item.record_path,
        )
        collector.run_rules(VerifyIntegrityStage(() if is_intact else (finding,)))
    return fold_scores


def _split_table(
    collector: ResultCollector, generations: Sequence[ScoredGeneration], name: str, table: TableLike
) -> Iterator[tuple[int, Predictions]]:
    """Yield the index and the predictions of each generation that `table` has rows for."""
    table, newest_reader = materialize_table(table), generations[-1].reader
    # A row outside all test periods is assigned to an adjacent one, which reports its key.
    boundaries = [item.last_time for item in generations[:-1]]
    times = read_key_times(newest_reader, table, newest_reader.read_options)
    indices = np.unique(np.searchsorted(boundaries, times)).tolist() or [len(boundaries)]
    parsed, parsed_classes = None, None
    for index in indices:
        reader = generations[index].reader
        if reader.task.classes != parsed_classes:
            parsed, parsed_classes = reader.parse_table(collector, table, name), reader.task.classes
        if parsed is None:
            return
        predictions, validated = parsed
        if not validated.table.dataset.row_count:
            problem = "The table has no rows, so it belongs to no test set."
            error = make_unreadable_file_error(name, problem, "Pass the scored predictions.")
            collector.run_rules(ReadTableStage((error.finding,)))
            return
        row_times = _get_row_times(validated.table.dataset)
        is_included = np.searchsorted(boundaries, row_times) == index
        aligned = reader.align_predictions(
            collector,
            predictions.take_rows(np.flatnonzero(is_included)),
            replace(validated, table=validated.table.select_rows(is_included)),
            f"the test split of {generations[index].path}",
        )
        if aligned is not None:
            yield index, aligned


def read_key_times(reader: PredictionReader, table: TableLike, read_options: ReadOptions) -> Ints:
    """Return the time of each row of `table` with a valid key, or none if it is unreadable.

    Errors are discarded, since they could quote a label. The table's full reader reports them.
    """
    contract = reader.contract
    try:
        with open_table(table, contract.roles.key_columns, read_options) as table_reader:
            key_table = read_keyed_table(table_reader, contract, [])
        keys = decode_keys(
            key_table, build_key_roles(contract), read_options, contract.time_resolution
        )
    except FindingError, UsageError:
        return np.empty(0, np.int64)
    return _get_row_times(keys.select_valid_rows())


def _get_row_times(dataset: Dataset) -> Ints:
    times = require_not_none(dataset.times)
    return times.axis.view(np.int64)[times.time_codes]


def _link_recorded_models(names: Sequence[Sequence[str]]) -> list[list[int]]:
    """Return each model's position in every record, given the model `names` of each record.

    Models are linked by position if all records have equally many and no name changes its position,
    and otherwise by name.
    """
    index_by_name = [{name: index for index, name in enumerate(recorded)} for recorded in names]
    positions = {pair for indices in index_by_name for pair in indices.items()}
    if len(set(map(len, names))) == 1 and len(positions) == len(dict(positions)):
        return [[index] * len(names) for index in range(len(names[0]))]
    return [
        [indices[name] for indices in index_by_name]
        for name in names[-1]
        if all(name in indices for indices in index_by_name)
    ]


def _name_models(recorded_names: Sequence[list[str]]) -> list[str]:
    """Return a name for each model: the common prefix of its `recorded_names`, else its number."""
    names = list(map(_find_common_name, recorded_names))
    if all(names) and len(set(names)) == len(names):
        return names
    return [f"model-{number}" for number in range(1, len(names) + 1)]


def _find_common_name(names: Sequence[str]) -> str:
    """Return the name that all `names` equal, or their prefix before a number or a date."""
    if len(set(names)) == 1:
        return names[0]
    columns = takewhile(lambda characters: len(set(characters)) == 1, zip(*names, strict=False))
    return "".join(column[0] for column in columns).rstrip(string.digits + string.punctuation + " ")
