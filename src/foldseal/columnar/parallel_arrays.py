"""Multithreaded factorization and indexing of large arrays."""

from collections.abc import Sequence
from typing import cast

import numpy as np
from numpy.typing import NDArray

from foldseal.columnar.arrays import Ints, Timestamps, downcast_codes, factorize, make_chunk_slices
from foldseal.columnar.threads import map_in_threads, run_for_each_chunk

# Sorting takes several times the input's memory, so a large input is sorted by time range.
_SORT_CHUNK_SIZE = 1 << 19
_MAX_PARTITIONS, _SAMPLE_SIZE = 255, 1 << 14

_TAKE_CHUNK_SIZE = 1 << 18


def build_time_axis(columns: Sequence[Timestamps]) -> tuple[Timestamps, list[Ints]]:
    """Return the sorted distinct timestamps of `columns`, and each column's indices into them."""
    ticks = [column.view(np.int64) for column in columns]
    if not (value_count := sum(map(len, ticks))):
        axis, codes = np.zeros(1, np.int64), [np.empty(0, np.uint8) for _ in ticks]
    elif value_count <= _SORT_CHUNK_SIZE:
        axis, codes = _factorize_ticks(ticks)
    else:
        axis, codes = _factorize_by_partition(ticks, value_count)
    dtype = columns[0].dtype if columns else np.dtype("datetime64[D]")
    return axis.view(dtype), [downcast_codes(column_codes, len(axis)) for column_codes in codes]


def take[Item: np.generic](values: NDArray[Item], indices: Ints) -> NDArray[Item]:
    """Return `values.take(indices)` without an `intp` copy of all `indices`.

    Random access is bound by memory latency, so it gains from each additional thread.
    """
    if len(indices) <= _TAKE_CHUNK_SIZE:
        return cast("NDArray[Item]", values.take(indices))
    result = np.empty(len(indices), values.dtype)

    def take_chunk(chunk: slice) -> None:
        result[chunk] = values.take(indices[chunk])

    run_for_each_chunk(take_chunk, make_chunk_slices(len(indices), _TAKE_CHUNK_SIZE), len(indices))
    return result


def _factorize_ticks(columns: Sequence[Ints]) -> tuple[Ints, list[Ints]]:
    """Return the sorted distinct ticks of `columns`, and each column's indices into them."""
    ticks = np.concatenate(columns)
    codes, category_count = factorize(_downcast_ticks(ticks))
    axis = np.empty(category_count, np.int64)
    axis[codes] = ticks
    return axis, np.split(codes, np.cumsum([len(column) for column in columns])[:-1])


def _factorize_by_partition(columns: Sequence[Ints], value_count: int) -> tuple[Ints, list[Ints]]:
    """Return the same as `_factorize_ticks`, sorting one time range at a time to bound memory."""
    sample = np.sort(
        np.concatenate([column[:: value_count // _SAMPLE_SIZE + 1] for column in columns])
    )
    partition_count = min(value_count // _SORT_CHUNK_SIZE + 1, _MAX_PARTITIONS)
    boundaries = sample[np.arange(1, partition_count) * len(sample) // partition_count]
    partitions = list(map_in_threads(lambda column: _PartitionMap(column, boundaries), columns))

    def factorize_partition(partition_id: int) -> tuple[list[Ints], Ints, list[Ints]]:
        partition_rows = [partition_map.find_rows(partition_id) for partition_map in partitions]
        return partition_rows, *_factorize_ticks(
            [column.take(rows) for column, rows in zip(columns, partition_rows, strict=True)]
        )

    axis, axis_length = np.empty(value_count, np.int64), 0
    codes = [np.empty(len(column), np.uint32) for column in columns]
    for partition_rows, partition_axis, ranks in map_in_threads(
        factorize_partition, range(partition_count), worker_count=2
    ):
        for column_codes, rows, column_ranks in zip(codes, partition_rows, ranks, strict=True):
            column_codes[rows] = column_ranks + np.uint32(axis_length)
        axis[axis_length : (axis_length := axis_length + len(partition_axis))] = partition_axis
    axis.resize(axis_length, refcheck=False)
    return axis, codes


class _PartitionMap:
    """The index of the partition between `boundaries` that each of `ticks` is in."""

    def __init__(self, ticks: Ints, boundaries: Ints) -> None:
        self._partition_ids = np.empty(len(ticks), np.uint8)
        # Each chunk with its range of partitions, which is short if `ticks` are nearly sorted.
        self._chunks: list[tuple[slice, range]] = []
        for chunk in make_chunk_slices(len(ticks), _TAKE_CHUNK_SIZE):
            extremes = [ticks[chunk].min(), ticks[chunk].max()]
            first, last = np.searchsorted(boundaries, extremes, "right").tolist()
            self._partition_ids[chunk] = (
                np.searchsorted(boundaries[first:last], ticks[chunk], "right") + first
            )
            self._chunks.append((chunk, range(first, last + 1)))

    def find_rows(self, partition_id: int) -> Ints:
        """Return the indices of the ticks in the partition `partition_id`."""
        rows = [
            np.flatnonzero(self._partition_ids[chunk] == partition_id) + chunk.start
            for chunk, partition_range in self._chunks
            if partition_id in partition_range
        ]
        return np.concatenate([np.empty(0, np.intp), *rows])


def _downcast_ticks(ticks: Ints) -> Ints:
    """Return `ticks` as 32-bit offsets from their minimum, if the offsets fit in 32 bits.

    32-bit integers are much faster to sort.
    """
    if len(ticks) and int(ticks.max()) - int(min_tick := ticks.min()) < 1 << 32:
        ticks = np.subtract(ticks, min_tick, out=np.empty(len(ticks), np.uint32), casting="unsafe")
    return ticks
