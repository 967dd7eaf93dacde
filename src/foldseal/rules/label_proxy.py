"""Rule `label-proxy`: no feature may determine the label.

Messages omit labels, and values that could reveal a label.
"""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from foldseal.columnar.arrays import Floats, find_run_starts
from foldseal.dataset.dataset import Dataset, require_not_none
from foldseal.features.label_associations import (
    AssociationMetric,
    InconclusiveReason,
    InconclusiveRelation,
    LabelLeak,
    LaggedLabel,
    NearCopy,
    RelationType,
    StrongAssociation,
)
from foldseal.frozen_dataclass import frozen_dataclass
from foldseal.results.catalog import Rule
from foldseal.results.evidence import Evidence, ReportSection
from foldseal.results.formatting import format_count, format_list, quote_value, truncate_value
from foldseal.results.result import Finding, Note
from foldseal.rules.runner import RuleCheck
lazy from foldseal.features.column_strengths import find_strongest_columns
lazy from foldseal.features.label_formulas import find_label_formula
lazy from foldseal.features.target import EncodedTarget
lazy from foldseal.features.target_leakage import find_label_associations

if TYPE_CHECKING:
    from foldseal.features.matrix import FeatureMatrix

_MAX_NOTES = 10
_RELATION_DESCRIPTIONS = {
    RelationType.COPY: "is a copy of the label",
    RelationType.RECODING: "is a recoding of the label: each of its values has one label",
    RelationType.LINEAR: "is a linear function of the label",
    RelationType.MONOTONE: "is a monotone function of the label",
    RelationType.MONOTONE_WITHIN_TIME: "is a monotone function of the label within each time",
    RelationType.THRESHOLD: "determines the label by a threshold",
    RelationType.MISSINGNESS: "determines the label by whether it is empty",
    RelationType.NON_NUMERIC: "determines the label by whether it is a finite number",
    RelationType.BINNING: (
        "is a binning of the label: each of its values maps to a separate label range"
    ),
    RelationType.ONE_HOT: "is part of a one-hot encoding of the label",
}
_INCONCLUSIVE_DESCRIPTIONS = {
    InconclusiveReason.FEW_ROWS: "which are too few for statistical significance",
    InconclusiveReason.RARE_CLASS: "but too few of them are in a minority class to prove a leak",
    InconclusiveReason.ROW_ORDER: "but it is also correlated with the row index",
}
_METRIC_NAMES = {"auc": "AUC", "rank_correlation": "rank correlation"}
_METRIC_DESCRIPTIONS = {
    AssociationMetric.AUC: "an AUC",
    AssociationMetric.RANK_CORRELATION: "a rank correlation",
    AssociationMetric.ACCURACY: "an accuracy",
}


@frozen_dataclass
class LabelledRows:
    """A dataset with its features and labels. `labels` is NaN where the label is unknown."""

    dataset: Dataset
    features: FeatureMatrix
    labels: Floats | None
    emit_notes: bool = True


@frozen_dataclass
class ColumnStrength(Evidence):
    """The univariate association between `column` and the label.

    `metric` is "auc" or "rank_correlation".
    """

    column: str
    metric: str
    value: float


@frozen_dataclass
class StrongestColumns(Evidence):
    """The feature columns that best predict the label, in descending order."""

    strongest_columns: list[ColumnStrength]

    def build_sections(self) -> Iterator[ReportSection]:
        yield ReportSection(
            "Strongest columns",
            [
                (truncate_value(item.column), f"{_METRIC_NAMES[item.metric]} {item.value:.3f}")
                for item in self.strongest_columns
            ],
        )


