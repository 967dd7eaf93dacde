"""The analysis of an event log: the subjects of the rules, and what a pass claims."""

from collections.abc import Iterable, Sequence
from typing import Protocol

from foldseal.results.formatting import format_count
from foldseal.results.result import Assertion
from foldseal.rules.runner import ResultCollector
from foldseal.rules.trace_subjects import (
    CodeLocation,
    HeldOutStep,
    ScoredFitRows,
    SealedOutcome,
    TraceOutcome,
)
from foldseal.tracing import messages
from foldseal.tracing.events import Fit, TracedRun
from foldseal.tracing.held_out import ScoreClassifier
from foldseal.tracing.library_steps import LibraryStepAnalyzer
from foldseal.tracing.lineage import Lineage
from foldseal.tracing.manual_steps import ManualStepAnalyzer
from foldseal.tracing.overlap import RowComparer
from foldseal.tracing.scores import Score, ScoreCollector
from foldseal.tracing.sources import ProgramSources
from foldseal.tracing.summary import RunSummary
from foldseal.tracing.tuning import Selection, TuningAnalyzer
lazy from foldseal.tracing.sealed import SealedAnalyzer
lazy from foldseal.tracing.sealed_table import SealedTable


class _LocatedLeak(Protocol):
    @property
    def location(self) -> CodeLocation: ...


def analyze_run(
    collector: ResultCollector,
    run: TracedRun,
    sources: ProgramSources,
    allowed_steps: Sequence[str],
    table: SealedTable | None,
) -> str | None:
    """Run the rules on `run`. Return why it cannot pass even without findings, or None."""
    scores, lineage = ScoreCollector.from_run(run, sources), Lineage(run)
    comparer = RowComparer(lineage)
    classifier = ScoreClassifier(run, scores.scores, comparer)
    tuning = TuningAnalyzer(run, classifier, comparer, sources)
    manual_analyzer = ManualStepAnalyzer(run, scores.metric_statistics, lineage, sources)
    step_analyzers = LibraryStepAnalyzer(run, comparer, sources), manual_analyzer

    # A search's own score is reported only if no test follows, which a sealed split always does.
    has_sealed_test = table is not None or run.uses_plan
    internal_scores = set[Score]() if has_sealed_test else tuning.find_tested_searches()
    untested_selections = [] if table else list(tuning.iter_leaks())
    tuned_scores = [] if has_sealed_test else untested_selections
    steps = _find_held_out_steps(classifier.held_out_scores, internal_scores, step_analyzers)
    collector.run_rules(
        TraceOutcome(
            _find_scored_fit_rows(classifier, internal_scores, [item for item, _ in tuned_scores]),
            _keep_first_per_line(leak for _, leak in tuned_scores),
            _keep_first_per_line(step for step in steps if step.name not in allowed_steps),
        )
    )

    unidentified_events = scores.unidentified_events + [
        fit
        for fit in run.list_events(Fit)
        if not (fit.plan or (fit.features and all(fit.stopping_sets)))
    ]
    sealed = None
    if table:
        reported_steps = {step.location for step in steps}
        sealed = SealedAnalyzer(table, lineage, reported_steps, manual_analyzer.used_statistics)
        collector.run_rules(_merge_sealed_lines(sealed.analyze_run(run, classifier)))
        unidentified_events += sealed.unidentified_events

    score_count = _count_held_out_scores(run, classifier)
    claim = f"no leak found in {format_count(score_count, 'held-out score')}"
    collector.add_results(
        Assertion(f"{claim} on the sealed folds and splits" if sealed else claim),
        RunSummary.from_run(run, classifier, sealed.fold_names if sealed else None),
        *messages.iter_limitations(run, unidentified_events),
        messages.UNCHECKED_TUNING if has_sealed_test and untested_selections else None,
        *messages.describe_allowed_steps(steps, allowed_steps),
        messages.describe_unlinked_steps(run, classifier.held_out_scores, steps),
        *map(messages.describe_model_comparison, tuning.iter_model_comparisons()),
    )
    if not score_count and collector.ok:
        return messages.describe_missing_score(run, unidentified_events)
    if sealed and sealed.unidentified_scores:
        return messages.describe_unidentified_scores(sealed.unidentified_scores)
    return None


def _find_scored_fit_rows(
    classifier: ScoreClassifier, internal_scores: set[Score], selections: Iterable[Selection]
) -> list[ScoredFitRows]:
    """Return the leaks of `classifier`, except those of `internal_scores`.

    An overlap is omitted if `selections` already reports its fit as a search.
    """
    searches = {selection.fit for selection in selections if selection.cause == "search"}
    # Several metrics of one fit are one finding.
    leaks_by_fit: dict[tuple[CodeLocation, str], ScoredFitRows] = {}
    for score, leak in classifier.iter_leaks():
        if score not in internal_scores and not (score.fit in searches and leak.cause == "overlap"):
            leaks_by_fit.setdefault((leak.fit_location, leak.cause), leak)
    return _keep_first_per_line(leaks_by_fit.values())


def _find_held_out_steps(
    scores: Sequence[Score],
    internal_scores: set[Score],
    analyzers: Sequence[LibraryStepAnalyzer | ManualStepAnalyzer],
) -> list[HeldOutStep]:
    """Return the distinct steps that learned from the rows of `scores`.

    The steps that use the label come first.
    """
    steps = {
        (step.location, step.name): step
        for score in reversed(scores)
        if score not in internal_scores
        for analyzer in analyzers
        for step in analyzer.iter_leaks(score)
    }
    return sorted(steps.values(), key=lambda step: not step.uses_label)


def _merge_sealed_lines(outcome: SealedOutcome) -> SealedOutcome:
    """Return `outcome` with one unsealed score and one use of test rows for each line."""
    return outcome._replace(
        unsealed_scores=_keep_first_per_line(outcome.unsealed_scores),
        test_row_uses=_keep_first_per_line(outcome.test_row_uses),
    )


def _count_held_out_scores(run: TracedRun, classifier: ScoreClassifier) -> int:
    """Count the held-out metrics, and the calls of `Plan.predict` whose features are unknown."""
    plan_count = sum(not fit.features for fit in run.list_events(Fit) if fit.plan)
    return len({score.event for score in classifier.held_out_scores}) + plan_count


def _keep_first_per_line[Leak: _LocatedLeak](leaks: Iterable[Leak]) -> list[Leak]:
    """Return the first of `leaks` for each line, in line order, so that a loop is one finding."""
    by_location: dict[CodeLocation, Leak] = {}
    for leak in leaks:
        by_location.setdefault(leak.location, leak)
    return sorted(by_location.values(), key=lambda leak: leak.location.sort_key)
