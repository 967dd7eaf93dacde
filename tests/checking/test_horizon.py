"""`horizon` replaces a label time column, and a passing headline names what was examined."""

from datetime import timedelta

import pandas as pd
import pytest

import foldseal

FRAME = pd.DataFrame(
    {"day": pd.to_datetime(["2020-01-01", "2020-01-02", "2020-01-05"]), "part": list("aab")}
).replace({"a": "train", "b": "test"})


@pytest.mark.parametrize(
    ("horizon", "expected_rules"),
    [
        (0, []),
        ("0", []),
        ("2d", []),
        ("3d", ["purge-violated"]),
        (timedelta(9), ["purge-violated"]),
    ],
)
def test_horizon_sets_the_label_times(horizon, expected_rules):
    report = foldseal.check(FRAME, split="part", time="day", horizon=horizon)
    assert [finding.rule for finding in report.findings] == expected_rules


@pytest.mark.parametrize(
    "keywords",
    [
        {"time": "day", "horizon": 5},
        {"time": "day", "horizon": "soon"},
        {"time": "day", "horizon": 0, "label_time": "day"},
        {"no_time": True, "horizon": 0},
    ],
)
def test_invalid_horizon_is_rejected(keywords):
    with pytest.raises(foldseal.UsageError, match="horizon"):
        foldseal.check(FRAME, split="part", **keywords)


@pytest.mark.parametrize("days", [["2020-01-01", "x", "2020-03-01"], ["x", "y", "z"]])
def test_invalid_time_is_a_finding(days):
    report = foldseal.check(FRAME.assign(day=days), split="part", time="day", horizon="2d")
    assert "value-invalid" in [finding.rule for finding in report.findings]


def test_headline_names_only_the_rules_that_ran():
    (audit,) = foldseal.check(FRAME, split="part", time="day", horizon=0).audits
    assert (
        audit.headline == "no leak found in a search for repeated keys and training on the future"
    )
