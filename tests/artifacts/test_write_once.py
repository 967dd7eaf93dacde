"""Errors, kills and races leave no partial or overwritten file, and a rerun succeeds."""

import errno
import json
import os
import shutil
import subprocess
import sys
import threading
from itertools import count, groupby
from pathlib import Path

import pytest

import foldseal
from support import faults
from support.directories import (
    FOLDS,
    POLICY,
    make_panel_rows,
    read_rows,
    write_directory,
    write_rows,
)
from support.running import COMMAND, ROOT, audit, run, run_subprocess
from support.sizes import use_small_chunks
from support.tables import TIME_SERIES_FLAGS, TIME_SERIES_ROLES, make_time_series_frame

FAULT_INJECTOR = [sys.executable, "-m", "support.faults"]
WORK = Path("work")
COMMANDS = {
    "folds": ["folds", "work/d"],
    "freeze": [
        "freeze",
        "t.csv",
        "--out",
        "work/d",
        "--test-labels",
        "work/y.csv",
        *TIME_SERIES_FLAGS,
    ],
    "extend": [
        "freeze",
        "t.csv",
        "--out",
        "work/d",
        "--test-labels",
        "work/y.csv",
        "--extends",
        "work/parent",
    ],
    "score": ["score", "work/d", "0.5.csv", "--test-labels", "labels.csv"],
}


@pytest.fixture(params=COMMANDS)
def command(request, monkeypatch):
    """Return a command that writes under `work`, and copy the initial state to `start`."""
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "tests"))
    WORK.mkdir()
    if request.param == "folds":
        write_directory(WORK / "d", make_panel_rows())
    elif request.param == "freeze":
        make_time_series_frame().to_csv("t.csv", index=False)
    elif request.param == "extend":
        table = make_time_series_frame()
        foldseal.freeze(table[table["day"] < "2021-05-01"], WORK / "parent", **TIME_SERIES_ROLES)
        table.to_csv("t.csv", index=False)
        table[table["day"] < "2021-05-20"].to_csv("shorter.csv", index=False)
    else:
        foldseal.freeze(
            make_time_series_frame(), WORK / "d", test_labels="labels.csv", **TIME_SERIES_ROLES
        )
        for value in ("0.5", "0.25"):
            rows = [row | {"prediction": value} for row in read_rows(Path("labels.csv"))]
            write_rows(Path(f"{value}.csv"), rows, ["firm", "day", "prediction"])
    shutil.copytree(WORK, "start")
    return COMMANDS[request.param]


def reset_work_directory():
    shutil.rmtree(WORK)
    shutil.copytree("start", WORK)


def read_files(include_staging=True):
    contents = {path: path.read_bytes() for path in WORK.rglob("*") if path.is_file()}
    return {
        p: content for p, content in contents.items() if include_staging or "-staging" not in str(p)
    }


def assert_recovers(command, expected_paths):
    """Assert that a rerun creates `expected_paths` and leaves existing files unchanged."""
    existing = read_files(include_staging=False)
    assert (WORK / "d" / POLICY in existing) or (WORK / "d" / FOLDS not in existing)
    assert not (WORK / "d").exists() or audit("verify", WORK / "d").code == 0
    audit(*command).assert_passed()
    assert read_files().keys() == expected_paths
    assert existing.items() <= read_files().items()
    audit("verify", WORK / "d").assert_passed()


def test_rerun_succeeds_after_failure_of_each_system_call(command):
    with faults.inject_fault(0, None) as calls:
        audit(*command).assert_passed()
    expected_paths = read_files().keys()
    assert {"write", "fsync", "link"} <= set(calls)
    for call_number, name in enumerate(calls, 1):
        reset_work_directory()
        with faults.inject_fault(call_number, faults.raise_disk_full):
            result = audit(*command)
        # Failure to delete a temporary file or to create an existing directory is ignored.
        if result.code or name not in ("unlink", "mkdir"):
            result.assert_usage_error(os.strerror(errno.ENOSPC))
        assert_recovers(command, expected_paths)


def test_files_are_synced_before_linking_and_directory_after(directory):
    with faults.inject_fault(0, None) as calls:
        audit("folds", directory).assert_passed()
    steps = [name for name, _ in groupby(calls) if name not in ("unlink", "mkdir")]
    # Windows has no call that syncs a directory.
    link_calls = ["link"] if os.name == "nt" else ["link", "fsync"] * 2
    assert steps == ["write", "fsync"] * 2 + link_calls


