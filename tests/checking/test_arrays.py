"""`check` on NumPy arrays, sparse matrices and NumPy files, with separate labels."""

import io
import pickle
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse
from sklearn.feature_extraction.text import TfidfTransformer

import foldseal
from foldseal.columnar.sparse import SparseMatrix
from foldseal.errors import UsageError
from foldseal.tables.io.numpy_files import load_numpy_file

TRAIN_ROW_COUNT, ROW_COUNT = 300, 400


def make_features(copy_count=0, proxy_column=None):
    generator = np.random.default_rng(0)
    features, labels = generator.normal(size=(ROW_COUNT, 6)), generator.integers(2, size=ROW_COUNT)
    features[ROW_COUNT - copy_count :] = features[:copy_count]
    if proxy_column is not None:
        features[:, proxy_column] = labels
    return features, labels


def make_sparse_features(row_count=ROW_COUNT, column_count=5000, cells_per_row=12):
    generator = np.random.default_rng(0)
    rows = np.repeat(np.arange(row_count), cells_per_row)
    columns = generator.integers(column_count, size=len(rows))
    matrix = sparse.csr_array((np.ones(len(rows)), (rows, columns)), (row_count, column_count))
    return matrix, generator.integers(2, size=row_count)


def check_rows(features, labels, **keywords):
    arguments = {
        "train": features[:TRAIN_ROW_COUNT],
        "test": features[TRAIN_ROW_COUNT:],
        "train_labels": labels[:TRAIN_ROW_COUNT],
        "test_labels": labels[TRAIN_ROW_COUNT:],
    }
    return foldseal.check(**arguments | keywords)


def list_findings(report):
    return [(finding.rule, finding.column) for finding in report.findings]


@pytest.mark.parametrize(
    "convert",
    [
        np.asarray,
        np.asfortranarray,
        np.ma.masked_invalid,
        sparse.csr_array,
        sparse.csc_matrix,
        lambda array: sparse.csr_matrix(array).todense(),
        lambda array: array.astype(">f4"),
        lambda array: array.astype(object),
        lambda array: array.astype(str),
        lambda array: array.reshape(-1, 2, 3),
    ],
)
def test_array_types_have_the_same_findings(convert):
    features, labels = make_features()
    assert check_rows(convert(features), labels).ok
    features, labels = make_features(copy_count=20)
    (finding,) = check_rows(convert(features), labels).findings
    assert (finding.rule, finding.count) == ("row-copied", 20)
    features, labels = make_features(proxy_column=2)
    assert list_findings(check_rows(convert(features), labels)) == [("label-proxy", "#3")]


@pytest.mark.parametrize(
    "convert",
    [
        np.ndarray.tolist,
        pd.Series,
        pd.DataFrame,
        pd.Categorical,
        pl.Series,
        pa.array,
        lambda labels: labels[:, None],
        lambda labels: labels.astype(bool),
        lambda labels: np.array(["no", "yes"])[labels],
    ],
)
def test_label_types_are_accepted_beside_frames(convert):
    features, labels = make_features(proxy_column=2)
    frame = pd.DataFrame(features, columns=list("abcdef"))
    assert list_findings(check_rows(frame, convert(labels))) == [("label-proxy", "c")]


@pytest.mark.parametrize("header", ["", "target\n", "0\n"])
@pytest.mark.parametrize("classes", [("0", "1"), ("cat", "dog")])
def test_label_file_may_have_a_header(tmp_path, header, classes):
    features, labels = make_features(proxy_column=2)
    frame = pd.DataFrame(features, columns=list("abcdef"))
    frame[:TRAIN_ROW_COUNT].to_csv(train := tmp_path / "train.csv", index=False)
    lines = "".join(f"{classes[label]}\n" for label in labels[:TRAIN_ROW_COUNT])
    (path := tmp_path / "labels.csv").write_text(header + lines)
    report = check_rows(frame, labels, train=train, train_labels=path, test_labels=None)
    assert list_findings(report) == [("label-proxy", "c")]


def test_label_file_may_have_a_saved_index(tmp_path):
    features, labels = make_features(proxy_column=2)
    pd.Series(labels[:TRAIN_ROW_COUNT], name="y").to_csv(path := tmp_path / "labels.csv")
    assert list_findings(check_rows(features, labels, train_labels=path)) == [("label-proxy", "#3")]


