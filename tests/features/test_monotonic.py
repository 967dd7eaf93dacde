"""Property: one more train row, of any content, never turns `row-copied` into a pass."""

import numpy as np
import pandas as pd
import pytest

import foldseal

TRAIN_ROW_COUNT, TEST_ROW_COUNT = 120, 40
ROW_COUNT = TRAIN_ROW_COUNT + TEST_ROW_COUNT
CELL_VALUES = [
    *(None, "", "NA", "?", "yes", "2024-03-01", "3 days", "a/b.png", "12,5", "1.234", "$5"),
    *(0, 1, -1, 645, 0.5, -999, 10**9, 10**18, 1e-300, 1e100, -1e150, 1e300, np.inf, -np.inf),
    "a sentence of more than four words",
]


def generate_sentences(rng):
    words = ["".join(rng.choice(list("abcdefghij"), 5)) for _ in range(200)]
    return {"text": [" ".join(rng.choice(words, 8)) for _ in range(ROW_COUNT)]}


def generate_paths(rng):
    return {"path": [f"images/{number}.png" for number in rng.permutation(ROW_COUNT)]}


def generate_floats(rng, column_count=4, decimals=15):
    return {f"x{n}": rng.normal(size=ROW_COUNT).round(decimals) for n in range(column_count)}


def generate_integers(rng, column_count=6, high=500):
    return {f"n{n}": rng.integers(0, high, ROW_COUNT) for n in range(column_count)}


def generate_categories(rng):
    return {"color": rng.choice(["red", "green", "blue"], ROW_COUNT)}


FEATURES = {
    "sentences": generate_sentences,
    "sentences and categories": lambda rng: generate_sentences(rng) | generate_categories(rng),
    "paths": generate_paths,
    "paths and categories": lambda rng: generate_paths(rng) | generate_categories(rng),
    "two floats": lambda rng: generate_floats(rng, 2),
    "floats": generate_floats,
    "rounded floats": lambda rng: generate_floats(rng, 6, 2),
    "integers": generate_integers,
    "large integers": lambda rng: generate_integers(rng, 3, 10**9),
    "mixed": lambda rng: (
        generate_floats(rng, 2, 4) | generate_integers(rng, 2) | generate_categories(rng)
    ),
}
# Columns in which a copy differs from its original.
ROW_MARKERS = {
    "none": lambda rng: {},
    "saved index": lambda rng: {"Unnamed: 0": np.arange(ROW_COUNT)},
    "named id": lambda rng: {"order_id": rng.permutation(ROW_COUNT)},
    "sequence": lambda rng: {"ticket": 10 * rng.permutation(ROW_COUNT) + 5000},
    "restarting": lambda rng: {
        "ticket": [*rng.permutation(TRAIN_ROW_COUNT), *rng.permutation(TEST_ROW_COUNT)]
    },
    "codes": lambda rng: {
        "ticket": [f"t{number:x}" for number in rng.integers(2**40, size=ROW_COUNT)]
    },
    "side flag": lambda rng: {"is_test": np.arange(ROW_COUNT) >= TRAIN_ROW_COUNT},
    "only in train": lambda rng: {"z": [*rng.random(TRAIN_ROW_COUNT), *[None] * TEST_ROW_COUNT]},
    "only in test": lambda rng: {"z": [*[None] * TRAIN_ROW_COUNT, *rng.random(TEST_ROW_COUNT)]},
}


def generate_split(rng, features, marker):
    """Return train and test. The first rows of test are copies of the first rows of train."""
    table = pd.DataFrame(FEATURES[features](rng))
    copy_count = rng.choice([1, 3, 20])
    source_rows = np.arange(ROW_COUNT)
    source_rows[TRAIN_ROW_COUNT:][:copy_count] = np.arange(copy_count)
    table = table.iloc[source_rows].reset_index(drop=True).assign(**ROW_MARKERS[marker](rng))
    return table[:TRAIN_ROW_COUNT].astype(object), table[TRAIN_ROW_COUNT:].astype(object)


def generate_row(rng, train, test):
    """Return one value in all cells, arbitrary values, or an existing row with some changed."""
    table = pd.concat([train, test])
    row = list(table.iloc[rng.choice([0, rng.integers(len(table))])])
    mode = rng.choice(["constant", "arbitrary", "one cell", "some cells"])
    constant, changed_column = rng.integers(len(CELL_VALUES)), rng.integers(len(row))
    for column, original in enumerate(row):
        values = [CELL_VALUES[rng.integers(len(CELL_VALUES))], rng.choice(table.iloc[:, column])]
        if isinstance(original, int | float):
            values.append(original + rng.choice([1, 0.01, 1e-9]))
        is_changed = {"one cell": column == changed_column, "some cells": rng.random() < 0.5}
        if mode == "constant":
            row[column] = CELL_VALUES[constant]
        elif is_changed.get(mode, True):
            row[column] = values[rng.integers(len(values))]
    return row


def get_rule_ids(train, test):
    train.to_csv("train.csv", index=False)
    test.to_csv("test.csv", index=False)
    report = foldseal.check(train="train.csv", test="test.csv", no_time=True)
    return {finding.rule.value for finding in report.findings}


@pytest.mark.parametrize("marker", ROW_MARKERS)
@pytest.mark.parametrize("features", FEATURES)
def test_row_copied_finding_persists_after_adding_train_rows(features, marker):
    rng = np.random.default_rng(list(f"{features} {marker}".encode()))
    train, test = generate_split(rng, features, marker)
    assert "row-copied" in get_rule_ids(train, test)
    for _ in range(3):
        row = generate_row(rng, train, test)
        extended = pd.concat([train, pd.DataFrame([row], columns=train.columns, dtype=object)])
        assert "row-copied" in get_rule_ids(extended, test), row
