"""Assignment of a leak-free `cv` to each estimator within a cloned model.

The inner folds split one fit side, and respect the plan's times, groups and duplicate rows.
"""

import copy
from collections.abc import Iterator
from contextlib import suppress
from itertools import permutations, product
from numbers import Integral
from typing import Self

import numpy as np
from numpy.typing import NDArray
lazy from sklearn.ensemble import StackingRegressor
lazy from sklearn.linear_model import RidgeCV

from foldseal.columnar.arrays import Ints, Mask
from foldseal.dataset.dataset import Dataset, Split, require_not_none
from foldseal.dataset.selection import IndexSelection
from foldseal.errors import UsageError
from foldseal.frozen_dataclass import frozen_dataclass, identity_dataclass
from foldseal.model_selection.bound_plan import PlanSplitter
from foldseal.model_selection.estimators import (
    Component,
    find_fitted_estimator,
    get_parameters,
    has_predict_method,
    is_estimator,
    is_fitted,
    iter_children,
)
from foldseal.splitters.base import BaseSplitter, Splitter
from foldseal.splitters.kfold import KFold
from foldseal.splitters.time_series import ExpandingDateBlocks, PurgedKFold
from foldseal.splitters.units import InfeasibleSplitError, SamplingUnits, TimeIndex

type IndexPair = tuple[Ints, Ints]
# The inner folds of a nested plan, as indices into one fit side.
type NestedFolds = PlanSplitter | list[IndexPair]
# The number of folds that scikit-learn uses for `cv=None`.
_DEFAULT_FOLD_COUNT = 5
# These options of `RidgeCV` require `cv=None`, and do not change its predictions of one label.
_LEAVE_ONE_OUT_OPTIONS = ("store_cv_results", "alpha_per_target")


@frozen_dataclass
class FoldConstraints:
    """The properties of a plan's folds that any split of a fit side must have too."""

    is_forward: bool = True
    separates_groups: bool = False
    gap: int = 0
    embargo: int = 0

    @classmethod
    def from_splitter(cls, splitter: Splitter, dataset: Dataset) -> Self:
        outer = getattr(splitter, "outer", splitter)
        return cls(
            splitter.guarantee == "forward",
            splitter.separates_groups(dataset),
            getattr(outer, "gap", 0),
            getattr(outer, "embargo", 0),
        )


@identity_dataclass
class InnerFoldBuilder:
    """Builder of inner folds that satisfy a plan's `constraints`.

    Each `subset` argument holds the index in `dataset` of each row that an estimator is fitted on.
    """

    constraints: FoldConstraints
    dataset: Dataset

    def has_dependent_rows(self, subset: Ints) -> bool:
        """Return whether scikit-learn's default folds could leak between the rows of `subset`."""
        if self.dataset.times or self.dataset.atomic_clusters:
            return True
        return bool(np.bincount(subset).max() > 1)

    def get_labels(self, subset: Ints) -> NDArray[np.generic]:
        labels: NDArray[np.generic] = require_not_none(self.dataset.label).values[subset]
        return labels

    @property
    def has_classes(self) -> bool:
        return require_not_none(self.dataset.label).kind != "numeric"

    def select_distinct_rows(self, subset: Ints) -> tuple[Dataset, Ints]:
        """Return the distinct rows of `subset` in plan order, and each row's index among them."""
        distinct_rows, inverse = np.unique(subset, return_inverse=True)
        return self.dataset.select_rows(IndexSelection(distinct_rows)), inverse

    def build_folds(self, subset: Ints, fold_count: int, is_partition: bool) -> list[IndexPair]:
        """Return `fold_count` pairs of (fit, score) indices into `subset`.

        If `is_partition` is true, each row is scored exactly once.
        """
        dataset, inverse = self.select_distinct_rows(subset)
        if dataset.times:
            masks = self._split_by_time(dataset, fold_count, is_partition)
        else:
            masks = iter(_split_by_group(dataset, fold_count, self.has_classes))
        folds = [
            (np.flatnonzero(fit[inverse]), np.flatnonzero(score[inverse]))
            for fit, score in masks
            if score.any()
        ]
        usable = [(fit, score) for fit, score in folds if self._is_valid_side(subset[fit])]
        if not usable or (is_partition and len(usable) < len(folds)):
            raise InfeasibleSplitError(
                "An inner fit side is empty after purging, or has a single class."
            )
        if is_partition:
            return usable
        # Ranking metrics and calibration are undefined on a score side with a single class.
        return [
            (fit, score) for fit, score in usable if self._is_valid_side(subset[score])
        ] or usable

    def _is_valid_side(self, side: Ints) -> bool:
        """Return whether `side` is non-empty and, for classification, has several classes."""
        labels = self.get_labels(side)
        return len(side) > 0 and (not self.has_classes or bool((labels != labels[0]).any()))

    def _split_by_time(
        self, dataset: Dataset, fold_count: int, is_partition: bool
    ) -> Iterator[tuple[Mask, Mask]]:
        """Return purged (fit, score) masks for `fold_count` temporal folds of `dataset`.

        If the plan is group-aware, no group occurs on both sides.
        """
        time_count = max(len(TimeIndex(dataset)), 2)
        splitter: BaseSplitter
        # Forward folds never score the first block, so a partition is purged on both sides.
        if is_partition or not self.constraints.is_forward:
            splitter = PurgedKFold(
                construction="purged-k-fold",
                folds=min(fold_count, time_count),
                embargo=self.constraints.embargo,
            )
        else:
            splitter = ExpandingDateBlocks(
                construction="expanding-date-blocks",
                blocks=min(fold_count + 1, time_count),
                gap=self.constraints.gap,
            )
        time_masks = _build_masks(splitter, dataset)
        if not self.constraints.separates_groups:
            return iter(time_masks)
        pairs = product(time_masks, _split_by_group(dataset, fold_count, stratify=False))
        return ((time[0] & group[0], time[1] & group[1]) for time, group in pairs)


