"""A stateless step makes few distinct rows look like measurements."""

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import (
    train_test_split,
)
from sklearn.preprocessing import (
    Normalizer,
    PolynomialFeatures,
)

rng = np.random.default_rng(0)
X = rng.integers(0, 3, (600, 4))
y = (X[:, 0] + rng.integers(0, 3, 600) > 2).astype(int)
X = Normalizer().fit_transform(PolynomialFeatures(3).fit_transform(X))
X_train, X_test, y_train, y_test = train_test_split(X, y, random_state=0)
print(LogisticRegression().fit(X_train, y_train).score(X_test, y_test))
