"""The artifact files of the pending commit, and their comparison with the history."""

import io
import os
import posixpath
import tempfile
from bisect import bisect_left, bisect_right
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

from foldseal.artifacts import layout
from foldseal.artifacts.changes import (
    HistoryResult,
    RemovedDirectory,
    SkippedComparison,
    SkipReason,
    VerifiedFiles,
)
from foldseal.artifacts.directory import (
    ArtifactDirectory,
    is_non_artifact_file,
    make_external_link_error,
)
from foldseal.files import open_regular_file
from foldseal.git import log
from foldseal.git.comparison import EvaluationRecordIndex, HistoryComparator, SplitHistory
from foldseal.git.hook import StagedChanges
from foldseal.git.log import FileVersion
from foldseal.git.paths import PathCanonicalizer
from foldseal.git.repository import (
    ABSENT_MODE,
    SUBMODULE_MODE,
    SYMLINK_MODE,
    Blob,
    BlobsByDirectory,
    Repository,
    Tree,
    compute_blob_sha256,
    compute_sha256,
    get_lfs_path,
    is_within_directory,
    make_chunk_source,
    matches_blob_content,
    matches_blob_id,
    read_lfs_object_id,
)
from foldseal.git.worktree import WorkTreeView
from foldseal.results.catalog import Rule
from foldseal.results.result import Finding, FindingError


@dataclass(frozen=True)
class IndexView:
    """A `TreeView` of the pending commit, or of a submodule's commit."""

    repository: Repository
    tree: Tree
    # For a submodule, the view of its superproject, whose retirement list also applies.
    superproject: IndexView | None = None

    @cached_property
    def artifacts(self) -> BlobsByDirectory:
        return self.repository.group_artifacts(self.tree)

    def list_artifacts(self, directory: str) -> Collection[str]:
        return {*self.artifacts.get(directory, {}), *self._external_tables.get(directory, ())}

    def has_version(self, directory: str, name: str, version: FileVersion) -> bool:
        if name in self._external_tables.get(directory, ()):
            return self._work_tree.has_version(directory, name, version)
        if (staged_blob := self.artifacts.get(directory, {}).get(name)) is None:
            return False
        if staged_blob.id == version.blob.id:
            return True
        # Line ending conversion and migration to Git LFS change the blob but not the content.
        if content_id := read_lfs_object_id(self.repository, staged_blob):
            return content_id == compute_blob_sha256(self.repository, version.blob)
        content = self.repository.read_blob(staged_blob)
        return matches_blob_content(self.repository, version.blob, lambda: [content])

    def has_git_filter(self, directory: str, name: str) -> bool:
        """Return False, because git has already applied filters to staged and committed blobs."""
        return False

    def list_directories(self) -> list[str]:
        return self.find_directories_with_file(layout.CONTRACT)

    def find_directories_with_file(self, file_name: str) -> list[str]:
        return sorted(
            directory for directory, files in self.artifacts.items() if file_name in files
        )

    def read_retirement_list(self) -> bytes:
        blob = self.tree.get(layout.RETIRED)
        content = self.repository.read_blob(blob) if blob else b""
        return (
            content + b"\n" + self.superproject.read_retirement_list()
            if self.superproject
            else content
        )

    def open_directory(self, directory: str, temp_directory: Path) -> ArtifactDirectory:
        """Return a view of the staged content of `directory`.

        Blobs that differ from their work tree files are extracted to `temp_directory`.
        """
        return _StagedArtifactDirectory(self, directory, temp_directory)

    def extract_non_artifact_files(self, directory: str, temp_directory: Path) -> dict[str, Path]:
        """Return readable paths for the staged non-artifact files under `directory`, by name."""
        prefix = f"{directory}/".removeprefix("/")
        start = bisect_left(self._sorted_paths, prefix)
        # The paths under a directory are adjacent in sorted order.
        end = bisect_right(self._sorted_paths, prefix, start, key=lambda path: path[: len(prefix)])
        return {
            name: self.extract_file(path, temp_directory)
            for path in self._sorted_paths[start:end]
            if is_non_artifact_file(name := path.removeprefix(prefix))
            and self.tree[path].mode != SYMLINK_MODE
        }

    def extract_file(self, path: str, temp_directory: Path) -> Path:
        """Return a file with the staged content of `path`, which may be in `temp_directory`."""
        directory, name = posixpath.split(path)
        return self._extract_blob(directory, name, self.tree[path], temp_directory)

    def extract_artifact(self, directory: str, name: str, temp_directory: Path) -> Path | None:
        """Return a file with the artifact's staged content, or None for an external table."""
        if name in self._external_tables.get(directory, ()):
            return None
        if (blob := self.artifacts.get(directory, {}).get(name)) is None:
            problem = f"{name} is not in git's index, so the commit would not contain it."
            raise FindingError(
                Finding(Rule.FILE_MISSING, problem, f"Run `git add` on {name}.", name)
            )
        if blob.mode == SYMLINK_MODE:
            raise make_external_link_error(name)
        return self._extract_blob(directory, name, blob, temp_directory)

    def _extract_blob(self, directory: str, name: str, blob: Blob, temp_directory: Path) -> Path:
        """Return a matching work tree or LFS file, or else write `blob` to `temp_directory`."""
        repository, work_tree_path = self.repository, self.repository.root / directory / name
        try:
            if matches_blob_id(
                blob, make_chunk_source(work_tree_path), work_tree_path.stat().st_size
            ):
                return work_tree_path
            if self._work_tree.matches_filtered_blob(directory, name, blob):
                return work_tree_path
        except FindingError, OSError:
            pass
        if content_id := read_lfs_object_id(repository, blob):
            lfs_path = get_lfs_path(repository.query_path("--git-common-dir"), content_id)
            for path in (work_tree_path, lfs_path):
                if path.is_file() and compute_sha256(make_chunk_source(path)) == content_id:
                    return path
        temp_path = Path(tempfile.mkdtemp(dir=temp_directory), name)
        with temp_path.open("wb") as stream:
            repository.run_command("cat-file", "blob", blob.id, stdout=stream)
        return temp_path

    @cached_property
    def _sorted_paths(self) -> list[str]:
        return sorted(self.tree)

    @cached_property
    def _work_tree(self) -> WorkTreeView:
        return WorkTreeView(self.repository)

    @cached_property
    def _external_tables(self) -> dict[str, list[str]]:
        """The tables that git ignores or that are symlinks into a cache, by directory.

        The contract of each directory records the hashes of these tables.
        """
        symlinked, untracked = [], []
        for directory in self.list_directories():
            for name in layout.TABLES.keys() & self._work_tree.list_files_on_disk(directory):
                if (blob := self.artifacts[directory].get(name)) is None:
                    untracked.append(posixpath.join(directory, name))
                elif blob.mode == SYMLINK_MODE and self._is_link_on_disk(directory, name, blob):
                    symlinked.append(posixpath.join(directory, name))
        tables_by_directory: dict[str, list[str]] = {}
        for path in [
            *symlinked,
            *(self.repository.find_ignored_paths(untracked) if untracked else ()),
        ]:
            tables_by_directory.setdefault(posixpath.dirname(path), []).append(
                posixpath.basename(path)
            )
        return tables_by_directory

    def _is_link_on_disk(self, directory: str, name: str, blob: Blob) -> bool:
        """Return whether the work tree has a symlink with the same target as `blob`."""
        path = self.repository.root / directory / name
        target = os.fsdecode(self.repository.read_blob(blob))
        return path.is_symlink() and path.readlink() == Path(target)


