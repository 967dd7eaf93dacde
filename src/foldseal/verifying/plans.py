"""The audit of a directory's plans.

Each plan's policy is resolved, and its folds are rebuilt and compared with the stored files and the
pins.
"""

import hashlib
import mmap
import os
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from enum import StrEnum
from functools import partial
from itertools import islice
from pathlib import Path

from foldseal import limits
from foldseal.artifacts import documents, layout
from foldseal.artifacts.contract import Contract
from foldseal.artifacts.directory import ArtifactDirectory
from foldseal.artifacts.store import OutputFile
from foldseal.columnar.threads import map_in_background_thread
from foldseal.course.contract import get_default_plan
from foldseal.dataset.schema import Guarantee
from foldseal.errors import UsageError
from foldseal.frozen_dataclass import frozen_dataclass
from foldseal.plans.builder import BuiltPlan, build_plan
from foldseal.plans.policy import get_default_policy, get_plan_format, read_policy
from foldseal.results.evidence import Evidence, ReportSection
from foldseal.results.formatting import format_count, format_list
from foldseal.results.result import FileDifference, Finding, Limitation
from foldseal.rules.artifact_conflict import PendingOutput, WriteConflict
from foldseal.rules.file_missing import MissingArtifact, RequiredArtifact
from foldseal.rules.folds_mismatch import OutputComparison, StoredOutput
from foldseal.rules.hash_mismatch import PinnedOutput
from foldseal.rules.policy_invalid import DefaultPlan, NewPlanName, PolicyBinding
from foldseal.rules.reencoding import detect_reencoding
from foldseal.rules.runner import (
    BuildPlanStage,
    MissingSubject,
    NotApplicableResult,
    OpenFileStage,
    ResultCollector,
    skip_rules,
)
from foldseal.rules.score_overlap import ScoredSide
from foldseal.rules.split_checks import get_collision_policy
from foldseal.rules.summaries import build_plan_timeline
from foldseal.splitters.base import Policy
from foldseal.verifying.options import AuditMode, VerifyOptions
from foldseal.verifying.pins import PinnedHashes
from foldseal.verifying.tables import FrozenTables
lazy from foldseal.rules.output_differences import describe_document_differences

# The hashes of a plan's policy and of its fold file.
PinPair = tuple[str | None, str | None]


# A stored file may differ in every fold, and a few differences identify the cause.
_MAX_DIFFERENCES = 5
# Every fold file format has the policy's hash near the start or the end of the file.
_POLICY_HASH_PATTERN = re.compile(rb'"policy_sha256":\s*"([0-9a-f]{64})"')
_POLICY_HASH_SEARCH_BYTES = 4096


@frozen_dataclass
class ResolvedPolicy:
    """The policy of a plan, with the file that it came from."""

    # Bound to the directory's contract and manifest. None if there is no valid policy.
    policy: Policy | None
    # The file that findings about the policy refer to.
    file: str | None


def list_stored_plans(directory: ArtifactDirectory) -> list[str]:
    return sorted(
        {plan for name in directory.list_artifacts() if (plan := layout.parse_plan_name(name))}
    )


def make_plan_not_built_error(directory: str, plan: str | None) -> UsageError:
    """Return the error for an unbuilt `plan`, listing the other plans in `directory`."""
    stored_plans = list_stored_plans(ArtifactDirectory(Path(directory)))
    others = [name for name in stored_plans if name != plan]
    alternative = f", or specify one of the plans {format_list(others)}" if others else ""
    return UsageError(f"The folds are not built yet. Run `audit folds {directory}`{alternative}.")


def resolve_provided_policy(
    collector: ResultCollector, policy: Policy, directory: ArtifactDirectory, tables: FrozenTables
) -> ResolvedPolicy:
    """Validate the caller's `policy`, and bind it to `tables`."""
    is_valid = collector.run_rules(NewPlanName(policy.name, list_stored_plans(directory)))
    return _enforce_contract_policy(
        collector,
        _bind_policy(collector, policy if is_valid else None, policy.name, None, tables),
        tables,
    )


def resolve_stored_policy(
    collector: ResultCollector, plan_name: str, directory: ArtifactDirectory, tables: FrozenTables
) -> ResolvedPolicy:
    """Read the policy of `plan_name` from `directory`, and bind it to `tables`.

    The default plan uses the contract's policy until its policy file is stored.
    """
    file, _ = layout.get_plan_files(plan_name)
    is_default = plan_name == get_default_plan(tables.contract)
    if is_default and not directory.has_file(file):
        return _resolve_default_policy(collector, tables)
    policy = collector.run_stage(
        lambda: read_policy(directory.open_artifact(file), file), BuildPlanStage
    )
    resolved = _enforce_contract_policy(
        collector, _bind_policy(collector, policy, plan_name, file, tables), tables
    )
    if is_default and resolved.policy is None:
        # The default policy still determines the expected content of both files.
        return _resolve_default_policy(collector, tables)
    return resolved


