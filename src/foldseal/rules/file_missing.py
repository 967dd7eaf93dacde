"""Rule `file-missing`: every required or pinned file must exist."""

from collections.abc import Iterator
from enum import Enum

from foldseal.artifacts import layout
from foldseal.frozen_dataclass import frozen_dataclass
from foldseal.results.catalog import Rule
from foldseal.results.result import Finding
from foldseal.rules.runner import OpenFileStage, RuleCheck, build_stage_check


class RequiredArtifact(Enum):
    """The type of a required artifact. Each value is a (problem, remediation) pair."""

    PINNED_FILE = (
        "The pinned file {name} does not exist.",
        "Run `audit folds`, or pass --rebuild to check only the rebuilt bytes.",
    )
    PINNED_PLAN = (
        "An environment variable pins the plan {name}, but the directory has no such plan.",
        "",
    )
    PINNED_DIRECTORY = (
        "A hash is pinned, but this path contains no artifact directory.",
        "Correct the directory path, or remove the pin.",
    )
    SUBMISSION = (
        "This submission contains no artifact directory.",
        f"Submit {layout.CONTRACT} and its tables.",
    )


@frozen_dataclass
class MissingArtifact:
    """A required file, plan or directory that does not exist."""

    artifact_type: RequiredArtifact
    name: str | None = None


def check_missing_artifact(subject: MissingArtifact) -> Iterator[Finding]:
    """Yield a finding for `subject`, with the message for its `artifact_type`."""
    problem, remediation = subject.artifact_type.value
    file = subject.name if subject.artifact_type is RequiredArtifact.PINNED_FILE else None
    yield Finding(Rule.FILE_MISSING, problem.format(name=subject.name), remediation, file)


CHECKS = [build_stage_check(OpenFileStage), RuleCheck(MissingArtifact, check_missing_artifact)]
