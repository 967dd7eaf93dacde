"""Rule `split-invalid`: every split must have a known name and at least one row."""

from collections.abc import Iterator, Sequence

import numpy as np

from foldseal.dataset.schema import SPLIT_NAMES, TEST
from foldseal.frozen_dataclass import frozen_dataclass
from foldseal.results.catalog import Rule
from foldseal.results.formatting import quote_value
from foldseal.results.result import Finding, FindingError
from foldseal.rules.runner import RuleCheck, SplitStage, build_stage_check
from foldseal.rules.subjects import ValidatedTable


@frozen_dataclass
class SplitTable:
    """A table whose splits must be exactly `expected_splits`.

    If the table has no split column, every row belongs to the test split.
    """

    validated_table: ValidatedTable
    expected_splits: Sequence[str]


@frozen_dataclass
class FoldSizes:
    """The row counts of a split's sides, fit side first, and the minimum number of score sides."""

    row_counts: Sequence[int]
    min_score_side_count: int
    fold: str | int | None
    file: str
    # The reason that rows were excluded, which may explain an empty side, or None.
    exclusion_reason: str | None = None

    @property
    def has_required_sides(self) -> bool:
        """Whether the fit side and at least `min_score_side_count` other sides have rows."""
        return (
            bool(self.row_counts[0])
            and sum(map(bool, self.row_counts[1:])) >= self.min_score_side_count
        )


@frozen_dataclass
class EmptyTable:
    """A table with no rows left to split, and its row count before filtering."""

    original_row_count: int


def build_split_error(problem: str, remediation: str) -> FindingError:
    """Return the error that aborts a `SplitStage` that would leave a split empty."""
    return FindingError(Finding(Rule.SPLIT_INVALID, problem, remediation))


def check_empty_table(table: EmptyTable) -> Iterator[Finding]:
    """Report a `table` that has no rows, or no labelled rows."""
    problem = (
        f"No row has a known label, out of {table.original_row_count:,}."
        if table.original_row_count
        else "The table has no rows."
    )
    yield Finding(
        Rule.SPLIT_INVALID,
        problem,
        "Check the label column named by --label, and the value of --horizon.",
    )


def check_split_names(table: ValidatedTable) -> Iterator[Finding]:
    """Report invalid values in the split column of `table`."""
    for cell_error in table.table.cell_errors:
        if cell_error.column == table.split_column:
            yield table.build_finding(Rule.SPLIT_INVALID, cell_error)


def check_expected_splits(table: SplitTable) -> Iterator[Finding]:
    """Report each expected split of `table` that is empty, and each unexpected one with rows."""
    dataset = table.validated_table.valid_dataset
    split = np.full(dataset.row_count, TEST) if dataset.split is None else dataset.split
    for code, name in enumerate(SPLIT_NAMES):
        if name in table.expected_splits and not (split == code).any():
            problem = f"The {name} split is empty."
            yield Finding(Rule.SPLIT_INVALID, problem, file=dataset.location.file)
        elif name not in table.expected_splits and len(rows := np.flatnonzero(split == code)):
            problem = f"This file must contain no {name} rows, but has {len(rows):,}."
            yield Finding(
                Rule.SPLIT_INVALID,
                problem,
                f"Remove the {name} rows.",
                **dataset.get_finding_location(rows),
            )


def check_empty_sides(fold_sizes: FoldSizes) -> Iterator[Finding]:
    """Yield a finding if `fold_sizes` has an empty fit side or too few non-empty score sides."""
    if not fold_sizes.has_required_sides:
        subject = (
            "The split" if fold_sizes.fold is None else f"Fold {quote_value(str(fold_sizes.fold))}"
        )
        action = "score" if fold_sizes.row_counts[0] else "fit on"
        problem = f"{subject} has an empty side: no row to {action}."
        remediation = "Assign at least one row to each side."
        yield Finding(
            Rule.SPLIT_INVALID, problem, remediation, fold_sizes.file, fold=fold_sizes.fold
        )


CHECKS = [
    RuleCheck(
        ValidatedTable, check_split_names, lambda table: table.table.dataset.split is not None
    ),
    RuleCheck(
        SplitTable,
        check_expected_splits,
        get_skip_reason=lambda table: table.validated_table.exclusion_reason,
    ),
    RuleCheck(
        FoldSizes,
        check_empty_sides,
        get_skip_reason=lambda fold_sizes: (
            None if fold_sizes.has_required_sides else fold_sizes.exclusion_reason
        ),
    ),
    RuleCheck(EmptyTable, check_empty_table),
    build_stage_check(SplitStage),
]
