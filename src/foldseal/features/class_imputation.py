"""Detection of null values that were imputed with the mean or median of the row's own class."""

from collections.abc import Iterator
from functools import cached_property
from math import inf, log, prod, sqrt
from typing import ClassVar

import numpy as np

from foldseal.columnar.arrays import Floats, Ints, Mask, sample_indices, unique
from foldseal.dataset.schema import TRAIN, VALIDATION
from foldseal.features.encoding import (
    compute_median_tolerance,
    compute_rounding_tolerance,
    get_number_mask,
)
from foldseal.features.occurrences import (
    count_values,
)
from foldseal.features.target import MAX_CLASS_COUNT, EncodedTarget
from foldseal.frozen_dataclass import frozen_dataclass, identity_dataclass

# The family-wise level for all columns of a table.
_SIGNIFICANCE_LEVEL = 1e-5
# With fewer distinct values, the mode of a class is usually also its median.
_MIN_UNIQUE_VALUES = 10
_MIN_MODE_RATIO = 1.5
# A mode with this ratio to every other frequency is a point mass, not the peak of a density.
_MIN_POINT_MASS_RATIO = 3
# A sharp peak also raises the adjacent values, above this share of the other rows of its class.
_MAX_BACKGROUND_SHARE = 1 / 8
# The share of all rows, on each side of a mode, that estimates the local class frequency.
_NEIGHBOR_FRACTION, _MIN_NEIGHBORS = 0.1, 20
_SAMPLE_ROWS_PER_CLASS = 2048
_MIN_LIKELIHOOD_RATIO = 1e4


@frozen_dataclass
class _ClassMode:
    """The most frequent value of a column in one class, excluding the minimum and maximum."""

    class_index: int
    value: float
    frequency: int
    # The frequency of the second most frequent value.
    background_frequency: int
    # An estimate of the frequency of `value` without imputation.
    natural_frequency: float
    row_count: int

    def measure_point_mass(self) -> float:
        """Return the log-likelihood ratio for a `frequency` above that of a density's peak.

        Return 0 if the mode is not a point mass.
        """
        total = self.frequency + self.background_frequency
        peak_share, share = (
            _MIN_POINT_MASS_RATIO / (_MIN_POINT_MASS_RATIO + 1),
            self.frequency / total,
        )
        is_peaked = self.background_frequency > _MAX_BACKGROUND_SHARE * (
            self.row_count - self.frequency
        )
        if share <= peak_share or is_peaked:
            return 0
        return self.frequency * log(share / peak_share) + self.background_frequency * log(
            (1 - share) / (1 - peak_share)
        )

    def compute_log_likelihood_ratio(self, match_count: int, row_count: int) -> float:
        """Return the log-likelihood ratio for imputation, given `match_count` matches.

        `match_count` is the number of rows that equal the mode, out of `row_count` rows.
        """
        imputed_rate = self.frequency / self.row_count
        background_rate = self.natural_frequency / self.row_count
        return match_count * log(imputed_rate / background_rate) + (row_count - match_count) * log(
            (1 - imputed_rate) / (1 - background_rate)
        )


@identity_dataclass
class ClassImputationSignature:
    """A column in which each of `modes` is the mean or median of its class."""

    target: EncodedTarget
    modes: list[_ClassMode]

    is_conclusive: ClassVar[bool] = True
    description: ClassVar[str] = "has cells filled with the mean or median of the row's own class"

    def find_leaked_rows(self, encoded_values: Floats, fit_mask: Mask, held_out_mask: Mask) -> Mask:
        """Return a mask of the rows in `held_out_mask` that were imputed by class.

        No row is selected if only the rows in `fit_mask` were imputed.
        """
        is_candidate = held_out_mask & get_number_mask(encoded_values)
        is_leaked, log_ratios = np.zeros(len(fit_mask), bool), []
        for mode in self.modes:
            is_in_class = is_candidate & (self.target.label_codes == mode.class_index)
            is_match = is_in_class & (encoded_values == mode.value)
            is_leaked |= is_match
            log_ratios.append(
                mode.compute_log_likelihood_ratio(int(is_match.sum()), int(is_in_class.sum()))
            )
        # One constant for all held-out rows may equal the fill value of a single class.
        total = sum(log_ratios)
        return is_leaked & (total > max(log(_MIN_LIKELIHOOD_RATIO), *log_ratios))


