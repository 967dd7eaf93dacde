"""A class named like a null token does not hide a label proxy."""

import numpy as np
import pandas as pd
import pytest

import foldseal


def create_frame(class_names):
    rng = np.random.default_rng(3)
    codes = rng.integers(0, len(class_names), 300)
    return pd.DataFrame(
        {
            "id": rng.permutation(300),
            "noise": rng.normal(size=300),
            "bill": np.where(codes < 2, codes * 5.0, rng.choice([0.0, 5.0], 300)) + rng.random(300),
            "damage": np.array(class_names)[codes],
            "side": ["train"] * 220 + ["test"] * 80,
        }
    )


@pytest.mark.parametrize("class_names", [["None", "Dent"], ["Dent", "NA"], ["yes", "no", "NA"]])
def test_check_detects_label_proxy_when_class_name_is_null_token(class_names):
    report = foldseal.check(create_frame(class_names), id="id", label="damage", split="side")
    assert [(each.rule, each.column) for each in report.findings] == [("label-proxy", "bill")]


def test_sealed_check_detects_label_proxy_of_class_named_none():
    frame = create_frame(["None", "Dent"])
    foldseal.freeze(frame, "frozen", id="id", label="damage", label_kind="classes", split="side")
    report = foldseal.check(frame.drop(columns="side"), sealed="frozen")
    assert [(each.rule, each.column) for each in report.findings] == [("label-proxy", "bill")]
