"""The scores of a run: which fit each metric evaluates, and on which rows."""

import re
from collections import defaultdict, deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from operator import attrgetter
from typing import Self

import numpy as np

from foldseal.columnar.arrays import Floats, Ints, indices_to_mask, unique
from foldseal.dataset.dataset import require_not_none
from foldseal.frozen_dataclass import identity_dataclass
from foldseal.rules.trace_subjects import CodeLocation
from foldseal.tracing.events import Application, Event, Fit, Metric, Statistic, TracedRun
from foldseal.tracing.joins import match_columns
from foldseal.tracing.matrices import (
    ConcatenatedContent,
    Matrix,
    MatrixContent,
    RowView,
    is_monotonic,
)
from foldseal.tracing.sources import ProgramSources

# A metric is compared with this many of the latest predictions of its length.
_RECENT_PREDICTION_COUNT = 32
_MIN_ENSEMBLE_CORRELATION = 0.5
# The last folds of a cross-validation are merged into one split that holds out this share.
_MIN_HELD_OUT_SHARE = 0.15
_DEFAULT_FOLD_COUNT = 5
_REDUCTIONS = frozenset({"mean", "nanmean", "average", "median", "sum", "count_nonzero", "norm"})
_PAIRWISE_PATTERN = r"^(?=.*( [!=]= | - )).*\b(zip|range)\("
_COMPARISONS = frozenset({"corr", "corrcoef", "pearsonr", "spearmanr", "crosstab"})


@identity_dataclass
class Score:
    """An evaluation of `fit` on `scored_rows`."""

    event: Event
    # The index of the event that made the predictions.
    index: int
    fit: Fit
    fit_rows: RowView
    scored_rows: RowView
    # In a cross-validation, the two views above are one split, and this has every scored row.
    all_scored_rows: RowView
    # The labels of `all_scored_rows`, or of all rows in a cross-validation.
    labels: Matrix | None = None
    # The classes that the program derived from a model's output, as by a threshold.
    derived_classes: MatrixContent | None = None

    @classmethod
    def from_folds(cls, fit: Fit, features: Matrix) -> Self:
        """Return the score of a cross-validation or a search over `features`."""
        row_count = features.row_count
        is_scored, is_held_out, is_fit = np.zeros((3, row_count), bool)
        is_fit[:] = True
        for fit_rows, scored_rows in reversed(list(iter_fold_sides(fit, row_count))):
            is_scored[scored_rows] = True
            if np.count_nonzero(is_held_out) < _MIN_HELD_OUT_SHARE * row_count:
                is_held_out[scored_rows] = True
                is_fit &= indices_to_mask(fit_rows, row_count)
        fit_view, scored_view, all_view = (
            RowView(features, None if mask.all() else np.flatnonzero(mask))
            for mask in (is_fit, is_held_out, is_scored)
        )
        return cls(fit, fit.index, fit, fit_view, scored_view, all_view, fit.labels)

    @property
    def has_folds(self) -> bool:
        return self.event is self.fit

    @property
    def is_search(self) -> bool:
        """Whether this is the score by which a search chose its best candidate."""
        return self.has_folds and not self.fit.is_cross_validation

    @property
    def metric_labels(self) -> Matrix | None:
        """The labels of the whole metric, which may pool the predictions of several fits."""
        is_part = not self.labels or isinstance(self.labels.content, ConcatenatedContent)
        return self.event.labels if is_part and isinstance(self.event, Metric) else self.labels

    @cached_property
    def side_labels(self) -> tuple[Floats, Floats] | None:
        """The labels of `fit_rows` and of `scored_rows`, if both are known."""
        sides = []
        for labels, view in ((self.fit.labels, self.fit_rows), (self.labels, self.scored_rows)):
            if not labels or labels.row_count != view.matrix.row_count:
                return None
            sides.append(RowView(labels, view.rows).read_column(labels.content.columns[0]))
        return sides[0], sides[1]


def iter_fold_sides(fit: Fit, row_count: int) -> Iterator[tuple[Ints, Ints]]:
    """Yield the fit rows and scored rows of each fold. Unobserved folds are taken to be random."""
    for fold in fit.folds or ():
        yield fold.read_sides(row_count)
    for index in range(0 if fit.folds else _DEFAULT_FOLD_COUNT):
        is_scored = np.arange(row_count) % _DEFAULT_FOLD_COUNT == index
        yield np.flatnonzero(~is_scored), np.flatnonzero(is_scored)


