"""A stored test score is reproduced by its own method, and by refits with equal metrics."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import foldseal
from support.directories import EVALUATION, read_files
from support.running import ROOT, audit

RANK_IC_LABELS = ["--test-labels", "rank-ic/test-labels.csv"]


@pytest.fixture
def stored_samples():
    shutil.copytree(ROOT / "fixtures", ".", dirs_exist_ok=True)


@pytest.mark.parametrize(("method", "baseline"), [(1, None), (2, 0)])
def test_rank_ic_record_is_rescored_with_stored_method_version(stored_samples, method, baseline):
    directory = f"rank-ic/method-{method}"
    stored = audit("verify", directory).assert_passed().evidence
    rescored = audit("score", directory, "rank-ic/predictions.csv", *RANK_IC_LABELS).assert_passed()
    assert rescored.evidence["metrics"] == pytest.approx(stored["metrics"])
    assert rescored.evidence["baseline_metrics"]["rank_ic"] == baseline


def test_late_submission_uses_method_version_of_earlier_records(stored_samples):
    Path("out", "records").mkdir(parents=True)
    Path("rank-ic/method-1", EVALUATION).rename("out/records/predictions.json")
    for name in ("predictions", "late"):
        Path("class", name).mkdir(parents=True)
        shutil.copy("rank-ic/predictions.csv", Path("class", name))
    options = ["--each", "class", "--output-dir", "out", *RANK_IC_LABELS]
    late, early = audit("score", "rank-ic/method-1", *options).assert_passed().audits
    assert late["evidence"]["metrics"] == early["evidence"]["metrics"]


def test_constant_model_has_zero_rank_ic_and_difference_p_value(stored_samples):
    Path("rank-ic/method-2", EVALUATION).unlink()
    pd.read_csv("rank-ic/predictions.csv").assign(prediction=3).to_csv("flat.csv", index=False)
    files = ["flat.csv", "rank-ic/predictions.csv"]
    result = audit("score", "rank-ic/method-2", *files, *RANK_IC_LABELS).assert_passed()
    constant, model = result.evidence["models"]
    assert constant["metrics"]["rank_ic"] == 0
    assert model["difference"]["p_value"] < 0.05
    assert json.loads(Path("rank-ic/method-2", EVALUATION).read_bytes())["method"] == 2


@pytest.mark.parametrize("scale", [1e-12, 1, 1e9])
def test_refit_passes_only_if_every_metric_is_reproduced(scale):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"id": range(200), "x": scale * rng.normal(size=200)})
    frame["y"] = frame["x"] + scale * rng.normal(size=200)
    foldseal.freeze(frame, "frozen", id="id", label="y", test_labels="labels.csv")
    test = foldseal.load("frozen").rows(frame, "test")

    def score_factors(*factors, **options):
        models = [test.assign(prediction=test["x"] * factor) for factor in factors]
        return foldseal.score("frozen", models, test_labels="labels.csv", **options).audits[0]

    first, stored_files = score_factors(0.5, 1), read_files(Path("frozen"))
    refit = score_factors(1 + 1e-13, 0.5)
    assert refit.evidence["models"] == first.evidence["models"]
    assert len(refit.limitations) == len(first.limitations) + 1
    for rejected in (
        score_factors(0.5, 1.001),
        score_factors(1, 1 + 1e-13),
        score_factors(0.5, 1, 1 + 1e-13),
        score_factors(0.5, 1 + 1e-13, metric="mean_absolute_error"),
    ):
        assert rejected.failed_rules == ["artifact-conflict"]
        assert "metrics" not in rejected.evidence
    assert read_files(Path("frozen")) == stored_files


def test_refit_reproduces_a_record_of_schema_1(stored_samples):
    predictions = pd.read_csv("format-2/timed-predictions.csv", dtype=str)
    predictions["prediction"] = predictions["prediction"].astype(float) * (1 + 1e-15)
    stored = foldseal.verify("format-2/timed").audits[0].evidence
    labels = "format-2/timed-test-labels.csv"
    (refit,) = foldseal.score("format-2/timed", predictions, test_labels=labels).audits
    assert refit.evidence["metrics"] == stored["metrics"]
