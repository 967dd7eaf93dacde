"""Library transformers and feature rankings that were fitted on the held-out rows of a score."""

import re
from collections.abc import Iterator
from math import comb

import numpy as np

from foldseal.features.occurrences import (
    match_occurrences,
)
from foldseal.rules.trace_subjects import HeldOutStep
from foldseal.tracing.events import Application, Fit, Ranking, RecentEvents, TracedRun
from foldseal.tracing.joins import compute_join_keys, is_mostly_unique, match_columns
from foldseal.tracing.lineage import Ancestor
from foldseal.tracing.matrices import Matrix, RowView
from foldseal.tracing.overlap import RowComparer
from foldseal.tracing.scores import Score
from foldseal.tracing.sources import ProgramSources

# A step must be fitted on this share of the scored rows. A look-back window has fewer.
_MIN_FITTED_SHARE = 0.5
# The chance that unrelated columns are the top of a ranking must be below this.
_MAX_RANKING_PROBABILITY = 0.05
_RANKINGS_PER_LINE = 2
_CORRELATIONS = "corr", "corrwith", "corrcoef", "pearsonr", "spearmanr"


class LibraryStepAnalyzer:
    """Follows the scored rows of a score back through the recorded steps."""

    def __init__(self, run: TracedRun, comparer: RowComparer, sources: ProgramSources) -> None:
        self._comparer, self._lineage, self._sources = comparer, comparer.lineage, sources
        rankings = (
            ranking for ranking in run.list_events(Ranking) if _is_ranking_used(ranking, sources)
        )
        self._rankings = RecentEvents(rankings, _RANKINGS_PER_LINE)

    def iter_leaks(self, score: Score) -> Iterator[HeldOutStep]:
        """Yield the steps that learned from the scored rows of `score`, and reach its model."""
        scored = score.all_scored_rows
        # An oversampled fit side has more rows than it had in the split.
        fit_states = self._lineage.list_ancestors(score.fit_rows, score.scored_rows.row_count)
        fit_count = min(state.view.row_count for state in fit_states if state.is_whole)
        other_count = score.fit_rows.matrix.row_count - scored.row_count
        other_count = other_count if score.has_folds else fit_count
        min_row_count = scored.row_count + other_count
        for state in self._lineage.list_ancestors(scored, other_count):
            if isinstance(call := state.call, Application) and call.method != "resample":
                yield from self._check_application(call, state, score, min_row_count)
            if not isinstance(self._lineage.get_producer(state.view.matrix), Application):
                yield from self._check_rankings(state, score, min_row_count)

    def _check_application(
        self, call: Application, state: Ancestor, score: Score, min_row_count: int
    ) -> Iterator[HeldOutStep]:
        """Yield the steps of `call` if they were fitted on the rows that it is applied to."""
        if not (fit := call.fit) or not fit.learned_steps or fit.is_cross_validation:
            return
        if not fit.features or not _changes_columns(call, state.output_columns):
            return
        if self._includes_rows(fit.features, state.view, min_row_count):
            for name, uses_label in fit.learned_steps:
                uses_label = bool(fit.labels and (uses_label or not fit.is_step))
                yield _build_step(fit, name, f"{name} is fitted on", uses_label, score)

    def _includes_rows(self, fitted: Matrix, view: RowView, min_row_count: int) -> bool:
        """Return whether `fitted` has the rows of `view`, which has the same columns."""
        if fitted.content is view.content:
            return view.row_count > 0
        overlap = self._comparer.find_overlap(RowView(fitted), view)
        if overlap.count or overlap.is_disjoint:
            return overlap.count >= _MIN_FITTED_SHARE * view.row_count
        # Discrete rows are in any large matrix, so it must also be as large as both sides.
        indices = match_occurrences(view.read_hashes(), fitted.content.read_hashes())
        return fitted.row_count >= min_row_count and bool((indices >= 0).all())

    def _check_rankings(
        self, state: Ancestor, score: Score, min_row_count: int
    ) -> Iterator[HeldOutStep]:
        """Yield the latest ranking whose top columns are those of `state`, if it has its rows."""
        matrix, content = state.view.matrix, state.view.content
        if not (rankings := self._rankings.list_before(content.first_index)):
            return
        # An intercept column is not selected.
        is_constant = content.constant_mask
        columns = [c for c in state.list_columns() if not is_constant[content.positions[c]]]
        for ranking in rankings:
            ranked = ranking.fit.features if ranking.fit else ranking.input
            if not ranked or not columns or ranked.content.column_count <= len(columns):
                continue
            pairs = match_columns(matrix, ranked, columns)
            if len(pairs) < len(columns) or not _is_top_ranked(ranking, ranked, {*pairs.values()}):
                continue
            if not ranking.is_support and self._are_named_in_source(matrix, columns, ranking):
                return
            keys, ranked_keys = compute_join_keys(state.view, ranked.content, pairs)
            is_large_enough = is_mostly_unique(ranked_keys) or ranked.row_count >= min_row_count
            if is_large_enough and (match_occurrences(keys, ranked_keys) >= 0).all():
                name = ranking.fit.name if ranking.fit else ranking.name
                description = f"{len(columns):,} columns are selected by {name} on"
                uses_label = name != "VarianceThreshold"
                yield _build_step(ranking.fit or ranking, name, description, uses_label, score)
            return

    def _are_named_in_source(self, matrix: Matrix, columns: list[int], ranking: Ranking) -> bool:
        """Return whether the program lists `columns` by name, so that no code chose them."""
        source = self._sources.read_source(ranking.location, is_from_line=True)
        names = map(matrix.get_column_name, columns)
        return all(name and re.search(f"['\"]{re.escape(name)}['\"]", source) for name in names)


