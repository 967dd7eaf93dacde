"""Published results on real data. These tests are skipped if the data is absent."""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import TimeSeriesSplit

import foldseal
from support.directories import FOLDS, POLICY, TABLES, hash_file, read_rows
from support.running import audit, run_subprocess
from support.tables import create_plan, make_policy

POLICY_SHA256 = "70671fb22bcc5b589ef354ab23b68096d98f1ce585b2b6539b4fcb0a4a05d000"
FOLD_SHA256 = "5e36713c6afca60ca1ed7b476704208f41da2d2257650d89077373fde8da8f04"


def test_directory_argument_reproduces_course_hashes(sse50):
    assert (
        audit("folds", sse50).assert_passed().evidence["training_event_rate"] == 0.25767945249084834
    )
    assert (hash_file(sse50 / POLICY), hash_file(sse50 / FOLDS)) == (POLICY_SHA256, FOLD_SHA256)


def test_environment_variables_reproduce_course_hashes(sse50, monkeypatch):
    monkeypatch.setenv("BOOK_PROJECT_ARTIFACT_DIR", str(sse50))
    monkeypatch.setenv("BOOK_PROJECT_FOLD_POLICY", str(sse50 / POLICY))
    monkeypatch.setenv("BOOK_PROJECT_FOLD_ARTIFACT", str(sse50 / FOLDS))
    monkeypatch.setenv("BOOK_PROJECT_FOLD_POLICY_SHA256", POLICY_SHA256)
    monkeypatch.setenv("BOOK_PROJECT_FOLD_SHA256", FOLD_SHA256.upper())
    run_subprocess("folds").assert_passed()
    assert hash_file(sse50 / FOLDS) == FOLD_SHA256


def test_frozen_panel_matches_course_directory(shared, sse50):
    starts = ["--validation-start", "2025-08-11", "--test-start", "2025-09-16"]
    audit("freeze", shared / "data/sse50_panel.csv", "--out", "d", *starts).assert_passed()
    for name in TABLES:
        for actual, expected in zip(
            read_rows(Path("d", name)), read_rows(sse50 / name), strict=True
        ):
            assert actual.items() >= expected.items()
    run_subprocess(
        shared / "tools/run_course_script.py", "d", command=[sys.executable]
    ).assert_passed()
    assert audit("verify", "d").assert_passed().evidence["state"] == "stored"


@pytest.mark.parametrize(
    ("name", "flags"),
    [
        ("sse50_panel.csv", ""),
        ("sse50_daily_2025.csv", "--id ts_code --time trade_date --horizon 5 --label close"),
        ("grunfeld.csv", "--id firm --time year --horizon 1 --label invest"),
        # Its rows are in order of model year, which predicts mpg.
        ("Auto.csv", "--label mpg --allow-predictable-keys"),
    ],
)
def test_real_table_freezes_and_builds_folds(shared, name, flags):
    audit("freeze", shared / "data" / name, "--out", "d", *flags.split()).assert_passed()
    assert audit("folds", "d").assert_passed().evidence["fold_count"] >= 2


def test_twenty_day_gap_violates_purge(shared):
    frame = pd.read_csv(shared / "data/sse50_panel.csv")
    frame = frame.sort_values(["prediction_date", "order_book_id"])
    splitter = TimeSeriesSplit(5, gap=1000)
    report = foldseal.check(splitter, frame, time="prediction_date", label_time="label_date")
    assert [finding.count for finding in report.findings] == [2, 44, 38, 42, 45]


@pytest.mark.parametrize(
    ("document", "mean", "deviation"),
    [
        (make_policy("leave-one-out"), 24.2315135179, None),
        (make_policy("shuffle-split", score_size=196, seed=0), 23.61661707, 0),
        (
            make_policy("shuffle-split", score_size=196, seed=0, repeats=10),
            23.8022326610,
            1.4218450941,
        ),
    ],
)
def test_cross_validation_errors_match_textbook(shared, document, mean, deviation):
    path = shared / "data/Auto.csv"
    frame = pd.read_csv(path)
    x, y, errors = frame["horsepower"].values, frame["mpg"].values, []
    for fit, score in create_plan(path, "d", document, label="mpg").cv(frame):
        errors.append(
            np.mean((np.polyval(np.polyfit(x[fit], y[fit], 1), x[score]) - y[score]) ** 2)
        )
    assert np.mean(errors) == pytest.approx(mean, abs=1e-8)
    assert deviation is None or np.std(errors) == pytest.approx(deviation, abs=1e-8)


def test_bootstrap_standard_error_matches_textbook(shared):
    def compute_alpha(rows):
        (x, covariance), (_, y) = np.cov(rows["X"], rows["Y"])
        return (y - covariance) / (x + y - 2 * covariance)

    path = shared / "data/Portfolio.csv"
    result = create_plan(path, "d", "bootstrap").estimate(compute_alpha, pd.read_csv(path))
    assert result.value == pytest.approx(0.57583207459283, abs=1e-12)
    assert 0.084 < result.standard_error < 0.098
