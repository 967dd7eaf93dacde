"""Detection of an undirected graph whose edges are listed in both directions."""

from math import log

import numpy as np

from foldseal.columnar import arrow
from foldseal.columnar.arrays import (
    Floats,
    Ints,
    Mask,
    combine_codes,
    compute_bernoulli_divergence,
    factorize,
    find_indices,
    unique,
)
from foldseal.dataset.dataset import Dataset
from foldseal.frozen_dataclass import identity_dataclass

_MAX_LOG_PROBABILITY = log(1e-6)
# The fraction of rows with a reversed row from which a graph or a class counts as undirected.
_MIN_RECIPROCITY = 0.9
_MIN_LABEL_AGREEMENT = 0.99
_MIN_PAIR_COUNT = 5


@identity_dataclass
class ReversedPairs:
    """The keys of a dataset with two id columns, in original and in swapped id order."""

    key_codes: Ints
    # -1 for a row whose two ids are equal.
    reversed_key_codes: Ints
    # The index of a row with the reversed key, or -1.
    partner_rows: Ints
    # Whether more rows have a partner than in a random graph with the same degrees.
    exceeds_chance: bool
    has_integer_ids: bool

    def is_undirected(self, labels: Floats | None) -> bool:
        """Return whether `labels` indicate that the id pairs are undirected.

        In that case, the row (b, a) is a duplicate of (a, b), not an independent observation.
        """
        has_partner, is_edge = self.partner_rows >= 0, self.reversed_key_codes >= 0
        is_reciprocal = bool(has_partner[is_edge].mean() >= _MIN_RECIPROCITY)
        if labels is None:
            return self.exceeds_chance and is_reciprocal
        rows = np.flatnonzero(has_partner & ~np.isnan(labels))
        rows = rows[~np.isnan(labels[self.partner_rows[rows]])]
        if len(rows) < 2 * _MIN_PAIR_COUNT:
            return self.exceeds_chance and is_reciprocal
        agreement = float((labels[rows] == labels[self.partner_rows[rows]]).mean())
        if agreement < _MIN_LABEL_AGREEMENT:
            return False
        label_fractions = np.bincount(factorize(labels[rows])[0]) / len(rows)
        is_symmetric = _is_significant(agreement, float((label_fractions**2).sum()), len(rows) / 2)
        if not self.exceeds_chance:
            # Two integer columns may be the axes of a grid, and not ids of the same entities.
            return is_symmetric and is_reciprocal and not self.has_integer_ids
        # Link prediction lists each edge in both directions, and each sampled negative once.
        is_in_class = is_edge & (labels == np.median(labels[rows]))
        return is_symmetric or is_reciprocal or _is_reciprocal_class(has_partner, is_in_class)


def find_reversed_pairs(dataset: Dataset) -> ReversedPairs | None:
    """Return the reversed keys of `dataset`, or None if too few rows have a reversed row.

    In a timed dataset, both rows must have the same time.
    """
    first, second = dataset.ids
    shared_codes = arrow.find_indices(second.categories, first.categories)
    if np.count_nonzero(shared_codes >= 0) < 2:
        return None
    node_count, row_count = len(first.categories) + len(second.categories), dataset.row_count
    second_nodes = np.where(
        shared_codes >= 0, shared_codes, np.arange(len(first.categories), node_count)
    )
    sources, targets = first.codes.astype(np.int64), second_nodes[second.codes]
    columns = [(np.tile(codes, 2), count) for codes, count in dataset.key_columns[:-2]]
    columns.append((np.concatenate([sources, targets]).astype(np.uint32), node_count))
    columns.append((np.concatenate([targets, sources]).astype(np.uint32), node_count))
    keys, reversed_keys = np.split(combine_codes(columns)[0].astype(np.int64), 2)
    reversed_keys[sources == targets] = -1
    distinct_keys = unique(keys)
    pair_count = len(np.intersect1d(distinct_keys, unique(reversed_keys), assume_unique=True)) / 2
    if pair_count < _MIN_PAIR_COUNT:
        return None
    partner_rows = find_indices(reversed_keys, keys)
    out_degrees = np.bincount(sources, minlength=node_count)
    in_degrees = np.bincount(targets, minlength=node_count)
    # The configuration model. Ignoring times overestimates the probability, which is conservative.
    edge_rates = out_degrees[targets] * in_degrees[sources] / row_count
    exceeds_chance = _is_significant(
        2 * pair_count / len(distinct_keys),
        float(edge_rates.clip(max=1).mean()),
        len(distinct_keys) / 2,
    )
    return ReversedPairs(
        keys, reversed_keys, partner_rows, exceeds_chance, first.is_integer and second.is_integer
    )


def _is_reciprocal_class(has_partner: Mask, is_in_class: Mask) -> bool:
    return bool(is_in_class.any() and has_partner[is_in_class].mean() >= _MIN_RECIPROCITY)


def _is_significant(fraction: float, probability: float, trial_count: float) -> bool:
    """Return whether the Chernoff bound on `fraction` successes at `probability` is negligible."""
    if fraction <= probability:
        return False
    divergence = compute_bernoulli_divergence(fraction, probability)
    return -trial_count * divergence < _MAX_LOG_PROBABILITY
