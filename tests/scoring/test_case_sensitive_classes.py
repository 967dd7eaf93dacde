"""Classes whose names differ only in letter case each have a probability column."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss

import foldseal

CLASSES = ["A", "B", "a"]


@pytest.fixture
def case(tmp_path):
    random = np.random.default_rng(0)
    table = pd.DataFrame({"y": random.choice(CLASSES, 150)})
    foldseal.freeze(table, tmp_path / "split", label="y")
    rows = foldseal.load(tmp_path / "split").rows(table, "validation")
    probabilities = random.dirichlet([1, 1, 1], len(rows))
    predictions = pd.DataFrame(probabilities, columns=[f"prediction_{name}" for name in CLASSES])
    return predictions.assign(row=rows.index), log_loss(rows["y"], probabilities)


@pytest.mark.parametrize("suffix", [None, "csv", "parquet"])
def test_log_loss_with_case_sensitive_classes_matches_scikit_learn(tmp_path, case, suffix):
    predictions, expected = case
    if suffix:
        path = tmp_path / f"model.{suffix}"
        getattr(predictions, f"to_{suffix}")(path, index=False)
        predictions = path
    report = foldseal.score(tmp_path / "split", predictions, split="validation")
    assert report.audits[0].evidence["metrics"]["log_loss"] == pytest.approx(expected)


def test_duplicate_class_columns_are_rejected(tmp_path, case):
    predictions = case[0].assign(Prediction_B=0.0)
    report = foldseal.score(tmp_path / "split", predictions, split="validation")
    assert [finding.rule for finding in report.findings] == ["file-unreadable"]