def _is_ranking_used(ranking: Ranking, sources: ProgramSources) -> bool:
    if ranking.name == "coef_":
        # Reading an attribute raises no event.
        return ranking.name in sources.read_source(ranking.location)
    return ranking.is_support or not sources.is_display_only(ranking.location)


def _build_step(
    event: Fit | Ranking, name: str, description: str, uses_label: bool, score: Score
) -> HeldOutStep:
    row_count = score.all_scored_rows.row_count
    return HeldOutStep(
        event.location, name, description, uses_label, score.event.location, row_count
    )


def _changes_columns(call: Application, columns: frozenset[int] | None) -> bool:
    """Return whether any of the output `columns` of `call` is not a copy of an input column."""
    if columns is None or not (call.input and call.output):
        return True
    source, output = call.input.content, call.output.content
    source_columns = dict(zip(source.column_signatures, source.columns, strict=True))
    for column in columns & output.positions.keys():
        source_column = source_columns.get(output.column_signatures[output.positions[column]])
        # The signature covers a sample, which may have no imputed row.
        if source_column is None or not np.array_equal(
            source.read_column(source_column), output.read_column(column), equal_nan=True
        ):
            return True
    return False


def _is_top_ranked(ranking: Ranking, ranked: Matrix, columns: set[int]) -> bool:
    """Return whether `columns` have the highest scores of `ranking`, and not by chance."""
    column_count = ranked.content.column_count
    if not ranking.output or ranking.output.row_count != column_count:
        return False
    content, is_selected = ranking.output.content, np.isin(np.arange(column_count), list(columns))
    if ranking.is_support:
        return np.array_equal(content.read_column(0) > 0, is_selected)
    if len(content.columns) > _MAX_RANKING_PROBABILITY * comb(column_count, len(columns)):
        return False
    for column in content.columns:
        scores = np.nan_to_num(np.abs(content.read_column(column)))
        # A correlation with the label column itself is 1.
        is_other = ~is_selected & ((scores < 1 - 1e-9) | (ranking.name not in _CORRELATIONS))
        if is_other.any() and scores[is_selected].min() > scores[is_other].max():
            return True
    return False
