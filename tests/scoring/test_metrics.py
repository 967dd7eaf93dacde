"""Metrics match scikit-learn or SciPy, and leave-one-out formulas match recomputation."""

import warnings

import numpy as np
import pytest
from scipy import stats
from sklearn import metrics as reference

from foldseal.dataset.schema import (
    BINARY_METRICS,
    METRIC_NAMES,
    MULTICLASS_METRICS,
    REGRESSION_METRICS,
)
from foldseal.scoring.metrics import METRICS, MetricInput
from foldseal.scoring.resampling_units import ResamplingUnits, build_row_units


def predict_classes(predicted):
    return predicted.argmax(axis=1) if predicted.ndim == 2 else (predicted >= 0.5).astype(int)


def compute_log_loss(cases):
    classes = cases.y_pred.shape[1] if cases.y_pred.ndim == 2 else 2
    return reference.log_loss(cases.y_true, cases.y_pred, labels=range(classes))


def compute_rank_ic(cases):
    time_masks = [cases.time_codes == time for time in set(cases.time_codes)]
    correlations = [
        stats.spearmanr(cases.y_true[rows], cases.y_pred[rows])[0]
        for rows in time_masks
        if np.ptp(cases.y_true[rows])
    ]
    return np.mean(np.nan_to_num(correlations))


REFERENCES = {
    "auc": lambda c: reference.roc_auc_score(c.y_true, c.y_pred) if np.ptp(c.y_true) else np.nan,
    "log_loss": compute_log_loss,
    "brier_score": lambda c: reference.brier_score_loss(c.y_true, c.y_pred, pos_label=1),
    "average_precision": lambda c: reference.average_precision_score(c.y_true, c.y_pred),
    "error_rate": lambda c: reference.zero_one_loss(c.y_true, predict_classes(c.y_pred)),
    "balanced_accuracy": lambda c: reference.balanced_accuracy_score(
        c.y_true, predict_classes(c.y_pred)
    ),
    "mean_squared_error": lambda c: reference.mean_squared_error(c.y_true, c.y_pred),
    "mean_absolute_error": lambda c: reference.mean_absolute_error(c.y_true, c.y_pred),
    "rank_ic": compute_rank_ic,
}
METRIC_CASES = [
    *(("two", name) for name in (*BINARY_METRICS, "balanced_accuracy")),
    *(("classes", name) for name in MULTICLASS_METRICS),
    *(("numbers", name) for name in REGRESSION_METRICS),
]


def draw_cases(label_kind, seed):
    """Draw few quantized rows, so that ties, probabilities of 0 or 1 and absent classes occur."""
    rng = np.random.default_rng(seed)
    row_count, level_count = rng.integers(1, 40), rng.choice([1, 2, 5, 1000])
    times = rng.integers(0, 5, row_count).astype(np.uint8)
    quantized = rng.integers(0, level_count + 1, row_count) / level_count
    if label_kind == "two":
        positive_rate = rng.choice([0, 0.1, 0.5, 0.5, 1])
        return MetricInput(
            (rng.random(row_count) < positive_rate).astype(np.uint8), quantized, times
        )
    if label_kind == "numbers":
        return MetricInput(rng.integers(0, level_count + 1, row_count) * 1.5, quantized, times)
    probabilities = rng.multinomial(level_count, [0.25] * 4, row_count) / level_count
    return MetricInput(
        rng.choice(rng.integers(0, 4, 4), row_count).astype(np.uint8), probabilities, times
    )


def test_metric_registry_matches_metric_names():
    assert set(METRICS) == set(METRIC_NAMES) == set(REFERENCES)


@pytest.mark.parametrize(("label_kind", "name"), METRIC_CASES)
def test_metric_matches_reference_implementation(label_kind, name):
    for seed in range(60):
        cases = draw_cases(label_kind, seed)
        with warnings.catch_warnings(action="ignore"):
            expected = REFERENCES[name](cases)
        assert METRICS[name].formula.compute_value(cases) == pytest.approx(expected, nan_ok=True), (
            seed
        )


@pytest.mark.parametrize(("label_kind", "name"), METRIC_CASES)
def test_leave_one_out_formula_matches_recomputation(label_kind, name):
    formula, comparison_count = METRICS[name].formula, 0
    for seed in range(60):
        cases = draw_cases(label_kind, seed)
        by_row = name == "average_precision" or (name != "rank_ic" and seed % 2)
        units = (
            build_row_units(len(cases.y_true))
            if by_row
            else ResamplingUnits("blocks", cases.time_codes // 2, 4)
        )
        if np.isnan(formula.compute_value(cases)):
            continue
        for unit, value in enumerate(formula.compute_jackknife_values(cases, units)):
            keep_mask = units.codes != unit
            remaining_cases = MetricInput(
                cases.y_true[keep_mask], cases.y_pred[keep_mask], cases.time_codes[keep_mask]
            )
            if not keep_mask.any() or (
                name == "average_precision" and not remaining_cases.y_true.any()
            ):
                assert np.isnan(value)
            else:
                assert value == pytest.approx(
                    formula.compute_value(remaining_cases), nan_ok=True, abs=1e-9
                ), seed
                comparison_count += 1
    assert comparison_count > 100


def test_unseen_class_counts_as_error_with_maximal_log_loss():
    for predicted in (np.array([0.1, 0.9]), np.array([[0.9, 0.1], [0.1, 0.9]])):
        cases = MetricInput(np.array([2, 2]), predicted)
        assert METRICS["error_rate"].formula.compute_value(cases) == 1
        assert METRICS["log_loss"].formula.compute_value(cases) > 36
