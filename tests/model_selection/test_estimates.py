"""Bootstrap and jackknife confidence intervals, for any resample size."""

import numpy as np
import pandas as pd
import pytest

from support.tables import create_plan, make_policy

FRAME = pd.DataFrame({"y": np.random.RandomState(0).standard_normal(400)})


def compute_mean(rows):
    return rows["y"].mean()


@pytest.mark.parametrize("size_option", [{}, {"size": 100}])
def test_standard_error_and_intervals_are_scaled_to_sample_size(size_option):
    result = create_plan(FRAME, "d", make_policy("bootstrap", **size_option)).estimate(
        compute_mean, FRAME
    )
    assert result.standard_error == pytest.approx(FRAME["y"].sem(), rel=0.07)
    margin = 1.959964 * result.standard_error
    normal_interval = (result.value - margin, result.value + margin)
    assert result.interval(0.95, "normal") == pytest.approx(normal_interval)
    assert result.interval() == pytest.approx(normal_interval, abs=0.012)
    assert result.interval() != result.interval(0.95, "normal")


def test_jackknife_supports_only_normal_intervals(usage_error_snapshot):
    result = create_plan(FRAME[:20], "d", "leave-one-out").estimate(compute_mean, FRAME[:20])
    assert result.interval(0.9) == result.interval(0.9, "normal")
    for method in ("percentile", "bca"):
        with usage_error_snapshot():
            result.interval(0.9, method)
