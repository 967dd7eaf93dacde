"""A lasso on all rows chooses the columns."""

from sklearn.datasets import make_regression
from sklearn.linear_model import Lasso, Ridge
from sklearn.model_selection import cross_val_score

X, y = make_regression(100, 60, noise=50, random_state=0)
is_selected = Lasso(5).fit(X, y).coef_ != 0  # leak: fitted-on-held-out
print(cross_val_score(Ridge(), X[:, is_selected], y).mean())
