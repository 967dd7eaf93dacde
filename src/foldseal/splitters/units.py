"""Sampling units (distinct times, groups or rows), and their assignment to folds."""

import heapq
import math
from functools import cached_property
from itertools import pairwise, repeat
from typing import Self

import numpy as np

from foldseal.columnar.arrays import (
    Ints,
    Mask,
    argsort_stable,
    combine_codes,
    downcast_codes,
    expand_ranges,
    factorize,
    find_run_starts,
    indices_to_mask,
)
from foldseal.dataset.dataset import Dataset, DictionaryColumn, require_not_none
from foldseal.dataset.selection import IndexSelection, RangeSelection, RowSelection
from foldseal.frozen_dataclass import identity_dataclass
from foldseal.results.formatting import format_count

# With fewer strata than this, one pass per stratum is faster than sorting.
_MIN_STRATA_TO_SORT = 5


class InfeasibleSplitError(Exception):
    """The error raised when a splitter cannot build its splits on a dataset."""


def require_unit_count(
    required_count: int, purpose: str, available_count: int, unit_name: str
) -> None:
    """Raise `InfeasibleSplitError` if `available_count` is less than `required_count`."""
    if available_count < required_count:
        raise InfeasibleSplitError(
            f"The data has only {format_count(available_count, unit_name)} for {required_count:,} "
            f"{purpose}."
        )


def compute_even_boundaries(item_count: int, partition_count: int) -> list[int]:
    """Return the boundaries of `partition_count` ranges that cover `item_count` items.

    The first `item_count % partition_count` ranges have one extra item.
    """
    base_size, remainder = divmod(item_count, partition_count)
    return [index * base_size + min(index, remainder) for index in range(partition_count + 1)]


class TimeIndex:
    """The distinct times of a dataset that is sorted by time, and the first row of each."""

    def __init__(self, dataset: Dataset) -> None:
        self.times = require_not_none(dataset.times)
        self.first_rows = np.append(
            np.flatnonzero(find_run_starts(self.times.time_codes)), dataset.row_count
        )
        self.time_codes = self.times.time_codes[self.first_rows[:-1]]

    def __len__(self) -> int:
        return len(self.time_codes)

    def get_rows(self, start: int, stop: int) -> RangeSelection:
        """Return the rows of the distinct times from index `start` up to `stop`."""
        return RangeSelection.from_range(self.first_rows[start], self.first_rows[stop])

    def split_blocks(self, block_count: int) -> list[tuple[int, int]]:
        """Return the (start, stop) time indices of `block_count` blocks of almost equal length."""
        require_unit_count(block_count, "blocks", len(self), "distinct time")
        return list(pairwise(compute_even_boundaries(len(self), block_count)))


@identity_dataclass
class ClassCounts:
    """Sparse row counts by unit and class. Unit u has the entries `offsets[u]:offsets[u + 1]`."""

    offsets: Ints
    classes: Ints
    row_counts: Ints

    def find_majority_classes(self) -> Ints:
        """Return the most frequent class of each unit, or the first such class on a tie."""
        max_counts = np.repeat(
            np.maximum.reduceat(self.row_counts, self.offsets[:-1]), np.diff(self.offsets)
        )
        max_indices = np.flatnonzero(self.row_counts == max_counts)
        return self.classes[max_indices[np.searchsorted(max_indices, self.offsets[:-1])]]


