"""Choose an SVM's C on a validation set and test the winner once."""

import numpy as np
from sklearn.datasets import load_digits
from sklearn.svm import SVC

digits = load_digits()
order = np.random.default_rng(0).permutation(len(digits.data))[:800]
X, y = digits.data[order] / 16.0, digits.target[order]
X_train, X_val, X_test = np.split(X, [480, 640])
y_train, y_val, y_test = np.split(y, [480, 640])

best_score, best_c = 0, None
for c in [0.1, 1, 10, 100]:
    score = SVC(C=c).fit(X_train, y_train).score(X_val, y_val)
    print(f"C={c}: validation accuracy {score:.3f}")
    if score > best_score:
        best_score, best_c = score, c

svm = SVC(C=best_c).fit(np.vstack([X_train, X_val]), np.concatenate([y_train, y_val]))
score = svm.score(X_test, y_test)
print(f"Test accuracy with C={best_c}: {score:.3f}")
