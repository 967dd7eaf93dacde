"""Rule `design-mismatch`: the splitter must respect the dataset's times and groups."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from foldseal.dataset.dataset import Dataset
from foldseal.frozen_dataclass import frozen_dataclass
from foldseal.results.catalog import Rule
from foldseal.results.result import Finding
from foldseal.rules.runner import RuleCheck

if TYPE_CHECKING:
    from foldseal.splitters.base import Policy


@frozen_dataclass
class SplitterInput:
    """A policy and the train rows that its splitter will split."""

    policy: Policy
    train: Dataset
    file: str | None


def check_splitter_compatibility(choice: SplitterInput) -> Iterator[Finding]:
    """Yield a finding if the splitter of `choice` is incompatible with its train rows."""
    if mismatch := choice.policy.splitter.find_mismatch(choice.train):
        problem = f"{choice.policy.construction} is incompatible with the data. {mismatch.problem}"
        yield Finding(Rule.DESIGN_MISMATCH, problem, mismatch.remediation, choice.file)


CHECKS = [RuleCheck(SplitterInput, check_splitter_compatibility)]
