"""Report the mean test accuracy of one forest over five random splits."""

import numpy as np
from sklearn.datasets import load_breast_cancer
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.model_selection import train_test_split

X, y = load_breast_cancer(return_X_y=True)


def run_trial(seed):
    X_train, X_test, y_train, y_test = train_test_split(X, y, stratify=y, random_state=seed)
    mean, std = X_train.mean(axis=0), X_train.std(axis=0)
    forest = ExtraTreesClassifier(15, random_state=seed).fit((X_train - mean) / std, y_train)
    return forest.score((X_test - mean) / std, y_test)


accuracies = [run_trial(seed) for seed in range(5)]
print(f"Accuracy: {np.mean(accuracies):.3f} +/- {np.std(accuracies, ddof=1):.3f}")
