"""The history of artifact directories, read from commit diffs and followed through renames."""

import hashlib
import posixpath
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise, takewhile
from typing import NamedTuple

from foldseal.artifacts import layout
from foldseal.artifacts.changes import ShallowCloneDepth
from foldseal.git.paths import casefold_path
from foldseal.git.repository import (
    ABSENT_MODE,
    ARTIFACT_GLOBS,
    SUBMODULE_MODE,
    SYMLINK_MODE,
    Blob,
    GitError,
    Repository,
    Tree,
    to_literal_pathspec,
)

# Git tries each pathspec on each entry of each tree, so many are replaced by their parents.
_MAX_PATHSPECS = 12
_RAW_DIFF_COMMAND = ("diff-tree", "-r", "-z", "--raw", "--no-renames", "--ignore-submodules=none")


@dataclass(frozen=True)
class CommitDiff:
    """The blob of each path that a commit changed. A deletion has the mode `ABSENT_MODE`."""

    commit: str
    changes: Tree


def read_full_diff(repository: Repository, commit: str) -> CommitDiff:
    """Return the artifact files of `commit`, as a diff against the empty tree."""
    empty_tree_id = hashlib.new("sha1" if len(commit) == 40 else "sha256", b"tree 0\0").hexdigest()
    records = repository.read_records(
        *_RAW_DIFF_COMMAND, empty_tree_id, commit, "--", *ARTIFACT_GLOBS
    )
    return _filter_artifact_changes(repository, parse_raw_diff([commit, *records])[0])


def read_first_parent_diffs(
    repository: Repository, tip: str, directories: Iterable[str]
) -> list[CommitDiff]:
    """Return the artifact diffs of the commits that changed `directories`, oldest first.

    Each diff includes the commit's changes to other artifact directories.
    """
    pathspecs = _build_pathspecs(directories, repository.ignores_case)
    return read_artifact_diffs(repository, _list_commits_for_paths(repository, tip, pathspecs))


def find_file_changes(
    repository: Repository, names: Sequence[str], *, first_parent: bool
) -> list[CommitDiff]:
    """Return the changes to files with these `names` in the history of HEAD, oldest first."""
    pathspecs = [f":(glob)**/{name}" for name in names]
    if first_parent:
        revisions = _list_commits_for_paths(repository, "HEAD", pathspecs)
    else:
        options = ("--full-history", "--date-order", "--reverse")
        revisions = repository.read_lines("rev-list", *options, "HEAD", "--", *pathspecs)
    return [
        _filter_artifact_changes(repository, diff)
        for diff in _read_diffs(repository, revisions, pathspecs)
    ]


def list_branch_commits(repository: Repository, base: str) -> list[str]:
    """Return the commits in `base..HEAD`, parents first, including merged branches."""
    return repository.read_lines("rev-list", "--topo-order", "--reverse", "HEAD", f"^{base}", "--")


def read_artifact_diffs(repository: Repository, commits: Sequence[str]) -> list[CommitDiff]:
    """Return the artifact changes in `commits`.

    Each item is a commit id, optionally followed by a space and the commit to compare it with.
    """
    return [
        _filter_artifact_changes(repository, diff)
        for diff in _read_diffs(repository, commits, ARTIFACT_GLOBS)
    ]


def list_submodule_commits(repository: Repository, path: str, commits: Sequence[str]) -> list[str]:
    """Return the commit ids recorded for the submodule `path` in superproject `commits`."""
    entries = (
        diff.changes.get(path)
        for diff in _read_diffs(repository, commits, [to_literal_pathspec(path)])
    )
    return [entry.id for entry in entries if entry and entry.mode == SUBMODULE_MODE]


def list_submodule_history(repository: Repository, path: str, tip: str) -> list[str]:
    """Return the commit ids of the submodule `path` in the first-parent history of `tip`."""
    return list_submodule_commits(
        repository, path, _list_commits_for_paths(repository, tip, [to_literal_pathspec(path)])
    )


def filter_available_commits(repository: Repository, commits: Sequence[str]) -> list[str]:
    """Return the `commits` that exist in `repository`."""
    responses = repository.read_lines("cat-file", "--batch-check", stdin=_encode_lines(commits))
    return [response.split()[0] for response in responses if not response.endswith(" missing")]


def get_shallow_depth(repository: Repository, tip: str) -> ShallowCloneDepth | None:
    """Return the depth of the history of `tip`, or None if the clone is not shallow."""
    if repository.read_lines("rev-parse", "--is-shallow-repository") != ["true"]:
        return None
    commits = repository.read_lines("rev-list", "--first-parent", tip, "--")
    return ShallowCloneDepth(len(commits), commits[-1])


