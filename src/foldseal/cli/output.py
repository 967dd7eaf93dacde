"""Running an audit and writing its report. Rich is imported only for a terminal."""

import errno
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import TextIO

lazy from rich.console import Console
lazy from rich.text import Text

from foldseal.artifacts.outputs import STANDARD_OUTPUT, open_atomic_writer, validate_output_path
from foldseal.cli.exit_codes import ExitCode
from foldseal.errors import UsageError
from foldseal.files import PathLike
from foldseal.progress import show_progress
from foldseal.reports import ReportFormat
from foldseal.reports import text as text_report
from foldseal.reports.report import AuditError, Report
from foldseal.results.formatting import format_path
lazy from foldseal.reports.signatures import is_report


def run_and_report(
    audit: Callable[[], Report],
    report_format: ReportFormat,
    output: Path | None,
    verbose: bool,
    created_paths: Iterable[PathLike | None] = (),
) -> ExitCode:
    """Call `audit`, write its report to `output`, and return the exit code.

    `created_paths` are the paths that `audit` may create, which `output` must not name.
    """
    if output and any(path and Path(path).resolve() == output.resolve() for path in created_paths):
        raise UsageError(
            f"--output {format_path(output)} would overwrite a path that this run uses. "
            "Specify a different path."
        )
    report = run_audit(audit, output)
    if (
        report_format is ReportFormat.TEXT
        and output in (None, STANDARD_OUTPUT)
        and sys.stdout.isatty()
    ):
        print_to_terminal(report, verbose)
    else:
        write_text(render_report(report, report_format, verbose), output)
    return get_exit_code(report)


def run_audit(
    audit: Callable[[], Report],
    output: Path | None,
    is_replaceable: Callable[[Path], bool] | None = None,
) -> Report:
    """Call `audit` with progress bars, and return its report.

    If `audit` raises `AuditError`, return the report of that exception.
    """
    # Validated first, so that nothing is sealed by a run that cannot write its report.
    _validate_report_path(output, is_replaceable)
    try:
        with show_progress():
            report = audit()
    except AuditError as error:
        report = error.report
    # The run may have created a file at that path, such as a record.
    _validate_report_path(output, is_replaceable)
    return report


def _validate_report_path(
    output: Path | None, is_replaceable: Callable[[Path], bool] | None
) -> None:
    """Raise `UsageError` if writing to `output` would replace a file that is not a report."""
    if output and output != STANDARD_OUTPUT:
        validate_output_path(output, "an earlier report", is_replaceable or is_report)


def iter_page_paths(submissions: str, output_directory: str | None) -> Iterator[Path]:
    """Yield `output_directory`, and the page that `--each` writes there for each submission."""
    if output_directory:
        yield Path(output_directory)
        for child in Path(submissions).glob("*/"):
            yield Path(output_directory, f"{child.name}.html")


def get_exit_code(report: Report) -> ExitCode:
    """Return the exit code for the verdict of `report`."""
    return ExitCode.OK if report.ok else ExitCode.FINDINGS


def render_report(report: Report, report_format: ReportFormat, verbose: bool) -> str:
    """Return `report` in `report_format`. Only the text format depends on `verbose`."""
    if report_format is ReportFormat.TEXT:
        return text_report.render_text(report, verbose)
    return report_format.render_report(report)


def write_text(text: str, output: Path | None = None, stream: TextIO | None = None) -> None:
    """Write `text` as UTF-8 to the file `output`, else to `stream` or standard output."""
    content = text.encode(errors="backslashreplace")
    if output and output != STANDARD_OUTPUT:
        with open_atomic_writer(output) as file:
            file.write(content)
        return
    stream = stream or sys.stdout
    try:
        stream.flush()
        stream.buffer.write(content)
        stream.flush()
    except OSError as error:
        # Windows reports a closed pipe as EINVAL.
        if error.errno not in (errno.EPIPE, errno.EINVAL):
            raise
        # The reader closed the pipe, as `head` does. The exit code still gives the verdict.
        with suppress(OSError):
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def print_to_terminal(report: Report, verbose: bool) -> None:
    """Print the text report in color, wrapped to the terminal's width."""
    console = Console()
    document = Text("\n").join(
        Text.assemble(*wrapped_line.spans)
        for line in text_report.render_lines(report, verbose)
        for wrapped_line in line.wrap_to_width(console.width)
    )
    document.plain = document.plain.encode(console.encoding, "replace").decode(console.encoding)
    console.print(document, soft_wrap=True)
