"""The duplicates are in the data, and SMOTE on the train rows is not their cause."""

import numpy as np
from imblearn.over_sampling import SMOTE
from sklearn.datasets import make_classification
from sklearn.model_selection import (
    train_test_split,
)
from sklearn.neighbors import KNeighborsClassifier

X, y = make_classification(400, 8, weights=[0.8], flip_y=0.05, random_state=0)
X, y = np.concatenate([X, X[:200]]), np.concatenate([y, y[:200]])
X_train, X_test, y_train, y_test = train_test_split(X, y, random_state=0)
model = KNeighborsClassifier().fit(*SMOTE(random_state=0).fit_resample(X_train, y_train))
print(model.score(X_test, y_test))  # leak: scored-on-fit-rows
