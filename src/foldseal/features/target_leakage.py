"""Detection of feature columns that determine or predict the label, independently of the split."""

from collections.abc import Iterator
from functools import cached_property
from math import isqrt, lgamma, log

import numpy as np

from foldseal.columnar.arrays import (
    Floats,
    Ints,
    Mask,
    argsort_stable,
    combine_codes,
    compute_auc,
    compute_ranks,
    factorize,
    find_run_starts,
    sample_indices,
    unique,
)
from foldseal.dataset.dataset import require_not_none
from foldseal.features.backward_changes import is_backward_change
from foldseal.features.cross_sections import CrossSectionDetector
from foldseal.features.duplicates import is_row_id_column, nullify_text_outliers
from foldseal.features.encoding import get_number_mask
from foldseal.features.label_associations import (
    AssociationMetric,
    ExactRelation,
    InconclusiveReason,
    InconclusiveRelation,
    LabelAssociation,
    LaggedLabel,
    NearCopy,
    RelationType,
    StrongAssociation,
)
from foldseal.features.matrix import FeatureMatrix
from foldseal.features.near_copies import find_near_copy
from foldseal.features.target import (
    EncodedTarget,
    compute_match_tolerance,
    compute_segment_ids,
    nullify_placeholders,
)
from foldseal.frozen_dataclass import identity_dataclass

# Lags in rows, by ascending magnitude. A negative lag refers to a later row.
_LAGS = np.array(sorted([*range(-32, 0), *range(1, 367)], key=abs))
_SAMPLE_ROW_COUNT = 128
# The number of label changes that a lagged match must exceed to be significant.
_MIN_LABEL_CHANGES, _MIN_NUMERIC_LABEL_CHANGES = 16, 8

# A monotonic column with fewer distinct values does not determine the label.
_MIN_MONOTONIC_VALUES = 10
_MIN_ROWS_PER_CODE = 5
_MAX_LABEL_BINS = 20
# The number of labels that estimate local density, and the maximum ratio of their spacing across a
# bin edge to their spacing beside it.
_DENSITY_WINDOW_SIZE, _MAX_SPACING_RATIO = 20, 1.75

_MIN_ROWS = 20
# A strong legitimate feature often separates fewer rows than this from a majority class.
_MIN_MINORITY_ROWS = 8
_MIN_ROWS_PER_VALUE = 10
_MAX_QUANTILE_BINS = 32
# A threshold for `StrongAssociation.normalized_score`.
_MIN_STRONG_SCORE = 0.9
# The threshold for a sample is lower, because a sample may underestimate the score.
_MIN_SAMPLE_SCORE = 0.75

# The family-wise level for all columns of a table.
_SIGNIFICANCE_LEVEL = 1e-4
# Stricter, because a strong legitimate feature orders a few dozen rows far more often than a
# shuffle.
_ORDINAL_SIGNIFICANCE_LEVEL = 1e-9
# The maximum variation of a smooth function's slope, relative to that of the label's steps.
_MAX_SLOPE_VARIATION = 0.1
_MIN_SMOOTHNESS_STEPS = 10


