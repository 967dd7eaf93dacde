"""Rule `duplicate-key`: a key must not repeat in a table or occur on both sides of a fold."""

from collections.abc import Iterator

import numpy as np

from foldseal.columnar.arrays import find_duplicate_rows, unique
from foldseal.dataset.dataset import Dataset
from foldseal.dataset.schema import SPLIT_NAMES
from foldseal.dataset.selection import find_shared_codes
from foldseal.frozen_dataclass import frozen_dataclass
from foldseal.results.catalog import Rule
from foldseal.results.formatting import format_count
from foldseal.results.result import Finding
from foldseal.rules.runner import CheckResult, RuleCheck, SkippedResult
from foldseal.rules.subjects import SidePair


@frozen_dataclass
class TableKeys:
    """A table whose keys must be unique."""

    dataset: Dataset
    # The reason that some of the table's rows are excluded, or None.
    exclusion_reason: str | None = None


def check_duplicate_keys(table: TableKeys) -> Iterator[Finding | SkippedResult]:
    """Report the rows of `table` whose key equals that of an earlier row."""
    if len(rows := find_duplicate_rows(keys := table.dataset.compute_key_codes())):
        problem = f"An earlier row's key is repeated in {format_count(len(rows), 'row')}."
        if (split := table.dataset.split) is not None:
            split_names = [
                SPLIT_NAMES[code]
                for code in unique(split[keys == keys[rows[0]]])
                if code < len(SPLIT_NAMES)
            ]
            if len(split_names) > 1:
                problem += (
                    f" The first duplicate key is in both {split_names[0]} and {split_names[1]}."
                )
        yield Finding(Rule.DUPLICATE_KEY, problem, **table.dataset.get_finding_location(rows))
    if table.exclusion_reason:
        yield SkippedResult(table.exclusion_reason)


def check_shared_keys(sides: SidePair) -> Iterator[CheckResult]:
    """Report the keys that occur on both `sides`."""
    if sides.constraints.key_codes:
        is_shared = find_shared_codes(sides.fit, sides.score, *sides.constraints.key_codes)
    elif sides.is_complementary:
        return
    else:
        is_shared = sides.fit.take(sides.score.to_mask(sides.constraints.dataset.row_count))
    if key_count := np.count_nonzero(is_shared):
        problem = (
            f"{format_count(key_count, 'key')} in both {sides.fit_name} and {sides.score_name}."
        )
        remediation = "Assign each key to only one side."
        yield sides.build_finding(Rule.DUPLICATE_KEY, sides.fit, is_shared, problem, remediation)
        constraints = sides.constraints
        codes = (
            constraints.key_codes[0]
            if constraints.key_codes
            else np.arange(constraints.dataset.row_count)
        )
        yield sides.flag_shared_codes(Rule.DUPLICATE_KEY, codes)


CHECKS = [
    RuleCheck(TableKeys, check_duplicate_keys),
    RuleCheck(
        SidePair,
        check_shared_keys,
        is_applicable=lambda sides: sides.constraints.compares_keys,
        get_skip_reason=lambda sides: sides.constraints.no_keys_reason,
    ),
    RuleCheck(
        SidePair,
        lambda sides: sides.check_id_collisions(
            Rule.DUPLICATE_KEY, "key", sides.constraints.key_collisions
        ),
        is_applicable=lambda sides: bool(sides.constraints.key_collisions),
    ),
]