@dataclass
class ScoreCollector:
    """Links each metric of a run to the predictions that it evaluates."""

    sources: ProgramSources
    scores: list[Score] = field(default_factory=list)
    # The metrics whose model or rows are unknown.
    unidentified_events: list[Event] = field(default_factory=list)
    # The statistics that are a metric written by hand.
    metric_statistics: set[Statistic] = field(default_factory=set)
    _by_row_count: dict[int, deque[Application]] = field(
        default_factory=lambda: defaultdict(lambda: deque(maxlen=_RECENT_PREDICTION_COUNT))
    )
    _by_line: dict[CodeLocation, list[Application]] = field(
        default_factory=lambda: defaultdict(list)
    )
    _by_content: dict[MatrixContent, Application] = field(default_factory=dict)
    _scored_predictions: set[Application] = field(default_factory=set)
    _input_signatures: set[int] = field(default_factory=set)

    @classmethod
    def from_run(cls, run: TracedRun, sources: ProgramSources) -> Self:
        collector = cls(sources)
        for event in run.events:
            collector._add_event(event)
        collector.scores.sort(key=attrgetter("index"))
        return collector

    def _add_event(self, event: Event) -> None:
        match event:
            case Fit(folds=folds, features=features) if folds is not None:
                if features:
                    self.scores.append(Score.from_folds(event, features))
                elif not event.plan:
                    self.unidentified_events.append(event)
            case Application(method="score"):
                self._add_score(event, event, event.labels)
            case Application(method="predict", output=Matrix() as output):
                self._by_row_count[output.row_count].append(event)
                self._by_line[event.location].append(event)
                self._by_content[output.content] = event
            case Metric():
                self._add_metric(event)
            case Statistic(input=Matrix() as operand, output=None):
                self._add_statistic(event, operand.content)
            case Statistic(name="sum", input=None):
                self._add_generator_sum(event)
            case _:
                for output in filter(None, getattr(event, "outputs", ())):
                    self._input_signatures.update(output.content.column_signatures)

    def _add_metric(self, metric: Metric) -> None:
        # Many programs pass the predictions first.
        orders = (metric.input, metric.labels), (metric.labels, metric.input)
        for values, labels in orders:
            if values and (prediction := self._by_content.get(values.content)):
                return self._add_score(metric, prediction, labels)
        if not metric.input:
            return self.unidentified_events.append(metric)
        values, labels = metric.input, metric.labels
        if prediction := self._find_source_prediction(values.content):
            has_two_values = len(unique(values.content.sample[0])) <= 2
            return self._add_score(
                metric, prediction, labels, values.content if has_two_values else None
            )
        if values.content.constant_mask.all() and values.row_count > 1:
            # A constant baseline has no model.
            return None
        if predictions := self._find_related_predictions(values.content):
            for prediction in predictions:
                self._add_score(metric, prediction, labels)
            return None
        if not (predictions := self._find_partial_predictions(values)):
            self.unidentified_events.append(metric)
        for prediction, part_labels in zip(
            predictions, _split_labels(labels, values, predictions), strict=True
        ):
            if prediction not in self._scored_predictions:
                self._add_score(metric, prediction, part_labels)
        return None

    def _add_statistic(self, statistic: Statistic, operand: MatrixContent) -> None:
        """Record `statistic` as a score if it reduces the errors of an unscored prediction."""
        if operand.column_count > 1 or statistic.name not in _REDUCTIONS | _COMPARISONS:
            return
        predictions = self._by_row_count.get(operand.row_count, ())
        unscored = [item for item in predictions if item not in self._scored_predictions]
        if statistic.name in _REDUCTIONS:
            is_constant = operand.constant_mask[0]
            # A summary of a column or of the predictions themselves is not a score.
            if not is_constant and (
                operand.column_signatures[0] in self._input_signatures
                or self._find_source_prediction(operand)
            ):
                return
        if predictions:
            self.metric_statistics.add(statistic)
        if unscored:
            self._add_score(statistic, unscored[-1], None)

    def _add_generator_sum(self, statistic: Statistic) -> None:
        """Record `statistic` as a score if it compares pairs after an unscored prediction."""
        if not self._by_line:
            return
        latest = max((line[-1] for line in self._by_line.values()), key=attrgetter("index"))
        is_comparison = re.search(
            _PAIRWISE_PATTERN, self.sources.get_statement_text(statistic.location)
        )
        if is_comparison and latest not in self._scored_predictions:
            self._add_score(statistic, latest, None)

    def _add_score(
        self,
        event: Event,
        prediction: Application,
        labels: Matrix | None,
        derived_classes: MatrixContent | None = None,
    ) -> None:
        self._scored_predictions.add(prediction)
        if (fit := prediction.fit) and fit.is_cross_validation:
            return
        # A time series model has no features, so its rows are its labels.
        is_time_series = fit and fit.features and fit.features is fit.labels
        scored = labels or prediction.output if is_time_series else prediction.input
        if not (fit and fit.features and scored):
            self.unidentified_events.append(event)
            return
        view = RowView(scored)
        views = RowView(fit.features), view, view
        self.scores.append(Score(event, prediction.index, fit, *views, labels, derived_classes))

    def _find_source_prediction(self, values: MatrixContent) -> Application | None:
        """Return the prediction of which `values` are a column or an increasing function."""
        candidates = [
            (prediction, prediction.output.content)
            for prediction in reversed(self._by_row_count.get(values.row_count, ()))
            if prediction.output
        ]
        for prediction, output in candidates:
            if values.column_signatures[0] in output.column_signatures:
                return prediction
        column = values.sample[0]
        for prediction, output in candidates if (column != column[0]).any() else ():
            if any(is_monotonic(source, column) for source in output.sample[-2:]):
                return prediction
        return None

    def _find_related_predictions(self, values: MatrixContent) -> list[Application]:
        """Return the predictions that `values` derive from, as by `argmax` or in an ensemble."""
        related: list[Application] = []
        for prediction in reversed(self._by_row_count.get(values.row_count, ())):
            sample = require_not_none(prediction.output).content.sample
            # The argmax of more than two classes need not correlate with any one of them.
            is_similar = len(sample) > 2 or _is_correlated(sample[-1], values.sample[-1])
            is_unscored = prediction not in self._scored_predictions
            if (is_similar and is_unscored) if related else (is_similar or is_unscored):
                related.append(prediction)
        # The other members of an ensemble predict the same rows since the previous score.
        last_index = self.scores[-1].event.index if self.scores else -1
        return related[:1] + [
            prediction
            for prediction in related[1:]
            if prediction.input is related[0].input and prediction.index > last_index
        ]

    def _find_partial_predictions(self, values: Matrix) -> list[Application]:
        """Return the predictions of one line that `values` concatenate, or are a subset of."""
        lines = sorted(self._by_line.values(), key=lambda line: line[-1].index, reverse=True)
        for predictions in lines:
            row_count = 0
            for count, prediction in enumerate(reversed(predictions), 1):
                row_count += prediction.output.row_count if prediction.output else 0
                if row_count == values.row_count:
                    return predictions[-count:]
                if row_count > values.row_count:
                    break
        for *_, prediction in lines:
            if prediction.output and match_columns(values, prediction.output):
                return [prediction]
        return []


@np.errstate(all="ignore")
def _is_correlated(first: Floats, second: Floats) -> bool:
    """Return whether two vectors correlate as an ensemble does with one of its members."""
    return len(first) > 1 and bool(np.corrcoef(first, second)[0, 1] > _MIN_ENSEMBLE_CORRELATION)


def _split_labels(
    labels: Matrix | None, values: Matrix, predictions: list[Application]
) -> Iterator[Matrix | None]:
    """Yield the part of `labels` for each of `predictions`, if `values` concatenate them."""
    column, start = values.content.read_column(values.content.columns[-1]), 0
    for prediction in predictions:
        output = require_not_none(prediction.output).content
        rows, start = np.arange(start, start + output.row_count), start + output.row_count
        is_aligned = start <= len(column) and is_monotonic(
            output.read_column(output.columns[-1]), column[rows]
        )
        if labels and labels.row_count == len(column) and is_aligned and len(predictions) > 1:
            yield Matrix(ConcatenatedContent([RowView(labels, rows)], prediction.index))
        else:
            yield None
