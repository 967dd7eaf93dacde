"""Mapping of paths on disk to repository paths, through symlinks and nested repositories."""

import os
import unicodedata
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import NamedTuple

from foldseal.git.repository import Repository


class RepositoryPath(NamedTuple):
    """A directory's path relative to the root of a repository."""

    repository: Repository
    directory: str


class RepositoryLocator:
    """A cached lookup of every repository path that refers to a directory.

    A symlink or a nested repository that replaces a frozen directory must not hide its history.
    """

    def __init__(self) -> None:
        self._find_cached = cache(self._find_locations)

    def locate_path(self, path: Path) -> tuple[RepositoryPath, ...]:
        """Return each `RepositoryPath` that refers to `path`.

        The symlink-resolved path is first, if it is inside a repository.
        """
        return self._find_cached(path.absolute())

    def _find_locations(self, path: Path) -> tuple[RepositoryPath, ...]:
        if path.name == os.pardir:
            return self._find_cached(Path(os.path.realpath(path)))
        parent_locations = self._find_cached(path.parent) if path.name else ()
        unresolved_locations = [
            RepositoryPath(repository, f"{directory}/{path.name}".removeprefix("/"))
            for repository, directory in parent_locations
        ]
        if (real_path := Path(os.path.realpath(path))) != path and not os.path.islink(real_path):
            return tuple(dict.fromkeys([*self._find_cached(real_path), *unresolved_locations]))
        if os.path.exists(path / ".git"):
            return (RepositoryPath(Repository(path), ""), *unresolved_locations)
        return tuple(unresolved_locations)


def normalize_unicode(path: str) -> str:
    """Return `path` in NFC, because git composes the decomposed names that macOS may return."""
    return unicodedata.normalize("NFC", path)


def casefold_path(path: str) -> str:
    """Return `path` case-folded, for comparison on a case-insensitive file system."""
    return normalize_unicode(path).casefold()


class PathCanonicalizer:
    """A mapping from a path to the equivalent path that git records.

    Some file systems resolve paths that differ in case or Unicode normalization to the same file.
    """

    def __init__(self, root: Path, known_directories: Iterable[str]) -> None:
        """Index `known_directories`, which are relative to `root`.

        If several paths resolve to the same directory, the first is canonical.
        """
        self._root = root
        self._paths_by_casefold: dict[str, list[str]] = {}
        for directory in known_directories:
            parts = directory.split("/")
            for end in range(1, len(parts) + 1):
                prefix = "/".join(parts[:end])
                self._paths_by_casefold.setdefault(casefold_path(prefix), []).append(prefix)

    def canonicalize_path(self, directory: str) -> str:
        """Return the known path that resolves to the same directory as `directory`.

        Return `directory` unchanged if there is no such path.
        """
        candidates = dict.fromkeys(self._paths_by_casefold.get(casefold_path(directory), ()))
        return next(
            (candidate for candidate in candidates if self._is_same_path(candidate, directory)),
            directory,
        )

    def _is_same_path(self, first: str, second: str) -> bool:
        try:
            return first == second or os.path.samefile(self._root / first, self._root / second)
        except OSError:
            return False
