"""The HTML report: a self-contained page, a notebook fragment, or one page per submission."""

from dataclasses import replace
from functools import cache, partial
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from foldseal.artifacts import layout
from foldseal.artifacts.outputs import open_atomic_writer, validate_output_path
from foldseal.reports import scores, verdicts
from foldseal.reports.finding_groups import describe_other_folds, group_findings
from foldseal.reports.locations import format_location
from foldseal.reports.report import Report
from foldseal.reports.signatures import is_submission_page
from foldseal.results.formatting import escape_unprintable_text
from foldseal.results.result import Audit
from foldseal.results.scores import GraderNote, SubmissionRank, format_interval, format_number

_RESTORE_REMEDIATION = "Restore the frozen directory as it was distributed."


def render_html(report: Report, command: str | None = None) -> str:
    """Return `report` as an HTML page. A submission's page records the generating `command`."""
    return _get_environment().get_template("page.html").render(report=report, command=command)


def render_fragment(report: Report) -> str:
    """Return `report` as an HTML fragment for a notebook."""
    return _get_environment().get_template("report.html").render(report=report)


def write_pages(report: Report, output_directory: Path, command: str) -> None:
    """Write one HTML page per submission in `report` to `output_directory`.

    Each page contains only the data of its own submission. No page is written if any page would
    overwrite a file that `command` did not write.
    """
    output_directory.mkdir(parents=True, exist_ok=True)
    pages = {
        output_directory / f"{audits[0].submission}.html": audits
        for audits in report.by_submission()
        if audits[0].submission is not None
    }
    for path in pages:
        validate_output_path(
            path, f"a page of `{command} --each`", partial(is_submission_page, command=command)
        )
    for path, audits in pages.items():
        page = render_html(Report(list(map(_remove_grader_content, audits))), command)
        with open_atomic_writer(path) as stream:
            stream.write(page.encode(errors="backslashreplace"))


def _remove_grader_content(audit: Audit) -> Audit:
    """Return `audit` without its rank, its grader notes, and any advice to retire a contract.

    Only the grader may retire the contract that all submissions share.
    """
    findings = tuple(
        replace(finding, remediation=_RESTORE_REMEDIATION)
        if layout.RETIRED in finding.advice
        else finding
        for finding in audit.findings
    )
    audit = replace(audit, results=replace(audit.results, findings=findings))
    return audit.exclude_types(SubmissionRank, GraderNote)


@cache
def _get_environment() -> Environment:
    """Return the Jinja environment, which escapes HTML and unprintable characters."""
    environment = Environment(
        loader=PackageLoader(__package__),
        auto_reload=False,
        autoescape=True,
        undefined=StrictUndefined,
        finalize=lambda value: escape_unprintable_text(value) if type(value) is str else value,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.globals.update(
        format_location=format_location,
        scores=scores,
        verdicts=verdicts,
        group_findings=group_findings,
        describe_other_folds=describe_other_folds,
        format_number=format_number,
        format_interval=format_interval,
    )
    return environment
