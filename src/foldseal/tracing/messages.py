"""The limitations and notes of a traced run, and the reasons why it cannot pass."""

from collections.abc import Iterable, Iterator, Sequence
from operator import attrgetter

from foldseal.results.formatting import format_count, format_list
from foldseal.results.result import Limitation, Note
from foldseal.rules.trace_subjects import HeldOutStep
from foldseal.tracing.events import Event, Fit, TracedRun
from foldseal.tracing.scores import Score

UNCHECKED_TUNING = Limitation("tuning is assumed to be on the plan's folds, which --sealed checks")
_MAX_LISTED_LINES = 3


def _format_locations(events: Iterable[Event]) -> str:
    """Return the file and the first few lines of `events`."""
    locations = sorted({event.location for event in events}, key=attrgetter("sort_key"))
    texts = [location.format_from(locations[0]) for location in locations[:_MAX_LISTED_LINES]]
    omitted_count = len(locations) - len(texts)
    suffix = f" and {format_count(omitted_count, 'more line')}" if omitted_count else ""
    return f"{locations[0].file}, {'; '.join(texts)}{suffix}"


def iter_limitations(run: TracedRun, unidentified_events: list[Event]) -> Iterator[Limitation]:
    """Yield a limitation for each part of `run` that was not examined."""
    if run.untraced_libraries:
        yield Limitation(f"not traced: {format_list(sorted(run.untraced_libraries))}")
    if unidentified_events:
        yield Limitation(f"rows not identified in {_format_locations(unidentified_events)}")
    if run.reduced_matrix_count:
        yield Limitation(
            f"the log was full, so only some columns of {run.reduced_matrix_count:,} inputs were "
            "searched for preprocessing"
        )


def describe_allowed_steps(
    steps: Iterable[HeldOutStep], allowed_steps: Sequence[str]
) -> Iterator[Limitation | Note]:
    """Yield a limitation for the `allowed_steps` among `steps`, and a note on the others."""
    names = {step.name for step in steps}
    if used := [name for name in allowed_steps if name in names]:
        yield Limitation(f"fitted on held-out rows (allowed): {format_list(used)}")
    if unused := [name for name in allowed_steps if name not in names]:
        yield Note(f"No step named {format_list(unused)} is fitted on held-out rows.")


def describe_unlinked_steps(
    run: TracedRun, scores: Sequence[Score], steps: Iterable[HeldOutStep]
) -> Note | None:
    """Return a note on the steps that may have seen all rows, but were not linked to a model."""
    if not scores:
        return None
    row_count = max(score.fit_rows.row_count + score.scored_rows.row_count for score in scores)
    reported_locations = {step.location for step in steps}
    fits = [
        fit
        for fit in run.list_events(Fit)
        if fit.is_step and fit.learned_steps and fit.location not in reported_locations
        if fit.index < scores[-1].fit.index and fit.features and fit.features.row_count >= row_count
    ]
    if not fits:
        return None
    return Note(
        f"A step at {_format_locations(fits)} may be fitted on all rows. No value that it changes "
        "was found in a model's input, so check that the program does not use it in another form."
    )


def describe_model_comparison(scores: Sequence[Score]) -> Note:
    """Return a note on `scores` of different algorithms on the same rows."""
    families = format_list(dict.fromkeys(score.fit.family for score in scores))
    return Note(
        f"{families} are scored on the same rows. The best of these scores is optimistic, unless "
        "that model is tested again on other rows."
    )


def describe_missing_score(run: TracedRun, unidentified_events: list[Event]) -> str:
    """Return why `run`, which has no held-out score, cannot pass."""
    problem = "No held-out score was seen, so nothing was checked"
    if run.untraced_libraries:
        problem += (
            f". These libraries are not traced: {format_list(sorted(run.untraced_libraries))}"
        )
    if unidentified_events:
        return (
            f"{problem}. The model or rows of {_format_locations(unidentified_events)} are unknown"
        )
    return f"{problem}. The program must fit a model and compute a metric of its predictions"


def describe_unidentified_scores(events: Iterable[Event]) -> str:
    """Return why a run cannot pass if the rows of the scores `events` are not in `--table`."""
    return (
        f"The rows that are scored at {_format_locations(events)} are not in the table, so their "
        "folds are unknown. Pass as --table the features that the program fits on"
    )
