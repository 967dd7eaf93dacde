"""Run the benchmarks, and print their tables as Markdown."""

import argparse
import compileall
import tempfile
from pathlib import Path

import baselines
import commands
import extension
import features
import foldseal
import history
import plans
import predict
import replay
import scores
import sources
import tracing

SECTIONS = {
    "folds": baselines.benchmark_folds,
    "grading": baselines.benchmark_grading,
    "verbs": commands.benchmark_commands,
    "shapes": commands.benchmark_shapes,
    "scaling": commands.benchmark_scaling,
    "features": features.benchmark_features,
    "leaks": features.benchmark_leaks,
    "history": history.benchmark_history,
    "extension": extension.benchmark_extension,
    "large": plans.benchmark_large_plans,
    "python": plans.benchmark_python_api,
    "scores": scores.benchmark_scores,
    "predict": predict.benchmark_predict,
    "sources": sources.benchmark_sources,
    "replay": replay.benchmark_replay,
    "trace": tracing.benchmark_tracing,
}


def resolve_existing_path(text):
    return Path(text).resolve(strict=True)


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("sections", nargs="*", help=f"any of {', '.join(SECTIONS)}; by default all")
parser.add_argument(
    "--script", type=resolve_existing_path, help="runs the course's script: FILE DIR"
)
parser.add_argument(
    "--polars", type=resolve_existing_path, help="the Polars baseline: FILE DIR OUT_FILE"
)
parser.add_argument(
    "--data", type=resolve_existing_path, help="directory in which to cache the panels"
)
arguments = parser.parse_args()
if unknown_sections := set(arguments.sections) - SECTIONS.keys():
    parser.error(f"unknown section {min(unknown_sections)!r}")

# Compile the bytecode, as installation does, so that compilation is not timed.
compileall.compile_dir(Path(foldseal.__file__).parent, quiet=1)
with tempfile.TemporaryDirectory() as temporary_directory:
    for name in arguments.sections or SECTIONS:
        SECTIONS[name](
            arguments.data or Path(temporary_directory), arguments.script, arguments.polars
        )
