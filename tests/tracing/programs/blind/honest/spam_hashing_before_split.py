"""Filter spam with hashed, row-normalized word counts."""

import random

from sklearn.feature_extraction.text import HashingVectorizer
from sklearn.metrics import precision_score, recall_score
from sklearn.model_selection import train_test_split
from sklearn.naive_bayes import ComplementNB
from sklearn.preprocessing import Normalizer

random.seed(23)
spam_words = ["free", "win", "prize", "cash", "urgent", "claim"]
ham_words = ["lunch", "meeting", "home", "later", "mum", "train"]
common_words = ["you", "now", "call", "the", "to", "your", "today", "text", "for", "is"]

is_spam = [random.random() < 0.3 for _ in range(500)]
messages = [
    " ".join(random.choices(common_words * 3 + (spam_words if spam else ham_words), k=13))
    for spam in is_spam
]

X = HashingVectorizer(n_features=1024, alternate_sign=False, norm=None).fit_transform(messages)
X = Normalizer().fit_transform(X)
X_train, X_test, y_train, y_test = train_test_split(X, is_spam, random_state=23)

predicted = ComplementNB().fit(X_train, y_train).predict(X_test)
print("precision", precision_score(y_test, predicted))
print("recall", recall_score(y_test, predicted))
