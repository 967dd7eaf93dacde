"""`verify` recomputes each stored plan and reports where it differs."""

import json

import pytest

from support import oracle
from support.directories import FOLDS, MANIFEST, POLICY, edit_bytes, read_rows
from support.running import audit


@pytest.fixture
def built_directory(directory):
    audit("folds", directory).assert_passed()
    return directory


def verify_edited_folds(directory, change):
    plan = json.loads((directory / FOLDS).read_bytes())
    change(plan["folds"])
    (directory / FOLDS).write_bytes(oracle.encode_canonical_json(plan))
    return audit("verify", directory).get_finding("folds-mismatch")


def test_folds_mismatch_rule_is_skipped_for_unbuilt_folds(directory):
    result = audit("verify", directory).assert_passed()
    assert result.evidence["state"] == "not built yet"
    assert result.get_status("folds-mismatch") == "skipped"


def test_unmodified_stored_folds_pass_folds_mismatch_rule(built_directory):
    assert audit("verify", built_directory).assert_passed().get_status("folds-mismatch") == "passed"


def test_score_key_added_to_fit_keys_is_reported_as_leak(built_directory, snapshot):
    finding = verify_edited_folds(
        built_directory, lambda folds: folds[2]["fit_keys"].append(folds[2]["score_keys"][0])
    )
    assert (finding["fold"], finding["count"]) == ("fold-03", 1)
    assert finding["message"] == snapshot


def test_test_key_added_to_fit_keys_is_reported_as_outside_train(built_directory, snapshot):
    last_row = read_rows(built_directory / MANIFEST)[-1]
    key = [last_row["order_book_id"], last_row["prediction_date"]]
    finding = verify_edited_folds(built_directory, lambda folds: folds[0]["fit_keys"].append(key))
    assert (finding["fold"], finding["count"]) == ("fold-01", 1)
    assert finding["message"] == snapshot


def test_key_removed_from_fold_is_reported_as_mismatch_not_leak(built_directory, snapshot):
    finding = verify_edited_folds(built_directory, lambda folds: folds[4]["fit_keys"].pop(0))
    (example,) = finding["examples"]
    assert "(A, 2020-01-01)" in example
    assert (example, finding["message"]) == snapshot


def test_removed_fold_is_reported(built_directory, snapshot):
    assert verify_edited_folds(built_directory, list.pop)["message"] == snapshot


def test_reordered_keys_are_reported(built_directory, snapshot):
    finding = verify_edited_folds(built_directory, lambda folds: folds[0]["fit_keys"].reverse())
    assert finding["message"] == snapshot


@pytest.mark.parametrize("name", [POLICY, FOLDS])
@pytest.mark.parametrize(
    "change", [lambda text: text[:-1] + b"\r\n", lambda text: b""], ids=["crlf", "empty"]
)
def test_changed_file_bytes_are_reported_with_cause(built_directory, name, change, snapshot):
    edit_bytes(built_directory / name, change)
    finding = audit("verify", built_directory).get_finding("folds-mismatch")
    assert finding["file"] == name
    assert finding["message"] == snapshot


def test_edited_policy_mismatches_stored_folds(built_directory):
    edit_bytes(built_directory / POLICY, lambda text: text.replace(b'count":6', b'count":5'))
    assert audit("verify", built_directory).get_finding("folds-mismatch")["file"] == FOLDS


def test_edited_digest_in_named_plan_is_reported_with_location(built_directory):
    digest = audit("folds", built_directory, "--policy", "purged-k-fold").evidence["fold_hashes"][1]
    plan = built_directory / "purged-k-fold-folds-v2.json"
    edit_bytes(plan, lambda text: text.replace(digest.encode(), b"0" * 64))
    finding = audit("verify", built_directory).get_finding("folds-mismatch")
    assert (finding["file"], finding["fold"]) == (plan.name, "fold-02")


def test_named_plan_requires_policy_file(built_directory):
    audit("folds", built_directory, "--policy", "purged-k-fold").assert_passed()
    (built_directory / "purged-k-fold-policy-v2.json").unlink()
    assert audit("verify", built_directory).rules == {"file-missing"}
