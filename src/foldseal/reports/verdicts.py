"""The first line of a report for a human reader, which states its answer in plain words.

`Audit.headline` is the stable, terse form for programs. A verdict has all of its limitations.
"""

from collections.abc import Iterator, Sequence

from foldseal.reports import scores
from foldseal.reports.finding_groups import group_findings
from foldseal.reports.report import Report
from foldseal.results.catalog import Rule
from foldseal.results.formatting import format_count
from foldseal.results.result import Assertion, Audit, Outcome
from foldseal.results.scores import SubmissionRank

_UNPINNED_VERDICT = "not pinned by a commit or hash"


def format_verdict(audit: Audit) -> str:
    """Return the number of findings of a failed `audit`, or what a pass establishes."""
    if not audit.ok:
        return _summarize_findings([audit])
    return "; ".join([*_iter_outcomes(audit), format_protection(audit)])


def format_protection(audit: Audit) -> str:
    """Return the assertions and limitations of the passing `audit`."""
    assertions = " and ".join(audit.get_annotation_texts(Assertion)) or _UNPINNED_VERDICT
    return "; ".join([assertions, *audit.limitations])


def summarize_report(report: Report) -> str:
    """Return the verdict on several audits: the best submission, and how many passed.

    For directories, it also names the failed rules. Only the hook's report can have no audit.
    """
    if not report.audits:
        return "the commit touches no artifact directory"
    has_submissions = any(audit.submission is not None for audit in report.audits)
    groups = report.by_submission() if has_submissions else _group_by_path(report.audits)
    passed_count = sum(all(audit.ok for audit in audits) for audits in groups)
    noun = "submission" if has_submissions else "directory"
    if len(groups) != 1:
        noun = "submissions" if has_submissions else "directories"
    parts = [
        scores.summarize_ranking(report.audits),
        f"{passed_count:,} of {len(groups):,} {noun} passed",
    ]
    if limited_count := sum(
        all(audit.ok for audit in audits) and any(audit.limitations for audit in audits)
        for audits in groups
    ):
        parts[-1] = f"{parts[-1]}, {limited_count:,} with limitations"
    if not (report.ok or has_submissions):
        parts.append(_summarize_findings(report.audits))
    return "; ".join(filter(None, parts))


def is_directory_audit(audit: Audit) -> bool:
    """Return whether the subject of `audit` is a frozen directory, and not a score or a table."""
    has_outcome = audit.get_annotation_texts(Outcome) or audit.get_evidence(SubmissionRank)
    return "pinned" in audit.evidence and not has_outcome


def is_folds_audit(audit: Audit) -> bool:
    """Return whether `audit` is the result of storing the folds of a frozen directory."""
    return is_directory_audit(audit) and "written" in audit.evidence


def _summarize_findings(audits: Sequence[Audit]) -> str:
    """Return the number of findings in `audits` and their rules. A leak in many folds is one."""
    groups = [group for audit in audits for group in group_findings(audit.findings)]
    scope = f" in {len(groups[0]):,} folds" if len(groups) == 1 < len(groups[0]) else ""
    failed_rules = {group[0].rule for group in groups}
    rule_ids = ", ".join(rule for rule in Rule if rule in failed_rules)
    return f"{format_count(len(groups), 'finding')}{scope} ({rule_ids})"


def _group_by_path(audits: Sequence[Audit]) -> list[list[Audit]]:
    """Group `audits` by directory. The hook has one audit for each staged file that fails."""
    groups: dict[str, list[Audit]] = {}
    for audit in audits:
        groups.setdefault(audit.path, []).append(audit)
    return list(groups.values())


def _iter_outcomes(audit: Audit) -> Iterator[str]:
    """Yield what the passing `audit` computed, wrote or found."""
    evidence = audit.evidence
    if not is_directory_audit(audit):
        yield from audit.get_annotation_texts(Outcome)
    elif "exported_rows" in evidence:
        yield f"exported {format_count(evidence['exported_rows'], 'row')}"
    elif "written" in evidence and "fold_count" in evidence:
        folds = format_count(evidence["fold_count"], "fold")
        yield f"wrote {folds}" if evidence["written"] else f"{folds} already stored"
    elif len(evidence.get("splits", ())) > 1:
        passed_rules = {check.rule for check in audit.checks if check.status == "passed"}
        if Rule.PURGE_VIOLATED in passed_rules:
            yield "splits do not overlap in time"
        elif Rule.DUPLICATE_KEY in passed_rules:
            yield "splits share no key"
