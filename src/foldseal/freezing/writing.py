"""Serialization and publication of a frozen directory and its test labels file."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from foldseal.artifacts import layout, store, test_labels
from foldseal.artifacts.store import OutputFile, PublishResult
from foldseal.artifacts.test_labels import KEY_COLUMN
from foldseal.columnar import arrow
from foldseal.dataset.dataset import Dataset, require_not_none
from foldseal.dataset.schema import (
    SPLIT_COLUMN,
    SPLIT_NAMES,
    TEST,
    TRAIN,
    VALIDATION,
    Roles,
    normalize_column_name,
)
from foldseal.errors import UsageError
from foldseal.freezing.draft import SplitDraft
from foldseal.freezing.options import OutputOptions
from foldseal.results.result import Assertion, FailureNote
from foldseal.rules.artifact_conflict import WriteConflict
from foldseal.rules.runner import ResultCollector
from foldseal.rules.summaries import WrittenFiles
from foldseal.tables.io.writers import (
    CsvSerializer,
    OutputColumn,
    build_label_column,
    build_manifest_columns,
)
from foldseal.verifying.tables import FileHashes

GIT_ATTRIBUTES_CONTENT = (
    b"# Hashes are over raw bytes, so git must not convert line ends.\n* -text\n"
)


def build_table_files(draft: SplitDraft) -> list[OutputFile]:
    """Return the manifest, development and test keys files of `draft`."""
    contract, dataset, roles = draft.contract, draft.manifest, draft.contract.roles
    manifest = build_manifest_columns(dataset, roles)
    manifest[SPLIT_COLUMN] = OutputColumn(
        require_not_none(dataset.split), arrow.make_string_array(SPLIT_NAMES)
    )
    development, test_keys = (
        {
            name: OutputColumn(rows.take(column.codes), column.categories)
            for name, column in manifest.items()
        }
        for rows in (dataset.get_split_rows(TRAIN, VALIDATION), dataset.get_split_rows(TEST))
    )
    if roles.label:
        development[roles.label] = build_label_column(require_not_none(draft.development.label))
    if roles.label_time and "test" in contract.splits and not contract.has_test_label_times:
        manifest[roles.label_time] = manifest[roles.label_time].clear_rows(
            require_not_none(dataset.split) == TEST
        )
        del test_keys[roles.label_time]
    if contract.copies_column:
        duplicates = require_not_none(dataset.duplicates)
        manifest[contract.copies_column] = OutputColumn(duplicates.codes, duplicates.categories)
    tables = zip(layout.TABLES, (manifest, development, test_keys), strict=True)
    return [OutputFile.from_chunks(name, CsvSerializer(columns)) for name, columns in tables]


def build_test_labels_file(
    file_name: str, test: Dataset, roles: Roles, secret_key: str
) -> OutputFile:
    """Return the file with the keys and labels of `test`, and `secret_key` in its first row."""
    columns = {
        name: column
        for name, column in build_manifest_columns(test, roles).items()
        if name in roles.key_columns
    }
    columns[require_not_none(roles.label)] = build_label_column(require_not_none(test.label))
    if KEY_COLUMN in map(normalize_column_name, columns):
        raise UsageError(
            f"--test-labels stores its secret key in the column '{KEY_COLUMN}'. "
            "Rename the table's column of that name."
        )
    is_first = (np.arange(test.row_count) == 0).view(np.uint8)
    columns[KEY_COLUMN] = OutputColumn(is_first, arrow.make_string_array(["", secret_key]))
    return OutputFile.from_chunks(file_name, CsvSerializer(columns), is_private=True)


def write_frozen_directory(
    collector: ResultCollector, draft: SplitDraft, output_options: OutputOptions, secret_key: str
) -> None:
    """Write the test labels file and then the frozen directory of `draft`.

    If `output_options` specifies a dry run, only check for conflicts with existing files.
    """
    tables, labels_file, commitment = build_table_files(draft), None, None
    if test := draft.labelled_test:
        labels_file = build_test_labels_file(
            require_not_none(output_options.test_labels_path).name,
            test,
            draft.contract.roles,
            secret_key,
        )
        commitment = test_labels.compute_commitment(require_not_none(test.label), secret_key)
    hashes = {layout.TABLES[file.name]: file.sha256 for file in tables}
    contract = draft.contract.replace_hashes(hashes, commitment)
    contract_file = OutputFile.from_bytes(layout.CONTRACT, contract.to_bytes())
    # Write the contract last, so that an incomplete directory fails verification.
    files = [
        OutputFile.from_bytes(layout.GIT_ATTRIBUTES, GIT_ATTRIBUTES_CONTENT),
        *tables,
        contract_file,
    ]
    result = _publish_outputs(output_options, files, labels_file)
    contract_sha256 = None if output_options.dry_run else contract_file.sha256
    collector.add_results(
        FileHashes(contract.contract_id, contract_sha256, **hashes),
        WrittenFiles(result.written_files),
        FailureNote("Nothing was written." if output_options.dry_run else result.summary),
        Assertion("ready to freeze" if output_options.dry_run else "frozen"),
    )
    collector.run_rules(WriteConflict(result.conflicts))


def _publish_outputs(
    output_options: OutputOptions, files: list[OutputFile], labels_file: OutputFile | None
) -> PublishResult:
    """Write `labels_file` and then `files`, unless either conflicts with an existing file."""
    steps = []
    if labels_file:
        steps.append(
            (
                require_not_none(output_options.test_labels_path).parent,
                [labels_file],
                _publish_test_labels,
            )
        )
    if output_options.directory:
        steps.append((output_options.directory, files, store.publish_directory))
    conflicts = [
        conflict
        for directory, outputs, _ in steps
        for conflict in store.find_conflicts(directory, outputs)
    ]
    written_files: list[str] = []
    for directory, outputs, publish in steps:
        if not conflicts and not output_options.dry_run:
            result = publish(directory, outputs)
            conflicts, written_files = result.conflicts, written_files + result.written_files
    return PublishResult(written_files, conflicts)


def _publish_test_labels(directory: Path, outputs: Sequence[OutputFile]) -> PublishResult:
    directory.mkdir(parents=True, exist_ok=True)
    return store.publish_files(directory, outputs)
