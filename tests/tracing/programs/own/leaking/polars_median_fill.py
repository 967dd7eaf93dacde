"""A Polars expression fills nulls with the median of all rows."""

import numpy as np
import pandas as pd
import polars as pl
from sklearn.linear_model import LogisticRegression

rng = np.random.default_rng(0)
loans = pd.DataFrame(
    {
        "age": rng.integers(18, 80, 500),
        "income": rng.lognormal(1, 0.5, 500).round(2),
        "region": rng.choice(list("abcdefghijkl"), 500),
    }
)
loans["default"] = (rng.random(500) < 0.2 + 0.4 * (loans["income"] < 2)).astype(int)
loans.loc[rng.random(500) < 0.15, "income"] = np.nan
frame = pl.from_pandas(loans)
frame = frame.with_columns(
    pl.col("income").fill_null(pl.col("income").median())
)  # leak: fitted-on-held-out
train, test = frame.head(400), frame.tail(100)
model = LogisticRegression().fit(train.select("age", "income"), train["default"])
print(model.score(test.select("age", "income"), test["default"]))
