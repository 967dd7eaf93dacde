"""Inverse document frequencies come from all texts."""

import numpy as np
import scipy.sparse
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import (
    train_test_split,
)

rng = np.random.default_rng(0)
y = rng.integers(0, 2, 300)
texts = [" ".join(f"word{n}" for n in rng.integers(0, 150, 12) + 30 * label) for label in y]
words = TfidfVectorizer().fit_transform(texts)  # leak: fitted-on-held-out
X = scipy.sparse.hstack([words, rng.random((300, 1))]).tocsr()
X_train, X_test, y_train, y_test = train_test_split(X, y, random_state=0)
print(LogisticRegression().fit(X_train, y_train).score(X_test, y_test))
