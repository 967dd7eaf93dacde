"""Detection of preprocessing that was fitted on held-out rows.

Scaling, mean imputation and target encoding each leave an exact signature in a column. Signatures
are detected once. One is a leak in a split whose fit rows alone would not produce it.
"""

from collections.abc import Iterator
from functools import cached_property
from math import log, sqrt
from typing import ClassVar

import numpy as np

from foldseal.columnar.arrays import (
    Floats,
    Ints,
    Mask,
    factorize,
    indices_to_mask,
    sample_indices,
    unique,
)
from foldseal.dataset.dataset import Dataset
from foldseal.dataset.schema import TRAIN, VALIDATION
from foldseal.dataset.selection import RangeSelection, RowSelection, mask_to_selection
from foldseal.features.class_imputation import ClassImputationDetector, ClassImputationSignature
from foldseal.features.collision_model import compute_log_poisson_bound
from foldseal.features.encoding import (
    compute_median_tolerance,
    compute_rounding_tolerance,
    get_number_mask,
)
from foldseal.features.matrix import FeatureMatrix
from foldseal.features.target import EncodedTarget, resolve_null_tokens
from foldseal.features.target_encoding_variants import (
    EncodingVariantDetector,
    EncodingVariantSignature,
    get_target_values,
    iter_class_indices,
)
from foldseal.frozen_dataclass import frozen_dataclass, identity_dataclass
from foldseal.results.formatting import format_count

_ENCODING_SIGNIFICANCE_LEVEL = 1e-6

_SIGNATURE_SIGNIFICANCE_LEVEL = 1e-5
_TABLE_SIGNIFICANCE_LEVEL = 1e-4
# A product of two probabilities is below p more often than p, and each ddof is another trial.
_JOINT_PROBABILITY_FACTOR = 50
_MIN_ROWS = 4
_FREQUENCY_WINDOW_STEPS = 16
_FLOAT32_ERROR = 2e-6


@identity_dataclass
class TargetEncodingSignature:
    """A column in which each value is the mean label of the rows with that value.

    The mean is the relative frequency of class `class_index`, or if that is None, the label mean.
    """

    target: EncodedTarget
    class_index: int | None
    category_count: int

    is_conclusive: ClassVar[bool] = True

    @property
    def description(self) -> str:
        return f"equals the mean label in each of its {self.category_count:,} categories"

    def find_leaked_rows(self, encoded_values: Floats, fit_mask: Mask, held_out_mask: Mask) -> Mask:
        """Return the rows of `held_out_mask` whose category has another mean in `fit_mask`."""
        is_numeric = get_number_mask(encoded_values)
        categories = _CategoryMeans.from_values(
            encoded_values[is_numeric],
            get_target_values(self.target, self.class_index)[is_numeric],
        )
        is_leaked_category = categories.mixed_label_mask & ~categories.match_label_means(
            fit_mask[is_numeric]
        )
        is_leaked = np.zeros(len(encoded_values), bool)
        is_leaked[is_numeric] = is_leaked_category[categories.codes]
        return is_leaked & held_out_mask


@identity_dataclass
class TargetEncodingDetector:
    """A detector of columns that are a target encoding of `target`."""

    target: EncodedTarget

    @cached_property
    def _label_means(self) -> dict[int | None, float]:
        """The frequency of each class by index, and the mean of a numeric label under None."""
        return {
            class_index: float(get_target_values(self.target, class_index).mean())
            for class_index in iter_class_indices(self.target)
        }

    def detect_signature(self, encoded_values: Floats) -> TargetEncodingSignature | None:
        """Return a signature if `encoded_values` equal the per-category label means.

        The match must be statistically significant.
        """
        is_numeric = get_number_mask(encoded_values)
        for class_index in self._iter_candidate_classes(encoded_values, is_numeric):
            labels = get_target_values(self.target, class_index)[is_numeric]
            categories = _CategoryMeans.from_values(encoded_values[is_numeric], labels)
            is_mixed = categories.mixed_label_mask
            if (
                not is_mixed.any()
                or not categories.match_label_means(np.ones(len(labels), bool)).all()
            ):
                continue
            # An estimate from other rows would differ by about one standard error.
            standard_errors = labels.std() / np.sqrt(np.bincount(categories.codes)[is_mixed])
            if np.log((categories.tolerances[is_mixed] / standard_errors).clip(max=1)).sum() < log(
                _ENCODING_SIGNIFICANCE_LEVEL
            ):
                return TargetEncodingSignature(self.target, class_index, len(categories.values))
        return None

    def _iter_candidate_classes(
        self, encoded_values: Floats, is_numeric: Mask
    ) -> Iterator[int | None]:
        """Yield the classes whose label mean equals the column mean, as a fast prefilter."""
        is_all_numeric = is_numeric.all()
        numbers = encoded_values if is_all_numeric else encoded_values[is_numeric]
        sample = numbers[sample_indices(len(numbers))]
        if not len(fractions := sample[sample != np.rint(sample)]):
            return
        mean = float(numbers.mean())
        tolerance = 10 * compute_median_tolerance(fractions) + abs(mean) * 1e-6
        for class_index, label_mean in self._label_means.items():
            if not is_all_numeric:
                label_mean = float(get_target_values(self.target, class_index)[is_numeric].mean())
            if abs(mean - label_mean) <= tolerance:
                yield class_index


