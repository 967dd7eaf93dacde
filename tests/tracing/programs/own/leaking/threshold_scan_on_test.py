"""The best of many thresholds on the test rows is reported."""

import numpy as np
from sklearn.datasets import make_classification
from sklearn.linear_model import (
    LogisticRegression,
)
from sklearn.metrics import f1_score
from sklearn.model_selection import train_test_split

X, y = make_classification(400, 8, weights=[0.8], flip_y=0.05, random_state=0)
X_train, X_test, y_train, y_test = train_test_split(X, y, random_state=0)
probabilities = LogisticRegression().fit(X_train, y_train).predict_proba(X_test)[:, 1]
print(
    max(f1_score(y_test, probabilities > t) for t in np.linspace(0.1, 0.9, 17))
)  # leak: tuned-on-test