def hash_default_policy(tables: FrozenTables) -> str | None:
    """Return the SHA-256 of the unmodified default policy file, or None if there is none."""
    policy = _resolve_default_policy(ResultCollector(), tables).policy
    return (
        hashlib.sha256(documents.to_canonical_json(policy.document)).hexdigest() if policy else None
    )


def is_fixed_by_contract(plan_name: str, contract: Contract) -> bool:
    """Return whether `contract` requires `plan_name` to follow its default policy.

    Before foldseal-2, the default policy was not binding.
    """
    has_default_policy = contract.default_policy is not None and not contract.predates_foldseal_2
    return has_default_policy and plan_name == get_default_plan(contract)


def get_plan_pins(plan_name: str, is_selected: bool, pins: PinnedHashes) -> list[PinPair]:
    """Return the pins of `plan_name`: its named pins, and the unnamed pins if `is_selected`."""
    named_pins = pins.plan_pins.get(layout.to_plan_slug(plan_name), (None, None))
    return [named_pins, (pins.policy_sha256, pins.fold_sha256)] if is_selected else [named_pins]


def report_unpinned_artifacts(
    pins: PinnedHashes, pins_by_plan: dict[str, list[PinPair]], contract: Contract, has_record: bool
) -> Limitation | None:
    """Return a limitation that lists what `pins` do not cover, or None.

    Every pin covers the manifest. `pins_by_plan` maps each audited plan to its pins.
    """
    if not pins.pin_names:
        return None
    covers_contract = bool(pins.contract_sha256) or any(
        fold and get_plan_format(plan).BINDS_CONTRACT
        for plan, pin_pairs in pins_by_plan.items()
        for _, fold in pin_pairs
    )
    unpinned = [
        plan
        for plan, pin_pairs in pins_by_plan.items()
        if not any(map(any, pin_pairs))
        and not (covers_contract and is_fixed_by_contract(plan, contract))
    ]
    parts = []
    if not covers_contract:
        parts.append("the labels" if contract.roles.label else "the contract")
    if unpinned:
        parts.append(f"the {'plan' if len(unpinned) == 1 else 'plans'} {format_list(unpinned)}")
    if has_record:
        parts.append("the test record")
    return Limitation(f"the pins do not cover {' or '.join(parts)}") if parts else None


class PlanState(StrEnum):
    """The state of a plan's stored files relative to the rebuilt plan."""

    STORED = "stored"
    NOT_BUILT = "not built yet"
    DIFFERS = "differs"


def get_comparison_type(mode: AuditMode) -> type[OutputComparison]:
    return PendingOutput if mode is AuditMode.WRITE else StoredOutput


