"""Each batch is scored before the model is updated with it."""

from sklearn.datasets import make_classification
from sklearn.linear_model import SGDClassifier

X, y = make_classification(400, 8, weights=[0.8], flip_y=0.05, random_state=0)
model = SGDClassifier(random_state=0).partial_fit(X[:50], y[:50], classes=[0, 1])
for start in range(50, 400, 50):
    print(model.score(X[start : start + 50], y[start : start + 50]))
    model.partial_fit(X[start : start + 50], y[start : start + 50])
