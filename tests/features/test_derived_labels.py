"""`label-proxy` for formulas, near copies and per-time functions, and the strongest columns."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import foldseal
from support.features import (
    check_panel,
    check_table,
    list_findings,
    make_normal_features,
    make_price_panel,
    split_randomly,
)

EXPECTED_FINDINGS = [("label-proxy", "leak")]


def check_labelled_table(table):
    return check_table(split_randomly(table), label="y")


def list_proxy_findings(table):
    return [item for item in check_labelled_table(table).findings if item.rule == "label-proxy"]


def make_binary_table(row_count=4000):
    table = make_normal_features(row_count, 3)
    return table.assign(y=(table.x0 + table.pop("x2") > 0).astype(int))


def flip_labels(labels, count_per_class):
    return labels.mask(labels.groupby(labels).cumcount() < count_per_class, 1 - labels)


@pytest.mark.parametrize("column_count", [5, 30])
@pytest.mark.parametrize("decimals", [2, 15])
@pytest.mark.parametrize(
    "formula", ["x1 + x3", "x3 - x1", "x1 * x4", "x4 / x0", "x0 + x2 - x4", "x0 * x1 / x2"]
)
def test_formula_is_reported_with_all_operands(formula, decimals, column_count):
    table = 10 * np.exp(make_normal_features(200, column_count))
    (finding,) = list_proxy_findings(table.assign(y=table.eval(formula)).round(decimals))
    assert finding.count == 200
    assert {name for name in table if f"'{name}'" in finding.problem} == set(formula.split()[::2])


def test_integer_sum_with_nulls_is_reported_until_an_operand_is_dropped():
    table = (make_normal_features(300, 4).abs() * 20).round()
    table["y"] = table.x0 + table.x1
    table.loc[:29, "x1"] = np.nan
    assert [finding.count for finding in list_proxy_findings(table)] == [270]
    assert not list_proxy_findings(table.drop(columns="x1"))


def test_noisy_sum_is_not_reported():
    table = make_normal_features(3000, 4)
    assert not list_proxy_findings(table.assign(y=table.x0 + table.x1 + table.pop("x3") / 1000))


@pytest.mark.parametrize("repeat_count", [1, 30])
def test_sum_in_few_distinct_rows_is_not_reported(repeat_count):
    table = (make_normal_features(8, 40) * 2).round().eval("y = x0 + x1")
    findings = list_proxy_findings(pd.concat([table] * repeat_count, ignore_index=True))
    assert not any("The label equals" in finding.problem for finding in findings)


def test_lags_of_slow_series_are_not_formula():
    series = pd.Series(np.random.default_rng(0).integers(-1, 2, 3000).cumsum() / 10 + 50).round(1)
    table = pd.DataFrame({f"lag{lag}": series.shift(lag) for lag in (1, 2, 3)}).assign(y=series)
    assert not list_proxy_findings(table)


@pytest.mark.parametrize("recoding", [{0: 0, 1: 1}, {0: 7, 1: 3}, {0: "open", 1: "closed"}])
@pytest.mark.parametrize(("count_per_class", "is_leak"), [(1, True), (9, True), (12, False)])
def test_near_copy_is_reported_up_to_half_a_percent(recoding, count_per_class, is_leak):
    table = make_binary_table()
    table["leak"] = flip_labels(table.y, count_per_class).map(recoding)
    assert list_findings(check_labelled_table(table)) == EXPECTED_FINDINGS * is_leak


def test_near_copy_of_numeric_label_is_reported():
    table = make_normal_features(1000, 3).rename(columns={"x2": "y"})
    table["leak"] = table.y.where(table.index % 400 > 0, 9)
    assert list_findings(check_labelled_table(table)) == EXPECTED_FINDINGS


def test_previous_value_of_persistent_label_is_not_near_copy():
    table = make_normal_features(4000, 2).assign(y=np.arange(4000) // 500 % 2)
    assert not list_proxy_findings(table.assign(previous=table.y.shift(1)))


@pytest.mark.parametrize("positive_count", [3, 5, 7])
def test_match_with_few_positives_produces_only_note(positive_count):
    table = make_normal_features(3000, 3)
    table["y"] = (table.x0.rank() <= positive_count).astype(int)
    audit = check_labelled_table(table.assign(flag=table.y, amount=table.x1.where(table.y == 1)))
    assert audit.ok
    assert any("'flag'" in note for note in audit.notes)


@pytest.mark.parametrize(
    "transform",
    [
        lambda y: y.rank(pct=True),
        lambda y: -y.rank(),
        lambda y: y - y.mean(),
        lambda y: (y.rank() - 1) * 5 // len(y),
    ],
)
def test_monotone_function_within_each_time_is_reported(transform):
    prices = make_price_panel(horizon=1)
    prices["leak"] = prices.groupby("day").y.transform(transform)
    assert list_findings(check_panel(prices)) == EXPECTED_FINDINGS


def test_constant_order_of_ids_is_not_reported():
    prices = make_price_panel()
    size = 10.0 ** pd.factorize(prices.stock)[0]
    assert check_panel(prices.assign(y=size * (1 + prices.y), price=size * prices.price)).ok


@pytest.mark.parametrize(("lag", "is_leak"), [(4, True), (5, False), (6, False)])
def test_backward_return_is_not_lagged_label_under_padded_horizon(lag, is_leak):
    prices = make_price_panel(horizon=5)
    prices["leak"] = prices.groupby("stock").y.shift(lag)
    prices["known"] += pd.Timedelta(days=2)
    first_test_day = prices.day[prices.split == "test"].min()
    prices.loc[(prices.split == "train") & (prices.known >= first_test_day), "split"] = "purged"
    assert (EXPECTED_FINDINGS[0] in list_findings(check_panel(prices))) == is_leak


def test_strongest_columns_have_auc_in_descending_order():
    table = make_normal_features(3000, 8)
    table["y"] = (table.x6 - 2 * table.x3 + table.pop("x7") > 0).astype(int)
    table["name"] = [f"row {index}" for index in table.index]
    columns = check_labelled_table(table).evidence["strongest_columns"]
    assert len(columns) == 5
    assert columns[:2] == [
        {"column": name, "metric": "auc", "value": round(roc_auc_score(table.y, scores), 4)}
        for name, scores in [("x3", -table.x3), ("x6", table.x6)]
    ]


def test_strongest_columns_include_text_and_have_rank_correlation():
    table = make_normal_features(500, 3)
    table["y"] = table.x0 - 3 * table.x1 + table.pop("x2")
    table["level"] = pd.qcut(table.x1, 3, labels=["c", "a", "b"]).astype(str)
    first, second, _ = check_labelled_table(table).evidence["strongest_columns"]
    correlation = round(table.x1.corr(table.y, method="spearman"), 4)
    assert first == {"column": "x1", "metric": "rank_correlation", "value": correlation}
    assert second["column"] == "level"


def test_strongest_columns_require_label():
    report = foldseal.check(split_randomly(make_binary_table(100)), split="split", no_time=True)
    assert "strongest_columns" not in report.audits[0].evidence


def test_bike_sharing_count_is_sum_of_two_columns(shared):
    table = pd.read_csv(shared / "data/leaks/bike_sharing.csv").rename(columns={"count": "y"})
    (finding,) = list_proxy_findings(table)
    assert "'casual' + 'registered'" in finding.problem


def test_mushroom_odor_is_strongest_but_not_reported(shared):
    table = pd.read_csv(shared / "data/leaks/mushrooms.csv").rename(columns={"type": "y"})
    assert not list_proxy_findings(table)
    assert check_labelled_table(table).evidence["strongest_columns"][0]["column"] == "odor"


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    ("formula", "expected_text"),
    [
        ("(x1 + x3) / 2", "0.5 * ('x1' + 'x3')"),
        ("12.5 * x0 / x2 ** 2", "12.5 * ('x0' / 'x2' ** 2)"),
        ("100 * (x4 / x1 - 1)", "100 * ('x4' / 'x1' - 1)"),
    ],
)
def test_formula_with_constant_factor_is_reported(formula, expected_text, dtype):
    table = (50 + 10 * make_normal_features(200, 5)).round(2)
    (finding,) = list_proxy_findings(table.assign(y=table.eval(formula)).astype(dtype))
    assert expected_text in finding.problem


def test_mean_of_float32_values_written_with_15_digits_is_reported():
    table = (650 + 20 * make_normal_features(200, 3)).round(1).astype("float32")
    table = table.assign(y=(table.x0 + table.x1) / 2).map(lambda value: float(f"{value:.15g}"))
    (finding,) = list_proxy_findings(table)
    assert "0.5 * ('x0' + 'x1')" in finding.problem


def test_difference_of_one_hot_columns_is_reported():
    codes = pd.DataFrame(np.random.default_rng(0).integers(5, size=(300, 8))).add_prefix("x")
    table = pd.get_dummies(codes.astype(str), dtype=int).eval("y = x1_0 - x4_2")
    (finding,) = list_proxy_findings(table)
    assert "'x1_0' - 'x4_2'" in finding.problem


def test_noisy_mean_is_not_reported():
    table = make_normal_features(300, 4)
    labels = (table.x0 + table.x1) / 2 + table.pop("x3") / 1000
    assert not list_proxy_findings(table.assign(y=labels))


@pytest.mark.parametrize("formula", ["x1 + x3 + x20", "x7 - x2"])
def test_formula_of_indicator_columns_is_reported(formula):
    table = (make_normal_features(400, 30) > 0.5).astype(int)
    (finding,) = list_proxy_findings(table.assign(y=table.eval(formula)))
    assert {name for name in table if f"'{name}'" in finding.problem} == set(formula.split()[::2])


@pytest.mark.parametrize("attribute_count", [8, 30])
def test_sum_of_indicators_of_few_entities_is_not_reported(attribute_count):
    entities = (make_normal_features(12, attribute_count) > 0).astype(int).eval("y = x0 + x1")
    noise = (make_normal_features(600, 10) > 0).astype(int).add_prefix("noise_")
    table = pd.concat([entities] * 50, ignore_index=True).join(noise)
    assert not any("The label equals" in item.problem for item in list_proxy_findings(table))


@pytest.mark.parametrize(("exponent", "is_leak"), [(1, True), (3, False)])
def test_excess_over_mean_requires_fewer_reversals_than_order(exponent, is_leak):
    prices = make_price_panel(horizon=1)
    prices = prices[prices.stock.isin(prices.stock.unique()[:6])]
    days = np.sort(prices.day.unique())
    first_test_index = np.searchsorted(days, prices.day[prices.split == "test"].min())
    prices = prices[prices.day.isin(days[first_test_index - 18 : first_test_index + 7])]
    excess = prices.y - prices.groupby("day").y.transform("mean")
    findings = list_findings(check_panel(prices.assign(leak=excess**exponent)))
    assert findings == EXPECTED_FINDINGS * is_leak


def test_advice_for_ids_in_label_order_names_group_option():
    table = make_normal_features(480, 2).assign(subject=np.arange(480) // 4)
    table["y"] = (table.subject >= 60).astype(int)
    findings = list_proxy_findings(table.assign(leak=table.y).sample(frac=1, random_state=0))
    advice = {finding.column: finding.advice for finding in findings}
    assert "group='subject'" in advice["subject"]
    assert "group=" not in advice["leak"]


def test_advice_for_group_that_contains_label_says_to_drop_column():
    table = make_binary_table(600)
    table["code"] = (table.index % 40).astype(str) + table.y.map({0: "FAIL", 1: "PASS"})
    (finding,) = check_labelled_table(table).findings
    assert (finding.rule, finding.column) == ("group-undeclared", "code")
    assert "derived from the label, drop it" in finding.advice
