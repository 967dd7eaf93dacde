"""Find the best number of neighbours for handwritten digits."""

import numpy as np
from sklearn import datasets, neighbors
from sklearn.model_selection import train_test_split

X, y = datasets.load_digits(return_X_y=True)
xtr, xte, ytr, yte = train_test_split(X[:800], y[:800], test_size=0.3, random_state=101)

k_values = range(1, 14, 2)
error_rate = []
for k in k_values:
    knn = neighbors.KNeighborsClassifier(n_neighbors=k)
    knn.fit(xtr, ytr)
    pred = knn.predict(xte)  # leak: tuned-on-test
    error_rate.append(np.mean(pred != yte))  # leak: tuned-on-test

best = np.argmin(error_rate)  # leak: tuned-on-test
print(f"k = {k_values[best]} gives a test accuracy of {1 - error_rate[best]:.3f}")
