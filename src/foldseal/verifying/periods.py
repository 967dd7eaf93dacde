"""The periods of a timed directory, which remain after its audit has released the tables."""

from typing import NamedTuple, Self

import numpy as np

from foldseal.artifacts.contract import ParentLink
from foldseal.dataset.dataset import TimeColumns
from foldseal.dataset.schema import TEST, LabelKind, TimeResolution
from foldseal.verifying.tables import FrozenTables

# The first and last prediction time, in the unit of the time resolution.
type Period = tuple[int, int]


class SplitPeriods(NamedTuple):
    """The development and test periods of a timed, labelled directory."""

    # The id count, resolution and label kind. Only equal schemas can hold the same data.
    schema: tuple[int, TimeResolution, LabelKind]
    table_hashes: tuple[str, ...]
    development: Period | None
    test: Period | None
    parent: ParentLink | None

    @classmethod
    def from_tables(cls, tables: FrozenTables | None) -> Self | None:
        """Return the periods of `tables`, or None if they have no times or no valid labels."""
        if not (tables and tables.development.label and (times := tables.development.times)):
            return None
        contract, test = tables.contract, tables.manifest.get_split_rows(TEST)
        return cls(
            (len(contract.roles.ids), contract.time_resolution, contract.label_kind),
            tuple(contract.hashes.values()),
            _compute_period(times),
            _compute_period(tables.manifest.times and tables.manifest.times.select_rows(test)),
            contract.parent,
        )


def periods_overlap(first: Period | None, second: Period | None) -> bool:
    return bool(first and second and first[0] <= second[1] and second[0] <= first[1])


def _compute_period(times: TimeColumns | None) -> Period | None:
    if times is None or not len(times.time_codes):
        return None
    ticks = times.axis.view(np.int64)
    return int(ticks[times.time_codes.min()]), int(ticks[times.time_codes.max()])