def parse_raw_diff(records: Iterable[str]) -> list[CommitDiff]:
    """Parse git's raw diff format: a commit id, then a header and a path for each change."""
    diffs: list[CommitDiff] = []
    remaining = iter(records)
    for record in remaining:
        if not record.startswith(":"):
            diffs.append(CommitDiff(record, {}))
            continue
        # A header has one colon per parent, then the parents' modes and the commit's mode, then the
        # blob ids in the same order.
        fields = record.lstrip(":").split()
        parent_count = len(record) - len(record.lstrip(":"))
        diffs[-1].changes[next(remaining)] = Blob(fields[parent_count], fields[-2])
    return diffs


class FileVersion(NamedTuple):
    """A file's blob, with the commit and path at which it was committed."""

    blob: Blob
    commit: str
    path: str


FileVersions = Mapping[str, FileVersion]
# Takes a directory, a file name and a version, and returns whether the file has that content.
VersionPredicate = Callable[[str, str, FileVersion], bool]


@dataclass(frozen=True, eq=False)
class DirectorySnapshot:
    """The artifact files of one directory after one commit."""

    files: FileVersions
    # The most recent contract at this path. Temporarily deleting it does not unfreeze the files.
    contract: FileVersion | None


@dataclass
class DirectoryHistory:
    """The snapshots of each artifact directory over a sequence of commits."""

    # Maps equivalent paths, such as those that differ in case, to the same string.
    normalize_path: Callable[[str], str]
    # Oldest first. A deleted directory keeps its snapshots, which apply to its replacement.
    snapshots: dict[str, list[DirectorySnapshot]] = field(default_factory=dict)
    base_directories: frozenset[str] = frozenset()
    # Like `snapshots`, but starting at the base revision.
    recent_snapshots: dict[str, list[DirectorySnapshot]] = field(default_factory=dict)
    # The files of each directory after the last diff.
    latest_files: dict[str, FileVersions] = field(default_factory=dict)
    # The directories whose contract was deleted, by normalized path.
    _removed_by_path: dict[str, list[str]] = field(default_factory=dict)

    @classmethod
    def from_diffs(
        cls,
        base_diffs: Iterable[CommitDiff],
        branch_diffs: Iterable[CommitDiff] = (),
        normalize_path: Callable[[str], str] = str,
    ) -> DirectoryHistory:
        """Build the history from the diffs up to the base revision and the diffs after it."""
        history = cls(normalize_path)
        for diff in base_diffs:
            history._apply_diff(diff)
        history.base_directories = frozenset(_filter_frozen_directories(history.latest_files))
        history.recent_snapshots = {
            directory: history.snapshots[directory][-1:] for directory in history.base_directories
        }
        for diff in branch_diffs:
            history._apply_diff(diff)
        return history

    def _apply_diff(self, diff: CommitDiff) -> None:
        """Append a snapshot for each directory that `diff` changes, and follow renames."""
        new_files: dict[str, dict[str, FileVersion]] = {}
        for path, blob in diff.changes.items():
            directory, name = posixpath.split(path)
            files = new_files.setdefault(directory, dict(self.latest_files.get(directory, {})))
            if blob.mode == ABSENT_MODE:
                files.pop(name, None)
            else:
                files[name] = FileVersion(blob, diff.commit, path)
        old_files = {directory: self.latest_files.get(directory, {}) for directory in new_files}
        self.latest_files |= new_files

        def has_version(directory: str, name: str, version: FileVersion) -> bool:
            return (
                name in new_files[directory]
                and new_files[directory][name].blob.id == version.blob.id
            )

        removed_directories = {
            directory: old_files[directory]
            for directory in _list_contract_directories(old_files)
            if layout.CONTRACT not in new_files[directory]
        }
        added_directories = [
            directory
            for directory in _list_contract_directories(new_files)
            if layout.CONTRACT not in old_files[directory]
        ]
        for directory in removed_directories:
            self._removed_by_path.setdefault(self.normalize_path(directory), []).append(directory)
        for directory in added_directories:
            self.snapshots[directory] = self.merge_snapshots(
                directory,
                find_rename_source(directory, removed_directories, added_directories, has_version),
            )
        for directory, directory_files in _filter_frozen_directories(new_files).items():
            snapshots = self.snapshots.setdefault(directory, [])
            contract = directory_files.get(layout.CONTRACT) or (
                snapshots[-1].contract if snapshots else None
            )
            snapshots.append(DirectorySnapshot(directory_files, contract))
            self.recent_snapshots.setdefault(directory, []).append(snapshots[-1])

    def merge_snapshots(self, directory: str, source: str | None) -> list[DirectorySnapshot]:
        """Return the snapshots at the path `directory`, then those of its rename `source`."""
        names = [directory, *self._removed_by_path.get(self.normalize_path(directory), ())]
        names += [] if source is None else [source]
        return list(
            dict.fromkeys(snapshot for name in names for snapshot in self.snapshots.get(name, ()))
        )


