"""`verify` compares each frozen file with its first committed version."""

import os
import re
import shlex
import shutil
from pathlib import Path

import pytest

from git_history.repositories import (
    FROZEN_DIRECTORY,
    commit_all,
    get_head_commit,
    get_headline,
    git,
    verify_staged,
)
from support.directories import (
    CONTRACT,
    DEVELOPMENT,
    EVALUATION,
    flip_label,
    hash_file,
    make_panel_rows,
    read_rows,
    write_directory,
    write_rows,
)
from support.running import audit
from support.system import needs_special_filenames, needs_symlinks

pytestmark = pytest.mark.usefixtures("repository")


def get_changed_files(*options):
    result = audit("verify", *options)
    assert (result.code, result.rules) == (1, {"frozen-changed"}), result
    return {finding["file"] for finding in result.findings}


def commit_flipped_label(directory=FROZEN_DIRECTORY):
    flip_label(directory)
    commit_all()


def apply_suggested_retirement():
    lines = re.findall(
        r"(?m)^[0-9a-f]{64} .*", audit("verify").get_finding("frozen-changed")["message"]
    )
    Path("retired-artifacts.txt").write_text("\n".join(lines))


def test_change_in_moved_directory_is_detected():
    flip_label(Path(FROZEN_DIRECTORY).rename("moved"))
    assert DEVELOPMENT in get_changed_files()
    commit_all()
    commit_all("--allow-empty")
    assert DEVELOPMENT in get_changed_files()
    apply_suggested_retirement()
    audit("verify").assert_passed()


def test_change_in_old_commit_is_detected():
    commit_flipped_label()
    for _ in range(3):
        commit_all("--allow-empty")
    assert get_changed_files() == get_changed_files("--against", "HEAD~") == {CONTRACT, DEVELOPMENT}
    assert get_changed_files("--staged") == {CONTRACT, DEVELOPMENT}


def test_reverted_change_passes_verify_and_hook():
    first_commit = get_head_commit()
    commit_flipped_label()
    git("revert", "--no-commit", "HEAD")
    verify_staged().assert_passed()
    commit_all()
    assert first_commit[:10] in get_headline(audit("verify").assert_passed())


@pytest.mark.parametrize("moved", [False, True])
def test_suggested_git_commands_restore_files(moved, monkeypatch):
    commit_flipped_label()
    directory = FROZEN_DIRECTORY.rename("moved") if moved else FROZEN_DIRECTORY
    commit_all()
    assert get_changed_files() == {CONTRACT, DEVELOPMENT}
    for finding in audit("verify").findings:
        command, _, target = re.search("`git (.*?)`", finding["message"])[1].partition(" > ")
        with monkeypatch.context() as patch:
            patch.chdir(directory)
            output = git(*shlex.split(command)).stdout
            if target:
                Path(target).write_bytes(output.encode())
    audit("verify").assert_passed()


def test_replaced_split_passes_with_matching_contract_pin():
    commit_flipped_label()
    pin = ("--contract-sha256", hash_file(FROZEN_DIRECTORY / CONTRACT))
    audit("verify", *pin).assert_passed()
    audit("verify", *pin, "--against", "HEAD~").assert_passed()
    assert "frozen-changed" in audit("verify", "--contract-sha256", "0" * 64).rules


def test_suggested_lines_retire_only_earlier_contracts():
    for seed in (1, 2):
        write_directory(FROZEN_DIRECTORY, make_panel_rows(seed=seed))
        commit_all()
    apply_suggested_retirement()
    audit("verify").assert_passed()
    verify_staged().assert_passed()
    commit_all()
    commit_flipped_label()
    assert CONTRACT in get_changed_files()


def test_deleted_directory_is_ignored_until_path_is_reused():
    write_directory(Path("other"), make_panel_rows(seed=1))
    shutil.rmtree(FROZEN_DIRECTORY)
    commit_all()
    audit("verify").assert_passed()
    assert get_changed_files("--against", "HEAD~") == {None}
    write_directory(FROZEN_DIRECTORY, make_panel_rows(seed=2))
    commit_all()
    assert CONTRACT in get_changed_files(FROZEN_DIRECTORY)


def test_folds_command_compares_only_with_head_and_reports_limitation(snapshot):
    commit_flipped_label()
    assert (
        get_headline(audit("folds", FROZEN_DIRECTORY).assert_passed()).replace(
            get_head_commit()[:10], "<commit>"
        )
        == snapshot
    )
    flip_label(FROZEN_DIRECTORY)
    audit("folds", FROZEN_DIRECTORY).get_finding("frozen-changed")


