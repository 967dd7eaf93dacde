"""Predict readmission from incomplete lab values with LightGBM."""

import numpy as np
import pandas as pd
from lightgbm import LGBMClassifier
from sklearn.impute import KNNImputer
from sklearn.metrics import average_precision_score

rng = np.random.default_rng(27)
LABS = ["glucose", "creatinine", "sodium", "albumin"]


def generate_patients(count):
    labs = pd.DataFrame(rng.normal(size=(count, 4)), columns=LABS)
    outcome = (labs.glucose - labs.albumin + rng.normal(size=count) > 0.8).astype(int)
    labs[LABS[1:]] = labs[LABS[1:]].mask(rng.random((count, 3)) < 0.15)
    return labs, outcome


train, y_train = generate_patients(400)
test, y_test = generate_patients(150)

ntrain = len(train)
all_data = pd.concat([train, test]).reset_index(drop=True)
all_data[LABS] = KNNImputer(n_neighbors=5).fit_transform(all_data)  # leak: fitted-on-held-out
train, test = all_data[:ntrain], all_data[ntrain:]

model = LGBMClassifier(n_estimators=40, n_jobs=1, verbose=-1, random_state=27)
model.fit(train, y_train)
print("Test AP:", average_precision_score(y_test, model.predict_proba(test)[:, 1]))
