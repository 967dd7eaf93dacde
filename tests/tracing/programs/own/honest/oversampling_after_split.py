"""Only the train rows are oversampled, and also scored."""

import numpy as np
from imblearn.over_sampling import RandomOverSampler
from sklearn.model_selection import train_test_split
from sklearn.tree import DecisionTreeClassifier

rng = np.random.default_rng(0)
X = rng.integers(0, 3, (600, 4))
y = (X[:, 0] + rng.integers(0, 3, 600) > 2).astype(int)
X_train, X_test, y_train, y_test = train_test_split(X, y, random_state=0)
X_sampled, y_sampled = RandomOverSampler(random_state=0).fit_resample(X_train, y_train)
model = DecisionTreeClassifier(max_depth=3, random_state=0).fit(X_sampled, y_sampled)
print(model.score(X_train, y_train), model.score(X_test, y_test))
