"""An imputed column is cut into bands."""

import numpy as np
import pandas as pd
from sklearn.model_selection import (
    train_test_split,
)
from sklearn.naive_bayes import GaussianNB

rng = np.random.default_rng(0)
loans = pd.DataFrame(
    {
        "age": rng.integers(18, 80, 500),
        "income": rng.lognormal(1, 0.5, 500).round(2),
        "region": rng.choice(list("abcdefghijkl"), 500),
    }
)
loans["default"] = (rng.random(500) < 0.2 + 0.4 * (loans["income"] < 2)).astype(int)
loans.loc[rng.random(500) < 0.15, "income"] = np.nan
loans["income"] = loans["income"].fillna(loans["income"].mean())  # leak: fitted-on-held-out
X, y = loans[["age"]].assign(band=np.digitize(loans["income"], [2, 3, 4])), loans["default"]
X_train, X_test, y_train, y_test = train_test_split(X, y, random_state=0)
print(GaussianNB().fit(X_train, y_train).score(X_test, y_test))
