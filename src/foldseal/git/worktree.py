"""Comparison of directories on disk with the history of the repositories that contain them."""

import os
import posixpath
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from foldseal.artifacts import layout
from foldseal.artifacts.changes import (
    HistoryResult,
    RemovedDirectory,
    SkippedComparison,
    SkipReason,
    SparseCheckoutStatus,
    VerifiedFiles,
)
from foldseal.artifacts.directory import ArtifactDirectory
from foldseal.errors import UsageError
from foldseal.git import log
from foldseal.git.comparison import EvaluationRecordIndex, HistoryComparator, SplitHistory
from foldseal.git.log import FileVersion
from foldseal.git.paths import (
    PathCanonicalizer,
    RepositoryLocator,
    RepositoryPath,
    normalize_unicode,
)
from foldseal.git.repository import (
    ARTIFACT_GLOBS,
    Blob,
    ChunkSource,
    GitError,
    Repository,
    UnknownRevisionError,
    is_within_directory,
    make_chunk_source,
    matches_blob_content,
)
from foldseal.results.formatting import format_path
from foldseal.results.result import FindingError

_CONVERSION_ATTRIBUTES = ("filter", "ident", "working-tree-encoding")
_INDEX_ENTRY_PATTERN = re.compile(
    r"(\S) (\d+) (\w+) \d\t([^\0]+)\0\s*ctime: (\d+):(\d+)\s+mtime: (\d+):(\d+)\n"
    r"(?:.*\n)*?\s*size: (\d+).*\n"
)


class WorkTreeView:
    """A `TreeView` of the files in a work tree."""

    def __init__(self, repository: Repository, *superprojects: Repository) -> None:
        """Create a view of `repository`. The retirement lists of `superprojects` also apply."""
        self.repository, self._superprojects = repository, superprojects
        self.list_files_on_disk = cache(self._list_files_on_disk)
        self._matches_blob_cached = cache(self._matches_blob)

    def list_artifacts(self, directory: str) -> Collection[str]:
        return {*self.list_files_on_disk(directory), *self._sparse_files.get(directory, {})}

    def has_version(self, directory: str, name: str, version: FileVersion) -> bool:
        return self._matches_blob_cached(directory, name, version.blob)

    def has_git_filter(self, directory: str, name: str) -> bool:
        path = posixpath.join(directory, name)
        return bool(self.repository.filter_paths_by_attributes([path], *_CONVERSION_ATTRIBUTES))

    def list_directories(self) -> list[str]:
        return self._contract_directories

    def find_directories_with_file(self, file_name: str) -> list[str]:
        """Return the directories that contain `file_name`, unless git ignores that file."""
        command = ("ls-files", "-z", "--cached", "--others", "--exclude-standard")
        paths = self.repository.read_records(*command, "--", f"*{file_name}")
        directories = sorted({posixpath.dirname(path) for path in paths})
        return [
            directory
            for directory in directories
            if file_name in self.list_artifacts(directory)
            and not self._has_symlink_ancestor(directory)
        ]

    def read_retirement_list(self) -> bytes:
        contents = []
        for repository in (self.repository, *self._superprojects):
            with suppress(FindingError):
                contents.append(b"".join(make_chunk_source(repository.root / layout.RETIRED)()))
        return b"\n".join(contents)

    def matches_filtered_blob(self, directory: str, name: str, blob: Blob) -> bool:
        """Return whether `blob` is the git-filtered content of the file `name` in `directory`.

        The file's stat data must match its index entry, which shows that it is unmodified. The
        filter is never run, because it is an arbitrary command from the repository's config.
        """
        path = posixpath.join(directory, name)
        if (entry := self._index_entries.get(path)) is None or entry.blob.id != blob.id:
            return False
        status = (self.repository.root / path).stat()
        times = (*divmod(status.st_ctime_ns, 10**9), *divmod(status.st_mtime_ns, 10**9))
        # The index stores the low 32 bits of each value.
        stat_signature = tuple(number % 2**32 for number in (*times, status.st_size))
        return stat_signature == entry.stat_signature and self.has_git_filter(directory, name)

    def _has_symlink_ancestor(self, directory: str) -> bool:
        ancestors = (PurePosixPath(directory), *PurePosixPath(directory).parents)
        return any((self.repository.root / ancestor).is_symlink() for ancestor in ancestors)

    def _list_files_on_disk(self, directory: str) -> list[str]:
        try:
            return ArtifactDirectory(self.repository.root / directory).list_artifacts()
        except OSError:
            return []

    def _matches_blob(self, directory: str, name: str, blob: Blob) -> bool:
        if name not in self.list_files_on_disk(directory):
            sparse_blob = self._sparse_files.get(directory, {}).get(name)
            return sparse_blob is not None and sparse_blob.id == blob.id
        path = self.repository.root / directory / name
        try:
            byte_count = path.stat().st_size
            if matches_blob_content(self.repository, blob, make_chunk_source(path), byte_count):
                return True
            return self.matches_filtered_blob(directory, name, blob)
        except FindingError, OSError:
            return False

    @cached_property
    def _contract_directories(self) -> list[str]:
        return self.find_directories_with_file(layout.CONTRACT)

    @cached_property
    def _index_entries(self) -> dict[str, _IndexEntry]:
        command = ("ls-files", "-z", "-t", "--stage", "--debug", "--", *ARTIFACT_GLOBS)
        text = os.fsdecode(self.repository.run_command(*command))
        return {
            path: _IndexEntry(Blob(mode, blob_id), tag == "S", tuple(map(int, stat_signature)))
            for tag, mode, blob_id, path, *stat_signature in _INDEX_ENTRY_PATTERN.findall(text)
        }

    @cached_property
    def _sparse_files(self) -> dict[str, dict[str, Blob]]:
        """The artifact blobs that sparse checkout excludes, by directory and name."""
        directories: dict[str, dict[str, Blob]] = {}
        for path, entry in self._index_entries.items():
            directory, name = posixpath.split(path)
            if entry.is_sparse and layout.is_artifact(name):
                directories.setdefault(directory, {})[name] = entry.blob
        return directories


