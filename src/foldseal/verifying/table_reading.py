"""Reading, hashing and decoding of a directory's three tables.

The development and test files are compared with the manifest's bytes while it is parsed. A file
that repeats them takes its key columns from the decoded manifest, and any other file is parsed.
The rules receive equal columns either way.
"""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial

from foldseal import progress
from foldseal.artifacts import layout
from foldseal.artifacts.contract import Contract
from foldseal.artifacts.directory import ArtifactDirectory
from foldseal.columnar.string_index import StringIndex
from foldseal.columnar.threads import map_in_threads
from foldseal.dataset.dataset import DecodedTable
from foldseal.dataset.schema import (
    SPLIT_COLUMN,
    SPLIT_NAMES,
    TEST,
    TRAIN,
    VALIDATION,
    deduplicate_names,
)
from foldseal.frozen_dataclass import frozen_dataclass, identity_dataclass
from foldseal.results.result import FindingError
from foldseal.rules.duplicate_key import TableKeys
from foldseal.rules.hash_mismatch import HashedFile
from foldseal.rules.label_exposed import KeysOnlyTable
from foldseal.rules.runner import OpenFileStage, ReadTableStage, ResultCollector, skip_rules
from foldseal.rules.subjects import ValidatedTable
from foldseal.tables.io.column_names import find_present_columns
from foldseal.tables.io.csv import CsvReader, EncodedTextColumn
from foldseal.tables.io.csv_chunks import ByteChunkReader
from foldseal.tables.io.csv_subset import CsvBlock, IsoTimeMatcher, SubsetMatcher
from foldseal.tables.io.table import Table
from foldseal.tables.parsing.ids import IdColumn
from foldseal.tables.parsing.table import ParsedTable, ParseOptions, decode_tables, parse_columns

SPLITS_BY_TABLE = {
    layout.MANIFEST: (TRAIN, VALIDATION, TEST),
    layout.DEVELOPMENT: (TRAIN, VALIDATION),
    layout.TEST_KEYS: (TEST,),
}
_SUBSET_FILES = (layout.DEVELOPMENT, layout.TEST_KEYS)


def read_tables(
    collector: ResultCollector, directory: ArtifactDirectory, contract: Contract
) -> tuple[dict[str, DecodedTable], list[str | None]]:
    """Return the readable tables by file name, and the hashes of all three tables."""
    loader = _TableLoader(directory, contract)
    children = {name: collector.create_child() for name in layout.TABLES}
    with ExitStack() as open_files:
        finder = _SubsetFinder(directory, contract, open_files)
        results = {
            layout.MANIFEST: loader.read_table(children[layout.MANIFEST], layout.MANIFEST, finder)
        }
        manifest = results[layout.MANIFEST].table
        subsets = dict(finder.iter_subsets(manifest)) if manifest else {}
    labels = {
        name: loader.check_subset(children[name], name, subset) for name, subset in subsets.items()
    }
    other_names = [name for name in _SUBSET_FILES if name not in subsets]
    results |= zip(
        other_names,
        map_in_threads(lambda name: loader.read_table(children[name], name), other_names),
        strict=True,
    )
    hashes = [(subsets.get(name) or results[name]).sha256 for name in layout.TABLES]
    names = [name for name, result in results.items() if result.table]
    tables = [result.table for result in results.values() if result.table]
    del results, manifest  # These references would prevent freeing each table's buffers.
    decoded = dict(zip(names, decode_tables(tables, loader.parse_options), strict=True))
    for name, subset in subsets.items():
        decoded[name] = _select_subset(
            decoded[layout.MANIFEST], name, subset, labels[name], contract
        )
    return {name: decoded[name] for name in layout.TABLES if name in decoded}, hashes


@frozen_dataclass
class _TableReadResult:
    """A table's hash and parsed content. Each is None if it could not be obtained."""

    sha256: str | None = None
    table: ParsedTable | None = None


@identity_dataclass
class _ManifestSubset:
    """A file whose `shared_columns` have the same bytes as the manifest's rows of its splits."""

    sha256: str
    shared_columns: list[str]
    # The file's only other column is the label, if it has one.
    label_table: Table


@identity_dataclass
class _SubsetCandidate:
    """An open file that has matched the manifest so far."""

    chunk_reader: ByteChunkReader
    matcher: SubsetMatcher
    shared_columns: list[str]


