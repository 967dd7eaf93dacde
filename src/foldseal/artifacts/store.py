"""Write-once storage. No other module writes artifacts."""

import errno
import hashlib
import os
import shutil
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Self
lazy import tempfile

lazy from filelock import FileLock

from foldseal import progress
from foldseal.artifacts.directory import ArtifactDirectory
from foldseal.artifacts.layout import STAGING_SUFFIX
from foldseal.columnar.threads import map_in_background_thread
from foldseal.files import override_error_filename
from foldseal.frozen_dataclass import frozen_dataclass
from foldseal.results.result import FindingError

Chunk = bytes | memoryview

# The errors of `os.link` on FAT, SMB and FUSE mounts without hard links.
_NO_HARD_LINK_ERRNOS = {
    errno.EPERM,
    errno.EACCES,
    errno.ENOTSUP,
    errno.ENOSYS,
    errno.EINVAL,
    errno.EXDEV,
}
_MAX_UNSYNCED_BYTES = 4 << 20

if sys.platform == "win32":

    @contextmanager
    def lock_directory(directory: Path) -> Iterator[None]:
        """Lock `directory` through a temporary file, because Windows cannot lock a directory."""
        name = hashlib.sha256(os.fsencode(os.path.normcase(directory.resolve()))).hexdigest()
        with FileLock(Path(tempfile.gettempdir(), f"foldseal-{name}.lock")):
            yield

    def sync_directory(directory: Path) -> None:
        """Do nothing, because Windows cannot open a directory to sync it."""

else:
    import fcntl

    @contextmanager
    def _open_directory(directory: Path) -> Iterator[int]:
        descriptor = os.open(directory, os.O_RDONLY)
        try:
            yield descriptor
        finally:
            os.close(descriptor)

    @contextmanager
    def lock_directory(directory: Path) -> Iterator[None]:
        """Hold an exclusive advisory lock on `directory`."""
        with _open_directory(directory) as descriptor:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            yield

    def sync_directory(directory: Path) -> None:
        """Flush the entries of `directory` to disk."""
        with _open_directory(directory) as descriptor:
            try:
                os.fsync(descriptor)
            except OSError as error:
                # Some network file systems cannot sync a directory.
                if error.errno not in (errno.EINVAL, errno.ENOTSUP):
                    raise


@frozen_dataclass
class OutputFile:
    """A file to write. Each call of `iter_chunks` produces the content again.

    The content is hashed in the background, so writing can start before the hash is known.
    """

    name: str
    iter_chunks: Callable[[], Iterable[Chunk]]
    is_private: bool
    _hash_and_size: Future[tuple[str, int]]

    @classmethod
    def from_chunks(
        cls, name: str, iter_chunks: Callable[[], Iterable[Chunk]], is_private: bool = False
    ) -> Self:
        return cls(
            name,
            iter_chunks,
            is_private,
            map_in_background_thread(
                lambda get_chunks: compute_hash_and_size(get_chunks()), [iter_chunks]
            )[0],
        )

    @classmethod
    def from_bytes(cls, name: str, content: bytes) -> Self:
        return cls.from_chunks(name, lambda: [content])

    @property
    def sha256(self) -> str:
        return self._hash_and_size.result()[0]

    @property
    def known_byte_count(self) -> int | None:
        """The size in bytes, or None if hashing has not finished."""
        return self._hash_and_size.result()[1] if self._hash_and_size.done() else None


@frozen_dataclass
class ConflictingOutput:
    """An output whose file exists in `directory` with different content."""

    directory: Path
    output: OutputFile


@frozen_dataclass
class PublishResult:
    """The files that a publish operation wrote, or the conflicts that prevented it."""

    written_files: list[str]
    conflicts: list[ConflictingOutput]

    @property
    def summary(self) -> str:
        if self.written_files:
            return f"Wrote {', '.join(self.written_files)}."
        return "Nothing was written" + ("." if self.conflicts else ": identical files exist.")


def compute_hash_and_size(chunks: Iterable[Chunk]) -> tuple[str, int]:
    """Return the SHA-256 and the total byte count of `chunks`."""
    digest, byte_count = hashlib.sha256(), 0
    for chunk in chunks:
        digest.update(chunk)
        byte_count += len(chunk)
    return digest.hexdigest(), byte_count


def find_conflicts(directory: Path, outputs: Iterable[OutputFile]) -> list[ConflictingOutput]:
    """Return the `outputs` that exist in `directory` with different content."""
    return [
        ConflictingOutput(directory, output)
        for output in outputs
        if _has_conflict(directory, output)
    ]