@identity_dataclass
class LaggedLabelDetector:
    """A detector of columns that contain another row's label before it is known."""

    features: FeatureMatrix
    target: EncodedTarget

    @property
    def _series_order(self) -> Ints:
        return self.target.series_order

    @cached_property
    def _segment_ids(self) -> Ints:
        return compute_segment_ids(self.target.dataset, self._series_order)

    @cached_property
    def _lag_sample(self) -> tuple[Ints, Floats]:
        """A sample of row indices, and their lagged labels for each of `_LAGS`."""
        series_indices = sample_indices(len(self._series_order), _SAMPLE_ROW_COUNT)
        # Include the rows at which the label changes, to cover rare classes.
        change_indices = np.flatnonzero(
            find_run_starts(self.target.label_codes[self._series_order])
        )
        series_indices = np.concatenate(
            [series_indices, change_indices[sample_indices(len(change_indices), _SAMPLE_ROW_COUNT)]]
        )
        lagged_rows, exists = self._find_lagged_rows(series_indices, _LAGS[:, None])
        return self._series_order[series_indices], np.where(
            exists, self.target.encoded_values[lagged_rows], np.nan
        )

    def detect_lagged_label(self, encoded_values: Floats) -> LaggedLabel | None:
        """Return the smallest lag that matches `encoded_values`, if every matching lag leaks."""
        rows, labels = self._lag_sample
        is_match = self._match_labels(encoded_values[rows], labels)
        is_comparable = ~np.isnan(encoded_values[rows]) & ~np.isnan(labels)
        is_candidate_lag = (is_match == is_comparable).all(axis=1) & (is_comparable.sum(axis=1) > 1)
        matches = [
            match
            for lag in _LAGS[is_candidate_lag][:8]
            if (match := self._match_lag(encoded_values, int(lag)))
        ]
        # A seasonal label also matches a longer lag, at which it is already known.
        if not matches or not all(len(match.row_indices) for match in matches):
            return None
        return None if self._is_backward_change(encoded_values, matches[0].lag) else matches[0]

    def _is_backward_change(self, encoded_values: Floats, lag: int) -> bool:
        """Return whether `encoded_values` are a feature's change within the last `lag` rows."""
        if lag < 0:
            return False
        indices = np.flatnonzero(get_number_mask(encoded_values)[self._series_order])
        indices = indices[self._find_lagged_rows(indices, lag)[1]]
        indices = indices[sample_indices(len(indices), _SAMPLE_ROW_COUNT)]
        window_rows, _ = self._find_lagged_rows(indices, np.arange(lag + 1)[:, None])
        values = encoded_values[window_rows[0]]
        return is_backward_change(values, window_rows, self.features, self.target)

    def _match_lag(self, encoded_values: Floats, lag: int) -> LaggedLabel | None:
        """Return a `LaggedLabel` if `encoded_values` equal the label at `lag` in all rows."""
        lagged_rows, exists = self._find_lagged_rows(
            np.arange(len(encoded_values), dtype=np.int32), lag
        )
        exists &= ~np.isnan(encoded_values)[self._series_order]
        rows, lagged_rows = self._series_order[exists], lagged_rows[exists]
        min_changes = _MIN_NUMERIC_LABEL_CHANGES if self.target.is_numeric else _MIN_LABEL_CHANGES
        if np.count_nonzero(find_run_starts(encoded_values[rows])) <= min_changes:
            return None
        if not self._match_labels(
            encoded_values[rows], self.target.encoded_values[lagged_rows]
        ).all():
            return None
        # A label that is known at the row's time is not a leak, such as yesterday's next-day
        # return.
        times = require_not_none(self.target.dataset.times)
        return LaggedLabel(
            lag, np.sort(rows[times.label_time_codes[lagged_rows] > times.time_codes[rows]])
        )

    def _find_lagged_rows(self, series_indices: Ints, lag: Ints | int) -> tuple[Ints, Mask]:
        """Return the row `lag` before each of `series_indices`, and whether it exists."""
        lagged_indices = series_indices - lag
        clipped_indices = lagged_indices.clip(0, len(self._series_order) - 1)
        exists = (clipped_indices == lagged_indices) & (
            self._segment_ids[clipped_indices] == self._segment_ids[series_indices]
        )
        return self._series_order[clipped_indices], exists

    def _match_labels(self, encoded_values: Floats, labels: Floats) -> Mask:
        """Return the mask of `encoded_values` that equal `labels`, allowing for rounding."""
        is_match: Mask = encoded_values == labels
        if self.target.is_numeric:
            is_match |= np.abs(encoded_values - labels) <= compute_match_tolerance(encoded_values)
        return is_match


def iter_exact_relations(encoded_values: Floats, target: EncodedTarget) -> Iterator[ExactRelation]:
    """Yield the exact relations of `encoded_values` with `target`, simplest first.

    A sample of rows excludes most columns before they are sorted.
    """
    is_null = np.isnan(encoded_values)
    if not target.is_numeric and _is_class_indicator(is_null, target):
        yield ExactRelation(
            RelationType.MISSINGNESS,
            np.arange(len(encoded_values)),
            _compute_log_probability(is_null[target.independent_row_mask], 2),
        )
    # With more than two classes, a word such as "many" may legitimately indicate one of them.
    elif target.unique_count == 2 and _is_class_indicator(
        is_numeric := get_number_mask(encoded_values), target
    ):
        yield ExactRelation(
            RelationType.NON_NUMERIC,
            np.arange(len(encoded_values)),
            _compute_log_probability(is_numeric[target.independent_row_mask], 2),
        )
    sample = target.sample_indices[~is_null[target.sample_indices]]
    if (
        len(sample) > 1
        and not _SortedColumn.from_values(encoded_values, sample, target).may_determine_label
    ):
        return
    if len(rows := np.flatnonzero(~is_null)) > 1:
        yield from _iter_value_relations(_SortedColumn.from_values(encoded_values, rows, target))


