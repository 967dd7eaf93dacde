"""Each window has its own scaler, and later windows fit on earlier test rows."""

from sklearn.datasets import make_regression
from sklearn.linear_model import Ridge
from sklearn.metrics import mean_absolute_error
from sklearn.model_selection import TimeSeriesSplit
from sklearn.preprocessing import StandardScaler

X, y = make_regression(300, 5, noise=20, random_state=0)
expected, predicted = [], []
for fit, held_out in TimeSeriesSplit(6).split(X):
    scaler = StandardScaler()
    model = Ridge().fit(scaler.fit_transform(X[fit]), y[fit])
    predicted.extend(model.predict(scaler.transform(X[held_out])))
    expected.extend(y[held_out])
print(mean_absolute_error(expected, predicted))
