"""Comparison of current artifact files with their first committed versions.

This includes finding copies of a split that have different evaluation records, in the current tree
or at any path in the history.
"""

import hashlib
import json
import posixpath
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import takewhile
from typing import NamedTuple, Protocol

from foldseal.artifacts import documents, layout
from foldseal.artifacts.changes import (
    ChangedFile,
    CommittedRecord,
    DeletedSplit,
    DeletedStatus,
    HistoryComparison,
    MovedStatus,
    RetiredStatus,
    VerifiedFiles,
)
from foldseal.artifacts.directory import ArtifactDirectory, parse_registered_hashes
from foldseal.git import log
from foldseal.git.hook import open_blobs
from foldseal.git.log import (
    CommitRange,
    DirectorySnapshot,
    FileVersion,
    FileVersions,
    find_rename_source,
    get_first_versions,
)
from foldseal.git.repository import ABSENT_MODE, Blob, compute_blob_sha256
from foldseal.results.result import FindingError

# A line may start with a byte-order mark, or with its undecodable bytes.
_RETIREMENT_PATTERN = re.compile(r"(?im)^[ \t\ufeff\ufffd]*([0-9a-f]{64})[ \t]+(\S.*?)\s*$")


def parse_retirement_list(content: bytes) -> dict[str, str]:
    """Return the reason for each contract hash in the `content` of `retired-artifacts.txt`."""
    # PowerShell's >> writes UTF-16. Removing NUL bytes converts its ASCII characters.
    text = content.replace(b"\0", b"").decode(errors="replace")
    return {sha256.lower(): reason for sha256, reason in _RETIREMENT_PATTERN.findall(text)}


class TreeView(Protocol):
    """A view of the current files, in the work tree or in the pending commit."""

    def list_artifacts(self, directory: str) -> Collection[str]:
        """Return the names of the artifact files in `directory`."""

    def has_version(self, directory: str, name: str, version: FileVersion) -> bool:
        """Return whether the file `name` in `directory` has the content of `version`."""

    def has_git_filter(self, directory: str, name: str) -> bool:
        """Return whether a git filter may make the file's bytes differ from its blob."""

    def list_directories(self) -> Collection[str]:
        """Return the directories whose contract file is tracked, or is not ignored by git."""

    def read_retirement_list(self) -> bytes:
        """Return the content of `retired-artifacts.txt`."""


