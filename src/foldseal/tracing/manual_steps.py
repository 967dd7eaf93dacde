"""Preprocessing that a program computes by hand, from statistics that include held-out rows.

A statistic is reported only if the values that reach the model show its result.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cache

import numpy as np

from foldseal.features.class_imputation import ClassImputationSignature
from foldseal.features.preprocessing_leakage import (
    LabelSignature,
    StandardizationSignature,
    find_preprocessing_signatures,
)
from foldseal.rules.trace_subjects import CodeLocation, HeldOutStep
from foldseal.tracing.events import RecentEvents, Statistic, TracedRun
from foldseal.tracing.joins import MAX_COMPARED_COLUMNS
from foldseal.tracing.lineage import Ancestor, Lineage
from foldseal.tracing.overlap import stack_views
from foldseal.tracing.scores import Score
from foldseal.tracing.sources import ProgramSources
from foldseal.tracing.statistic_matching import ScoreSides, iter_statistic_matches

# A loop over columns calls one statistic for each.
_STATISTICS_PER_LINE = 32
_STATISTIC_NAMES = {
    "value_counts": "value_counts",
    "mean": "mean|average",
    "median": "median",
    "mode": "mode",
    "std": r"std|var|zscore|(?<!_)scale",
    "max": "max|ptp",
    "quantile": "quantile|percentile|robust_scale",
}
# These calls compute what the expressions or functions in their arguments name.
_GENERIC_CALLS = frozenset(
    {
        "with_columns",
        "select",
        "fill_null",
        "fill_nan",
        "agg",
        "aggregate",
        "transform",
        "apply",
        "pipe",
    }
)


class ManualStepAnalyzer:
    """Compares the statistics that a program stored with the columns that reach its models."""

    def __init__(
        self, run: TracedRun, metrics: set[Statistic], lineage: Lineage, sources: ProgramSources
    ) -> None:
        self._lineage, self._sources = lineage, sources
        self._list_names = cache(self._find_names)
        statistics = (
            statistic
            for statistic in run.list_events(Statistic)
            if statistic not in metrics and self._list_names(statistic.name, statistic.location)
        )
        self._statistics = RecentEvents(statistics, _STATISTICS_PER_LINE)
        self._examined_keys: set[object] = set()
        # The statistics that reach the model of each score that `iter_leaks` has examined.
        self.used_statistics = defaultdict[Score, list[Statistic]](list)

    def iter_leaks(self, score: Score) -> Iterator[HeldOutStep]:
        """Yield the statistics that include the scored rows of `score`, and reach its model."""
        for sides in self._iter_sides(score):
            if (key := (sides.fit.view.key, sides.scored.view.key)) in self._examined_keys:
                continue
            self._examined_keys.add(key)
            statistics = self._statistics.list_before(sides.scored.view.content.first_index)
            leaks = list(self._check_statistics(sides, statistics))
            yield from leaks
            # The detectors read every value, so they run once for each line that fits a model.
            line_key = score.fit.location, tuple(_list_transformers(sides.scored))
            if line_key not in self._examined_keys:
                self._examined_keys.add(line_key)
                yield from self._run_detectors(sides, statistics, bool(leaks))

    def _find_names(self, call_name: str, location: CodeLocation) -> list[str]:
        """Return the statistics that a call computes, unless their result is only displayed."""
        if self._sources.is_display_only(location):
            return []
        is_generic = call_name in _GENERIC_CALLS
        text = self._sources.get_statement_text(location) if is_generic else call_name
        return [name for name, pattern in _STATISTIC_NAMES.items() if re.search(pattern, text)]

    def _iter_sides(self, score: Score) -> Iterator[ScoreSides]:
        """Yield the states of the two sides of `score` that the program's own code produced."""
        fit_states = self._lineage.list_ancestors(score.fit_rows, score.scored_rows.row_count)
        for scored in self._lineage.list_ancestors(score.scored_rows, score.fit_rows.row_count):
            if self._lineage.get_producer(scored.view.matrix) or not scored.view.row_count:
                continue
            same_matrix = [
                state for state in fit_states if state.view.content is scored.view.content
            ]
            same_steps = [
                state
                for state in fit_states
                if _list_transformers(state) == _list_transformers(scored)
                and state.view.content.column_count == scored.view.content.column_count
                and not self._lineage.get_producer(state.view.matrix)
            ]
            for fit in (same_matrix or same_steps)[:1]:
                columns = [c for c in scored.list_columns() if c in fit.view.content.positions]
                if columns and fit.view.row_count:
                    yield ScoreSides(score, fit, scored, columns[:MAX_COMPARED_COLUMNS])

    def _check_statistics(
        self, sides: ScoreSides, statistics: list[Statistic]
    ) -> Iterator[HeldOutStep]:
        """Yield a step for each of `statistics` that is the latest to explain some column."""
        columns = list(sides.columns)
        for statistic in statistics:
            if not columns or not statistic.input:
                continue
            names = self._list_names(statistic.name, statistic.location)
            matches = list(iter_statistic_matches(sides, columns, statistic, names))
            if any(match.spans_sides for match in matches):
                self.used_statistics[sides.score].append(statistic)
            explained_columns = {match.column for match in matches}
            columns = [column for column in columns if column not in explained_columns]
            if leak := next((match for match in matches if match.action), None):
                yield sides.build_step(
                    statistic.location, names[0], leak.column, str(leak.action), leak.uses_label
                )

    def _run_detectors(
        self, sides: ScoreSides, statistics: list[Statistic], has_leaks: bool
    ) -> Iterator[HeldOutStep]:
        """Yield a step for the signatures that `check` would report in the columns of `sides`."""
        labels, states = sides.score.side_labels, (sides.fit, sides.scored)
        all_labels = labels and np.concatenate(
            [
                values if state.positions is None else values[state.positions]
                for values, state in zip(labels, states, strict=True)
            ]
        )
        is_fit = np.arange(sides.row_count) < sides.fit.view.row_count
        with stack_views([state.view for state in states], sides.columns) as (features, dataset):
            signatures = [
                column
                for column in find_preprocessing_signatures(features, dataset, all_labels, None)
                if column.signature.is_conclusive and column.find_leaked_rows(is_fit, ~is_fit).any()
            ]
        for column in signatures:
            signature = column.signature
            uses_label = isinstance(signature, LabelSignature)
            is_scaling = isinstance(signature, StandardizationSignature)
            name = "std" if is_scaling else "mean"
            candidates = [
                statistic
                for statistic in statistics
                if {name, "median" if uses_label else name}
                & {*self._list_names(statistic.name, statistic.location)}
            ]
            # Without a statistic, a column that ignores the label was published in this form.
            if not uses_label and (has_leaks or not candidates):
                continue
            grouped = [statistic for statistic in candidates if statistic.output and uses_label]
            event = next(iter(grouped or candidates), sides.score.fit)
            is_imputation = isinstance(signature, ClassImputationSignature)
            action = "is imputed by class," if is_imputation else f"{signature.description},"
            index = sides.columns[column.column_index]
            yield sides.build_step(event.location, name, index, f"{action} over", uses_label)


def _list_transformers(state: Ancestor) -> list[CodeLocation | None]:
    return [
        call.fit.location if call.fit else None
        for call in state.applications
        if call.method != "resample"
    ]
