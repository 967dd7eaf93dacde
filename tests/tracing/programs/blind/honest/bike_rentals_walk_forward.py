"""Backtest a Poisson model of bike rentals over expanding windows."""

import numpy as np
import pandas as pd
import statsmodels.api as sm
from sklearn.metrics import mean_absolute_error
from sklearn.model_selection import TimeSeriesSplit

rng = np.random.default_rng(365)
df = pd.DataFrame(index=pd.date_range("2023-01-01", periods=365))
df["temp"] = 14 - 10 * np.cos(np.arange(365) / 58) + rng.normal(0, 3, 365)
df["weekend"] = (df.index.day_of_week >= 5).astype(int)
df["rentals"] = rng.poisson(np.exp(3.5 + 0.04 * df.temp + 0.2 * df.weekend))
df["yesterday"] = df.rentals.shift(1)
df["last_week_mean"] = df.rentals.shift(1).rolling(7).mean()
df = df.dropna()

X, y = sm.add_constant(df.drop(columns="rentals")), df.rentals
errors = []
for past, future in TimeSeriesSplit(5, test_size=30).split(X):
    glm = sm.GLM(y.iloc[past], X.iloc[past], family=sm.families.Poisson()).fit()
    errors.append(mean_absolute_error(y.iloc[future], glm.predict(X.iloc[future])))
    print(f"{X.index[future[0]]:%Y-%m-%d}: MAE {errors[-1]:.2f}")
print("Mean one-day-ahead MAE:", np.mean(errors))
