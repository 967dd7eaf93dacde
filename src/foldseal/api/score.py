"""The public function `score`."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from foldseal.api.directory import build_verify_options
from foldseal.api.validation import (
    ColumnNames,
    DirectoryOptions,
    PlanPins,
    PolicyLike,
    parse_directory,
    parse_output_directory,
    parse_pins,
    parse_read_options,
    validate_keywords,
    validate_path,
)
from foldseal.errors import UsageError
from foldseal.files import PathLike, get_table_stem
from foldseal.reports.html import write_pages
from foldseal.reports.report import Report
from foldseal.results.formatting import format_path, quote_value
from foldseal.scoring.pipeline import score_directory
from foldseal.scoring.scorer import ScoreOptions
from foldseal.scoring.submissions import list_prediction_submissions
from foldseal.scoring.task import FOLDS_SPLIT
from foldseal.tables.io.source import is_path
from foldseal.tables.io.table_types import TableLike
from foldseal.verifying.options import AuditMode
lazy from foldseal.api.submitted_files import audit_submitted_files
lazy from foldseal.scoring.pooling import score_chain

PredictionTables = TableLike | Sequence[TableLike] | Mapping[str, TableLike | Sequence[TableLike]]


@validate_keywords
def score(
    directory: PathLike,
    predictions: PredictionTables | None = None,
    *,
    split: str | None = None,
    test_labels: TableLike | Sequence[TableLike] | None = None,
    pool: bool = False,
    metric: str | None = None,
    dry_run: bool = False,
    each: PathLike | None = None,
    output_dir: PathLike | None = None,
    sheet: str | None = None,
    policy: PolicyLike | None = None,
    plan: str | None = None,
    contract_sha256: str | None = None,
    policy_sha256: str | None = None,
    fold_sha256: str | None = None,
    plan_pins: PlanPins | None = None,
    allow_columns: ColumnNames = None,
    min_label_days: float | None = None,
    encoding: str | None = None,
    date_format: str | None = None,
) -> Report:
    """Score and compare models on folds, on validation, or once on test.

    Parameters
    ----------
    directory : path
        The frozen directory.
    predictions : path, frame, list or dict, optional
        One table of predictions for each model: a single table, a list, or a dict by model name.
        List the simplest model first. With `pool`, a table may cover one generation or several,
        and a dict's value may be a list.
    split : {"folds", "validation", "test"}, optional
        The rows to score. `test_labels` implies `"test"`.
    test_labels : path, frame or list, optional
        The test labels. Passing them scores the test set and stores its record. With `pool`, the
        directory with the files that `freeze` wrote, or a list with each generation's labels.
    pool : bool
        Whether to score the test sets of `directory` and its ancestors together. The predictions
        must be those that their records hold. Nothing is stored.
    metric : str, optional
        The primary metric. By default, the contract's, else the default for the label's type.
    dry_run : bool
        Whether to validate the predictions without scoring them.
    each : path, optional
        A directory with one subdirectory for each submission, instead of `predictions`. A
        submission's copy of `directory` and its `features` table are audited too.
    output_dir : path, optional
        With `each`, the directory that receives each submission's page and record.
    sheet : str, optional
        The sheet to read from a workbook.
    policy : path, str or dict, optional
        A policy file, the name of an example policy, or a policy document. By default, the
        directory's stored policy, else the contract's default, else the course's.
    plan : str, optional
        The stored plan whose folds are scored and pinned, if not the default plan.
    contract_sha256 : str, optional
        The expected SHA-256 of the contract.
    policy_sha256 : str, optional
        The expected SHA-256 of the plan's policy file.
    fold_sha256 : str, optional
        The expected SHA-256 of the plan's fold file.
    plan_pins : dict, optional
        Maps the name of each further plan to its `(policy_sha256, fold_sha256)`.
    allow_columns : str or list of str, optional
        Extra columns to accept in the manifest or the test keys. With `each`, also the features
        to exclude from the examination.
    min_label_days : float, optional
        The minimum number of days from a prediction to its label, if the contract states none.
    encoding : str, optional
        The encoding of text files, if not UTF-8.
    date_format : str, optional
        The `strptime` format of the times, such as `"%d/%m/%Y"`.

    Returns
    -------
    Report
        The audit, with the scores in its evidence. The report is false if it has findings.

    Raises
    ------
    UsageError
        If an argument is invalid, or the operation cannot be completed.

    Examples
    --------
    >>> report = foldseal.score("split", {"ridge": predictions}, split="folds")
    >>> report.audits[0].evidence["best"]
    >>> foldseal.score("splits/02", ["01.csv", "02.csv"], test_labels=label_files, pool=True)
    """
    label_tables = [] if test_labels is None else _list_tables(test_labels)
    if pool:
        _validate_pool_options(split, bool(label_tables), dry_run, each, output_dir, predictions)
    elif len(label_tables) > 1:
        raise UsageError("More than one --test-labels table requires --pool.")
    split_name = _resolve_split(split, bool(label_tables), dry_run)
    # The read options apply to the predictions, since a contract describes its own tables.
    score_options = ScoreOptions(
        split_name,
        metric,
        label_tables[0] if label_tables and not pool else None,
        dry_run,
        parse_read_options(encoding, date_format, sheet),
    )
    if (predictions is None) == (each is None):
        raise UsageError(
            "Pass either PREDICTIONS, or --each SUBMISSIONS for a directory of submissions."
        )
    class_directory = None if each is None else parse_directory(each, "--each")
    output_directory = _resolve_output_directory(output_dir, class_directory, score_options)
    named_tables = [] if predictions is None else _name_prediction_tables(predictions)
    tables = {} if pool else _index_tables_by_name(named_tables)
    submissions = [] if class_directory is None else list_prediction_submissions(class_directory)
    pins = parse_pins(contract_sha256, policy_sha256, fold_sha256, plan_pins)
    options = DirectoryOptions(policy, plan, pins, allow_columns, min_label_days)
    verify_options = build_verify_options(options, AuditMode.REBUILD)
    directory = validate_path(directory, "directory")
    if pool:
        return Report(
            [score_chain(directory, verify_options, score_options, named_tables, label_tables)]
        )
    audits = score_directory(
        directory,
        verify_options,
        score_options,
        tables,
        None if class_directory is None else submissions,
        output_directory,
        lambda audit, frozen_tables: audit_submitted_files(
            submissions,
            Path(directory),
            audit,
            frozen_tables,
            verify_options.flags,
            score_options.read_options,
        ),
    )
    report = Report(audits)
    # A failure of the directory or its test labels gives one audit, of no submission.
    if output_directory is not None and all(audit.submission is not None for audit in audits):
        write_pages(report, output_directory, "score")
    return report


def _resolve_split(split: str | None, has_labels: bool, dry_run: bool) -> str:
    if split in ("validation", FOLDS_SPLIT) and not has_labels:
        return split
    if (split is None and has_labels) or (split == "test" and (has_labels or dry_run)):
        return "test"
    raise UsageError("Pass --split folds, --split validation, or --test-labels FILE for test.")


def _resolve_output_directory(
    output_dir: PathLike | None, class_directory: Path | None, options: ScoreOptions
) -> Path | None:
    if output_dir is None:
        if class_directory is not None and options.is_test_split and not options.dry_run:
            raise UsageError("--each requires --output-dir to record each submission's test score.")
        return None
    if class_directory is None:
        raise UsageError("--output-dir requires --each.")
    if options.dry_run:
        raise UsageError("--output-dir has no effect with --dry-run, which writes nothing.")
    return parse_output_directory(output_dir, class_directory)


def _validate_pool_options(
    split: str | None,
    has_labels: bool,
    dry_run: bool,
    each: PathLike | None,
    output_dir: PathLike | None,
    predictions: PredictionTables | None,
) -> None:
    """Raise `UsageError` if `--pool` lacks an input, or has an option that does not apply."""
    for option, is_set in (
        (f"--split {split}", split not in (None, "test")),
        ("--dry-run", dry_run),
        ("--each", each is not None),
        ("--output-dir", output_dir is not None),
    ):
        if is_set:
            raise UsageError(
                f"{option} does not apply to --pool, which combines recorded test scores and "
                "writes nothing."
            )
    if predictions is None or not has_labels:
        raise UsageError("--pool requires the predictions and --test-labels of each generation.")


def _list_tables(tables: TableLike | Sequence[TableLike]) -> list[TableLike]:
    return [tables] if isinstance(tables, str) or not isinstance(tables, Sequence) else list(tables)


def _name_prediction_tables(predictions: PredictionTables) -> list[tuple[str, TableLike]]:
    """Return each table in `predictions` with its model name."""
    if isinstance(predictions, Mapping):
        pairs = [
            (format_path(str(name)), table)
            for name, tables in predictions.items()
            for table in _list_tables(tables)
        ]
    else:
        pairs = [
            (_derive_model_name(table, number), table)
            for number, table in enumerate(_list_tables(predictions), 1)
        ]
    if not pairs:
        raise UsageError("predictions is empty, but must contain at least one table.")
    return pairs


def _index_tables_by_name(pairs: list[tuple[str, TableLike]]) -> dict[str, TableLike]:
    """Return the (name, table) `pairs` as a dict. Raise `UsageError` for a duplicate name."""
    names = [name for name, _ in pairs]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise UsageError(
            f"The model name {quote_value(repeated[0])} is duplicated. Use distinct names, or "
            "pass --pool for the generations of one model."
        )
    return dict(pairs)


def _derive_model_name(table: TableLike, number: int) -> str:
    """Return the file stem of `table`, or `model-{number}` if it is a frame."""
    if not is_path(table):
        return f"model-{number}"
    return format_path(get_table_stem(table))
