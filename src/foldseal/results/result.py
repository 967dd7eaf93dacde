"""The result model: findings, annotations, and the audit that aggregates them."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple, Self, TypedDict

from foldseal.frozen_dataclass import frozen_dataclass
from foldseal.results.catalog import Rule
from foldseal.results.evidence import Evidence, ReportSection, Timeline, merge_sections, to_json
from foldseal.results.formatting import format_count

MAX_EXAMPLES = 3


class FindingLocation(TypedDict):
    """The fields of a `Finding` that identify the affected rows."""

    file: str | None
    line: int | None
    count: int
    examples: tuple[str, ...]


@dataclass(frozen=True)
class Finding:
    """A violation of one rule.

    Attributes
    ----------
    rule : Rule
        The violated rule. It is a string equal to the rule id, such as "purge-violated".
    problem : str
        A description of the violation.
    remediation : str
        Instructions specific to this finding, or an empty string. See `advice`.
    file : str or None
        The affected file.
    line : int or None
        The 1-based line number of the first affected row, if it has one.
    count : int
        The number of affected rows or other items.
    examples : tuple of str
        The keys of up to three affected rows.
    fold : str, int or None
        The affected fold.
    column : str or None
        The affected column.
    detail : str
        Additional details, such as hashes, which a brief report omits.
    cell : int or None
        In a notebook, the 1-based number of the cell that `line` is in, counting all cells.
    notebook_line : int or None
        In a notebook, the line of the JSON file that holds that line of the cell.
    advice : str
        `remediation`, or the rule's default if that is empty.
    message : str
        The problem, examples, detail and advice as one string.
    """

    rule: Rule
    problem: str
    remediation: str = ""
    file: str | None = None
    line: int | None = None
    count: int = 1
    examples: tuple[str, ...] = ()
    fold: str | int | None = None
    column: str | None = None
    detail: str = ""
    cell: int | None = None
    notebook_line: int | None = None

    @property
    def advice(self) -> str:
        """The finding's `remediation`, or the rule's default if that is empty."""
        return self.remediation or self.rule.remediation

    @property
    def message(self) -> str:
        """The problem, examples, detail and advice as one string."""
        examples = f" For example: {', '.join(self.examples)}." if self.examples else ""
        detail = f" {self.detail}" if self.detail else ""
        return f"{self.problem}{examples}{detail} {self.advice}"

    def to_dict(self) -> dict[str, object]:
        """Return the finding as it appears in the JSON report.

        Returns
        -------
        dict
            The keys `rule`, `message`, `file`, `line`, `count`, `examples`, `fold` and `column`,
            and `cell` in a notebook.
        """
        return {
            "rule": self.rule.value,
            "message": self.message,
            "file": self.file,
            "line": self.line,
            "count": self.count,
            "examples": list(self.examples),
            "fold": self.fold,
            "column": self.column,
            **({"cell": self.cell} if self.cell else {}),
        }


class FindingError(Exception):
    """An internal exception that aborts one stage of an audit with `finding`."""

    def __init__(self, finding: Finding) -> None:
        super().__init__(finding.message)
        self.finding = finding


@frozen_dataclass
class Outcome:
    """The result that a command computes, such as a score. It starts a passing headline."""

    text: str


@frozen_dataclass
class Assertion:
    """A property that a passing audit verifies, such as "frozen".

    In the headline, assertions follow the outcomes and precede the limitations.
    """

    text: str


@frozen_dataclass
class Limitation:
    """A property that a passing audit does not verify.

    The headline includes it in every report format.
    """

    text: str


@dataclass(frozen=True)
class Note:
    """An informational message that does not affect the verdict.

    If `verbose_only`, the text report shows it only with `--verbose`.
    """

    text: str
    verbose_only: bool = False


class FailureNote(Note):
    """A note that is relevant to a failure. A brief report shows only these notes."""


type Annotation = Outcome | Assertion | Limitation | Note


class SkippedRule(NamedTuple):
    """A rule that was skipped for one subject, and the reason."""

    rule: Rule
    reason: str
    # False if there was nothing to check, so that the skip does not limit a pass.
    is_coverage_gap: bool


@frozen_dataclass
class RuleResults:
    """The results of running rules on some subjects. Only the runner adds findings."""

    findings: tuple[Finding, ...] = ()
    executed_rules: frozenset[Rule] = frozenset()
    skips: tuple[SkippedRule, ...] = ()
    annotations: tuple[Annotation, ...] = ()
    evidence: tuple[Evidence, ...] = ()

    @property
    def ok(self) -> bool:
        """Whether there are no findings."""
        return not self.findings


type ResultItem = RuleResults | Annotation | Evidence | None


def merge_results(parts: Iterable[ResultItem]) -> RuleResults:
    """Merge `parts` in order and in linear time, deduplicating skips and annotations."""
    findings: list[Finding] = []
    executed_rules: set[Rule] = set()
    skips: dict[SkippedRule, None] = {}
    annotations: dict[Annotation, None] = {}
    evidence: list[Evidence] = []
    for part in parts:
        if isinstance(part, RuleResults):
            findings += part.findings
            executed_rules |= part.executed_rules
            skips |= dict.fromkeys(part.skips)
            annotations |= dict.fromkeys(part.annotations)
            evidence += part.evidence
        elif isinstance(part, Evidence):
            evidence.append(part)
        elif part is not None:
            annotations[part] = None
    return RuleResults(
        tuple(findings),
        frozenset(executed_rules),
        tuple(skips),
        tuple(annotations),
        tuple(evidence),
    )


class CheckResult(NamedTuple):
    """The status of one rule in an audit. `reason` is set only if the rule was skipped."""

    rule: Rule
    status: Literal["passed", "failed", "skipped"]
    reason: str | None


@dataclass(frozen=True)
class Audit:
    """The result for one directory or table.

    Attributes
    ----------
    path : str
        The path or name of the audited directory or table.
    results : RuleResults
        The raw results, from which all properties are derived.
    submission : str or None
        With `each=True`, the name of the submission's subdirectory.
    ok : bool
        Whether there are no findings.
    headline : str
        The number of findings, or what a pass establishes and its limitations.
    findings : list of Finding
        The rule violations.
    failed_rules : list of Rule
        The rules that have findings.
    checks : list of CheckResult
        The `rule`, `status` and skip `reason` of each applicable rule.
    limitations : list of str
        What the audit did not check or establish.
    notes : list of str
        Informational messages that do not affect the verdict.
    evidence : dict
        Hashes, statistics and other facts, with the keys of the JSON report.
    sections : list of ReportSection
        The evidence, formatted for display.
    timelines : list of Timeline
        The diagrams of the splits and folds.
    """

    path: str
    results: RuleResults = field(default_factory=RuleResults)
    submission: str | None = None

    @classmethod
    def from_results(cls, path: str, *parts: ResultItem) -> Self:
        """Create an audit from partial results.

        Parameters
        ----------
        path : str
            The path or name of the audited directory or table.
        *parts : RuleResults, Annotation, Evidence or None
            The results to merge, in order. None is ignored.

        Returns
        -------
        Audit
            The audit of `path`.
        """
        return cls(path, merge_results(parts))

    def add_results(self, *parts: ResultItem) -> Self:
        """Return a copy with additional results.

        Parameters
        ----------
        *parts : RuleResults, Annotation, Evidence or None
            The results to append, in order. None is ignored.

        Returns
        -------
        Audit
            The extended copy.
        """
        return replace(self, results=merge_results([self.results, *parts]))

    def exclude_types(self, *types: type[Evidence | Annotation]) -> Self:
        """Return a copy without some evidence and annotations.

        Parameters
        ----------
        *types : type
            The evidence and annotation classes to remove, including their subclasses.

        Returns
        -------
        Audit
            The filtered copy, which has the same findings.
        """
        evidence = tuple(item for item in self.results.evidence if not isinstance(item, types))
        annotations = tuple(
            item for item in self.results.annotations if not isinstance(item, types)
        )
        return replace(
            self, results=replace(self.results, evidence=evidence, annotations=annotations)
        )

    @property
    def ok(self) -> bool:
        """Whether there are no findings."""
        return self.results.ok

    @property
    def findings(self) -> list[Finding]:
        """The rule violations, in report order."""
        return list(self.results.findings)

    @property
    def notes(self) -> list[str]:
        """The informational messages, which do not affect the verdict."""
        return self.get_annotation_texts(Note)

    @cached_property
    def evidence(self) -> dict[str, Any]:
        """The evidence, such as hashes and statistics, keyed as in the JSON report."""
        return to_json(self.results.evidence)

    def get_evidence[EvidenceType: Evidence](
        self, evidence_type: type[EvidenceType]
    ) -> list[EvidenceType]:
        """Return the evidence of one type.

        Parameters
        ----------
        evidence_type : type
            A subclass of `Evidence`.

        Returns
        -------
        list of Evidence
            The instances of `evidence_type`, in report order.
        """
        return [item for item in self.results.evidence if isinstance(item, evidence_type)]

    @property
    def timelines(self) -> list[Timeline]:
        """The diagrams of the splits and folds."""
        return self.get_evidence(Timeline)

    @property
    def sections(self) -> list[ReportSection]:
        """The non-empty evidence sections, merged by title."""
        return merge_sections(self.results.evidence, verbose=True)

    @cached_property
    def checks(self) -> list[CheckResult]:
        """The status of each applicable rule.

        A rule passes only if it ran and was never skipped.
        """
        failed = {finding.rule for finding in self.results.findings}
        reasons = {skip.rule: skip.reason for skip in reversed(self.results.skips)}
        results = []
        for rule in Rule:
            if rule in failed:
                results.append(CheckResult(rule, "failed", None))
            elif rule in reasons:
                results.append(CheckResult(rule, "skipped", reasons[rule]))
            elif rule in self.results.executed_rules:
                results.append(CheckResult(rule, "passed", None))
        return results

    @property
    def failed_rules(self) -> list[Rule]:
        """The rules that have findings, in catalog order."""
        return [check.rule for check in self.checks if check.status == "failed"]

    @property
    def headline(self) -> str:
        """The finding count of a failed audit, or a passing audit's assertions and limitations."""
        if not self.ok:
            return format_count(len(self.results.findings), "finding")
        assertions = " and ".join(self.get_annotation_texts(Assertion)) or "consistent, not pinned"
        return "; ".join([*self.get_annotation_texts(Outcome), assertions, *self.limitations])

    @property
    def limitations(self) -> list[str]:
        """The descriptions of what the audit did not check or establish."""
        failed = self.failed_rules
        rules_by_reason: dict[str, dict[Rule, None]] = {}
        for skip in self.results.skips:
            if skip.is_coverage_gap and skip.rule not in failed:
                rules_by_reason.setdefault(skip.reason, {})[skip.rule] = None
        gaps = [
            f"{', '.join(rules)} not checked: {reason}" for reason, rules in rules_by_reason.items()
        ]
        return self.get_annotation_texts(Limitation) + gaps

    def to_dict(self) -> dict[str, Any]:
        """Return the audit as it appears in the JSON report.

        Returns
        -------
        dict
            The keys `path`, `ok`, `headline`, `findings`, `checks`, `notes` and `evidence`, and
            `submission` if it is set.
        """
        return {
            "path": self.path,
            **({} if self.submission is None else {"submission": self.submission}),
            "ok": self.ok,
            "headline": self.headline,
            "findings": [finding.to_dict() for finding in self.findings],
            "checks": [check._asdict() for check in self.checks],
            "notes": self.notes,
            "evidence": self.evidence,
        }

    def get_annotation_texts(self, annotation_type: type[Annotation]) -> list[str]:
        """Return the texts of the annotations of one type.

        Parameters
        ----------
        annotation_type : type
            `Outcome`, `Assertion`, `Limitation`, `Note`, or a subclass.

        Returns
        -------
        list of str
            The texts, in report order.
        """
        return [
            annotation.text
            for annotation in self.results.annotations
            if isinstance(annotation, annotation_type)
        ]


@frozen_dataclass
class FileDifference:
    """One difference between a stored file and the rebuilt file."""

    problem: str
    fold: str | None = None
    count: int = 1
    examples: tuple[str, ...] = ()
    remediation: str = ""


_active_notes = ContextVar[list[Note] | None]("active_notes", default=None)


@contextmanager
def collect_notes() -> Iterator[list[Note]]:
    """Yield the list that receives each note emitted on this thread within the context."""
    notes: list[Note] = []
    token = _active_notes.set(notes)
    try:
        yield notes
    finally:
        _active_notes.reset(token)


def emit_note(note: Note) -> None:
    """Append `note` to the list of the innermost `collect_notes` context, if there is one."""
    if (notes := _active_notes.get()) is not None:
        notes.append(note)
