"""The command `freeze`."""

from functools import partial
from typing import Annotated

from typer import Option

import foldseal
from foldseal.cli import options
from foldseal.cli.exit_codes import ExitCode
from foldseal.cli.output import run_and_report
from foldseal.reports import ReportFormat


def run_freeze(
    table: options.OptionalTable = None,
    out: Annotated[
        str | None,
        Option(
            "--out",
            metavar="DIR",
            description="The frozen directory to create.",
            rich_help_panel=options.DESTINATION_PANEL,
        ),
    ] = None,
    test_labels: Annotated[
        str | None,
        Option(
            "--test-labels",
            metavar="FILE",
            description="Write the test labels to this file, outside DIR.",
            rich_help_panel=options.DESTINATION_PANEL,
        ),
    ] = None,
    extends: Annotated[
        str | None,
        Option(
            "--extends",
            metavar="DIR",
            description="Continue this frozen directory with the table's later times.",
            rich_help_panel=options.DESTINATION_PANEL,
        ),
    ] = None,
    accept_restated: Annotated[
        bool,
        Option(
            "--accept-restated",
            description="With --extends, accept removed or restated rows.",
            rich_help_panel=options.DESTINATION_PANEL,
        ),
    ] = False,
    parent_test_labels: Annotated[
        str | None,
        Option(
            "--parent-test-labels",
            metavar="FILE",
            description="With --extends, also compare the table with the parent's test labels.",
            rich_help_panel=options.DESTINATION_PANEL,
        ),
    ] = None,
    contract_id: Annotated[
        str | None,
        Option(
            "--contract-id",
            metavar="NAME",
            description="A name for the split.",
            rich_help_panel=options.DESTINATION_PANEL,
        ),
    ] = None,
    dry_run: Annotated[
        bool,
        Option(
            "--dry-run",
            description="Report the split without writing any file.",
            rich_help_panel=options.DESTINATION_PANEL,
        ),
    ] = False,
    id: options.IdColumns = None,
    exact_ids: options.ExactIds = False,
    group: options.GroupColumns = None,
    group_patterns: options.GroupPatterns = None,
    time: options.TimeColumns = None,
    label: options.LabelColumn = None,
    label_time: options.LabelTimeColumn = None,
    horizon: Annotated[
        str | None,
        Option(
            "--horizon",
            metavar="N",
            description="The label's delay: N rows of the same id, or a duration such as 30d.",
            rich_help_panel=options.LABEL_PANEL,
        ),
    ] = None,
    label_kind: Annotated[
        str | None,
        Option(
            "--label-kind",
            metavar="KIND",
            description="binary, classes or numeric.",
            rich_help_panel=options.LABEL_PANEL,
        ),
    ] = None,
    metric: Annotated[
        str | None,
        Option(
            "--metric",
            metavar="NAME",
            description="The primary metric for the test set.",
            rich_help_panel=options.LABEL_PANEL,
        ),
    ] = None,
    positive: Annotated[
        str | None,
        Option(
            "--positive",
            metavar="VALUE",
            description="The positive class of a label with two classes.",
            rich_help_panel=options.LABEL_PANEL,
        ),
    ] = None,
    drop_unlabelled: Annotated[
        bool,
        Option(
            "--drop-unlabelled",
            description="Drop rows with an empty label.",
            rich_help_panel=options.LABEL_PANEL,
        ),
    ] = False,
    train: options.TrainFile = None,
    validation: options.ValidationFile = None,
    test: options.TestFile = None,
    split: Annotated[
        str | None,
        Option(
            "--split",
            metavar="COL",
            description="Seal the existing split in this column.",
            rich_help_panel=options.SPLIT_PANEL,
        ),
    ] = None,
    purge: Annotated[
        bool,
        Option(
            "--purge",
            description="Drop the leaking rows of an existing split.",
            rich_help_panel=options.SPLIT_PANEL,
        ),
    ] = False,
    groups: Annotated[
        str | None,
        Option(
            "--groups",
            metavar="shared|apart",
            description="Whether a group may occur in several splits.",
            rich_help_panel=options.SPLIT_PANEL,
        ),
    ] = None,
    no_time: Annotated[
        bool,
        Option(
            "--no-time",
            description="Split at random, although the table has dates.",
            rich_help_panel=options.SPLIT_PANEL,
        ),
    ] = False,
    validation_start: Annotated[
        str | None,
        Option(
            "--validation-start",
            metavar="T",
            description="Validation's first time.",
            rich_help_panel=options.SPLIT_PANEL,
        ),
    ] = None,
    test_start: Annotated[
        str | None,
        Option(
            "--test-start",
            metavar="T",
            description="Test's first time.",
            rich_help_panel=options.SPLIT_PANEL,
        ),
    ] = None,
    validation_size: Annotated[
        float | None,
        Option(
            "--validation-size",
            metavar="F",
            description="The split's fraction of the data; 0 omits it.",
            show_default="0.2",
            rich_help_panel=options.SPLIT_PANEL,
        ),
    ] = None,
    test_size: Annotated[
        float | None,
        Option(
            "--test-size",
            metavar="F",
            description="The split's fraction of the data; 0 omits it.",
            show_default="0.2",
            rich_help_panel=options.SPLIT_PANEL,
        ),
    ] = None,
    seed: Annotated[
        int | None,
        Option(
            "--seed",
            metavar="N",
            description="The seed of a random split.",
            show_default="0",
            rich_help_panel=options.SPLIT_PANEL,
        ),
    ] = None,
    stratify: Annotated[
        bool,
        Option(
            "--stratify",
            description="Stratify the test split, using the secret key of --test-labels.",
            rich_help_panel=options.SPLIT_PANEL,
        ),
    ] = False,
    keys_only: Annotated[
        bool,
        Option(
            "--keys-only",
            description="Do not search for duplicate rows or undeclared groups.",
            rich_help_panel=options.CHECKS_PANEL,
        ),
    ] = False,
    allow_predictable_keys: Annotated[
        bool,
        Option(
            "--allow-predictable-keys",
            description="Accept keys that predict the label.",
            rich_help_panel=options.CHECKS_PANEL,
        ),
    ] = False,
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
    """Split a table, or take your own split, and seal it."""
    audit = partial(
        foldseal.freeze,
        table,
        out=out,
        test_labels=test_labels,
        extends=extends,
        accept_restated=accept_restated,
        parent_test_labels=parent_test_labels,
        contract_id=contract_id,
        dry_run=dry_run,
        id=id,
        exact_ids=exact_ids,
        group=group,
        group_patterns=group_patterns,
        time=time,
        label=label,
        label_time=label_time,
        horizon=horizon,
        label_kind=label_kind,
        metric=metric,
        positive=positive,
        drop_unlabelled=drop_unlabelled,
        train=train,
        validation=validation,
        test=test,
        split=split,
        purge=purge,
        groups=groups,
        no_time=no_time,
        validation_start=validation_start,
        test_start=test_start,
        validation_size=validation_size,
        test_size=test_size,
        seed=seed,
        stratify=stratify,
        keys_only=keys_only,
        allow_predictable_keys=allow_predictable_keys,
        encoding=encoding,
        date_format=date_format,
        time_unit=time_unit,
        sheet=sheet,
        no_header=no_header,
        missing_values=missing_values,
    )
    return run_and_report(audit, report_format, output, verbose, created_paths=[out, test_labels])
