"""Detection of test labels in the non-artifact files of an artifact directory."""

import posixpath
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from foldseal.artifacts import layout, test_labels
from foldseal.artifacts.contract import Contract
from foldseal.artifacts.directory import ArtifactDirectory
from foldseal.artifacts.test_labels import is_labels_file
from foldseal.columnar import arrow
from foldseal.columnar.arrays import indices_to_mask
from foldseal.dataset.dataset import Dataset, DictionaryColumn, require_not_none
from foldseal.dataset.schema import TEST
from foldseal.errors import UsageError
from foldseal.files import make_unreadable_file_error, open_regular_file
from foldseal.frozen_dataclass import frozen_dataclass
from foldseal.results.formatting import format_count, quote_value
from foldseal.results.result import FindingError
from foldseal.rules.label_exposed import LabelsFile, TableWithTestLabels
from foldseal.rules.runner import ResultCollector, skip_rules
from foldseal.tables.io.column_names import find_present_columns
from foldseal.tables.io.source import open_table
from foldseal.tables.parsing.key_join import KeyJoin, decode_keys, join_by_key
from foldseal.tables.parsing.labels import LabelColumn
from foldseal.verifying.table_headers import (
    HEAD_BYTES,
    TABLE_SUFFIXES,
    UNSUPPORTED_SUFFIXES,
    HeaderMatch,
    LabelColumns,
    match_header,
)

_MAX_NAMED_FILES = 5


@frozen_dataclass
class UnsearchedFile:
    """A file that may contain test labels but could not be compared with the test keys."""

    reason: str
    # Whether its header names the label and key columns, although its rows cannot be read.
    has_columns: bool = False


type SearchResult = LabelsFile | TableWithTestLabels | UnsearchedFile


def check_non_artifact_files(
    collector: ResultCollector,
    directory: ArtifactDirectory,
    contract: Contract,
    manifest: Dataset,
    development: Dataset,
) -> None:
    """Search the non-artifact files in `directory` for test labels."""
    if not contract.roles.label or "test" not in contract.splits:
        return
    columns = _get_label_columns(contract)
    results: list[SearchResult] = []
    for name, path in directory.list_non_artifact_files().items():
        result = inspect_file(name, path, columns)
        if not isinstance(result, HeaderMatch):
            results.append(result)
        # Skip files that are not tables, such as notes and images.
        elif path and (result.can_expose_labels or name.lower().endswith(TABLE_SUFFIXES)):
            results.append(search_table(name, path, contract, manifest, development))
    check_search_results(collector, results)


def check_search_results(collector: ResultCollector, results: Sequence[SearchResult]) -> None:
    """Run the label rules on `results`, and report unsearched files as skipped checks."""
    reasons = [result.reason for result in results if isinstance(result, UnsearchedFile)]
    if (omitted_count := len(reasons) - _MAX_NAMED_FILES) > 0:
        reasons[_MAX_NAMED_FILES:] = [
            f"{format_count(omitted_count, 'more file')} could not be searched"
        ]
    collector.run_rules(
        *(result for result in results if not isinstance(result, UnsearchedFile)),
        *(subject for reason in reasons for subject in skip_rules(reason, TableWithTestLabels)),
    )


def inspect_file(
    name: str, path: Path | None, columns: LabelColumns
) -> LabelsFile | UnsearchedFile | HeaderMatch:
    """Classify the file `name` at `path` by its first bytes, and match its header to `columns`.

    `path` is None for a symlink or directory that is not followed.
    """
    with suppress(FindingError, OSError):
        if path:
            with open_regular_file(path, name) as stream:
                if is_labels_file(stream):
                    return LabelsFile(name)
                stream.seek(0)
                return match_header(name, stream.read(HEAD_BYTES), columns)
    if name.lower().endswith(("/", *TABLE_SUFFIXES)):
        return UnsearchedFile(f"{name} could not be searched for test labels")
    return HeaderMatch.NONE


def search_table(
    name: str, path: Path, contract: Contract, manifest: Dataset, development: Dataset
) -> SearchResult:
    """Count the test keys in `manifest` that have a label in the table at `path`."""
    try:
        table = _count_exposed_labels(name, path, contract, manifest, development)
    except FindingError, UsageError, OSError:
        header = inspect_file(name, path, _get_label_columns(contract))
        reason = f"{name} could not be searched for test labels"
        return UnsearchedFile(reason, header is HeaderMatch.LABEL_AND_KEYS)
    return table or UnsearchedFile(f"{name} has labels, but no keys to compare with the test keys")


