"""A search for rows that lie on the line segment between two neighboring rows.

Coordinates are in quantization steps, so rounding or truncation moves each by at most 1.
"""

from typing import NamedTuple, Self

import numpy as np

from foldseal.columnar.arrays import Floats, Ints, Mask, make_chunk_slices, sample_indices
from foldseal.features.collision_model import MAX_LOW_CARDINALITY, Float32Array
from foldseal.features.duplicates import is_row_id_column
from foldseal.features.encoding import compute_rounding_tolerance, get_number_mask
from foldseal.features.matrix import FeatureMatrix
from foldseal.frozen_dataclass import identity_dataclass

NEIGHBOR_COUNT = 32
_MAX_SCANNED_COLUMNS, _MAX_COLUMNS = 64, 12
# After interpolation of indicators, only about one row in 20 has a fraction in a given column.
_COLUMN_SAMPLE_SIZE = 1024
# The minimum step, relative to a column's spread and to its magnitude. Both allow for float32.
_MIN_STEP_PER_SPREAD, _MIN_STEP_PER_MAGNITUDE = 1e-5, 2.0**-22
# A value in this fraction of the rows is a point mass, such as 0 in a sparse column.
_POINT_MASS_FRACTION = 0.2
# The mean squared error is 1/3 after truncation, and 1/12 after rounding.
_MAX_MEAN_SQUARED_ERROR = 0.5
# A shorter distance, in steps, may be a rounding error.
_MIN_DISTANCE = 4
_MIN_VARYING_COLUMNS = 2
# The positions of a row between its nearest neighbors in a grid or an evenly spaced series.
_REGULAR_POSITIONS = np.array([1 / 4, 1 / 3, 1 / 2, 2 / 3, 3 / 4])
_QUERY_CHUNK_SIZE = 64


@identity_dataclass
class PointCloud:
    """The coordinates of each row in a few high-cardinality numeric columns."""

    # Of shape (column count, row count).
    coordinates: Float32Array
    # Whether each row has a number in every column.
    is_complete: Mask
    # For each column, in steps: the interdecile range, and the point mass or NaN.
    spreads: Floats
    point_masses: Floats

    @classmethod
    def from_features(cls, features: FeatureMatrix) -> Self | None:
        """Select and scale columns of `features`, or return None if too few are usable."""
        column_count = len(features.column_names)
        coordinates = np.empty((min(column_count, _MAX_COLUMNS), features.row_count), np.float32)
        is_complete = np.ones(features.row_count, bool)
        sample_rows = sample_indices(features.row_count, _COLUMN_SAMPLE_SIZE)
        spreads, point_masses = list[float](), list[float]()
        for column in sample_indices(column_count, _MAX_SCANNED_COLUMNS).tolist():
            values = features[column]
            sample = np.sort(values[sample_rows])
            if not get_number_mask(sample).all():
                continue
            distinct_values, counts = np.unique(sample, return_counts=True)
            if len(counts) <= MAX_LOW_CARDINALITY or is_row_id_column(
                features.column_names[column], values
            ):
                continue
            decile, center = len(counts) // 10, sample[len(sample) // 2]
            spread = distinct_values[-1 - decile] - distinct_values[decile]
            # Interpolated rows may be a minority, and have more digits than the others.
            step = max(
                2 * np.sort(compute_rounding_tolerance(distinct_values))[decile],
                _MIN_STEP_PER_SPREAD * spread,
                _MIN_STEP_PER_MAGNITUDE * abs(center),
            )
            with np.errstate(over="ignore"):
                values -= center
                values /= step
                coordinates[len(spreads)] = values
            # A token overflows float32.
            is_complete &= np.isfinite(coordinates[len(spreads)])
            spreads.append(spread / step)
            has_point_mass = counts.max() >= _POINT_MASS_FRACTION * len(sample)
            mode = (distinct_values[counts.argmax()] - center) / step
            point_masses.append(mode if has_point_mass else np.nan)
            if len(spreads) == _MAX_COLUMNS:
                break
        if len(spreads) < _MIN_VARYING_COLUMNS:
            return None
        return cls(
            coordinates[: len(spreads)], is_complete, np.array(spreads), np.array(point_masses)
        )

    def get_points(self, rows: Ints) -> Floats:
        """Return the coordinates of `rows`, with one more axis for the columns."""
        return np.moveaxis(self.coordinates[:, rows], 0, -1).astype(np.float64, order="C")

    def find_neighbors(self, rows: Ints, candidate_rows: Ints) -> Ints:
        """Return the nearest `candidate_rows` to each of `rows`, by ascending distance."""
        candidates = self.get_points(candidate_rows) / self.spreads
        half_norms = np.square(candidates).sum(axis=1) / 2
        count = min(NEIGHBOR_COUNT, len(candidate_rows))
        neighbors = np.empty((len(rows), count), np.intp)
        for chunk in make_chunk_slices(len(rows), _QUERY_CHUNK_SIZE):
            distances = half_norms - self.get_points(rows[chunk]) / self.spreads @ candidates.T
            nearest = np.argpartition(distances, count - 1, axis=1)[:, :count]
            order = np.take_along_axis(distances, nearest, axis=1).argsort(axis=1)
            neighbors[chunk] = candidate_rows[np.take_along_axis(nearest, order, axis=1)]
        return neighbors


