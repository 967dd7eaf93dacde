"""Scoring with `--each`: finding each submission's predictions, and scoring them."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from foldseal.artifacts.directory import ArtifactDirectory, make_external_link_error
from foldseal.artifacts.record import RECORDS_DIRECTORY
from foldseal.columnar.threads import set_input_size
from foldseal.dataset.dataset import require_not_none
from foldseal.dataset.schema import PREDICTION_COLUMN, ReadOptions
from foldseal.errors import UsageError
from foldseal.files import is_inside_directory, make_unreadable_file_error
from foldseal.results.catalog import Rule
from foldseal.results.formatting import format_list, format_path, quote_value
from foldseal.results.result import (
    Audit,
    Finding,
    FindingError,
    RuleResults,
)
from foldseal.results.scores import Score
from foldseal.rules.artifact_conflict import WriteConflict
from foldseal.rules.file_unreadable import ArchiveSubmission
from foldseal.rules.runner import OpenFileStage, ReadTableStage, ResultCollector
from foldseal.scoring.comparison import (
    ModelEvaluation,
    ModelEvaluator,
)
from foldseal.scoring.ranking import rank_submissions
from foldseal.scoring.record import is_approximately_equal, read_records
from foldseal.scoring.scorer import Scorer
from foldseal.tables.io.column_names import find_present_columns
from foldseal.tables.io.source import KNOWN_FORMAT_SUFFIXES, open_table
from foldseal.verifying.discovery import Submission, list_submissions

_DEFAULT_FILE_NAME = "predictions.csv"
_SUFFIXES = (".csv", ".tsv", ".csv.gz", ".tsv.gz", *KNOWN_FORMAT_SUFFIXES)
_MAX_LISTED_FILES = 5
_BYTES_PER_ROW = 40


def list_prediction_submissions(root: Path) -> list[Submission]:
    """Return the submissions in `root`, including prediction files directly in `root`.

    Such a file fails the audit. It is included because its author would otherwise have no row in
    the report.
    """
    submissions = list_submissions(root)
    top_level_files = [Submission(child) for child in root.iterdir() if _is_predictions_file(child)]
    return sorted(submissions + top_level_files, key=lambda submission: submission.path.name)


def find_predictions_file(submission: Submission) -> Path:
    """Return the path of the predictions in `submission`, or raise `FindingError`."""
    if submission.is_archive:
        raise FindingError(ArchiveSubmission(submission.name).to_finding())
    directory = submission.path
    if directory.is_file():
        remediation = f"Move the file into its own subdirectory, as {_DEFAULT_FILE_NAME}."
        raise make_unreadable_file_error(
            format_path(directory),
            f"The predictions file {quote_value(format_path(directory.name))} is not in a "
            "submission directory.",
            remediation,
        )
    if (path := find_submitted_table(directory, "predictions")) is None:
        raise FindingError(_build_missing_file_finding(directory))
    return path


def find_submitted_table(directory: Path, stem: str) -> Path | None:
    """Return the table named `stem` in `directory`, preferring CSV, or None if there is none.

    Raise `FindingError` if the table is ambiguous, or links to a path outside `directory`.
    """
    try:
        names = sorted(os.listdir(directory))
    except OSError as error:
        raise make_unreadable_file_error(
            format_path(directory), f"The directory cannot be listed: {error.strerror}."
        ) from None
    matches = [name for name in names if name.lower() == f"{stem}.csv"]
    accepted_names = {stem + suffix for suffix in _SUFFIXES}
    matches = matches or [name for name in names if name.lower() in accepted_names]
    if not matches:
        return None
    if len(matches) > 1:
        problem = f"This submission has several {stem} files: {format_list(matches)}."
        raise make_unreadable_file_error(
            format_path(directory), problem, f"Keep exactly one {stem} file."
        )
    path = directory / matches[0]
    # A link could lead to the test labels, or to another submission.
    for entry in (path, *path.rglob("*")):
        if not is_inside_directory(entry, directory):
            raise make_external_link_error(format_path(entry))
    return path


def evaluate_submission(
    collector: ResultCollector, scorer: Scorer, name: str, path: Path
) -> ModelEvaluation | None:
    """Score the submission `name` at `path`, converting a `UsageError` to a finding."""
    try:
        return scorer.evaluate_table(collector, name, path)
    except UsageError as error:
        finding = Finding(Rule.FILE_UNREADABLE, str(error), file=format_path(path))
        collector.run_rules(ReadTableStage((finding,)))
        return None


def score_submissions(
    scorer: Scorer,
    file_results: Mapping[Submission, RuleResults],
    shared_results: RuleResults,
    output_directory: Path,
) -> list[Audit]:
    """Score and rank the submissions in `file_results`, and return an audit for each.

    Every audit includes `shared_results` and its own `file_results`. A submission with a finding
    there is scored, but not ranked. Test records are written under `output_directory`.
    """
    submissions = list(file_results)
    records_directory, accepts_new_records = output_directory / RECORDS_DIRECTORY, True
    record_paths = sorted(records_directory.glob("*.json"))
    # Score late submissions with the method version of the existing records.
    scorer = scorer.load_stored_method_version(record_paths)
    if scorer.evaluator and scorer.options.is_test_split:
        records_directory.mkdir(parents=True, exist_ok=True)
        accepts_new_records = _matches_earlier_records(
            scorer.evaluator, scorer.contract_sha256, record_paths
        )
    collectors = [ResultCollector() for _ in submissions]
    with set_input_size(scorer.reader.evaluation_set.dataset.row_count * _BYTES_PER_ROW):
        evaluations = [
            _score_submission(collector, scorer, submission, records_directory, accepts_new_records)
            for collector, submission in zip(collectors, submissions, strict=True)
        ]
    models = [model for model in evaluations if model]
    ranked_models = [
        model
        for model, results in zip(evaluations, file_results.values(), strict=True)
        if model and results.ok
    ]
    rankings = (
        dict(rank_submissions(scorer.evaluator, models, ranked_models)) if scorer.evaluator else {}
    )
    audits = []
    for submission, model, collector in zip(submissions, evaluations, collectors, strict=True):
        collector.merge_collectors(file_results[submission], shared_results)
        collector.add_results(*(rankings[model] if model else ()))
        audits.append(Audit(format_path(submission.path), collector.to_results(), submission.name))
    return audits


def _is_predictions_file(path: Path) -> bool:
    """Return whether `path` is a table with a `prediction` column."""
    if path.name.lower().endswith(_SUFFIXES) and path.is_file():
        # Latin-1 decodes any bytes, and the column name is the same in most encodings.
        read_options = ReadOptions(encoding="latin-1")
        with (
            suppress(FindingError, UsageError),
            open_table(path, [PREDICTION_COLUMN], read_options) as reader,
        ):
            return bool(find_present_columns(reader.column_names, [PREDICTION_COLUMN]))
    return False


def _build_missing_file_finding(directory: Path) -> Finding:
    """Return the finding for a `directory` without predictions.

    A file with a similar name, or in a subdirectory, may be a draft, so it is listed but not
    scored.
    """
    similar_files = sorted(
        format_path(Path(parent, name).relative_to(directory))
        for parent, _, names in os.walk(directory)
        for name in names
        if "predict" in name.lower() and not name.startswith(".")
    )
    problem = f"This submission has no {_DEFAULT_FILE_NAME}."
    if similar_files:
        problem += f" Similar files: {format_list(similar_files, _MAX_LISTED_FILES)}."
    remediation = f"Add {_DEFAULT_FILE_NAME} at the top level of the submission directory."
    return Finding(
        Rule.FILE_MISSING, problem, remediation, format_path(directory / _DEFAULT_FILE_NAME)
    )


def _matches_earlier_records(
    evaluator: ModelEvaluator, contract_sha256: str, record_paths: Sequence[Path]
) -> bool:
    """Return whether a record in `record_paths` has `evaluator`'s metric and baseline.

    Also return True if there is no valid record.

    An equal baseline indicates that the same test labels were used.
    """
    has_no_records, baseline = True, evaluator.baseline_metrics
    for record in read_records(record_paths, contract_sha256):
        score = record.score
        has_no_records, current_baseline = (
            False,
            {name: baseline.get(name) for name in score.baseline_metrics},
        )
        has_metric = isinstance(score, Score) and score.metric == evaluator.task.metric
        if has_metric and is_approximately_equal(score.baseline_metrics, current_baseline):
            return True
    return has_no_records


def _describe_earlier_records(scorer: Scorer, records_directory: Path) -> str:
    """Say whether the records in `records_directory` have another metric or other labels."""
    records = read_records(sorted(records_directory.glob("*.json")), scorer.contract_sha256)
    score = next((record.score for record in records), None)
    metric = require_not_none(scorer.evaluator).task.metric
    if isinstance(score, Score) and score.metric != metric:
        return f"Earlier submissions were scored with the metric {score.metric}, not {metric}."
    return "Earlier submissions were scored with other test labels: their baseline differs."


def _score_submission(
    collector: ResultCollector,
    scorer: Scorer,
    submission: Submission,
    records_directory: Path,
    accepts_new_records: bool,
) -> ModelEvaluation | None:
    """Score `submission`, and return its evaluation only if its score may be reported."""
    # The checks of a successful lookup are reported only if the later steps pass too.
    lookup_collector, directory_collector = ResultCollector(), collector.create_child()
    path = lookup_collector.run_stage(
        lambda: find_predictions_file(submission), OpenFileStage, ReadTableStage
    )
    if path is None:
        directory_collector.merge_collectors(lookup_collector.to_results())
        return None
    model = evaluate_submission(collector, scorer, submission.name, path)
    if not collector.ok:
        return None
    record_collector = ResultCollector()
    record_name = f"{submission.path.name}.json"
    if accepts_new_records or ArtifactDirectory(records_directory).has_file(record_name):
        scorer.finalize_score(
            record_collector, [model] if model else [], records_directory, record_name
        )
    else:
        cause = _describe_earlier_records(scorer, records_directory)
        remediation = "Pass the same --metric and --test-labels as for the earlier submissions."
        record_collector.run_rules(WriteConflict([record_name], cause, remediation))
    record_results = record_collector.to_results()
    collector.merge_collectors(
        _remove_best_model(_prefix_finding_paths(records_directory, record_results))
    )
    if not record_results.ok:
        return None
    directory_collector.merge_collectors(lookup_collector.to_results())
    return model if any(isinstance(item, Score) for item in record_results.evidence) else None


def _remove_best_model(results: RuleResults) -> RuleResults:
    """Return `results` without `Score.best`, which would name every submission as the best."""
    evidence = (
        replace(item, best=None) if isinstance(item, Score) else item for item in results.evidence
    )
    return replace(results, evidence=tuple(evidence))


def _prefix_finding_paths(records_directory: Path, results: RuleResults) -> RuleResults:
    """Return `results` with each finding's file prefixed by `records_directory`."""
    findings = (
        replace(finding, file=format_path(records_directory / (finding.file or "")))
        for finding in results.findings
    )
    return replace(results, findings=tuple(findings))
