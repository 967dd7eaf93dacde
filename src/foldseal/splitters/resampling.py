"""Resampling splitters: the bootstrap and label permutation.

In a bootstrap split, the fit side is the sample and the score side is the out-of-bag rows.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations, islice, product
from typing import Literal, Self

import numpy as np
from pydantic import model_validator

from foldseal.columnar.arrays import Ints, argsort_stable, combine_codes, factorize, find_run_starts
from foldseal.dataset.dataset import Dataset, Split, format_fold_id
from foldseal.dataset.selection import ComplementSelection, IndexSelection, RangeSelection
from foldseal.frozen_dataclass import identity_dataclass
from foldseal.splitters.base import (
    Fraction,
    PositiveCount,
    ResamplingEstimator,
    ResamplingSplitter,
    SplitterMismatch,
)
from foldseal.splitters.units import (
    InfeasibleSplitError,
    SamplingUnits,
    TimeIndex,
    find_rows_with_duplicates,
    group_indices_by_stratum,
    require_unit_count,
    shuffle_indices,
)


class Bootstrap(ResamplingSplitter):
    """Splitter that samples rows, groups or blocks of times with replacement.

    `size` is the number or the fraction of rows, groups or distinct times in each sample. The
    default is all of them.
    """

    construction: Literal["bootstrap"]
    unit: Literal["row", "group", "moving-block", "circular-block", "stationary"] = "row"
    block_length: PositiveCount | None = None
    stratify: bool = False
    size: PositiveCount | Fraction | None = None
    tunable_parameters = ("stratify", "block_length", "size")

    @model_validator(mode="after")
    def _validate_unit_parameters(self) -> Self:
        if (self.block_length is None) != (self.unit in ("row", "group")):
            raise ValueError(
                f"block_length is {'invalid' if self.block_length else 'required'} with unit "
                f"'{self.unit}'"
            )
        if self.stratify and self.block_length:
            raise ValueError(f"stratify requires unit 'row' or 'group', not '{self.unit}'")
        return self

    def separates_groups(self, dataset: Dataset) -> bool:
        return self.unit == "group"

    def find_mismatch(self, dataset: Dataset) -> SplitterMismatch | None:
        suggested_unit = "group" if dataset.group_clusters else "row"
        if dataset.times:
            suggested_unit = "moving-block"
        if self.block_length and not dataset.times:
            cause = f"The unit '{self.unit}' requires times, but the data has none."
        elif self.unit == "group" and not dataset.group_clusters:
            cause = "The unit 'group' requires groups, but the data has no groups."
        elif self.unit == "row" and suggested_unit != "row":
            ignored = "time order" if dataset.times else "groups"
            cause = f"The unit 'row' ignores the {ignored} of the data."
        else:
            return None
        return SplitterMismatch(cause, f'Use a bootstrap with "unit": "{suggested_unit}".')

    def get_estimator(self, dataset: Dataset) -> ResamplingEstimator:
        unit_count = (
            len(TimeIndex(dataset))
            if self.block_length
            else SamplingUnits.from_groups(dataset).unit_count
        )
        return ResamplingEstimator(
            "bootstrap", math.sqrt(self._compute_sample_size(unit_count) / unit_count)
        )

    def to_nested_component(self) -> Bootstrap:
        return _OutOfBagBootstrap.model_construct(**dict(self))

    def iter_splits(self, dataset: Dataset) -> Iterator[Split]:
        if self.block_length:
            return self._iter_block_splits(dataset, self.block_length)
        return self._iter_unit_splits(dataset)

    def _iter_unit_splits(self, dataset: Dataset) -> Iterator[Split]:
        """Yield bootstrap samples of rows, or of whole groups if `dataset` has groups."""
        units, rng = SamplingUnits.from_groups(dataset), np.random.RandomState(self.seed)
        require_unit_count(2, "sides", units.unit_count, units.unit_name)
        samples = iter_bootstrap_samples(
            rng,
            units,
            self._require_sample_size(units.unit_count, units.unit_name),
            self.stratify,
        )
        for number, sample in enumerate(islice(samples, self.replicates), 1):
            group_sizes = None if units.row_unit_codes is None else units.row_counts[sample]
            yield _make_bootstrap_split(number, units.take_rows(sample), dataset, group_sizes)

    def _iter_block_splits(self, dataset: Dataset, block_length: int) -> Iterator[Split]:
        """Yield bootstrap samples that consist of blocks of consecutive distinct times."""
        time_index, rng = TimeIndex(dataset), np.random.RandomState(self.seed)
        unit_count = len(time_index)
        if block_length >= unit_count:
            raise InfeasibleSplitError(
                f"block_length={block_length} must be less than the {unit_count:,} distinct times "
                "of train."
            )
        sample_size = self._require_sample_size(unit_count, "distinct time")
        if block_length > sample_size:
            raise InfeasibleSplitError(
                f"block_length={block_length} exceeds the sample size of {sample_size:,} distinct "
                "times."
            )
        lengths = np.diff(np.arange(0, sample_size, block_length), append=sample_size)
        start_count = unit_count - block_length + 1 if self.unit == "moving-block" else unit_count
        for number in range(1, self.replicates + 1):
            if self.unit == "stationary":
                # Each time starts a new block with probability 1 / `block_length`.
                block_starts = (
                    np.flatnonzero(rng.random_sample(sample_size - 1) * block_length < 1) + 1
                )
                lengths = np.diff(np.concatenate([[0], block_starts, [sample_size]]))
            starts = _draw_integers(rng, start_count, len(lengths))
            yield _make_bootstrap_split(
                number, _get_circular_block_rows(time_index, starts, starts + lengths), dataset
            )

    def _require_sample_size(self, unit_count: int, unit_name: str) -> int:
        """Return the sample size. Raise `InfeasibleSplitError` if it exceeds `unit_count`."""
        require_unit_count(
            sample_size := self._compute_sample_size(unit_count),
            "per sample",
            unit_count,
            unit_name,
        )
        return sample_size

    def _compute_sample_size(self, unit_count: int) -> int:
        """Resolve `size` to a number of units out of `unit_count`."""
        return self.size if isinstance(self.size, int) else math.ceil((self.size or 1) * unit_count)


class _OutOfBagBootstrap(Bootstrap):
    """A bootstrap used as folds, whose score side excludes duplicates of sampled rows."""

    def iter_splits(self, dataset: Dataset) -> Iterator[Split]:
        for split in super().iter_splits(dataset):
            if dataset.duplicates:
                out_of_bag_rows = np.flatnonzero(~find_rows_with_duplicates(dataset, split.fit))
                yield replace(split, score=IndexSelection(out_of_bag_rows))
            else:
                yield split


def iter_bootstrap_samples(
    rng: np.random.RandomState, units: SamplingUnits, sample_size: int, stratify: bool
) -> Iterator[Ints]:
    """Yield an infinite sequence of samples of `sample_size` units, drawn with replacement.

    With `stratify`, each stratum keeps its proportion.
    """
    if (strata := units.get_strata(stratify)) is None:
        while True:
            yield _draw_integers(rng, units.unit_count, sample_size)
    stratum_units = [
        unit_indices for unit_indices in group_indices_by_stratum(strata) if len(unit_indices)
    ]
    stratum_sample_sizes = np.diff(
        np.cumsum([0, *map(len, stratum_units)]) * sample_size // units.unit_count
    ).tolist()
    if not all(stratum_sample_sizes):
        raise InfeasibleSplitError(
            f"A sample size of {sample_size:,} includes no {units.unit_name} of the smallest class."
        )
    while True:
        pairs = zip(stratum_units, stratum_sample_sizes, strict=True)
        yield np.concatenate(
            [
                unit_indices[_draw_integers(rng, len(unit_indices), draw_count)]
                for unit_indices, draw_count in pairs
            ]
        )


class Permutation(ResamplingSplitter):
    """Splitter that permutes the labels.

    The permutation test is exact if `replicates` is at least the number of distinct permutations.
    """

    construction: Literal["permutation"]
    has_score_rows = False

    def find_mismatch(self, dataset: Dataset) -> SplitterMismatch | None:
        remediation = "Use a moving-block bootstrap."
        return (
            SplitterMismatch("The splitter ignores the time order of the data.", remediation)
            if dataset.times
            else None
        )

    def get_estimator(self, dataset: Dataset) -> ResamplingEstimator:
        is_exact = _LabelPermuter.from_dataset(dataset).count_permutations(self.replicates)
        return ResamplingEstimator("exact permutation" if is_exact else "permutation")

    def iter_splits(self, dataset: Dataset) -> Iterator[Split]:
        permuter = _LabelPermuter.from_dataset(dataset)
        if permuter.count_permutations(self.replicates):
            permutations = permuter.enumerate_permutations()
        else:
            permutations = permuter.sample_permutations(
                np.random.RandomState(self.seed), self.replicates
            )
        for number, source_indices in enumerate(permutations, 1):
            if permuter.row_item_codes is not None:
                source_indices = permuter.item_first_rows[source_indices][permuter.row_item_codes]
            yield Split(
                format_fold_id(number, "permutation"), IndexSelection(source_indices), None, None
            )


@identity_dataclass
class _LabelPermuter:
    """Generator of label permutations among the items of each block.

    If every group has a constant label, the items are groups, in one block. Otherwise the items are
    rows, and each group is a block.
    """

    row_item_codes: Ints | None
    item_first_rows: Ints
    labels: Ints
    block_codes: Ints | None

    @classmethod
    def from_dataset(cls, dataset: Dataset) -> Self:
        """Choose the items and the blocks from the groups and labels of `dataset`."""
        if dataset.label is None:
            raise InfeasibleSplitError(
                "A permutation requires a label. Freeze the table with --label."
            )
        labels, groups = (
            factorize(dataset.label.values)[0],
            SamplingUnits.from_groups(dataset).row_unit_codes,
        )
        if groups is not None:
            order = argsort_stable(groups)
            first_rows = order[find_run_starts(groups[order])]
            if np.array_equal(labels[first_rows][groups], labels):
                return cls(groups, first_rows, labels[first_rows], None)
        return cls(None, np.arange(dataset.row_count), labels, groups)

    def count_permutations(self, max_count: int) -> int | None:
        """Return the number of distinct label vectors, or None if it exceeds `max_count`."""
        block_codes = (
            np.zeros(len(self.labels), np.uint8) if self.block_codes is None else self.block_codes
        )
        block_label_codes, _ = combine_codes(
            [(block_codes, len(block_codes)), (self.labels, len(block_codes))]
        )
        order = argsort_stable(block_label_codes)
        starts = np.flatnonzero(find_run_starts(block_label_codes[order]))
        permutation_count, item_count = 1, 0
        is_block_start = find_run_starts(block_codes[order[starts]])
        for starts_block, label_count in zip(
            is_block_start, np.diff(starts, append=len(order)).tolist(), strict=True
        ):
            item_count = label_count if starts_block else item_count + label_count
            # Cap k at 30, because comb(60, 30) already exceeds every limit.
            permutation_count *= math.comb(
                item_count, min(label_count, item_count - label_count, 30)
            )
            if permutation_count > max_count:
                return None
        return permutation_count

    def enumerate_permutations(self) -> Iterator[Ints]:
        """Yield the source index of each item's label, for every distinct permutation."""
        items = np.arange(len(self.labels))
        blocks = [items] if self.block_codes is None else group_indices_by_stratum(self.block_codes)
        blocks = [block for block in blocks if (self.labels[block] != self.labels[block[0]]).any()]
        block_sources = [block[_argsort_by_frequency(self.labels[block])] for block in blocks]
        for arrangement in product(
            *(_enumerate_label_indices(self.labels[block]) for block in blocks)
        ):
            source_indices = items.copy()
            for block, sources, target_indices in zip(
                blocks, block_sources, arrangement, strict=True
            ):
                source_indices[
                    np.concatenate([block[target_indices], np.delete(block, target_indices)])
                ] = sources
            yield source_indices

    def sample_permutations(
        self, rng: np.random.RandomState, replicate_count: int
    ) -> Iterator[Ints]:
        """Yield the source index of each item's label, for random permutations within blocks."""
        block_order = None if self.block_codes is None else argsort_stable(self.block_codes)
        for _ in range(replicate_count):
            source_indices = shuffle_indices(rng, len(self.labels), self.block_codes)
            if block_order is not None:
                source_indices[block_order] = source_indices.copy()
            yield source_indices


