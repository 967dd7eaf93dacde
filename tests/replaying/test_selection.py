"""Feature selection on all rows is detected, even if the best features lead by a wide margin."""

import numpy as np
import pandas as pd
import pytest

import foldseal

FEATURES = list("abcdefgh")
SCORES = {
    "pearson": lambda rows: rows[FEATURES].corrwith(rows.y).abs(),
    "spearman": lambda rows: rows[FEATURES].rank().corrwith(rows.y).abs(),
    "variance": lambda rows: rows[FEATURES].var(),
}


@pytest.mark.parametrize("time", [None, "day"])
@pytest.mark.parametrize("score", SCORES)
@pytest.mark.parametrize("uses_held_out", [True, False])
def test_feature_selection_fails_only_if_it_uses_held_out_rows(score, time, uses_held_out):
    rng = np.random.default_rng(4)
    table = pd.DataFrame(rng.normal(size=(400, 8)), columns=FEATURES)
    table["y"] = rng.integers(0, 2, 400)
    table[["c", "f"]] = table[["c", "f"]].add(4 * table.y, axis=0) * 50
    table["day"] = pd.date_range("2020-01-01", periods=400)
    table["side"] = np.where(table.index < 340, "train", "test")

    def select_features(input_table):
        rows = input_table if uses_held_out else input_table[input_table.side == "train"]
        return input_table[["day", *sorted(SCORES[score](rows).nlargest(2).index)]]

    report = foldseal.replay(select_features, table, time=time, split="side", label="y")
    expected = {"fitted-on-held-out"} if uses_held_out else set()
    assert {finding.rule.value for finding in report.findings} == expected
