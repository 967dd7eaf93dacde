"""Detection of a class that was oversampled by interpolation, as by SMOTE, before the split.

Held-out rows that lie on segments are compared with two controls: the rows of another class, and
points that are displaced toward a neighbor. Both lie on segments as often in a grid, in a dense
table, or on a curve.
"""

import math
from collections.abc import Iterator
from typing import Self

import numpy as np

from foldseal.columnar.arrays import Floats, Ints, Mask, make_chunk_slices, sample_indices, unique
from foldseal.features.matrix import FeatureMatrix
from foldseal.features.segments import (
    NEIGHBOR_COUNT,
    PointCloud,
    Segments,
    find_segments,
    get_collinear_mask,
    get_distinct_mask,
)
from foldseal.features.target import MAX_CLASS_COUNT
from foldseal.frozen_dataclass import identity_dataclass

# Neighbors are searched for within one cell of a k-d tree, which has at most this many rows.
_MAX_CELL_SIZE = 8192
_SCREEN_SAMPLE_SIZE, _TEST_SAMPLE_SIZE = 96, 256
_MIN_SCREEN_MATCHES, _MIN_DIRECTION_COUNT = 3, 5
_MAX_PARALLEL_SINE = 0.02
_CONTROL_COUNT, _CONTROL_DISPLACEMENT = 16, 0.25
# The match rate must exceed that of each control by this factor.
_CONTROL_MARGIN = 4
_SIGNIFICANCE_LEVEL = 1e-6
_THINNING_FACTOR = 4


@identity_dataclass
class _ClassRows:
    """The rows that may belong to one class: those with its label, and unlabelled rows."""

    rows: Ints
    labelled_count: int
    # One cell of `rows`, which stands for the class in statistical tests.
    cell: Ints


