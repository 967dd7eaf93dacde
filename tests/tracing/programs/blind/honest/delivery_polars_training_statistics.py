"""Predict delivery times from Polars features scaled with training statistics."""

import numpy as np
import polars as pl
from sklearn.linear_model import HuberRegressor
from sklearn.metrics import median_absolute_error

rng = np.random.default_rng(44)
km = rng.gamma(3, 1.5, 600)
orders = pl.DataFrame(
    {
        "km": km,
        "items": rng.integers(1, 9, 600),
        "weather": rng.choice(["dry", "rain", "snow"], 600),
        "minutes": 12 + 3.5 * km + 3 * rng.standard_t(4, 600),
    }
).with_row_index("order_id")
print(orders.group_by("weather").agg(pl.col("minutes").mean()).sort("weather"))

orders = orders.with_columns(km_per_item=pl.col("km") / pl.col("items")).to_dummies("weather")
test = orders.sample(fraction=0.25, seed=44)
train = orders.join(test, on="order_id", how="anti", maintain_order="left")

scaling = [(pl.col(c) - train[c].mean()) / train[c].std() for c in ("km", "items", "km_per_item")]
X_train = train.with_columns(scaling).drop("order_id", "minutes")
X_test = test.with_columns(scaling).drop("order_id", "minutes")

model = HuberRegressor(max_iter=300).fit(X_train, train["minutes"])
print("Test median error:", median_absolute_error(test["minutes"], model.predict(X_test)))
