"""The fits that `Plan.predict` makes: one for each fold, or one for validation or test."""

from collections.abc import Callable, Iterator
from typing import Self

import numpy as np

from foldseal.columnar.arrays import Ints, argsort_keys
from foldseal.dataset.dataset import Dataset, TimeColumns
from foldseal.dataset.purge import find_purge_violations
from foldseal.dataset.schema import SPLIT_NAMES, TRAIN
from foldseal.dataset.selection import IndexSelection, mask_to_selection
from foldseal.errors import UsageError
from foldseal.frozen_dataclass import identity_dataclass
from foldseal.model_selection.alignment import RowSelector
from foldseal.model_selection.bound_plan import BoundPlan, RowIndexer
from foldseal.model_selection.inner_cv import FoldConstraints, IndexPair, NestedFolds
from foldseal.splitters.base import Splitter
from foldseal.splitters.units import InfeasibleSplitError, TimeIndex


@identity_dataclass
class ScheduledFit:
    """The rows of one fit, as indices into a frame."""

    id: str
    fit: Ints
    score: Ints
    nested_folds: NestedFolds | None


@identity_dataclass
class FitSchedule:
    """A sequence of fits on the rows of the frame of `selector`."""

    name: str
    selector: RowSelector
    # The labelled rows that may be fitted on, in plan order.
    dataset: Dataset
    # The row of `dataset` for each frame row. Undefined for a frame row that is not in `dataset`.
    dataset_indices: Ints
    constraints: FoldConstraints
    has_folds: bool
    fit_count: int
    iter_fits: Callable[[], Iterator[ScheduledFit]]

    @classmethod
    def from_folds(cls, plan: BoundPlan, selector: RowSelector) -> Self:
        """Schedule one fit for each fold of `plan` that has rows to score."""
        return cls(
            plan.name,
            selector,
            plan.dataset,
            plan.indexer.dataset_indices,
            FoldConstraints.from_splitter(plan.stored_plan.splitter, plan.dataset),
            has_folds=True,
            fit_count=len(plan.stored_plan.entries),
            iter_fits=lambda: (
                ScheduledFit(fold.id, fold.fit, fold.score, fold.inner_splitter)
                for fold in plan.iter_folds()
                if len(fold.score)
            ),
        )

    @classmethod
    def from_split(
        cls,
        selector: RowSelector,
        split: str,
        splitter: Splitter | None,
        missing_remediation: str | None,
    ) -> Self:
        """Schedule one fit on the purged splits before `split`, which predicts `split`.

        `selector` must have read only the keys, so that no label of `split` is read. `splitter`
        is that of the loaded plan, if there is one.
        """
        tables = selector.tables
        fit_splits = tables.contract.splits[: tables.contract.splits.index(split)]
        _validate_fit_rows(selector, fit_splits, missing_remediation)
        score_match = selector.match_split(split, missing_remediation)
        dataset = tables.development.select_rows(
            tables.development.get_split_rows(TRAIN, SPLIT_NAMES.index(fit_splits[-1]))
        ).sort_for_plan()
        constraints = (
            FoldConstraints.from_splitter(splitter, dataset)
            if splitter
            else FoldConstraints(separates_groups=tables.contract.separates_groups)
        )
        if score_times := score_match.frozen_dataset.times:
            dataset = _purge_rows(dataset, score_times, constraints.gap)
        fit_match = selector.keyed_frame.match_keys(dataset)
        if not len(fit_match.provided_indices):
            raise UsageError(f"The frame has no rows to fit on after purging before {split}.")
        order = argsort_keys(fit_match.frozen_indices)
        dataset_indices = np.zeros(selector.frame.row_count, np.intp)
        dataset_indices[fit_match.provided_indices] = fit_match.frozen_indices
        nested_folds = None
        if splitter and (inner_splitter := splitter.inner_splitter):
            subset = fit_match.frozen_indices[order]
            nested_folds = _build_nested_folds(inner_splitter, dataset, subset)
        fit = ScheduledFit(
            split,
            fit_match.provided_indices[order],
            np.sort(score_match.provided_indices),
            nested_folds,
        )
        return cls(
            " and ".join(fit_splits),
            selector,
            dataset,
            dataset_indices,
            constraints,
            has_folds=False,
            fit_count=1,
            iter_fits=lambda: iter([fit]),
        )


def _validate_fit_rows(
    selector: RowSelector, splits: list[str], missing_remediation: str | None
) -> None:
    """Compare the frame's rows of `splits`, and no others, with their frozen values."""
    rows = np.concatenate(
        [selector.match_split(split, missing_remediation).provided_indices for split in splits]
    )
    fit_frame = selector.take_with_keys(IndexSelection(np.sort(rows)))
    fit_selector = RowSelector.from_frame(selector.tables, fit_frame)
    for split in splits:
        fit_selector.match_split(split, missing_remediation)


def _purge_rows(dataset: Dataset, score_times: TimeColumns, gap: int) -> Dataset:
    """Return the rows of `dataset` whose label is known before the first of `score_times`.

    The frozen splits are purged already. As in a fold, `gap` moves that boundary back by a number
    of distinct times.
    """
    time_index = TimeIndex(dataset)
    times = time_index.times
    boundaries = np.append(
        times.axis[time_index.time_codes], score_times.axis[score_times.time_codes.min()]
    )
    is_late = find_purge_violations(times.axis, boundaries[max(len(time_index) - gap, 0)])
    return dataset.select_rows(mask_to_selection(~is_late[times.label_time_codes]))


def _build_nested_folds(splitter: Splitter, dataset: Dataset, subset: Ints) -> list[IndexPair]:
    """Return the folds that `splitter` makes of `dataset`, as indices into its rows `subset`."""
    indexer = RowIndexer.from_indices(subset, dataset.row_count)
    try:
        return list(map(indexer.get_split_indices, splitter.iter_splits(dataset)))
    except InfeasibleSplitError as error:
        raise UsageError(f"Cannot build the plan's inner folds for the refit. {error}") from None
