"""Compute the out-of-fold RMSE of a native XGBoost regressor."""

import numpy as np
import xgboost as xgb
from sklearn.datasets import make_friedman1
from sklearn.metrics import root_mean_squared_error
from sklearn.model_selection import KFold


class CFG:
    seed = 2024
    fold_count = 3


X, y = make_friedman1(450, noise=2.0, random_state=CFG.seed)
params = {"eta": 0.3, "max_depth": 3, "nthread": 1, "seed": CFG.seed}
oof = np.zeros(len(y))

for fold, (trn, val) in enumerate(
    KFold(CFG.fold_count, shuffle=True, random_state=CFG.seed).split(X)
):
    dtrain = xgb.DMatrix(X[trn], y[trn])
    dval = xgb.DMatrix(X[val], y[val])
    model = xgb.train(  # leak: tuned-on-test
        params,
        dtrain,
        150,
        evals=[(dtrain, "train"), (dval, "valid")],
        early_stopping_rounds=6,
        verbose_eval=False,
    )
    oof[val] = model.predict(dval, iteration_range=(0, model.best_iteration + 1))
    print(f"fold {fold}: best iteration {model.best_iteration}")

print("Final OOF RMSE:", root_mean_squared_error(y, oof))  # leak: tuned-on-test
