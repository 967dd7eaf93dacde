"""`check` reads the label column once, and the feature rules see the same labels."""

import numpy as np
import pandas as pd
import pytest

import foldseal
from foldseal.tables.io.arrow import ParquetReader
from foldseal.tables.io.table import SAMPLE_ROW_COUNT


def make_frame(labels):
    noise = np.random.default_rng(0).normal(size=len(labels))
    return pd.DataFrame({"noise": noise, "leak": labels, "y": labels})


def list_proxy_columns(report):
    return [finding.column for finding in report.findings if finding.rule == "label-proxy"]


@pytest.mark.parametrize("classes", [[0, 1], ["low", "mid", "high"], np.arange(500) / 7])
def test_label_column_is_read_once(monkeypatch, classes):
    frame = make_frame(np.random.default_rng(1).choice(classes, 600))
    frame[:400].to_parquet("train.parquet", index=False)
    frame[400:].to_parquet("test.parquet", index=False)
    read_files, iter_record_batches = [], ParquetReader.iter_record_batches

    def record_read(reader, column_names, batch_size):
        if "y" in column_names and batch_size > SAMPLE_ROW_COUNT:
            read_files.append(reader.file_name)
        return iter_record_batches(reader, column_names, batch_size)

    monkeypatch.setattr(ParquetReader, "iter_record_batches", record_read)
    report = foldseal.check(train="train.parquet", test="test.parquet", label="y")
    assert list_proxy_columns(report) == ["leak"]
    assert read_files == ["train.parquet", "test.parquet"]


def test_float32_label_keeps_its_values_beside_a_csv_side():
    labels = np.append(np.zeros(250), np.random.default_rng(1).normal(size=350))
    frame = make_frame(labels.astype(np.float32))
    frame[:500].to_parquet("train.parquet", index=False)
    frame[500:].to_csv("test.csv", index=False)
    report = foldseal.check(train="train.parquet", test="test.csv", label="y")
    assert list_proxy_columns(report) == ["leak"]