def find_indicated_class(encoded_values: Floats, target: EncodedTarget) -> int | None:
    """Return the class of `target` for which `encoded_values` is a one-hot indicator.

    Return None if there is no such class, or if `target` is not multiclass.
    """
    if target.is_numeric or target.unique_count < 3 or not (is_one := encoded_values == 1).any():
        return None
    code = int(target.label_codes[np.argmax(is_one)])
    return code if np.array_equal(is_one, target.label_codes == code) else None


def build_one_hot_relation(target: EncodedTarget) -> ExactRelation:
    """Return the relation of a set of columns that one-hot encode `target`."""
    log_probability = _compute_log_probability(target.label_codes[target.independent_row_mask], 1)
    return ExactRelation(RelationType.ONE_HOT, np.arange(len(target.label_codes)), log_probability)


def find_strong_association(
    encoded_values: Floats, target: EncodedTarget
) -> StrongAssociation | None:
    """Return a strong association of `encoded_values` with `target`, screening on a sample."""
    for measure in (_measure_rank_association, _measure_lookup_accuracy):
        estimate = measure(
            encoded_values[target.sample_indices], target.label_codes[target.sample_indices], target
        )
        if estimate and estimate.normalized_score >= _MIN_SAMPLE_SCORE:
            association = measure(encoded_values, target.label_codes, target)
            if association and association.normalized_score >= _MIN_STRONG_SCORE:
                return association
    return None


_ORDINAL_RELATION_TYPES = (RelationType.THRESHOLD, RelationType.MONOTONE, RelationType.BINNING)


def find_label_associations(
    features: FeatureMatrix, target: EncodedTarget
) -> Iterator[tuple[str, LabelAssociation]]:
    """Yield the name and association of each column of `features` that is related to `target`."""
    lag_detector = LaggedLabelDetector(features, target) if target.dataset.times else None
    is_panel = target.dataset.times and target.dataset.ids
    cross_section_detector = CrossSectionDetector(target) if is_panel else None
    indicated_classes = {}
    for column, name in enumerate(features.column_names):
        encoded_values = nullify_placeholders(target.rows.take(features[column]), target.dataset)
        association = (
            _find_exact_relation(name, encoded_values, target, len(features.column_names))
            or _find_numeric_relation(name, encoded_values, target, len(features.column_names))
            or (lag_detector and lag_detector.detect_lagged_label(encoded_values))
            or find_near_copy(encoded_values, target)
            or (
                cross_section_detector
                and cross_section_detector.detect_monotone_relation(encoded_values)
            )
            or find_strong_association(encoded_values, target)
        )
        if association:
            yield name, association
        if (
            not isinstance(association, ExactRelation | NearCopy)
            and (code := find_indicated_class(encoded_values, target)) is not None
        ):
            indicated_classes[name] = code
    # An indicator of one class may be legitimate. A one-hot encoding covers all classes but at most
    # one.
    if indicated_classes and len(set(indicated_classes.values())) >= target.unique_count - 1:
        one_hot = build_one_hot_relation(target)
        if one_hot.log_probability + target.unique_count * log(len(features.column_names)) < log(
            _SIGNIFICANCE_LEVEL
        ):
            yield from ((name, one_hot) for name in indicated_classes)


