"""The pipelines of `verify`, which audits many directories in a stable order, and `folds`."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from foldseal import progress
from foldseal.artifacts import layout, store
from foldseal.artifacts.contract import ContractFlags, get_flag_option
from foldseal.artifacts.directory import ArtifactDirectory
from foldseal.errors import UsageError
from foldseal.files import PathLike
from foldseal.frozen_dataclass import frozen_dataclass
from foldseal.results.formatting import format_path, quote_value
from foldseal.results.result import Audit, FailureNote, RuleResults
from foldseal.rules.artifact_conflict import WriteConflict
from foldseal.rules.file_missing import MissingArtifact, RequiredArtifact
from foldseal.rules.file_unreadable import ArchiveSubmission, UnreadableDirectory
from foldseal.rules.runner import ResultCollector, audit_subject, extend_audit
from foldseal.rules.summaries import WrittenFiles
from foldseal.verifying.directory import AuditedDirectory, audit_directory
from foldseal.verifying.history import (
    HistoryChecker,
    check_directory_against_head,
    collect_verified_files,
)
from foldseal.verifying.options import AuditMode, VerifyOptions
from foldseal.verifying.periods import SplitPeriods
from foldseal.verifying.pins import PinnedHashes
from foldseal.verifying.plans import PlanState, PlanSummaries, list_stored_plans
from foldseal.verifying.tables import FileHashes
lazy from foldseal.columnar.processes import WorkerPool
lazy from foldseal.verifying.chain import SearchedDirectory, check_chains
lazy from foldseal.verifying.discovery import (
    find_artifact_directories,
    group_identical_directories,
    has_same_content,
    list_submissions,
)
lazy from foldseal.verifying.label_search import SubmissionLabelScanner
lazy from foldseal.verifying.retirement import RetirementLists

if TYPE_CHECKING:
    from foldseal.artifacts.changes import VerifiedFiles
    from foldseal.verifying.discovery import Submission


def audit_paths(
    roots: list[Path],
    options: VerifyOptions,
    per_submission: bool,
    against: str | None,
    no_git: bool,
    pool: WorkerPool,
) -> list[Audit]:
    """Audit every artifact directory under `roots`, including those that were removed.

    With `per_submission`, each child of a root is a submission. `against` is the git revision to
    compare with.
    """
    if per_submission:
        search_roots = [
            _discover_directories(child.path, child)
            for root in roots
            for child in list_submissions(root)
        ]
    else:
        search_roots = [_discover_directories(root) for root in roots]
    directories = [
        directory for search_root in search_roots for directory in search_root.directories
    ]
    history_checker = HistoryChecker(
        roots, directories, against, options.pins.contract_sha256 is not None, no_git
    )
    audits_by_path, ancestor_audits = _audit_directories(
        search_roots, options, history_checker, pool, no_git
    )
    audits = []
    for search_root in search_roots:
        audits += [
            audits_by_path[os.path.abspath(directory)] for directory in search_root.directories
        ]
        if search_root.submission:
            audits += _audit_submission_layout(
                search_root.submission, bool(search_root.directories), history_checker
            )
        else:
            audits += _audit_root_removals(search_root, options, history_checker)
    if per_submission:
        audits += [
            audit for root in roots for audit in history_checker.audit_deleted_submissions(root)
        ]
    # Do not resolve symlinks: a submission that links to another is a separate submission.
    unique_audits: dict[str, Audit] = {}
    for audit in [*audits, *ancestor_audits]:
        unique_audits.setdefault(os.path.abspath(audit.path), audit)
    return list(unique_audits.values())


def write_folds(directory: PathLike, options: VerifyOptions) -> Audit:
    """Audit `directory`, and store the selected plan if the audit passes."""
    audited = audit_directory_against_head(directory, options)
    if not audited.results.ok or not audited.selected_plan:
        return audited.audit_result.add_results(
            WrittenFiles([]), FailureNote("Nothing was written.")
        )
    # If both files are already stored, this only removes an interrupted run's staging files.
    publish_result = store.publish_files(
        Path(directory), () if audited.stored_plan else audited.selected_plan.output_files
    )
    if not publish_result.conflicts:
        selected, *others = audited.plans
        audited = replace(audited, plans=[replace(selected, state=PlanState.STORED), *others])
    collector = ResultCollector(audited.audit_result.results)
    collector.run_rules(WriteConflict(publish_result.conflicts))
    collector.add_results(
        WrittenFiles(publish_result.written_files), FailureNote(publish_result.summary)
    )
    return Audit(audited.path, collector.to_results())


def audit_directory_against_head(directory: PathLike, options: VerifyOptions) -> AuditedDirectory:
    """Audit one directory, and compare it with its version at HEAD."""
    path = Path(directory)
    if not os.fspath(directory) or not path.is_dir():
        raise UsageError(f"The directory {quote_value(format_path(directory))} does not exist.")
    artifact_directory = ArtifactDirectory(path)
    if not artifact_directory.list_artifacts():
        raise UsageError(
            f"{format_path(path)} is not an artifact directory: it has no {layout.CONTRACT}."
        )
    audited = audit_directory(artifact_directory, format_path(path), options)
    collector = ResultCollector(audited.results)
    check_directory_against_head(collector, path, audited, options)
    return replace(audited, results=collector.to_results())


def audit_submitted_copies(
    submissions: Sequence[Submission], reference_path: Path, reference: Audit, flags: ContractFlags
) -> list[Audit]:
    """Audit each artifact directory in `submissions` against the one at `reference_path`.

    The hashes in its passing audit `reference` are the pins, so git history is not compared. A
    copy that is identical to the reference directory is not audited again.
    """
    copies = {
        ArtifactDirectory(path, submission.path): submission
        for submission in submissions
        for path in _discover_directories(submission.path).directories
    }
    if not copies:
        return []
    reference_directory = ArtifactDirectory(reference_path)
    results = dict.fromkeys(copies, RuleResults())
    for group in group_identical_directories([reference_directory, *copies]):
        if reference_directory not in group:
            options = VerifyOptions(AuditMode.REBUILD, _derive_pins(reference, group[0]), flags)
            group_audits = _audit_identical_directories(options, group)
            results |= zip(group, (audit.results for audit in group_audits), strict=True)
    audits, label_scanner = [], SubmissionLabelScanner(VerifyOptions(flags=flags), no_git=False)
    for directory, submission in copies.items():
        collector = ResultCollector(results[directory])
        label_scanner.check_files(collector, directory, submission.path)
        audits.append(Audit(format_path(directory.path), collector.to_results(), submission.name))
    return audits


def _derive_pins(reference: Audit, copy: ArtifactDirectory) -> PinnedHashes:
    """Return pins from the `reference` hashes, for the contract and the plans in `copy`."""
    stored_plans: list[str] = []
    # The audit of `copy` reports a directory that cannot be listed.
    with suppress(OSError):
        stored_plans = list_stored_plans(copy)
    return PinnedHashes(
        reference.get_evidence(FileHashes)[0].contract_sha256,
        plan_pins={
            layout.to_plan_slug(plan.plan): (plan.policy_sha256, plan.fold_sha256)
            for plan in reference.get_evidence(PlanSummaries)[0].plans
            if plan.plan in stored_plans
        },
    )


@frozen_dataclass
class _SearchRoot:
    """A path argument or a submission, with the artifact directories under it."""

    path: Path
    directories: list[Path]
    submission: Submission | None = None


class _ContentAudit(NamedTuple):
    """The results that depend only on a directory's content, not on its location."""

    results: RuleResults
    verified_files: VerifiedFiles | None
    # The contract terms whose option has no effect on this directory.
    ignored_terms: frozenset[str] = frozenset()
    periods: SplitPeriods | None = None


