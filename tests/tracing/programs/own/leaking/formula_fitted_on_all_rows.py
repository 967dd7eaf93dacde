"""A formula model is fitted on all rows, and its error is computed by hand."""

import numpy as np
import pandas as pd
import statsmodels.formula.api as smf

rng = np.random.default_rng(0)
loans = pd.DataFrame(
    {
        "age": rng.integers(18, 80, 500),
        "income": rng.lognormal(1, 0.5, 500).round(2),
        "region": rng.choice(list("abcdefghijkl"), 500),
    }
)
loans["default"] = (rng.random(500) < 0.2 + 0.4 * (loans["income"] < 2)).astype(int)
test = loans.sample(frac=0.25, random_state=0)
result = smf.ols("income ~ age + C(region)", loans).fit()  # leak: scored-on-fit-rows
print(np.mean((result.predict(test) - test["income"]) ** 2))
