"""A typical feature program, as a function and as a command.

replay_program.py INPUT OUTPUT
"""

import sys

import pandas as pd


def compute_features(table):
    """Return trailing-window and cross-sectional features, none of which looks ahead."""
    by_ticker, by_day = table.groupby("ticker"), table.groupby("day")
    features = table[["ticker", "day"]].copy()
    features["gain"] = by_ticker.close.pct_change()
    for window_days in (5, 20, 60):
        window = by_ticker.close.rolling(window_days)
        features[f"trend_{window_days}"] = table.close / window.mean().droplevel(0)
        features[f"spread_{window_days}"] = window.std().droplevel(0)
    features["smooth"] = by_ticker.close.ewm(span=12).mean().droplevel(0)
    features["volume_rank"] = by_day.volume.rank(pct=True)
    features["excess"] = features.gain - features.groupby("day").gain.transform("mean")
    return features


if __name__ == "__main__":
    compute_features(pd.read_csv(sys.argv[1])).to_csv(sys.argv[2], index=False)
