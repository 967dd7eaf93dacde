"""Rule `horizon-violated`: each label span must cover the horizon."""

from collections.abc import Iterator

import numpy as np

from foldseal.columnar.arrays import Ints
from foldseal.dataset.dataset import Dataset, require_not_none
from foldseal.dataset.purge import compute_span_seconds, format_span
from foldseal.frozen_dataclass import frozen_dataclass, identity_dataclass
from foldseal.results.catalog import Rule
from foldseal.results.formatting import format_count
from foldseal.results.result import Finding
from foldseal.rules.runner import RuleCheck


@frozen_dataclass
class LabelSpans:
    """A dataset's shortest label span and the required minimum, in seconds."""

    dataset: Dataset
    shortest_seconds: float
    required_seconds: float


@identity_dataclass
class MissingLabelsPastHorizon:
    """Rows at the end of a series whose label is empty although the horizon has elapsed."""

    dataset: Dataset
    rows: Ints


def check_labels_past_horizon(subject: MissingLabelsPastHorizon) -> Iterator[Finding]:
    """Report trailing empty labels in `subject`, which imply that `--horizon` is too short."""
    if len(subject.rows):
        problem = (
            "Every series has more trailing empty labels than --horizon implies, so the actual "
            f"horizon is longer. A due label is empty in {format_count(len(subject.rows), 'row')}."
        )
        remediation = (
            "Set --horizon to the actual horizon. If those labels are missing, remove their "
            "rows from the table."
        )
        location = subject.dataset.get_finding_location(subject.rows)
        yield Finding(Rule.HORIZON_VIOLATED, problem, remediation, **location)


def check_label_spans(subject: LabelSpans) -> Iterator[Finding]:
    """Report the rows whose label span is shorter than `required_seconds`."""
    dataset, min_seconds = subject.dataset, subject.required_seconds
    if subject.shortest_seconds >= min_seconds:
        return
    spans = compute_span_seconds(require_not_none(dataset.times))
    # A negative span is reported as an invalid value.
    if len(rows := np.flatnonzero((spans >= 0) & (spans < min_seconds))):
        problem = (
            f"The label time is less than {format_span(min_seconds)} after the prediction time in "
            f"{format_count(len(rows), 'row')}; the shortest span is "
            f"{format_span(spans[rows].min())}."
        )
        yield Finding(Rule.HORIZON_VIOLATED, problem, **dataset.get_finding_location(rows))


CHECKS = [
    RuleCheck(LabelSpans, check_label_spans),
    RuleCheck(MissingLabelsPastHorizon, check_labels_past_horizon),
]