def _discover_directories(root: Path, submission: Submission | None = None) -> _SearchRoot:
    return _SearchRoot(
        root, list(find_artifact_directories(root)) if root.is_dir() else [], submission
    )


def _audit_directories(
    search_roots: Sequence[_SearchRoot],
    options: VerifyOptions,
    history_checker: HistoryChecker,
    pool: WorkerPool,
    no_git: bool,
) -> tuple[dict[str, Audit], list[Audit]]:
    """Audit each discovered directory's content, history and chain.

    Return the audits by absolute path, and those of failing ancestors outside the search.
    """
    entries: dict[str, tuple[ArtifactDirectory, Submission | None]] = {}
    for search_root in search_roots:
        submission = search_root.submission
        for path in search_root.directories:
            directory = ArtifactDirectory(path, submission.path if submission else None)
            entries.setdefault(os.path.abspath(path), (directory, submission))
    groups = group_identical_directories([directory for directory, _ in entries.values()])
    content_audits: dict[ArtifactDirectory, _ContentAudit] = {}
    with progress.start_task("Auditing directories", len(entries)) as task:
        results = pool.map(partial(_audit_identical_directories, options), groups)
        for group, group_audits in zip(groups, results, strict=True):
            content_audits |= dict(zip(group, group_audits, strict=True))
            task.completed += len(group)
    # An ignored option in one submission must not abort the audit of the others.
    if content_audits and not any(search_root.submission for search_root in search_roots):
        _reject_ignored_options(list(content_audits.values()))
    collectors = {
        directory: ResultCollector(content_audits[directory].results)
        for directory, _ in entries.values()
    }
    ancestor_audits = _check_related_directories(search_roots, content_audits, collectors, options)
    audits, label_scanner = {}, SubmissionLabelScanner(options, no_git)
    for key, (directory, submission) in entries.items():
        collector = collectors[directory]
        if verified_files := content_audits[directory].verified_files:
            history_checker.check_directory(collector, directory.path, verified_files, submission)
            if submission:
                label_scanner.check_files(collector, directory, submission.path)
        name = submission.name if submission else None
        audits[key] = Audit(format_path(directory.path), collector.to_results(), name)
    return audits, ancestor_audits


