"""The division of a fit side into the rows to fit on and an evaluation set for early stopping."""

from numbers import Real

import numpy as np

from foldseal.columnar.arrays import Ints, Mask
from foldseal.dataset.dataset import Dataset, require_not_none
from foldseal.errors import UsageError
from foldseal.frozen_dataclass import identity_dataclass
from foldseal.model_selection.boosters import find_booster
from foldseal.model_selection.estimators import Model
from foldseal.model_selection.inner_cv import (
    FoldConstraints,
    IndexPair,
    InnerFoldBuilder,
    NestedFolds,
    get_side_masks,
)
from foldseal.splitters.time_series import make_purged_split
from foldseal.splitters.units import SamplingUnits, TimeIndex, sample_unit_mask


@identity_dataclass
class Holdout:
    """Disjoint masks over the rows of a fit side. A purged row is in neither."""

    is_fit: Mask
    is_evaluation: Mask

    def restrict_folds(self, folds: NestedFolds) -> list[IndexPair]:
        """Return `folds` of the fit side as folds of the rows `is_fit`, omitting empty ones."""
        new_indices = np.cumsum(self.is_fit) - 1
        pairs = (
            (new_indices[fit[self.is_fit[fit]]], new_indices[score[self.is_fit[score]]])
            for fit, score in folds
        )
        if not (restricted := [(fit, score) for fit, score in pairs if len(fit) and len(score)]):
            raise UsageError(
                "The evaluation set leaves no inner fold of the nested plan with rows on both "
                "sides. Decrease early_stopping."
            )
        return restricted


def validate_early_stopping(model: Model, share: object) -> None:
    """Raise `UsageError` unless `share` is a fraction and `model` accepts an evaluation set."""
    if not isinstance(share, Real) or not 0 < float(share) < 1:
        raise UsageError(
            "early_stopping must be the share of rows to hold out, between 0 and 1, not "
            f"{share!r}. Set the number of rounds in the model, as in early_stopping_rounds=50."
        )
    find_booster(model)


def hold_out_evaluation_rows(builder: InnerFoldBuilder, subset: Ints, share: float) -> Holdout:
    """Hold out `share` of the rows `subset` of the dataset of `builder`.

    Repeats of a row, as in a bootstrap sample, stay on one side.
    """
    dataset, inverse = builder.select_distinct_rows(subset)
    if dataset.times:
        is_fit, is_evaluation = _hold_out_last_times(dataset, share, builder.constraints)
    else:
        units = SamplingUnits.from_atomic_clusters(dataset)
        is_sampled = _sample_units(units.unit_count, share, units.get_strata(builder.has_classes))
        is_evaluation = units.select_rows(is_sampled).to_mask(dataset.row_count)
        is_fit = ~is_evaluation
    if builder.has_classes:
        # A classifier cannot be evaluated on a class that it is not fitted on.
        classes = require_not_none(dataset.label).values
        is_evaluation &= np.isin(classes, classes[is_fit])
    if not is_fit.any() or not is_evaluation.any():
        problem = "rows to evaluate on" if is_fit.any() else "rows to fit on after purging"
        raise UsageError(
            f"early_stopping={share} leaves no {problem} in a fit side of {len(subset):,} rows. "
            "Change early_stopping, or use a plan with larger fit sides."
        )
    return Holdout(is_fit[inverse], is_evaluation[inverse])


def _hold_out_last_times(
    dataset: Dataset, share: float, constraints: FoldConstraints
) -> tuple[Mask, Mask]:
    """Return the masks of the purged earlier rows, and of the last `share` of distinct times."""
    time_index = TimeIndex(dataset)
    start = len(time_index) - _compute_sample_size(len(time_index), share)
    split = make_purged_split("", time_index, 0, (start, len(time_index)), constraints.gap)
    is_fit, is_evaluation = get_side_masks(split, dataset)
    if not constraints.separates_groups:
        return is_fit, is_evaluation
    groups = require_not_none(dataset.group_clusters).codes
    shared_groups = np.intersect1d(groups[is_fit], groups[is_evaluation])
    if not len(shared_groups):
        return is_fit, is_evaluation
    # A group with rows on both sides keeps those of one side.
    is_sampled = _sample_units(len(shared_groups), share, None)
    return (
        is_fit & ~np.isin(groups, shared_groups[is_sampled]),
        is_evaluation & ~np.isin(groups, shared_groups[~is_sampled]),
    )


def _sample_units(unit_count: int, share: float, strata: Ints | None) -> Mask:
    """Return the mask of a reproducible random `share` of `unit_count` units."""
    rng, sample_size = np.random.RandomState(0), _compute_sample_size(unit_count, share)
    return sample_unit_mask(rng, unit_count, sample_size, strata)


def _compute_sample_size(unit_count: int, share: float) -> int:
    return max(round(unit_count * share), 1)
