"""The example policies, the policy schema, and rejection of invalid policies."""

import json

import jsonschema
import pytest

import foldseal
from foldseal.dataset.dataset import Split
from foldseal.dataset.selection import RangeSelection
from foldseal.plans.policy_schema import CONSTRUCTIONS
from foldseal.splitters import time_series
from support.directories import read_files
from support.running import ROOT, run
from support.tables import (
    TIME_SERIES_ROLES,
    make_grouped_frame,
    make_policy,
    make_time_series_frame,
)

EXAMPLES = {path.stem: json.loads(path.read_text()) for path in (ROOT / "policies").glob("*.json")}
K_FOLD = {"construction": "k-fold"}


@pytest.fixture
def frozen_directories(tmp_path):
    foldseal.freeze(make_time_series_frame(), "timed", **TIME_SERIES_ROLES)
    foldseal.freeze(make_grouped_frame(), "rows", label="kind")
    foldseal.freeze(make_grouped_frame(), "groups", label="kind", group="patient")


def get_rejection_finding(directory, document, tmp_path):
    original_files = read_files(tmp_path / directory)
    (finding,) = foldseal.folds(directory, policy=document).findings
    assert read_files(tmp_path / directory) == original_files
    return finding


def test_every_construction_has_an_example():
    assert {example["construction"] for example in EXAMPLES.values()} == CONSTRUCTIONS.keys()


def test_schema_accepts_examples_and_rejects_unknown_key():
    validator = jsonschema.Draft202012Validator(json.loads(run("schema").assert_passed().out))
    for example in EXAMPLES.values():
        validator.validate(example)
        assert not validator.is_valid(example | {"flods": 3})


@pytest.mark.parametrize(
    ("document", "tokens"),
    [
        (make_policy("k-fold", flods=3), ["'flods'", "'folds'"]),
        (make_policy("kfold"), ["construction", "'k-fold'"]),
        (make_policy("k-fold", folds=1), ["folds", "2"]),
        (make_policy("k-fold", folds="5"), ["folds"]),
        (make_policy("k-fold", name="../up"), ["name"]),
        (make_policy("bootstrap", unit="block"), ["unit", "'moving-block'"]),
        (make_policy("nested", outer=K_FOLD, inner=K_FOLD | {"sede": 1}), ["sede", "'seed'"]),
        (make_policy("rolling-date-windows", fit_dates=9, score_dates=5, step=4), ["step"]),
        (make_policy("k-fold", repeats=10**6), ["1,000,000"]),
    ],
)
def test_invalid_policy_message_names_parameter(frozen_directories, document, tokens, tmp_path):
    finding = get_rejection_finding("rows", document, tmp_path)
    assert finding.rule == "policy-invalid"
    assert [token for token in tokens if token not in finding.message] == []


@pytest.mark.parametrize(
    "parameters", [{"folds": "5"}, {"folds": 1}, {"folds": 20, "stratify": True}, {"folds": 55}]
)
def test_invalid_fold_count_is_rejected(frozen_directories, parameters, tmp_path, snapshot):
    finding = get_rejection_finding("rows", make_policy("k-fold", **parameters), tmp_path)
    assert finding.rule == "policy-invalid"
    assert finding.message == snapshot


def test_fewer_groups_than_folds_is_rejected(frozen_directories, tmp_path, snapshot):
    finding = get_rejection_finding("groups", make_policy("k-fold", folds=30), tmp_path)
    assert finding.rule == "policy-invalid"
    assert finding.message == snapshot


@pytest.mark.parametrize(
    ("directory", "example", "suggestion"),
    [
        ("timed", "k-fold", "expanding-date-blocks"),
        ("timed", "shuffle-split", "expanding-date-blocks"),
        ("timed", "leave-one-out", "expanding-date-blocks"),
        ("timed", "bootstrap", "moving-block"),
        ("timed", "permutation", "moving-block"),
        ("timed", "nested-bootstrap", "expanding-date-blocks"),
        ("timed", "grouped-forward", "group="),
        ("groups", "bootstrap", '"unit": "group"'),
        ("rows", "stationary-bootstrap", '"unit": "row"'),
        ("rows", "purged-k-fold", "k-fold"),
    ],
)
def test_construction_incompatible_with_data_is_design_mismatch(
    frozen_directories, directory, example, suggestion, tmp_path
):
    finding = get_rejection_finding(directory, example, tmp_path)
    assert finding.rule == "design-mismatch"
    assert suggestion in finding.message


def test_changed_policy_with_same_name_conflicts(frozen_directories, tmp_path):
    assert foldseal.folds("rows", policy=make_policy("k-fold"))
    report = foldseal.folds("rows", policy=make_policy("k-fold", seed=1))
    assert {finding.rule for finding in report.findings} == {"artifact-conflict"}


@pytest.mark.parametrize(
    ("fit", "score", "rule"),
    [((0, 100), (100, 110), "purge-violated"), ((0, 5), (100, 110), "score-overlap")],
)
def test_leaking_builtin_splitter_fails_and_writes_nothing(
    frozen_directories, monkeypatch, fit, score, rule, tmp_path
):
    split = Split("fold", RangeSelection.from_range(*fit), RangeSelection.from_range(*score))
    monkeypatch.setattr(time_series, "iter_expanding_splits", lambda *_: iter([split, split]))
    assert rule in {finding.rule for finding in foldseal.folds("timed").findings}
    assert not list(tmp_path.glob("timed/*-v2.json"))


@pytest.mark.parametrize("invalid_policy", [5, ["k-fold"], b"k-fold"])
def test_policy_of_wrong_type_is_usage_error(directory, invalid_policy, usage_error_snapshot):
    with usage_error_snapshot():
        foldseal.folds(directory, policy=invalid_policy)
