"""Data types for the result of comparing an artifact directory with its git history."""

from enum import Enum, auto
from pathlib import Path

from foldseal.frozen_dataclass import frozen_dataclass

# The git attribute that allows committing a test-labels file.
LABELS_ATTRIBUTE = "foldseal-test-labels"


@frozen_dataclass
class VerifiedFiles:
    """The files that the audit verified, which may differ from their first committed version."""

    contract_is_pinned: bool = False
    # Files that match a pin or the contract's default plan.
    pinned_files: frozenset[str] = frozenset()
    # Tables that match the contract, and fold files that match their policy.
    derived_files: frozenset[str] = frozenset()


@frozen_dataclass
class ChangedFile:
    """A frozen file that differs from its first committed version."""

    name: str
    is_deleted: bool
    # The commit and blob of the first version.
    commit: str
    blob_id: str
    # Whether the directory had another path in that commit.
    has_moved: bool = False
    # Whether git stores it through a filter, so that its bytes cannot prove it unchanged.
    is_filtered: bool = False


@frozen_dataclass
class ShallowCloneDepth:
    """The depth of a comparison in a clone with incomplete history."""

    commit_count: int
    oldest_commit: str


@frozen_dataclass
class HistoryComparison:
    """The result of comparing a directory with its history up to `revision`."""

    revision: str
    # The first commit with this contract, or None if it was never committed.
    freeze_commit: str | None = None
    changes: tuple[ChangedFile, ...] = ()
    # The SHA-256 of each earlier contract that must be retired before this one is accepted.
    replaced_contracts: tuple[str, ...] = ()
    shallow_depth: ShallowCloneDepth | None = None
    # False if only `revision` itself was compared.
    is_full_history: bool = True


class SkipReason(Enum):
    """The reason that a directory was not compared with its history."""

    NOT_REQUESTED = auto()
    NO_WORK_TREE = auto()
    NO_COMMIT = auto()
    IGNORED = auto()
    GIT_FAILED = auto()


@frozen_dataclass
class SkippedComparison:
    """A history comparison that was not made."""

    reason: SkipReason
    # Git's error message, if `reason` is GIT_FAILED.
    detail: str = ""
    # The work tree in which the comparison failed.
    root: Path | None = None


@frozen_dataclass
class MovedStatus:
    """The status of a directory that moved unchanged to `destination`."""

    destination: str


@frozen_dataclass
class RetiredStatus:
    """The status of a removed directory whose contract is in the retirement list."""

    reason: str


@frozen_dataclass
class DeletedStatus:
    """The status of a directory that was deleted without being retired."""

    revision: str
    # The hash to add to the retirement list.
    sha256: str
    file_count: int


@frozen_dataclass
class DeletedSplit:
    """A frozen directory that `commit` deleted, and whose contract is not retired."""

    path: str
    commit: str
    contract_sha256: str


@frozen_dataclass
class CommittedRecord:
    """An evaluation record that `commit` added to the directory `path`."""

    path: str
    commit: str
    contract_sha256: str
    content: bytes
    # The record of the same split that differs from this one.
    conflicting_content: bytes = b""


@frozen_dataclass
class SparseCheckoutStatus:
    """The status of a directory excluded by sparse checkout and unchanged in the index."""


@frozen_dataclass
class RemovedDirectory:
    """A committed frozen directory that is not among the audited directories."""

    path: str
    status: MovedStatus | RetiredStatus | DeletedStatus | SparseCheckoutStatus | HistoryComparison
    # The child of the search root that contained the directory.
    child_directory: str = ""


HistoryResult = HistoryComparison | SkippedComparison
