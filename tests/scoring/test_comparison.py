"""Resampling units, confidence intervals and differences match SciPy and published values."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.datasets import make_moons
from sklearn.model_selection import RepeatedStratifiedKFold
from sklearn.svm import SVC

import foldseal
from foldseal.scoring import comparison, resampling_units, standard_errors
from foldseal.scoring.metrics import METRICS, MetricInput
from foldseal.scoring.standard_errors import (
    MetricEstimate,
    NadeauBengioCorrection,
    TimeStructure,
    create_variance_estimator,
)

MSE, AUC = METRICS["mean_squared_error"], METRICS["auc"]


@pytest.mark.parametrize("degrees_of_freedom", [1, 3, 4, 11, 99, 5000, 10_000_000])
def test_t_distribution_matches_scipy(degrees_of_freedom):
    for t in (0, 1e-200, 1e-4, 0.75, 1.7, 1.8, 2.611, 9, 300, 1e200):
        expected = 2 * stats.t.sf(t, degrees_of_freedom)
        assert standard_errors.compute_two_sided_p_value(-t, degrees_of_freedom) == pytest.approx(
            expected, rel=1e-6, abs=1e-150
        )
    for alpha in (0.05, 0.05 / 119, 1e-6):
        expected = stats.t.isf(alpha / 2, degrees_of_freedom)
        assert standard_errors.compute_critical_value(alpha, degrees_of_freedom) == pytest.approx(
            expected, rel=1e-6
        )


def test_corrected_t_test_matches_sklearn_example():
    features, labels = make_moons(noise=0.352, random_state=1, n_samples=100)
    splits = list(RepeatedStratifiedKFold(n_splits=10, random_state=0).split(features, labels))
    resampling = create_variance_estimator(
        [slice(n, n + 10) for n in range(0, 1000, 10)], 9000, None, None
    )

    def estimate_auc(model):
        fits = ((model.fit(features[fit], labels[fit]), rows) for fit, rows in splits)
        folds = (MetricInput(labels[rows], m.decision_function(features[rows])) for m, rows in fits)
        return resampling.estimate_metric(AUC, folds)

    rbf, linear = estimate_auc(SVC(kernel="rbf")), estimate_auc(SVC(kernel="linear"))
    (result,) = comparison.compute_paired_differences([rbf], linear, resampling)
    error = resampling.compute_standard_error(rbf.deviations - linear.deviations)
    assert round(result.value / error.value, 3) == 0.750
    assert round(result.p_value / 2, 3) == 0.227
    assert round(stats.ttest_rel(rbf.fold_values, linear.fold_values).statistic, 3) == 2.611


@pytest.mark.parametrize(
    ("unit", "unit_count", "folds"),
    [("rows", 360, 1), ("groups", 12, 1), *(("blocks", 12, folds) for folds in (1, 4, 12, 24))],
)
def test_mean_over_equal_units_matches_paired_t_test(unit, unit_count, folds):
    y_true, first_model, other_model = np.random.default_rng(0).normal(size=(3, 360))
    fold_slices = [slice(n, n + 360 // folds) for n in range(0, 360, 360 // folds)]
    timing = TimeStructure(np.arange(360), np.arange(360), 5) if unit == "blocks" else None
    resampling = create_variance_estimator(
        fold_slices, 1, timing, np.arange(360) // 30 if unit_count == 12 else None
    )
    first, second = (
        resampling.estimate_metric(
            MSE, (MetricInput(y_true[rows], model[rows]) for rows in fold_slices)
        )
        for model in (first_model, other_model)
    )
    (result,) = comparison.compute_paired_differences([second], first, resampling)
    expected = stats.ttest_rel(
        *(((m - y_true) ** 2).reshape(unit_count, -1).mean(1) for m in (other_model, first_model))
    )
    assert (resampling.unit_type, resampling.unit_count) == (unit, unit_count)
    assert result.p_value == pytest.approx(expected.pvalue)
    assert result.interval == pytest.approx(tuple(expected.confidence_interval()))


@pytest.mark.parametrize(
    ("date_count", "span", "block_count"),
    [(8, 28, 1), (239, 28, 3), (240, 28, 6), (5000, 28, 12), (30, 1.4, 10), (5, 0, 5)],
)
def test_block_count_depends_on_label_span_in_trading_days(date_count, span, block_count):
    axis = np.busday_offset("2020-01-01", np.arange(date_count)).view(np.int64)
    result = resampling_units.build_time_block_units(
        np.repeat(np.arange(date_count), 2), axis, span
    )
    assert result.unit_count == block_count
    assert np.ptp(result.sum_by_unit()) <= 2
    assert (np.diff(result.codes.astype(int)) >= 0).all()


def create_estimates(*by_fold):
    return [
        MetricEstimate(np.mean(values), np.array(values), np.array(values)) for values in by_fold
    ]


def test_holm_adjusted_p_values_agree_with_intervals():
    rng, resampling, outcomes = np.random.default_rng(1), NadeauBengioCorrection(10, 0), set()
    for _ in range(100):
        first, *others = create_estimates(*rng.normal([[0], [0], [1], [1.3], [1.6]], 1, (5, 10)))
        unadjusted_p_values = [
            stats.ttest_rel(other_model.fold_values, first.fold_values).pvalue
            for other_model in others
        ]
        for p, result in zip(
            unadjusted_p_values,
            comparison.compute_paired_differences(others, first, resampling),
            strict=True,
        ):
            adjusted_p_values = [
                q * (4 - index) for index, q in enumerate(sorted(unadjusted_p_values)) if q <= p
            ]
            assert result.p_value == pytest.approx(min(max(adjusted_p_values), 1))
            assert (result.p_value < 0.05) == (result.interval[0] * result.interval[1] > 0)
            outcomes.add(result.p_value < 0.05)
    assert outcomes == {True, False}


def test_three_resampling_units_yield_no_interval_or_p_value():
    resampling = create_variance_estimator([slice(0, 30)], 1, None, np.arange(30) % 3)
    first_model, other_model = (
        resampling.estimate_metric(MSE, [MetricInput(np.arange(30.0), np.full(30, constant))])
        for constant in (1.0, 9)
    )
    assert comparison.compute_confidence_interval(MSE, first_model, resampling) is None
    assert (
        comparison.compute_paired_differences([other_model], first_model, resampling)[0].p_value
        is None
    )
    assert (
        comparison.apply_one_standard_error_rule(
            MSE, [first_model, other_model], resampling, on_folds=False
        )
        is None
    )
    assert (
        comparison.apply_one_standard_error_rule(
            MSE, [first_model, other_model], resampling, on_folds=True
        )
        == 1
    )


def test_zero_error_rate_gets_exact_binomial_interval():
    resampling, metric = (
        create_variance_estimator([slice(0, 20)], 1, None, None),
        METRICS["error_rate"],
    )
    perfect = resampling.estimate_metric(
        metric, [MetricInput(np.arange(20) % 2, np.arange(20) % 2)]
    )
    exact = stats.binomtest(0, 20).proportion_ci()
    assert comparison.compute_confidence_interval(metric, perfect, resampling) == pytest.approx(
        tuple(exact)
    )


def test_one_standard_error_rule_selects_first_eligible_model():
    # The last model's standard error is 1.
    models = create_estimates([6.1, 6.1], [5.9, 5.9], [5.5, 5.5], [4.0, 6.0])
    assert (
        comparison.apply_one_standard_error_rule(
            MSE, models, NadeauBengioCorrection(2, 1), on_folds=True
        )
        == 1
    )
    assert (
        comparison.apply_one_standard_error_rule(
            AUC, models, NadeauBengioCorrection(2, 1), on_folds=True
        )
        == 0
    )


@pytest.mark.parametrize(("row_count", "p_value"), [(4, 0.125), (8, 2**-7)])
def test_small_sample_p_value_is_bounded_by_sign_test(row_count, p_value):
    frame = pd.DataFrame({"x": range(5 * row_count), "y": [n % 2 for n in range(5 * row_count)]})
    foldseal.freeze(frame, "frozen", label="y")
    validation_rows = foldseal.load("frozen").rows(frame, "validation")
    models = [
        validation_rows.assign(prediction=0.5),
        validation_rows.assign(prediction=0.2 + validation_rows["y"] / 2),
    ]
    evidence = foldseal.score("frozen", models, split="validation").audits[0].evidence
    assert evidence["models"][1]["difference"]["p_value"] == p_value
