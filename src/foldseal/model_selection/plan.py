"""The `Plan` class, which applies a verified directory's splits to frames and models."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from numbers import Integral
from typing import Literal, Protocol, cast, get_args

from numpy.typing import ArrayLike

from foldseal.columnar.arrays import Ints
from foldseal.dataset.dataset import require_not_none
from foldseal.dataset.schema import SPLIT_NAMES, TRAIN, normalize_column_name
from foldseal.errors import UsageError
from foldseal.model_selection.alignment import FrozenTablesLike, RowSelector, has_permuted_labels
from foldseal.model_selection.bound_plan import BoundPlan, PlanSplitter, RowIndexer
from foldseal.model_selection.early_stopping import validate_early_stopping
from foldseal.model_selection.estimation import Estimate, compute_estimate
from foldseal.model_selection.estimators import (
    Model,
    ResponseMethod,
    validate_model,
    validate_unfitted,
)
from foldseal.model_selection.fit_data import FitParams
from foldseal.model_selection.fit_schedule import FitSchedule
from foldseal.model_selection.prediction import PredictOptions, predict_scored_rows
from foldseal.plans.stored import StoredPlan
from foldseal.progress import show_progress
from foldseal.results.result import Audit, Finding
from foldseal.splitters.base import Splitter
from foldseal.tables.frames.dispatch import from_native
from foldseal.tables.io.table_types import FrameLike

type IfMissing = Literal["raise", "drop"]


class ReportLike(Protocol):
    """The interface of `foldseal.Report`, which this layer cannot import."""

    @property
    def ok(self) -> bool:
        """Whether no audit has a finding."""

    @property
    def audits(self) -> list[Audit]:
        """The audit of each directory or table."""

    @property
    def findings(self) -> list[Finding]:
        """The findings of all audits."""

    def to_dict(self) -> dict[str, object]:
        """Return the fields of the JSON report."""

    def _repr_html_(self) -> str: ...


@dataclass(frozen=True)
class UnbuiltPlan:
    """Placeholder for a plan whose folds are not stored. It supports no method that needs them."""

    problem: str
    # The splitter of the selected policy, if there is one.
    splitter: Splitter | None


@dataclass(frozen=True, eq=False)
class Plan:
    """A verified directory and one of its plans, returned by `foldseal.load`.

    The methods accept pandas, Polars, Arrow and DuckDB frames, and match their rows to the frozen
    rows by key. A duplicate key raises `UsageError`, as does a label, group or label time that
    differs from the frozen value. Before the plan's folds are built, only `rows` works, and
    `predict` for validation or test.

    Attributes
    ----------
    name : str or None
        The name of the plan, or None if no plan was selected.
    construction : str or None
        The splitter type, such as "k-fold".
    report : Report
        The report of the verification that `load` ran.

    Examples
    --------
    >>> plan = foldseal.load("split", "cv10")
    >>> train = plan.rows(frame, "train")
    """

    name: str | None
    construction: str | None
    report: ReportLike = field(repr=False)
    _tables: FrozenTablesLike = field(repr=False)
    _stored_plan: StoredPlan | UnbuiltPlan = field(repr=False)

    def rows[Frame: FrameLike](
        self,
        frame: Frame,
        split: str | Sequence[str],
        *,
        labels: bool = False,
        missing: IfMissing = "raise",
    ) -> Frame:
        """Select the rows of one or more splits from a frame.

        Parameters
        ----------
        frame : frame
            A table with the key columns, or with the original index or row order if the table
            was frozen without keys.
        split : str or sequence of str
            One or more of "train", "validation" and "test".
        labels : bool, default False
            Whether to add the frozen label column if `frame` lacks it.
        missing : {"raise", "drop"}, default "raise"
            Whether to reject or omit frozen rows that `frame` lacks.

        Returns
        -------
        frame
            The selected rows, with the type and row order of `frame`. If `split` includes "test",
            the label column is removed. If rows are keyed by position and `frame` has no index,
            the position is added as the column `row`.

        Raises
        ------
        UsageError
            If `split` is unknown, `frame` does not match the frozen data, or `labels=True` is
            used with "test" or with a table that was frozen without a label.

        Examples
        --------
        >>> train = plan.rows(frame, "train")
        >>> refit_rows = plan.rows(frame, ["train", "validation"], labels=True)
        """
        splits, known_splits = (
            list(dict.fromkeys(_to_name_list(split))),
            self._tables.contract.splits,
        )
        if not splits or not set(splits) <= set(known_splits):
            raise UsageError(
                f"split must be one or more of {', '.join(known_splits)}, not {split!r}."
            )
        rows = RowSelector.from_frame(self._tables, from_native(frame)).select_rows(
            splits, labels, _get_missing_remediation(missing)
        )
        return cast(Frame, rows.to_native())

    def cv(self, train: FrameLike, *, missing: IfMissing = "raise") -> PlanSplitter:
        """Return a scikit-learn splitter over the plan's folds.

        Parameters
        ----------
        train : frame
            The train rows, in the order in which they will be fitted. Rows of other splits are
            rejected, because a search refits on all input rows.
        missing : {"raise", "drop"}, default "raise"
            Whether to reject or omit frozen rows that `train` lacks.

        Returns
        -------
        PlanSplitter
            A splitter that yields row indices into `train`, for use as `cv=`.

        Raises
        ------
        UsageError
            If the folds are not built, the plan is a permutation or a bootstrap of data with
            times, `train` does not match the frozen rows, or dropped rows leave a side empty.

        Examples
        --------
        >>> scores = cross_val_score(Ridge(), train[["x"]], train["y"], cv=plan.cv(train))
        """
        return self._bind_frame(
            self._require_stored_plan().require_score_sides(),
            train,
            _get_missing_remediation(missing),
        )[0].build_splitter()

    def nested(
        self, train: FrameLike, *, missing: IfMissing = "raise"
    ) -> Iterator[tuple[Ints, Ints, PlanSplitter]]:
        """Iterate over the outer folds of a nested plan, each with its inner splitter.

        Parameters
        ----------
        train : frame
            The train rows, and no others.
        missing : {"raise", "drop"}, default "raise"
            Whether to reject or omit frozen rows that `train` lacks.

        Returns
        -------
        iterator of (ndarray, ndarray, PlanSplitter)
            The fit indices and the score indices into `train`, and a splitter whose indices
            refer to the rows that the fit indices select.

        Raises
        ------
        UsageError
            If the plan is not nested, or for any reason that `cv` lists.

        Examples
        --------
        >>> for fit, score, inner in foldseal.load("split", "nested").nested(train):
        ...     fit_rows = train.iloc[fit]
        ...     search = GridSearchCV(Ridge(), {"alpha": [0.1, 10]}, cv=inner)
        ...     search = search.fit(fit_rows[["x"]], fit_rows["y"])
        """
        if not (
            stored_plan := self._require_stored_plan().require_score_sides()
        ).splitter.inner_splitter:
            raise UsageError(f"The plan {self.name} is not nested. Use plan.cv.")
        bound_plan, _ = self._bind_frame(stored_plan, train, _get_missing_remediation(missing))
        return (
            (fold.fit, fold.score, require_not_none(fold.inner_splitter))
            for fold in bound_plan.iter_folds()
        )

    def predict[Frame: FrameLike](
        self,
        model: Model,
        train: Frame,
        features: str | Iterable[str],
        *,
        n_jobs: int | None = None,
        missing: IfMissing = "raise",
        method: ResponseMethod | None = None,
        allow_fitted: bool = False,
        target: str | None = None,
        fit_params: FitParams | None = None,
        early_stopping: float | None = None,
        split: Literal["folds", "validation", "test"] = "folds",
    ) -> Frame:
        """Fit a clone of a model on each fold, and return its out-of-fold predictions.

        The model is fitted on the frozen labels, or on `target`. Each default or integer `cv`
        within it is replaced by folds that respect the plan's times, groups and duplicate rows.

        Parameters
        ----------
        model : estimator
            An instance with scikit-learn's `fit` and `predict` methods.
        train : frame
            The train rows, and no others, with their keys and features. For validation or test,
            any table with the rows of that split and of all earlier splits.
        features : str or iterable of str
            The names of the feature columns. The label, the label time and `target` are rejected.
        n_jobs : int, optional
            The number of folds to fit in parallel, as in joblib. -1 uses all CPUs.
        missing : {"raise", "drop"}, default "raise"
            Whether to reject or omit frozen rows that `train` lacks. `foldseal.score` rejects
            predictions that omit a scored row.
        method : {"predict_proba", "decision_function", "predict"}, optional
            The method of the model to call. The default depends on the model, the label and the
            registered metric, and prefers `predict_proba` for classes.
        allow_fitted : bool, default False
            Whether to accept a component that stays fitted when the model is cloned. Pass True
            only if it was fitted on other data.
        target : str, optional
            The column to fit on instead of the label, such as its rank within each time. It is
            read for fit rows only, and each value must be known by its row's label time.
        fit_params : callable, optional
            A function that takes the fit rows, with all columns and the label, and returns a dict
            of keywords for `fit`, such as `sample_weight` or `group`. With `early_stopping`, it is
            also called on the evaluation set.
        early_stopping : float, optional
            The share of each fit side to hold out as the evaluation set of a LightGBM, XGBoost or
            histogram gradient boosting model: its last times, purged, or else whole groups. The
            model specifies the number of rounds, as in `early_stopping_rounds=50`.
        split : {"folds", "validation", "test"}, default "folds"
            The rows to predict. For validation or test, one clone is fitted on all earlier
            splits, and the labels of the predicted split are not read.

        Returns
        -------
        frame
            The input for `foldseal.score`, with the type of `train`: one row per fold and scored
            row, with the key columns, `fold` and `prediction`. Validation and test have no `fold`.
            Decision scores, and probabilities without a positive class, add a column
            `prediction_CLASS` for each class.

        Raises
        ------
        UsageError
            If an argument is invalid, the table has no label, the model contains a fitted
            component, its inner folds cannot be built, or its output has the wrong shape or
            classes. Also if `early_stopping` would have no effect on the model, if a permutation
            test is running with `target` or `split`, or for any reason that `cv` lists.

        Examples
        --------
        >>> predictions = plan.predict(Ridge(), train, ["x"])
        >>> report = foldseal.score("split", {"ridge": predictions}, split="folds", plan="cv10")
        >>> final_predictions = plan.predict(Ridge(), frame, ["x"], split="test")
        """
        validate_model(model)
        if method not in (None, *get_args(ResponseMethod)):
            choices = ", ".join(get_args(ResponseMethod))
            raise UsageError(f"method must be one of {choices}, not {method!r}.")
        if not isinstance(allow_fitted, bool):
            raise UsageError(f"allow_fitted must be True or False, not {allow_fitted!r}.")
        if not allow_fitted:
            validate_unfitted(model)
        if n_jobs is not None and (not isinstance(n_jobs, int) or not n_jobs):
            raise UsageError(
                f"n_jobs must be a non-zero integer (-1 for all CPUs), not {n_jobs!r}."
            )
        if fit_params is not None and not callable(fit_params):
            raise UsageError(
                "fit_params must be a function that takes the fit rows and returns a dict, not "
                f"{type(fit_params).__name__}."
            )
        if early_stopping is not None:
            validate_early_stopping(model, early_stopping)
        options = PredictOptions(
            _to_name_list(features),
            n_jobs,
            method,
            allow_fitted,
            self._resolve_target(target),
            fit_params,
            early_stopping,
        )
        schedule = self._schedule_fits(train, split, _get_missing_remediation(missing))
        with show_progress():
            predictions = predict_scored_rows(model, schedule, options)
        return cast(Frame, predictions.to_native())

    def estimate[Frame: FrameLike](
        self, statistic: Callable[[Frame], ArrayLike], train: Frame
    ) -> Estimate:
        """Evaluate a statistic on train and on each of the plan's replicates.

        Parameters
        ----------
        statistic : callable
            A function that takes a frame of the same type as `train`, and returns a number or a
            vector.
        train : frame
            All train rows, and no others.

        Returns
        -------
        Estimate
            The value and the replicates. A bootstrap or leave-one-out plan supports
            `standard_error` and `interval`, and a permutation plan supports `p_value`.

        Raises
        ------
        UsageError
            If the plan is not built or has a different construction, `train` does not match the
            frozen rows, or `statistic` returns a non-finite value or inconsistent shapes.

        Examples
        --------
        >>> plan = foldseal.load("split", "bootstrap")
        >>> lower, upper = plan.estimate(lambda rows: rows["y"].mean(), train).interval()
        """
        if not callable(statistic):
            raise UsageError(
                f"statistic must be a function of a frame, not {type(statistic).__name__}."
            )
        remediation = "Resampling requires every row, so drop rows inside the statistic."
        bound_plan, selector = self._bind_frame(self._require_stored_plan(), train, remediation)
        with show_progress():
            return compute_estimate(
                lambda rows: statistic(cast(Frame, rows.to_native())), bound_plan, selector
            )

    def _repr_html_(self) -> str:
        return self.report._repr_html_()

    def _resolve_target(self, target: str | None) -> str | None:
        """Validate `target`, and return it, or None if it names the frozen label."""
        if target is None:
            return None
        if not isinstance(target, str):
            raise UsageError(f"target must be a column name, not {type(target).__name__}.")
        label = self._tables.contract.roles.label
        if label and normalize_column_name(target) == normalize_column_name(label):
            return None
        if has_permuted_labels(self._tables):
            raise UsageError(
                "target cannot be used in a permutation test, which permutes only the label. "
                "Transform the label in the model, as TransformedTargetRegressor does."
            )
        return target

    def _schedule_fits(
        self, frame: FrameLike, split: str, missing_remediation: str | None
    ) -> FitSchedule:
        """Return the fits that predict `split`, as row indices into `frame`."""
        choices = ["folds", *self._tables.contract.splits[1:]]
        if not isinstance(split, str) or split not in choices:
            raise UsageError(f"split must be one of {', '.join(choices)}, not {split!r}.")
        if split == "folds":
            stored_plan = self._require_stored_plan().require_score_sides()
            return FitSchedule.from_folds(
                *self._bind_frame(stored_plan, frame, missing_remediation)
            )
        if has_permuted_labels(self._tables):
            raise UsageError(
                f"split={split!r} cannot be used in a permutation test, which permutes only the "
                "labels of train."
            )
        return FitSchedule.from_split(
            RowSelector.from_frame(self._tables, from_native(frame), keys_only=True),
            split,
            self._stored_plan.splitter,
            missing_remediation,
        )

    def _bind_frame(
        self, stored_plan: StoredPlan, train: FrameLike, missing_remediation: str | None
    ) -> tuple[BoundPlan, RowSelector]:
        """Validate that `train` contains the train rows only, and bind `stored_plan` to it."""
        selector = RowSelector.from_frame(self._tables, frame := from_native(train))
        key_match = selector.match_split(SPLIT_NAMES[TRAIN], missing_remediation, exclusive=True)
        indexer = RowIndexer.from_indices(
            key_match.frozen_indices, key_match.frozen_dataset.row_count
        )
        tables, stored_plan = self._tables, stored_plan.replace_dataset(key_match.frozen_dataset)
        bound_plan = BoundPlan(
            str(self.name), stored_plan, tables.contract, frame, indexer, tables.contract_sha256
        )
        return bound_plan, selector

    def _require_stored_plan(self) -> StoredPlan:
        if isinstance(self._stored_plan, UnbuiltPlan):
            raise UsageError(self._stored_plan.problem)
        return self._stored_plan


def _get_missing_remediation(missing: IfMissing) -> str | None:
    """Return the remediation text for missing rows, or None if `missing` allows them."""
    if missing not in ("raise", "drop"):
        raise UsageError(f'missing must be "raise" or "drop", not {missing!r}.')
    return (
        'If the rows were dropped intentionally, pass missing="drop".'
        if missing == "raise"
        else None
    )


def _to_name_list(names: str | Iterable[str]) -> list[str]:
    """Convert one name or an iterable of names to a list."""
    if isinstance(names, str):
        return [names]
    # A frame or an array of features is iterable too, but not over names.
    if isinstance(names, Iterable) and len(getattr(names, "shape", ())) < 2:
        name_list = list(names)
        # pandas also names columns by numbers and by tuples.
        if all(isinstance(name, str | Integral | tuple) for name in name_list):
            return name_list
    raise UsageError(f"Expected a name or a list of names, not {type(names).__name__}.")
