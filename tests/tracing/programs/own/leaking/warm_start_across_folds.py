"""A forest keeps the trees of earlier folds."""

from sklearn.datasets import load_breast_cancer
from sklearn.ensemble import RandomForestClassifier
from sklearn.model_selection import KFold

X, y = load_breast_cancer(return_X_y=True)
model = RandomForestClassifier(0, warm_start=True, random_state=0)
for fit, held_out in KFold(3).split(X):
    model.n_estimators += 3
    print(model.fit(X[fit], y[fit]).score(X[held_out], y[held_out]))  # leak: scored-on-fit-rows
