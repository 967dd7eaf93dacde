"""Rule `policy-invalid`: the policy must be valid, match the data and leave no fold empty."""

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

from foldseal import limits
from foldseal.artifacts import layout
from foldseal.dataset.dataset import Dataset
from foldseal.frozen_dataclass import frozen_dataclass
from foldseal.results.catalog import Rule
from foldseal.results.formatting import format_list
from foldseal.results.result import Finding
from foldseal.rules.runner import BuildPlanStage, RuleCheck, build_stage_check

if TYPE_CHECKING:
    from foldseal.splitters.base import Policy, Splitter, SplitterMismatch


@frozen_dataclass
class PolicyBinding:
    """A policy, and the directory and plan to which it is applied."""

    policy: Policy
    plan_name: str
    file: str | None
    # The policy keys that identify a directory, with this directory's values.
    expected_fields: Mapping[str, str]
    format_mismatch: SplitterMismatch | None
    contract_id_hint: str


@frozen_dataclass
class DefaultPlan:
    """The policy of the default plan, and the default policy that the contract declares."""

    policy: Policy
    declared_policy: Policy
    file: str | None


@frozen_dataclass
class NewPlanName:
    """The name of a new plan, and the names of the stored plans."""

    name: str
    stored_names: Sequence[str]


@frozen_dataclass
class PlanSize:
    """A splitter and its train rows, which determine the size of a plan."""

    splitter: Splitter
    train: Dataset
    file: str | None


@frozen_dataclass
class InfeasibleSplitter:
    """A splitter that cannot split the train rows, and the cause."""

    cause: str
    # A single parameter change that makes the split feasible, or None.
    feasible_change: str | None
    file: str | None


def check_policy_binding(binding: PolicyBinding) -> Iterator[Finding]:
    """Report a `binding` whose policy belongs to another plan, format or directory."""
    if binding.policy.name != binding.plan_name:
        problem = (
            f"The policy in this file belongs to the plan '{binding.policy.name}', not "
            f"'{binding.plan_name}'."
        )
        yield Finding(Rule.POLICY_INVALID, problem, "Restore the policy file.", binding.file)
    elif mismatch := binding.format_mismatch:
        yield Finding(Rule.POLICY_INVALID, mismatch.problem, mismatch.remediation, binding.file)
    else:
        yield from _check_binding_fields(binding)


def check_default_policy(plan: DefaultPlan) -> Iterator[Finding]:
    """Report a default `plan` whose policy differs from the contract's `default_policy`."""
    actual, declared = plan.policy.document, plan.declared_policy.document
    if changed_keys := sorted(
        key for key in actual | declared if actual.get(key) != declared.get(key)
    ):
        subject = "This policy was edited or replaced: it" if plan.file else "The policy"
        problem = (
            f"{subject} differs in {format_list(changed_keys)} from the contract's "
            f"default_policy, which the plan '{plan.policy.name}' must follow."
        )
        remediation = "For another design, use a policy of format 2 with a different name."
        if plan.file:
            remediation = f"Delete this plan's files, and run `audit folds` again. {remediation}"
        yield Finding(Rule.POLICY_INVALID, problem, remediation, plan.file)


def check_plan_name_collision(subject: NewPlanName) -> Iterator[Finding]:
    """Yield a finding for each of `subject.stored_names` with the slug of `subject.name`.

    The two plans would share environment variables and, on some file systems, files.
    """
    for stored_name in subject.stored_names:
        if stored_name != subject.name and layout.to_plan_slug(stored_name) == layout.to_plan_slug(
            subject.name
        ):
            problem = (
                f"The name '{subject.name}' has the same slug as the stored plan '{stored_name}'."
            )
            yield Finding(Rule.POLICY_INVALID, problem, "Change the policy's name field.")


def check_plan_size(plan: PlanSize) -> Iterator[Finding]:
    """Report a `plan` whose split count, or rows-by-splits product, exceeds its limit."""
    row_count = plan.train.row_count
    if plan.splitter.count_splits(plan.train) > limits.MAX_SPLITS:
        problem = f"The plan exceeds the limit of {limits.MAX_SPLITS:,} splits."
    elif (
        row_count * (scan_count := plan.splitter.count_full_scans(plan.train))
        > limits.MAX_ROWS_TIMES_SPLITS
    ):
        problem = (
            f"{row_count:,} rows times {scan_count:,} splits exceeds the limit of "
            f"{limits.MAX_ROWS_TIMES_SPLITS:,}."
        )
    else:
        return
    yield Finding(Rule.POLICY_INVALID, problem, "Reduce the number of splits.", plan.file)


def check_infeasible_splitter(subject: InfeasibleSplitter) -> Iterator[Finding]:
    """Report `subject.cause`, and suggest `subject.feasible_change` if it is set."""
    remediation = (
        "No single parameter change makes the policy feasible. Train requires more rows or "
        "distinct times."
    )
    if subject.feasible_change:
        remediation = (
            f"The policy is feasible with {subject.feasible_change}. Set that in a policy file, "
            "and pass "
            "it as --policy."
        )
    yield Finding(Rule.POLICY_INVALID, subject.cause, remediation, subject.file)


def _check_binding_fields(binding: PolicyBinding) -> Iterator[Finding]:
    """Report the first of `binding.expected_fields` that differs in `binding.policy`."""
    for key, expected in binding.expected_fields.items():
        actual, is_hash = str(binding.policy.document.get(key, expected)), key.endswith("sha256")
        if (actual.lower() if is_hash else actual) != expected:
            problem = f"The policy is for another directory: its {key} is {actual}, not {expected}."
            hint = "" if is_hash else binding.contract_id_hint
            remediation = f"Use this directory's policy, or one without {key}.{hint}"
            yield Finding(Rule.POLICY_INVALID, problem, remediation, binding.file)
            return


CHECKS = [
    build_stage_check(BuildPlanStage),
    RuleCheck(PolicyBinding, check_policy_binding),
    RuleCheck(DefaultPlan, check_default_policy),
    RuleCheck(NewPlanName, check_plan_name_collision),
    RuleCheck(PlanSize, check_plan_size),
    RuleCheck(InfeasibleSplitter, check_infeasible_splitter),
]
