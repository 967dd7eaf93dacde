"""The test labels of `score --pool`: finding each generation's table, and reading it."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Self

from foldseal.artifacts.chain import Generation
from foldseal.artifacts.test_labels import is_labels_file
from foldseal.dataset.schema import ReadOptions
from foldseal.errors import UsageError
from foldseal.files import open_regular_file
from foldseal.frozen_dataclass import identity_dataclass
from foldseal.results.formatting import format_count, format_list, format_path
from foldseal.results.result import FailureNote, FindingError, Note
from foldseal.rules.runner import ResultCollector
from foldseal.scoring.comparison import ModelEvaluator
from foldseal.scoring.pooled_inputs import ScoredGeneration, read_key_times
from foldseal.scoring.prediction_reader import PredictionReader
from foldseal.scoring.scorer import create_test_evaluator
from foldseal.scoring.test_labels import require_labels_file
from foldseal.tables.io.arrow import ParquetReader
from foldseal.tables.io.source import get_reader_factory, get_table_name, is_path, materialize_table
from foldseal.tables.io.table_types import TableLike


@identity_dataclass
class LabelSources:
    """The arguments of `--test-labels`, in any order."""

    # Each must belong to a generation of the chain.
    tables: list[TableLike]
    # The test-labels files of each directory argument. Those of other splits are ignored.
    files_by_directory: dict[Path, list[Path]]

    @classmethod
    def from_arguments(cls, arguments: Sequence[TableLike]) -> Self:
        """List each directory among `arguments`. Raise `UsageError` for a missing path."""
        tables, files_by_directory = list[TableLike](), {}
        for argument in arguments:
            require_labels_file(argument)
            if is_path(argument) and (files := _list_labels_files(Path(argument))):
                files_by_directory[Path(argument)] = files
            else:
                tables.append(materialize_table(argument))
        return cls(tables, files_by_directory)

    def validate_count(self, scored: Sequence[Generation], max_count: int) -> None:
        """Raise `UsageError` for fewer tables than `scored`, or for more than `max_count`."""
        count = len(self.tables)
        if count > max_count or (count < len(scored) and not self.files_by_directory):
            raise UsageError(
                f"--pool has {format_count(count, 'table')} of --test-labels but needs one for "
                f"each scored generation: {format_list(item.display_path for item in scored)}. "
                "Pass one for each, or the directory with the files that `audit freeze` wrote."
            )


def read_pooled_labels(
    collector: ResultCollector, generations: Sequence[ScoredGeneration], sources: LabelSources
) -> list[ModelEvaluator]:
    """Return an evaluator for each of `generations`. The list is incomplete after a finding."""
    evaluators = []
    tables = _assign_label_tables(collector, generations, sources)
    for item, table in zip(generations, tables, strict=True):
        if evaluator := _create_evaluator(collector, item, table):
            evaluators.append(evaluator)
        else:
            collector.add_results(
                FailureNote(f"{get_table_name(table)} was read as the test labels of {item.path}.")
            )
    return evaluators


def _list_labels_files(directory: Path) -> list[Path]:
    """Return the test-labels files in `directory`, or none if it is a file or a Parquet table."""
    paths = []
    for path in sorted(directory.iterdir()) if directory.is_dir() else ():
        # If an unreadable file is needed, its generation is reported as having no labels.
        with suppress(FindingError), open_regular_file(path, path.name) as stream:
            if is_labels_file(stream):
                paths.append(path)
    return [] if all(get_reader_factory(path) is ParquetReader for path in paths) else paths


def _create_evaluator(
    collector: ResultCollector, item: ScoredGeneration, table: TableLike
) -> ModelEvaluator | None:
    return create_test_evaluator(collector, item.reader, item.task, table, item.record.method)


def _assign_label_tables(
    collector: ResultCollector, generations: Sequence[ScoredGeneration], sources: LabelSources
) -> list[TableLike]:
    """Return the table of `sources` that ends with the test set of each of `generations`.

    The table arguments that end with none are assigned in order, so that reading reports the cause.
    """
    reader = generations[-1].reader
    index_by_last_time = {item.last_time: index for index, item in enumerate(generations)}
    assigned: dict[int, TableLike] = {}
    unassigned = []
    for table in sources.tables:
        last_time = _read_last_time(reader, table)
        index = None if last_time is None else index_by_last_time.get(last_time)
        if index is None or index in assigned:
            unassigned.append(table)
        else:
            assigned[index] = table
    files_by_last_time = defaultdict[int | None, list[Path]](list)
    for paths in sources.files_by_directory.values():
        for path in paths:
            files_by_last_time[_read_last_time(reader, path)].append(path)
    for index, item in enumerate(generations):
        if index in assigned:
            continue
        if candidates := files_by_last_time[item.last_time]:
            assigned[index] = _select_committed_file(item, candidates)
        elif unassigned:
            assigned[index] = unassigned.pop(0)
        else:
            directories = format_list(map(format_path, sources.files_by_directory))
            raise UsageError(
                f"No --test-labels file in {directories} has the test keys of {item.path}. Restore "
                "that file, or pass it too."
            )
    if unassigned:
        collector.add_results(
            Note(
                f"The labels in {format_list(map(get_table_name, unassigned))} were not used. The "
                "test rows of an unscored generation are in the test set of the next."
            )
        )
    return [assigned[index] for index in range(len(generations))]


def _read_last_time(reader: PredictionReader, table: TableLike) -> int | None:
    """Return the last time of `table`. The read options do not apply if `freeze` wrote it."""
    for read_options in (ReadOptions(), reader.read_options):
        if len(times := read_key_times(reader, table, read_options)):
            return int(times.max())
    return None


def _select_committed_file(item: ScoredGeneration, candidates: Sequence[Path]) -> Path:
    """Return the first of `candidates` that matches the contract of `item`, or else the last.

    Another split of the same period can keep its labels in the same directory.
    """
    *others, last = candidates
    return next((path for path in others if _create_evaluator(ResultCollector(), item, path)), last)
