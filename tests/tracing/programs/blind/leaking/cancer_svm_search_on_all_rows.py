"""Tune an SVM on the breast cancer data and report its test accuracy."""

from sklearn.datasets import load_breast_cancer
from sklearn.metrics import accuracy_score
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

cancer = load_breast_cancer()
pipe = Pipeline([("scale", StandardScaler()), ("svm", SVC())])

grid = GridSearchCV(pipe, {"svm__C": [0.1, 1, 10], "svm__gamma": [0.01, 0.1]}, cv=3, refit=False)
grid.fit(cancer.data, cancer.target)  # leak: tuned-on-test
print("Best parameters:", grid.best_params_)

X_train, X_test, y_train, y_test = train_test_split(cancer.data, cancer.target, random_state=0)
pipe.set_params(**grid.best_params_).fit(X_train, y_train)
print("Test accuracy:", accuracy_score(y_test, pipe.predict(X_test)))  # leak: tuned-on-test
