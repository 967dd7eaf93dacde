"""The command `check`."""

from functools import partial
from typing import Annotated

from typer import Option

import foldseal
from foldseal.cli import options
from foldseal.cli.environment import resolve_contract_pin
from foldseal.cli.exit_codes import ExitCode
from foldseal.cli.output import run_and_report
from foldseal.reports import ReportFormat


def run_check(
    table: options.OptionalTable = None,
    split: options.SplitColumn = None,
    fold: Annotated[
        str | None,
        Option(
            "--fold",
            metavar="COL",
            description="The column of fold numbers.",
            rich_help_panel=options.SPLIT_PANEL,
        ),
    ] = None,
    train: options.TrainFile = None,
    validation: options.ValidationFile = None,
    test: options.TestFile = None,
    train_labels: Annotated[
        str | None,
        Option(
            "--train-labels",
            metavar="FILE",
            description="The labels of --train, in row order.",
            rich_help_panel=options.SPLIT_PANEL,
        ),
    ] = None,
    validation_labels: Annotated[
        str | None,
        Option(
            "--validation-labels",
            metavar="FILE",
            description="The labels of --validation, in row order.",
            rich_help_panel=options.SPLIT_PANEL,
        ),
    ] = None,
    test_labels: Annotated[
        str | None,
        Option(
            "--test-labels",
            metavar="FILE",
            description="The labels of --test, in row order.",
            rich_help_panel=options.SPLIT_PANEL,
        ),
    ] = None,
    sealed: Annotated[
        str | None,
        Option(
            "--sealed",
            metavar="DIR",
            description="Take the sides, roles and labels from this frozen directory.",
            rich_help_panel=options.SPLIT_PANEL,
        ),
    ] = None,
    contract_sha256: Annotated[
        str | None,
        Option(
            "--contract-sha256",
            metavar="HASH",
            description="With --sealed, pin the contract.",
            rich_help_panel=options.SPLIT_PANEL,
        ),
    ] = None,
    id: options.IdColumns = None,
    time: options.TimeColumns = None,
    label_time: options.LabelTimeColumn = None,
    horizon: Annotated[
        str | None,
        Option(
            "--horizon",
            metavar="SPAN",
            description="Instead of --label-time: 0, or a duration such as 30d.",
            rich_help_panel=options.COLUMNS_PANEL,
        ),
    ] = None,
    group: options.GroupColumns = None,
    group_patterns: options.GroupPatterns = None,
    label: options.LabelColumn = None,
    exact_ids: options.ExactIds = False,
    no_time: Annotated[
        bool,
        Option(
            "--no-time",
            description="Ignore the order of the table's dates.",
            rich_help_panel=options.CHECKS_PANEL,
        ),
    ] = False,
    groups: Annotated[
        str | None,
        Option(
            "--groups",
            metavar="shared|apart",
            description="Whether a group may occur on both sides.",
            show_default="apart",
            rich_help_panel=options.CHECKS_PANEL,
        ),
    ] = None,
    guarantee: Annotated[
        str | None,
        Option(
            "--guarantee",
            metavar="NAME",
            description="forward (default with --time), interval-disjoint, disjoint.",
            rich_help_panel=options.CHECKS_PANEL,
        ),
    ] = None,
    repeated: Annotated[
        bool,
        Option(
            "--repeated",
            description="Allow several folds to score a key.",
            rich_help_panel=options.CHECKS_PANEL,
        ),
    ] = False,
    keys_only: Annotated[
        bool,
        Option(
            "--keys-only",
            description="Do not examine the features.",
            rich_help_panel=options.CHECKS_PANEL,
        ),
    ] = False,
    allow_columns: options.IgnoredColumns = None,
    file_column: Annotated[
        str | None,
        Option(
            "--file-column",
            metavar="COL",
            description="Compare the files at this column's paths.",
            rich_help_panel=options.CHECKS_PANEL,
        ),
    ] = None,
    flagged_rows: Annotated[
        str | None,
        Option(
            "--flagged-rows",
            metavar="FILE",
            description="Write every flagged held-out row, as CSV or Parquet.",
            rich_help_panel=options.REPORT_PANEL,
        ),
    ] = None,
    predictions: Annotated[
        str | None,
        Option(
            "--predictions",
            metavar="FILE",
            description="Score these with and without the flagged rows.",
            rich_help_panel=options.REPORT_PANEL,
        ),
    ] = None,
    metric: Annotated[
        str | None,
        Option(
            "--metric",
            metavar="NAME",
            description="The metric for --predictions.",
            rich_help_panel=options.REPORT_PANEL,
        ),
    ] = None,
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
    """Find the leaks in a split that you already have."""
    if sealed is not None:
        contract_sha256 = resolve_contract_pin(contract_sha256)
    audit = partial(
        foldseal.check,
        table,
        split=split,
        fold=fold,
        train=train,
        validation=validation,
        test=test,
        train_labels=train_labels,
        validation_labels=validation_labels,
        test_labels=test_labels,
        sealed=sealed,
        contract_sha256=contract_sha256,
        id=id,
        time=time,
        label_time=label_time,
        horizon=horizon,
        group=group,
        group_patterns=group_patterns,
        label=label,
        exact_ids=exact_ids,
        no_time=no_time,
        groups=groups,
        guarantee=guarantee,
        repeated=repeated,
        keys_only=keys_only,
        allow_columns=allow_columns,
        file_column=file_column,
        flagged_rows=flagged_rows,
        predictions=predictions,
        metric=metric,
        encoding=encoding,
        date_format=date_format,
        time_unit=time_unit,
        sheet=sheet,
        no_header=no_header,
        missing_values=missing_values,
    )
    return run_and_report(audit, report_format, output, verbose, [flagged_rows])
