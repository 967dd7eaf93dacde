"""Duplicate rows in tables whose columns depend on each other."""

import numpy as np
import pandas as pd
import pytest
from sklearn.feature_extraction.text import TfidfTransformer

from support.features import check_table, concat_splits, count_duplicate_rows


def make_categories(rng, row_count):
    return rng.integers(rng.integers(2, 12), size=(row_count, rng.integers(3, 10)))


def encode_one_hot(categories):
    return pd.get_dummies(pd.DataFrame(categories).astype(str)).to_numpy(float)


def encode_tf_idf(categories):
    return TfidfTransformer().fit_transform(encode_one_hot(categories)).toarray()


def encode_repeated_one_hot(categories):
    return encode_one_hot(np.tile(categories, 4))


def encode_attributes(categories):
    """Return four random attributes of each category in place of the category."""
    attributes = np.random.default_rng(0).normal(size=(12, 4)).round(2)
    return attributes[categories].reshape(len(categories), -1)


def check_values(values):
    frame, train_count = pd.DataFrame(values).add_prefix("x"), len(values) * 3 // 4
    return check_table(concat_splits(frame[:train_count], frame[train_count:]))


@pytest.mark.parametrize("encode", [encode_tf_idf, encode_repeated_one_hot, encode_attributes])
@pytest.mark.parametrize(("seed", "row_count"), [(1, 800), (3, 200), (6, 200)])
def test_coincidental_duplicates_pass_after_encoding(encode, seed, row_count):
    values = encode(make_categories(np.random.default_rng(seed), row_count))
    assert not check_values(values).findings


@pytest.mark.parametrize("encode", [encode_tf_idf, encode_repeated_one_hot, encode_attributes])
def test_copies_are_detected_after_encoding(encode):
    categories = np.random.default_rng(0).integers(6, size=(200, 14))
    categories[-10:] = categories[:10]
    assert count_duplicate_rows(check_values(encode(categories))) == 10


def test_copy_of_normalized_sparse_measurements_is_detected():
    rng = np.random.default_rng(0)
    values = rng.random((200, 8)) * (rng.random((200, 8)) < 0.7)
    values[-1] = values[0]
    assert count_duplicate_rows(check_values(values / values.sum(axis=1, keepdims=True))) == 1