@identity_dataclass
class _SortedColumn:
    """The rows of a column, sorted by value."""

    target: EncodedTarget
    row_indices: Ints
    encoded_values: Floats
    # The start index, minimum label code and maximum label code of each run of equal values.
    run_starts: Ints
    min_label_codes: Ints
    max_label_codes: Ints

    @classmethod
    def from_values(
        cls, encoded_values: Floats, rows: Ints, target: EncodedTarget
    ) -> _SortedColumn:
        """Sort the `rows` of `encoded_values`, and compute the label range of each value."""
        rows = rows[np.argsort(encoded_values[rows])]
        starts, labels = (
            np.flatnonzero(find_run_starts(encoded_values[rows])),
            target.label_codes[rows],
        )
        min_codes, max_codes = (
            np.minimum.reduceat(labels, starts),
            np.maximum.reduceat(labels, starts),
        )
        return cls(target, rows, encoded_values[rows], starts, min_codes, max_codes)

    @property
    def determines_label(self) -> bool:
        return bool((self.min_label_codes == self.max_label_codes).all())

    @property
    def is_monotonic(self) -> bool:
        """Whether the label is monotonic in the column, or its classes are split by thresholds."""
        if not self.target.is_numeric:
            # Each class must occupy one contiguous range of values.
            run_count = np.count_nonzero(find_run_starts(self.min_label_codes))
            return self.determines_label and run_count == len(unique(self.min_label_codes))
        is_increasing = (self.max_label_codes[:-1] <= self.min_label_codes[1:]).all()
        return bool(is_increasing or (self.min_label_codes[:-1] >= self.max_label_codes[1:]).all())

    @property
    def is_label_binning(self) -> bool:
        """Whether the column has few values, and their label ranges do not overlap."""
        if not self.target.is_numeric or len(self.run_starts) > _MAX_LABEL_BINS:
            return False
        return bool((np.sort(self.max_label_codes)[:-1] < np.sort(self.min_label_codes)[1:]).all())

    @property
    def may_determine_label(self) -> bool:
        """Whether these rows are consistent with some exact relation."""
        has_repeats = len(self.run_starts) < 0.9 * len(self.row_indices)
        return self.is_monotonic or self.is_label_binning or (self.determines_label and has_repeats)


