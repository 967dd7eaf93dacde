"""Detection of a frame's type, without importing its library."""

import sys
from enum import Enum, auto

from foldseal.tables.io.table_types import ArrowStream, LazyFrame


class FrameType(Enum):
    """The supported types of in-memory tables and queries."""

    PANDAS = auto()
    POLARS = auto()
    # A Polars LazyFrame, or a query with the same interface.
    LAZY = auto()
    DUCKDB = auto()
    # An Arrow table, or any other object with the Arrow C stream interface.
    ARROW = auto()


def detect_frame_type(value: object) -> FrameType | None:
    """Return the type of the frame `value`, or None if it is not a frame."""
    if is_library_instance(value, "pandas", "DataFrame"):
        return FrameType.PANDAS
    if is_library_instance(value, "polars", "DataFrame"):
        return FrameType.POLARS
    if is_library_instance(value, "duckdb", "DuckDBPyRelation"):
        return FrameType.DUCKDB
    if isinstance(value, LazyFrame):
        return FrameType.LAZY
    return FrameType.ARROW if isinstance(value, ArrowStream) else None


def is_frame(value: object) -> bool:
    return detect_frame_type(value) is not None


def is_pandas_frame(value: object) -> bool:
    return detect_frame_type(value) is FrameType.PANDAS


def is_library_instance(value: object, library: str, class_name: str) -> bool:
    """Return whether `value` is a `library.class_name`, without importing `library`."""
    return library in sys.modules and isinstance(value, getattr(sys.modules[library], class_name))