@dataclass(frozen=True)
class Checkout:
    """One repository's work tree, with the histories that it is compared with."""

    work_tree: WorkTreeView
    audited_directories: Collection[str]
    # The audited directories that are neither behind a symlink nor in another repository.
    direct_directories: Collection[str]
    # For the repository's own commits, if any, then for those that its superproject recorded.
    comparators: Sequence[HistoryComparator] = ()
    submodules: Collection[str] = ()
    # Set if the requested revision is unknown, in which case HEAD is used.
    revision_error: UnknownRevisionError | None = None

    def compare_directory(
        self,
        directory: str,
        verified_files: VerifiedFiles,
        pending_files: Mapping[str, ChunkSource],
    ) -> HistoryResult:
        """Compare `directory` with each history, and prefer a result that has changes."""
        canonical_path = self._canonicalizer.canonicalize_path(directory)
        results = [
            comparator.compare_directory(
                canonical_path,
                verified_files,
                self._list_restored_files(
                    comparator, canonical_path, verified_files, pending_files
                ),
            )
            for comparator in self.comparators
        ]
        if decisive_results := [result for result in results if result.changes] or [
            result for result in results if result.freeze_commit
        ]:
            return decisive_results[0]
        if directory not in self.direct_directories or directory in self._ignored_directories:
            return SkippedComparison(SkipReason.IGNORED, root=self.work_tree.repository.root)
        return results[0] if results else SkippedComparison(SkipReason.NO_COMMIT)

    def iter_removed_directories(self, scope: str) -> Iterator[RemovedDirectory]:
        """Yield the committed directories under `scope` that are not audited."""
        scope = self._canonicalizer.canonicalize_path(scope)
        seen = set(map(self._canonicalizer.canonicalize_path, self.audited_directories))
        for comparator in self.comparators:
            for directory in sorted(comparator.commit_range.history.recent_snapshots.keys() - seen):
                if is_within_directory(directory, scope):
                    # Only a submodule can fall back on its superproject's revision.
                    if self.revision_error and len(self.comparators) == 1:
                        raise self.revision_error
                    seen.add(directory)
                    child = directory[len(scope) :].lstrip("/").partition("/")[0]
                    yield replace(
                        self._describe_removal(comparator, directory), child_directory=child
                    )

    def has_history(self, directory: str) -> bool:
        """Return whether `directory` has snapshots or is inside a submodule."""
        return any(is_within_directory(directory, path) for path in self.submodules) or any(
            directory in comparator.commit_range.history.snapshots
            for comparator in self.comparators
        )

    def find_conflicting_records(self, directory: str) -> dict[str, bytes]:
        records = self._record_index.find_conflicting_records(directory)
        return {self.work_tree.repository.format_directory(path): records[path] for path in records}

    @cached_property
    def split_history(self) -> SplitHistory | None:
        return SplitHistory(self.comparators[0]) if self.comparators else None

    def _describe_removal(self, comparator: HistoryComparator, directory: str) -> RemovedDirectory:
        """Return the status of a committed `directory` that is not audited."""
        display_path = self.work_tree.repository.format_directory(directory)
        if not self.work_tree.list_artifacts(directory):
            return RemovedDirectory(display_path, comparator.get_removal_status(directory))
        if self.work_tree.list_files_on_disk(directory):
            return RemovedDirectory(
                display_path, comparator.compare_directory(directory, VerifiedFiles())
            )
        comparison = comparator.compare_unaudited_directory(directory)
        return RemovedDirectory(
            display_path, comparison if comparison.changes else SparseCheckoutStatus()
        )

    def _list_restored_files(
        self,
        comparator: HistoryComparator,
        directory: str,
        verified_files: VerifiedFiles,
        pending_files: Mapping[str, ChunkSource],
    ) -> list[str]:
        """Return the deleted files that writing `pending_files` would restore."""
        files = comparator.commit_range.history.latest_files.get(directory, {})
        missing_names = (files.keys() & pending_files.keys()) - set(
            self.work_tree.list_files_on_disk(directory)
        )
        return [
            name
            for name in missing_names
            if name in verified_files.pinned_files
            or matches_blob_content(
                self.work_tree.repository, files[name].blob, pending_files[name]
            )
        ]

    @cached_property
    def _canonicalizer(self) -> PathCanonicalizer:
        histories = [comparator.commit_range.history for comparator in self.comparators]
        current_directories = [
            directory
            for history in histories
            for directory, files in history.latest_files.items()
            if files
        ]
        former_directories = [directory for history in histories for directory in history.snapshots]
        return PathCanonicalizer(
            self.work_tree.repository.root, [*current_directories, *former_directories]
        )

    @cached_property
    def _ignored_directories(self) -> set[str]:
        contracts = (
            posixpath.join(directory, layout.CONTRACT) for directory in self.direct_directories
        )
        return set(map(posixpath.dirname, self.work_tree.repository.find_ignored_paths(contracts)))

    @cached_property
    def _record_index(self) -> EvaluationRecordIndex:
        root = self.work_tree.repository.root
        return EvaluationRecordIndex(
            self.work_tree.find_directories_with_file(layout.EVALUATION),
            lambda directory: ArtifactDirectory(root / directory),
        )


