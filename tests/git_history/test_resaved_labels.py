"""A test-labels file is detected in every format that `score` accepts."""

import gzip
import shutil
from pathlib import Path

import pandas as pd
import pytest

import foldseal
from git_history.repositories import FROZEN_DIRECTORY, verify_staged
from support.running import audit, run

pytestmark = pytest.mark.usefixtures("repository")


def write_with_key_in_last_rows(labels, path):
    padding = pd.DataFrame({"id": [f"{n:0100}" for n in range(11_000)], "y": 0})
    pd.concat([padding, labels]).to_csv(path, index=False)


WRITERS = {
    "l.csv.gz": pd.DataFrame.to_csv,
    "l.zip": pd.DataFrame.to_csv,
    "l.tar.gz": pd.DataFrame.to_csv,
    "l.parquet": pd.DataFrame.to_parquet,
    "l.feather": pd.DataFrame.to_feather,
    "l.xlsx": pd.DataFrame.to_excel,
    "l.jsonl": lambda labels, path: labels.to_json(path, orient="records", lines=True),
    "l.txt": lambda labels, path: labels.to_csv(path, sep="\t", encoding="utf-16"),
    "sorted.csv": write_with_key_in_last_rows,
}


@pytest.mark.parametrize("name", WRITERS)
def test_hook_verify_and_output_check_detect_labels_file(name, tmp_path):
    frame = pd.DataFrame({"id": range(60), "y": [0, 1, 2] * 20})
    out, labels = tmp_path / "split", tmp_path / "labels.csv"
    foldseal.freeze(frame, out, id="id", label="y", test_labels=labels)
    WRITERS[name](pd.read_csv(labels), name)
    assert verify_staged().get_finding("label-exposed")["file"] == name
    run("verify", FROZEN_DIRECTORY, "--output", name).assert_usage_error(name)
    shutil.copy(name, out)
    assert audit("verify", out).get_finding("label-exposed")["file"] == name


def test_archives_without_test_labels_pass():
    frame = pd.DataFrame({"note": ["commitment_key is a column's name"]})
    frame.to_excel("notes.xlsx")
    frame.to_csv("notes.zip")
    pd.DataFrame({"x": [1]}).to_parquet("x.parquet")
    Path("cut.gz").write_bytes(gzip.compress(bytes(range(256)))[:40])
    Path("cut.zip").write_bytes(Path("notes.zip").read_bytes()[:40])
    verify_staged().assert_passed()
