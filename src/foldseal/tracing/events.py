"""The typed events of a traced run."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from pathlib import Path
from typing import Literal

import numpy as np

from foldseal.columnar.arrays import Ints
from foldseal.frozen_dataclass import identity_dataclass
from foldseal.rules.trace_subjects import CodeLocation
from foldseal.tracing.matrices import (
    ArrayReference,
    Matrix,
    read_array,
)


@identity_dataclass
class Event:
    """A call in the user's code. `index` is its position in the run."""

    index: int
    location: CodeLocation
    name: str


@identity_dataclass
class RecordedFold:
    """One fold of a splitter. Without `fit_reference`, the fit side is all other rows."""

    fit_reference: ArrayReference | None
    scored_reference: ArrayReference

    def read_sides(self, row_count: int) -> tuple[Ints, Ints]:
        """Return the fit rows and the scored rows."""
        scored_rows = read_array(*self.scored_reference, np.int64)
        if self.fit_reference:
            return read_array(*self.fit_reference, np.int64), scored_rows
        return np.delete(np.arange(row_count), scored_rows), scored_rows


@identity_dataclass
class Fit(Event):
    """A fit of a model or of a preprocessing step, a search, or a cross-validation."""

    family: str
    settings: str
    features: Matrix | None = None
    labels: Matrix | None = None
    is_step: bool = False
    # The name of each component that learned from the rows, and whether it uses the label.
    learned_steps: Sequence[tuple[str, bool]] = ()
    stopping_sets: Sequence[Matrix | None] = ()
    candidate_count: int = 1
    # Empty if a cross-validation drew its folds without a splitter.
    folds: Sequence[RecordedFold] | None = None
    is_cross_validation: bool = False
    # For `Plan.predict`, the contract's hash and the plan's name, and the predicted split.
    plan: Sequence[str] | None = None
    plan_split: str | None = None


@identity_dataclass
class Application(Event):
    """A call that applies the result of `fit` to `input`."""

    method: Literal["transform", "resample", "predict", "score"]
    fit: Fit | None
    input: Matrix | None
    output: Matrix | None
    labels: Matrix | None = None


@identity_dataclass
class SplitCall(Event):
    """A `train_test_split`. `outputs` has the two sides of each of `inputs`."""

    inputs: list[Matrix | None]
    outputs: list[Matrix | None]
    folds: Sequence[RecordedFold]


@identity_dataclass
class Metric(Event):
    """A metric function of `labels` and the predictions in `input`."""

    labels: Matrix | None
    input: Matrix | None


@identity_dataclass
class Statistic(Event):
    """A statistic of `input`, such as its mean. Only a grouped one has an `output`."""

    input: Matrix | None
    output: Matrix | None = None


@identity_dataclass
class Ranking(Event):
    """One or more scores for each column of `input`, or a selector's mask if `is_support`."""

    input: Matrix | None
    output: Matrix | None
    fit: Fit | None = None
    is_support: bool = False


class RecentEvents[EventType: Event]:
    """An index of the latest `max_count` events of each line, so that a loop costs linear time."""

    def __init__(self, events: Iterable[EventType], max_count: int) -> None:
        self._max_count = max_count
        self._events_by_line = defaultdict[CodeLocation, list[EventType]](list)
        for event in events:
            self._events_by_line[event.location].append(event)

    def list_before(self, index: int) -> list[EventType]:
        """Return the indexed events that precede the event at `index`, the latest first."""
        events = []
        for line_events in self._events_by_line.values():
            stop = bisect_left(line_events, index, key=attrgetter("index"))
            events += line_events[max(stop - self._max_count, 0) : stop]
        return sorted(events, key=attrgetter("index"), reverse=True)


@dataclass
class TracedRun:
    """Everything that the recorders logged."""

    events: list[Event] = field(default_factory=list)
    # Every matrix, in the order of first occurrence.
    matrices: list[Matrix] = field(default_factory=list)
    opened_files: dict[Path, CodeLocation] = field(default_factory=dict)
    untraced_libraries: set[str] = field(default_factory=set)
    has_started: bool = False
    uses_plan: bool = False
    reduced_matrix_count: int = 0
    # The description of a failure of the recorder, after which the log is incomplete.
    failure: str | None = None

    def list_events[EventType: Event](self, event_type: type[EventType]) -> list[EventType]:
        return [event for event in self.events if isinstance(event, event_type)]
