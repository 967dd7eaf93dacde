"""Splitters for data with times, which purge fit rows whose labels overlap the scored period."""

import math
from collections.abc import Iterator
from itertools import combinations
from typing import Literal, Self

import numpy as np
from pydantic import model_validator

from foldseal.dataset.dataset import Dataset, Split, format_fold_id, require_not_none
from foldseal.dataset.purge import find_purge_violations
from foldseal.dataset.schema import Guarantee
from foldseal.dataset.selection import RangeSelection
from foldseal.splitters.base import (
    FoldCount,
    NonNegativeCount,
    PositiveCount,
    RepeatCount,
    Seed,
    SplitterMismatch,
    TimeSeriesSplitter,
)
from foldseal.splitters.units import InfeasibleSplitError, SamplingUnits, TimeIndex, assign_folds


class ExpandingDateBlocks(TimeSeriesSplitter):
    """Expanding-window splitter that scores each block of times after the first."""

    construction: Literal["expanding-date-blocks"]
    blocks: FoldCount = 6
    gap: NonNegativeCount = 0
    tunable_parameters = ("blocks", "gap")
    fold_count_parameter = "blocks"

    def count_splits(self, dataset: Dataset) -> int:
        return self.blocks - 1

    def iter_splits(self, dataset: Dataset) -> Iterator[Split]:
        return iter_expanding_splits(dataset, self.blocks, self.gap)


