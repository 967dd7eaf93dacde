"""The write-once record of a test score.

A score is stored before it is reported, so that no unrecorded test score is ever shown.
"""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from foldseal.artifacts import layout, store
from foldseal.artifacts.directory import ArtifactDirectory
from foldseal.artifacts.record import (
    EvaluationRecord,
    EvaluationRecordV1,
    make_modified_record_error,
    read_record,
)
from foldseal.frozen_dataclass import identity_dataclass
from foldseal.results.evidence import to_json
from foldseal.results.result import FailureNote, FindingError, Limitation, Note
from foldseal.results.scores import STORED_METRICS_NOTE, BaseScore, Metrics, Score
from foldseal.rules.artifact_conflict import WriteConflict
from foldseal.rules.output_differences import describe_model_differences
from foldseal.rules.runner import ResultCollector, VerifyIntegrityStage
from foldseal.rules.summaries import WrittenFiles
from foldseal.scoring.comparison import ModelEvaluation, ModelEvaluator
from foldseal.scoring.metrics import METRICS
from foldseal.verifying.directory import ScoringEvidence

# A refit reproduces a record if every metric is within this absolute or relative tolerance.
_REFIT_TOLERANCE = 1e-9
_REFIT_LIMITATION = Limitation(
    "the predictions differ from the record's, but its metrics are reproduced within 1e-9"
)


def read_records(
    paths: Iterable[Path], contract_sha256: str
) -> Iterator[EvaluationRecordV1 | EvaluationRecord]:
    """Yield the valid records at `paths`. Invalid ones are reported when they are rescored."""
    for path in paths:
        with suppress(FindingError):
            yield read_record(ArtifactDirectory(path.parent), contract_sha256, path.name)


@identity_dataclass
class ScoreRecorder:
    """A writer and verifier of the record `record_name` in `directory`."""

    evaluator: ModelEvaluator
    contract_sha256: str
    directory: Path
    record_name: str

    def record_score(self, collector: ResultCollector, models: Sequence[ModelEvaluation]) -> None:
        """Store the score of `models` as `record_name`, or verify the existing record.

        The score is added to `collector` only if the record contains it.
        """
        if not ArtifactDirectory(self.directory).has_file(self.record_name):
            score = self.evaluator.build_score(models)
            digests = [model.sha256 for model in models]
            # A single model's `best` would only repeat its name and interval.
            stored_score = score if len(models) > 1 else replace(score, best=None)
            record = EvaluationRecord(
                "2", self.contract_sha256, digests, stored_score, self.evaluator.method_version
            )
            publish_result = store.publish_files(
                self.directory, [store.OutputFile.from_bytes(self.record_name, record.to_bytes())]
            )
            if not publish_result.conflicts:
                self._report_score(collector, score, publish_result)
                return
        collector.run_nested_stage(
            lambda stage_collector: self._verify_stored_score(stage_collector, models),
            VerifyIntegrityStage,
        )

    @property
    def _is_submission(self) -> bool:
        return self.record_name != layout.EVALUATION

    def _verify_stored_score(
        self, collector: ResultCollector, models: Sequence[ModelEvaluation]
    ) -> None:
        """Recompute the stored score from `models`, and report it only if it matches."""
        stored = read_record(
            ArtifactDirectory(self.directory), self.contract_sha256, self.record_name
        )
        if stored.method != self.evaluator.method_version:
            raise make_modified_record_error(
                f"The record has method {stored.method}, not {self.evaluator.method_version}. It "
                "was edited, or was written by a later release.",
                self.record_name,
            )
        if sorted(stored.prediction_hashes) != sorted(model.sha256 for model in models):
            self._compare_refit_metrics(collector, stored, models)
            return
        note = None
        if isinstance(stored, EvaluationRecord):
            if stored.score.metric != self.evaluator.task.metric:
                cause = f"The test split was already scored with the metric {stored.score.metric}."
                collector.run_rules(
                    WriteConflict(
                        [self.record_name], cause, f"Pass --metric {stored.score.metric}."
                    )
                )
                return
            model_by_digest = {model.sha256: model for model in models}
            stored_models = list(zip(stored.prediction_hashes, stored.score.models, strict=True))
            if [(digest, model.name) for digest, model in stored_models] != [
                (model.sha256, model.name) for model in models
            ]:
                note = Note("The models are named and ordered as in the record.")
            models = [
                replace(model_by_digest[digest], name=model.name) for digest, model in stored_models
            ]
        score = self.evaluator.build_score(models)
        if not _reproduces_record(score, stored):
            cause = (
                "edited" if score.test_labels_committed else "edited, or computed from other labels"
            )
            problem = f"These predictions do not reproduce the record's metrics, so it was {cause}."
            raise make_modified_record_error(problem, self.record_name)
        # Publishing an empty list removes the staging files of an interrupted run.
        self._report_score(collector, score, store.publish_files(self.directory, []))
        collector.add_results(note)

    def _compare_refit_metrics(
        self,
        collector: ResultCollector,
        record: EvaluationRecordV1 | EvaluationRecord,
        models: Sequence[ModelEvaluation],
    ) -> None:
        """Report the score in `record` if `models` reproduce all of its metrics.

        Otherwise, report a conflict.
        """
        stored, score = record.score, self.evaluator.build_score(models)
        if not _has_matching_metrics(stored, score):
            self._report_conflict(collector, record, models)
            return
        if isinstance(stored, Score) and not stored.best and score.best:
            stored = replace(stored, best=replace(score.best, name=stored.ranked_models[0].name))
        self._report_score(collector, stored, store.publish_files(self.directory, []))
        collector.add_results(_REFIT_LIMITATION, STORED_METRICS_NOTE)

    def _report_conflict(
        self,
        collector: ResultCollector,
        record: EvaluationRecordV1 | EvaluationRecord,
        models: Sequence[ModelEvaluation],
    ) -> None:
        # A schema 1 record has one model, and does not store its name.
        stored_models = record.score.models if isinstance(record, EvaluationRecord) else models[:1]
        stored_names = (model.name for model in stored_models)
        differences = describe_model_differences(
            list(zip(stored_names, record.prediction_hashes, strict=True)),
            [(model.name, model.sha256) for model in models],
        )
        cause = f"Other predictions were already scored on the test split. {differences}"
        remediation = (
            "Use the stored evaluation record. The test split is scored once, in one call for all "
            "models."
        )
        if self._is_submission:
            remediation = "Each submission is scored once. Restore the originally submitted file."
        collector.run_rules(WriteConflict([self.record_name], cause, remediation))

    def _report_score(
        self, collector: ResultCollector, score: BaseScore, publish_result: store.PublishResult
    ) -> None:
        # Omit the write summary for a submission, so that its report is the same on every run.
        note = None if self._is_submission else FailureNote(publish_result.summary)
        collector.run_rules(WriteConflict(publish_result.conflicts))
        collector.add_results(
            score, WrittenFiles(publish_result.written_files), ScoringEvidence(), note
        )