@identity_dataclass
class ClassImputationDetector:
    """A detector of per-class imputation among `column_count` columns."""

    target: EncodedTarget
    column_count: int

    @cached_property
    def _class_rows(self) -> list[Ints]:
        """The row indices of each class. Empty if the label is numeric."""
        target = self.target
        if target.is_numeric or target.unique_count > MAX_CLASS_COUNT:
            return []
        return [np.flatnonzero(target.label_codes == code) for code in range(target.unique_count)]

    @cached_property
    def _sample_rows(self) -> list[Ints]:
        return [
            rows[sample_indices(len(rows), _SAMPLE_ROWS_PER_CLASS)] for rows in self._class_rows
        ]

    def detect_signature(self, encoded_values: Floats) -> ClassImputationSignature | None:
        """Return a signature if at least two classes have different fill values."""
        if not _find_class_modes(encoded_values, self._sample_rows):
            return None
        modes = _find_class_modes(encoded_values, self._class_rows)
        matches, log_probability = [], 0.0
        for mode in modes:
            probability = min(
                _compute_match_probability(mode, encoded_values[rows])
                for rows in self._iter_source_rows(mode.class_index)
            )
            if probability <= 1 and self._is_class_specific(mode, modes, encoded_values):
                matches.append(mode)
                log_probability += log(probability) - self._measure_discontinuity(
                    mode, modes, encoded_values
                )
        if (
            len({mode.value for mode in matches}) < 2
            or 2 * len(matches) < len(modes)
            or log_probability > log(_SIGNIFICANCE_LEVEL / self.column_count)
        ):
            return None
        return ClassImputationSignature(self.target, matches)

    def _iter_source_rows(self, class_index: int) -> Iterator[Ints]:
        """Yield each set of rows from which the statistic of `class_index` may be computed."""
        yield (rows := self._class_rows[class_index])
        if (split := self.target.dataset.split) is not None:
            yield from (rows[split[rows] <= side] for side in (TRAIN, VALIDATION))

    def _measure_discontinuity(
        self, mode: _ClassMode, modes: list[_ClassMode], encoded_values: Floats
    ) -> float:
        """Return the log-likelihood ratio for a peak in the class frequency at `mode.value`.

        The frequency is compared with those at lower and at higher values, and the smaller ratio is
        returned. Rounding or a peaked distribution causes no such discontinuity.

        A point mass is also compared with both sides pooled. Its own log-likelihood ratio can at
        most double the result, because a preference for round numbers causes point masses too.
        """
        is_in_class = self.target.label_codes == mode.class_index
        is_observed = get_number_mask(encoded_values) & ~np.isin(
            encoded_values, [other.value for other in modes]
        )
        classes, offsets = is_in_class[is_observed], encoded_values[is_observed] - mode.value
        neighbor_count = max(int(_NEIGHBOR_FRACTION * len(offsets)), _MIN_NEIGHBORS)
        side_size = int(min((offsets > 0).sum(), (offsets < 0).sum()))
        if not side_size:
            return 0
        outcomes = is_in_class[encoded_values == mode.value]
        log_ratio = min(
            _compare_rates(outcomes, classes[mask])
            for mask in _get_neighbor_masks(offsets, neighbor_count)
        )
        if not (point_mass_ratio := mode.measure_point_mass()):
            return log_ratio
        # Pooling equal sides cancels the slope of the class frequency, which allows a wider window.
        side_masks = _get_neighbor_masks(offsets, min(2 * neighbor_count, side_size))
        is_neighbor = side_masks[0] | side_masks[1]
        # The classes must overlap on both sides, so the geometric mean is used.
        expected_rate = sqrt(prod(float((~classes[mask]).mean()) for mask in side_masks))
        # The factor of 2 allows for the remaining bias, which is significant in a large table.
        if 2 * (~outcomes).mean() >= expected_rate:
            return log_ratio
        # Imputation by a correlated feature also adds rows of other classes at the mode.
        natural_count = int((~classes[is_neighbor]).sum()) / len(unique(offsets[is_neighbor]))
        if (~outcomes).sum() > natural_count + 2 * sqrt(natural_count) + 1:
            return log_ratio
        pooled_ratio = _compare_rates(outcomes, classes[is_neighbor])
        return max(log_ratio, pooled_ratio + min(point_mass_ratio, pooled_ratio))

    def _is_class_specific(
        self, mode: _ClassMode, modes: list[_ClassMode], encoded_values: Floats
    ) -> bool:
        """Return whether `mode.value` is not overrepresented in the classes of other `modes`.

        Imputation by a feature that correlates with the label affects several classes.
        """
        fill_values = [other.value for other in modes]
        for other in modes:
            values = encoded_values[self._class_rows[other.class_index]]
            match_count = np.count_nonzero(values == mode.value)
            _, counts = _count_inner_values(values[~np.isin(values, fill_values)])
            if other.value != mode.value and match_count > _estimate_max_frequency(
                int(counts.max(initial=1))
            ):
                return False
        return True


def _get_neighbor_masks(offsets: Floats, neighbor_count: int) -> list[Mask]:
    """Return masks of the nearest `neighbor_count` positive `offsets`, and negative ones."""
    masks = []
    for distances in (offsets, -offsets):
        max_distance = np.sort(distances[distances > 0])[:neighbor_count].max()
        masks.append((distances > 0) & (distances <= max_distance))
    return masks