@identity_dataclass
class SamplingUnits:
    """The indivisible units of a dataset: clusters of rows, or single rows."""

    dataset: Dataset
    unit_count: int
    # The unit of each row, or None if each row is a unit.
    row_unit_codes: Ints | None

    @classmethod
    def from_groups(cls, dataset: Dataset) -> Self:
        """Use groups as units, or rows if `dataset` has no groups."""
        return cls._from_clusters(dataset, dataset.group_clusters)

    @classmethod
    def from_atomic_clusters(cls, dataset: Dataset) -> Self:
        """Use the clusters that a fold must not divide as units: groups and duplicate rows."""
        return cls._from_clusters(dataset, dataset.atomic_clusters)

    @classmethod
    def _from_clusters(cls, dataset: Dataset, clusters: DictionaryColumn | None) -> Self:
        if clusters is None:
            return cls(dataset, dataset.row_count, None)
        row_unit_codes, unit_count = factorize(clusters.codes)
        return cls(dataset, unit_count, row_unit_codes)

    @property
    def unit_name(self) -> str:
        if self.row_unit_codes is None:
            return "row"
        return "group" if self.dataset.group_clusters else "distinct row"

    @cached_property
    def row_counts(self) -> Ints:
        return (
            np.ones(self.unit_count, np.intp)
            if self.row_unit_codes is None
            else np.bincount(self.row_unit_codes)
        )

    def select_rows(self, unit_mask: Mask) -> IndexSelection:
        """Return the rows of the units in `unit_mask`, in dataset order."""
        return IndexSelection(
            np.flatnonzero(
                unit_mask if self.row_unit_codes is None else unit_mask.take(self.row_unit_codes)
            )
        )

    def take_rows(self, unit_indices: Ints) -> IndexSelection:
        """Return the rows of each unit in `unit_indices`, in that order and including repeats."""
        if self.row_unit_codes is None:
            return IndexSelection(unit_indices)
        stops = self._unit_stops[unit_indices]
        return IndexSelection(
            self._rows_by_unit.take(expand_ranges(stops - self.row_counts[unit_indices], stops))
        )

    @cached_property
    def class_codes(self) -> tuple[Ints, int]:
        """The dense class code of each row, and the number of classes."""
        label = self.dataset.label
        if label is None or label.kind == "numeric":
            raise InfeasibleSplitError(
                "stratify requires a binary or multiclass label, but the label kind is "
                f"{'none' if label is None else label.kind}."
            )
        return factorize(label.values)

    @cached_property
    def class_counts(self) -> ClassCounts:
        """The row count of each class in each unit."""
        classes, class_count = self.class_codes
        unit_class_codes = np.sort(
            combine_codes(
                [(require_not_none(self.row_unit_codes), self.unit_count), (classes, class_count)]
            )[0]
        )
        starts = np.flatnonzero(find_run_starts(unit_class_codes))
        entry_units, entry_classes = np.divmod(
            unit_class_codes[starts].astype(np.intp), class_count
        )
        offsets = np.searchsorted(entry_units, np.arange(self.unit_count + 1))
        return ClassCounts(offsets, entry_classes, np.diff(starts, append=len(unit_class_codes)))

    def to_single_class_counts(self) -> ClassCounts:
        """Return class counts that treat all rows as one class."""
        return ClassCounts(
            np.arange(self.unit_count + 1), np.zeros(self.unit_count, np.uint8), self.row_counts
        )

    def get_strata(self, stratify: bool) -> Ints | None:
        """Return the majority class of each unit, or None if `stratify` is false."""
        if not stratify:
            return None
        return (
            self.class_codes[0]
            if self.row_unit_codes is None
            else self.class_counts.find_majority_classes()
        )

    @cached_property
    def _rows_by_unit(self) -> Ints:
        return argsort_stable(require_not_none(self.row_unit_codes))

    @cached_property
    def _unit_stops(self) -> Ints:
        return np.cumsum(self.row_counts)


def find_rows_with_duplicates(dataset: Dataset, rows: RowSelection) -> Mask:
    """Return the mask of `rows` and their duplicates."""
    duplicates = require_not_none(dataset.duplicates)
    return indices_to_mask(rows.take(duplicates.codes), len(duplicates.categories)).take(
        duplicates.codes
    )


def group_indices_by_stratum(strata: Ints, stratum_count: int = 0) -> list[Ints]:
    """Return the indices of the elements of each stratum."""
    return np.split(
        argsort_stable(strata), np.cumsum(np.bincount(strata, minlength=stratum_count))[:-1]
    )


