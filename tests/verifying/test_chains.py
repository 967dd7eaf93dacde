"""`verify` follows a chain, and `score` uses each of its test times once."""

import shutil
from contextlib import nullcontext
from pathlib import Path

import pytest

import foldseal
from foldseal.verifying import tables
from support.chains import (
    DAYS,
    build_chain,
    freeze_panel,
    get_labels_path,
    list_rules,
    make_panel,
    read_tree,
    retire_contract,
    score_test,
)
from support.directories import DEVELOPMENT, EVALUATION
from support.running import ROOT, audit, run
from support.system import needs_symlinks


def list_generation_paths(directory):
    (result,) = foldseal.verify(directory).audits
    assert (result.ok, result.limitations) == (True, [])
    return [generation["path"] for generation in result.evidence["generations"]]


def test_verify_lists_each_generations_test_period_and_score():
    build_chain(True, False, True, False)
    record_score = audit("verify", "splits/0").evidence["metrics"]["mean_squared_error"]
    generations = audit("verify", "splits/3").assert_passed().evidence["generations"]
    assert [(item["first_test_time"], item["last_test_time"]) for item in generations] == [
        (DAYS[46], DAYS[57]),
        (DAYS[58], DAYS[67]),
        (DAYS[58], DAYS[77]),
        (DAYS[78], DAYS[87]),
    ]
    assert [item["test_scored"] for item in generations] == [True, False, True, False]
    assert generations[0]["scores"] == {"model-1": record_score}


@pytest.mark.parametrize("root", ["splits", "splits/5"])
def test_each_generation_is_read_once_and_listed_once(root, monkeypatch):
    build_chain(True, True, False, True, True, False)
    read_paths, read_tables = [], tables.read_tables

    def record_read(collector, directory, contract):
        read_paths.append(directory.path.as_posix())
        return read_tables(collector, directory, contract)

    monkeypatch.setattr(tables, "read_tables", record_read)
    report = foldseal.verify(root)
    assert report.ok
    assert sorted(read_paths) == [f"splits/{index}" for index in range(6)]
    assert [item.path for item in report.audits if "generations" in item.evidence] == ["splits/5"]
    output = run("verify", root).out
    assert all(DAYS[index] in output for index in (46, 58, 68, 88, 98))


def test_restatement_in_an_ancestor_is_named_in_every_later_verdict():
    build_chain(True)
    table = make_panel(80)
    table.loc[:1, "y"] = 9.0
    freeze_panel(table[:210], "splits/1", "splits/0", accept_restated=True)
    freeze_panel(table, "splits/2", "splits/1")
    assert foldseal.verify("splits/2").audits[0].limitations == ["2 rows restated in 'splits/1'"]


def test_edited_ancestor_fails_the_verification_of_its_descendant():
    build_chain(True, True, False)
    with Path("splits/0", DEVELOPMENT).open("a") as stream:
        stream.write("\n")
    report = foldseal.verify("splits/2")
    assert [(item.path, item.failed_rules) for item in report.audits] == [
        ("splits/2", []),
        ("splits/0", ["hash-mismatch"]),
    ]
    assert "splits/0" in report.audits[0].headline


def test_contract_pin_applies_to_the_requested_generation_only():
    build_chain(True, False)
    pin = audit("verify", "splits/1").evidence["contract_sha256"]
    assert foldseal.verify("splits/1", contract_sha256=pin).ok


def test_parent_is_found_after_moving_the_chain_or_renaming_the_parent(monkeypatch):
    build_chain(True, False)
    Path("splits").rename("moved")
    assert list_generation_paths("moved/1") == ["moved/0", "moved/1"]
    Path("moved/0").rename("moved/january")
    assert list_generation_paths("moved/1") == ["moved/january", "moved/1"]
    monkeypatch.chdir("moved/1")
    assert list_generation_paths(".") == ["../january", "."]


