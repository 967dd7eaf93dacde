"""One of two averaged models has seen the test rows."""

from sklearn.datasets import load_breast_cancer
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import train_test_split
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier

X, y = load_breast_cancer(return_X_y=True)
X_train, X_test, y_train, y_test = train_test_split(X, y, random_state=0)
first = GaussianNB().fit(X, y)  # leak: scored-on-fit-rows
second = KNeighborsClassifier().fit(X_train, y_train)
print(roc_auc_score(y_test, first.predict_proba(X_test)[:, 1] + second.predict_proba(X_test)[:, 1]))
