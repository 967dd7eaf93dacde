"""`row-copied` for punctuation, similar texts, files, reversed id pairs and sliding windows."""

import os

import numpy as np
import pandas as pd
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from tests.support.features import (
    check_table,
    concat_splits,
    count_duplicate_rows,
    list_findings,
    split_randomly,
)

import foldseal
from foldseal.results.result import Limitation


def make_texts(row_count, word_count, seed=0):
    """Return texts of random words."""
    words = np.random.default_rng(seed).integers(0, 5000, (row_count, word_count))
    return [" ".join(f"w{word}x" for word in row) for row in words]


def check_texts(train_texts, test_texts):
    return check_table(
        concat_splits(pd.DataFrame({"text": train_texts}), pd.DataFrame({"text": test_texts}))
    )


def replace_words(text, indices):
    return " ".join(
        f"edit{index}" if index in indices else word for index, word in enumerate(text.split())
    )


@pytest.mark.parametrize(
    ("train_text", "test_text", "expected_count"),
    [
        ("Why can't I top up my card?", "why cant I top-up my card", 1),
        ("Hello, where is my new card.", "“Hello”: where is my new card…", 1),
        ("the balance is now 1.5 million", "the balance is now 15 million", 0),
        ("the balance is now -5 million", "the balance is now 5 million", 0),
        ("(a + b) * c + d * e + f * g + h + i", "a + b * c + d * e + f * g + h + i", 0),
    ],
)
def test_sentence_punctuation_is_ignored(train_text, test_text, expected_count):
    audit = check_texts([*make_texts(50, 6), train_text], [*make_texts(10, 6, 1), test_text])
    assert count_duplicate_rows(audit) == expected_count


def test_near_duplicate_texts_are_counted_once():
    texts = make_texts(200, 150)
    edited_texts = [replace_words(text, {20, 90}) for text in texts[:7]]
    audit = check_texts(texts, [*edited_texts, *texts[7:10], *make_texts(40, 150, 1)])
    assert {finding.column: finding.count for finding in audit.findings} == {"text": 7, None: 3}


def test_less_similar_text_produces_a_note():
    texts = make_texts(200, 150)
    audit = check_texts(texts, [replace_words(texts[0], range(40)), *make_texts(40, 150, 1)])
    assert not audit.findings
    assert any("50% to 90%" in note for note in audit.notes)


@pytest.mark.parametrize("word_count", [2, 30])
def test_template_shingles_are_ignored(word_count):
    (template,) = make_texts(1, 600, 1)
    texts = [f"{template} {text}" for text in make_texts(120, word_count)]
    assert not check_texts(texts[:90], texts[90:]).findings


def write_manifest(directory, name, contents):
    """Write a file for each of `contents`, and return a table of their relative paths."""
    (directory / name).mkdir()
    for index, content in enumerate(contents):
        (directory / name / f"{name}{index}.jpg").write_bytes(content)
    path = directory / name / "manifest.csv"
    path.write_text("path\n" + "".join(f"{name}{index}.jpg\n" for index in range(len(contents))))
    return path


@pytest.fixture
def manifests(tmp_path):
    return {
        "train": write_manifest(tmp_path, "train", [b"one", b"two", b"three", b""]),
        "test": write_manifest(tmp_path, "test", [b"two", b"six", b"three", b""]),
    }


@pytest.mark.parametrize("options", [{}, {"id": "path"}])
def test_files_with_equal_bytes_are_copies(manifests, options):
    (audit,) = foldseal.check(**manifests, file_column="path", **options).audits
    assert list_findings(audit) == [("row-copied", "path")]
    assert audit.findings[0].count == 2


def test_pass_names_unopened_paths(manifests):
    (audit,) = foldseal.check(**manifests).audits
    assert not audit.findings
    assert any(
        isinstance(item, Limitation) and "'path' were not opened" in item.text
        for item in audit.results.annotations
    )


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="requires named pipes")
def test_missing_file_and_pipe_are_named(manifests):
    missing_path, pipe_path = (manifests["test"].with_name(f"test{i}.jpg") for i in (0, 2))
    missing_path.unlink()
    pipe_path.unlink()
    os.mkfifo(pipe_path)
    (audit,) = foldseal.check(**manifests, file_column="path").audits
    assert {finding.rule.value: finding.file for finding in audit.findings} == {
        "file-missing": str(missing_path),
        "file-unreadable": str(pipe_path),
    }


def test_unknown_file_column_is_a_usage_error(manifests):
    with pytest.raises(foldseal.UsageError, match="image"):
        foldseal.check(**manifests, file_column="image")


def make_edges(edge_count=100, node_count=60):
    """Return distinct edges in one direction, with random labels."""
    rng = np.random.default_rng(0)
    pairs = rng.permutation(np.column_stack(np.triu_indices(node_count, 1)))[:edge_count]
    return pd.DataFrame(pairs, columns=["src", "dst"]).assign(y=rng.integers(0, 2, len(pairs)))


def check_edges(edges, reversed_edges):
    swapped_edges = reversed_edges.rename(columns={"src": "dst", "dst": "src"})
    table = split_randomly(pd.concat([edges, swapped_edges], ignore_index=True))
    return table, check_table(table, id=["src", "dst"], label="y")


def test_undirected_edges_are_copies():
    table, audit = check_edges(make_edges(), make_edges())
    is_test = (table.split == "test").to_numpy()
    assert count_duplicate_rows(audit) == np.count_nonzero(is_test[:100] != is_test[100:])


def test_directed_edges_with_independent_labels_pass():
    edges = make_edges()
    _, audit = check_edges(edges, edges.assign(y=np.roll(edges.y, 1)))
    assert not audit.findings
    assert any("other order" in note for note in audit.notes)


def test_integer_grid_passes():
    edges = make_edges(190, 20).assign(y=lambda frame: (frame.src + frame.dst) % 2)
    assert not check_edges(edges, edges)[1].findings


def make_windows(stride=1, seed=0):
    series = np.random.default_rng(seed).normal(size=400 * stride)
    return pd.DataFrame(sliding_window_view(series, 12)[::stride]).add_prefix("lag_")


@pytest.mark.parametrize("stride", [1, 3, 6])
def test_shuffled_windows_are_copies(stride):
    table = split_randomly(make_windows(stride))
    assert count_duplicate_rows(check_table(table)) > 0.8 * (table.split == "test").sum()


def test_lag_features_in_an_ordered_split_pass():
    windows = [make_windows(seed=seed)[:10] for seed in range(40)]
    train, test = (pd.concat(part[rows] for part in windows) for rows in (slice(8), slice(8, None)))
    assert not check_table(concat_splits(train, test)).findings


@pytest.mark.parametrize("level_count", [2, 3, 5])
def test_discrete_rows_are_not_windows(level_count):
    values = np.random.default_rng(0).integers(0, level_count, (1000, 10))
    assert not check_table(split_randomly(pd.DataFrame(values).add_prefix("q"))).findings


def test_deduplicated_one_hot_rows_are_not_windows():
    codes = np.unique(np.random.default_rng(0).integers(0, 5, (800, 4)), axis=0)
    table = pd.DataFrame(np.eye(5)[codes].reshape(len(codes), -1)).add_prefix("x")
    assert not check_table(split_randomly(table)).findings
