"""Classification of a dependence inside train as a look-ahead or a step fitted on all of train.

Both make a train row depend on later train rows. Three properties separate them:

- A *probe* permutes the train rows after a cutoff, which leaves an order-invariant fit unchanged.
- A *control* biases one end of train. A fit then changes rows at the other end, and a
  look-ahead does not.
- A refitted scaler changes a column by an affine map, from which a look-ahead deviates.
"""

from dataclasses import dataclass

import numpy as np

from foldseal.columnar.arrays import Floats, Ints, Mask, find_run_starts
from foldseal.features.encoding import get_number_mask

# Relative to a series' range. A fit is recognized more readily than a look-ahead is reported.
_CONTROL_TOLERANCE, _PROBE_TOLERANCE = 1e-5, 1e-3
_MIN_AFFINE_POINTS = 4


@dataclass(frozen=True)
class ColumnChange:
    """One column in the baseline and in a perturbed run. All arrays follow the baseline's rows."""

    before: Floats
    after: Floats
    # Beyond floating-point noise.
    changed_mask: Mask
    series: Ints
    time_indices: Ints
    # The rows whose inputs were not perturbed, from which an affine map is estimated.
    reference_mask: Mask

    def fit_affine_map(self, tolerance: float) -> tuple[Mask, Mask]:
        """Fit an affine map from `before` to `after` for each series, and return two row masks.

        The first marks the rows whose series has a fitted map. The second marks the rows whose
        residual is within `tolerance`.
        """
        numeric_mask = get_number_mask(self.before) & get_number_mask(self.after)
        before, after = (
            np.where(numeric_mask, self.before, 0),
            np.where(numeric_mask, self.after, 0),
        )
        series_count = int(self.series.max()) + 1
        rows = np.flatnonzero(self.reference_mask & numeric_mask)
        rows = rows[np.lexsort((before[rows], self.series[rows]))]
        if not len(rows):
            return np.zeros_like(numeric_mask), np.zeros_like(numeric_mask)
        # Equal values, such as imputed ones, count as one point.
        rows = rows[find_run_starts(before[rows]) | find_run_starts(self.series[rows])]
        series = self.series[rows]
        point_counts = np.bincount(series, minlength=series_count)
        starts = (np.cumsum(point_counts) - point_counts)[series]
        partner_rows = rows[
            starts
            + (np.arange(len(rows)) - starts + point_counts[series] // 2) % point_counts[series]
        ]
        with np.errstate(all="ignore"):
            slopes = (after[partner_rows] - after[rows]) / (before[partner_rows] - before[rows])
            slope = _compute_medians(slopes, series, point_counts)[self.series]
            offsets = after - slope * before
            residuals = offsets - _compute_medians(offsets[rows], series, point_counts)[self.series]
            scale = _compute_medians(
                np.abs(after[partner_rows] - after[rows]), series, point_counts
            )
            follows_map = numeric_mask & (np.abs(residuals) <= tolerance * scale[self.series])
        inlier_counts = np.bincount(series[follows_map[rows]], minlength=series_count)
        has_map = ((inlier_counts >= _MIN_AFFINE_POINTS) & (2 * inlier_counts > point_counts))[
            self.series
        ]
        return has_map, follows_map & has_map


@dataclass
class ColumnFitProfile:
    """One column's dependence on the whole train split, as measured by the control runs."""

    is_fitted: bool = False
    # Whether the fit changes the column by more than an affine map.
    is_nonlinear: bool = False
    # Rows that depend on the start of train, through a fit or through a long lookback window.
    exempt_mask: Mask | None = None

    def add_control_run(self, change: ColumnChange, distant_mask: Mask, is_late: bool) -> None:
        """Update the profile from one control run.

        `distant_mask` marks the rows at the unperturbed end of train. `is_late` is whether the
        control perturbed the end of train rather than its start.
        """
        changed_mask = change.changed_mask & distant_mask
        if not changed_mask.any():
            return
        deviating_mask = changed_mask & ~change.fit_affine_map(_CONTROL_TOLERANCE)[1]
        if is_late:
            self.is_fitted = True
            self.is_nonlinear |= bool(deviating_mask.any())
        else:
            self.exempt_mask = (
                deviating_mask if self.exempt_mask is None else self.exempt_mask | deviating_mask
            )
            # A long lookback window changes the first rows of a series consecutively. Only a fit
            # leaves an earlier row unchanged.
            stable_mask = distant_mask & ~deviating_mask & ~np.isnan(change.before)
            first_stable = np.full(int(change.series.max()) + 1, np.iinfo(np.int64).max)
            np.minimum.at(
                first_stable, change.series[stable_mask], change.time_indices[stable_mask]
            )
            self.is_nonlinear |= bool(
                (deviating_mask & (change.time_indices > first_stable[change.series])).any()
            )

    def find_look_ahead(self, change: ColumnChange, candidate_mask: Mask) -> tuple[Mask, bool]:
        """Return the look-ahead rows in `candidate_mask`, and whether any is inconclusive."""
        if self.is_nonlinear:
            return np.zeros_like(candidate_mask), True
        has_map, follows_map = change.fit_affine_map(_PROBE_TOLERANCE)
        if not self.is_fitted:
            # Without a scaler, a change below the tolerance counts too.
            is_rescaled = np.bincount(
                change.series, follows_map & change.changed_mask
            ) > np.bincount(change.series, follows_map & ~change.changed_mask)
            follows_map &= is_rescaled[change.series]
        candidate_mask = candidate_mask & ~follows_map
        look_ahead_mask = candidate_mask & has_map if self.is_fitted else candidate_mask
        if self.exempt_mask is not None:
            look_ahead_mask = look_ahead_mask & ~self.exempt_mask
        return look_ahead_mask, bool((candidate_mask & ~look_ahead_mask).any())


def _compute_medians(values: Floats, groups: Ints, counts: Ints) -> Floats:
    """Return the upper median of `values` by `groups`. It is arbitrary where `counts` is 0."""
    ordered = values[np.lexsort((values, groups))]
    medians: Floats = ordered[np.minimum(np.cumsum(counts) - counts + counts // 2, len(values) - 1)]
    return medians
