"""A rule has the status `passed` only if it ran on every subject."""

import pytest

from foldseal.results.catalog import Rule
from foldseal.results.result import Audit, Finding, FindingError, Note
from foldseal.rules.runner import OpenFileStage, ReadTableStage, ResultCollector, skip_rules
from support.directories import MANIFEST, edit_bytes, hash_file
from support.running import audit, run


def get_statuses(*parts):
    return {check.rule: check.status for check in Audit.from_results("t", *parts).checks}


def test_rule_skipped_once_has_status_skipped():
    passed, skipped = ResultCollector(), ResultCollector()
    passed.run_rules(OpenFileStage())
    skipped.run_rules(*skip_rules("SKIP_REASON", OpenFileStage))
    parts = passed.to_results(), skipped.to_results()
    assert get_statuses(*parts) == get_statuses(*parts[::-1]) == {"file-missing": "skipped"}
    headline = Audit.from_results("t", *parts).headline
    assert "file-missing" in headline
    assert "SKIP_REASON" in headline


def test_subject_without_rule_raises_type_error():
    with pytest.raises(TypeError, match="object"):
        ResultCollector().run_rules(object())


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        (Rule.FILE_MISSING, {"file-missing": "failed", "file-unreadable": "skipped"}),
        (Rule.FILE_UNREADABLE, {"file-missing": "passed", "file-unreadable": "failed"}),
    ],
)
def test_finding_error_skips_later_stages(rule, expected):
    def raise_finding():
        raise FindingError(Finding(rule, "No."))

    collector = ResultCollector()
    value = collector.run_stage(raise_finding, OpenFileStage, ReadTableStage)
    assert (value, get_statuses(collector.to_results())) == (None, expected)


def test_child_results_reach_every_ancestor_in_creation_order():
    first, second = (Finding(Rule.FILE_MISSING, problem) for problem in ("First.", "Second."))
    collector = ResultCollector()
    early, late, sibling = (collector.create_child() for _ in range(3))
    assert not late.create_child().run_rules(OpenFileStage((second,)))
    assert (collector.ok, early.ok, late.ok) == (False, True, False)
    early.run_rules(OpenFileStage((first,)))
    assert sibling.run_rules(OpenFileStage())
    assert collector.to_results().findings == (first, second)


def test_finding_error_replaces_results_of_nested_stage():
    finding = Finding(Rule.FILE_MISSING, "No.")

    def fail(trial):
        trial.add_results(Note("Partial."))
        raise FindingError(finding)

    collector = ResultCollector()
    collector.run_nested_stage(fail, OpenFileStage)
    verdict = collector.to_results()
    assert (collector.ok, verdict.findings, verdict.annotations) == (False, (finding,), ())


def test_failure_report_shows_hashes_only_if_verbose(directory):
    edit_bytes(directory / MANIFEST, lambda text: text.replace(b"\n", b"\r\n"))
    short, verbose = run("verify", directory).out, run("verify", directory, "--verbose").out
    assert len(short.splitlines()) < 15
    message = audit("verify", directory).get_finding("hash-mismatch")["message"]
    assert " ".join(message.split()[:8]) in " ".join(short.split())
    assert hash_file(directory / MANIFEST) not in short
    assert verbose.count(hash_file(directory / MANIFEST)) == 2


def test_github_annotation_includes_file_and_rule(directory):
    edit_bytes(directory / MANIFEST, lambda text: text + b"\n")
    error, skipped = run("verify", directory, "--format", "github").out.splitlines()
    assert f"{MANIFEST}: hash-mismatch: " in error.rpartition("::")[2]
    assert "folds-mismatch" in skipped
    assert not skipped.startswith("::error")
