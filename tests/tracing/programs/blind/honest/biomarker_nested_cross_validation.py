"""Estimate the accuracy of a tuned biomarker panel by nested cross-validation."""

from sklearn.datasets import make_classification
from sklearn.feature_selection import SelectKBest
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score
from sklearn.pipeline import Pipeline

X, y = make_classification(120, 150, n_informative=5, random_state=15)
pipeline = Pipeline([("select", SelectKBest()), ("classify", LogisticRegression())])
inner = KFold(3, shuffle=True, random_state=15)
outer = KFold(3, shuffle=True, random_state=16)
search = GridSearchCV(pipeline, {"select__k": [3, 10, 30]}, cv=inner)

scores = cross_val_score(search, X, y, cv=outer)
print(f"Nested CV accuracy: {scores.mean():.3f} +/- {scores.std():.3f}")

search.fit(X, y)
print("Panel to publish:", search.best_estimator_["select"].get_support(indices=True))
