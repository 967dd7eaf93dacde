"""The rule runner, and the types with which a rule declares its checks.

Only this module runs or skips a rule, so that a pass claims only what was checked.
"""

from collections.abc import Callable, Iterable, Iterator
from functools import cache
from importlib import import_module
from typing import Any

from foldseal.frozen_dataclass import frozen_dataclass
from foldseal.results.catalog import Rule
from foldseal.results.evidence import Evidence
from foldseal.results.result import (
    Annotation,
    Audit,
    Finding,
    FindingError,
    ResultItem,
    RuleResults,
    SkippedRule,
    collect_notes,
    merge_results,
)


@frozen_dataclass
class SkippedResult:
    """The result of a check that could not run. The verdict includes `reason`."""

    reason: str


@frozen_dataclass
class NotApplicableResult(SkippedResult):
    """The result of an inapplicable check. It adds no limitation to a passing verdict."""


CheckResult = Finding | SkippedResult | Annotation | Evidence


@frozen_dataclass
class RuleCheck[Subject]:
    """A rule's function for each instance of `subject_type` that satisfies `is_applicable`."""

    subject_type: type[Subject]
    run: Callable[[Subject], Iterable[CheckResult]]
    is_applicable: Callable[[Subject], bool] = lambda _: True
    # Returns the reason that the check cannot run on a subject, or None.
    get_skip_reason: Callable[[Subject], str | None] = lambda _: None


@frozen_dataclass
class ValidationStage:
    """A processing step that also validates, such as reading a file, and its findings."""

    findings: tuple[Finding, ...] = ()


@frozen_dataclass
class MissingSubject:
    """A placeholder for an unavailable subject. Every rule for `subject_type` is skipped."""

    subject_type: type
    skip: SkippedResult
    # The rules that are not skipped, because they run on another subject.
    excluded_rules: tuple[Rule, ...] = ()


class ResultCollector:
    """Runs rules and accumulates their results in order. No other code runs a rule.

    A step takes a collector and returns only its value. `create_child` gives a step its own `ok`
    or an earlier position in the report, and its results always reach the parent. An independent
    collector is for one directory or submission, or for a trial that may be discarded. Its
    results reach another collector only through `merge_collectors`.
    """

    def __init__(self, *results: RuleResults) -> None:
        self._parts: list[ResultItem | ResultCollector] = []
        self._executed_rules: set[Rule] = set()
        self._parent: ResultCollector | None = None
        self._ok = True
        self.merge_collectors(*results)

    @property
    def ok(self) -> bool:
        """Whether this collector and its children have no finding so far."""
        return self._ok

    def run_rules(self, *subjects: object) -> bool:
        """Run the checks for each of `subjects`, and return whether this call had no finding."""
        findings: list[Finding] = []
        executed_rules: set[Rule] = set()
        skips: list[SkippedRule] = []
        other_items: list[Annotation | Evidence] = []
        for subject in subjects:
            for rule, results in _run_checks(subject):
                executed_rules.add(rule)
                for result in results:
                    if isinstance(result, Finding):
                        findings.append(result)
                    elif isinstance(result, SkippedResult):
                        skips.append(
                            SkippedRule(
                                rule, result.reason, not isinstance(result, NotApplicableResult)
                            )
                        )
                    else:
                        other_items.append(result)
        self._executed_rules |= executed_rules
        # A plan may have a million splits, so a call that only passes stores no part.
        if findings or skips:
            self.merge_collectors(RuleResults(tuple(findings), skips=tuple(skips)))
        self.add_results(*other_items)
        return not findings

    def run_stage[Value](
        self, work: Callable[[], Value], *stages: type[ValidationStage]
    ) -> Value | None:
        """Return `work()`, or None if it raises `FindingError`. `stages` are in execution order."""
        try:
            with collect_notes() as notes:
                value = work()
        except FindingError as error:
            self._record_failure(error.finding, stages)
            return None
        self.run_rules(*(stage() for stage in stages))
        self.add_results(*notes)
        return value

    def run_nested_stage(
        self, step: Callable[[ResultCollector], None], *stages: type[ValidationStage]
    ) -> None:
        """Run `step` as `stages`, and merge its results unless it raises `FindingError`."""
        trial, stage_results = ResultCollector(), self.create_child()
        stage_results.run_stage(lambda: step(trial), *stages)
        if stage_results.ok:
            self.merge_collectors(trial.to_results())

    def add_results(self, *items: Annotation | Evidence | None) -> None:
        """Append the annotations and evidence in `items`, ignoring None."""
        self._parts += items

    def create_child(self) -> ResultCollector:
        """Return a collector whose results appear at the current position of this one.

        Give each worker thread its own child, created before the thread starts.
        """
        child = ResultCollector()
        child._parent = self
        self._parts.append(child)
        return child

    def merge_collectors(self, *results: RuleResults) -> None:
        """Append the `results` of independent collectors."""
        self._parts += results
        if not all(result.ok for result in results):
            ancestor: ResultCollector | None = self
            while ancestor:
                ancestor._ok = False
                ancestor = ancestor._parent

    def to_results(self) -> RuleResults:
        """Return an immutable snapshot of the results, including those of all children."""
        parts = (
            part.to_results() if isinstance(part, ResultCollector) else part for part in self._parts
        )
        return merge_results([RuleResults(executed_rules=frozenset(self._executed_rules)), *parts])

    def _record_failure(self, finding: Finding, stages: tuple[type[ValidationStage], ...]) -> None:
        """Record `finding` in the element of `stages` that has its rule.

        Earlier stages are marked as passed, and later stages as skipped.
        """
        stage_types: tuple[type, ...] = stages
        rules = [{rule for rule, _ in _get_checks(subject_type)} for subject_type in stage_types]
        failed_index = next(
            (index for index, stage_rules in enumerate(rules) if finding.rule in stage_rules), 0
        )
        completed = [stage() for stage in stages[:failed_index]]
        skipped_stages = skip_rules(
            f"{finding.file or 'the input'} could not be used", *stages[failed_index + 1 :]
        )
        self.run_rules(*completed, stages[failed_index]((finding,)), *skipped_stages)


