"""The test of whether equal values of a column identify an entity that has one label.

The first row of each value is its reference. Every other row of that value is a trial, which
succeeds if it has the reference's label. docs/features.md derives the thresholds.
"""

from collections.abc import Sequence

import numpy as np

from foldseal.columnar.arrays import (
    Floats,
    Ints,
    Mask,
    compute_bernoulli_divergence,
    factorize,
    find_run_starts,
)
from foldseal.features.encoding import get_number_mask
from foldseal.frozen_dataclass import frozen_dataclass

# A column with fewer repeated values is a category, and `label-proxy` examines it.
MIN_REPEATED_VALUES = 20
_MIN_SAMPLE_TRIALS = 10
# One frequent value, such as 0 in a sparse column, must not supply all the evidence.
_MAX_TRIALS_PER_VALUE = 3
# Cohen's kappa is the fraction of the expected disagreements that do not occur.
_MIN_KAPPA, _MIN_SAMPLE_KAPPA = 0.6, 0.3
_MIN_AGREEMENT = 0.8
_MIN_EXPECTED_DISAGREEMENTS = 15
# With fewer changes of direction, the label is a function of the number, such as a threshold.
_MIN_TURNING_POINTS = 4
_NEIGHBOR_RADIUS = 4
_MIN_VALUES_PER_CLASS, _MIN_VALUES_PER_INTEGER_LABEL = 2.0, 1.1


@frozen_dataclass
class LabelAgreement:
    """The label agreement rate of rows with equal values, and its log p-value bound."""

    trial_count: int
    agreement_rate: float
    chance_rate: float
    # The logarithm of an upper bound on the probability of this agreement by chance.
    log_probability: float


def is_identifier_type(encoded_values: Floats) -> bool:
    """Return whether `encoded_values` are all strings, integers or nulls."""
    return not (np.abs(np.modf(encoded_values)[0]) > 0).any()


def screen_sample(encoded_values: Floats, labels: Floats) -> bool | None:
    """Return whether the sampled `encoded_values` may be group ids, given `labels`.

    Return None if too few values are repeated.
    """
    if not is_identifier_type(encoded_values):
        return False
    rows = _sort_known_rows(encoded_values, labels)
    is_trial, sorted_labels = ~find_run_starts(encoded_values[rows]), labels[rows]
    if (trial_count := np.count_nonzero(is_trial)) < _MIN_SAMPLE_TRIALS:
        return None
    frequencies = np.bincount(factorize(sorted_labels)[0]) / len(rows)
    expected_count = trial_count * (1 - frequencies @ frequencies)
    disagreement_count = np.count_nonzero(is_trial & find_run_starts(sorted_labels))
    return bool(
        expected_count < _MIN_EXPECTED_DISAGREEMENTS
        or disagreement_count <= (1 - _MIN_SAMPLE_KAPPA) * expected_count
    )


def count_repeated_values(encoded_values: Floats) -> int:
    """Return the number of non-null values that occur more than once."""
    values = np.sort(encoded_values)
    is_repeat = values[1:] == values[:-1]
    return int(np.count_nonzero(is_repeat & find_run_starts(is_repeat)))


def has_constant_labels(encoded_values: Floats, labels: Floats) -> bool:
    """Return whether the non-null `labels` are constant for each of `encoded_values`."""
    rows = _sort_known_rows(encoded_values, labels)
    return not (find_run_starts(labels[rows]) & ~find_run_starts(encoded_values[rows])).any()


def measure_agreement(
    encoded_values: Floats, labels: Floats, clusterings: Sequence[Ints]
) -> LabelAgreement | None:
    """Return the agreement of `labels` among rows with equal `encoded_values`.

    Return None if the values are not group ids. Rows with the same value and the same code in any
    of `clusterings` are dependent, and count as one observation.
    """
    rows = _sort_known_rows(encoded_values, labels)
    for cluster_codes in clusterings:
        rows = rows[np.lexsort((cluster_codes[rows], encoded_values[rows]))]
        is_first = find_run_starts(encoded_values[rows]) | find_run_starts(cluster_codes[rows])
        rows = rows[is_first]
    values, labels = encoded_values[rows], labels[rows]
    if count_repeated_values(values) < MIN_REPEATED_VALUES:
        return None
    is_reference = find_run_starts(values)
    references = np.flatnonzero(is_reference)
    if _is_recoding(values[references], labels[references]):
        return None
    label_codes = factorize(labels)[0]
    reference_codes = label_codes[references]
    chances = np.bincount(label_codes)[reference_codes] / len(rows)
    if get_number_mask(values).all():
        chances = np.maximum(chances, _compute_neighbor_rates(reference_codes))
    value_codes = np.cumsum(is_reference) - 1
    reference_rows = references[value_codes]
    is_trial = ~is_reference & (np.arange(len(rows)) - reference_rows <= _MAX_TRIALS_PER_VALUE)
    trial_codes = value_codes[is_trial]
    return _summarize_trials(
        label_codes[is_trial] == reference_codes[trial_codes], chances[trial_codes]
    )


def _summarize_trials(is_success: Mask, chances: Floats) -> LabelAgreement | None:
    """Return the agreement of trials with the success probabilities `chances`, if it is high."""
    rate, chance = float(is_success.mean()), float(chances.mean())
    if rate < _MIN_AGREEMENT or rate - chance <= _MIN_KAPPA * (1 - chance):
        return None
    if is_success.all():
        return LabelAgreement(len(chances), rate, chance, float(np.log(chances).sum()))
    # The Chernoff bound.
    divergence = compute_bernoulli_divergence(rate, chance)
    return LabelAgreement(len(chances), rate, chance, -len(chances) * divergence)


def _sort_known_rows(encoded_values: Floats, labels: Floats) -> Ints:
    """Return the indices of the rows that have a value and a label, sorted by value."""
    rows = np.flatnonzero(~np.isnan(encoded_values) & ~np.isnan(labels))
    return rows[np.argsort(encoded_values[rows], kind="stable")]


def _is_recoding(sorted_values: Floats, labels: Floats) -> bool:
    """Return whether the distinct `sorted_values` are a recoding of `labels`.

    Numeric values also qualify if `labels` are a piecewise monotonic function of them.
    """
    is_numeric_label = get_number_mask(labels).all()
    min_ratio = _MIN_VALUES_PER_INTEGER_LABEL if is_numeric_label else _MIN_VALUES_PER_CLASS
    label_codes, label_count = factorize(labels)
    if is_identifier_type(labels) and len(labels) < min_ratio * label_count:
        return True
    if not get_number_mask(sorted_values).all():
        return False
    steps = np.diff(label_codes.astype(np.int64))
    return bool(np.count_nonzero(find_run_starts(steps[steps != 0] > 0)) <= _MIN_TURNING_POINTS)


def _compute_neighbor_rates(label_codes: Ints) -> Floats:
    """Return the fraction of neighbors with an equal code, for each of `label_codes`.

    For a measurement column, rows with equal values have equal labels about as often as rows with
    adjacent values. For an id column, they have equal labels more often.
    """
    equal_counts, neighbor_counts = np.zeros((2, len(label_codes)))
    for distance in range(1, _NEIGHBOR_RADIUS + 1):
        is_equal = label_codes[distance:] == label_codes[:-distance]
        for rows in (slice(distance, None), slice(-distance)):
            equal_counts[rows] += is_equal
            neighbor_counts[rows] += 1
    rates: Floats = equal_counts / neighbor_counts
    return rates
