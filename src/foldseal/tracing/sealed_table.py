"""The table of `trace --table`, and the identification of a matrix's rows in it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path
from typing import Self

import numpy as np

from foldseal.columnar.arrays import Floats, Ints, compute_ranks, indices_to_mask, unique
from foldseal.dataset.dataset import Dataset, DecodedTable, SourceLocation, require_not_none
from foldseal.dataset.schema import SPLIT_NAMES, TEST, TRAIN, VALIDATION, ReadOptions
from foldseal.errors import UsageError
from foldseal.features.loading import FeatureTable
from foldseal.features.matrix import FeatureMatrix
from foldseal.frozen_dataclass import identity_dataclass
from foldseal.plans.stored import StoredPlan
from foldseal.results.formatting import format_count, format_list, quote_value
from foldseal.tables.io.table import TableReader
from foldseal.tables.parsing.key_join import join_by_key
from foldseal.tracing.joins import compute_join_keys, match_columns
from foldseal.tracing.lineage import Ancestor, Lineage
from foldseal.tracing.matrices import (
    Matrix,
    MatrixContent,
    RowView,
    identifies_rows,
    is_irregular,
    is_monotonic,
    round_values,
)
from foldseal.tracing.recorder.matrices import get_sample_rows
from foldseal.verifying.key_matching import (
    encode_manifest_labels,
    get_table_rows,
    read_keys,
)
from foldseal.verifying.tables import FrozenTables

_MIN_MATCHED_SHARE = 0.9
_MIN_LABEL_CORRELATION = 0.9
# Rows are not identified by columns whose values repeat more often than this on average.
_MAX_ROWS_PER_KEY = 4
# Labels identify a side from which rows were dropped if this share and count of them remain.
_MIN_KEPT_SHARE, _MIN_KEPT_ROWS = 0.75, 100
_MAX_ORDERED_COLUMNS, _MAX_SINGLE_COLUMN_JOINS = 16, 4


@identity_dataclass
class SealedFold:
    """The table rows that a fold or a split allows on each side."""

    name: str
    fit: Ints
    scored: Ints


@identity_dataclass
class LocatedRows:
    """The rows of a matrix as codes, where table rows with equal values have one code."""

    table: SealedTable
    # -1 for a row that a sampler generated, or that is not in the table.
    codes: Ints
    table_codes: Ints
    unmatched_count: int = 0

    def select_rows(self, rows: Ints) -> Self:
        return replace(self, codes=self.codes[rows])

    def count_outside(self, table_rows: Ints) -> int:
        """Return the number of rows that cannot be among `table_rows`."""
        return int(self._count_excess(table_rows).sum())

    def count_test_rows(self) -> int:
        """Return the number of rows that can only be test rows."""
        is_test = indices_to_mask(self.table.test_rows, len(self.table_codes))
        excess = self._count_excess(np.flatnonzero(~is_test))
        return int(np.minimum(excess, self._count_codes(self.table_codes[is_test])).sum())

    def _count_excess(self, table_rows: Ints) -> Ints:
        # A row that the program repeats counts once.
        counts = self._count_codes(self.codes[self.codes >= 0])
        counts = np.minimum(counts, self._count_codes(self.table_codes))
        return np.maximum(counts - self._count_codes(self.table_codes[table_rows]), 0)

    def _count_codes(self, codes: Ints) -> Ints:
        return np.bincount(codes, minlength=len(self.table_codes))


class _TableContent(MatrixContent):
    """The encoded columns of the table."""

    def __init__(self, features: FeatureMatrix) -> None:
        self._features, columns = features, list(features.column_indices)
        super().__init__(0, features.row_count, len(columns), columns, Path(), 0)

    def read_column(self, column: int) -> Floats:
        return self._features[column]


@dataclass
class SealedTable:
    """A feature table whose rows are joined to the keys of a frozen directory."""

    contract_sha256: str
    plan_name: str
    matrix: Matrix
    # The folds of the plan, and then the validation and test splits.
    folds: list[SealedFold]
    test_rows: Ints
    # The frozen label of each table row, or NaN.
    labels: Floats
    _located: dict[tuple[Matrix, Matrix | None], LocatedRows | None] = field(default_factory=dict)

    @classmethod
    @contextmanager
    def open_table(
        cls, reader: TableReader, tables: FrozenTables, plan: StoredPlan, plan_name: str
    ) -> Iterator[Self]:
        """Yield the table in `reader`. Raise `UsageError` if its keys are not the frozen ones."""
        contract, key_names = tables.contract, tables.contract.roles.key_columns
        read_options = ReadOptions(date_format=contract.date_format)
        keys = read_keys(reader, contract, read_options)
        if error := next(iter(keys.cell_errors), None):
            # Such a row could be a test row.
            raise UsageError(
                f"In {format_count(len(error.rows), 'row')} of --table, the column "
                f"{quote_value(error.column)} {error.cause}. {error.remediation}"
            )
        manifest_rows = _find_table_rows(tables.manifest, keys, key_names)
        train_rows = _find_table_rows(tables.train, keys, key_names)
        if train_rows.max() < 0:
            raise UsageError(f"No row of --table has a train key in {format_list(key_names)}.")
        train, validation, test = (
            tables.manifest.get_split_rows(split).take(manifest_rows)
            for split in (TRAIN, VALIDATION, TEST)
        )
        sides = [
            *_iter_plan_sides(plan, train_rows),
            (SPLIT_NAMES[VALIDATION], train, validation),
            (SPLIT_NAMES[TEST], np.concatenate([train, validation]), test),
        ]
        folds = [
            SealedFold(name, fit[fit >= 0], scored[scored >= 0])
            for name, fit, scored in sides
            if len(scored)
        ]
        dataset = Dataset(keys.dataset.row_count, SourceLocation(reader.file_name))
        labels, is_matched = np.full(dataset.row_count, np.nan), manifest_rows >= 0
        labels[manifest_rows[is_matched]] = encode_manifest_labels(tables)[is_matched]
        role_columns = list(filter(None, [contract.roles.label, contract.roles.label_time]))
        with FeatureTable(reader, read_options, role_columns).load_features(dataset) as store:
            matrix = Matrix(_TableContent(store.features), list(store.features.column_names))
            yield cls(tables.contract_sha256, plan_name, matrix, folds, test[test >= 0], labels)

    def locate_rows(
        self, matrix: Matrix, labels: Matrix | None, lineage: Lineage
    ) -> LocatedRows | None:
        """Return the table rows of `matrix`, or None if they cannot be identified."""
        labels = labels if labels and labels.row_count == matrix.row_count else None
        if (matrix, labels) not in self._located:
            values = labels.content.read_column(labels.content.columns[0]) if labels else None
            states = lineage.list_ancestors(RowView(matrix))
            candidates = chain(
                (self._join_values(state, matrix.row_count, values) for state in states),
                self._iter_ordered_matches(matrix, values),
            )
            self._located[matrix, labels] = next(filter(None, candidates), None)
        return self._located[matrix, labels]

    def _join_values(
        self, state: Ancestor, row_count: int, labels: Floats | None
    ) -> LocatedRows | None:
        """Return the rows of `state` that its columns identify, if their labels agree."""
        pairs = match_columns(state.view.matrix, self.matrix, min_share=_MIN_MATCHED_SHARE)
        # An imputed or lagged column does not join with the others.
        first_pairs = list(pairs.items())[:_MAX_SINGLE_COLUMN_JOINS]
        single_pairs = [dict([pair]) for pair in first_pairs] if len(pairs) > 1 else []
        for columns in filter(None, [pairs, *single_pairs]):
            keys, table_keys = compute_join_keys(state.view, self.matrix.content, columns)
            distinct_keys, table_codes = np.unique(table_keys, return_inverse=True)
            if len(distinct_keys) * _MAX_ROWS_PER_KEY < len(table_keys):
                continue
            indices = distinct_keys.searchsorted(keys).clip(max=len(distinct_keys) - 1)
            is_matched = distinct_keys[indices] == keys
            codes = np.full(row_count, -1)
            positions = slice(None) if state.positions is None else state.positions
            codes[positions] = np.where(is_matched, indices, -1)
            row_by_code = np.full(len(distinct_keys) + 1, -1)
            row_by_code[table_codes] = np.arange(len(table_codes))
            row_by_code[:-1][np.bincount(table_codes) > 1] = -1
            if is_matched.mean() >= _MIN_MATCHED_SHARE and (
                self._match_labels(row_by_code[codes], labels) is not False
            ):
                return LocatedRows(self, codes, table_codes, int((~is_matched).sum()))
        return None

    def _iter_ordered_matches(self, matrix: Matrix, labels: Floats | None) -> Iterator[LocatedRows]:
        """Yield the rows that a pandas index or a sealed side suggests, if their order agrees.

        This identifies rows whose features the program computed or scaled by hand.
        """
        all_rows, row_count = np.arange(self.matrix.row_count), matrix.row_count
        sides = [side for fold in self.folds for side in (fold.fit, fold.scored)]
        candidates = [
            rows
            for side in sorted([*sides, all_rows], key=len)
            if row_count <= len(side) <= row_count / _MIN_KEPT_SHARE
            for rows in (side, np.sort(side))
        ]
        index = RowView(matrix).read_row_labels()
        if index is not None and 0 <= index.min() <= index.max() < len(all_rows):
            candidates.append(index)
        has_labels = labels is not None and identifies_rows(labels)
        for rows in (rows for rows in candidates if len(rows) == row_count):
            if (has_labels and self._match_labels(rows, labels)) or self._match_order(matrix, rows):
                yield LocatedRows(self, rows, all_rows)
        for rows in candidates if labels is not None and has_labels else ():
            positions = _find_subsequence(require_not_none(labels), self.labels[rows])
            if positions is not None:
                yield LocatedRows(self, rows[positions], all_rows)

    def _match_order(self, matrix: Matrix, rows: Ints) -> bool:
        """Return whether a column of `matrix` increases with a table column at `rows`."""
        sample_rows, table = rows[get_sample_rows(len(rows))], self.matrix.content
        columns = [
            values
            for values in matrix.content.sample[:_MAX_ORDERED_COLUMNS]
            # A few distinct values could be a calendar or an entity's attribute.
            if len(unique(values)) > len(values) // 2 and is_irregular(values)
        ]
        return any(
            is_monotonic(source, values)
            for source in (table.read_column(c)[sample_rows] for c in table.columns if columns)
            for values in columns
        )

    def _match_labels(self, rows: Ints, labels: Floats | None) -> bool | None:
        """Return whether `labels` follow the frozen labels of `rows`, or None if unknown."""
        if labels is None:
            return None
        is_known = (rows >= 0) & ~np.isnan(self.labels[rows]) & ~np.isnan(labels)
        frozen, labels = self.labels[rows[is_known]], labels[is_known]
        if len(frozen_classes := unique(frozen)) < 2 or len(unique(labels)) < 2:
            return None
        # Classes may be renamed, and numbers transformed.
        pair_count = len(np.unique(frozen + 1j * labels))
        if pair_count == len(frozen_classes) < len(frozen) / 2:
            return True
        correlation = np.corrcoef(compute_ranks(frozen), compute_ranks(labels))[0, 1]
        return bool(abs(correlation) >= _MIN_LABEL_CORRELATION)


def _find_table_rows(dataset: Dataset, keys: DecodedTable, key_names: Sequence[str]) -> Ints:
    """Return the row of the table with `keys` for each row of `dataset`, or -1."""
    join = join_by_key(dataset, keys, key_names)
    if (hint := join.format_mismatch_hint()) or len(join.duplicate_rows):
        raise UsageError(
            f"The keys of --table in {format_list(key_names)} repeat, or differ from the frozen "
            f"keys.{hint}"
        )
    rows = np.full(dataset.row_count, -1)
    rows[join.frozen_indices] = get_table_rows(join)
    return rows


def _find_subsequence(labels: Floats, frozen: Floats) -> Ints | None:
    """Return increasing positions at which `frozen` has `labels`, unless chance explains it."""
    if len(labels) < _MIN_KEPT_ROWS:
        return None
    # Classes may be numbered in their sorted order.
    is_recoded = len(unique(labels)) == len(unique(frozen))
    codes, frozen_codes = (
        (np.unique(values, return_inverse=True)[1] if is_recoded else round_values(values)).tolist()
        for values in (labels, frozen)
    )

    def search(values: list[int]) -> Ints | None:
        positions, start = [], 0
        with suppress(ValueError):
            for code in codes:
                start = values.index(code, start) + 1
                positions.append(start - 1)
            return np.array(positions)
        return None

    # The reversed labels are a control, which matches if nearly all labels are one class.
    return search(frozen_codes) if search(frozen_codes[::-1]) is None else None


def _iter_plan_sides(plan: StoredPlan, rows: Ints) -> Iterator[tuple[str, Ints, Ints]]:
    """Yield the name and the two sides of each fold and inner fold, as elements of `rows`."""
    for split, entry in plan.iter_splits():
        yield split.id, split.fit.take(rows), require_not_none(split.score).take(rows)
        if split.inner:
            inner_plan, inner_rows = plan.get_inner_plan(split, entry), split.inner.rows.take(rows)
            for name, fit_rows, scored_rows in _iter_plan_sides(inner_plan, inner_rows):
                yield f"{split.id}/{name}", fit_rows, scored_rows
