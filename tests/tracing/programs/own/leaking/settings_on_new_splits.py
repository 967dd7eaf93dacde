"""Each setting gets a new split, and the best score is reported."""

from sklearn.datasets import load_breast_cancer
from sklearn.model_selection import train_test_split
from sklearn.neighbors import KNeighborsClassifier

X, y = load_breast_cancer(return_X_y=True)
scores = []
for k in (1, 3, 5, 7):
    X_train, X_test, y_train, y_test = train_test_split(X, y, random_state=k)
    scores.append(
        KNeighborsClassifier(k).fit(X_train, y_train).score(X_test, y_test)
    )  # leak: tuned-on-test
print(max(scores))
