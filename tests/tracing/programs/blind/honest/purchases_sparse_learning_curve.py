"""Print a learning curve for one classifier on a sparse purchase matrix."""

import numpy as np
from scipy import sparse
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import Binarizer, MaxAbsScaler

rng = np.random.default_rng(60)
counts = sparse.csr_matrix(rng.poisson(0.15, size=(800, 80)).astype(float))
subscribed = (counts @ rng.normal(size=80) + rng.normal(size=800) > 0).astype(int)

X = sparse.hstack([counts.log1p(), Binarizer().fit_transform(counts)]).tocsr()
X_test, y_test = X[600:], subscribed[600:]

for size in (75, 150, 300, 600):
    scaler = MaxAbsScaler().fit(X[:size])
    clf = LogisticRegression().fit(scaler.transform(X[:size]), subscribed[:size])
    print(
        f"{size:4d} training rows: test accuracy {clf.score(scaler.transform(X_test), y_test):.3f}"
    )
