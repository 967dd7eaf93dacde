"""The options of a replay, including its sources and their delays."""

from dataclasses import replace
from datetime import timedelta
from typing import Literal

import numpy as np

from foldseal.columnar.arrays import Ints
from foldseal.dataset.schema import (
    ReadOptions,
    Roles,
    TimeResolution,
    deduplicate_names,
    normalize_column_name,
)
from foldseal.errors import UsageError
from foldseal.files import PathLike
from foldseal.frozen_dataclass import frozen_dataclass, identity_dataclass
from foldseal.results.formatting import quote_value
from foldseal.tables.io.table_types import FrameLike
from foldseal.tables.parsing.datetimes import TICKS_PER_SECOND, parse_duration

# An integer is a number of steps, except that 0 is valid for every time resolution.
type SourceDelay = timedelta | int

_MAX_DELAY_STEPS = 10**18

DEFAULT_RUNS = 24


def parse_source_delay(name: str, delay: object) -> SourceDelay:
    """Parse the `delay` of source `name` as a non-negative duration or number of steps."""
    if isinstance(delay, str):
        delay = int(delay) if delay.strip().isdecimal() else parse_duration(delay)
    if isinstance(delay, timedelta) and delay >= timedelta(0):
        return delay or 0
    if isinstance(delay, int) and not isinstance(delay, bool) and 0 <= delay < _MAX_DELAY_STEPS:
        return delay
    raise UsageError(
        f"--source-delay of {quote_value(name)} must be 0, a duration such as 1h or a number of "
        f"steps, not {delay!r}."
    )


def validate_delay_unit(name: str, delay: SourceDelay, resolution: TimeResolution) -> None:
    """Raise `UsageError` if the unit of `delay` does not match the time `resolution`."""
    if delay and isinstance(delay, int) != resolution.is_step_index:
        expected = (
            "a number of steps"
            if resolution.is_step_index
            else "a duration with a unit, such as 1d"
        )
        raise UsageError(f"--source-delay of {quote_value(name)} must be {expected}, not {delay}.")


def delay_timestamps(timestamps: Ints, axis: Ints, delay: SourceDelay) -> tuple[Ints, Ints]:
    """Return `timestamps + delay` and `axis` as ticks of one unit. Both inputs are datetime64."""
    dtype = np.promote_types(timestamps.dtype, "datetime64[s]")
    ticks, axis_ticks = timestamps.astype(dtype).view(np.int64), axis.astype(dtype).view(np.int64)
    if isinstance(delay, timedelta):
        ticks_per_second = TICKS_PER_SECOND[np.datetime_data(dtype)[0]]
        delay = -(-(delay // timedelta(microseconds=1)) * ticks_per_second // 10**6)
    # Saturates, since nanoseconds overflow in the year 2262.
    limit = np.iinfo(np.int64).max
    delay = min(delay, limit)
    return np.minimum(ticks, limit - delay) + delay, axis_ticks


@identity_dataclass
class SourceSpec:
    """An additional input table. `known_time_column` holds the time at which each row was known."""

    name: str
    table: PathLike | FrameLike
    known_time_column: str
    # None if the caller did not specify whether a row is known at its own timestamp.
    delay: SourceDelay | None = None


@frozen_dataclass
class ReplayOptions:
    """The validated options of one replay."""

    roles: Roles
    split_column: str | None
    read_options: ReadOptions
    sources: tuple[SourceSpec, ...]
    runs: int | Literal["all"]
    allowed_columns: tuple[str, ...]
    timeout: float | None

    @property
    def required_columns(self) -> list[str]:
        """The key and split columns. The label and label time may be computed by the program."""
        return deduplicate_names(*self.roles.key_columns, self.split_column)

    @property
    def min_runs(self) -> int:
        """The minimum number of runs: 4 with a label column, and otherwise 3.

        Two runs are unperturbed, one perturbs the feature values, and one perturbs the labels.
        """
        return 4 if self.roles.label else 3

    @property
    def source_read_options(self) -> ReadOptions:
        """The read options without `sheet`, which applies only to the main table."""
        return replace(self.read_options, sheet=None)

    def is_column_allowed(self, column: str) -> bool:
        return normalize_column_name(column) in map(normalize_column_name, self.allowed_columns)
