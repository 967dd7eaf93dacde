"""Encoders learn only which values occur."""

import numpy as np
import scipy.sparse
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.model_selection import train_test_split
from sklearn.naive_bayes import MultinomialNB
from sklearn.preprocessing import OneHotEncoder

rng = np.random.default_rng(0)
y = rng.integers(0, 2, 300)
texts = [" ".join(f"word{n}" for n in rng.integers(0, 150, 12) + 30 * label) for label in y]
sources = OneHotEncoder().fit_transform(rng.choice(["mail", "chat"], (300, 1)))
X = scipy.sparse.hstack([CountVectorizer().fit_transform(texts), sources]).tocsr()
X_train, X_test, y_train, y_test = train_test_split(X, y, random_state=0)
print(MultinomialNB().fit(X_train, y_train).score(X_test, y_test))