def test_parent_is_found_at_its_stored_path_or_anywhere_in_the_search():
    freeze_panel(60, "2021/12")
    freeze_panel(70, "2022/01", "2021/12")
    assert list_generation_paths("2022/01") == ["2021/12", "2022/01"]
    Path("2021").rename("archive")
    assert not any(item.limitations for item in foldseal.verify(".").audits)


@needs_symlinks
def test_parent_is_found_through_a_symlink_to_the_child():
    build_chain(True, False)
    Path("latest").symlink_to("splits/1")
    assert list_generation_paths("latest") == ["splits/0", "latest"]
    assert foldseal.verify(".").ok


@pytest.mark.parametrize(("is_replaced", "cause"), [(False, "missing"), (True, "another contract")])
def test_missing_or_different_parent_is_named_in_every_later_verdict(is_replaced, cause):
    build_chain(True, True, False)
    shutil.rmtree("splits/0")
    if is_replaced:
        freeze_panel(50, "splits/0", test_size=0.1, test_labels=None)
    for directory in ("splits/1", "splits/2"):
        headline = foldseal.verify(directory).audits[0].headline
        assert "splits/0" in headline
        assert cause in headline


def test_parent_outside_a_submission_is_not_read():
    build_chain(True, False)
    results = foldseal.verify("splits", each=True).audits
    assert ["missing" in item.headline for item in results] == [False, True]


def test_submission_may_hold_a_chain():
    build_chain(True, False, True, False)
    shutil.copytree("splits", "class/student")
    assert foldseal.verify("class", each=True).ok


def test_parents_record_cannot_be_deleted_or_replaced_after_its_labels_were_released():
    build_chain(True, False)
    Path("splits/0", EVALUATION).unlink()
    assert "hash-mismatch" in list_rules(foldseal.verify("splits/1"))
    assert list_rules(score_test("splits/0", 0.1)) == ["test-reused"]
    assert list_rules(score_test("splits/1")) == ["hash-mismatch"]
    shutil.copytree("splits/0", "elsewhere/0")
    assert score_test("elsewhere/0", 0.1, labels_of="splits/0").ok
    shutil.copy(Path("elsewhere/0", EVALUATION), "splits/0")
    assert list_rules(foldseal.verify("splits/1")) == ["hash-mismatch"]


@pytest.mark.parametrize(("first", "second"), [(0, 2), (2, 0), (1, 2), (2, 1)])
def test_only_one_generation_of_an_unscored_run_can_be_scored(first, second):
    build_chain(False, False, False)
    assert score_test(f"splits/{first}").ok
    before = read_tree()
    report = score_test(f"splits/{second}")
    assert list_rules(report) == ["test-reused"]
    assert "metrics" not in report.audits[0].evidence
    assert read_tree() == before
    assert score_test(f"splits/{first}").ok


def test_child_of_a_parent_that_was_scored_later_is_named_and_not_extended():
    build_chain(False, False)
    assert "splits/1" in str(score_test("splits/0"))
    assert "cannot be scored" in foldseal.verify("splits/1").audits[0].headline
    with pytest.raises(foldseal.AuditError) as raised:
        freeze_panel(80, "splits/2", "splits/1")
    assert list_rules(raised.value.report) == ["test-reused"]


@pytest.mark.parametrize("is_sibling", [False, True])
def test_extension_is_refused_before_it_exposes_an_unscored_test(is_sibling):
    build_chain(is_sibling, False)
    parent = "splits/other" if is_sibling else "splits/0"
    if is_sibling:
        freeze_panel(70, parent, "splits/0")
    assert score_test(parent).ok
    before = read_tree()
    with pytest.raises(foldseal.AuditError) as raised:
        freeze_panel(90, "splits/next", parent)
    (finding,) = raised.value.report.findings
    assert (finding.rule, "'splits/1'" in finding.message) == ("test-reused", True)
    assert read_tree() == before
    assert not get_labels_path("splits/next").exists()
    retire_contract("splits/1", "splits/retired-artifacts.txt")
    freeze_panel(90, "splits/next", parent)
    assert score_test("splits/next").ok
    assert foldseal.verify("splits").ok


