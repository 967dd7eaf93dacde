"""Comparison of a later table with the parent's rows: what was added, removed and restated."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import field
from typing import Self

import numpy as np

from foldseal.columnar.arrays import Ints, Mask, indices_to_mask, make_chunk_slices
from foldseal.dataset.dataset import Dataset, DecodedTable, Labels, TimeColumns, require_not_none
from foldseal.dataset.schema import SPLIT_NAMES, TEST, TRAIN
from foldseal.dataset.selection import IndexSelection, RangeSelection, mask_to_selection
from foldseal.errors import UsageError
from foldseal.freezing.filtering import find_rows_sharing_groups
from foldseal.freezing.loading import DeferredLabels
from foldseal.freezing.parent import ParentSplit
from foldseal.frozen_dataclass import frozen_dataclass, identity_dataclass
from foldseal.model_selection.label_comparison import find_label_mismatches
from foldseal.results.evidence import NULLABLE, Evidence, ReportSection
from foldseal.results.formatting import format_count
from foldseal.rules.member_mismatch import RestatedHistory
from foldseal.tables.parsing.key_join import KeyJoin, join_by_key

# The split code of a row that the parent does not have.
NOT_IN_PARENT = 255
_CHUNK_ROWS = 1 << 18


@frozen_dataclass
class ChangedRows(Evidence):
    """A number of rows, and their first and last time if there are any."""

    rows: int
    first_time: str | None = None
    last_time: str | None = None

    @classmethod
    def from_mask(cls, times: TimeColumns, mask: Mask) -> Self:
        if not len(codes := times.time_codes[mask]):
            return cls(0)
        return cls(len(codes), times.format_time(codes.min()), times.format_time(codes.max()))

    def __str__(self) -> str:
        return f"{format_count(self.rows, 'row')}, {self.first_time} to {self.last_time}"


@frozen_dataclass
class SplitChanges(Evidence):
    """The changes in the period of one of the parent's splits. The test's has no end."""

    added: ChangedRows
    removed: ChangedRows
    # None for the test split, if the parent's test labels are not available.
    restated: ChangedRows | None = field(metadata=NULLABLE)


@frozen_dataclass
class ParentChanges(Evidence):
    """The changes since the parent, by the parent's split."""

    changes: dict[str, SplitChanges]

    def get_row_counts(self, change: str) -> dict[str, int]:
        """Return the nonzero row counts of `change`, such as "removed", by split."""
        rows_by_split = {name: getattr(changes, change) for name, changes in self.changes.items()}
        return {name: rows.rows for name, rows in rows_by_split.items() if rows and rows.rows}

    def build_sections(self) -> Iterator[ReportSection]:
        yield ReportSection("Changes since the parent, by its splits", self._list_changes())

    def __str__(self) -> str:
        return "; ".join(f"{name} {change}" for name, change in self._list_changes())

    def _list_changes(self) -> list[tuple[str, str]]:
        return [
            (name, f"{change}: {rows}")
            for name, changes in self.changes.items()
            for change, rows in vars(changes).items()
            if rows and rows.rows
        ]


@identity_dataclass
class ParentComparison:
    """The result of comparing a table with a parent."""

    # For each row of the table, its split code in the parent, or `NOT_IN_PARENT`.
    parent_split: Ints
    changes: ParentChanges
    # The changes that need `--accept-restated`.
    restatements: list[RestatedHistory]


