"""The public function `check`."""

from collections.abc import Iterable
from datetime import timedelta
from pathlib import Path
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from foldseal.api.validation import (
    ColumnNames,
    parse_column_name,
    parse_column_names,
    parse_read_options,
    parse_roles,
    parse_sha256,
    validate_keywords,
)
from foldseal.checking.options import CheckOptions, parse_guarantee, validate_horizon
from foldseal.checking.pipeline import audit_external_split, audit_table
from foldseal.checking.splits import FoldsLike, SplitterLike
from foldseal.dataset.schema import Roles
from foldseal.errors import UsageError
from foldseal.files import PathLike
from foldseal.reports.report import Report
from foldseal.results.result import Audit
from foldseal.tables.frames.detection import is_frame
from foldseal.tables.io.source import is_path, materialize_table
from foldseal.tables.io.table_types import (
    FrameLike,
    LabelsLike,
    SplitTables,
    TableLike,
    add_separate_labels,
)
from foldseal.verifying.pins import PinnedHashes
lazy from foldseal.api.directory import audit_single_directory
lazy from foldseal.api.score_impact import add_score_impact
lazy from foldseal.checking.flagged_rows import validate_flagged_rows_path, write_flagged_rows
lazy from foldseal.checking.sealed import apply_contract_options, check_sealed_table
lazy from foldseal.freezing.options import parse_horizon
lazy from foldseal.verifying.options import VerifyOptions

_USAGE_MESSAGE = (
    "Pass one table, alone or with --split, --fold or --sealed, or pass --train with --validation "
    "or --test. In Python, a splitter or (fit, score) row indices must be followed by their frame, "
    "and two frames are passed as train= and test=."
)


