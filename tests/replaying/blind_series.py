"""Indicators of one daily or intraday series. Most leaks precede a leak-free variant."""

import numpy as np
import pandas as pd
import polars as pl

from replaying.blind_case import INTRADAY, SERIES

POLARS = SERIES.to_polars()
POLARS_INTRADAY = INTRADAY.to_polars()
CLOSE = pl.col("close")
PRICE = pl.col("price")
SESSION = pl.col("time").dt.date()


def _add_ichimoku(df):
    def compute_midpoint(days):
        return (df["high"].rolling(days).max() + df["low"].rolling(days).min()) / 2

    return df.assign(
        tenkan=compute_midpoint(9),
        kijun=compute_midpoint(26),
        senkou=compute_midpoint(52).shift(26),
    )


@SERIES.mark_leaking("chikou")
def add_ichimoku_with_lagging_span(df):
    return _add_ichimoku(df).assign(chikou=df["close"].shift(-26))


@SERIES.mark_clean
def add_ichimoku_without_lagging_span(df):
    return _add_ichimoku(df)


def _is_swing_high(df):
    return df["high"] == df["high"].rolling(7, center=True).max()


@SERIES.mark_leaking("swing")
def flag_swing_high_at_peak(df):
    return df.assign(swing=_is_swing_high(df))


@SERIES.mark_clean
def flag_swing_high_at_confirmation(df):
    return df.assign(swing=_is_swing_high(df).shift(3, fill_value=False))


@SERIES.mark_leaking("smooth")
def apply_fourier_low_pass_filter(df):
    spectrum = np.fft.rfft(df["close"])
    spectrum[12:] = 0
    return df.assign(smooth=np.fft.irfft(spectrum, len(df)))


@SERIES.mark_clean
def apply_causal_fourier_filter(df):
    # Later rows change only the rounding.
    length = len(df) + 8
    spectrum = np.fft.rfft(df["close"], length) * np.fft.rfft(np.full(8, 1 / 8), length)
    return df.assign(smooth=np.fft.irfft(spectrum, length)[: len(df)])


@SERIES.mark_leaking("previous", is_rare=True)
def lag_with_wraparound(df):
    return df.assign(previous=np.roll(df["close"], 1))


@SERIES.mark_clean
def compute_rolling_std_of_centred_series(df):
    # The mean cancels, except for rounding error.
    centred = df["close"] - df["close"].mean()
    return df.assign(deviation=centred.rolling(10).std())


@SERIES.mark_leaking("repaired", is_rare=True)
def replace_outlier_with_neighbour_mean(df):
    close = df["close"]
    spike = close > 1.3 * close.shift(1)
    return df.assign(repaired=close.mask(spike, (close.shift(1) + close.shift(-1)) / 2))


@SERIES.mark_clean
def replace_outlier_with_previous_close(df):
    close = df["close"]
    return df.assign(repaired=close.mask(close > 1.3 * close.shift(1), close.shift(1)))


@SERIES.mark_leaking("buy")
def compare_close_with_full_sample_mean(df):
    return df.assign(buy=df["close"] < df["close"].mean())


@SERIES.mark_leaking("buy", is_rare=True)
def compare_volume_with_full_sample_mean(df):
    return df.assign(buy=(df["volume"] > df["volume"].mean()) & (df["close"].diff() > 0))


@SERIES.mark_clean
def simulate_trailing_stop(df):
    is_long, peak, positions = False, 0.0, []
    for close, average in zip(df["close"], df["close"].ewm(span=12).mean(), strict=True):
        peak = max(peak, close) if is_long else close
        is_long = close > 0.96 * peak if is_long else close > average
        positions.append(is_long)
    return df.assign(position=positions)


@SERIES.mark_leaking("momentum")
def fill_warm_up_rows_with_median(df):
    momentum = df["close"] / df["close"].shift(3) - 1
    return df.assign(momentum=momentum.fillna(momentum.median()))


@SERIES.mark_clean
def compute_float32_rolling_statistics(df):
    change = np.log(df["close"]).diff()
    return df.assign(
        skew=change.rolling(20).skew().astype("float32"),
        rank=df["close"].expanding().rank(pct=True).astype("float32"),
    )


@SERIES.mark_leaking("tiny")
def scale_next_return_by_tiny_factor(df):
    return df.assign(tiny=np.log(df["close"]).diff().shift(-1) * 1e-10)


@SERIES.mark_clean
def add_seeded_noise(df):
    return df.assign(noisy=df["close"] + np.random.default_rng(0).normal(0, 0.1, len(df)))


@POLARS.mark_leaking("detrended")
def detrend_with_centred_window(df):
    return df.with_columns(detrended=CLOSE - CLOSE.rolling_mean(20).shift(-11))


@POLARS.mark_clean
def detrend_with_trailing_window(df):
    return df.with_columns(detrended=CLOSE.shift(11) - CLOSE.rolling_mean(20))


@POLARS.mark_leaking("clipped", is_rare=True)
def clip_at_six_full_sample_deviations(df):
    change = CLOSE.log().diff()
    return df.with_columns(clipped=change.clip(-6 * change.std(), 6 * change.std()))


@POLARS.mark_clean
def compute_drawdown(df):
    return df.with_columns(drawdown=CLOSE / CLOSE.cum_max() - 1, smooth=CLOSE.ewm_mean(span=10))


def _join_hourly_price(df, label, closed):
    hourly = df.resample("1h", on="time", label=label, closed=closed)["price"].last().dropna()
    return pd.merge_asof(df, hourly.rename("hourly").reset_index(), on="time")


@INTRADAY.mark_leaking("hourly")
def join_hourly_bar_at_start(df):
    return _join_hourly_price(df, label="left", closed="left")


@INTRADAY.mark_clean
def join_hourly_bar_at_end(df):
    return _join_hourly_price(df, label="right", closed="right")


@INTRADAY.mark_leaking("opening_high")
def broadcast_opening_high_to_session(df):
    session = df["time"].dt.date
    opening = df["price"].where(df.groupby(session).cumcount() < 6)
    return df.assign(opening_high=opening.groupby(session).transform("max"))


@INTRADAY.mark_clean
def join_previous_session_high(df):
    session = df["time"].dt.date
    return df.assign(previous_high=session.map(df.groupby(session)["price"].max().shift(1)))


@INTRADAY.mark_leaking("relative")
def normalize_size_by_all_sessions(df):
    mean_size = df.groupby(df["time"].dt.time)["size"].transform("mean")
    return df.assign(relative=df["size"] / mean_size)


@INTRADAY.mark_clean
def normalize_size_by_earlier_sessions(df):
    sizes = df.groupby(df["time"].dt.time)["size"]
    return df.assign(relative=df["size"] * (sizes.cumcount() + 1) / sizes.cumsum())


@POLARS_INTRADAY.mark_leaking("vwap")
def compute_full_session_vwap(df):
    size = pl.col("size")
    return df.with_columns(vwap=((PRICE * size).sum() / size.sum()).over(SESSION))


@POLARS_INTRADAY.mark_clean
def compute_cumulative_vwap(df):
    size = pl.col("size")
    return df.with_columns(vwap=((PRICE * size).cum_sum() / size.cum_sum()).over(SESSION))


@POLARS_INTRADAY.mark_leaking("average")
def average_over_forward_window(df):
    return df.with_columns(average=PRICE.mean().rolling("time", period="30m", offset="0m"))


@POLARS_INTRADAY.mark_clean
def average_over_trailing_window(df):
    return df.with_columns(average=PRICE.mean().rolling("time", period="30m"))
