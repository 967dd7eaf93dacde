"""Rule `scored-on-fit-rows`: a held-out score must not include the fit rows of its model."""

from collections.abc import Iterator

from foldseal.results.catalog import Rule
from foldseal.results.formatting import format_count
from foldseal.results.result import Finding
from foldseal.rules.runner import RuleCheck
from foldseal.rules.trace_subjects import TraceOutcome


def check_scored_rows(outcome: TraceOutcome) -> Iterator[Finding]:
    """Report each score of a traced program whose rows are not held out."""
    for leak in outcome.scored_fit_rows:
        fit_line = leak.fit_location.format_from(leak.location)
        score_line = leak.score_location.format_from(leak.location)
        rows = f"{leak.leaked_count:,} of the {format_count(leak.scored_count, 'row')}"
        problem, remediation = {
            "overlap": (
                f"{leak.estimator} is fitted at {fit_line} on {rows} that it is scored on at "
                f"{score_line}.",
                "Fit only on rows that the score does not include.",
            ),
            "no-held-out-score": (
                f"{leak.estimator} is scored on the rows that it is fitted on at {fit_line}, and "
                "the program has no held-out score.",
                "Hold out some rows before fitting, and score the model on them.",
            ),
            "oversampling": (
                f"Rows are oversampled before the split, so {leak.estimator} is fitted on copies "
                f"or interpolations of rows that it is scored on at {score_line}.",
                "Split first, and oversample only the fit side. In a cross-validation, put the "
                "sampler in imbalanced-learn's Pipeline.",
            ),
            "duplicates": (
                f"Among the rows that {leak.estimator} is fitted on at {fit_line} are duplicates "
                f"of {rows} that it is scored on at {score_line}, which is far beyond chance.",
                "Remove the duplicates before the split, or keep each row and its duplicates on "
                "one side.",
            ),
        }[leak.cause]
        yield leak.location.build_finding(
            Rule.SCORED_ON_FIT_ROWS, problem, remediation, leak.leaked_count
        )


CHECKS = [RuleCheck(TraceOutcome, check_scored_rows)]