def compare_with_head(
    path: Path, verified_files: VerifiedFiles, pending_files: Mapping[str, ChunkSource]
) -> HistoryResult:
    """Compare `path` with HEAD only, for commands that use a directory.

    A deleted file is accepted if `pending_files` restores it.
    """
    return WorkTreeComparator([], [path], None, is_full_history=False).compare_directory(
        path, verified_files, pending_files
    )


class WorkTreeComparator:
    """A comparator of directories on disk with every repository that contains them."""

    def __init__(
        self,
        search_roots: Sequence[Path],
        directories: Sequence[Path],
        against: str | None,
        is_full_history: bool = True,
    ) -> None:
        """Read the history of `directories` and of committed directories in `search_roots`."""
        self._against, self._is_full_history = against, is_full_history
        self._locator, self._search_roots = RepositoryLocator(), search_roots
        self._audited_directories: dict[Repository, set[str]] = {}
        self._direct_directories: dict[Repository, set[str]] = {}
        for path in directories:
            for repository, directory in self._locator.locate_path(path):
                self._audited_directories.setdefault(repository, set()).add(directory)
            real_path = Path(os.path.realpath(path))
            for repository, directory in self._locator.locate_path(real_path)[:1]:
                self._direct_directories.setdefault(repository, set()).add(directory)
        self._checkouts: dict[Repository, Checkout | SkippedComparison] = {}
        for repository in [
            *(
                location.repository
                for search_root in search_roots
                for location in self._locator.locate_path(search_root)
            ),
            *self._audited_directories,
        ]:
            self._get_checkout(repository)

    def compare_directory(
        self,
        path: Path,
        verified_files: VerifiedFiles,
        pending_files: Mapping[str, ChunkSource] = {},
    ) -> HistoryResult:
        """Compare `path` with its history in each repository that contains it.

        Return the result with the highest priority, as defined by `_get_priority`.
        """
        locations = self._locator.locate_path(path)
        if not locations and self._against is not None:
            raise UsageError(
                f"--against requires a git work tree; {format_path(path)} is outside one."
            )
        results = [
            self._compare_location(location, verified_files, pending_files)
            for location in locations
        ]
        self._require_revision(locations)
        return min(results, key=_get_priority, default=SkippedComparison(SkipReason.NO_WORK_TREE))

    def iter_removed_directories(
        self, search_root: Path, include_nested: bool = True
    ) -> Iterator[RemovedDirectory | SkippedComparison]:
        """Yield the committed directories under `search_root` that are not audited."""
        scopes = dict(reversed(self._locator.locate_path(search_root)))
        # The root of a drive or a network share ends with a slash.
        real_root = Path(os.path.realpath(search_root)).as_posix().removesuffix("/")
        for repository, checkout in self._checkouts.items():
            is_below = include_nested and is_within_directory(repository.root.as_posix(), real_root)
            scope = "" if is_below else scopes.get(repository)
            if scope is None:
                continue
            try:
                if isinstance(checkout, Checkout):
                    yield from checkout.iter_removed_directories(scope)
                elif checkout.reason is SkipReason.GIT_FAILED:
                    yield checkout
            except GitError as error:
                yield _to_skipped_comparison(repository, error)

    def find_conflicting_records(self, path: Path) -> dict[str, bytes]:
        """Return the records, by directory, of the split in `path` that differ from its own.

        Only the repository that contains `path` is searched.
        """
        for repository, directory in self._locator.locate_path(path)[:1]:
            checkout = self._checkouts[repository]
            if isinstance(checkout, Checkout) and ArtifactDirectory(path).has_file(
                layout.EVALUATION
            ):
                return checkout.find_conflicting_records(directory)
        return {}

    def get_split_history(self, path: Path) -> SplitHistory | None:
        """Return the history of the repository that contains `path`, or None."""
        for repository, _ in self._locator.locate_path(path)[:1]:
            if isinstance(checkout := self._checkouts[repository], Checkout):
                return checkout.split_history
        return None

    def _compare_location(
        self,
        location: RepositoryPath,
        verified_files: VerifiedFiles,
        pending_files: Mapping[str, ChunkSource],
    ) -> HistoryResult:
        checkout = self._checkouts[location.repository]
        if isinstance(checkout, SkippedComparison):
            return checkout
        try:
            return checkout.compare_directory(location.directory, verified_files, pending_files)
        except GitError as error:
            return _to_skipped_comparison(location.repository, error)

    def _require_revision(self, locations: Sequence[RepositoryPath]) -> None:
        """Raise if `--against` is unknown in the innermost repository of `locations`.

        The revision may instead belong to an outer repository that has history for the directory.
        """
        checkouts = [
            (self._checkouts[repository], directory) for repository, directory in locations
        ]
        if (
            not checkouts
            or not isinstance(inner := checkouts[0][0], Checkout)
            or not inner.revision_error
        ):
            return
        for checkout, directory in checkouts[1:]:
            if (
                isinstance(checkout, Checkout)
                and not checkout.revision_error
                and checkout.has_history(directory)
            ):
                return
        raise inner.revision_error

    def _get_checkout(self, repository: Repository) -> Checkout | SkippedComparison:
        """Return the cached checkout of `repository`, and load its submodules in scope."""
        if repository not in self._checkouts:
            try:
                self._checkouts[repository] = self._read_checkout(repository)
            except GitError as error:
                self._checkouts[repository] = _to_skipped_comparison(repository, error)
            checkout = self._checkouts[repository]
            for path in checkout.submodules if isinstance(checkout, Checkout) else ():
                if self._is_in_scope(repository.root / path):
                    self._get_checkout(Repository(repository.root / path))
        return self._checkouts[repository]

    def _is_in_scope(self, root: Path) -> bool:
        search_roots = map(os.path.realpath, self._search_roots)
        return os.path.exists(root / ".git") and any(map(root.is_relative_to, search_roots))

    def _read_checkout(self, repository: Repository) -> Checkout:
        """Read the history of `repository`, and that of its superproject if it has one."""
        audited_directories, revision_error = self._audited_directories.get(repository, set()), None
        try:
            revision = repository.resolve_base_commit(self._against)
        except UnknownRevisionError as error:
            revision, revision_error = repository.resolve_commit("HEAD"), error
        work_tree, direct_directories = (
            WorkTreeView(repository),
            self._direct_directories.get(repository, set()),
        )
        if revision is None:
            return Checkout(
                work_tree, audited_directories, direct_directories, revision_error=revision_error
            )
        if not self._is_full_history:
            return Checkout(
                work_tree,
                audited_directories,
                direct_directories,
                [HistoryComparator(log.read_head_range(repository, revision), work_tree)],
            )
        commit_ranges = [
            log.read_commit_range(
                repository,
                revision,
                {*audited_directories, *map(normalize_unicode, audited_directories)},
            )
        ]
        for parent, path in self._locator.locate_path(repository.root)[1:2]:
            parent_checkout = self._get_checkout(parent)
            if isinstance(parent_checkout, Checkout) and path in parent_checkout.submodules:
                parent_revision = parent_checkout.comparators[0].commit_range.revision
                commit_ranges.append(
                    log.read_submodule_range(repository, parent, path, parent_revision)
                )
                work_tree = WorkTreeView(repository, parent)
        has_submodules = os.path.exists(repository.root / ".gitmodules")
        submodules = repository.list_submodules(revision) if has_submodules else []
        comparators = [HistoryComparator(commit_range, work_tree) for commit_range in commit_ranges]
        return Checkout(
            work_tree,
            audited_directories,
            direct_directories,
            comparators,
            submodules,
            revision_error,
        )


class _IndexEntry(NamedTuple):
    """An entry of `git ls-files --stage --debug`."""

    blob: Blob
    is_sparse: bool
    # The file's ctime and mtime (seconds, nanoseconds) and size when git last read it.
    stat_signature: tuple[int, ...]


def _to_skipped_comparison(repository: Repository, error: GitError) -> SkippedComparison:
    return SkippedComparison(SkipReason.GIT_FAILED, str(error), repository.root)


def _get_priority(history: HistoryResult) -> int:
    """Return the sort key of `history`. A directory's result with the lowest key is reported."""
    if isinstance(history, SkippedComparison):
        return 1 if history.reason is SkipReason.GIT_FAILED else 3
    if history.changes:
        return 0
    return 2 if history.freeze_commit else 3
