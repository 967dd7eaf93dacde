"""Read access to an artifact directory that does not disclose external symlink targets."""

import hashlib
import io
import json
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from foldseal.artifacts import documents, layout
from foldseal.files import BLOCK_BYTES, is_inside_directory, open_regular_file
from foldseal.results.catalog import Rule
from foldseal.results.formatting import format_path
from foldseal.results.result import Finding, FindingError


def make_external_link_error(file_name: str, boundary: str = "the directory") -> FindingError:
    problem = f"{file_name} is a symlink to a path outside {boundary}."
    return FindingError(
        Finding(Rule.FILE_MISSING, problem, "Replace the symlink with the file.", file_name)
    )


def is_non_artifact_file(name: str) -> bool:
    """Return whether `name` is neither an artifact nor `.gitattributes`."""
    return not layout.is_artifact(name) and name != ".gitattributes"


def is_searched_directory(name: str) -> bool:
    return name != ".git" and not name.endswith(layout.STAGING_SUFFIX)


def parse_registered_hashes(contract: bytes) -> tuple[str, ...] | None:
    """Return the table hashes in `contract`, or None if they cannot be parsed."""
    try:
        hashes = json.loads(contract)["artifact_hashes"]
        return tuple(hashes[key].lower() for key in layout.TABLES.values())
    except ValueError, LookupError, TypeError, AttributeError, RecursionError:
        return None


def list_files(
    root: Path, boundaries: Sequence[Path], excluded: Path | None = None
) -> Iterator[tuple[str, Path | None]]:
    """Yield the relative path and the path of each regular file under `root`, in a stable order.

    The path is None for a link that leaves one of `boundaries`, and for a subdirectory that
    cannot be listed. Such a directory's relative path ends with a slash. `.git` and the directory
    `excluded` are skipped.
    """
    pending = [(root, "")]
    while pending:
        directory, prefix = pending.pop()
        if directory == excluded:
            continue
        try:
            with os.scandir(directory) as listing:
                entries = sorted(listing, key=lambda entry: entry.name)
        except OSError:
            if not prefix:
                raise
            yield prefix, None
            continue
        for entry in entries:
            path, name = directory / entry.name, prefix + entry.name
            if entry.is_symlink():
                if not all(is_inside_directory(path, boundary) for boundary in boundaries):
                    yield name + "/" * os.path.isdir(path), None
                # The search reaches a linked directory by its real path.
                elif os.path.isfile(path):
                    yield name, path
            elif entry.is_file():
                yield name, path
            elif entry.is_dir() and is_searched_directory(entry.name):
                pending.append((path, f"{name}/"))


class ArtifactDirectory:
    """An artifact directory on disk. Symlinks must not point outside `submission`."""

    def __init__(self, path: Path, submission: Path | None = None) -> None:
        self.path, self.submission = path, submission
        self._matching_targets: set[tuple[str, Path]] = set()

    @property
    def display_path(self) -> str:
        return format_path(self.path)

    def open_relative(self, relative_path: str) -> ArtifactDirectory:
        """Return the directory at `relative_path` from this one, in the same submission."""
        path = os.path.normpath(os.path.join(os.path.realpath(self.path), relative_path))
        return ArtifactDirectory(
            Path(path if self.path.is_absolute() else os.path.relpath(path)), self.submission
        )

    def list_artifacts(self) -> list[str]:
        return sorted(filter(layout.is_artifact, os.listdir(self.path)))

    def has_file(self, name: str) -> bool:
        return os.path.lexists(self.path / name)

    def open_artifact(self, name: str) -> io.BufferedReader:
        """Open the artifact `name`. Raise `FindingError` if it is unreadable or external."""
        path = self.path / name
        is_link = path.is_symlink()
        if self._is_external_path(path) if is_link else self._is_outside_submission:
            raise make_external_link_error(name, "the submission")
        if not is_link or is_inside_directory(path, self.path):
            return open_regular_file(path, name)
        if name not in layout.TABLES:
            raise make_external_link_error(name)
        return self._open_cached_table(name, Path(os.path.realpath(path)))

    def list_non_artifact_files(self) -> Mapping[str, Path | None]:
        """Return the non-artifact files, recursively, by relative path. See `list_files`."""
        boundaries = [boundary for boundary in (self.path, self.submission) if boundary]
        return {
            name: None if self._is_outside_submission else path
            for name, path in list_files(self.path, boundaries)
            if is_non_artifact_file(name)
        }

    def read_artifact(self, name: str) -> bytes:
        """Return the content of the JSON artifact `name`. See `open_artifact` for errors."""
        return documents.read_bytes(self.open_artifact(name))

    def read_registered_hashes(self) -> tuple[str, ...] | None:
        """Return the contract's table hashes, or None if they cannot be read."""
        try:
            return parse_registered_hashes(self.read_artifact(layout.CONTRACT))
        except FindingError:
            return None

    def is_artifact_directory(self) -> bool:
        """Return whether the directory has any artifact other than unbound policy templates."""
        names = self.list_artifacts()
        return not layout.has_only_policies(names) or not all(map(self._is_template, names))

    def get_file_size(self, name: str) -> int:
        """Return the size of the file `name` in bytes, or 0 if it cannot be opened.

        The error is reported later, when the file is read.
        """
        try:
            with self.open_artifact(name) as stream:
                return stream.seek(0, os.SEEK_END)
        except FindingError:
            return 0

    def compute_sha256(self, name: str) -> str | None:
        """Return the SHA-256 of the file `name`, or None if it does not exist."""
        if not self.has_file(name):
            return None
        with self.open_artifact(name) as stream:
            return hashlib.file_digest(stream, "sha256").hexdigest()

    @cached_property
    def _is_outside_submission(self) -> bool:
        return self._is_external_path(self.path)

    def _is_external_path(self, path: Path) -> bool:
        return self.submission is not None and not is_inside_directory(path, self.submission)

    def _is_template(self, name: str) -> bool:
        """Return whether the policy file `name` is not bound to a manifest."""
        try:
            with self.open_artifact(name) as stream:
                return b"manifest_sha256" not in stream.read(BLOCK_BYTES)
        except FindingError:
            return False

    def _open_cached_table(self, name: str, target: Path) -> io.BufferedReader:
        """Open the external symlink `target`, such as a DVC cache file, if it matches the contract.

        Any other target may be a private file, so the error reveals neither its hash nor whether it
        exists.
        """
        hashes = dict(zip(layout.TABLES, self.read_registered_hashes() or (), strict=False))
        if name in hashes and (name, target) not in self._matching_targets:
            with suppress(FindingError, OSError), open_regular_file(target, name) as stream:
                if hashlib.file_digest(stream, "sha256").hexdigest() == hashes[name]:
                    self._matching_targets.add((name, target))
        if (name, target) in self._matching_targets:
            return open_regular_file(target, name)
        problem = f"{name} is a symlink to an external path that is not the registered table."
        remediation = "Replace the symlink with the file, or fetch its target, as with `dvc pull`."
        raise FindingError(Finding(Rule.FILE_MISSING, problem, remediation, name))
