"""`row-copied` detects exact and rounded duplicates, and ignores coincidentally equal rows."""

import re
import uuid
from itertools import product

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_iris

from support.features import (
    check_panel,
    check_table,
    concat_splits,
    count_duplicate_rows,
    make_normal_features,
    make_price_panel,
    split_randomly,
)


def make_rounder(number_format):
    return lambda frame: frame.map(lambda number: float(number_format % number))


ROUNDINGS = {
    "exact": lambda frame: frame,
    "float32": lambda frame: frame.astype("float32").astype(float),
    "float32 in text": lambda frame: frame.astype("float32").astype(str).astype(float),
    "last bit": lambda frame: frame * 3 / 3,
    "one column": lambda frame: frame.round({"x0": 1}),
    "each column its own": lambda frame: frame.round({"x0": 1, "x1": 2, "x2": 5}),
    **{f"{decimals} decimals": make_rounder(f"%.{decimals}f") for decimals in (1, 2, 3, 6, 9, 12)},
    **{f"{digits} digits": make_rounder(f"%.{digits}g") for digits in (2, 3, 6, 10)},
}
DISTRIBUTIONS = {
    "normal": lambda frame: frame,
    "three decimals": lambda frame: frame.round(3),
    "skewed": lambda frame: np.exp(2 * frame),
    "correlated": lambda frame: frame.add(100 * frame.x0, axis=0),
    "zeros and gaps": lambda frame: (10 * frame).mask(frame < -0.8, 0).mask(frame > 1.5),
}


# With two significant digits, rows of highly correlated columns are indistinguishable.
IDENTIFIABLE = sorted(set(product(DISTRIBUTIONS, ROUNDINGS)) - {("correlated", "2 digits")})


@pytest.mark.parametrize(("distribution", "rounding"), IDENTIFIABLE)
def test_rounded_duplicates_are_counted(distribution, rounding):
    rows = DISTRIBUTIONS[distribution](make_normal_features(1000, 12))
    train, test = rows[:800], rows[800:]
    assert (
        99
        <= count_duplicate_rows(
            check_table(concat_splits(train, test, ROUNDINGS[rounding](train[:100])))
        )
        <= 100
    )


def test_duplicate_is_detected_when_train_row_is_rounded():
    rows = make_normal_features()
    assert count_duplicate_rows(check_table(concat_splits(rows[:1500].round(2), rows[1490:]))) == 10


@pytest.mark.parametrize("rounding", ["exact", "2 decimals", "float32"])
@pytest.mark.parametrize("row_count", [8, 100_000])
def test_single_duplicate_is_reported_with_original_row(row_count, rounding):
    rows = make_normal_features(row_count)
    audit = check_table(concat_splits(rows[:-2], rows[-2:], ROUNDINGS[rounding](rows[3:4])))
    assert count_duplicate_rows(audit) == 1
    assert re.findall(r"\d+", audit.findings[0].problem)[-2:] == [str(row_count), "3"]


def test_integer_rounded_duplicates_are_detected_in_wide_table():
    rows = make_normal_features(20_000, 24)
    assert (
        count_duplicate_rows(
            check_table(concat_splits(rows[:15_000], rows[15_000:], rows[:100].round()))
        )
        >= 99
    )


ID_GENERATORS = {
    "Unnamed: 0": lambda row_count: np.arange(row_count),
    "shuffled": lambda row_count: np.random.default_rng(0).permutation(row_count) + 5000,
    "again": lambda row_count: np.arange(row_count) % 1500,
    "sampled": lambda row_count: np.random.default_rng(0).integers(1, 9, row_count).cumsum(),
    "account": lambda row_count: np.random.default_rng(0).integers(10**17, 10**18, row_count),
    "token": lambda row_count: [str(uuid.UUID(int=7919**9 * n % 2**128)) for n in range(row_count)],
    "loaded": lambda row_count: pd.date_range("2024-01-01", periods=row_count, freq="1001ms"),
    "is_test": lambda row_count: np.arange(row_count) >= 1500,
    "unnamed_label": lambda row_count: np.where(
        np.arange(row_count) < 1500, np.arange(row_count) % 2, np.nan
    ),
}


@pytest.mark.parametrize("name", ID_GENERATORS)
def test_id_or_side_column_does_not_mask_duplicates(name):
    rows = make_normal_features()
    table = concat_splits(rows[:1500], rows[1500:], rows[:3], rows[3:5].round(3))
    audit = check_table(table.assign(**{name: ID_GENERATORS[name](len(table))}))
    assert count_duplicate_rows(audit) == 5
    assert name in audit.findings[0].message


@pytest.mark.parametrize(
    "reformat", [str.upper, str.title, "  {} ".format, lambda text: text.replace(" ", "\u00a0\t")]
)
def test_text_comparison_ignores_case_and_whitespace(reformat):
    words = np.random.default_rng(0).choice(["très", "οδός", "good", "bad", "film"], (300, 16))
    rows = pd.DataFrame({"review": [" ".join(row) for row in words]})
    assert (
        count_duplicate_rows(
            check_table(concat_splits(rows[:200], rows[200:], rows[:4].map(reformat)))
        )
        == 4
    )