def find_rename_source(
    directory: str,
    removed_directories: Mapping[str, FileVersions],
    added_directories: Collection[str],
    has_version: VersionPredicate,
) -> str | None:
    """Return the item of `removed_directories` that was renamed to `directory`, or None.

    The source is the directory with the same contract. If there is no such directory, one with the
    same manifest is treated as renamed and modified.
    """

    def contains_all_files(destination: str, source: str) -> bool:
        return all(
            has_version(destination, name, version)
            for name, version in removed_directories[source].items()
        )

    def rank_source(source: str) -> tuple[int, int]:
        # Break ties, as between submissions, by the longest common path suffix.
        character_pairs = zip(reversed(source), reversed(directory), strict=False)
        suffix_length = len(list(takewhile(lambda pair: pair[0] == pair[1], character_pairs)))
        return -len(removed_directories[source]), -suffix_length

    def find_sources_with_shared_files(name: str) -> list[str]:
        return [
            source
            for source in sorted(removed_directories)
            if name in removed_directories[source]
            and has_version(directory, name, removed_directories[source][name])
        ]

    candidates = sorted(
        find_sources_with_shared_files(layout.CONTRACT)
        or find_sources_with_shared_files(layout.MANIFEST),
        key=rank_source,
    )
    if (
        complete_source := next(
            (source for source in candidates if contains_all_files(directory, source)), None
        )
    ) is not None:
        return complete_source
    return next(
        (
            source
            for source in candidates
            if not any(contains_all_files(destination, source) for destination in added_directories)
        ),
        None,
    )


def get_first_versions(
    snapshots: Iterable[DirectorySnapshot], stale_records: Collection[str] = ()
) -> FileVersions:
    """Return each file's first version in `snapshots`, skipping blob ids in `stale_records`."""
    versions: dict[str, FileVersion] = {}
    for snapshot in snapshots:
        for name, version in snapshot.files.items():
            if version.blob.id not in stale_records:
                versions.setdefault(name, version)
    return versions


@dataclass(frozen=True)
class CommitRange:
    """The directory history of a repository, with the base `revision` of the comparison."""

    repository: Repository
    revision: str
    history: DirectoryHistory
    shallow_depth: ShallowCloneDepth | None = None
    is_full_history: bool = True


def read_head_range(repository: Repository, head: str) -> CommitRange:
    """Return a range that has only the commit `head`."""
    history = DirectoryHistory.from_diffs([read_full_diff(repository, head)])
    return CommitRange(repository, head, history, is_full_history=False)


def read_commit_range(
    repository: Repository, revision: str, directories: Iterable[str]
) -> CommitRange:
    """Read the first-parent history of `revision`, then the commits in `revision..HEAD`."""
    branch_diffs = read_artifact_diffs(repository, list_branch_commits(repository, revision))
    changed_paths = (
        path
        for diff in (read_full_diff(repository, revision), *branch_diffs)
        for path in diff.changes
    )
    pending_directories = {*directories, *map(posixpath.dirname, changed_paths)}
    diffs: list[CommitDiff] = []
    visited_directories: set[str] = set()
    # A rename reveals a source directory, whose history must also be read.
    while not pending_directories <= visited_directories:
        visited_directories |= pending_directories
        diffs = read_first_parent_diffs(repository, revision, visited_directories)
        pending_directories = set(_iter_renamed_directories(diffs))
    normalize_path = _get_path_normalizer(repository)
    history = DirectoryHistory.from_diffs(
        _filter_diffs(diffs, visited_directories, normalize_path), branch_diffs, normalize_path
    )
    return CommitRange(repository, revision, history, get_shallow_depth(repository, revision))


def read_submodule_range(
    submodule: Repository, parent: Repository, path: str, revision: str
) -> CommitRange:
    """Read the commits of `submodule` that `parent` recorded at `path`.

    The result does not depend on the submodule's own history, which may have been rewritten.
    """
    base_commits = list_submodule_history(parent, path, revision)
    branch_commits = list_submodule_commits(parent, path, list_branch_commits(parent, revision))
    available_commits = filter_available_commits(submodule, base_commits)
    if base_commits[-1] not in available_commits:
        raise GitError(
            f"The submodule {parent.format_directory(path)} lacks the commit {base_commits[-1]}, "
            "which its superproject records. Run `git fetch origin COMMIT` in the submodule."
        )

    def read_diffs(commits: list[str]) -> list[CommitDiff]:
        return read_artifact_diffs(submodule, [f"{new} {old}" for old, new in pairwise(commits)])

    initial_diff = read_full_diff(submodule, available_commits[0])
    branch_diffs = read_diffs(
        [available_commits[-1], *filter_available_commits(submodule, branch_commits)]
    )
    # A commit of a squashed branch may be permanently unavailable.
    shallow_depth = (
        ShallowCloneDepth(len(available_commits), available_commits[0])
        if available_commits != base_commits
        else None
    )
    shallow_depth = shallow_depth or get_shallow_depth(parent, revision)
    history = DirectoryHistory.from_diffs(
        [initial_diff, *read_diffs(available_commits)],
        branch_diffs,
        _get_path_normalizer(submodule),
    )
    return CommitRange(submodule, available_commits[-1], history, shallow_depth)


