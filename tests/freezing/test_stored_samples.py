"""Stored foldseal-2 samples load, and `freeze` never modifies a foldseal-1 directory."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

import foldseal
from support import mutations
from support.directories import CONTRACT, DEVELOPMENT, MANIFEST, stat_files
from support.running import ROOT, audit

SAMPLES = ["foldseal-2/timed", "foldseal-2/groups"]

# Maps each sample to its time column, time precision and first time value.
TIMES = {
    "quarters": ("#1", "quarter", "2010-Q1"),
    "weeks": ("year+week", "week", "2020-W50"),
    "steps": ("era", "step", "1"),
    "date-and-time": ("Date+Time", "second", "2019-05-06T00:00:00"),
}


@pytest.fixture(autouse=True)
def fixtures_copy(isolated):
    shutil.copytree(ROOT / "fixtures", ".", dirs_exist_ok=True)


@pytest.mark.parametrize("sample", SAMPLES)
def test_sample_verifies_and_loads(sample, snapshot):
    assert json.loads(Path(sample, CONTRACT).read_text())["schema_version"] == "foldseal-2"
    result = audit("verify", sample).assert_passed()
    assert result.audits[0]["headline"] == snapshot
    assert [plan["state"] for plan in result.evidence["plans"]] == ["stored"]
    plan = foldseal.load(sample)
    train = plan.rows(pd.read_csv(Path(sample, DEVELOPMENT), dtype=str), "train")
    assert len(list(plan.cv(train))) == result.evidence["fold_count"]


@pytest.mark.parametrize("name", TIMES)
def test_stored_time_format_loads_and_matches_source_rows(name):
    sample, (column, precision, first_value) = Path("foldseal-2", name), TIMES[name]
    assert audit("verify", sample).assert_passed().evidence["plans"][0]["state"] == "stored"
    assert json.loads((sample / CONTRACT).read_text())["time_precision"] == precision
    assert pd.read_csv(sample / MANIFEST, dtype=str)[column][0] == first_value
    table = pd.read_csv(sample.with_suffix(".csv"))
    assert foldseal.load(sample).rows(table, "test").index.tolist() == [12, 13, 14]


def test_stored_test_labels_are_accepted_by_score():
    labels = "foldseal-2/timed-test-labels.csv"
    keys = pd.read_csv(labels, dtype=str)[["firm", "day"]]
    report = foldseal.score("foldseal-2/timed", keys.assign(prediction=0.5), test_labels=labels)
    assert report.audits[0].evidence["metrics"]["brier_score"] == 0.25


@pytest.mark.parametrize("sample", SAMPLES)
def test_verify_detects_every_sample_mutation(sample):
    for name, original, changed in mutations.iter_mutations(sample, 30):
        assert audit("verify", sample).code == (changed != original), (name, changed)


def downgrade_to_version_1(directory):
    """Rewrite `schema_version`, the only difference between versions for numeric labels."""
    path = directory / CONTRACT
    path.write_bytes(path.read_bytes().replace(b"foldseal-2", b"foldseal-1"))


def test_refreezing_identical_split_over_foldseal_1_is_artifact_conflict():
    frame = pd.DataFrame({"y": [number * 19 % 50 / 7 for number in range(50)]})
    directory = Path("frozen")
    foldseal.freeze(frame, directory, label="y", test_labels="labels.csv")
    downgrade_to_version_1(directory)
    before = stat_files(directory)
    with pytest.raises(foldseal.AuditError) as raised:
        foldseal.freeze(frame, directory, label="y", test_labels="labels.csv")
    findings = raised.value.report.findings
    assert [(finding.rule, finding.file) for finding in findings] == [
        ("artifact-conflict", CONTRACT)
    ]
    assert stat_files(directory) == before
    audit("verify", directory).assert_passed()


def test_freezing_different_split_over_foldseal_1_is_artifact_conflict():
    sample = Path("format-2/timed")
    before, roles = stat_files(sample), json.loads((sample / CONTRACT).read_text())["column_roles"]
    table = pd.read_csv(sample / MANIFEST, dtype=str)
    role_options = {"id": roles["ids"], "time": roles["time"], "label_time": roles["label_time"]}
    with pytest.raises(foldseal.AuditError) as raised:
        foldseal.freeze(table, sample, split="split", **role_options)
    assert {finding.rule for finding in raised.value.report.findings} == {"artifact-conflict"}
    assert stat_files(sample) == before
