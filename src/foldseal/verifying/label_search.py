"""Search for a directory's test labels in staged files and in the rest of a submission."""

import hashlib
import os
import posixpath
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from foldseal.artifacts import layout
from foldseal.artifacts.chain import GenerationIndex, find_released_contracts
from foldseal.artifacts.changes import LABELS_ATTRIBUTE
from foldseal.artifacts.directory import ArtifactDirectory, list_files
from foldseal.files import make_unreadable_file_error
from foldseal.git.comparison import parse_retirement_list
from foldseal.git.index import IndexView
from foldseal.git.repository import GitError, Repository, is_within_directory
from foldseal.results.formatting import format_list, format_path
from foldseal.results.result import Assertion, Audit, FindingError, Limitation
from foldseal.rules.label_exposed import (
    LabelsFile,
    StagedLabelsFile,
    StagedTable,
    TableWithTestLabels,
)
from foldseal.rules.runner import ReadTableStage, ResultCollector, audit_subject
from foldseal.verifying.discovery import find_artifact_directories
from foldseal.verifying.label_exposure import (
    SearchResult,
    UnsearchedFile,
    check_search_results,
    inspect_file,
    search_table,
)
from foldseal.verifying.options import VerifyOptions
from foldseal.verifying.table_headers import (
    DELIMITED_SUFFIXES,
    HeaderMatch,
    LabelColumns,
    StagedFiles,
)
from foldseal.verifying.tables import FrozenTables, audit_tables


def audit_staged_files(
    files: StagedFiles,
    index: IndexView,
    audited_directories: Collection[str],
    options: VerifyOptions,
    temporary_directory: Path,
) -> Iterator[Audit]:
    """Yield audits for the staged `files` that expose test labels or cannot be searched.

    Files inside `audited_directories` are skipped, because those audits cover them, and so does
    `test-reused` for their development tables within a chain. Tables are not searched for the test
    labels of a retired contract.
    """
    format_directory = index.repository.format_directory
    for parent, name in map(posixpath.split, files.labels_files):
        yield audit_subject(format_directory(parent), StagedLabelsFile(format_path(name)))
    unsearched: list[UnsearchedFile] = []
    retired = parse_retirement_list(index.read_retirement_list())
    chain_roots = _find_chain_roots(index, retired, temporary_directory) if files.tables else {}
    for directories, candidates in files.tables.items():
        chain_tables = {
            posixpath.join(directory, layout.DEVELOPMENT)
            for directory in audited_directories
            if directory in chain_roots
            and chain_roots[directory] == chain_roots.get(directories[0])
        }
        covered_directories = [
            directory for directory in directories if directory in audited_directories
        ]
        paths = [
            path
            for path in candidates
            if path not in chain_tables
            and not any(is_within_directory(path, directory) for directory in covered_directories)
        ]
        tables = (
            load_tables(index.open_directory(directories[0], temporary_directory), options)
            if paths
            else None
        )
        if tables and tables.contract_sha256 in retired:
            continue
        for path in paths:
            parent, name = posixpath.split(path)
            result = _search_file(
                format_directory(path), index.extract_file(path, temporary_directory), tables
            )
            if isinstance(result, TableWithTestLabels) and result.exposed_row_count:
                table = StagedTable(
                    name, result.exposed_row_count, result.line, format_directory(directories[0])
                )
                yield audit_subject(format_directory(parent), table)
            elif isinstance(result, UnsearchedFile):
                if result.has_columns and name.lower().endswith(DELIMITED_SUFFIXES):
                    yield audit_subject(
                        format_directory(parent), _reject_unreadable_table(format_directory(path))
                    )
                else:
                    unsearched.append(result)
    if unsearched:
        collector = ResultCollector()
        collector.add_results(Assertion("staged files searched for test labels"))
        check_search_results(collector, list(dict.fromkeys(unsearched)))
        yield Audit(format_directory(""), collector.to_results())


def _find_chain_roots(
    index: IndexView, retired: Collection[str], temporary_directory: Path
) -> dict[str, str]:
    """Return the first contract hash of each staged directory's chain, unless it is `retired`."""
    directories = {
        name: index.open_directory(name, temporary_directory) for name in index.list_directories()
    }
    generation_index = GenerationIndex(directories.values(), search_disk=False)
    return {
        name: generation_index.read_chain(generation).root_sha256
        for name, directory in directories.items()
        if (generation := generation_index.read_generation(directory))
        and generation.contract_sha256 not in retired
    }


