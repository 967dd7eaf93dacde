"""The `freeze` pipeline, which loads, splits, checks and writes a table."""

from foldseal.artifacts.directory import ArtifactDirectory
from foldseal.artifacts.test_labels import generate_key, read_stored_key
from foldseal.errors import UsageError
from foldseal.freezing.draft import build_split_draft
from foldseal.freezing.filtering import ValidatedRows, load_validated_rows
from foldseal.freezing.options import ExtensionOptions, FreezeOptions
from foldseal.freezing.writing import write_frozen_directory
from foldseal.results.result import Audit, FailureNote
from foldseal.rules.runner import ResultCollector
from foldseal.tables.io.source import materialize_table
from foldseal.tables.io.table_types import TableLike
from foldseal.verifying.label_exposure import check_non_artifact_files
lazy from foldseal.freezing.extension import Extension, extend_parent_split
lazy from foldseal.freezing.parent import inherit_options, load_parent


def freeze_table(table: TableLike, options: FreezeOptions, name: str) -> Audit:
    """Load, split, check and write `table`, and return the audit of `name`.

    If the directory to extend has findings, return its audit instead.
    """
    collector, parent, extension = ResultCollector(), None, None
    if isinstance(options.split, ExtensionOptions):
        parent_audit, parent = load_parent(options.split, options.output, name)
        if parent is None:
            return parent_audit.add_results(FailureNote("Nothing was written."))
        collector.merge_collectors(parent.chain_results)
        options = inherit_options(options, parent)
    rows = load_validated_rows(
        collector, table if options.keys_only else materialize_table(table), options
    )
    if rows is None:
        return Audit(name, collector.to_results())
    if parent:
        rows, extension = extend_parent_split(rows, parent, options)
        # The parent's tables use as much memory as the new ones.
        del parent
    labels_path = options.output.test_labels_path
    secret_key = (read_stored_key(labels_path) if labels_path else None) or generate_key()
    attempt_collector = ResultCollector()
    _build_and_write_split(attempt_collector, rows, options, secret_key, extension)
    # An identical concurrent run may have stored its secret key first. Retry with that key.
    if (
        not attempt_collector.ok
        and labels_path
        and (stored_key := read_stored_key(labels_path))
        and stored_key != secret_key
    ):
        attempt_collector = ResultCollector()
        _build_and_write_split(attempt_collector, rows, options, stored_key, extension)
    collector.merge_collectors(attempt_collector.to_results())
    return Audit(name, collector.to_results())


def _build_and_write_split(
    collector: ResultCollector,
    rows: ValidatedRows,
    options: FreezeOptions,
    secret_key: str,
    extension: Extension | None,
) -> None:
    """Split `rows` using `secret_key`, and write the result if all checks pass."""
    draft = build_split_draft(collector, rows, options, secret_key, extension)
    if extension:
        collector.merge_collectors(extension.change_results)
    if draft is None:
        return
    output_options = options.output
    if output_options.test_labels_path and not draft.labelled_test:
        raise UsageError("--test-labels requires --label and a test split with labels.")
    if output_options.directory and output_options.directory.is_dir():
        directory = ArtifactDirectory(output_options.directory)
        check_non_artifact_files(
            collector, directory, draft.contract, draft.manifest, draft.development
        )
    if collector.ok:
        write_frozen_directory(collector, draft, output_options, secret_key)
