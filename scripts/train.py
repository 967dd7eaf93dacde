"""The demo's training script. It selects columns of pure noise before its cross-validation."""

import numpy as np
from sklearn.feature_selection import SelectKBest
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score

rng = np.random.default_rng(0)
noise, labels = rng.normal(size=(100, 2000)), rng.integers(0, 2, 100)
selected = SelectKBest(k=20).fit_transform(noise, labels)
print(f"Accuracy on noise: {cross_val_score(LogisticRegression(), selected, labels).mean():.0%}")