def check_label_proxies(rows: LabelledRows) -> Iterator[Finding | Note | Evidence]:
    """Report each feature of `rows` that determines the label.

    A feature that is only strongly associated with the label produces a note.
    """
    target, associations = (
        EncodedTarget.from_dataset(rows.dataset, require_not_none(rows.labels)),
        [],
    )
    reported_names = set()
    for name, association in find_label_associations(rows.features, target):
        if isinstance(association, LabelLeak):
            reported_names.add(name)
            problem = (
                f"The column {quote_value(name)} "
                f"{_describe_leak(association, target.rows.row_count)}."
            )
            location = target.dataset.get_finding_location(association.row_indices)
            remediation = _build_group_remediation(name, rows.features, target)
            yield Finding(Rule.LABEL_PROXY, problem, remediation, column=name, **location)
        elif rows.emit_notes:
            associations.append((name, association))
    samples = target.sample_features(rows.features)
    if formula := find_label_formula(rows.features, samples, target, reported_names):
        yield Finding(
            Rule.LABEL_PROXY,
            f"The label equals {formula.template.format(*map(quote_value, formula.column_names))}. "
            f"This holds, up to rounding, in all {format_count(len(formula.row_indices), 'row')} "
            "that are labelled and have a result.",
            "Drop each of these columns that is not known before the label. If all are known, "
            "allow one with --allow-column.",
            column=formula.column_names[0],
            **target.dataset.get_finding_location(formula.row_indices),
        )
    if rows.emit_notes:
        yield StrongestColumns(
            [
                ColumnStrength(name, strength.metric.name.lower(), round(strength.statistic, 4))
                for name, strength in find_strongest_columns(rows.features, samples, target)
            ]
        )
    associations.sort(key=lambda item: -item[1].normalized_score)
    for name, association in associations[:_MAX_NOTES]:
        yield Note(f"The column {quote_value(name)} {_describe_association(association)}.")
    if omitted_names := [name for name, _ in associations[_MAX_NOTES:]]:
        yield Note(
            f"More columns are strongly associated with the label: {format_list(omitted_names)}."
        )


def _build_group_remediation(name: str, features: FeatureMatrix, target: EncodedTarget) -> str:
    """Return advice that names --group if the column `name` may identify entities, else "".

    Such a column has repeated values, and more distinct values than the label. Ids that are
    assigned in label order determine the label, and dropping them leaves the entities on both
    sides.
    """
    values = np.sort(target.rows.take(features[features.column_names.index(name)]))
    if not target.unique_count < np.count_nonzero(find_run_starts(values)) <= len(values) / 2:
        return ""
    return (
        "Drop the column. If it identifies an entity, such as a patient, split by it and declare "
        f"it with --group '{name}' instead. If it is known before the label, allow it with "
        "--allow-column."
    )


def _describe_leak(association: LabelLeak, labelled_row_count: int) -> str:
    """Format a leaking `association` for a finding, given `labelled_row_count`."""
    rows = format_count(len(association.row_indices), "row")
    if isinstance(association, LaggedLabel):
        direction = "earlier" if association.lag > 0 else "later"
        return (
            f"contains the label from {format_count(abs(association.lag), 'row')} {direction} in "
            f"its series. In {rows}, that label is not yet known at the row's time"
        )
    if isinstance(association, NearCopy):
        return (
            f"is a copy or a recoding of the label in {rows}, and differs in only "
            f"{association.mismatch_count:,}"
        )
    qualifier = (
        "labelled"
        if len(association.row_indices) == labelled_row_count
        else "labelled and non-empty"
    )
    return (
        f"{_RELATION_DESCRIPTIONS[association.relation_type]}. This holds exactly in all {rows} "
        f"that are {qualifier}"
    )


def _describe_association(association: InconclusiveRelation | StrongAssociation) -> str:
    """Format an inconclusive or strong `association` for a note."""
    if isinstance(association, InconclusiveRelation):
        return (
            f"determines the label in all {format_count(association.row_count, 'row')}, "
            f"{_INCONCLUSIVE_DESCRIPTIONS[association.reason]}"
        )
    return (
        f"alone predicts the label with {_METRIC_DESCRIPTIONS[association.metric]} of "
        f"{association.statistic:.3f}. This does not prove a leak, but check that the column is "
        "known before the label"
    )


def _get_skip_reason(rows: LabelledRows) -> str | None:
    """Return the skip reason if `rows.labels` is None or constant, else None."""
    if rows.labels is None:
        return "--label is not specified"
    labels = rows.labels[~np.isnan(rows.labels)]
    return None if (labels != labels[:1]).any() else "no two rows have different labels"


CHECKS = [RuleCheck(LabelledRows, check_label_proxies, get_skip_reason=_get_skip_reason)]
