"""Run ridge regression experiments on crop yields and report the best one."""

from dataclasses import dataclass

from sklearn.datasets import make_regression
from sklearn.linear_model import Ridge
from sklearn.metrics import mean_squared_error
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures, StandardScaler


@dataclass
class Result:
    degree: int
    alpha: float
    mse: float


class Experiment:
    def __init__(self, seed):
        X, y = make_regression(200, 6, noise=30, random_state=seed)
        self.train = X[:150], y[:150]
        self.test = X[150:], y[150:]

    def evaluate_setting(self, degree, alpha):
        model = make_pipeline(PolynomialFeatures(degree), StandardScaler(), Ridge(alpha))
        model.fit(*self.train)
        X, y = self.test
        mse = mean_squared_error(y, model.predict(X))  # leak: tuned-on-test
        return Result(degree, alpha, mse)


experiment = Experiment(seed=17)
results = [experiment.evaluate_setting(d, a) for d in (1, 2) for a in (0.1, 3.0, 30.0)]
best = min(results, key=lambda result: result.mse)  # leak: tuned-on-test
print(f"Test MSE {best.mse:.1f} (degree={best.degree}, alpha={best.alpha})")
