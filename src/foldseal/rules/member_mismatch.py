"""Rule `member-mismatch`: a table must contain exactly the rows that the manifest lists."""

from collections.abc import Iterator

import numpy as np

from foldseal.columnar.arrays import Ints, find_indices
from foldseal.dataset.dataset import Dataset, TimeColumns, require_not_none
from foldseal.dataset.id_normalization import describe_lost_leading_zeros
from foldseal.dataset.schema import SPLIT_COLUMN, Roles
from foldseal.frozen_dataclass import frozen_dataclass
from foldseal.results.catalog import Rule
from foldseal.results.formatting import format_count, quote_value
from foldseal.results.result import Finding
from foldseal.rules.runner import RuleCheck
from foldseal.tables.parsing.key_join import KeyJoin, encode_shared_keys


@frozen_dataclass
class ManifestComparison:
    """A table and the manifest rows that it must contain, encoded with the same dictionaries."""

    table: Dataset
    expected: Dataset
    roles: Roles


@frozen_dataclass
class KeyedValues:
    """A table that must have one value for each key of `split`, in any order."""

    split: str
    match: KeyJoin


@frozen_dataclass
class ChangedLabels:
    """The development `rows` of `dataset` whose label differs from the frozen label."""

    label: str
    dataset: Dataset
    rows: Ints


@frozen_dataclass
class RestatedHistory:
    """The `rows` of a parent's `manifest` that a later table has removed or restated."""

    manifest: Dataset
    rows: Ints
    # "development" or "test".
    side: str
    # The number of rows in which each field, such as "label", differs. Empty for removed rows.
    field_counts: dict[str, int]
    # The largest absolute change of a numeric development label.
    max_label_change: float = 0.0


def check_restated_history(subject: RestatedHistory) -> Iterator[Finding]:
    """Report the rows in `subject`, with their time range."""
    manifest, rows = subject.manifest, subject.rows
    if not len(rows):
        return
    action = "restates" if subject.field_counts else "lacks"
    problem = (
        f"The table {action} {format_count(len(rows), f'{subject.side} row')} of the parent, "
        f"{_format_time_range(require_not_none(manifest.times), rows)}"
    )
    if fields := [f"the {name} of {count:,}" for name, count in subject.field_counts.items()]:
        problem += f": {', '.join(fields)}"
    problem += "."
    if subject.max_label_change:
        problem += f" The largest change of a label is {subject.max_label_change:.3g}."
    remediation = (
        "Pass a table with the whole history, as it was frozen. If the change is intended, pass "
        "--accept-restated, and the contract records it."
    )
    examples = manifest.get_finding_location(rows)["examples"]
    yield Finding(Rule.MEMBER_MISMATCH, problem, remediation, count=len(rows), examples=examples)


def check_changed_labels(subject: ChangedLabels) -> Iterator[Finding]:
    """Report the changed labels in `subject`, with their time range if it has times."""
    dataset, rows = subject.dataset, subject.rows
    if not len(rows):
        return
    problem = (
        f"The label {quote_value(subject.label)} differs from the frozen one in "
        f"{format_count(len(rows), 'development row')}"
    )
    if times := dataset.times:
        problem += f", {_format_time_range(times, rows)}"
    remediation = (
        "Build the table from the data that was frozen, or freeze the restated data in a new "
        "directory. If the column is another target, rename it."
    )
    yield Finding(
        Rule.MEMBER_MISMATCH, f"{problem}.", remediation, **dataset.get_finding_location(rows)
    )


def check_split_keys(subject: KeyedValues) -> Iterator[Finding]:
    """Report the extra and missing keys of `subject.match`, relative to `subject.split`."""
    join, split = subject.match, subject.split
    remediation = f"Provide exactly the keys of {split}."
    if len(join.unmatched_rows):
        keys = format_count(len(join.unmatched_rows), "key")
        problem = f"This table has {keys} outside {split}.{join.format_mismatch_hint()}"
        yield Finding(
            Rule.MEMBER_MISMATCH,
            problem,
            remediation,
            **join.provided_dataset.get_finding_location(join.unmatched_rows),
        )
    if len(join.missing_frozen_rows):
        problem = (
            f"This table lacks {format_count(len(join.missing_frozen_rows), 'key')} of {split}."
        )
        location = join.frozen_dataset.get_finding_location(join.missing_frozen_rows)
        location |= {"file": join.provided_dataset.location.file, "line": None}
        yield Finding(Rule.MEMBER_MISMATCH, problem, remediation, **location)


