"""A contract determines its default plan, and a pinned verdict lists the unpinned parts."""

import json
import re
import shutil
from pathlib import Path

import pytest

import foldseal
from support import oracle
from support.directories import CONTRACT, FOLDS, POLICY, edit_bytes, hash_file, read_files
from support.running import ROOT, audit
from support.tables import (
    TIME_SERIES_ROLES,
    make_grouped_frame,
    make_policy,
    make_time_series_frame,
)

DEFAULT_POLICY, DEFAULT_FOLDS = "default-policy-v2.json", "default-folds-v2.json"


@pytest.fixture
def frozen_directory():
    assert foldseal.freeze(make_time_series_frame(), "d", **TIME_SERIES_ROLES)
    return Path("d")


def get_headline(directory, *pins):
    return audit("verify", directory, *pins).assert_passed().audits[0]["headline"]


def assert_fully_pinned(directory, *pins):
    """Assert that the headline lists the pins and no unpinned part."""
    assert re.fullmatch(
        r"pinned by \w+((, | and |, and )\w+_sha256)*", get_headline(directory, *pins)
    )


def get_contract_pin(directory):
    return "--contract-sha256", hash_file(directory / CONTRACT)


@pytest.mark.parametrize("command", ["folds", "verify", "register"])
def test_default_policy_edited_before_first_folds_is_rejected(frozen_directory, command, snapshot):
    default_policy = json.loads((frozen_directory / CONTRACT).read_bytes())["default_policy"]
    (frozen_directory / DEFAULT_POLICY).write_bytes(
        oracle.encode_canonical_json(default_policy | {"blocks": 3})
    )
    before = read_files(frozen_directory)
    finding = audit(command, frozen_directory, *get_contract_pin(frozen_directory)).get_finding(
        "policy-invalid"
    )
    assert finding["file"] == DEFAULT_POLICY
    assert "'blocks'" in finding["message"]
    assert finding["message"] == snapshot
    assert read_files(frozen_directory) == before
    (frozen_directory / DEFAULT_POLICY).unlink()
    audit("folds", frozen_directory).assert_passed()


def test_policy_named_default_must_equal_contract_default(frozen_directory):
    other = make_policy("purged-k-fold", name="default")
    (finding,) = foldseal.folds(frozen_directory, policy=other).findings
    assert "default_policy" in finding.message
    assert foldseal.folds(
        frozen_directory, policy=make_policy("expanding-date-blocks", name="default", gap=0)
    )
    assert foldseal.folds(frozen_directory, policy=other | {"name": "mine"})


def test_legacy_contract_pin_does_not_cover_default_plan():
    directory = shutil.copytree(ROOT / "fixtures" / "format-2" / "classes", Path("old"))
    for name in (DEFAULT_POLICY, DEFAULT_FOLDS):
        (directory / name).unlink()
    assert foldseal.folds(directory, policy=make_policy("k-fold", name="default", folds=3))
    assert "'default'" in get_headline(directory, *get_contract_pin(directory))


def test_contract_pin_covers_only_default_plan(frozen_directory):
    audit("folds", frozen_directory).assert_passed()
    assert_fully_pinned(frozen_directory, *get_contract_pin(frozen_directory))
    audit("folds", frozen_directory, "--policy", "purged-k-fold").assert_passed()
    assert "'purged-k-fold'" in get_headline(frozen_directory, *get_contract_pin(frozen_directory))


def test_format_2_fold_pin_covers_labels_and_policy_pin_does_not(frozen_directory, snapshot):
    audit("folds", frozen_directory).assert_passed()
    assert_fully_pinned(
        frozen_directory, "--fold-sha256", hash_file(frozen_directory / DEFAULT_FOLDS)
    )
    assert (
        get_headline(
            frozen_directory, "--policy-sha256", hash_file(frozen_directory / DEFAULT_POLICY)
        )
        == snapshot
    )


def test_course_policy_and_fold_pins_do_not_cover_labels(directory, snapshot):
    audit("folds", directory).assert_passed()
    pins = (
        "--policy-sha256",
        hash_file(directory / POLICY),
        "--fold-sha256",
        hash_file(directory / FOLDS),
    )
    assert get_headline(directory, *pins) == snapshot
    assert "'forward folds'" in get_headline(directory, *get_contract_pin(directory))
    assert_fully_pinned(directory, *pins, *get_contract_pin(directory))


def test_contract_pin_does_not_cover_evaluation(snapshot):
    directory = shutil.copytree(ROOT / "fixtures" / "format-2" / "timed", Path("old"))
    assert get_headline(directory, *get_contract_pin(directory)) == snapshot


@pytest.mark.parametrize("blocks", [b"4", b"7"])
@pytest.mark.parametrize("is_named", [False, True])
def test_edited_policy_is_reported_instead_of_unchanged_folds(
    directory, is_named, blocks, snapshot
):
    file_name = "expanding-date-blocks-policy-v2.json" if is_named else POLICY
    audit(
        "folds", directory, *(["--policy", "expanding-date-blocks"] if is_named else [])
    ).assert_passed()
    edit_bytes(directory / file_name, lambda text: re.sub(rb'(?<=":)[56]', blocks, text))
    (finding,) = audit("verify", directory).findings
    assert file_name in finding["message"]
    assert finding["fold"] is None
    assert finding["message"] == snapshot


def test_policy_pin_detects_edit_before_first_folds(directory, snapshot):
    audit("folds", directory).assert_passed()
    pin = hash_file(directory / POLICY)
    (directory / FOLDS).unlink()
    edit_bytes(directory / POLICY, lambda text: text.replace(b'count":6', b'count":5'))
    finding = audit("folds", directory, "--policy-sha256", pin).get_finding("hash-mismatch")
    assert finding["message"] == snapshot


def test_different_provided_policy_is_not_reported_as_edit(directory, snapshot):
    assert foldseal.folds(directory, policy=make_policy("purged-k-fold"))
    report = foldseal.folds(directory, policy=make_policy("purged-k-fold", folds=3))
    assert report.findings[1].message == snapshot


def test_new_default_policy_balances_groups():
    assert foldseal.freeze(make_grouped_frame(), "d", group="patient", label="kind")
    assert foldseal.folds("d")
    assert json.loads(Path("d", DEFAULT_POLICY).read_bytes())["balance"] is True
