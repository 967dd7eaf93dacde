"""Rule `artifact-conflict`: a new output must not conflict with a stored one."""

from collections.abc import Iterator, Sequence

from foldseal.artifacts import documents, layout
from foldseal.artifacts.changes import CommittedRecord
from foldseal.artifacts.directory import ArtifactDirectory
from foldseal.artifacts.store import ConflictingOutput
from foldseal.frozen_dataclass import frozen_dataclass
from foldseal.results.catalog import Rule
from foldseal.results.result import Finding, FindingError
from foldseal.rules.folds_mismatch import OutputComparison
from foldseal.rules.frozen_changed import format_retirement
from foldseal.rules.runner import RuleCheck
lazy from foldseal.rules import output_differences
lazy from foldseal.rules.reencoding import detect_reencoding


class PendingOutput(OutputComparison):
    """A plan file that is about to be written, compared with the stored file."""


@frozen_dataclass
class WriteConflict:
    """Output files that already exist with different content.

    For a file that is given by name, `cause` says what differs.
    """

    files: Sequence[ConflictingOutput | str]
    cause: str = "The stored file cannot be read, so it was not compared with the new one."
    remediation: str = ""


def check_write_conflict(conflict: WriteConflict) -> Iterator[Finding]:
    """Yield a finding for each file in `conflict`."""
    findings = []
    for file in conflict.files:
        name, (cause, remediation) = (
            (file, (conflict.cause, conflict.remediation))
            if isinstance(file, str)
            else (file.output.name, _describe_conflict(file))
        )
        findings.append(
            Finding(Rule.ARTIFACT_CONFLICT, _format_status(name) + cause, remediation, name)
        )
    # The contract is first, because its fields usually explain the other differences.
    yield from sorted(findings, key=lambda finding: finding.file != layout.CONTRACT)


def check_pending_output(output: PendingOutput) -> Iterator[Finding]:
    """Report each difference between the pending `output` and the stored file."""
    return output.iter_findings(Rule.ARTIFACT_CONFLICT, _format_status(output.name))


def check_earlier_record(record: CommittedRecord) -> Iterator[Finding]:
    """Report that the committed `record` has a different score for the same test set."""
    cause = (
        f"The same test set was scored differently in {record.path}, at git revision "
        f"{record.commit[:10]}. "
    ) + output_differences.describe_document_differences(
        record.content, record.conflicting_content, ("there", "here")
    )
    retirement = format_retirement([record.contract_sha256], "scored again on purpose")
    remediation = (
        "A test set may be scored only once. Restore that record, or retire its contract "
        f"{retirement}"
    )
    return check_write_conflict(WriteConflict([layout.EVALUATION], cause, remediation))


def _describe_conflict(conflict: ConflictingOutput) -> tuple[str, str]:
    """Return how the stored file differs from `conflict.output`, and the remediation."""
    output = conflict.output
    remediation = "A frozen file is never replaced. Pass a new directory as --out."
    if output.is_private:
        remediation = "A test labels file is never replaced. Pass a new path as --test-labels."
    elif layout.parse_plan_name(output.name):
        remediation = ""
    try:
        with ArtifactDirectory(conflict.directory).open_artifact(output.name) as stream:
            if reencoding := detect_reencoding(stream, output.sha256):
                return reencoding
            stream.seek(0)
            if output.name.endswith(".json"):
                stored, new = documents.read_bytes(stream), b"".join(output.iter_chunks())
                return output_differences.describe_document_differences(stored, new), remediation
            if output.name == layout.GIT_ATTRIBUTES:
                return "The stored file has other git attributes than `* -text`.", remediation
            return output_differences.describe_table_differences(stream, output), remediation
    except FindingError as error:
        return error.finding.problem, remediation


def _format_status(name: str) -> str:
    """Return the status prefix of the message for the file `name`.

    A course's grading script parses this prefix.
    """
    return f"status=artifact_conflict,path={name} "


CHECKS = [
    RuleCheck(WriteConflict, check_write_conflict),
    RuleCheck(PendingOutput, check_pending_output),
    RuleCheck(CommittedRecord, check_earlier_record),
]
