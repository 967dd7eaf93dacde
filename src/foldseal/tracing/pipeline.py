"""The `trace` pipeline: run the program with the recorder, and audit its event log."""

import tempfile
from collections.abc import Callable, Sequence
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

from foldseal.frozen_dataclass import identity_dataclass
from foldseal.results.result import Audit
from foldseal.rules.runner import ResultCollector
from foldseal.rules.trace_subjects import TraceOutcome
from foldseal.tracing import execution
from foldseal.tracing.recorder.log import STATUS_OK_FILE
lazy from foldseal.tracing.analysis import analyze_run
lazy from foldseal.tracing.log_reader import read_run
lazy from foldseal.tracing.notebooks import read_notebook
lazy from foldseal.tracing.sources import ProgramSources

if TYPE_CHECKING:
    from foldseal.tracing.sealed_table import SealedTable

type Program = Callable[[], object] | Sequence[str] | Path


@identity_dataclass
class TraceOptions:
    """The validated options of `trace`."""

    python: str
    timeout: float
    allowed_steps: Sequence[str]
    redirects_output: bool


@identity_dataclass
class TraceResult:
    """The audit of a run. With a `problem`, the run is incomplete and cannot pass."""

    audit: Audit
    problem: str | None
    cause: BaseException | None


def trace_program(
    program: Program, name: str, options: TraceOptions, table: SealedTable | None
) -> TraceResult:
    """Run `program` once, and audit its fits and scores against each other and against `table`."""
    notebook = read_notebook(program) if isinstance(program, Path) else None
    with tempfile.TemporaryDirectory(prefix="foldseal-trace-") as directory_name:
        directory = Path(directory_name)
        (directory / STATUS_OK_FILE).touch()
        run_options = directory, options.timeout, options.redirects_output, _import_analysis
        if notebook:
            failure = execution.run_notebook(notebook, options.python, *run_options)
        elif isinstance(program, Sequence):
            failure = execution.run_command(program, *run_options)
        elif callable(program):
            failure = execution.run_function(program, directory)
        sources, collector = ProgramSources(notebook), ResultCollector()
        run = read_run(directory, sources.resolve_location)
        problem = analyze_run(collector, run, sources, options.allowed_steps, table)
    if failure:
        problem = f"The program {failure.problem}"
    elif run.failure:
        problem = f"The recorder failed ({run.failure}), so the trace is incomplete"
    elif not run.has_started:
        problem = (
            "The recorder did not start. The program must run on Python 3.12 or newer, without "
            "-I, -E or -S, and keep PYTHONPATH"
        )
    audit = Audit(name, collector.to_results())
    return TraceResult(audit, problem and f"{problem}.", failure.cause if failure else None)


def _import_analysis() -> None:
    """Import the analysis and the rules, which takes no extra time while the program runs."""
    import_module(f"{__package__}.analysis")
    ResultCollector().run_rules(TraceOutcome((), (), ()))
