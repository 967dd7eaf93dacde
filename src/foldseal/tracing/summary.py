"""The evidence of a traced run: its fits, its scores and the data files that it opened."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import field
from pathlib import Path
from typing import Literal, NamedTuple, Self

from foldseal.frozen_dataclass import frozen_dataclass
from foldseal.results.evidence import NULLABLE, Evidence, ReportSection
from foldseal.results.formatting import format_count
from foldseal.rules.trace_subjects import CodeLocation
from foldseal.tracing.events import Event, Fit, TracedRun
from foldseal.tracing.held_out import ScoreClassifier
from foldseal.tracing.sources import format_relative_path

_MAX_DEFAULT_ROWS = 20
_MAX_LISTED_FOLDS = 3
_SYSTEM_DIRECTORIES = "/proc/", "/sys/", "/dev/", "/etc/", "/usr/"

type CallKind = Literal["fit", "score", "train score", "cross-validation"]


@frozen_dataclass
class CallSummary(Evidence):
    """The `call_count` fits or scores of one estimator on one line."""

    kind: CallKind
    file: str
    cell: int | None
    line: int
    estimator: str
    call_count: int
    # The smallest and the largest row count, or None if the rows are unknown.
    min_rows: int | None = field(metadata=NULLABLE)
    max_rows: int | None = field(metadata=NULLABLE)
    folds: list[str] | None

    def format_row(self, has_many_files: bool) -> tuple[str, str]:
        location = f"cell {self.cell}:{self.line}" if self.cell else f"line {self.line}"
        if has_many_files and not self.cell:
            location = f"{self.file}:{self.line}"
        rows = "unknown rows" if self.max_rows is None else format_count(self.max_rows, "row")
        folds = self.folds or []
        parts = [
            f"{self.kind} of {self.estimator}",
            rows if self.min_rows == self.max_rows else f"{self.min_rows:,} to {rows}",
            *([f"{self.call_count:,} times"] if self.call_count > 1 else []),
            *(folds if len(folds) <= _MAX_LISTED_FOLDS else [f"{len(folds):,} sealed folds"]),
        ]
        return location, ", ".join(parts)


@frozen_dataclass
class RunSummary(Evidence):
    """The calls of a run, in order, and the files that the user's code read."""

    calls: list[CallSummary]
    opened_files: list[str]

    @classmethod
    def from_run(
        cls,
        run: TracedRun,
        classifier: ScoreClassifier,
        fold_names: Mapping[Event, str] | None,
    ) -> Self:
        """Summarize `run`. `fold_names` has the sealed fold of each event, if there is a table."""
        groups = defaultdict[tuple[CallKind, str, CodeLocation], list[_Call]](list)
        for call in sorted(_iter_calls(run, classifier), key=lambda call: call.event.index):
            groups[call.kind, call.estimator, call.event.location].append(call)
        paths = filter(_is_data_file, run.opened_files)
        return cls(
            [_summarize_calls(calls, fold_names) for calls in groups.values()],
            list(map(format_relative_path, paths)),
        )

    def build_sections(self) -> Iterator[ReportSection]:
        has_many_files = len({call.file for call in self.calls}) > 1
        sections = {
            "Fits and scores": [call.format_row(has_many_files) for call in self.calls],
            "Files": [("opened", path) for path in self.opened_files],
        }
        for title, rows in sections.items():
            yield ReportSection(title, rows[:_MAX_DEFAULT_ROWS])
            yield ReportSection(title, rows[_MAX_DEFAULT_ROWS:], verbose_only=True)
            if len(rows) > _MAX_DEFAULT_ROWS:
                yield ReportSection(title, [("total", f"{len(rows):,}")])


class _Call(NamedTuple):
    """One fit or score. `row_count` is None if its rows are unknown."""

    event: Event
    kind: CallKind
    estimator: str
    row_count: int | None


def _iter_calls(run: TracedRun, classifier: ScoreClassifier) -> Iterator[_Call]:
    """Yield the fits of `run`, and then the scores that are not a cross-validation."""
    for fit in run.list_events(Fit):
        kind: CallKind = "cross-validation" if fit.is_cross_validation else "fit"
        yield _Call(fit, kind, fit.name, fit.features.row_count if fit.features else None)
    held_out_scores = set(classifier.held_out_scores)
    for score in classifier.scores:
        if not score.has_folds:
            kind = "score" if score in held_out_scores else "train score"
            yield _Call(score.event, kind, score.fit.name, score.scored_rows.row_count)


def _summarize_calls(calls: list[_Call], fold_names: Mapping[Event, str] | None) -> CallSummary:
    """Return the summary of `calls`, which have the same kind, estimator and location."""
    file, line, cell, _ = calls[0].event.location
    row_counts = [call.row_count for call in calls if call.row_count is not None]
    folds = None
    if fold_names is not None:
        folds = list(dict.fromkeys(filter(None, (fold_names.get(call.event) for call in calls))))
    return CallSummary(
        calls[0].kind,
        file,
        cell,
        line,
        calls[0].estimator,
        len(calls),
        min(row_counts, default=None),
        max(row_counts, default=None),
        folds,
    )


def _is_data_file(path: Path) -> bool:
    """Return whether `path` is a regular file outside the system and cache directories."""
    is_system_file = path.as_posix().startswith(_SYSTEM_DIRECTORIES) or ".cache" in path.parts
    return not is_system_file and path.is_file()
