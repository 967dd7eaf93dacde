"""Model selection in a run, and whether an independent test follows each selection."""

import re
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice, pairwise
from operator import attrgetter
from typing import Literal

from foldseal.frozen_dataclass import identity_dataclass
from foldseal.rules.trace_subjects import CodeLocation, TunedScore
from foldseal.tracing.events import Fit, TracedRun
from foldseal.tracing.held_out import ScoreClassifier
from foldseal.tracing.lineage import Lineage
from foldseal.tracing.matrices import RowView, identifies_rows
from foldseal.tracing.overlap import RowComparer
from foldseal.tracing.scores import Score
from foldseal.tracing.sources import ProgramSources

_MIN_SETTING_COUNT = 3
# A short table of thresholds describes a model, whereas a scan chooses one.
_MIN_THRESHOLD_COUNT = 6
_CURVE_METRICS = "roc_curve", "precision_recall_curve"
_EXTREMUM_PATTERN = r"(?i)thre?s?h?.*(argmax|argmin|idxmax)|(argmax|argmin|idxmax).*\n?.*thre?s?h"
_SEARCH_SCORE_PATTERN = r"best_score_|cv_results_"


@identity_dataclass
class Selection:
    """A choice among versions of a model, by their scores on `rows`."""

    cause: Literal["early-stopping", "search", "settings", "thresholds"]
    location: CodeLocation
    fit: Fit
    rows: list[RowView]
    # The index of the event after which the choice can be made.
    index: int
    candidate_count: int = 1
    # The last score that took part in the choice.
    score: Score | None = None


