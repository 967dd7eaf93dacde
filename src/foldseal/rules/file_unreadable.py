"""Rule `file-unreadable`: every table must be fully readable. The readers raise most findings."""

from collections.abc import Iterator

from foldseal.frozen_dataclass import frozen_dataclass
from foldseal.results.catalog import Rule
from foldseal.results.formatting import quote_value
from foldseal.results.result import Finding
from foldseal.rules.runner import ReadTableStage, RuleCheck, build_stage_check


@frozen_dataclass
class ArchiveSubmission:
    """A submission that is an archive file instead of a directory."""

    name: str

    def to_finding(self) -> Finding:
        """Return the finding that the archive was not opened."""
        problem = f"The submission {quote_value(self.name)} is an archive, and was not opened."
        return Finding(
            Rule.FILE_UNREADABLE,
            problem,
            "Extract the archive into a directory, and delete the archive file.",
        )


@frozen_dataclass
class UnreadableDirectory:
    """A directory that cannot be listed, with the operating system's error message."""

    cause: str | None


def check_unreadable_directory(directory: UnreadableDirectory) -> Iterator[Finding]:
    """Yield a finding for the unreadable `directory`, with its `cause`."""
    problem = f"The directory cannot be read: {directory.cause}."
    yield Finding(Rule.FILE_UNREADABLE, problem, "Check its permissions.")


CHECKS = [
    build_stage_check(ReadTableStage),
    RuleCheck(ArchiveSubmission, lambda archive: [archive.to_finding()]),
    RuleCheck(UnreadableDirectory, check_unreadable_directory),
]
