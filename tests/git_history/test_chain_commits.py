"""The hook accepts a chain whose scored labels have moved into development, and no other labels."""

import shutil
from pathlib import Path

import pytest

import foldseal
from git_history.repositories import assert_passes, commit_all, git, verify_staged
from support.chains import (
    build_chain,
    freeze_panel,
    get_labels_path,
    list_rules,
    make_panel,
    read_development,
    retire_contract,
    score_test,
)
from support.directories import EVALUATION
from support.running import audit


@pytest.fixture(autouse=True)
def new_repository(isolated, monkeypatch):
    git("init", "-b", "main", "repository")
    monkeypatch.chdir("repository")


def test_each_step_of_a_chain_passes_the_hook_and_a_clone_verifies():
    for index, is_scored in enumerate([True, False, True, True]):
        freeze_panel(60 + 10 * index, f"splits/{index}", f"splits/{index - 1}" if index else None)
        result = verify_staged().assert_passed()
        assert [item["path"] for item in result.audits] == [f"splits/{index}"]
        assert "parent" not in result.audits[0]["headline"]
        assert_passes(commit_all())
        if is_scored:
            assert score_test(f"splits/{index}").ok
            verify_staged().assert_passed()
            assert_passes(commit_all())
    verify_staged().assert_passed()
    git("clone", ".", "../clone")
    result = foldseal.verify("../clone/splits/3").audits[0]
    assert (result.ok, result.limitations, len(result.evidence["generations"])) == (True, [], 4)


def test_only_labels_that_the_chain_has_released_may_be_committed():
    build_chain(True, True, False)
    assert_passes(commit_all())
    read_development("splits/2").to_csv("training.csv", index=False)
    verify_staged().assert_passed()
    make_panel(80).to_csv("source.csv", index=False)
    assert verify_staged().rules == {"label-exposed"}
    Path("source.csv").unlink()
    shutil.copy(get_labels_path("splits/0"), "labels.csv")
    assert verify_staged().rules == {"label-exposed"}


def test_child_is_rejected_without_its_parents_record():
    build_chain(True, False)
    git("add", "-A")
    git("rm", "--cached", f"splits/0/{EVALUATION}")
    assert "hash-mismatch" in audit("verify", "--staged").rules


def test_parent_that_is_not_staged_is_named_in_the_verdict():
    build_chain(True, False)
    git("add", "splits/1")
    assert "'splits/0' is missing" in audit("verify", "--staged").audits[0]["headline"]


@pytest.mark.parametrize("day_counts", [(60, 62), (62, 60)])
def test_hook_rejects_a_second_score_of_the_same_rows_unless_one_is_retired(day_counts):
    freeze_panel(day_counts[0], "a")
    freeze_panel(day_counts[1], "b")
    score_test("a")
    assert_passes(commit_all())
    score_test("b")
    assert verify_staged().rules == {"test-reused"}
    retire_contract("a")
    verify_staged().assert_passed()
    assert foldseal.verify("a", "b").ok


def test_score_finds_a_scored_child_anywhere_in_the_repository():
    build_chain(False)
    freeze_panel(70, "elsewhere/1", "splits/0")
    assert score_test("elsewhere/1").ok
    assert list_rules(score_test("splits/0")) == ["test-reused"]


def test_retiring_an_abandoned_child_lets_its_labels_into_development():
    build_chain(False, False)
    assert score_test("splits/0").ok
    assert_passes(commit_all())
    retire_contract("splits/1")
    freeze_panel(80, "splits/2", "splits/0")
    verify_staged().assert_passed()
    Path("retired-artifacts.txt").unlink()
    assert verify_staged().rules == {"test-reused"}


def test_score_finds_a_scored_parent_that_has_moved_in_the_repository():
    build_chain(True, False, False)
    assert score_test("splits/1").ok
    Path("archive").mkdir()
    Path("splits/1").rename("archive/1")
    report = score_test("splits/2")
    assert list_rules(report) == ["test-reused"]
    assert not any("missing" in text for text in report.audits[0].limitations)


def test_moving_a_chain_with_a_restatement_skips_no_check():
    build_chain(True)
    table = make_panel(70)
    table.loc[0, "y"] = 9.0
    freeze_panel(table, "splits/1", "splits/0", accept_restated=True)
    assert_passes(commit_all())
    git("mv", "splits", "old")
    result = verify_staged().assert_passed()
    assert not any("not checked" in item["headline"] for item in result.audits)
