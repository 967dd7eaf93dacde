"""Noise columns are screened one by one on all rows."""

import numpy as np
from sklearn.model_selection import cross_val_score
from sklearn.naive_bayes import GaussianNB

rng = np.random.default_rng(0)
X, y = rng.normal(size=(100, 300)), rng.integers(0, 2, 100)
strengths = [abs(np.corrcoef(column, y)[0, 1]) for column in X.T]  # leak: fitted-on-held-out
print(cross_val_score(GaussianNB(), X[:, np.argsort(strengths)[-10:]], y).mean())
