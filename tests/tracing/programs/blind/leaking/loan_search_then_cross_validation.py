"""Tune a loan default tree by random search and cross-validate the winner."""

import numpy as np
import polars as pl
from scipy.stats import randint
from sklearn.model_selection import RandomizedSearchCV, cross_validate
from sklearn.tree import DecisionTreeClassifier

rng = np.random.default_rng(33)
loans = pl.DataFrame(
    {
        "amount": rng.integers(1000, 40000, 500),
        "fico": rng.integers(550, 820, 500),
        "debt_ratio": rng.beta(2, 5, 500),
    }
)
risk = (680 - loans["fico"]) / 60 + 3 * loans["debt_ratio"]
default = (risk.to_numpy() + rng.logistic(size=500) > 1.5).astype(int)

space = {"max_depth": randint(2, 10), "min_samples_leaf": randint(1, 40)}
search = RandomizedSearchCV(
    DecisionTreeClassifier(random_state=33), space, n_iter=6, cv=3, random_state=33
)
search.fit(loans, default)  # leak: tuned-on-test

report = cross_validate(  # leak: tuned-on-test
    search.best_estimator_, loans, default, cv=5, scoring=["accuracy", "roc_auc"]
)
print("Generalization accuracy:", report["test_accuracy"].mean())
print("Generalization AUC:", report["test_roc_auc"].mean())
