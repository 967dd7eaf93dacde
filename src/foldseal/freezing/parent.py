"""The parent of `freeze --extends`: its audit, and the options that the new split inherits."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from foldseal.artifacts.chain import Generation
from foldseal.artifacts.contract import Contract
from foldseal.artifacts.directory import ArtifactDirectory
from foldseal.course.columns import get_label_time_column
from foldseal.dataset.dataset import Dataset, Labels, require_not_none
from foldseal.dataset.schema import Roles, normalize_column_name
from foldseal.errors import UsageError
from foldseal.freezing.options import ExtensionOptions, FreezeOptions, Horizon, OutputOptions
from foldseal.freezing.parent_labels import read_parent_test_labels
from foldseal.frozen_dataclass import identity_dataclass
from foldseal.results.formatting import format_list, format_path
from foldseal.results.result import Audit, RuleResults
from foldseal.rules.runner import ResultCollector
from foldseal.tables.parsing.labels import LabelValues
from foldseal.verifying.options import VerifyOptions
from foldseal.verifying.pending_score import check_pending_extension
from foldseal.verifying.pipeline import audit_directory_against_head


@identity_dataclass
class ParentSplit:
    """A frozen directory that has passed its audit, and can be extended."""

    generation: Generation
    contract: Contract
    manifest: Dataset
    # In the order of the manifest's train and validation rows.
    development_labels: Labels
    # In the order of its test rows. None without `--parent-test-labels`.
    test_labels: Labels | None
    # The results of checking its chain, which also apply to the new split.
    chain_results: RuleResults


def load_parent(
    options: ExtensionOptions, output: OutputOptions, name: str
) -> tuple[Audit, ParentSplit | None]:
    """Return the audit of the directory to extend, and its split if the audit passes.

    If only its chain has findings, the audit is that of the new directory `name`.
    """
    path = options.parent_path
    _require_outputs_outside_parent(path, output)
    audited = audit_directory_against_head(path, VerifyOptions())
    if not audited.results.ok or not (tables := audited.tables):
        return audited.audit_result, None
    contract = tables.contract
    if not (contract.roles.time and contract.roles.label and "test" in contract.splits):
        raise UsageError(
            "--extends requires a split by time, with a label and a test split, but "
            f"{format_path(path)} has no "
            + ("time." if not contract.roles.time else "labelled test split.")
        )
    collector = ResultCollector()
    generation = Generation.from_directory(ArtifactDirectory(path))
    if generation.contract_sha256 != tables.contract_sha256:
        raise UsageError(f"{format_path(path)} changed during its audit.")
    check_pending_extension(collector, generation, output.directory)
    audit = Audit(name, collector.to_results())
    if not audit.ok:
        return audit, None
    if contract.test_labels_hmac and not (output.test_labels_path or output.dry_run):
        raise UsageError(
            "The parent's contract commits to its test labels, so its extension must too. Pass "
            "--test-labels with a new file."
        )
    labels = require_not_none(tables.development.label)
    labels_path = options.parent_labels_path
    test_labels = read_parent_test_labels(labels_path, tables) if labels_path else None
    return audit, ParentSplit(
        generation, contract, tables.manifest, labels, test_labels, audit.results
    )


def inherit_options(options: FreezeOptions, parent: ParentSplit) -> FreezeOptions:
    """Return `options` completed from `parent`. Raise `UsageError` if they contradict it."""
    contract, label_options = parent.contract, options.label
    groups = "shared" if contract.allows_shared_groups else "apart"
    for option, value, parent_value in (
        ("--label-kind", label_options.kind, contract.label_kind),
        ("--metric", label_options.metric, contract.metric),
        ("--positive", label_options.positive, contract.positive),
        ("--groups", options.groups, groups),
    ):
        _require_parent_value(option, [value], [parent_value])
    horizon = _inherit_horizon(options, contract)
    read_options = options.read_options
    if contract.time_resolution.is_step_index:
        read_options = replace(read_options, time_unit=read_options.time_unit or "step")
    classes = parent.development_labels.classes
    has_null_class = classes is not None and LabelValues.from_array(classes, False).is_null.any()
    return replace(
        options,
        roles=_inherit_roles(options.roles, contract.roles, horizon),
        read_options=read_options,
        horizon=horizon,
        groups=groups if contract.roles.groups or groups == "shared" else None,
        label=replace(
            label_options,
            kind=contract.label_kind,
            metric=contract.metric,
            positive=contract.positive,
            has_null_tokens=label_options.kind is None and not has_null_class,
        ),
        exact_ids=options.exact_ids or contract.exact_ids,
        allow_predictable_keys=options.allow_predictable_keys or contract.allow_predictable_keys,
        contract_id=options.contract_id or contract.contract_id,
    )


def _require_outputs_outside_parent(parent_path: Path, output: OutputOptions) -> None:
    """Raise `UsageError` if writing `output` would add files to a directory of the chain."""
    parent_path = Path(os.path.realpath(parent_path))
    for option, path in (("--out", output.directory), ("--test-labels", output.test_labels_path)):
        if path and (path.is_relative_to(parent_path) or parent_path.is_relative_to(path)):
            raise UsageError(
                f"{option} must neither be inside the --extends directory nor contain it. The "
                "parent is never changed, so specify a new path next to it."
            )


def _inherit_horizon(options: FreezeOptions, contract: Contract) -> Horizon | None:
    """Return the horizon that derives the label times, or None if the table has them."""
    roles = contract.roles
    if contract.horizon is not None:
        if options.roles.label_time or options.horizon not in (None, contract.horizon):
            raise UsageError(
                f"The parent's contract states the horizon {contract.horizon}. Omit --horizon and "
                "--label-time."
            )
        return contract.horizon
    is_derivable = roles.label_time == get_label_time_column(require_not_none(roles.time))
    if options.horizon is not None and (contract.parent or not is_derivable):
        raise UsageError(
            f"The parent reads its label times from the column '{roles.label_time}'. Omit "
            "--horizon."
        )
    return options.horizon


def _inherit_roles(roles: Roles, parent_roles: Roles, horizon: Horizon | None) -> Roles:
    """Return `parent_roles` as they are read from a table, with the group patterns of `roles`."""
    derived_names = [pattern.group_name for pattern in roles.group_patterns]
    # A pattern may be repeated without the other groups.
    groups = [] if list(roles.groups) == derived_names else list(roles.groups)
    for option, names, parent_names in (
        ("--id", [*roles.ids], [*parent_roles.ids]),
        ("--time", [roles.time], [parent_roles.time]),
        ("--label-time", [roles.label_time], [parent_roles.label_time]),
        ("--label", [roles.label], [parent_roles.label]),
        ("--group", groups, [*parent_roles.groups]),
    ):
        _require_parent_value(option, names, parent_names)
    if not set(derived_names) <= set(parent_roles.groups):
        _require_parent_value("--group-pattern", derived_names, parent_roles.groups)
    return replace(
        parent_roles,
        label_time=parent_roles.label_time if horizon is None else None,
        group_patterns=roles.group_patterns,
    )


def _require_parent_value(
    option: str, values: Sequence[str | None], parent_values: Sequence[str | None]
) -> None:
    """Raise `UsageError` if `option` is specified, and its `values` are not `parent_values`."""
    names, parent_names = list(filter(None, values)), list(filter(None, parent_values))
    if names and [*map(normalize_column_name, names)] != [
        *map(normalize_column_name, parent_names)
    ]:
        raise UsageError(
            f"{option} is {format_list(names)}, but the parent has "
            f"{format_list(parent_names) or 'none'}. Omit the option, since --extends takes it "
            "from the parent."
        )
