"""The minority class is sampled with replacement before the split."""

import numpy as np
import pandas as pd
from sklearn.model_selection import (
    train_test_split,
)
from sklearn.tree import DecisionTreeClassifier

rng = np.random.default_rng(0)
loans = pd.DataFrame(
    {
        "age": rng.integers(18, 80, 500),
        "income": rng.lognormal(1, 0.5, 500).round(2),
        "region": rng.choice(list("abcdefghijkl"), 500),
    }
)
loans["default"] = (rng.random(500) < 0.2 + 0.4 * (loans["income"] < 2)).astype(int)
extra = loans[loans["default"] == 1].sample(
    400, replace=True, random_state=0
)  # leak: scored-on-fit-rows
loans = pd.concat([loans, extra], ignore_index=True)
train, test = train_test_split(loans, random_state=0)
model = DecisionTreeClassifier(max_depth=3, random_state=0).fit(
    train[["age", "income"]], train["default"]
)
print(model.score(test[["age", "income"]], test["default"]))
