"""The audit of a directory's contract and its three tables."""

import hashlib
import io
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from foldseal.artifacts import layout
from foldseal.artifacts.contract import Contract, get_flag_option
from foldseal.artifacts.directory import ArtifactDirectory
from foldseal.columnar import arrow
from foldseal.columnar.threads import map_in_background_thread
from foldseal.course.contract import make_fallback_contract, parse_contract
from foldseal.dataset.dataset import Dataset, DecodedTable, require_not_none
from foldseal.dataset.schema import (
    SPLIT_NAMES,
    TEST,
    TRAIN,
    VALIDATION,
)
from foldseal.dataset.selection import RangeSelection
from foldseal.frozen_dataclass import frozen_dataclass
from foldseal.results.catalog import Rule
from foldseal.results.evidence import Evidence, ReportSection
from foldseal.results.result import FailureNote
from foldseal.rules.duplicate_key import TableKeys
from foldseal.rules.hash_mismatch import HashedFile
from foldseal.rules.horizon_violated import LabelSpans
from foldseal.rules.label_exposed import StoredSplit, TestLabelTimes
from foldseal.rules.member_mismatch import ManifestComparison
from foldseal.rules.runner import (
    OpenFileStage,
    ReadContractStage,
    ResultCollector,
    skip_rules,
)
from foldseal.rules.split_checks import check_frozen_split, check_stored_duplicates
from foldseal.rules.split_invalid import SplitTable
from foldseal.rules.subjects import SidePair, ValidatedTable
from foldseal.rules.summaries import (
    TrainBaseline,
    compute_baseline,
    report_missing_classes,
    summarize_splits,
)
from foldseal.tables.parsing.ids import rerank_ids
from foldseal.verifying.options import VerifyOptions
from foldseal.verifying.table_reading import SPLITS_BY_TABLE, read_tables
lazy from foldseal.verifying.label_exposure import check_non_artifact_files

# Folds are not built from a manifest that violates any of these rules.
_BLOCKING_RULES = (Rule.HASH_MISMATCH, Rule.VALUE_INVALID, Rule.DUPLICATE_KEY, Rule.SPLIT_INVALID)


@frozen_dataclass
class FrozenTables:
    """The contract and tables of a directory whose manifest is valid for building folds."""

    contract: Contract
    contract_sha256: str
    manifest: Dataset
    # Has labels only if the development file matches the manifest.
    development: Dataset

    @property
    def manifest_sha256(self) -> str:
        return self.contract.hashes[layout.TABLES[layout.MANIFEST]]

    @cached_property
    def train(self) -> Dataset:
        """The train rows, in the order that plans index them."""
        all_rows = RangeSelection.from_range(0, self.development.row_count)
        ids = tuple(rerank_ids(column, all_rows) for column in self.development.ids)
        dataset = replace(self.development, ids=ids)
        return dataset.select_rows(dataset.get_split_rows(TRAIN)).sort_for_plan()

    @cached_property
    def train_baseline(self) -> TrainBaseline:
        """The baseline computed from the train labels."""
        label = self.development.label
        return (
            compute_baseline(label.select_rows(self.development.get_split_rows(TRAIN)))
            if label
            else TrainBaseline()
        )

    def select_split(self, split: str) -> Dataset:
        """Return the rows of `split`. Test rows have no labels."""
        code = SPLIT_NAMES.index(split)
        dataset = self.manifest if code == TEST else self.development
        return dataset.select_rows(dataset.get_split_rows(code))


@frozen_dataclass
class FileHashes(Evidence):
    """The contract id, and the hashes of the contract and the tables."""

    contract_id: str | None
    contract_sha256: str | None
    manifest_sha256: str | None
    development_sha256: str | None
    test_sha256: str | None

    def build_sections(self) -> Iterator[ReportSection]:
        hashes = {"contract": self.contract_sha256, "manifest": self.manifest_sha256}
        yield ReportSection(
            "SHA-256", [(name, sha256) for name, sha256 in hashes.items() if sha256]
        )


