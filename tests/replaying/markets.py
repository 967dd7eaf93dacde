"""Small seeded input tables for the replay tests."""

import numpy as np
import pandas as pd

TICKERS = ["AA", "BB", "CC", "DD", "EE", "FF"]
HORIZON = 5


def create_prices(days=120, tickers=TICKERS):
    """Return a panel with a holiday, a suspension, a late listing, a delisting and nulls."""
    rng = np.random.RandomState(7)
    calendar = pd.bdate_range("2023-01-02", periods=days + 1).delete(37)
    parts = []
    for ticker_index, ticker in enumerate(tickers):
        close = (20 + 9 * ticker_index) * np.exp(np.cumsum(rng.normal(0, 0.02, days)))
        part = pd.DataFrame(
            {
                "ticker": ticker,
                "day": calendar,
                "sector": "xy"[ticker_index % 2],
                "open": (close * np.exp(rng.normal(0, 0.01, days))).round(2),
                "close": close.round(2),
                "volume": rng.randint(1_000, 9_000, days),
                "ratio": rng.uniform(5, 30, days).round(3),
                "rating": rng.choice([1.0, 2.0, 3.0], days, p=[0.15, 0.7, 0.15]),
            }
        )
        if ticker_index == 0:
            part.loc[71, "ratio"] = part.loc[23, "rating"] = np.nan
        parts.append(
            part.drop({1: range(52, 55), 2: range(12), 3: range(95, days)}.get(ticker_index, []))
        )
    return pd.concat(parts, ignore_index=True)


def create_series():
    return create_prices(tickers=TICKERS[:1]).drop(columns=["ticker", "sector"])


def create_labelled_prices():
    table = create_prices()
    by_ticker = table.groupby("ticker")
    table["y"] = (by_ticker.close.shift(-HORIZON) > table.close).astype(int)
    table["known"] = by_ticker.day.shift(-HORIZON)
    return table.dropna(subset="known").reset_index(drop=True)


def create_time_split_prices():
    table = create_labelled_prices()
    split_starts = pd.to_datetime(["2023-04-03", "2023-05-08"])
    table["side"] = np.array(["train", "validation", "test"])[
        split_starts.searchsorted(table.day, "right")
    ]
    is_purged = (table.side == "train") & (table.known >= split_starts[0])
    return table[~is_purged].reset_index(drop=True)


def create_filings():
    rng = np.random.RandomState(3)
    period_ends = pd.date_range("2022-11-30", periods=7, freq="ME")
    table = pd.DataFrame(
        [(t, end) for t in TICKERS for end in period_ends], columns=["ticker", "period"]
    )
    table["announced"] = table.period + pd.to_timedelta(rng.randint(4, 12, len(table)), "D")
    table["profit"] = rng.normal(5, 2, len(table)).round(2)
    return table


def create_patients(row_count=240):
    rng = np.random.RandomState(11)
    table = pd.DataFrame(rng.normal(50, 10, (row_count, 4)).round(2), columns=list("abcd"))
    table.insert(0, "patient", np.arange(row_count) + 100)
    table["ward"] = rng.choice(list("pqrs"), row_count, p=[0.45, 0.25, 0.2, 0.1])
    table["visits"] = rng.choice([1.0, 2.0, 3.0], row_count, p=[0.4, 0.25, 0.35])
    table["y"] = (table.a + rng.normal(0, 15, row_count) > 50).astype(int)
    table["side"] = rng.choice(["train", "test"], row_count, p=[0.7, 0.3])
    table.loc[[5, 90, 170], ["b", "visits"]] = np.nan
    # The minimum and maximum of column `c` are in train.
    table.loc[[table.c.idxmin(), table.c.idxmax()], "side"] = "train"
    return table
