"""`replay` reports each corpus leak in the expected column, and passes each clean pipeline."""

import pandas as pd
import pytest

import foldseal
from replaying import blind_corpus, corpus


def get_rules_and_columns(report):
    return [(finding.rule.value, finding.column) for finding in report.findings]


@pytest.mark.parametrize("pipeline", corpus.PIPELINES, ids=lambda pipeline: pipeline.name)
def test_corpus_pipeline_gives_expected_finding(pipeline):
    runs = "all" if pipeline.is_rare else 24
    report = foldseal.replay(
        pipeline.function, pipeline.create_table(), runs=runs, **pipeline.get_options()
    )
    assert get_rules_and_columns(report) == (
        [(pipeline.rule, pipeline.column)] if pipeline.rule else []
    )


@pytest.mark.parametrize("case", blind_corpus.CASES, ids=lambda case: case.name)
def test_blind_corpus_pipeline_gives_expected_finding(case):
    report = foldseal.replay(case.function, case.create_table(), **case.get_options())
    if case.is_rare and report.ok:
        report = foldseal.replay(
            case.function, case.create_table(), runs="all", **case.get_options()
        )
    actual = get_rules_and_columns(report)
    assert bool(actual) == bool(case.rule)
    assert {rule for rule, _ in actual} <= {case.rule, case.secondary_rule}
    if case.column:
        assert [column for _, column in actual] == [case.column]


def test_leaking_columns_are_reported_on_real_prices_with_gaps(shared):
    prices = pd.read_csv(shared / "data" / "sse50_daily_2025.csv")

    def add_features(table):
        by_stock = table.groupby("ts_code")
        wide = table.pivot(index="trade_date", columns="ts_code", values="close")
        days = pd.to_datetime(table.trade_date.astype(str)).groupby(table.ts_code)
        table = table.assign(
            gain=by_stock.close.pct_change(5),
            same_day_rank=table.groupby("trade_date").vol.rank(pct=True),
            market=table.trade_date.map(wide.ffill().mean(axis=1)),
            days_since=days.diff().dt.days,
            next_open=by_stock.open.shift(-1),
            z=(table.close - by_stock.close.transform("mean")) / by_stock.close.transform("std"),
            market_filled_back=table.trade_date.map(wide.bfill().mean(axis=1)),
            days_until=-days.diff(-1).dt.days,
            y=by_stock.close.shift(-20) < 0.95 * table.close,
            known=by_stock.trade_date.shift(-20),
        )
        return table.dropna(subset="known")

    report = foldseal.replay(
        add_features, prices, id="ts_code", time="trade_date", label="y", label_time="known"
    )
    leaks = ["next_open", "z", "market_filled_back", "days_until"]
    assert get_rules_and_columns(report) == [("look-ahead", column) for column in leaks]