def test_duplicate_short_sentence_is_detected():
    rows = pd.DataFrame({"note": [f"Order {n} came too late" for n in range(100)]})
    assert (
        count_duplicate_rows(
            check_table(concat_splits(rows[:80], rows[80:], rows[:1].map(str.upper)))
        )
        == 1
    )


def generate_people(row_count, seed=0):
    rng = np.random.default_rng(seed)
    height, weight = rng.normal(170, 9, row_count).round(), rng.normal(75, 12, row_count).round()
    return pd.DataFrame({"height": height, "weight": weight})


def generate_filled_rows(filler):
    rows = np.exp(make_normal_features())
    rows[:40] = filler(rows[40:1500])
    return rows


def generate_visits(visit_count, varying_column_count):
    """Return constant measurements per person, plus discrete columns that vary per visit."""
    rows = make_normal_features(2000 // visit_count).loc[
        lambda frame: frame.index.repeat(visit_count)
    ]
    rng = np.random.default_rng(1)
    return rows.assign(
        **{f"v{n}": rng.integers(0, 3, len(rows)) for n in range(varying_column_count)}
    )


def generate_discrete_table(levels, columns, row_count=3000):
    return pd.DataFrame(np.random.default_rng(0).integers(0, levels, (row_count, columns)))


COINCIDENTAL_CASES = {
    "flags": lambda: generate_discrete_table(2, 20),
    "ratings": lambda: generate_discrete_table(5, 9),
    "one-hot": lambda: pd.get_dummies(generate_discrete_table(12, 5).astype(str)),
    "standardised ratings": lambda: generate_discrete_table(5, 8) / np.pi,
    "one column": lambda: make_normal_features(columns=1).round(4),
    "one decimal": lambda: make_normal_features(5000, 3).round(1),
    "a ratio": lambda: generate_people(80).eval("bmi = weight / height ** 2"),
    "a wave": lambda: generate_people(3000).eval(
        "a = sin(weight * height)\nb = cos(weight / height)"
    ),
    "powers": lambda: load_iris(as_frame=True).data.pipe(
        lambda iris: pd.concat([iris, *(iris.mul(iris[c], axis=0) for c in iris)], axis=1)
    ),
    "towns": lambda: (
        generate_discrete_table(90, 1).map("town {}".format).assign(shire=lambda f: f[0] + "shire")
    ),
    "two dates": lambda: pd.DataFrame(
        {n: pd.date_range("2024-01-01", periods=60).shift(n).repeat(2) for n in (0, 5)}
    ),
    "a logarithm": lambda: (generate_discrete_table(60, 1, 40) + 1).assign(
        log=lambda f: np.log(f[0])
    ),
    "a circle": lambda: (
        generate_discrete_table(24, 1, 300)
        .pipe(np.cos)
        .assign(sine=np.sin(generate_discrete_table(24, 1, 300)[0]))
    ),
    "columns that move together": lambda: (
        (make_normal_features(3000, 5) / 50)
        .add(10 * make_normal_features(3000, 1, seed=1).x0, axis=0)
        .round(1)
    ),
    "a slow walk": lambda: (make_normal_features(3000, 4).cumsum() / 100).round(2),
    "sparse": lambda: make_normal_features().where(make_normal_features(seed=1) > 1, 0),
    "empty rows": lambda: generate_filled_rows(lambda rows: np.nan),
    "rows of zeros": lambda: generate_filled_rows(lambda rows: 0),
    "rows of -999": lambda: generate_filled_rows(lambda rows: -999),
    "rows of medians": lambda: generate_filled_rows(lambda rows: rows.median().to_numpy()),
    "two visits": lambda: generate_visits(2, 2),
    "many visits": lambda: generate_visits(20, 3),
    "a reading each visit": lambda: generate_visits(20, 0).assign(
        z=make_normal_features().x0.round(2).to_numpy()
    ),
}


@pytest.mark.parametrize("cast", [float, "float32"])
@pytest.mark.parametrize("name", COINCIDENTAL_CASES)
def test_coincidentally_equal_rows_are_not_duplicates(name, cast):
    rows = COINCIDENTAL_CASES[name]().reset_index(drop=True)
    table = split_randomly(rows.set_axis([f"c{n}" for n in range(rows.shape[1])], axis=1))
    for column in table.select_dtypes(float):
        held_out = table[column].astype(cast).astype(float)
        table[column] = table[column].where(table.split == "train", held_out)
    assert count_duplicate_rows(check_table(table)) == 0


