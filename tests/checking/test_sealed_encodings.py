"""`check --sealed` finds a target encoding that read the labels of test rows or purged rows."""

import numpy as np
import pytest

import foldseal
from support.features import list_findings, make_normal_features, make_price_panel


@pytest.fixture(params=["timed", "untimed"])
def frozen(request, tmp_path):
    """Return a table, its frozen directory, and a mask of its train rows."""
    if request.param == "timed":
        table = make_price_panel().drop(columns="split")
        roles = {"id": "stock", "time": "day", "label_time": "known"}
        foldseal.freeze(
            table, tmp_path / "split", label="y", validation_start="2024-03-01", **roles
        )
        is_train = table.known < "2024-03-01"
    else:
        table = make_normal_features(600, 3).rename(columns={"x0": "y"}).reset_index(names="id")
        sides = np.array(["train", "train", "validation", "test"])[table.id % 4]
        foldseal.freeze(table.assign(s=sides), tmp_path / "split", id="id", label="y", split="s")
        is_train = sides == "train"
    table["town"] = np.random.default_rng(1).integers(0, 15, len(table))
    return table, tmp_path / "split", is_train


def check_encoding(table, directory, fit_rows):
    encoded = table.assign(town_mean=table.town.map(fit_rows.groupby("town").y.mean()))
    (audit,) = foldseal.check(encoded.sample(frac=1, random_state=0), sealed=directory).audits
    return list_findings(audit)


def test_target_encoding_fitted_on_all_rows_is_detected(frozen):
    table, directory, _ = frozen
    assert check_encoding(table, directory, table) == [("fitted-on-held-out", "town_mean")]


def test_target_encoding_fitted_on_train_passes(frozen):
    table, directory, is_train = frozen
    assert check_encoding(table, directory, table[is_train]) == []


def test_train_only_target_encoding_passes_with_blank_held_out_labels(frozen):
    table, directory, is_train = frozen
    table = table.assign(y=table.y.where(is_train))
    assert check_encoding(table, directory, table[is_train]) == []
