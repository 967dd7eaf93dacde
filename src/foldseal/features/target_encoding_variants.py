"""Detection of smoothed and leave-one-out target encodings, without their category column."""

from collections.abc import Callable, Iterator
from functools import cached_property
from math import log, sqrt
from typing import ClassVar

import numpy as np

from foldseal.columnar.arrays import Floats, Mask, sample_indices, unique
from foldseal.features.encoding import compute_median_tolerance, get_number_mask
from foldseal.features.target import MAX_CLASS_COUNT, EncodedTarget
from foldseal.frozen_dataclass import identity_dataclass

# Per column and class, which allows for 1,000 of them in a table at a family-wise level of 1e-5.
_SIGNIFICANCE_LEVEL = 1e-8
_MIN_ROWS = 20
_MIN_CATEGORIES = 3
_PROBE_COUNT = 32
_MAX_SIZE_CANDIDATES = 8
_FLOAT32_ERROR = 1.2e-7
# The defaults of `min_samples_leaf` and `smoothing` in `category_encoders.TargetEncoder`.
_SIGMOID_MIDPOINT, _SIGMOID_SCALE = 20, 10
_MAX_MERGED_CATEGORIES = 64


@identity_dataclass
class _EncodedRows:
    """The numeric values of a column, their labels, and the rounding error of a value."""

    values: Floats
    labels: Floats
    tolerance: float
    prior: float

    @classmethod
    def from_mask(
        cls, encoded_values: Floats, labels: Floats, tolerance: float, row_mask: Mask | None = None
    ) -> _EncodedRows:
        """Select the numeric rows of `encoded_values`, within `row_mask` if it is given."""
        if row_mask is not None:
            encoded_values, labels = encoded_values[row_mask], labels[row_mask]
        prior = float(labels.mean()) if len(labels) else 0.0
        if not (is_numeric := get_number_mask(encoded_values)).all():
            encoded_values, labels = encoded_values[is_numeric], labels[is_numeric]
        return cls(encoded_values, labels, tolerance, prior)

    @cached_property
    def categories(self) -> tuple[Floats, Floats, Floats]:
        """The distinct values, with the row count and the label sum of each."""
        values = unique(self.values)
        codes = np.searchsorted(values, self.values)
        return values, np.bincount(codes).astype(np.float64), np.bincount(codes, self.labels)


@identity_dataclass
class EncodingVariantSignature:
    """A column that satisfies `matches` over all rows, given their `labels`."""

    description: str
    labels: Floats
    tolerance: float
    matches: Callable[[_EncodedRows], bool]

    is_conclusive: ClassVar[bool] = True

    def find_leaked_rows(self, encoded_values: Floats, fit_mask: Mask, held_out_mask: Mask) -> Mask:
        """Return the numeric rows of `held_out_mask`, unless `fit_mask` alone matches."""
        fit_rows = _EncodedRows.from_mask(encoded_values, self.labels, self.tolerance, fit_mask)
        is_leak = len(fit_rows.values) > 0 and not self.matches(fit_rows)
        return held_out_mask & get_number_mask(encoded_values) & is_leak


