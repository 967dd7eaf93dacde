"""Selection of the `FrameAdapter` for a frame's library."""

from typing import Any

from foldseal.errors import UsageError
from foldseal.tables.frames.arrow import wrap_arrow_stream
from foldseal.tables.frames.base import FrameAdapter
from foldseal.tables.frames.detection import (
    FrameType,
    detect_frame_type,
    is_library_instance,
)
from foldseal.tables.io.source import is_path
lazy from foldseal.tables.frames.pandas import PandasAdapter
lazy from foldseal.tables.frames.polars import PolarsAdapter


def from_native(frame: Any) -> FrameAdapter:
    """Return the adapter for `frame`. This evaluates a query, and consumes a stream."""
    match detect_frame_type(frame):
        case FrameType.PANDAS:
            return PandasAdapter(frame)
        case FrameType.POLARS:
            return PolarsAdapter(frame, was_lazy=False)
        case FrameType.LAZY if is_library_instance(frame, "polars", "LazyFrame"):
            return PolarsAdapter(frame.collect(), was_lazy=True)
        case FrameType.DUCKDB | FrameType.ARROW:
            return wrap_arrow_stream(frame)
    description = "a path. Read the file first" if is_path(frame) else type(frame).__name__
    raise UsageError(f"Expected a frame of pandas, Polars, Arrow or DuckDB, not {description}.")
