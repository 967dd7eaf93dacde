"""The `score` pipeline, which audits a directory and then scores predictions."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from foldseal.artifacts.contract import Contract, ContractFlags
from foldseal.course.contract import get_default_plan
from foldseal.errors import UsageError
from foldseal.files import PathLike
from foldseal.plans.stored import StoredPlan
from foldseal.results.evidence import Timeline
from foldseal.results.result import Audit, FindingError, Note, RuleResults
from foldseal.results.scores import BaseScore, RecordNote, UnregisteredLabelsLimitation
from foldseal.rules.runner import ResultCollector
from foldseal.scoring.model_notes import summarize_model_notes
from foldseal.scoring.scorer import ScoreOptions, Scorer
from foldseal.scoring.submissions import find_predictions_file, score_submissions
from foldseal.scoring.task import FOLDS_SPLIT
from foldseal.tables.io.source import reject_unused_options
from foldseal.tables.io.table_types import TableLike
from foldseal.verifying.discovery import Submission
from foldseal.verifying.options import VerifyOptions
from foldseal.verifying.pipeline import audit_directory_against_head
from foldseal.verifying.plans import PlanSummary, make_plan_not_built_error
from foldseal.verifying.tables import FileHashes, FrozenTables
lazy from foldseal.verifying.pending_score import check_pending_score


def score_directory(
    directory: PathLike,
    verify_options: VerifyOptions,
    score_options: ScoreOptions,
    tables: Mapping[str, TableLike],
    submissions: Sequence[Submission] | None,
    output_directory: Path | None,
    audit_submitted_files: Callable[[Audit, FrozenTables], Mapping[Submission, RuleResults]],
) -> list[Audit]:
    """Audit `directory`, then score `tables` together, or each of `submissions` separately.

    `audit_submitted_files` receives the audit and the tables of `directory`, and returns the
    results for each submission's files other than its predictions.
    """
    audit, frozen_tables, plan = audit_scored_directory(directory, verify_options, score_options)
    if frozen_tables is None:
        return [audit]
    validate_options(
        score_options,
        verify_options.flags,
        frozen_tables.contract,
        list(tables.values()),
        submissions,
    )
    scorer, audit = (
        Scorer.from_tables(frozen_tables, plan, score_options),
        audit.exclude_types(Timeline),
    )
    has_submissions = submissions is not None and scorer.label_results.ok
    file_results = audit_submitted_files(audit, frozen_tables) if has_submissions else {}
    # Release the frozen tables: on large data, they use as much memory as scoring does.
    del frozen_tables, plan
    if not has_submissions:
        collector = ResultCollector(audit.results)
        scorer.score_models(collector, tables, Path(directory))
        return [summarize_model_notes(Audit(audit.path, collector.to_results()))]
    shared_collector = ResultCollector(_extract_shared_results(audit), scorer.label_results)
    return score_submissions(
        scorer, file_results, shared_collector.to_results(), output_directory or Path()
    )


def audit_scored_directory(
    directory: PathLike, verify_options: VerifyOptions, score_options: ScoreOptions
) -> tuple[Audit, FrozenTables | None, StoredPlan | None]:
    """Return the audit of `directory`, and its tables if the audit passes.

    The plan is also returned if folds are scored. For the test split, the audit fails if another
    generation of the chain has scored some of its rows.
    """
    directory_audit = audit_directory_against_head(directory, verify_options)
    # Remove any stored score, which could be mistaken for the result of this call.
    audit = directory_audit.audit_result.exclude_types(
        BaseScore, RecordNote, UnregisteredLabelsLimitation
    )
    if not audit.ok or not directory_audit.tables:
        return audit, None, None
    if score_options.is_test_split and directory_audit.tables.contract.roles.time:
        chain_collector = ResultCollector()
        check_pending_score(chain_collector, Path(directory))
        if not (audit := audit.add_results(chain_collector.to_results())).ok:
            return audit, None, None
    on_folds = score_options.split == FOLDS_SPLIT
    if on_folds and not directory_audit.stored_plan:
        raise make_plan_not_built_error(
            audit.path,
            verify_options.plan_name or get_default_plan(directory_audit.tables.contract),
        )
    return audit, directory_audit.tables, directory_audit.stored_plan if on_folds else None


def validate_options(
    options: ScoreOptions,
    flags: ContractFlags,
    contract: Contract,
    predictions: Sequence[TableLike],
    submissions: Sequence[Submission] | None,
) -> None:
    """Raise `UsageError` for a read option or one of `flags` that has no effect."""
    overridden_flags = flags.find_overridden_flags(contract)
    if "min_label_days" in overridden_flags or (
        flags.min_label_days is not None and not contract.roles.time
    ):
        raise UsageError(
            "--min-label-days has no effect, since the contract specifies its own minimum, or has "
            "no time column."
        )
    # With submissions, the option also applies to their features.
    has_fixed_columns = contract.is_from_freeze or "allowed_columns" in overridden_flags
    if flags.allowed_columns and has_fixed_columns and submissions is None:
        raise UsageError("--allow-column has no effect, since the contract specifies its columns.")
    read_options, tables = options.read_options, list(predictions)
    # In a directory that `freeze` did not make, two of the options also describe its own files.
    if read_options.date_format and contract.is_from_freeze and not contract.roles.time:
        raise UsageError("--date-format has no effect, since the keys have no time column.")
    if read_options.sheet is None and read_options.encoding is None:
        return
    for submission in submissions or ():
        with suppress(FindingError):
            tables.append(find_predictions_file(submission))
    if options.test_labels is not None and contract.test_labels_hmac is None:
        tables.append(options.test_labels)
    reject_unused_options(
        tables, read_options if contract.is_from_freeze else replace(read_options, encoding=None)
    )


def _extract_shared_results(audit: Audit) -> RuleResults:
    """Return the checks, limitations and file hashes of `audit` for all submissions."""
    hashes = (*audit.get_evidence(FileHashes), *audit.get_evidence(PlanSummary))
    return replace(audit.exclude_types(Note).results, evidence=hashes)