LabelSignature = TargetEncodingSignature | EncodingVariantSignature | ClassImputationSignature


@identity_dataclass
class LabelSignatureDetector:
    """A detector of every preprocessing step that reads `target`, in `column_count` columns."""

    target: EncodedTarget
    column_count: int

    @cached_property
    def _detectors(
        self,
    ) -> tuple[TargetEncodingDetector, EncodingVariantDetector, ClassImputationDetector]:
        return (
            TargetEncodingDetector(self.target),
            EncodingVariantDetector(self.target),
            ClassImputationDetector(self.target, self.column_count),
        )

    def detect_signature(self, encoded_values: Floats) -> LabelSignature | None:
        """Return the first signature in the labelled rows of `encoded_values`, or None."""
        labelled_values = self.target.rows.take(encoded_values)
        for detector in self._detectors:
            if signature := detector.detect_signature(labelled_values):
                return signature
        return None


@frozen_dataclass
class CenteringSignature:
    """A column whose mean is 0, within `tolerance`."""

    tolerance: float

    # Some datasets are published centered, and without unit variance nothing confirms a scaler.
    is_conclusive: ClassVar[bool] = False
    description: ClassVar[str] = "has a mean of exactly 0"

    def find_leaked_rows(self, encoded_values: Floats, fit_mask: Mask, held_out_mask: Mask) -> Mask:
        """Return the numeric rows of `held_out_mask`, unless the mean over `fit_mask` is 0."""
        numbers = encoded_values[fit_mask & get_number_mask(encoded_values)]
        return (
            held_out_mask
            & get_number_mask(encoded_values)
            & (len(numbers) > 1 and not self._has_zero_mean(numbers))
        )

    def _has_zero_mean(self, numbers: Floats) -> bool:
        return bool(abs(numbers.mean()) <= 2 * self.tolerance)


@frozen_dataclass
class StandardizationSignature(CenteringSignature):
    """A column with a mean of 0 and a standard deviation of 1."""

    # The product of the probabilities that a raw normal column is as close in each statistic.
    probability: float

    is_conclusive = True
    description = "is standardised to a mean of 0 and a standard deviation of 1"