def test_background_fsync_failure_is_reported(directory, monkeypatch):
    def fail_once(_):
        if threading.current_thread() is not threading.main_thread() and not failed:
            failed.append(True)
            faults.raise_disk_full()

    failed, before = [], set(directory.iterdir())
    monkeypatch.setattr(os, "fsync", fail_once)
    with use_small_chunks():
        audit("folds", directory).assert_usage_error(os.strerror(errno.ENOSPC))
    assert set(directory.iterdir()) == before


def test_large_file_is_synced_after_last_write(directory):
    with use_small_chunks(), faults.inject_fault(0, None) as calls:
        audit("folds", directory).assert_passed()
    write_calls = calls[: calls.index("link")]
    assert write_calls.count("fsync") > 2
    assert write_calls[-1] == "fsync"
    audit("verify", directory).assert_passed()


def test_rerun_succeeds_after_kill_at_each_system_call(command):
    audit(*command).assert_passed()
    expected_paths = read_files().keys()
    for call_number in count(1):
        reset_work_directory()
        result = run_subprocess("kill", call_number, *command, command=FAULT_INJECTOR)
        if result.code == 0:
            break
        assert result.code == faults.KILLED_EXIT_CODE
        assert_recovers(command, expected_paths)
    assert call_number > 4


def test_interrupt_leaves_no_traceback_or_temporary_files(command):
    before = read_files()
    result = run_subprocess("interrupt", 2, *command, command=FAULT_INJECTOR)
    assert result.code == 130
    assert "Traceback" not in result.err
    assert read_files() == before


def test_write_succeeds_without_hard_link_support(command, monkeypatch):
    def reject_link(*_):
        raise OSError(errno.EPERM, "no links")

    monkeypatch.setattr(os, "link", reject_link)
    assert audit(*command).assert_passed().evidence["written"]
    assert read_files() == read_files(include_staging=False)
    audit("verify", WORK / "d").assert_passed()


def run_concurrently(commands):
    processes = [subprocess.Popen([*COMMAND, *item], stdout=subprocess.PIPE) for item in commands]
    return [
        (item.communicate(timeout=300)[0].decode(), item.returncode)[::-1] for item in processes
    ]


def test_identical_concurrent_writers_all_succeed(command):
    assert [code for code, _ in run_concurrently([command] * 8)] == [0] * 8
    assert read_files() == read_files(include_staging=False)
    assert audit(*command).assert_passed().evidence["written"] == []


def test_conflicting_concurrent_writers_store_exactly_one_variant(command):
    other = json.loads((ROOT / "policies" / POLICY).read_text()) | {"date_block_count": 4}
    Path("other.json").write_text(json.dumps(other))
    variants = {
        "folds": ([*command, "--policy", POLICY], [*command, "--policy", "other.json"]),
        "freeze": (command, [*command, "--test-size", "0.3"]),
        "extend": (command, [argument.replace("t.csv", "shorter.csv") for argument in command]),
        "score": (command, [argument.replace("0.5", "0.25") for argument in command]),
    }["extend" if "--extends" in command else command[0]]
    results = run_concurrently(variants * 4)
    codes = [code for code, _ in results]
    assert codes in ([0, 1] * 4, [1, 0] * 4)
    assert all("status=artifact_conflict" in out for code, out in results if code)
    assert audit(*variants[codes.index(0)]).assert_passed().evidence["written"] == []


def test_file_created_without_lock_is_not_overwritten(directory, monkeypatch):
    link = os.link

    def link_after_competing_write(staged, final):
        Path(final).write_text("competing content")
        link(staged, final)

    monkeypatch.setattr(os, "link", link_after_competing_write)
    audit("folds", directory).get_finding("artifact-conflict")
    assert (directory / POLICY).read_text() == "competing content"
    assert not (directory / FOLDS).exists()


def test_read_only_directory_fails_only_when_write_is_required(command, monkeypatch):
    """Root bypasses file permissions, so `os.open` is patched to raise EROFS."""
    original_open = os.open

    def open_read_only(path, flags, *arguments, **keywords):
        if flags & os.O_CREAT and Path(path).resolve().is_relative_to(WORK.resolve()):
            raise OSError(errno.EROFS, os.strerror(errno.EROFS), os.fspath(path))
        return original_open(path, flags, *arguments, **keywords)

    with monkeypatch.context() as patch:
        patch.setattr(os, "open", open_read_only)
        run(*command).assert_usage_error(os.strerror(errno.EROFS))
    audit(*command).assert_passed()
    monkeypatch.setattr(os, "open", open_read_only)
    audit(*command).assert_passed()
