"""`foldseal.replay` on Python functions: their input tables and the resulting report."""

import re
import threading
from itertools import count

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import foldseal
from foldseal import UsageError
from foldseal.reports import ReportFormat
from replaying import markets
from replaying.corpus import (
    LABELLED_ROLES,
    PANEL_ROLES,
    PATIENT_ROLES,
    add_label,
    group_by_ticker,
    select_train_rows,
)
from support.running import mentions_option


@pytest.fixture(autouse=True)
def isolated_temporary_directory(monkeypatch, tmp_path):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))


def replay_prices(pipeline, table=None, **options):
    return foldseal.replay(
        pipeline, markets.create_prices() if table is None else table, **PANEL_ROLES | options
    )


def add_future_close(table):
    return table.assign(f=group_by_ticker(table, "close").shift(-3))


def test_finding_matches_witness_evidence():
    prices = markets.create_prices()
    report = replay_prices(add_future_close, prices)
    (finding,), (witness,) = report.findings, report.audits[0].evidence["witnesses"]
    ticker, day = witness["key"].strip("()").split(", ")
    ticker_rows = add_future_close(prices)[prices.ticker == ticker].set_index("day")
    assert float(witness["values"][0]) == ticker_rows.f[day] != float(witness["values"][1])
    assert witness["rows_ahead"] == 3 == len(ticker_rows[day : witness["cut"]])
    assert all(
        part in finding.message for part in (witness["key"], witness["cut"], *witness["values"])
    )
    assert re.search(r"(?<![\d.-])3(?!\.?\d)", finding.message)
    assert not mentions_option(finding.message, "--split")


@pytest.mark.parametrize("report_format", ReportFormat)
def test_every_report_format_names_rule_and_column(report_format):
    text = report_format.render_report(
        replay_prices(lambda t: add_future_close(t).rename(columns={"f": "future_close"}), runs=5)
    )
    assert "look-ahead" in text
    assert "future_close" in text or report_format is ReportFormat.CSV


def test_passing_headline_reports_coverage_and_unchecked_columns(snapshot):
    audit = replay_prices(
        lambda t: t.assign(fixed=1, noise=np.random.rand()), allow_columns="noise"
    ).audits[0]
    assert audit.evidence["runs"] == 24
    assert audit.evidence["times"] == 119
    numbers = set(map(int, re.findall(r"\d+", audit.headline)))
    assert {audit.evidence["times_tried"], 119} <= numbers
    assert audit.headline == snapshot


def test_runs_are_deterministic_and_runs_all_covers_every_timestamp():
    def record_runs(runs):
        tables = []
        report = foldseal.replay(
            lambda t: tables.append(t.to_csv()) or t,
            markets.create_series()[:12],
            time="day",
            runs=runs,
        )
        return tables, report.audits[0].evidence

    assert record_runs(9)[0] == record_runs(9)[0]
    assert len(record_runs(9)[0]) == 9
    assert record_runs("all")[1]["times_tried"] == record_runs("all")[1]["times"] == 11


def test_minimum_run_count_detects_leak():
    assert replay_prices(lambda table: table, runs=3).ok
    assert not replay_prices(add_future_close, runs=3).ok


def test_step_fitted_on_train_suggests_split_option():
    def scale_by_train(table):
        return table.assign(f=table.close / select_train_rows(table).close.std())

    (finding,) = replay_prices(scale_by_train, markets.create_time_split_prices()).findings
    assert mentions_option(finding.message, "--split")
    report = replay_prices(scale_by_train, markets.create_time_split_prices(), split="side")
    assert report.ok


def test_perturbed_table_contains_every_split():
    def assert_all_splits_present(table):
        assert set(table.side) == {"train", "validation", "test"}
        return table

    assert replay_prices(
        assert_all_splits_present, markets.create_time_split_prices(), split="side", runs=40
    ).ok


def test_train_labels_known_after_split_start_are_look_ahead():
    table = markets.create_labelled_prices().assign(
        side=lambda t: np.where(t.day < "2023-04-03", "train", "test")
    )
    report = replay_prices(
        lambda t: t.assign(f=select_train_rows(t).y.mean()), table, split="side", **LABELLED_ROLES
    )
    assert [(f.rule.value, f.column) for f in report.findings] == [("look-ahead", "f")]


@pytest.mark.parametrize("derived_expression", ["y * 3 + 1", "y > 0.01", "y.shift(-1)"])
def test_report_omits_values_of_label_and_derived_columns(derived_expression):
    def add_label_and_derived_column(table):
        return add_label(table, declared_horizon=2).assign(
            f=lambda t: eval(derived_expression, {"y": t.y})
        )

    report = replay_prices(add_label_and_derived_column, **LABELLED_ROLES)
    assert {finding.column for finding in report.findings} == {"y", "f"}
    witnesses = report.audits[0].evidence["witnesses"]
    assert witnesses
    assert all("values" not in witness for witness in witnesses)
    value_pattern = r"\d\.\d|\b(?:[Tt]rue|[Ff]alse)\b"
    assert not re.search(value_pattern, str(report))
    # Positive control: the report of a feature that is independent of the label shows its values.
    assert re.search(value_pattern, str(replay_prices(add_future_close, runs=3)))


