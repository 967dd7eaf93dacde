"""File system helpers for input files."""

import io
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from foldseal.results.catalog import Rule
from foldseal.results.result import Finding, FindingError

type PathLike = str | os.PathLike[str]

BLOCK_BYTES = 8 << 20


def make_unreadable_file_error(
    file: str, problem: str, remediation: str = "", line: int | None = None
) -> FindingError:
    """Return a `file-unreadable` error for `file`, at `line` if specified."""
    return FindingError(Finding(Rule.FILE_UNREADABLE, problem, remediation, file, line))


def open_regular_file(path: Path, display_name: str) -> io.BufferedReader:
    """Open `path` for binary reading, or raise `FindingError` for `display_name`.

    The file type is checked first, because opening a pipe would block.
    """
    try:
        if stat.S_ISREG(path.stat().st_mode):
            return path.open("rb")
    except FileNotFoundError:
        finding = Finding(Rule.FILE_MISSING, "The file does not exist.", file=display_name)
        raise FindingError(finding) from None
    except OSError as error:
        problem = f"The file {display_name} cannot be opened: {error.strerror}."
        raise make_unreadable_file_error(
            display_name, problem, "Check the file's type and read permission."
        ) from None
    problem = f"{display_name} is a directory, a pipe or a device, not a regular file."
    raise make_unreadable_file_error(display_name, problem, "Save the content as a regular file.")


def iter_blocks(stream: IO[bytes]) -> Iterator[bytes]:
    """Yield the rest of `stream` in blocks that never split a CRLF."""
    while block := stream.read(BLOCK_BYTES):
        yield block + stream.read(1) if block.endswith(b"\r") else block


@contextmanager
def override_error_filename(path: Path) -> Iterator[None]:
    """Set `path` as the filename of any `OSError`, so that users never see a staging path."""
    try:
        yield
    except OSError as error:
        error.filename, error.filename2 = os.fspath(path), None
        raise


def get_table_stem(path: PathLike) -> str:
    """Return the name of `path` without its suffix, or without both of `.csv.gz`."""
    return Path(Path(path).name.removesuffix(".gz")).stem


def is_inside_directory(path: Path, directory: Path) -> bool:
    """Return whether `path` is under `directory` after resolving symbolic links."""
    return Path(os.path.realpath(path)).is_relative_to(os.path.realpath(directory))