def _get_circular_block_rows(time_index: TimeIndex, starts: Ints, stops: Ints) -> RangeSelection:
    """Return the rows of the time ranges `starts` to `stops`, wrapping around at the end."""
    bounds = np.zeros((len(starts), 2, 2), np.intp)
    bounds[:, 0, 0], bounds[:, 0, 1] = starts, np.minimum(stops, len(time_index))
    bounds[:, 1, 1] = stops - len(time_index)
    ranges = bounds.reshape(-1, 2)
    ranges = time_index.first_rows[ranges[ranges[:, 1] > 0]]
    return RangeSelection(ranges[:, 0], ranges[:, 1])


def _draw_integers(rng: np.random.RandomState, upper_bound: int, sample_size: int) -> Ints:
    # The default integer type, and therefore the random stream, differs between platforms.
    return rng.randint(upper_bound, size=sample_size, dtype=np.int64)


def _make_bootstrap_split(
    number: int,
    sample: IndexSelection | RangeSelection,
    dataset: Dataset,
    group_sizes: Ints | None = None,
) -> Split:
    """Return the split that fits on `sample` and scores the out-of-bag rows."""
    return Split(
        format_fold_id(number, "draw"),
        sample,
        ComplementSelection(sample, dataset.row_count),
        None,
        drawn_group_sizes=group_sizes,
    )


def _argsort_by_frequency(labels: Ints) -> Ints:
    """Return the indices that sort `labels` by frequency, and then by value."""
    return np.lexsort((labels, np.bincount(labels)[labels]))


def _enumerate_label_indices(labels: Ints) -> list[list[int]]:
    """Return the indices of the non-modal labels for each distinct permutation of `labels`.

    The remaining indices are assigned to the most frequent label.
    """
    label_counts = sorted(
        label_count for label_count in np.bincount(labels).tolist() if label_count
    )
    arrangements: list[list[int]] = [[]]
    for label_count in label_counts[:-1]:
        arrangements = [
            [*assigned, *selected]
            for assigned in arrangements
            for selected in combinations(
                sorted(set(range(len(labels))).difference(assigned)), label_count
            )
        ]
    return arrangements
