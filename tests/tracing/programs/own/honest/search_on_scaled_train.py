"""Only a search's own folds share the scaler, and the test rows do not."""

from sklearn.datasets import load_breast_cancer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.preprocessing import StandardScaler

X, y = load_breast_cancer(return_X_y=True)
X_train, X_test, y_train, y_test = train_test_split(X, y, random_state=0)
scaler = StandardScaler().fit(X_train)
search = GridSearchCV(LogisticRegression(), {"C": [0.1, 1, 10]}, cv=3)
search.fit(scaler.transform(X_train), y_train)
print(search.best_score_, search.best_estimator_.score(scaler.transform(X_test), y_test))
