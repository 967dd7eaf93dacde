"""Validation of the arguments of the public functions, before any input is read."""

import inspect
import math
import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import field, replace
from functools import wraps
from numbers import Real
from pathlib import Path
from typing import cast, get_args

from foldseal.artifacts import layout
from foldseal.dataset.schema import (
    GroupPattern,
    ReadOptions,
    Roles,
    TimeUnit,
    is_text_encoding,
    normalize_column_name,
)
from foldseal.errors import UsageError
from foldseal.files import PathLike
from foldseal.frozen_dataclass import frozen_dataclass
from foldseal.reports.report import AuditError, IncompleteRunError, Report
from foldseal.results.formatting import format_list, format_path, quote_value
from foldseal.results.keywords import is_translation_enabled, translate_audit, translate_message
from foldseal.verifying.pins import PinnedHashes
lazy from foldseal.model_selection.plan import Plan
lazy from foldseal.tables.io.column_names import join_time_column_names
lazy from foldseal.tables.parsing.datetime_formats import validate_date_format

type ColumnNames = str | Sequence[str] | None
# A policy file, the name of an example policy, or a policy document.
type PolicyLike = PathLike | Mapping[str, object]
# Maps a plan's name to the SHA-256 of its policy file and of its fold file.
type PlanPins = Mapping[str, tuple[str | None, str | None]]


@frozen_dataclass
class DirectoryOptions:
    """The keywords that are common to every function on a frozen directory."""

    policy: PolicyLike | None = None
    # The stored plan that `policy_sha256` and `fold_sha256` pin.
    plan: str | None = None
    pins: PinnedHashes = field(default_factory=PinnedHashes)
    allow_columns: ColumnNames = None
    min_label_days: float | None = None
    encoding: str | None = None
    date_format: str | None = None

    def __post_init__(self) -> None:
        """Validate `plan`, `min_label_days`, `encoding` and `date_format`."""
        if not isinstance(self.plan, str | None):
            raise UsageError(f"--plan must be a string, not {self.plan!r}.")
        days = self.min_label_days
        if days is not None and not (isinstance(days, Real) and 0 <= float(days) < 1e12):
            raise UsageError(f"--min-label-days must be a number from 0 to 1e12, not {days!r}.")
        parse_read_options(self.encoding, self.date_format)


def parse_pins(
    contract_sha256: str | None,
    policy_sha256: str | None,
    fold_sha256: str | None,
    plan_pins: PlanPins | None,
) -> PinnedHashes:
    """Return the validated hashes as `PinnedHashes`, with `plan_pins` keyed by plan slug."""
    pins_by_slug = {}
    try:
        pins_by_name = dict(plan_pins or {})
        for plan, (policy_pin, fold_pin) in pins_by_name.items():
            pins_by_slug[layout.to_plan_slug(plan)] = policy_pin, fold_pin
    except TypeError, ValueError:
        raise UsageError(
            "plan_pins must map each plan's name to (policy_sha256, fold_sha256)."
        ) from None
    if len(pins_by_slug) < len(pins_by_name):
        raise UsageError(
            f"plan_pins has two keys for the same plan among {list(pins_by_name)}. Remove one."
        )
    for slug, (policy_pin, fold_pin) in pins_by_slug.items():
        description = f"A pin of the plan {slug}"
        pins_by_slug[slug] = (
            parse_sha256(policy_pin, description),
            parse_sha256(fold_pin, description),
        )
    return PinnedHashes(
        parse_sha256(contract_sha256, "contract_sha256"),
        parse_sha256(policy_sha256, "policy_sha256"),
        parse_sha256(fold_sha256, "fold_sha256"),
        pins_by_slug,
    )


def parse_sha256(value: str | None, parameter_name: str) -> str | None:
    """Return `value` in lowercase, or raise `UsageError` if it is not a SHA-256.

    An empty string is rejected, so that an unset shell variable cannot skip a check.
    """
    if value is not None and not (
        isinstance(value, str) and re.fullmatch("[0-9a-fA-F]{64}", value)
    ):
        raise UsageError(
            f"{parameter_name} must be a SHA-256 of 64 hex digits, not {quote_value(str(value))}."
        )
    return value and value.lower()