def test_header_does_not_hide_a_missing_label(tmp_path):
    (path := tmp_path / "labels.csv").write_text("y\n" + "1\n" * (TRAIN_ROW_COUNT - 1))
    with pytest.raises(UsageError, match="299 labels"):
        check_rows(*make_features(), train_labels=path)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"test_labels": [0, 1]}, "test_labels= has 2 labels"),
        ({"test_labels": []}, "test_labels= has 0 labels"),
        ({"test_labels": np.zeros((100, 3))}, "3 columns"),
        ({"test_labels": 1}, "not int"),
        ({"train_labels": None}, "train_labels="),
        ({"validation_labels": [0]}, "requires validation="),
        ({"test": np.zeros((100, 5))}, "6 and 5 feature columns"),
        ({"test": sparse.csr_array((100, 6))}, "is sparse"),
        ({"test": pd.DataFrame(np.zeros((100, 6)))}, "column names"),
        ({"label": "#1"}, "already has"),
    ],
)
def test_inconsistent_arguments_are_rejected(keywords, message):
    with pytest.raises(UsageError, match=message):
        check_rows(*make_features(), **keywords)


def serialize(save, *arrays):
    save(stream := io.BytesIO(), *arrays)
    return stream.getvalue()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (serialize(np.save, np.array([{}, {}])), "pickled"),
        (serialize(np.savez, np.array([{}, {}])), "pickled"),
        (pickle.dumps([1]), "not a valid"),
        (b"", "not a valid"),
        (serialize(np.save, np.zeros((300, 6)))[:-8], "truncated"),
        (serialize(np.savez, np.zeros((300, 6)))[:-8], "truncated"),
        (serialize(np.savez, np.zeros(3), np.zeros(3)), "one array"),
        (serialize(np.save, np.float64(1)), "scalar"),
        (serialize(np.save, np.zeros((300, 6), complex)), "complex128"),
    ],
    ids=range(9),
)
def test_malformed_file_is_unreadable(tmp_path, monkeypatch, content, message):
    monkeypatch.delattr(pickle, "load")
    (path := tmp_path / "train.npy").write_bytes(content)
    (finding,) = check_rows(*make_features(), train=path).findings
    assert finding.rule == "file-unreadable"
    assert message in finding.problem


@pytest.mark.parametrize("sparse_format", ["csr", "csc", "coo", "bsr", "dia"])
def test_saved_sparse_formats_are_decoded(tmp_path, sparse_format):
    expected = sparse.random_array((12, 8), density=0.6, rng=0)
    stored = expected.tobsr((3, 2)) if sparse_format == "bsr" else expected.asformat(sparse_format)
    sparse.save_npz(path := tmp_path / "matrix.npz", stored)
    matrix = load_numpy_file(path, path.name)
    actual = sparse.coo_array((matrix.values, (matrix.row_indices, matrix.column_indices)), (12, 8))
    assert np.array_equal(actual.toarray(), expected.toarray())


def test_repeated_cells_are_summed_and_zeros_dropped():
    rows, columns = np.array([1, 0, 1, 0, 0]), np.array([2, 1, 2, 0, 1])
    matrix = SparseMatrix.from_cells((2, 3), rows, columns, np.array([1, 4, 2, 0, -4]))
    assert (matrix.row_indices.tolist(), matrix.values.tolist()) == ([1], [3])


def test_sparse_pass_names_the_skipped_rules():
    features, _ = make_sparse_features()
    report = foldseal.check(train=features[:TRAIN_ROW_COUNT], test=features[TRAIN_ROW_COUNT:])
    assert report.ok
    statuses = {check.rule: check.status for check in report.audits[0].checks}
    assert (statuses["row-copied"], statuses["fitted-on-held-out"]) == ("passed", "skipped")
    assert "fitted-on-held-out" in report.audits[0].headline


def test_sparse_column_cannot_have_a_role():
    with pytest.raises(UsageError, match="cannot have a role"):
        check_rows(*make_sparse_features(), group="#2")


def test_sparse_proxy_is_found_and_can_be_allowed():
    features, labels = make_sparse_features()
    labels[np.arange(ROW_COUNT) % 8 > 0] = 0
    features = sparse.hstack([labels[:, None] * 2.5, features], format="csr")
    for keywords in ({}, {"test_labels": None}):
        assert list_findings(check_rows(features, labels, **keywords)) == [("label-proxy", "#1")]
    assert check_rows(features, labels, allow_columns="#1").ok


@pytest.mark.parametrize("encode", [sparse.csr_array, TfidfTransformer().fit_transform])
def test_equal_one_hot_rows_are_not_copies(encode):
    codes = np.random.default_rng(0).integers(4, size=(ROW_COUNT, 5))
    features = encode(np.eye(4)[codes].reshape(ROW_COUNT, -1))
    assert check_rows(features, make_features()[1]).ok


def test_sparse_copies_are_found_without_a_dense_matrix():
    features, labels = make_sparse_features(5000, 1_000_000)
    features = features[np.r_[:4990, :10]]
    tracemalloc.start()
    try:
        (finding,) = check_rows(features, labels).findings
        _, peak_byte_count = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert (finding.rule, finding.count) == ("row-copied", 10)
    assert peak_byte_count < 50 << 20