@dataclass(frozen=True)
class HistoryComparator:
    """A comparator of the directories in `tree_view` with their history in `commit_range`."""

    commit_range: CommitRange
    tree_view: TreeView

    def compare_directory(
        self, directory: str, verified_files: VerifiedFiles, restored: Collection[str] = ()
    ) -> HistoryComparison:
        """Compare an existing `directory` with its history.

        The files in `restored` are about to be rewritten, so they do not count as deleted.
        """
        return self._compare_snapshots(
            self._get_snapshots(directory), directory, verified_files, restored
        )

    def compare_unaudited_directory(self, directory: str) -> HistoryComparison:
        """Compare a `directory` that is absent from the work tree with its history.

        Its tables are verified indirectly, through the hashes in its contract.
        """
        return self.compare_directory(
            directory, VerifiedFiles(derived_files=frozenset(layout.TABLES))
        )

    def get_removal_status(self, directory: str) -> MovedStatus | RetiredStatus | DeletedStatus:
        """Return whether `directory`, which now has no artifacts, was moved, retired or deleted."""
        recent_snapshots = self.commit_range.history.recent_snapshots[directory]
        for destination in self._rename_candidates:
            if self._has_moved(recent_snapshots, destination):
                return MovedStatus(self.commit_range.repository.format_directory(destination))
        files = get_first_versions(recent_snapshots)
        # A corrupt directory may have no contract, but it must still be possible to retire it.
        sha256 = self._compute_sha256(
            recent_snapshots[0].contract or files.get(layout.CONTRACT) or files[min(files)]
        )
        if reason := self._retirement_reasons.get(sha256):
            return RetiredStatus(reason)
        return DeletedStatus(self.commit_range.revision, sha256, len(files))

    def is_retired(self, contract_sha256: str) -> bool:
        return contract_sha256 in self._retirement_reasons

    def _get_snapshots(self, directory: str) -> list[DirectorySnapshot]:
        """Return the snapshots of `directory`, following an uncommitted rename."""
        history = self.commit_range.history
        if layout.CONTRACT in history.latest_files.get(directory, {}):
            return history.snapshots[directory]
        if not self._removed_directories:
            return history.merge_snapshots(directory, None)
        source = find_rename_source(
            directory,
            self._removed_directories,
            self._added_directories,
            self.tree_view.has_version,
        )
        return history.merge_snapshots(directory, source)

    def _compare_snapshots(
        self,
        snapshots: Sequence[DirectorySnapshot],
        directory: str,
        verified_files: VerifiedFiles,
        restored: Collection[str] = (),
    ) -> HistoryComparison:
        """Compare `directory` with `snapshots` of its earliest contract that is not retired.

        If the current contract is pinned, earlier contracts are ignored.
        """
        contracts = {
            snapshot.contract.blob.id: snapshot.contract
            for snapshot in snapshots
            if snapshot.contract
        }
        current_ids = {
            blob_id
            for blob_id, contract in contracts.items()
            if self.tree_view.has_version(directory, layout.CONTRACT, contract)
        }
        earlier_ids = (
            []
            if verified_files.contract_is_pinned
            else takewhile(lambda blob_id: blob_id not in current_ids, contracts)
        )
        replaced_ids = [
            blob_id for blob_id in earlier_ids if not self._is_retired(contracts[blob_id])
        ]
        files = _get_baseline_versions(snapshots, replaced_ids[:1] or current_ids)
        changes = self._iter_changed_files(files, directory, verified_files, restored)
        # A missing contract does not count as replaced, because it must be restored.
        is_replaced = layout.CONTRACT in self.tree_view.list_artifacts(directory)
        commit_range = self.commit_range
        return HistoryComparison(
            commit_range.revision,
            files[layout.CONTRACT].commit if layout.CONTRACT in files else None,
            tuple(changes),
            tuple(
                dict.fromkeys(
                    self._compute_sha256(contracts[blob_id])
                    for blob_id in replaced_ids
                    if is_replaced
                )
            ),
            commit_range.shallow_depth,
            commit_range.is_full_history,
        )

    def _iter_changed_files(
        self,
        files: FileVersions,
        directory: str,
        verified_files: VerifiedFiles,
        restored: Collection[str],
    ) -> Iterable[ChangedFile]:
        """Yield the `files` that changed or were deleted, unless `verified_files` accepts them."""
        names = self.tree_view.list_artifacts(directory)

        def is_accepted(name: str) -> bool:
            if name not in names:
                return name in restored
            if name in verified_files.pinned_files or (
                name in verified_files.derived_files and is_accepted(_get_source_file(name))
            ):
                return True
            return name in files and self.tree_view.has_version(directory, name, files[name])

        for name, version in sorted(files.items()):
            if not is_accepted(name):
                has_moved = version.path != f"{directory}/{name}".removeprefix("/")
                is_deleted = name not in names
                is_filtered = not is_deleted and self.tree_view.has_git_filter(directory, name)
                yield ChangedFile(
                    name, is_deleted, version.commit, version.blob.id, has_moved, is_filtered
                )

    def _has_moved(self, recent_snapshots: Sequence[DirectorySnapshot], destination: str) -> bool:
        """Return whether `destination` has the unchanged files of `recent_snapshots`."""
        # Compare the contract first, because it is small and differs if any table differs.
        last_contract = recent_snapshots[-1].contract
        if last_contract and not self.tree_view.has_version(
            destination, layout.CONTRACT, last_contract
        ):
            return False
        return not self._compare_snapshots(recent_snapshots, destination, VerifiedFiles()).changes

    def _is_retired(self, contract: FileVersion) -> bool:
        return bool(self._retirement_reasons) and self.is_retired(self._compute_sha256(contract))

    def _compute_sha256(self, version: FileVersion) -> str:
        return compute_blob_sha256(self.commit_range.repository, version.blob)

    @cached_property
    def _retirement_reasons(self) -> dict[str, str]:
        return parse_retirement_list(self.tree_view.read_retirement_list())

    @cached_property
    def _removed_directories(self) -> dict[str, FileVersions]:
        return {
            directory: files
            for directory, files in self.commit_range.history.latest_files.items()
            if layout.CONTRACT in files
            and layout.CONTRACT not in self.tree_view.list_artifacts(directory)
        }

    @cached_property
    def _added_directories(self) -> list[str]:
        latest_files = self.commit_range.history.latest_files
        return [
            directory
            for directory in self.tree_view.list_directories()
            if layout.CONTRACT not in latest_files.get(directory, {})
        ]

    @cached_property
    def _rename_candidates(self) -> list[str]:
        """The possible rename destinations: directories absent from the base revision.

        A directory that exists in the base revision is a copy, not a rename destination.
        """
        return [
            directory
            for directory in self.tree_view.list_directories()
            if directory not in self.commit_range.history.base_directories
        ]


