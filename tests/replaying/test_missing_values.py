import numpy as np
import pandas as pd
import pytest

import foldseal


@pytest.mark.parametrize("missing_values", [-999, None])
def test_declared_missing_values_are_not_permuted(missing_values):
    values = np.random.default_rng(0).normal(size=60)
    values[::3] = -999
    frame = pd.DataFrame({"day": pd.date_range("2021-01-01", periods=60), "x": values})
    outputs = []

    def copy_feature(table):
        outputs.append(table.copy())
        return table.assign(doubled=table["x"] * 2)

    assert foldseal.replay(copy_feature, frame, time="day", missing_values=missing_values).ok
    is_missing = values == -999
    full_length = [table for table in outputs if len(table) == len(frame)]
    moved_count = sum(((table["x"] == -999) & ~is_missing).any() for table in full_length)
    assert (moved_count == 0) == (missing_values is not None)
