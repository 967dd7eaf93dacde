"""`fitted-on-held-out` reports preprocessing fitted on all rows, but not on train only."""

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_diabetes

from support.features import (
    check_panel,
    check_table,
    list_findings,
    make_normal_features,
    make_price_panel,
    split_randomly,
)

EXPECTED_FINDINGS = [("fitted-on-held-out", "made")]


def generate_table(row_count, seed=0):
    rows, rng = make_normal_features(row_count, 5, seed), np.random.default_rng(seed + 100)
    return split_randomly(
        rows.assign(
            age=(40 + 12 * rows.x1).round().mask(rng.random(row_count) < 0.15),
            pay=np.exp(8 + rows.x2 / 2).mask(rng.random(row_count) < 0.1),
            town=rng.integers(0, 9, row_count),
            y=(rows.x0 + rng.normal(size=row_count) > 0).astype(int),
        ),
        seed,
    )


def make_scaler(column, ddof):
    return lambda table, fit: (table[column] - fit[column].mean()) / fit[column].std(ddof=ddof)


def make_imputer(column):
    return lambda table, fit: table[column].fillna(fit[column].mean())


STEPS = {
    "scikit-learn's scaler": make_scaler("x3", 0),
    "pandas' z-score": make_scaler("x3", 1),
    "a z-score with gaps": make_scaler("pay", 1),
    "a z-score of whole numbers": make_scaler("age", 0),
    "filled whole numbers": make_imputer("age"),
    "filled amounts": make_imputer("pay"),
    "a mean label": lambda table, fit: table.town.map(fit.groupby("town").y.mean()),
    "the other class": lambda table, fit: table.town.map(1 - fit.groupby("town").y.mean()),
}
PRECISIONS = {
    "as it is": lambda column: column,
    "float32": lambda column: column.astype("float32"),
    "four decimals": lambda column: column.round(4),
}


@pytest.mark.parametrize("row_count", [200, 20_000])
@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("step", STEPS)
def test_preprocessing_leaks_only_if_fitted_on_held_out_rows(step, precision, row_count):
    table = generate_table(row_count)
    for fit, expected in ((table, EXPECTED_FINDINGS), (table[table.split == "train"], [])):
        feature = PRECISIONS[precision](STEPS[step](table, fit))
        assert list_findings(check_table(table.assign(made=feature), label="y")) == expected


def test_single_imputed_cell_is_detected():
    table = generate_table(300).drop(columns="pay")
    table["made"] = table.x3.mask(table.index == 7).pipe(lambda x: x.fillna(x.mean()))
    assert list_findings(check_table(table)) == EXPECTED_FINDINGS


@pytest.mark.parametrize("step", ["pandas' z-score", "filled amounts", "a mean label"])
def test_preprocessing_fitted_on_validation_rows_is_detected(step):
    table = generate_table(900)
    table.loc[(table.split == "train") & (table.index % 4 == 0), "split"] = "validation"
    feature = STEPS[step](table, table[table.split != "test"])
    assert list_findings(check_table(table.assign(made=feature), label="y")) == EXPECTED_FINDINGS


def test_target_encoding_of_numeric_label_is_detected():
    table = generate_table(900).eval("y = x0 * 50 + x4 * 50 + 300")
    table["made"] = table.groupby("town").y.transform("mean")
    assert list_findings(check_table(table, label="y")) == EXPECTED_FINDINGS


@pytest.mark.parametrize("seed", range(5))
def test_symmetric_columns_are_not_reported(seed):
    steps = np.arange(1201)
    table = pd.DataFrame(
        {
            "grid": np.linspace(-1, 1, 1201) * np.pi + np.e,
            "wave": np.sqrt(2) * np.sin(2 * np.pi * steps / 1201),
            "balanced": np.append(np.tile([-1.0, 1.0], 600), np.nan),
            "rating": np.append(np.tile([1, 1, 2, 4], 300), 2),
        }
    )
    assert check_table(split_randomly(table, seed)).ok


def test_median_or_constant_imputation_is_not_reported():
    for seed in range(20):
        table = generate_table(400, seed)
        train = table[table.split == "train"]
        table = table.fillna({"age": train.age.median(), "pay": 3400})
        assert check_table(table.round(2), label="y").ok


def test_per_day_z_score_is_not_reported():
    prices = make_price_panel().query("split != 'purged'")
    volume = prices.groupby("day").volume
    prices["made"] = (prices.volume - volume.transform("mean")) / volume.transform("std", ddof=0)
    assert check_panel(prices).ok


def test_per_id_z_score_over_all_times_is_detected():
    prices = make_price_panel().query("split != 'purged'")
    price = prices.groupby("stock").price
    prices["made"] = (prices.price - price.transform("mean")) / price.transform("std")
    assert list_findings(check_panel(prices)) == EXPECTED_FINDINGS


def test_precentered_dataset_produces_one_note(snapshot):
    audit = check_table(split_randomly(load_diabetes(as_frame=True).frame), label="target")
    assert audit.ok
    (note,) = audit.notes
    assert note == snapshot


@pytest.mark.parametrize(("count", "is_reported"), [(6, False), (40, True)])
def test_mean_imputation_must_exceed_local_frequency_in_long_column(count, is_reported):
    values = np.random.default_rng(4).normal(size=150_000).round(5)
    fill_value = values.mean().round(5)
    values = np.r_[values[values != fill_value], [fill_value] * count]
    table = split_randomly(pd.DataFrame({"x": values}))
    assert list_findings(check_table(table)) == [("fitted-on-held-out", "x")] * is_reported


def test_round_modes_near_class_means_are_not_imputation():
    rng = np.random.default_rng(5)
    labels = np.repeat([0, 1], 300)
    values = rng.normal(0.3 + 0.23 * labels, 0.3).round(5)
    values[:90], values[300:340] = 0, 0.5
    table = split_randomly(pd.DataFrame({"x": values, "z": rng.normal(size=600), "y": labels}))
    assert list_findings(check_table(table, label="y")) == []