class SplitEvaluation(NamedTuple):
    """An evaluation record, with the hashes that identify the evaluated split."""

    # Table hashes identify a split, so renaming or reformatting a contract does not change it.
    table_hashes: tuple[str, ...]
    record: bytes


class EvaluationRecordIndex:
    """The evaluation records of a repository's directories."""

    def __init__(
        self, directories: Iterable[str], open_directory: Callable[[str], ArtifactDirectory]
    ) -> None:
        self._open_directory = open_directory
        self._evaluations = {
            directory: self._read_evaluation(directory) for directory in directories
        }

    def find_conflicting_records(self, directory: str) -> dict[str, bytes]:
        """Return the differing records, by directory, of copies of the split in `directory`."""
        if not (evaluation := self._evaluations.get(directory) or self._read_evaluation(directory)):
            return {}
        return {
            other_directory: other_evaluation.record
            for other_directory, other_evaluation in self._evaluations.items()
            if other_evaluation
            and other_evaluation.table_hashes == evaluation.table_hashes
            and other_evaluation.record != evaluation.record
        }

    def _read_evaluation(self, directory: str) -> SplitEvaluation | None:
        return read_split_evaluation(self._open_directory(directory))


def read_split_evaluation(directory: ArtifactDirectory) -> SplitEvaluation | None:
    """Return the record and table hashes of `directory`, or None if either is unreadable."""
    try:
        record = directory.read_artifact(layout.EVALUATION)
    except FindingError:
        # The directory's audit reports the error.
        return None
    table_hashes = directory.read_registered_hashes()
    return SplitEvaluation(table_hashes, record.replace(b"\r\n", b"\n")) if table_hashes else None


