"""Predict strokes after oversampling the training rows."""

from collections import Counter

import numpy as np
import pandas as pd
from imblearn.over_sampling import RandomOverSampler
from sklearn.metrics import balanced_accuracy_score
from sklearn.model_selection import train_test_split
from xgboost import XGBClassifier

rng = np.random.default_rng(10)
X = pd.DataFrame(
    {
        "age": rng.integers(30, 90, 700),
        "glucose": rng.normal(105, 25, 700).round(1),
        "hypertension": rng.binomial(1, 0.2, 700),
    }
)
y = (0.06 * X.age + X.hypertension + rng.logistic(size=700) > 6.5).astype(int)

X, X_test, y, y_test = train_test_split(X, y, stratify=y, random_state=10)
print("before", Counter(y))
X, y = RandomOverSampler(random_state=10).fit_resample(X, y)
print("after", Counter(y))

model = XGBClassifier(n_estimators=25, max_depth=2, n_jobs=1, random_state=10).fit(X, y)
print("Balanced accuracy:", balanced_accuracy_score(y_test, model.predict(X_test)))