@identity_dataclass
class EncodingVariantDetector:
    """A detector of columns that are a smoothed or leave-one-out encoding of `target`."""

    target: EncodedTarget

    @cached_property
    def _label_summaries(self) -> list[tuple[int | None, Floats, float, float, float]]:
        """The class index, sample, mean, minimum and maximum of each target variable.

        A target variable is the numeric label, or the one-hot indicator of a class.
        """
        sample = sample_indices(len(self.target.encoded_values))
        return [
            (index, labels[sample], float(labels.mean()), float(labels.min()), float(labels.max()))
            for index in iter_class_indices(self.target)
            if np.ptp(labels := get_target_values(self.target, index)) > 0
        ]

    def detect_signature(self, encoded_values: Floats) -> EncodingVariantSignature | None:
        """Return a signature if `encoded_values` are a smoothed or leave-one-out encoding.

        The match must be statistically significant.
        """
        sample = encoded_values[sample_indices(len(encoded_values))]
        sample = sample[is_numeric := get_number_mask(sample)]
        if len(sample) < _MIN_ROWS or not len(fractions := sample[sample != np.rint(sample)]):
            return None
        minimum, maximum = sample.min(), sample.max()
        for class_index, label_sample, prior, min_label, max_label in self._label_summaries:
            margin = _FLOAT32_ERROR * max(abs(min_label), abs(max_label))
            if not min_label - margin <= minimum < maximum <= max_label + margin:
                continue
            if not _is_calibrated(sample, label_sample[is_numeric], prior):
                continue
            tolerance = compute_median_tolerance(fractions)
            if tolerance > 1e-3 * (max_label - min_label):
                continue
            # Arithmetic error, or the error of a cast, which is largest for the largest value.
            is_cast = (sample.astype(np.float32) == sample).all()
            tolerance = max(tolerance, margin if is_cast else margin * 1e-5)
            labels = get_target_values(self.target, class_index)
            rows = _EncodedRows.from_mask(encoded_values, labels, tolerance)
            if _has_label_sum(rows) and _count_leave_one_out_categories(rows) >= _MIN_CATEGORIES:
                description = "equals the mean label of the other rows in its category"
                return EncodingVariantSignature(description, labels, tolerance, _has_label_sum)
            if len(unique(sample)) < 0.95 * len(sample) and (
                _compute_smoothing_log_probability(rows) < log(_SIGNIFICANCE_LEVEL)
            ):
                description = "equals a smoothed mean label in each of its categories"
                return EncodingVariantSignature(description, labels, tolerance, _is_smoothed)
        return None


def iter_class_indices(target: EncodedTarget) -> Iterator[int | None]:
    """Yield None for labels that are numbers, and the index of each class."""
    if get_number_mask(target.encoded_values).all():
        yield None
    if not target.is_numeric and target.unique_count <= MAX_CLASS_COUNT:
        yield from range(target.unique_count)


def get_target_values(target: EncodedTarget, class_index: int | None) -> Floats:
    """Return the 0/1 indicator of `class_index`, or the numeric labels if it is None."""
    return (
        target.encoded_values
        if class_index is None
        else (target.label_codes == class_index).astype(np.float64)
    )


def _is_calibrated(values: Floats, labels: Floats, prior: float) -> bool:
    """Return whether the sampled `labels` are consistent with the expectations `values`.

    Expectations farther from `prior` are also accepted. The tolerance allows for the negative
    correlation within a leave-one-out category.
    """
    offsets = values - prior
    label_variance = float(np.square(labels - prior).mean())
    products = (labels - values) * offsets
    slack = 5 * float(products.std()) / sqrt(len(values))
    return bool(
        products.mean() >= -slack - min(0.15 * label_variance, 2 * float(offsets.var()))
        and abs(offsets.mean()) <= offsets.std()
    )


def _has_label_sum(rows: _EncodedRows) -> bool:
    """Return whether the sum of the values in `rows` equals the sum of the labels.

    This holds in each category of a leave-one-out encoding, except that a single-row category may
    be encoded as the prior.
    """
    residuals = rows.values - rows.labels
    total, tolerance = float(residuals.sum()), rows.tolerance * len(residuals)
    singleton_total = float(residuals[np.abs(rows.values - rows.prior) <= rows.tolerance].sum())
    return min(abs(total), abs(total - singleton_total)) <= tolerance


def _count_leave_one_out_categories(rows: _EncodedRows) -> int:
    """Return the number of exact categories found from probe rows, up to `_MIN_CATEGORIES`."""
    first_rows = set[int]()
    for probe in sample_indices(len(rows.values), _PROBE_COUNT).tolist():
        if (members := _find_leave_one_out_category(rows, probe)) is not None:
            first_rows.add(int(members.argmax()))
            if len(first_rows) == _MIN_CATEGORIES:
                break
    return len(first_rows)


