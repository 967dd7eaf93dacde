"""The command line's entry point, and the mapping from exceptions to exit codes."""

import gc
import io
import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import NoReturn
lazy import traceback
lazy from glob import glob

from foldseal.cli.exit_codes import ExitCode
from foldseal.environment_defaults import set_default_variable
from foldseal.errors import UsageError
from foldseal.results.formatting import escape_ci_commands, escape_unprintable_text, format_path
from foldseal.results.keywords import disable_flag_translation
lazy from foldseal.cli.app import invoke_app
lazy from foldseal.cli.verification import run_verify
lazy from foldseal.columnar.processes import MAY_START_PROCESSES

# The pre-commit hook runs on every commit, so it bypasses Typer, which imports pydantic.
_HOOK_ARGUMENTS = ["verify", "--staged"]
# Start-up dominates these commands, and they run no code of the user's.
_FAST_START_COMMANDS = ("folds", "verify")
_LAZY_IMPORTERS = sys.stdlib_module_names | {"foldseal"}
# Typer, pydantic, NumPy and Arrow import these, but rarely use them. None has a side effect.
_RARELY_USED_MODULES = frozenset(
    [
        *("difflib", "gettext", "importlib.metadata", "numpy.linalg", "pydoc"),
        *("secrets", "shellingham", "shutil", "socket", "subprocess"),
    ]
)


def main() -> NoReturn:
    """Configure the process, run the command in `sys.argv`, and exit."""
    # No command does linear algebra, and starting the BLAS threads takes 5% of a short run.
    set_default_variable("OPENBLAS_NUM_THREADS", "1")
    # Pydantic's plugin discovery reads the metadata of every installed package.
    set_default_variable("PYDANTIC_DISABLE_PLUGINS", "1")
    gc.disable()
    _configure_streams()
    arguments = _expand_wildcards(sys.argv[1:]) if sys.platform == "win32" else sys.argv[1:]
    if arguments and arguments[0] in _FAST_START_COMMANDS:
        sys.set_lazy_imports_filter(_is_lazy_import)
        sys.set_lazy_imports("all")
        # Arrow's allocator would otherwise zero huge pages that each thread barely uses.
        set_default_variable("MIMALLOC_ALLOW_THP", "0")
    if arguments != _HOOK_ARGUMENTS:
        MAY_START_PROCESSES.set(True)
    exit_code = run(arguments)
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError):
            stream.flush()
    # Every file is closed by now. A normal exit would join threads and free each object.
    os._exit(exit_code)


def run(arguments: Sequence[str]) -> int:
    """Run the command in `arguments`, print any error, and return the exit code."""
    try:
        with disable_flag_translation():
            if list(arguments) == _HOOK_ARGUMENTS:
                return int(run_verify(staged=True))
            return int(invoke_app(arguments))
    except KeyboardInterrupt:
        return int(ExitCode.INTERRUPTED)
    except UsageError as error:
        _print_error(str(error))
    except OSError as error:
        _print_error(_format_os_error(error))
    except MemoryError:
        _print_error("The process ran out of memory.")
    except Exception as error:
        # The exception's message is omitted: it may quote a row of data, and so a test label.
        frames = "".join(traceback.format_tb(error.__traceback__))
        with suppress(OSError):
            print(f"{frames}This {type(error).__name__} is a bug in Foldseal.", file=sys.stderr)
        return int(ExitCode.BUG)
    return int(ExitCode.ERROR)


def _is_lazy_import(importer: str | None, name: str, fromlist: tuple[str, ...] | None) -> bool:
    """Return whether the module `importer` may defer its import of the module `name`.

    Other libraries' imports stay eager, because some rely on side effects.
    """
    return name in _RARELY_USED_MODULES or (importer or "").partition(".")[0] in _LAZY_IMPORTERS


def _configure_streams() -> None:
    """Replace closed standard streams, and make redirected ones write UTF-8 with LF."""
    # Python sets a stream that the parent process closed to None.
    sys.stdout, sys.stderr = (s or open(os.devnull, "w") for s in (sys.stdout, sys.stderr))  # noqa: SIM115
    for stream in (sys.stdout, sys.stderr):
        # Windows defaults to its code page and CRLF for a pipe or a file.
        if isinstance(stream, io.TextIOWrapper) and not stream.isatty():
            stream.reconfigure(encoding="utf-8", errors="backslashreplace", newline="\n")


def _expand_wildcards(arguments: Sequence[str]) -> list[str]:
    """Expand `*` and `?` in `arguments`, which Windows shells leave to the program."""
    return [
        path
        for argument in arguments
        for path in sorted(glob(argument.replace("[", "[[]"))) or [argument]
    ]


def _format_os_error(error: OSError) -> str:
    """Return the cause of `error`, followed by its file name if it has one."""
    cause = error.strerror or error
    if isinstance(error.filename, str | os.PathLike) and error.filename:
        return f"{cause}: {format_path(error.filename)}."
    return f"{cause}."


def _print_error(message: str) -> None:
    """Print `message` to standard error, with control characters and CI commands escaped."""
    with suppress(OSError):
        print(f"Error: {escape_ci_commands(escape_unprintable_text(message))}", file=sys.stderr)
