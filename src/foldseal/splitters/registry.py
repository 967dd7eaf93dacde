"""The non-nested splitter types, from which `Nested` and the JSON Schema are derived."""

from foldseal.splitters import kfold, resampling, time_series
from foldseal.splitters.base import BaseSplitter

SPLITTER_TYPES: tuple[type[BaseSplitter], ...] = (
    time_series.ExpandingDateBlocks,
    time_series.RollingDateWindows,
    time_series.GroupedForward,
    time_series.PurgedKFold,
    time_series.CombinatorialPurged,
    kfold.ShuffleSplit,
    kfold.KFold,
    kfold.LeaveOneOut,
    resampling.Bootstrap,
    resampling.Permutation,
)