class PlanFileComparator:
    """A comparator of a plan's stored files with the rebuilt plan.

    The stored files are hashed in the background while the plan is rebuilt.
    """

    def __init__(self, directory: ArtifactDirectory, plan_name: str, mode: AuditMode) -> None:
        self._directory, self._mode = directory, mode
        self._hashes = map_in_background_thread(
            directory.compute_sha256, layout.get_plan_files(plan_name)
        )

    def compare_files(
        self,
        collector: ResultCollector,
        built_plan: BuiltPlan,
        tables: FrozenTables,
        pins: list[PinPair],
    ) -> PlanState:
        """Compare the policy file and the fold file with `built_plan` and `pins`."""
        states = []
        for file_index in range(2):
            file_pins = sorted({pin for pair in pins if (pin := pair[file_index])})
            states.append(self._compare_file(collector, built_plan, tables, file_index, file_pins))
        if set(states) == {PlanState.NOT_BUILT} and self._mode is not AuditMode.WRITE:
            reason = NotApplicableResult("not built yet; `audit folds` writes the files")
            collector.run_rules(MissingSubject(StoredOutput, reason))
        return next((state for state in states if state is not PlanState.STORED), PlanState.STORED)

    def _compare_file(
        self,
        collector: ResultCollector,
        built_plan: BuiltPlan,
        tables: FrozenTables,
        file_index: int,
        pins: list[str],
    ) -> PlanState:
        """Compare one stored file. `file_index` is 0 for the policy and 1 for the folds."""
        output = built_plan.output_files[file_index]
        open_collector = collector.create_child()
        stored_sha256 = open_collector.run_stage(self._hashes[file_index].result, OpenFileStage)
        subjects: list[object] = [
            PinnedOutput(
                output.name,
                pin,
                output.sha256,
                stored_sha256,
                partial(_get_pin_hint, pin, built_plan, tables),
            )
            for pin in pins
        ]
        state = PlanState.DIFFERS
        if not open_collector.ok:
            if self._mode is AuditMode.WRITE:
                subjects.append(WriteConflict([output.name]))
        elif stored_sha256 is None:
            state = PlanState.NOT_BUILT
            if pins and self._mode is AuditMode.VERIFY:
                subjects.append(MissingArtifact(RequiredArtifact.PINNED_FILE, output.name))
        elif stored_sha256 == output.sha256:
            state = PlanState.STORED
            subjects.append(get_comparison_type(self._mode)(output.name))
        else:
            differences = self._find_differences(built_plan, tables, output)
            subjects.append(get_comparison_type(self._mode)(output.name, differences))
        collector.run_rules(*subjects)
        return state

    def _find_differences(
        self, built_plan: BuiltPlan, tables: FrozenTables, output: OutputFile
    ) -> list[FileDifference]:
        """Return at least one difference between `output` and the stored file of that name."""
        differences, fallback_problem = [], "The file contents differ."
        with self._directory.open_artifact(output.name) as stream:
            byte_count = stream.seek(0, os.SEEK_END)
            if output is built_plan.policy_file:
                stream.seek(0)
                fallback_problem = "The policy was edited or replaced. " + (
                    describe_document_differences(
                        stream.read(limits.MAX_DOCUMENT_BYTES + 1), b"".join(output.iter_chunks())
                    )
                )
            elif byte_count:
                with mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as stored:
                    differences = self._find_policy_mismatch(built_plan, stored) or list(
                        islice(built_plan.folds.find_differences(stored), _MAX_DIFFERENCES)
                    )
                fallback_problem = (
                    f"{output.name} has the expected rows, but differs in order, whitespace or "
                    "other fields."
                )
            stream.seek(0)
            if (not differences or byte_count < 1024) and (
                cause := detect_reencoding(stream, output.sha256)
            ):
                differences = [FileDifference(cause[0], remediation=cause[1])]
        first, *others = differences or [FileDifference(fallback_problem)]
        return [
            replace(first, problem=first.problem + _get_compatibility_hint(built_plan, tables)),
            *others,
        ]

    def _find_policy_mismatch(
        self, built_plan: BuiltPlan, stored: mmap.mmap
    ) -> list[FileDifference]:
        """Return a difference if the `stored` folds were built from another policy.

        Such folds differ everywhere and have other purge boundaries, so they are not compared.
        """
        match = _POLICY_HASH_PATTERN.search(
            stored[:_POLICY_HASH_SEARCH_BYTES] + stored[-_POLICY_HASH_SEARCH_BYTES:]
        )
        if not match or match[1].decode() == built_plan.policy_file.sha256:
            return []
        name = built_plan.policy_file.name
        # A failure to open the policy file was reported when that file was compared.
        stored_policy_sha256 = ResultCollector().run_stage(self._hashes[0].result, OpenFileStage)
        if stored_policy_sha256 in (None, match[1].decode()):
            problem = (
                f"{built_plan.fold_file.name} was built from another policy, so its folds were "
                "not compared."
            )
            return [FileDifference(problem)]
        problem = (
            f"The policy {name} was edited or replaced after these folds were built from it, so "
            "they were not compared."
        )
        return [FileDifference(problem, remediation=f"Restore {name}.")]


@frozen_dataclass
class AuditedPlan:
    """A rebuilt plan, with the state of its stored files."""

    built_plan: BuiltPlan
    state: PlanState
    is_selected: bool


@frozen_dataclass
class PlanSummary(Evidence):
    """Evidence for one plan: its splitter type, hashes and state."""

    plan: str
    construction: str
    guarantee: Guarantee
    policy_sha256: str
    fold_sha256: str
    fold_count: int
    state: PlanState

    def build_sections(self) -> Iterator[ReportSection]:
        yield ReportSection("SHA-256", [("policy", self.policy_sha256), ("fold", self.fold_sha256)])


