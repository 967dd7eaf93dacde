"""Subjects that several rules share: pairs of split sides, and validated tables.

Generated folds and user-supplied folds use the same subjects, so the same checks apply to both.
"""

from collections.abc import Iterator
from enum import Enum, auto
from functools import cached_property
from itertools import combinations, pairwise

import numpy as np

from foldseal.columnar.arrays import Ints, Mask, find_indices
from foldseal.dataset import purge
from foldseal.dataset.dataset import CellError, Dataset, DecodedTable, require_not_none
from foldseal.dataset.id_normalization import NormalizationCollisions
from foldseal.dataset.schema import SPLIT_COLUMN, Guarantee, Roles
from foldseal.dataset.selection import ComplementSelection, RowSelection
from foldseal.frozen_dataclass import frozen_dataclass
from foldseal.results.catalog import Rule
from foldseal.results.formatting import format_count, quote_value, truncate_value
from foldseal.results.result import Finding, Limitation
from foldseal.rules.feature_subjects import FlaggedRows

ID_COLLISION_REMEDIATION = (
    "Format these values identically, or pass --exact-ids if they are distinct."
)


class IdCollisionPolicy(Enum):
    """The treatment of ids or groups on different sides that are equal after normalization."""

    LEAK = auto()
    # The caller declared such ids distinct with `--exact-ids`.
    DIFFER = auto()
    # The directory was frozen before `--exact-ids` existed.
    UNSETTLED = auto()


@frozen_dataclass
class SplitConstraints:
    """The constraints that every split of `dataset` must satisfy."""

    dataset: Dataset
    guarantee: Guarantee
    separates_groups: bool
    # True for folds. The keys of a single split are checked through `TableKeys`.
    compares_keys: bool = False
    # Each row's dense key code, and the number of codes. If None, the row index is the key.
    key_codes: tuple[Ints, int] | None = None
    # The reason that keys cannot be compared, or None.
    no_keys_reason: str | None = None
    collision_policy: IdCollisionPolicy = IdCollisionPolicy.DIFFER

    @cached_property
    def key_collisions(self) -> list[NormalizationCollisions]:
        """The keys that are equal after normalization, if they must be checked."""
        dataset = self.dataset
        # Under a timed guarantee, a time that occurs on both sides is already a finding.
        if self.collision_policy is IdCollisionPolicy.DIFFER or self.guarantee != "disjoint":
            return []
        collision = NormalizationCollisions.from_columns(
            dataset.ids, dataset.key_columns[:1] if dataset.times else ()
        )
        return [collision] if collision else []

    @cached_property
    def group_collisions(self) -> list[NormalizationCollisions]:
        """The groups that are equal after normalization, for each column that must be checked."""
        if self.collision_policy is IdCollisionPolicy.DIFFER or not self.separates_groups:
            return []
        return [
            collision
            for group in self.dataset.groups
            if (collision := NormalizationCollisions.from_columns([group]))
        ]


