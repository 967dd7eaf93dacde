"""The command `replay`."""

from functools import partial
from typing import Annotated, Literal

from typer import Argument, Option

import foldseal
from foldseal.cli import options
from foldseal.cli.exit_codes import ExitCode
from foldseal.cli.output import run_and_report
from foldseal.cli.signals import interrupt_on_termination
from foldseal.errors import UsageError
from foldseal.files import get_table_stem
from foldseal.reports import ReportFormat
from foldseal.results.formatting import quote_value


def run_replay(
    table: options.Table,
    command: Annotated[
        list[str],
        Argument(
            metavar="-- COMMAND...",
            description="The program, such as: python features.py {input} {output}",
        ),
    ],
    id: options.IdColumns = None,
    time: options.TimeColumns = None,
    label: options.LabelColumn = None,
    label_time: options.LabelTimeColumn = None,
    split: options.SplitColumn = None,
    sources: Annotated[
        list[str] | None,
        Option(
            "--source",
            metavar="FILE:COL",
            description="An additional input table and its timestamp column. "
            "The command gets it as {STEM}, its name without the suffix. Repeatable.",
            rich_help_panel=options.PROGRAM_PANEL,
        ),
    ] = None,
    source_delays: Annotated[
        list[str] | None,
        Option(
            "--source-delay",
            metavar="NAME=SPAN",
            description="How long after its timestamp a source's row is known, "
            "such as hourly=1h or filings=0. Repeatable.",
            rich_help_panel=options.PROGRAM_PANEL,
        ),
    ] = None,
    runs: Annotated[
        str,
        Option(
            "--runs",
            metavar="N|all",
            description="The maximum number of runs; all tries every cutoff.",
            rich_help_panel=options.PROGRAM_PANEL,
        ),
    ] = "24",
    timeout: Annotated[
        float | None,
        Option(
            "--timeout",
            metavar="SECONDS",
            description="The time limit of each run.",
            show_default="600",
            rich_help_panel=options.PROGRAM_PANEL,
        ),
    ] = None,
    allow_columns: options.IgnoredColumns = None,
    encoding: options.Encoding = None,
    date_format: options.DateFormat = None,
    time_unit: options.TimeUnit = None,
    sheet: options.Sheet = None,
    no_header: options.NoHeader = False,
    missing_values: options.MissingValues = None,
    report_format: options.FormatOption = ReportFormat.TEXT,
    verbose: options.Verbose = False,
    output: options.ReportFile = None,
) -> ExitCode:
    """Find look-ahead in the program that makes your features."""
    audit = partial(
        foldseal.replay,
        command,
        table,
        sources=_parse_sources(sources or []),
        source_delays=_parse_source_delays(source_delays or []),
        runs=_parse_runs(runs),
        id=id,
        time=time,
        label=label,
        label_time=label_time,
        split=split,
        timeout=timeout,
        allow_columns=allow_columns,
        encoding=encoding,
        date_format=date_format,
        time_unit=time_unit,
        sheet=sheet,
        no_header=no_header,
        missing_values=missing_values,
    )
    with interrupt_on_termination():
        # The program may create any file that its arguments name.
        return run_and_report(audit, report_format, output, verbose, created_paths=command)


def _parse_runs(value: str) -> int | Literal["all"]:
    """Parse the value of `--runs`."""
    if value != "all" and not value.isdecimal():
        raise UsageError(f"--runs must be all or an integer, not {quote_value(value)}.")
    return "all" if value == "all" else int(value)


def _parse_sources(values: list[str]) -> dict[str, tuple[str, str]]:
    """Parse the values of `--source` into a file and a column for each file stem."""
    sources = {}
    for value in values:
        # Split at the last colon, since a Windows path contains one.
        file, _, column = value.rpartition(":")
        if not file or not column:
            raise UsageError(
                f"--source must be FILE:COL, as in filings.csv:announced, not {value}."
            )
        stem = get_table_stem(file)
        if stem in sources:
            raise UsageError(f"Two sources have the name {quote_value(stem)}. Rename one file.")
        sources[stem] = file, column
    return sources


def _parse_source_delays(values: list[str]) -> dict[str, str]:
    """Parse the values of `--source-delay` into a span for each source name."""
    delays = {}
    for value in values:
        name, _, span = value.rpartition("=")
        if not name or not span:
            raise UsageError(f"--source-delay must be NAME=SPAN, as in hourly=1h, not {value}.")
        if name in delays:
            raise UsageError(f"--source-delay names {quote_value(name)} twice.")
        delays[name] = span
    return delays
