"""The part of `score --each` that audits a submission's frozen directory and feature table."""

import os
import posixpath
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from foldseal import progress
from foldseal.artifacts.contract import ContractFlags
from foldseal.dataset.schema import ReadOptions
from foldseal.errors import UsageError
from foldseal.files import make_unreadable_file_error
from foldseal.reports.locations import get_finding_path
from foldseal.results.evidence import Evidence
from foldseal.results.formatting import format_path
from foldseal.results.result import Assertion, Audit, Note, RuleResults
from foldseal.results.scores import UnregisteredLabelsLimitation
from foldseal.rules.runner import OpenFileStage, ReadTableStage, ResultCollector
from foldseal.scoring.submissions import find_submitted_table
from foldseal.tables.io.column_names import find_present_columns
from foldseal.tables.io.source import open_table
from foldseal.verifying.discovery import Submission
from foldseal.verifying.pipeline import audit_submitted_copies
from foldseal.verifying.tables import FrozenTables
lazy from foldseal.checking.options import CheckOptions
lazy from foldseal.checking.pipeline import audit_table
lazy from foldseal.checking.sealed import apply_contract_options, check_sealed_table
lazy from foldseal.rules.feature_subjects import FlaggedRows


def audit_submitted_files(
    submissions: Sequence[Submission],
    reference_path: Path,
    reference: Audit,
    tables: FrozenTables,
    flags: ContractFlags,
    read_options: ReadOptions,
) -> dict[Submission, RuleResults]:
    """Return the results for each submission's frozen directories and `features` table.

    `reference` and `tables` are the passing audit and the content of `reference_path`.
    """
    collectors = {submission.name: ResultCollector() for submission in submissions}
    # Scoring reports a submission that is not a readable directory.
    directories = [
        submission
        for submission in submissions
        if submission.path.is_dir() and os.access(submission.path, os.R_OK | os.X_OK)
    ]
    for audit in audit_submitted_copies(directories, reference_path, reference, flags):
        # The evidence of a copy would replace the reference's hashes and the submission's score.
        _merge_audit(
            collectors[audit.submission or ""],
            audit.exclude_types(Evidence, Note, UnregisteredLabelsLimitation),
            "frozen directory verified",
        )
    with progress.start_task("Checking features", len(directories)) as task:
        for submission in directories:
            collector = collectors[submission.name]
            collector.run_nested_stage(
                partial(_check_features, submission.path, tables, flags, read_options),
                OpenFileStage,
                ReadTableStage,
            )
            task.completed += 1
    return {submission: collectors[submission.name].to_results() for submission in submissions}


def _check_features(
    directory: Path,
    tables: FrozenTables,
    flags: ContractFlags,
    read_options: ReadOptions,
    collector: ResultCollector,
) -> None:
    """Run `check --sealed` on the `features` table in `directory`, if there is one."""
    if (path := find_submitted_table(directory, "features")) is None:
        return
    try:
        allowed_columns = _filter_present_columns(path, flags.allowed_columns or (), read_options)
        options = apply_contract_options(
            CheckOptions(
                tables.contract.roles, read_options, "disjoint", allowed_columns=allowed_columns
            ),
            tables,
        )
        # `read_options` may describe only the predictions, so `audit_table` must not reject them.
        audit = audit_table(
            path,
            replace(options, read_options=ReadOptions()),
            lambda table_collector: check_sealed_table(table_collector, path, tables, options),
        )
    except UsageError as error:
        # One submission's table must not stop the grading of the others.
        remediation = "Submit one table with the key columns and the features of every side."
        raise make_unreadable_file_error(format_path(path), str(error), remediation) from None
    # `FlaggedRows` would keep each submission's keys in memory.
    _merge_audit(collector, audit.exclude_types(FlaggedRows), "no leak found in the features")


def _filter_present_columns(
    path: Path, names: Sequence[str], read_options: ReadOptions
) -> tuple[str, ...]:
    """Return the `names` that are columns of the table at `path`.

    The set of columns differs between submissions.
    """
    if not names:
        return ()
    with open_table(path, names, read_options) as reader:
        return tuple(name for name in names if find_present_columns(reader.column_names, [name]))


def _merge_audit(collector: ResultCollector, audit: Audit, assertion: str) -> None:
    """Add the results of `audit` to `collector`, with full paths in the findings.

    `assertion` replaces the assertions of `audit`.
    """
    findings = tuple(
        replace(finding, file=posixpath.normpath(get_finding_path(audit, finding)))
        for finding in audit.findings
    )
    collector.merge_collectors(replace(audit.exclude_types(Assertion).results, findings=findings))
    collector.add_results(Assertion(assertion))
