"""Checking of a feature table against the sides and labels of a frozen directory."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from foldseal.checking.features import check_features
from foldseal.checking.loading import parse_label_column
from foldseal.checking.options import CheckOptions
from foldseal.columnar import arrow
from foldseal.columnar.arrays import Floats
from foldseal.columnar.parallel_arrays import take
from foldseal.dataset.dataset import Dataset, require_not_none
from foldseal.dataset.schema import (
    SPLIT_COLUMN,
    SPLIT_NAMES,
    TEST,
    TRAIN,
    VALIDATION,
    Guarantee,
    normalize_column_name,
)
from foldseal.dataset.selection import IndexSelection
from foldseal.errors import UsageError
from foldseal.features.encoding import encode_features
from foldseal.frozen_dataclass import frozen_dataclass
from foldseal.model_selection.label_comparison import (
    find_moved_labels,
    find_restated_labels,
)
from foldseal.results.evidence import Evidence
from foldseal.results.formatting import format_count, format_list
from foldseal.results.result import Limitation, Note
from foldseal.rules.duplicate_key import TableKeys
from foldseal.rules.member_mismatch import ChangedLabels
from foldseal.rules.runner import ResultCollector
from foldseal.rules.subjects import SplitConstraints, iter_side_pairs
from foldseal.tables.io.column_names import find_present_columns
from foldseal.tables.io.source import open_table
from foldseal.tables.io.table import TableReader, compute_batch_size
from foldseal.tables.io.table_types import TableLike
from foldseal.tables.parsing.key_join import KeyJoin, join_by_key
from foldseal.verifying.key_matching import (
    encode_manifest_labels,
    get_table_rows,
    is_matched_by_position,
    read_keys,
)
from foldseal.verifying.tables import FrozenTables


@frozen_dataclass
class SealedEvidence(Evidence):
    """The hash of the contract, and the number of table rows that matched frozen keys."""

    contract_sha256: str
    matched_rows: int


def apply_contract_options(options: CheckOptions, tables: FrozenTables) -> CheckOptions:
    """Return `options` with the contract's roles, date format and guarantee.

    Raise `UsageError` if `options` conflict with the contract.
    """
    requested_roles, roles, read_options = (
        options.roles,
        tables.contract.roles,
        options.read_options,
    )
    role_pairs = [(requested_roles.ids, roles.ids), (requested_roles.groups, roles.groups)]
    if requested_roles.group_patterns:
        raise UsageError("--group-pattern has no effect with --sealed, which uses the contract.")
    for role in ("time", "label_time", "label"):
        role_pairs.append(
            (_to_name_tuple(getattr(requested_roles, role)), _to_name_tuple(getattr(roles, role)))
        )
    for names, contract_names in role_pairs:
        if names and set(map(normalize_column_name, names)) != set(
            map(normalize_column_name, contract_names)
        ):
            raise UsageError(
                f"--sealed takes the roles from the contract, which does not assign that role to "
                f"{format_list(names)}. Remove the option."
            )
    if not roles.time and (read_options.date_format or read_options.time_unit):
        raise UsageError("--date-format and --time-unit require a contract with a time column.")
    read_options = replace(
        read_options, date_format=read_options.date_format or tables.contract.date_format
    )
    guarantee: Guarantee = "forward" if roles.time else "disjoint"
    return replace(
        options,
        roles=roles,
        read_options=read_options,
        guarantee=guarantee,
        group_mode="shared" if tables.contract.allows_shared_groups else None,
        split_column=SPLIT_COLUMN,
    )


def check_sealed_table(
    collector: ResultCollector, table: TableLike, tables: FrozenTables, options: CheckOptions
) -> None:
    """Check the features of `table` against the frozen sides and labels in `tables`.

    If `table` has a label column, it must match the frozen labels.
    """
    with open_table(table, options.roles.key_columns, options.read_options) as reader:
        reader.require_columns(options.allowed_columns, options.allowed_columns)
        by_position = is_matched_by_position(reader, tables.contract)
        keys = read_keys(reader, tables.contract, options.read_options)
        join = join_by_key(tables.manifest, keys, tables.contract.roles.key_columns)
        _validate_key_format(join, tables.contract.roles.key_columns)
        _validate_split_assignment(join)
        dataset = replace(
            tables.manifest.select_rows(IndexSelection(join.frozen_indices)),
            location=join.provided_dataset.location.select_rows(
                IndexSelection(join.provided_indices)
            ),
        )
        pairs = list(
            iter_side_pairs(
                SplitConstraints(dataset, options.guarantee, False), dataset.get_rows_by_split()
            )
        )
        if not pairs:
            raise UsageError(
                f"The table matches {format_count(dataset.row_count, 'row')} of only one side of "
                "the frozen split, so there is nothing to compare. Pass all sides, in one table "
                "or as --train and --test."
            )
        labels = None
        if tables.development.label:
            labels = take(encode_manifest_labels(tables), join.frozen_indices)
        if by_position and labels is not None:
            _validate_row_order(reader, options.roles.label, join, labels)
        # The frozen keys are already verified, so only duplicates in the table need a check.
        if len(join.duplicate_rows):
            collector.run_rules(TableKeys(dataset))
        _check_labels(collector, reader, tables, join, dataset)
        check_features(collector, reader, options, dataset, pairs, labels)
    evidence = SealedEvidence(tables.contract_sha256, dataset.row_count)
    order_limitation = (
        Limitation("rows were matched by their position or index") if by_position else None
    )
    unmatched_reports = _report_unmatched_rows(join, tables.manifest)
    collector.add_results(evidence, order_limitation, *unmatched_reports)


def _to_name_tuple(name: str | None) -> tuple[str, ...]:
    return (name,) if name else ()


def _validate_key_format(join: KeyJoin, key_names: Sequence[str]) -> None:
    """Raise `UsageError` if `join` matches no row, or if some keys have another format."""
    names, hint = format_list(key_names), join.format_mismatch_hint()
    if not len(join.provided_indices):
        raise UsageError(f"No row of the table has a key of the frozen split in {names}.{hint}")
    if hint:
        raise UsageError(f"Some keys in {names} differ from the frozen keys.{hint}")


def _validate_split_assignment(join: KeyJoin) -> None:
    """Raise `UsageError` if the per-side tables assign rows differently from the manifest.

    Otherwise a pass for the frozen sides would be mistaken for a pass for the provided sides.
    """
    if (provided_split := join.provided_dataset.split) is None:
        return
    frozen_split = require_not_none(join.frozen_dataset.split)[join.frozen_indices]
    # Without a validation table, the validation rows may be in the train table.
    for side in (TEST, VALIDATION) if (provided_split == VALIDATION).any() else (TEST,):
        if len(
            moved_rows := join.provided_indices[
                (provided_split[join.provided_indices] == side) != (frozen_split == side)
            ]
        ):
            raise UsageError(
                f"The {SPLIT_NAMES[side]} side differs from the frozen split in "
                f"{format_count(len(moved_rows), 'row')}, such as "
                f"{join.provided_dataset.format_key(moved_rows[0])}. "
                "Pass the tables that were frozen."
            )


def _validate_row_order(
    reader: TableReader, label_column: str | None, join: KeyJoin, labels: Floats
) -> None:
    """Raise `UsageError` if `label_column` shows that rows were reordered since freezing.

    With misaligned labels, a column that leaks the label would look like noise.
    """
    if not (column_indices := list(reader.find_column_indices(_to_name_tuple(label_column)))):
        return
    blocks = reader.iter_batches(column_indices, compute_batch_size(1))
    table_labels = np.concatenate(
        [encode_features(arrow.dictionary_decode(block[0])) for block in blocks]
    )
    is_moved = find_moved_labels(table_labels[get_table_rows(join)], labels, table_labels)
    if is_moved.any():
        first_key = join.provided_dataset.format_key(join.provided_indices[is_moved][0])
        raise UsageError(
            f"The directory was frozen without --id, so rows are matched by position, but the "
            f"label of {first_key} differs from the frozen one. Restore the row order, or freeze "
            "with --id."
        )


def _check_labels(
    collector: ResultCollector,
    reader: TableReader,
    tables: FrozenTables,
    join: KeyJoin,
    dataset: Dataset,
) -> None:
    """Compare the table's label column, if any, with the frozen labels of the joined `dataset`."""
    name, frozen_labels = tables.contract.roles.label, tables.development.label
    if not name or not frozen_labels or not find_present_columns(reader.column_names, [name]):
        return
    column = parse_label_column(reader.read_table([name]), name)
    development_rows = dataset.get_split_rows(TRAIN, VALIDATION).to_indices()
    frozen_rows = tables.manifest.get_split_rows(TRAIN, VALIDATION).to_indices()
    expected = frozen_labels.select_rows(
        IndexSelection(np.searchsorted(frozen_rows, join.frozen_indices[development_rows]))
    )
    table_rows = get_table_rows(join)[development_rows]
    restated_indices = find_restated_labels(column, table_rows, expected)
    collector.run_rules(ChangedLabels(name, dataset, development_rows[restated_indices]))


def _report_unmatched_rows(join: KeyJoin, manifest: Dataset) -> list[Limitation | Note]:
    """Return a limitation for missing frozen rows, and a note for rows that are not frozen."""
    reports: list[Limitation | Note] = []
    if len(missing_rows := join.missing_frozen_rows):
        description = (
            f"{format_count(len(missing_rows), 'frozen row')}, "
            f"such as {manifest.format_key(missing_rows[0])}"
        )
        reports.append(Limitation(f"the table lacks {description}"))
    if len(extra_rows := join.unmatched_rows):
        description = f"{format_count(len(extra_rows), 'row')} of the table"
        first_key = join.provided_dataset.format_key(extra_rows[0])
        explanation = "Those rows were purged, or their keys have a different format"
        reports.append(
            Note(
                f"The frozen split does not have {description}, such as {first_key}. {explanation}."
            )
        )
    return reports
