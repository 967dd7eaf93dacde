"""Classify wine cultivars with a random forest and print a test report."""

from sklearn.datasets import load_wine
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import classification_report
from sklearn.model_selection import train_test_split


def train_model(features, labels):
    forest = RandomForestClassifier(n_estimators=30, random_state=1)
    forest.fit(features, labels)  # leak: scored-on-fit-rows
    return forest


def main():
    X, y = load_wine(return_X_y=True, as_frame=True)
    X_train, X_test, _, y_test = train_test_split(X, y, stratify=y, random_state=1)
    print(f"{len(X_train)} training rows, {len(X_test)} test rows")
    model = train_model(X, y)  # leak: scored-on-fit-rows
    print("Test set results")
    print(classification_report(y_test, model.predict(X_test)))  # leak: scored-on-fit-rows


if __name__ == "__main__":
    main()
