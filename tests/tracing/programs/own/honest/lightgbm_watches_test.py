"""LightGBM logs a metric on the test rows without stopping on it."""

import lightgbm as lgb
from sklearn.datasets import (
    load_breast_cancer,
)
from sklearn.metrics import (
    accuracy_score,
)
from sklearn.model_selection import (
    train_test_split,
)

X, y = load_breast_cancer(return_X_y=True)
X_train, X_test, y_train, y_test = train_test_split(X, y, random_state=0)
train = lgb.Dataset(X_train, y_train)
booster = lgb.train(
    {"objective": "binary", "verbose": -1}, train, 10, [train.create_valid(X_test, y_test)]
)
print(accuracy_score(y_test, booster.predict(X_test) > 0.5))
