"""SciPy's `zscore` is applied to all rows, and the accuracy is counted by hand."""

import scipy.stats
from sklearn.datasets import load_breast_cancer
from sklearn.model_selection import (
    train_test_split,
)
from sklearn.naive_bayes import GaussianNB

X, y = load_breast_cancer(return_X_y=True, as_frame=True)
X = X.apply(scipy.stats.zscore)  # leak: fitted-on-held-out
X_train, X_test, y_train, y_test = train_test_split(X, y, random_state=0)
predictions = GaussianNB().fit(X_train, y_train).predict(X_test)
print(sum(predicted == label for predicted, label in zip(predictions, y_test, strict=True)))
