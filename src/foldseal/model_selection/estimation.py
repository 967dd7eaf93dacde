"""Resampling estimates of a statistic: standard errors, confidence intervals and p-values."""

from collections.abc import Callable
from dataclasses import dataclass, field
from numbers import Real
from statistics import NormalDist
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from foldseal import progress
from foldseal.columnar import arrow
from foldseal.columnar.arrays import Floats, combine_codes, factorize
from foldseal.dataset.dataset import DictionaryColumn, Split, require_not_none
from foldseal.dataset.selection import IndexSelection, RowSelection
from foldseal.errors import UsageError
from foldseal.model_selection.alignment import RowSelector, decode_labels, use_permuted_labels
from foldseal.model_selection.bound_plan import BoundPlan
from foldseal.results.formatting import format_count
from foldseal.splitters.base import ResamplingMethod
from foldseal.tables.frames.base import FrameAdapter

# An array if the statistic is a vector.
type StatisticValue = float | Floats

# Equal statistics differ by rounding when their terms are summed in another order.
_TIE_TOLERANCE = 1e-12


@dataclass(frozen=True, eq=False)
class Estimate:
    """The value of a statistic and its replicates, returned by `Plan.estimate`.

    If the statistic returns a vector, each result is an array with one value per element.

    Attributes
    ----------
    method : {"bootstrap", "jackknife", "permutation", "exact permutation"}
        The resampling method of the plan.
    value : float or ndarray
        The statistic on train.
    replicates : ndarray
        The statistic on each replicate, along axis 0. It is not rescaled for a bootstrap's `size`.
    """

    method: ResamplingMethod
    value: StatisticValue
    replicates: Floats = field(repr=False)
    # Rescales the spread of an m-out-of-n bootstrap to the full sample size.
    _scale: float = field(default=1.0, repr=False)

    @property
    def standard_error(self) -> StatisticValue:
        """The bootstrap or jackknife standard error of the statistic.

        Returns
        -------
        float or ndarray
            For a bootstrap, the standard deviation of the replicates with `ddof=1`, multiplied by
            `sqrt(m / n)` if it draws m of n units. For a jackknife,
            `sqrt((n - 1) / n * sum of squared deviations)`.

        Raises
        ------
        UsageError
            If the plan is a permutation, or has fewer than 2 replicates.

        Examples
        --------
        >>> estimate = plan.estimate(lambda rows: rows["y"].mean(), train)
        >>> z_score = estimate.value / estimate.standard_error
        """
        self._require_method("bootstrap", "jackknife")
        replicate_count = len(self.replicates)
        if replicate_count < 2:
            raise UsageError(
                f"standard_error requires at least 2 replicates, not {replicate_count}."
            )
        if self.method == "bootstrap":
            return to_statistic_value(self._scale * self.replicates.std(axis=0, ddof=1))
        return to_statistic_value(np.sqrt(replicate_count - 1) * self.replicates.std(axis=0))

    def interval(
        self, level: float = 0.95, method: Literal["percentile", "normal"] | None = None
    ) -> tuple[StatisticValue, StatisticValue]:
        """Return a two-sided confidence interval for the statistic.

        Parameters
        ----------
        level : float, default 0.95
            The confidence level, strictly between 0 and 1.
        method : {"percentile", "normal"}, optional
            "percentile" uses quantiles of the replicates, and is the default for a bootstrap.
            "normal" uses `standard_error`, and is the only method for a jackknife.

        Returns
        -------
        lower, upper : float or ndarray
            The bounds of the interval.

        Raises
        ------
        UsageError
            If the plan is a permutation, `level` or `method` is invalid, or a normal interval has
            fewer than 2 replicates.

        Examples
        --------
        >>> estimate = plan.estimate(lambda rows: rows["y"].mean(), train)
        >>> lower, upper = estimate.interval(0.9, method="normal")
        """
        self._require_method("bootstrap", "jackknife")
        if not isinstance(level, Real) or not 0 < level < 1:
            raise UsageError(f"level must be strictly between 0 and 1, not {level!r}.")
        if method not in (None, "percentile", "normal"):
            raise UsageError(f"method must be 'percentile' or 'normal', not {method!r}.")
        if method == "normal" or (method is None and self.method == "jackknife"):
            margin = NormalDist().inv_cdf((1 + level) / 2) * self.standard_error
            return self.value - margin, self.value + margin
        self._require_method("bootstrap")
        bounds = np.quantile(self.replicates, [(1 - level) / 2, (1 + level) / 2], axis=0)
        if self._scale != 1:
            bounds = self.value + self._scale * (bounds - self.value)
        return to_statistic_value(bounds[0]), to_statistic_value(bounds[1])

    def p_value(
        self, alternative: str = "two-sided", center: StatisticValue | None = None
    ) -> StatisticValue:
        """Return the p-value of a permutation test.

        Parameters
        ----------
        alternative : {"two-sided", "greater", "less"}, default "two-sided"
            The alternative hypothesis. "two-sided" is twice the smaller tail, at most 1.
        center : float or ndarray, optional
            If specified, a two-sided test compares absolute distances from this value instead.

        Returns
        -------
        float or ndarray
            `(k + 1) / (B + 1)`, where k of B replicates are at least as extreme as `value`, or
            `k / B` if the plan enumerates every permutation.

        Raises
        ------
        UsageError
            If the plan is not a permutation, `alternative` is invalid, or `center` is specified
            for a one-sided test.

        Examples
        --------
        >>> plan = foldseal.load("split", "permutation")
        >>> estimate = plan.estimate(lambda rows: rows["x"].corr(rows["y"]), train)
        >>> p_value = estimate.p_value("greater")
        """
        self._require_method("permutation", "exact permutation")
        if alternative not in ("two-sided", "greater", "less"):
            raise UsageError(
                f"alternative must be 'two-sided', 'greater' or 'less', not {alternative!r}."
            )
        if center is not None:
            if alternative != "two-sided":
                raise UsageError(f"center= requires alternative='two-sided', not {alternative!r}.")
            return to_statistic_value(
                self._compute_tail_probability(
                    np.abs(self.replicates - center), np.abs(self.value - center)
                )
            )
        greater, less = (
            self._compute_tail_probability(sign * self.replicates, sign * self.value)
            for sign in (1, -1)
        )
        tails = {"greater": greater, "less": less}
        return to_statistic_value(
            tails.get(alternative, np.minimum(2 * np.minimum(greater, less), 1))
        )

    def _compute_tail_probability(
        self, replicates: Floats, observed: StatisticValue
    ) -> StatisticValue:
        """Return the proportion of `replicates` that are at least `observed`, including ties."""
        scale = np.maximum(np.median(np.abs(self.replicates), axis=0), np.abs(self.value))
        extreme_count = np.count_nonzero(replicates >= observed - _TIE_TOLERANCE * scale, axis=0)
        # Sampled permutations may omit the observed one, so add it to both counts.
        observed_count = 1 if self.method == "permutation" else 0
        return to_statistic_value(
            (extreme_count + observed_count) / (len(replicates) + observed_count)
        )

    def _require_method(self, *methods: ResamplingMethod) -> None:
        if self.method not in methods:
            raise UsageError(
                f"This operation requires a {' or '.join(methods)} estimate, not {self.method}."
            )


