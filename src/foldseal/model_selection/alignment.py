"""Alignment of a user's frame with the frozen rows, by key.

Alignment rejects a frame whose labels, groups or label times differ from the frozen values. During
a permutation test, the permuted labels replace the frozen labels of train.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from enum import Enum, auto
from typing import Protocol, Self

import numpy as np
import pyarrow as pa

from foldseal.artifacts.contract import Contract
from foldseal.columnar import arrow
from foldseal.columnar.arrays import Ints, argsort_stable, indices_to_mask
from foldseal.dataset.dataset import Dataset, DecodedTable, Labels, require_not_none
from foldseal.dataset.schema import SPLIT_NAMES, TEST, TRAIN, Roles, deduplicate_names
from foldseal.dataset.selection import IndexSelection, RowSelection
from foldseal.errors import UsageError
from foldseal.frozen_dataclass import identity_dataclass
from foldseal.model_selection.label_comparison import find_label_mismatches, select_joined_labels
from foldseal.results.formatting import format_count, quote_value
from foldseal.results.keywords import translate_message
from foldseal.results.result import FindingError
from foldseal.tables.frames.base import FrameAdapter
from foldseal.tables.io.column_names import (
    STORED_INDEX_NAME,
    find_present_columns,
    split_compound_name,
)
from foldseal.tables.io.table import Table, TableReader
from foldseal.tables.parsing.key_join import KeyJoin, join_by_key
from foldseal.tables.parsing.numbers import CANONICAL_INTEGER_REGEX
from foldseal.tables.parsing.table import ParseOptions, decode_table

# The contract hash and the permuted train labels, in plan order, of a running permutation test.
_permuted_labels = ContextVar[tuple[str, Labels] | None]("permuted", default=None)
_MAX_INTEGER_DIGITS = 18
_RENAME_REMEDIATION = "If the change is intended, rename the column."
_PERMUTATION_REMEDIATION = (
    "A permutation test is running, so use the frame passed to the statistic."
)


@contextmanager
def use_permuted_labels(contract_sha256: str, labels: Labels) -> Iterator[None]:
    """Replace the train labels with `labels` for every plan of the contract, within the context."""
    token = _permuted_labels.set((contract_sha256, labels))
    try:
        yield
    finally:
        _permuted_labels.reset(token)


def apply_permuted_labels(contract_sha256: str | None, train: Dataset) -> Dataset:
    """Return `train` with the active permuted labels, or the same object if there are none."""
    current = _permuted_labels.get()
    return replace(train, label=current[1]) if current and current[0] == contract_sha256 else train


def has_permuted_labels(tables: FrozenTablesLike) -> bool:
    """Return whether a permutation test is replacing the train labels of `tables`."""
    return apply_permuted_labels(tables.contract_sha256, tables.train) is not tables.train


def decode_class_names(labels: Labels) -> arrow.Array:
    """Return the class names as integers if all are canonical integers, or else as strings."""
    names = labels.class_names
    are_short = np.diff(arrow.get_offsets(names)).max() <= _MAX_INTEGER_DIGITS
    are_integers = are_short and arrow.match_regex(names, CANONICAL_INTEGER_REGEX).all()
    return arrow.cast(names, pa.int64()) if are_integers else names


def decode_labels(labels: Labels) -> arrow.Array:
    """Return the label of each row as a number or a class name."""
    if labels.kind == "numeric":
        return arrow.from_numpy(labels.values)
    return arrow.take(decode_class_names(labels), labels.values)


class KeySource(Enum):
    """The location of a frame's row keys.

    Every member except `COLUMNS` applies to position keys.
    """

    COLUMNS = auto()
    INDEX = auto()
    NUMBER_COLUMN = auto()
    POSITIONS = auto()


@identity_dataclass
class KeyedFrame:
    """The decoded key columns of a frame, and the other contract columns that it contains."""

    contract: Contract
    roles: Roles
    key_source: KeySource
    table: Table
    decoded: DecodedTable

    @classmethod
    def from_frame(
        cls,
        frame: FrameAdapter,
        contract: Contract,
        keys_only: bool = False,
        by_column: bool = False,
    ) -> Self:
        """Decode the columns of `frame` that have a role in `contract`.

        `keys_only` skips the other roles. `by_column` reads position keys from a column, even if
        the frame has an index.
        """
        try:
            reader = frame.create_reader()
            roles = contract.roles.to_key_roles()
            roles = roles if keys_only else _select_present_roles(reader, contract.roles)
            key_source, table = _read_keyed_table(
                frame, reader, roles, contract.position_key and not by_column
            )
        except FindingError as error:
            raise UsageError(translate_message(error.finding.problem, {})) from None
        date_format = contract.read_options.date_format
        parse_options = ParseOptions(
            roles,
            contract.time_resolution,
            contract.label_kind,
            date_format,
            split_column=None,
            is_user_table=True,
        )
        return cls(contract, roles, key_source, table, decode_table(table, parse_options))

    def match_keys(self, dataset: Dataset) -> KeyJoin:
        return join_by_key(dataset, self.decoded, self.roles.key_columns)

    def validate_no_extra_rows(self, key_match: KeyJoin, split: str) -> None:
        """Raise `UsageError` if the frame has a row outside `split`."""
        if len(key_match.provided_indices) < self.table.row_count:
            raise UsageError(
                f"The frame has {self._describe_rows(key_match.unmatched_rows)} outside "
                f"{split}.{self._explain_mismatch(key_match)} A search refits on all input rows, "
                f"so pass plan.rows(frame, {split!r})."
            )

    def validate_no_missing_rows(self, key_match: KeyJoin, split: str, remediation: str) -> None:
        """Raise `UsageError` if a row of `split` is missing from the frame."""
        if len(missing_indices := key_match.missing_frozen_rows):
            rows = _describe_rows(key_match.frozen_dataset, missing_indices)
            hint = self._explain_mismatch(key_match) or f" {remediation}"
            raise UsageError(f"The frame is missing {rows} of {split}.{self._key_hint}{hint}")

    def validate_subset(self, key_match: KeyJoin, split: str) -> None:
        """Raise `UsageError` if rows of `split` may be missing because of corrupted keys."""
        if not len(key_match.provided_indices):
            raise UsageError(
                f"The frame has no rows of {split}.{self._explain_mismatch(key_match)}"
            )
        if not len(key_match.missing_frozen_rows):
            return
        if cause := self._explain_mismatch(key_match):
            raise UsageError(
                f"Some keys of the frame do not match the frozen keys of {split}.{cause}"
            )
        if self.key_source is KeySource.POSITIONS and not (
            self.roles.label and key_match.frozen_dataset.label
        ):
            raise UsageError(
                "The table was frozen without id=, so rows are keyed by position, which changes "
                "when rows are dropped. Keep the pandas index, or call plan.rows on the full "
                "table before dropping rows."
            )

    def validate_frozen_values(
        self, key_match: KeyJoin, has_label_times: bool, remediation: str
    ) -> None:
        """Raise `UsageError` on a duplicate key, or on a value that changed since the freeze."""
        if len(duplicate_rows := key_match.duplicate_rows):
            raise UsageError(
                f"The frame has {self._describe_rows(duplicate_rows)} with a duplicate "
                f"key.{self._key_hint}"
            )
        for role, name, rows in self._iter_changed_columns(key_match, has_label_times):
            invalid_rows = [
                cell_error.rows
                for cell_error in self.decoded.cell_errors
                if cell_error.column == name
            ]
            is_changed = indices_to_mask(
                np.concatenate([rows, *invalid_rows]), self.table.row_count
            )
            if len(changed := key_match.provided_indices[is_changed[key_match.provided_indices]]):
                raise UsageError(
                    f"In {self._describe_rows(changed)} the {role} {quote_value(name)} differs "
                    f"from the frozen value.{self._key_hint} {remediation}"
                )

    def _iter_changed_columns(
        self, key_match: KeyJoin, has_label_times: bool
    ) -> Iterator[tuple[str, str, Ints]]:
        """Yield the role, the name and the mismatched frame rows of each non-key column."""
        frozen, provided, roles = key_match.frozen_dataset, key_match.provided_dataset, self.roles
        if roles.label and frozen.label:
            is_float32 = self.table.columns[roles.label].values.type == pa.float32()
            is_mismatch = find_label_mismatches(*select_joined_labels(key_match), is_float32)
            yield "label", roles.label, key_match.provided_indices[is_mismatch]
        frozen_groups = dict(zip(self.contract.roles.groups, frozen.groups, strict=False))
        for name, group in zip(roles.groups, provided.groups, strict=True):
            is_equal = key_match.compare_column(frozen_groups[name], group)
            yield "group", name, key_match.provided_indices[~is_equal]
        if roles.label_time and has_label_times:
            yield "label time", roles.label_time, key_match.find_label_time_mismatches()

    def _describe_rows(self, rows: Ints) -> str:
        return _describe_rows(self.decoded.dataset, rows)

    def _explain_mismatch(self, key_match: KeyJoin) -> str:
        """Return the probable cause of unmatched keys as a message suffix, or an empty string."""
        key_errors = [
            cell_error
            for cell_error in self.decoded.cell_errors
            if cell_error.column in self.roles.key_columns
        ]
        if not key_errors:
            return key_match.format_mismatch_hint()
        error = key_errors[0]
        hint = f" Column {quote_value(error.column)} {error.cause}. {error.remediation}"
        return translate_message(hint, {})

    @property
    def _key_hint(self) -> str:
        """A message suffix that states where position keys were read from."""
        if self.key_source is KeySource.COLUMNS:
            return ""
        if self.key_source is KeySource.NUMBER_COLUMN:
            name = quote_value(self.roles.ids[0])
            return f" Column {name} is read as the row position in the frozen table."
        if self.key_source is KeySource.INDEX:
            return " Rows are keyed by the frame's index."
        return (
            " Rows are keyed by position, so keep the row order or the pandas index. Splits that "
            "were frozen from separate tables are numbered consecutively, so concatenate them."
        )


class FrozenTablesLike(Protocol):
    """The tables of a verified directory."""

    @property
    def contract(self) -> Contract: ...

    @property
    def contract_sha256(self) -> str: ...

    @property
    def manifest(self) -> Dataset: ...

    @property
    def development(self) -> Dataset: ...

    @property
    def train(self) -> Dataset:
        """The train rows, in plan order."""

    def select_split(self, split: str) -> Dataset: ...


@identity_dataclass
class RowSelector:
    """Selector of the rows of frozen splits from a user's frame."""

    tables: FrozenTablesLike
    frame: FrameAdapter
    keyed_frame: KeyedFrame

    @classmethod
    def from_frame(
        cls, tables: FrozenTablesLike, frame: FrameAdapter, keys_only: bool = False
    ) -> RowSelector:
        """Read the keys of `frame`, and validate a column that supplies position keys.

        With `keys_only`, the labels, groups and label times are neither read nor validated.
        """
        if numbered_frame := _read_numbered_subset(tables, frame, keys_only):
            return cls(tables, frame, numbered_frame)
        keyed_frame = KeyedFrame.from_frame(frame, tables.contract, keys_only)
        # An unrelated column with the key's name, such as one from 1 to n, would shift every key.
        if (
            keyed_frame.key_source is KeySource.NUMBER_COLUMN
            and frame.row_count >= tables.manifest.row_count
        ):
            keyed_frame.validate_no_missing_rows(
                keyed_frame.match_keys(tables.manifest),
                "the table",
                "Rename that column if it does not contain row positions.",
            )
        return cls(tables, frame, keyed_frame)

    def match_split(
        self, split: str, missing_remediation: str | None, exclusive: bool = False
    ) -> KeyJoin:
        """Join the frame with `split` by key, and validate the matched rows.

        `missing_remediation` is the advice for missing rows, or None to allow them. `exclusive`
        rejects rows outside `split`.
        """
        tables, keyed_frame = self.tables, self.keyed_frame
        if split == SPLIT_NAMES[TRAIN]:
            dataset = apply_permuted_labels(tables.contract_sha256, tables.train)
        else:
            dataset = tables.select_split(split)
        key_match = keyed_frame.match_keys(dataset)
        if exclusive:
            keyed_frame.validate_no_extra_rows(key_match, split)
        if missing_remediation is None:
            keyed_frame.validate_subset(key_match, split)
        elif len(key_match.provided_indices) < dataset.row_count:
            keyed_frame.validate_no_missing_rows(key_match, split, missing_remediation)
        is_permuted = split == SPLIT_NAMES[TRAIN] and dataset is not tables.train
        remediation = _PERMUTATION_REMEDIATION if is_permuted else _RENAME_REMEDIATION
        keyed_frame.validate_frozen_values(
            key_match,
            split != SPLIT_NAMES[TEST] or tables.contract.has_test_label_times,
            remediation,
        )
        return key_match

    def select_rows(
        self, splits: Sequence[str], with_labels: bool, missing_remediation: str | None
    ) -> FrameAdapter:
        """Return the rows of `splits` in frame order, without the label if test is included."""
        label, has_test = self.tables.contract.roles.label, SPLIT_NAMES[TEST] in splits
        if with_labels and has_test:
            raise UsageError(
                "labels=True cannot be used with the test split, whose labels are sealed."
            )
        if with_labels and not label:
            raise UsageError("labels=True requires a table that was frozen with label=.")
        key_matches = [self.match_split(split, missing_remediation) for split in splits]
        frame_indices = np.concatenate([key_match.provided_indices for key_match in key_matches])
        order = argsort_stable(frame_indices)
        rows = self.take_with_keys(IndexSelection(frame_indices[order]))
        if has_test and self.keyed_frame.roles.label:
            return rows.drop_column(require_not_none(label))
        if with_labels and not self.keyed_frame.roles.label:
            split_labels = [
                require_not_none(key_match.frozen_dataset.label).select_rows(
                    IndexSelection(key_match.frozen_indices)
                )
                for key_match in key_matches
            ]
            values = arrow.concatenate([decode_labels(labels) for labels in split_labels])
            return rows.set_column(require_not_none(label), arrow.take(values, order))
        return rows

    def take_with_keys(self, rows: IndexSelection) -> FrameAdapter:
        """Return `rows` of the frame. Add position keys as a column if the frame has no index."""
        subset = self.frame.take_rows(rows)
        if self.frame.index is not None or self.keyed_frame.key_source in (
            KeySource.COLUMNS,
            KeySource.NUMBER_COLUMN,
        ):
            return subset
        return subset.set_column(self.keyed_frame.roles.ids[0], self._take_position_keys(rows))

    def take_key_columns(self, rows: RowSelection) -> FrameAdapter:
        """Return the key columns of `rows`, with the frame's own names and types."""
        names = self.keyed_frame.roles.key_columns
        if self.keyed_frame.key_source in (KeySource.COLUMNS, KeySource.NUMBER_COLUMN):
            column_names = self.frame.create_reader().column_names
            parts = deduplicate_names(
                *(part for name in names for part in split_compound_name(name, column_names))
            )
            return self.frame.select_columns(parts).take_rows(rows)
        # A frame without columns can lose its row count, so add the key before selecting it.
        all_rows = IndexSelection(np.arange(self.frame.row_count))
        numbered_frame = self.frame.set_column(names[0], self._take_position_keys(all_rows))
        return numbered_frame.select_columns(names).take_rows(rows)

    def _take_position_keys(self, rows: IndexSelection) -> arrow.Array:
        column = self.keyed_frame.table.columns[self.keyed_frame.roles.ids[0]]
        return arrow.take(column.values, rows.take(column.compute_row_codes()))


