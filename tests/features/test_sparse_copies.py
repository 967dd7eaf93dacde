"""Near misses among rows with empty cells do not hide a few copies of complete rows."""

import numpy as np
import pandas as pd
import pytest

from support.features import check_table, concat_splits, count_duplicate_rows


def make_sparse_table(seed, row_count=1000):
    """Return precise complete rows, and as many rows with one coarse measurement."""
    rng = np.random.default_rng(seed)
    is_complete = np.arange(row_count) % 2 == 0
    period = np.where(is_complete, rng.lognormal(5, 2, row_count), rng.uniform(1, 9, row_count))
    return pd.DataFrame(
        {
            "count": rng.integers(1, 4, row_count),
            "year": rng.integers(2000, 2015, row_count),
            "period": period.round(2),
            "mass": np.where(is_complete, rng.lognormal(size=row_count).round(2), np.nan),
            "distance": np.where(is_complete, rng.lognormal(4, 1, row_count).round(1), np.nan),
        }
    )


@pytest.mark.parametrize("seed", range(3))
def test_duplicated_complete_rows_are_detected_in_sparse_table(seed):
    table = make_sparse_table(seed)
    train, test = table[:800], table[800:]
    assert count_duplicate_rows(check_table(concat_splits(train, test))) == 0
    assert (
        3
        <= count_duplicate_rows(check_table(concat_splits(train, test, train.dropna()[:10])))
        <= 10
    )
