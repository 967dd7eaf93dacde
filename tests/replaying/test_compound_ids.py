from itertools import product

import numpy as np
import pandas as pd
import pytest

import foldseal

IDS = ["store", "item"]
SERIES = [("b", 2), ("a", 2), ("a", 1)]
DAYS = pd.date_range("2024-01-01", periods=30)
FRAME = pd.DataFrame(
    [(*ids, day) for ids, day in product(SERIES, DAYS)], columns=[*IDS, "day"]
).assign(sales=np.random.default_rng(0).random(len(SERIES) * len(DAYS)))


@pytest.mark.parametrize(("shift", "expected"), [(1, set()), (-1, {"look-ahead"})])
def test_reordered_output_is_matched_on_all_id_columns(shift, expected):
    def add_feature(frame):
        return frame.assign(feature=frame.groupby(IDS).sales.shift(shift))[::-1]

    report = foldseal.replay(add_feature, FRAME, id=IDS, time="day")
    assert {finding.rule for finding in report.findings} == expected


def test_unknown_id_combination_is_rejected():
    def change_item(frame):
        return frame.assign(item=frame["item"].mask(frame.store == "b", 1))

    with pytest.raises(foldseal.UsageError, match="combination of ids"):
        foldseal.replay(change_item, FRAME, id=IDS, time="day")