def _select_present_roles(reader: TableReader, roles: Roles) -> Roles:
    """Return `roles` without the non-key columns that `reader` lacks."""
    column_names = find_present_columns(reader.column_names, roles.columns)
    return replace(
        roles,
        label_time=roles.label_time if roles.label_time in column_names else None,
        groups=tuple(name for name in roles.groups if name in column_names),
        label=roles.label if roles.label in column_names else None,
    )


def _read_keyed_table(
    frame: FrameAdapter, reader: TableReader, roles: Roles, by_position: bool
) -> tuple[KeySource, Table]:
    """Return the location of the keys, and a table with the columns of `roles`."""
    requested_columns = roles.columns
    if not by_position:
        return KeySource.COLUMNS, reader.read_table(requested_columns)
    key = roles.ids[0]
    if frame.index is None and find_present_columns(reader.column_names, [key]):
        return KeySource.NUMBER_COLUMN, reader.read_table(requested_columns)
    if not reader.has_index and STORED_INDEX_NAME in reader.column_names:
        table = reader.read_table(
            [STORED_INDEX_NAME, *(name for name in requested_columns if name != key)]
        )
        return KeySource.INDEX, replace(
            table, columns={**table.columns, key: table.columns[STORED_INDEX_NAME]}
        )
    has_custom_index = reader.has_index and not frame.has_default_index
    return KeySource.INDEX if has_custom_index else KeySource.POSITIONS, reader.read_table(
        requested_columns, row_key_name=key
    )


def _describe_rows(dataset: Dataset, rows: Ints) -> str:
    return f"{format_count(len(rows), 'row')}, such as {dataset.format_key(rows[0])},"


def _read_numbered_subset(
    tables: FrozenTablesLike, frame: FrameAdapter, keys_only: bool
) -> KeyedFrame | None:
    """Read position keys from a column of a pandas frame, or return None if it has none.

    A subset that was converted from a file or another library has its keys in a column, and a
    default index.
    """
    contract, manifest = tables.contract, tables.manifest
    if not contract.position_key or frame.index is None or frame.row_count >= manifest.row_count:
        return None
    if contract.roles.ids[0] not in frame.columns or not frame.has_default_index:
        return None
    keyed_frame = KeyedFrame.from_frame(frame, contract, keys_only, by_column=True)
    key_match = keyed_frame.match_keys(manifest)
    return (
        keyed_frame
        if len(key_match.provided_indices) == frame.row_count and not len(key_match.duplicate_rows)
        else None
    )
