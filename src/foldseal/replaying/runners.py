"""Runners that execute the audited program, a Python function or a command, on edited inputs."""

import os
import re
import shutil
import tempfile
import threading
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from itertools import product
from pathlib import Path
from typing import Protocol

import numpy as np
import pyarrow as pa
lazy import pyarrow.parquet

from foldseal.columnar import arrow
from foldseal.columnar.arrays import Floats
from foldseal.columnar.threads import WORKER_COUNT
from foldseal.dataset.schema import ReadOptions, deduplicate_names
from foldseal.errors import UsageError
from foldseal.files import PathLike
from foldseal.replaying.captured_frames import find_captured_frames
from foldseal.replaying.edits import InputEdits, TableEdit
from foldseal.replaying.errors import TEMPORARY_PREFIX, RunError
from foldseal.replaying.file_writers import create_file_writer, is_always_rewritten
from foldseal.replaying.frame_writers import FrameEditor, NativeFrame, to_frame_like
from foldseal.replaying.inputs import InMemoryTable, ReplayInput
from foldseal.replaying.options import ReplayOptions
from foldseal.replaying.process_limits import ProcessLimits, run_process
from foldseal.results.formatting import format_list
from foldseal.results.result import FindingError
from foldseal.tables.frames.detection import (
    is_pandas_frame,
)
from foldseal.tables.io.source import get_suffix, open_table
from foldseal.tables.io.table_types import FrameLike

DEFAULT_TIMEOUT = 600.0
INPUT_PLACEHOLDER, OUTPUT_PLACEHOLDER = "input", "output"
_GZIP_MAGIC = b"\x1f\x8b"
# The output size limit is the base plus this many bytes for each input row.
_OUTPUT_BYTES_PER_ROW, _BASE_OUTPUT_BYTES = 100_000, 1 << 30


class ProgramRunner(Protocol):
    """The interface through which a replay executes a program."""

    # The maximum number of concurrent runs. With 0, runs are sequential on the caller's thread.
    worker_count: int

    def run_program(self, input_edits: InputEdits) -> InMemoryTable:
        """Return the program's output for `input_edits`. Raise `RunError` if there is none."""

    def save_inputs(self, input_edits: InputEdits, directory: Path) -> Path:
        """Write the edited table and sources to `directory`, and return the table's path."""

    def find_captured_frames(self) -> list[str]:
        """Return the names of frames that the program can read, but that are not perturbed."""

    def terminate_runs(self) -> None:
        """Terminate the active runs."""


def read_output(
    output: PathLike | FrameLike, options: ReplayOptions, encodings: Sequence[str | None] = (None,)
) -> InMemoryTable:
    """Load the program's `output` with the first of `encodings` that can read it."""
    roles = options.roles
    role_columns = deduplicate_names(*options.required_columns, roles.label, roles.label_time)
    # A program that reads a file without a header may write one.
    header_modes = dict.fromkeys([options.read_options.no_header, False])
    for encoding, no_header in product(encodings, header_modes):
        try:
            with open_table(
                output, roles.key_columns, ReadOptions(encoding, no_header=no_header)
            ) as reader:
                return InMemoryTable.from_reader(
                    reader,
                    role_columns,
                    _extract_float_columns(output),
                    options.read_options.missing_values,
                )
        except FindingError as error:
            problem = error.finding.problem
    raise RunError("returned a table that cannot be read", problem)