def compare_with_parent(
    dataset: Dataset, labels: DeferredLabels, parent: ParentSplit, has_horizon: bool
) -> ParentComparison:
    """Compare `dataset`, which is sorted by key, with `parent`.

    Raise `UsageError` if it does not continue the parent's data.
    """
    manifest, times = parent.manifest, require_not_none(dataset.times)
    manifest_times, manifest_split = (
        require_not_none(manifest.times),
        require_not_none(manifest.split),
    )
    _require_same_resolution(times, manifest_times)
    join = _join_by_period(manifest, dataset)
    parent_split = np.full(dataset.row_count, NOT_IN_PARENT, np.uint8)
    parent_split[join.provided_indices] = manifest_split[join.frozen_indices]
    is_removed = ~indices_to_mask(join.frozen_indices, manifest.row_count)
    is_development = manifest_split != TEST
    if is_removed[is_development].all():
        raise UsageError(
            "The table has none of the parent's development keys, such as "
            f"{manifest.format_key(0)}.{join.format_mismatch_hint()} Pass the parent of this data "
            "to --extends, and a table with the whole history."
        )
    # Select only the label, since a copy of the keys would raise the peak memory.
    label_column = Dataset(dataset.row_count, dataset.location, label=dataset.label)
    shared = labels.read_labels(label_column.select_rows(mask_to_selection(parent_split < TEST)))
    restatements = [
        _find_restated_rows(join, require_not_none(shared.dataset.label), parent, has_horizon)
    ]
    del shared
    if parent.test_labels:
        test_rows = label_column.select_rows(mask_to_selection(parent_split == TEST))
        test = labels.read_held_out_labels(test_rows, parent.contract.label_kind)
        restatements.append(_find_restated_test_rows(join, require_not_none(test.label), parent))
    del join
    is_restated = indices_to_mask(
        np.concatenate([restated.rows for restated in restatements]), manifest.row_count
    )
    changes = {}
    for code, is_added in _iter_added_rows(dataset, parent_split, parent):
        in_split = manifest_split == code
        changes[SPLIT_NAMES[code]] = SplitChanges(
            ChangedRows.from_mask(times, is_added),
            ChangedRows.from_mask(manifest_times, is_removed & in_split),
            ChangedRows.from_mask(manifest_times, is_restated & in_split)
            if code != TEST or parent.test_labels
            else None,
        )
    removed = RestatedHistory(
        manifest, np.flatnonzero(is_removed & is_development), "development", {}
    )
    return ParentComparison(parent_split, ParentChanges(changes), [removed, *restatements])


def find_first_time_code(times: TimeColumns, parent: ParentSplit, split_code: int) -> int:
    """Return the first code on the axis of `times` that is not before a split of `parent`."""
    parent_times = require_not_none(parent.manifest.times)
    first_code = parent_times.time_codes[parent.manifest.split == split_code].min()
    return int(np.searchsorted(times.axis, parent_times.axis[first_code]))


def _join_by_period(manifest: Dataset, dataset: Dataset) -> KeyJoin:
    """Join each chunk of `dataset`, which is sorted by time, with that period of `manifest`.

    A join of the whole tables would need many times the memory of their keys.
    """
    manifest_times = require_not_none(manifest.times)
    frozen_rows = np.full(dataset.row_count, -1, np.int32)
    for chunk in make_chunk_slices(dataset.row_count, _CHUNK_ROWS):
        rows = dataset.select_rows(RangeSelection.from_range(chunk.start, chunk.stop))
        times = require_not_none(rows.times)
        first_time, last_time = times.axis[times.time_codes[[0, -1]]]
        start = int(np.searchsorted(manifest_times.axis, first_time))
        stop = int(np.searchsorted(manifest_times.axis, last_time, "right"))
        period = mask_to_selection(
            (manifest_times.time_codes >= start) & (manifest_times.time_codes < stop)
        )
        join = join_by_key(manifest.select_rows(period), DecodedTable(rows, []))
        frozen_rows[chunk][join.provided_indices] = period.to_indices()[join.frozen_indices]
    is_matched = frozen_rows >= 0
    provided_rows = np.arange(dataset.row_count, dtype=np.int32)[is_matched]
    return KeyJoin(manifest, dataset, provided_rows, frozen_rows[is_matched])


def _require_same_resolution(times: TimeColumns, parent_times: TimeColumns) -> None:
    if times.resolution != parent_times.resolution:
        raise UsageError(
            f"The table has times such as {times.format_time(0)}, but the parent has times such "
            f"as {parent_times.format_time(0)}. Use the parent's precision and time zone, and "
            "repeat any --date-format or --time-unit."
        )