class PendingCommit:
    """The commit that the staged changes would create, with its history."""

    def __init__(self, staged_changes: StagedChanges) -> None:
        self._staged_changes, self.repository = staged_changes, staged_changes.repository
        self._head = self.repository.read_tree(self.repository.resolve_commit("HEAD"))
        # Unlike a listing of the index, this excludes intent-to-add entries.
        tree = self._head | staged_changes.changes
        staged_files = {
            path: blob
            for path, blob in tree.items()
            if blob.mode not in (ABSENT_MODE, SUBMODULE_MODE)
        }
        self.index = IndexView(self.repository, staged_files)
        self._revision = self.repository.resolve_base_commit(staged_changes.against)
        self._comparator: HistoryComparator | None = None
        self._record_index: EvaluationRecordIndex | None = None
        if self._revision:
            commit_range = log.read_commit_range(
                self.repository, self._revision, self.index.artifacts
            )
            self._comparator = HistoryComparator(commit_range, self.index)
        self.split_history = SplitHistory(self._comparator) if self._comparator else None

    def list_changed_directories(self) -> list[str]:
        """Return the artifact directories in scope that the commit adds, modifies or deletes."""
        head_artifacts, staged_artifacts = (
            self.repository.group_artifacts(self._head),
            self.index.artifacts,
        )
        known_directories = {
            *staged_artifacts,
            *(self._comparator.commit_range.history.recent_snapshots if self._comparator else ()),
        }
        canonicalizer = PathCanonicalizer(self.repository.root, known_directories)
        scopes = list(map(canonicalizer.canonicalize_path, self._staged_changes.scopes))
        changed_directories = set(map(posixpath.dirname, self._staged_changes.changes))
        return [
            directory
            for directory in sorted(known_directories)
            if any(is_within_directory(directory, scope) for scope in scopes)
            and (
                self._staged_changes.is_full_audit
                or directory in changed_directories
                or head_artifacts.get(directory) != staged_artifacts.get(directory)
            )
        ]

    def compare_directory(self, directory: str, verified_files: VerifiedFiles) -> HistoryResult:
        if self._comparator is None:
            return SkippedComparison(SkipReason.NO_COMMIT)
        return self._comparator.compare_directory(directory, verified_files)

    def find_removal(self, directory: str) -> RemovedDirectory | None:
        """Return the removal status of `directory`, or None if it never contained artifacts."""
        if (
            not self._comparator
            or directory not in self._comparator.commit_range.history.recent_snapshots
        ):
            return None
        return _describe_removal(self._comparator, directory)

    def iter_submodule_removals(self) -> Iterator[RemovedDirectory]:
        """Yield the status of each frozen directory in a submodule that the commit updates."""
        updated_submodules = [
            (path, entry.id)
            for path, entry in self._staged_changes.changes.items()
            if entry.mode == SUBMODULE_MODE
        ]
        if not updated_submodules or not self._revision:
            return
        base_submodules = self.repository.list_submodules(self._revision)
        for path, commit in updated_submodules:
            submodule = Repository(self.repository.root / path)
            if path in base_submodules and os.path.exists(submodule.root / ".git"):
                commit_range = log.read_submodule_range(
                    submodule, self.repository, path, self._revision
                )
                tree = submodule.read_tree(commit)
                comparator = HistoryComparator(commit_range, IndexView(submodule, tree, self.index))
                for directory in sorted(commit_range.history.recent_snapshots):
                    if any(
                        is_within_directory(f"{path}/{directory}", scope)
                        for scope in self._staged_changes.scopes
                    ):
                        yield _describe_removal(comparator, directory)

    def find_conflicting_records(self, directory: str, temp_directory: Path) -> dict[str, bytes]:
        """Return the differing records, by path, of staged copies of the split in `directory`."""
        if layout.EVALUATION not in self.index.list_artifacts(directory):
            return {}
        if self._record_index is None:
            scored_directories = self.index.find_directories_with_file(layout.EVALUATION)
            self._record_index = EvaluationRecordIndex(
                scored_directories,
                lambda scored_directory: self.index.open_directory(
                    scored_directory, temp_directory
                ),
            )
        records = self._record_index.find_conflicting_records(directory)
        return {self.repository.format_directory(path): records[path] for path in records}


