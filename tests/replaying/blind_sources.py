"""Joins to sources with publication delays. Most leaks precede a leak-free variant."""

import pandas as pd
import polars as pl

from replaying.blind_case import NEWS, REPORTS, SHARE_SPLITS

POLARS_REPORTS = REPORTS.to_polars()
POLARS_NEWS = NEWS.to_polars()


def _join_earnings(df, reports, on):
    reports = reports.sort_values([on, "announced"])[["ticker", on, "eps"]]
    joined = pd.merge_asof(
        df.sort_values("date"), reports, left_on="date", right_on=on, by="ticker"
    )
    return joined.drop(columns=on)


@REPORTS.mark_leaking("eps")
def join_earnings_at_period_end(df, reports):
    return _join_earnings(df, reports, on="period_end")


@REPORTS.mark_clean
def join_earnings_at_announcement(df, reports):
    return _join_earnings(df, reports, on="announced")


@REPORTS.mark_leaking("eps")
def join_restated_earnings_at_first_announcement(df, reports):
    periods = reports.sort_values("announced").groupby(["ticker", "period_end"], as_index=False)
    latest = periods.agg(announced=("announced", "first"), eps=("eps", "last"))
    return _join_earnings(df, latest, on="announced")


@REPORTS.mark_clean
def join_originally_announced_earnings(df, reports):
    first = reports.sort_values("announced").drop_duplicates(["ticker", "period_end"])
    return _join_earnings(df, first, on="announced")


@REPORTS.mark_leaking("eps", is_rare=True)
def join_earnings_after_fixed_lag(df, reports):
    first = reports.sort_values("announced").drop_duplicates(["ticker", "period_end"])
    assumed = first.assign(assumed=first["period_end"] + pd.offsets.BDay(13))
    return _join_earnings(df, assumed, on="assumed")


@REPORTS.mark_clean
def join_earnings_after_lag_and_announcement(df, reports):
    lagged = reports["period_end"] + pd.offsets.BDay(13)
    assumed = lagged.where(lagged > reports["announced"], reports["announced"])
    return _join_earnings(df, reports.assign(assumed=assumed), on="assumed")


def _join_reports(df, reports, strategy):
    return df.sort("date").join_asof(
        reports.sort("announced"),
        left_on="date",
        right_on="announced",
        by="ticker",
        strategy=strategy,
        check_sortedness=False,
    )


@POLARS_REPORTS.mark_leaking("eps")
def join_nearest_report(df, reports):
    return _join_reports(df, reports, "nearest").select(*df.columns, "eps")


@POLARS_REPORTS.mark_clean
def compute_latest_report_age(df, reports):
    joined = _join_reports(df, reports, "backward")
    return joined.with_columns(age=(pl.col("date") - pl.col("announced")).dt.total_days())


@POLARS_REPORTS.mark_leaking("surprise")
def subtract_mean_of_all_reports(df, reports):
    reports = reports.with_columns(surprise=pl.col("eps") - pl.col("eps").mean().over("ticker"))
    return _join_reports(df, reports, "backward").select(*df.columns, "surprise")


@POLARS_REPORTS.mark_clean
def subtract_previous_report(df, reports):
    reports = reports.sort("announced").with_columns(surprise=pl.col("eps").diff().over("ticker"))
    return _join_reports(df, reports, "backward").select(*df.columns, "surprise")


@SHARE_SPLITS.mark_leaking("adjusted")
def back_adjust_prices_for_splits(df, splits):
    adjusted = df["close"]
    for split in splits.itertuples():
        is_before_split = (df["ticker"] == split.ticker) & (df["date"] < split.effective)
        adjusted = adjusted.mask(is_before_split, adjusted / split.ratio)
    return df.assign(adjusted=adjusted)


@SHARE_SPLITS.mark_clean
def count_days_until_announced_split(df, splits):
    days = pd.Series(float("nan"), index=df.index)
    for split in splits.itertuples():
        is_pending = (df["ticker"] == split.ticker) & df["date"].between(
            split.announced, split.effective
        )
        days = days.mask(is_pending, (split.effective - df["date"]).dt.days)
    return df.assign(days_until=days)


def _join_tone(df, news, bar):
    tone = news.group_by(time=bar).agg(pl.col("tone").sum())
    return df.join(tone, on="time", how="left").with_columns(pl.col("tone").fill_null(0))


@POLARS_NEWS.mark_leaking("tone")
def floor_news_time_to_bar(df, news):
    return _join_tone(df, news, pl.col("published").dt.truncate("10m"))


@POLARS_NEWS.mark_clean
def ceil_news_time_to_bar(df, news):
    return _join_tone(df, news, pl.col("published").dt.truncate("10m").dt.offset_by("10m"))