def _get_label_columns(contract: Contract) -> LabelColumns:
    keys = () if contract.position_key else tuple(contract.roles.key_columns)
    return LabelColumns(require_not_none(contract.roles.label), keys, contract.encoding)


def _count_exposed_labels(
    name: str, path: Path, contract: Contract, manifest: Dataset, development: Dataset
) -> TableWithTestLabels | None:
    """Count the test rows that have a label in the table at `path`.

    Return None if the table has the label column but cannot be joined with the manifest.
    """
    roles, read_options = contract.roles, contract.read_options
    label = require_not_none(roles.label)
    with open_table(path, [*roles.key_columns, label], read_options) as reader:
        if not find_present_columns(reader.column_names, [label]):
            if name.lower().endswith((*UNSUPPORTED_SUFFIXES, ".json")):
                raise make_unreadable_file_error(
                    name, f"{name} has no column {quote_value(label)} when read as text."
                )
            return TableWithTestLabels(name, 0, None)
        has_keys = find_present_columns(reader.column_names, roles.key_columns) == roles.key_columns
        if not has_keys and not contract.position_key:
            return None
        table = reader.read_table(
            [*roles.key_columns, label], row_key_name=None if has_keys else roles.ids[0]
        )
    keys = decode_keys(table, roles, read_options, contract.time_resolution)
    key_join = join_by_key(manifest, keys, roles.key_columns)
    labels = LabelColumn.from_column(
        label, table.columns[label], contract.label_kind, table.decimal_comma
    )
    # pandas and spreadsheets drop leading zeros from ids, but the labels are still exposed.
    if has_keys and key_join.format_mismatch_hint():
        stripped_keys = replace(keys, dataset=_strip_leading_zeros(keys.dataset))
        stripped_join = join_by_key(
            _strip_leading_zeros(manifest), stripped_keys, roles.key_columns
        )
        has_more_rows = len(stripped_join.provided_indices) > len(key_join.provided_indices)
        if has_more_rows and _has_development_labels(stripped_join, labels, development):
            key_join = stripped_join
    if not has_keys and not _is_source_table(key_join, labels, development):
        return None
    # Unrelated frozen splits often have equal keys and column names, such as `row` and `label`.
    is_frozen_table = posixpath.basename(name) == layout.DEVELOPMENT
    if is_frozen_table and not _has_development_labels(key_join, labels, development):
        return None
    rows = key_join.provided_indices[
        require_not_none(manifest.split)[key_join.frozen_indices] == TEST
    ]
    for missing in labels.find_missing_labels():
        rows = rows[~indices_to_mask(missing.rows, table.row_count)[rows]]
    if (
        not len(rows)
        and (keys.cell_errors or not len(key_join.provided_indices))
        and table.row_count
    ):
        return None
    return TableWithTestLabels(
        name, len(rows), table.location.get_line_number(rows[0]) if len(rows) else None
    )


def _strip_leading_zeros(dataset: Dataset) -> Dataset:
    ids = tuple(
        DictionaryColumn(
            column.codes,
            arrow.make_string_array(name.lstrip("0") for name in column.categories.to_pylist()),
        )
        for column in dataset.ids
    )
    return replace(dataset, ids=ids)


def _is_source_table(key_join: KeyJoin, labels: LabelColumn, development: Dataset) -> bool:
    """Return whether the keyless table in `key_join` is the source of the frozen split.

    Every table has row indices, so they are accepted as keys only if `labels` then matches every
    label in `development`.
    """
    is_development = require_not_none(key_join.frozen_dataset.split) != TEST
    if development.label is None or is_development[key_join.missing_frozen_rows].any():
        return False
    return _has_development_labels(key_join, labels, development)


def _has_development_labels(key_join: KeyJoin, labels: LabelColumn, development: Dataset) -> bool:
    """Return whether `labels` equals the `development` label for each key in `key_join`."""
    is_development = require_not_none(key_join.frozen_dataset.split) != TEST
    is_shared = is_development[key_join.frozen_indices]
    if development.label is None or not is_shared.any():
        return True
    indices = (np.cumsum(is_development) - 1)[key_join.frozen_indices[is_shared]]
    expected = replace(development.label, values=development.label.values[indices])
    actual = labels.parse_held_out_rows(key_join.provided_indices[is_shared], expected.kind)
    actual_bytes, expected_bytes = (
        list(map(bytes, test_labels.serialize_labels(values))) for values in (actual, expected)
    )
    return actual_bytes == expected_bytes
