"""Deleting a split hides neither the split nor its test score from `verify`."""

import shutil
from pathlib import Path

import pytest

from git_history.repositories import commit_all, get_headline, git, verify_staged
from support.directories import CONTRACT, EVALUATION, hash_file, read_rows, write_rows
from support.running import audit

pytestmark = pytest.mark.usefixtures("repository")


def freeze_split(directory, row_count=60):
    rows = [{"id": f"r{number}", "y": number % 3} for number in range(row_count)]
    table, labels = write_rows(Path("../table.csv"), rows), f"../{Path(directory).name}.csv"
    options = ("--id", "id", "--label", "y", "--no-time", "--test-labels", labels)
    audit("freeze", table, "--out", directory, *options).assert_passed()


def score_split(directory, prediction):
    keys = read_rows(Path(directory, "project-test-keys-v1.csv"))
    rows = [{"id": row["id"], "prediction": prediction} for row in keys]
    path, labels = write_rows(Path("../p.csv"), rows), f"../{Path(directory).name}.csv"
    audit("score", directory, path, "--test-labels", labels).assert_passed()


def score_and_delete(directory):
    freeze_split(directory)
    score_split(directory, 0)
    commit_all()
    contract_sha256 = hash_file(Path(directory, CONTRACT))
    shutil.rmtree(directory)
    commit_all()
    return contract_sha256


@pytest.mark.parametrize("on_branch", [False, True])
def test_second_score_conflicts_until_first_contract_is_retired(on_branch):
    if on_branch:
        git("checkout", "-b", "topic")
    contract_sha256 = score_and_delete("runs/first")
    if on_branch:
        git("checkout", "main")
        git("merge", "--no-ff", "--no-edit", "topic")
    freeze_split("split-two")
    score_split("split-two", 1)
    assert verify_staged().rules == {"artifact-conflict"}
    commit_all()
    finding = audit("verify", "split-two").get_finding("artifact-conflict")
    assert finding["file"] == EVALUATION
    assert contract_sha256 in finding["message"]
    Path("retired-artifacts.txt").write_text(f"{contract_sha256} wrong model\n")
    audit("verify").assert_passed()


def test_new_split_passes_and_headline_names_deleted_scored_split():
    contract_sha256 = score_and_delete("split-one")
    freeze_split("split-two", row_count=90)
    score_split("split-two", 1)
    commit_all()
    assert "split-one" in get_headline(audit("verify", "split-two").assert_passed())
    Path("retired-artifacts.txt").write_text(f"{contract_sha256} more rows\n")
    assert "split-one" not in get_headline(audit("verify", "split-two").assert_passed())


def test_moved_split_is_not_reported_as_deleted_or_rescored():
    freeze_split("split-one")
    score_split("split-one", 0)
    commit_all()
    Path("split-one").rename("split-two")
    commit_all()
    assert "split-one" not in get_headline(audit("verify", "split-two").assert_passed())
