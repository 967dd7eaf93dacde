"""SMOTE runs before the folds are drawn."""

from imblearn.over_sampling import SMOTE
from sklearn.datasets import make_classification
from sklearn.model_selection import cross_val_score
from sklearn.neighbors import KNeighborsClassifier

X, y = make_classification(400, 8, weights=[0.8], flip_y=0.05, random_state=0)
X, y = SMOTE(random_state=0).fit_resample(X, y)  # leak: scored-on-fit-rows
print(cross_val_score(KNeighborsClassifier(), X, y, cv=3).mean())