@frozen_dataclass
class TablesAudit:
    """The contract's hash and the loaded tables. Each is None if it is unavailable."""

    contract_sha256: str | None
    tables: FrozenTables | None


def audit_tables(
    collector: ResultCollector, directory: ArtifactDirectory, options: VerifyOptions
) -> TablesAudit:
    """Read and check the contract and the three tables in `directory`."""
    parsed_contract, contract_sha256 = _read_contract(collector, directory, options)
    contract = parsed_contract or make_fallback_contract(options.flags)
    validated, hashes = _load_tables(collector, directory, contract)
    arrow.release_memory()
    development = _check_tables(collector, contract, validated)
    results = collector.to_results()
    tables = None
    is_blocked = any(
        finding.rule in _BLOCKING_RULES and finding.file == layout.MANIFEST
        for finding in results.findings
    )
    if parsed_contract and contract_sha256 and layout.MANIFEST in validated and not is_blocked:
        manifest = validated[layout.MANIFEST].valid_dataset
        validated.clear()
        development = _build_development_dataset(manifest, development)
        tables = FrozenTables(contract, contract_sha256, manifest, development)
        if collector.ok:
            collector.run_rules(StoredSplit(contract, manifest, development))
        if directory.list_non_artifact_files():
            check_non_artifact_files(collector, directory, contract, manifest, development)
        collector.add_results(report_missing_classes(development))
    file_hashes = FileHashes(
        parsed_contract.contract_id if parsed_contract else None, contract_sha256, *hashes
    )
    collector.add_results(tables.train_baseline if tables else None, file_hashes)
    return TablesAudit(contract_sha256, tables)


def _load_tables(
    collector: ResultCollector, directory: ArtifactDirectory, contract: Contract
) -> tuple[dict[str, ValidatedTable], list[str | None]]:
    """Return the readable tables by file name, and the hashes of all three tables."""
    decoded, hashes = read_tables(collector, directory, contract)
    if contract.roles.time and not contract.has_test_label_times and layout.MANIFEST in decoded:
        decoded[layout.MANIFEST] = _clear_test_label_times(
            collector, decoded[layout.MANIFEST], contract
        )
    return {name: ValidatedTable(table, contract.roles) for name, table in decoded.items()}, hashes


def _clear_test_label_times(
    collector: ResultCollector, manifest: DecodedTable, contract: Contract
) -> DecodedTable:
    """Check that test rows have no label time, and drop their label time cell errors."""
    dataset = manifest.dataset
    is_test = require_not_none(dataset.split) == TEST
    has_label_time, cell_errors = is_test.copy(), []
    for error in manifest.cell_errors:
        if error.column != contract.roles.label_time:
            cell_errors.append(error)
            continue
        if error.is_empty:
            has_label_time[error.rows] = False
        if len(rows := error.rows[~is_test[error.rows]]):
            cell_errors.append(replace(error, rows=rows))
    collector.run_rules(TestLabelTimes(dataset, np.flatnonzero(has_label_time)))
    return DecodedTable(dataset.mask_test_label_times(), cell_errors)


def _build_development_dataset(manifest: Dataset, development: Dataset | None) -> Dataset:
    """Return the manifest's train and validation rows, with the labels of `development`.

    `development` is None unless the development file matches the manifest.
    """
    rows = manifest.get_split_rows(TRAIN, VALIDATION)
    if development is None:
        return manifest.select_rows(rows)
    if isinstance(rows, RangeSelection) and len(rows.starts) == 1:
        # A single range is a view of the manifest's columns, so the file's copies can be freed.
        return replace(
            manifest.select_rows(rows), location=development.location, label=development.label
        )
    return replace(
        development, duplicates=manifest.duplicates and manifest.duplicates.select_rows(rows)
    )


