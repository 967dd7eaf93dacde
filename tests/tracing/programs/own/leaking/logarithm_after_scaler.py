"""A logarithm separates the scaler's output from the model's input."""

import numpy as np
from sklearn.datasets import load_breast_cancer
from sklearn.model_selection import (
    train_test_split,
)
from sklearn.naive_bayes import GaussianNB
from sklearn.preprocessing import MinMaxScaler

X, y = load_breast_cancer(return_X_y=True)
X = np.log1p(MinMaxScaler().fit_transform(X))  # leak: fitted-on-held-out
X_train, X_test, y_train, y_test = train_test_split(X, y, random_state=0)
print(GaussianNB().fit(X_train, y_train).score(X_test, y_test))
