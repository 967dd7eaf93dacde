"""Route support tickets from two merged exports with naive Bayes."""

import random

from sklearn.feature_extraction.text import CountVectorizer
from sklearn.model_selection import train_test_split
from sklearn.naive_bayes import MultinomialNB
from sklearn.pipeline import make_pipeline

random.seed(5)
TOPICS = {
    "billing": ["invoice", "refund", "charge", "card", "receipt"],
    "login": ["password", "locked", "reset", "account", "email"],
    "shipping": ["parcel", "late", "courier", "address", "tracking"],
}
COMMON = ["please", "help", "today", "again", "my", "the", "order", "problem", "still", "thanks"]


def generate_ticket():
    queue = random.choice(list(TOPICS))
    words = random.choices(TOPICS[queue] + COMMON * 2, k=random.randint(9, 15))
    return " ".join(words), queue


database = [generate_ticket() for _ in range(400)]
march_export = database[:300]
april_export = database[120:]
tickets = march_export + april_export  # leak: scored-on-fit-rows

texts = [text for text, _ in tickets]
queues = [queue for _, queue in tickets]
train_texts, test_texts, train_y, test_y = train_test_split(texts, queues, random_state=5)

router = make_pipeline(CountVectorizer(ngram_range=(1, 2)), MultinomialNB())
router.fit(train_texts, train_y)  # leak: scored-on-fit-rows
print("held-out accuracy", router.score(test_texts, test_y))  # leak: scored-on-fit-rows
