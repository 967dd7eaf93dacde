"""The staged changes that the pre-commit hook inspects.

Most commits change no artifact, so this module keeps its imports minimal.
"""

import os
import posixpath
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from io import BytesIO
from pathlib import Path
from typing import IO, Self

from foldseal.artifacts import layout
from foldseal.errors import UsageError
from foldseal.files import open_regular_file
from foldseal.git.repository import (
    ARTIFACT_GLOBS,
    SUBMODULE_MODE,
    SYMLINK_MODE,
    Blob,
    GitError,
    Repository,
    Tree,
    get_lfs_path,
    is_within_directory,
    parse_lfs_pointer,
)
from foldseal.results.formatting import format_path, quote_value
lazy from foldseal.git.paths import PathCanonicalizer


@dataclass(frozen=True)
class StagedChanges:
    """The difference between HEAD and the index, with the paths and revision to audit."""

    repository: Repository
    changes: Tree
    scopes: list[str]
    against: str | None
    is_full_audit: bool

    @classmethod
    def from_environment(cls, search_roots: list[Path], against: str | None) -> Self:
        """Read the staged changes of the current repository.

        Raise `UsageError` if one of `search_roots` is outside it or has no artifact directory.
        """
        try:
            repository = Repository.from_environment()
        except GitError as error:
            raise UsageError(f"--staged requires a git work tree; {error}") from None
        try:
            scopes = [repository.to_relative_path(search_root) for search_root in search_roots] or [
                ""
            ]
        except ValueError:
            paths = ", ".join(map(format_path, search_roots))
            raise UsageError(
                f"--staged requires paths inside the repository, but got {paths}."
            ) from None
        diff_options = ("--raw", "-z", "--no-renames", "--no-abbrev", "--ignore-submodules=none")
        # -O/dev/null cancels diff.orderFile, on Windows too.
        records = repository.read_records("diff", "--cached", "-O/dev/null", *diff_options)
        headers = map(str.split, records[::2])
        changes = {
            path: Blob(header[1], header[3])
            for header, path in zip(headers, records[1::2], strict=True)
        }
        is_full_audit = not changes or against is not None
        if against is None and not changes:
            against = os.environ.get("PRE_COMMIT_FROM_REF") or None
        staged_changes = cls(repository, changes, scopes, against, is_full_audit)
        for scope in filter(None, scopes):
            if not staged_changes._has_artifacts(scope):
                raise UsageError(
                    f"Git's index has no artifact directory at or under {quote_value(scope)}, "
                    "relative "
                    "to the repository's root. Check the path, or run `git add` on the directory."
                )
        return staged_changes

    @cached_property
    def artifact_files(self) -> Tree:
        """The entries of the index whose names match an artifact's pattern."""
        return self._list_index_entries(*ARTIFACT_GLOBS)

    def may_affect_artifacts(self) -> bool:
        """Return whether the commit may affect an artifact. False positives are possible."""
        if self.is_full_audit or any(
            layout.is_artifact(posixpath.basename(path)) or blob.mode == SUBMODULE_MODE
            for path, blob in self.changes.items()
        ):
            return True
        changed_directories = set(map(posixpath.dirname, self.changes))
        for path, blob in self.artifact_files.items():
            directory, name = posixpath.split(path)
            # The target of a symlinked artifact can have any name.
            is_link = blob.mode == SYMLINK_MODE and any(
                is_within_directory(changed, directory) for changed in changed_directories
            )
            if is_link or (name == layout.CONTRACT and directory in changed_directories):
                return True
        return False

    def _has_artifacts(self, scope: str) -> bool:
        """Return whether `scope` has an artifact in the index or in the base revision."""
        repository = self.repository

        def contains_artifact(paths: Iterable[str]) -> bool:
            directories = {
                directory
                for directory, name in map(posixpath.split, paths)
                if layout.is_artifact(name)
            }
            canonical_scope = PathCanonicalizer(repository.root, directories).canonicalize_path(
                scope
            )
            return any(is_within_directory(directory, canonical_scope) for directory in directories)

        if contains_artifact([*self.artifact_files, *self.changes]):
            return True
        if self.against and contains_artifact(
            repository.read_tree(repository.resolve_base_commit(self.against))
        ):
            return True
        # The index does not list the files of a submodule.
        return (repository.root / scope).is_dir() and any(
            blob.mode == SUBMODULE_MODE
            and (is_within_directory(path, scope) or is_within_directory(scope, path))
            for path, blob in self._list_index_entries().items()
        )

    def _list_index_entries(self, *pathspecs: str) -> Tree:
        records = self.repository.read_records("ls-files", "-z", "--stage", "--", *pathspecs)
        entries = (record.partition("\t") for record in records)
        return {path: Blob(*header.split()[:2]) for header, _, path in entries}


def open_blobs(repository: Repository, files: Sequence[tuple[str, Blob]]) -> Iterator[IO[bytes]]:
    """Yield a stream for each path and blob in `files`, resolving Git LFS pointers."""
    query_path = cache(repository.query_path)
    contents = repository.iter_blob_contents(blob for _, blob in files)
    for (path, _), content in zip(files, contents, strict=True):
        sources = []
        if content_id := parse_lfs_pointer(content):
            lfs_path = get_lfs_path(query_path("--git-common-dir"), content_id)
            sources = [source for source in (lfs_path, repository.root / path) if source.is_file()]
        with open_regular_file(sources[0], path) if sources else BytesIO(content) as stream:
            yield stream
