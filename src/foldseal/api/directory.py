"""The public functions on one frozen directory: `folds`, `register`, `load` and `export`."""

import posixpath
from pathlib import Path

from foldseal.api.validation import (
    ColumnNames,
    DirectoryOptions,
    PlanPins,
    PolicyLike,
    parse_column_names,
    parse_pins,
    resolve_plan_name,
    validate_keywords,
    validate_path,
)
from foldseal.artifacts import layout
from foldseal.artifacts.contract import ContractFlags
from foldseal.course import variables
from foldseal.dataset.dataset import require_not_none
from foldseal.errors import UsageError
from foldseal.files import PathLike
from foldseal.frozen_dataclass import frozen_dataclass
from foldseal.plans.policy import find_policy
from foldseal.reports.report import Report, require_passing_audit
from foldseal.results.evidence import Evidence
from foldseal.results.formatting import format_count, format_path, quote_value
from foldseal.results.result import Finding, FindingError, Note
from foldseal.splitters.base import Policy
from foldseal.verifying.directory import AuditedDirectory
from foldseal.verifying.options import AuditMode, VerifyOptions
from foldseal.verifying.pipeline import audit_directory_against_head, write_folds
from foldseal.verifying.plans import make_plan_not_built_error
lazy from foldseal.artifacts.outputs import STANDARD_OUTPUT
lazy from foldseal.model_selection.plan import Plan, UnbuiltPlan
lazy from foldseal.plans.export import WRITERS, write_fold_table


def build_verify_options(
    options: DirectoryOptions, mode: AuditMode, only_selected_plan: bool = False
) -> VerifyOptions:
    """Resolve the policy in `options`, and return the `VerifyOptions` for `mode`."""
    policy: Policy | Finding | None
    try:
        policy = None if options.policy is None else find_policy(options.policy)
    except FindingError as error:
        policy = error.finding
    if isinstance(policy, Policy) and options.plan not in (None, policy.name):
        raise UsageError(
            f"--policy defines the plan {quote_value(policy.name)}, not {options.plan}."
        )
    if (
        options.plan is not None
        and layout.parse_plan_name(layout.get_plan_files(options.plan)[0]) is None
    ):
        raise UsageError(f"{quote_value(options.plan)} is not a valid plan name.")
    allowed_columns = list(parse_column_names(options.allow_columns)) or None
    flags = ContractFlags(
        options.min_label_days, allowed_columns, options.encoding, options.date_format
    )
    return VerifyOptions(mode, options.pins, flags, policy, options.plan, only_selected_plan)


def audit_single_directory(directory: PathLike, options: VerifyOptions) -> AuditedDirectory:
    """Audit the frozen `directory` with `options`, and compare it with git's `HEAD`."""
    return audit_directory_against_head(validate_path(directory, "directory"), options)


def require_verified_plan(directory: PathLike, options: DirectoryOptions) -> AuditedDirectory:
    """Audit the tables and selected plan of `directory`. Raise `AuditError` on any finding."""
    audited = audit_single_directory(
        directory, build_verify_options(options, AuditMode.VERIFY, only_selected_plan=True)
    )
    require_passing_audit(audited.audit_result)
    return audited


