"""Log the test loss of XGBoost during a fixed number of rounds."""

import xgboost as xgb
from sklearn.datasets import load_breast_cancer
from sklearn.metrics import accuracy_score
from sklearn.model_selection import train_test_split

X, y = load_breast_cancer(return_X_y=True)
X_train, X_test, y_train, y_test = train_test_split(X, y, random_state=13)
dtrain = xgb.DMatrix(X_train, label=y_train)
dtest = xgb.DMatrix(X_test, label=y_test)

param = {"objective": "binary:logistic", "max_depth": 2, "nthread": 1, "seed": 13}
history = {}
bst = xgb.train(
    param,
    dtrain,
    30,
    evals=[(dtrain, "train"), (dtest, "test")],
    evals_result=history,
    verbose_eval=10,
)

print("Last test log loss:", history["test"]["logloss"][-1])
print("Test accuracy:", accuracy_score(y_test, bst.predict(dtest) > 0.5))
