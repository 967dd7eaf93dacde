"""The public function `trace`."""

import os
import shutil
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from foldseal.api.validation import (
    ColumnNames,
    DirectoryOptions,
    parse_column_names,
    parse_read_options,
    validate_keywords,
    validate_path,
    validate_timeout,
)
from foldseal.errors import UsageError
from foldseal.files import PathLike
from foldseal.reports.report import IncompleteRunError, Report
from foldseal.results.formatting import format_path, quote_value
from foldseal.results.result import FindingError
from foldseal.tables.io.table_types import FrameLike
from foldseal.tracing.execution import DEFAULT_TIMEOUT
from foldseal.tracing.pipeline import Program, TraceOptions, trace_program
lazy from foldseal.api.directory import require_verified_plan
lazy from foldseal.dataset.dataset import require_not_none
lazy from foldseal.tables.io.source import open_table
lazy from foldseal.tracing.sealed_table import SealedTable
lazy from foldseal.verifying.plans import make_plan_not_built_error


@validate_keywords
def trace(
    program: Callable[[], object] | Sequence[PathLike] | PathLike,
    *,
    sealed: PathLike | None = None,
    table: PathLike | FrameLike | None = None,
    plan: str | None = None,
    allow_steps: ColumnNames = None,
    timeout: float | None = None,
    python: PathLike | None = None,
    output_to_stderr: bool = False,
    encoding: str | None = None,
) -> Report:
    """Run a training program once, unmodified, and audit its fits and scores.

    Parameters
    ----------
    program : list, path or callable
        A command, a script, a notebook, or a function without arguments. It is executed.
    sealed : path, optional
        A frozen directory, whose folds and splits every score must use. Requires `table`.
    table : path or frame, optional
        The table with the frozen keys and the columns that the program fits on.
    plan : str, optional
        The name of the stored plan in `sealed`, if not the default plan.
    allow_steps : str or list of str, optional
        The steps that may be fitted on held-out rows, such as "StandardScaler" or "median".
    timeout : float, optional
        The time limit in seconds, 3600 by default. A function has none.
    python : path, optional
        The interpreter for a script or a notebook. By default, the one that runs Foldseal.
    output_to_stderr : bool, default False
        Whether to redirect the standard output of a command, script or notebook to standard error.
    encoding : str, optional
        The encoding of `table`, if not UTF-8.

    Returns
    -------
    Report
        The findings, each at a line of the program, and a summary of the run.

    Raises
    ------
    AuditError
        If `sealed` fails verification.
    UsageError
        If an argument is invalid. Also if the program fails or no held-out score is seen, in which
        case `error.report` has the findings so far, or is None.

    Examples
    --------
    >>> report = foldseal.trace("train.py", sealed="split", table="features.csv")
    """
    validate_timeout(timeout)
    if callable(program) and (timeout or output_to_stderr):
        raise UsageError("--timeout and output_to_stderr do not apply to a function.")
    if (sealed is None) != (table is None):
        raise UsageError("--sealed and --table require each other.")
    if sealed is None and (plan or encoding):
        raise UsageError(f"{'--plan' if plan else '--encoding'} requires --sealed and --table.")
    options = TraceOptions(
        _find_python(python),
        timeout or DEFAULT_TIMEOUT,
        parse_column_names(allow_steps),
        output_to_stderr,
    )
    parsed_program, name = _parse_program(program, python is not None, options.python)
    with _open_sealed_table(sealed, table, plan, encoding) as sealed_table:
        result = trace_program(parsed_program, name, options, sealed_table)
    report = Report([result.audit])
    if result.problem:
        raise IncompleteRunError(result.problem, None if report.ok else report) from result.cause
    return report


def _find_python(python: PathLike | None) -> str:
    """Return an absolute path of `python`, since a notebook runs in its own directory."""
    if python is None:
        return sys.executable
    if not (path := shutil.which(validate_path(python, "--python"))):
        raise UsageError(f"--python {quote_value(format_path(python))} is not an executable.")
    return os.path.abspath(path)


def _parse_program(program: object, has_python: bool, python: str) -> tuple[Program, str]:
    """Return a function, a command or a notebook's path, and its name in the report."""
    items = [program] if isinstance(program, str | os.PathLike) else program
    items = items if isinstance(items, list | tuple) else []
    arguments = [os.fspath(validate_path(item, "Each item of program")) for item in items]
    suffix = Path(arguments[0]).suffix.lower() if arguments else ""
    is_file = suffix in (".py", ".ipynb")
    if has_python and not is_file:
        raise UsageError("--python applies only to a script or a notebook, not to a command.")
    if callable(program):
        return program, getattr(program, "__qualname__", type(program).__name__)
    if not arguments:
        raise UsageError("program must be a command as a list, a script, a notebook or a function.")
    if is_file and not os.path.isfile(arguments[0]):
        raise UsageError(f"The program {format_path(arguments[0])} does not exist.")
    if suffix == ".ipynb":
        if arguments[1:]:
            raise UsageError(f"A notebook takes no arguments, but got {quote_value(arguments[1])}.")
        return Path(arguments[0]), format_path(arguments[0])
    if len(arguments) > 1 and arguments[1].endswith(".ipynb"):
        raise UsageError(f"Pass the notebook {format_path(arguments[1])} alone, with --python.")
    name = next((item for item in arguments if item.endswith(".py")), " ".join(arguments))
    return [python, *arguments] if is_file else arguments, format_path(name)


@contextmanager
def _open_sealed_table(
    sealed: PathLike | None,
    table: PathLike | FrameLike | None,
    plan: str | None,
    encoding: str | None,
) -> "Iterator[SealedTable | None]":  # noqa: UP037
    """Verify `sealed`, and yield `table` joined to its plan. Without them, yield None."""
    if sealed is None or table is None:
        yield None
        return
    audited = require_verified_plan(validate_path(sealed, "--sealed"), DirectoryOptions(plan=plan))
    if not (stored_plan := audited.stored_plan):
        raise make_plan_not_built_error(audited.path, plan)
    tables, name = (
        require_not_none(audited.tables),
        require_not_none(audited.selected_plan).policy.name,
    )
    key_columns = tables.contract.roles.key_columns
    try:
        with (
            open_table(table, key_columns, parse_read_options(encoding, None)) as reader,
            SealedTable.open_table(
                reader, tables, stored_plan.require_score_sides(), name
            ) as joined,
        ):
            yield joined
    except FindingError as error:
        raise UsageError(f"--table cannot be used: {error.finding.message}") from None