def check_manifest_rows(subject: ManifestComparison) -> Iterator[Finding]:
    """Report extra, missing or reordered rows of `subject.table`, or else differing columns."""
    table, expected, roles = subject.table, subject.expected, subject.roles
    column_pairs = list(zip(table.key_columns, expected.key_columns, strict=True))
    if all(
        np.array_equal(actual_codes, expected_codes)
        for (actual_codes, _), (expected_codes, _) in column_pairs
    ):
        yield from _check_column_values(table, expected, roles)
        return
    actual_codes, expected_codes = encode_shared_keys(
        table.key_columns, (codes for codes, _ in expected.key_columns)
    )
    extra_rows = np.flatnonzero(find_indices(actual_codes, expected_codes) < 0)
    missing_rows = np.flatnonzero(find_indices(expected_codes, actual_codes) < 0)
    if len(extra_rows):
        problem = (
            f"This file has {format_count(len(extra_rows), 'key')} that the manifest does not "
            "assign to it."
        )
        problem += describe_lost_leading_zeros(table, extra_rows, expected, missing_rows)
        yield Finding(Rule.MEMBER_MISMATCH, problem, **table.get_finding_location(extra_rows))
    if len(missing_rows):
        location = expected.get_finding_location(missing_rows)
        problem = (
            f"This file lacks {format_count(len(missing_rows), 'key')} that the manifest has. The "
            f"first is on line {location['line']} of the manifest."
        )
        line = (
            table.location.get_line_number(min(int(missing_rows[0]), table.row_count - 1))
            if table.row_count
            else None
        )
        location |= {"file": table.location.file, "line": line}
        yield Finding(Rule.MEMBER_MISMATCH, problem, **location)
    if not len(extra_rows) and not len(missing_rows):
        if table.row_count != expected.row_count:
            problem = (
                f"This file has {table.row_count:,} rows, but the manifest has "
                f"{expected.row_count:,}."
            )
            yield Finding(Rule.MEMBER_MISMATCH, problem, file=table.location.file)
            return
        moved_rows = np.flatnonzero(actual_codes != expected_codes)
        problem = f"The row order differs from the manifest's: {len(moved_rows):,} rows have moved."
        yield Finding(Rule.MEMBER_MISMATCH, problem, **table.get_finding_location(moved_rows))


def _format_time_range(times: TimeColumns, rows: Ints) -> str:
    time_codes = times.time_codes[rows]
    first, last = times.format_time(time_codes.min()), times.format_time(time_codes.max())
    return f"at {first}" if first == last else f"from {first} to {last}"


def _check_column_values(table: Dataset, expected: Dataset, roles: Roles) -> Iterator[Finding]:
    """Report each split, label time or group column of `table` that differs from `expected`."""
    columns = {SPLIT_COLUMN: (table.split, expected.split)}
    if table.times and roles.label_time:
        columns[roles.label_time] = (
            table.times.label_time_codes,
            require_not_none(expected.times).label_time_codes,
        )
    for name, actual_group, expected_group in zip(
        roles.groups, table.groups, expected.groups, strict=True
    ):
        columns[name] = (actual_group.codes, expected_group.codes)
    for name, (codes, expected_codes) in columns.items():
        if codes is not None and len(rows := np.flatnonzero(codes != expected_codes)):
            formatted_count = format_count(len(rows), "row")
            problem = (
                f"The column {quote_value(name)} differs from the manifest's in {formatted_count}."
            )
            yield Finding(Rule.MEMBER_MISMATCH, problem, **table.get_finding_location(rows))


CHECKS = [
    RuleCheck(ManifestComparison, check_manifest_rows),
    RuleCheck(KeyedValues, check_split_keys),
    RuleCheck(ChangedLabels, check_changed_labels),
    RuleCheck(RestatedHistory, check_restated_history),
]
