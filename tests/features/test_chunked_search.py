"""The duplicate search gives the same result for any chunk size, with or without threads."""

from collections import defaultdict

import numpy as np
import pyarrow as pa
import pytest

import foldseal
from foldseal.columnar import threads
from foldseal.features import collision_model, encoding, near_duplicates


@pytest.mark.parametrize("row_count", [0, 1, 7, 8, 200])
@pytest.mark.parametrize("value_count", [1, 5, 150, 10**9])
def test_equal_hashes_are_grouped_across_chunks(monkeypatch, row_count, value_count):
    monkeypatch.setattr(encoding, "_HASH_CHUNK_SIZE", 7)
    hashes = np.random.default_rng(0).integers(value_count, size=row_count).astype(np.uint64)
    rows_by_hash = defaultdict(list)
    for row, value in enumerate(hashes.tolist()):
        rows_by_hash[value].append(row)
    indices, group_sizes = encoding.group_equal_hashes(hashes)
    groups = [group.tolist() for group in np.split(indices, np.cumsum(group_sizes))[:-1]]
    assert sorted(groups) == [rows for rows in rows_by_hash.values() if len(rows) > 1]


def test_copies_are_found_with_small_chunks_and_no_stored_frequencies(monkeypatch):
    features = np.random.default_rng(0).normal(size=(8, 1000)).round(5)
    features[:, -20:] = features[:, :20]
    features[:, -10:] = features[:, -10:].round(3)
    columns = {f"x{index}": values for index, values in enumerate(features)}
    table = pa.table(columns | {"split": ["train"] * 800 + ["test"] * 200})
    expected = foldseal.check(table, split="split").findings
    assert [(finding.rule, finding.count) for finding in expected] == [("row-copied", 20)]
    monkeypatch.setattr(threads, "_MIN_PARALLEL_BYTES", 0)
    monkeypatch.setattr(threads, "_MAX_SERIAL_ROWS", 0)
    monkeypatch.setattr(encoding, "_HASH_CHUNK_SIZE", 97)
    monkeypatch.setattr(near_duplicates, "_CHUNK_SIZE", 89)
    monkeypatch.setattr(collision_model, "_CHUNK_SIZE", 83)
    monkeypatch.setattr(collision_model, "_MAX_STORED_COLUMNS", 0)
    assert foldseal.check(table, split="split").findings == expected
