"""Rule `tuned-on-test`: the rows that chose a model must not give its final score."""

from collections.abc import Iterator

from foldseal.results.catalog import Rule
from foldseal.results.formatting import format_count
from foldseal.results.result import Finding
from foldseal.rules.runner import RuleCheck
from foldseal.rules.trace_subjects import TraceOutcome


def check_tuned_scores(outcome: TraceOutcome) -> Iterator[Finding]:
    """Report each model selection of a traced program that no independent test follows."""
    for leak in outcome.tuned_scores:
        rows, count = format_count(leak.row_count, "row"), f"{leak.candidate_count:,}"
        selection = {
            "early-stopping": f"{leak.estimator} stops early on {rows}",
            "search": f"{leak.estimator} compares {count} candidates on {rows}",
            "settings": f"{count} settings of {leak.estimator} are compared on {rows}",
            "thresholds": f"{count} thresholds of {leak.estimator} are compared on {rows}",
        }[leak.cause]
        problem = (
            f"{selection}, which are also in the score at "
            f"{leak.score_location.format_from(leak.location)}. No later score is on other rows."
        )
        yield leak.location.build_finding(Rule.TUNED_ON_TEST, problem, count=leak.row_count)


CHECKS = [RuleCheck(TraceOutcome, check_tuned_scores)]
