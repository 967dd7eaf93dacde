"""Counting and matching of equal values, by sorting them."""

import numpy as np
from numpy.typing import NDArray

from foldseal.columnar.arrays import Ints, Mask, find_run_starts


def count_values[Item: np.generic](values: NDArray[Item]) -> tuple[NDArray[Item], Ints]:
    """Return the sorted distinct `values`, and the frequency of each."""
    sorted_values = np.sort(values)
    starts = np.flatnonzero(find_run_starts(sorted_values))
    return sorted_values[starts], np.diff(starts, append=len(values))


def count_occurrences[Item: np.generic](values: NDArray[Item], reference: NDArray[Item]) -> Ints:
    """Return the number of times that each of `values` occurs in `reference`."""
    order, reference = np.argsort(values), np.sort(reference)
    counts, sorted_values = np.empty(len(values), np.intp), values[order]
    counts[order] = reference.searchsorted(sorted_values, "right") - reference.searchsorted(
        sorted_values
    )
    return counts


def match_occurrences[Item: np.generic](values: NDArray[Item], reference: NDArray[Item]) -> Ints:
    """Return for the k-th occurrence of each value its k-th index in `reference`, or -1."""
    order, reference_order = np.argsort(values), np.argsort(reference)
    sorted_values, sorted_reference = values[order], reference[reference_order]
    positions = np.arange(len(values))
    run_starts = np.maximum.accumulate(np.where(find_run_starts(sorted_values), positions, 0))
    positions += sorted_reference.searchsorted(sorted_values) - run_starts
    is_matched = positions < sorted_reference.searchsorted(sorted_values, "right")
    indices = np.full(len(values), -1)
    indices[order[is_matched]] = reference_order[positions[is_matched]]
    return indices


def is_in_sorted[Item: np.generic](values: NDArray[Item], sorted_values: NDArray[Item]) -> Mask:
    """Return the mask of `values` that occur in the non-empty `sorted_values`."""
    is_found: Mask = sorted_values.take(sorted_values.searchsorted(values), mode="clip") == values
    return is_found
