"""Git history checks for audited directories, in the work tree or in the index.

A required comparison that cannot be made is an error, never a pass.
"""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
lazy import tempfile

from foldseal.artifacts import layout
from foldseal.artifacts.directory import ArtifactDirectory
from foldseal.columnar.threads import map_in_background_thread, map_in_threads
from foldseal.errors import UsageError
from foldseal.git.paths import RepositoryLocator
from foldseal.results.formatting import format_list, format_path
from foldseal.results.result import Audit, Limitation
from foldseal.rules.artifact_conflict import WriteConflict
from foldseal.rules.frozen_changed import DeletedSplits, HistoryComparisonFailure
from foldseal.rules.runner import ResultCollector, audit_subject
from foldseal.verifying.directory import AuditedDirectory, audit_directory
from foldseal.verifying.options import AuditMode, VerifyOptions
from foldseal.verifying.periods import SplitPeriods
from foldseal.verifying.pins import PinnedHashes
from foldseal.verifying.plans import AuditedPlan, PlanState, get_plan_pins, hash_default_policy
from foldseal.verifying.tables import FileHashes
lazy from foldseal.artifacts.changes import (
    HistoryComparison,
    HistoryResult,
    RemovedDirectory,
    SkippedComparison,
    SkipReason,
    VerifiedFiles,
)
lazy from foldseal.git.comparison import SplitHistory, read_split_evaluation
lazy from foldseal.git.hook import StagedChanges
lazy from foldseal.git.index import PendingCommit
lazy from foldseal.git.repository import GitError
lazy from foldseal.git.worktree import WorkTreeComparator, compare_with_head
lazy from foldseal.rules.output_differences import describe_document_differences
lazy from foldseal.verifying.discovery import Submission
lazy from foldseal.verifying.label_search import audit_staged_files
lazy from foldseal.verifying.staged_chains import check_staged_chains
lazy from foldseal.verifying.table_headers import StagedFiles

_IGNORED_CONTRACT_MESSAGE = (
    "The contract is ignored by git or its path has a symlink, so no commit records it. "
    f"Commit the contract, {layout.CONTRACT}; the tables may remain untracked."
)


def check_directory_against_head(
    collector: ResultCollector, path: Path, audited: AuditedDirectory, options: VerifyOptions
) -> None:
    """Compare the directory at `path` with HEAD, if it is in a git repository."""
    if not RepositoryLocator().locate_path(path):
        return
    outputs = (
        audited.selected_plan.output_files
        if audited.selected_plan and options.mode is AuditMode.WRITE
        else ()
    )
    pending_files = {file.name: file.iter_chunks for file in outputs}
    check_history(
        collector, compare_with_head(path, collect_verified_files(audited, options), pending_files)
    )


def check_history(collector: ResultCollector, history: HistoryResult) -> None:
    """Run the history rules on `history`.

    Outside a work tree they do not apply, and the verdict says "not pinned".
    """
    is_outside = (
        isinstance(history, SkippedComparison) and history.reason is SkipReason.NO_WORK_TREE
    )
    if not is_outside:
        collector.run_rules(history)


def check_conflicting_records(
    collector: ResultCollector,
    paths: Mapping[str, bytes],
    directory: ArtifactDirectory,
    history: HistoryResult,
    split_history: SplitHistory | None,
) -> None:
    """Report an evaluation record that conflicts with another record of the same split.

    `paths` maps each other copy of the split in the repository to its record, if that differs. If
    it is empty, the record in `directory` is compared with the first committed record.
    """
    if not paths:
        # `frozen-changed` already reports a record that changed in its own directory.
        changes = history.changes if isinstance(history, HistoryComparison) else ()
        if not split_history or any(change.name == layout.EVALUATION for change in changes):
            return
        earlier_record = (
            split_history.find_earlier_record(directory)
            if directory.has_file(layout.EVALUATION)
            else None
        )
        if earlier_record:
            collector.run_rules(earlier_record)
        return
    cause = f"The same test set was scored differently in {format_list(paths)}."
    if evaluation := read_split_evaluation(directory):
        cause += " " + describe_document_differences(
            next(iter(paths.values())), evaluation.record, ("there", "here")
        )
    remediation = "A test set is scored once. Keep the first record, and retire the other copies."
    collector.run_rules(WriteConflict([layout.EVALUATION], cause, remediation))