@validate_keywords
def folds(
    directory: PathLike = ".",
    *,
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
    """Verify a frozen directory, then build a plan and store it once.

    Parameters
    ----------
    directory : path
        The frozen directory.
    policy : path, str or dict, optional
        A policy file, the name of an example policy, or a policy document. By default, the
        directory's stored policy, else the contract's default, else the course's.
    plan : str, optional
        The stored plan that `policy_sha256` and `fold_sha256` pin, if not the default plan.
    contract_sha256 : str, optional
        The expected SHA-256 of the contract.
    policy_sha256 : str, optional
        The expected SHA-256 of the plan's policy file.
    fold_sha256 : str, optional
        The expected SHA-256 of the plan's fold file.
    plan_pins : dict, optional
        Maps the name of each further plan to its `(policy_sha256, fold_sha256)`.
    allow_columns : str or list of str, optional
        Extra columns to accept in the manifest or the test keys.
    min_label_days : float, optional
        The minimum number of days from a prediction to its label, if the contract states none.
    encoding : str, optional
        The encoding of text files, if not UTF-8.
    date_format : str, optional
        The `strptime` format of the times, such as `"%d/%m/%Y"`.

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
    >>> assert foldseal.folds("split", policy="k-fold")
    """
    pins = parse_pins(contract_sha256, policy_sha256, fold_sha256, plan_pins)
    options = DirectoryOptions(
        policy, plan, pins, allow_columns, min_label_days, encoding, date_format
    )
    verify_options = build_verify_options(options, AuditMode.WRITE)
    return Report([write_folds(validate_path(directory, "directory"), verify_options)])


@frozen_dataclass
class RegistrationEvidence(Evidence):
    """The environment variables that pin a directory, with their values."""

    register: dict[str, str]


@validate_keywords
def register(
    directory: PathLike = ".",
    *,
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
    """Verify a frozen directory, and return the hashes that pin it.

    Parameters
    ----------
    directory : path
        The frozen directory.
    policy : path, str or dict, optional
        A policy file, the name of an example policy, or a policy document. By default, the
        directory's stored policy, else the contract's default, else the course's.
    plan : str, optional
        The stored plan that `policy_sha256` and `fold_sha256` pin, if not the default plan.
    contract_sha256 : str, optional
        The expected SHA-256 of the contract.
    policy_sha256 : str, optional
        The expected SHA-256 of the plan's policy file.
    fold_sha256 : str, optional
        The expected SHA-256 of the plan's fold file.
    plan_pins : dict, optional
        Maps the name of each further plan to its `(policy_sha256, fold_sha256)`.
    allow_columns : str or list of str, optional
        Extra columns to accept in the manifest or the test keys.
    min_label_days : float, optional
        The minimum number of days from a prediction to its label, if the contract states none.
    encoding : str, optional
        The encoding of text files, if not UTF-8.
    date_format : str, optional
        The `strptime` format of the times, such as `"%d/%m/%Y"`.

    Returns
    -------
    Report
        The audit. If it passes, `evidence["register"]` maps each environment variable to its value.

    Raises
    ------
    UsageError
        If an argument is invalid, or the operation cannot be completed.

    Examples
    --------
    >>> foldseal.register("split").audits[0].evidence["register"]
    """
    pins = parse_pins(contract_sha256, policy_sha256, fold_sha256, plan_pins)
    options = DirectoryOptions(
        policy, plan, pins, allow_columns, min_label_days, encoding, date_format
    )
    audited = audit_single_directory(directory, build_verify_options(options, AuditMode.REBUILD))
    if not audited.audit_result.ok or not audited.tables:
        return Report([audited.audit_result])
    # Not resolved, so that a runner applies a relative path to each submission.
    path = format_path(directory)
    values = {variables.DIRECTORY: path}
    for audited_plan in audited.plans:
        outputs, names = audited_plan.built_plan.output_files, variables.PLAN_HASHES
        if audited_plan.is_selected:
            values |= zip(
                variables.PLAN_PATHS,
                (posixpath.join(path, output.name) for output in outputs),
                strict=True,
            )
        else:
            names = variables.get_plan_hash_variables(
                layout.to_plan_slug(audited_plan.built_plan.policy.name)
            )
        values |= zip(names, (output.sha256 for output in outputs), strict=True)
    values[variables.CONTRACT] = audited.tables.contract_sha256
    return Report([audited.audit_result.add_results(RegistrationEvidence(values))])


@validate_keywords
def load(
    directory: PathLike = ".",
    name: str | None = None,
    *,
    plan: str | None = None,
    policy: PolicyLike | None = None,
    contract_sha256: str | None = None,
    policy_sha256: str | None = None,
    fold_sha256: str | None = None,
    plan_pins: PlanPins | None = None,
    allow_columns: ColumnNames = None,
    min_label_days: float | None = None,
    encoding: str | None = None,
    date_format: str | None = None,
) -> "Plan":  # noqa: UP037 - `validate_keywords` evaluates this, which would trigger the import.
    """Verify a frozen directory, and return one of its plans.

    Parameters
    ----------
    directory : path
        The frozen directory.
    name : str, optional
        The name of a stored plan, if not the default plan.
    plan : str, optional
        An alternative keyword for `name`.
    policy : path, str or dict, optional
        A policy file, the name of an example policy, or a policy document. By default, the
        directory's stored policy, else the contract's default, else the course's.
    contract_sha256 : str, optional
        The expected SHA-256 of the contract.
    policy_sha256 : str, optional
        The expected SHA-256 of the plan's policy file.
    fold_sha256 : str, optional
        The expected SHA-256 of the plan's fold file.
    plan_pins : dict, optional
        Maps the name of each further plan to its `(policy_sha256, fold_sha256)`.
    allow_columns : str or list of str, optional
        Extra columns to accept in the manifest or the test keys.
    min_label_days : float, optional
        The minimum number of days from a prediction to its label, if the contract states none.
    encoding : str, optional
        The encoding of text files, if not UTF-8.
    date_format : str, optional
        The `strptime` format of the times, such as `"%d/%m/%Y"`.

    Returns
    -------
    Plan
        The plan, which selects a frame's rows and yields its folds.

    Raises
    ------
    AuditError
        If the audit has findings, which `error.report` holds.
    UsageError
        If an argument is invalid, or the operation cannot be completed.

    Examples
    --------
    >>> plan = foldseal.load("split", "k-fold")
    >>> train = plan.rows(frame, "train")
    """
    pins = parse_pins(contract_sha256, policy_sha256, fold_sha256, plan_pins)
    name = resolve_plan_name(name, plan)
    options = DirectoryOptions(
        policy, name, pins, allow_columns, min_label_days, encoding, date_format
    )
    audited = require_verified_plan(validate_path(directory, "directory"), options)
    selected_policy = audited.selected_plan.policy if audited.selected_plan else None
    name, construction = (
        (selected_policy.name, selected_policy.construction) if selected_policy else (None, None)
    )
    # The error is built now, because a relative path may later refer to another directory.
    stored_plan = audited.stored_plan or UnbuiltPlan(
        str(make_plan_not_built_error(audited.path, name)),
        selected_policy.splitter if selected_policy else None,
    )
    return Plan(
        name,
        construction,
        Report([audited.audit_result]),
        require_not_none(audited.tables),
        stored_plan,
    )


@frozen_dataclass
class ExportEvidence(Evidence):
    """The number of rows that `export` wrote."""

    exported_rows: int


@validate_keywords
def export(
    directory: PathLike = ".",
    name: str | None = None,
    *,
    output: PathLike,
    plan: str | None = None,
    policy: PolicyLike | None = None,
    contract_sha256: str | None = None,
    policy_sha256: str | None = None,
    fold_sha256: str | None = None,
    plan_pins: PlanPins | None = None,
    allow_columns: ColumnNames = None,
    min_label_days: float | None = None,
    encoding: str | None = None,
    date_format: str | None = None,
) -> Report:
    """Write the keys of each fold of a stored plan as a table.

    Parameters
    ----------
    directory : path
        The frozen directory.
    name : str, optional
        The name of a stored plan, if not the default plan.
    output : path
        A `.csv` or `.parquet` file, or `"-"` for CSV on standard output.
    plan : str, optional
        An alternative keyword for `name`.
    policy : path, str or dict, optional
        A policy file, the name of an example policy, or a policy document. By default, the
        directory's stored policy, else the contract's default, else the course's.
    contract_sha256 : str, optional
        The expected SHA-256 of the contract.
    policy_sha256 : str, optional
        The expected SHA-256 of the plan's policy file.
    fold_sha256 : str, optional
        The expected SHA-256 of the plan's fold file.
    plan_pins : dict, optional
        Maps the name of each further plan to its `(policy_sha256, fold_sha256)`.
    allow_columns : str or list of str, optional
        Extra columns to accept in the manifest or the test keys.
    min_label_days : float, optional
        The minimum number of days from a prediction to its label, if the contract states none.
    encoding : str, optional
        The encoding of text files, if not UTF-8.
    date_format : str, optional
        The `strptime` format of the times, such as `"%d/%m/%Y"`.

    Returns
    -------
    Report
        The passing audit, with the number of exported rows.

    Raises
    ------
    AuditError
        If the audit has findings, which `error.report` holds.
    UsageError
        If an argument is invalid, or the operation cannot be completed.

    Examples
    --------
    >>> foldseal.export("split", "k-fold", output="folds.csv")
    """
    path = Path(validate_path(output, "output"))
    if path != STANDARD_OUTPUT and path.suffix.lower() not in WRITERS:
        raise UsageError(
            f"--output must end in .csv or .parquet, not {quote_value(format_path(path.name))}."
        )
    pins = parse_pins(contract_sha256, policy_sha256, fold_sha256, plan_pins)
    name = resolve_plan_name(name, plan)
    options = DirectoryOptions(
        policy, name, pins, allow_columns, min_label_days, encoding, date_format
    )
    audited = require_verified_plan(validate_path(directory, "directory"), options)
    if not (stored_plan := audited.stored_plan):
        raise make_plan_not_built_error(audited.path, name)
    row_count = write_fold_table(stored_plan, require_not_none(audited.tables).contract.roles, path)
    note = Note(f"Wrote {format_count(row_count, 'row')} to {format_path(path)}.")
    return Report([audited.audit_result.add_results(ExportEvidence(row_count), note)])