def test_computed_label_without_label_time_is_reported_unchecked(snapshot):
    report = replay_prices(lambda t: add_label(t).drop(columns="known"), label="y")
    assert report.ok
    assert "label-time-wrong" in report.audits[0].headline
    assert report.audits[0].headline == snapshot


def test_pandas_input_keeps_dtypes_and_index():
    prices = markets.create_prices().astype(
        {"sector": "category", "volume": "Int32", "open": "float32"}
    )
    prices["day"] = prices.day.dt.tz_localize("Asia/Shanghai")
    prices = prices.sample(frac=1, random_state=0).set_index(["ticker", "day"])
    original = prices.copy()

    def mutate_input(table):
        assert table.dtypes.equals(original.dtypes)
        assert table.index.equals(original.index[original.index.isin(table.index)])
        table.loc[:, "close"] = 2 * table.close
        return table

    assert replay_prices(mutate_input, prices).ok
    pd.testing.assert_frame_equal(prices, original)


@pytest.mark.parametrize(
    "convert",
    [
        pl.from_pandas,
        lambda table: pl.from_pandas(table).lazy(),
        pa.Table.from_pandas,
        lambda table: pa.Table.from_pandas(table).combine_chunks().to_batches()[0],
        lambda table: pa.Table.from_pandas(table).to_reader(),
        duckdb.from_df,
    ],
    ids=["polars", "lazy", "table", "batch", "stream", "duckdb"],
)
def test_function_receives_input_frame_type(convert):
    input_table, schemas = (
        convert(markets.create_prices().astype({"sector": "category", "open": "float32"})),
        [],
    )

    def pipeline(table):
        assert type(table) is type(input_table)
        frame = (
            table.collect() if isinstance(table, pl.LazyFrame) else pl.DataFrame(pa.table(table))
        )
        schemas.append(frame.schema)
        return frame.lazy().with_columns(f=pl.col("close").shift(-1).over("ticker"))

    assert [
        finding.column for finding in replay_prices(pipeline, input_table, runs=9).findings
    ] == ["f"]
    assert all(schema == schemas[0] for schema in schemas)


def test_composite_keys_match_in_any_order_and_dtype():
    prices = markets.create_prices().assign(
        clock="09:30", number=lambda t: t.ticker.factorize()[0] // 2
    )
    prices["day"] = prices.day.dt.strftime("%d/%m/%Y")
    keys = {"id": ["sector", "number"], "time": ["day", "clock"], "date_format": "%d/%m/%Y %H:%M"}
    report = replay_prices(
        lambda t: add_future_close(t).astype({"number": float})[::-1], prices, **keys
    )
    assert [finding.column for finding in report.findings] == ["f"]


def test_keyless_output_rows_are_matched_by_position_or_index(usage_error_snapshot):
    patients = markets.create_patients()

    def reorder_by_split(table):
        return pd.concat([select_train_rows(table), table[table.side == "test"]]).assign(
            f=lambda t: t.a * 2
        )

    assert foldseal.replay(reorder_by_split, patients, split="side", label="y").ok
    assert not foldseal.replay(lambda t: t[["a"]] - t.a.mean(), patients, split="side").ok
    with usage_error_snapshot():
        foldseal.replay(
            lambda t: reorder_by_split(t).reset_index(drop=True), patients, split="side"
        )


def test_selection_on_held_out_labels_is_detected_with_dominant_feature(snapshot):
    patients = markets.create_patients(1000).assign(
        y=lambda t: t.a + t.d * 0.2 + t.c.sample(frac=1, random_state=0).to_numpy() * 2
    )

    def select_best_feature(table):
        return table[["patient", table[["a", "c", "d"]].corrwith(table.y).abs().idxmax()]]

    (finding,) = foldseal.replay(select_best_feature, patients, **PATIENT_ROLES).findings
    assert finding.rule == "fitted-on-held-out"
    assert finding.message == snapshot


@pytest.mark.parametrize(
    "pipeline",
    [
        lambda t: markets.create_prices(),
        lambda t: t[["ticker", "day"]].merge(markets.create_prices()),
        lambda t: t.assign(noise=np.random.rand(len(t))),
        lambda t: t.sample(frac=0.5),
        lambda t: None,
        lambda t: t.to_numpy(),
        lambda t: t[:0],
        lambda t: t.drop(columns="day"),
        lambda t: t.assign(ticker=t.ticker.str.lower()),
        lambda t: t.assign(day=t.day + pd.Timedelta(days=1)),
        lambda t: t.assign(day=t.day + pd.Timedelta(hours=1)),
        lambda t: pd.concat([t, t[:1]]),
        lambda t: pd.concat([t, t.close], axis=1),
        lambda t: t["absent"],
    ],
)
def test_unusable_function_output_is_usage_error(pipeline, usage_error_snapshot):
    with usage_error_snapshot():
        replay_prices(pipeline, runs=6)