@frozen_dataclass
class PlanSummaries(Evidence):
    """Evidence that lists every audited plan."""

    plans: list[PlanSummary]

    def build_sections(self) -> Iterator[ReportSection]:
        rows = [
            (plan.plan, f"{format_count(plan.fold_count, 'fold')}, {plan.state}")
            for plan in self.plans
        ]
        if len(rows) == 1:
            yield ReportSection("Splits", [("plan", ": ".join(rows[0]))])
        elif rows:
            counts = Counter(plan.state for plan in self.plans)
            summary = ", ".join(f"{count:,} {state}" for state, count in counts.items())
            yield ReportSection("Splits", [("plans", summary)])
            yield ReportSection("Plans", rows, verbose_only=True)


def summarize_plans(plans: list[AuditedPlan]) -> list[Evidence]:
    """Return evidence for all `plans`, with details for the selected plan."""
    summaries = list(map(_summarize_plan, plans))
    if plans and plans[0].is_selected:
        return [PlanSummaries(summaries), summaries[0], plans[0].built_plan.get_details()]
    return [PlanSummaries(summaries)]


@frozen_dataclass
class PlanAuditor:
    """The auditor of the plans in one artifact directory."""

    directory: ArtifactDirectory
    options: VerifyOptions

    def audit_plans(
        self, collector: ResultCollector, tables: FrozenTables | None
    ) -> list[AuditedPlan]:
        """Audit the plans, and return those that could be built, with the selected plan first."""
        options = self.options
        stored_plans = list_stored_plans(self.directory)
        if isinstance(options.policy, Finding):
            collector.run_rules(BuildPlanStage((options.policy,)))
        if tables is None:
            self._skip_plan_rules(collector, "the contract or the manifest has findings")
            return []
        selected = self._select_plan(tables, stored_plans)
        # A pinned plan is checked even if the caller selects another plan.
        pinned_plans = [
            plan for plan in stored_plans if layout.to_plan_slug(plan) in options.pins.plan_pins
        ]
        names = pinned_plans if options.only_selected_plan else stored_plans
        names = list(dict.fromkeys([selected, *names] if selected else names))
        missing_slugs = sorted(options.pins.plan_pins.keys() - set(map(layout.to_plan_slug, names)))
        collector.run_rules(
            *(MissingArtifact(RequiredArtifact.PINNED_PLAN, slug) for slug in missing_slugs)
        )
        audited = [
            self._audit_plan(collector.create_child(), tables, name, name == selected)
            for name in names
        ]
        pins_by_plan = {name: get_plan_pins(name, name == selected, options.pins) for name in names}
        limitation = report_unpinned_artifacts(
            options.pins, pins_by_plan, tables.contract, self.directory.has_file(layout.EVALUATION)
        )
        collector.add_results(limitation)
        return [plan for plan in audited if plan]

    def _select_plan(self, tables: FrozenTables, stored_plans: list[str]) -> str | None:
        """Return the name of the selected plan.

        Unnamed pins and the `folds` and `load` commands apply to this plan.
        """
        options, contract = self.options, tables.contract
        if options.policy is not None:
            return options.policy.name if isinstance(options.policy, Policy) else None
        default = get_default_plan(contract)
        has_plan_pin = bool(options.pins.policy_sha256 or options.pins.fold_sha256)
        # The default plan of the course's layout has another name.
        if options.plan_name == layout.DEFAULT_PLAN and options.plan_name not in stored_plans:
            return default
        if options.plan_name or default in stored_plans or options.mode is AuditMode.WRITE:
            return options.plan_name or default
        is_expected = (
            has_plan_pin
            and options.mode is AuditMode.REBUILD
            and get_plan_format(default).IS_PRESCRIBED
        )
        if len(stored_plans) == 1 and not is_expected:
            return stored_plans[0]
        has_default = contract.default_policy is not None or not contract.is_from_freeze
        if has_plan_pin or (has_default and not stored_plans and not options.only_selected_plan):
            return default
        return None

    def _audit_plan(
        self, collector: ResultCollector, tables: FrozenTables, name: str, is_selected: bool
    ) -> AuditedPlan | None:
        """Rebuild the plan `name` and compare its files. Return None if it cannot be built."""
        if (
            get_plan_format(name).BINDS_CONTRACT
            and tables.contract.roles.label
            and not tables.train.label
        ):
            self._skip_plan_rules(collector, "the development file has findings")
            return None
        mode = self.options.mode
        if mode is AuditMode.WRITE and not is_selected:
            mode = AuditMode.REBUILD
        comparator = PlanFileComparator(self.directory, name, mode)
        if is_selected and isinstance(provided_policy := self.options.policy, Policy):
            resolved = resolve_provided_policy(collector, provided_policy, self.directory, tables)
        else:
            resolved = resolve_stored_policy(collector, name, self.directory, tables)
        if resolved.policy is None:
            self._skip_plan_rules(collector, "no folds could be built")
            return None
        collision_policy = get_collision_policy(tables.contract)
        built_plan = build_plan(
            collector,
            resolved.policy,
            tables.train,
            tables.contract_sha256,
            collision_policy,
            resolved.file,
        )
        if built_plan is None:
            self._skip_plan_rules(collector, "no folds could be built")
            return None
        timeline = build_plan_timeline(
            built_plan.policy, tables.train, built_plan.first_splits, len(built_plan.entries)
        )
        collector.add_results(timeline)
        state = comparator.compare_files(
            collector, built_plan, tables, get_plan_pins(name, is_selected, self.options.pins)
        )
        if collector.ok:
            collector.add_results(
                *built_plan.notes, _report_shared_groups(built_plan.policy, tables)
            )
        return AuditedPlan(built_plan, state, is_selected)

    def _skip_plan_rules(self, collector: ResultCollector, reason: str) -> None:
        collector.run_rules(
            *skip_rules(reason, BuildPlanStage, ScoredSide, get_comparison_type(self.options.mode))
        )


