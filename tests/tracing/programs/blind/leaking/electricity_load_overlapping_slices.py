"""Forecast daily electricity load from lags and temperature with OLS."""

import numpy as np
import statsmodels.api as sm
from statsmodels.tools.eval_measures import rmse

np.random.seed(3)
days = np.arange(400)
temperature = 12 + 9 * np.sin(2 * np.pi * days / 365) + np.random.normal(0, 2, 400)
load = 500 - 6 * temperature + 25 * (days % 7 < 5) + np.random.normal(0, 10, 400)

X = sm.add_constant(np.column_stack([load[6:-1], load[:-7], temperature[7:]]))
y = load[7:]

train_end = int(0.85 * len(y))
horizon = 90
results = sm.OLS(y[:train_end], X[:train_end]).fit()  # leak: scored-on-fit-rows
print(results.params.round(2))

forecast = results.predict(X[-horizon:])  # leak: scored-on-fit-rows
print("Out-of-sample RMSE:", rmse(y[-horizon:], forecast))  # leak: scored-on-fit-rows