class SubmissionLabelScanner:
    """A scanner for test labels in a submission's files outside its artifact directory."""

    def __init__(self, options: VerifyOptions, no_git: bool) -> None:
        self._options, self._no_git = options, no_git
        # The last contract and its tables. The submissions of a class share one contract.
        self._cached_tables: tuple[bytes, FrozenTables] | None = None
        self._released_contracts: dict[Path, set[str]] = {}

    def check_files(
        self, collector: ResultCollector, directory: ArtifactDirectory, submission: Path
    ) -> None:
        """Search `submission`, excluding `directory`, for the test labels of `directory`."""
        try:
            contract = directory.read_artifact(layout.CONTRACT)
            columns = LabelColumns.from_contract(contract, self._options.flags.encoding)
        except FindingError, ValueError:
            # The directory's own audit reports the contract.
            return
        if columns is None or self._is_released(contract, submission):
            return
        results: list[SearchResult] = []
        for relative_path, path in list_files(submission, [submission], directory.path):
            name = format_path(os.path.relpath(submission / relative_path, directory.path))
            result = inspect_file(name + "/" * relative_path.endswith("/"), path, columns)
            if not isinstance(result, HeaderMatch):
                results.append(result)
            elif path and result.can_expose_labels:
                results.append(_search_file(name, path, self._get_tables(directory, contract)))
        exposed = [
            replace(result, scope="submission")
            for result in results
            if isinstance(result, LabelsFile)
            or (isinstance(result, TableWithTestLabels) and result.exposed_row_count)
        ]
        allowed_names = self._find_allowed_files(
            directory.path, [result.name for result in exposed]
        )
        # The submission's author controls the attribute, so the verdict names its use.
        limitation = Limitation(
            f"{LABELS_ATTRIBUTE} allows the test labels in {format_list(allowed_names)}"
        )
        remaining: list[SearchResult] = [
            result for result in exposed if result.name not in allowed_names
        ]
        remaining += [result for result in results if isinstance(result, UnsearchedFile)]
        check_search_results(collector, remaining)
        collector.add_results(limitation if allowed_names else None)

    def _is_released(self, contract: bytes, submission: Path) -> bool:
        """Return whether `submission` has extended `contract` after its test was scored."""
        if submission not in self._released_contracts:
            contracts = []
            for path in find_artifact_directories(submission):
                with suppress(FindingError):
                    directory = ArtifactDirectory(path, submission)
                    contracts.append(directory.read_artifact(layout.CONTRACT))
            self._released_contracts[submission] = find_released_contracts(contracts)
        return hashlib.sha256(contract).hexdigest() in self._released_contracts[submission]

    def _get_tables(self, directory: ArtifactDirectory, contract: bytes) -> FrozenTables | None:
        """Return the tables of `directory`, reusing the previous ones if `contract` is the same."""
        if self._cached_tables and self._cached_tables[0] == contract:
            return self._cached_tables[1]
        tables = load_tables(directory, self._options)
        if tables and tables.development.label:
            self._cached_tables = contract, tables
        return tables

    def _find_allowed_files(self, directory: Path, names: Sequence[str]) -> list[str]:
        """Return the `names` that have the git attribute that allows test labels."""
        allowed_names = []
        for name in () if self._no_git else names:
            path = Path(os.path.normpath(directory / name))
            if repository := Repository.from_path(path):
                with suppress(GitError):
                    if repository.filter_paths_by_attributes(
                        [repository.to_relative_path(path)], LABELS_ATTRIBUTE
                    ):
                        allowed_names.append(name)
        return allowed_names


def _reject_unreadable_table(name: str) -> ReadTableStage:
    """Return a failure for the unreadable staged table `name`.

    A limitation would not be displayed, because pre-commit suppresses the output of a passing hook.
    """
    problem = f"The staged table {name} has the label and key columns, but its rows cannot be read."
    remediation = (
        "If it has no test labels, save it as a well-formed table in UTF-8, or set the "
        f"attribute {LABELS_ATTRIBUTE} in .gitattributes."
    )
    return ReadTableStage((make_unreadable_file_error(name, problem, remediation).finding,))


def load_tables(directory: ArtifactDirectory, options: VerifyOptions) -> FrozenTables | None:
    """Return the tables of `directory`, or None if they are unusable. Discard findings."""
    with suppress(OSError):
        # The directory's own audit reports these results.
        return audit_tables(ResultCollector(), directory, VerifyOptions(flags=options.flags)).tables
    return None


def _search_file(name: str, path: Path, tables: FrozenTables | None) -> SearchResult:
    if tables is None:
        return UnsearchedFile(f"{name} could not be searched, because a manifest could not be read")
    return search_table(name, path, tables.contract, tables.manifest, tables.development)
