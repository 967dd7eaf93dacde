"""The commands that take a frozen directory."""

import os
import re
import sys
from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import foldseal
from foldseal.artifacts.outputs import STANDARD_OUTPUT
from foldseal.cli import options, verification
from foldseal.cli.environment import (
    ShellSyntax,
    require_runner_pins,
    resolve_directory,
    resolve_pins,
)
from foldseal.cli.exit_codes import ExitCode
from foldseal.cli.output import (
    get_exit_code,
    iter_page_paths,
    render_report,
    run_and_report,
    run_audit,
    write_text,
)
from foldseal.errors import UsageError
from foldseal.reports import ReportFormat
lazy from foldseal.api.directory import RegistrationEvidence
lazy from foldseal.artifacts.record import RECORDS_DIRECTORY
lazy from foldseal.reports.signatures import is_report

_ASSIGNMENT_PATTERN = rb"(\$env:)?(BOOK_PROJECT|FOLDSEAL)_\w+ ?="
_ABSOLUTE_PATH_WARNING = (
    "The path is absolute, so a runner will audit this directory. To audit each submission, "
    "register a relative path.\n"
)


def run_folds(
    directory: options.OptionalDirectory = None,
    plan: options.PlanName = None,
    policy: options.Policy = None,
    contract_sha256: options.ContractHash = None,
    policy_sha256: options.PolicyHash = None,
    fold_sha256: options.FoldHash = None,
    allow_columns: options.AllowedColumns = None,
    min_label_days: options.MinLabelDays = None,
    encoding: options.Encoding = None,
    date_format: options.DateFormat = None,
    report_format: options.FormatOption = ReportFormat.TEXT,
    verbose: options.Verbose = False,
    output: options.ReportFile = None,
) -> ExitCode:
    """Build the folds of a frozen split, and seal them."""
    directory = resolve_directory(directory)
    pins = resolve_pins(directory, plan, contract_sha256, policy_sha256, fold_sha256)
    require_runner_pins(pins)
    audit = partial(
        foldseal.folds,
        directory,
        policy=policy,
        allow_columns=allow_columns,
        min_label_days=min_label_days,
        encoding=encoding,
        date_format=date_format,
        **pins,
    )
    return run_and_report(audit, report_format, output, verbose)


def run_score(
    directory: options.Directory,
    predictions: Annotated[
        list[str] | None,
        Argument(
            metavar="[PREDICTIONS]...",
            description="A table for each model: the key columns, and 'prediction'.",
        ),
    ] = None,
    split: Annotated[
        str | None,
        Option(
            "--split",
            metavar="NAME",
            description="Score 'folds' or 'validation'.",
            rich_help_panel=options.SCORING_PANEL,
        ),
    ] = None,
    test_labels: Annotated[
        list[str] | None,
        Option(
            "--test-labels",
            metavar="FILE",
            description="The file of test labels. The test set is scored only once.",
            rich_help_panel=options.SCORING_PANEL,
        ),
    ] = None,
    pool: Annotated[
        bool,
        Option(
            "--pool",
            description="Pool a chain's recorded tests. --test-labels takes a directory.",
            rich_help_panel=options.SCORING_PANEL,
        ),
    ] = False,
    metric: Annotated[
        str | None,
        Option(
            "--metric",
            metavar="NAME",
            description="The primary metric, such as log_loss.",
            rich_help_panel=options.SCORING_PANEL,
        ),
    ] = None,
    dry_run: Annotated[
        bool,
        Option(
            "--dry-run",
            description="Validate the predictions without scoring them.",
            rich_help_panel=options.SCORING_PANEL,
        ),
    ] = False,
    each: Annotated[
        str | None,
        Option(
            "--each",
            metavar="SUBMISSIONS",
            description="Score predictions.csv in each subdirectory.",
            rich_help_panel=options.SUBMISSIONS_PANEL,
        ),
    ] = None,
    output_dir: Annotated[
        str | None,
        Option(
            "--output-dir",
            metavar="OUT",
            description="The directory for each submission's page and record.",
            rich_help_panel=options.SUBMISSIONS_PANEL,
        ),
    ] = None,
    plan: options.PlanName = None,
    policy: options.Policy = None,
    contract_sha256: options.ContractHash = None,
    policy_sha256: options.PolicyHash = None,
    fold_sha256: options.FoldHash = None,
    allow_columns: options.AllowedColumns = None,
    min_label_days: options.MinLabelDays = None,
    encoding: options.Encoding = None,
    date_format: options.DateFormat = None,
    sheet: options.Sheet = None,
    report_format: options.FormatOption = ReportFormat.TEXT,
    verbose: options.Verbose = False,
    output: options.ReportFile = None,
) -> ExitCode:
    """Compare models on folds, on validation, or once on test."""
    pins = resolve_pins(directory, plan, contract_sha256, policy_sha256, fold_sha256)
    created_paths = []
    if each and output_dir and not (dry_run or pool):
        created_paths = [Path(output_dir, RECORDS_DIRECTORY), *iter_page_paths(each, output_dir)]
        if output and output.parent.resolve() == Path(output_dir).resolve():
            # The gradebook may be written to `output_dir`, also before that directory exists.
            output.parent.mkdir(parents=True, exist_ok=True)
    audit = partial(
        foldseal.score,
        directory,
        predictions or None,
        split=split,
        test_labels=test_labels or None,
        pool=pool,
        metric=metric,
        dry_run=dry_run,
        each=each,
        output_dir=output_dir,
        policy=policy,
        allow_columns=allow_columns,
        min_label_days=min_label_days,
        encoding=encoding,
        date_format=date_format,
        sheet=sheet,
        **pins,
    )
    return run_and_report(audit, report_format, output, verbose, created_paths)


