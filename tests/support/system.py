"""Pytest marks that skip a test if a probe finds that the system lacks a capability."""

import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import pyarrow as pa
import pytest

# Use the full path, because Windows resolves a bare `bash` to the WSL launcher.
BASH = shutil.which("bash")
HAS_GIT = bool(shutil.which("git"))
NO_GIT_REASON = "git is not installed"


def _run_probe(probe):
    """Return the result of `probe` on a temporary directory, or False on OSError."""
    with tempfile.TemporaryDirectory() as directory:
        try:
            return probe(Path(directory))
        except OSError:
            return False


def _supports_symlinks(directory):
    # Wine reports success, but creates no link.
    (directory / "link").symlink_to(directory)
    return (directory / "link").is_symlink()


def _supports_special_filenames(directory):
    (directory / "<a:b*\n>").mkdir()
    return True


def _is_case_insensitive(directory):
    (directory / "file").touch()
    return (directory / "FILE").exists()


def _supports_permissions(directory):
    (directory / "file").touch(0o600)
    return (directory / "file").stat().st_mode & 0o077 == 0


def _can_run_bash(directory):
    return BASH and subprocess.run([BASH, "-c", ":"], capture_output=True).returncode == 0


def _supports_time_zones():
    try:
        return bool(pa.array([0], pa.timestamp("s", "Asia/Shanghai")).cast(pa.string())[0].as_py())
    except pa.ArrowInvalid:
        return False


def needs_program(name):
    return pytest.mark.skipif(not shutil.which(name), reason=f"{name} is not installed")


def _skip_unless(is_supported, reason):
    return pytest.mark.skipif(not is_supported, reason=reason)


HAS_SYMLINKS = _run_probe(_supports_symlinks)
HAS_SPECIAL_FILENAMES = _run_probe(_supports_special_filenames)
IS_CASE_INSENSITIVE = _run_probe(_is_case_insensitive)

needs_git = _skip_unless(HAS_GIT, NO_GIT_REASON)
needs_bash = _skip_unless(_run_probe(_can_run_bash), "bash is not installed")
needs_symlinks = _skip_unless(HAS_SYMLINKS, "symbolic links are not supported")
needs_special_filenames = _skip_unless(
    HAS_SPECIAL_FILENAMES, "special characters in file names are not supported"
)
needs_case_insensitive_paths = _skip_unless(
    IS_CASE_INSENSITIVE, "the file system is case-sensitive"
)
needs_permissions = _skip_unless(
    _run_probe(_supports_permissions), "POSIX permissions are not supported"
)
needs_named_pipes = _skip_unless(hasattr(os, "mkfifo"), "named pipes are not supported")
needs_signals = _skip_unless(hasattr(signal, "SIGKILL"), "POSIX signals are not supported")
needs_shell_scripts = _skip_unless(os.name == "posix", "shell scripts are not executable")
needs_windows = _skip_unless(os.name == "nt", "requires Windows paths")
needs_time_zones = _skip_unless(_supports_time_zones(), "Arrow has no time zone database")
