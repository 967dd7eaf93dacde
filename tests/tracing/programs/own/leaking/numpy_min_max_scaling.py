"""Columns are scaled to their range in NumPy, and then shuffled."""

import numpy as np
from sklearn.datasets import load_breast_cancer
from sklearn.neighbors import KNeighborsClassifier

X, y = load_breast_cancer(return_X_y=True)
X = (X - X.min(axis=0)) / (X.max(axis=0) - X.min(axis=0))  # leak: fitted-on-held-out
order = np.random.default_rng(0).permutation(len(y))
train, test = order[:350], order[450:]
print(KNeighborsClassifier().fit(X[train], y[train]).score(X[test], y[test]))
