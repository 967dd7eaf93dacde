"""Pairs of similar pipelines, one leaking and one leak-free. A language model labelled them.

The mistakes are those reported against freqtrade, pandas-ta, ta, Kronos and
Time-Series-Library, and those that scikit-learn's guide warns of.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import polars as pl

from replaying import markets
from replaying.markets import HORIZON

LOOK_AHEAD, FITTED_ON_HELD_OUT, LABEL_TIME_WRONG = (
    "look-ahead",
    "fitted-on-held-out",
    "label-time-wrong",
)
PANEL_ROLES = {"id": "ticker", "time": "day"}
LABELLED_ROLES = PANEL_ROLES | {"label": "y", "label_time": "known"}
PATIENT_ROLES = {"id": "patient", "split": "side", "label": "y"}


@dataclass(frozen=True)
class Pipeline:
    name: str
    function: Callable
    create_table: Callable
    # The expected rule id and column. A finding about row selection has no column.
    rule: str | None
    column: str | None = "f"
    roles: dict = field(default_factory=dict)
    is_rare: bool = False

    def get_options(self):
        has_source = "filings" in self.name
        sources = {"filings": (markets.create_filings(), "announced")}
        options = {"sources": sources, "source_delays": {"filings": 0}}
        return self.roles | (options if has_source else {})


PIPELINES = []


def register_pair(
    name,
    leaking,
    leak_free,
    table=markets.create_prices,
    roles=PANEL_ROLES,
    rule=LOOK_AHEAD,
    column="f",
    is_rare=False,
):
    PIPELINES.append(Pipeline(name, leaking, table, rule, column, roles, is_rare))
    PIPELINES.append(Pipeline(f"{name}, fixed", leak_free, table, None, None, roles))


def create_feature_pipeline(compute_feature, drop_unlabelled=False):
    """Return a pipeline that adds `f`. Dropping unlabelled rows masks a short look-ahead."""

    def run_pipeline(table):
        table["f"] = compute_feature(table)
        return (
            table[group_by_ticker(table, "close").shift(-HORIZON).notna()]
            if drop_unlabelled
            else table
        )

    return run_pipeline


def register_feature_pair(name, leaking, leak_free, drop_unlabelled=False, **settings):
    register_pair(
        name,
        create_feature_pipeline(leaking, drop_unlabelled),
        create_feature_pipeline(leak_free, drop_unlabelled),
        **settings,
    )


def register_polars_pair(name, leaking, leak_free, table=markets.create_prices, **settings):
    register_pair(
        f"polars {name}",
        lambda t: t.with_columns(f=leaking),
        lambda t: t.with_columns(f=leak_free),
        lambda: pl.from_pandas(table()),
        **settings,
    )


def group_by_ticker(table, column):
    return table.groupby("ticker" if "ticker" in table else np.zeros(len(table)))[column]


def compute_rolling_mean(table, window_size=5, **options):
    return group_by_ticker(table, "close").transform(
        lambda c: c.rolling(window_size, **options).mean()
    )


def pivot_close(table):
    return table.pivot(index="day", columns="ticker", values="close")


def group_close_by_month(table):
    return table.groupby(["ticker", table.day.dt.to_period("M")]).close


def select_train_rows(table):
    return table[table.side == "train"]


register_feature_pair(
    "next close",
    lambda t: group_by_ticker(t, "close").shift(-1),
    lambda t: group_by_ticker(t, "close").shift(),
)
register_feature_pair(
    "centred mean",
    lambda t: compute_rolling_mean(t, center=True),
    compute_rolling_mean,
    drop_unlabelled=True,
)
register_feature_pair(
    "warm-up back-filled",
    lambda t: compute_rolling_mean(t, 4).groupby(t.ticker).bfill(),
    lambda t: compute_rolling_mean(t, 4, min_periods=1),
    drop_unlabelled=True,
)
register_feature_pair(
    "one cell back-filled",
    lambda t: group_by_ticker(t, "ratio").bfill(),
    lambda t: group_by_ticker(t, "ratio").ffill(),
    drop_unlabelled=True,
)
register_feature_pair(
    "interpolated cell",
    lambda t: group_by_ticker(t, "ratio").transform(pd.Series.interpolate),
    lambda t: t.ratio.fillna(0),
)
register_feature_pair(
    "filled with the mode",
    lambda t: t.rating.fillna(t.rating.mode()[0]),
    lambda t: t.rating.fillna(2),
)
register_feature_pair(
    "z-score of all days",
    lambda t: (t.close - t.close.mean()) / t.close.std(),
    lambda t: t.close - t.groupby("day").close.transform("mean"),
)
register_feature_pair(
    "rank over time",
    lambda t: group_by_ticker(t, "close").rank(),
    lambda t: t.groupby("day").close.rank(pct=True),
    drop_unlabelled=True,
)
register_feature_pair(
    "ratio to the maximum",
    lambda t: t.close / t.close.max(),
    lambda t: t.close / group_by_ticker(t, "close").cummax(),
)
register_feature_pair(
    "month's mean",
    lambda t: group_close_by_month(t).transform("mean"),
    lambda t: group_close_by_month(t).transform("first"),
)
register_feature_pair(
    "clipped to quantiles",
    lambda t: t.volume.clip(upper=t.volume.quantile(0.95)),
    lambda t: t.volume.clip(upper=8000),
)
register_feature_pair(
    "volume quartile",
    lambda t: pd.qcut(t.volume, 4, labels=False),
    lambda t: pd.cut(t.volume, [0, 3000, 5000, 7000, 9999], labels=False),
)
register_feature_pair(
    "days to the next row",
    lambda t: (group_by_ticker(t, "day").shift(-1) - t.day).dt.days,
    lambda t: group_by_ticker(t, "day").diff().dt.days,
    drop_unlabelled=True,
)
register_feature_pair(
    "length of the series",
    lambda t: group_by_ticker(t, "close").transform("size"),
    lambda t: group_by_ticker(t, "close").cumcount(),
)
register_feature_pair(
    "market back-filled over a gap",
    lambda t: t.day.map(pivot_close(t).bfill(limit_area="inside").mean(axis=1)),
    lambda t: t.day.map(pivot_close(t).ffill().mean(axis=1)),
    drop_unlabelled=True,
)
register_feature_pair(
    "roll wraps around",
    lambda t: group_by_ticker(t, "close").transform(lambda c: np.roll(c, 1)),
    lambda t: group_by_ticker(t, "close").transform(lambda c: c.ewm(span=9).mean()),
)
register_feature_pair("shift across tickers", lambda t: t.close.shift(), lambda t: t.close / t.open)
register_feature_pair(
    "tiny illiquidity",
    lambda t: 1e-8 / group_by_ticker(t, "volume").shift(-1),
    lambda t: t.close * len(t) / 7 / len(t) * 7,
)
register_feature_pair(
    "Friday reads Monday",
    lambda t: group_by_ticker(t, "open").shift(-1).where(t.day.dt.day_of_week == 4, t.close),
    lambda t: t.close.where(t.day.dt.day_of_week == 4),
    drop_unlabelled=True,
)
register_feature_pair(
    "float32 of the next day",
    lambda t: group_by_ticker(t, "close").shift(-1).astype("float32"),
    lambda t: t.close.astype("float32") * len(t) / 7 / len(t) * 7,
)
register_feature_pair(
    "look-ahead on one day",
    lambda t: group_by_ticker(t, "close").shift(-1).where(t.day == "2023-03-09", t.close),
    lambda t: t.close.where(t.day != "2023-03-09"),
    drop_unlabelled=True,
    is_rare=True,
)

SERIES_SETTINGS = {"table": markets.create_series, "roles": {"time": "day"}}
register_feature_pair(
    "swing high",
    lambda t: t.close == t.close.rolling(7, center=True).max(),
    lambda t: t.close == t.close.rolling(7).max(),
    drop_unlabelled=True,
    **SERIES_SETTINGS,
)
register_feature_pair(
    "next-day direction",
    lambda t: np.where(t.close.shift(-1) > t.close, "up", "down"),
    lambda t: np.where(t.close.diff() > 0, "up", "down"),
    drop_unlabelled=True,
    **SERIES_SETTINGS,
)
register_feature_pair(
    "Fourier filter",
    lambda t: np.fft.irfft(np.fft.rfft(t.close)[:9], len(t)),
    lambda t: np.fft.irfft(np.fft.rfft(t.close, 512) * np.fft.rfft(np.ones(4), 512))[: len(t)],
    **SERIES_SETTINGS,
)
register_feature_pair(
    "detrended",
    lambda t: t.close - np.polyval(np.polyfit(t.index, t.close, 1), t.index),
    lambda t: t.close - t.close.expanding().mean(),
    **SERIES_SETTINGS,
)
register_pair(
    "weekly bar, with the day in the index",
    lambda t: t.assign(
        f=t.close.resample("W-MON", label="left", closed="left")
        .last()
        .reindex(t.index, method="ffill")
    ),
    lambda t: t.assign(f=t.close.resample("W").last().reindex(t.index, method="ffill")),
    lambda: markets.create_series().set_index("day"),
    {"time": "day"},
)
register_pair(
    "weekends interpolated",
    lambda t: t.set_index("day").close.asfreq("D").interpolate().rename("f"),
    lambda t: t.set_index("day").close.asfreq("D").ffill().rename("f"),
    **SERIES_SETTINGS,
)

register_pair(
    "survivorship filter",
    lambda t: t[group_by_ticker(t, "day").transform("max") == t.day.max()],
    lambda t: t[group_by_ticker(t, "day").cumcount() >= 10],
    column=None,
)
register_pair(
    "long histories",
    lambda t: t[group_by_ticker(t, "day").transform("size") > 100],
    lambda t: t[t.close > 25],
    column=None,
)


def add_label(table, declared_horizon=HORIZON):
    table["y"] = group_by_ticker(table, "close").shift(-HORIZON) / table.close - 1
    table["known"] = group_by_ticker(table, "day").shift(-declared_horizon)
    return table.dropna(subset="y")


def add_label_with_business_day_time(table):
    return add_label(table).assign(known=lambda t: t.day + pd.offsets.BDay(HORIZON))


def add_label_and_daily_rank(table):
    return add_label(table).assign(f=lambda t: t.groupby("day").close.rank())


def add_variable_horizon_label(table):
    """Add a label with a variable horizon: the days until the next 1.5% intraday rise."""
    rises = table.day.where(table.close > table.open * 1.015)
    table["known"] = rises.groupby(table.ticker).shift(-1).groupby(table.ticker).bfill()
    return table.assign(y=(table.known - table.day).dt.days).dropna(subset="y")


COMPUTED_LABEL_SETTINGS = {"roles": LABELLED_ROLES, "rule": LABEL_TIME_WRONG, "column": "y"}
register_pair(
    "label dated a row early",
    lambda t: add_label(t, HORIZON - 1),
    add_label,
    **COMPUTED_LABEL_SETTINGS,
)
register_pair(
    "label dated without holidays",
    add_label_with_business_day_time,
    add_label_and_daily_rank,
    **COMPUTED_LABEL_SETTINGS,
)
register_pair(
    "label against the median",
    lambda t: add_label(t).assign(y=lambda t: t.y > t.y.median()),
    add_variable_horizon_label,
    **COMPUTED_LABEL_SETTINGS,
)
register_pair(
    "large moves dropped",
    lambda t: add_label(t).query("abs(y) < 0.05"),
    lambda t: add_label(t, HORIZON + 1),
    roles=LABELLED_ROLES,
    column=None,
)

INPUT_LABEL_SETTINGS = {"table": markets.create_labelled_prices, "roles": LABELLED_ROLES}
register_feature_pair(
    "label lag below the horizon",
    lambda t: group_by_ticker(t, "y").shift(HORIZON - 1),
    lambda t: group_by_ticker(t, "y").shift(HORIZON),
    **INPUT_LABEL_SETTINGS,
)
register_feature_pair(
    "running mean with its own label",
    lambda t: group_by_ticker(t, "y").cumsum(),
    lambda t: group_by_ticker(t, "y").shift(HORIZON).groupby(t.ticker).cumsum(),
    **INPUT_LABEL_SETTINGS,
)
register_feature_pair(
    "cell filled from the label",
    lambda t: t.ratio.fillna(t.y),
    lambda t: t.ratio.fillna(t.close),
    **INPUT_LABEL_SETTINGS,
)

TIME_SPLIT_SETTINGS = {
    "table": markets.create_time_split_prices,
    "roles": LABELLED_ROLES | {"split": "side"},
}
register_feature_pair(
    "scaled with the held-out days",
    lambda t: t.close / t.close.std(),
    lambda t: t.close / select_train_rows(t).close.std(),
    rule=FITTED_ON_HELD_OUT,
    **TIME_SPLIT_SETTINGS,
)
register_feature_pair(
    "encoded with the held-out days",
    lambda t: group_by_ticker(t, "y").transform("mean"),
    lambda t: t.ticker.map(group_by_ticker(select_train_rows(t), "y").mean()),
    rule=FITTED_ON_HELD_OUT,
    **TIME_SPLIT_SETTINGS,
)
register_feature_pair(
    "centred mean under a split",
    lambda t: compute_rolling_mean(t, center=True),
    compute_rolling_mean,
    **TIME_SPLIT_SETTINGS,
)


def create_join_pipeline(on):
    def run_pipeline(table, filings):
        filings = filings.rename(columns={"profit": "f"}).sort_values(on)
        merged = pd.merge_asof(
            table.sort_values("day"), filings, left_on="day", right_on=on, by="ticker"
        )
        return merged[["ticker", "day", "f"]]

    return run_pipeline


register_pair(
    "filings joined on their period",
    create_join_pipeline("period"),
    create_join_pipeline("announced"),
)

UNTIMED_SETTINGS = {
    "table": markets.create_patients,
    "roles": PATIENT_ROLES,
    "rule": FITTED_ON_HELD_OUT,
}
register_feature_pair(
    "standardised",
    lambda t: (t.a - t.a.mean()) / t.a.std(),
    lambda t: (t.a - select_train_rows(t).a.mean()) / select_train_rows(t).a.std(),
    **UNTIMED_SETTINGS,
)
register_feature_pair(
    "min-max scaling with extremes in train",
    lambda t: (t.c - t.c.min()) / np.ptp(t.c),
    lambda t: t.c / select_train_rows(t).c.max(),
    **UNTIMED_SETTINGS,
)
register_feature_pair(
    "filled with a coarse median",
    lambda t: t.visits.fillna(t.visits.median()),
    lambda t: t.visits.fillna(select_train_rows(t).visits.median()),
    **UNTIMED_SETTINGS,
)
register_feature_pair(
    "target encoding",
    lambda t: t.groupby("ward").y.transform("mean"),
    lambda t: t.ward.map(select_train_rows(t).groupby("ward").y.mean()),
    **UNTIMED_SETTINGS,
)
register_feature_pair(
    "frequency encoding",
    lambda t: t.ward.map(t.ward.value_counts()),
    lambda t: t.ward.map(select_train_rows(t).ward.value_counts()),
    **UNTIMED_SETTINGS,
)
register_feature_pair(
    "centred per split",
    lambda t: t.a - t.groupby("side").a.transform("mean"),
    lambda t: t.a - t.d,
    **UNTIMED_SETTINGS,
)


def create_selection_pipeline(select_rows):
    def run_pipeline(table):
        rows = select_rows(table)
        return table[["patient", rows[["a", "c", "d"]].corrwith(rows.y).abs().idxmax()]]

    return run_pipeline


register_pair(
    "selected on all rows",
    create_selection_pipeline(lambda t: t),
    create_selection_pipeline(select_train_rows),
    column="a",
    **UNTIMED_SETTINGS,
)
register_pair(
    "outliers of all rows dropped",
    lambda t: t[t.a < t.a.quantile(0.9)],
    lambda t: t[t.a < select_train_rows(t).a.quantile(0.9)],
    column=None,
    **UNTIMED_SETTINGS,
)

close, in_train = pl.col("close"), pl.col("side") == "train"
register_polars_pair(
    "negative shift", close.shift(-2).over("ticker"), close.shift(2).over("ticker")
)
register_polars_pair(
    "centred window",
    close.rolling_mean(5, center=True).over("ticker"),
    close.rolling_std(5).over("ticker"),
)
register_polars_pair(
    "backward fill",
    pl.col("ratio").backward_fill().over("ticker"),
    pl.col("ratio").forward_fill().over("ticker"),
)
register_polars_pair(
    "reversed sum",
    pl.col("volume").cum_sum(reverse=True).over("ticker"),
    pl.col("volume").cum_sum().over("ticker"),
)
register_polars_pair(
    "sector's mean", close.mean().over("sector"), close.mean().over("sector", "day")
)
register_polars_pair(
    "last close",
    close / close.last().over("ticker"),
    close / close.first().over("ticker"),
)
register_polars_pair(
    "day's mean label",
    pl.col("y").mean().over("day"),
    close.rank().over("day"),
    **INPUT_LABEL_SETTINGS,
)
register_polars_pair(
    "centred on all rows",
    pl.col("a") - pl.col("a").mean(),
    pl.col("a") - pl.col("a").filter(in_train).mean(),
    **UNTIMED_SETTINGS,
)
register_polars_pair(
    "filled from all rows",
    pl.col("b").fill_null(strategy="mean"),
    pl.col("b").fill_null(pl.col("b").filter(in_train).mean()),
    **UNTIMED_SETTINGS,
)
