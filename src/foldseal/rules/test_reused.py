"""Rule `test-reused`: a test row must be scored once, and be in no development table before."""

from collections.abc import Iterator

from foldseal.artifacts import layout
from foldseal.frozen_dataclass import frozen_dataclass
from foldseal.results.catalog import Rule
from foldseal.results.formatting import format_count, format_list
from foldseal.results.result import Finding, FindingLocation
from foldseal.rules.frozen_changed import format_retirement
from foldseal.rules.runner import RuleCheck


@frozen_dataclass
class PendingTestScore:
    """A test set that is about to be scored or extended, and the generations that prevent it."""

    # The other generations of the chain that have scored times of this test set.
    scored_paths: list[str]
    # The children that were frozen after this test set was scored, if it now has no record.
    child_paths: list[str]
    # Whether the test set is that of a new extension.
    is_extension: bool


@frozen_dataclass
class PendingLabelRelease:
    """The unscored generations whose test labels a new extension's development would contain."""

    # The contract hash of each generation, by path.
    exposed_contracts: dict[str, str]


@frozen_dataclass
class ReusedKeys:
    """The test keys of the directory `path` that the directory `other_path` also uses."""

    path: str
    contract_sha256: str
    other_path: str
    # True if both have scored the keys. Otherwise they are in the other's development table.
    is_scored: bool
    location: FindingLocation


@frozen_dataclass
class ComparedTestSet:
    """A directory that was compared with the other timed directories of a search."""

    reuses: list[ReusedKeys]


def check_pending_score(subject: PendingTestScore) -> Iterator[Finding]:
    """Report a test set whose times were scored before."""
    paths = subject.scored_paths
    if paths and subject.is_extension:
        yield Finding(
            Rule.TEST_REUSED,
            f"The new test set would have times that were already scored in {format_list(paths)}.",
            f"Pass --extends {paths[-1]}, or its latest descendant, to test only on later times.",
        )
    elif paths:
        yield Finding(
            Rule.TEST_REUSED,
            f"Times of this test set were already used by {format_list(paths)}.",
            "Pass the scored directory to `audit freeze --extends`, to test only on later times.",
        )
    elif subject.child_paths:
        yield Finding(
            Rule.TEST_REUSED,
            f"This test set was scored before {format_list(subject.child_paths)} extended it, "
            "but its record is missing.",
            f"Restore {layout.EVALUATION}.",
            layout.EVALUATION,
        )


def check_label_release(subject: PendingLabelRelease) -> Iterator[Finding]:
    """Report the generations in `subject.exposed_contracts`."""
    if contracts := subject.exposed_contracts:
        retirement = format_retirement(sorted(set(contracts.values())), "test reused")
        yield Finding(
            Rule.TEST_REUSED,
            "The new development table would have labels of the unscored test set of "
            f"{format_list(contracts)}.",
            f"To give up that test set, retire it {retirement}",
        )


def check_reused_keys(subject: ComparedTestSet) -> Iterator[Finding]:
    """Report each of `subject.reuses`."""
    for reuse in subject.reuses:
        keys = format_count(reuse.location["count"], "key")
        problem = (
            f"The scored test sets of '{reuse.path}' and '{reuse.other_path}' share {keys}."
            if reuse.is_scored
            else f"The test set of '{reuse.path}' is not scored, but the development table of "
            f"'{reuse.other_path}' has the labels of {keys} in it."
        )
        remediation = (
            "Freeze later data with `audit freeze --extends`. To give up the test of "
            f"'{reuse.path}', retire it {format_retirement([reuse.contract_sha256], 'test reused')}"
        )
        yield Finding(Rule.TEST_REUSED, problem, remediation, **reuse.location)


CHECKS = [
    RuleCheck(PendingTestScore, check_pending_score),
    RuleCheck(PendingLabelRelease, check_label_release),
    RuleCheck(ComparedTestSet, check_reused_keys),
]
