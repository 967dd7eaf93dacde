"""Nearly every test row equals some train row, because there are few distinct rows."""

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import (
    StandardScaler,
)

rng = np.random.default_rng(0)
X = rng.integers(0, 3, (600, 4))
y = (X[:, 0] + rng.integers(0, 3, 600) > 2).astype(int)
order = rng.permutation(600)
train, test = order[:450], order[450:]
scaler = StandardScaler().fit(X[train])
model = LogisticRegression().fit(scaler.transform(X[train]), y[train])
print(model.score(scaler.transform(X[test]), y[test]))