def parse_read_options(
    encoding: str | None,
    date_format: str | None,
    sheet: str | None = None,
    time_unit: str | None = None,
    no_header: bool = False,
    missing_values: ColumnNames = None,
) -> ReadOptions:
    """Validate `encoding`, `date_format` and the other read keywords as `ReadOptions`."""
    for flag, text in (
        ("--encoding", encoding),
        ("--date-format", date_format),
        ("--sheet", sheet),
    ):
        if not isinstance(text, str | None):
            raise UsageError(f"{flag} must be a string, not {type(text).__name__}.")
    if encoding is not None and not is_text_encoding(encoding):
        raise UsageError(
            f"--encoding {quote_value(encoding)} is not an encoding. Examples: gbk, cp1252, utf-16."
        )
    if date_format is not None:
        validate_date_format(date_format)
    unit = next((value for value in get_args(TimeUnit) if value == time_unit), None)
    if unit != time_unit:
        raise UsageError(f"--time-unit must be s, ms, us, ns or step, not {time_unit!r}.")
    tokens = _parse_missing_values(missing_values)
    return ReadOptions(encoding, date_format, sheet, unit, bool(no_header), tokens)


def _parse_missing_values(missing_values: object) -> tuple[str, ...]:
    if missing_values is None:
        return ()
    is_collection = isinstance(missing_values, list | tuple | set | frozenset)
    tokens = list(cast(Iterable[object], missing_values)) if is_collection else [missing_values]
    for token in tokens:
        if isinstance(token, bool) or not isinstance(token, str | Real):
            raise UsageError(f"--missing-value takes strings or numbers, not {token!r}.")
    return tuple(sorted({str(token).strip() for token in tokens}))


def parse_column_names(names: ColumnNames) -> tuple[str, ...]:
    """Return `names`, a column name or an iterable of them, as a tuple of stripped strings."""
    if names is None:
        return ()
    candidates = names if isinstance(names, Iterable) and not isinstance(names, str) else [names]
    for name in (candidates := list(candidates)):
        if not (isinstance(name, str) and name.strip() and name.isprintable()):
            raise UsageError(f"A column name must be a printable string, not {name!r}.")
    return tuple(name.strip() for name in candidates)


def parse_roles(
    ids: ColumnNames,
    time: ColumnNames,
    label_time: str | None,
    groups: ColumnNames,
    label: str | None = None,
    group_patterns: ColumnNames = None,
) -> Roles:
    """Validate the keywords that assign roles to columns."""
    roles = Roles(
        parse_column_names(ids),
        join_time_column_names(parse_column_names(time)),
        parse_column_name(label_time),
        parse_column_names(groups),
        parse_column_name(label),
    )
    if group_patterns is None:
        return roles
    for text in group_patterns if isinstance(group_patterns, list | tuple) else [group_patterns]:
        pattern = _parse_group_pattern(text)
        used_names = map(normalize_column_name, [*roles.columns, *roles.groups])
        if normalize_column_name(pattern.group_name) in used_names:
            raise UsageError(
                f"--group-pattern {quote_value(str(text))} derives the column "
                f"{quote_value(pattern.group_name)}, which already has a role."
            )
        roles = replace(
            roles,
            groups=(*roles.groups, pattern.group_name),
            group_patterns=(*roles.group_patterns, pattern),
        )
    return roles


def _parse_group_pattern(text: object) -> GroupPattern:
    """Parse `text` as COL:REGEX, where a backslash escapes a colon in COL."""
    parts = re.split(r"(?<!\\):", text, maxsplit=1) if isinstance(text, str) else []
    if len(parts) != 2:
        raise UsageError(
            f"--group-pattern takes COL:REGEX, such as 'path:^(.*)/', not {quote_value(str(text))}."
        )
    (column,), regex = parse_column_names(parts[0].replace("\\:", ":")), parts[1]
    try:
        capture_count = re.compile(regex).groups
    except (re.PatternError, OverflowError) as error:
        raise UsageError(
            f"--group-pattern {quote_value(regex)} is not a regular expression: {error}."
        ) from None
    if not capture_count:
        raise UsageError(
            f"--group-pattern {quote_value(regex)} has no capture group. Enclose the subpattern of "
            "the group id in parentheses."
        )
    return GroupPattern(column, regex)


def parse_column_name(name: str | None) -> str | None:
    """Return `name` without outer whitespace. Raise `UsageError` for multiple names."""
    if len(names := parse_column_names(name)) > 1:
        raise UsageError(f"Expected one column name, but got {format_list(names)}.")
    return next(iter(names), None)


