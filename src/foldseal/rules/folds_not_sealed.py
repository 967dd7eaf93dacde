"""Rule `folds-not-sealed`: a held-out score must use one sealed fold or split."""

from collections.abc import Iterator

from foldseal.results.catalog import Rule
from foldseal.results.formatting import format_count
from foldseal.results.result import Finding
from foldseal.rules.runner import RuleCheck
from foldseal.rules.trace_subjects import SealedOutcome


def check_sealed_scores(outcome: SealedOutcome) -> Iterator[Finding]:
    """Report each score of a traced program that matches no sealed fold."""
    for score in outcome.unsealed_scores:
        detail = (
            f"The nearest is {score.nearest_fold}, whose sides lack "
            f"{format_count(score.extra_fit_count, 'fit row')} and "
            f"{format_count(score.extra_scored_count, 'scored row')} of this score."
            if score.nearest_fold
            else "The call draws its own folds, or uses another plan."
        )
        problem = (
            f"{score.estimator} is fitted on {format_count(score.extra_fit_count, 'row')} outside "
            f"the fit side of {score.nearest_fold}, and reaches the model of that fold."
            if score.is_step
            else f"{score.estimator} is scored on a split that is not a sealed fold. {detail}"
        )
        yield score.location.build_finding(
            Rule.FOLDS_NOT_SEALED,
            problem,
            count=max(score.extra_fit_count + score.extra_scored_count, 1),
        )


CHECKS = [RuleCheck(SealedOutcome, check_sealed_scores)]
