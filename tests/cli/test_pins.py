"""Expected hashes from options, runner environment variables and `register`."""

import os
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

from support.directories import CONTRACT, FOLDS, POLICY, flip_label, hash_file, read_files
from support.running import audit, run, run_subprocess
from support.system import needs_program

WRONG_HASH = "0" * 64


def get_registered_variables(directory):
    lines = shlex.split(run("register", directory).assert_passed().out)
    return dict(line.split("=", 1) for line in lines)


@pytest.fixture
def runner(directory, monkeypatch):
    variables = get_registered_variables(directory)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    return variables


def test_register_prints_hashes_of_unbuilt_default_folds(directory, runner):
    assert not (directory / FOLDS).exists()
    audit("folds").assert_passed()
    assert runner == {
        "BOOK_PROJECT_ARTIFACT_DIR": directory.as_posix(),
        "BOOK_PROJECT_FOLD_POLICY": (directory / POLICY).as_posix(),
        "BOOK_PROJECT_FOLD_ARTIFACT": (directory / FOLDS).as_posix(),
        "BOOK_PROJECT_FOLD_POLICY_SHA256": hash_file(directory / POLICY),
        "BOOK_PROJECT_FOLD_SHA256": hash_file(directory / FOLDS),
        "FOLDSEAL_CONTRACT_SHA256": hash_file(directory / CONTRACT),
    }


def test_register_prints_nothing_to_stdout_on_failure(directory):
    (directory / CONTRACT).unlink()
    result = run("register", directory)
    assert (result.code, result.out) == (1, "")
    assert "file-missing" in result.err


def test_register_quotes_path_for_posix_shell(directory):
    moved = directory.rename(directory.with_name("it's $(here) 数据"))
    assert get_registered_variables(moved)["BOOK_PROJECT_ARTIFACT_DIR"] == moved.as_posix()


@pytest.mark.parametrize("command", ["verify", "folds", "register"])
@pytest.mark.parametrize("option", ["--policy-sha256", "--fold-sha256", "--contract-sha256"])
def test_wrong_pin_fails_without_writing(directory, command, option):
    before = read_files(directory)
    audit(command, directory, option, WRONG_HASH).get_finding("hash-mismatch")
    assert read_files(directory) == before


@pytest.mark.parametrize("value", ["", "abc", "g" * 64, WRONG_HASH + "\n"])
def test_malformed_pin_is_usage_error(directory, value, monkeypatch):
    run("verify", directory, "--fold-sha256", value).assert_usage_error("--fold-sha256")
    monkeypatch.setenv("FOLDSEAL_CONTRACT_SHA256", value)
    run("verify", directory).assert_usage_error("FOLDSEAL_CONTRACT_SHA256")


def test_pinned_file_is_required_unless_rebuilt(directory):
    pin = ["--fold-sha256", get_registered_variables(directory)["BOOK_PROJECT_FOLD_SHA256"].upper()]
    assert audit("verify", directory, *pin).get_finding("file-missing")["file"] == FOLDS
    assert audit("verify", directory, *pin, "--rebuild").assert_passed().evidence["pinned"] == [
        "fold_sha256"
    ]


def test_only_contract_pin_detects_resealed_labels(directory):
    pin = hash_file(directory / CONTRACT)
    result = audit("verify", flip_label(directory)).assert_passed()
    assert result.audits[0]["headline"] == "consistent, not pinned"
    assert audit("verify", directory, "--contract-sha256", pin).rules == {"hash-mismatch"}


@pytest.mark.parametrize("name", ["BOOK_PROJECT_FOLD_POLICY_SHA256", "BOOK_PROJECT_FOLD_SHA256"])
def test_runner_requires_policy_and_fold_hashes(runner, monkeypatch, name):
    monkeypatch.delenv(name)
    run("folds").assert_usage_error(name)


def test_option_conflicting_with_variable_is_usage_error(runner):
    run("folds", "--fold-sha256", WRONG_HASH).assert_usage_error("BOOK_PROJECT_FOLD_SHA256")


@pytest.mark.parametrize("path", ["artifacts/other.json", FOLDS, f"artifacts/{POLICY}", ""])
def test_runner_rejects_nonstandard_paths(runner, monkeypatch, path):
    monkeypatch.setenv("BOOK_PROJECT_FOLD_ARTIFACT", path)
    run("folds").assert_usage_error("BOOK_PROJECT_FOLD_ARTIFACT")


def test_named_plans_are_registered_and_pinned(directory, monkeypatch):
    audit("folds", directory).assert_passed()
    audit("folds", directory, "--policy", "purged-k-fold").assert_passed()
    files = [directory / f"purged-k-fold-{kind}-v2.json" for kind in ("policy", "folds")]
    variables = get_registered_variables(directory)
    assert variables["FOLDSEAL_PLAN_PURGED_K_FOLD_FOLD_SHA256"] == hash_file(files[1])
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    audit("verify").assert_passed()
    for path in files:
        path.unlink()
    assert audit("verify").rules == {"file-missing"}


def test_relative_runner_variables_audit_each_submission(directory):
    variables = get_registered_variables("artifacts")
    for student in ("unchanged", "tampered"):
        shutil.copytree(directory, Path(student, "artifacts"))
    flip_label(Path("tampered", "artifacts"))
    codes = [
        run_subprocess("folds", cwd=student, env=os.environ | variables).code
        for student in ("unchanged", "tampered")
    ]
    assert codes == [0, 1]
    assert [path.parts[0] for path in Path().rglob(FOLDS)] == ["unchanged"]


def test_register_warns_about_absolute_path(directory, snapshot):
    assert run("register", directory).assert_passed().err == snapshot
    assert not run("register", "artifacts").assert_passed().err


SPECIAL_NAME = "it's $(ni x) `a ‘; ni y; ’ 数据\U0001f600"


def test_powershell_output_is_quoted_in_ascii(directory):
    directory.rename("a'$b’")
    first_line, *other_lines = (
        run("register", "a'$b’", "--shell", "powershell").assert_passed().out.splitlines()
    )
    assert first_line == "$env:BOOK_PROJECT_ARTIFACT_DIR = 'a''$b' + [char]0x2019 + ''"
    assert len(other_lines) == 5


@needs_program("pwsh")
def test_powershell_round_trips_special_characters(directory):
    directory.rename(SPECIAL_NAME)
    run(
        "register", SPECIAL_NAME, "--shell", "powershell", "--output", "registered.ps1"
    ).assert_passed()
    script = ". ./registered.ps1; [IO.File]::WriteAllText('seen', $env:BOOK_PROJECT_ARTIFACT_DIR)"
    subprocess.run(["pwsh", "-NoProfile", "-Command", script], check=True, timeout=120)
    assert Path("seen").read_text(encoding="utf-8") == SPECIAL_NAME
    assert sorted(os.listdir()) == sorted([SPECIAL_NAME, "registered.ps1", "seen"])


@pytest.mark.parametrize("uses_variables", [False, True])
def test_real_data_directory_hashes_match_course_script(sse50, monkeypatch, uses_variables):
    policy = "70671fb22bcc5b589ef354ab23b68096d98f1ce585b2b6539b4fcb0a4a05d000"
    folds = "5e36713c6afca60ca1ed7b476704208f41da2d2257650d89077373fde8da8f04"
    if uses_variables:
        for name, value in get_registered_variables("sse50").items():
            monkeypatch.setenv(name, value)
    audit("folds", *([] if uses_variables else [sse50])).assert_passed()
    assert (hash_file(sse50 / POLICY), hash_file(sse50 / FOLDS)) == (policy, folds)
