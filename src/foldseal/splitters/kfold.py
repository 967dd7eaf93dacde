"""Cross-validation splitters for data without times: k-fold, leave-one-out and shuffle-split."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Literal

import numpy as np

from foldseal.columnar.arrays import Mask, indices_to_mask
from foldseal.dataset.dataset import Dataset, Split, format_fold_id, require_not_none
from foldseal.dataset.schema import Guarantee
from foldseal.dataset.selection import ComplementSelection, IndexSelection, RangeSelection
from foldseal.splitters.base import (
    CrossSectionalSplitter,
    FoldCount,
    Fraction,
    PositiveCount,
    RepeatCount,
    ResamplingEstimator,
    Seed,
)
from foldseal.splitters.resampling import iter_bootstrap_samples
from foldseal.splitters.units import (
    InfeasibleSplitError,
    SamplingUnits,
    assign_balanced_folds,
    assign_folds,
    find_rows_with_duplicates,
    require_unit_count,
    sample_unit_mask,
)


class KFold(CrossSectionalSplitter):
    """K-fold splitter that randomly assigns rows, or whole groups, to folds.

    `balance` equalizes the row counts of the folds. `bootstrap_fit` resamples each fit side with
    replacement.
    """

    construction: Literal["k-fold"]
    folds: FoldCount = 5
    seed: Seed = 0
    repeats: RepeatCount = 1
    stratify: bool = False
    balance: bool = False
    bootstrap_fit: bool = False
    tunable_parameters = ("folds", "stratify")
    omitted_when_default = ("balance", "bootstrap_fit")
    fold_count_parameter = "folds"

    @property
    def guarantee(self) -> Guarantee:
        return "resample" if self.bootstrap_fit else "disjoint"

    def count_splits(self, dataset: Dataset) -> int:
        return self.folds * self.repeats

    def iter_splits(self, dataset: Dataset) -> Iterator[Split]:
        splits = self._iter_folds(dataset)
        return self._bootstrap_fit_rows(splits, dataset) if self.bootstrap_fit else splits

    def _iter_folds(self, dataset: Dataset) -> Iterator[Split]:
        """Yield the folds of each repeat, before any resampling of the fit side."""
        units, rng = (
            SamplingUnits.from_atomic_clusters(dataset),
            np.random.RandomState(self.seed),
        )
        # Duplicates are not groups, so folds that keep them together still get equal row counts.
        balance_rows = units.row_unit_codes is not None and (
            self.balance or dataset.group_clusters is None
        )
        for repeat in range(self.repeats):
            if balance_rows:
                unit_folds = assign_balanced_folds(
                    rng, units, self.folds, self.stratify, repeat > 0
                )
            else:
                unit_folds = assign_folds(rng, units, self.folds, self.stratify)
            for fold in range(self.folds):
                score_rows = units.select_rows(unit_folds == fold)
                split_id = format_fold_id(repeat * self.folds + fold + 1)
                yield Split(
                    split_id, ComplementSelection(score_rows, dataset.row_count), score_rows, repeat
                )

    def _bootstrap_fit_rows(self, splits: Iterator[Split], dataset: Dataset) -> Iterator[Split]:
        """Yield `splits` with each fit side replaced by a bootstrap sample of it."""
        # A separate random stream keeps the folds identical to those without `bootstrap_fit`.
        rng = np.random.RandomState([self.seed, 1])
        for split in splits:
            fit = IndexSelection(split.fit.to_indices())
            units = SamplingUnits.from_groups(dataset.select_rows(fit))
            sampled_units = next(
                iter_bootstrap_samples(rng, units, units.unit_count, self.stratify)
            )
            yield replace(
                split, fit=IndexSelection(units.take_rows(sampled_units).take(fit.indices))
            )


class LeaveOneOut(CrossSectionalSplitter):
    """Splitter that scores one row or one group at a time. It also defines the jackknife."""

    construction: Literal["leave-one-out"]

    def count_splits(self, dataset: Dataset) -> int:
        return SamplingUnits.from_groups(dataset).unit_count

    def count_full_scans(self, dataset: Dataset) -> int:
        return int(
            np.count_nonzero(_find_units_with_duplicates(SamplingUnits.from_groups(dataset)))
        )

    def get_estimator(self, dataset: Dataset) -> ResamplingEstimator:
        # The jackknife omits only the scored rows, and keeps their duplicates.
        return ResamplingEstimator(
            "jackknife", get_sample_rows=lambda split: _get_score_complement(split, dataset)
        )

    def iter_splits(self, dataset: Dataset) -> Iterator[Split]:
        units = SamplingUnits.from_groups(dataset)
        require_unit_count(2, "sides", units.unit_count, units.unit_name)
        has_duplicates = _find_units_with_duplicates(units)
        for unit, unit_indices in enumerate(np.arange(units.unit_count).reshape(-1, 1)):
            split_id, score_rows = format_fold_id(unit + 1), units.take_rows(unit_indices)
            if has_duplicates[unit]:
                is_duplicate = find_rows_with_duplicates(dataset, score_rows)
                purged = RangeSelection.from_mask(
                    is_duplicate & ~score_rows.to_mask(dataset.row_count)
                )
                yield Split(
                    split_id, RangeSelection.from_mask(~is_duplicate), score_rows, purged=purged
                )
            else:
                yield Split(
                    split_id, ComplementSelection(score_rows, dataset.row_count), score_rows
                )


class ShuffleSplit(CrossSectionalSplitter):
    """Random holdout splitter. `score_size` is a row count or a fraction."""

    construction: Literal["shuffle-split"]
    repeats: RepeatCount = 1
    score_size: PositiveCount | Fraction = 0.2
    seed: Seed = 0
    stratify: bool = False
    tunable_parameters = ("stratify", "score_size")

    def count_splits(self, dataset: Dataset) -> int:
        return self.repeats

    def iter_splits(self, dataset: Dataset) -> Iterator[Split]:
        units, rng = (
            SamplingUnits.from_atomic_clusters(dataset),
            np.random.RandomState(self.seed),
        )
        strata = units.get_strata(self.stratify)
        if not isinstance(self.score_size, int):
            score_unit_count = math.ceil(self.score_size * units.unit_count)
        else:
            # Groups are not divided, so the row count matches `score_size` only on average.
            score_unit_count = -(-self.score_size * units.unit_count // dataset.row_count)
        if score_unit_count >= units.unit_count:
            raise InfeasibleSplitError(
                f"score_size={self.score_size} selects every {units.unit_name}, so the fit side "
                "would be empty."
            )
        for repeat in range(self.repeats):
            is_scored = sample_unit_mask(rng, units.unit_count, score_unit_count, strata)
            score_rows = units.select_rows(is_scored)
            yield Split(
                format_fold_id(repeat + 1),
                ComplementSelection(score_rows, dataset.row_count),
                score_rows,
                None,
            )


def _get_score_complement(split: Split, dataset: Dataset) -> ComplementSelection:
    return ComplementSelection(
        IndexSelection(require_not_none(split.score).to_indices()), dataset.row_count
    )


def _find_units_with_duplicates(units: SamplingUnits) -> Mask:
    """Return a mask of the `units` that contain a duplicate of a row in another unit."""
    if not (duplicates := units.dataset.duplicates):
        return np.zeros(units.unit_count, bool)
    row_units = (
        np.arange(units.unit_count) if units.row_unit_codes is None else units.row_unit_codes
    )
    first_units = np.full(len(duplicates.categories), units.unit_count)
    np.minimum.at(first_units, duplicates.codes, row_units)
    spans_units = indices_to_mask(
        duplicates.codes[first_units[duplicates.codes] != row_units], len(first_units)
    )
    return indices_to_mask(row_units[spans_units[duplicates.codes]], units.unit_count)
