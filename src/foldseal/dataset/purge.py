"""Label spans, and the purge inequality that both purging and leak detection use."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike

from foldseal.columnar.arrays import (
    Floats,
    Ints,
    Mask,
    fits_lookup_table,
    get_code_dtype,
    make_chunk_slices,
    unique,
)
from foldseal.dataset.dataset import TimeColumns
from foldseal.dataset.schema import DAY_SECONDS
from foldseal.results.formatting import format_count

_CHUNK_ROWS = 1 << 16


def find_purge_violations(label_time: ArrayLike, first_score_time: ArrayLike) -> Mask:
    """Return a mask of where `label_time` is not strictly before `first_score_time`."""
    return np.greater_equal(np.asarray(label_time), np.asarray(first_score_time))


def find_interval_overlaps(
    time_codes: Ints, label_time_codes: Ints, score_time_codes: Ints, score_label_time_codes: Ints
) -> Mask:
    """Return a mask of the rows whose label interval overlaps that of a scored row.

    The intervals are closed: [`time_codes`, `label_time_codes`] for the tested rows, and
    [`score_time_codes`, `score_label_time_codes`] for the scored rows.
    """
    # The cost must not depend on the axis length, or many small folds would take quadratic time.
    min_code = int(score_time_codes.min())
    if fits_lookup_table(
        slot_count := int(score_time_codes.max()) - min_code + 1,
        len(time_codes) + len(score_time_codes),
    ):
        score_slots, query_slots = (
            score_time_codes.astype(np.int64) - min_code + 1,
            np.clip(label_time_codes.astype(np.int64) - min_code + 1, 0, slot_count),
        )
    else:
        starts = unique(score_time_codes)
        slot_count = len(starts)
        score_slots, query_slots = (
            np.searchsorted(starts, codes, "right")
            for codes in (score_time_codes, label_time_codes)
        )
    max_label_times = np.full(slot_count + 1, -1, np.int32)
    np.maximum.at(max_label_times, score_slots, score_label_time_codes.astype(np.int32))
    # The running maximum is the latest label time of the scored rows that start by each time.
    return find_purge_violations(np.maximum.accumulate(max_label_times)[query_slots], time_codes)


def compute_span_range(times: TimeColumns) -> tuple[float, float]:
    """Return the minimum and maximum label span of `times`, in seconds."""
    extremes = _to_seconds(
        times, np.array([(spans.min(), spans.max()) for spans in _iter_spans(times)])
    )
    return float(extremes.min()), float(extremes.max())


def compute_span_seconds(times: TimeColumns) -> Floats:
    """Return the label span of each row of `times`, in seconds."""
    return np.concatenate([_to_seconds(times, spans) for spans in _iter_spans(times)])


def compute_span_ticks(times: TimeColumns) -> Ints:
    """Return each row's label span in the unit of `times.axis`. No span may be negative."""
    ticks = times.axis.view(np.int64)
    spans = np.empty(len(times.time_codes), get_code_dtype(int(ticks[-1]) - int(ticks[0])))
    for chunk, chunk_spans in _iter_tick_differences(times, ticks):
        spans[chunk] = chunk_spans
    return spans


def format_span(seconds: float) -> str:
    """Format `seconds` as days if it is a whole number of them, and as seconds otherwise."""
    days, remainder = divmod(seconds, DAY_SECONDS)
    return f"{seconds:,.15g} seconds" if remainder else format_count(int(days), "day")


def _iter_spans(times: TimeColumns) -> Iterator[Ints]:
    """Yield the label spans in the unit of `_get_span_unit`, in chunks that fit the CPU cache."""
    ticks = times.axis.astype(f"datetime64[{_get_span_unit(times)}]", copy=False).view(np.int64)
    return (spans for _, spans in _iter_tick_differences(times, ticks))


def _iter_tick_differences(times: TimeColumns, ticks: Ints) -> Iterator[tuple[slice, Ints]]:
    """Yield each chunk's slice and label spans. `ticks` is the time axis as integers."""
    for chunk in make_chunk_slices(len(times.time_codes), _CHUNK_ROWS):
        yield chunk, ticks.take(times.label_time_codes[chunk]) - ticks.take(times.time_codes[chunk])


def _get_span_unit(times: TimeColumns) -> str:
    """Return the NumPy unit of spans. Years and months vary in length, so they use days."""
    unit = np.datetime_data(times.axis.dtype)[0]
    return "D" if unit in ("Y", "M") else unit


def _to_seconds(times: TimeColumns, spans: Ints) -> Floats:
    """Convert `spans` from the unit of `_get_span_unit` to seconds."""
    seconds: Floats = spans.astype(f"timedelta64[{_get_span_unit(times)}]") / np.timedelta64(1, "s")
    return seconds
