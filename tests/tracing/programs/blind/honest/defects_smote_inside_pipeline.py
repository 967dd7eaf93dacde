"""Cross-validate a defect classifier that oversamples inside each fold."""

from imblearn.over_sampling import SMOTE
from imblearn.pipeline import Pipeline
from imblearn.under_sampling import RandomUnderSampler
from sklearn.datasets import make_classification
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold, cross_validate
from sklearn.preprocessing import StandardScaler

X, y = make_classification(800, 12, weights=[0.92], random_state=1)
steps = [
    ("scale", StandardScaler()),
    ("over", SMOTE(sampling_strategy=0.4, random_state=1)),
    ("under", RandomUnderSampler(sampling_strategy=0.8, random_state=1)),
    ("model", LogisticRegression()),
]
cv = StratifiedKFold(4, shuffle=True, random_state=1)
scores = cross_validate(
    Pipeline(steps), X, y, cv=cv, scoring=["recall", "roc_auc"], return_train_score=True
)
for key in ("train_roc_auc", "test_roc_auc", "test_recall"):
    print(f"{key}: {scores[key].mean():.3f}")