def run_verify(
    directories: Annotated[
        list[str] | None,
        Argument(
            metavar="[DIR]...",
            description=f"Directories to search. {options.DEFAULT_DIRECTORY_HELP}",
        ),
    ] = None,
    each: Annotated[
        bool,
        Option(
            "--each",
            description="Treat each subdirectory as one submission.",
            rich_help_panel=options.SUBMISSIONS_PANEL,
        ),
    ] = False,
    output_dir: Annotated[
        str | None,
        Option(
            "--output-dir",
            metavar="OUT",
            description="With --each, the directory for each submission's page.",
            rich_help_panel=options.SUBMISSIONS_PANEL,
        ),
    ] = None,
    against: Annotated[
        str | None,
        Option(
            "--against",
            metavar="REV",
            description="The git revision to compare with.",
            show_default="HEAD",
            rich_help_panel=options.GIT_PANEL,
        ),
    ] = None,
    staged: Annotated[
        bool,
        Option(
            "--staged",
            description="Verify git's index instead of the working tree.",
            rich_help_panel=options.GIT_PANEL,
        ),
    ] = False,
    no_git: Annotated[
        bool,
        Option(
            "--no-git",
            description="Do not compare with git's history.",
            rich_help_panel=options.GIT_PANEL,
        ),
    ] = False,
    rebuild: Annotated[
        bool,
        Option(
            "--rebuild",
            description="Rebuild an absent pinned plan file in memory.",
            rich_help_panel=options.PINS_PANEL,
        ),
    ] = False,
    plan: options.PlanName = None,
    policy: options.Policy = None,
    contract_sha256: options.ContractHash = None,
    policy_sha256: options.PolicyHash = None,
    fold_sha256: options.FoldHash = None,
    allow_columns: options.AllowedColumns = None,
    min_label_days: options.MinLabelDays = None,
    encoding: options.Encoding = None,
    date_format: options.DateFormat = None,
    report_format: options.FormatOption = ReportFormat.TEXT,
    verbose: options.Verbose = False,
    output: options.ReportFile = None,
) -> ExitCode:
    """Prove that a frozen split is consistent and unchanged."""
    return verification.run_verify(
        directories,
        each=each,
        output_dir=output_dir,
        against=against,
        staged=staged,
        no_git=no_git,
        rebuild=rebuild,
        plan=plan,
        policy=policy,
        contract_sha256=contract_sha256,
        policy_sha256=policy_sha256,
        fold_sha256=fold_sha256,
        allow_columns=allow_columns,
        min_label_days=min_label_days,
        encoding=encoding,
        date_format=date_format,
        report_format=report_format,
        verbose=verbose,
        output=output,
    )


