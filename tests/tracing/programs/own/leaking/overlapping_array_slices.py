"""The test slice starts before the train slice ends."""

import numpy as np
from sklearn.tree import DecisionTreeClassifier

rng = np.random.default_rng(0)
X = rng.integers(0, 3, (600, 4))
y = (X[:, 0] + rng.integers(0, 3, 600) > 2).astype(int)
model = DecisionTreeClassifier(max_depth=3, random_state=0).fit(X[:480], y[:480])
print(model.score(X[450:], y[450:]))  # leak: scored-on-fit-rows
