"""Stored samples load in every release, and plans are identical on every platform."""

import hashlib
import json
import re
import shutil
import struct
import sys
from pathlib import Path

import pandas as pd
import pytest

import foldseal
from support import mutations
from support.directories import DEVELOPMENT
from support.running import ROOT, audit, run_subprocess

GOLDEN = json.loads((ROOT / "tests" / "golden.json").read_text())
SAMPLES = ["format-1", "format-2/timed", "format-2/classes", "format-2/groups"]


@pytest.fixture(autouse=True)
def fixtures_copy(isolated):
    shutil.copytree(ROOT / "fixtures", ".", dirs_exist_ok=True)


@pytest.mark.parametrize("sample", SAMPLES)
def test_stored_sample_verifies_and_loads(sample):
    plans = audit("verify", sample).assert_passed().evidence["plans"]
    assert {entry["state"] for entry in plans} == {"stored"}
    frame = pd.read_csv(Path(sample, DEVELOPMENT), dtype=str)
    frame.index = frame.get("row", frame.index)
    for entry in plans:
        plan = foldseal.load(sample, entry["plan"])
        assert len(list(plan.cv(plan.rows(frame, "train")))) == entry["fold_count"]


def test_stored_test_labels_reproduce_stored_evaluation():
    arguments = [
        "format-2/timed-predictions.csv",
        "--test-labels",
        "format-2/timed-test-labels.csv",
    ]
    assert audit("score", "format-2/timed", *arguments).assert_passed().evidence["written"] == []


@pytest.mark.parametrize(
    ("sample", "example"), [(sample, example) for sample in GOLDEN for example in GOLDEN[sample]]
)
def test_fold_hash_matches_golden_value(sample, example):
    pin = ["--fold-sha256", GOLDEN[sample][example]]
    audit("folds", f"format-2/{sample}", "--policy", example, *pin).assert_passed()


def test_every_format_2_example_has_golden_hash():
    examples = {path.stem for path in (ROOT / "policies").iterdir()} - {"forward-fold-policy-v1"}
    assert {example for hashes in GOLDEN.values() for example in hashes} == examples


@pytest.mark.parametrize("sample", SAMPLES[1:])
def test_verify_detects_every_mutation_of_format_2_directory(sample):
    """The plan stores the contract's hash, and the contract stores the tables' hashes."""
    for name, original, changed in mutations.iter_mutations(sample, 60):
        assert audit("verify", sample).code == (changed != original), (name, changed)


def test_demo_detects_purge_violation():
    output = (
        run_subprocess(ROOT / "scripts" / "demo.py", command=[sys.executable]).assert_passed().out
    )
    assert re.search(r"FAIL +leaky\b.*purge-violated", output)


def test_fold_digest_matches_documented_encoding():
    frame = pd.read_csv(Path("format-2/classes", DEVELOPMENT), index_col="row")
    plan = foldseal.load("format-2/classes")
    _, score = next(plan.cv(plan.rows(frame, "train")).split())
    encoded = b"rest;rows %d;" % len(score) + struct.pack(f"<{len(score)}I", *score)
    assert plan.report.audits[0].evidence["fold_hashes"][0] == hashlib.sha256(encoded).hexdigest()
