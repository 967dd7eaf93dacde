"""A score on another table does not excuse the tuning before it."""

from sklearn.datasets import load_breast_cancer, load_wine
from sklearn.model_selection import train_test_split
from sklearn.neighbors import KNeighborsClassifier

X, y = load_breast_cancer(return_X_y=True)
X_train, X_test, y_train, y_test = train_test_split(X, y, random_state=0)
for k in (1, 3, 5, 7):
    print(
        KNeighborsClassifier(k).fit(X_train, y_train).score(X_test, y_test)
    )  # leak: tuned-on-test
X, y = load_wine(return_X_y=True)
X_train, X_test, y_train, y_test = train_test_split(X, y, random_state=0)
print(KNeighborsClassifier().fit(X_train, y_train).score(X_test, y_test))