@identity_dataclass
class InnerSplitter:
    """Precomputed folds for each subset of a fit side that one estimator can be fitted on.

    An estimator inside a search is fitted on each of the search's fit sides, and receives no row
    keys. The subset is therefore identified by the length and the values of `y`.
    """

    estimator_name: str
    has_classes: bool
    labels_by_subset: list[NDArray[np.generic]]
    folds_by_subset: list[list[IndexPair]]

    def get_n_splits(self, X: object = None, y: object = None, groups: object = None) -> int:  # noqa: N803
        return len(self.folds_by_subset[0] if y is None else self._find_folds(y))

    def split(self, X: object, y: object = None, groups: object = None) -> Iterator[IndexPair]:  # noqa: N803
        return iter(self._find_folds(y))

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def _find_folds(self, y: object) -> list[IndexPair]:
        """Return the folds of the one subset whose labels match `y`."""
        matches = [
            folds
            for labels, folds in zip(self.labels_by_subset, self.folds_by_subset, strict=True)
            if y is not None and _is_label_encoding(np.asarray(y), labels, self.has_classes)
        ]
        if len(matches) != 1:
            raise UsageError(
                f"plan.predict cannot identify the rows that {self.estimator_name} is fitted on, "
                "so its cv cannot respect the plan's times and groups. An enclosing estimator "
                "resamples or selects rows. Move it outside that estimator, or set its cv to a "
                "splitter."
            )
        return matches[0]


def assign_inner_cv(
    model: Component, builder: InnerFoldBuilder, subset: Ints, nested_folds: NestedFolds | None
) -> None:
    """Replace each default or integer `cv` in `model`, which is fitted on the rows `subset`.

    `nested_folds` holds the inner folds of a nested plan. It replaces any `cv` of the outermost
    searches.
    """
    has_dependent_rows = builder.has_dependent_rows(subset)
    if has_dependent_rows or nested_folds:
        _InnerCVAssigner(builder, has_dependent_rows).assign_cv(model, [subset], nested_folds)