def run_register(
    directory: options.OptionalDirectory = None,
    plan: options.PlanName = None,
    policy: options.Policy = None,
    contract_sha256: options.ContractHash = None,
    policy_sha256: options.PolicyHash = None,
    fold_sha256: options.FoldHash = None,
    allow_columns: options.AllowedColumns = None,
    min_label_days: options.MinLabelDays = None,
    encoding: options.Encoding = None,
    date_format: options.DateFormat = None,
    shell: Annotated[
        ShellSyntax,
        Option(
            "--shell",
            description="The shell that will read the variables.",
            case_sensitive=False,
            rich_help_panel=options.REPORT_PANEL,
        ),
    ] = ShellSyntax.POSIX,
    report_format: options.FormatOption = ReportFormat.TEXT,
    verbose: options.Verbose = False,
    output: options.ReportFile = None,
) -> ExitCode:
    """Print a frozen split's hashes, to pin it from outside."""
    if shell is not ShellSyntax.POSIX and report_format is not ReportFormat.TEXT:
        raise UsageError("--shell requires --format text.")
    directory = resolve_directory(directory)
    pins = resolve_pins(directory, plan, contract_sha256, policy_sha256, fold_sha256)
    audit = partial(
        foldseal.register,
        directory,
        policy=policy,
        allow_columns=allow_columns,
        min_label_days=min_label_days,
        encoding=encoding,
        date_format=date_format,
        **pins,
    )
    report = run_audit(audit, output, _is_report_or_registration)
    if report_format is not ReportFormat.TEXT:
        write_text(render_report(report, report_format, verbose), output)
    elif report.ok:
        variables = report.audits[0].get_evidence(RegistrationEvidence)[0].register
        if not all(map(str.isprintable, variables.values())):
            raise UsageError("The directory's path contains a control character. Rename it.")
        assignments = (shell.format_assignment(name, value) for name, value in variables.items())
        write_text("".join(f"{assignment}\n" for assignment in assignments), output)
        if os.path.isabs(directory):
            write_text(_ABSOLUTE_PATH_WARNING, stream=sys.stderr)
    else:
        # A shell may evaluate standard output, so the report goes to standard error.
        write_text(render_report(report, report_format, verbose), stream=sys.stderr)
    return get_exit_code(report)


def _is_report_or_registration(path: Path) -> bool:
    """Return whether `path` is a report, or holds only the assignments that `register` prints."""
    with path.open("rb") as stream:
        return is_report(path) or all(re.match(_ASSIGNMENT_PATTERN, line) for line in stream)


def run_export(
    directory: options.Directory,
    plan: Annotated[
        str | None,
        Argument(
            metavar="[NAME]", description="The name of a stored plan, if not the default plan."
        ),
    ] = None,
    *,
    output: Annotated[
        Path,
        Option(
            "--output",
            metavar="FILE",
            description="A .csv or .parquet file, or - for CSV on standard output.",
            readable=False,
            rich_help_panel=options.DESTINATION_PANEL,
        ),
    ],
    policy: options.Policy = None,
    contract_sha256: options.ContractHash = None,
    policy_sha256: options.PolicyHash = None,
    fold_sha256: options.FoldHash = None,
    allow_columns: options.AllowedColumns = None,
    min_label_days: options.MinLabelDays = None,
    encoding: options.Encoding = None,
    date_format: options.DateFormat = None,
    report_format: options.FormatOption = ReportFormat.TEXT,
    verbose: options.Verbose = False,
) -> ExitCode:
    """Write the keys of each fold as a table."""
    pins = resolve_pins(directory, plan, contract_sha256, policy_sha256, fold_sha256)
    audit = partial(
        foldseal.export,
        directory,
        output=output,
        policy=policy,
        allow_columns=allow_columns,
        min_label_days=min_label_days,
        encoding=encoding,
        date_format=date_format,
        **pins,
    )
    if output != STANDARD_OUTPUT:
        return run_and_report(audit, report_format, None, verbose)
    report = run_audit(audit, None)
    write_text(render_report(report, report_format, verbose), stream=sys.stderr)
    return get_exit_code(report)
