"""The results of the search for target leakage: how a column is associated with the label."""

from enum import Enum, auto

from foldseal.columnar.arrays import Ints
from foldseal.frozen_dataclass import frozen_dataclass, identity_dataclass


class RelationType(Enum):
    """The type of an exact relation between a column and the label."""

    COPY = auto()
    RECODING = auto()
    LINEAR = auto()
    MONOTONE = auto()
    MONOTONE_WITHIN_TIME = auto()
    THRESHOLD = auto()
    MISSINGNESS = auto()
    NON_NUMERIC = auto()
    BINNING = auto()
    ONE_HOT = auto()


@identity_dataclass
class ExactRelation:
    """A deterministic relation between a column and the label, with its log p-value."""

    relation_type: RelationType
    # The rows in which the relation holds: all rows, or those in which the column is not null.
    row_indices: Ints
    log_probability: float


@identity_dataclass
class LaggedLabel:
    """A column that contains the label of the row `lag` rows earlier in the series."""

    lag: int
    # The rows that contain a label that is not yet known at their time.
    row_indices: Ints


@identity_dataclass
class NearCopy:
    """A column that is a copy or a recoding of the label, except in a few rows.

    `row_indices` holds the matching rows.
    """

    row_indices: Ints
    mismatch_count: int


class InconclusiveReason(Enum):
    """The reason why an exact relation is not proof of a leak."""

    FEW_ROWS = auto()
    RARE_CLASS = auto()
    ROW_ORDER = auto()


@frozen_dataclass
class InconclusiveRelation:
    """An exact relation with the label that may not be a leak."""

    reason: InconclusiveReason
    row_count: int
    normalized_score: float = 1.0


class AssociationMetric(Enum):
    """The metric that measures how well a column predicts the label."""

    AUC = auto()
    RANK_CORRELATION = auto()
    ACCURACY = auto()


@frozen_dataclass
class StrongAssociation:
    """A strong statistical association between a column and the label.

    It requires manual review, but does not prove a leak.
    """

    metric: AssociationMetric
    statistic: float
    # From 0 (uninformative) to 1 (perfect).
    normalized_score: float


LabelLeak = ExactRelation | LaggedLabel | NearCopy
LabelAssociation = LabelLeak | InconclusiveRelation | StrongAssociation
