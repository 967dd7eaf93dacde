"""Rule `fitted-on-held-out`: no feature may be fitted on held-out rows.

Messages omit cell values, because a value could reveal a label.
"""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np

from foldseal.dataset.dataset import Dataset
from foldseal.dataset.selection import RowSelection
from foldseal.frozen_dataclass import frozen_dataclass
from foldseal.results.catalog import Rule
from foldseal.results.formatting import format_count, format_list, quote_value
from foldseal.results.result import Finding, Note
from foldseal.rules.replay_subjects import ReplayOutcome, describe_counterexample
from foldseal.rules.runner import RuleCheck
from foldseal.rules.subjects import format_fold_prefix
from foldseal.rules.trace_subjects import TraceOutcome
lazy from foldseal.features.class_imputation import ClassImputationSignature

if TYPE_CHECKING:
    from foldseal.features.preprocessing_leakage import ColumnSignature

_CLASS_IMPUTATION_REMEDIATION = "Impute without the label, using only statistics of the fit rows."


@frozen_dataclass
class SplitSignatures:
    """A split's sides, fit side first, and the preprocessing signatures of its columns."""

    dataset: Dataset
    signatures: Sequence[ColumnSignature]
    sides: dict[str, RowSelection]
    fold: str | int | None = None
    emit_notes: bool = True


def check_preprocessing_signatures(split: SplitSignatures) -> Iterator[Finding | Note]:
    """Report each column of `split` whose preprocessing signature depends on held-out rows.

    An inconclusive signature (a mean of 0) produces a note instead of a finding.
    """
    if not split.signatures:
        return
    (fit_name, fit_rows), *held_out_sides = split.sides.items()
    fit_mask = fit_rows.to_mask(split.dataset.row_count)
    held_out_mask = (
        np.logical_or.reduce([rows.to_mask(len(fit_mask)) for _, rows in held_out_sides])
        & ~fit_mask
    )
    reported_columns, centered_columns = set(), dict[str, None]()
    for column in split.signatures:
        if column.column_index in reported_columns or not (
            split.emit_notes or column.signature.is_conclusive
        ):
            continue
        if not len(rows := np.flatnonzero(column.find_leaked_rows(fit_mask, held_out_mask))):
            continue
        if not column.signature.is_conclusive:
            centered_columns[column.column_name] = None
            continue
        reported_columns.add(column.column_index)
        held_out_rows = format_count(len(rows), "held-out row")
        is_class_imputation = isinstance(column.signature, ClassImputationSignature)
        consequence = (
            f"which reveals the label of {held_out_rows}"
            if is_class_imputation
            else f"over rows that include {held_out_rows}. This does not hold for the {fit_name} "
            "rows alone"
        )
        problem = (
            f"{format_fold_prefix(split.fold)} that column {quote_value(column.column_name)} "
            f"{column.signature.description}, {consequence}."
        )
        remediation = _CLASS_IMPUTATION_REMEDIATION if is_class_imputation else ""
        location = split.dataset.get_finding_location(rows)
        yield Finding(
            Rule.FITTED_ON_HELD_OUT,
            problem,
            remediation,
            fold=split.fold,
            column=column.column_name,
            **location,
        )
    if centered_columns:
        yield Note(
            f"These columns have a mean of exactly 0 over all rows, but not over the {fit_name} "
            "rows, so they may have been centred before the split: "
            f"{format_list(centered_columns)}."
        )


def check_replay_held_out_fit(outcome: ReplayOutcome) -> Iterator[Finding]:
    """Report each counterexample of `outcome` in which held-out rows affect a feature."""
    for counterexample in outcome.get_counterexamples(Rule.FITTED_ON_HELD_OUT):
        yield outcome.build_finding(counterexample, describe_counterexample(counterexample))


def check_traced_steps(outcome: TraceOutcome) -> Iterator[Finding]:
    """Report each step of a traced program that is fitted on rows that are later held out."""
    for step in sorted(outcome.held_out_steps, key=lambda step: not step.uses_label):
        effect = (
            "It uses the label, so it can raise the score greatly."
            if step.uses_label
            else "It does not use the label, so it usually changes the score little."
        )
        yield step.location.build_finding(
            Rule.FITTED_ON_HELD_OUT,
            f"{step.description} rows that are held out in the score at "
            f"{step.score_location.format_from(step.location)}. {effect}",
            f"{Rule.FITTED_ON_HELD_OUT.remediation} To accept this step, pass --allow-step "
            f"{quote_value(step.name)}.",
            step.row_count,
        )


CHECKS = [
    RuleCheck(TraceOutcome, check_traced_steps),
    RuleCheck(SplitSignatures, check_preprocessing_signatures),
    RuleCheck(
        ReplayOutcome, check_replay_held_out_fit, is_applicable=lambda outcome: outcome.has_split
    ),
]