@pytest.mark.parametrize("seed", [0, 1])
def test_extension_is_refused_if_it_exposes_another_chain_of_the_same_data(seed):
    build_chain(True)
    freeze_panel(make_panel(62, seed), "splits/other")
    with nullcontext() if seed else pytest.raises(foldseal.AuditError, match="splits/other"):
        freeze_panel(70, "splits/1", "splits/0")
    assert Path("splits/1").exists() == bool(seed)
    assert foldseal.verify("splits").ok


def test_branches_after_a_retired_score_cannot_both_score_the_same_times():
    build_chain(True, True, True)
    retire_contract("splits/1", "splits/retired-artifacts.txt")
    freeze_panel(65, "splits/branch", "splits/0")
    assert list_rules(score_test("splits/branch")) == []
    freeze_panel(80, "splits/next", "splits/branch")
    assert list_rules(score_test("splits/next")) == ["test-reused"]


def test_second_extension_of_a_scored_chain_names_the_new_directory_and_the_right_parent():
    build_chain(True, True)
    with pytest.raises(foldseal.AuditError) as raised:
        freeze_panel(80, "splits/2", "splits/0")
    (result,) = raised.value.report.audits
    assert (result.path, result.failed_rules) == ("splits/2", ["test-reused"])
    assert "splits/1" in str(raised.value.report)


@pytest.mark.parametrize("original", ["splits/0", "splits/1"])
def test_copy_of_a_generation_cannot_be_scored_again(original):
    build_chain(original != "splits/0", False)
    shutil.copytree(original, "splits/copy")
    assert score_test(original).ok
    assert list_rules(score_test("splits/copy", 0.1, labels_of=original)) == ["test-reused"]
    assert score_test(original).ok


@pytest.mark.parametrize(
    ("scored_flags", "first", "second"),
    [((False, True, False), None, 0), ((False,) * 3, 2, 0), ((False,) * 3, 0, 2)],
)
def test_deleting_a_middle_generation_does_not_allow_a_second_score(scored_flags, first, second):
    build_chain(*scored_flags)
    shutil.rmtree("splits/1")
    assert first is None or score_test(f"splits/{first}").ok
    assert list_rules(score_test(f"splits/{second}")) == ["test-reused"]


def test_later_test_can_be_scored_after_deleting_a_middle_generation():
    build_chain(True, True, False)
    shutil.rmtree("splits/1")
    assert score_test("splits/2").ok


def test_only_one_child_of_a_parent_can_be_scored_unless_the_first_is_retired():
    build_chain(True, False)
    freeze_panel(75, "splits/other", "splits/0")
    assert foldseal.verify("splits").ok
    assert score_test("splits/1").ok
    assert list_rules(score_test("splits/other")) == ["test-reused"]
    with pytest.raises(foldseal.AuditError):
        freeze_panel(80, "splits/third", "splits/0")
    retire_contract("splits/1", "splits/retired-artifacts.txt")
    for report in (score_test("splits/other"), foldseal.verify("splits")):
        assert report.ok
        assert "retired 'splits/1'" in report.audits[-1].headline


def test_verify_finds_a_second_score_that_score_could_not_see():
    build_chain(False)
    freeze_panel(70, "elsewhere/1", "splits/0")
    assert score_test("elsewhere/1").ok
    assert score_test("splits/0").ok
    assert list_rules(foldseal.verify("elsewhere/1")) == ["test-reused"]


def test_stored_chain_verifies_and_is_reproduced():
    shutil.copytree(ROOT / "fixtures/foldseal-4", "sample")
    result = audit("verify", "sample/chain/04").assert_passed()
    scored_flags = [item["test_scored"] for item in result.evidence["generations"]]
    assert scored_flags == [True, False, True, False]
    assert result.evidence["parent"]["restated"] == {"train": 2}
    options = ["--extends", "sample/chain/03", "--test-labels", "sample/04-test-labels.csv"]
    repeated = audit(
        "freeze", "sample/04.csv", "--out", "sample/chain/04", "--accept-restated", *options
    )
    assert repeated.assert_passed().evidence["written"] == []
