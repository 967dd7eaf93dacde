"""The public function `freeze`."""

import os
from collections.abc import Mapping
from dataclasses import replace
from datetime import timedelta
from numbers import Integral, Real
from pathlib import Path
from typing import cast

from foldseal.api.validation import (
    ColumnNames,
    parse_column_name,
    parse_directory,
    parse_read_options,
    parse_roles,
    validate_keywords,
)
from foldseal.dataset.schema import LabelKind
from foldseal.errors import UsageError
from foldseal.files import PathLike
from foldseal.freezing.options import (
    ExtensionOptions,
    FreezeOptions,
    LabelOptions,
    NewSplitOptions,
    OutputOptions,
    PredefinedSplitOptions,
    SplitBoundary,
    SplitOptions,
    parse_horizon,
)
from foldseal.freezing.pipeline import freeze_table
from foldseal.reports.report import Report, require_passing_audit
from foldseal.results.formatting import format_path
from foldseal.tables.io.source import get_table_name, get_table_paths
from foldseal.tables.io.table_types import FrameLike, SplitTables, TableLike


@validate_keywords
def freeze(
    table: PathLike | FrameLike | None = None,
    out: PathLike | None = None,
    *,
    extends: PathLike | None = None,
    accept_restated: bool = False,
    parent_test_labels: PathLike | None = None,
    train: PathLike | FrameLike | None = None,
    validation: PathLike | FrameLike | None = None,
    test: PathLike | FrameLike | None = None,
    split: str | None = None,
    purge: bool = False,
    label: str | None = None,
    label_kind: str | None = None,
    metric: str | None = None,
    positive: str | int | None = None,
    drop_unlabelled: bool = False,
    id: ColumnNames = None,
    exact_ids: bool = False,
    group: ColumnNames = None,
    group_patterns: ColumnNames = None,
    groups: str | None = None,
    time: ColumnNames = None,
    time_unit: str | None = None,
    label_time: str | None = None,
    horizon: int | str | timedelta | None = None,
    no_time: bool = False,
    validation_start: object = None,
    test_start: object = None,
    validation_size: float | None = None,
    test_size: float | None = None,
    seed: int | None = None,
    stratify: bool = False,
    keys_only: bool = False,
    allow_predictable_keys: bool = False,
    test_labels: PathLike | None = None,
    contract_id: str | None = None,
    dry_run: bool = False,
    encoding: str | None = None,
    date_format: str | None = None,
    sheet: str | None = None,
    no_header: bool = False,
    missing_values: ColumnNames = None,
) -> Report:
    """Split a table, or take an existing split, and seal it in a directory.

    Parameters
    ----------
    table : path or frame, optional
        The table to split. Pass either this or `train`.
    out : path, optional
        The frozen directory to create. Required unless `dry_run` is set.
    extends : path, optional
        An earlier frozen directory, which `table` continues with later times. Roles, label kind,
        metric and default policy come from it, and no scored row is tested again.
    accept_restated : bool
        With `extends`, whether to accept rows of the parent that were removed or restated. The
        contract records their number.
    parent_test_labels : path, optional
        With `extends`, the parent's test-labels file, to detect restated test labels.
    train : path or frame, optional
        The train table, if each side is a separate table.
    validation : path or frame, optional
        The validation table. Requires `train`.
    test : path or frame, optional
        The test table. Requires `train`.
    split : str, optional
        The column that assigns each row to train, validation or test.
    purge : bool
        Whether to drop the leaking rows of an existing timed split, instead of failing.
    label : str, optional
        The label column.
    label_kind : {"binary", "classes", "numeric"}, optional
        The type of the label. By default it is inferred from the development labels.
    metric : str, optional
        The primary metric to register for the test set.
    positive : str or int, optional
        The positive class of a label with two classes.
    drop_unlabelled : bool
        Whether to drop and count the rows that have no label.
    id : str or list of str, optional
        The id columns. Together with `time`, they form each row's key.
    exact_ids : bool
        Whether ids such as `17` and `17.0`, or `A` and `a`, are distinct.
    group : str or list of str, optional
        Columns whose equal values identify the rows of one group, such as a patient id.
    group_patterns : str or list of str, optional
        Groups as `"COL:REGEX"`: the first capture of a regular expression in a column.
    groups : {"apart", "shared"}, optional
        Whether a group may occur in several splits. Required with both `time` and `group`.
        Without `group`, `"shared"` accepts a random split that divides undeclared groups.
    time : str or list of str, optional
        The column of prediction times, or two columns that together form the time.
    time_unit : {"s", "ms", "us", "ns", "step"}, optional
        The unit of numeric times.
    label_time : str, optional
        The column of the times at which the labels become known.
    horizon : int, str or timedelta, optional
        The delay of the label, instead of `label_time`: a number of rows in the same series, or a
        duration such as `"30d"`.
    no_time : bool
        Whether to ignore the order of the table's dates.
    validation_start : str, date or number, optional
        The first time of the validation split.
    test_start : str, date or number, optional
        The first time of the test split.
    validation_size : float, optional
        The fraction of times, groups or rows for validation. The default is 0.2, and 0 omits it.
    test_size : float, optional
        The fraction of times, groups or rows for test. The default is 0.2, and 0 omits it.
    seed : int, optional
        The seed of a random split. The default is 0.
    stratify : bool
        Whether to stratify the test split, using the secret key in `test_labels`.
    keys_only : bool
        Whether to skip the search for duplicate rows and undeclared groups.
    allow_predictable_keys : bool
        Whether to accept keys that predict the label. The contract records this.
    test_labels : path, optional
        The CSV file, outside `out`, that receives the test labels and the secret key.
    contract_id : str, optional
        A name for the split.
    dry_run : bool
        Whether to report the split without writing anything.
    encoding : str, optional
        The encoding of text files, if not UTF-8.
    date_format : str, optional
        The `strptime` format of the times, such as `"%d/%m/%Y"`.
    sheet : str, optional
        The sheet to read from a workbook.
    no_header : bool
        Whether the first row is data. The columns are then named `#1`, `#2` and so on.
    missing_values : str, number or list, optional
        Additional tokens to read as missing in labels and features.

    Returns
    -------
    Report
        The passing audit of the new split.

    Raises
    ------
    AuditError
        If the audit has findings, which `error.report` holds.
    UsageError
        If an argument is invalid, or the operation cannot be completed.

    Examples
    --------
    >>> foldseal.freeze("prices.csv", "split", id="ticker", time="day", horizon=5, label="up")
    >>> foldseal.freeze("february.csv", "splits/02", extends="splits/01", horizon=5)
    """
    string_arguments = {
        "label_kind": label_kind,
        "metric": metric,
        "groups": groups,
        "sheet": sheet,
    }
    string_arguments |= {
        "contract_id": contract_id,
        "encoding": encoding,
        "date_format": date_format,
    }
    _validate_types(string_arguments | {"time_unit": time_unit}, (str, type(None)), "a string")
    sizes = {"validation_size": validation_size, "test_size": test_size}
    _validate_types(sizes, (Real, type(None)), "a number")
    _validate_types({"seed": seed}, (Integral, type(None)), "an integer")
    _validate_types(
        {
            "out": out,
            "test_labels": test_labels,
            "extends": extends,
            "parent_test_labels": parent_test_labels,
        },
        (str, os.PathLike, type(None)),
        "a path",
    )

    source = _resolve_input_table(table, SplitTables(train, validation, test), split)
    boundaries = (
        SplitBoundary("validation", validation_start, validation_size),
        SplitBoundary("test", test_start, test_size),
    )
    split_options: SplitOptions = NewSplitOptions(
        *boundaries, None if seed is None else int(seed), bool(stratify)
    )
    is_predefined = split is not None or isinstance(source, SplitTables)
    has_split_options = (
        stratify or seed is not None or any(boundary.is_explicit for boundary in boundaries)
    )
    if extends is not None:
        if is_predefined or has_split_options or purge or no_time:
            raise UsageError(
                "--extends derives the split from the parent, so it takes one TABLE and no split "
                "sizes, start times, --split, --purge, --no-time, --seed or --stratify."
            )
        split_options = ExtensionOptions(
            parse_directory(extends, "--extends"),
            bool(accept_restated),
            None if parent_test_labels is None else Path(parent_test_labels),
        )
    elif accept_restated or parent_test_labels is not None:
        raise UsageError("--accept-restated and --parent-test-labels require --extends.")
    elif is_predefined:
        if has_split_options:
            raise UsageError(
                "A predefined split takes no split sizes, start times, --seed or --stratify."
            )
        split_options = PredefinedSplitOptions(parse_column_name(split), bool(purge))
    elif purge:
        raise UsageError("--purge requires --split or --train. A new split is always purged.")
    roles = parse_roles(id, time, label_time, group, label, group_patterns)
    label_delay = parse_horizon(horizon)
    if roles.label_time and roles.label_time == roles.time and label_delay is None:
        roles, label_delay = replace(roles, label_time=None), 0
    output_options = OutputOptions(_resolve_path(out), _resolve_path(test_labels), bool(dry_run))
    for path in get_table_paths(source):
        output_options.require_path_outside_directory("The table", path)
    kind, positive_class = (
        cast(LabelKind | None, label_kind),
        None if positive is None else str(positive),
    )
    options = FreezeOptions(
        roles=roles,
        read_options=parse_read_options(
            encoding, date_format, sheet, time_unit, no_header, missing_values
        ),
        horizon=label_delay,
        no_time=bool(no_time),
        split=split_options,
        groups=groups,
        label=LabelOptions(kind, metric, positive_class, bool(drop_unlabelled)),
        exact_ids=bool(exact_ids),
        keys_only=bool(keys_only),
        allow_predictable_keys=bool(allow_predictable_keys),
        contract_id=contract_id,
        output=output_options,
    )
    name = get_table_name(source) if out is None else format_path(out)
    return require_passing_audit(freeze_table(source, options, name))


def _validate_types(keywords: Mapping[str, object], types: tuple[type, ...], expected: str) -> None:
    for keyword, value in keywords.items():
        if not isinstance(value, types):
            raise UsageError(f"{keyword} must be {expected}, not {type(value).__name__}.")


def _resolve_input_table(
    table: TableLike | None, split_tables: SplitTables, split: str | None
) -> TableLike:
    if (table is None) == (not split_tables.tables_by_split):
        raise UsageError("Pass either one TABLE, or a table for each side, starting with --train.")
    if split_tables.tables_by_split and split is not None:
        raise UsageError(
            "--split names a column of one TABLE, and cannot be combined with --train."
        )
    return split_tables if table is None else table


def _resolve_path(path: PathLike | None) -> Path | None:
    if path == "":
        raise UsageError("--out and --test-labels must not be empty.")
    return None if path is None else Path(path).resolve()