class _StagedArtifactDirectory(ArtifactDirectory):
    """An artifact directory that reads its files from the index."""

    def __init__(self, index: IndexView, directory: str, temp_directory: Path) -> None:
        super().__init__(index.repository.root / directory)
        self._index, self._directory, self._temp_directory = index, directory, temp_directory
        self._extract_cached = cache(
            lambda name: index.extract_artifact(directory, name, temp_directory)
        )

    @property
    def display_path(self) -> str:
        return self._index.repository.format_directory(self._directory)

    def open_relative(self, relative_path: str) -> ArtifactDirectory:
        # A path in the index has no symlinks to resolve.
        return ArtifactDirectory(Path(os.path.normpath(Path(self.display_path, relative_path))))

    def list_artifacts(self) -> list[str]:
        return sorted(self._index.list_artifacts(self._directory))

    def has_file(self, name: str) -> bool:
        return name in self._index.list_artifacts(self._directory)

    def open_artifact(self, name: str) -> io.BufferedReader:
        source = self._extract_cached(name)
        return open_regular_file(source, name) if source else super().open_artifact(name)

    def list_non_artifact_files(self) -> dict[str, Path]:
        return self._non_artifact_files

    @cached_property
    def _non_artifact_files(self) -> dict[str, Path]:
        return self._index.extract_non_artifact_files(self._directory, self._temp_directory)


def _describe_removal(comparator: HistoryComparator, directory: str) -> RemovedDirectory:
    """Return the status of a committed `directory` that is not audited from disk."""
    artifact_names = comparator.tree_view.list_artifacts(directory)
    status = (
        comparator.compare_unaudited_directory(directory)
        if artifact_names
        else comparator.get_removal_status(directory)
    )
    return RemovedDirectory(comparator.commit_range.repository.format_directory(directory), status)
