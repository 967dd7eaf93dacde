"""Directory discovery, and `verify --each` on submissions."""

import shutil
from pathlib import Path

import pytest

import foldseal
from git_history.repositories import commit_all, git
from support.directories import CONTRACT, FOLDS, MANIFEST, flip_label, hash_file
from support.running import ROOT, audit, run
from support.system import needs_symlinks


def get_usage_error(*arguments):
    """Return the error message, with the working directory replaced by a placeholder."""
    result = run(*arguments)
    assert (result.code, result.out) == (2, "")
    return result.err.replace(Path.cwd().as_posix(), "<cwd>")


def get_verdicts(result):
    return [(entry["path"], entry["ok"]) for entry in result.audits]


def test_failing_directory_does_not_stop_other_audits(directory, tmp_path):
    for name in ("all/c", "all/a/deep", "all/b"):
        shutil.copytree(directory, tmp_path / name)
    (tmp_path / "all/b" / MANIFEST).unlink()
    result = audit("verify", "all")
    assert result.code == 1
    assert get_verdicts(result) == [("all/a/deep", True), ("all/b", False), ("all/c", True)]


def test_single_artifact_file_identifies_directory(tmp_path):
    (tmp_path / FOLDS).write_text("{}")
    assert audit("verify").rules == {"file-missing"}


@pytest.mark.parametrize(
    "arguments", [["verify"], ["verify", "typo"], ["folds"], ["verify", "--each"]], ids=" ".join
)
def test_missing_artifact_directory_is_usage_error(arguments, snapshot):
    assert get_usage_error(*arguments) == snapshot


def test_policy_templates_are_not_artifact_directories(tmp_path):
    expected = get_usage_error("verify")
    shutil.copytree(ROOT / "policies", tmp_path / "policies")
    assert get_usage_error("verify") == expected


def test_each_option_audits_every_subdirectory_with_same_pins(directory, tmp_path):
    shutil.copytree(directory, tmp_path / "class/ada/project")
    flip_label(shutil.copytree(directory, tmp_path / "class/bo"))
    (tmp_path / "class/cy").mkdir()
    result = audit(
        "verify", "class", "--each", "--contract-sha256", hash_file(directory / CONTRACT)
    )
    assert get_verdicts(result) == [
        ("class/ada/project", True),
        ("class/bo", False),
        ("class/cy", False),
    ]
    assert [finding["rule"] for finding in result.findings] == ["hash-mismatch", "file-missing"]


@needs_symlinks
def test_directory_search_terminates_on_symlink_cycle(directory):
    (directory / "loop").symlink_to(directory.parent)
    assert get_verdicts(audit("verify", directory).assert_passed()) == [
        (directory.as_posix(), True)
    ]


def test_report_is_falsy_on_failure(directory):
    assert foldseal.verify(directory)
    (directory / MANIFEST).unlink()
    report = foldseal.verify(directory)
    assert not report
    assert [(f.rule, f.file, f.line, f.count) for f in report.findings] == [
        ("file-missing", MANIFEST, None, 1)
    ]


def test_each_option_reports_submission_names_and_rejects_archives(directory, tmp_path):
    shutil.copytree(directory, tmp_path / "class/ada/deep/project")
    shutil.make_archive(tmp_path / "class/bo", "zip", directory)
    for name in ("cy", "__MACOSX", ".hidden"):
        (tmp_path / "class" / name).mkdir()
    (tmp_path / "class/roster.csv").write_text("name")
    report = foldseal.verify("class", each=True)
    assert [(entry.submission, entry.failed_rules) for entry in report.audits] == [
        ("ada", []),
        ("bo.zip", ["file-unreadable"]),
        ("cy", ["file-missing"]),
    ]


@needs_symlinks
def test_symlink_to_another_submission_is_rejected(directory, tmp_path, snapshot):
    shutil.copytree(directory, tmp_path / "class/ada/project")
    (tmp_path / "class/bo").mkdir()
    (tmp_path / "class/bo/project").symlink_to(Path("../ada/project"))
    result = audit("verify", "class", "--each")
    assert get_verdicts(result) == [("class/ada/project", True), ("class/bo/project", False)]
    assert result.get_finding("file-missing")["message"] == snapshot


def test_deleted_committed_submission_is_reported(directory, tmp_path):
    for name in ("ada", "bo", "cy"):
        shutil.copytree(directory, tmp_path / "class" / name / "project")
    git("init")
    commit_all()
    shutil.rmtree("class/bo/project")
    shutil.rmtree("class/cy")
    report = foldseal.verify("class", each=True)
    assert [(entry.submission, entry.failed_rules) for entry in report.audits] == [
        ("ada", []),
        ("bo", ["file-missing", "frozen-changed"]),
        ("cy", ["frozen-changed"]),
    ]


def test_output_dir_contains_one_report_per_submission(directory, tmp_path):
    shutil.copytree(directory, tmp_path / "class/adaline")
    (tmp_path / "class/borys.zip").touch()
    assert run("verify", "class", "--each", "--output-dir", "pages").code == 1
    pages = {page.name: page.read_text("utf-8") for page in (tmp_path / "pages").iterdir()}
    mentions = {name: ("adaline" in page, "borys" in page) for name, page in pages.items()}
    assert mentions == {"adaline.html": (True, False), "borys.zip.html": (False, True)}
    run("verify", "class", "--output-dir", "pages").assert_usage_error("--each")
    run("verify", "class", "--each", "--output-dir", "class/pages").assert_usage_error(
        "--output-dir"
    )