def test_input_of_failed_run_is_preserved(tmp_path):
    prices = markets.create_prices()

    def reject_truncated_table(table):
        if len(table) < len(prices):
            raise ValueError(f"only {len(table)} rows")
        return table

    with pytest.raises(UsageError) as raised:
        replay_prices(reject_truncated_table, prices)
    (preserved_path,) = (path for path in tmp_path.rglob("*") if path.is_file())
    assert str(preserved_path) in str(raised.value)
    preserved_table = pd.read_parquet(preserved_path)
    assert f"ValueError: only {len(preserved_table)} rows" in str(raised.value)
    assert isinstance(raised.value.__cause__, ValueError)


@pytest.mark.parametrize("hanging_run", [1, 2, 3])
def test_timeout_in_any_run_is_usage_error(hanging_run):
    released, runs = threading.Event(), count(1)

    def block_on_selected_run(table):
        if next(runs) == hanging_run:
            released.wait()
        return table

    with pytest.raises(UsageError, match=r"\btimeout\b") as raised:
        replay_prices(block_on_selected_run, timeout=1, runs=3)
    released.set()
    assert re.search(r"\b1\b", str(raised.value))


def test_timeout_covers_lazy_frame_evaluation(usage_error_snapshot):
    released = threading.Event()

    class BlockingLazyFrame:
        def __arrow_c_stream__(self, requested_schema=None):
            released.wait()

    with usage_error_snapshot():
        replay_prices(lambda _: BlockingLazyFrame(), timeout=0.05)
    released.set()


@pytest.mark.parametrize(
    "options",
    [
        {"time": None},
        {"id": None},
        {"runs": 2},
        {"timeout": 0},
        {"label": "absent"},
        {"sources": {"filings": "announced"}},
        {"sources": {"filings": ("filings.csv", "announced")}},
    ],
)
def test_invalid_replay_option_is_usage_error(options, usage_error_snapshot):
    with usage_error_snapshot():
        replay_prices(add_future_close, **options)


def test_invalid_key_fails_before_function_runs():
    prices = markets.create_prices()
    prices.loc[3, "day"] = pd.NaT
    assert [f.rule.value for f in replay_prices(pytest.fail, prices).findings] == ["value-invalid"]


def test_date_only_source_time_resolves_to_end_of_day():
    bars = pd.DataFrame({"at": pd.date_range("2023-01-02", periods=90, freq="8h"), "x": range(90)})
    daily = pd.DataFrame({"day": pd.date_range("2023-01-01", periods=31), "f": np.sqrt(range(31))})

    def passes_with_lag(lag):
        def join_daily(table, daily):
            days = table["at"].dt.normalize() - pd.Timedelta(days=lag)
            return table.assign(f=days.map(daily.set_index("day").f))

        return foldseal.replay(join_daily, bars, time="at", sources={"daily": (daily, "day")}).ok

    assert (passes_with_lag(0), passes_with_lag(1)) == (False, True)


def test_daily_quantile_bins_pass_on_small_panel():
    def add_terciles(table):
        bins = table.groupby("day").close.transform(lambda c: pd.qcut(c, 3, labels=False))
        return table.assign(f=bins)

    assert replay_prices(
        add_terciles,
        markets.create_prices(tickers=["A", "B", "C"]).query("'2023-01-20' < day < '2023-02-01'"),
    ).ok


def test_output_with_only_last_day_is_checked_for_label_leak():
    table = markets.create_labelled_prices()

    def select_last_day(input_table):
        return input_table[input_table.day == table.day.max()]

    (audit,) = replay_prices(select_last_day, table, **LABELLED_ROLES).audits
    assert (audit.evidence["times_tried"], audit.evidence["times"]) == (0, 114)
    assert {"0", "114"} <= set(re.findall(r"\d+", audit.headline))
    assert not replay_prices(
        lambda t: select_last_day(t).assign(f=lambda t: t.y), table, **LABELLED_ROLES
    ).ok


def test_feature_named_index_is_reported_unchecked():
    def add_rank_as_index(table):
        return table.assign(index=table.close.rank(method="first"))

    assert "'index'" in replay_prices(add_rank_as_index).audits[0].headline
    for add_row_numbers in (pd.DataFrame.reset_index, lambda table: table[::-1].reset_index()):
        (audit,) = replay_prices(add_row_numbers).audits
        assert audit.ok
        assert "'index'" not in audit.headline
