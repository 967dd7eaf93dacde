"""Real datasets without leakage produce no findings under random splits."""

from importlib import import_module

import pandas as pd
import pytest
from sklearn import datasets

from support.features import (
    check_table,
    concat_splits,
    count_duplicate_rows,
    list_findings,
    split_randomly,
)

STATSMODELS = """anes96 cancer ccard china_smoking co2 committee copper cpunish danish_data elnino
engel fair fertility grunfeld heart interest_inflation longley macrodata modechoice nile randhie
scotland spector stackloss star98 statecrime strikes sunspots"""


def assert_no_findings(frame, label):
    for seed in range(3):
        assert list_findings(check_table(split_randomly(frame, seed), label=label)) == []
    assert list_findings(check_table(split_randomly(frame.sample(frac=0.5, random_state=0)))) == []


@pytest.mark.parametrize("name", STATSMODELS.split())
def test_statsmodels_dataset_has_no_findings(name):
    data = import_module(f"statsmodels.datasets.{name}").load_pandas()
    label = data.get("endog_name")
    is_column = isinstance(label, str) and label in data.data
    assert_no_findings(data.data.reset_index(drop=True), label if is_column else None)


@pytest.mark.parametrize("name", ["breast_cancer", "diabetes", "digits", "iris", "wine"])
def test_scikit_learn_dataset_has_no_findings(name):
    assert_no_findings(getattr(datasets, f"load_{name}")(as_frame=True).frame, "target")


@pytest.mark.parametrize(
    ("name", "label"), [("Auto", "mpg"), ("Portfolio", "Y"), ("sse50_daily_2025", None)]
)
def test_shared_dataset_has_no_findings(shared, name, label):
    assert_no_findings(pd.read_csv(shared / "data" / f"{name}.csv"), label)


def test_ticker_and_date_features_do_not_mask_duplicates(shared):
    prices = pd.read_csv(shared / "data" / "sse50_daily_2025.csv").sample(frac=1, random_state=0)
    assert (
        count_duplicate_rows(
            check_table(concat_splits(prices[:8000], prices[8000:], prices[:1500]))
        )
        == 1500
    )


def test_duplicates_are_detected_in_real_prices(shared):
    prices = pd.read_csv(shared / "data" / "sse50_daily_2025.csv").select_dtypes("number")
    prices = prices.sample(frac=1, random_state=0)
    train, test = prices[:8000], prices[8000:]
    assert check_table(split_randomly(prices[["open", "close"]])).ok
    assert check_table(split_randomly(prices[["open", "high", "low", "close"]])).ok
    assert count_duplicate_rows(check_table(concat_splits(train, test, train[:1]))) == 1
    assert (
        count_duplicate_rows(check_table(concat_splits(train, test, train[:200].round(1)))) >= 198
    )
