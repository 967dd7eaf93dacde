"""`export` prevents spreadsheet formula injection and never overwrites an input file."""

import json
from pathlib import Path

import pandas as pd
import pytest

import foldseal
from support.running import run
from support.tables import create_plan, make_grouped_frame, make_policy


def create_frame_with_id(first_id):
    return pd.DataFrame({"id": [first_id, *"abcdefghi"], "y": range(10)})


@pytest.mark.parametrize("formula_id", ["=1+1", "+A1", "@SUM(1)", "-2+3", "-A1", "=a\nb", "＝1"])
def test_formula_id_is_rejected_for_csv_and_kept_in_parquet(formula_id):
    create_plan(create_frame_with_id(formula_id), "d", "k-fold", id="id")
    run("export", "d", "k-fold", "--output", "folds.csv").assert_usage_error(".parquet")
    assert not Path("folds.csv").exists()
    foldseal.export("d", "k-fold", output="folds.parquet")
    assert formula_id in set(pd.read_parquet("folds.parquet")["id"])


@pytest.mark.parametrize("safe_id", ["-7", "-0.5", "a=b"])
def test_non_formula_id_is_exported_to_csv(safe_id):
    create_plan(create_frame_with_id(safe_id), "d", "k-fold", id="id")
    for _ in range(2):
        foldseal.export("d", plan="k-fold", output="folds.csv")
    assert safe_id in set(pd.read_csv("folds.csv")["id"])


@pytest.mark.parametrize("name", ["labels.csv", "table.csv", "policy.csv"])
def test_export_does_not_overwrite_input_file(name):
    make_grouped_frame().to_csv("table.csv", index=False)
    Path("policy.csv").write_text(json.dumps(make_policy("k-fold")), encoding="utf-8")
    foldseal.freeze("table.csv", "d", label="dose", test_labels="labels.csv")
    assert foldseal.folds("d", policy="policy.csv")
    original_bytes = Path(name).read_bytes()
    with pytest.raises(foldseal.UsageError, match=name):
        foldseal.export("d", output=name, policy="policy.csv")
    assert Path(name).read_bytes() == original_bytes
