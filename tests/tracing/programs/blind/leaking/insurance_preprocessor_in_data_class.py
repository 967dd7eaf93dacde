"""Model insurance charges with a data class that encodes and scales columns."""

import numpy as np
import pandas as pd
from sklearn.compose import ColumnTransformer
from sklearn.linear_model import ElasticNet
from sklearn.model_selection import ShuffleSplit
from sklearn.preprocessing import OneHotEncoder, RobustScaler


class InsuranceData:
    def __init__(self, row_count, seed):
        rng = np.random.default_rng(seed)
        self.frame = pd.DataFrame(
            {
                "age": rng.integers(18, 65, row_count),
                "bmi": rng.normal(30, 6, row_count),
                "smoker": rng.choice(["yes", "no"], row_count, p=[0.2, 0.8]),
            }
        )
        expected = 250 * self.frame.age + 300 * self.frame.bmi + 2e4 * self.frame.smoker.eq("yes")
        self.charges = expected.to_numpy() + rng.normal(0, 3000, row_count)
        self.preprocessor = ColumnTransformer(
            [
                ("numeric", RobustScaler(), ["age", "bmi"]),
                ("categorical", OneHotEncoder(drop="first"), ["smoker"]),
            ]
        )

    def prepare_features(self):
        self.preprocessor.fit(self.frame)  # leak: fitted-on-held-out

    def get_rows(self, indices):
        return self.preprocessor.transform(self.frame.iloc[indices]), self.charges[indices]


data = InsuranceData(450, seed=19)
data.prepare_features()
train_idx, test_idx = next(ShuffleSplit(1, test_size=0.25, random_state=19).split(data.frame))
model = ElasticNet(alpha=0.05).fit(*data.get_rows(train_idx))
print("Test R2:", model.score(*data.get_rows(test_idx)))
