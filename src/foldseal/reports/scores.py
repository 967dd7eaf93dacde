"""Format-independent layout of scores as charts, tables and sentences, for text and HTML."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from foldseal.frozen_dataclass import frozen_dataclass
from foldseal.results.formatting import format_count, quote_value
from foldseal.results.result import Audit, Note
from foldseal.results.scores import (
    BaseScore,
    Interval,
    ModelScore,
    Score,
    ScoreDifference,
    SubmissionRank,
    format_interval,
    format_number,
)

_MAX_LISTED_FOLDS = 12
_MAX_BRIEF_MODELS = 10


class ChartRow(NamedTuple):
    """One model's score, interval and per-fold scores in a chart."""

    name: str
    value: float | None
    interval: Interval | None
    folds: list[float]
    # Whether the model is selected, or is statistically tied with the best.
    is_marked: bool = False


@frozen_dataclass
class ScoreChart:
    """A chart of scores on an axis from `low` to `high`."""

    title: str
    metric: str
    bars: list[ChartRow]
    baseline: float | None
    low: float
    high: float

    @classmethod
    def from_score(cls, title: str, score: Score, bars: list[ChartRow]) -> ScoreChart:
        """Create a chart whose axis spans all values in `bars` and the baseline of `score`."""
        baseline = score.baseline_metrics.get(score.metric)
        values = [point for bar in bars for point in (bar.value, *(bar.interval or ()), *bar.folds)]
        points = [point for point in (*values, baseline) if point is not None] or [0.0]
        direction = "higher" if score.higher_is_better else "lower"
        title = f"{title}: {score.metric}, {direction} is better"
        return cls(title, score.metric, bars, baseline, min(points), max(points))

    def normalize_value(self, value: float) -> float:
        """Map `value` to its position on the axis, from 0 to 1.

        The operands are halved to prevent floating-point overflow.
        """
        extent = self.high / 2 - self.low / 2
        return (value / 2 - self.low / 2) / extent if extent else 0.5


class ScoreTable(NamedTuple):
    """A table of formatted scores whose first column contains the row names."""

    title: str
    header: list[str]
    rows: list[list[str]]


ReportBlock = ScoreChart | ScoreTable | str


def build_audit_blocks(audit: Audit, verbose: bool = False) -> Iterator[ReportBlock]:
    """Yield the tables, charts and sentences for the scores of `audit`.

    Models are sorted by score. Unless `verbose`, only the best `_MAX_BRIEF_MODELS` are listed.
    """
    for score in audit.get_evidence(BaseScore):
        if isinstance(score, Score):
            yield from _build_score_blocks(score, verbose)
        else:
            title, names = f"Score on {score.scored_split}", list(score.metrics)
            rows = [
                ["model", *map(format_number, score.metrics.values())],
                _format_baseline_row(score, names),
            ]
            yield ScoreTable(title, ["", *names], rows)


def summarize_ranking(audits: Sequence[Audit]) -> str | None:
    """Return the result of the top-ranked submission in `audits`, or None if none is ranked."""
    ranked_scores = [score for ranking, score in _list_ranked_scores(audits) if ranking.rank]
    if not ranked_scores:
        return None
    best = ranked_scores[0]
    return (
        f"{quote_value(best.models[0].name)} ranks first of {len(ranked_scores):,}: {best.summary}"
    )


def list_general_notes(audit: Audit, verbose: bool = True) -> list[str]:
    """Return the notes of `audit`, except those below a chart. `verbose` adds verbose-only ones."""
    chart_notes = [score.uncertainty_summary for score in audit.get_evidence(Score)]
    notes = (note for note in audit.results.annotations if isinstance(note, Note))
    return [
        note.text
        for note in notes
        if note.text not in chart_notes and (verbose or not note.verbose_only)
    ]


def build_ranking_blocks(audits: Sequence[Audit]) -> Iterator[ReportBlock]:
    """Yield the ranking chart of `audits`, and notes on ties, outliers and duplicates."""
    if not (ranked_scores := _list_ranked_scores(audits)):
        return
    bars, best_score = [], ranked_scores[0][1]
    for ranking, score in ranked_scores:
        bar = _build_chart_row(
            score.models[0], score.metric, ranking.tied_with_best or ranking.rank == 1
        )
        bars.append(bar._replace(name=f"{ranking.rank or '-'}. {bar.name}"))
    yield ScoreChart.from_score(f"Ranking on {best_score.scored_split}", best_score, bars)
    ranked_count = sum(ranking.rank is not None for ranking, _ in ranked_scores)
    if not ranked_count:
        yield "No submission is ranked."
    elif all(ranking.tied_with_best is None for ranking, _ in ranked_scores):
        yield "* The best score. Ties cannot be determined without confidence intervals."
    else:
        tied_count = sum(bar.is_marked for bar in bars)
        yield (
            f"* Top-ranked or statistically tied submissions: {tied_count:,} of {ranked_count:,}."
        )
    yield next(
        (score for _, score in ranked_scores if score.models[0].interval), best_score
    ).uncertainty_summary
    if perfect_names := [
        score.models[0].name for ranking, score in ranked_scores if ranking.perfect
    ]:
        yield f"Perfect predictions, which suggest a leaked label: {', '.join(perfect_names)}."
    if outlier_names := [
        score.models[0].name
        for ranking, score in ranked_scores
        if ranking.outlier and not ranking.perfect
    ]:
        yield f"Far above the rest of the class, which suggests a leak: {', '.join(outlier_names)}."
    groups = [{score.models[0].name, *ranking.identical_to} for ranking, score in ranked_scores]
    reported: set[str] = set()
    for group in sorted(groups, key=len, reverse=True):
        if len(group) > 1 and not group <= reported:
            reported |= group
            yield f"These submissions are identical: {', '.join(sorted(group))}."


