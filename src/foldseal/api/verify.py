"""The public function `verify`."""

import os
from pathlib import Path

from foldseal.api.validation import (
    ColumnNames,
    DirectoryOptions,
    PlanPins,
    PolicyLike,
    parse_directory,
    parse_output_directory,
    parse_pins,
    validate_keywords,
)
from foldseal.errors import UsageError
from foldseal.files import PathLike
from foldseal.git.hook import StagedChanges
from foldseal.reports.report import Report
from foldseal.verifying.table_headers import scan_staged_files
lazy from foldseal.api.directory import build_verify_options
lazy from foldseal.columnar.processes import start_worker_pool
lazy from foldseal.reports.html import write_pages
lazy from foldseal.verifying.history import audit_commit
lazy from foldseal.verifying.options import AuditMode, VerifyOptions
lazy from foldseal.verifying.pipeline import audit_paths


@validate_keywords
def verify(
    *directories: PathLike,
    each: bool = False,
    rebuild: bool = False,
    against: str | None = None,
    staged: bool = False,
    no_git: bool = False,
    output_dir: PathLike | None = None,
    policy: PolicyLike | None = None,
    plan: str | None = None,
    contract_sha256: str | None = None,
    policy_sha256: str | None = None,
    fold_sha256: str | None = None,
    plan_pins: PlanPins | None = None,
    allow_columns: ColumnNames = None,
    min_label_days: float | None = None,
    encoding: str | None = None,
    date_format: str | None = None,
) -> Report:
    """Verify every frozen directory at or under `directories`.

    Parameters
    ----------
    *directories : path
        The directories to search. The default is the working directory.
    each : bool
        Whether each subdirectory is one submission.
    rebuild : bool
        Whether to rebuild a pinned policy or fold file in memory if it is absent.
    against : str, optional
        The git revision to compare with. The default is `HEAD`.
    staged : bool
        Whether to verify git's index instead of the working tree.
    no_git : bool
        Whether to skip the comparison with git's history.
    output_dir : path, optional
        With `each`, the directory that receives each submission's page.
    policy : path, str or dict, optional
        A policy file, the name of an example policy, or a policy document. By default, the
        directory's stored policy, else the contract's default, else the course's.
    plan : str, optional
        The stored plan that `policy_sha256` and `fold_sha256` pin, if not the default plan.
    contract_sha256 : str, optional
        The expected SHA-256 of the contract.
    policy_sha256 : str, optional
        The expected SHA-256 of the plan's policy file.
    fold_sha256 : str, optional
        The expected SHA-256 of the plan's fold file.
    plan_pins : dict, optional
        Maps the name of each further plan to its `(policy_sha256, fold_sha256)`.
    allow_columns : str or list of str, optional
        Extra columns to accept in the manifest or the test keys.
    min_label_days : float, optional
        The minimum number of days from a prediction to its label, if the contract states none.
    encoding : str, optional
        The encoding of text files, if not UTF-8.
    date_format : str, optional
        The `strptime` format of the times, such as `"%d/%m/%Y"`.

    Returns
    -------
    Report
        One audit for each frozen directory. The report is false if any has findings.

    Raises
    ------
    UsageError
        If an argument is invalid, or the operation cannot be completed.

    Examples
    --------
    >>> assert foldseal.verify("split")
    """
    pins = parse_pins(contract_sha256, policy_sha256, fold_sha256, plan_pins)
    options = DirectoryOptions(
        policy, plan, pins, allow_columns, min_label_days, encoding, date_format
    )
    roots = [parse_directory(root, "Each directory") for root in directories]
    if staged and each:
        raise UsageError("--staged audits one commit, so it cannot be combined with --each.")
    if no_git and (staged or against is not None):
        raise UsageError("--no-git cannot be combined with --staged or --against, which use git.")
    if rebuild and not (
        pins.policy_sha256 or pins.fold_sha256 or any(map(any, pins.plan_pins.values()))
    ):
        raise UsageError(
            "--rebuild has no effect without a pin of a plan. Pass --policy-sha256 or "
            "--fold-sha256, or omit --rebuild."
        )
    output_directory = (
        None
        if output_dir is None
        else _resolve_output_directory(output_dir, roots or [Path()], each)
    )
    if staged:
        staged_changes = StagedChanges.from_environment(roots, against)
        files = scan_staged_files(staged_changes, encoding)
        if not any(files) and not staged_changes.may_affect_artifacts():
            return Report([])
        return Report(audit_commit(staged_changes, files, _build_options(options, rebuild)))

    with start_worker_pool(
        _estimate_submission_count(roots) if each else 0, "foldseal.verifying.pipeline"
    ) as worker_pool:
        verify_options = _build_options(options, rebuild)
        report = Report(
            audit_paths(roots or [Path()], verify_options, each, against, no_git, worker_pool)
        )
    if output_directory is not None:
        write_pages(report, output_directory, "verify")
    return report


def _build_options(options: DirectoryOptions, rebuild: bool) -> VerifyOptions:
    return build_verify_options(options, AuditMode.REBUILD if rebuild else AuditMode.VERIFY)


def _estimate_submission_count(roots: list[Path]) -> int:
    """Count the entries of `roots`, so that workers can start before the submissions are listed."""
    return sum(len(os.listdir(root)) for root in roots if root.is_dir())


def _resolve_output_directory(output_dir: PathLike, roots: list[Path], each: bool) -> Path:
    # Submissions of the same name in two classes would be written to the same page.
    if not each or len(roots) > 1:
        raise UsageError("--output-dir requires --each and a single directory.")
    return parse_output_directory(output_dir, roots[0])