@pytest.mark.parametrize("cast", [float, "float32"])
@pytest.mark.parametrize("row_count", [30, 80, 150, 300])
def test_cyclic_encoding_is_treated_as_categorical(row_count, cast):
    hours = (
        generate_discrete_table(24, 1, row_count)
        .set_axis(["hour"], axis=1)
        .eval("a = sin(hour)\nb = cos(hour)")
    )
    table = concat_splits(
        hours[: row_count * 3 // 4], hours[row_count * 3 // 4 :].astype(cast).astype(float)
    )
    assert check_table(table).ok
    assert check_table(table.drop(columns="hour")).ok


def test_cyclic_encoding_does_not_mask_duplicates():
    rows = make_normal_features(200, 4).eval("a = sin(x0)\nb = cos(x0)")
    assert (
        count_duplicate_rows(
            check_table(concat_splits(rows[:150], rows[150:], rows[:1], rows[1:2].round(3)))
        )
        == 2
    )


@pytest.mark.parametrize("row_count", [30, 60, 200])
@pytest.mark.parametrize("seed", range(4))
def test_long_category_names_are_not_free_text(row_count, seed):
    rng = np.random.default_rng(seed)
    names = [f"Completed {n} years of full-time education" for n in rng.geometric(0.5, row_count)]
    table = split_randomly(pd.DataFrame({"school": names, "sex": rng.integers(0, 2, row_count)}))
    assert check_table(table).ok
    assert check_table(table.drop(columns="sex")).ok


def test_partial_match_does_not_mask_exact_duplicate():
    cars = generate_discrete_table(60, 7, 400).rename(columns=str)
    next_years_model = cars[:1].assign(**{"0": cars["0"][0] + 1})
    assert check_table(concat_splits(cars[:300], cars[300:], next_years_model)).ok
    assert (
        count_duplicate_rows(
            check_table(concat_splits(cars[:300], cars[300:], next_years_model, cars[5:6]))
        )
        == 1
    )


def test_rounded_duplicates_are_detected_in_skewed_prices():
    level = np.exp(3 + make_normal_features(30_000, 1, seed=1).x0)
    rows = (1 + make_normal_features(30_000, 20) / 100).mul(level, axis=0)
    assert (
        190
        <= count_duplicate_rows(
            check_table(concat_splits(rows[:25_000], rows[25_000:], rows[:200].round(1)))
        )
        <= 200
    )


def test_coincidentally_equal_rows_produce_note(snapshot):
    audit = check_table(
        concat_splits(generate_discrete_table(3, 3, 300), generate_discrete_table(3, 3, 50)).rename(
            columns=str
        )
    )
    assert audit.ok
    assert audit.notes[0] == snapshot


def test_many_duplicates_are_detected_in_low_precision_data():
    iris = load_iris(as_frame=True).data.sample(frac=1, random_state=0)
    assert (
        24
        <= count_duplicate_rows(check_table(concat_splits(iris[:120], iris[120:], iris[:30])))
        <= 31
    )


def test_sparse_rows_do_not_mask_dense_duplicate():
    sparse, full = COINCIDENTAL_CASES["sparse"](), make_normal_features(200, seed=2)
    table = concat_splits(pd.concat([sparse[:1500], full]), sparse[1500:], full[:1])
    assert count_duplicate_rows(check_table(table)) == 1


def test_oversampling_before_split_is_detected():
    table = split_randomly(make_normal_features(500).sample(2500, replace=True, random_state=0))
    in_both = table.index.isin(table.index[table.split == "train"]) & (table.split == "test")
    assert count_duplicate_rows(check_table(table.reset_index(drop=True))) == in_both.sum()


def test_constant_features_of_one_id_are_not_duplicates():
    prices = make_price_panel()
    features = ["price", "volume"]
    prices.loc[70:110, features] = prices.loc[70, features].to_numpy()
    assert check_panel(prices).ok
    prices.loc[235, features] = prices.loc[3, features].to_numpy()
    assert count_duplicate_rows(check_panel(prices)) == 1


def test_constant_interval_in_single_series_is_not_duplicate():
    series = make_price_panel(ids=1).query("split != 'purged'").drop(columns=["stock", "y"])
    features, roles = ["price", "volume"], {"time": "day", "label_time": "known"}
    series.loc[70:110, features] = series.loc[70, features].to_numpy()
    assert check_table(series, **roles).ok
    series.loc[118, features] = series.loc[3, features].to_numpy()
    assert count_duplicate_rows(check_table(series, **roles)) == 1


def test_duplicate_key_is_not_also_reported_as_duplicate_row():
    rows = make_normal_features().assign(key=range(2000))
    audit = check_table(concat_splits(rows[:1500], rows[1499:]), id="key")
    assert [finding.rule for finding in audit.findings] == ["duplicate-key"]


def test_test_rows_are_compared_with_validation_rows():
    rows = make_normal_features(300)
    table = concat_splits(rows[:200], rows[200:], rows[150:152])
    table.loc[100:199, "split"] = "validation"
    assert count_duplicate_rows(check_table(table)) == 2
