"""A nested cross-validation is followed by a search over all rows."""

from sklearn.datasets import load_iris
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.neighbors import KNeighborsClassifier

X, y = load_iris(return_X_y=True)
search = GridSearchCV(KNeighborsClassifier(), {"n_neighbors": [1, 5, 9]}, cv=3)
print(cross_val_score(search, X, y, cv=3).mean())
print(search.fit(X, y).best_params_)
