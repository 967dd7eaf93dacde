"""The replay pipeline: baseline run, perturbed runs, determinism check, then the rules."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from foldseal import progress
from foldseal.dataset.schema import normalize_column_name
from foldseal.errors import UsageError
from foldseal.files import PathLike
from foldseal.frozen_dataclass import frozen_dataclass
from foldseal.replaying.baseline import BaselineOutput
from foldseal.replaying.comparison import OutputComparator, RunComparison
from foldseal.replaying.counterexamples import select_counterexamples
from foldseal.replaying.coverage import CounterexampleEvidence, ReplayCoverage
from foldseal.replaying.edits import Perturbation, PerturbationType
from foldseal.replaying.errors import TEMPORARY_PREFIX, RunError
from foldseal.replaying.inputs import ReplayInput, read_replay_input
from foldseal.replaying.options import ReplayOptions
from foldseal.replaying.perturbation import InputPerturber
from foldseal.replaying.runners import ProgramRunner
from foldseal.replaying.schedule import BASELINE_RUN_COUNT, schedule_perturbations
from foldseal.results.formatting import format_count, format_list, quote_value
from foldseal.results.result import Audit, Limitation
from foldseal.rules.replay_subjects import Counterexample, ReplayOutcome
from foldseal.rules.runner import ReadTableStage, ResultCollector, ValidateValuesStage
from foldseal.tables.io.source import get_table_name
from foldseal.tables.io.table_types import FrameLike


def audit_program(
    table: PathLike | FrameLike,
    options: ReplayOptions,
    create_runner: Callable[[ReplayInput], ProgramRunner],
) -> Audit:
    """Replay the program from `create_runner` on perturbed copies of `table`, and audit it."""
    collector = ResultCollector()
    replay_input = collector.run_stage(
        lambda: read_replay_input(table, options), ReadTableStage, ValidateValuesStage
    )
    if replay_input is None:
        return Audit(get_table_name(table), collector.to_results())
    runner, perturber = create_runner(replay_input), InputPerturber(replay_input)
    with progress.start_task("Running the program") as task:
        with _convert_baseline_errors():
            baseline = BaselineOutput(
                replay_input, runner.run_program(perturber.build_identity_edits())
            )
        _validate_allowed_columns(baseline)
        perturbations = schedule_perturbations(baseline, perturber.table)
        task.total, task.completed = len(perturbations) + BASELINE_RUN_COUNT, 1
        executor = _RunExecutor(runner, perturber, OutputComparator(baseline), task, [])
        comparisons = executor.run_perturbations(perturbations)
    source_comparisons = [
        comparison for comparison in comparisons if comparison.perturbation.source_index is not None
    ]
    comparisons = [
        comparison for comparison in comparisons if comparison.perturbation.source_index is None
    ]
    counterexamples = select_counterexamples(baseline, comparisons)
    outcome = ReplayOutcome(
        get_table_name(table),
        counterexamples,
        replay_input.dataset.times is not None,
        options.split_column is not None,
        baseline.creates_label,
        baseline.label_time_indices is not None,
    )
    collector.run_rules(outcome)
    coverage = _compute_coverage(
        baseline, comparisons, counterexamples, len(perturbations) + BASELINE_RUN_COUNT
    )
    if collector.ok:
        _require_source_delays(baseline, source_comparisons)
        _require_output_change(coverage, comparisons)
    collector.add_results(
        *coverage.iter_annotations(),
        *_list_baseline_limitations(baseline),
        *_list_train_limitations(replay_input, comparisons),
        *_list_source_limitations(replay_input, source_comparisons),
        *_list_program_limitations(executor),
        coverage,
    )
    return Audit(get_table_name(table), collector.to_results())


@dataclass
class _PerturbedRunError(Exception):
    """A `RunError` with the perturbation that caused it."""

    perturbation: Perturbation
    error: RunError


@frozen_dataclass
class _RunExecutor:
    """Executor of the scheduled runs, which compares each output with the baseline."""

    runner: ProgramRunner
    perturber: InputPerturber
    comparator: OutputComparator
    task: progress.ProgressTask
    # The perturbations with `may_fail` on which the program failed.
    failed_perturbations: list[Perturbation]

    def run_perturbations(self, perturbations: Sequence[Perturbation]) -> list[RunComparison]:
        """Run `perturbations` and the determinism check, and return the comparisons.

        The unperturbed run is last, so that it detects a column that depends on the wall clock.
        """
        controls = [
            perturbation
            for perturbation in perturbations
            if perturbation.type is PerturbationType.BIAS_TRAIN
        ]
        paired_perturbations = [
            perturbation for perturbation in perturbations if perturbation.permutes_train_labels
        ]
        other_perturbations = [
            perturbation
            for perturbation in perturbations
            if perturbation.type is not PerturbationType.BIAS_TRAIN
            and not perturbation.permutes_train_labels
        ]
        try:
            for control in controls:
                with self._track_run(control):
                    self.comparator.add_control_run(
                        control, self.runner.run_program(self.perturber.build_edits(control))
                    )
            with self._open_worker_map() as worker_map:
                results = [
                    *self._compare_paired_runs(paired_perturbations),
                    *worker_map(self._execute_run, [*other_perturbations, None]),
                ]
        except _PerturbedRunError as failure:
            directory = Path(tempfile.mkdtemp(prefix=TEMPORARY_PREFIX))
            saved_path = self.runner.save_inputs(
                self.perturber.build_edits(failure.perturbation), directory
            )
            description = _describe_perturbation(failure.perturbation, self.perturber.replay_input)
            raise failure.error.to_perturbed_run_error(
                description, saved_path
            ) from failure.error.__cause__
        return [result for result in results if result]

    @contextmanager
    def _open_worker_map(self) -> Iterator[Callable[..., Iterator[RunComparison | None]]]:
        """Yield a `map` function that uses the runner's worker threads, if it has any."""
        if not self.runner.worker_count:
            yield map
            return
        pool = ThreadPoolExecutor(self.runner.worker_count)
        try:
            yield pool.map
        finally:
            # Wait for active runs, which terminate their child processes and delete their files.
            self.runner.terminate_runs()
            pool.shutdown(cancel_futures=True)

    def _execute_run(self, perturbation: Perturbation | None) -> RunComparison | None:
        """Run `perturbation`, or the determinism check if it is None."""
        if perturbation:
            return self._run_perturbation(perturbation, self.comparator)
        self._check_determinism()
        self.task.completed += 1
        return None

    def _run_perturbation(
        self, perturbation: Perturbation, comparator: OutputComparator
    ) -> RunComparison | None:
        """Run the program with `perturbation`, and compare the output using `comparator`.

        Return None if the run fails and `perturbation.may_fail` is true.
        """
        input_edits = self.perturber.build_edits(perturbation)
        with self._track_run(perturbation):
            return comparator.compare_output(
                perturbation, input_edits, self.runner.run_program(input_edits)
            )
        return None

    def _compare_paired_runs(
        self, perturbations: Sequence[Perturbation]
    ) -> Iterator[RunComparison | None]:
        """Run `perturbations`, and compare each output with the output of the first run.

        All of these runs have the same train rows.
        """
        comparator = None
        for perturbation in perturbations:
            if comparator:
                yield self._run_perturbation(perturbation, comparator)
                continue
            with self._track_run(perturbation):
                output = self.runner.run_program(self.perturber.build_edits(perturbation))
                comparator = OutputComparator(BaselineOutput(self.perturber.replay_input, output))

    @contextmanager
    def _track_run(self, perturbation: Perturbation) -> Iterator[None]:
        """Advance the progress count, and record or wrap a `RunError` from `perturbation`."""
        try:
            yield
        except RunError as error:
            if not perturbation.may_fail:
                raise _PerturbedRunError(perturbation, error) from None
            self.failed_perturbations.append(perturbation)
        self.task.completed += 1

    def _check_determinism(self) -> None:
        """Rerun on the unperturbed input, and raise `UsageError` if the output differs."""
        with _convert_baseline_errors():
            output = self.runner.run_program(self.perturber.build_identity_edits())
            columns, has_row_changes = self.comparator.find_nondeterminism(output)
        if has_row_changes:
            raise UsageError(
                "Two runs on the same table returned different rows. Set a random seed."
            )
        if columns:
            raise UsageError(
                f"Two runs on the same table differ in the column {format_list(columns)}, so "
                "it cannot be checked. Set a random seed, or exclude it with --allow-column."
            )


