"""A short run of benchmarks/simulation.py. The thresholds allow for Monte Carlo error."""

import runpy
from pathlib import Path

import pytest

SIMULATION = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "simulation.py"))


def test_mean_type_1_error_coverage_and_power_meet_thresholds():
    settings = SIMULATION["SETTINGS"]
    rates = [SIMULATION["simulate_setting"](setting, 50) for setting in settings]
    fixed_model_rates = [
        rate for rate, setting in zip(rates, settings, strict=True) if not setting.feature_count
    ]
    assert sum(rate.false_positive_rate for rate in rates) / len(rates) <= 0.075
    assert sum(rate.coverage for rate in rates) / len(rates) >= 0.92
    assert sum(rate.power for rate in fixed_model_rates) >= 0.8 * sum(
        rate.baseline_power for rate in fixed_model_rates
    )


@pytest.mark.parametrize("name", ["Series of 240, span 20, biased", "40 uneven groups"])
def test_dependent_rows_meet_type_1_error_and_coverage_thresholds(name):
    (setting,) = (setting for setting in SIMULATION["SETTINGS"] if setting.name == name)
    rates = SIMULATION["simulate_setting"](setting, 600)
    assert rates.false_positive_rate <= 0.095
    assert min(rates.coverage, rates.difference_coverage) >= 0.9


def test_pooled_interval_meets_mean_type_1_error_and_coverage_thresholds():
    rates = [
        SIMULATION["simulate_setting"](setting, 60) for setting in SIMULATION["POOLED_SETTINGS"]
    ]
    assert sum(rate.false_positive_rate for rate in rates) / len(rates) <= 0.075
    assert sum(rate.coverage for rate in rates) / len(rates) >= 0.92


def test_best_model_interval_meets_thresholds_that_the_unadjusted_interval_misses():
    names = ("400 rows", "Series of 240, span 20, biased", "40 uneven groups")
    rates = [
        SIMULATION["simulate_selection"](selection, 50)
        for selection in SIMULATION["SELECTION_SETTINGS"]
        if selection.setting.name in names
    ]
    assert sum(rate.false_positive_rate for rate in rates) / len(rates) <= 0.075
    assert sum(rate.coverage for rate in rates) / len(rates) >= 0.92
    assert sum(rate.unadjusted_false_positive_rate for rate in rates) / len(rates) > 0.3
