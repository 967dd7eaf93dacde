"""The best of several models, its adjusted interval, and the report that leads with it."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import foldseal
from foldseal.results.scores import UNREGISTERED_LABELS, format_number
from foldseal.scoring.metrics import METRICS
from foldseal.scoring.selection import estimate_effective_model_count
from foldseal.scoring.standard_errors import MetricEstimate
from support.directories import EVALUATION
from support.running import audit, run


def count_effective_models(deviations, value=0.6):
    estimates = [MetricEstimate(value, np.array([value]), row) for row in deviations]
    return estimate_effective_model_count(METRICS["auc"], estimates)


@pytest.mark.parametrize("unit_count", [6, 12, 5000])
def test_effective_count_is_near_the_number_of_independent_models(unit_count):
    deviations = np.random.default_rng(0).normal(size=(20, unit_count))
    count = count_effective_models(deviations)
    assert 17 < count <= 20
    assert count_effective_models(deviations[::-1] * 1e200) == pytest.approx(count)
    assert count_effective_models(np.repeat(deviations, 3, axis=0)) == pytest.approx(count)


@pytest.mark.parametrize("correlation", [0.5, 0.9, 0.99])
def test_effective_count_gives_the_quantile_of_equicorrelated_normals(correlation):
    rng = np.random.default_rng(0)
    deviations = np.sqrt(correlation) * rng.normal(size=3000)
    deviations = deviations + np.sqrt(1 - correlation) * rng.normal(size=(30, 3000))
    critical_value = stats.norm.isf(0.025 / count_effective_models(deviations))
    exceedance_probability = 1 - stats.norm.expect(
        lambda common: (
            stats.norm.cdf(
                (critical_value - np.sqrt(correlation) * common) / np.sqrt(1 - correlation)
            )
            ** 30
        )
    )
    assert exceedance_probability == pytest.approx(0.025, abs=0.005)


def test_constant_scores_do_not_count_but_perfect_scores_do():
    assert count_effective_models(np.zeros((5, 12)), value=0.5) == 1
    assert count_effective_models(np.zeros((5, 12)), value=1) == 5


@pytest.fixture
def frame():
    frame = pd.DataFrame({"id": range(600), "y": np.random.default_rng(0).integers(0, 2, 600)})
    foldseal.freeze(frame, "frozen", id="id", label="y", test_labels="labels.csv")
    return frame


def make_models(frame, split, count, noise_share=1.0):
    """Return `count` weak models, whose noise is their own by `noise_share`, else common."""
    rows, rng = foldseal.load("frozen").rows(frame, split), np.random.default_rng(1)
    common = 0.1 * frame["y"][rows.index] + 0.9 * rng.random(len(rows))
    return {
        f"model{index:02d}": rows[["id"]].assign(
            prediction=(1 - noise_share) * common + noise_share * rng.random(len(rows))
        )
        for index in range(count)
    }


def write_models(models):
    for name, table in models.items():
        table.to_csv(f"{name}.csv", index=False)
    return [f"{name}.csv" for name in models]


def get_best_entry(evidence):
    select = max if evidence["higher_is_better"] else min
    return select(evidence["models"], key=lambda model: model["metrics"][evidence["metric"]])


@pytest.mark.parametrize(
    "metric", ["auc", "log_loss", "brier_score", "average_precision", "error_rate"]
)
def test_selection_widens_only_the_pessimistic_bound(frame, metric):
    models = make_models(frame, "validation", 20)
    report = foldseal.score("frozen", models, split="validation", metric=metric)
    evidence = report.audits[0].evidence
    expected = get_best_entry(evidence)
    assert evidence["best"]["name"] == expected["name"]
    shifts = np.sign(np.subtract(evidence["best"]["interval"], expected["interval"]))
    assert shifts.tolist() == ([-1, 0] if evidence["higher_is_better"] else [0, 1])


@pytest.mark.parametrize(("count", "noise_share"), [(1, 1), (30, 0), (30, 0.01)])
def test_nearly_identical_models_keep_the_unadjusted_interval(frame, count, noise_share):
    models = make_models(frame, "validation", count, noise_share)
    evidence = foldseal.score("frozen", models, split="validation").audits[0].evidence
    width_ratio = np.ptp(evidence["best"]["interval"]) / np.ptp(
        get_best_entry(evidence)["interval"]
    )
    assert 1 <= width_ratio <= 1 + 4 * noise_share * (count > 1) + 1e-9


def test_diverging_model_does_not_inflate_the_best_interval():
    frame = pd.DataFrame({"id": range(600), "y": np.random.default_rng(0).normal(size=600)})
    foldseal.freeze(frame, "frozen", id="id", label="y")
    models = make_models(frame, "validation", 2)
    models["model01"].iloc[0, 1] = 1e6
    report = foldseal.score("frozen", models, split="validation")
    evidence = report.audits[0].evidence
    assert np.ptp(evidence["best"]["interval"]) < 1.15 * np.ptp(evidence["models"][0]["interval"])


def test_record_stores_the_best_model_for_verify(frame):
    arguments = [
        "frozen",
        *write_models(make_models(frame, "test", 5)),
        "--test-labels",
        "labels.csv",
    ]
    best = audit("score", *arguments).assert_passed().evidence["best"]
    assert json.loads(Path("frozen", EVALUATION).read_bytes())["score"]["best"] == best
    assert audit("verify", "frozen").assert_passed().evidence["best"] == best
    assert audit("score", *arguments).assert_passed().evidence["best"] == best


def test_first_line_has_the_best_model_its_interval_and_the_baseline(frame):
    arguments = [
        "frozen",
        *write_models(make_models(frame, "validation", 3)),
        "--split",
        "validation",
    ]
    evidence = audit("score", *arguments).evidence
    first_line = run("score", *arguments).out.splitlines()[0]
    numbers = [get_best_entry(evidence)["metrics"]["auc"], *evidence["best"]["interval"], 0.5]
    assert first_line.startswith(f"PASS  frozen: '{evidence['best']['name']}'")
    assert all(format_number(number) in first_line for number in numbers)


def test_headline_has_limitations_after_the_result():
    frame = pd.DataFrame({"id": range(100), "y": [0, 1] * 50})
    foldseal.freeze(frame, "frozen", id="id", label="y")
    report = foldseal.score("frozen", make_models(frame, "test", 1), test_labels=frame)
    assert report.audits[0].headline.startswith("auc ")
    assert report.audits[0].headline.endswith(UNREGISTERED_LABELS.text)


def test_many_models_with_the_same_note_share_one(frame):
    models = make_models(frame, "validation", 12)
    raw_scores = {
        name: table.assign(prediction=9 * table["prediction"]) for name, table in models.items()
    }
    report = foldseal.score("frozen", raw_scores, split="validation")
    assert sum("are raw scores" in note for note in report.audits[0].notes) == 1 + 12
    assert repr(report).count("are raw scores") == 1


def test_text_report_lists_the_best_ten_models_in_order_and_verbose_lists_all(frame):
    models = make_models(frame, "validation", 14)
    arguments = ["score", "frozen", *write_models(models), "--split", "validation"]
    entries = audit(*arguments).evidence["models"]
    expected = [entry["name"] for entry in sorted(entries, key=lambda e: -e["metrics"]["auc"])]
    for options, count in (([], 10), (["--verbose"], 14)):
        names = re.findall(r"^[ *] (model\d\d)  ", run(*arguments, *options).out, re.MULTILINE)
        assert list(dict.fromkeys(names)) == expected[:count]