@contextmanager
def _convert_baseline_errors() -> Iterator[None]:
    """Convert a `RunError` from an unperturbed run to a `UsageError`."""
    try:
        yield
    except RunError as error:
        raise error.to_baseline_error() from error.__cause__


def _describe_perturbation(perturbation: Perturbation, replay_input: ReplayInput) -> str:
    """Describe `perturbation` as a clause for an error message."""
    times = replay_input.dataset.times
    if perturbation.type is PerturbationType.BIAS_TRAIN:
        return f"a third of the train rows were {perturbation.type.value}"
    if perturbation.source_index is not None:
        source_name = quote_value(replay_input.sources[perturbation.source_index].spec.name)
        return f"rows of the source {source_name} were {perturbation.type.value}"
    if times and perturbation.cutoff is not None:
        relation = "unlabelled at" if perturbation.type is PerturbationType.RELABEL else "after"
        cutoff = times.format_time(perturbation.cutoff)
        return f"the rows {relation} {cutoff} were {perturbation.type.value}"
    return f"held-out rows were {perturbation.type.value}"


def _compute_coverage(
    baseline: BaselineOutput,
    comparisons: list[RunComparison],
    counterexamples: Sequence[Counterexample],
    run_count: int,
) -> ReplayCoverage:
    """Return the cutoffs and columns that `comparisons` tested, as a `ReplayCoverage`.

    The column of each counterexample in `counterexamples` counts as changed.
    """
    replay_input = baseline.replay_input
    changed_columns = {counterexample.column for counterexample in counterexamples}
    changed_columns = changed_columns.union(
        *(comparison.changed_columns for comparison in comparisons)
    )
    cutoffs = {
        comparison.perturbation.cutoff
        for comparison in comparisons
        if comparison.perturbation.type is not PerturbationType.RELABEL
    }
    # A cutoff before the first output row tests nothing.
    first_output_time = int(baseline.time_indices.min()) // 2
    cutoffs = {cutoff for cutoff in cutoffs if cutoff is not None and cutoff >= first_output_time}
    has_time = replay_input.dataset.times is not None
    return ReplayCoverage(
        run_count,
        baseline.output.row_count,
        len(cutoffs) if has_time else None,
        replay_input.time_count - 1 if has_time else None,
        list(baseline.column_indices),
        [name for name in baseline.column_indices if name not in changed_columns],
        [
            name
            for name in baseline.output.column_names
            if replay_input.options.is_column_allowed(name)
        ],
        [
            CounterexampleEvidence.from_counterexample(counterexample)
            for counterexample in counterexamples
        ],
    )


