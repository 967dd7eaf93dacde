"""Evidence and annotations produced by scoring.

The evaluation record stores a `Score` in the same form as the JSON report.
"""

import math
from dataclasses import field
from typing import Literal

from foldseal.frozen_dataclass import frozen_dataclass
from foldseal.results.evidence import NULLABLE, Evidence
from foldseal.results.formatting import format_count, quote_value
from foldseal.results.result import Limitation, Note

ALPHA = 0.05
MIN_RESAMPLING_UNITS = 4

# A value is None if the metric is undefined for the rows, such as the AUC of one class.
Metrics = dict[str, float | None]
Interval = tuple[float, float]
UnitType = Literal["blocks", "groups", "rows", "folds"]


def format_number(value: float | None, sign: str = "") -> str:
    """Format `value` with 4 significant digits. `sign` is the format's sign option."""
    return "undefined" if value is None else f"{value:{sign}#.4g}".removesuffix(".")


def format_interval(interval: Interval | None, sign: str = "") -> str:
    """Format `interval` as "low to high", or as "none" if it is None."""
    return " to ".join(format_number(bound, sign) for bound in interval) if interval else "none"


@frozen_dataclass
class ScoreDifference(Evidence):
    """The difference between two scores, with its confidence interval and p-value."""

    value: float | None = field(metadata=NULLABLE)
    interval: Interval | None = field(metadata=NULLABLE)
    p_value: float | None = field(metadata=NULLABLE)

    @property
    def is_significant(self) -> bool:
        """Whether `p_value` is defined and less than `ALPHA`."""
        return self.p_value is not None and self.p_value < ALPHA


@frozen_dataclass
class FoldScore(Evidence):
    """The metrics of one model and of the baseline on one fold."""

    fold: str
    rows: int
    metrics: Metrics
    baseline_metrics: Metrics


@frozen_dataclass
class ModelScore(Evidence):
    """The metrics of one model, with the confidence interval of the primary metric."""

    name: str
    metrics: Metrics
    interval: Interval | None = field(metadata=NULLABLE)
    folds: list[FoldScore]
    # The difference from the first model, or None for the first model itself.
    difference: ScoreDifference | None = field(metadata=NULLABLE)


@frozen_dataclass
class BestModel(Evidence):
    """The model with the best primary metric, and its interval adjusted for that selection."""

    name: str
    interval: Interval | None = field(metadata=NULLABLE)


@frozen_dataclass
class ResamplingUnits(Evidence):
    """The type and number of units that confidence intervals are computed from."""

    unit: UnitType
    count: int

    def __str__(self) -> str:
        units = format_count(self.count, self.unit.removesuffix("s"))
        return f"{units} of time" if self.unit == "blocks" else units


@frozen_dataclass
class BaseScore(Evidence):
    """The metrics of the first model, the only ones in a record of schema version 1."""

    scored_split: str
    scored_rows: int
    metrics: Metrics
    baseline_metrics: Metrics

    @property
    def summary(self) -> str:
        """The result for a headline. Schema version 1 names no primary metric, so it has all."""
        values = ", ".join(f"{name} {format_number(value)}" for name, value in self.metrics.items())
        return f"{values} on {self.scored_split} (no interval)"


@frozen_dataclass
class Score(BaseScore):
    """The scores of all models on one split, compared by the primary `metric`."""

    metric: str
    higher_is_better: bool
    resampling: ResamplingUnits
    models: list[ModelScore]
    one_standard_error: str | None = field(metadata=NULLABLE)
    # Set only for a score on the test split.
    test_labels_committed: bool | None = None
    # None if no model's metric is defined, for a submission, and in a record of release 0.2.0.
    best: BestModel | None = None

    @property
    def ranked_models(self) -> list[ModelScore]:
        """The models from best to worst. Ties keep their order, and undefined scores are last."""

        def get_loss(model: ModelScore) -> float:
            if self.best and model.name == self.best.name:
                return -math.inf
            if (value := model.metrics.get(self.metric)) is None:
                return math.inf
            return -value if self.higher_is_better else value

        return sorted(self.models, key=get_loss)

    @property
    def summary(self) -> str:
        """The result for a headline: the best model's score and interval, and the baseline."""
        model, baseline = self.ranked_models[0], self.baseline_metrics.get(self.metric)
        value, interval, selection = model.metrics.get(self.metric), model.interval, ""
        label = "95% interval"
        if len(self.models) > 1 and value is not None:
            interval, label = self.best.interval if self.best else None, "adjusted 95% interval"
            selection = f"{quote_value(model.name)} is the best of {len(self.models):,}: "
        uncertainty = f"{label} {format_interval(interval)}" if interval else "no interval"
        return (
            f"{selection}{self.metric} {format_number(value)} on {self.scored_split} "
            f"({uncertainty}), baseline {format_number(baseline)}"
        )

    @property
    def uncertainty_summary(self) -> str:
        """A sentence that states how the confidence intervals were computed.

        If there are no intervals, it states the reason.
        """
        units = self.resampling
        if any(model.interval for model in self.models):
            suffix = (
                ", with a correction for overlapping fit sides" if units.unit == "folds" else ""
            )
            return f"Intervals are based on {units}{suffix}."
        reason = f"it has {units}, and an interval requires {MIN_RESAMPLING_UNITS}"
        if units.count >= MIN_RESAMPLING_UNITS:
            reason = f"{self.metric} is undefined on too many of its {units}"
        elif units.unit == "blocks":
            reason += ", each as long as three label spans"
        return f"The data is insufficient to estimate uncertainty or compare models: {reason}."


@frozen_dataclass
class SubmissionRank(Evidence):
    """A submission's rank among all submissions. The submission's own page omits it."""

    rank: int | None = field(metadata=NULLABLE)
    difference_from_best: ScoreDifference | None = field(metadata=NULLABLE)
    # None if there is no interval.
    tied_with_best: bool | None = field(metadata=NULLABLE)
    perfect: bool
    identical_to: list[str]
    # Whether the score is far above the rest of the class.
    outlier: bool


class RecordNote(Note):
    """A note that the metrics were read from the evaluation record.

    The `score` command omits this note and reports the metrics that it computed.
    """


class UnregisteredLabelsLimitation(Limitation):
    """The limitation that a test score was computed from unregistered labels.

    The `score` command removes it if the report omits that score.
    """


class GraderNote(Note):
    """A note for the grader. The submission's own page omits it."""


STORED_METRICS_NOTE = RecordNote(
    "The test set has been scored. These metrics are from the record, not recomputed."
)
UNREGISTERED_LABELS = UnregisteredLabelsLimitation(
    "the test labels were not registered, as the contract has no commitment to them"
)
