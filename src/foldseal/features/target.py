"""The encoded label that feature columns are compared with."""

from functools import cached_property
from typing import Self

import numpy as np

from foldseal.columnar import arrow
from foldseal.columnar.arrays import (
    Floats,
    Ints,
    Mask,
    factorize,
    find_run_starts,
    sample_indices,
    unique,
)
from foldseal.columnar.parallel_arrays import take
from foldseal.dataset.dataset import Dataset, Labels
from foldseal.dataset.selection import RowSelection, mask_to_selection
from foldseal.features.encoding import compute_rounding_tolerance, encode_features, get_number_mask
from foldseal.features.matrix import FeatureMatrix
from foldseal.frozen_dataclass import identity_dataclass
from foldseal.tables.parsing.labels import has_class_cardinality

MAX_CLASS_COUNT = 20
# From this many rows, a side with one constant value is assumed to hold a placeholder.
_MIN_PLACEHOLDER_ROWS = 20
_GOLDEN_RATIO_CONJUGATE = 0.6180339887


def convert_labels_to_floats(labels: Labels) -> Floats:
    """Return `labels` in the float encoding of features."""
    if labels.classes is not None:
        return take(encode_labels(labels.classes), labels.values)
    return labels.values.astype(np.float64)


def encode_labels(values: arrow.Array, thousands_separator: str = "") -> Floats:
    """Encode the label `values` like features, but encode null literals as a class.

    An example of a null literal is the string `None`.
    """
    encoded = encode_features(values, thousands_separator)
    if arrow.is_string_type(values.type) and np.isnan(encoded).any():
        has_text = arrow.match_regex(arrow.trim_whitespace(values), r"(?s)[^#].*")
        return np.where(np.isnan(encoded) & has_text, _encode_null_token(), encoded)
    return encoded


def resolve_null_tokens(labels: Floats) -> Floats:
    """Replace the null literals in `labels` with NaN, unless they are a binary class.

    They are a class if `labels` have exactly one other value, and that value is a string.
    """
    if not (is_null_word := labels == _encode_null_token()).any():
        return labels
    other_labels = labels[~is_null_word & ~np.isnan(labels)]
    if (
        len(other_labels)
        and (other_labels == other_labels[0]).all()
        and not get_number_mask(other_labels[:1])[0]
    ):
        return labels
    return np.where(is_null_word, np.nan, labels)


def nullify_placeholders(encoded_values: Floats, dataset: Dataset) -> Floats:
    """Return `encoded_values` with NaN for the placeholders in held-out sides.

    A placeholder is a constant such as -1 in a whole side, or text such as `?` in a numeric column.
    """
    if dataset.split is None:
        return encoded_values
    fit_rows, *held_out_sides = (
        rows for rows in dataset.get_rows_by_split().values() if rows.row_count
    )
    fit_values = fit_rows.take(encoded_values)
    fit_values = fit_values[sample_indices(len(fit_values))]
    is_fit_numeric = (get_number_mask(fit_values) | np.isnan(fit_values)).all()
    for side in held_out_sides:
        side_values = side.take(encoded_values)
        is_placeholder = ~get_number_mask(side_values) & is_fit_numeric
        # A small side may legitimately contain only one of the fit side's classes.
        is_plausible = (
            side.row_count < _MIN_PLACEHOLDER_ROWS and (fit_values == side_values[0]).any()
        )
        if (side_values == side_values[0]).all() and not is_plausible:
            is_placeholder[:] = True
        if (is_placeholder & ~np.isnan(side_values)).any():
            encoded_values = encoded_values.copy()
            encoded_values[side.to_indices()[is_placeholder]] = np.nan
    return encoded_values


def compute_match_tolerance(encoded_values: Floats) -> Floats:
    """Return the rounding tolerance of each of `encoded_values`, for matching labels.

    Integers use the smallest tolerance of the non-integers. Otherwise 0 would match every label of
    small magnitude.
    """
    is_fractional = encoded_values != np.rint(encoded_values)
    tolerances = compute_rounding_tolerance(encoded_values)
    tolerances[~is_fractional] = tolerances[is_fractional].min() if is_fractional.any() else 0
    return tolerances


def make_shuffle_keys(row_count: int) -> Floats:
    """Return a key in [0, 1) for each row. Its irrational stride matches no period of a table."""
    return np.arange(row_count) * _GOLDEN_RATIO_CONJUGATE % 1


def compute_segment_ids(dataset: Dataset, series_order: Ints) -> Ints:
    """Return the id of each run of one id and split, for the rows in `series_order`.

    Purged rows make a lag across two splits invalid.
    """
    is_start = np.zeros(dataset.row_count, bool)
    for codes in [*(column.codes for column in dataset.ids), dataset.split]:
        if codes is not None:
            is_start |= find_run_starts(codes[series_order])
    return np.cumsum(is_start, dtype=np.int32)