def _validate_allowed_columns(baseline: BaselineOutput) -> None:
    """Raise `UsageError` if an allowed column is unknown, or is a key or split column."""
    options = baseline.replay_input.options
    names = [*baseline.replay_input.table.column_names, *baseline.output.column_names]
    column_keys = set(map(normalize_column_name, names))
    if missing_names := [
        name for name in options.allowed_columns if normalize_column_name(name) not in column_keys
    ]:
        raise UsageError(
            f"--allow-column names {format_list(missing_names)}, which is in neither the table "
            "nor the program's output."
        )
    if keys := [name for name in options.required_columns if options.is_column_allowed(name)]:
        raise UsageError(f"--allow-column does not apply to the key or split {format_list(keys)}.")


def _require_source_delays(baseline: BaselineOutput, comparisons: list[RunComparison]) -> None:
    """Raise `UsageError` if `comparisons` cannot exclude a leak from an undeclared source delay."""
    for index, source in enumerate(baseline.replay_input.sources):
        source_comparisons = [
            comparison
            for comparison in comparisons
            if comparison.perturbation.source_index == index
        ]
        diffs = [diff for comparison in source_comparisons for diff in comparison.diffs]
        name = source.spec.name
        if diffs:
            column = diffs[0].column
            subject = "The row selection" if column is None else f"The column {quote_value(column)}"
            problem = (
                f"{subject} reads a row of the source {quote_value(name)} at that row's own "
                "timestamp."
            )
        elif len(source.ambiguous_times) and not source_comparisons:
            problem = f"The source {quote_value(name)} shares timestamps with the table."
        else:
            continue
        raise UsageError(
            f"{problem} Such a row may be known only later, like a filing after market close or "
            f"a candle timestamped at its start. Pass --source-delay {name}=SPAN, "
            "the delay from a row's timestamp until it is known, such as 1h, 1d or 0."
        )