class OpenFileStage(ValidationStage):
    """The stage that opens a required file."""


class ReadTableStage(ValidationStage):
    """The stage that parses a table."""


class ReadContractStage(ValidationStage):
    """The stage that parses and validates the contract."""


class VerifyIntegrityStage(ValidationStage):
    """The stage that verifies a file against its embedded hash or the contract's commitment."""


class ValidateValuesStage(ValidationStage):
    """The stage that validates the range of values."""


class SplitStage(ValidationStage):
    """The stage that assigns rows to splits."""


class BuildPlanStage(ValidationStage):
    """The stage that loads a policy and builds its folds."""


def build_stage_check(stage: type[ValidationStage]) -> RuleCheck[ValidationStage]:
    """Return a check that reports the findings of a `stage`."""
    return RuleCheck(stage, lambda subject: subject.findings)


def skip_rules(reason: str, *subject_types: type) -> list[MissingSubject]:
    """Return subjects that make the runner skip the rules for `subject_types` with `reason`."""
    return [MissingSubject(subject_type, SkippedResult(reason)) for subject_type in subject_types]


def audit_subject(path: str, subject: object, submission: str | None = None) -> Audit:
    """Run the rules for the single `subject`, and return the audit of `path`."""
    return extend_audit(Audit(path, submission=submission), subject)


def extend_audit(audit: Audit, subject: object) -> Audit:
    """Return `audit` with the results of the rules for `subject` appended."""
    collector = ResultCollector(audit.results)
    collector.run_rules(subject)
    return Audit(audit.path, collector.to_results(), audit.submission)


def _run_checks(subject: object) -> Iterator[tuple[Rule, Iterable[CheckResult]]]:
    """Yield the rule and results of each check that applies to `subject`."""
    if isinstance(subject, MissingSubject):
        for rule, _ in _get_checks(subject.subject_type):
            if rule not in subject.excluded_rules:
                yield rule, [subject.skip]
        return
    subject_type: type = type(subject)
    for rule, check in _get_checks(subject_type):
        if check.is_applicable(subject):
            skip_reason = check.get_skip_reason(subject)
            yield rule, [SkippedResult(skip_reason)] if skip_reason else check.run(subject)


@cache
def _get_checks(subject_type: type) -> list[tuple[Rule, RuleCheck[Any]]]:
    """Return the checks for `subject_type` in catalog order. Raise `TypeError` if it has none."""
    checks = [
        (rule, check)
        for rule in Rule
        for check in import_module(f"{__package__}.{rule.name.lower()}").CHECKS
        if issubclass(subject_type, check.subject_type)
    ]
    if not checks:
        raise TypeError(f"No rule has a check for subject type {subject_type.__name__}.")
    return checks
