"""Each text occurs twice, and the split separates the copies."""

import numpy as np
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.model_selection import train_test_split
from sklearn.naive_bayes import MultinomialNB
from sklearn.pipeline import make_pipeline

rng = np.random.default_rng(0)
y = rng.integers(0, 2, 300)
texts = [" ".join(f"word{n}" for n in rng.integers(0, 150, 12) + 30 * label) for label in y]
X_train, X_test, y_train, y_test = train_test_split(texts * 2, np.tile(y, 2), random_state=0)
model = make_pipeline(CountVectorizer(), MultinomialNB()).fit(X_train, y_train)
print(model.score(X_test, y_test))  # leak: scored-on-fit-rows
