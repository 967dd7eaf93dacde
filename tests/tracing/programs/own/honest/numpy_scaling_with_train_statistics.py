"""Both sides are scaled with the train statistics, and scored by hand."""

import numpy as np
from sklearn.datasets import load_wine
from sklearn.model_selection import (
    train_test_split,
)
from sklearn.neighbors import KNeighborsClassifier

X, y = load_wine(return_X_y=True)
spread = X.std(axis=0)
X_train, X_test, y_train, y_test = train_test_split(X, y, random_state=0)
mean, deviation = X_train.mean(axis=0), X_train.std(axis=0)
model = KNeighborsClassifier().fit((X_train - mean) / deviation, y_train)
print(spread, np.mean(model.predict((X_test - mean) / deviation) == y_test))
