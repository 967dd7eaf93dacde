"""Which scores of a run are on held-out rows, and which only appear to be."""

from collections.abc import Iterator, Sequence
from typing import Literal

import numpy as np

from foldseal.columnar.arrays import indices_to_mask
from foldseal.rules.trace_subjects import CodeLocation, ScoredFitRows
from foldseal.tracing.events import Application, SplitCall, TracedRun
from foldseal.tracing.joins import match_equal_rows
from foldseal.tracing.matrices import RowView
from foldseal.tracing.overlap import RowComparer, RowOverlap
from foldseal.tracing.scores import Score, iter_fold_sides


class ScoreClassifier:
    """Sorts `scores` into train scores, held-out scores and leaks."""

    def __init__(self, run: TracedRun, scores: Sequence[Score], comparer: RowComparer) -> None:
        self._comparer, self._lineage = comparer, comparer.lineage
        self._oversamplers = [
            call
            for call in run.list_events(Application)
            if call.method == "resample" and _generates_rows(call)
        ]
        self._duplicate_counts: dict[tuple[object, ...], int] = {}
        self.overlaps = {score: self._find_overlap(score) for score in scores}
        # Clustering and outlier detection are evaluated on their own rows.
        self.scores = [
            score for score in scores if score.fit.labels or not self.overlaps[score].count
        ]
        self.held_out_scores = [score for score in self.scores if not self.overlaps[score].count]

    def iter_leaks(self) -> Iterator[tuple[Score, ScoredFitRows]]:
        """Yield each score that is presented as held out and is not, with the cause."""
        overlaps = self.overlaps
        # The fits with a score in which neither side contains the other.
        tested_fits = {
            score.fit
            for score in self.scores
            if not (overlaps[score].covers_first or overlaps[score].covers_second)
            and not score.is_search
        }
        fit_contents = {score.fit_rows.content for score in self.scores}
        has_other_score = any(
            not (overlap.covers_first and overlap.covers_second) for overlap in overlaps.values()
        )
        for score in self.scores:
            overlap = overlaps[score]
            if not overlap.count:
                if leak := self._find_copied_rows(score):
                    yield score, leak
            elif not (overlap.covers_first or overlap.covers_second):
                yield score, self._build_overlap_leak(score, score.event.location)
            elif score.fit in tested_fits:
                continue
            elif not overlap.covers_second:
                yield score, self._build_overlap_leak(score, score.event.location)
            elif self._is_second_side(score.scored_rows) or not (
                overlap.covers_first
                or score.scored_rows.content in fit_contents
                or self._get_split(score.scored_rows)
            ):
                yield score, self._build_overlap_leak(score, score.fit.location)
            elif not has_other_score:
                leak = self._build_overlap_leak(score, score.event.location)
                yield score, leak._replace(cause="no-held-out-score")

    def _find_overlap(self, score: Score) -> RowOverlap:
        if not score.has_folds:
            return self._comparer.find_overlap(score.fit_rows, score.scored_rows)
        sides = iter_fold_sides(score.fit, row_count := score.fit_rows.matrix.row_count)
        for fit_rows, scored_rows in sides:
            if count := np.count_nonzero(indices_to_mask(fit_rows, row_count)[scored_rows]):
                return RowOverlap(int(count))
        return RowOverlap()

    def _build_overlap_leak(self, score: Score, location: CodeLocation) -> ScoredFitRows:
        leak = _build_leak(score, "overlap", location, self.overlaps[score].count)
        return self._attribute_to_oversampler(score, leak)

    def _find_copied_rows(self, score: Score) -> ScoredFitRows | None:
        """Return a leak if the two sides of `score` hold copies or interpolations of each other."""
        fit_rows, scored_rows = score.fit_rows, score.scored_rows
        leak = _build_leak(score, "oversampling", score.event.location, scored_rows.row_count)
        fit_samplers = self._list_oversamplers(fit_rows, scored_rows)
        for sampler in self._list_oversamplers(scored_rows, fit_rows):
            if sampler in fit_samplers:
                return leak._replace(location=sampler.location)
        # The count depends on the labels, and one split may be scored on several targets.
        key = fit_rows.key, scored_rows.key, score.fit.labels, score.labels
        if key not in self._duplicate_counts:
            count = self._comparer.count_duplicates(fit_rows, scored_rows, score.side_labels)
            self._duplicate_counts[key] = count
        if not (count := self._duplicate_counts[key]):
            return None
        return self._attribute_to_oversampler(
            score, leak._replace(cause="duplicates", leaked_count=count)
        )

    def _attribute_to_oversampler(self, score: Score, leak: ScoredFitRows) -> ScoredFitRows:
        """Return `leak` at the oversampler that explains it, if there is one."""
        if self.overlaps[score].covers_second:
            samplers = self._list_oversamplers(score.fit_rows, score.scored_rows)
        else:
            # The program may have concatenated the sampled rows with others before its split.
            split = self._get_split(score.scored_rows)
            index = split.index if split else score.fit_rows.content.first_index
            samplers = [call for call in reversed(self._oversamplers) if call.index < index]
            own_samplers = self._list_oversamplers(score.fit_rows, score.scored_rows)
            samplers = [call for call in samplers if call not in own_samplers]
        if not samplers:
            return leak
        return leak._replace(cause="oversampling", location=samplers[0].location)

    def _list_oversamplers(self, view: RowView, other: RowView) -> list[Application]:
        """Return the oversamplers whose output has the rows of `view`."""
        if not self._oversamplers:
            return []
        return [
            state.call
            for state in self._lineage.list_ancestors(view, other.row_count)
            if isinstance(state.call, Application) and state.call in self._oversamplers
        ]

    def _get_split(self, view: RowView) -> SplitCall | None:
        calls = (state.call for state in self._lineage.list_ancestors(view))
        return next((call for call in calls if isinstance(call, SplitCall)), None)

    def _is_second_side(self, view: RowView) -> bool:
        """Return whether the nearest split that produced `view` returned it as the test side."""
        for state in self._lineage.list_ancestors(view):
            if isinstance(split := self._lineage.get_producer(state.view.matrix), SplitCall):
                test_sides = [output.content for output in split.outputs[1::2] if output]
                return state.view.content in test_sides
        return False


def _build_leak(
    score: Score, cause: Literal["overlap", "oversampling"], location: CodeLocation, count: int
) -> ScoredFitRows:
    """Return the leak of `count` scored rows of `score`, reported at `location`."""
    fit, row_count = score.fit, score.scored_rows.row_count
    return ScoredFitRows(
        cause, location, fit.name, fit.location, score.event.location, count, row_count
    )


def _generates_rows(call: Application) -> bool:
    """Return whether the output of the sampler `call` has rows beyond those of its input."""
    if not (call.input and call.output):
        return False
    return bool(match_equal_rows(call.output.content, call.input.content).min() < 0)