def publish_files(directory: Path, outputs: Sequence[OutputFile]) -> PublishResult:
    """Write the `outputs` that do not exist in `directory`, in order.

    Write nothing if any output conflicts with an existing file.
    """
    with lock_directory(directory):
        if conflicts := find_conflicts(directory, outputs):
            return PublishResult([], conflicts)
        missing_outputs = [
            output for output in outputs if not os.path.lexists(directory / output.name)
        ]
        _remove_staged_files(directory)
        try:
            for output in missing_outputs:
                with override_error_filename(directory / output.name):
                    _write_file(_get_staging_path(directory / output.name), output)
            for output in missing_outputs:
                with override_error_filename(directory / output.name):
                    _link_staged_file(
                        _get_staging_path(directory / output.name), directory / output.name
                    )
                sync_directory(directory)
        except FileExistsError:
            # A writer that ignores the lock created the file first.
            if conflicts := find_conflicts(directory, outputs):
                return PublishResult([], conflicts)
            raise
        finally:
            _remove_staged_files(directory)
        return PublishResult([output.name for output in missing_outputs], [])


def publish_directory(directory: Path, outputs: Sequence[OutputFile]) -> PublishResult:
    """Write `outputs` like `publish_files`, but create a new `directory` atomically."""
    directory = directory.resolve()
    directory.parent.mkdir(parents=True, exist_ok=True)
    with lock_directory(directory.parent), override_error_filename(directory):
        for name in os.listdir(directory.parent):
            if name.endswith(STAGING_SUFFIX):
                shutil.rmtree(directory.parent / name, ignore_errors=True)
        if _is_replaceable(directory):
            staging_directory = _get_staging_path(directory)
            try:
                staging_directory.mkdir()
                for output in outputs:
                    _write_file(staging_directory / output.name, output)
                sync_directory(staging_directory)
                with suppress(FileNotFoundError):
                    shutil.copymode(directory, staging_directory)
                    directory.rmdir()
                os.rename(staging_directory, directory)
                sync_directory(directory.parent)
            finally:
                shutil.rmtree(staging_directory, ignore_errors=True)
            return PublishResult([output.name for output in outputs], [])
    return publish_files(directory, outputs)


def _is_replaceable(directory: Path) -> bool:
    """Return whether a staging directory can be renamed to `directory`."""
    if not directory.exists():
        return True
    is_in_use = directory == Path.cwd().resolve() or os.path.ismount(directory)
    return not is_in_use and not os.listdir(directory) and os.access(directory.parent, os.W_OK)


def _has_conflict(directory: Path, output: OutputFile) -> bool:
    try:
        stored_sha256 = ArtifactDirectory(directory).compute_sha256(output.name)
        return stored_sha256 is not None and stored_sha256 != output.sha256
    except FindingError:
        return True


def _get_staging_path(path: Path) -> Path:
    # The process id separates writers on different hosts, which may not share locks.
    return path.with_name(f".{path.name}.{os.getpid()}{STAGING_SUFFIX}")


def _remove_staged_files(directory: Path) -> None:
    """Remove staging files, including those of interrupted runs, if `directory` is writable."""
    for name in os.listdir(directory):
        if name.endswith(STAGING_SUFFIX):
            with suppress(OSError):
                os.unlink(directory / name)


def _write_file(path: Path, output: OutputFile) -> None:
    flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL | getattr(os, "O_BINARY", 0)
    descriptor = os.open(path, flags, 0o600 if output.is_private else 0o666)
    try:
        with progress.start_task(f"Writing {output.name}", output.known_byte_count) as task:
            _write_and_sync_chunks(descriptor, output.iter_chunks(), task)
    finally:
        os.close(descriptor)


def _write_and_sync_chunks(
    descriptor: int, chunks: Iterable[Chunk], task: progress.ProgressTask
) -> None:
    """Write `chunks` to `descriptor`, and sync in the background while writing continues."""
    syncs: list[Future[None]] = []
    synced_bytes = 0
    with ThreadPoolExecutor(1) as executor:
        for chunk in chunks:
            if task.completed - synced_bytes > _MAX_UNSYNCED_BYTES and all(
                sync.done() for sync in syncs[-1:]
            ):
                syncs.append(executor.submit(os.fsync, descriptor))
                synced_bytes = task.completed
            remaining = memoryview(chunk)
            while remaining:
                remaining = remaining[os.write(descriptor, remaining) :]
            task.completed += len(chunk)
    # The kernel may report a write failure only once, so check the result of every sync.
    for sync in syncs:
        sync.result()
    os.fsync(descriptor)


def _link_staged_file(staging_path: Path, final_path: Path) -> None:
    """Publish `staging_path` as `final_path`. Raise `FileExistsError` if that exists."""
    try:
        os.link(staging_path, final_path)
    except OSError as error:
        if error.errno not in _NO_HARD_LINK_ERRNOS:
            raise
        # `os.rename` overwrites, so only the lock and this check protect an existing file.
        if os.path.lexists(final_path):
            raise FileExistsError(
                errno.EEXIST, os.strerror(errno.EEXIST), str(final_path)
            ) from None
        os.rename(staging_path, final_path)