class RollingDateWindows(TimeSeriesSplitter):
    """Rolling-window splitter with a fixed window length. `step` defaults to `score_dates`."""

    construction: Literal["rolling-date-windows"]
    fit_dates: PositiveCount
    score_dates: PositiveCount
    step: PositiveCount | None = None
    gap: NonNegativeCount = 0
    tunable_parameters = ("fit_dates", "score_dates", "gap")

    @model_validator(mode="after")
    def _validate_step(self) -> Self:
        if self.step and self.step < self.score_dates:
            raise ValueError(
                f"step must be at least score_dates ({self.score_dates}), not {self.step}, or a "
                "row is scored twice"
            )
        return self

    def count_splits(self, dataset: Dataset) -> int:
        extra_time_count = len(TimeIndex(dataset)) - self.fit_dates - self.gap - self.score_dates
        return max(extra_time_count // (self.step or self.score_dates) + 1, 0)

    def iter_splits(self, dataset: Dataset) -> Iterator[Split]:
        time_index, score_offset = TimeIndex(dataset), self.fit_dates + self.gap
        window_length, step = score_offset + self.score_dates, self.step or self.score_dates
        if len(time_index) < window_length:
            raise InfeasibleSplitError(
                f"The window (fit_dates + gap + score_dates) spans {window_length:,} distinct "
                f"times, but train has {len(time_index):,}."
            )
        for number, start in enumerate(range(0, len(time_index) - window_length + 1, step), 1):
            score_range = (start + score_offset, start + window_length)
            yield make_purged_split(
                format_fold_id(number), time_index, start, score_range, self.gap
            )


def iter_expanding_splits(dataset: Dataset, block_count: int, gap: int = 0) -> Iterator[Split]:
    """Yield one split per block after the first, with all earlier unpurged rows as its fit side."""
    time_index = TimeIndex(dataset)
    for number, (first, stop) in enumerate(time_index.split_blocks(block_count)[1:], 1):
        yield make_purged_split(format_fold_id(number), time_index, 0, (first, stop), gap)


def make_purged_split(
    split_id: str, time_index: TimeIndex, fit_start: int, score_range: tuple[int, int], gap: int
) -> Split:
    """Return the split that scores `score_range` and fits on the earlier times from `fit_start`.

    A fit row is purged unless its label time precedes the time that is `gap` distinct times before
    the first scored time.
    """
    window = time_index.get_rows(fit_start, score_range[0])
    leaking = find_purge_violations(
        window.take(time_index.times.label_time_codes),
        time_index.time_codes[max(score_range[0] - gap, 0)],
    )
    offset = int(window.starts[0])
    return Split(
        split_id,
        RangeSelection.from_mask(~leaking, offset),
        time_index.get_rows(*score_range),
        purged=RangeSelection.from_mask(leaking, offset),
    )


class PurgedSplitter(TimeSeriesSplitter):
    """Base class of splitters that fit on rows both before and after the scored blocks."""

    embargo: NonNegativeCount = 0

    @property
    def guarantee(self) -> Guarantee:
        return "interval-disjoint"


class PurgedKFold(PurgedSplitter):
    """K-fold splitter over blocks of times, which purges rows that overlap the scored block."""

    construction: Literal["purged-k-fold"]
    folds: FoldCount = 5
    tunable_parameters = ("folds", "embargo")

    def count_splits(self, dataset: Dataset) -> int:
        return self.folds

    def iter_splits(self, dataset: Dataset) -> Iterator[Split]:
        return _iter_purged_splits(dataset, self.folds, 1, self.embargo)


class CombinatorialPurged(PurgedSplitter):
    """Splitter that scores each combination of `score_blocks` blocks, purging around each block."""

    construction: Literal["combinatorial-purged"]
    blocks: FoldCount = 6
    score_blocks: RepeatCount = 2
    tunable_parameters = ("score_blocks", "blocks", "embargo")

    @model_validator(mode="after")
    def _validate_score_blocks(self) -> Self:
        if self.score_blocks >= self.blocks:
            raise ValueError(
                f"score_blocks must be less than blocks ({self.blocks}), not {self.score_blocks}"
            )
        return self

    def count_splits(self, dataset: Dataset) -> int:
        # Cap k at 30: the result still exceeds every limit, and is faster to compute.
        return math.comb(self.blocks, min(self.score_blocks, self.blocks - self.score_blocks, 30))

    def iter_splits(self, dataset: Dataset) -> Iterator[Split]:
        return _iter_purged_splits(dataset, self.blocks, self.score_blocks, self.embargo)


class GroupedForward(TimeSeriesSplitter):
    """Expanding-window splitter in which no group is on both sides of a split."""

    construction: Literal["grouped-forward"]
    blocks: FoldCount = 6
    folds: FoldCount = 5
    seed: Seed = 0
    tunable_parameters = ("folds", "blocks")

    def separates_groups(self, dataset: Dataset) -> bool:
        return True

    def find_mismatch(self, dataset: Dataset) -> SplitterMismatch | None:
        if dataset.times and dataset.group_clusters is None:
            return SplitterMismatch(
                "The splitter requires groups, but the data has none.",
                "Use expanding-date-blocks, or freeze with --group.",
            )
        return super().find_mismatch(dataset)

    def count_splits(self, dataset: Dataset) -> int:
        return (self.blocks - 1) * self.folds

    def iter_splits(self, dataset: Dataset) -> Iterator[Split]:
        """Yield one split for each block after the first and each fold of groups."""
        time_index, units = TimeIndex(dataset), SamplingUnits.from_groups(dataset)
        unit_folds = assign_folds(np.random.RandomState(self.seed), units, self.folds, False)
        row_folds = unit_folds[require_not_none(units.row_unit_codes)]
        for block, (first, stop) in enumerate(time_index.split_blocks(self.blocks)[1:]):
            start, end = int(time_index.first_rows[first]), int(time_index.first_rows[stop])
            for fold in range(self.folds):
                is_scored = row_folds[start:end] == fold
                # The scored groups may start after the block does, in which case fewer rows are
                # purged.
                first_score_time = time_index.times.time_codes[start + is_scored.argmax()]
                past_rows = slice(
                    0, int(np.searchsorted(time_index.times.time_codes, first_score_time))
                )
                is_other_fold = row_folds[past_rows] != fold
                leaking = find_purge_violations(
                    time_index.times.label_time_codes[past_rows], first_score_time
                )
                yield Split(
                    format_fold_id(block * self.folds + fold + 1),
                    RangeSelection.from_mask(is_other_fold & ~leaking),
                    RangeSelection.from_mask(is_scored, start),
                    purged=RangeSelection.from_mask(is_other_fold & leaking),
                )


def _iter_purged_splits(
    dataset: Dataset, block_count: int, score_block_count: int, embargo: int
) -> Iterator[Split]:
    """Yield one split per combination of `score_block_count` blocks (1 for purged k-fold)."""
    time_index = TimeIndex(dataset)
    block_combinations = combinations(time_index.split_blocks(block_count), score_block_count)
    for number, score_ranges in enumerate(block_combinations, 1):
        is_scored, is_excluded = (
            np.zeros(dataset.row_count, bool),
            np.zeros(dataset.row_count, bool),
        )
        for first, stop in score_ranges:
            start, end = time_index.first_rows[first], time_index.first_rows[stop]
            is_scored[start:end] = True
            is_excluded[:start] |= find_purge_violations(
                time_index.times.label_time_codes[:start], time_index.time_codes[first]
            )
            last_label_time = time_index.times.label_time_codes[start:end].max()
            embargo_stop = (
                int(np.count_nonzero(find_purge_violations(last_label_time, time_index.time_codes)))
                + embargo
            )
            is_excluded[start : time_index.first_rows[min(embargo_stop, len(time_index))]] = True
        yield Split(
            format_fold_id(number),
            RangeSelection.from_mask(~is_excluded),
            RangeSelection.from_mask(is_scored),
            round=0 if score_block_count == 1 else None,
            purged=RangeSelection.from_mask(is_excluded & ~is_scored),
        )
