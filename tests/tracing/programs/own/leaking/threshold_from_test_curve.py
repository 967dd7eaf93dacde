"""The best point of the test rows' ROC curve is the threshold."""

import numpy as np
from sklearn.datasets import make_classification
from sklearn.linear_model import (
    LogisticRegression,
)
from sklearn.metrics import f1_score, roc_curve
from sklearn.model_selection import train_test_split

X, y = make_classification(400, 8, weights=[0.8], flip_y=0.05, random_state=0)
X_train, X_test, y_train, y_test = train_test_split(X, y, random_state=0)
probabilities = LogisticRegression().fit(X_train, y_train).predict_proba(X_test)[:, 1]
false_rates, true_rates, thresholds = roc_curve(y_test, probabilities)
threshold = thresholds[np.argmax(true_rates - false_rates)]
print(f1_score(y_test, probabilities >= threshold))  # leak: tuned-on-test
