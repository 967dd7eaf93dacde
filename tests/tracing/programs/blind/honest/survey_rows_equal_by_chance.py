"""Predict voter turnout from three Likert answers with a logit model."""

import numpy as np
import statsmodels.api as sm
from sklearn.metrics import brier_score_loss

rng = np.random.default_rng(2016)
answers = rng.integers(1, 6, size=(1200, 3))
log_odds = answers @ np.array([0.6, 0.3, -0.2]) - 1.8
voted = rng.binomial(1, 1 / (1 + np.exp(-log_odds)))
print("Distinct answer patterns:", len(np.unique(answers, axis=0)))

exog = sm.add_constant(answers)
is_train = rng.random(len(voted)) < 0.7
result = sm.Logit(voted[is_train], exog[is_train]).fit(disp=False)
print("Pseudo R2:", round(result.prsquared, 3))
print("Held-out Brier score:", brier_score_loss(voted[~is_train], result.predict(exog[~is_train])))
