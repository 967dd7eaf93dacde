"""Comparison of the files that a column of paths refers to."""

import hashlib
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from foldseal import progress
from foldseal.columnar import arrow
from foldseal.columnar.arrays import Ints
from foldseal.dataset.dataset import Dataset
from foldseal.features.loading import iter_column_batches
from foldseal.files import make_unreadable_file_error, open_regular_file
from foldseal.frozen_dataclass import identity_dataclass
from foldseal.results.formatting import format_path
from foldseal.results.result import Finding, FindingError
from foldseal.tables.io.table import TableReader


@identity_dataclass
class FileContents:
    """The content of each row's file, as a code that is equal for equal bytes."""

    # -1 if the row has no path, or its file is empty or cannot be read.
    content_codes: Ints
    # The reason that each missing or unreadable file cannot be read.
    errors: list[Finding]
    # The number of rows that have no path or an empty file.
    empty_count: int


def read_file_contents(reader: TableReader, dataset: Dataset, column_name: str) -> FileContents:
    """Compare the files in `column_name`. A path is relative to the table that contains it."""
    paths = _read_paths(reader, dataset, column_name)
    sizes, errors = dict[Path, int](), list[Finding]()
    distinct_paths = [path for path in dict.fromkeys(paths) if path]
    with progress.start_task("Opening the files", len(distinct_paths)) as task:
        for path in distinct_paths:
            try:
                sizes[path] = _read_size(path)
            except FindingError as error:
                errors.append(error.finding)
            task.completed += 1
    codes = _assign_content_codes(sizes, errors)
    return FileContents(
        np.array([codes.get(path, -1) if path else -1 for path in paths], np.int64),
        errors,
        sum(path is None or sizes.get(path) == 0 for path in paths),
    )


def _read_paths(reader: TableReader, dataset: Dataset, column_name: str) -> Sequence[Path | None]:
    """Return the path in each row of `dataset`, or None for an empty cell."""
    location = dataset.location
    directories = [
        (first_row, Path(part.file).parent) for first_row, part in location.parts or [(0, location)]
    ]
    (column_index,) = reader.locate_columns([column_name]).values()
    cells: list[str] = []
    for values in iter_column_batches(reader, column_index):
        # A list or struct column has no string representation, and counts as empty.
        texts = arrow.make_null_array(len(values))
        with suppress(NotImplementedError, ValueError):
            texts = arrow.cast(values, arrow.STRING_TYPE)
        cells += arrow.trim_whitespace(texts).to_pylist()
    return [
        next(directory for first_row, directory in reversed(directories) if first_row <= row)
        / cells[row]
        if cells[row]
        else None
        for row in location.get_source_rows(dataset.row_count).tolist()
    ]


def _read_size(path: Path) -> int:
    """Return the size of the regular file `path`, or raise `FindingError` if it is unreadable."""
    name = format_path(path)
    try:
        with open_regular_file(path, name) as file:
            return file.seek(0, 2)
    except OSError, ValueError:
        raise _make_read_error(name) from None


def _compute_digest(path: Path) -> bytes:
    """Return the SHA-256 of `path`, or raise `FindingError` if it is unreadable."""
    name = format_path(path)
    try:
        with open_regular_file(path, name) as file:
            return hashlib.file_digest(file, "sha256").digest()
    except OSError:
        raise _make_read_error(name) from None


def _make_read_error(name: str) -> FindingError:
    return make_unreadable_file_error(name, f"The file {name} cannot be read.")


def _assign_content_codes(sizes: dict[Path, int], errors: list[Finding]) -> dict[Path, int]:
    """Return a code for each non-empty file in `sizes`, and append read failures to `errors`.

    A file with a unique size has no duplicate, so it is not hashed.
    """
    size_counts = Counter(sizes.values())
    codes, codes_by_content = dict[Path, int](), dict[tuple[int, bytes], int]()
    with progress.start_task("Comparing the files", len(sizes)) as task:
        for path, size in sizes.items():
            task.completed += 1
            if not size:
                continue
            try:
                digest = _compute_digest(path) if size_counts[size] > 1 else b""
            except FindingError as error:
                errors.append(error.finding)
                continue
            codes[path] = codes_by_content.setdefault((size, digest), len(codes_by_content))
    return codes
