"""The ranking of feature columns by how well each one predicts the label."""

import numpy as np

from foldseal.columnar.arrays import Floats, Ints, compute_ranks, factorize, sample_indices, unique
from foldseal.features.encoding import get_number_mask
from foldseal.features.label_associations import AssociationMetric, StrongAssociation
from foldseal.features.matrix import FeatureMatrix
from foldseal.features.target import EncodedTarget, make_shuffle_keys

_REPORTED_COLUMN_COUNT = 5
# This many columns, ranked on `EncodedTarget.sample_indices`, are measured again on more rows.
_SHORTLIST_SIZE, _MAX_ROWS = 8, 20_000
# A text column is encoded once for each class, so only the largest classes are measured.
_MAX_ENCODED_CLASSES = 5


def find_strongest_columns(
    features: FeatureMatrix, samples: Floats, target: EncodedTarget
) -> list[tuple[str, StrongAssociation]]:
    """Return the names and associations of the strongest columns, in descending order.

    `samples` is the result of `target.sample_features(features)`.
    """
    labels = _get_labels(target, target.sample_indices)
    associations = {
        column: _measure_association(values, labels, target.is_numeric)
        for column, values in enumerate(samples)
    }

    def rank_columns() -> list[int]:
        return sorted(associations, key=lambda column: -associations[column].normalized_score)

    if len(labels) < target.rows.row_count:
        spread_rows = sample_indices(target.rows.row_count, _MAX_ROWS)
        # The sample of `target` adds rare classes. That does not bias an AUC.
        rows = unique(np.concatenate([spread_rows, target.sample_indices]))
        labels = _get_labels(target, rows)
        associations = {
            column: _measure_association(
                target.rows.take(features[column])[rows], labels, target.is_numeric
            )
            for column in sorted(rank_columns()[:_SHORTLIST_SIZE])
        }
    return [
        (features.column_names[column], associations[column])
        for column in rank_columns()[:_REPORTED_COLUMN_COUNT]
    ]


def _get_labels(target: EncodedTarget, rows: Ints) -> Ints | Floats:
    """Return the centered ranks of a numeric label in `rows`, or else consecutive class codes."""
    if target.is_numeric:
        return _compute_centered_ranks(target.encoded_values[rows])
    return factorize(target.label_codes[rows])[0]


def _compute_centered_ranks(encoded_values: Floats) -> Floats:
    """Return ranks with a mean of 0. A value that is not a number gets that mean."""
    is_number, ranks = get_number_mask(encoded_values), np.zeros(len(encoded_values))
    ranks[is_number] = compute_ranks(encoded_values[is_number]) - (is_number.sum() - 1) / 2
    return ranks


def _measure_association(
    encoded_values: Floats, labels: Ints | Floats, is_numeric_label: bool
) -> StrongAssociation:
    """Return the rank correlation, or the one-vs-rest AUC averaged by class size."""
    is_text = 2 * get_number_mask(encoded_values).sum() < (~np.isnan(encoded_values)).sum()
    if is_numeric_label:
        ranks = _compute_centered_ranks(
            _encode_out_of_fold(encoded_values, labels) if is_text else encoded_values
        )
        scale = float(np.sqrt((ranks @ ranks) * (labels @ labels)))
        correlation = float(ranks @ labels) / scale if scale else 0.0
        correlation = max(correlation, 0.0) if is_text else correlation
        return StrongAssociation(AssociationMetric.RANK_CORRELATION, correlation, abs(correlation))
    class_sizes = np.bincount(labels.astype(np.intp))
    if is_text:
        classes = np.argsort(-class_sizes, kind="stable")[:_MAX_ENCODED_CLASSES]
        class_sizes, rank_sums = class_sizes[classes], np.zeros(len(classes))
        for index, code in enumerate(classes):
            is_member = labels == code
            scores = _encode_out_of_fold(encoded_values, is_member.astype(np.float64))
            rank_sums[index] = max(_compute_centered_ranks(scores)[is_member].sum(), 0)
    else:
        ranks = _compute_centered_ranks(encoded_values)
        rank_sums = np.abs(np.bincount(labels.astype(np.intp), ranks))
    # The Mann-Whitney identity: the AUC exceeds 0.5 by the centered rank sum per pair of rows.
    pair_counts = (class_sizes * (len(labels) - class_sizes)).clip(min=1)
    excess = float(np.average(rank_sums / pair_counts, weights=class_sizes))
    return StrongAssociation(AssociationMetric.AUC, 0.5 + excess, 2 * excess)


def _encode_out_of_fold(encoded_values: Floats, labels: Floats) -> Floats:
    """Return the mean of `labels` for each row's value, estimated from the other half of the rows.

    Estimating from all rows would make a column of distinct strings a perfect predictor.
    """
    codes, value_count = factorize(encoded_values.view(np.uint64))
    is_first_half = make_shuffle_keys(len(codes)) < 0.5
    means = np.empty(len(codes))
    for is_fit in (is_first_half, ~is_first_half):
        fit_codes, fit_labels = codes[is_fit], labels[is_fit]
        sums = np.bincount(fit_codes, fit_labels - fit_labels.mean(), value_count)
        counts = np.bincount(fit_codes, minlength=value_count)
        means[~is_fit] = (sums / (counts + 1))[codes[~is_fit]]
    return means