def shuffle_indices(rng: np.random.RandomState, unit_count: int, strata: Ints | None) -> Ints:
    """Return a random permutation of `range(unit_count)`, grouped by stratum."""
    order = rng.permutation(unit_count)
    if strata is None:
        return order
    strata = strata.take(order)
    if (max_stratum := int(strata.max())) < _MIN_STRATA_TO_SORT:
        return order.take(
            np.concatenate(
                [np.flatnonzero(strata == stratum) for stratum in range(max_stratum + 1)]
            )
        )
    return order.take(argsort_stable(strata))


def sample_without_replacement(
    rng: np.random.RandomState, unit_count: int, sample_size: int, strata: Ints | None
) -> Ints:
    """Sample `sample_size` unit indices, proportionally to each stratum to within one unit."""
    order = shuffle_indices(rng, unit_count, strata)
    if strata is None:
        return order[:sample_size]
    # Systematic sampling from a random offset gives every unit the same probability.
    return order[
        (np.arange(sample_size) * unit_count + rng.randint(unit_count, dtype=np.int64))
        // sample_size
    ]


def sample_unit_mask(
    rng: np.random.RandomState, unit_count: int, sample_size: int, strata: Ints | None
) -> Mask:
    """Return the units of `sample_without_replacement` as a mask."""
    sample = sample_without_replacement(rng, unit_count, sample_size, strata)
    return indices_to_mask(sample, unit_count)


def assign_folds(
    rng: np.random.RandomState, units: SamplingUnits, fold_count: int, stratify: bool
) -> Ints:
    """Return a random fold for each unit. Without `stratify`, unit counts per fold are balanced."""
    unit_folds = _allocate_fold_codes(units, fold_count, stratify)
    fold_codes = downcast_codes(np.arange(fold_count), fold_count)
    if not stratify:
        fold_sizes = np.diff(compute_even_boundaries(units.unit_count, fold_count))
        unit_folds[shuffle_indices(rng, units.unit_count, None)] = np.repeat(fold_codes, fold_sizes)
    elif units.row_unit_codes is None:
        order = shuffle_indices(rng, units.unit_count, units.class_codes[0])
        unit_folds[order] = np.tile(fold_codes, units.unit_count // fold_count + 1)[
            : units.unit_count
        ]
    else:
        order = _order_units_by_size(rng, units, approximate_sizes=True)
        unit_folds[order] = _balance_class_counts(units.class_counts, order, fold_count)
    return unit_folds


def assign_balanced_folds(
    rng: np.random.RandomState,
    units: SamplingUnits,
    fold_count: int,
    stratify: bool,
    approximate_sizes: bool,
) -> Ints:
    """Return a fold for each of `units`, balancing the row counts of the folds.

    Units are assigned greedily, in descending order of size, to the least loaded fold.
    """
    unit_folds = _allocate_fold_codes(units, fold_count, stratify)
    order = _order_units_by_size(rng, units, approximate_sizes)
    # There can be millions of single-row units, so they are assigned in bulk.
    multi_row_units, singleton_units = np.split(order, [np.count_nonzero(units.row_counts > 1)])
    counts = units.class_counts if stratify else units.to_single_class_counts()
    if stratify:
        unit_folds[multi_row_units] = _balance_class_counts(counts, multi_row_units, fold_count)
    else:
        unit_folds[multi_row_units] = _balance_row_counts(
            units.row_counts[multi_row_units], fold_count
        )
    _assign_singleton_units(unit_folds, singleton_units, counts, fold_count)
    return unit_folds


def _allocate_fold_codes(units: SamplingUnits, fold_count: int, stratify: bool) -> Ints:
    """Validate that `fold_count` is feasible, and return a zeroed fold code per unit."""
    require_unit_count(fold_count, "folds", units.unit_count, units.unit_name)
    if stratify:
        require_unit_count(
            fold_count, "folds", int(np.bincount(units.class_codes[0]).min()), "smallest-class row"
        )
    return downcast_codes(np.zeros(units.unit_count, np.uint8), fold_count)


