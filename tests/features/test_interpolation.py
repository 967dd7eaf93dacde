"""Rows that were interpolated before the split, and honest tables with collinear rows."""

import numpy as np
import pandas as pd
import pytest

from support.features import check_table, concat_splits, split_randomly


def oversample(frame, seed=0):
    """Return `frame` with class 1 oversampled by SMOTE to the size of class 0."""
    rng, points = np.random.default_rng(seed), frame[frame.y == 1].drop(columns="y")
    values, count = points.to_numpy(float), len(frame) - 2 * len(points)
    neighbors = np.square(values[:, None] - values).sum(axis=2).argsort(axis=1)[:, 1:6]
    starts = rng.integers(len(values), size=count)
    ends = neighbors[starts, rng.integers(5, size=count)]
    synthetic = values[starts] + rng.random((count, 1)) * (values[ends] - values[starts])
    rows = pd.DataFrame(synthetic, columns=points.columns).assign(y=1).astype(frame.dtypes)
    return pd.concat([frame, rows], ignore_index=True)


def add_labels(values, rng, positive_fraction=0.2):
    frame = pd.DataFrame(values).add_prefix("x")
    return frame.assign(y=rng.permutation(len(frame)) < positive_fraction * len(frame)).astype(
        {"y": int}
    )


def make_series(rng, times):
    """Return random walks in which a third of the rows were interpolated over `times`."""
    frame = pd.DataFrame(rng.normal(size=(len(times), 4)).cumsum(axis=0), index=times)
    frame[np.repeat(rng.random(len(times) // 4) < 1 / 3, 4)] = np.nan
    return frame.interpolate("index").dropna().to_numpy()


IMBALANCED_TABLES = {
    "continuous": lambda rng: add_labels(rng.normal(size=(600, 6)), rng),
    "two_columns": lambda rng: add_labels(rng.normal(size=(600, 2)), rng),
    "wide": lambda rng: add_labels(rng.normal(size=(600, 80)), rng, 0.35),
    "float32": lambda rng: add_labels(rng.lognormal(size=(600, 6)).astype(np.float32), rng),
    "integers": lambda rng: add_labels(rng.normal(500, 60, (600, 8)).astype(int), rng),
    "one_float": lambda rng: add_labels(rng.normal(100, 30, (600, 7)).astype(int), rng).assign(
        weight=rng.normal(size=600)
    ),
    "one_hot": lambda rng: add_labels(np.eye(4, dtype=int)[rng.integers(4, size=600)], rng).assign(
        a=rng.normal(size=600), b=rng.normal(size=600), c=rng.normal(size=600)
    ),
    "rare_class": lambda rng: add_labels(rng.normal(size=(2000, 5)), rng, 0.006),
}
COLLINEAR_VALUES = {
    "grid": lambda rng: np.indices((30, 30)).reshape(2, -1).T * 0.137,
    "sparse_grid": lambda rng: rng.integers(25, size=(800, 3)) / 7,
    "series": lambda rng: make_series(rng, np.arange(800)),
    "irregular_series": lambda rng: make_series(rng, rng.exponential(size=800).cumsum()),
    "line": lambda rng: rng.normal(size=(800, 1)) * [1, 2, 3],
    "curve": lambda rng: rng.random((800, 1)) ** [1, 2, 3],
    "rays": lambda rng: rng.random((800, 1)) * rng.random((40, 3))[rng.integers(40, size=800)],
    "sparse": lambda rng: (rng.lognormal(size=(800, 6)) * (rng.random((800, 6)) < 0.3)).round(2),
    "dense": lambda rng: rng.normal(size=(800, 2)).round(2),
}


def list_interpolation_findings(table):
    findings = check_table(table, label="y").findings
    return [finding for finding in findings if finding.rule.value == "row-interpolated"]


@pytest.mark.parametrize("name", IMBALANCED_TABLES)
def test_oversampling_before_split_is_detected(name):
    table = split_randomly(oversample(IMBALANCED_TABLES[name](np.random.default_rng(0))))
    (finding,) = list_interpolation_findings(table)
    assert 10 < finding.count <= ((table.split == "test") & (table.y == 1)).sum()


@pytest.mark.parametrize("name", IMBALANCED_TABLES)
def test_oversampling_of_train_passes(name):
    frame = IMBALANCED_TABLES[name](np.random.default_rng(0))
    assert not list_interpolation_findings(concat_splits(oversample(frame[150:]), frame[:150]))


def test_oversampling_of_each_side_passes():
    frame = IMBALANCED_TABLES["continuous"](np.random.default_rng(0))
    table = concat_splits(oversample(frame[200:]), oversample(frame[:200]))
    assert not list_interpolation_findings(table)


def test_saved_index_and_null_test_labels_do_not_mask_interpolation():
    frame = oversample(IMBALANCED_TABLES["continuous"](np.random.default_rng(0)))
    table = split_randomly(frame.reset_index())
    assert list_interpolation_findings(table.assign(y=table.y.where(table.split == "train")))


@pytest.mark.parametrize("name", COLLINEAR_VALUES)
def test_collinear_rows_without_oversampling_pass(name):
    rng = np.random.default_rng(0)
    table = split_randomly(add_labels(COLLINEAR_VALUES[name](rng), rng, 0.5))
    assert not list_interpolation_findings(table)


@pytest.mark.parametrize("seed", range(3))
def test_oversampling_of_coarse_integers_is_detected(seed):
    rng, scales = np.random.default_rng(seed), np.array([30, 12, 10, 100, 7, 50, 11])
    frame = add_labels(rng.normal(4 * scales, scales, (600, 7)).astype(int), rng, 0.25)
    assert list_interpolation_findings(split_randomly(oversample(frame)))


def test_oversampling_of_one_hot_columns_alone_is_detected():
    rng = np.random.default_rng(0)
    values = np.eye(5)[rng.integers(5, size=(1000, 8))].reshape(1000, -1)
    assert list_interpolation_findings(split_randomly(oversample(add_labels(values, rng, 0.3))))


@pytest.mark.parametrize("seed", range(4))
def test_oversampling_of_truncated_narrow_columns_is_detected(seed):
    rng, scales = np.random.default_rng(seed), np.array([30, 12, 10, 100, 7, 50, 11])
    frame = add_labels(rng.normal(4 * scales, scales, (400, 7)).astype(int), rng, 0.25)
    assert list_interpolation_findings(split_randomly(oversample(frame)))
    assert not list_interpolation_findings(concat_splits(oversample(frame[100:]), frame[:100]))
