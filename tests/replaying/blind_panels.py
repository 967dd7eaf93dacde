"""Features of a daily panel. Most leaks precede a leak-free variant."""

import numpy as np
import pandas as pd
import polars as pl

from replaying.blind_case import PANEL

POLARS = PANEL.to_polars()
CLOSE = pl.col("close")
VOLUME = pl.col("volume")


@PANEL.mark_leaking("scaled")
def standardize_per_ticker(df):
    close = df.groupby("ticker")["close"]
    return df.assign(scaled=(df["close"] - close.transform("mean")) / close.transform("std"))


@PANEL.mark_clean
def standardize_per_day(df):
    close = df.groupby("date")["close"]
    return df.assign(scaled=(df["close"] - close.transform("mean")) / close.transform("std"))


@PANEL.mark_leaking("filled")
def fill_forward_then_backward(df):
    # Only the first row of one late listing is left for the backward fill.
    return df.assign(filled=df.groupby("ticker")["volume"].transform(lambda v: v.ffill().bfill()))


@PANEL.mark_clean
def fill_forward_then_with_daily_median(df):
    daily_median = df.groupby("date")["volume"].transform("median")
    return df.assign(filled=df.groupby("ticker")["volume"].ffill().fillna(daily_median))


@PANEL.mark_leaking("previous", is_rare=True)
def lag_across_ticker_boundary(df):
    df = df.sort_values(["ticker", "date"])
    return df.assign(previous=df["close"].shift(1))


@PANEL.mark_clean
def lag_by_negative_shift_of_descending_rows(df):
    df = df.sort_values(["ticker", "date"], ascending=[True, False])
    return df.assign(previous=df.groupby("ticker")["close"].shift(-1))


@PANEL.mark_leaking("average")
def assign_rolling_mean_by_position(df):
    by_ticker = df.groupby("ticker")["close"].rolling(5, min_periods=1).mean()
    return df.assign(average=by_ticker.to_numpy())


@PANEL.mark_clean
def assign_rolling_mean_by_index(df):
    by_ticker = df.groupby("ticker")["close"].rolling(5, min_periods=1).mean()
    return df.assign(average=by_ticker.droplevel(0))


@PANEL.mark_leaking(None)
def keep_tickers_traded_on_last_day(df):
    survivors = df.loc[df["date"] == df["date"].max(), "ticker"]
    return df[df["ticker"].isin(survivors)]


@PANEL.mark_clean
def drop_warm_up_rows(df):
    momentum = df["close"] / df.groupby("ticker")["close"].shift(15) - 1
    return df.assign(momentum=momentum).dropna(subset=["momentum"]).reset_index(drop=True)


def _compute_market_return(wide):
    return (wide / wide.shift(1) - 1).mean(axis=1)


@PANEL.mark_leaking("market")
def compute_market_return_of_complete_tickers(df):
    wide = df.pivot(index="date", columns="ticker", values="close").ffill(limit=5)
    return df.assign(market=df["date"].map(_compute_market_return(wide.dropna(axis=1))))


@PANEL.mark_clean
def compute_market_return_of_traded_tickers(df):
    wide = df.pivot(index="date", columns="ticker", values="close")
    return df.assign(market=df["date"].map(_compute_market_return(wide)))


@PANEL.mark_leaking("before_halt")
def flag_day_before_halt(df):
    time_gap = df.groupby("ticker")["date"].shift(-1) - df["date"]
    expected_gap_days = np.where(df["date"].dt.day_of_week == 4, 3, 1)
    return df.assign(before_halt=time_gap.dt.days > expected_gap_days)


@PANEL.mark_clean
def count_days_since_previous_row_and_listing(df):
    dates = df.groupby("ticker")["date"]
    return df.assign(
        wait=dates.diff().dt.days,
        age=(df["date"] - dates.transform("min")).dt.days,
    )


@PANEL.mark_leaking("month_end")
def derive_month_end_from_data(df):
    last = df.groupby(df["date"].dt.to_period("M"))["date"].transform("max")
    return df.assign(month_end=(last - df["date"]).dt.days)


@PANEL.mark_clean
def derive_month_end_from_calendar(df):
    return df.assign(
        month_end=df["date"].dt.days_in_month - df["date"].dt.day,
        next_session=df["date"] + pd.offsets.BDay(1),
    )


@PANEL.mark_leaking("size")
def bin_by_full_sample_quantile(df):
    large = df["close"] > df["close"].quantile(0.6)
    return df.assign(size=np.where(large, "large", "small"))


@PANEL.mark_clean
def bin_by_fixed_edges(df):
    size = pd.cut(df["close"], [0, 50, 90, np.inf], labels=["small", "middle", "large"])
    return df.assign(size=size, sector=df["sector"].astype("category"))


@PANEL.mark_clean
def add_columns_in_place(df):
    df["change"] = df.groupby("ticker")["close"].diff()
    df["close"] = np.log(df["close"])
    df["constant"] = 1
    df["empty"] = np.nan
    df["infinite"] = df["close"] / 0.0
    return df


@PANEL.mark_leaking("sector_total")
def accumulate_sector_volume_in_ticker_order(df):
    df = df.sort_values(["ticker", "date"])
    return df.assign(sector_total=df.groupby("sector")["volume"].cumsum())


@PANEL.mark_clean
def accumulate_sector_volume_by_day(df):
    daily = df.groupby(["sector", "date"])["volume"].sum()
    total = daily.groupby("sector").cumsum().rename("sector_total").reset_index()
    return df.merge(total, on=["sector", "date"])


@POLARS.mark_leaking("rank")
def rank_within_sector(df):
    return df.with_columns(rank=CLOSE.rank().over("sector"))


@POLARS.mark_clean
def rank_within_sector_and_date(df):
    return df.with_columns(rank=CLOSE.rank().over("sector", "date"), peers=pl.len().over("date"))


@POLARS.mark_leaking("filled")
def interpolate_missing_volumes(df):
    return df.with_columns(filled=VOLUME.interpolate().over("ticker"))


@POLARS.mark_clean
def fill_missing_volumes_with_trailing_mean(df):
    trailing = VOLUME.cum_sum().forward_fill() / VOLUME.cum_count()
    return df.with_columns(filled=VOLUME.fill_null(trailing.over("ticker")))


@POLARS.mark_leaking(None)
def keep_top_tickers_by_full_sample_volume(df):
    return df.filter(VOLUME.mean().over("ticker").rank("dense", descending=True) <= 3)


@POLARS.mark_clean
def keep_top_tickers_by_daily_volume(df):
    return df.filter(VOLUME.rank(descending=True).over("date") <= 3)


@POLARS.mark_leaking("rebased")
def rebase_to_last_close(df):
    return df.with_columns(rebased=CLOSE / CLOSE.last().over("ticker"))


@POLARS.mark_clean
def rebase_to_first_close(df):
    return df.with_columns(rebased=CLOSE / CLOSE.first().over("ticker")).sort("rebased")


@POLARS.mark_leaking("rows")
def count_all_ticker_rows(df):
    return df.with_columns(rows=pl.len().over("ticker"))


@POLARS.mark_clean
def count_earlier_ticker_rows(df):
    return df.lazy().with_columns(rows=pl.int_range(pl.len()).over("ticker")).collect()
