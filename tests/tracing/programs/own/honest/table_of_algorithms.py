"""Different algorithms are compared on one test set."""

from sklearn.datasets import load_breast_cancer
from sklearn.model_selection import train_test_split
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.tree import DecisionTreeClassifier

X, y = load_breast_cancer(return_X_y=True)
X_train, X_test, y_train, y_test = train_test_split(X, y, random_state=0)
for model in (
    GaussianNB(),
    KNeighborsClassifier(),
    DecisionTreeClassifier(max_depth=3, random_state=0),
):
    print(model.fit(X_train, y_train).score(X_test, y_test))