class UnknownKeywordError(UsageError, TypeError):
    """An error for an unknown keyword argument.

    It subclasses `TypeError`, which Python raises for an unexpected keyword argument.
    """


def validate_keywords[**Arguments, Result](
    function: Callable[Arguments, Result],
) -> Callable[Arguments, Result]:
    """Wrap `function` to validate its keywords and translate the flags in its messages."""
    signature_parameters = inspect.signature(function).parameters
    switches = [
        name for name, parameter in signature_parameters.items() if parameter.annotation is bool
    ]

    @wraps(function)
    def call_with_validation(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Result:
        if unknown := [name for name in keywords if name not in signature_parameters]:
            raise UnknownKeywordError(
                f"{function.__name__} has no keyword {unknown[0]!r}. "
                f"It takes {', '.join(signature_parameters)}."
            )
        for name in switches:
            # The string "false" is truthy, and would disable a rule.
            if not _is_optional_bool(value := keywords.get(name)):
                raise UsageError(f"{name} must be True or False, not {type(value).__name__}.")
        if not is_translation_enabled():
            return function(*arguments, **keywords)
        parameters = {name: name in switches for name in signature_parameters}
        values = (*arguments, *keywords.values())
        user_texts = [format_path(value) for value in values if isinstance(value, Path)]
        user_texts += [value for value in values if isinstance(value, str)]
        try:
            result = function(*arguments, **keywords)
        except UsageError as error:
            error.args = (translate_message(str(error), parameters, user_texts),)
            if isinstance(error, IncompleteRunError):
                error.report = _translate_result(error.report, parameters, user_texts)
            raise
        except AuditError as error:
            error.report = _translate_result(error.report, parameters, user_texts)
            error.args = (error.report,)
            raise
        return _translate_result(result, parameters, user_texts)

    return call_with_validation


def _translate_result[Result](
    result: Result, parameters: Mapping[str, bool], user_texts: Sequence[str]
) -> Result:
    """Return `result`, a report or a plan, with flags translated to keywords in its messages."""
    if isinstance(result, Report):
        audits = [translate_audit(audit, parameters, user_texts) for audit in result.audits]
        return cast(Result, Report(audits))
    if isinstance(result, Plan):
        return replace(result, report=_translate_result(result.report, parameters, user_texts))
    return result


def _is_optional_bool(value: object) -> bool:
    """Return whether `value` is `None` or a Python or NumPy boolean, without importing NumPy."""
    return value is None or type(value).__name__ == "bool"


def validate_path(path: object, parameter_name: str) -> PathLike:
    """Return `path`, or raise `UsageError` if it is neither a string nor a path."""
    if not isinstance(path, str | os.PathLike):
        raise UsageError(f"{parameter_name} must be a path, not {type(path).__name__}.")
    return path


def validate_timeout(timeout: float | None) -> None:
    """Raise `UsageError` unless `timeout` is None or a positive, finite number."""
    if timeout is not None and not (isinstance(timeout, int | float) and 0 < timeout < math.inf):
        raise UsageError(f"--timeout must be a positive number of seconds, not {timeout!r}.")


def parse_directory(path: object, parameter_name: str) -> Path:
    """Return `path` as a `Path`. An empty string, as from an unset variable, is rejected."""
    if not (name := os.fspath(validate_path(path, parameter_name))):
        raise UsageError(f"{parameter_name} must be a directory path, not an empty string.")
    return Path(name)


def parse_output_directory(path: object, submissions_directory: Path) -> Path:
    """Return `path` as a `Path`, which must be outside `submissions_directory`."""
    directory = parse_directory(path, "--output-dir")
    is_file = directory.exists() and not directory.is_dir()
    if is_file or directory.resolve().is_relative_to(submissions_directory.resolve()):
        raise UsageError(
            f"--output-dir '{format_path(directory)}' must be a directory outside "
            f"'{format_path(submissions_directory)}'."
        )
    return directory


def resolve_plan_name(name: object, plan: object) -> str | None:
    """Return the plan name, which was passed either as `name` or as `plan`."""
    if name is not None and plan is not None and name != plan:
        raise UsageError(f"name={name!r} conflicts with plan={plan!r}. Pass the plan name once.")
    plan_name = plan if name is None else name
    if plan_name is not None and not isinstance(plan_name, str):
        type_name = type(plan_name).__name__
        raise UsageError(
            f"The plan name must be a string, not {type_name}. Pass a policy as policy=."
        )
    return plan_name
