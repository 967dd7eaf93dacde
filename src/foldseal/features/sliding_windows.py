"""Detection of rows that are overlapping windows of one series."""

import re
from collections.abc import Iterable, Sequence
from math import isqrt

import numpy as np

from foldseal.columnar.arrays import Floats, Ints, Mask, unique
from foldseal.features.encoding import group_equal_hashes, update_row_hashes
from foldseal.features.matrix import FeatureMatrix
from foldseal.frozen_dataclass import identity_dataclass

_MIN_OVERLAP = 3
_MAX_SMALL_SHIFT = 8
_MAX_COMPARED_COLUMNS = 64
# A sample of this many times the root of the row count has about its square in adjacent windows.
_SAMPLE_FACTOR, _MIN_SAMPLE_MATCHES = 6, 5
_MIN_MATCHES, _MIN_MATCHES_PER_COLLISION = 20, 4
# In a split that is not ordered by time, each direction has at least these many matches.
_MIN_DIRECTION_MATCHES, _MIN_DIRECTION_FRACTION = 3, 0.1


@identity_dataclass
class ShiftedRows:
    """Pairs in which a row of `successors` is the row of `predecessors` shifted by `shift`."""

    shift: int
    predecessors: Ints
    successors: Ints


@identity_dataclass
class SlidingWindows:
    """The columns that form a window, and the pairs of rows for each shift in ascending order."""

    column_names: list[str]
    shifts: list[ShiftedRows]

    def find_cross_split_pairs(self, is_fit: Mask, is_held_out: Mask) -> tuple[Ints, Ints]:
        """Return the sorted held-out rows that overlap a fit row, and a fit row for each.

        Return no rows for a split that is ordered by time, where each series crosses the boundary
        between the sides once.
        """
        predecessors, successors = self.shifts[0].predecessors, self.shifts[0].successors
        crossing_count = min(
            int(np.count_nonzero(is_fit[predecessors] & is_held_out[successors])),
            int(np.count_nonzero(is_held_out[predecessors] & is_fit[successors])),
        )
        smaller_side_count = min(int(is_fit[successors].sum()), int(is_held_out[successors].sum()))
        partners = np.full(len(is_fit), -1)
        if crossing_count >= max(
            _MIN_DIRECTION_MATCHES, _MIN_DIRECTION_FRACTION * smaller_side_count
        ):
            for pairs in reversed(self.shifts):
                directions = pairs.predecessors, pairs.successors
                for rows, other_rows in (directions, directions[::-1]):
                    is_crossing = is_held_out[rows] & is_fit[other_rows]
                    partners[rows[is_crossing]] = other_rows[is_crossing]
        return np.flatnonzero(partners >= 0), partners[partners >= 0]


def find_sliding_windows(features: FeatureMatrix) -> SlidingWindows | None:
    """Return the rows of `features` that are shifted copies of each other, or None."""
    columns = _select_window_columns(features.column_names)
    width, row_count = len(columns), features.row_count
    candidates = {*range(1, _MAX_SMALL_SHIFT + 1), width // 4, width // 2}
    shifts = [shift for shift in sorted(candidates) if 0 < shift <= width - _MIN_OVERLAP]
    if not shifts or row_count <= _MIN_MATCHES:
        return None
    sample_rows = _draw_sample_rows(row_count)
    # A wide table is compared in its first columns, so the cost does not grow with its width.
    column_pairs = {
        shift: list(zip(columns, columns[shift:], strict=False))[:_MAX_COMPARED_COLUMNS]
        for shift in shifts
    }
    samples = {
        column: features[column][sample_rows]
        for column in {column for pairs in column_pairs.values() for column in np.ravel(pairs)}
    }
    results = []
    for shift, pairs in column_pairs.items():
        sample_pairs = ((samples[head], samples[tail]) for head, tail in pairs)
        if not len(_match_overlaps(sample_pairs, len(sample_rows), _MIN_SAMPLE_MATCHES)[0]):
            continue
        all_pairs = (
            (features[head], features[tail])
            for head, tail in zip(columns, columns[shift:], strict=False)
        )
        predecessors, successors = _match_overlaps(all_pairs, row_count, _MIN_MATCHES)
        if len(predecessors):
            results.append(ShiftedRows(shift, predecessors, successors))
    names = [features.column_names[column] for column in columns]
    return SlidingWindows(names, results) if results else None


def _select_window_columns(names: Sequence[str]) -> list[int]:
    """Return the largest set of columns whose `names` differ only in their digits.

    Return all columns if there is no such set.
    """
    families: dict[str, list[int]] = {}
    for column, name in enumerate(names):
        families.setdefault(re.sub(r"[-+]?\d+", "", name), []).append(column)
    largest_family = max(families.values(), key=len)
    return largest_family if len(largest_family) > _MIN_OVERLAP else list(range(len(names)))


def _draw_sample_rows(row_count: int) -> Ints:
    """Return a pseudorandom sample of row indices below `row_count`.

    A sample with a constant stride would contain no adjacent windows.
    """
    sample_size = max(_SAMPLE_FACTOR * isqrt(row_count), 512)
    if row_count <= sample_size:
        return np.arange(row_count)
    hashes = update_row_hashes(np.zeros(sample_size, np.uint64), np.arange(float(sample_size)))
    return unique((hashes % np.uint64(row_count)).astype(np.intp))


def _match_overlaps(
    column_pairs: Iterable[tuple[Floats, Floats]], row_count: int, min_count: int
) -> tuple[Ints, Ints]:
    """Return the row pairs in which the first row's suffix equals the second row's prefix.

    `column_pairs` holds the prefix and suffix columns. For independent rows, a sequence that occurs
    exactly twice is one prefix and one suffix with a probability of at most 1/2. No pair is
    returned unless such matches are much more frequent than other collisions.
    """
    head_hashes = tail_hashes = np.zeros(row_count, np.uint64)
    change_counts, previous_bits, width = np.zeros(row_count, np.int32), None, 0
    # The value before the current run of equal values, and whether a third value followed both.
    older_bits, has_three_values = head_hashes, np.zeros(row_count, bool)
    for head, tail in column_pairs:
        bits = head.view(np.uint64)
        head_hashes = update_row_hashes(head_hashes, head)
        tail_hashes = update_row_hashes(tail_hashes, tail)
        if previous_bits is not None:
            is_change = bits != previous_bits
            has_three_values |= is_change & (change_counts > 0) & (bits != older_bits)
            older_bits = np.where(is_change, previous_bits, older_bits)
            change_counts += is_change
        previous_bits, width = bits, width + 1
    hashes = np.concatenate([head_hashes, tail_hashes])
    indices, group_sizes = group_equal_hashes(hashes)
    first, second = indices[np.repeat(group_sizes == 2, group_sizes)].reshape(-1, 2).T
    # One-hot and other sparse rows are shifts of each other without being windows.
    is_varied = has_three_values & (change_counts >= width // 2)
    is_relevant = is_varied[first % row_count] & (hashes[first] == hashes[second])
    is_collision = (first < row_count) == (second < row_count)
    is_match = is_relevant & ~is_collision & (second != first + row_count)
    collision_count = np.count_nonzero(is_relevant & is_collision)
    if np.count_nonzero(is_match) < min_count + _MIN_MATCHES_PER_COLLISION * collision_count:
        is_match[:] = False
    return second[is_match] - row_count, first[is_match]
