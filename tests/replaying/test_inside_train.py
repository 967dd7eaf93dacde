"""With `--time` and `--split`, a look-ahead inside train fails, and a fit on train passes."""

import numpy as np
import pandas as pd
import pytest

import foldseal
from replaying import markets
from replaying.corpus import LABELLED_ROLES, compute_rolling_mean, group_by_ticker
from support.running import mentions_option


def standardize(table, values):
    fitted = values[table.side == "train"]
    return (values - fitted.mean()) / fitted.std()


def rescale(table, values):
    fitted = values.where(table.side == "train").groupby(table.ticker)
    return (values - fitted.transform("min")) / (fitted.transform("max") - fitted.transform("min"))


def get_returns(table):
    return group_by_ticker(table, "close").pct_change()


def select_train(table, values):
    return values[table.side == "train"]


def replay_feature(feature, **options):
    table = markets.create_time_split_prices()
    table.loc[(table.ticker == "EE") & table.day.between("2023-03-06", "2023-03-14"), "open"] = None
    return foldseal.replay(
        lambda t: t.assign(f=feature(t)), table, split="side", **LABELLED_ROLES, **options
    )


LEAKS = {
    "back-fill": lambda t: group_by_ticker(t, "open").bfill(),
    "scaled back-fill": lambda t: standardize(t, group_by_ticker(t, "open").bfill()),
    "interpolation": lambda t: group_by_ticker(t, "open").transform(pd.Series.interpolate),
    "warm-up": lambda t: compute_rolling_mean(t, 4).groupby(t.ticker).bfill(),
    "centred in train": lambda t: compute_rolling_mean(t[t.side == "train"], center=True),
    "filled from the label": lambda t: t.open.fillna(t.y),
}
FITS = {
    "scaled returns": lambda t: standardize(t, get_returns(t)),
    "range of a window": lambda t: rescale(t, compute_rolling_mean(t)),
    "mean imputation": lambda t: t.open.fillna(select_train(t, t.open).mean()),
    "median return": lambda t: get_returns(t).fillna(select_train(t, get_returns(t)).median()),
    "window imputation": lambda t: t.open.fillna(select_train(t, compute_rolling_mean(t)).median()),
    "clipped window": lambda t: compute_rolling_mean(t).clip(
        *select_train(t, compute_rolling_mean(t)).quantile([0.05, 0.95])
    ),
    "rare flag": lambda t: (
        compute_rolling_mean(t) > select_train(t, compute_rolling_mean(t)).quantile(0.97)
    ),
    "deciles": lambda t: np.digitize(
        get_returns(t), pd.qcut(select_train(t, get_returns(t)), 10, retbins=True)[1]
    ),
    "weekday encoding": lambda t: t.day.dt.day_of_week.map(
        select_train(t, t.y).groupby(t.day.dt.day_of_week).mean()
    ),
    "smoothed scaler": lambda t: standardize(t, get_returns(t)).groupby(t.ticker).cumsum(),
}


@pytest.mark.parametrize("name", LEAKS)
def test_look_ahead_within_train_split_is_detected(name):
    findings = replay_feature(LEAKS[name]).findings
    assert [(finding.rule.value, finding.column) for finding in findings] == [("look-ahead", "f")]


@pytest.mark.parametrize("name", FITS)
def test_preprocessing_fitted_on_train_split_has_no_findings(name):
    assert replay_feature(FITS[name]).findings == []


def test_headline_names_untested_column_and_runs_option():
    assert "'f'" in replay_feature(FITS["deciles"]).audits[0].headline
    assert mentions_option(replay_feature(FITS["deciles"], runs=5).audits[0].headline, "--runs")
