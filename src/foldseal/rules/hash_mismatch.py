"""Rule `hash-mismatch`: files must match their registered and pinned hashes."""

from collections.abc import Callable, Iterator
from typing import IO

from foldseal.artifacts import layout
from foldseal.frozen_dataclass import frozen_dataclass
from foldseal.results.catalog import Rule
from foldseal.results.result import Finding
from foldseal.rules.reencoding import diagnose_hash_mismatch
from foldseal.rules.runner import RuleCheck, VerifyIntegrityStage, build_stage_check


@frozen_dataclass
class HashedFile:
    """A file's actual hash, and the expected hash from the contract or a pin."""

    name: str
    sha256: str
    expected_sha256: str
    is_pinned: bool
    # Reopens the file, only to diagnose a mismatch.
    reopen: Callable[[], IO[bytes]]


@frozen_dataclass
class PinnedOutput:
    """The pinned, rebuilt and stored hashes of a plan file."""

    name: str
    pinned_sha256: str
    rebuilt_sha256: str
    stored_sha256: str | None
    get_hint: Callable[[], str]


@frozen_dataclass
class ParentRecord:
    """A parent that does not have the evaluation record that its child's contract registers."""

    path: str
    has_other_record: bool


def check_parent_record(parent: ParentRecord) -> Iterator[Finding]:
    """Report the missing or different record of `parent`."""
    state = "has another record" if parent.has_other_record else "has no record"
    yield Finding(
        Rule.HASH_MISMATCH,
        f"The parent '{parent.path}' was scored before its test labels became development "
        f"labels, but now {state}.",
        f"Restore the parent's {layout.EVALUATION}. In a commit, check that it was added.",
    )


def check_file_hash(file: HashedFile) -> Iterator[Finding]:
    """Report the likely cause if `file.sha256` differs from `file.expected_sha256`."""
    if file.sha256 != file.expected_sha256:
        with file.reopen() as stream:
            cause, remediation = diagnose_hash_mismatch(stream, file.expected_sha256)
        source = "the pin is" if file.is_pinned else "the contract registers"
        problem = (
            f"The file does not match the {'pinned' if file.is_pinned else 'registered'} hash. "
            f"{cause}"
        )
        detail = f"The SHA-256 is {file.sha256}, but {source} {file.expected_sha256}."
        yield Finding(Rule.HASH_MISMATCH, problem, remediation, file.name, detail=detail)


def check_pinned_output(output: PinnedOutput) -> Iterator[Finding]:
    """Yield a finding if the rebuilt or stored hash of `output` differs from its pin."""
    if output.rebuilt_sha256 != output.pinned_sha256:
        problem = (
            "The file rebuilt from the data and the policy does not match the pinned "
            f"hash.{output.get_hint()}"
        )
        detail = (
            f"The rebuilt SHA-256 is {output.rebuilt_sha256}, but the pin is "
            f"{output.pinned_sha256}."
        )
        remediation = "Check that the pin was registered for this manifest and this policy."
        yield Finding(Rule.HASH_MISMATCH, problem, remediation, output.name, detail=detail)
    elif output.stored_sha256 not in (None, output.pinned_sha256):
        problem, remediation = (
            f"The file {output.name} does not match the pinned hash.",
            Rule.FOLDS_MISMATCH.remediation,
        )
        detail = f"The SHA-256 is {output.stored_sha256}, but the pin is {output.pinned_sha256}."
        yield Finding(Rule.HASH_MISMATCH, problem, remediation, output.name, detail=detail)


CHECKS = [
    RuleCheck(ParentRecord, check_parent_record),
    RuleCheck(HashedFile, check_file_hash),
    RuleCheck(PinnedOutput, check_pinned_output),
    build_stage_check(VerifyIntegrityStage),
]
