"""Detection of a column that is a monotone function of the label within each time."""

from functools import cached_property
from math import log

import numpy as np

from foldseal.columnar.arrays import Floats, Ints, indices_to_mask, sample_indices
from foldseal.dataset.dataset import require_not_none
from foldseal.features.encoding import compute_rounding_tolerance, get_number_mask
from foldseal.features.label_associations import ExactRelation, RelationType
from foldseal.features.target import EncodedTarget
from foldseal.frozen_dataclass import identity_dataclass

_SAMPLE_TIME_COUNT, _SAMPLE_ROW_COUNT = 32, 512
# The minimum number of pairs of ids whose labels reversed their order since the previous time,
# if only the order matches.
_MIN_REVERSALS = 100
# The share of reversals that a strong but legitimate feature is assumed to follow.
_REVERSAL_MATCH_RATE = 0.8
# A feature that follows a reversal is assumed to match its size at least this often.
_MIN_STEP_MATCH_RATE = 0.5
_RELATIVE_FLOAT_ERROR = 1e-14
# A column with mostly tied values needs this many steps per time, as quintiles have. A coarser one
# may be a category with a large effect.
_MIN_STEPS_PER_TIME = 3.5


@identity_dataclass
class CrossSectionDetector:
    """A detector of columns that are monotonic in the label within each timestamp."""

    target: EncodedTarget

    @property
    def _time_codes(self) -> Ints:
        return require_not_none(self.target.dataset.times).time_codes

    @cached_property
    def _sample_rows(self) -> Ints:
        """The indices of a sample of rows from a small number of timestamps."""
        times = self._time_codes
        sampled_times = times[sample_indices(len(times), _SAMPLE_TIME_COUNT)]
        rows = np.flatnonzero(indices_to_mask(sampled_times, int(times.max()) + 1)[times])
        return rows[sample_indices(len(rows), _SAMPLE_ROW_COUNT)]

    def detect_monotone_relation(self, encoded_values: Floats) -> ExactRelation | None:
        """Return a relation if `encoded_values` are monotonic in the label at each timestamp."""
        sample = self._sample_rows[get_number_mask(encoded_values[self._sample_rows])]
        for sign in (1, -1):
            if self._find_steps(sign * encoded_values[sample], sample) is None:
                continue
            rows = np.flatnonzero(get_number_mask(encoded_values))
            if (steps := self._find_steps(sign * encoded_values[rows], rows)) is None:
                continue
            step_match_rate = self._estimate_step_match_rate(sign * encoded_values, *steps)
            match_rate = _REVERSAL_MATCH_RATE * step_match_rate
            log_probability = self._count_reversals(*steps) * log(match_rate)
            if log_probability <= _MIN_REVERSALS * log(_REVERSAL_MATCH_RATE):
                return ExactRelation(RelationType.MONOTONE_WITHIN_TIME, rows, log_probability)
        return None

    def _find_steps(self, values: Floats, rows: Ints) -> tuple[Ints, Ints] | None:
        """Return the pairs of `rows` in which both `values` and the label strictly increase.

        The rows of a pair have the same timestamp and are adjacent when sorted by value. Return
        None if the label decreases as `values` increase, or if `values` have too many ties.
        """
        order = np.lexsort((self.target.label_codes[rows], values, self._time_codes[rows]))
        values, rows = values[order], rows[order]
        labels, times = self.target.label_codes[rows], self._time_codes[rows]
        is_same_time = times[1:] == times[:-1]
        if (is_same_time & (labels[1:] < labels[:-1])).any():
            return None
        is_label_step = is_same_time & (labels[1:] > labels[:-1])
        is_step = is_label_step & (values[1:] > values[:-1])
        time_count = np.count_nonzero(~is_same_time) + 1
        if is_step.sum() <= min(is_label_step.sum() / 2, _MIN_STEPS_PER_TIME * time_count):
            return None
        return rows[:-1][is_step], rows[1:][is_step]

    def _estimate_step_match_rate(
        self, values: Floats, lower_rows: Ints, upper_rows: Ints
    ) -> float:
        """Return the chance that a step of `values` equals the label's, or 1 if any step differs.

        A step is the difference from `lower_rows` to `upper_rows`. All steps are equal if `values`
        are the label plus a constant for each timestamp, such as an excess over the mean.
        """
        labels = self.target.encoded_values
        terms = [item[rows] for item in (values, labels) for rows in (upper_rows, lower_rows)]
        if not all(get_number_mask(term).all() for term in terms):
            return 1.0
        tolerances = sum(
            compute_rounding_tolerance(term) * (term != np.rint(term))
            + np.abs(term) * _RELATIVE_FLOAT_ERROR
            for term in terms
        )
        value_steps, label_steps = terms[0] - terms[1], terms[2] - terms[3]
        if (np.abs(value_steps - label_steps) > tolerances).any():
            return 1.0
        # A constant step, or a tolerance as large as the steps, adds nothing to the order.
        median_step = np.sort(label_steps)[len(label_steps) // 2]
        is_median = np.abs(value_steps - median_step) <= tolerances
        return max(float(is_median.mean()), _MIN_STEP_MATCH_RATE)

    def _count_reversals(self, lower_rows: Ints, upper_rows: Ints) -> int:
        """Count the row pairs whose label order was reversed at the previous timestamp.

        `lower_rows` and `upper_rows` hold the pairs. A constant order, such as that of countries by
        size, is not evidence of a leak.
        """
        lower, upper = self.target.previous_rows[lower_rows], self.target.previous_rows[upper_rows]
        is_comparable = (
            (lower >= 0) & (upper >= 0) & (self._time_codes[lower] == self._time_codes[upper])
        )
        labels = self.target.label_codes
        return int(np.count_nonzero(is_comparable & (labels[lower] > labels[upper])))
