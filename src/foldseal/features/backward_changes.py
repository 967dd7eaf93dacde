"""Detection of a column that is a return or a difference of another column's past values."""

from collections.abc import Callable, Iterator

import numpy as np

from foldseal.columnar.arrays import Floats, Ints
from foldseal.features.encoding import compute_median_tolerance, get_number_mask
from foldseal.features.matrix import FeatureMatrix
from foldseal.features.target import EncodedTarget, compute_match_tolerance

_CHANGE_FUNCTIONS: tuple[Callable[[Floats, Floats], Floats], ...] = (
    lambda start, end: end - start,
    lambda start, end: end / start,
    lambda start, end: end / start - 1,
    lambda start, end: 100 * (end / start - 1),
    lambda start, end: np.log(end / start),
)
_MIN_ROWS = 8


@np.errstate(all="ignore")
def is_backward_change(
    values: Floats, window_rows: Ints, features: FeatureMatrix, target: EncodedTarget
) -> bool:
    """Return whether `values` are the change of one of `features` within `window_rows`.

    `window_rows[offset, index]` is the row of `target` that is `offset` rows before that of
    `values[index]`. Such a change is known at its row's time, even if it equals a label whose
    horizon is padded.
    """
    tolerances = compute_match_tolerance(values)
    for column in features.column_indices:
        history = target.rows.take(features[column])[window_rows]
        for changes, errors in _iter_changes(history):
            is_comparable = np.isfinite(changes)
            is_match = np.abs(changes - values) <= tolerances + errors
            match_counts = (is_match & (np.abs(values) > 2 * (tolerances + errors))).sum(axis=1)
            if ((is_match | ~is_comparable).all(axis=1) & (match_counts >= _MIN_ROWS)).any():
                return True
    return False


def _iter_changes(history: Floats) -> Iterator[tuple[Floats, Floats]]:
    """Yield the changes from the oldest rows of `history` to each later row.

    Each array of changes is paired with its rounding tolerances.
    """
    # A label may start one row after its own time.
    for start in range(max(len(history) - 2, 1), len(history)):
        starts, ends = history[start], history[:start]
        tolerances = np.maximum(
            compute_median_tolerance(starts[get_number_mask(starts)]), np.abs(starts) * 1e-7
        )
        for function in _CHANGE_FUNCTIONS:
            changes = function(starts, ends)
            yield changes, 3 * np.abs(function(starts + tolerances, ends) - changes) + 1e-12
