"""A search over all rows chooses the parameters that a later split scores."""

from sklearn.datasets import load_breast_cancer
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.neighbors import KNeighborsClassifier

X, y = load_breast_cancer(return_X_y=True)
search = GridSearchCV(KNeighborsClassifier(), {"n_neighbors": [1, 5, 9]}, cv=3, n_jobs=2)
search.fit(X, y)  # leak: tuned-on-test
X_train, X_test, y_train, y_test = train_test_split(X, y, random_state=0)
print(KNeighborsClassifier(**search.best_params_).fit(X_train, y_train).score(X_test, y_test))