def _list_commits_for_paths(
    repository: Repository, tip: str, pathspecs: Sequence[str]
) -> list[str]:
    """Return "COMMIT PARENT" for each first-parent commit that changed `pathspecs`."""
    command = ("rev-list", "--first-parent", "--reverse", "--format=%H %P", tip)
    lines = repository.read_lines(*command, "--", *pathspecs)
    return [" ".join(line.split()[:2]) for line in lines if not line.startswith("commit ")]


def _read_diffs(
    repository: Repository, commits: Sequence[str], pathspecs: Sequence[str]
) -> list[CommitDiff]:
    if not commits:
        return []
    # With -c, a merge shows only the files that differ from all of its parents.
    command = (*_RAW_DIFF_COMMAND, "--stdin", "--root", "-c", "--", *pathspecs)
    return parse_raw_diff(repository.read_records(*command, stdin=_encode_lines(commits)))


def _filter_artifact_changes(repository: Repository, diff: CommitDiff) -> CommitDiff:
    """Return only the artifact changes of `diff`, with symlinks resolved."""
    changes = {}
    for path, blob in diff.changes.items():
        directory, name = posixpath.split(path)
        if not layout.is_artifact(name):
            continue
        if blob.mode == SYMLINK_MODE:
            directory_tree = repository.read_tree(
                diff.commit, to_literal_pathspec(directory) if directory else "."
            )
            blob = repository.resolve_symlink(directory_tree, path)
        # A symlink to an external file, such as a cache entry, adds no content to the commit.
        changes[path] = (
            blob._replace(mode=ABSENT_MODE) if blob.mode in (SYMLINK_MODE, SUBMODULE_MODE) else blob
        )
    return CommitDiff(diff.commit, changes)


def _build_pathspecs(directories: Iterable[str], ignore_case: bool) -> list[str]:
    """Return at most `_MAX_PATHSPECS` pathspecs that match all `directories`.

    Literal pathspecs let git skip unrelated subtrees, which makes the history traversal four times
    as fast.
    """
    paths: Collection[str] = set(directories)
    if "" in paths:
        return list(ARTIFACT_GLOBS)
    while len(paths) > _MAX_PATHSPECS and (depth := max(path.count("/") for path in paths)):
        paths = {"/".join(path.split("/")[:depth]) for path in paths}
    if len(paths) > _MAX_PATHSPECS:
        return list(ARTIFACT_GLOBS)
    return [to_literal_pathspec(path, ignore_case) for path in paths]


def _encode_lines(lines: Iterable[str]) -> bytes:
    return "".join(f"{line}\n" for line in lines).encode()


def _filter_frozen_directories(directories: Mapping[str, FileVersions]) -> dict[str, FileVersions]:
    # A directory with only policy files contains templates, which may change.
    return {
        directory: files
        for directory, files in directories.items()
        if not layout.has_only_policies(files)
    }


def _list_contract_directories(directories: Mapping[str, FileVersions]) -> list[str]:
    return [directory for directory, files in directories.items() if layout.CONTRACT in files]


def _get_path_normalizer(repository: Repository) -> Callable[[str], str]:
    return casefold_path if repository.ignores_case else str


def _iter_renamed_directories(diffs: Iterable[CommitDiff]) -> Iterator[str]:
    """Yield the possible sources and destinations of renames in `diffs`."""
    for diff in diffs:
        is_deleted = {
            posixpath.dirname(path): blob.mode == ABSENT_MODE
            for path, blob in diff.changes.items()
            if posixpath.basename(path) == layout.CONTRACT
        }
        if any(is_deleted.values()) and not all(is_deleted.values()):
            yield from is_deleted


def _filter_diffs(
    diffs: Iterable[CommitDiff], directories: Collection[str], normalize_path: Callable[[str], str]
) -> Iterator[CommitDiff]:
    """Restrict `diffs` to `directories`, because the history of the others is incomplete."""
    normalized_directories = set(map(normalize_path, directories))
    for diff in diffs:
        changes = {
            path: blob
            for path, blob in diff.changes.items()
            if normalize_path(posixpath.dirname(path)) in normalized_directories
        }
        yield CommitDiff(diff.commit, changes)