def _read_contract(
    collector: ResultCollector, directory: ArtifactDirectory, options: VerifyOptions
) -> tuple[Contract | None, str | None]:
    """Return the contract and its SHA-256, and check the contract pin."""
    content = collector.run_stage(lambda: directory.read_artifact(layout.CONTRACT), OpenFileStage)
    if content is None:
        collector.run_rules(
            *skip_rules("the contract could not be read", ReadContractStage, HashedFile)
        )
        return None, None
    sha256 = hashlib.sha256(content).hexdigest()
    if pin := options.pins.contract_sha256:
        reopen = partial(io.BytesIO, content)
        collector.run_rules(HashedFile(layout.CONTRACT, sha256, pin, True, reopen))
    flag_collector = collector.create_child()
    contract = collector.run_stage(
        lambda: parse_contract(content, options.flags), ReadContractStage
    )
    for key in options.flags.find_overridden_flags(contract) if contract else ():
        flag_collector.add_results(
            FailureNote(f"The contract specifies {key}, so {get_flag_option(key)} has no effect.")
        )
    return contract, sha256


def _check_tables(
    collector: ResultCollector, contract: Contract, tables: dict[str, ValidatedTable]
) -> Dataset | None:
    """Check `tables` individually and against the manifest.

    Return the development dataset if it matches the manifest and has valid labels.
    """
    children = {name: collector.create_child() for name in tables}
    table_checks = map_in_background_thread(
        lambda name: _check_table(children[name], contract, name, tables[name]), tables
    )
    development = _check_manifest(collector, contract, tables)
    for table_check in table_checks:
        table_check.result()
    return development


def _check_manifest(
    collector: ResultCollector, contract: Contract, tables: dict[str, ValidatedTable]
) -> Dataset | None:
    """Check the manifest's splits, and return the development dataset as `_check_tables` does."""
    if not (manifest := tables.get(layout.MANIFEST)):
        unread_skips = skip_rules(
            "the manifest could not be read", LabelSpans, SidePair, ManifestComparison
        )
        collector.run_rules(*unread_skips)
        return None
    summarize_splits(collector, manifest.valid_dataset)
    _check_sides(collector, contract, manifest)
    development_collector = collector.create_child()
    _check_table_against_manifest(development_collector, layout.DEVELOPMENT, tables)
    _check_table_against_manifest(collector, layout.TEST_KEYS, tables)
    # Rows that do not match the manifest might have test labels.
    matches_manifest = development_collector.ok and not development_collector.to_results().skips
    is_usable = matches_manifest and not tables[layout.DEVELOPMENT].table.cell_errors
    return tables[layout.DEVELOPMENT].valid_dataset if is_usable else None


def _check_table(
    collector: ResultCollector, contract: Contract, name: str, validated: ValidatedTable
) -> None:
    """Check the values, keys and split names of the table `name`."""
    expected = [
        SPLIT_NAMES[code] for code in SPLITS_BY_TABLE[name] if SPLIT_NAMES[code] in contract.splits
    ]
    collector.run_rules(
        validated,
        TableKeys(validated.valid_dataset, validated.exclusion_reason),
        SplitTable(validated, expected),
    )


def _check_sides(collector: ResultCollector, contract: Contract, manifest: ValidatedTable) -> None:
    """Check the manifest for leaks between train, validation and test."""
    check_frozen_split(collector, manifest.valid_dataset, contract)
    check_stored_duplicates(collector, manifest.valid_dataset)
    if manifest.exclusion_reason:
        collector.run_rules(*skip_rules(manifest.exclusion_reason, SidePair))


def _check_table_against_manifest(
    collector: ResultCollector, name: str, tables: dict[str, ValidatedTable]
) -> None:
    """Check that the table `name` has exactly the rows that the manifest assigns to it."""
    manifest = tables[layout.MANIFEST]
    if name not in tables:
        collector.run_rules(*skip_rules(f"{name} could not be read", ManifestComparison))
        return
    if exclusion_reason := tables[name].exclusion_reason or manifest.exclusion_reason:
        collector.run_rules(*skip_rules(exclusion_reason, ManifestComparison))
        return
    expected = manifest.valid_dataset.select_rows(
        manifest.valid_dataset.get_split_rows(*SPLITS_BY_TABLE[name])
    )
    collector.run_rules(ManifestComparison(tables[name].valid_dataset, expected, manifest.roles))
