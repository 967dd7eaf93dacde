"""Source delays, frames that are not passed as sources, and options without effect."""

from datetime import timedelta
from functools import partial
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import foldseal
from support.running import build_option_pattern

BARS = pd.DataFrame({"at": pd.date_range("2024-05-06", periods=96, freq="30min"), "x": range(96)})
CANDLES = pd.DataFrame({"at": BARS["at"][::8], "f": np.sqrt(np.arange(12) + 2)})


def replay_join(lag_hours, **options):
    def join_candles(table, candles=CANDLES):
        lagged = candles.assign(at=candles["at"] + timedelta(hours=lag_hours))
        return pd.merge_asof(table, lagged, on="at")

    return foldseal.replay(
        join_candles, BARS, time="at", sources={"candles": (CANDLES, "at")}, **options
    )


def test_join_at_exact_source_timestamp_requires_delay():
    with pytest.raises(foldseal.UsageError, match=build_option_pattern("--source-delay")):
        replay_join(0)
    assert replay_join(4).ok
    assert not replay_join(-2).ok


@pytest.mark.parametrize(
    ("lag_hours", "delay", "expected"),
    [(0, 0, True), (0, "1s", False), (3.5, "4h", False), (4, timedelta(hours=4), True)],
)
def test_join_passes_only_if_lag_covers_source_delay(lag_hours, delay, expected):
    (audit,) = replay_join(lag_hours, source_delays={"candles": delay}).audits
    assert audit.ok is expected
    assert "'candles'" not in audit.headline


@pytest.mark.parametrize(
    ("options", "option_name"),
    [
        ({"source_delays": {"other": 0}}, "--source-delay"),
        ({"source_delays": {"candles": 3}}, "--source-delay"),
        ({"source_delays": {"candles": timedelta(-1)}}, "--source-delay"),
        ({"allow_columns": "absent"}, "--allow-column"),
        ({"allow_columns": "at"}, "--allow-column"),
        ({"sheet": "first"}, "--sheet"),
        ({"no_header": True}, "--no-header"),
    ],
)
def test_option_without_effect_is_rejected(options, option_name):
    with pytest.raises(foldseal.UsageError, match=build_option_pattern(option_name)):
        replay_join(4, **options)


def add_global_mean(table):
    return table.assign(f=CANDLES.f.mean())


def create_closure(frames, settings):
    return lambda table: table.assign(f=len(frames["hourly"]) + len(settings.rates))


@pytest.mark.parametrize(
    ("function", "names"),
    [
        (lambda table: add_global_mean(table).copy(), ["CANDLES"]),
        (partial(lambda extra, table: table.assign(f=len(extra)), CANDLES), ["extra"]),
        (
            create_closure({"hourly": CANDLES}, SimpleNamespace(rates=CANDLES.f)),
            ["frames[hourly]", "settings.rates"],
        ),
    ],
)
def test_headline_names_captured_frames(function, names):
    headline = foldseal.replay(function, BARS, time="at", runs=4).audits[0].headline
    assert all(f"'{name}'" in headline for name in names)
    assert "BARS" not in headline


@pytest.mark.parametrize(
    "values", [np.arange(-128, -32, dtype="i1"), pd.arrays.SparseArray(np.sqrt(np.arange(96) + 2))]
)
def test_look_ahead_is_detected_in_int8_and_sparse_columns(values):
    report = foldseal.replay(lambda t: t.assign(f=max(t.q)), BARS.assign(q=values), time="at")
    assert [finding.column for finding in report.findings] == ["f"]