def to_statistic_value(value: ArrayLike) -> StatisticValue:
    """Convert `value` to a float if it is a scalar, and otherwise to a float array."""
    array = np.asarray(value, np.float64)
    return array if array.ndim else float(array)


def compute_estimate(
    statistic: Callable[[FrameAdapter], ArrayLike], plan: BoundPlan, selector: RowSelector
) -> Estimate:
    """Evaluate `statistic` on train and on each replicate of `plan`."""
    stored_plan, roles = plan.stored_plan, plan.contract.roles
    if not (estimator := stored_plan.splitter.get_estimator(stored_plan.dataset)):
        raise UsageError(
            "plan.estimate requires a bootstrap, leave-one-out or permutation plan. The plan "
            f"{plan.name} defines folds for plan.cv and plan.predict."
        )
    train = selector.take_with_keys(IndexSelection(plan.indexer.frame_indices))
    if not stored_plan.splitter.has_score_rows and not selector.keyed_frame.roles.label:
        train = train.set_column(
            require_not_none(roles.label), decode_labels(require_not_none(plan.dataset.label))
        )
    named_groups = zip(roles.groups, plan.dataset.groups, strict=True)
    groups = {name: group for name, group in named_groups if train.has_column(name)}

    def evaluate_replicate(split: Split) -> ArrayLike:
        if stored_plan.splitter.has_score_rows:
            return statistic(_take_resample(train, split, estimator.get_sample_rows(split), groups))
        with use_permuted_labels(
            selector.tables.contract_sha256,
            require_not_none(plan.dataset.label).select_rows(split.fit),
        ):
            return statistic(
                train.reorder_column(require_not_none(roles.label), split.fit.to_indices())
            )

    # Pass a copy, because the statistic may modify its argument.
    value = _to_float_array(statistic(train.take_rows(IndexSelection(np.arange(train.row_count)))))
    if not np.isfinite(value).all():
        raise UsageError("statistic returned a non-finite value on train.")
    replicates, non_finite_ids = np.empty((len(stored_plan.entries), *value.shape)), []
    with progress.start_task(f"Resampling by {plan.name}", len(replicates)) as task:
        for index, (split, _) in enumerate(stored_plan.iter_splits()):
            result = _to_float_array(evaluate_replicate(split))
            if result.shape != value.shape:
                raise UsageError(
                    f"statistic returned shape {value.shape} on train, but {result.shape} on "
                    f"{split.id}."
                )
            if not np.isfinite(result).all():
                non_finite_ids.append(split.id)
            replicates[index], task.completed = result, index + 1
    if non_finite_ids:
        raise UsageError(
            "statistic returned a non-finite value on "
            f"{format_count(len(non_finite_ids), 'replicate')} of {len(replicates):,}, first on "
            f"{non_finite_ids[0]}. Omitting them would bias the result."
        )
    return Estimate(estimator.method, to_statistic_value(value), replicates, estimator.scale)


def _take_resample(
    train: FrameAdapter, split: Split, rows: RowSelection, groups: dict[str, DictionaryColumn]
) -> FrameAdapter:
    """Return `rows` of `train`, with a distinct group id for each draw of a group."""
    sample = train.take_rows(rows)
    if split.drawn_group_sizes is None:
        return sample
    # Assign new group ids, or a group-by would merge the repeated draws of one group.
    draw_indices = np.repeat(np.arange(len(split.drawn_group_sizes)), split.drawn_group_sizes)
    for name, group in groups.items():
        code_columns = [
            (draw_indices, len(split.drawn_group_sizes)),
            (rows.take(group.codes), len(group.categories)),
        ]
        group_ids = factorize(combine_codes(code_columns)[0])[0].astype(np.int64)
        sample = sample.set_column(name, arrow.from_numpy(group_ids))
    return sample


def _to_float_array(result: ArrayLike) -> Floats:
    try:
        return np.asarray(result, np.float64)
    except TypeError, ValueError:
        type_name = type(result).__name__
        raise UsageError(f"statistic must return a number or a vector, not {type_name}.") from None
