"""Remove duplicate visits, split by patient and predict blood pressure."""

import numpy as np
import pandas as pd
from lightgbm import LGBMRegressor, record_evaluation
from sklearn.metrics import mean_absolute_error
from sklearn.model_selection import GroupShuffleSplit

rng = np.random.default_rng(120)
patient = np.repeat(np.arange(150), 3)
visits = pd.DataFrame(
    {
        "patient": patient,
        "age": rng.integers(30, 85, 150)[patient],
        "weight": rng.normal(80, 12, 150)[patient] + rng.normal(0, 1.5, 450),
        "doses": rng.choice([0, 1, 2, np.nan], 450),
    }
)
visits["systolic"] = 70 + 0.5 * visits.age + 0.4 * visits.weight + rng.normal(0, 6, 450)
raw = pd.concat([visits, visits.sample(120, random_state=120)], ignore_index=True)

print("Duplicate records:", raw.duplicated().sum())
visits = raw.drop_duplicates().fillna({"doses": 0})
X, y = visits[["age", "weight", "doses"]], visits.systolic
splitter = GroupShuffleSplit(1, test_size=0.3, random_state=120)
train, test = next(splitter.split(X, groups=visits.patient))

curve = {}
model = LGBMRegressor(n_estimators=30, n_jobs=1, verbose=-1, random_state=120)
model.fit(
    X.iloc[train],
    y.iloc[train],
    eval_set=[(X.iloc[test], y.iloc[test])],
    callbacks=[record_evaluation(curve)],
)
print("Test L2 every 10 rounds:", np.round(curve["valid_0"]["l2"][::10], 1))
print("Test MAE:", mean_absolute_error(y.iloc[test], model.predict(X.iloc[test])))