class TuningAnalyzer:
    """Finds the selections of a run whose rows also give the final score."""

    def __init__(
        self,
        run: TracedRun,
        classifier: ScoreClassifier,
        comparer: RowComparer,
        sources: ProgramSources,
    ) -> None:
        self._run, self._comparer, self._sources = run, comparer, sources
        self._scores = [score for score in classifier.scores if not score.is_search]
        self._searches = {score.fit: score for score in classifier.scores if score.is_search}
        self._held_out_scores = [s for s in classifier.held_out_scores if not s.is_search]
        self._scores_by_rows = defaultdict[object, list[Score]](list)
        for score in self._held_out_scores:
            self._scores_by_rows[self._get_rows_key(score)].append(score)

    def iter_leaks(self) -> Iterator[tuple[Selection, TunedScore]]:
        """Yield the latest selection of each line that no independent test follows."""
        reported_locations = set[CodeLocation]()
        selections = [*self._iter_fit_selections(), *self._iter_compared_settings()]
        # With another selection, the settings that vary between splits may be its results.
        selections = selections or list(self._iter_resplit_settings())
        for selection in sorted(selections, key=lambda item: -item.index):
            if selection.location in reported_locations or self._is_tested(selection):
                continue
            if score_location := self._find_final_score(selection):
                reported_locations.add(selection.location)
                row_count = max(rows.row_count for rows in selection.rows)
                if (score := selection.score) and score.metric_labels and not score.has_folds:
                    row_count = score.metric_labels.row_count
                yield (
                    selection,
                    TunedScore(
                        selection.cause,
                        selection.location,
                        selection.fit.name,
                        score_location,
                        row_count,
                        selection.candidate_count,
                    ),
                )

    def find_tested_searches(self) -> set[Score]:
        """Return the own score of each search that an independent test follows."""
        return {
            score
            for fit, score in self._searches.items()
            if self._is_tested(self._build_search(fit, score))
        }

    def _is_tested(self, selection: Selection) -> bool:
        """Return whether a later model on the same data is scored on rows outside `selection`."""
        start = bisect_right(self._held_out_scores, selection.index, key=attrgetter("index"))
        return any(
            not self._includes_rows(selection, score)
            and not self._is_on_stopping_set(score)
            and self._is_related(selection.fit, score)
            for score in islice(self._held_out_scores, start, None)
        )

    def iter_model_comparisons(self) -> Iterator[list[Score]]:
        """Yield the scores of each set of rows on which different algorithms are compared."""
        for scores in self._scores_by_rows.values():
            if len({score.fit.family for score in scores}) >= _MIN_SETTING_COUNT:
                yield scores

    def _iter_fit_selections(self) -> Iterator[Selection]:
        """Yield the early stops and the searches."""
        cross_validations = {score.fit: score for score in self._scores if score.has_folds}
        for fit in self._run.list_events(Fit):
            if not fit.features:
                continue
            rows = [
                view
                for view in map(RowView, filter(None, fit.stopping_sets))
                if not self._comparer.find_overlap(RowView(fit.features), view).covers_second
            ]
            if rows:
                yield Selection("early-stopping", fit.location, fit, rows, fit.index)
            if fit.candidate_count >= _MIN_SETTING_COUNT:
                score = self._searches.get(fit) or cross_validations.get(fit)
                yield self._build_search(fit, score)

    def _build_search(self, fit: Fit, score: Score | None) -> Selection:
        rows = [score.all_scored_rows] if score else [*map(RowView, filter(None, [fit.features]))]
        return Selection("search", fit.location, fit, rows, fit.index, fit.candidate_count, score)

    def _iter_compared_settings(self) -> Iterator[Selection]:
        """Yield each set of settings or thresholds of one model that is scored on the same rows."""
        for scores in self._scores_by_rows.values():
            by_family = defaultdict[str, dict[object, Score]](dict)
            by_line = defaultdict[tuple[Fit, CodeLocation], dict[object, Score]](dict)
            for score in scores:
                if not score.fit.family.startswith("Dummy"):
                    by_family[score.fit.family].setdefault(_get_setting_key(score), score)
                if score.derived_classes:
                    by_line[score.fit, score.event.location].setdefault(
                        score.derived_classes, score
                    )
            for settings in by_family.values():
                if len(compared := _drop_feature_variants(settings)) >= _MIN_SETTING_COUNT:
                    yield _build_comparison("settings", compared)
            yield from self._iter_curve_thresholds(scores)
            for thresholds in by_line.values():
                if len(thresholds) >= _MIN_THRESHOLD_COUNT:
                    yield _build_comparison("thresholds", list(thresholds.values()))

    def _iter_curve_thresholds(self, scores: list[Score]) -> Iterator[Selection]:
        """Yield each curve among `scores` whose best point gives a later score's threshold."""
        curves = {score.fit: score for score in scores if score.event.name in _CURVE_METRICS}
        for score in scores:
            curve = curves.get(score.fit)
            if not (curve and score.derived_classes and curve.event.index < score.event.index):
                continue
            source = self._sources.read_source(curve.event.location, is_from_line=True)
            if re.search(_EXTREMUM_PATTERN, source):
                selection = _build_comparison("thresholds", [score])
                yield replace(selection, candidate_count=curve.scored_rows.row_count)

    def _iter_resplit_settings(self) -> Iterator[Selection]:
        """Yield the settings that one line scores on different splits of the same rows."""
        by_line = defaultdict[tuple[CodeLocation, str], dict[str, Score]](dict)
        for score in self._held_out_scores:
            by_line[score.event.location, score.fit.family].setdefault(score.fit.settings, score)
        for settings in by_line.values():
            scores = list(settings.values())
            views = [score.all_scored_rows for score in scores]
            if len(scores) >= _MIN_SETTING_COUNT and all(
                self._comparer.find_overlap(*pair).count for pair in pairwise(views)
            ):
                yield replace(_build_comparison("settings", scores), rows=views)

    def _get_rows_key(self, score: Score) -> object:
        """Return a value that is equal for scores on the same rows, whatever their features."""
        view = score.all_scored_rows
        if (labels := score.metric_labels) and identifies_rows(labels.content.sample[0]):
            return labels.content.column_signatures[0], view.key[1]
        states = self._comparer.lineage.list_ancestors(view)
        earliest = [state.view for state in states if state.is_exact][-1]
        return earliest.content, earliest.key[1]

    def _includes_rows(self, selection: Selection, score: Score) -> bool:
        """Return whether `score` is on some of the rows of `selection`."""
        scored = score.all_scored_rows
        if selection.score:
            if self._get_rows_key(selection.score) == self._get_rows_key(score):
                return True
            # A cross-validation over at least as many rows as both sides includes them.
            sides = selection.score.fit_rows, selection.score.scored_rows
            if score.has_folds and scored.row_count >= sum(side.row_count for side in sides):
                return True
        return any(self._comparer.find_overlap(rows, scored).count for rows in selection.rows)

    def _is_on_stopping_set(self, score: Score) -> bool:
        views = map(RowView, filter(None, score.fit.stopping_sets))
        return any(self._comparer.find_overlap(view, score.scored_rows).count for view in views)

    def _is_related(self, fit: Fit, score: Score) -> bool:
        """Return whether `score` evaluates a model on the same data as `fit`."""
        if score.fit is fit or not fit.features:
            return True
        first, second = RowView(fit.features), RowView(score.fit_rows.matrix)
        return (
            any(self._comparer.iter_common_ancestors(first, second))
            or self._comparer.find_overlap(first, second).count > 0
            # Rows cannot be compared across features that were computed by hand.
            or (
                score.fit.family == fit.family
                and _share_labels(fit, score.fit, self._comparer.lineage)
            )
        )

    def _find_final_score(self, selection: Selection) -> CodeLocation | None:
        """Return the location of a reported score on the rows of `selection`, if there is one."""
        if selection.cause in ("settings", "thresholds") and selection.score:
            return selection.score.event.location
        start = bisect_right(self._scores, selection.index, key=attrgetter("index"))
        for score in islice(self._scores, start, None):
            is_same_model = score.fit.family == selection.fit.family
            if is_same_model and self._includes_rows(selection, score):
                # The train score of a final search is not presented as held out.
                overlap = self._comparer.find_overlap(score.fit_rows, score.scored_rows)
                if score.has_folds or not overlap.covers_first or not self._held_out_scores:
                    return score.event.location
        if not selection.score:
            return None
        # A search is a final refit if its model was tested before.
        other_scores = [score for score in self._held_out_scores if score is not selection.score]
        if any(
            score.fit.family == selection.fit.family
            and (score.fit.candidate_count > 1 or score.fit.name.endswith("SearchCV"))
            for score in other_scores
        ):
            return None
        source = self._sources.read_source(selection.location, is_from_line=True)
        is_reported = selection.fit.is_cross_validation or re.search(_SEARCH_SCORE_PATTERN, source)
        return selection.location if is_reported or not other_scores else None


