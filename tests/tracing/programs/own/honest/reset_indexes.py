"""Both sides have the index 0, 1, 2 and so on."""

import numpy as np
import pandas as pd
from sklearn.tree import DecisionTreeClassifier

rng = np.random.default_rng(0)
X = rng.integers(0, 3, (600, 4))
y = (X[:, 0] + rng.integers(0, 3, 600) > 2).astype(int)
frame = pd.DataFrame(X).assign(y=y).rename(columns=str)
train, test = (side.reset_index(drop=True) for side in (frame[:450], frame[450:]))
model = DecisionTreeClassifier(max_depth=3, random_state=0).fit(train.drop(columns="y"), train["y"])
print(model.score(test.drop(columns="y"), test["y"]))
