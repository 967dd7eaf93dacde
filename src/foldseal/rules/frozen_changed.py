"""Rule `frozen-changed`: a frozen file in git history must not be changed or deleted."""

from collections.abc import Iterable, Iterator, Sequence

from foldseal.artifacts import layout
from foldseal.artifacts.changes import (
    ChangedFile,
    DeletedSplit,
    DeletedStatus,
    HistoryComparison,
    MovedStatus,
    RetiredStatus,
    SkippedComparison,
    SkipReason,
    SparseCheckoutStatus,
)
from foldseal.frozen_dataclass import frozen_dataclass
from foldseal.results.catalog import Rule
from foldseal.results.evidence import Evidence
from foldseal.results.formatting import format_count, format_list
from foldseal.results.result import Assertion, Finding, Limitation, Note
from foldseal.rules.runner import CheckResult, NotApplicableResult, RuleCheck, SkippedResult

_MAX_LISTED_SPLITS = 3
_SKIP_REASON_MESSAGES = {
    SkipReason.NOT_REQUESTED: "the git comparison was not requested",
    SkipReason.NO_WORK_TREE: "the directory is not in a git work tree",
    SkipReason.NO_COMMIT: "git has no commit to compare with yet",
    SkipReason.IGNORED: "git ignores the contract",
    SkipReason.GIT_FAILED: "a git command failed",
}


@frozen_dataclass
class GitBaseline(Evidence):
    """The git revision that the directory was compared with."""

    git_revision: str


@frozen_dataclass
class HistoryComparisonFailure:
    """A failed comparison of one submission, which must not stop the grading of the others."""

    reason: str


@frozen_dataclass
class DeletedSplits:
    """The splits that were deleted from the audited directory's repository, and not retired."""

    splits: Sequence[DeletedSplit]


def check_changed_files(comparison: HistoryComparison) -> Iterator[CheckResult]:
    """Report each changed or deleted file in `comparison`, and the compared commit range."""
    for change in sorted(comparison.changes, key=lambda change: change.name != layout.CONTRACT):
        action = "been deleted" if change.is_deleted else "changed"
        problem = (
            f"The frozen file {change.name} has {action} since git revision {change.commit[:10]}."
        )
        yield Finding(
            Rule.FROZEN_CHANGED, problem, _format_remediation(change, comparison), change.name
        )
    if comparison.freeze_commit:
        yield GitBaseline(comparison.revision)
        yield Assertion(f"unchanged since git revision {comparison.freeze_commit[:10]}")
        if not comparison.is_full_history:
            yield Limitation("compared with HEAD only")
    elif not comparison.changes:
        yield NotApplicableResult(
            f"the directory is new since git revision {comparison.revision[:10]}"
        )
    if depth := comparison.shallow_depth:
        extent = f"{format_count(depth.commit_count, 'commit')}, back to {depth.oldest_commit[:10]}"
        yield Limitation(f"the history is shallow, and was compared for {extent}")


def check_deleted_directory(deleted: DeletedStatus) -> Iterator[Finding]:
    """Report the `deleted` frozen directory, which was not retired."""
    problem = f"This frozen directory has been deleted since git revision {deleted.revision[:10]}."
    remediation = (
        f"Restore it, or retire it {format_retirement([deleted.sha256], 'no longer used')}"
    )
    yield Finding(Rule.FROZEN_CHANGED, problem, remediation, count=deleted.file_count)


def check_deleted_splits(subject: DeletedSplits) -> Iterator[CheckResult]:
    """Yield a limitation for the deleted splits in `subject`, and notes on retiring them.

    The audited split may be a replacement for a deleted split, which cannot be detected from the
    history of the audited directory.
    """
    paths = format_list((split.path for split in subject.splits), _MAX_LISTED_SPLITS)
    yield Limitation(f"an earlier split was deleted and not retired: {paths}")
    for split in subject.splits[:_MAX_LISTED_SPLITS]:
        retirement = format_retirement([split.contract_sha256], "no longer used")
        yield Note(f"Git revision {split.commit[:10]} deleted {split.path}. Retire it {retirement}")


def check_sparse_checkout(_: SparseCheckoutStatus) -> Iterator[CheckResult]:
    """Record that a directory outside the sparse checkout was compared but not audited."""
    yield Assertion("unchanged in git's index")
    yield Limitation("not audited, because the sparse checkout excludes it")


def check_skipped_comparison(subject: SkippedComparison) -> Iterator[CheckResult]:
    """Yield a skipped result with `subject.reason`, and a note if `subject.detail` is set."""
    yield SkippedResult(_SKIP_REASON_MESSAGES[subject.reason])
    if subject.detail:
        yield Note(subject.detail)


def check_comparison_failure(subject: HistoryComparisonFailure) -> Iterator[Finding]:
    """Report that a submission's git comparison failed with `subject.reason`."""
    problem = f"This submission cannot be compared with its history. {subject.reason}"
    yield Finding(
        Rule.FROZEN_CHANGED,
        problem,
        "Repair the submission's git repository, or pass --contract-sha256.",
    )


def format_retirement(hashes: Iterable[str], reason: str) -> str:
    """Return the clause that explains how to retire the contract `hashes` for `reason`."""
    lines = "".join(f"\n{sha256} {reason}" for sha256 in hashes)
    return f"by adding this, with your reason, to {layout.RETIRED} at the repository's root:{lines}"


def _format_remediation(change: ChangedFile, comparison: HistoryComparison) -> str:
    """Return instructions to revert `change`, and to retire replaced contracts in `comparison`."""
    command = f"git restore --source {change.commit[:10]} --staged --worktree {change.name}"
    if change.has_moved:
        command = f"git cat-file blob {change.blob_id[:10]} > {change.name}"
    remediation = f"To restore it, run `{command}` in its directory."
    if change.is_filtered:
        remediation += (
            " Git stores it through a filter: if `git status` reports no change, audit again."
        )
    if change.name != layout.CONTRACT or not comparison.replaced_contracts:
        return remediation
    return (
        f"{remediation} Freeze new data in a new directory. If the split was replaced "
        "intentionally, "
        "retire the earlier one "
        f"{format_retirement(comparison.replaced_contracts, 'replaced on purpose')}"
    )


CHECKS = [
    RuleCheck(HistoryComparison, check_changed_files),
    RuleCheck(DeletedStatus, check_deleted_directory),
    RuleCheck(DeletedSplits, check_deleted_splits),
    RuleCheck(MovedStatus, lambda moved: [Assertion(f"moved unchanged to {moved.destination}")]),
    RuleCheck(RetiredStatus, lambda retired: [Assertion(f"retired: {retired.reason}")]),
    RuleCheck(SparseCheckoutStatus, check_sparse_checkout),
    RuleCheck(SkippedComparison, check_skipped_comparison),
    RuleCheck(HistoryComparisonFailure, check_comparison_failure),
]
