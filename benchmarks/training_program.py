"""An honest training program for the benchmark of `trace`.

python training_program.py holdout|manual|search|text|loop ROW_COUNT [FIT_COUNT]
"""

import sys

import numpy as np
import pandas as pd
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.preprocessing import StandardScaler

kind, row_count, fit_count = sys.argv[1], int(sys.argv[2]), int((*sys.argv, 1)[3])
rng = np.random.default_rng(0)
features = pd.DataFrame(rng.normal(size=(row_count, 20))).add_prefix("x")
labels = (features["x0"] + rng.normal(size=row_count) > 0).astype(int)
model, step = LogisticRegression(), StandardScaler()
if kind == "search":
    model = GridSearchCV(RandomForestClassifier(30), {"max_depth": [2, 4, 8]}, cv=3)
elif kind == "text":
    words = rng.zipf(1.3, (row_count, 40)) % 20_000
    features, step = [" ".join(map("w{}".format, row)) for row in words], TfidfVectorizer()
elif kind == "manual":
    features.loc[::9, "x1"] = np.nan
for seed in range(fit_count):
    train, test, train_labels, test_labels = train_test_split(features, labels, random_state=seed)
    if kind == "manual":
        mean, deviation = train.mean(), train.std()
        train, test = ((side.fillna(mean) - mean) / deviation for side in (train, test))
    else:
        train, test = step.fit_transform(train), step.transform(test)
    model.fit(train, train_labels)
    print(roc_auc_score(test_labels, model.predict_proba(test)[:, 1]))