class FunctionRunner:
    """Runner of a Python function. Runs are sequential, since it may not be thread-safe."""

    worker_count = 0

    def __init__(
        self,
        function: Callable[..., object],
        table: FrameEditor,
        sources: Mapping[str, FrameEditor],
        options: ReplayOptions,
    ) -> None:
        self._function, self._options = function, options
        self._table_editor, self._source_editors = table, sources

    def run_program(self, input_edits: InputEdits) -> InMemoryTable:
        """Call the function on edited copies of the frames, and return its output."""
        frame = self._table_editor(input_edits.table_edit)
        edits = zip(self._source_editors.items(), input_edits.source_edits, strict=True)
        sources = {name: editor(edit) for (name, editor), edit in edits}
        # Save the index first, since the function may mutate its frame.
        index = (
            frame.index if is_pandas_frame(frame) and not self._options.roles.key_columns else None
        )

        def compute_output() -> InMemoryTable:
            # A lazy frame is evaluated when it is read, so the timeout must cover the read.
            return read_output(
                to_frame_like(self._function(frame, **sources), index), self._options
            )

        return self._call_with_timeout(compute_output)

    def save_inputs(self, input_edits: InputEdits, directory: Path) -> Path:
        """Write the edited frames to `directory` as Parquet, and return the table's path."""
        edits = zip(self._source_editors.values(), input_edits.source_edits, strict=True)
        for name, (editor, edit) in zip(self._source_editors, edits, strict=True):
            self._write_parquet(editor, edit, directory / f"source-{name}.parquet")
        return self._write_parquet(
            self._table_editor, input_edits.table_edit, directory / "table.parquet"
        )

    def find_captured_frames(self) -> list[str]:
        return find_captured_frames(self._function, self._source_editors)

    def terminate_runs(self) -> None:
        """Do nothing, since Python cannot terminate a running function."""

    def _call_with_timeout(self, call: Callable[[], InMemoryTable]) -> InMemoryTable:
        """Return the result of `call`. Raise `RunError` if it fails or exceeds the timeout."""
        timeout_seconds, future = self._options.timeout, Future[InMemoryTable]()

        def run_call() -> None:
            try:
                future.set_result(call())
            except (Exception, SystemExit) as error:
                future.set_exception(error)

        if timeout_seconds is None:
            run_call()
        else:
            thread = threading.Thread(target=run_call, daemon=True)
            thread.start()
            thread.join(timeout_seconds)
        if not future.done():
            detail = (
                "The function keeps running until it returns or Python exits. Increase --timeout "
                "if needed."
            )
            raise RunError(f"did not finish in {timeout_seconds:g} s", detail)
        if (error := future.exception()) and not isinstance(error, RunError):
            raise RunError("failed", f"It raised {type(error).__name__}: {error}") from error
        return future.result()

    def _write_parquet(self, editor: FrameEditor, edit: TableEdit, path: Path) -> Path:
        """Write the frame that `editor` builds for `edit` to `path`, and return `path`."""
        frame = to_frame_like(editor(edit), None)
        try:
            table = pa.Table.from_pandas(frame) if is_pandas_frame(frame) else pa.table(frame)
        except pa.ArrowException:
            # Parquet cannot store a column of mixed objects, so write them as strings.
            loaded_table = read_output(frame, self._options)
            arrays: list[arrow.Array] = [
                loaded_table.arrays[column_index]
                for column_index in range(len(loaded_table.column_names))
            ]
            table = pa.table(arrays, loaded_table.column_names)
        pyarrow.parquet.write_table(table, path)
        return path


def validate_placeholders(command: Sequence[str], options: ReplayOptions) -> None:
    """Raise `UsageError` unless `command` has a placeholder for each input and the output.

    A command that read the original file would always pass.
    """
    names = [INPUT_PLACEHOLDER, OUTPUT_PLACEHOLDER, *(source.name for source in options.sources)]
    if len(set(names)) < len(names):
        raise UsageError(
            "Source names must be unique, and must not be 'input' or 'output': "
            f"{format_list(names[2:])}."
        )
    placeholders = [f"{{{name}}}" for name in names]
    if missing := [
        placeholder
        for placeholder in placeholders
        if not any(placeholder in argument for argument in command)
    ]:
        raise UsageError(
            f"The command lacks {format_list(missing)}. It must read the table from {{input}} "
            "and each source from {STEM}, and write to {output}, as in: "
            "python features.py {input} {output}"
        )


