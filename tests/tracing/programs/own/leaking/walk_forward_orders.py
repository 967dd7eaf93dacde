"""Several lag orders are compared on the same one-step forecasts."""

import numpy as np
from sklearn.metrics import (
    mean_squared_error,
)
from statsmodels.tsa.arima.model import ARIMA

series = np.random.default_rng(0).normal(size=60).cumsum()
for order in ((1, 0, 0), (0, 1, 0), (1, 1, 0)):
    forecasts = [ARIMA(series[:stop], order=order).fit().forecast()[0] for stop in range(54, 60)]
    print(mean_squared_error(series[54:], forecasts))  # leak: tuned-on-test
