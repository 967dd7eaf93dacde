"""Cross-validate a sales model with target encoding learned in each fold."""

import numpy as np
import pandas as pd
from lightgbm import LGBMRegressor
from sklearn.metrics import r2_score
from sklearn.model_selection import KFold


class MeanEncoder:
    def fit(self, categories, target):
        self.default = target.mean()
        self.means = target.groupby(categories).mean()
        return self

    def transform(self, categories):
        return categories.map(self.means).fillna(self.default)


rng = np.random.default_rng(50)
store = rng.integers(0, 30, 600)
X = pd.DataFrame({"store": [f"S{i:02}" for i in store], "discount": rng.uniform(0, 0.4, 600)})
y = rng.normal(200, 40, 30)[store] + 150 * X.discount + rng.normal(0, 15, 600)

oof = pd.Series(np.nan, index=X.index)
for tr, te in KFold(4, shuffle=True, random_state=50).split(X):
    encoder = MeanEncoder().fit(X.store.iloc[tr], y.iloc[tr])
    encoded = X.assign(store=encoder.transform(X.store))
    model = LGBMRegressor(n_estimators=40, num_leaves=8, n_jobs=1, verbose=-1, random_state=50)
    model.fit(encoded.iloc[tr], y.iloc[tr])
    oof.iloc[te] = model.predict(encoded.iloc[te])

print("Out-of-fold R2:", r2_score(y, oof))