class CommandRunner:
    """Runner of an external command. Each run has its own temporary directory."""

    worker_count = WORKER_COUNT

    def __init__(self, command: Sequence[str], table: Path, replay_input: ReplayInput) -> None:
        """Create a writer for `table` and for each source, and set the process limits."""
        options = self._options = replay_input.options
        self._command, self._stop_event = command, threading.Event()
        self._paths = {INPUT_PLACEHOLDER: table}
        self._writers = [
            create_file_writer(
                table, replay_input.table, options.required_columns, options.read_options
            )
        ]
        for source in replay_input.sources:
            path = self._paths[source.spec.name] = Path(str(source.spec.table))
            read_options = options.source_read_options
            self._writers.append(
                create_file_writer(
                    path, source.table, [source.spec.known_time_column], read_options
                )
            )
        is_compound = table.suffix.lower() == ".gz" or get_suffix(table) != table.suffix.lower()
        suffixes = table.suffixes[-2:] if is_compound else [table.suffix]
        self._suffix = ".parquet" if table.is_dir() else "".join(suffixes)
        max_output_bytes = _BASE_OUTPUT_BYTES + _OUTPUT_BYTES_PER_ROW * replay_input.row_count
        self._process_limits = ProcessLimits(
            options.timeout or DEFAULT_TIMEOUT, max_output_bytes, self._stop_event
        )

    def run_program(self, input_edits: InputEdits) -> InMemoryTable:
        """Run the command on edited copies of the files, and return its output."""
        with tempfile.TemporaryDirectory(prefix=TEMPORARY_PREFIX) as name:
            directory = Path(name)
            output = directory / f"{OUTPUT_PLACEHOLDER}{self._suffix}"
            paths = self._write_inputs(input_edits, directory) | {OUTPUT_PLACEHOLDER: output}
            placeholder_pattern = re.compile("|".join(re.escape(f"{{{name}}}") for name in paths))
            arguments = [
                placeholder_pattern.sub(lambda match: os.fspath(paths[match[0][1:-1]]), argument)
                for argument in self._command
            ]
            run_process(arguments, directory / "printed", output, self._process_limits)
            if not output.exists() or (output.is_file() and not output.stat().st_size):
                raise RunError(
                    "wrote nothing to {output}",
                    "The command must write its output table to that path.",
                )
            # A program may write UTF-8 even if its input has another encoding, such as GBK.
            encodings = list(dict.fromkeys([None, self._options.read_options.encoding]))
            return read_output(_fix_gzip_suffix(output), self._options, encodings)

    def save_inputs(self, input_edits: InputEdits, directory: Path) -> Path:
        return self._write_inputs(input_edits, directory)[INPUT_PLACEHOLDER]

    def find_captured_frames(self) -> list[str]:
        return []

    def terminate_runs(self) -> None:
        self._stop_event.set()

    def _write_inputs(self, input_edits: InputEdits, directory: Path) -> dict[str, Path]:
        """Write the edited inputs under `directory`, and return their paths by placeholder.

        File names are preserved, since a program may depend on them.
        """
        paths, edits = dict[str, Path](), (input_edits.table_edit, *input_edits.source_edits)
        for (name, original_path), writer, edit in zip(
            self._paths.items(), self._writers, edits, strict=True
        ):
            input_directory = directory / (
                INPUT_PLACEHOLDER if name == INPUT_PLACEHOLDER else f"source-{len(paths)}"
            )
            input_directory.mkdir()
            path = paths[name] = input_directory / original_path.absolute().name
            if (
                edit.kept_rows is None
                and not edit.source_indices
                and not is_always_rewritten(original_path)
            ):
                shutil.copyfile(original_path, path)
            else:
                writer(edit, path)
        return paths


def _extract_float_columns(output: NativeFrame) -> dict[int, Floats]:
    """Return the float64 columns of a pandas `output`, to avoid Arrow's scan for nulls."""
    columns = enumerate(output.items()) if is_pandas_frame(output) else ()
    return {
        column_index: column.to_numpy()
        for column_index, (_, column) in columns
        if column.dtype == np.float64
    }


def _fix_gzip_suffix(output: Path) -> Path:
    """Rename `output` from `.gz` to `.txt` if it is not compressed, and return its path.

    Only some programs infer the compression from the file suffix.
    """
    if get_suffix(output) != ".gz" or not output.is_file():
        return output
    with output.open("rb") as file:
        is_compressed = file.read(len(_GZIP_MAGIC)) == _GZIP_MAGIC
    return output if is_compressed else output.rename(output.with_suffix(".txt"))