def _enforce_contract_policy(
    collector: ResultCollector, resolved: ResolvedPolicy, tables: FrozenTables
) -> ResolvedPolicy:
    """Check `resolved` against the default policy, if the contract requires that policy."""
    if resolved.policy is None or not is_fixed_by_contract(resolved.policy.name, tables.contract):
        return resolved
    default = _resolve_default_policy(collector, tables)
    if default.policy is None:
        return default
    is_valid = collector.run_rules(DefaultPlan(resolved.policy, default.policy, resolved.file))
    return ResolvedPolicy(resolved.policy if is_valid else None, resolved.file)


def _resolve_default_policy(collector: ResultCollector, tables: FrozenTables) -> ResolvedPolicy:
    policy = collector.run_stage(lambda: get_default_policy(tables.contract), BuildPlanStage)
    resolved = _bind_policy(
        collector, policy, get_default_plan(tables.contract), layout.CONTRACT, tables
    )
    return ResolvedPolicy(resolved.policy, None)


def _bind_policy(
    collector: ResultCollector,
    policy: Policy | None,
    plan: str,
    file: str | None,
    tables: FrozenTables,
) -> ResolvedPolicy:
    """Validate `policy`, and fill in the contract id and manifest hash of `tables`."""
    if policy is None:
        return ResolvedPolicy(None, file)
    plan_format, contract = get_plan_format(plan), tables.contract
    binding = {"contract_id": contract.contract_id, "manifest_sha256": tables.manifest_sha256}
    policy_binding = PolicyBinding(
        policy,
        plan,
        file,
        binding,
        plan_format.find_format_mismatch(contract),
        plan_format.CONTRACT_ID_HINT,
    )
    is_valid = collector.run_rules(policy_binding)
    bound = replace(policy, document={**policy.document, **binding})
    return ResolvedPolicy(bound if is_valid else None, file)


def _get_pin_hint(pin: str, built_plan: BuiltPlan, tables: FrozenTables) -> str:
    if pin == hash_default_policy(tables):
        return " The policy was edited or replaced: the pin matches the default policy."
    return _get_compatibility_hint(built_plan, tables)


def _get_compatibility_hint(built_plan: BuiltPlan, tables: FrozenTables) -> str:
    return get_plan_format(built_plan.policy.name).get_compatibility_hint(
        tables.contract, tables.train
    )


def _report_shared_groups(policy: Policy, tables: FrozenTables) -> Limitation | None:
    """Return a limitation if the contract separates groups but `policy` does not.

    Time-based folds may ignore groups even if the frozen splits separate them.
    """
    train = tables.train
    expects_disjoint_groups = train.times and tables.contract.separates_groups
    if expects_disjoint_groups and not policy.splitter.separates_groups(train):
        return Limitation(f"the plan {policy.name} is not group-disjoint")
    return None


def _summarize_plan(plan: AuditedPlan) -> PlanSummary:
    built_plan, policy = plan.built_plan, plan.built_plan.policy
    return PlanSummary(
        policy.name,
        policy.construction,
        policy.splitter.guarantee,
        built_plan.policy_file.sha256,
        built_plan.fold_file.sha256,
        len(built_plan.entries),
        plan.state,
    )
