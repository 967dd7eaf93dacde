"""`fitted-on-held-out` reports per-class imputation and variants of target encoding."""

import numpy as np
import pandas as pd
import pytest

from support.features import check_table, list_findings, make_normal_features, split_randomly

EXPECTED_FINDINGS = [("fitted-on-held-out", "made")]


def generate_table(row_count=800, seed=0, category_count=15):
    table, rng = make_normal_features(row_count, 4, seed), np.random.default_rng(seed + 100)
    town = rng.integers(0, category_count, row_count)
    amount = table.x0 + rng.normal(0, 0.5, category_count)[town] + rng.normal(size=row_count)
    y, is_null = (amount > 0.3).astype(int), rng.random(row_count) < 0.3
    return split_randomly(
        table.assign(
            town=town,
            y=y,
            amount=50 + 10 * amount,
            integer=(100 + 30 * table.x1 + 15 * y).round().mask(is_null),
            continuous=np.exp(table.x2 + y / 2).mask(is_null),
        ),
        seed,
    )


def list_feature_findings(table, feature, label="y"):
    columns = table[["x0", "x3", "split", label]]
    return list_findings(check_table(columns.assign(made=feature), label=label))


def encode_additive(table, fit, label):
    groups = fit.groupby("town")[label]
    return table.town.map((groups.sum() + 10 * fit[label].mean()) / (groups.size() + 10))


def encode_sigmoid(table, fit, label):
    groups = fit.groupby("town")[label]
    blend = 1 / (1 + np.exp((20 - groups.size()) / 10))
    return table.town.map(blend * groups.mean() + (1 - blend) * fit[label].mean())


def encode_leave_one_out(table, fit, label):
    groups, is_fit = fit.groupby("town")[label], table.index.isin(fit.index)
    sums, counts = table.town.map(groups.sum()), table.town.map(groups.size())
    return (sums - table[label] * is_fit) / (counts - is_fit)


@pytest.mark.parametrize("statistic", ["mean", "median"])
@pytest.mark.parametrize("column", ["integer", "continuous"])
def test_class_imputation_leaks_only_if_applied_to_held_out_rows(column, statistic):
    table = generate_table()
    train = table[table.split == "train"]
    for fit in (table, train):
        feature = table[column].fillna(table.y.map(fit.groupby("y")[column].agg(statistic)))
        assert list_feature_findings(table, feature) == EXPECTED_FINDINGS
    constant = train[column][train.y == 0].agg(statistic)
    feature = feature.where(table.split == "train", table[column].fillna(constant))
    assert list_feature_findings(table, feature) == []


@pytest.mark.parametrize(
    ("statistic", "decimals", "row_count"),
    [("mean", 0, 350), ("median", 6, 300), ("median", 0, 500)],
)
@pytest.mark.parametrize("seed", range(3))
def test_class_imputation_of_predictive_column_is_detected(statistic, decimals, row_count, seed):
    table, rng = generate_table(row_count, seed), np.random.default_rng(seed + 200)
    values = (rng.normal(120, 25, row_count) + 35 * table.y).round(decimals)
    observed = values.mask(rng.random(row_count) < 0.2)
    feature = observed.fillna(observed.groupby(table.y).transform(statistic))
    assert list_feature_findings(table, feature) == EXPECTED_FINDINGS
    assert list_feature_findings(table, feature.where(table.split == "train", values)) == []


def test_imputation_by_correlated_feature_is_not_reported():
    table = generate_table()
    group = table.y ^ (table.x3 > 1.3)
    medians = table.integer[table.split == "train"].groupby(group).median()
    assert list_feature_findings(table, table.integer.fillna(group.map(medians))) == []


@pytest.mark.parametrize("standard_deviation", [3, 4, 6])
def test_preference_for_round_numbers_is_not_reported(standard_deviation):
    table, rng = generate_table(3000), np.random.default_rng(0)
    pressure = rng.normal(120 + 20 * table.y, standard_deviation)
    feature = np.where(rng.random(len(table)) < 0.5, pressure.round(-1), pressure.round())
    assert list_feature_findings(table, feature) == []


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("label", ["y", "amount"])
@pytest.mark.parametrize("encode", [encode_additive, encode_sigmoid, encode_leave_one_out])
def test_encoding_leaks_only_if_fitted_on_held_out_rows(encode, label, dtype):
    table = generate_table()
    for fit, expected in ((table, EXPECTED_FINDINGS), (table[table.split == "train"], [])):
        feature = encode(table, fit, label).astype(dtype)
        assert list_feature_findings(table, feature, label) == expected


def test_probabilities_that_sum_to_label_count_are_not_reported():
    rng = np.random.default_rng(0)
    probabilities = rng.dirichlet(np.ones(6), 100)
    table = generate_table(600).assign(y=rng.multinomial(1, probabilities).ravel())
    assert list_feature_findings(table, probabilities.ravel()) == []


def test_wide_table_is_reported_only_if_standardized():
    values = np.random.default_rng(0).normal(size=(40, 100))
    standardized = pd.DataFrame((values - values.mean(axis=0)) / values.std(axis=0)).round(2)
    table = pd.DataFrame(values).round(2)
    # At this precision, one of many raw columns can match by chance.
    table[0] = standardized[3]
    assert check_table(split_randomly(table.add_prefix("x"))).ok
    assert not check_table(split_randomly(standardized.add_prefix("x"))).ok


def test_median_imputation_is_reported_for_well_separated_classes():
    table = generate_table(400)
    values = (100 + 20 * table.x1 + 35 * table.y).round(6).mask(table.index % 5 == 0)
    feature = values.fillna(values.groupby(table.y).transform("median"))
    assert list_feature_findings(table, feature) == EXPECTED_FINDINGS


def test_fractional_mean_among_integers_is_reported_in_few_held_out_rows():
    table = generate_table(400)
    table["split"] = np.where(table.index < 360, "train", "test")
    values = (100 + 6 * table.x1 + 5 * table.y).round().mask(table.index % 5 == 0)
    feature = values.fillna(values.groupby(table.y).transform("mean"))
    assert list_feature_findings(table, feature) == EXPECTED_FINDINGS