@frozen_dataclass
class MeanImputationSignature:
    """A column in which `fill_value` is the mean of the other values, within `tolerance`."""

    fill_value: float
    tolerance: float
    imputed_count: int

    is_conclusive: ClassVar[bool] = True

    @property
    def description(self) -> str:
        return f"has {format_count(self.imputed_count, 'cell')} filled with its mean"

    def find_leaked_rows(self, encoded_values: Floats, fit_mask: Mask, held_out_mask: Mask) -> Mask:
        """Return the observed rows of `held_out_mask`, unless `fit_mask` yields `fill_value`."""
        is_observed = get_number_mask(encoded_values) & (encoded_values != self.fill_value)
        fit_values = np.sort(encoded_values[fit_mask & is_observed])
        is_leaked: Mask = held_out_mask & is_observed
        return is_leaked & (not len(fit_values) or not self._matches_fill_value(fit_values))

    def _matches_fill_value(self, sorted_values: Floats) -> bool:
        """Return whether `fill_value` is the mean or the median of `sorted_values`."""
        median = sorted_values[(len(sorted_values) - 1) // 2 : len(sorted_values) // 2 + 1].mean()
        return bool(
            min(abs(sorted_values.mean() - self.fill_value), abs(median - self.fill_value))
            <= self.tolerance
        )


def detect_column_signatures(
    encoded_values: Floats, dataset: Dataset
) -> Iterator[CenteringSignature | MeanImputationSignature]:
    """Yield the scaling or mean imputation signature of `encoded_values`, if there is one."""
    is_numeric = get_number_mask(encoded_values)
    numbers = encoded_values if is_numeric.all() else encoded_values[is_numeric]
    if len(numbers) < _MIN_ROWS:
        return
    mean = float(numbers.mean())
    squares = numbers - mean
    standard_deviation = sqrt(float(np.square(squares, out=squares).mean()))
    nearest_index = int(squares.argmin())
    del squares
    if not 0 < standard_deviation < 1e100:
        return
    scaling = _detect_scaling(numbers, mean, standard_deviation, dataset)
    if scaling and _is_centered_per_time(numbers, is_numeric, dataset, scaling.tolerance):
        scaling = None
    imputation = (
        None
        if isinstance(scaling, StandardizationSignature)
        else _detect_mean_imputation(numbers, nearest_index, mean, standard_deviation)
    )
    # Require skew: a balanced design, a cyclic encoding or a counter has such a mean by symmetry.
    if (signature := imputation or scaling) and abs(
        (((numbers - mean) / standard_deviation) ** 3).mean()
    ) > 1e-7:
        yield signature


@identity_dataclass
class ColumnSignature:
    """A preprocessing signature that was detected in the `source_rows` of one column."""

    features: FeatureMatrix
    column_index: int
    signature: CenteringSignature | MeanImputationSignature | LabelSignature
    source_rows: RowSelection
    # The index in `features` of each dataset row, if `features` is the whole table. `source_rows`
    # then indexes the table too.
    member_rows: Ints | None = None

    @property
    def column_name(self) -> str:
        return self.features.column_names[self.column_index]

    def find_leaked_rows(self, fit_mask: Mask, held_out_mask: Mask) -> Mask:
        """Return the rows of `held_out_mask` that leak into the signature, given `fit_mask`."""
        if (rows := self.member_rows) is None:
            return self._find_leaked_feature_rows(fit_mask, held_out_mask)
        row_count = self.features.row_count
        return self._find_leaked_feature_rows(
            indices_to_mask(rows[fit_mask], row_count),
            indices_to_mask(rows[held_out_mask], row_count),
        )[rows]

    def _find_leaked_feature_rows(self, fit_mask: Mask, held_out_mask: Mask) -> Mask:
        """Return a mask of leaked feature rows, given `fit_mask` and `held_out_mask`."""
        take, is_leaked = self.source_rows.take, np.zeros(len(fit_mask), bool)
        encoded_values = take(self.features[self.column_index])
        is_leaked[self.source_rows.to_indices()] = self.signature.find_leaked_rows(
            encoded_values, take(fit_mask), take(held_out_mask)
        )
        return is_leaked


@identity_dataclass
class TargetEncodingTable:
    """All rows of a table with the table's labels, including test rows and purged rows."""

    features: FeatureMatrix
    # A single column, which is read only if `find_target_encodings` is called.
    label: FeatureMatrix
    member_rows: Ints

    def find_target_encodings(self, dataset: Dataset) -> list[ColumnSignature]:
        """Return the target encodings that were fitted on all labelled rows of the table."""
        labels = resolve_null_tokens(self.label[0])
        if not (rows := mask_to_selection(~np.isnan(labels))).row_count:
            return []
        detector = LabelSignatureDetector(
            EncodedTarget(Dataset(rows.row_count, dataset.location), rows.take(labels), rows),
            len(self.features.column_names),
        )
        return [
            ColumnSignature(self.features, column, signature, rows, self.member_rows)
            for column in self.features.column_indices
            if (signature := detector.detect_signature(self.features[column]))
        ]


def find_preprocessing_signatures(
    features: FeatureMatrix,
    dataset: Dataset,
    labels: Floats | None,
    full_table_features: FeatureMatrix | None,
) -> list[ColumnSignature]:
    """Return the signatures in `features`, for each candidate set of preprocessing fit rows.

    `full_table_features` also includes the rows outside `dataset`, such as purged rows.
    """
    all_rows = RangeSelection.from_range(0, dataset.row_count)
    scopes: list[tuple[RowSelection, Dataset]] = [(all_rows, dataset)]
    if dataset.split is not None and all(
        rows.row_count for rows in dataset.get_rows_by_split().values()
    ):
        # A step may be fitted on train and validation together, after the test rows are removed.
        development = dataset.get_split_rows(TRAIN, VALIDATION)
        scopes.append((development, dataset.select_rows(development)))
    targets = [
        EncodedTarget.from_dataset(dataset, labels, rows)
        for rows, _ in scopes
        if labels is not None
    ]
    detectors_by_row_count = {
        target.rows.row_count: LabelSignatureDetector(target, len(features.column_names))
        for target in targets
        if target.rows.row_count
    }

    def iter_column_signatures(column: int) -> Iterator[ColumnSignature]:
        """Yield the scaling, imputation and target encoding signatures of `column`."""
        encoded_values = features[column]
        for rows, scope_dataset in scopes:
            for signature in detect_column_signatures(rows.take(encoded_values), scope_dataset):
                yield ColumnSignature(features, column, signature, rows)
        for signature in (
            detect_column_signatures(
                full_table_features[column],
                Dataset(full_table_features.row_count, dataset.location),
            )
            if full_table_features
            else ()
        ):
            yield ColumnSignature(features, column, signature, all_rows)
        for detector in detectors_by_row_count.values():
            if encoding := detector.detect_signature(encoded_values):
                yield ColumnSignature(features, column, encoding, detector.target.rows)

    signatures = [
        column_signature
        for column in features.column_indices
        for column_signature in iter_column_signatures(column)
    ]
    return _filter_standardizations(signatures, len(features.column_names))


def _filter_standardizations(
    signatures: list[ColumnSignature], column_count: int
) -> list[ColumnSignature]:
    """Remove the standardizations from `signatures` if they are not jointly significant.

    The null hypothesis is that `column_count` unscaled columns match by chance. Many weak matches
    can be jointly significant. Identical columns count once.
    """
    probabilities = {
        column.column_index: column.signature.probability
        for column in reversed(signatures)
        if isinstance(column.signature, StandardizationSignature)
    }
    is_significant = any(
        compute_log_poisson_bound(rank, _JOINT_PROBABILITY_FACTOR * probability * column_count)
        <= log(_TABLE_SIGNIFICANCE_LEVEL)
        for rank, probability in enumerate(sorted(set(probabilities.values())), 1)
    )
    return [
        column
        for column in signatures
        if is_significant or not isinstance(column.signature, StandardizationSignature)
    ]


@identity_dataclass
class _CategoryMeans:
    """The distinct values of a column, treated as categories, and the label of each row."""

    codes: Ints
    values: Floats
    labels: Floats

    @classmethod
    def from_values(cls, numbers: Floats, labels: Floats) -> _CategoryMeans:
        """Group the rows by their value in `numbers`."""
        codes, category_count = factorize(numbers)
        values = np.empty(category_count)
        values[codes] = numbers
        return cls(codes, values, labels)

    @cached_property
    def tolerances(self) -> Floats:
        """The tolerance of each value.

        It is capped, because a mean of 0.5 is as precise as the other means despite its one
        decimal.
        """
        value_tolerances = compute_rounding_tolerance(self.values)
        fractions = self.values[self.values != np.rint(self.values)]
        return (
            np.minimum(value_tolerances, 10 * compute_median_tolerance(fractions))
            + np.abs(self.values) * 2e-7
            + 1e-12
        )

    @cached_property
    def mixed_label_mask(self) -> Mask:
        """The mask of categories in which some label differs from the category's value."""
        is_different = np.abs(self.labels - self.values[self.codes]) > self.tolerances[self.codes]
        return np.bincount(self.codes, is_different) > 0

    def match_label_means(self, row_mask: Mask) -> Mask:
        """Return the mask of categories whose value is their mean label within `row_mask`."""
        row_counts = np.bincount(self.codes, row_mask)
        sums = np.bincount(self.codes, np.where(row_mask, self.labels, 0))
        return (np.abs(sums - self.values * row_counts) <= self.tolerances * row_counts) & (
            row_counts > 0
        )


def _detect_scaling(
    numbers: Floats, mean: float, standard_deviation: float, dataset: Dataset
) -> CenteringSignature | None:
    """Return a standardization or centering signature for `numbers`, or None.

    A signature requires that `mean` is significantly closer to 0 than expected by chance.
    """
    row_count, sample = len(numbers), numbers[sample_indices(len(numbers))]
    step, unique_count = compute_median_tolerance(sample), len(unique(sample))
    # Rounding errors cancel out, unless few distinct values repeat the same errors.
    independent_count = row_count if unique_count > len(sample) // 4 else unique_count
    tolerance = step * min(1, 3 / sqrt(independent_count))
    if step > 1e-8 * standard_deviation:
        tolerance += standard_deviation * _FLOAT32_ERROR
    if abs(mean) > tolerance:
        return None
    # A sum of numbers with few digits can be exactly 0 by chance.
    mean_resolution = step / row_count
    probability = max(abs(mean), mean_resolution) / (standard_deviation / sqrt(row_count))
    # scikit-learn uses ddof=0. pandas uses ddof=1, once per group in a grouped transform.
    ddof_candidates = [
        0,
        1,
        *(len(column.categories) for column in (*dataset.ids, *dataset.groups)),
    ]
    scale_error = min(
        abs(standard_deviation * sqrt(row_count / (row_count - ddof)) - 1)
        for ddof in ddof_candidates
        if ddof < row_count
    )
    joint_probability = probability * max(scale_error, mean_resolution) * sqrt(row_count)
    if (
        scale_error <= tolerance
        and joint_probability < _SIGNATURE_SIGNIFICANCE_LEVEL
        and probability < 0.02
    ):
        return StandardizationSignature(tolerance, max(joint_probability, 1e-300))
    return CenteringSignature(tolerance) if probability < _SIGNATURE_SIGNIFICANCE_LEVEL else None


def _is_centered_per_time(
    numbers: Floats, row_mask: Mask, dataset: Dataset, tolerance: float
) -> bool:
    """Return whether `numbers` have a mean of 0 at each timestamp, within `tolerance`.

    Standardization within each timestamp has this property, and does not leak.
    """
    if not dataset.times:
        return False
    time_codes, _ = factorize(dataset.times.time_codes[row_mask])
    means = np.bincount(time_codes, numbers) / np.bincount(time_codes)
    return bool(
        np.abs(means).max()
        <= max(tolerance, 10 * compute_median_tolerance(numbers[sample_indices(len(numbers))]))
    )


def _detect_mean_imputation(
    numbers: Floats, nearest_index: int, mean: float, standard_deviation: float
) -> MeanImputationSignature | None:
    """Return a signature if the value at `nearest_index`, the closest to `mean`, was imputed."""
    fill_value, row_count = float(numbers[nearest_index]), len(numbers)
    tolerance = float(compute_rounding_tolerance(numbers[nearest_index : nearest_index + 1])[0])
    filled_count = int(np.count_nonzero(is_filled := numbers == fill_value))
    mean_error = abs(fill_value - mean) * row_count / (row_count - filled_count)
    if (
        mean_error > tolerance
        or tolerance > 1e-3 * standard_deviation
        or row_count - filled_count < 2
    ):
        return None
    other_values = numbers[~is_filled]
    neighbor = other_values[np.argmin(np.abs(other_values - fill_value))]
    has_more_digits = (
        filled_count > 1
        and (
            compute_rounding_tolerance(other_values[sample_indices(len(other_values))])
            < 5 * tolerance
        ).mean()
        < 0.005
    )
    margin = 3 if row_count > 1000 else 0
    if has_more_digits or (
        filled_count > 2 * np.count_nonzero(other_values == neighbor) + margin
        and _exceeds_local_frequency(fill_value, filled_count, 2 * tolerance, other_values)
    ):
        # The value was imputed. The mean of other rows would differ by about one standard error.
        is_significant = tolerance < (
            0.02 if has_more_digits else 0.002
        ) * standard_deviation / sqrt(row_count)
    else:
        # Any long column has some value near its mean.
        has_all_digits = tolerance < 1e-8 * abs(fill_value)
        is_significant = (
            mean_error if has_all_digits else tolerance
        ) < 0.1 * _SIGNATURE_SIGNIFICANCE_LEVEL * abs(neighbor - fill_value)
        is_significant = is_significant and not _is_on_value_grid(
            fill_value, neighbor, other_values
        )
    return MeanImputationSignature(fill_value, tolerance, filled_count) if is_significant else None


def _exceeds_local_frequency(value: float, count: int, step: float, other_values: Floats) -> bool:
    """Return whether `count` occurrences of `value` are significant among rounded `other_values`.

    In a long column, each multiple of the rounding `step` near the mean has a Poisson count. Its
    rate is estimated from the adjacent multiples, and its tail by the Chernoff bound.
    """
    radius = _FREQUENCY_WINDOW_STEPS * step
    is_nearby = (other_values >= value - radius) & (other_values <= value + radius)
    rate = int(np.count_nonzero(is_nearby)) / (2 * _FREQUENCY_WINDOW_STEPS)
    if not rate:
        return True
    log_probability = count - rate + count * log(rate / count)
    return count > rate and log_probability < log(_SIGNATURE_SIGNIFICANCE_LEVEL)


def _is_on_value_grid(value: float, neighbor: float, other_values: Floats) -> bool:
    """Return whether `other_values` lie on the grid with the step `neighbor - value`.

    The mean of such values can be a multiple of the step by chance.
    """
    step = neighbor - value
    steps = (other_values[sample_indices(len(other_values))] - value) / step
    return bool(np.abs(steps - np.rint(steps)).max() < 1e-6)