def _check_related_directories(
    search_roots: Sequence[_SearchRoot],
    content_audits: Mapping[ArtifactDirectory, _ContentAudit],
    collectors: Mapping[ArtifactDirectory, ResultCollector],
    options: VerifyOptions,
) -> list[Audit]:
    """Check the timed directories of the search, or of each submission, against each other.

    Return the audits of failing ancestors outside the search.
    """

    def audit_ancestor(directory: ArtifactDirectory) -> SearchedDirectory:
        # The child's contract pins an ancestor, so the caller's pins and git do not apply to it.
        audit = _audit_files(VerifyOptions(flags=options.flags), directory)
        return SearchedDirectory(directory, ResultCollector(audit.results), audit.periods)

    searches: dict[Path | None, list[ArtifactDirectory]] = {}
    for directory in collectors:
        searches.setdefault(directory.submission, []).append(directory)
    audits = []
    for submission, directories in searches.items():
        periods = [content_audits[directory].periods for directory in directories]
        if sum(map(bool, periods)) > 1 or any(period and period.parent for period in periods):
            roots = [submission] if submission else [root.path for root in search_roots]
            audits += check_chains(
                [
                    SearchedDirectory(
                        directory, collectors[directory], content_audits[directory].periods
                    )
                    for directory in directories
                ],
                audit_ancestor,
                options.flags,
                RetirementLists(roots).is_retired,
            )
    return audits


def _audit_identical_directories(
    options: VerifyOptions, group: list[ArtifactDirectory]
) -> list[_ContentAudit]:
    """Audit the first directory of `group`, and reuse its results for the others."""
    first, *others = group
    first_audit = _audit_files(options, first)
    # Do not reuse the results if the directory was unreadable or changed during its audit.
    if others and not (first_audit.verified_files and has_same_content(first, others[0])):
        return [first_audit, *(_audit_files(options, other) for other in others)]
    return [first_audit] * len(group)


def _audit_files(options: VerifyOptions, directory: ArtifactDirectory) -> _ContentAudit:
    """Audit the content of `directory`. An `OSError` becomes a finding."""
    try:
        audited = audit_directory(directory, format_path(directory.path), options)
    except OSError as error:
        collector = ResultCollector()
        collector.run_rules(UnreadableDirectory(error.strerror))
        return _ContentAudit(collector.to_results(), None)
    ignored_terms: set[str] = set()
    # A failed audit is reported unchanged, with a note for each overridden option.
    if audited.tables and audited.results.ok:
        contract = audited.tables.contract
        ignored_terms.update(options.flags.find_overridden_flags(contract))
        if not contract.roles.time:
            ignored_terms.update(
                options.flags.provided_values.keys() & {"min_label_days", "date_format"}
            )
    return _ContentAudit(
        audited.audit_result.results,
        collect_verified_files(audited, options),
        frozenset(ignored_terms),
        SplitPeriods.from_tables(audited.tables),
    )


def _reject_ignored_options(results: Sequence[_ContentAudit]) -> None:
    """Raise `UsageError` if an option has no effect on any audited directory."""
    if terms := frozenset.intersection(*(result.ignored_terms for result in results)):
        term = min(terms)
        option = get_flag_option(term)
        raise UsageError(
            f"{option} has no effect: each contract specifies a different {term}, or has no "
            "column that it applies to. Omit the option."
        )


def _audit_root_removals(
    search_root: _SearchRoot, options: VerifyOptions, history_checker: HistoryChecker
) -> list[Audit]:
    """Audit the directories removed from `search_root`.

    Raise `UsageError` if it has no artifact directory, either present or removed.
    """
    removals = history_checker.audit_removed_directories(search_root.path)
    if search_root.directories:
        return removals
    if removals:
        # Moving or retiring a directory must not bypass its pins.
        if options.pins != PinnedHashes():
            removals[0] = extend_audit(
                removals[0], MissingArtifact(RequiredArtifact.PINNED_DIRECTORY)
            )
        return removals
    if not search_root.path.is_dir():
        raise UsageError(
            f"The directory {quote_value(format_path(search_root.path))} does not exist."
        )
    raise UsageError(
        f"There is no artifact directory at or under {format_path(search_root.path.absolute())}: "
        f"no {layout.CONTRACT} was found. Run `audit freeze` to create one from a table."
    )


def _audit_submission_layout(
    submission: Submission, has_directory: bool, history_checker: HistoryChecker
) -> Iterator[Audit]:
    """Yield audits for an archive, removed directories, or a missing artifact directory."""
    display_path = format_path(submission.path)
    if submission.is_archive:
        yield audit_subject(display_path, ArchiveSubmission(submission.name), submission.name)
        return
    audits = history_checker.audit_submission_removals(submission)
    if not has_directory:
        # A submission must not pass by retiring its only artifact directory.
        first, *rest = audits or [Audit(display_path)]
        audits = [extend_audit(first, MissingArtifact(RequiredArtifact.SUBMISSION)), *rest]
    yield from (replace(audit, submission=submission.name) for audit in audits)
