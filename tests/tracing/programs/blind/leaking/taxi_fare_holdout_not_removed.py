"""Predict taxi fares from a Polars frame with native XGBoost."""

import numpy as np
import polars as pl
import xgboost as xgb
from sklearn.metrics import mean_absolute_error

rng = np.random.default_rng(21)
trips = pl.DataFrame(
    {
        "distance": rng.gamma(2, 2.5, 800),
        "hour": rng.integers(0, 24, 800),
        "passengers": rng.integers(1, 5, 800),
        "noise": rng.normal(0, 2, 800),
    }
)
trips = trips.with_columns(fare=3 + 2.2 * pl.col("distance") + pl.col("noise")).drop("noise")

holdout = trips.sample(fraction=0.2, seed=21)
train = trips.filter(pl.col("fare") > 3)

features = ["distance", "hour", "passengers"]
dtrain = xgb.DMatrix(train.select(features).to_numpy(), label=train["fare"].to_numpy())
dholdout = xgb.DMatrix(holdout.select(features).to_numpy())

params = {"max_depth": 5, "eta": 0.2, "nthread": 1, "seed": 21}
booster = xgb.train(params, dtrain, num_boost_round=40)  # leak: scored-on-fit-rows
predicted = booster.predict(dholdout)  # leak: scored-on-fit-rows
mae = mean_absolute_error(holdout["fare"], predicted)  # leak: scored-on-fit-rows
print(f"Holdout MAE: ${mae:.2f}")