def collect_verified_files(audited: AuditedDirectory, options: VerifyOptions) -> VerifiedFiles:
    """Return the files whose content the audit verified against a pin or the contract."""
    (hashes,) = (
        evidence for evidence in audited.results.evidence if isinstance(evidence, FileHashes)
    )
    pins, tables = options.pins, audited.tables
    is_pinned = pins.contract_sha256 is not None and pins.contract_sha256 == hashes.contract_sha256
    if tables is None:
        return VerifiedFiles(is_pinned)
    actual_hashes = (hashes.manifest_sha256, hashes.development_sha256, hashes.test_sha256)
    derived_files = {
        name
        for (name, entry), sha256 in zip(layout.TABLES.items(), actual_hashes, strict=True)
        if sha256 == tables.contract.hashes[entry]
    }
    pinned_files: set[str] = set()
    for plan in audited.plans:
        will_be_written = options.mode is AuditMode.WRITE and plan.is_selected
        if plan.state is PlanState.STORED or (
            plan.state is PlanState.NOT_BUILT and will_be_written
        ):
            derived_files.add(plan.built_plan.fold_file.name)
            if _is_pinned(plan, pins) or (
                plan.built_plan.policy_file.sha256 == hash_default_policy(tables)
            ):
                pinned_files |= {file.name for file in plan.built_plan.output_files}
    return VerifiedFiles(is_pinned, frozenset(pinned_files), frozenset(derived_files))


class HistoryChecker:
    """The git history checks of one `verify` run."""

    def __init__(
        self,
        roots: Sequence[Path],
        directories: Sequence[Path],
        against: str | None,
        has_contract_pin: bool,
        no_git: bool,
    ) -> None:
        """Start reading the history in the background, while the tables are audited."""
        self._against, self._no_git = against, no_git
        self._needs_git = against is not None or not has_contract_pin
        search_paths = ([], []) if no_git else (roots, directories)
        (self._work_trees,) = map_in_background_thread(
            lambda paths: WorkTreeComparator(*paths, against), [search_paths]
        )

    def check_directory(
        self,
        collector: ResultCollector,
        path: Path,
        verified_files: VerifiedFiles,
        submission: Submission | None,
    ) -> None:
        """Compare the directory at `path` with its history.

        Raise `UsageError` if a required comparison fails. A failure in a repository inside
        `submission` is a finding for that submission instead.
        """
        if self._no_git:
            collector.run_rules(SkippedComparison(SkipReason.NOT_REQUESTED))
            return
        comparator = self._work_trees.result()
        history = comparator.compare_directory(path, verified_files)
        if isinstance(history, SkippedComparison) and self._is_fatal_skip(history):
            root = history.root
            if submission and root and root.is_relative_to(os.path.realpath(submission.path)):
                collector.run_rules(HistoryComparisonFailure(_describe_skip_reason(history)))
                return
            raise self._build_usage_error(path, history)
        check_history(collector, history)
        # Submissions are expected to have different scores for the same split.
        if submission:
            return
        split_history = (
            comparator.get_split_history(path) if isinstance(history, HistoryComparison) else None
        )
        conflicting_paths = comparator.find_conflicting_records(path)
        try:
            check_conflicting_records(
                collector, conflicting_paths, ArtifactDirectory(path), history, split_history
            )
        except GitError as error:
            failure = SkippedComparison(SkipReason.GIT_FAILED, str(error))
            if self._is_fatal_skip(failure):
                raise self._build_usage_error(path, failure) from None
            collector.run_rules(failure)
        _check_deleted_splits(collector, split_history)

    def audit_removed_directories(self, root: Path) -> list[Audit]:
        """Return an audit for each committed directory under `root` that was not discovered."""
        removals = list(self._work_trees.result().iter_removed_directories(root))
        for failure in removals:
            if isinstance(failure, SkippedComparison) and self._is_fatal_skip(failure):
                raise self._build_usage_error(root, failure)
        return [
            audit_subject(removal.path, removal.status)
            for removal in removals
            if isinstance(removal, RemovedDirectory)
        ]

    def audit_submission_removals(self, submission: Submission) -> list[Audit]:
        """Return an audit for each directory that was removed from `submission`.

        Git failures are omitted, because the submission's audit already reports them.
        """
        removals = self._work_trees.result().iter_removed_directories(submission.path)
        return [
            audit_subject(removal.path, removal.status)
            for removal in removals
            if isinstance(removal, RemovedDirectory)
        ]

    def audit_deleted_submissions(self, root: Path) -> list[Audit]:
        """Return an audit for each frozen directory of a submission deleted from `root`."""
        return [
            audit_subject(removal.path, removal.status, format_path(removal.child_directory))
            for removal in self._work_trees.result().iter_removed_directories(
                root, include_nested=False
            )
            if isinstance(removal, RemovedDirectory)
            and removal.child_directory
            and not (root / removal.child_directory).is_dir()
        ]

    def _is_fatal_skip(self, history: SkippedComparison) -> bool:
        return self._needs_git and history.reason in (SkipReason.GIT_FAILED, SkipReason.IGNORED)

    def _build_usage_error(self, path: Path, history: SkippedComparison) -> UsageError:
        problem = f"{format_path(path)} cannot be compared with its history"
        if self._against is None:
            problem += " (to continue without git, pin the contract or pass --no-git)"
        # Git's message may end with a command, so it comes last.
        return UsageError(f"{problem}. {_describe_skip_reason(history)}")


