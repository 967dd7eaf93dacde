"""Rule `label-time-wrong`: a label must not depend on data after its label time."""

from collections.abc import Iterator

from foldseal.results.catalog import Rule
from foldseal.results.formatting import quote_value
from foldseal.results.result import Finding
from foldseal.rules.feature_subjects import SplitFeatures
from foldseal.rules.look_ahead import report_forward_differences
from foldseal.rules.replay_subjects import ReplayOutcome, describe_value_change
from foldseal.rules.runner import RuleCheck


def check_label_times(outcome: ReplayOutcome) -> Iterator[Finding]:
    """Report each counterexample of `outcome` in which later data changes a label."""
    for counterexample in outcome.get_counterexamples(Rule.LABEL_TIME_WRONG):
        problem = (
            f"The label {quote_value(counterexample.column or '')} changes with data after its "
            "label "
            f"time, which in this row is {counterexample.label_time}. "
            f"{describe_value_change(counterexample)}"
        )
        yield outcome.build_finding(counterexample, problem)


def _is_applicable(outcome: ReplayOutcome) -> bool:
    """Return whether the `label-time-wrong` rule applies to `outcome`.

    It applies if the program computes a label that has a label time, or if `outcome` has a
    label-time counterexample.
    """
    is_computed = outcome.has_time and outcome.computes_label
    return is_computed or bool(outcome.get_counterexamples(Rule.LABEL_TIME_WRONG))


def _get_skip_reason(outcome: ReplayOutcome) -> str | None:
    return None if outcome.has_label_time else "--label-time is not specified"


CHECKS = [
    RuleCheck(ReplayOutcome, check_label_times, _is_applicable, _get_skip_reason),
    RuleCheck(
        SplitFeatures,
        lambda split: report_forward_differences(split, Rule.LABEL_TIME_WRONG),
        is_applicable=lambda split: split.dataset.times is not None and split.labels is not None,
    ),
]