@identity_dataclass
class InterpolationDetector:
    """A search for interpolated rows in each split of one table."""

    points: PointCloud
    classes: list[_ClassRows]
    # The classes that have rows on segments, on any side.
    candidate_classes: list[_ClassRows]

    @classmethod
    def from_features(cls, features: FeatureMatrix, labels: Floats) -> Self | None:
        """Build a detector from `features`, screening each class of `labels` on a sample.

        Return None if `labels` are not categorical, or if `features` has too few usable columns.
        """
        is_unlabelled = np.isnan(labels)
        known_labels = labels[~is_unlabelled]
        class_labels = unique(known_labels[sample_indices(len(known_labels))])
        if not 2 <= len(class_labels) <= MAX_CLASS_COUNT:
            return None
        if (points := PointCloud.from_features(features)) is None:
            return None
        classes = []
        for label in class_labels:
            has_label = labels == label
            rows = np.flatnonzero((has_label | is_unlabelled) & points.is_complete)
            if len(rows):
                cell = next(_iter_cells(points, rows))
                classes.append(_ClassRows(rows, int(np.count_nonzero(has_label)), cell))
        detector, all_rows = cls(points, classes, []), np.ones(len(labels), bool)
        for class_rows in classes:
            if detector._list_reference_classes(class_rows):
                rows = class_rows.cell[sample_indices(len(class_rows.cell), _SCREEN_SAMPLE_SIZE)]
                neighbors = points.find_neighbors(rows, class_rows.cell)
                segments = find_segments(
                    _compute_offsets(points, rows, neighbors), all_rows[neighbors]
                )
                if np.count_nonzero(~segments.is_regular) >= _MIN_SCREEN_MATCHES:
                    detector.candidate_classes.append(class_rows)
        return detector

    def find_interpolated_rows(self, is_fit: Mask, is_held_out: Mask) -> tuple[Ints, Ints]:
        """Return the sorted indices of interpolated held-out rows, and a fit row for each.

        A row of `is_held_out` is interpolated if it lies on a line segment with an endpoint in
        `is_fit`. That endpoint is the returned fit row.
        """
        matches = [np.empty((2, 0), np.intp)]
        for class_rows in self.candidate_classes:
            if self._is_class_interpolated(class_rows, is_fit, is_held_out):
                for cell in _iter_cells(self.points, class_rows.rows):
                    matches.extend(self._iter_matches(cell[is_held_out[cell]], cell, is_fit))
        rows, fit_rows = np.concatenate(matches, axis=1)
        rows, first_indices = np.unique(rows, return_index=True)
        return rows, fit_rows[first_indices]

    def _iter_matches(self, rows: Ints, cell: Ints, is_fit: Mask) -> Iterator[Ints]:
        """Yield arrays of shape (2, count): `rows` on a segment in `cell`, and their endpoints."""
        for chunk in make_chunk_slices(len(rows), _TEST_SAMPLE_SIZE):
            chunk_rows = rows[chunk]
            neighbors = self.points.find_neighbors(chunk_rows, cell)
            indices, endpoints, *_ = find_segments(
                _compute_offsets(self.points, chunk_rows, neighbors), is_fit[neighbors]
            )
            yield np.array([chunk_rows[indices], neighbors[indices, endpoints]])

    def _list_reference_classes(self, class_rows: _ClassRows) -> list[_ClassRows]:
        """Return the classes that are large enough to be a reference for `class_rows`.

        A reference class is a possible majority class, which would not be oversampled.
        """
        return [
            other
            for other in self.classes
            if other is not class_rows and 2 * other.labelled_count >= class_rows.labelled_count
        ]

    def _is_class_interpolated(
        self, class_rows: _ClassRows, is_fit: Mask, is_held_out: Mask
    ) -> bool:
        """Return whether significantly many held-out rows of `class_rows` lie on segments."""
        cell = class_rows.cell
        rows = cell[is_held_out[cell]]
        rows = rows[sample_indices(len(rows), _TEST_SAMPLE_SIZE)]
        reference_rate = min(
            self._compute_match_rate(other.cell[is_fit[other.cell]], other.cell, is_fit)
            for other in self._list_reference_classes(class_rows)
        )
        min_count = max(_MIN_DIRECTION_COUNT, _CONTROL_MARGIN * reference_rate * len(rows))
        while True:
            neighbors = self.points.find_neighbors(rows, cell)
            offsets = _compute_offsets(self.points, rows, neighbors)
            segments = find_segments(offsets, is_fit[neighbors])
            irregular_count = int(np.count_nonzero(~segments.is_regular))
            if irregular_count < max(min_count, segments.regular_excess):
                return False
            if self._exceeds_controls(segments, rows, offsets, is_fit[neighbors]):
                return True
            # After heavy oversampling, all neighbors share a segment, and so do the controls.
            if len(cell) < 2 * NEIGHBOR_COUNT * _THINNING_FACTOR:
                return False
            cell = cell[sample_indices(len(cell), len(cell) // _THINNING_FACTOR)]

    def _compute_match_rate(self, rows: Ints, cell: Ints, is_fit: Mask) -> float:
        """Return the fraction of a sample of `rows` that lies on a segment, or 1 without rows."""
        rows = rows[sample_indices(len(rows), _TEST_SAMPLE_SIZE)]
        match_count = sum(matches.shape[1] for matches in self._iter_matches(rows, cell, is_fit))
        return match_count / len(rows) if len(rows) else 1.0

    def _exceeds_controls(
        self, segments: Segments, rows: Ints, offsets: Floats, is_fit: Mask
    ) -> bool:
        """Return whether `rows` lie on `segments` significantly more often than their controls."""
        is_regular, is_collinear = self._match_controls(rows, offsets, is_fit)
        if (~segments.is_regular).sum() * _CONTROL_COUNT < _CONTROL_MARGIN * (~is_regular).sum():
            return False
        # A control on a line through its own row does not match by chance. It counts only toward
        # the margin above, which rejects rows on curves.
        directions, is_chance_match = segments.directions, ~is_collinear
        # Regular positions are evidence only if chance explains their number.
        if segments.regular_excess > 2 * math.sqrt(segments.regular_variance):
            directions, is_chance_match = (
                directions[~segments.is_regular],
                is_chance_match & ~is_regular,
            )
        line_count = _count_distinct_directions(directions / self.points.spreads)
        # Scale both counts to one row per line.
        control_count = math.ceil(int(is_chance_match.sum()) * line_count / len(directions))
        return line_count >= _MIN_DIRECTION_COUNT and _is_significant(line_count, control_count)

    def _match_controls(self, rows: Ints, offsets: Floats, is_fit: Mask) -> tuple[Mask, Mask]:
        """Find the segments of `rows` after displacing them toward their farthest neighbors.

        Such a displacement preserves linear relations between columns. Point masses stay fixed.
        Return whether each match is regular, and whether it is on a line through its own row.
        """
        is_movable = ~(np.abs(self.points.get_points(rows) - self.points.point_masses) < 0.5)
        is_other_row = get_distinct_mask(offsets)
        neighbor_count = offsets.shape[1]
        regular_masks, collinear_masks = list[Mask](), list[Mask]()
        for control in range(_CONTROL_COUNT):
            target = neighbor_count - 1 - control % max(neighbor_count // 2, 1)
            displacements = _CONTROL_DISPLACEMENT * offsets[:, target] * is_movable
            # A control lies between the row and the target by construction, so an offset of 0
            # excludes both, and every neighbor within a rounding error of either.
            is_included = is_other_row & get_distinct_mask(offsets - offsets[:, target, None])
            control_offsets = (offsets - displacements[:, None]) * is_included[:, :, None]
            segments = find_segments(control_offsets, is_fit)
            is_collinear = get_collinear_mask(
                displacements[segments.query_indices], segments.directions
            )
            regular_masks.append(segments.is_regular)
            collinear_masks.append(is_collinear)
        return np.concatenate(regular_masks), np.concatenate(collinear_masks)


def _compute_offsets(points: PointCloud, rows: Ints, neighbors: Ints) -> Floats:
    """Return the vectors from each of `rows` to its `neighbors`."""
    return points.get_points(neighbors) - points.get_points(rows)[:, None]


def _iter_cells(points: PointCloud, rows: Ints, depth: int = 0) -> Iterator[Ints]:
    """Yield the leaves of a k-d tree of `rows`, which is built lazily."""
    if len(rows) <= _MAX_CELL_SIZE:
        yield np.sort(rows)
        return
    values = points.coordinates[depth % len(points.spreads)].take(rows)
    # Alternating between the halves makes the first leaf less extreme.
    halves = np.array_split(rows[np.argpartition(values, len(rows) // 2)], 2)
    for half in halves if depth % 2 else halves[::-1]:
        yield from _iter_cells(points, half, depth + 1)


def _count_distinct_directions(directions: Floats) -> int:
    """Count `directions` that are not parallel, as rows on one line are not independent."""
    unit_vectors = directions / np.linalg.norm(directions, axis=1, keepdims=True)
    is_parallel = np.square(unit_vectors @ unit_vectors.T) > 1 - _MAX_PARALLEL_SINE**2
    return int(np.count_nonzero(~np.tril(is_parallel, -1).any(axis=1)))


def _is_significant(match_count: int, control_match_count: int) -> bool:
    """Return whether `match_count` significantly exceeds its expected value.

    This is a binomial test against `control_match_count`.
    """
    total_count, share = match_count + control_match_count, 1 / (_CONTROL_COUNT + 1)
    log_probabilities = [
        math.lgamma(total_count + 1)
        - math.lgamma(count + 1)
        - math.lgamma(total_count - count + 1)
        + count * math.log(share)
        + (total_count - count) * math.log1p(-share)
        for count in range(match_count, total_count + 1)
    ]
    return sum(map(math.exp, log_probabilities)) < _SIGNIFICANCE_LEVEL