def _compare_rates(outcomes: Mask, other_outcomes: Mask) -> float:
    """Return the log-likelihood ratio for a higher rate in `outcomes` than in `other_outcomes`."""

    def compute_log_likelihood(mask: Mask) -> float:
        true_count = int(mask.sum())
        counts = (true_count, len(mask) - true_count)
        return sum(count * log(count / len(mask)) for count in counts if count)

    if outcomes.mean() <= other_outcomes.mean():
        return 0
    return (
        compute_log_likelihood(outcomes)
        + compute_log_likelihood(other_outcomes)
        - compute_log_likelihood(np.concatenate([outcomes, other_outcomes]))
    )


def _count_inner_values(encoded_values: Floats) -> tuple[Floats, Ints]:
    """Return the distinct numbers of `encoded_values` and their frequencies.

    The minimum and the maximum are excluded, because zero inflation and clipping make them common.
    """
    values, counts = count_values(encoded_values[get_number_mask(encoded_values)])
    return values[1:-1], counts[1:-1]


def _estimate_max_frequency(background_frequency: int) -> float:
    """Return an upper bound on the frequency of a value that was not imputed.

    `background_frequency` is the frequency of the other values.
    """
    return background_frequency + 2 * sqrt(background_frequency - 1)


def _estimate_natural_frequency(values: Floats, counts: Ints, mode_index: int) -> float:
    """Estimate the frequency that `values[mode_index]` would have without imputation.

    This is the mean of the adjacent `counts` plus 1, up to the highest count. It is 1 if the value
    has more digits than the others, as the mean of integers has: no observed value equals it.
    """
    tolerance = float(compute_rounding_tolerance(values[mode_index : mode_index + 1])[0])
    other_values = np.delete(values, mode_index)
    tolerances = compute_rounding_tolerance(other_values[sample_indices(len(other_values))])
    if 2 * tolerance < tolerances.min():
        return 1
    # The caller has set `counts[mode_index]` to 0.
    adjacent_counts = counts[max(mode_index - 2, 0) : mode_index + 3]
    return float(min(adjacent_counts.sum() / (len(adjacent_counts) - 1) + 1, counts.max()))


def _find_class_modes(encoded_values: Floats, class_rows: list[Ints]) -> list[_ClassMode]:
    """Return the prominent mode of each of `class_rows`, if at least two of them differ."""
    modes = []
    for class_index, rows in enumerate(class_rows):
        class_values = encoded_values[rows]
        values, counts = _count_inner_values(class_values)
        if len(values) < _MIN_UNIQUE_VALUES:
            continue
        mode_index = int(counts.argmax())
        frequency, counts[mode_index] = int(counts[mode_index]), 0
        if frequency > _MIN_MODE_RATIO * (background_frequency := int(counts.max())):
            value, row_count = float(values[mode_index]), int(get_number_mask(class_values).sum())
            natural_frequency = _estimate_natural_frequency(values, counts, mode_index)
            modes.append(
                _ClassMode(
                    class_index,
                    value,
                    frequency,
                    background_frequency,
                    natural_frequency,
                    row_count,
                )
            )
    return modes if len({mode.value for mode in modes}) > 1 else []


def _compute_match_probability(mode: _ClassMode, class_values: Floats) -> float:
    """Return the probability that `mode` matches the mean or median by chance.

    Both statistics are computed from `class_values`. Return infinity if `mode` matches neither.
    """
    observed = class_values[get_number_mask(class_values) & (class_values != mode.value)]
    if len(observed) < _MIN_UNIQUE_VALUES or np.ptp(observed) == 0:
        return inf
    deviations = (observed - mode.value) / (scale := float(np.ptp(observed)))
    standard_deviation, probability = float(deviations.std()), inf
    column_tolerance = compute_median_tolerance(observed[sample_indices(len(observed))])
    value_tolerance = float(compute_rounding_tolerance(np.array([mode.value]))[0])
    # A round value such as 0 or 0.5 is as precise as the other values of its column.
    tolerance = min(value_tolerance, column_tolerance) / scale
    # In a symmetric design, the mode equals the mean without any imputation.
    if abs(deviations.mean()) <= tolerance and abs((deviations**3).mean()) > 1e-12:
        probability = min(1, max(tolerance, 1e-12) / standard_deviation * sqrt(len(observed)))
    # Observed values that equal the median cannot be distinguished from the imputed ones.
    max_tie_count = _estimate_max_frequency(mode.background_frequency)
    # A median is an observed value or a midpoint, so it has at most one more digit.
    has_few_digits = 200 * value_tolerance >= column_tolerance
    if has_few_digits and abs(np.sign(deviations).sum()) <= max_tie_count:
        probability = min(probability, 1, (max_tie_count + 1) / sqrt(len(observed)))
    return probability
