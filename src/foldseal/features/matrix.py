"""The feature matrix, which is written in blocks of rows and read one column at a time."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from tempfile import SpooledTemporaryFile
from threading import Lock
from typing import Self

import numpy as np

from foldseal.columnar.arrays import Floats, Ints, is_strictly_increasing
from foldseal.columnar.threads import map_in_background_thread
from foldseal.dataset.selection import RowSelection
from foldseal.errors import UsageError
from foldseal.frozen_dataclass import identity_dataclass

# Larger matrices spill to an anonymous temporary file, which bounds memory use.
MAX_IN_MEMORY_BYTES = 160 << 20
# Larger tables are processed serially, because each thread holds several full-length arrays.
MAX_ROWS_FOR_THREADS = 2_000_000
_BYTES_PER_VALUE = 8


class SpoolFile:
    """A thread-safe, append-only store of float arrays."""

    def __init__(self, file: SpooledTemporaryFile[bytes]) -> None:
        self._file, self._lock, self._end_offset = file, Lock(), 0

    def append_array(self, values: Floats) -> int:
        """Write `values` at the end of the file, and return their byte offset."""
        with self._lock:
            offset = self._file.seek(self._end_offset)
            try:
                self._end_offset += self._file.write(np.ascontiguousarray(values).data)
            except OSError as error:
                raise UsageError(
                    f"Cannot write the features to a temporary file: {error.strerror}. Set "
                    "TMPDIR to a directory with 8 free bytes per feature value, or pass "
                    "--keys-only."
                ) from error
        return offset

    def read_into_buffer(self, buffer: Floats, offset: int) -> None:
        """Fill `buffer` with the bytes that start at `offset`."""
        with self._lock:
            self._file.seek(offset)
            self._file.readinto(buffer.data)


@contextmanager
def open_spool_file() -> Iterator[SpoolFile]:
    """Yield a spool that stays in memory until it exceeds `MAX_IN_MEMORY_BYTES`."""
    with SpooledTemporaryFile(MAX_IN_MEMORY_BYTES) as file:
        yield SpoolFile(file)


@identity_dataclass
class SpooledBlock:
    """A block of rows, stored as the byte offset of each column in the spool."""

    column_offsets: Ints
    row_count: int

    @classmethod
    def from_columns(cls, spool: SpoolFile, columns: Floats) -> Self:
        """Append `columns`, of shape (column count, row count), to `spool`."""
        column_count, row_count = columns.shape
        return cls(
            spool.append_array(columns) + np.arange(column_count) * row_count * _BYTES_PER_VALUE,
            row_count,
        )


@identity_dataclass
class FeatureMatrix:
    """Encoded feature columns, indexed by their position in `column_names`."""

    column_names: Sequence[str]
    spool: SpoolFile
    blocks: Sequence[SpooledBlock]
    row_selections: tuple[RowSelection, ...] = ()

    @cached_property
    def row_count(self) -> int:
        return (
            self.row_selections[-1].row_count
            if self.row_selections
            else sum(block.row_count for block in self.blocks)
        )

    @property
    def column_indices(self) -> range:
        return range(len(self.column_names))

    def __getitem__(self, column: int) -> Floats:
        """Read the selected rows of `column` into a new array."""
        encoded_values, start = np.empty(sum(block.row_count for block in self.blocks)), 0
        for block in self.blocks:
            self.spool.read_into_buffer(
                encoded_values[start : start + block.row_count], int(block.column_offsets[column])
            )
            start += block.row_count
        for rows in self.row_selections:
            encoded_values = rows.take(encoded_values)
        return encoded_values

    def select_columns(self, column_indices: Sequence[int]) -> Self:
        """Return a view of the columns at `column_indices`."""
        blocks = [
            SpooledBlock(block.column_offsets[list(column_indices)], block.row_count)
            for block in self.blocks
        ]
        return replace(
            self,
            column_names=[self.column_names[column] for column in column_indices],
            blocks=blocks,
        )

    def select_rows(self, rows: RowSelection) -> Self:
        """Return a view of `rows`. The selection is applied each time a column is read."""
        if rows.row_count == self.row_count and is_strictly_increasing(rows.to_indices()):
            return self
        return replace(self, row_selections=(*self.row_selections, rows))

    def partition_rows(self, selections: Sequence[RowSelection]) -> list[FeatureMatrix]:
        """Return one matrix for each of `selections`.

        Unlike `select_rows`, this copies the rows, so reading a partition takes time proportional
        to its own size.
        """
        offsets = np.empty((len(selections), len(self.column_names)), np.int64)
        for column in self.column_indices:
            encoded_values = self[column]
            offsets[:, column] = [
                self.spool.append_array(rows.take(encoded_values)) for rows in selections
            ]
        return [
            FeatureMatrix(
                self.column_names, self.spool, [SpooledBlock(column_offsets, rows.row_count)]
            )
            for column_offsets, rows in zip(offsets, selections, strict=True)
        ]


def submit_background_task[Result](task: Callable[[], Result], row_count: int) -> Future[Result]:
    """Run `task` on another thread, and return its future.

    If `row_count` exceeds `MAX_ROWS_FOR_THREADS`, wait for the task, to limit peak memory.
    """
    (future,) = map_in_background_thread(lambda _: task(), [None])
    if row_count > MAX_ROWS_FOR_THREADS:
        future.result()
    return future
