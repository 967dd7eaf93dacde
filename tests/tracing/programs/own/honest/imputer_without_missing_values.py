"""An imputer on all rows changes no value."""

import numpy as np
import pandas as pd
from sklearn.impute import SimpleImputer
from sklearn.model_selection import cross_val_score
from sklearn.preprocessing import (
    LabelEncoder,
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
loans[["age", "income"]] = SimpleImputer().fit_transform(loans[["age", "income"]])
loans["region"] = LabelEncoder().fit_transform(loans["region"])
X, y = loans.drop(columns="default"), loans["default"]
print(cross_val_score(DecisionTreeClassifier(max_depth=3, random_state=0), X, y, cv=3).mean())