@frozen_dataclass
class SidePair:
    """Two non-empty sides of a split, with their display names."""

    constraints: SplitConstraints
    fit: RowSelection
    score: RowSelection
    fold: str | int | None = None
    fit_name: str = "fit"
    score_name: str = "score"
    is_adjacent: bool = True

    @property
    def is_complementary(self) -> bool:
        """Whether one side is defined as the complement of the other."""
        pairs = ((self.fit, self.score), (self.score, self.fit))
        return any(
            isinstance(side, ComplementSelection) and side.excluded is other
            for side, other in pairs
        )

    @cached_property
    def boundary_time_codes(self) -> tuple[int, int]:
        """The last label time of the fit side, and the first time of the score side."""
        times = require_not_none(self.constraints.dataset.times)
        return int(self.fit.take(times.label_time_codes).max()), int(
            self.score.take(times.time_codes).min()
        )

    def format_boundary(self) -> tuple[str, str] | None:
        """Format `boundary_time_codes`, or return None if the dataset has no times."""
        times = self.constraints.dataset.times
        return (
            (
                times.format_time(self.boundary_time_codes[0]),
                times.format_time(self.boundary_time_codes[1]),
            )
            if times
            else None
        )

    def find_overlapping_rows(self) -> Mask:
        """Return a mask of the fit rows whose label interval overlaps that of a scored row."""
        times = require_not_none(self.constraints.dataset.times)
        fit, score = times.select_rows(self.fit), times.select_rows(self.score)
        return purge.find_interval_overlaps(
            fit.time_codes, fit.label_time_codes, score.time_codes, score.label_time_codes
        )

    def check_id_collisions(
        self, rule: Rule, noun: str, collisions: list[NormalizationCollisions]
    ) -> Iterator[Finding | Limitation | FlaggedRows]:
        """Report `collisions` that span both sides, as limitations if the policy is `UNSETTLED`."""
        for collision in collisions:
            if not (is_shared := collision.find_shared_rows(self.fit, self.score)).any():
                continue
            rows = self.fit.to_indices()[is_shared]
            if self.constraints.collision_policy is IdCollisionPolicy.UNSETTLED:
                example = collision.format_example(collision.find_variant_rows()[0])
                yield Limitation(
                    f"{noun}s that differ only in formatting, such as {example}, may leak"
                )
                continue
            problem = (
                f"{format_count(collision.count_ids(rows), noun)} in both {self.fit_name} and "
                f"{self.score_name} under names that differ only in formatting, such as "
                f"{collision.format_example(rows[0])}."
            )
            yield self.build_finding(rule, self.fit, is_shared, problem, ID_COLLISION_REMEDIATION)
            yield self.flag_shared_codes(rule, collision.normalized_codes[0])

    def flag_shared_codes(self, rule: Rule, codes: Ints) -> FlaggedRows:
        """Return the score rows whose value in `codes` also occurs in a fit row."""
        fit_codes, first_indices = np.unique(self.fit.take(codes), return_index=True)
        matches = find_indices(self.score.take(codes).astype(np.int64), fit_codes.astype(np.int64))
        is_shared = matches >= 0
        return self.flag_score_rows(rule, is_shared, first_indices[matches[is_shared]])

    def flag_score_rows(self, rule: Rule, score_mask: Mask, fit_indices: Ints) -> FlaggedRows:
        """Return the score rows in `score_mask`, matched to the fit rows at `fit_indices`."""
        return FlaggedRows(
            rule,
            self.constraints.dataset,
            self.score_name,
            self.fold,
            self.score.to_indices()[score_mask],
            self.fit.to_indices()[fit_indices],
        )

    def build_finding(
        self,
        rule: Rule,
        side: RowSelection,
        violation_mask: Mask,
        problem: str,
        remediation: str = "",
    ) -> Finding:
        """Return a finding of `rule` for the rows of `side` that `violation_mask` selects."""
        location = self.constraints.dataset.get_finding_location(side.to_indices()[violation_mask])
        return Finding(
            rule,
            f"{format_fold_prefix(self.fold)} {problem}",
            remediation,
            fold=self.fold,
            **location,
        )


@frozen_dataclass
class ValidatedTable:
    """A decoded table with its cell errors and column roles."""

    table: DecodedTable
    roles: Roles
    split_column: str | None = SPLIT_COLUMN

    @cached_property
    def valid_dataset(self) -> Dataset:
        """The rows that other rules can check. An invalid label alone does not exclude a row."""
        return self.table.select_valid_rows(ignored_column=self.roles.label)

    @property
    def exclusion_reason(self) -> str | None:
        """The reason to skip a rule that needs every row, or None if all rows are valid."""
        if self.valid_dataset.row_count < self.table.dataset.row_count:
            return "rows with invalid values were excluded"
        return None

    def build_finding(self, rule: Rule, cell_error: CellError) -> Finding:
        """Return a finding of `rule` for `cell_error`, with example keys if all keys are valid."""
        dataset = self.table.dataset
        location = dataset.get_finding_location(cell_error.rows)
        if any(error.column in self.roles.key_columns for error in self.table.cell_errors):
            location["examples"] = ()
        value = f", first as {quote_value(cell_error.value)}" if cell_error.value else ""
        rows = format_count(len(cell_error.rows), "row")
        problem = (
            f"The column {quote_value(cell_error.column)} {cell_error.cause} in {rows}{value}."
        )
        if location["line"] is None:
            problem += f" The first is {dataset.location.format_row(cell_error.rows[0])}."
        return Finding(rule, problem, cell_error.remediation, **location)


def iter_side_pairs(
    constraints: SplitConstraints, sides: dict[str, RowSelection], fold: str | int | None = None
) -> Iterator[SidePair]:
    """Yield every pair of non-empty `sides`, which must be ordered with the fit side first."""
    nonempty_names = [name for name, rows in sides.items() if rows.row_count]
    adjacent_pairs = set(pairwise(nonempty_names))
    for pair in combinations(nonempty_names, 2):
        yield SidePair(
            constraints, sides[pair[0]], sides[pair[1]], fold, *pair, pair in adjacent_pairs
        )


def format_fold_prefix(fold: str | int | None) -> str:
    """Return the start of a message: "Found", or "In fold 1: found" if `fold` is set."""
    if fold is None:
        return "Found"
    name = truncate_value(str(fold))
    return f"In {name}: found" if "fold" in name.lower() else f"In fold {name}: found"
