"""Rule `folds-mismatch`: a stored policy or fold file must equal the rebuilt one."""

from collections.abc import Iterator, Sequence

from foldseal.frozen_dataclass import frozen_dataclass
from foldseal.results.catalog import Rule
from foldseal.results.result import FileDifference, Finding
from foldseal.rules.runner import RuleCheck


@frozen_dataclass
class OutputComparison:
    """The differences, if any, between a stored file and the rebuilt one."""

    name: str
    differences: Sequence[FileDifference] = ()

    def iter_findings(self, rule: Rule, prefix: str = "") -> Iterator[Finding]:
        """Yield a finding of `rule` for each difference, with `prefix` before its problem."""
        for difference in self.differences:
            problem = (
                f"{prefix}{self.name} differs from the file rebuilt from the data and the policy. "
                f"{difference.problem}"
            )
            yield Finding(
                rule,
                problem,
                difference.remediation,
                self.name,
                None,
                difference.count,
                difference.examples,
                difference.fold,
            )


class StoredOutput(OutputComparison):
    """A stored plan file that is verified and not written."""


CHECKS = [RuleCheck(StoredOutput, lambda output: output.iter_findings(Rule.FOLDS_MISMATCH))]
