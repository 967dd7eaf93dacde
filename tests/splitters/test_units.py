"""Group classes are computed without a dense group-by-class matrix."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest

import foldseal
from support.tables import create_plan, make_policy


@pytest.mark.parametrize("seed", range(3))
def test_group_is_stratified_by_majority_class(seed):
    rng = np.random.RandomState(seed)
    frame = pd.DataFrame({"g": rng.randint(25, size=90), "y": rng.choice(list("abcd"), 90)})
    majority_class = pd.crosstab(frame["g"], frame["y"]).idxmax(axis=1)
    document = make_policy("bootstrap", unit="group", stratify=True, replicates=5)
    for fit, _ in create_plan(frame, "d", document, group="g", label="y").cv(frame):
        times_drawn = frame["g"].iloc[fit].value_counts() / frame["g"].value_counts()
        assert (
            times_drawn.groupby(majority_class).sum().to_dict()
            == majority_class.value_counts().to_dict()
        )


def test_many_groups_and_classes_stay_within_memory_limit():
    rows = np.arange(60_000)
    frame = pd.DataFrame({"g": rows % 20_000, "y": [f"c{row // 10}" for row in rows]})
    tracemalloc.start()
    assert foldseal.freeze(frame, "d", group="g", label="y", validation_size=0, test_size=0)
    assert foldseal.folds("d", policy=make_policy("shuffle-split", stratify=True))
    assert foldseal.folds("d", policy=make_policy("k-fold", name="k", folds=2, stratify=True))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    # A byte for each pair of group and class would be 120 MB.
    assert peak < 60 << 20
