"""A category is encoded with the train labels only."""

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
frame = pl.from_pandas(loans)
train, test = frame.head(400), frame.tail(100)
rates = train.group_by("region").agg(rate=pl.col("default").mean())
train, test = (side.join(rates, "region") for side in (train, test))
model = LogisticRegression().fit(train.select("age", "rate"), train["default"])
print(model.score(test.select("age", "rate"), test["default"]))