def audit_commit(
    staged_changes: StagedChanges, files: StagedFiles, options: VerifyOptions
) -> list[Audit]:
    """Audit the directories that `staged_changes` affects, and search `files` for labels."""
    commit, format_directory = (
        PendingCommit(staged_changes),
        staged_changes.repository.format_directory,
    )

    periods: dict[str, SplitPeriods | None] = {}

    def audit_staged_directory(directory: str) -> Audit | None:
        staged_directory = commit.index.open_directory(directory, Path(temp_directory))
        if not staged_directory.is_artifact_directory():
            removal = commit.find_removal(directory)
            return audit_subject(removal.path, removal.status) if removal else None
        audited = audit_directory(staged_directory, format_directory(directory), options)
        periods[directory] = SplitPeriods.from_tables(audited.tables)
        history = commit.compare_directory(directory, collect_verified_files(audited, options))
        conflicting_paths = commit.find_conflicting_records(directory, Path(temp_directory))
        collector = ResultCollector(audited.audit_result.results)
        check_history(collector, history)
        check_conflicting_records(
            collector, conflicting_paths, staged_directory, history, commit.split_history
        )
        return Audit(audited.path, collector.to_results())

    directories = commit.list_changed_directories()
    with tempfile.TemporaryDirectory() as temp_directory:
        results = list(map_in_threads(audit_staged_directory, directories))
        chain_results = (
            check_staged_chains(commit.index, periods, options, Path(temp_directory))
            if any(periods.values())
            else {}
        )
        audits = [
            audit.add_results(chain_results.get(directory))
            for directory, audit in zip(directories, results, strict=True)
            if audit
        ]
        audits += [
            audit_subject(removal.path, removal.status)
            for removal in commit.iter_submodule_removals()
        ]
        audits += audit_staged_files(
            files, commit.index, set(directories), options, Path(temp_directory)
        )
    return audits


def _is_pinned(plan: AuditedPlan, pins: PinnedHashes) -> bool:
    """Return whether a pin matches the policy file or the fold file of `plan`.

    Either pin covers both files: the folds derive from the policy and contain its hash.
    """
    pin_pairs = get_plan_pins(plan.built_plan.policy.name, plan.is_selected, pins)
    pinned_hashes = {pin for pair in pin_pairs for pin in pair if pin}
    # Without a pin, do not block on the background hashes.
    return bool(pinned_hashes) and any(
        file.sha256 in pinned_hashes for file in plan.built_plan.output_files
    )


def _check_deleted_splits(collector: ResultCollector, split_history: SplitHistory | None) -> None:
    """Report the splits that earlier commits deleted without retiring them."""
    try:
        deleted = split_history.deleted_splits if split_history else []
    except GitError:
        collector.add_results(
            Limitation("git could not list the splits that earlier commits deleted")
        )
        return
    if deleted:
        collector.run_rules(DeletedSplits(deleted))


def _describe_skip_reason(history: SkippedComparison) -> str:
    return _IGNORED_CONTRACT_MESSAGE if history.reason is SkipReason.IGNORED else history.detail
