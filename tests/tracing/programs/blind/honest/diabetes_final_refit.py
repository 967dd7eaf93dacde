"""Evaluate a lasso pipeline on held-out patients, then refit it for deployment."""

from sklearn.datasets import load_diabetes
from sklearn.linear_model import LassoCV
from sklearn.metrics import mean_absolute_error
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler


def main():
    X, y = load_diabetes(return_X_y=True, as_frame=True, scaled=False)
    X_train, X_test, y_train, y_test = train_test_split(X, y, random_state=4)

    model = make_pipeline(StandardScaler(), LassoCV(alphas=[0.1, 0.5, 1, 3], cv=3))
    model.fit(X_train, y_train)
    print(f"Test MAE: {mean_absolute_error(y_test, model.predict(X_test)):.1f}")

    model.fit(X, y)
    print("Deployed coefficients:", dict(zip(X.columns, model[-1].coef_.round(1), strict=True)))
    new_patient = X.median().to_frame().T
    print("Prediction for a typical patient:", model.predict(new_patient)[0])


if __name__ == "__main__":
    main()
