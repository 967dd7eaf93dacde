"""The evaluation record covers all scored models, and is recomputed when test labels are given."""

import hashlib
import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import foldseal
from foldseal.artifacts.documents import to_canonical_json
from foldseal.scoring import metrics
from support.directories import EVALUATION, read_files
from support.running import ROOT, audit, run

LABEL_OPTIONS = ["--test-labels", "labels.csv"]
SAMPLES = {
    "1": [
        *("format-2/timed", "format-2/timed-predictions.csv"),
        *("--test-labels", "format-2/timed-test-labels.csv"),
    ],
    "2": [
        *("record-2/scored", "record-2/weak.csv", "record-2/strong.csv"),
        *("--test-labels", "record-2/test-labels.csv"),
    ],
}


@pytest.fixture(params=SAMPLES)
def sample(request):
    shutil.copytree(ROOT / "fixtures", ".", dirs_exist_ok=True)
    arguments = SAMPLES[request.param]
    record = json.loads(Path(arguments[0], EVALUATION).read_bytes())
    assert record["schema_version"] == request.param
    return arguments, record


def write_rehashed_record(directory, record):
    del record["record_sha256"]
    record["record_sha256"] = hashlib.sha256(to_canonical_json(record)).hexdigest()
    Path(directory, EVALUATION).write_bytes(to_canonical_json(record))


def test_stored_record_is_reported_and_rescored(sample):
    arguments, record = sample
    before, auc = read_files(Path(arguments[0])), record["score"]["metrics"]["auc"]
    assert audit("verify", arguments[0]).assert_passed().evidence["metrics"]["auc"] == auc
    assert f"{auc:.4f}" in run("verify", arguments[0], "--verbose").out
    evidence = audit("score", *arguments).assert_passed().evidence
    assert (evidence["metrics"]["auc"], evidence["written"]) == (pytest.approx(auc), [])
    assert read_files(Path(arguments[0])) == before


@pytest.mark.parametrize("field", ["metrics", "baseline_metrics"])
def test_edited_metric_with_valid_hash_is_detected(sample, field):
    arguments, record = sample
    record["score"][field]["auc"] = 0.987654
    write_rehashed_record(arguments[0], record)
    result = audit("score", *arguments)
    assert result.get_finding("hash-mismatch")["file"] == EVALUATION
    assert "0.9876" not in result.out + run("score", *arguments, "--verbose").out


def test_edit_of_any_field_with_valid_hash_fails_without_crash(sample):
    def iter_field_paths(node, path=()):
        for key in node if isinstance(node, dict) else range(len(node)):
            yield (*path, key)
            if isinstance(node[key], dict | list) and len(path) < 3:
                yield from iter_field_paths(node[key], (*path, key))

    arguments, original = sample
    for *path, last_key in iter_field_paths(original):
        node = record = json.loads(json.dumps(original))
        for key in path:
            node = node[key]
        # A model's name is stored only in the record, so it cannot be recomputed.
        if last_key in ("record_sha256", "name"):
            continue
        node[last_key] = node[last_key] * 1.01 if isinstance(node[last_key], float) else {"x": 7}
        write_rehashed_record(arguments[0], record)
        assert run("verify", arguments[0]).code in (0, 1), (path, last_key)
        assert run("score", *arguments).code == 1, (path, last_key)


def test_rescore_requires_same_models_and_metric(three_model_panel):
    frame = three_model_panel
    test = foldseal.load("frozen").rows(frame, "test")
    for name in ("random", "weak", "strong"):
        test.assign(prediction=test[name]).to_csv(f"{name}.csv", index=False)
    first = audit("score", "frozen", "random.csv", "weak.csv", *LABEL_OPTIONS).assert_passed()
    for files in (
        ["random.csv"],
        ["weak.csv", "strong.csv"],
        ["random.csv", "weak.csv", "strong.csv"],
    ):
        rejected = audit("score", "frozen", *files, *LABEL_OPTIONS)
        assert (rejected.rules, "metrics" in rejected.evidence) == ({"artifact-conflict"}, False)
    other_metric = audit(
        "score", "frozen", "random.csv", "weak.csv", *LABEL_OPTIONS, "--metric", "log_loss"
    )
    assert other_metric.rules == {"artifact-conflict"}
    Path("weak.csv").rename("renamed.csv")
    rescored = audit("score", "frozen", "renamed.csv", "random.csv", *LABEL_OPTIONS).assert_passed()
    assert rescored.evidence["models"] == first.evidence["models"]
    assert (
        "metrics"
        not in audit("score", "frozen", "random.csv", *LABEL_OPTIONS, "--dry-run").evidence
    )


@pytest.fixture
def two_model_sample():
    shutil.copytree(ROOT / "fixtures" / "record-2", "record-2")
    return SAMPLES["2"], json.loads(Path(SAMPLES["2"][0], EVALUATION).read_bytes())


def test_stored_best_interval_is_reproduced_and_its_edit_is_detected(two_model_sample):
    arguments, _ = two_model_sample
    record = json.loads((ROOT / "fixtures" / "record-best" / "record.json").read_bytes())
    write_rehashed_record(arguments[0], record)
    stored = record["score"]["best"]
    computed = audit("score", *arguments).assert_passed().evidence["best"]
    assert computed == stored | {"interval": pytest.approx(stored["interval"])}
    stored["interval"][0] += 0.0001
    write_rehashed_record(arguments[0], record)
    assert audit("score", *arguments).rules == {"hash-mismatch"}


@pytest.mark.parametrize("method", [0, 1, 2, 3])
@pytest.mark.parametrize("statistic", ["interval", "p_value"])
def test_edited_statistic_is_detected_despite_changed_method_version(
    two_model_sample, method, statistic
):
    arguments, record = two_model_sample
    model = record["score"]["models"][1]
    if statistic == "interval":
        model["interval"][0] += 0.0001
    else:
        model["difference"]["p_value"] *= 0.99
    write_rehashed_record(arguments[0], record | {"method": method})
    assert audit("score", *arguments).rules == {"hash-mismatch"}


@pytest.mark.parametrize("relative_difference", [1e-15, 1e-12, 1e-9, 1e-7, 1e-2])
def test_rescore_tolerates_different_summation_order(relative_difference, monkeypatch):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": 1000 * rng.normal(size=3000)})
    frame["y"] = frame["x"] + 1000 * rng.normal(size=3000)
    foldseal.freeze(frame, "frozen", label="y", test_labels="labels.csv")
    test = foldseal.load("frozen").rows(frame, "test")
    models = [test.assign(prediction=test["x"] * (1 + n * relative_difference)) for n in range(3)]
    assert foldseal.score("frozen", models, test_labels="labels.csv")
    monkeypatch.setattr(metrics, "compute_mean", lambda values: values.cumsum()[-1] / len(values))
    report = foldseal.score("frozen", models, test_labels="labels.csv")
    assert report
    if relative_difference < 1e-9:
        assert report.audits[0].evidence["models"][1]["difference"]["p_value"] == 1
