"""Selection of the rows to freeze: validation, duplicate detection, and dropping of rows.

Rows are dropped if they have no label or would leak, and are counted by reason.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise

import numpy as np

from foldseal.columnar import arrow
from foldseal.columnar.arrays import Mask, indices_to_mask, unique
from foldseal.dataset.dataset import Dataset, DecodedTable, require_not_none
from foldseal.dataset.purge import compute_span_ticks, find_purge_violations
from foldseal.dataset.schema import SPLIT_NAMES, TEST, TRAIN, Roles
from foldseal.dataset.selection import mask_to_selection
from foldseal.errors import UsageError
from foldseal.freezing.label_times import (
    LabelTimeTable,
    assign_label_times,
    find_interior_unlabelled_rows,
    find_null_rows,
)
from foldseal.freezing.loading import ColumnLayout, read_columns
from foldseal.freezing.options import FreezeOptions, NewSplitOptions
from foldseal.frozen_dataclass import frozen_dataclass
from foldseal.results.evidence import Evidence, ReportSection
from foldseal.results.formatting import format_count, format_list
from foldseal.results.result import FailureNote, Limitation, Note
from foldseal.rules.duplicate_key import TableKeys
from foldseal.rules.horizon_violated import MissingLabelsPastHorizon
from foldseal.rules.runner import ReadTableStage, ResultCollector
from foldseal.rules.split_invalid import EmptyTable, build_split_error
from foldseal.rules.subjects import ValidatedTable
from foldseal.rules.value_invalid import IdentifierColumns
from foldseal.tables.io.table_types import TableLike
lazy from foldseal.features.loading import FeatureTable
lazy from foldseal.rules.feature_checks import ExactDuplicates, find_exact_duplicates

_FEATURE_CHECK_HINT = "`audit check TABLE --sealed DIR` checks the features for other leaks."


@frozen_dataclass
class DuplicateRowsEvidence(Evidence):
    """The number of rows with an exact duplicate, and the number of duplicate clusters."""

    copied_rows: int
    sets_of_copies: int

    def build_sections(self) -> Iterator[ReportSection]:
        if self.copied_rows:
            row_summary = format_count(self.copied_rows, "row")
            summary = f"{row_summary} in {format_count(self.sets_of_copies, 'set')}"
            yield ReportSection("Splits", [("exact copies", f"{summary}, each kept on one side")])


def find_duplicates(
    table: TableLike, dataset: Dataset, columns: ColumnLayout, options: FreezeOptions
) -> ExactDuplicates | None:
    """Return the rows with equal features, or None if the features are not checked."""
    if options.keys_only or not columns.has_features:
        return None
    features = FeatureTable(table, options.read_options, columns.role_columns)
    duplicates = find_exact_duplicates(features, dataset)
    if columns.previous_split_columns:
        # Raise an error, since ignoring the column would change the split that this call produced
        # in earlier releases.
        without_split_columns = find_exact_duplicates(
            replace(features, allowed_columns=columns.previous_split_columns), dataset
        )
        if (
            without_split_columns.row_count - without_split_columns.cluster_count
            > duplicates.row_count - duplicates.cluster_count
        ):
            raise UsageError(
                "Some rows are exact duplicates except for "
                f"{format_list(columns.previous_split_columns)}, which holds an earlier split. "
                "Drop that column, so that they are detected as duplicates."
            )
    return duplicates


def check_duplicates(
    collector: ResultCollector,
    duplicates: ExactDuplicates | None,
    dataset: Dataset,
    columns: ColumnLayout,
    options: FreezeOptions,
) -> None:
    """Check that no set of `duplicates` spans two splits.

    A new random split keeps each set together, so only other splits need the check.
    """
    if not columns.has_features:
        return
    if duplicates is None:
        collector.add_results(Limitation("features not examined"), Note(_FEATURE_CHECK_HINT))
        return
    duplicate_collector = collector.create_child()
    if isinstance(options.split, NewSplitOptions) and not dataset.times:
        duplicate_collector.merge_collectors(duplicates.results)
    else:
        duplicates.check_split(duplicate_collector, dataset)
    if not duplicate_collector.ok:
        collector.add_results(
            FailureNote("If duplicate rows are not a leak in this data, pass --keys-only.")
        )
        return
    evidence = (
        None
        if dataset.times
        else DuplicateRowsEvidence(duplicates.row_count, duplicates.cluster_count)
    )
    collector.add_results(
        evidence, Limitation("features examined for exact copies only"), Note(_FEATURE_CHECK_HINT)
    )


@frozen_dataclass
class DroppedRowCounts(Evidence):
    """The number of dropped rows for each reason."""

    dropped: dict[str, int]

    def add_reason(self, reason: str, dropped_mask: Mask) -> DroppedRowCounts:
        """Return a copy that counts the rows of `dropped_mask` under `reason`, if there are any."""
        row_count = int(np.count_nonzero(dropped_mask))
        return DroppedRowCounts(self.dropped | {reason: row_count}) if row_count else self

    def build_sections(self) -> Iterator[ReportSection]:
        yield ReportSection(
            "Dropped",
            [
                (reason, format_count(row_count, "row"))
                for reason, row_count in self.dropped.items()
            ],
        )


def format_purge_reason(split_code: int) -> str:
    return f"purged from {SPLIT_NAMES[split_code]}"


def purge_overlapping_rows(
    dataset: Dataset, dropped: DroppedRowCounts
) -> tuple[Dataset, DroppedRowCounts]:
    """Drop the rows whose label time is at or after the first time of the next split."""
    times, split = require_not_none(dataset.times), require_not_none(dataset.split)
    keep_mask, purged_counts = np.ones(dataset.row_count, bool), {}
    # Go from the last split to the first, since purging a split can change its first time.
    for next_code, code in pairwise(reversed(dataset.get_split_codes())):
        in_split, next_start = (
            split == code,
            times.time_codes[keep_mask & (split == next_code)].min(),
        )
        leaking_mask = in_split & find_purge_violations(times.label_time_codes, next_start)
        reason, purged_count = format_purge_reason(code), int(np.count_nonzero(leaking_mask))
        purged_counts[reason] = dropped.dropped.get(reason, 0) + purged_count
        if purged_count == np.count_nonzero(in_split):
            problem = (
                f"Purging would leave the {SPLIT_NAMES[code]} split empty: the labels of all its "
                f"{format_count(purged_count, 'row')} reach {times.format_time(next_start)}, where "
                f"{SPLIT_NAMES[next_code]} begins."
            )
            name = SPLIT_NAMES[code]
            raise build_split_error(
                problem, f"Increase the {name} split's time range beyond the label span."
            )
        keep_mask &= ~leaking_mask
    purged_counts = dropped.dropped | dict(reversed(purged_counts.items()))
    return dataset.select_rows(mask_to_selection(keep_mask)), DroppedRowCounts(purged_counts)


def find_rows_sharing_groups(dataset: Dataset, mask: Mask) -> Mask:
    """Return a mask of the rows of `dataset` that share a group with a row in `mask`."""
    is_shared = np.zeros(dataset.row_count, bool)
    for group in dataset.groups:
        is_shared |= indices_to_mask(group.codes[mask], len(group.categories))[group.codes]
    return is_shared


def drop_shared_groups(
    dataset: Dataset, dropped: DroppedRowCounts
) -> tuple[Dataset, DroppedRowCounts]:
    """Drop the rows of every group that also occurs in an earlier split."""
    split, keep_mask = require_not_none(dataset.split), np.ones(dataset.row_count, bool)
    for code in dataset.get_split_codes()[1:]:
        in_split = split == code
        keep_mask &= ~(in_split & find_rows_sharing_groups(dataset, keep_mask & (split < code)))
        if not (keep_mask & in_split).any():
            raise build_split_error(
                f"--groups apart would leave the {SPLIT_NAMES[code]} split empty: all its groups "
                "occur in an earlier split.",
                "Pass --groups shared if the model will be applied to the same groups.",
            )
        dropped = dropped.add_reason(
            f"group seen before {SPLIT_NAMES[code]}", in_split & ~keep_mask
        )
    return dataset.select_rows(mask_to_selection(keep_mask)), dropped


def drop_censored_tail(
    dataset: Dataset, development: Dataset, dropped: DroppedRowCounts
) -> tuple[Dataset, DroppedRowCounts]:
    """Drop the right-censored test rows at the end of `dataset`.

    These are the rows within the maximum label span of the end of the table. That period contains
    only rows with short label spans, so the presence of a row reveals its label.
    """
    times, is_test = require_not_none(dataset.times), require_not_none(dataset.split) == TEST
    ticks = times.axis.view(np.int64)
    max_span = int(compute_span_ticks(require_not_none(development.times)).max())
    tail_mask = is_test & (ticks >= int(ticks[times.time_codes.max()]) - max_span)[times.time_codes]
    if np.array_equal(tail_mask, is_test):
        raise build_split_error(
            "The label span predicts the label, and every test row "
            f"({np.count_nonzero(is_test):,} in total) is within the maximum label span of the "
            "table's last time, where labels are censored.",
            "Increase the test split's time range beyond the maximum label span.",
        )
    return dataset.select_rows(mask_to_selection(~tail_mask)), dropped.add_reason(
        "too near the end", tail_mask
    )


@frozen_dataclass
class ValidatedRows:
    """The validated rows of the input table, before splitting."""

    dataset: Dataset
    columns: ColumnLayout
    dropped_counts: DroppedRowCounts
    # The rows that were dropped because their label is null.
    unlabelled_rows: Dataset
    # False if a predefined test split has rows with no label time.
    has_test_label_times: bool
    duplicates: ExactDuplicates | None = None
    # The input table, unless `--keys-only` is set.
    table: TableLike | None = None
    # The codes of the splits that must have rows, in addition to those that the caller provided.
    required_splits: frozenset[int] = frozenset({TRAIN})


def load_validated_rows(
    collector: ResultCollector, table: TableLike, options: FreezeOptions
) -> ValidatedRows | None:
    """Read and validate `table`, and find its duplicates. Return None after a finding."""
    loaded = collector.run_stage(lambda: read_columns(table, options), ReadTableStage)
    if loaded is None:
        return None
    arrow.release_memory()
    rows = _validate_rows(collector, *loaded, options)
    if not collector.ok:
        collector.add_results(rows.dropped_counts)
        return None
    dataset = rows.dataset
    duplicates = find_duplicates(table, dataset, rows.columns, options)
    if duplicates and not dataset.times:
        dataset = replace(dataset, duplicates=duplicates.encode_clusters())
    return replace(
        rows, dataset=dataset, duplicates=duplicates, table=None if options.keys_only else table
    )


def _validate_rows(
    collector: ResultCollector,
    full_table: DecodedTable,
    columns: ColumnLayout,
    options: FreezeOptions,
) -> ValidatedRows:
    """Validate the keys and values of `full_table`, and drop the rows without a known label."""
    roles = columns.roles
    label_times, dropped = _resolve_label_times(full_table, roles, options)
    table, is_test = label_times.table, _get_test_mask(label_times.table.dataset)
    # Purging never uses a test row's label time, so a predefined test split may omit it.
    no_label_time = label_times.beyond_horizon_mask & ~is_test
    unknown_mask = label_times.trailing_null_mask | no_label_time
    validated = ValidatedTable(
        _annotate_missing_labels(table.select_rows(~unknown_mask), columns),
        roles,
        columns.split_column,
    )
    # Check all rows for duplicate keys, since a duplicate shifts the horizon of earlier rows.
    keyed_table = _select_valid_keys(full_table, roles)
    collector.run_rules(TableKeys(keyed_table.dataset, validated.exclusion_reason), validated)
    if options.horizon is not None:
        # Exclude rows without a key, such as a footer, which make the end of each series unknown.
        keyed_label_times = (
            label_times
            if keyed_table is full_table
            else _resolve_label_times(keyed_table, roles, options)[0]
        )
        collector.run_rules(
            MissingLabelsPastHorizon(
                keyed_label_times.table.dataset, np.flatnonzero(keyed_label_times.overdue_mask)
            )
        )
    if collector.ok and not options.exact_ids:
        collector.run_rules(IdentifierColumns(table.dataset, roles))
    if collector.ok and not validated.valid_dataset.row_count:
        collector.run_rules(EmptyTable(full_table.dataset.row_count))
    null_mask = find_null_rows(table, roles.label)
    if roles.label and (labelled_count := np.count_nonzero(no_label_time & ~null_mask)):
        collector.add_results(
            Note(
                f"--horizon drops {format_count(labelled_count, 'labelled row')} at the end of "
                "their series. To keep such rows, specify when each label became known with "
                "--label-time."
            )
        )
    unlabelled = table.dataset.select_rows(mask_to_selection(null_mask))
    if options.label.drop_unlabelled:
        # A class named None or NA must not be dropped as a missing label.
        unlabelled = full_table.dataset.select_rows(
            mask_to_selection(find_null_rows(full_table, roles.label))
        )
    if (ended_early := unknown_mask & label_times.ended_early_mask).any():
        collector.add_results(_build_survivorship_note(table.dataset, ended_early))
    dropped = dropped.add_reason("label not known yet", unknown_mask & ~ended_early)
    return ValidatedRows(
        validated.valid_dataset,
        columns,
        dropped.add_reason("series ended early", ended_early),
        unlabelled,
        roles.label_time not in columns.withheld_columns
        and not (label_times.beyond_horizon_mask & ~unknown_mask).any(),
    )


def _build_survivorship_note(dataset: Dataset, ended_early: Mask) -> Note:
    series_count = len(unique(dataset.compute_id_codes()[ended_early])) if dataset.ids else 1
    return Note(
        f"Dropping the last {format_count(int(np.count_nonzero(ended_early)), 'row')} of "
        f"{series_count:,} series that end before the table's last time may cause survivorship "
        "bias. To "
        "keep them, fill in the final outcome, such as a delisting return, and its --label-time."
    )


def _resolve_label_times(
    table: DecodedTable, roles: Roles, options: FreezeOptions
) -> tuple[LabelTimeTable, DroppedRowCounts]:
    """Assign label times, first dropping unlabelled rows if `--drop-unlabelled` is set."""
    if not options.label.drop_unlabelled:
        return assign_label_times(table, roles, options.horizon), DroppedRowCounts({})
    unlabelled = find_interior_unlabelled_rows(table, roles, options.horizon)
    label_times = assign_label_times(table.select_rows(~unlabelled), roles, options.horizon)
    # Label times are needed to decide whether an empty label is due to the end of the table.
    if (
        unexplained := find_null_rows(label_times.table, roles.label)
        & ~label_times.trailing_null_mask
    ).any():
        unlabelled[np.flatnonzero(~unlabelled)[unexplained]] = True
        label_times = assign_label_times(table.select_rows(~unlabelled), roles, options.horizon)
    return label_times, DroppedRowCounts({}).add_reason("no label", unlabelled)


def _select_valid_keys(table: DecodedTable, roles: Roles) -> DecodedTable:
    """Return the rows of `table` with valid keys, or `table` itself if all are valid."""
    invalid_rows = [
        cell_error.rows
        for cell_error in table.cell_errors
        if cell_error.column in roles.key_columns
    ]
    return (
        table.select_rows(~indices_to_mask(np.concatenate(invalid_rows), table.dataset.row_count))
        if invalid_rows
        else table
    )


def _get_test_mask(dataset: Dataset) -> Mask:
    return np.zeros(dataset.row_count, bool) if dataset.split is None else dataset.split == TEST


def _annotate_missing_labels(table: DecodedTable, columns: ColumnLayout) -> DecodedTable:
    """Return `table` with specific error messages for its missing labels.

    A value that may be a class name, such as NA, gets a separate message. The message for other
    values suggests `--drop-unlabelled`.
    """
    null_mask = find_null_rows(table, columns.roles.label)
    if not columns.labels or not null_mask.any():
        return table
    labels = columns.labels.read_labels(table.dataset).dataset.label
    ambiguous_errors = (
        columns.labels.find_ambiguous_nulls(table.dataset, labels).cell_errors if labels else []
    )
    for cell_error in ambiguous_errors:
        null_mask[cell_error.rows] = False
    remediation = "Specify the label, or pass --drop-unlabelled to drop such rows."
    cell_errors = [
        replace(cell_error, rows=np.flatnonzero(null_mask), remediation=remediation)
        if cell_error.is_empty and cell_error.column == columns.roles.label
        else cell_error
        for cell_error in table.cell_errors
    ]
    return DecodedTable(
        table.dataset,
        [cell_error for cell_error in cell_errors + ambiguous_errors if len(cell_error.rows)],
    )
