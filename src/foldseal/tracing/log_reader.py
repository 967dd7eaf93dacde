"""Reading the logs of all processes of a traced run, and merging them into typed events."""

import json
from collections.abc import Callable
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np

from foldseal.rules.trace_subjects import CodeLocation
from foldseal.tracing.events import (
    Application,
    Event,
    Fit,
    Metric,
    Ranking,
    RecordedFold,
    SplitCall,
    Statistic,
    TracedRun,
)
from foldseal.tracing.matrices import (
    ArrayReference,
    ConcatenatedContent,
    Matrix,
    MatrixContent,
    RowView,
    StackedContent,
    read_array,
)
from foldseal.tracing.recorder.log import ARRAYS_SUFFIX, EVENTS_SUFFIX, STATUS_OK_FILE


def read_run(directory: Path, resolve_location: Callable[[str, int], CodeLocation]) -> TracedRun:
    """Read the logs in `directory`. `resolve_location` converts a file name and a line."""
    # A killed process may leave an incomplete last line.
    records = [
        json.loads(line)
        for path in directory.glob(f"*{EVENTS_SUFFIX}")
        for line in path.read_bytes().split(b"\n")[:-1]
    ]
    reader = _EventReader(directory, resolve_location)
    for record in sorted(records, key=itemgetter("time")):
        del record["time"]
        reader.add_record(record.pop("kind"), record)
    reader.complete_rankings()
    if not (directory / STATUS_OK_FILE).exists():
        reader.run.failure = reader.run.failure or "its log could not be written"
    return reader.run


class _EventReader:
    """Converts records to events, replacing ids with the objects that they name."""

    def __init__(
        self, directory: Path, resolve_location: Callable[[str, int], CodeLocation]
    ) -> None:
        self._directory, self._resolve_location = directory, resolve_location
        self.run = TracedRun()
        self._contents: dict[str, MatrixContent] = {}
        self._matrices: dict[str | None, Matrix] = {}
        # By id, and the latest one by its settings.
        self._fits: dict[str | None, Fit] = {}
        # The event index, vectors and scores of the correlations of one line between two fits.
        self._correlations: dict[object, tuple[int, list[Matrix], list[float]]] = {}

    def add_record(self, kind: str, record: dict[str, Any]) -> None:
        run = self.run
        match kind:
            case "start":
                run.has_started = True
            case "plan":
                run.uses_plan = True
            case "failure":
                run.failure = run.failure or record["description"]
            case "library":
                run.untraced_libraries.add(record["name"])
            case "open":
                location = self._resolve_location(*record["location"])
                run.opened_files.setdefault(Path(record["path"]), location)
            case "content" if record["id"] not in self._contents:
                self._add_content(record)
            case "matrix" if record["id"] not in self._matrices:
                labels = self._resolve_optional_reference(record["row_labels"])
                matrix = Matrix(self._contents[record["content"]], record["names"], labels)
                self._matrices[record["id"]] = matrix
                run.matrices.append(matrix)
            case "subset" if record["id"] not in self._matrices:
                rows = read_array(*self._resolve_reference(record["rows"]), np.int64)
                parent = self._matrices[record["parent"]]
                content = ConcatenatedContent([RowView(parent, rows)], len(run.events))
                self._matrices[record["id"]] = Matrix(content, parent.names)
            case "correlation" if vector := self._matrices.get(record["input"]):
                self._add_correlation(record, vector)
            case "fit" | "application" | "split" | "metric" | "statistic" | "ranking":
                run.events.append(self._build_event(kind, record))

    def _add_content(self, record: dict[str, Any]) -> None:
        file_stem, offset = record["arrays"]
        self.run.reduced_matrix_count += record["is_reduced"]
        self._contents[record["id"]] = MatrixContent(
            len(self.run.events),
            record["row_count"],
            record["column_count"],
            record["column_indices"],
            self._directory / f"{file_stem}{ARRAYS_SUFFIX}",
            offset,
            record["texts"],
        )

    def _add_correlation(self, record: dict[str, Any], vector: Matrix) -> None:
        """Add `vector` to the ranking that its line is computing, or start a ranking."""
        location = self._resolve_location(*record["location"])
        key = location, vector.row_count, len(self._fits)
        if key not in self._correlations:
            self._correlations[key] = len(self.run.events), [], []
            self.run.events.append(
                Ranking(len(self.run.events), location, record["name"], None, None)
            )
        _, vectors, scores = self._correlations[key]
        vectors.append(vector)
        scores.append(record["score"])

    def complete_rankings(self) -> None:
        """Give each ranking from `_add_correlation` its columns and scores."""
        for index, vectors, scores in self._correlations.values():
            names = [vector.get_column_name(0) or "" for vector in vectors]
            content = StackedContent([vector.content for vector in vectors], vectors[0].row_count)
            output = Matrix(StackedContent([np.array(scores)], len(scores)))
            event = self.run.events[index]
            self.run.events[index] = Ranking(
                index, event.location, event.name, Matrix(content, names), output
            )

    def _build_event(self, kind: str, record: dict[str, Any]) -> Event:
        record |= {
            "index": len(self.run.events),
            "location": self._resolve_location(*record["location"]),
        }
        for name in record.keys() & {"features", "labels", "input", "output"}:
            record[name] = self._matrices.get(record[name])
        for name in record.keys() & {"inputs", "outputs", "stopping_sets"}:
            record[name] = list(map(self._matrices.get, record[name]))
        if record.get("folds"):
            record["folds"] = [
                RecordedFold(self._resolve_optional_reference(fit), self._resolve_reference(scored))
                for fit, scored in record["folds"]
            ]
        if kind == "fit":
            return self._build_fit(record)
        if "fit" in record:
            record["fit"] = self._fits.get(record.pop("settings", None) or record["fit"])
        event_types: dict[str, Callable[..., Event]] = {
            "application": Application,
            "split": SplitCall,
            "metric": Metric,
            "statistic": Statistic,
            "ranking": Ranking,
        }
        return event_types[kind](**{"name": kind} | record)

    def _build_fit(self, record: dict[str, Any]) -> Fit:
        fit_id, previous_fit = record.pop("id"), self._fits.get(record.pop("previous_fit", None))
        if previous_fit and previous_fit.features and (features := record["features"]):
            record["features"] = _append_batch(previous_fit.features, features, record["index"])
        fit = self._fits[fit_id] = Fit(**record)
        if not fit.is_cross_validation:
            self._fits[fit.settings] = fit
        return fit

    def _resolve_optional_reference(self, reference: list[Any] | None) -> ArrayReference | None:
        return self._resolve_reference(reference) if reference else None

    def _resolve_reference(self, reference: list[Any]) -> ArrayReference:
        file_stem, offset, count = reference
        return self._directory / f"{file_stem}{ARRAYS_SUFFIX}", offset, count


def _append_batch(previous: Matrix, batch: Matrix, event_index: int) -> Matrix:
    """Return the rows of a fit on `previous` that continues on `batch`, without repeating one."""
    content = previous.content
    if not isinstance(content, ConcatenatedContent):
        content = ConcatenatedContent([RowView(previous)], event_index)
    if content.has_content(batch.content):
        return previous
    return Matrix(content.append_view(RowView(batch), event_index), batch.names)