def test_shallow_clone_is_compared_within_its_depth(monkeypatch, snapshot):
    commit_flipped_label()
    commit_all("--allow-empty")
    oldest = git("rev-parse", "HEAD~").stdout[:10]
    for depth in (2, 3):
        git("clone", "--depth", depth, "--no-local", ".", f"../depth-{depth}")
    headline = get_headline(audit("verify", "../depth-2").assert_passed())
    assert oldest in headline
    assert re.sub(r"\b[0-9a-f]{10}\b", "<commit>", headline) == snapshot
    assert CONTRACT in get_changed_files("../depth-3")


@needs_symlinks
@pytest.mark.parametrize("link_path", [FROZEN_DIRECTORY, FROZEN_DIRECTORY.parent])
@pytest.mark.parametrize("is_committed", [False, True])
def test_symlink_to_different_split_is_detected(link_path, is_committed, tmp_path):
    write_directory(tmp_path / "elsewhere" / FROZEN_DIRECTORY, make_panel_rows(seed=1))
    shutil.rmtree(link_path)
    link_path.symlink_to(tmp_path / "elsewhere" / link_path)
    if is_committed:
        commit_all()
    assert CONTRACT in get_changed_files(FROZEN_DIRECTORY)
    assert CONTRACT in get_changed_files(FROZEN_DIRECTORY, "--against", "HEAD")


def create_repository(root, directory, seed):
    write_directory(directory, make_panel_rows(seed=seed))
    git("init", "-b", "trunk", root)
    git("-C", root, "add", "-A")
    git("-C", root, "commit", "-m", "Start")


@pytest.mark.parametrize("root", [FROZEN_DIRECTORY, FROZEN_DIRECTORY.parent])
def test_replacement_by_nested_repository_is_detected(root):
    create_repository(root, FROZEN_DIRECTORY, seed=1)
    assert CONTRACT in get_changed_files(FROZEN_DIRECTORY)
    assert CONTRACT in get_changed_files("--against", "main")


@pytest.fixture
def submodule():
    create_repository("../library", Path("../library/split"), seed=1)
    git("-c", "protocol.file.allow=always", "submodule", "add", Path("../library").resolve(), "sub")
    commit_all()
    git("checkout", "-b", "topic")
    audit("verify", "--against", "main").assert_passed()


@pytest.mark.parametrize("flags", [(), ("--amend",)])
def test_change_in_submodule_is_detected(submodule, flags):
    flip_label(Path("sub/split"))
    git("-C", "sub", "commit", "-am", "Change", *flags)
    assert verify_staged().rules == {"frozen-changed"}
    commit_all()
    assert get_changed_files() == get_changed_files("--against", "main") == {CONTRACT, DEVELOPMENT}


def test_deletion_in_submodule_is_detected(submodule):
    git("-C", "sub", "rm", "-r", "split")
    git("-C", "sub", "commit", "-m", "Drop")
    assert verify_staged().rules == {"frozen-changed"}
    commit_all()
    assert get_changed_files("--against", "main") == {None}


@pytest.mark.parametrize("path_argument", ["CAF\u00c9", "Cafe\u0301"])
def test_path_differing_in_case_or_normalization_shares_history(path_argument, monkeypatch):
    tracked_path = FROZEN_DIRECTORY.rename("Caf\u00e9")
    commit_all()
    flip_label(tracked_path)
    if not os.path.exists(path_argument):
        # Emulate a file system that ignores case and Unicode normalization, as on macOS.
        shutil.copytree(tracked_path, path_argument)
        monkeypatch.setattr(os.path, "samefile", lambda *_: True)
    assert CONTRACT in get_changed_files(path_argument)


@pytest.fixture
def scorer():
    """Return a function that scores a constant `prediction` on the test split of `directory`."""
    rows = [{"id": f"r{number}", "y": number % 3} for number in range(60)]
    options = ("--id", "id", "--label", "y", "--no-time", "--test-labels", "../labels.csv")
    audit(
        "freeze", write_rows(Path("../table.csv"), rows), "--out", "split", *options
    ).assert_passed()
    commit_all()

    def score_directory(directory, prediction):
        keys = read_rows(Path(directory, "project-test-keys-v1.csv"))
        rows = [{"id": row["id"], "prediction": prediction} for row in keys]
        path = write_rows(Path("../predictions.csv"), rows)
        audit("score", directory, path, "--test-labels", "../labels.csv").assert_passed()

    return score_directory