class _SubsetFinder:
    """Compares the development and test files with each block of the manifest."""

    def __init__(
        self, directory: ArtifactDirectory, contract: Contract, open_files: ExitStack
    ) -> None:
        self._directory, self._contract, self._open_files = directory, contract, open_files
        self._candidates: dict[str, _SubsetCandidate] = {}
        self._time_matchers: dict[int, IsoTimeMatcher] = {}
        self._split_index = 0

    def open_candidates(self, manifest: CsvReader, column_names: Sequence[str]) -> None:
        """Open the files whose headers allow a comparison with `manifest`."""
        roles = self._contract.roles
        # A date format could give values with one digit pattern different granularities.
        if self._contract.date_format:
            return
        # Each file's own read reports its errors.
        with suppress(FindingError):
            indices = manifest.locate_columns(column_names)
            self._split_index = indices[SPLIT_COLUMN]
            self._time_matchers = {
                indices[name]: IsoTimeMatcher()
                for name in deduplicate_names(roles.time, roles.label_time)
            }
            for name in _SUBSET_FILES:
                with suppress(FindingError):
                    self._open_candidate(name, manifest)

    def match_block(self, text: bytes | None, columns: list[EncodedTextColumn]) -> None:
        """Discard the candidates that do not continue with the manifest's rows in `text`."""
        if not self._candidates:
            return
        block = None if text is None else CsvBlock.from_parsed_text(text, columns)
        if not block or not all(
            matcher.match_values(columns[column_index][1])
            for column_index, matcher in self._time_matchers.items()
        ):
            self._candidates.clear()
            return
        for name, candidate in list(self._candidates.items()):
            split_names = [SPLIT_NAMES[code] for code in SPLITS_BY_TABLE[name]]
            mask = block.find_rows(self._split_index, split_names)
            if not candidate.matcher.match_rows(block, mask):
                del self._candidates[name]

    def iter_subsets(self, manifest: ParsedTable) -> Iterator[tuple[str, _ManifestSubset]]:
        """Yield the files that matched to their end, unless they repeat an invalid cell."""
        cell_errors = list(manifest.iter_cell_errors()) if self._candidates else []
        while self._candidates:
            name, candidate = self._candidates.popitem()
            table = candidate.matcher.build_label_table()
            rows = manifest.dataset.get_split_rows(*SPLITS_BY_TABLE[name])
            # A row whose split name has spaces or capitals was not matched, but is among `rows`.
            if not table or not table.row_count or table.row_count != rows.row_count:
                continue
            columns = candidate.shared_columns
            invalid_rows = [error.rows for error in cell_errors if error.column in columns]
            row_count = manifest.dataset.row_count
            if not any(rows.to_mask(row_count)[invalid].any() for invalid in invalid_rows):
                sha256 = candidate.chunk_reader.compute_sha256()
                yield name, _ManifestSubset(sha256, columns, table)

    def _open_candidate(self, name: str, manifest: CsvReader) -> None:
        """Add the file `name` if it has only required columns, in the manifest's order."""
        stream = self._open_files.enter_context(self._directory.open_artifact(name))
        task = progress.ProgressTask(f"Reading {name}", os.fstat(stream.fileno()).st_size)
        chunk_reader = ByteChunkReader(stream, task, compute_hash=True)
        reader, column_names = _open_reader(chunk_reader, name, self._contract)
        indices = reader.locate_columns(column_names)
        label_indices = {
            key: indices.pop(key) for key in indices.keys() & {self._contract.roles.label}
        }
        shared_columns = sorted(indices, key=indices.__getitem__)
        source_indices = list(manifest.locate_columns(shared_columns).values())
        if (
            reader.separator == manifest.separator
            and len(reader.column_names) == len(column_names)
            and source_indices == sorted(set(source_indices))
            and indices[shared_columns[0]] == source_indices[0] == 0
        ):
            matcher = SubsetMatcher(reader, source_indices, label_indices)
            self._candidates[name] = _SubsetCandidate(chunk_reader, matcher, shared_columns)