def _iter_value_relations(column: _SortedColumn) -> Iterator[ExactRelation]:
    """Yield the copy, recoding, binning, threshold and monotonic relations of `column`."""
    target, encoded_values, rows = column.target, column.encoded_values, column.row_indices
    value_count, class_count = len(column.run_starts), len(unique(target.label_codes[rows]))
    if value_count < 2 or class_count < 2:
        return
    is_independent = target.independent_row_mask[rows]
    labels = target.label_codes[rows[is_independent]]

    def build_relation(relation_type: RelationType, log_probability: float) -> ExactRelation:
        return ExactRelation(relation_type, np.sort(rows), log_probability)

    if np.array_equal(encoded_values, target.encoded_values[rows]):
        yield build_relation(RelationType.COPY, _compute_log_probability(labels, 1))
    # A high-cardinality column may only identify entities that each have one label.
    has_few_values = value_count <= max(
        isqrt(len(rows)), min(class_count, len(rows) // _MIN_ROWS_PER_CODE)
    )
    if column.determines_label and has_few_values:
        log_mapping_count = (
            lgamma(class_count + 1)
            if value_count == class_count
            else value_count * log(class_count)
        )
        yield build_relation(
            RelationType.RECODING, _compute_log_probability(labels, 1) + log_mapping_count
        )
    run_lengths = np.diff(column.run_starts, append=len(rows))
    value_codes = np.repeat(np.arange(value_count), run_lengths)[is_independent]
    if column.is_label_binning and _has_edge_in_dense_region(
        target.encoded_values[rows], run_lengths[np.argsort(column.min_label_codes)]
    ):
        yield build_relation(
            RelationType.BINNING, _compute_log_probability(value_codes, 1) + lgamma(value_count + 1)
        )
    if not (get_number_mask(encoded_values) | np.isinf(encoded_values)).all():
        return
    if not target.is_numeric:
        if column.is_monotonic:
            yield build_relation(
                RelationType.THRESHOLD,
                _compute_log_probability(labels, 1) + lgamma(class_count + 1),
            )
        return
    has_many_values = value_count >= _MIN_MONOTONIC_VALUES and run_lengths.max() <= len(rows) / 2
    if column.is_monotonic and (column.determines_label or has_many_values):
        log_probability = max(
            _compute_log_probability(labels, 2), _compute_log_probability(value_codes, 2)
        )
        yield build_relation(
            RelationType.LINEAR
            if _is_linear_in_label(encoded_values, target.encoded_values[rows])
            else RelationType.MONOTONE,
            log_probability,
        )


def _is_linear_in_label(encoded_values: Floats, labels: Floats) -> bool:
    """Return whether `encoded_values` are a linear function of `labels`."""
    if np.isinf(encoded_values).any():
        return False
    scaled_values, scaled_labels = (
        array / np.abs(array).max() for array in (encoded_values, labels)
    )
    return bool(abs(np.corrcoef(scaled_values, scaled_labels)[0, 1]) > 1 - 1e-10)


def _has_edge_in_dense_region(labels: Floats, bin_sizes: Ints) -> bool:
    """Return whether a bin edge lies in a dense region of `labels`.

    Natural categories are separated by gaps, whereas bins derived from the label are not.
    """
    labels, half_window = np.sort(labels), _DENSITY_WINDOW_SIZE // 2
    edges = np.cumsum(bin_sizes)
    edges = edges[(edges >= 3 * half_window) & (edges < len(labels) - 3 * half_window)]
    width_across = labels[edges + half_window] - labels[edges - half_window]
    width_beside = (
        labels[edges + 3 * half_window] - labels[edges - 3 * half_window] - width_across
    ) / 2
    gaps = labels[edges] - labels[edges - 1]
    return bool(
        ((width_across < _MAX_SPACING_RATIO * width_beside) & (gaps < width_across / 4)).any()
    )


def _is_class_indicator(row_mask: Mask, target: EncodedTarget) -> bool:
    """Return whether `row_mask` or its complement selects exactly one class."""
    if not row_mask.any() or row_mask.all():
        return False
    # Compare each mask with the class of its first row.
    return any(
        np.array_equal(mask, target.label_codes == target.label_codes[np.argmax(mask)])
        for mask in (row_mask, ~row_mask)
    )


def _has_small_minority(codes: Ints) -> bool:
    """Return whether `codes` have a majority value and too few other values to test."""
    majority_count = int(np.bincount(codes, minlength=1).max())
    return len(codes) - majority_count < min(_MIN_MINORITY_ROWS, majority_count)


def _compute_log_probability(codes: Ints, outcome_count: int) -> float:
    """Return the log probability that shuffling `codes` gives one of `outcome_count` sequences.

    Return 0 if fewer than `_MIN_MINORITY_ROWS` of `codes` differ from a majority.
    """
    if _has_small_minority(codes):
        return 0.0
    size_counts = np.bincount(np.bincount(codes))
    log_permutation_count = sum(
        int(size_counts[group_size]) * lgamma(group_size + 1)
        for group_size in np.flatnonzero(size_counts).tolist()
    )
    return float(log(outcome_count) + log_permutation_count - lgamma(len(codes) + 1))


def _measure_rank_association(
    encoded_values: Floats, labels: Ints, target: EncodedTarget
) -> StrongAssociation | None:
    """Return the AUC for two classes, the rank correlation for a numeric label, or None."""
    is_numeric = get_number_mask(encoded_values)
    encoded_values, labels = encoded_values[is_numeric], labels[is_numeric]
    if len(encoded_values) < _MIN_ROWS or np.ptp(encoded_values) == 0 or np.ptp(labels) == 0:
        return None
    if target.unique_count == 2:
        positive_count = int(np.count_nonzero(labels))
        negative_count = len(labels) - positive_count
        # A very small class lies at the extreme of some column by chance.
        if min(positive_count, negative_count) < _MIN_ROWS // 4:
            return None
        value_codes, value_count = factorize(encoded_values)
        positives_per_value = np.bincount(value_codes[labels == 1], minlength=value_count)
        auc = compute_auc(positives_per_value, np.bincount(value_codes) - positives_per_value)
        max_auc = max(auc, 1 - auc)
        return StrongAssociation(AssociationMetric.AUC, max_auc, 2 * max_auc - 1)
    if not target.is_numeric:
        return None
    correlation = float(np.corrcoef(compute_ranks(encoded_values), compute_ranks(labels))[0, 1])
    return StrongAssociation(AssociationMetric.RANK_CORRELATION, correlation, abs(correlation))


def _measure_lookup_accuracy(
    encoded_values: Floats, labels: Ints, target: EncodedTarget
) -> StrongAssociation | None:
    """Return the majority-class accuracy on `labels` per value or bin of `encoded_values`."""
    if target.is_numeric or len(encoded_values) < _MIN_ROWS:
        return None
    # Derive the limit from the table's row count, because a sample's cardinality is not
    # representative.
    max_value_count = target.dataset.row_count // _MIN_ROWS_PER_VALUE
    is_numeric, bin_count = (
        get_number_mask(encoded_values),
        min(max_value_count, _MAX_QUANTILE_BINS),
    )
    if len(unique(encoded_values[is_numeric])) > bin_count:
        encoded_values = encoded_values.copy()
        encoded_values[is_numeric] = (
            compute_ranks(encoded_values[is_numeric]) * bin_count // is_numeric.sum()
        )
    value_codes, value_count = factorize(encoded_values.view(np.uint64))
    if value_count > max_value_count:
        return None
    pair_codes, _ = factorize(
        combine_codes([(value_codes, value_count), (labels, target.unique_count)])[0]
    )
    majority_counts = np.zeros(value_count, np.intp)
    np.maximum.at(majority_counts, value_codes, np.bincount(pair_codes)[pair_codes])
    correct_count, baseline_count = int(majority_counts.sum()), int(np.bincount(labels).max())
    if len(encoded_values) - baseline_count < _MIN_ROWS // 4:
        return None
    return StrongAssociation(
        AssociationMetric.ACCURACY,
        correct_count / len(encoded_values),
        (correct_count - baseline_count) / (len(encoded_values) - baseline_count),
    )


def _find_exact_relation(
    name: str, encoded_values: Floats, target: EncodedTarget, column_count: int
) -> ExactRelation | InconclusiveRelation | None:
    """Return the first significant exact relation, or else an inconclusive one, or None.

    The significance level is divided by `column_count`, the number of columns tested.
    """
    inconclusive = None
    for relation in iter_exact_relations(encoded_values, target):
        is_ordinal = relation.relation_type in _ORDINAL_RELATION_TYPES
        if relation.log_probability > log(
            (_ORDINAL_SIGNIFICANCE_LEVEL if is_ordinal else _SIGNIFICANCE_LEVEL) / column_count
        ):
            covers_all_rows = len(relation.row_indices) == len(encoded_values)
            is_rare = relation.log_probability == 0
            reason = InconclusiveReason.RARE_CLASS if is_rare else InconclusiveReason.FEW_ROWS
            inconclusive = (
                InconclusiveRelation(reason, len(encoded_values))
                if covers_all_rows
                else inconclusive
            )
        elif is_ordinal and _is_row_order_artifact(name, encoded_values, target):
            inconclusive = InconclusiveRelation(
                InconclusiveReason.ROW_ORDER, len(relation.row_indices)
            )
        else:
            return relation
    return inconclusive


def _find_numeric_relation(
    name: str, encoded_values: Floats, target: EncodedTarget, column_count: int
) -> ExactRelation | InconclusiveRelation | None:
    """Return the exact relation of `encoded_values`, ignoring text outliers like `#DIV/0!`."""
    numbers = nullify_text_outliers(encoded_values)
    return None if numbers is None else _find_exact_relation(name, numbers, target, column_count)


def _is_row_order_artifact(name: str, encoded_values: Floats, target: EncodedTarget) -> bool:
    """Return whether column `name` is a row id, or is monotonic in row or time order."""
    if not target.is_numeric and is_row_id_column(name, encoded_values):
        return True
    if target.is_numeric and _is_smooth_in_label(
        encoded_values[target.sample_indices], target.encoded_values[target.sample_indices]
    ):
        return False
    times = target.dataset.times
    for ordered_values in (
        encoded_values,
        *([encoded_values[argsort_stable(times.time_codes)]] if times else []),
    ):
        non_null_values = ordered_values[~np.isnan(ordered_values)]
        if (non_null_values[1:] >= non_null_values[:-1]).all() or (
            non_null_values[1:] <= non_null_values[:-1]
        ).all():
            return True
    return False


def _is_smooth_in_label(encoded_values: Floats, labels: Floats) -> bool:
    """Return whether the differences of `encoded_values` scale with those of `labels`.

    A row index does not have this property.
    """
    order = np.argsort(labels)
    with np.errstate(all="ignore"):
        log_value_steps, log_label_steps = (
            np.log(np.abs(np.diff(array[order]))) for array in (encoded_values, labels)
        )
    is_finite = np.isfinite(log_value_steps) & np.isfinite(log_label_steps)
    log_value_steps, log_label_steps = log_value_steps[is_finite], log_label_steps[is_finite]
    if len(log_value_steps) < _MIN_SMOOTHNESS_STEPS:
        return False
    slope_variation, label_variation = (
        np.median(np.abs(np.diff(array)))
        for array in (log_value_steps - log_label_steps, log_label_steps)
    )
    return bool(slope_variation < _MAX_SLOPE_VARIATION * label_variation)
