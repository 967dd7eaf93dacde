"""Predict employee attrition with a cross-validated tree on a balanced table."""

import numpy as np
import pandas as pd
from sklearn.model_selection import StratifiedKFold, cross_val_score
from sklearn.tree import DecisionTreeClassifier

rng = np.random.default_rng(8)
n = 500
hr = pd.DataFrame(
    {
        "age": rng.integers(20, 62, n),
        "monthly_income": rng.integers(2000, 15000, n),
        "commute_km": rng.integers(1, 40, n),
        "overtime": rng.integers(0, 2, n),
    }
)
hr["left"] = (rng.random(n) < 0.05 + 0.18 * hr.overtime).astype(int)

stayed = hr[hr.left == 0]
left = hr[hr.left == 1]
left = left.sample(len(stayed), replace=True, random_state=8)  # leak: scored-on-fit-rows
hr = pd.concat([stayed, left], ignore_index=True)  # leak: scored-on-fit-rows

y = hr.pop("left")
tree = DecisionTreeClassifier(random_state=8)
cv = StratifiedKFold(5, shuffle=True, random_state=8)
scores = cross_val_score(tree, hr, y, cv=cv, scoring="f1")  # leak: scored-on-fit-rows
print(f"CV F1: {scores.mean():.3f} +/- {scores.std():.3f}")
