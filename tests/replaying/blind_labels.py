"""Pipelines that read or compute a label. Most leaks precede a leak-free variant."""

import numpy as np
import pandas as pd
import polars as pl

from replaying.blind_case import LABEL_TIME_WRONG, LABELLED, LABELLING
from replaying.blind_tables import HORIZON

POLARS_LABELLED = LABELLED.to_polars()
POLARS_LABELLING = LABELLING.to_polars()
CLOSE = pl.col("close")
TARGET = pl.col("target")


@LABELLED.mark_leaking("last_target")
def lag_label_by_less_than_horizon(df):
    return df.assign(last_target=df.groupby("ticker")["target"].shift(HORIZON - 1))


@LABELLED.mark_clean
def lag_label_by_horizon(df):
    return df.assign(last_target=df.groupby("ticker")["target"].shift(HORIZON))


@LABELLED.mark_leaking("peers")
def sum_same_day_labels_of_other_tickers(df):
    labels = df["target"].fillna(0)
    return df.assign(peers=labels.groupby(df["date"]).transform("sum") - labels)


@LABELLED.mark_clean
def join_mean_label_at_label_time(df):
    known = df.groupby("target_time")["target"].mean()
    return df.assign(peers=df["date"].map(known))


def _predict_walk_forward(df, time_column):
    """Regress the label on the log price, refitting each month."""
    x, y = np.log(df["close"].to_numpy()), df["target"].to_numpy()
    month = df["date"].dt.to_period("M").dt.start_time
    prediction = np.full(len(df), np.nan)
    for start in month.unique():
        is_known = (df[time_column] < start).to_numpy() & ~np.isnan(y)
        if is_known.sum() > 10:
            is_in_month = (month == start).to_numpy()
            prediction[is_in_month] = np.polyval(
                np.polyfit(x[is_known], y[is_known], 1), x[is_in_month]
            )
    return df[["ticker", "date"]].assign(prediction=prediction)


@LABELLED.mark_leaking("prediction")
def predict_walk_forward_without_purge(df):
    return _predict_walk_forward(df, time_column="date")


@LABELLED.mark_clean
def predict_walk_forward_with_purge(df):
    return _predict_walk_forward(df, time_column="target_time")


@POLARS_LABELLED.mark_leaking("hit_rate")
def compute_hit_rate_including_current_label(df):
    return df.with_columns(hit_rate=(TARGET > 0).cast(pl.Float64).rolling_mean(10).over("ticker"))


@POLARS_LABELLED.mark_clean
def compute_hit_rate_of_known_labels(df):
    hit = (TARGET.shift(HORIZON + 1) > 0).cast(pl.Float64)
    return df.with_columns(hit_rate=hit.rolling_mean(10).over("ticker"))


def _add_forward_return(df, rows, declared_rows):
    history = df.groupby("ticker")
    return df.assign(
        target=history["close"].shift(-rows) / df["close"] - 1,
        target_time=history["date"].shift(-declared_rows),
    )


@LABELLING.mark_leaking("target", LABEL_TIME_WRONG)
def declare_label_time_one_row_early(df):
    return _add_forward_return(df, rows=2, declared_rows=1)


@LABELLING.mark_clean
def declare_exact_label_time(df):
    return _add_forward_return(df, rows=2, declared_rows=2)


@LABELLING.mark_clean
def drop_unlabelled_final_rows(df):
    return _add_forward_return(df, rows=5, declared_rows=5).dropna(subset=["target"])


@LABELLING.mark_leaking("target", LABEL_TIME_WRONG)
def declare_row_horizon_in_business_days(df):
    # The two agree except across a halt.
    labelled = _add_forward_return(df, rows=3, declared_rows=3)
    return labelled.assign(target_time=df["date"] + pd.offsets.BDay(3))


@LABELLING.mark_clean
def declare_conservative_label_time(df):
    labelled = _add_forward_return(df, rows=3, declared_rows=3)
    return labelled.assign(target_time=df["date"] + pd.Timedelta(days=14))


@LABELLING.mark_leaking("target", LABEL_TIME_WRONG)
def scale_label_by_full_sample_volatility(df):
    labelled = _add_forward_return(df, rows=3, declared_rows=3)
    volatility = labelled.groupby("ticker")["target"].transform("std")
    return labelled.assign(target=labelled["target"] / volatility)


@LABELLING.mark_leaking("exit_price")
def keep_label_intermediate_as_feature(df):
    labelled = _add_forward_return(df, rows=3, declared_rows=3)
    return labelled.assign(exit_price=df["close"] * (1 + labelled["target"]))


def _add_barrier_label(df, is_timed_at_touch):
    """Label by the first of the next eight closes to move 3%, or else by the eighth."""
    history = df.groupby("ticker")
    target = pd.Series(np.nan, index=df.index)
    target_time = history["date"].shift(-8)
    target[target_time.notna()] = 0.0
    for rows in range(8, 0, -1):
        move = history["close"].shift(-rows) / df["close"] - 1
        touched = move.abs() > 0.03
        target = target.mask(touched, np.sign(move))
        declared_rows = rows if is_timed_at_touch else rows - 1
        target_time = target_time.mask(touched, history["date"].shift(-declared_rows))
    return df.assign(target=target, target_time=target_time)


@LABELLING.mark_leaking("target", LABEL_TIME_WRONG)
def declare_barrier_time_one_row_early(df):
    return _add_barrier_label(df, is_timed_at_touch=False)


@LABELLING.mark_clean
def declare_exact_barrier_time(df):
    return _add_barrier_label(df, is_timed_at_touch=True)


@POLARS_LABELLING.mark_leaking("target", LABEL_TIME_WRONG)
def declare_row_horizon_in_calendar_days(df):
    return df.with_columns(
        target=(CLOSE.shift(-5) / CLOSE - 1).over("ticker"),
        target_time=pl.col("date") + pl.duration(days=5),
    )


@POLARS_LABELLING.mark_clean
def compute_label_from_forward_maximum(df):
    return df.with_columns(
        target=(CLOSE.rolling_max(5).shift(-5) > 1.02 * CLOSE).over("ticker"),
        target_time=pl.col("date").shift(-5).over("ticker"),
        momentum=CLOSE.pct_change(5).over("ticker"),
    ).drop_nulls("target")
