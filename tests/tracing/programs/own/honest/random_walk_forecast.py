"""Every forecast equals the last observation, and the error is computed by hand."""

import numpy as np
from statsmodels.tsa.arima.model import ARIMA

series = np.random.default_rng(0).normal(size=150).cumsum()
forecast = ARIMA(series[:130], order=(0, 1, 0)).fit().forecast(20)
print(np.mean((series[130:] - forecast) ** 2))
