"""Output files for reports and exports.

An output replaces only an empty file or an earlier file of the same type.
"""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from foldseal.artifacts import layout
from foldseal.errors import UsageError
from foldseal.files import override_error_filename
from foldseal.results.formatting import format_path

STANDARD_OUTPUT = Path("-")


def validate_output_path(
    path: Path, description: str, is_replaceable: Callable[[Path], bool]
) -> None:
    """Raise `UsageError` unless `path` is new, empty, or accepted by `is_replaceable`.

    `description` names the files that `is_replaceable` accepts, such as "a report".
    """
    name = format_path(path)
    if _has_reserved_name(path) or _has_reserved_name(Path(os.path.realpath(path))):
        raise UsageError(f"The output {name} has the name of a frozen file. Specify another file.")
    if path.is_dir() or not path.parent.is_dir():
        raise UsageError(f"The output {name} must be a file in an existing directory.")
    if path.is_file() and path.stat().st_size and not is_replaceable(path):
        raise UsageError(
            f"The output {name} exists and is not {description}, so it is not overwritten. "
            "Delete it, or write to another path."
        )


@contextmanager
def open_atomic_writer(path: Path) -> Iterator[IO[bytes]]:
    """Open `path` for an atomic write. A device or a pipe is written directly."""
    if path.exists() and not path.is_file():
        with path.open("wb") as stream:
            yield stream
        return
    path = Path(os.path.realpath(path))
    staged = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        with override_error_filename(path), staged.open("wb") as stream:
            yield stream
        with override_error_filename(path):
            os.replace(staged, path)
    finally:
        staged.unlink(missing_ok=True)


def _has_reserved_name(path: Path) -> bool:
    # Some file systems ignore letter case, and Windows ignores a final dot or space.
    name = path.name.lower().rstrip(". ")
    return layout.is_artifact(name) or name in (layout.GIT_ATTRIBUTES, layout.RETIRED)
