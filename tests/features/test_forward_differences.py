"""`check` reports forward differences in features and labels, but not backward ones."""

import numpy as np
import pandas as pd
import pytest

from support.features import check_panel, list_findings, make_price_panel

FORMULAS = {
    "difference": lambda current, other: other - current,
    "negated difference": lambda current, other: current - other,
    "return": lambda current, other: other / current - 1,
    "float32 return": lambda current, other: (other / current - 1).astype("float32"),
    "rounded percentage": lambda current, other: (100 * (other / current - 1)).round(2),
    "log return": lambda current, other: np.log(other) - np.log(current),
}


@pytest.mark.parametrize("horizon", [1, 12])
@pytest.mark.parametrize("formula", FORMULAS)
def test_only_forward_difference_is_reported(formula, horizon):
    panel = make_price_panel()
    prices, compute = panel.groupby("stock").price, FORMULAS[formula]
    panel["forward"] = compute(panel.price, prices.shift(-horizon))
    panel["backward"] = compute(prices.shift(horizon), panel.price)
    shuffled = panel.sample(frac=1, random_state=0)
    assert list_findings(check_panel(shuffled)) == [("look-ahead", "forward")]


def test_forward_difference_of_integers_is_reported():
    panel = make_price_panel()
    panel["units"] = np.random.default_rng(0).poisson(20, len(panel))
    panel["made"] = panel.groupby("stock").units.diff(-3)
    assert list_findings(check_panel(panel)) == [("look-ahead", "made")]


@pytest.mark.parametrize("lag", [1, 3])
def test_backward_return_with_lagged_copy_is_not_reported(lag):
    panel = make_price_panel()
    panel["copy"] = panel.groupby("stock").price.shift(lag)
    panel["made"] = panel.price / panel["copy"] - 1
    audit = check_panel(panel)
    assert audit.ok
    assert not audit.notes


def test_lagged_source_without_original_produces_note():
    panel = make_price_panel()
    panel["prev_price"] = panel.groupby("stock").price.shift()
    audit = check_panel(panel.assign(made=panel.price - panel.prev_price).drop(columns="price"))
    assert audit.ok
    assert any("prev_price" in note for note in audit.notes)


def test_running_total_and_calendar_columns_are_not_reported():
    panel = make_price_panel()
    panel["total"] = panel.groupby("stock").volume.cumsum() - panel.volume
    panel["weekday"] = panel.day.dt.day_of_week**2
    panel["weekday_step"] = panel.groupby("stock").weekday.diff(2)
    panel["age"] = panel.groupby("stock").cumcount() + 1
    assert check_panel(panel.assign(inverse_age=1 / panel.age)).ok


@pytest.mark.parametrize(
    ("days", "expected"),
    [(4, [("label-time-wrong", None)]), (5, []), (0, [("label-time-wrong", None)])],
)
def test_label_time_must_cover_return_horizon(days, expected):
    panel = make_price_panel(horizon=5)
    panel["known"] = panel.day + pd.Timedelta(days=days)
    assert list_findings(check_panel(panel)) == expected
