"""Rule `look-ahead`: no feature may depend on future data."""

from collections.abc import Iterator

from foldseal.results.catalog import Rule
from foldseal.results.formatting import format_count, quote_value
from foldseal.results.result import Finding, Note
from foldseal.rules.feature_subjects import SplitFeatures
from foldseal.rules.replay_subjects import Counterexample, ReplayOutcome, describe_counterexample
from foldseal.rules.runner import RuleCheck
lazy from foldseal.features.forward_differences import find_forward_differences

_ROW_FILTER_REMEDIATION = (
    "Select each row using only data known at its time, and keep ids that later disappear."
)
_FITTED_STEP_HINT = (
    "If it is fitted only on the train rows, pass --split to check it as a fitted step."
)


def check_look_ahead(outcome: ReplayOutcome) -> Iterator[Finding]:
    """Report each counterexample of `outcome` in which future data changes an output."""
    for counterexample in outcome.get_counterexamples(Rule.LOOK_AHEAD):
        remediation = _format_remediation(counterexample, outcome.has_split)
        yield outcome.build_finding(
            counterexample, describe_counterexample(counterexample), remediation
        )


def _format_remediation(counterexample: Counterexample, has_split: bool) -> str:
    """Return the remediation text for `counterexample`.

    A hint to use `--split` is included only if `has_split` is false.
    """
    remediation = (
        _ROW_FILTER_REMEDIATION if counterexample.column is None else Rule.LOOK_AHEAD.remediation
    )
    may_be_fitted = counterexample.affects_most_past_rows or counterexample.is_column_change
    return f"{remediation} {_FITTED_STEP_HINT}" if may_be_fitted and not has_split else remediation


def report_forward_differences(split: SplitFeatures, rule: Rule) -> Iterator[Finding | Note]:
    """Report the columns of `split` that are forward differences, as findings of `rule`.

    `rule` determines whether the features or the label are reported.
    """
    is_label_rule = rule is Rule.LABEL_TIME_WRONG
    for match in find_forward_differences(split.features, split.dataset, split.labels):
        if (match.column_name is None) != is_label_rule:
            continue
        subject = "label" if is_label_rule else f"column {quote_value(match.column_name or '')}"
        source = quote_value(match.source_name)
        problem = (
            f"The {subject} is the {match.formula_name} of {source} over the next "
            f"{format_count(match.horizon, 'row')} of its series. In "
            f"{format_count(len(match.row_indices), 'row')}, that period ends after the "
            f"{'label time' if is_label_rule else "row's time"}."
        )
        if match.is_conclusive:
            location = split.dataset.get_finding_location(match.row_indices)
            yield Finding(rule, problem, column=match.column_name, **location)
        elif split.emit_notes:
            yield Note(f"{problem} This is a leak unless {source} is a lagged or opening value.")


CHECKS = [
    RuleCheck(ReplayOutcome, check_look_ahead, is_applicable=lambda outcome: outcome.has_time),
    RuleCheck(
        SplitFeatures,
        lambda split: report_forward_differences(split, Rule.LOOK_AHEAD),
        is_applicable=lambda split: split.dataset.times is not None,
    ),
]
