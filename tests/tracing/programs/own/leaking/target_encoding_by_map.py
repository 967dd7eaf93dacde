"""A category is replaced by its mean label over all rows."""

import numpy as np
import pandas as pd
from sklearn.linear_model import (
    LogisticRegression,
)
from sklearn.model_selection import (
    cross_val_score,
)

rng = np.random.default_rng(0)
loans = pd.DataFrame(
    {
        "age": rng.integers(18, 80, 500),
        "income": rng.lognormal(1, 0.5, 500).round(2),
        "region": rng.choice(list("abcdefghijkl"), 500),
    }
)
loans["default"] = (rng.random(500) < 0.2 + 0.4 * (loans["income"] < 2)).astype(int)
means = loans.groupby("region")["default"].mean()  # leak: fitted-on-held-out
X, y = loans[["age"]].assign(region=loans["region"].map(means)), loans["default"]
print(cross_val_score(LogisticRegression(), X, y, cv=3).mean())
