"""Merging of runner environment variables with options, and formatting of shell assignments.

Only the command line reads these variables.
"""

import os
import re
from enum import StrEnum
from pathlib import Path
from typing import TypedDict
lazy import shlex

from foldseal.api.validation import PlanPins, parse_sha256
from foldseal.artifacts import layout
from foldseal.course import variables
from foldseal.errors import UsageError


class PinKeywords(TypedDict):
    """The keyword arguments that select a plan and specify the expected hashes."""

    plan: str | None
    contract_sha256: str | None
    policy_sha256: str | None
    fold_sha256: str | None
    plan_pins: PlanPins


def resolve_directory(directory: str | None) -> str:
    """Return `directory`, else the runner's artifact directory, else the working directory."""
    if directory is None and os.environ.get(variables.DIRECTORY) == "":
        raise UsageError(f"{variables.DIRECTORY} is set, but empty.")
    return os.environ.get(variables.DIRECTORY, os.curdir) if directory is None else directory


def resolve_pins(
    directory: str,
    plan: str | None,
    contract_sha256: str | None,
    policy_sha256: str | None,
    fold_sha256: str | None,
) -> PinKeywords:
    """Merge `plan` and the SHA-256 arguments with their environment variables.

    A path variable is used only if its file is in `directory`.
    """
    for index, variable in enumerate(variables.PLAN_PATHS):
        plan = _merge_values("The plan", plan, variable, _read_plan(variable, index, directory))
    slugs = {
        match[1] for name in os.environ if (match := variables.PLAN_HASH_PATTERN.fullmatch(name))
    }
    plan_variables = {slug: variables.get_plan_hash_variables(slug) for slug in slugs}
    return PinKeywords(
        plan=plan,
        contract_sha256=resolve_contract_pin(contract_sha256),
        policy_sha256=_resolve_pin("--policy-sha256", policy_sha256, variables.PLAN_HASHES[0]),
        fold_sha256=_resolve_pin("--fold-sha256", fold_sha256, variables.PLAN_HASHES[1]),
        plan_pins={
            slug: (_read_hash(policy_variable), _read_hash(fold_variable))
            for slug, (policy_variable, fold_variable) in plan_variables.items()
        },
    )


def resolve_contract_pin(contract_sha256: str | None) -> str | None:
    """Merge `--contract-sha256` with its environment variable."""
    return _resolve_pin("--contract-sha256", contract_sha256, variables.CONTRACT)


def require_runner_pins(pins: PinKeywords) -> None:
    """Raise `UsageError` if a runner variable is set and `pins` lacks a plan hash.

    This prevents building unregistered folds.
    """
    is_runner = any(name.startswith(variables.RUNNER_PREFIX) for name in os.environ)
    if is_runner and not (pins["policy_sha256"] and pins["fold_sha256"]):
        raise UsageError(
            f"If any {variables.RUNNER_PREFIX}* variable is set, `audit folds` requires both "
            f"{' and '.join(variables.PLAN_HASHES)}. `audit register` prints them."
        )


def _resolve_pin(flag: str, option_value: str | None, variable: str) -> str | None:
    """Validate and merge the hashes in the option `flag` and in `variable`."""
    return _merge_values(flag, parse_sha256(option_value, flag), variable, _read_hash(variable))


def _read_hash(variable: str) -> str | None:
    """Return the validated SHA-256 in `variable`, or None if it is unset."""
    return parse_sha256(os.environ.get(variable), variable)


def _merge_values(
    option: str, option_value: str | None, variable: str, variable_value: str | None
) -> str | None:
    """Return `option_value` or `variable_value`. Raise `UsageError` if both are set and differ."""
    if option_value is None:
        return variable_value
    if variable_value not in (None, option_value):
        raise UsageError(
            f"{option} is {option_value}, which contradicts {variable}={variable_value}."
        )
    return option_value


def _read_plan(variable: str, file_index: int, directory: str) -> str | None:
    """Return the plan whose file `variable` names, if that file is in `directory`."""
    if variable not in os.environ:
        return None
    path = Path(os.environ[variable])
    plan = layout.parse_plan_name(path.name)
    runner_directory = os.environ.get(variables.DIRECTORY)
    is_standard = plan is not None and layout.get_plan_files(plan)[file_index] == path.name
    if not is_standard or (runner_directory and not _is_parent_directory(runner_directory, path)):
        raise UsageError(
            f"{variable} must be {variables.STANDARD_FILES[file_index]}, or a named plan's file, "
            f"in {runner_directory or directory}, not {path.name!r}."
        )
    return plan if _is_parent_directory(directory, path) else None


def _is_parent_directory(directory: str, path: Path) -> bool:
    """Return whether `path` is directly in `directory`, after resolving symbolic links."""
    return os.path.realpath(path.parent) == os.path.realpath(directory)


class ShellSyntax(StrEnum):
    """A syntax for variable assignments."""

    POSIX = "posix"
    POWERSHELL = "powershell"

    def format_assignment(self, name: str, value: str) -> str:
        """Return the statement that sets the variable `name` to the literal `value`."""
        if self is ShellSyntax.POWERSHELL:
            return f"$env:{name} = {_quote_for_powershell(value)}"
        return f"{name}={shlex.quote(value)}"


def _quote_for_powershell(value: str) -> str:
    """Return an ASCII expression for `value`.

    PowerShell treats curly quotes as quotes, and may decode UTF-8 bytes as curly quotes.
    """

    def escape_characters(match: re.Match[str]) -> str:
        code_units = match[0].encode("utf-16-be").hex(" ", 2).split()
        return "' + " + " + ".join(f"[char]0x{unit}" for unit in code_units) + " + '"

    return "'" + re.sub(r"[^ -~]+", escape_characters, value.replace("'", "''")) + "'"