@identity_dataclass
class _InnerCVAssigner:
    """Recursive traversal that sets `cv` on the estimators of a model."""

    builder: InnerFoldBuilder
    has_dependent_rows: bool

    def assign_cv(
        self, model: Component, subsets: list[Ints], nested_folds: NestedFolds | None
    ) -> None:
        """Set each `cv` in `model`. `subsets` lists the rows of every possible call of `fit`."""
        for estimator in _find_outermost_cv_estimators(model):
            if self.has_dependent_rows:
                _expand_default_final_estimator(estimator)
            nested = _find_outermost_cv_estimators(list(iter_children(estimator)))
            cv, fit_sides = get_parameters(estimator)["cv"], iter(list[Ints]())
            if (
                nested_folds
                and has_predict_method(estimator)
                and not _requires_partition(estimator)
            ):
                _set_cv(estimator, nested_folds)
                fit_sides = (subsets[0][fit] for fit, _ in nested_folds)
            elif self.has_dependent_rows and _is_fold_count(cv):
                splitter = self._build_splitter(estimator, cv, subsets, bool(nested))
                _set_cv(estimator, splitter)
                pairs = zip(subsets, splitter.folds_by_subset, strict=True)
                fit_sides = (subset[fit] for subset, folds in pairs for fit, _ in folds)
            else:
                fit_sides = self._iter_explicit_fit_sides(cv, subsets)
            if nested and self.has_dependent_rows:
                nested_subsets = _deduplicate_subsets([*subsets, *fit_sides])
                self.assign_cv(nested, nested_subsets, None)
                self._assign_cv_in_grid(estimator, nested[0], nested_subsets)

    def _build_splitter(
        self, estimator: Component, cv: int | None, subsets: list[Ints], has_nested: bool
    ) -> InnerSplitter:
        """Return a splitter for `estimator` with `cv` precomputed folds for each of `subsets`."""
        name, builder = type(estimator).__name__, self.builder
        fold_count = _DEFAULT_FOLD_COUNT if cv is None else int(cv)
        if fold_count < 2:
            raise UsageError(f"{name} has cv={cv}, but cv must be at least 2.")
        is_partition = _requires_partition(estimator)
        folds_by_subset: list[list[IndexPair]] = []
        for subset in subsets:
            try:
                folds_by_subset.append(builder.build_folds(subset, fold_count, is_partition))
            except InfeasibleSplitError as error:
                raise UsageError(
                    f"Cannot build inner folds for {name} with cv={cv} on {len(subset):,} rows. "
                    f"{error} Use a plan with larger fit sides, or set cv to a splitter."
                ) from None
        if has_nested:
            self._disambiguate_fit_sides(subsets, folds_by_subset)
        labels = list(map(builder.get_labels, subsets))
        return InnerSplitter(name, builder.has_classes, labels, folds_by_subset)

    def _disambiguate_fit_sides(
        self, subsets: list[Ints], folds_by_subset: list[list[IndexPair]]
    ) -> None:
        """Trim each fit side in `folds_by_subset` until its label sequence is unique."""
        builder, known_sides = self.builder, list(subsets)

        def is_ambiguous(side: Ints) -> bool:
            return any(
                len(side) == len(other)
                and not np.array_equal(side, other)
                and any(
                    _is_label_encoding(y, labels, builder.has_classes)
                    for y, labels in permutations(map(builder.get_labels, (side, other)))
                )
                for other in known_sides
            )

        for subset, folds in zip(subsets, folds_by_subset, strict=True):
            for index, (fit, score) in enumerate(folds):
                while len(fit) > 1 and is_ambiguous(subset[fit]):
                    fit = fit[1:]
                folds[index] = fit, score
                known_sides.append(subset[fit])

    def _iter_explicit_fit_sides(self, cv: Component, subsets: list[Ints]) -> Iterator[Ints]:
        """Yield the fit sides of the user-supplied `cv` for each of `subsets`.

        `InnerSplitter` rejects any other set of rows.
        """
        for subset in subsets:
            if isinstance(cv, list | tuple):
                yield from (subset[fit] for fit, _ in cv)
            elif hasattr(cv, "get_n_splits"):
                # A splitter with a mutable random state must keep its sequence of draws.
                splitter, labels = copy.deepcopy(cv), self.builder.get_labels(subset)
                # One that needs the features fails here, and its fit sides stay unknown.
                with suppress(AttributeError, LookupError, TypeError, ValueError):
                    yield from (subset[fit] for fit, _ in splitter.split(subset[:, None], labels))

    def _assign_cv_in_grid(self, search: Component, nested: Component, subsets: list[Ints]) -> None:
        """Replace the integers that a search's grid would assign to a nested `cv`."""
        parameters = get_parameters(search)
        grids = parameters.get("param_grid") or parameters.get("param_distributions") or []
        for grid in [grids] if isinstance(grids, dict) else grids:
            for key in [key for key in grid if key.split("__")[-1] == "cv"]:
                path = "__".join(["estimator", *key.split("__")[:-1]])
                owner = search.get_params().get(path, nested)
                grid[key] = [
                    self._build_splitter(owner, cv, subsets, False) if _is_fold_count(cv) else cv
                    for cv in grid[key]
                ]


