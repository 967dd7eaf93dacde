"""A report never overwrites a file that cannot be regenerated."""

import os
import shutil
from pathlib import Path

import pandas as pd
import pytest

import foldseal
from foldseal.reports import ReportFormat
from support import faults
from support.directories import MANIFEST, POLICY, edit_bytes
from support.running import run
from support.tables import TIME_SERIES_FLAGS, TIME_SERIES_ROLES, make_time_series_frame


@pytest.fixture(autouse=True)
def frozen_directory(isolated):
    make_time_series_frame().to_csv("t.csv", index=False)
    foldseal.freeze("t.csv", "d", test_labels="labels.csv", **TIME_SERIES_ROLES)


def assert_not_overwritten(path, *command):
    """Assert that `--output path` is a usage error that names the file, and return the message."""
    before = Path(path).read_bytes()
    result = run(*command, "--output", path)
    result.assert_usage_error(Path(path).name)
    assert Path(path).read_bytes() == before
    return result.err


@pytest.mark.parametrize("command_name", ["verify", "folds", "register", "export"])
@pytest.mark.parametrize(
    "resave",
    [
        lambda text: text,
        lambda text: text.replace(b",", b";").replace(b"\n", b"\r\n"),
        lambda text: text.decode().encode("utf-16"),
        lambda text: text.replace(b"commitment_key", b"renamed"),
    ],
)
def test_output_does_not_overwrite_test_labels(command_name, resave):
    foldseal.folds("d")
    edit_bytes(Path("labels.csv"), resave)
    assert_not_overwritten("labels.csv", command_name, "d")


@pytest.mark.parametrize("name", [".gitattributes", MANIFEST])
def test_output_does_not_overwrite_artifact_files(name, snapshot):
    assert assert_not_overwritten(f"d/{name}", "verify", "d") == snapshot


def test_output_does_not_overwrite_input_under_any_path(snapshot):
    os.link("t.csv", "same.csv")
    for name in ("t.csv", "d/../t.csv", "same.csv"):
        message = assert_not_overwritten(name, "freeze", "t.csv", "--dry-run", *TIME_SERIES_FLAGS)
        assert message == snapshot
        assert (
            assert_not_overwritten(name, "check", "--train", "x.csv", "--test", "t.csv") == message
        )


def test_output_does_not_overwrite_file_in_input_directory():
    Path("parts").mkdir()
    make_time_series_frame().to_parquet("parts/0.parquet")
    assert_not_overwritten("parts/0.parquet", "freeze", "parts", "--dry-run", *TIME_SERIES_FLAGS)


def test_output_replaces_earlier_report():
    reports = []
    for command_name in ("verify", "folds"):
        run(command_name, "d", "--output", "d/report.txt").assert_passed()
        reports.append(Path("d/report.txt").read_text(encoding="utf-8"))
    assert ["default-folds-v2.json" in report for report in reports] == [False, True]


@pytest.mark.parametrize("command_name", ["verify", "register"])
@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("notes", "Remember the seed.\n"),
        ("calls.dat", "PASS  FAIL\n3  4\n"),
        ("config.json", '{"ok": true}'),
        ("index.html", "<!doctype html><title>Results</title>"),
        ("junit.xml", '<?xml version="1.0"?>\n<testsuites name="pytest tests"/>'),
        (".env", "FOLDSEAL_CONTRACT_SHA256=0\nDATABASE=prices\n"),
    ],
)
def test_report_does_not_overwrite_non_report_files(command_name, name, content):
    Path(name).write_text(content, encoding="utf-8")
    assert_not_overwritten(name, command_name, "d")


@pytest.mark.parametrize("report_format", ReportFormat)
@pytest.mark.parametrize("directories", [["d"], ["d", "broken"], ["broken"]])
def test_report_replaces_report_of_any_format(report_format, directories):
    shutil.copytree("d", "broken")
    Path("broken", MANIFEST).unlink()
    Path("report").touch()
    run("verify", *directories, "--format", report_format, "--output", "report")
    assert Path("report").stat().st_size > 0
    run("verify", "d", "--output", "report").assert_passed()
    assert Path("report").read_text(encoding="utf-8") == run("verify", "d").out


def test_only_register_replaces_registered_pins():
    for shell in ("powershell", "posix", "posix"):
        run("register", "d", "--shell", shell, "--output", "pins").assert_passed()
    assert_not_overwritten("pins", "verify", "d")


def test_report_does_not_replace_file_created_by_same_run():
    options = ["--out", "e", "--test-labels", "new.csv", "--output", "new.csv"]
    run("freeze", "t.csv", *TIME_SERIES_FLAGS, *options).assert_usage_error("new.csv")
    assert not Path("e").exists()


def test_hyphen_output_path_writes_to_stdout():
    foldseal.folds("d")
    assert run("verify", "d", "--output", "-").assert_passed().out == run("verify", "d").out
    run("export", "d", "--output", "folds.csv").assert_passed()
    exported = run("export", "d", "--output", "-").assert_passed()
    assert exported.out == Path("folds.csv").read_text(encoding="utf-8")
    assert exported.err.startswith("PASS")
    assert not Path("-").exists()


@pytest.mark.parametrize("name", ["folds.csv", "folds.parquet"])
def test_export_replaces_only_earlier_export(name):
    foldseal.folds("d")
    for _ in range(2):
        run("export", "d", "--output", name).assert_passed()
    features = make_time_series_frame().drop(columns=TIME_SERIES_ROLES["label"])
    features.to_csv(name) if name.endswith("csv") else features.to_parquet(name)
    assert_not_overwritten(name, "export", "d")


@pytest.mark.parametrize(("first", "second"), [("score", "verify"), ("verify", "score")])
def test_submission_report_overwrites_only_report_of_same_command(first, second):
    shutil.copytree("d", "class/kim/d")
    labels = pd.read_csv("labels.csv", dtype=str)
    predictions = labels.rename(columns={TIME_SERIES_ROLES["label"]: "prediction"})
    predictions.drop(columns="commitment_key").to_csv("class/kim/predictions.csv", index=False)
    commands = {
        "verify": ["verify", "class", "--each"],
        "score": ["score", "d", "--each", "class", "--test-labels", "labels.csv"],
    }
    for _ in range(2):
        run(*commands[first], "--output-dir", "pages", "--output", "ranking").assert_passed()
    page = Path("pages/kim.html").read_bytes()
    run(*commands[second], "--output-dir", "pages").assert_usage_error("kim.html")
    assert Path("pages/kim.html").read_bytes() == page


def test_write_error_names_destination_instead_of_temporary_file(directory, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda _: faults.raise_disk_full())
    run("folds", directory).assert_usage_error(f"{directory.as_posix()}/{POLICY}")