def _order_units_by_size(
    rng: np.random.RandomState, units: SamplingUnits, approximate_sizes: bool
) -> Ints:
    """Return the unit indices by descending row count, with ties in random order.

    With `approximate_sizes`, row counts between the same two powers of two are ties.
    """
    ranks = np.frexp(units.row_counts)[1] if approximate_sizes else units.row_counts
    return shuffle_indices(
        rng, units.unit_count, downcast_codes(ranks.max() - ranks, int(ranks.max()))
    )


def _balance_row_counts(unit_sizes: Ints, fold_count: int) -> list[int]:
    """Return a fold for each of `unit_sizes`, greedily choosing the fold with fewest rows."""
    heap, assigned_folds = [(0, fold) for fold in range(fold_count)], []
    for unit_size in unit_sizes.tolist():
        load, fold = heap[0]
        heapq.heapreplace(heap, (load + unit_size, fold))
        assigned_folds.append(fold)
    return assigned_folds


def _balance_class_counts(counts: ClassCounts, order: Ints, fold_count: int) -> list[int]:
    """Assign each unit in `order` greedily, minimizing the sum of squared class proportions.

    Integer arithmetic makes the result platform-independent. A tie goes to the smaller fold, and
    then to the first.
    """
    class_totals = np.bincount(counts.classes, counts.row_counts).astype(np.int64)
    weights = [(1 << 80) // total**2 for total in class_totals.tolist()]
    loads, fold_sizes = [[0] * fold_count for _ in weights], [0] * fold_count
    offsets, classes, row_counts = (
        counts.offsets.tolist(),
        counts.classes.tolist(),
        counts.row_counts.tolist(),
    )
    assigned_folds = []
    for unit in order.tolist():
        entries = slice(offsets[unit], offsets[unit + 1])
        unit_classes, unit_counts = classes[entries], row_counts[entries]
        class_loads = zip(*[loads[label] for label in unit_classes], strict=True)
        costs = map(math.sumprod, class_loads, repeat(unit_counts))
        _, _, fold = min(zip(costs, fold_sizes, range(fold_count), strict=True))
        for label, row_count in zip(unit_classes, unit_counts, strict=True):
            loads[label][fold] += row_count * weights[label]
        fold_sizes[fold] += sum(unit_counts)
        assigned_folds.append(fold)
    return assigned_folds


def _assign_singleton_units(
    unit_folds: Ints, singleton_units: Ints, counts: ClassCounts, fold_count: int
) -> None:
    """Assign `singleton_units` to the folds with the fewest rows of their class.

    This balances the per-class row counts. `unit_folds` is modified in place.
    """
    entry_folds = np.repeat(unit_folds, np.diff(counts.offsets))
    assigned_counts = counts.row_counts.copy()
    assigned_counts[counts.offsets[singleton_units]] = 0
    fold_sizes = np.bincount(entry_folds, assigned_counts, fold_count).astype(np.int64)
    class_count = int(counts.classes.max()) + 1
    for entries, unassigned in zip(
        group_indices_by_stratum(counts.classes, class_count),
        group_indices_by_stratum(counts.classes[counts.offsets[singleton_units]], class_count),
        strict=True,
    ):
        loads = np.bincount(entry_folds[entries], assigned_counts[entries], fold_count).astype(
            np.int64
        )
        order = np.lexsort((fold_sizes, loads))
        cumulative_loads = np.cumsum(loads[order])
        # The folds that the unassigned rows can fill to an equal load.
        target_folds = order[
            loads[order] * np.arange(1, fold_count + 1) - cumulative_loads <= len(unassigned)
        ]
        target_folds = target_folds[np.argsort(fold_sizes[target_folds], kind="stable")]
        quotas = (
            np.diff(
                compute_even_boundaries(
                    len(unassigned) + int(cumulative_loads[len(target_folds) - 1]),
                    len(target_folds),
                )
            )
            - loads[target_folds]
        )
        unit_folds[singleton_units[unassigned]] = np.repeat(target_folds, quotas)
        fold_sizes[target_folds] += quotas
