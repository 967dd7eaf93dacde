"""Noise columns are selected on all rows, and then transformed by hand."""

import numpy as np
from sklearn.feature_selection import SelectKBest, f_classif
from sklearn.linear_model import (
    LogisticRegression,
)
from sklearn.model_selection import (
    cross_val_score,
)

rng = np.random.default_rng(0)
X, y = rng.random((120, 2000)), rng.integers(0, 2, 120)
X = np.log1p(SelectKBest(f_classif, k=15).fit_transform(X, y))  # leak: fitted-on-held-out
print(cross_val_score(LogisticRegression(), X, y, cv=3).mean())