class _TableLoader:
    """Reads the tables of one directory, with shared indexes for id and group columns."""

    def __init__(self, directory: ArtifactDirectory, contract: Contract) -> None:
        self._directory, self._contract = directory, contract
        roles = contract.roles
        self.parse_options = ParseOptions(
            roles, contract.time_resolution, contract.label_kind, contract.read_options.date_format
        )
        self._string_indexes = {name: StringIndex() for name in (*roles.ids, *roles.groups)}

    def read_table(
        self, collector: ResultCollector, name: str, finder: _SubsetFinder | None = None
    ) -> _TableReadResult:
        """Read and hash the table `name` in one pass, and pass its blocks to `finder`."""
        stream = collector.run_stage(lambda: self._directory.open_artifact(name), OpenFileStage)
        if stream is None:
            unopened_skips = skip_rules(f"{name} could not be opened", HashedFile, ReadTableStage)
            collector.run_rules(*unopened_skips, *_skip_table_rules(name))
            return _TableReadResult()
        parse_collector = ResultCollector()
        byte_count = os.fstat(stream.fileno()).st_size
        with stream, progress.start_task(f"Reading {name}", byte_count) as task:
            chunk_reader = ByteChunkReader(stream, task, compute_hash=True)
            table = parse_collector.run_stage(
                lambda: self._read_columns(chunk_reader, name, finder), ReadTableStage
            )
            sha256 = chunk_reader.compute_sha256()
        self._check_file(collector, name, sha256, table, parse_collector)
        if table is None:
            return _TableReadResult(sha256)
        parsed = parse_columns(table, self.parse_options)
        if name == layout.MANIFEST and (column := self._contract.copies_column):
            parsed = _add_duplicate_clusters(
                parsed, IdColumn.from_column(column, table.columns[column])
            )
        return _TableReadResult(sha256, parsed)

    def check_subset(
        self, collector: ResultCollector, name: str, subset: _ManifestSubset
    ) -> ParsedTable:
        """Run the rules of `read_table` on the already read `subset`, and parse its label."""
        collector.run_rules(OpenFileStage(), ReadTableStage())
        self._check_file(collector, name, subset.sha256, subset.label_table, ResultCollector())
        return parse_columns(subset.label_table, self.parse_options)

    def _read_columns(
        self, chunk_reader: ByteChunkReader, name: str, finder: _SubsetFinder | None
    ) -> Table:
        reader, column_names = _open_reader(chunk_reader, name, self._contract)
        if finder:
            finder.open_candidates(reader, column_names)
        return reader.read_frozen_table(
            column_names,
            self.parse_options.time_compactors,
            self._string_indexes,
            track_extra_columns=name != layout.DEVELOPMENT,
            observe_block=finder.match_block if finder else None,
        )

    def _check_file(
        self,
        collector: ResultCollector,
        name: str,
        sha256: str,
        table: Table | None,
        parse_collector: ResultCollector,
    ) -> None:
        """Check the columns and the hash of the file `name`, and merge `parse_collector`.

        A parse failure is discarded if there is no contract.
        """
        contract = self._contract
        subjects: list[object] = (
            _skip_table_rules(name) if table is None else [KeysOnlyTable(table, contract)]
        )
        if expected_sha256 := contract.hashes.get(layout.TABLES[name]):
            reopen = partial(self._directory.open_artifact, name)
            subjects.append(HashedFile(name, sha256, expected_sha256, False, reopen))
        else:
            subjects += skip_rules("the contract could not be read", HashedFile)
            if table is None:
                parse_collector = ResultCollector()
                parse_collector.run_rules(
                    *skip_rules(f"{name} cannot be parsed without the contract", ReadTableStage)
                )
        collector.run_rules(*subjects)
        collector.merge_collectors(parse_collector.to_results())


def _skip_table_rules(name: str) -> list[object]:
    return [*skip_rules(f"{name} could not be read", ValidatedTable, TableKeys, KeysOnlyTable)]


def _open_reader(
    chunk_reader: ByteChunkReader, name: str, contract: Contract
) -> tuple[CsvReader, list[str]]:
    """Return a reader for the table `name`, and the columns that `contract` requires in it."""
    columns = deduplicate_names(
        *contract.roles.non_label_columns,
        contract.roles.label if name == layout.DEVELOPMENT else None,
    )
    if name == layout.MANIFEST and contract.copies_column:
        columns.append(contract.copies_column)
    if name == layout.TEST_KEYS and "test" in contract.splits and not contract.has_test_label_times:
        columns = [column for column in columns if column != contract.roles.label_time]
    reader = CsvReader(chunk_reader, name, columns, contract.read_options.encoding)
    columns += (
        find_present_columns(reader.column_names, [SPLIT_COLUMN])
        if name == layout.TEST_KEYS
        else [SPLIT_COLUMN]
    )
    return reader, columns


def _add_duplicate_clusters(manifest: ParsedTable, cluster_ids: IdColumn) -> ParsedTable:
    dataset = replace(manifest.dataset, duplicates=cluster_ids.to_dictionary_column())
    return replace(
        manifest,
        dataset=dataset,
        cell_errors=[*manifest.cell_errors, *cluster_ids.iter_cell_errors()],
    )


def _select_subset(
    manifest: DecodedTable,
    name: str,
    subset: _ManifestSubset,
    labels: ParsedTable,
    contract: Contract,
) -> DecodedTable:
    """Return the table that decoding every column of the file `name` would give."""
    rows = manifest.dataset.get_split_rows(*SPLITS_BY_TABLE[name])
    shared = replace(manifest.dataset, duplicates=None).select_rows(rows)
    split = shared.split if SPLIT_COLUMN in subset.shared_columns else None
    times = shared.times
    if times and contract.roles.label_time not in subset.shared_columns:
        times = replace(times, label_time_codes=times.time_codes)
    dataset = replace(
        labels.dataset, ids=shared.ids, times=times, split=split, groups=shared.groups
    )
    return DecodedTable(dataset, labels.cell_errors)
