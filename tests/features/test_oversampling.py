"""Rows of low-cardinality tables that repeat by oversampling, or by chance."""

import numpy as np
import pandas as pd
import pytest

from support.features import check_table, concat_splits, count_duplicate_rows, split_randomly

DISCRETE_VALUES = {
    "levels": lambda rng: rng.integers(5, size=(800, 8)),
    "one_hot": lambda rng: np.eye(5, dtype=int)[rng.integers(5, size=(800, 7))].reshape(800, -1),
    "counts": lambda rng: rng.poisson(1.5, (800, 8)),
    "binary": lambda rng: rng.integers(2, size=(800, 16)),
}


def make_noisy_prototypes(rng):
    """Return answers that differ from one of 20 prototypes in a few random columns."""
    prototypes = rng.integers(5, size=(20, 12))[rng.integers(20, size=800)]
    return np.where(rng.random((800, 12)) < 0.15, rng.integers(5, size=(800, 12)), prototypes)


SURVEY_VALUES = {
    "prototypes": make_noisy_prototypes,
    "correlated": lambda rng: (
        (rng.normal(size=(2000, 1)) + rng.normal(0, 0.4, (2000, 10))).round().clip(-2, 2)
    ),
    "sparse_counts": lambda rng: rng.poisson(0.08, (1000, 30)),
    "dense": lambda rng: rng.integers(4, size=(800, 5)),
    "constant_answers": lambda rng: np.where(
        rng.random((800, 1)) < 0.2, rng.integers(11, size=(800, 1)), rng.integers(11, size=(800, 6))
    ),
}


def make_frame(values):
    return pd.DataFrame(values).add_prefix("x")


def oversample(frame):
    """Return `frame` with 700 copies of its first 40 rows."""
    return pd.concat([frame, frame[:40].sample(700, replace=True, random_state=0)])


@pytest.mark.parametrize("name", DISCRETE_VALUES)
def test_oversampling_before_split_is_detected(name):
    frame = make_frame(DISCRETE_VALUES[name](np.random.default_rng(0)))
    assert 150 < count_duplicate_rows(check_table(split_randomly(oversample(frame)))) < 220


@pytest.mark.parametrize("name", DISCRETE_VALUES)
def test_few_copies_of_many_rows_are_detected(name):
    frame = make_frame(DISCRETE_VALUES[name](np.random.default_rng(0)))
    copies = frame[:240].sample(320, replace=True, random_state=0)
    assert count_duplicate_rows(check_table(split_randomly(pd.concat([frame, copies])))) > 50


@pytest.mark.parametrize("name", DISCRETE_VALUES)
def test_oversampling_of_train_passes(name):
    for seed in range(4):
        frame = make_frame(DISCRETE_VALUES[name](np.random.default_rng(seed)))
        assert not check_table(concat_splits(oversample(frame[:600]), frame[600:])).findings


@pytest.mark.parametrize("name", SURVEY_VALUES)
def test_rows_that_repeat_by_chance_pass(name):
    frame = make_frame(SURVEY_VALUES[name](np.random.default_rng(0)))
    assert not check_table(split_randomly(frame)).findings


@pytest.mark.parametrize("name", ["levels", "one_hot"])
def test_coincidental_match_after_oversampling_of_train_passes(name):
    frame = make_frame(DISCRETE_VALUES[name](np.random.default_rng(0)))
    train = pd.concat([frame[:600], frame[:150].sample(300, replace=True, random_state=0)])
    test = pd.concat([frame[600:], frame[599:600]])
    assert not check_table(concat_splits(train, test)).findings


def test_one_copy_of_measurements_is_detected_after_oversampling_of_train():
    frame = make_frame(np.random.default_rng(0).normal(size=(800, 6)))
    table = concat_splits(oversample(frame[:600]), frame[599:])
    assert count_duplicate_rows(check_table(table)) == 1


@pytest.mark.parametrize("name", ["levels", "one_hot"])
def test_single_copies_among_independent_categories_are_detected(name):
    values = np.random.default_rng(0).integers(5, size=(800, 8))
    values[-40:] = values[:40]
    frame = make_frame(values if name == "levels" else np.eye(5)[values].reshape(800, -1))
    assert 40 <= count_duplicate_rows(check_table(concat_splits(frame[:600], frame[600:]))) < 43


def test_pairs_among_dependent_categories_pass():
    rng = np.random.default_rng(0)
    values = rng.integers(5, size=(800, 6))
    frame = make_frame(np.hstack([values, (values + np.roll(values, 1, axis=1)) % 5]))
    assert not check_table(split_randomly(frame)).findings
