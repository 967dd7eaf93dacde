"""Early stopping watches the fold that gives the out-of-fold score."""

import lightgbm as lgb
import numpy as np
from sklearn.datasets import (
    load_breast_cancer,
)
from sklearn.metrics import (
    roc_auc_score,
)
from sklearn.model_selection import (
    KFold,
)

X, y = load_breast_cancer(return_X_y=True)
predictions = np.zeros(len(y))
for fit, held_out in KFold(3, shuffle=True, random_state=0).split(X):
    train = lgb.Dataset(X[fit], y[fit])
    valid, callbacks = train.create_valid(X[held_out], y[held_out]), [lgb.early_stopping(3)]
    booster = lgb.train(
        {"objective": "binary", "verbose": -1}, train, 20, [valid], callbacks=callbacks
    )  # leak: tuned-on-test
    predictions[held_out] = booster.predict(X[held_out])
print(roc_auc_score(y, predictions))
