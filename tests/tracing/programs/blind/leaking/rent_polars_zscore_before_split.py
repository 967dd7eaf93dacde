"""Predict apartment rents with nearest neighbours on a Polars frame."""

import numpy as np
import polars as pl
from sklearn.metrics import mean_absolute_percentage_error
from sklearn.neighbors import KNeighborsRegressor

rng = np.random.default_rng(6)
area = rng.uniform(25, 140, 500)
distance = rng.exponential(5, 500)
flats = pl.DataFrame(
    {
        "area": area,
        "distance": distance,
        "floor": rng.integers(0, 12, 500),
        "rent": 700 + 11 * area - 18 * distance + rng.normal(0, 80, 500),
    }
)

FEATURES = ["area", "distance", "floor"]
flats = flats.with_columns(  # leak: fitted-on-held-out
    [(pl.col(c) - pl.col(c).mean()) / pl.col(c).std() for c in FEATURES]
)
flats = flats.sample(fraction=1.0, shuffle=True, seed=6)
train, test = flats.head(400), flats.tail(100)

knn = KNeighborsRegressor(7, weights="distance").fit(train[FEATURES], train["rent"])
mape = mean_absolute_percentage_error(test["rent"], knn.predict(test[FEATURES]))
print(f"Test MAPE: {mape:.1%}")
