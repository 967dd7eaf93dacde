"""Discovery of artifact directories and submissions.

Directories with identical content are grouped, so that each group is audited once.
"""

import os
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from pathlib import Path

from foldseal.artifacts import layout
from foldseal.artifacts.directory import ArtifactDirectory, is_searched_directory, list_files
from foldseal.columnar.threads import map_in_threads
from foldseal.errors import UsageError
from foldseal.frozen_dataclass import frozen_dataclass
from foldseal.results.formatting import format_path, quote_value
from foldseal.results.result import FindingError

_ARCHIVE_SUFFIXES = (".zip", ".rar", ".7z", ".tar", ".tar.gz", ".tgz")


@frozen_dataclass
class Submission:
    """One student's directory or archive under `--each`."""

    path: Path
    is_archive: bool = False

    @property
    def name(self) -> str:
        return format_path(self.path.name)


def find_artifact_directories(root: Path, recursive: bool = True) -> Iterator[Path]:
    """Yield the artifact directories at or under `root`, in a stable order.

    A directory that cannot be listed is also yielded, so that its audit fails.
    """
    try:
        if ArtifactDirectory(root).is_artifact_directory():
            yield root
        children = _list_subdirectories(root) if recursive else []
    except OSError:
        yield root
        return
    for child in children:
        # Do not recurse below a symlink, which could form a cycle.
        yield from find_artifact_directories(child, not child.is_symlink())


def list_submissions(root: Path) -> list[Submission]:
    """Return the subdirectories and archives of `root`, sorted by name."""
    if not root.is_dir():
        raise UsageError(f"The directory {quote_value(format_path(root))} does not exist.")
    submissions = [
        Submission(child)
        for child in _list_subdirectories(root)
        if not _is_ignored_directory(child)
    ]
    for child in root.iterdir():
        # macOS stores a file's metadata in a sibling file with the prefix "._".
        name = child.name.lower()
        is_archive = name.endswith(_ARCHIVE_SUFFIXES) and not name.startswith("._")
        if is_archive and not child.is_dir():
            submissions.append(Submission(child, is_archive=True))
    if not submissions:
        raise UsageError(f"{format_path(root)} has no subdirectory to audit as a submission.")
    return sorted(submissions, key=lambda submission: submission.path.name)


def group_identical_directories(
    directories: Sequence[ArtifactDirectory],
) -> list[list[ArtifactDirectory]]:
    """Partition `directories` into groups with identical content."""
    # Hash all files only for directories whose contracts and file sizes are equal.
    size_groups = _group_by_key(directories, map(_compute_size_key, directories))
    candidates = [directory for group in size_groups if len(group) > 1 for directory in group]
    singletons = [group for group in size_groups if len(group) == 1]
    return singletons + _group_by_key(candidates, map_in_threads(_compute_content_key, candidates))


def has_same_content(first: ArtifactDirectory, second: ArtifactDirectory) -> bool:
    return _compute_content_key(first) == _compute_content_key(second)


def _list_subdirectories(parent: Path) -> list[Path]:
    with os.scandir(parent) as entries:
        names = sorted(entry.name for entry in entries if os.path.isdir(entry))
    return [parent / name for name in names if is_searched_directory(name)]


def _is_ignored_directory(directory: Path) -> bool:
    """Return whether `directory` is hidden and contains no artifact directory."""
    is_hidden = directory.name.startswith(".") or directory.name == "__MACOSX"
    return is_hidden and not any(find_artifact_directories(directory))


def _group_by_key(
    directories: Sequence[ArtifactDirectory], keys: Iterable[Hashable]
) -> list[list[ArtifactDirectory]]:
    groups: dict[Hashable, list[ArtifactDirectory]] = {}
    for directory, key in zip(directories, keys, strict=True):
        groups.setdefault(key, []).append(directory)
    return list(groups.values())


def _compute_size_key(directory: ArtifactDirectory) -> Hashable:
    """Return a grouping key for `directory` that is inexpensive to compute.

    The key consists of the contract's hash and the sizes of the other files.
    """

    def get_size_or_hash(name: str) -> Hashable:
        return (
            directory.compute_sha256(name)
            if name == layout.CONTRACT
            else os.path.getsize(directory.path / name)
        )

    return _compute_directory_key(directory, get_size_or_hash)


def _compute_content_key(directory: ArtifactDirectory) -> Hashable:
    return _compute_directory_key(directory, directory.compute_sha256)


def _compute_directory_key(
    directory: ArtifactDirectory, get_file_key: Callable[[str], Hashable]
) -> Hashable:
    """Return a grouping key that applies `get_file_key` to each file in `directory`.

    The key covers every entry, because an audit also searches other files and subdirectories. A
    directory that contains a symlink gets a unique key, because the target depends on the link's
    location. A directory that cannot be read completely also gets a unique key.
    """
    try:
        files = dict(list_files(directory.path, [directory.path]))
        names = {*files, *os.listdir(directory.path)}
        if None in files.values() or any((directory.path / name).is_symlink() for name in names):
            return directory
        return frozenset((name, name in files and get_file_key(name)) for name in names)
    except FindingError, OSError:
        return directory
