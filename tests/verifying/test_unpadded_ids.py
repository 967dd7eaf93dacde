"""A table whose ids lost their leading zeros is still searched for test labels."""

import numpy as np
import pandas as pd

import foldseal


def create_split(directory):
    table = pd.DataFrame({"id": range(200), "y": np.random.default_rng(0).integers(2, size=200)})
    foldseal.freeze(table.assign(id=table["id"].map("{:06}".format)), directory, id="id", label="y")
    return table


def test_source_table_with_unpadded_ids_is_reported_as_label_exposed(tmp_path):
    create_split(tmp_path / "split").to_csv(tmp_path / "split" / "copy.csv", index=False)
    report = foldseal.verify(tmp_path / "split")
    assert [(finding.rule, finding.count) for finding in report.findings] == [("label-exposed", 40)]


def test_table_with_unpadded_ids_and_different_labels_passes(tmp_path):
    table = create_split(tmp_path / "split")
    table["y"] = np.random.default_rng(1).integers(2, size=200)
    table.to_csv(tmp_path / "split" / "other.csv", index=False)
    assert foldseal.verify(tmp_path / "split")