@validate_keywords
def check(
    splits: FoldsLike | PathLike | FrameLike | None = None,
    frame: FrameLike | None = None,
    *,
    split: str | None = None,
    fold: str | None = None,
    train: PathLike | FrameLike | None = None,
    validation: PathLike | FrameLike | None = None,
    test: PathLike | FrameLike | None = None,
    train_labels: LabelsLike | None = None,
    validation_labels: LabelsLike | None = None,
    test_labels: LabelsLike | None = None,
    id: ColumnNames = None,
    time: ColumnNames = None,
    label_time: str | None = None,
    horizon: int | str | timedelta | None = None,
    group: ColumnNames = None,
    group_patterns: ColumnNames = None,
    label: str | None = None,
    no_time: bool = False,
    groups: str | None = None,
    exact_ids: bool = False,
    guarantee: str | None = None,
    repeated: bool = False,
    sealed: PathLike | None = None,
    contract_sha256: str | None = None,
    keys_only: bool = False,
    allow_columns: ColumnNames = None,
    file_column: str | None = None,
    flagged_rows: PathLike | None = None,
    predictions: PathLike | FrameLike | NDArray[Any] | None = None,
    metric: str | None = None,
    encoding: str | None = None,
    date_format: str | None = None,
    time_unit: str | None = None,
    sheet: str | None = None,
    no_header: bool = False,
    missing_values: ColumnNames = None,
) -> Report:
    """Find the leaks in an existing split, or in the folds of a splitter.

    Call it as `check(table, split=...)`, `check(train=..., test=...)`, `check(splitter, frame)` or
    `check(table, sealed=...)`. Every column without a role is examined as a feature. A table
    without a split, as in `check(table, label=...)`, is examined on a trial split.

    Parameters
    ----------
    splits : path, frame, splitter or iterable, optional
        A table, a scikit-learn splitter, one pair of (fit, score) row indices, or an iterable of
        pairs. A splitter receives the columns `label` and `group` as its `y` and `groups`.
    frame : frame, optional
        The frame that a splitter or row indices in `splits` refer to.
    split : str, optional
        The column that assigns each row to train, validation or test.
    fold : str, optional
        The column that assigns each row to a fold.
    train : path or frame, optional
        The train table, if each side is a separate table. A side may also be a NumPy array, a
        SciPy sparse matrix, or a `.npy` or `.npz` file.
    validation : path or frame, optional
        The validation table. Requires `train`.
    test : path or frame, optional
        The test table. Requires `train`.
    train_labels : array, list, Series or path, optional
        The labels of `train` in row order, if they are not one of its columns.
    validation_labels : array, list, Series or path, optional
        The labels of `validation` in row order, if they are not one of its columns.
    test_labels : array, list, Series or path, optional
        The labels of `test` in row order, if they are not one of its columns.
    id : str or list of str, optional
        The id columns. Together with `time`, they form each row's key.
    time : str or list of str, optional
        The column of prediction times, or two columns that together form the time.
    label_time : str, optional
        The column of the times at which the labels become known.
    horizon : 0, str or timedelta, optional
        The delay of every label, instead of `label_time`: 0, or a duration such as `"30d"`.
    group : str or list of str, optional
        Columns whose equal values identify the rows of one group, such as a patient id.
    group_patterns : str or list of str, optional
        Groups as `"COL:REGEX"`: the first capture of a regular expression in a column.
    label : str, optional
        The label column.
    no_time : bool
        Whether to ignore the order of the table's dates.
    groups : {"apart", "shared"}, optional
        Whether a group may occur on both sides. The default is `"apart"`.
    exact_ids : bool
        Whether ids such as `17` and `17.0`, or `A` and `a`, are distinct.
    guarantee : {"forward", "interval-disjoint", "disjoint"}, optional
        The invariant to check. With `time`, the default is `"forward"`.
    repeated : bool
        Whether several folds may score the same key.
    sealed : path, optional
        A frozen directory that supplies the sides, column roles and labels.
    contract_sha256 : str, optional
        The expected SHA-256 of the contract in `sealed`.
    keys_only : bool
        Whether to skip the features.
    allow_columns : str or list of str, optional
        Features to exclude from the examination.
    file_column : str, optional
        A column of paths whose files are compared byte for byte. A path is relative to its table,
        or for a frame to the working directory.
    flagged_rows : path, optional
        A CSV or Parquet file to write, with every held-out row that a row-level rule flagged.
    predictions : path, frame or array, optional
        Predictions for the last side, to score with and without its flagged rows. Requires `label`.
    metric : str, optional
        The metric for `predictions`. The default depends on the label, as in `score`.
    encoding : str, optional
        The encoding of text files, if not UTF-8.
    date_format : str, optional
        The `strptime` format of the times, such as `"%d/%m/%Y"`.
    time_unit : {"s", "ms", "us", "ns", "step"}, optional
        The unit of numeric times.
    sheet : str, optional
        The sheet to read from a workbook.
    no_header : bool
        Whether the first row is data. The columns are then named `#1`, `#2` and so on.
    missing_values : str, number or list, optional
        Additional tokens to read as missing in labels and features.

    Returns
    -------
    Report
        The audit. The report is false if it has findings.

    Raises
    ------
    UsageError
        If an argument is invalid, or the operation cannot be completed.

    Examples
    --------
    >>> report = foldseal.check(train="train.csv", test="test.csv", id="loan", label="default")
    >>> [finding.rule for finding in report.findings]
    """
    split_tables, label = add_separate_labels(
        SplitTables(train, validation, test),
        (train_labels, validation_labels, test_labels),
        parse_column_name(label),
    )
    if sealed is not None and split_tables.labels_by_split:
        raise UsageError("Separate labels have no effect with --sealed, which supplies the labels.")
    roles = parse_roles(id, time, label_time, group, label, group_patterns)
    if sealed is not None:
        contract_options = {
            f"--groups {groups!r}": groups,
            "--no-time": no_time,
            "--exact-ids": exact_ids,
            "--repeated": repeated,
            "--horizon": horizon is not None,
        }
        if option := next((name for name, is_set in contract_options.items() if is_set), None):
            raise UsageError(f"{option} has no effect with --sealed, which uses the contract.")
    label_delay = None if horizon is None else validate_horizon(parse_horizon(horizon), roles)
    flagged_rows_path = _parse_flagged_rows_path(flagged_rows)
    has_split = bool(split or fold) or frame is not None or sealed is not None or train is not None
    if metric is not None and predictions is None:
        raise UsageError(f"--metric {metric!r} requires --predictions.")
    if predictions is not None:
        _validate_predictions(predictions, roles, has_split and sealed is None)
    if not has_split and guarantee:
        raise UsageError(f"--guarantee {guarantee!r} has no effect on a table without a split.")
    if exact_ids and not (roles.ids or roles.groups):
        raise UsageError("--exact-ids requires --id or --group.")
    if sealed is None and no_time and date_format:
        raise UsageError(f"--date-format {date_format!r} has no effect with --no-time.")
    if sealed is None and contract_sha256 is not None:
        raise UsageError("--contract-sha256 requires --sealed.")
    if sealed is None and time_unit and not roles.time:
        raise UsageError(f"--time-unit {time_unit!r} requires --time.")
    if sealed is None and date_format and not roles.time:
        raise UsageError(f"--date-format {date_format!r} requires --time.")
    options = CheckOptions(
        roles,
        parse_read_options(encoding, date_format, sheet, time_unit, no_header, missing_values),
        parse_guarantee(guarantee, roles, horizon is not None)
        if sealed is None and has_split
        else "disjoint",
        parse_column_name(split),
        parse_column_name(fold),
        no_time,
        groups,
        exact_ids,
        repeated,
        keys_only,
        parse_column_names(allow_columns),
        horizon=label_delay,
        has_predictions=predictions is not None,
        has_split=has_split,
        file_column=parse_column_name(file_column),
    )
    if sealed is not None:
        has_single_input = splits is None if split_tables.tables_by_split else _is_table(splits)
        if frame is not None or split or fold or guarantee or not has_single_input:
            raise UsageError(
                "--sealed takes one table, or one for each side, and no --split, --fold or "
                "--guarantee: the frozen directory defines the sides."
            )
        table = split_tables if split_tables.tables_by_split else cast(TableLike, splits)
        pins = PinnedHashes(parse_sha256(contract_sha256, "contract_sha256"))
        return _check_against_frozen_split(
            materialize_table(table), sealed, pins, options, flagged_rows_path
        )
    table, folds = _resolve_inputs(splits, frame, split_tables, bool(split or fold))
    if repeated and folds is None and not fold:
        raise UsageError(
            "--repeated requires folds: --fold COL, a splitter or (fit, score) row indices."
        )
    audit = audit_external_split(materialize_table(table), folds, options)
    if predictions is not None:
        audit = add_score_impact(audit, predictions, metric, options)
    return _build_report(audit, options, flagged_rows_path)


