"""Give a bootstrap interval and feature importances for a credit model's test AUC."""

import numpy as np
from sklearn.datasets import make_classification
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import GradientBoostingClassifier
from sklearn.inspection import permutation_importance
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import train_test_split

X, y = make_classification(600, 5, flip_y=0.15, random_state=18)
X_train, X_test, y_train, y_test = train_test_split(X, y, random_state=18)

# n_iter_no_change stops on a validation fraction of X_train.
model = GradientBoostingClassifier(n_estimators=60, n_iter_no_change=4, random_state=18)
model.fit(X_train, y_train)
print("Baseline accuracy:", DummyClassifier().fit(X_train, y_train).score(X_test, y_test))

probability = model.predict_proba(X_test)[:, 1]
rng = np.random.default_rng(18)
aucs = []
for _ in range(40):
    idx = rng.integers(0, len(y_test), len(y_test))
    aucs.append(roc_auc_score(y_test[idx], probability[idx]))
print("Test AUC:", roc_auc_score(y_test, probability), np.percentile(aucs, [2.5, 97.5]))

importance = permutation_importance(model, X_test, y_test, n_repeats=3, random_state=18)
print("Importances:", importance.importances_mean.round(3))