def test_evaluation_recreated_on_branch_is_detected(scorer):
    git("checkout", "-b", "topic")
    scorer("split", 0)
    commit_all()
    Path("split", EVALUATION).unlink()
    commit_all()
    scorer("split", 1)
    commit_all()
    assert get_changed_files() == {EVALUATION}
    assert get_changed_files("split", "--contract-sha256", hash_file(Path("split", CONTRACT))) == {
        EVALUATION
    }
    # A pull request is checked out as a merge, whose first parent is the base.
    git("checkout", "--detach", "main")
    git("merge", "--no-ff", "--no-edit", "topic")
    assert get_changed_files("--against", "main") == {EVALUATION}


def test_evaluation_deleted_during_move_is_detected(scorer):
    scorer("split", 0)
    commit_all()
    (Path("split").rename("moved") / EVALUATION).unlink()
    assert get_changed_files("moved") == {EVALUATION}
    commit_all()
    assert get_changed_files("moved") == {EVALUATION}


def test_copied_directories_with_different_records_conflict(scorer):
    for name, prediction in {"a": 0, "b": 0, "c": 1}.items():
        scorer(shutil.copytree("split", f"../{name}"), prediction)
    for name in "ab":
        shutil.copytree(f"../{name}", f"class/{name}")
    audit("verify").assert_passed()
    commit_all()
    shutil.copytree("../c", "class/c")
    assert "class/c" in audit("verify", "class/a").get_finding("artifact-conflict")["message"]
    assert verify_staged().rules == {"artifact-conflict"}
    audit("verify", "--each", "class").assert_passed()


def test_changes_merged_from_main_are_not_attributed_to_branch():
    git("branch", "topic")
    write_directory(Path("brief"), make_panel_rows(seed=1))
    for change in (lambda: None, lambda: shutil.rmtree("brief")):
        change()
        commit_all()
        git("checkout", "topic")
        git("merge", "--no-ff", "--no-edit", "main")
        git("checkout", "main")
    git("checkout", "topic")
    audit("verify", "--against", "main").assert_passed()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_retired_list_accepts_windows_encodings(encoding):
    line = f"{hash_file(FROZEN_DIRECTORY / CONTRACT).upper()} no longer used\r\n"
    Path("retired-artifacts.txt").write_bytes(line.encode(encoding))
    shutil.rmtree(FROZEN_DIRECTORY)
    assert get_headline(audit("verify").assert_passed()).endswith("no longer used")


SPECIAL_NAMES = [
    pytest.param(name, marks=needs_special_filenames) for name in (":(top)*", "two\nlines")
]


@pytest.mark.parametrize("name", [".", "-a [b]", *SPECIAL_NAMES])
def test_sha256_repository_supports_special_directory_names(name, monkeypatch):
    git("init", "--object-format=sha256", "../other")
    monkeypatch.chdir("../other")
    commit_all("--allow-empty")
    write_directory(Path(name), make_panel_rows())
    audit("verify").assert_passed()
    verify_staged().assert_passed()
    commit_all()
    commit_flipped_label(Path(name))
    assert get_changed_files() == get_changed_files("--staged") == {CONTRACT, DEVELOPMENT}


@needs_symlinks
def test_change_behind_internal_symlink_is_detected():
    (FROZEN_DIRECTORY / CONTRACT).symlink_to(
        (FROZEN_DIRECTORY / CONTRACT).rename(FROZEN_DIRECTORY / "real.json").name
    )
    verify_staged().assert_passed()
    commit_all()
    audit("verify").assert_passed()
    (FROZEN_DIRECTORY / "real.json").write_bytes((FROZEN_DIRECTORY / CONTRACT).read_bytes() + b" ")
    assert verify_staged().rules == {"frozen-changed"}
    commit_all()
    assert get_changed_files() == {CONTRACT}


def test_only_modified_directory_fails_after_bulk_move():
    for number in range(14):
        shutil.copytree(FROZEN_DIRECTORY, f"class/{number}/work")
    commit_all()
    commit_flipped_label(Path("class/7/work"))
    Path("class").rename("archive")
    commit_all()
    failed = [result["path"] for result in audit("verify", "archive").audits if not result["ok"]]
    assert list(map(Path, failed)) == [Path("archive/7/work")]
