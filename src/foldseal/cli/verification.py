"""The body of `audit verify`. The pre-commit hook calls it without importing Typer."""

import os
from functools import partial
from pathlib import Path

import foldseal
from foldseal.cli.environment import resolve_directory, resolve_pins
from foldseal.cli.exit_codes import ExitCode
from foldseal.cli.output import iter_page_paths, run_and_report
from foldseal.course import variables
from foldseal.files import is_inside_directory
from foldseal.reports import ReportFormat


def run_verify(
    directories: list[str] | None = None,
    *,
    each: bool = False,
    output_dir: str | None = None,
    against: str | None = None,
    staged: bool = False,
    no_git: bool = False,
    rebuild: bool = False,
    plan: str | None = None,
    policy: str | None = None,
    contract_sha256: str | None = None,
    policy_sha256: str | None = None,
    fold_sha256: str | None = None,
    allow_columns: list[str] | None = None,
    min_label_days: float | None = None,
    encoding: str | None = None,
    date_format: str | None = None,
    report_format: ReportFormat = ReportFormat.TEXT,
    verbose: bool = False,
    output: Path | None = None,
) -> ExitCode:
    """Verify `directories` with the pins in the options and the environment, and report."""
    roots = directories or ([] if staged else [resolve_directory(None)])
    pinned_directory = _select_pinned_directory(roots or [os.curdir], each)
    pins = resolve_pins(pinned_directory, plan, contract_sha256, policy_sha256, fold_sha256)
    audit = partial(
        foldseal.verify,
        *roots,
        each=each,
        output_dir=output_dir,
        against=against,
        staged=staged,
        no_git=no_git,
        rebuild=rebuild,
        policy=policy,
        allow_columns=allow_columns,
        min_label_days=min_label_days,
        encoding=encoding,
        date_format=date_format,
        **pins,
    )
    created_paths = iter_page_paths(roots[0], output_dir) if each and roots else ()
    return run_and_report(audit, report_format, output, verbose, created_paths)


def _select_pinned_directory(roots: list[str], each: bool) -> str:
    """Return the directory to which the runner's path variables must refer."""
    runner_directory = os.environ.get(variables.DIRECTORY)
    # With `each`, the variables of a reference directory pin every submission.
    if runner_directory and (
        each or any(is_inside_directory(Path(runner_directory), Path(root)) for root in roots)
    ):
        return runner_directory
    return roots[0]