def _find_leave_one_out_category(rows: _EncodedRows, probe: int) -> Mask | None:
    """Return the mask of a leave-one-out category that contains the row `probe`, or None.

    In a category of n rows, the label is linear in the value, with the slope 1 - n.
    """
    value_steps, label_steps = rows.values - rows.values[probe], rows.labels - rows.labels[probe]
    is_equal = (np.abs(value_steps) <= rows.tolerance) & (label_steps == 0)
    with np.errstate(all="ignore"):
        sizes = np.rint(1 - label_steps / value_steps)
        is_collinear = np.abs(value_steps + label_steps / (sizes - 1)) <= 2 * rows.tolerance
    is_collinear &= (sizes >= 3) & (sizes <= 2 * len(sizes))
    candidates = unique(sizes[is_collinear])
    counts = np.bincount(np.searchsorted(candidates, sizes[is_collinear])) + is_equal.sum()
    order = np.argsort(np.abs(counts / candidates - 1), kind="stable")
    for size in candidates[order[:_MAX_SIZE_CANDIDATES]]:
        members: Mask = is_equal | (is_collinear & (sizes == size))
        labels = rows.labels[members]
        if len(labels) < 3:
            continue
        # Categories with equal sizes and label sums are indistinguishable.
        row_count = len(labels) if len(labels) % size else size
        expected = (labels.mean() * row_count - labels) / (row_count - 1)
        if np.abs(rows.values[members] - expected).max() <= rows.tolerance:
            return members
    return None


def _is_smoothed(rows: _EncodedRows) -> bool:
    return _compute_smoothing_log_probability(rows) <= 0


def _compute_smoothing_log_probability(rows: _EncodedRows) -> float:
    """Return the log probability of a chance match with a smoothing formula, or 1 if none holds."""
    if not _MIN_CATEGORIES <= len(rows.categories[0]) <= len(rows.values) / 2:
        return 1
    return min(_match_additive_smoothing(rows), _match_sigmoid_smoothing(rows))


def _match_additive_smoothing(rows: _EncodedRows) -> float:
    """Return the log probability that `rows` match additive smoothing by chance.

    Return 1 if they do not match `(sum + weight * prior) / (count + weight)`. Categories with equal
    values satisfy this formula jointly, with a multiple of the weight.
    """
    values, counts, sums = rows.categories
    offsets, residuals = values - rows.prior, sums - values * counts
    if (is_informative := np.abs(offsets) > 4 * rows.tolerance).sum() < _MIN_CATEGORIES:
        return 1
    offsets, counts = offsets[is_informative], counts[is_informative]
    weights = residuals[is_informative] / offsets
    errors = 1.5 * rows.tolerance * (counts + np.abs(weights)) / np.abs(offsets)
    is_unmerged = weights - errors <= (weights + errors).min()
    reference = int(np.where(is_unmerged, errors, np.inf).argmin())
    if (weight := weights[reference]) <= 0:
        return 1
    multiples = np.rint(weights / weight).clip(1, counts)
    errors += multiples * errors[reference]
    if (np.abs(weights - multiples * weight) > errors).any():
        return 1
    # An estimate from other rows would differ by about one standard error, and could then match
    # any multiple within that range.
    spreads = rows.labels.std() * np.sqrt(counts) / np.abs(offsets)
    probabilities = (2 * errors / np.minimum(spreads, weight)).clip(max=1)
    return float(np.log(np.delete(probabilities, reference)).sum())


def _match_sigmoid_smoothing(rows: _EncodedRows) -> float:
    """Return the log probability that `rows` match sigmoid smoothing by chance.

    Sigmoid smoothing is a weighted average of the category mean and the prior. Return 1 if `rows`
    do not match. Categories with equal values are assumed to have equal sizes.
    """
    values, counts, sums = rows.categories
    multiples = np.arange(1, _MAX_MERGED_CATEGORIES + 1)[:, None]
    sample = sample_indices(len(values))
    values, counts, means = values[sample], counts[sample], (sums / counts)[sample]
    blend = 1 / (1 + np.exp((_SIGMOID_MIDPOINT - counts / multiples) / _SIGMOID_SCALE))
    is_match = np.abs(rows.prior + blend * (means - rows.prior) - values) <= rows.tolerance
    is_divisor = counts % multiples == 0
    is_match = (is_match & is_divisor).any(axis=0)
    # Rounding can merge categories of different sizes.
    if is_match.mean() < 0.9:
        return 1
    standard_errors = blend[0] * rows.labels.std() / np.sqrt(counts)
    probabilities = (2 * rows.tolerance * is_divisor.sum(axis=0) / standard_errors).clip(max=1)
    return float(np.log(probabilities[is_match]).sum())