def get_side_masks(split: Split, dataset: Dataset) -> tuple[Mask, Mask]:
    """Return the fit side and the score side of `split` as masks over `dataset`."""
    row_count = dataset.row_count
    return split.fit.to_mask(row_count), require_not_none(split.score).to_mask(row_count)


def _split_by_group(dataset: Dataset, fold_count: int, stratify: bool) -> list[tuple[Mask, Mask]]:
    """Return (fit, score) masks for a grouped k-fold split of `dataset`.

    k is `fold_count`. Each group and each set of duplicate rows is assigned to a single fold.
    """
    fold_count = min(fold_count, max(SamplingUnits.from_atomic_clusters(dataset).unit_count, 2))
    splitter = KFold(construction="k-fold", folds=fold_count, balance=True)
    if stratify:
        # A class with fewer rows than `fold_count` cannot be stratified.
        with suppress(InfeasibleSplitError):
            return _build_masks(splitter.model_copy(update={"stratify": True}), dataset)
    return _build_masks(splitter, dataset)


def _build_masks(splitter: BaseSplitter, dataset: Dataset) -> list[tuple[Mask, Mask]]:
    """Return the (fit, score) masks of each split of `dataset`."""
    return [get_side_masks(split, dataset) for split in splitter.iter_splits(dataset)]


def _find_outermost_cv_estimators(model: Component) -> list[Component]:
    """Return the outermost unfitted estimators in `model` that have a `cv` parameter."""
    pending, visited, estimators = [model], set[int](), []
    while pending:
        if id(value := pending.pop()) in visited:
            continue
        visited.add(id(value))
        # A fitted estimator can be the caller's own object, which cloning does not copy.
        if is_estimator(value) and is_fitted(value):
            continue
        if is_estimator(value) and "cv" in get_parameters(value):
            estimators.append(value)
        else:
            pending += iter_children(value)
    return estimators


def _is_fold_count(cv: object) -> bool:
    return cv is None or isinstance(cv, Integral)


def _requires_partition(estimator: Component) -> bool:
    """Return whether `estimator` uses its `cv` to get one out-of-fold value for every row."""
    parameters = get_parameters(estimator)
    if "final_estimator" in parameters or parameters.get("ensemble") is False:
        return True
    if parameters.get("ensemble") == "auto":
        return find_fitted_estimator(parameters.get("estimator")) is not None
    return not has_predict_method(estimator) and "scoring" not in parameters


def _expand_default_final_estimator(estimator: Component) -> None:
    """Make the default final estimator of a `StackingRegressor` explicit, so that it gets a `cv`.

    Otherwise `fit` would create a `RidgeCV` with leave-one-out folds.
    """
    has_default = get_parameters(estimator).get("final_estimator", False) is None
    if has_default and isinstance(estimator, StackingRegressor):
        estimator.set_params(final_estimator=RidgeCV())


def _set_cv(estimator: Component, cv: NestedFolds | InnerSplitter) -> None:
    """Set `cv` on `estimator`, and disable the options that require `cv=None`."""
    options = get_parameters(estimator).keys() & _LEAVE_ONE_OUT_OPTIONS
    estimator.set_params(cv=cv, **dict.fromkeys(options, False))


def _deduplicate_subsets(subsets: list[Ints]) -> list[Ints]:
    return list({subset.tobytes(): subset for subset in subsets}.values())


def _is_label_encoding(
    y: NDArray[np.generic], labels: NDArray[np.generic], has_classes: bool
) -> bool:
    """Return whether `y` is a deterministic element-wise function of `labels`.

    Unless `has_classes` is true, the function must be monotonic.
    """
    if len(y) != len(labels):
        return False
    order = np.argsort(labels, kind="stable")
    values = y.reshape(len(y), -1)[order]
    if has_classes:
        is_same_class = np.diff(labels[order].astype(np.intp)) == 0
        return bool((values[1:] == values[:-1])[is_same_class].all())
    differences = np.diff(values.astype(np.float64), axis=0)
    return bool((differences >= 0).all() or (differences <= 0).all())
