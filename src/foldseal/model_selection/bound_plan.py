"""A stored plan bound to a user's frame, with folds as row indices into that frame."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

import numpy as np

from foldseal.artifacts.contract import Contract
from foldseal.columnar.arrays import Ints, argsort_keys, expand_ranges, is_strictly_increasing
from foldseal.dataset.dataset import Dataset, Split, require_not_none
from foldseal.dataset.selection import IndexSelection, RowSelection
from foldseal.errors import UsageError
from foldseal.frozen_dataclass import identity_dataclass
from foldseal.model_selection.alignment import apply_permuted_labels
from foldseal.model_selection.row_order import RowOrderValidator
from foldseal.plans.stored import StoredPlan
from foldseal.tables.frames.base import FrameAdapter


@identity_dataclass
class RowIndexer:
    """Mapping between the rows of a plan's dataset and the rows of a frame."""

    # The dataset row of each frame row.
    dataset_indices: Ints
    # The frame rows, sorted by dataset row.
    frame_indices: Ints
    # The number of frame rows per dataset row (0 if dropped), or None if all are 1.
    row_counts: Ints | None

    @classmethod
    def from_indices(cls, dataset_indices: Ints, dataset_row_count: int) -> Self:
        """Build the mapping from `dataset_indices`, the dataset row index of each frame row."""
        if len(dataset_indices) == dataset_row_count and is_strictly_increasing(dataset_indices):
            return cls(dataset_indices, np.arange(dataset_row_count), None)
        row_counts = np.bincount(dataset_indices, minlength=dataset_row_count)
        frame_indices = argsort_keys(dataset_indices).astype(np.intp, copy=False)
        return cls(dataset_indices, frame_indices, None if (row_counts == 1).all() else row_counts)

    def build_inner_indexer(self, split: Split, fit_indices: Ints) -> Self:
        """Return the indexer for the rows `fit_indices` of an outer `split` of a nested plan."""
        outer_fit_rows = require_not_none(split.inner).rows.to_indices()
        return self.from_indices(
            np.searchsorted(outer_fit_rows, self.dataset_indices[fit_indices]), len(outer_fit_rows)
        )

    def get_split_indices(self, split: Split) -> tuple[Ints, Ints]:
        """Return the frame row indices of the fit side and the score side of `split`.

        Raise `UsageError` if a side is empty because its rows were dropped from the frame.
        """
        fit, score = (
            self._get_frame_indices(split.fit),
            self._get_frame_indices(require_not_none(split.score)),
        )
        for name, side, stored_side in (("fit", fit, split.fit), ("score", score, split.score)):
            # A bootstrap sample can have no out-of-bag rows, even if the frame is complete.
            if not len(side) and require_not_none(stored_side).row_count:
                raise UsageError(f"The frame has no rows in the {name} side of {split.id}.")
        return fit, score

    @cached_property
    def _is_in_plan_order(self) -> bool:
        return is_strictly_increasing(self.frame_indices)

    def _get_frame_indices(self, side: RowSelection) -> Ints:
        """Return the frame rows that correspond to the dataset rows `side`."""
        if self.row_counts is None:
            indices = side.to_indices() if self._is_in_plan_order else side.take(self.frame_indices)
            # A view would let the caller modify the indices of every later split.
            return indices if indices.base is None else indices.copy()
        stops = side.take(np.cumsum(self.row_counts))
        return self.frame_indices[expand_ranges(stops - side.take(self.row_counts), stops)]


