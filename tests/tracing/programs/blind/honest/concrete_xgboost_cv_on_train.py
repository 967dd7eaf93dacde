"""Choose boosting rounds with xgb.cv on the training rows and test once."""

import xgboost as xgb
from sklearn.datasets import make_friedman1
from sklearn.metrics import root_mean_squared_error

mixtures, strength = make_friedman1(500, 8, noise=1.5, random_state=28)
everything = xgb.DMatrix(mixtures, label=strength)
dtrain = everything.slice(list(range(380)))
dtest = everything.slice(list(range(380, 500)))

params = {"max_depth": 3, "eta": 0.3, "nthread": 1, "seed": 28}
cv_results = xgb.cv(params, dtrain, 60, nfold=3, early_stopping_rounds=5, seed=28)
print(cv_results.tail(1))

booster = xgb.train(params, dtrain, len(cv_results))
print("Test RMSE:", root_mean_squared_error(dtest.get_label(), booster.predict(dtest)))
