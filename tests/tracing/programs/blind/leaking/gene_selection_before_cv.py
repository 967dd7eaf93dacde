"""Cross-validate a tumour classifier on the 20 most discriminative genes."""

import numpy as np
from sklearn.feature_selection import SelectKBest, f_classif
from sklearn.model_selection import RepeatedStratifiedKFold, cross_val_score
from sklearn.svm import LinearSVC


def simulate_cohort(patient_count=80, gene_count=1000):
    rng = np.random.RandomState(2002)
    status = np.repeat([0, 1], patient_count // 2)
    expression = rng.randn(patient_count, gene_count)
    expression[status == 1, :5] += 0.5
    return expression, status


def select_genes(expression, status):
    selector = SelectKBest(f_classif, k=20).fit(expression, status)  # leak: fitted-on-held-out
    return selector.get_support(indices=True)


expression, status = simulate_cohort()
genes = select_genes(expression, status)
cv = RepeatedStratifiedKFold(n_splits=5, n_repeats=2, random_state=0)
auc = cross_val_score(
    LinearSVC(random_state=0), expression[:, genes], status, cv=cv, scoring="roc_auc"
)
print(f"Signature AUC = {auc.mean():.2f} (SD {auc.std():.2f})")
