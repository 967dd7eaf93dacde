"""A table in any time or label format matches its frozen rows and can be scored."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

import foldseal

WEEKS = pd.date_range("2020-11-02", periods=40, freq="7D", unit="ms")
COUNTS = np.arange(40)
TIMES = {
    "quarters": ({"t": [f"Q{n % 4 + 1} {2010 + n // 4}" for n in COUNTS]}, {}),
    "weeks": ({"t": WEEKS.strftime("%GW%V")}, {}),
    "periods": ({"t": pd.period_range("2020-01", periods=40, freq="M")}, {}),
    "weeks that end on Friday": ({"t": WEEKS.to_period("W-FRI")}, {}),
    "epochs": ({"t": WEEKS.astype(np.int64) + 1500}, {"time_unit": "ms"}),
    "eras": ({"t": [f"era{n}" for n in COUNTS]}, {"time_unit": "step"}),
    "local midnights": ({"t": WEEKS.tz_localize("America/New_York")}, {}),
    "year and week": ({"year": WEEKS.strftime("%G"), "week": WEEKS.strftime("%V")}, {}),
    "date and time": ({"date": WEEKS.strftime("%Y.%m.%d"), "time": "09:30"}, {}),
    "day first": ({"t": WEEKS.strftime("%d/%m/%Y")}, {}),
}


@pytest.mark.parametrize("time_format", TIMES)
def test_source_table_matches_frozen_rows(time_format):
    columns, options = TIMES[time_format]
    frame = pd.DataFrame({**columns, "y": COUNTS * 0.37 % 1})
    frame.to_csv("t.csv", index=False)
    roles = {"time": list(columns), "horizon": 1, "label": "y", **options}
    foldseal.freeze("t.csv", "d", test_labels="labels.csv", **roles)
    assert foldseal.folds("d").ok
    plan = foldseal.load("d")
    test = plan.rows(frame, "test")
    assert test.index.tolist() == list(range(31, 39))
    assert len(plan.rows(pl.read_csv("t.csv"), "train")) == 22
    report = foldseal.score("d", test.assign(prediction=frame["y"]), test_labels="labels.csv")
    assert report.audits[0].evidence["metrics"]["mean_squared_error"] == 0


@pytest.mark.parametrize(
    "classes", [["001", "1", "02"], ["NA", "EU", "null"], ["1.50", "1.5", "x"]]
)
def test_similar_class_names_stay_distinct(classes):
    frame = pd.DataFrame({"id": range(30), "y": classes * 10})
    foldseal.freeze(frame, "d", id="id", label="y", label_kind="classes", test_labels="labels.csv")
    plan = foldseal.load("d")
    assert set(plan.rows(frame, "train")["y"]) == set(classes)
    predicted = plan.rows(frame, "test").assign(prediction=frame["y"])
    report = foldseal.score("d", predicted, test_labels="labels.csv")
    assert report.audits[0].evidence["metrics"]["error_rate"] == 0
