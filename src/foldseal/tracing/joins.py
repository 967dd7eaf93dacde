"""Matching of the columns and rows of two matrices by their values."""

from collections.abc import Mapping, Sequence
from typing import Protocol

import numpy as np

from foldseal.columnar.arrays import Floats, Ints, unique
from foldseal.features.encoding import UInt64Array, update_row_hashes
from foldseal.features.occurrences import (
    is_in_sorted,
    match_occurrences,
)
from foldseal.tracing.matrices import Matrix, MatrixContent, get_fraction_mask, round_values

# A column with this many distinct values does not match another by chance.
MIN_DISTINCT_VALUES = 8
MAX_COMPARED_COLUMNS = 256
# The number of distinct values of a column that are looked up in another.
_PROBE_COUNT = 24
# Rows are joined on at most this many columns, unless these do not tell them apart.
_MAX_KEY_COLUMNS = 3
_MIN_UNIQUE_SHARE = 0.9


class ColumnSource(Protocol):
    def read_column(self, column: int) -> Floats: ...


def match_equal_rows(content: MatrixContent, reference: MatrixContent) -> Ints:
    """Return a distinct, equal row of `reference` for each row of `content`, or -1."""
    return match_occurrences(content.read_hashes(), reference.read_hashes())


def is_mostly_unique(keys: UInt64Array) -> bool:
    return len(keys) >= MIN_DISTINCT_VALUES and len(unique(keys)) >= _MIN_UNIQUE_SHARE * len(keys)


def match_columns(
    matrix: Matrix, parent: Matrix, columns: Sequence[int] | None = None, min_share: float = 1
) -> dict[int, int]:
    """Return for `columns` of `matrix` the column of `parent` that has `min_share` of its values.

    A column with a few integers or texts matches only a column with its name. The result starts
    with the columns that have the most distinct values.
    """
    content = matrix.content
    columns = [c for c in content.columns if columns is None or c in columns][:MAX_COMPARED_COLUMNS]
    if not columns:
        return {}
    sample = content.sample[[content.positions[column] for column in columns]]
    codes = np.sort(round_values(sample), axis=1)
    is_first = np.ones(codes.shape, bool)
    is_first[:, 1:] = codes[:, 1:] != codes[:, :-1]
    distinct_counts: Ints = np.count_nonzero(is_first, axis=1)
    probe_ranks = np.arange(_PROBE_COUNT) * distinct_counts[:, None] // _PROBE_COUNT
    probes = codes[is_first][(np.cumsum(distinct_counts) - distinct_counts)[:, None] + probe_ranks]
    is_distinctive = (distinct_counts >= MIN_DISTINCT_VALUES) | (
        (distinct_counts > 1) & get_fraction_mask(sample).any(axis=1)
    )
    names = np.array([matrix.get_column_name(column) or "" for column in columns])
    best_scores, best_columns = np.zeros(len(columns)), np.full(len(columns), -1)
    for parent_column in parent.content.columns:
        has_name = names == (parent.get_column_name(parent_column) or "\n")
        parent_codes = parent.content.get_distinct_codes(parent_column)
        shares = is_in_sorted(probes, parent_codes).sum(axis=1) / _PROBE_COUNT
        if shares.max() < min_share:
            continue
        # Among equal shares, prefer the same name, and then the fewest distinct values.
        scores = (shares + has_name + 0.01 / len(parent_codes)) * (shares >= min_share)
        is_better = (is_distinctive | has_name) & (scores > best_scores)
        best_scores[is_better], best_columns[is_better] = scores[is_better], parent_column
    return {
        columns[index]: int(best_columns[index])
        for index in np.argsort(-distinct_counts, kind="stable")
        if best_columns[index] >= 0
    }


def compute_join_keys(
    child: ColumnSource, parent: ColumnSource, columns: Mapping[int, int]
) -> tuple[UInt64Array, UInt64Array]:
    """Return keys for the rows of `child` and of `parent`, from the paired `columns`."""
    keys = [np.zeros(1, np.uint64)] * 2
    for count, pair in enumerate(columns.items(), 1):
        for side, (source, column) in enumerate(zip((child, parent), pair, strict=True)):
            codes = round_values(source.read_column(column))
            keys[side] = update_row_hashes(
                np.broadcast_to(keys[side], codes.shape), codes.view(np.float64)
            )
        if count >= _MAX_KEY_COLUMNS and len(unique(keys[1])) == len(keys[1]):
            break
    return keys[0], keys[1]