def is_approximately_equal(
    stored: object, computed: object, metric_scale: float = 0, field_name: str = ""
) -> bool:
    """Return whether the JSON values `stored` and `computed` are equal within tolerance.

    The tolerance allows for floating-point rounding differences between machines.

    `metric_scale` is the magnitude of the primary metric. `field_name` is the key of the values,
    and selects the tolerance.
    """
    if isinstance(stored, Mapping) and isinstance(computed, Mapping):
        return stored.keys() == computed.keys() and all(
            is_approximately_equal(stored[key], computed[key], metric_scale, key) for key in stored
        )
    if isinstance(stored, list) and isinstance(computed, list):
        return len(stored) == len(computed) and all(
            is_approximately_equal(stored_item, computed_item, metric_scale, field_name)
            for stored_item, computed_item in zip(stored, computed, strict=True)
        )
    if isinstance(stored, float) and isinstance(computed, float):
        # A small difference has the rounding error of the two large sums that it is computed from.
        absolute_tolerance = 1e-12 * metric_scale if field_name in ("value", "interval") else 0
        relative_tolerance = 1e-3 if field_name == "p_value" else 1e-6
        return math.isclose(
            stored, computed, rel_tol=relative_tolerance, abs_tol=absolute_tolerance + 1e-14
        )
    return stored == computed


def _reproduces_record(score: Score, record: EvaluationRecordV1 | EvaluationRecord) -> bool:
    """Return whether `score` has every field that `record` stores, within tolerance."""
    if isinstance(record, EvaluationRecordV1):
        metric_names = list(record.score.metrics)
        return is_approximately_equal(
            _list_schema_1_fields(record.score, metric_names),
            _list_schema_1_fields(score, metric_names),
        )
    metric_scale = max(abs(model.metrics[score.metric] or 0) for model in score.models)
    expected = score if record.score.best else replace(score, best=None)
    return is_approximately_equal(to_json([record.score]), to_json([expected]), metric_scale)


def _list_schema_1_fields(score: BaseScore, names: Sequence[str]) -> list[object]:
    """Return the schema 1 fields of `score`, with only the metrics in `names`."""
    metric_values = [
        [metrics.get(name) for name in names] for metrics in (score.metrics, score.baseline_metrics)
    ]
    return [score.scored_split, score.scored_rows, *metric_values]


def _has_matching_metrics(stored: BaseScore, score: Score) -> bool:
    """Return whether each model in `stored` matches a distinct model in `score`.

    The order of the models is ignored.
    """
    baseline = score.baseline_metrics
    expected_metrics = [stored.metrics]
    if isinstance(stored, Score):
        if (stored.metric, stored.metrics) != (score.metric, stored.models[0].metrics):
            return False
        expected_metrics = [model.metrics for model in stored.models]
    unmatched = [model.metrics for model in score.models]
    for expected in expected_metrics:
        match = next(
            (metrics for metrics in unmatched if _are_metrics_close(expected, metrics, baseline)),
            None,
        )
        if match is None:
            return False
        unmatched.remove(match)
    has_same_row_count = stored.scored_rows == score.scored_rows
    return (
        has_same_row_count
        and not unmatched
        and _are_metrics_close(stored.baseline_metrics, baseline, baseline)
    )


def _are_metrics_close(expected: Metrics, actual: Metrics, baseline: Metrics) -> bool:
    """Return whether `actual` matches every metric of `expected` within the refit tolerance."""

    def is_close(name: str, value: float | None) -> bool:
        if value is None or (actual_value := actual.get(name)) is None:
            return value is actual.get(name)
        tolerance = _REFIT_TOLERANCE
        if math.isinf(METRICS[name].upper_bound):
            # A loss scales with the label, and on tiny labels every model would be within 1e-9.
            tolerance = min(tolerance, 1e-6 * (baseline[name] or 0))
        return math.isclose(value, actual_value, rel_tol=_REFIT_TOLERANCE, abs_tol=tolerance)

    return bool(expected) and all(is_close(name, value) for name, value in expected.items())
