"""A token inside an id that encodes the label is `label-exposed`."""

import numpy as np
import pandas as pd
import pytest

import foldseal

ROW_COUNT = 400
TEMPLATES = [
    "{serial}_x{site}_class{code}.png",
    "{serial}/{name}/{site}.jpg",
    "{serial}-{code}-{site}",
]


def build_table(template, seed=0, class_count=2):
    random = np.random.default_rng(seed)
    codes = random.integers(class_count, size=ROW_COUNT)
    serials = random.choice(10**6, ROW_COUNT, replace=False)
    ids = [
        template.format(serial=serial, site=random.integers(4), code=code, name="abcde"[code] * 3)
        for serial, code in zip(serials, codes, strict=True)
    ]
    return pd.DataFrame({"id": ids, "x": random.random(ROW_COUNT), "y": codes})


def get_refusal(table, directory, **options):
    with pytest.raises(foldseal.AuditError) as raised:
        foldseal.freeze(table, directory / "split", label="y", **options)
    assert not (directory / "split").exists()
    return [finding.rule for finding in raised.value.report.findings]


@pytest.mark.parametrize("class_count", [2, 5])
@pytest.mark.parametrize("template", TEMPLATES)
def test_label_token_in_id_is_rejected(tmp_path, template, class_count):
    table = build_table(template, class_count=class_count)
    assert get_refusal(table, tmp_path, id="id") == ["label-exposed"]


def test_label_token_in_timed_id_is_rejected(tmp_path):
    table = build_table(TEMPLATES[0]).assign(day=pd.date_range("2020", periods=ROW_COUNT))
    assert get_refusal(table, tmp_path, id="id", time="day", horizon=0) == ["label-exposed"]


def test_label_token_in_group_id_is_rejected(tmp_path):
    table = pd.concat([build_table(TEMPLATES[1])] * 2, ignore_index=True).drop(columns="x")
    table = table.sample(frac=1, random_state=0).reset_index(drop=True)
    assert get_refusal(table, tmp_path, group="id") == ["label-exposed"]


def test_allow_predictable_keys_accepts_label_token_in_id(tmp_path):
    table = build_table(TEMPLATES[0])
    assert foldseal.freeze(
        table, tmp_path / "split", id="id", label="y", allow_predictable_keys=True
    )


@pytest.mark.parametrize("seed", range(10))
def test_tokens_independent_of_label_pass(tmp_path, seed):
    table = build_table(TEMPLATES[seed % 3], seed)
    table["y"] = np.random.default_rng(seed).permutation(table["y"].to_numpy())
    assert foldseal.freeze(table, tmp_path / "split", id="id", label="y")
