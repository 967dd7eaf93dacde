"""The command `trace`."""

from functools import partial
from typing import Annotated

from typer import Argument, Option

import foldseal
from foldseal.artifacts.outputs import STANDARD_OUTPUT
from foldseal.cli import options
from foldseal.cli.exit_codes import ExitCode
from foldseal.cli.output import run_and_report
from foldseal.cli.signals import interrupt_on_termination
from foldseal.reports import ReportFormat
from foldseal.reports.report import IncompleteRunError

_SEALED_PANEL = "Sealed folds"


def run_trace(
    command: Annotated[
        list[str],
        Argument(
            metavar="SCRIPT | NOTEBOOK | -- COMMAND...",
            description="The program to execute, such as: -- python train.py --epochs 5",
        ),
    ],
    sealed: Annotated[
        str | None,
        Option(
            "--sealed",
            metavar="DIR",
            description="A frozen directory, whose folds every score must use.",
            rich_help_panel=_SEALED_PANEL,
        ),
    ] = None,
    table: Annotated[
        str | None,
        Option(
            "--table",
            metavar="FILE",
            description="The table with the frozen keys and the program's features.",
            rich_help_panel=_SEALED_PANEL,
        ),
    ] = None,
    plan: Annotated[
        str | None,
        Option(
            "--plan",
            metavar="NAME",
            description="A stored plan other than the default one.",
            rich_help_panel=_SEALED_PANEL,
        ),
    ] = None,
    allow_steps: Annotated[
        list[str] | None,
        Option(
            "--allow-step",
            metavar="NAME",
            description="A step that may be fitted on held-out rows, such as StandardScaler. "
            "Repeatable.",
            rich_help_panel=options.PROGRAM_PANEL,
        ),
    ] = None,
    python: Annotated[
        str | None,
        Option(
            "--python",
            metavar="EXECUTABLE",
            description="The interpreter for a script or a notebook, if not Foldseal's own.",
            rich_help_panel=options.PROGRAM_PANEL,
        ),
    ] = None,
    timeout: Annotated[
        float | None,
        Option(
            "--timeout",
            metavar="SECONDS",
            description="The time limit of the program.",
            show_default="3600",
            rich_help_panel=options.PROGRAM_PANEL,
        ),
    ] = None,
    encoding: options.Encoding = None,
    report_format: options.FormatOption = ReportFormat.TEXT,
    verbose: options.Verbose = False,
    output: options.ReportFile = None,
) -> ExitCode:
    """Run a training script or notebook, and audit its fits and scores."""
    audit = partial(
        foldseal.trace,
        command,
        sealed=sealed,
        table=table,
        plan=plan,
        allow_steps=allow_steps,
        timeout=timeout,
        python=python,
        # The program's output would corrupt a report that another program parses.
        output_to_stderr=report_format is not ReportFormat.TEXT
        and output in (None, STANDARD_OUTPUT),
        encoding=encoding,
    )
    try:
        with interrupt_on_termination():
            return run_and_report(audit, report_format, output, verbose, created_paths=command)
    except IncompleteRunError as error:
        if (report := error.report) is not None:
            run_and_report(lambda: report, report_format, output, verbose)
        raise
