"""A header-only filter for files that can contain test labels.

The pre-commit hook runs it on every commit, so this module must not import NumPy.
"""

import hashlib
import json
import posixpath
import re
from enum import Enum, auto
from itertools import islice
from typing import NamedTuple, Self

from foldseal.artifacts import layout
from foldseal.artifacts.changes import LABELS_ATTRIBUTE
from foldseal.artifacts.test_labels import is_labels_file
from foldseal.course.columns import COURSE_ROLES
from foldseal.dataset.schema import Roles, is_text_encoding
from foldseal.git.hook import StagedChanges, open_blobs
from foldseal.git.repository import ABSENT_MODE, SUBMODULE_MODE, SYMLINK_MODE
from foldseal.tables.io.column_names import find_present_columns
lazy from foldseal.artifacts.chain import find_released_contracts

HEAD_BYTES = 1 << 20
# Formats that may hold a table, and that no reader supports.
UNSUPPORTED_SUFFIXES = (
    *(".zip", ".tar", ".tgz", ".tar.gz", ".7z", ".rar", ".bz2", ".xz", ".zst", ".xls", ".ods"),
    *(".pkl", ".pickle", ".npz", ".h5", ".rds", ".rdata", ".dta", ".sav", ".sas7bdat"),
    *(".db", ".sqlite", ".duckdb", ".orc", ".avro"),
)
DELIMITED_SUFFIXES = (".csv", ".tsv")
_BINARY_SUFFIXES = (
    *(".gz", ".gzip", ".parquet", ".pq", ".feather", ".arrow", ".arrows", ".ipc", ".xlsx", ".xlsm"),
    *(".parquet.brotli", ".parquet.lz4", ".parquet.snappy", ".parquet.zstd"),
    *UNSUPPORTED_SUFFIXES,
)
_JSON_LINES_SUFFIXES = (".jsonl", ".ndjson")
TABLE_SUFFIXES = (*DELIMITED_SUFFIXES, *_JSON_LINES_SUFFIXES, *_BINARY_SUFFIXES)
# The reader searches this many lines for a header, below titles and comments.
_SEARCHED_LINES = 200
# In a header of several rows, the key columns may be named below the label column.
_HEADER_ROWS = 4
_UNDECODABLE = "\N{REPLACEMENT CHARACTER}"
_CELL_PADDING = f' "\N{ZERO WIDTH NO-BREAK SPACE}{_UNDECODABLE}'


class HeaderMatch(Enum):
    """Which of a contract's label and key columns a file's header contains."""

    NONE = auto()
    # The header names the label column, but not the key columns.
    LABEL = auto()
    LABEL_AND_KEYS = auto()
    # The first bytes do not show the column names.
    UNKNOWN = auto()

    @property
    def can_expose_labels(self) -> bool:
        return self in (HeaderMatch.LABEL_AND_KEYS, HeaderMatch.UNKNOWN)


class LabelColumns(NamedTuple):
    """The columns that a table needs to expose a contract's test labels."""

    label: str
    # Empty if the key is the row position, which every table has.
    keys: tuple[str, ...]
    encoding: str | None

    @classmethod
    def from_contract(cls, content: bytes, encoding: str | None) -> Self | None:
        """Parse the contract `content`. Return None if it has no test labels.

        Raise `ValueError` if it is malformed.

        The full parser needs pydantic, which is too slow to import for every commit. `encoding`
        applies if the contract states none.
        """
        try:
            document = json.loads(content)
            roles = COURSE_ROLES
            if column_roles := document.get("column_roles"):
                if column_roles["label"] is None or "test" not in document["splits"]:
                    return None
                roles = Roles(
                    tuple(column_roles["ids"]), column_roles["time"], label=column_roles["label"]
                )
            keys = (
                ()
                if column_roles and document["position_key"]
                else tuple(map(str, roles.key_columns))
            )
            encoding = document.get("encoding") or encoding
            if encoding is None or is_text_encoding(encoding):
                return cls(str(roles.label), keys, encoding)
        except (LookupError, TypeError, AttributeError, RecursionError) as error:
            raise ValueError("The contract has no valid column_roles.") from error
        raise ValueError(f"The contract's encoding {encoding!r} is not a text encoding.")


