"""Settings are compared on validation rows, and the best is tested once."""

from sklearn.datasets import load_breast_cancer
from sklearn.model_selection import train_test_split
from sklearn.neighbors import KNeighborsClassifier

X, y = load_breast_cancer(return_X_y=True)
X_train, X_test, y_train, y_test = train_test_split(X, y, random_state=0)
X_fit, X_valid, y_fit, y_valid = train_test_split(X_train, y_train, random_state=0)
scores = {
    k: KNeighborsClassifier(k).fit(X_fit, y_fit).score(X_valid, y_valid) for k in (1, 3, 5, 7)
}
model = KNeighborsClassifier(max(scores, key=scores.get)).fit(X_train, y_train)
print(model.score(X_test, y_test))
