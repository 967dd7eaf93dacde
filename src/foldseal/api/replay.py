"""The public function `replay`."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from datetime import timedelta
from pathlib import Path
from typing import Literal, cast

from foldseal.api.validation import (
    ColumnNames,
    parse_column_name,
    parse_column_names,
    parse_read_options,
    parse_roles,
    validate_keywords,
    validate_timeout,
)
from foldseal.dataset.schema import normalize_column_name
from foldseal.errors import UsageError
from foldseal.files import PathLike
from foldseal.replaying.frame_writers import create_frame_editor
from foldseal.replaying.options import DEFAULT_RUNS, ReplayOptions, SourceSpec, parse_source_delay
from foldseal.replaying.pipeline import audit_program
from foldseal.replaying.runners import CommandRunner, FunctionRunner, validate_placeholders
from foldseal.reports.report import Report
from foldseal.results.formatting import format_list
from foldseal.results.result import Audit
from foldseal.tables.io.source import is_path, materialize_table, reject_unused_options
from foldseal.tables.io.table_types import FrameLike

# Maps a source's name to its table and timestamp column.
type Sources = Mapping[str, tuple[PathLike | FrameLike, str]]
# Maps a source's name to the delay from a row's timestamp until it is known.
type SourceDelays = Mapping[str, str | int | timedelta]


@validate_keywords
def replay(
    program: Callable[..., object] | Sequence[PathLike],
    table: PathLike | FrameLike,
    *,
    id: ColumnNames = None,
    time: ColumnNames = None,
    split: str | None = None,
    label: str | None = None,
    label_time: str | None = None,
    sources: Sources | None = None,
    source_delays: SourceDelays | None = None,
    runs: int | Literal["all"] = DEFAULT_RUNS,
    allow_columns: ColumnNames = None,
    timeout: float | None = None,
    encoding: str | None = None,
    date_format: str | None = None,
    time_unit: str | None = None,
    sheet: str | None = None,
    no_header: bool = False,
    missing_values: ColumnNames = None,
) -> Report:
    """Find look-ahead in feature code, by running it on perturbed tables.

    Parameters
    ----------
    program : callable or list
        A function that takes a frame, and each source as a keyword, and returns a frame with the
        same key columns. Or a command, as a list of arguments with `{input}` and `{output}`.
    table : path or frame
        The input of `program`: a frame for a function, or a path for a command.
    id : str or list of str, optional
        The id columns. Together with `time`, they form each row's key.
    time : str or list of str, optional
        The column of prediction times, or two columns that together form the time.
    split : str, optional
        The column that assigns each row to train, validation or test.
    label : str, optional
        The label column.
    label_time : str, optional
        The column of the times at which the labels become known.
    sources : dict, optional
        Maps the name of each further input to `(table, column)`, where `column` has the timestamp
        of each row.
    source_delays : dict, optional
        Maps the name of a source to the delay from a row's timestamp until it is known, such as
        `"1h"` or 0.
    runs : int or "all"
        The maximum number of runs. `"all"` tries a cutoff at every time.
    allow_columns : str or list of str, optional
        Output columns to exclude from the comparison.
    timeout : float, optional
        The time limit of each run, in seconds.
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
    >>> foldseal.replay(add_features, prices, id="ticker", time="day")
    """
    options = ReplayOptions(
        parse_roles(id, time, label_time, None, label),
        parse_column_name(split),
        parse_read_options(encoding, date_format, sheet, time_unit, no_header, missing_values),
        _parse_sources(sources or {}, {} if source_delays is None else source_delays),
        runs,
        parse_column_names(allow_columns),
        timeout,
    )
    _validate_options(options)
    reject_unused_options([table], replace(options.read_options, encoding=None, no_header=False))
    reject_unused_options([table, *(s.table for s in options.sources)], options.source_read_options)
    are_paths = [
        is_path(input_table) for input_table in (table, *(s.table for s in options.sources))
    ]
    if callable(program) and not any(are_paths):
        return Report([_replay_function(program, table, options)])
    if isinstance(program, list | tuple) and all(map(is_path, program)) and all(are_paths):
        command, path = list(map(os.fspath, program)), Path(cast(PathLike, table))
        validate_placeholders(command, options)
        return Report(
            [audit_program(table, options, lambda inputs: CommandRunner(command, path, inputs))]
        )
    raise UsageError(
        "program must be a function if table and sources are frames, or a list of command "
        "arguments if they are paths."
    )


def _replay_function(
    function: Callable[..., object], frame: PathLike | FrameLike, options: ReplayOptions
) -> Audit:
    """Materialize `frame` and each source once, then replay `function` on them."""
    loaded = cast(FrameLike, materialize_table(frame))
    sources = [
        replace(s, table=cast(FrameLike, materialize_table(s.table))) for s in options.sources
    ]

    def create_runner() -> FunctionRunner:
        pairs = zip(options.sources, sources, strict=True)
        editors = {
            original.name: create_frame_editor(original.table, materialized.table)
            for original, materialized in pairs
        }
        return FunctionRunner(function, create_frame_editor(frame, loaded), editors, options)

    return audit_program(
        loaded, replace(options, sources=tuple(sources)), lambda _: create_runner()
    )


def _parse_sources(sources: Sources, delays: SourceDelays) -> tuple[SourceSpec, ...]:
    pairs = sources.values() if isinstance(sources, Mapping) else [None]
    if not all(isinstance(pair, tuple | list) and len(pair) == 2 for pair in pairs):
        raise UsageError('sources must have the form {"name": (table, "timestamp column")}.')
    if not isinstance(delays, Mapping):
        raise UsageError(
            f'source_delays must have the form {{"name": "1h"}}, not {type(delays).__name__}.'
        )
    if unknown := [str(name) for name in delays if name not in sources]:
        raise UsageError(
            f"--source-delay names {format_list(unknown)}, which --source does not declare."
        )
    parsed = {name: parse_source_delay(name, delay) for name, delay in delays.items()}
    return tuple(
        SourceSpec(name, table, parse_column_names([time_column])[0], parsed.get(name))
        for name, (table, time_column) in sources.items()
    )


def _validate_options(options: ReplayOptions) -> None:
    roles, runs = options.roles, options.runs
    if not roles.time and not options.split_column:
        raise UsageError("Neither --time nor --split is specified, so no rows can be perturbed.")
    if not roles.time and (roles.label_time or options.sources or options.read_options.time_unit):
        raise UsageError("--label-time, --time-unit and --source require --time.")
    if not roles.time and options.read_options.date_format:
        raise UsageError(f"--date-format {options.read_options.date_format!r} requires --time.")
    if roles.label and normalize_column_name(roles.label) in map(
        normalize_column_name, options.required_columns
    ):
        raise UsageError(f"--label {roles.label!r} must not be a key column or the --split column.")
    if runs != "all" and not (isinstance(runs, int) and runs >= options.min_runs):
        raise UsageError(
            f"--runs must be all, or an integer of at least {options.min_runs}, not {runs!r}."
        )
    validate_timeout(options.timeout)