@identity_dataclass
class EncodedTarget:
    """The labelled rows of a dataset. `rows` holds their indices in the full dataset."""

    dataset: Dataset
    encoded_values: Floats
    rows: RowSelection

    @classmethod
    def from_dataset(
        cls, dataset: Dataset, labels: Floats, row_subset: RowSelection | None = None
    ) -> Self:
        """Select the rows of `dataset`, or of `row_subset`, whose label is not NaN."""
        has_label = ~np.isnan(labels)
        rows = mask_to_selection(
            has_label & row_subset.to_mask(dataset.row_count) if row_subset else has_label
        )
        return cls(dataset.select_rows(rows), rows.take(labels), rows)

    @cached_property
    def _factorization(self) -> tuple[Ints, int]:
        """The label codes and the number of distinct labels."""
        sampled_classes = unique(self.encoded_values[sample_indices(len(self.encoded_values))])
        if len(sampled_classes) <= MAX_CLASS_COUNT:
            # Much faster than sorting, if the sample contains every class.
            codes = (
                np.searchsorted(sampled_classes, self.encoded_values)
                .clip(max=len(sampled_classes) - 1)
                .astype(np.uint8)
            )
            if np.array_equal(sampled_classes[codes], self.encoded_values):
                return codes, len(sampled_classes)
        return factorize(self.encoded_values)

    @property
    def label_codes(self) -> Ints:
        """The rank of each row's label among the distinct labels."""
        return self._factorization[0]

    @property
    def unique_count(self) -> int:
        return self._factorization[1]

    @cached_property
    def is_numeric(self) -> bool:
        """Whether the label is numeric. Two values, or a few repeated integers, are classes."""
        if self.unique_count <= 2 or not get_number_mask(self.encoded_values).all():
            return False
        has_many_values = not has_class_cardinality(self.unique_count, len(self.encoded_values))
        return has_many_values or bool((self.encoded_values != np.rint(self.encoded_values)).any())

    @cached_property
    def sample_indices(self) -> Ints:
        """Row indices that are spread over the table and include rare classes."""
        rows = [sample_indices(self.dataset.row_count)]
        if self.unique_count <= MAX_CLASS_COUNT:
            for code in range(self.unique_count):
                class_rows = np.flatnonzero(self.label_codes == code)
                rows.append(class_rows[sample_indices(len(class_rows), 64)])
        return unique(np.concatenate(rows))

    def sample_features(self, features: FeatureMatrix) -> Floats:
        """Return the values at `sample_indices`, with shape (column count, sample size)."""
        rows = self.rows.to_indices()[self.sample_indices]
        samples = np.empty((len(features.column_names), len(rows)))
        for column in features.column_indices:
            samples[column] = features[column][rows]
        return samples

    @cached_property
    def series_order(self) -> Ints:
        """The row indices, sorted by id and then by time if the dataset has times."""
        if not self.dataset.times:
            return np.arange(self.dataset.row_count, dtype=np.int32)
        return self.dataset.argsort_by_series().astype(np.int32)

    @cached_property
    def previous_rows(self) -> Ints:
        """The index of the previous row in each row's series, or -1 for the first one."""
        previous_rows = np.full(self.dataset.row_count, -1, np.int32)
        previous_rows[self.series_order[1:]] = self.series_order[:-1]
        for column in self.dataset.ids if self.dataset.times else ():
            previous_rows[column.codes[previous_rows] != column.codes] = -1
        return previous_rows

    @cached_property
    def independent_row_mask(self) -> Mask:
        """The mask of independent observations.

        The rows of a group, id or timestamp with a constant label count as one observation.
        """
        dataset, is_counted = self.dataset, np.ones(self.dataset.row_count, bool)
        groupings = [group.codes for group in dataset.groups]
        if dataset.times and dataset.ids:
            groupings += [dataset.compute_id_codes(), dataset.times.time_codes]
        for grouping in groupings:
            codes, group_count = factorize(grouping)
            rows = np.flatnonzero(is_counted)
            first_row_by_group = np.full(group_count, dataset.row_count)
            np.minimum.at(first_row_by_group, codes[rows], rows)
            first_rows = first_row_by_group[codes[rows]]
            is_mixed = (
                np.bincount(
                    codes[rows], self.label_codes[rows] != self.label_codes[first_rows], group_count
                )
                > 0
            )
            is_counted[rows] = is_mixed[codes[rows]] | (first_rows == rows)
        return is_counted


def _encode_null_token() -> float:
    """Return the token for a null literal, such as `None`, in a label column."""
    return float(encode_features(arrow.make_string_array(["<null word>"]))[0])