@dataclass(frozen=True, eq=False)
class PlanSplitter:
    """A scikit-learn splitter over the folds of a plan, returned by `Plan.cv`.

    The indices refer to the frame that was passed to `Plan.cv`. The splitter is picklable, and
    iterating over it yields the same pairs as `split()`.

    Attributes
    ----------
    name : str
        The name of the plan, followed by the outer fold id for an inner splitter.
    """

    name: str
    _stored_plan: StoredPlan = field(repr=False)
    _indexer: RowIndexer = field(repr=False)
    _order_validator: RowOrderValidator = field(repr=False)
    _contract_sha256: str | None = field(repr=False)

    def __post_init__(self) -> None:
        # Detect a side that is empty because of dropped rows before any model is fitted.
        if self._indexer.row_counts is not None and not self._indexer.row_counts.all():
            for _ in self:
                pass

    def get_n_splits(self, X: object = None, y: object = None, groups: object = None) -> int:
        """Return the number of folds.

        Parameters
        ----------
        X, y, groups : object, optional
            Ignored. They exist for compatibility with scikit-learn.

        Returns
        -------
        int
            The number of pairs that `split` yields.

        Examples
        --------
        >>> foldseal.load("split", "cv10").cv(train).get_n_splits()
        10
        """
        return len(self._stored_plan.entries)

    def split(
        self, X: object = None, y: object = None, groups: object = None
    ) -> Iterator[tuple[Ints, Ints]]:
        """Validate the row order of `X` and `y`, and iterate over the folds.

        Parameters
        ----------
        X : frame or array-like, optional
            The features, in the row order of the frame that was passed to `Plan.cv`.
        y : array-like, optional
            The labels, in the same order. They are checked if `X` has no keys or index.
        groups : object, optional
            Ignored. The plan uses the frozen groups.

        Returns
        -------
        iterator of (ndarray, ndarray)
            The fit indices and the score indices of each fold.

        Raises
        ------
        UsageError
            If `X` or `y` has a different row count or row order, or if a fold does not match its
            stored digest. Reordering is not detected if `X` is an array and `y` is transformed.

        Examples
        --------
        >>> for fit, score in plan.cv(train).split(train):
        ...     fit_rows, score_rows = train.iloc[fit], train.iloc[score]
        """
        self._order_validator.validate_order(X, y, self._get_active_plan().dataset)
        return iter(self)

    def __iter__(self) -> Iterator[tuple[Ints, Ints]]:
        return self._get_active_plan().map_splits(self._indexer.get_split_indices)

    def __deepcopy__(self, memo: object) -> PlanSplitter:
        # scikit-learn copies a search's splitter for each clone, but this object is immutable.
        return self

    def _get_active_plan(self) -> StoredPlan:
        """Return the plan with the labels of a running permutation test, if there is one.

        The splitter may have been created before the test started.
        """
        return self._stored_plan.replace_dataset(
            apply_permuted_labels(self._contract_sha256, self._stored_plan.dataset)
        )


@identity_dataclass
class BoundFold:
    """One fold, as row indices into a frame."""

    id: str
    fit: Ints
    score: Ints
    # In a nested plan, the splitter for the rows that `fit` selects.
    inner_splitter: PlanSplitter | None


@identity_dataclass
class BoundPlan:
    """A stored plan and a frame that contains its train rows."""

    name: str
    stored_plan: StoredPlan
    contract: Contract
    frame: FrameAdapter
    indexer: RowIndexer
    # None for an inner plan, whose dataset is not the one that a permutation test permutes.
    contract_sha256: str | None = None

    @property
    def dataset(self) -> Dataset:
        return self.stored_plan.dataset

    def build_splitter(self) -> PlanSplitter:
        """Return a scikit-learn splitter for the frame."""
        order_validator = RowOrderValidator.from_frame(
            self.frame, self.contract, self.indexer.dataset_indices
        )
        return PlanSplitter(
            self.name, self.stored_plan, self.indexer, order_validator, self.contract_sha256
        )

    def iter_folds(self) -> Iterator[BoundFold]:
        """Yield each fold, with its inner splitter if the plan is nested."""
        for split, entry in self.stored_plan.iter_splits():
            fit, score = self.indexer.get_split_indices(split)
            inner = split.inner and BoundPlan(
                f"{self.name}/{split.id}",
                self.stored_plan.get_inner_plan(split, entry),
                self.contract,
                self.frame.take_rows(IndexSelection(fit)),
                self.indexer.build_inner_indexer(split, fit),
            )
            yield BoundFold(split.id, fit, score, inner.build_splitter() if inner else None)