def _require_output_change(coverage: ReplayCoverage, comparisons: list[RunComparison]) -> None:
    """Raise `UsageError` if no perturbation changed the output.

    For a program that only filters rows, a change in the rows is sufficient.
    """
    if not coverage.columns and any(comparison.has_row_changes for comparison in comparisons):
        return
    if coverage.never_responded == coverage.columns:
        raise UsageError(
            "No perturbation of the table changed the program's output, so nothing was checked. "
            "The program must read its input table, not a fixed file or a cache."
        )


def _list_train_limitations(
    replay_input: ReplayInput, comparisons: list[RunComparison]
) -> Iterator[Limitation]:
    """Yield a limitation if look-ahead within the train split is untested or inconclusive.

    `comparisons` holds the results of the perturbed runs.
    """
    if replay_input.train_end_time_code and all(
        comparison.perturbation.type is not PerturbationType.PERMUTE_TRAIN
        for comparison in comparisons
    ):
        yield Limitation(
            f"--runs {replay_input.options.runs} is too low to test for look-ahead within train"
        )
    if names := sorted(
        set[str]().union(*(comparison.inconclusive_columns for comparison in comparisons))
    ):
        yield Limitation(
            f"look-ahead within train is inconclusive for fitted columns {format_list(names)}"
        )


def _list_source_limitations(
    replay_input: ReplayInput, comparisons: list[RunComparison]
) -> Iterator[Limitation]:
    """Yield a limitation for each source whose ambiguous times were not all tested."""
    for index, source in enumerate(replay_input.sources):
        cutoffs = {
            comparison.perturbation.cutoff
            for comparison in comparisons
            if comparison.perturbation.source_index == index
        }
        if len(cutoffs) < (time_count := len(source.ambiguous_times)):
            yield Limitation(
                f"{quote_value(source.spec.name)} has no --source-delay, and reading it at its own "
                f"timestamp was tested at {len(cutoffs):,} of {format_count(time_count, 'time')}"
            )


def _list_program_limitations(executor: _RunExecutor) -> Iterator[Limitation]:
    """Yield limitations for tolerated failures, and for frames that the program captures."""
    if executor.failed_perturbations:
        failures = format_count(len(executor.failed_perturbations), "run")
        yield Limitation(f"the program failed in {failures} that test feature selection")
    if names := executor.runner.find_captured_frames():
        # `format_list` would omit all but the first few.
        yield Limitation(
            f"{', '.join(map(quote_value, names))} not perturbed, since not in sources="
        )


def _list_baseline_limitations(baseline: BaselineOutput) -> Iterator[Limitation]:
    """Yield limitations for ambiguous index columns, and for a missing label time."""
    replay_input = baseline.replay_input
    if names := baseline.ambiguous_index_columns:
        yield Limitation(f"{format_list(names)} treated as a saved index, and not examined")
    if (
        replay_input.dataset.times
        and replay_input.labels is not None
        and replay_input.label_time_indices is None
    ):
        yield Limitation(
            "without --label-time in the table, each label is assumed known by the next time"
        )
