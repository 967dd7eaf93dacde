"""A tree is fitted on all rows of a table with few distinct rows."""

import numpy as np
from sklearn.metrics import (
    accuracy_score,
)
from sklearn.model_selection import train_test_split
from sklearn.tree import DecisionTreeClassifier

rng = np.random.default_rng(0)
X = rng.integers(0, 3, (600, 4))
y = (X[:, 0] + rng.integers(0, 3, 600) > 2).astype(int)
X_train, X_test, y_train, y_test = train_test_split(X, y, random_state=0)
model = DecisionTreeClassifier(max_depth=3, random_state=0).fit(X, y)  # leak: scored-on-fit-rows
print(accuracy_score(y_test, model.predict(X_test)))
