"""Comparison of a run's fits and scores with the folds and splits of a frozen directory."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from foldseal.artifacts.test_labels import is_labels_file
from foldseal.rules.trace_subjects import CodeLocation, SealedOutcome, TestRowUse, UnsealedScore
from foldseal.tracing.events import Application, Event, Fit, Statistic, TracedRun
from foldseal.tracing.held_out import ScoreClassifier
from foldseal.tracing.lineage import Lineage
from foldseal.tracing.matrices import Matrix
from foldseal.tracing.scores import Score, iter_fold_sides
from foldseal.tracing.sealed_table import LocatedRows, SealedFold, SealedTable
from foldseal.tracing.sources import format_relative_path


@dataclass
class SealedAnalyzer:
    """Assigns each fit and score of a run to a sealed fold or split."""

    table: SealedTable
    lineage: Lineage
    # The steps that `fitted-on-held-out` reports or allows.
    reported_steps: set[CodeLocation]
    used_statistics: Mapping[Score, Sequence[Statistic]]
    # The name of the fold or split of each fit and score that has one.
    fold_names: dict[Event, str] = field(default_factory=dict)
    # The fits and the scores whose rows were not found in the table.
    unidentified_events: list[Event] = field(default_factory=list)
    unidentified_scores: list[Event] = field(default_factory=list)

    def analyze_run(self, run: TracedRun, classifier: ScoreClassifier) -> SealedOutcome:
        unsealed_scores, test_row_uses = list[UnsealedScore](), list[TestRowUse]()
        # A search within a sealed fold's fit side may draw its own folds, so it is checked last.
        for score in sorted(classifier.held_out_scores, key=lambda score: score.is_search):
            if not (score.is_search and self._is_within_fold(score.fit)):
                unsealed_scores += self._check_score(score, test_row_uses)
        for fit in run.list_events(Fit):
            if fit.plan:
                unsealed_scores += self._check_plan(fit)
            elif fit.learned_steps or not fit.is_step:
                test_row_uses += self._check_fit(fit)
        opened_label_files = [
            (format_relative_path(path), location)
            for path, location in run.opened_files.items()
            if _has_test_labels(path)
        ]
        return SealedOutcome(unsealed_scores, test_row_uses, opened_label_files)

    def _is_within_fold(self, fit: Fit) -> bool:
        name = self.fold_names.get(fit)
        return name is not None and name not in ("validation", "test")

    def _check_plan(self, fit: Fit) -> Iterator[UnsealedScore]:
        """Check a call of `Plan.predict`, which matches its rows to its own plan."""
        contract_sha256, plan_name = fit.plan or ("", "")
        is_folds = fit.plan_split == "folds"
        is_same_plan = plan_name == self.table.plan_name or not is_folds
        if contract_sha256 == self.table.contract_sha256 and is_same_plan:
            self.fold_names[fit] = "every fold" if is_folds else str(fit.plan_split)
        else:
            yield UnsealedScore(fit.location, fit.name)

    def _check_fit(self, fit: Fit) -> Iterator[TestRowUse]:
        rows = fit.features and self.table.locate_rows(fit.features, fit.labels, self.lineage)
        if not rows:
            self.unidentified_events.append(fit)
        elif count := rows.count_test_rows():
            yield TestRowUse(fit.location, fit.name, count)
        elif rows.unmatched_count:
            self.unidentified_events.append(fit)
        for matrix in filter(None, fit.stopping_sets):
            if not (rows := self.table.locate_rows(matrix, None, self.lineage)):
                self.unidentified_events.append(fit)
            elif count := rows.count_test_rows():
                yield TestRowUse(fit.location, fit.name, count, "stopped early")

    def _check_score(self, score: Score, test_row_uses: list[TestRowUse]) -> list[UnsealedScore]:
        """Return the first fold of `score` that is not sealed, and record a score on test rows."""
        fit, location = score.fit, score.event.location
        if fit.plan:
            return []
        fit_rows, scored_rows = (
            self.table.locate_rows(view.matrix, labels, self.lineage)
            for view, labels in ((score.fit_rows, fit.labels), (score.scored_rows, score.labels))
        )
        if not (fit_rows and scored_rows):
            self.unidentified_scores.append(score.event)
            return []
        if not score.has_folds and (count := scored_rows.count_test_rows()):
            test_row_uses.append(TestRowUse(location, fit.name, count, "scored"))
        if score.has_folds and not fit.folds:
            return [UnsealedScore(location, fit.name)]
        names: list[str] = []
        for sides in _iter_sides(score, fit_rows, scored_rows):
            fold, extra_counts = self._find_nearest_fold(*sides, len(names))
            if any(extra_counts):
                return [UnsealedScore(location, fit.name, fold.name, *extra_counts)]
            if steps := list(self._iter_steps_outside_fold(score, fold)):
                return steps
            names.append(fold.name)
        name = names[0] if len(names) == 1 else f"{len(names):,} folds"
        self.fold_names |= {score.event: name, fit: name}
        return []

    def _iter_steps_outside_fold(self, score: Score, fold: SealedFold) -> Iterator[UnsealedScore]:
        """Yield the steps before the model that learned from rows outside `fold`."""
        states = self.lineage.list_ancestors(score.scored_rows, score.fit_rows.row_count)
        calls = (state.call for state in states if isinstance(state.call, Application))
        fits = dict.fromkeys(call.fit for call in calls if call.method == "transform")
        steps: list[tuple[Event, Matrix | None, Matrix | None]] = [
            (fit, fit.features, fit.labels) for fit in fits if fit and fit.learned_steps
        ]
        # A grouped statistic's only column may be the label.
        steps += [
            (statistic, statistic.input, statistic.input if statistic.output else None)
            for statistic in self.used_statistics.get(score, ())
        ]
        for step, features, labels in steps:
            if not features or step.location in self.reported_steps:
                continue
            rows = self.table.locate_rows(features, labels, self.lineage)
            count = rows.count_outside(fold.fit) if rows else features.row_count - len(fold.fit)
            if count > 0:
                yield UnsealedScore(step.location, step.name, fold.name, count, is_step=True)

    def _find_nearest_fold(
        self, fit_rows: LocatedRows, scored_rows: LocatedRows, expected_index: int
    ) -> tuple[SealedFold, tuple[int, int]]:
        """Return the fold that lacks the fewest of the rows, and how many each side lacks."""
        folds, results = self.table.folds, []
        # Folds are usually used in order, so the search starts at the expected one.
        for index in np.roll(np.arange(len(folds)), -expected_index):
            fold = folds[index]
            counts = fit_rows.count_outside(fold.fit), scored_rows.count_outside(fold.scored)
            if not any(counts):
                return fold, counts
            results.append((fold, counts))
        return min(results, key=lambda result: result[1][::-1])


def _has_test_labels(path: Path) -> bool:
    """Return whether `path` is a readable test-labels file."""
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as stream:
                return is_labels_file(stream)
    return False


def _iter_sides(
    score: Score, fit_rows: LocatedRows, scored_rows: LocatedRows
) -> Iterator[tuple[LocatedRows, LocatedRows]]:
    """Yield the two sides of each fold of `score`."""
    if not score.has_folds:
        yield fit_rows, scored_rows
        return
    for fit_indices, scored_indices in iter_fold_sides(score.fit, score.fit_rows.matrix.row_count):
        yield fit_rows.select_rows(fit_indices), scored_rows.select_rows(scored_indices)