def match_header(name: str, head: bytes, columns: LabelColumns) -> HeaderMatch:
    """Compare `columns` with the header of the file `name`, whose first bytes are `head`."""
    name = posixpath.basename(name)
    if layout.is_artifact(name) and name not in layout.TABLES:
        return HeaderMatch.NONE
    name, names = name.lower(), (columns.label, *columns.keys)
    if name.endswith(_BINARY_SUFFIXES):
        return HeaderMatch.UNKNOWN
    if name.endswith((".json", *_JSON_LINES_SUFFIXES)):
        text = head.decode(errors="replace").casefold()
        has_names = all(
            any(
                json.dumps(column, ensure_ascii=ensure_ascii).casefold() in text
                for ensure_ascii in (True, False)
            )
            for column in names
        )
        return HeaderMatch.UNKNOWN if has_names else HeaderMatch.NONE
    # Without NUL characters, ASCII names are also found in UTF-16.
    text = head.decode(columns.encoding or "utf-8", errors="replace").replace("\0", "")
    lines = re.split(r"[\r\n]+", text, maxsplit=_SEARCHED_LINES)[:_SEARCHED_LINES]
    result, folded_label = HeaderMatch.NONE, columns.label.strip().casefold()
    for index, line in enumerate(lines):
        if folded_label in line.casefold() and _has_columns([line], [columns.label]):
            if _has_columns(lines[index : index + _HEADER_ROWS], list(columns.keys)):
                return HeaderMatch.LABEL_AND_KEYS
            result = HeaderMatch.LABEL
    is_undecodable = _UNDECODABLE in lines[0] and not "".join(names).isascii()
    if is_undecodable and name.endswith((*DELIMITED_SUFFIXES, ".txt")):
        return HeaderMatch.UNKNOWN
    return result


class StagedFiles(NamedTuple):
    """The staged files that can contain test labels, by repository-relative path.

    Files that the git attribute allows are excluded.
    """

    labels_files: list[str]
    # For each group of directories with one contract, the tables that can hold its test labels.
    tables: dict[tuple[str, ...], list[str]]


def scan_staged_files(staged_changes: StagedChanges, encoding: str | None) -> StagedFiles:
    """Select the added or modified files whose first bytes suggest test labels.

    `encoding` is the value of `--encoding`.
    """
    files = {
        path: blob
        for path, blob in staged_changes.changes.items()
        if blob.mode not in (ABSENT_MODE, SYMLINK_MODE, SUBMODULE_MODE)
    }
    if not files:
        return StagedFiles([], {})
    contract_paths: dict[str, list[str]] = {}
    for path, blob in staged_changes.artifact_files.items():
        if posixpath.basename(path) == layout.CONTRACT:
            contract_paths.setdefault(blob.id, []).append(path)
    contracts = [
        (paths[0], staged_changes.artifact_files[paths[0]]) for paths in contract_paths.values()
    ]
    streams = open_blobs(staged_changes.repository, [*contracts, *files.items()])
    contents = [stream.read() for stream in islice(streams, len(contracts))]
    groups = _group_by_label_columns(list(contract_paths.values()), contents, encoding)

    labels_files: list[str] = []
    candidates: dict[str, list[tuple[str, ...]]] = {}
    for path, stream in zip(files, streams, strict=True):
        head = stream.read(HEAD_BYTES)
        stream.seek(0)
        if is_labels_file(stream):
            labels_files.append(path)
            continue
        for columns, directory_groups in groups.items():
            if (
                match_header(path, head, columns).can_expose_labels
                if columns
                else path.lower().endswith(TABLE_SUFFIXES)
            ):
                candidates.setdefault(path, []).extend(directory_groups)

    matched_paths = [*labels_files, *candidates]
    allowed_paths = (
        staged_changes.repository.filter_paths_by_attributes(matched_paths, LABELS_ATTRIBUTE)
        if matched_paths
        else set()
    )
    tables: dict[tuple[str, ...], list[str]] = {}
    for path, directory_groups in candidates.items():
        for directories in directory_groups if path not in allowed_paths else ():
            tables.setdefault(directories, []).append(path)
    return StagedFiles([path for path in labels_files if path not in allowed_paths], tables)


def _group_by_label_columns(
    contract_paths: list[list[str]], contents: list[bytes], encoding: str | None
) -> dict[LabelColumns | None, list[tuple[str, ...]]]:
    """Group the directories of each contract with sealed test labels by its `LabelColumns`.

    The key None groups the contracts that only the full audit can read, such as symlinks.
    """
    groups: dict[LabelColumns | None, list[tuple[str, ...]]] = {}
    released = find_released_contracts(contents) if len(contents) > 1 else set()
    for paths, content in zip(contract_paths, contents, strict=True):
        if released and hashlib.sha256(content).hexdigest() in released:
            continue
        directories = tuple(map(posixpath.dirname, paths))
        try:
            if columns := LabelColumns.from_contract(content, encoding):
                groups.setdefault(columns, []).append(directories)
        except ValueError:
            groups.setdefault(None, []).append(directories)
    return groups


def _has_columns(lines: list[str], names: list[str]) -> bool:
    """Return whether the header `lines` contain all `names`, with any common separator."""
    fields = [
        field.strip(_CELL_PADDING)
        for line in lines
        for separator in ",;\t"
        # Splitting on quotes finds quoted fields, which may contain the separator.
        for field in (*line.split(separator), *line.split('"'))
    ]
    return find_present_columns(fields, names) == names
