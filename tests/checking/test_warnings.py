"""`check` warns about folds that have no leakage but may give misleading estimates."""

import numpy as np
import pandas as pd

import foldseal

DAYS = pd.date_range("2020-01-01", periods=10)
PANEL = pd.DataFrame({"firm": ["a", "b"] * 10, "day": np.repeat(DAYS, 2)})
ROLES = {"id": "firm", "time": "day", "label_time": "day"}


def get_notes(report):
    assert report.ok
    return " ".join(report.to_dict()["audits"][0]["notes"])


def test_fold_fitted_on_one_date_produces_note(snapshot):
    folds = [(np.arange(2), np.arange(2, 4)), (np.arange(4), np.arange(4, 20))]
    text = get_notes(foldseal.check(folds, PANEL, **ROLES))
    assert text == snapshot
    assert not get_notes(foldseal.check(folds[1:], PANEL, **ROLES))


def test_unscored_key_produces_note(snapshot):
    table = pd.DataFrame(
        {"id": [1, 2, 3, 1, 2, 3], "fold": [1, 1, 1, 2, 2, 2]}
        | {"side": ["test", "train", "train", "train", "test", "train"]}
    )
    text = get_notes(foldseal.check(table, split="side", fold="fold", id="id"))
    assert text == snapshot
    assert not get_notes(foldseal.check(table[2:4], fold="fold", id="id", keys_only=True))
