"""Resampling units: subsets of the scored rows that are nearly independent of each other."""

from collections.abc import Sequence
from dataclasses import replace
from statistics import median_low
from typing import Self

import numpy as np

from foldseal.columnar.arrays import (
    Floats,
    Ints,
    Mask,
    downcast_codes,
    factorize,
    indices_to_mask,
    subsample_values,
)
from foldseal.dataset.dataset import TimeColumns
from foldseal.dataset.purge import compute_span_ticks
from foldseal.frozen_dataclass import identity_dataclass
from foldseal.results.scores import MIN_RESAMPLING_UNITS, UnitType

_MAX_BLOCKS = 12
# With four or five blocks, the t-test has little power. Six still hold two spans each.
_MIN_T_TEST_BLOCKS = 6
# Labels overlap at block boundaries, so a block must be much longer than a label span.
_SPANS_PER_BLOCK = 3
_SPAN_SAMPLE_SIZE = 200_000


@identity_dataclass
class ResamplingUnits:
    """A partition of the rows into `unit_count` units. `codes` holds each row's unit."""

    unit_type: UnitType
    codes: Ints
    unit_count: int

    def slice_rows(self, rows: slice) -> Self:
        return replace(self, codes=self.codes[rows])

    def sum_by_unit(self, values: Floats | Ints | Mask | None = None) -> Floats:
        """Return each unit's sum of `values`, or its row count if `values` is None."""
        return np.bincount(self.codes, values, self.unit_count).astype(np.float64, copy=False)


def build_row_units(row_count: int) -> ResamplingUnits:
    return ResamplingUnits("rows", np.arange(row_count), row_count)


def build_group_units(groups: Ints) -> ResamplingUnits:
    return ResamplingUnits("groups", *factorize(groups))


def build_time_block_units(
    time_codes: Ints, axis: Ints, span: float, generation_sizes: Sequence[int] = ()
) -> ResamplingUnits:
    """Partition the rows into blocks with equal numbers of distinct times.

    `time_codes` are indices into `axis`, and `span` is the label span in the unit of `axis`.
    For a pooled score, `generation_sizes` has the number of distinct times in each test set.
    """
    scored_times = np.flatnonzero(indices_to_mask(time_codes, len(axis)))
    elapsed = (axis[scored_times] - axis[scored_times[0]]).astype(np.float64)
    time_ranks = np.arange(len(scored_times))
    # Measure the span in scored times, to allow for weekends and for gaps between folds.
    times_per_span = np.sort(
        np.searchsorted(elapsed, elapsed + span, side="right") - 1 - time_ranks
    )
    min_block_length = max(_SPANS_PER_BLOCK * int(times_per_span[len(times_per_span) // 2]), 1)
    block_count = min(max(len(scored_times) // min_block_length, 1), _MAX_BLOCKS)
    if block_count >= MIN_RESAMPLING_UNITS:
        block_count = min(max(block_count, _MIN_T_TEST_BLOCKS), len(scored_times))
    if len(generation_sizes) >= MIN_RESAMPLING_UNITS:
        # The rows of a generation share the error of its refit, so blocks should not be shorter.
        generation_count = round(len(scored_times) / median_low(generation_sizes))
        block_count = min(block_count, max(generation_count, MIN_RESAMPLING_UNITS))
    block_code_by_time = np.zeros(len(axis), np.int64)
    block_code_by_time[scored_times] = time_ranks * block_count // len(scored_times)
    return ResamplingUnits(
        "blocks", downcast_codes(block_code_by_time, block_count)[time_codes], block_count
    )


def estimate_label_span(times: TimeColumns) -> float:
    """Return the typical label span of `times`, in the unit of the time axis.

    This is the larger of the mean and the median: labels that are known early lower the mean, and
    the median ignores a long tail.
    """
    time_codes, label_time_codes = (
        subsample_values(times.time_codes, _SPAN_SAMPLE_SIZE),
        subsample_values(times.label_time_codes, _SPAN_SAMPLE_SIZE),
    )
    spans = np.sort(
        compute_span_ticks(replace(times, time_codes=time_codes, label_time_codes=label_time_codes))
    )
    return max(float(spans.mean()), float(spans[len(spans) // 2]))
