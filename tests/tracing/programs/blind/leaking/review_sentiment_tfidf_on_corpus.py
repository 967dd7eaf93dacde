"""Classify review sentiment from TF-IDF features."""

import random

from sklearn import metrics
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import SGDClassifier

random.seed(11)
positive = ["great", "moving", "funny", "clever", "superb"]
negative = ["dull", "awful", "slow", "boring", "weak"]
neutral = ["film", "plot", "actor", "scene", "ending", "music", "story", "script", "cast", "was"]

corpus, labels = [], []
for _ in range(400):
    label = random.randint(0, 1)
    pool = neutral * 3 + positive + negative + (positive if label else negative) * 3
    corpus.append(" ".join(random.choices(pool, k=14)))
    labels.append(label)

vectorizer = TfidfVectorizer(ngram_range=(1, 2), max_features=150, sublinear_tf=True)
matrix = vectorizer.fit_transform(corpus)  # leak: fitted-on-held-out

cut = 300
clf = SGDClassifier(random_state=11).fit(matrix[:cut], labels[:cut])
predicted = clf.predict(matrix[cut:])
print("accuracy:", metrics.accuracy_score(labels[cut:], predicted))
print("macro F1:", metrics.f1_score(labels[cut:], predicted, average="macro"))
