"""Rule `group-undeclared`: an entity that has one label must not be on both sides unnoticed."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np

from foldseal.columnar.arrays import Floats, Ints
from foldseal.dataset.dataset import Dataset
from foldseal.frozen_dataclass import identity_dataclass
from foldseal.results.catalog import Rule
from foldseal.results.formatting import format_count, quote_value
from foldseal.results.result import Finding, Note
from foldseal.rules.feature_subjects import FlaggedRows, NamedSides, SplitFeatures
from foldseal.rules.runner import CheckResult, NotApplicableResult, RuleCheck
from foldseal.rules.subjects import format_fold_prefix
lazy from foldseal.features.undeclared_groups import (
    CandidateGroup,
    GroupSearch,
    has_enough_shared_values,
)

if TYPE_CHECKING:
    from foldseal.features.loading import FeatureTable
    from foldseal.features.matrix import FeatureMatrix


@identity_dataclass
class UngroupedSplit:
    """A split on which `group-undeclared` is the only feature rule that runs.

    If `features` is None, only the id columns are searched.
    """

    table: FeatureTable
    dataset: Dataset
    features: FeatureMatrix | None
    labels: Floats | None
    splits: Sequence[NamedSides]
    emit_notes: bool = True


def check_undeclared_groups(subject: SplitFeatures | UngroupedSplit) -> Iterator[CheckResult]:
    """Report the highest-ranked candidate group in `subject` that spans both split sides.

    The other candidates are usually attributes of the same entity.
    """
    labels, dataset = subject.labels, subject.dataset
    if labels is None or subject.table.shares_groups:
        yield NotApplicableResult("the table has no label" if labels is None else "--groups shared")
        return
    fit = next(iter(subject.splits[0][1].values()))
    candidates = GroupSearch(subject.table, dataset, subject.features, labels, fit)
    best_rank, best_group = (False, False, 0.0, 0), None
    for group in candidates.iter_candidates():
        is_shared, is_proven = _test_overlap(group, subject, labels)
        agreement = group.agreement
        rank = (is_proven, group.is_text, agreement.agreement_rate, agreement.trial_count)
        if is_shared and rank > best_rank:
            best_rank, best_group = rank, group
    if best_group is None:
        return
    for fit_name, flagged in _iter_shared_rows(best_group, subject):
        problem = (
            f"{format_fold_prefix(flagged.fold)} "
            f"{format_count(len(flagged.row_indices), f'{flagged.side} row')} with the "
            f"{_describe_group(best_group)} of a {fit_name} row"
        )
        if not best_rank[0]:
            if subject.emit_notes:
                yield _build_note(problem, best_group)
            return
        yield Finding(
            Rule.GROUP_UNDECLARED,
            f"{problem}, and the rows of each such value have one label.",
            f"Split by this group, and declare it with {_format_option(best_group)}. If the "
            "model will be applied to the same groups, pass --groups shared instead. If the column "
            "is derived from the label, drop it.",
            fold=flagged.fold,
            column=best_group.column,
            **dataset.get_finding_location(flagged.row_indices),
        )
        yield flagged


def _test_overlap(
    group: CandidateGroup, subject: SplitFeatures | UngroupedSplit, labels: Floats
) -> tuple[bool, bool]:
    """Return whether `group` occurs on both sides, and whether the overlap is a finding."""
    matched_rows: Ints = np.empty(0, np.intp)
    for _, flagged in _iter_shared_rows(group, subject):
        if not group.has_constant_labels:
            return True, False
        matched_rows = np.concatenate([matched_rows, flagged.matched_row_indices])
        matched_rows = matched_rows[np.unique(group.codes[matched_rows], return_index=True)[1]]
        if has_enough_shared_values(labels[matched_rows]):
            return True, True
    return bool(len(matched_rows)), False


def _iter_shared_rows(
    group: CandidateGroup, subject: SplitFeatures | UngroupedSplit
) -> Iterator[tuple[str, FlaggedRows]]:
    """Yield the fit side's name and the rows that share `group` with it, for each held-out side."""
    for fold, sides in subject.splits:
        (fit_name, fit), *held_out_sides = sides.items()
        for name, side in held_out_sides:
            rows, matched_rows = group.match_rows(fit, side)
            if len(rows):
                yield (
                    fit_name,
                    FlaggedRows(
                        Rule.GROUP_UNDECLARED, subject.dataset, name, fold, rows, matched_rows
                    ),
                )


def _build_note(problem: str, group: CandidateGroup) -> Note:
    """Return the note that reports `problem` for a `group` with inconclusive evidence."""
    agreement = group.agreement
    # Rounding must not turn a few disagreements into 100%.
    percentage = min(
        round(100 * agreement.agreement_rate), 100 if group.has_constant_labels else 99
    )
    return Note(
        f"{problem}. Rows with one such value have the same label in {percentage}% of cases, and "
        f"chance gives {agreement.chance_rate:.0%}. If it identifies an entity, such as a "
        f"patient, split by it and pass {_format_option(group)}."
    )


def _describe_group(group: CandidateGroup) -> str:
    return quote_value(group.column) + (" prefix" if group.pattern else " value")


def _format_option(group: CandidateGroup) -> str:
    """Return the option that declares `group`, with its value in single quotes."""
    if group.pattern is None:
        return f"--group '{group.column}'"
    return f"--group-pattern '{group.column.replace(':', '\\:')}:{group.pattern}'"


CHECKS = [
    RuleCheck(SplitFeatures, check_undeclared_groups),
    RuleCheck(UngroupedSplit, check_undeclared_groups),
]