@dataclass(frozen=True)
class SplitHistory:
    """The contracts and evaluation records that were committed at any path, even if deleted."""

    comparator: HistoryComparator

    def find_earlier_record(self, directory: ArtifactDirectory) -> CommittedRecord | None:
        """Return the first committed record of the split in `directory`, if it differs."""
        if (evaluation := read_split_evaluation(directory)) is None:
            return None
        record = self._first_records.get(evaluation.table_hashes)
        if record is None or record.content == evaluation.record:
            return None
        return replace(record, conflicting_content=evaluation.record)

    @cached_property
    def deleted_splits(self) -> list[DeletedSplit]:
        """The contracts that a commit deleted, and that are neither in HEAD nor retired."""
        repository = self.comparator.commit_range.repository
        current_versions: dict[str, FileVersion] = {}
        deleted_versions: dict[str, FileVersion] = {}
        for diff in log.find_file_changes(repository, [layout.CONTRACT], first_parent=True):
            for path, blob in diff.changes.items():
                if blob.mode != ABSENT_MODE:
                    current_versions[path] = FileVersion(blob, diff.commit, path)
                elif version := current_versions.pop(path, None):
                    deleted_versions[version.blob.id] = version._replace(commit=diff.commit)
        current_ids = {version.blob.id for version in current_versions.values()}
        # A directory whose path has a contract again is compared with its own history.
        versions = [
            version
            for version in deleted_versions.values()
            if version.blob.id not in current_ids
            and layout.CONTRACT
            not in self.comparator.tree_view.list_artifacts(posixpath.dirname(version.path))
        ]
        return [
            DeletedSplit(self._format_directory(version), version.commit, sha256)
            for version, content in self._read_versions(versions)
            if not self.comparator.is_retired(sha256 := hashlib.sha256(content).hexdigest())
        ]

    @cached_property
    def _first_records(self) -> dict[tuple[str, ...], CommittedRecord]:
        """The first record of each split with an unretired contract, including merged branches."""
        repository = self.comparator.commit_range.repository
        names = [layout.CONTRACT, layout.EVALUATION]
        versions: dict[Blob, FileVersion] = {}
        for diff in log.find_file_changes(repository, names, first_parent=False):
            for path, blob in diff.changes.items():
                if blob.mode != ABSENT_MODE:
                    versions.setdefault(blob, FileVersion(blob, diff.commit, path))
        table_hashes_by_contract, records = {}, []
        for version, content in self._read_versions(list(versions.values())):
            if posixpath.basename(version.path) == layout.CONTRACT:
                table_hashes_by_contract[hashlib.sha256(content).hexdigest()] = (
                    parse_registered_hashes(content)
                )
            else:
                records.append((version, content.replace(b"\r\n", b"\n")))
        first_records: dict[tuple[str, ...], CommittedRecord] = {}
        for version, content in records:
            # A file that names no committed contract is not the record of any split.
            with suppress(ValueError, LookupError, TypeError, RecursionError):
                sha256 = json.loads(content)["contract_sha256"]
                if (
                    table_hashes := table_hashes_by_contract[sha256]
                ) and not self.comparator.is_retired(sha256):
                    record = CommittedRecord(
                        self._format_directory(version), version.commit, sha256, content
                    )
                    first_records.setdefault(table_hashes, record)
        return first_records

    def _read_versions(
        self, versions: Sequence[FileVersion]
    ) -> Iterator[tuple[FileVersion, bytes]]:
        if versions:
            files = [(version.path, version.blob) for version in versions]
            streams = open_blobs(self.comparator.commit_range.repository, files)
            yield from zip(versions, map(documents.read_bytes, streams), strict=True)

    def _format_directory(self, version: FileVersion) -> str:
        return self.comparator.commit_range.repository.format_directory(
            posixpath.dirname(version.path)
        )


def _get_baseline_versions(
    snapshots: Sequence[DirectorySnapshot], contract_ids: Collection[str]
) -> FileVersions:
    """Return each file's first version in the `snapshots` of any of `contract_ids`.

    Snapshots that precede the first contract are attributed to that contract.
    """
    first_contract_id = next(
        (snapshot.contract.blob.id for snapshot in snapshots if snapshot.contract), None
    )
    selected_snapshots: list[DirectorySnapshot] = []
    stale_records = set()
    for snapshot in snapshots:
        contract_id = snapshot.contract.blob.id if snapshot.contract else first_contract_id
        if contract_id is None or contract_id in contract_ids:
            selected_snapshots.append(snapshot)
        elif not selected_snapshots and (record := snapshot.files.get(layout.EVALUATION)):
            # A record names its contract, so a leftover record is no baseline for the next one.
            stale_records.add(record.blob.id)
    return get_first_versions(selected_snapshots, stale_records)


def _get_source_file(name: str) -> str:
    """Return the file that `name` derives from: a plan's policy file, or the contract."""
    plan = layout.parse_plan_name(name)
    return layout.get_plan_files(plan)[0] if plan else layout.CONTRACT
