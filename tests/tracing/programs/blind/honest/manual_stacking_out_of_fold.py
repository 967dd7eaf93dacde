"""Stack two regressors on out-of-fold predictions and score the test rows."""

import numpy as np
from sklearn.datasets import make_friedman1
from sklearn.linear_model import BayesianRidge, LinearRegression
from sklearn.metrics import r2_score
from sklearn.model_selection import cross_val_predict, train_test_split
from sklearn.tree import DecisionTreeRegressor


class Stacker:
    def __init__(self, base_models):
        self.base_models = base_models
        self.meta_model = LinearRegression(positive=True)

    def fit(self, X, y):
        oof = np.column_stack([cross_val_predict(m, X, y, cv=4) for m in self.base_models])
        self.meta_model.fit(oof, y)
        for model in self.base_models:
            model.fit(X, y)
        return self

    def predict(self, X):
        return self.meta_model.predict(np.column_stack([m.predict(X) for m in self.base_models]))


X, y = make_friedman1(500, noise=1.0, random_state=88)
X_train, X_test, y_train, y_test = train_test_split(X, y, random_state=88)
stack = Stacker([BayesianRidge(), DecisionTreeRegressor(max_depth=5, random_state=88)])
stack.fit(X_train, y_train)

for model in [*stack.base_models, stack]:
    print(f"{type(model).__name__}: test R2 {r2_score(y_test, model.predict(X_test)):.3f}")