def _find_restated_rows(
    join: KeyJoin, shared_labels: Labels, parent: ParentSplit, has_horizon: bool
) -> RestatedHistory:
    """Return the parent's development rows with another label, label time or group.

    `shared_labels` are the table's labels of those development keys that it has, in its order.
    """
    manifest, dataset = join.frozen_dataset, join.provided_dataset
    is_development = require_not_none(manifest.split) != TEST
    label_indices = np.cumsum(is_development, dtype=np.int32)
    label_indices -= 1
    is_restated = np.zeros(manifest.row_count, bool)
    shared_count, max_label_change, field_counts = 0, 0.0, Counter[str]()
    # In chunks, because the comparison needs many times the memory of the keys.
    for chunk in make_chunk_slices(len(join.frozen_indices), _CHUNK_ROWS):
        is_shared = is_development[join.frozen_indices[chunk]]
        rows, frozen_rows = (
            indices[chunk][is_shared] for indices in (join.provided_indices, join.frozen_indices)
        )
        if not len(rows):
            continue
        shared = KeyJoin(manifest, dataset, rows, frozen_rows)
        actual = shared_labels.select_rows(
            RangeSelection.from_range(shared_count, shared_count + len(rows))
        )
        expected = parent.development_labels.select_rows(IndexSelection(label_indices[frozen_rows]))
        has_other_label = _find_changed_labels(actual, expected)
        if actual.kind == expected.kind == "numeric":
            label_changes = np.abs(actual.values - expected.values)[has_other_label]
            max_label_change = float(np.fmax.reduce(label_changes, initial=max_label_change))
        has_other_group = np.zeros(len(rows), bool)
        for expected_group, actual_group in zip(manifest.groups, dataset.groups, strict=True):
            has_other_group |= ~shared.compare_column(expected_group, actual_group)
        for name, is_changed in (
            ("label", has_other_label),
            ("label time", np.isin(rows, shared.find_label_time_mismatches())),
            ("group", has_other_group),
        ):
            is_restated[frozen_rows[is_changed]] = True
            field_counts[name] += int(np.count_nonzero(is_changed))
        shared_count += len(rows)
    moved_count = field_counts["label time"]
    if has_horizon and parent.contract.horizon is None and 2 * moved_count > shared_count:
        raise UsageError(
            f"--horizon changes the label time of {moved_count:,} of the parent's "
            f"{format_count(shared_count, 'development row')}. Pass the --horizon that the parent "
            "was frozen with."
        )
    return RestatedHistory(
        manifest, np.flatnonzero(is_restated), "development", dict(+field_counts), max_label_change
    )


def _find_restated_test_rows(
    join: KeyJoin, shared_labels: Labels, parent: ParentSplit
) -> RestatedHistory:
    """Return the parent's test rows with another label, without the size of any change.

    `shared_labels` are the table's labels of those test keys that it has, in its order.
    """
    is_test = require_not_none(parent.manifest.split) == TEST
    frozen_rows = join.frozen_indices[is_test[join.frozen_indices]]
    label_indices = np.searchsorted(np.flatnonzero(is_test), frozen_rows)
    expected = require_not_none(parent.test_labels).select_rows(IndexSelection(label_indices))
    rows = np.sort(frozen_rows[_find_changed_labels(shared_labels, expected)])
    return RestatedHistory(parent.manifest, rows, "test", {"label": len(rows)})


def _find_changed_labels(actual: Labels, expected: Labels) -> Mask:
    # A single-precision copy of a label is the same label, and a text file hides its type.
    return find_label_mismatches(actual, expected, single_precision=True)


def _iter_added_rows(
    dataset: Dataset, parent_split: Ints, parent: ParentSplit
) -> Iterator[tuple[int, Mask]]:
    """Yield each split code of `parent`, with a mask of the rows that it would have gained.

    A row that the parent purged or dropped for its group is absent from it, but is not new.
    """
    times, parent_times = require_not_none(dataset.times), require_not_none(parent.manifest.times)
    for code in parent.manifest.get_split_codes():
        is_added = parent_split == NOT_IN_PARENT
        if code != TRAIN:
            is_added &= times.time_codes >= find_first_time_code(times, parent, code)
        if code != TEST:
            last_code = parent_times.label_time_codes[parent.manifest.split == code].max()
            stop = int(np.searchsorted(times.axis, parent_times.axis[last_code], "right"))
            is_added &= times.label_time_codes < stop
        if code != TRAIN and parent.contract.separates_groups:
            is_added &= ~find_rows_sharing_groups(dataset, parent_split < code)
        yield code, is_added
