"""Every outer fold has the same labels, and chooses its own setting."""

from sklearn.datasets import load_iris
from sklearn.metrics import accuracy_score
from sklearn.model_selection import StratifiedKFold, cross_val_score
from sklearn.neighbors import KNeighborsClassifier

X, y = load_iris(return_X_y=True)
for fit, held_out in StratifiedKFold(5).split(X, y):
    scores = {
        k: cross_val_score(KNeighborsClassifier(k), X[fit], y[fit], cv=3).mean()
        for k in (1, 4, 7, 15)
    }
    model = KNeighborsClassifier(max(scores, key=scores.get)).fit(X[fit], y[fit])
    print(accuracy_score(y[held_out], model.predict(X[held_out])))