class Segments(NamedTuple):
    """The shortest line segment between two neighbors that contains each query point.

    Query points that lie on no segment are omitted.
    """

    query_indices: Ints
    # The index of a neighbor that is both an endpoint and a fit row.
    endpoint_indices: Ints
    # The vector between the endpoints.
    directions: Floats
    # Whether the point divides its segment as in a grid.
    is_regular: Mask
    # The probability of `is_regular` for a uniform position, which is high in a short segment.
    regular_probabilities: Floats

    @property
    def regular_excess(self) -> float:
        """The number of regular positions minus its expected value for uniform positions."""
        return float((self.is_regular - self.regular_probabilities).sum())

    @property
    def regular_variance(self) -> float:
        """The variance of the number of regular positions, for uniform positions."""
        return float(self.regular_probabilities @ (1 - self.regular_probabilities))


def find_segments(offsets: Floats, is_fit: Mask) -> Segments:
    """Find the query points that lie between two neighbors, of which at least one `is_fit`.

    `offsets` has the shape (query count, neighbor count, column count), and holds the vector from
    each query point to each of its neighbors.
    """
    products = offsets @ offsets.transpose(0, 2, 1)
    norms = np.square(offsets).sum(axis=2)
    is_distinct = get_distinct_mask(offsets)
    max_squared_error = _MAX_MEAN_SQUARED_ERROR * offsets.shape[2]
    # The squared distance to the line is (|a|^2 |b|^2 - (a.b)^2) / |a - b|^2. Subtracting the
    # limit from both norms gives the same inequality with fewer operations on all pairs.
    reduced_norms = np.sqrt((norms - max_squared_error).clip(min=0))
    products += reduced_norms[:, :, None] * reduced_norms[:, None, :]
    queries, starts, ends = np.nonzero(products <= max_squared_error)
    start_offsets = offsets[queries, starts]
    directions = offsets[queries, ends] - start_offsets
    is_valid = (
        is_fit[queries, starts]
        & is_distinct[queries, starts]
        & is_distinct[queries, ends]
        & (np.count_nonzero(np.abs(directions) > _MIN_DISTANCE, axis=1) >= _MIN_VARYING_COLUMNS)
    )
    lengths = np.linalg.norm(directions, axis=1)
    order = np.flatnonzero(is_valid)[np.argsort(lengths[is_valid], kind="stable")]
    query_indices, first_indices = np.unique(queries[order], return_index=True)
    shortest = order[first_indices]
    directions, lengths = directions[shortest], lengths[shortest, None]
    distances = np.linalg.norm(start_offsets[shortest], axis=1, keepdims=True)
    is_regular = (np.abs(distances - _REGULAR_POSITIONS * lengths) <= 1).any(axis=1)
    # Each regular position accepts an interval of two steps, and adjacent intervals may overlap.
    gaps = np.minimum(np.diff(_REGULAR_POSITIONS) * lengths, 2)
    probabilities = (2 + gaps.sum(axis=1)) / (lengths[:, 0] - 2 * _MIN_DISTANCE).clip(min=1)
    return Segments(
        query_indices,
        starts[shortest],
        directions,
        np.asarray(is_regular),
        probabilities.clip(max=1),
    )


def get_collinear_mask(offsets: Floats, directions: Floats) -> Mask:
    """Return whether each of `offsets` is a multiple of its direction, within a rounding error."""
    projections = np.square((offsets * directions).sum(axis=1)) / np.square(directions).sum(axis=1)
    squared_errors = np.square(offsets).sum(axis=1) - projections
    return np.asarray(squared_errors <= _MAX_MEAN_SQUARED_ERROR * offsets.shape[1])


def get_distinct_mask(offsets: Floats) -> Mask:
    """Return whether each vector on the last axis of `offsets` exceeds a rounding error."""
    return np.asarray(np.square(offsets).sum(axis=-1) > _MIN_DISTANCE**2)
