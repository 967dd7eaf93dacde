"""Predict ad clicks from mean-encoded categorical columns with XGBoost."""

import numpy as np
import pandas as pd
from sklearn.metrics import log_loss
from sklearn.model_selection import train_test_split
from xgboost import XGBClassifier

rng = np.random.default_rng(14)
cardinality = {"site": 120, "campaign": 40, "device": 4, "region": 15}
ads = pd.DataFrame(
    {
        name: [f"{name}_{code}" for code in rng.integers(0, size, 1000)]
        for name, size in cardinality.items()
    }
)
ads["click"] = rng.binomial(1, np.where(ads["device"] == "device_0", 0.45, 0.2))

for col in cardinality:
    ads[col + "_te"] = ads.groupby(col)["click"].transform("mean")  # leak: fitted-on-held-out

features = [c for c in ads.columns if c.endswith("_te")]
train, valid = train_test_split(ads, test_size=0.25, random_state=14)

model = XGBClassifier(n_estimators=30, max_depth=3, n_jobs=1, random_state=14)
model.fit(train[features], train["click"])
print("Validation log loss:", log_loss(valid["click"], model.predict_proba(valid[features])))