def _build_comparison(
    cause: Literal["settings", "thresholds"], scores: Sequence[Score]
) -> Selection:
    """Return the selection among `scores`, at the line that computes most of them."""
    (location, _), *_ = Counter(score.event.location for score in reversed(scores)).most_common(1)
    last, count = scores[-1], len(scores)
    return Selection(cause, location, last.fit, [last.all_scored_rows], last.fit.index, count, last)


def _share_labels(first: Fit, second: Fit, lineage: Lineage) -> bool:
    """Return whether two fits have labels from one vector, or else features of the same width."""
    if first.labels and second.labels:
        contents = [
            {state.view.content for state in lineage.list_ancestors(RowView(labels))}
            for labels in (first.labels, second.labels)
        ]
        if contents[0] & contents[1]:
            return True
    widths = {fit.features.content.column_count for fit in (first, second) if fit.features}
    return len(widths) == 1


def _get_setting_key(score: Score) -> tuple[str, tuple[object, ...]]:
    """Return the parameters of the model of `score`, and the columns that it is fitted on."""
    matrix = score.fit_rows.matrix
    return score.fit.settings, (matrix.content.column_count, *sorted(matrix.names or ()))


def _drop_feature_variants(settings: dict[object, Score]) -> list[Score]:
    """Return the scores of distinct parameters, or of distinct features in one loop."""
    by_parameters, by_line = dict[str, Score](), defaultdict[CodeLocation, list[Score]](list)
    for score in settings.values():
        by_parameters.setdefault(score.fit.settings, score)
        by_line[score.fit.location].append(score)
    return max([list(by_parameters.values()), *by_line.values()], key=len)
