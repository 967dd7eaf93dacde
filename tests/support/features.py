"""Generators of feature tables, and helpers that run `check` on them."""

import numpy as np
import pandas as pd

import foldseal


def make_normal_features(rows=2000, columns=8, seed=0):
    """Return a frame of independent standard normal columns."""
    values = np.random.default_rng(seed).normal(size=(rows, columns))
    return pd.DataFrame(values, columns=[f"x{index}" for index in range(columns)])


def split_randomly(frame, seed=0):
    """Return `frame` with a `split` column that assigns a random quarter of the rows to test."""
    is_test = np.random.default_rng(seed).permutation(len(frame)) < len(frame) / 4
    return frame.assign(split=np.where(is_test, "test", "train"))


def concat_splits(train, *test):
    """Concatenate `train` and the `test` frames, with a `split` column."""
    parts = [train.assign(split="train"), *(part.assign(split="test") for part in test)]
    return pd.concat(parts, ignore_index=True)


def make_price_panel(ids=12, days=120, horizon=5, seed=0):
    """Return prices labelled with the return over `horizon`, in a purged temporal split."""
    rng, dates = np.random.default_rng(seed), pd.date_range("2024-01-01", periods=days + horizon)
    prices = 100 * np.exp(rng.normal(0, 0.02, (ids, days + horizon)).cumsum(axis=1))
    day = np.tile(np.arange(days), ids)
    first_test_day = days * 3 // 4
    return pd.DataFrame(
        {
            "stock": np.repeat([f"s{index}" for index in range(ids)], days),
            "day": dates[day],
            "known": dates[day + horizon],
            "split": np.select(
                [day < first_test_day - horizon, day >= first_test_day], ["train", "test"], "purged"
            ),
            "price": prices[:, :days].ravel(),
            "volume": rng.lognormal(size=ids * days),
            "y": (prices[:, horizon:] / prices[:, :days] - 1).ravel(),
        }
    )


def check_table(table, **options):
    """Return the audit of `foldseal.check` on `table`, which has a `split` column."""
    (audit,) = foldseal.check(table, split="split", no_time="time" not in options, **options).audits
    return audit


def check_panel(frame):
    """Return the audit of a frame from `make_price_panel`, without its purged rows."""
    roles = {"id": "stock", "time": "day", "label_time": "known", "label": "y"}
    return check_table(frame[frame.split != "purged"], **roles)


def list_findings(audit):
    """Return the rule id and column of each finding."""
    return [(finding.rule.value, finding.column) for finding in audit.findings]


def count_duplicate_rows(audit):
    """Return the number of rows reported as `row-copied`, asserting that no other rule failed."""
    assert {rule for rule, _ in list_findings(audit)} <= {"row-copied"}
    return sum(finding.count for finding in audit.findings)