def _list_ranked_scores(audits: Sequence[Audit]) -> list[tuple[SubmissionRank, Score]]:
    """Return the rank and score of each scored submission in `audits`, in order of rank."""
    ranked_scores = [
        (ranking, audit.get_evidence(Score)[0])
        for audit in audits
        for ranking in audit.get_evidence(SubmissionRank)
    ]
    return sorted(ranked_scores, key=lambda pair: pair[0].rank or len(audits) + 1)


def _build_score_blocks(score: Score, verbose: bool) -> Iterator[ReportBlock]:
    """Yield the chart, the metric tables and the model comparison for `score`."""
    models, names = (
        score.ranked_models[: None if verbose else _MAX_BRIEF_MODELS],
        list(score.metrics),
    )
    has_other_models = len(score.models) > 1
    selected_name = score.one_standard_error if has_other_models else None
    bars = [_build_chart_row(model, score.metric, model.name == selected_name) for model in models]
    if _is_pooled(score):
        # One generation's score varies so much that it would dominate the axis.
        bars = [bar._replace(folds=[]) for bar in bars]
    yield ScoreChart.from_score(f"Score on {score.scored_split}", score, bars)
    if len(models) < len(score.models):
        yield (
            f"The best {len(models)} of {len(score.models):,} models. --verbose or "
            "report.to_frame() lists all."
        )
    yield score.uncertainty_summary
    if has_other_models and score.best and score.best.interval:
        yield (
            f"Adjusted for its selection among {len(score.models):,} models, the interval of "
            f"{score.best.name} is {format_interval(score.best.interval)}."
        )
    if score.test_labels_committed is False:
        yield "The contract does not commit to these test labels."
    if selected_name is not None:
        mark = "* " if any(bar.is_marked for bar in bars) else ""
        yield f"{mark}The first model within one standard error of the best is {selected_name}."
    rows = [
        [model.name, *(format_number(model.metrics.get(name)) for name in names)]
        for model in models
    ]
    title = f"Metrics on {score.scored_split}, {format_count(score.scored_rows, 'row')}"
    yield ScoreTable(title, ["", *names], [*rows, _format_baseline_row(score, names)])
    if models[0].folds:
        yield _build_fold_table(score, models, verbose)
    if has_other_models:
        header = ["", "difference", "95% interval", "p", ""]
        rows = [
            [model.name, *_format_difference(model.difference, score)]
            for model in models
            if model.difference
        ]
        yield ScoreTable(
            f"Against {score.models[0].name}, corrected for the number of models", header, rows
        )


def _build_chart_row(model: ModelScore, metric: str, is_marked: bool) -> ChartRow:
    """Return the chart row for the `metric` of `model`."""
    values = (fold.metrics.get(metric) for fold in model.folds)
    folds = [value for value in values if value is not None]
    return ChartRow(model.name, model.metrics.get(metric), model.interval, folds, is_marked)


def _is_pooled(score: Score) -> bool:
    """Return whether the `folds` of the models in `score` are the generations of a chain."""
    return score.scored_split == "test" and bool(score.models[0].folds)


def _format_baseline_row(score: BaseScore, names: list[str]) -> list[str]:
    return ["baseline", *(format_number(score.baseline_metrics.get(name)) for name in names)]


def _build_fold_table(score: Score, models: Sequence[ModelScore], verbose: bool) -> ScoreTable:
    """Return a table of the primary metric of `models` on the first `_MAX_LISTED_FOLDS` folds."""
    unit = "generation" if _is_pooled(score) else "fold"
    folds = score.models[0].folds[: None if verbose and _is_pooled(score) else _MAX_LISTED_FOLDS]
    metric = score.metric
    rows = [
        [
            model.name,
            *(format_number(fold.metrics.get(metric)) for fold in model.folds[: len(folds)]),
        ]
        for model in models
    ]
    rows.append(["baseline", *(format_number(fold.baseline_metrics.get(metric)) for fold in folds)])
    rows.append(["rows", *(f"{fold.rows:,}" for fold in folds)])
    title = f"By {unit}: {metric}"
    if len(folds) < len(score.models[0].folds):
        title += f", on the first {len(folds)} {unit}s"
    return ScoreTable(title, ["", *(fold.fold for fold in folds)], rows)


def _format_difference(difference: ScoreDifference, score: Score) -> list[str]:
    """Return the cells for `difference`: value, interval, p-value and conclusion."""
    verdict = "inconclusive"
    if difference.is_significant and difference.value is not None:
        verdict = "better" if (difference.value > 0) == score.higher_is_better else "worse"
    p_value = "none" if difference.p_value is None else f"{difference.p_value:.2g}"
    return [
        format_number(difference.value, "+"),
        format_interval(difference.interval, "+"),
        p_value,
        verdict,
    ]
