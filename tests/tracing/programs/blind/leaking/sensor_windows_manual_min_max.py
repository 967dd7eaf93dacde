"""Forecast a sensor reading from sliding windows with support vector regression."""

import numpy as np
from sklearn.svm import SVR


def normalize_columns(array):
    low, high = array.min(axis=0), array.max(axis=0)  # leak: fitted-on-held-out
    return (array - low) / (high - low)  # leak: fitted-on-held-out


def create_windows(series, look_back):
    windows = [series[i : i + look_back] for i in range(len(series) - look_back)]
    return np.array(windows), series[look_back:]


np.random.seed(7)
t = np.arange(420)
signal = 20 + 0.01 * t + 3 * np.sin(t / 8) + 0.3 * np.random.randn(420)

X, y = create_windows(signal, look_back=6)
X = normalize_columns(X)  # leak: fitted-on-held-out
size = int(len(X) * 0.67)
trainX, testX, trainY, testY = X[:size], X[size:], y[:size], y[size:]

svr = SVR(kernel="linear", C=5).fit(trainX, trainY)
print(f"Train score: {np.sqrt(np.mean((svr.predict(trainX) - trainY) ** 2)):.2f} RMSE")
print(f"Test score: {np.sqrt(np.mean((svr.predict(testX) - testY) ** 2)):.2f} RMSE")