def _validate_predictions(predictions: object, roles: Roles, has_own_split: bool) -> None:
    """Raise `UsageError` if `predictions` has an invalid type or cannot be scored.

    Scoring requires `has_own_split` and a label column in `roles`.
    """
    if not (
        _is_table(predictions) or (isinstance(predictions, np.ndarray) and predictions.ndim == 1)
    ):
        raise UsageError(
            "--predictions must be a path, a frame with a column 'prediction', or an array of "
            f"one dimension, not {type(predictions).__name__}."
        )
    if not has_own_split:
        raise UsageError(
            "--predictions requires --split or --train. For a frozen split, use `audit score`."
        )
    if not roles.label:
        raise UsageError("--predictions requires --label.")


def _parse_flagged_rows_path(value: object) -> Path | None:
    """Return `value` as the path of `flagged_rows`, or raise `UsageError` if it is not writable."""
    if value is None:
        return None
    if not is_path(value):
        raise UsageError(f"--flagged-rows must be a path, not {type(value).__name__}.")
    validate_flagged_rows_path(path := Path(value))
    return path


def _build_report(audit: Audit, options: CheckOptions, flagged_rows_path: Path | None) -> Report:
    """Return the report of `audit`, after writing its flagged rows to `flagged_rows_path`."""
    if flagged_rows_path:
        audit = audit.add_results(write_flagged_rows(audit, options.roles, flagged_rows_path))
    return Report([audit])


def _check_against_frozen_split(
    table: TableLike,
    directory: PathLike,
    pins: PinnedHashes,
    options: CheckOptions,
    flagged_rows_path: Path | None,
) -> Report:
    """Verify `directory`, then check the features of `table` against its split."""
    if options.keys_only:
        raise UsageError("--keys-only disables every check of --sealed. Use `audit verify`.")
    audited = audit_single_directory(directory, VerifyOptions(pins=pins, only_selected_plan=True))
    if not (audited.audit_result.ok and (frozen := audited.tables)):
        return Report([audited.audit_result])
    options = apply_contract_options(options, frozen)
    audit = audit_table(
        table, options, lambda collector: check_sealed_table(collector, table, frozen, options)
    )
    return _build_report(audit, options, flagged_rows_path)


def _is_table(value: object) -> bool:
    return is_path(value) or is_frame(value)


def _resolve_inputs(
    first: object, frame: FrameLike | None, split_tables: SplitTables, has_column: bool
) -> tuple[TableLike, FoldsLike | None]:
    """Return the table and the folds specified by `first`, `frame` and `split_tables`.

    Raise `UsageError` if the combination of arguments is invalid.
    """
    is_table = _is_table(first)
    if split_tables.tables_by_split:
        has_two_sides = split_tables.train is not None and len(split_tables.tables_by_split) > 1
        if has_two_sides and first is None and frame is None and not has_column:
            return split_tables, None
    elif frame is None:
        if is_table:
            return cast(TableLike, first), None
    elif isinstance(first, SplitterLike | Iterable) and not (
        is_table or has_column or is_path(frame)
    ):
        return frame, cast(FoldsLike, first)
    raise UsageError(_USAGE_MESSAGE)
