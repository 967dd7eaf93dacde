"""Small seeded tables for the blind corpus. Each call makes a new pandas frame."""

import numpy as np
import pandas as pd

HORIZON = 5
DAYS = pd.bdate_range("2023-01-02", periods=90)
SECTORS = {"ALD": "tech", "BRK": "tech", "CED": "bank", "DUN": "bank", "ELM": "oil", "FIR": "oil"}
# CED and ELM list late; DUN is delisted.
LISTED = {"CED": slice(12, None), "DUN": slice(None, 61), "ELM": slice(33, None)}
HALTED = {"ALD": [20, 21, 22], "BRK": [47], "FIR": [9, 70, 71]}
NO_VOLUME = {"ALD": [40], "BRK": [15, 16], "CED": [12, 55], "FIR": [64]}


def _simulate_random_walk(rng, step_count, start=100.0, volatility=0.015):
    return start * np.exp(rng.normal(0, volatility, step_count).cumsum())


def create_labelled_panel():
    """Daily prices, whose label is the return over the next five business days."""
    rng = np.random.default_rng(11)
    histories = []
    for ticker, sector in SECTORS.items():
        history = pd.DataFrame({"date": DAYS, "ticker": ticker, "sector": sector})
        history["close"] = _simulate_random_walk(rng, len(DAYS), start=rng.uniform(20, 120))
        history["volume"] = rng.lognormal(10, 0.5, len(DAYS)).round()
        history.loc[NO_VOLUME.get(ticker, []), "volume"] = np.nan
        history = history.iloc[LISTED.get(ticker, slice(None))].copy()
        history["target"] = history["close"].shift(-HORIZON) / history["close"] - 1
        history["target_time"] = history["date"] + pd.offsets.BDay(HORIZON)
        histories.append(history.drop(index=HALTED.get(ticker, [])))
    return pd.concat(histories).sort_values(["date", "ticker"], ignore_index=True)


def create_panel():
    return create_labelled_panel().drop(columns=["target", "target_time"])


def create_split_panel():
    """The labelled panel in three periods, with a label's horizon left out between them."""
    table = create_labelled_panel()
    day = DAYS.get_indexer(table["date"])
    table["split"] = np.select(
        [day < 48, (day >= 54) & (day < 66), day >= 72], ["train", "validation", "test"], ""
    )
    return table[table["split"] != ""].reset_index(drop=True)


def create_series():
    """One daily series with a single bad tick and a few empty volumes."""
    rng = np.random.default_rng(12)
    close = _simulate_random_walk(rng, 200)
    close[137] *= 1.6
    volume = rng.lognormal(8, 0.4, 200).round()
    volume[[31, 90, 91, 160]] = np.nan
    return pd.DataFrame(
        {
            "date": pd.bdate_range("2022-01-03", periods=200),
            "high": close * rng.uniform(1, 1.02, 200),
            "low": close * rng.uniform(0.98, 1, 200),
            "close": close,
            "volume": volume,
        }
    )


def create_intraday():
    """Ten-minute bars, stamped at their close, over five days that span a DST transition."""
    rng = np.random.default_rng(13)
    sessions = [
        pd.date_range(f"{day:%F} 09:40", periods=39, freq="10min", tz="America/New_York")
        for day in pd.bdate_range("2023-03-08", periods=5)
    ]
    times = sessions[0].append(sessions[1:])
    return pd.DataFrame(
        {
            "time": times,
            "price": _simulate_random_walk(rng, len(times), volatility=0.002),
            "size": rng.integers(100, 5000, len(times)),
        }
    )


def create_customers():
    """An untimed table with a shuffled split and a label of 0 or 1."""
    rng = np.random.default_rng(14)
    row_count = 240
    table = pd.DataFrame(
        {
            "customer": np.arange(1000, 1000 + row_count),
            "city": rng.choice(list("ABCDEFGH"), row_count),
            "age": rng.integers(18, 80, row_count),
            "income": rng.lognormal(10.5, 0.5, row_count),
            "visits": rng.poisson(6, row_count),
            "tenure": rng.uniform(0, 10, row_count),
            "split": rng.permutation(["train"] * 144 + ["validation"] * 48 + ["test"] * 48),
        }
    )
    risk = (table["age"] - 50) / 30 - (table["tenure"] - 5) / 5 + rng.normal(0, 1, row_count)
    table["churned"] = (risk > 0).astype("int64")
    table.loc[rng.choice(row_count, 20, replace=False), "income"] = np.nan
    # This city has no training row, and its name sorts before the others.
    table.loc[table.index[table["split"] == "test"][:3], "city"] = "0"
    return table


def create_reports():
    """Monthly earnings, announced weeks after the month's end and sometimes restated."""
    rng = np.random.default_rng(15)
    rows = []
    for ticker in SECTORS:
        for period_end in pd.date_range("2022-11-30", periods=5, freq="ME"):
            announced = period_end + pd.offsets.BDay(int(rng.integers(6, 15)))
            earnings = rng.normal(2, 0.6)
            rows.append((ticker, period_end, announced, earnings))
            if rng.random() < 0.3:
                rows.append((ticker, period_end, announced + pd.offsets.BDay(4), earnings - 0.4))
    table = pd.DataFrame(rows, columns=["ticker", "period_end", "announced", "eps"])
    table = table.astype({"period_end": DAYS.dtype, "announced": DAYS.dtype})
    return table.sort_values(["announced", "ticker"], ignore_index=True)


def create_share_splits():
    """Share splits, each announced some days before it takes effect."""
    return pd.DataFrame(
        {
            "ticker": ["BRK", "FIR", "ALD"],
            "announced": DAYS[[25, 50, 68]],
            "effective": DAYS[[35, 58, 80]],
            "ratio": [2.0, 3.0, 4.0],
        }
    )


def create_news():
    """Scored headlines that arrive between the intraday bars."""
    rng = np.random.default_rng(16)
    times = create_intraday()["time"]
    bars = times.iloc[np.sort(rng.choice(len(times), 30, replace=False))]
    published = (bars + pd.Timedelta(minutes=3)).astype(times.dtype).reset_index(drop=True)
    return pd.DataFrame({"published": published, "tone": rng.normal(0, 1, 30)})
