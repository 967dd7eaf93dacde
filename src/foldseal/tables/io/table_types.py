"""The types that are accepted as table arguments."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Protocol, Self, runtime_checkable

from numpy.typing import ArrayLike

from foldseal.dataset.schema import SPLIT_NAMES
from foldseal.errors import UsageError
from foldseal.files import PathLike
from foldseal.frozen_dataclass import identity_dataclass

type FrameLike = PandasFrame | ArrowStream | LazyFrame | NumpyArray | ScipySparseMatrix

type LabelsLike = PathLike | FrameLike | ArrayLike

type TableLike = PathLike | FrameLike | SplitTables

# The display name of an in-memory table in findings.
FRAME_NAME = "frame"
# The name of the column of separate labels, unless the caller specifies one.
_DEFAULT_LABEL_COLUMN = "label"


@runtime_checkable
class ArrowStream(Protocol):
    """A frame that implements the Arrow C stream interface, as in Polars, Arrow and DuckDB."""

    def __arrow_c_stream__(self) -> object: ...


@runtime_checkable
class LazyFrame(Protocol):
    """An unevaluated Polars query."""

    def collect_schema(self) -> Iterable[str]: ...

    def select(self, columns: object, /) -> Self: ...

    def head(self, rows: int, /) -> Self: ...

    def collect(self) -> ArrowStream: ...


class PandasFrame(Protocol):
    """A structural type for a pandas DataFrame, which avoids importing pandas."""

    @property
    def columns(self) -> object: ...

    @property
    def index(self) -> object: ...

    @property
    def iloc(self) -> object: ...


class NumpyArray(Protocol):
    """A structural type for a NumPy array. Only `check` accepts it as a table."""

    @property
    def strides(self) -> object: ...


@runtime_checkable
class ScipySparseMatrix(Protocol):
    """A structural type for a SciPy sparse matrix. Only `check` accepts it as a table."""

    def tocoo(self) -> object: ...


@identity_dataclass
class SplitTables:
    """A split with one table per side, which is read as one concatenated table."""

    train: PathLike | FrameLike | None = None
    validation: PathLike | FrameLike | None = None
    test: PathLike | FrameLike | None = None
    # By split code, the labels that are passed separately. They are read as `label_column`.
    labels_by_split: Mapping[int, LabelsLike] = frozendict()
    label_column: str = _DEFAULT_LABEL_COLUMN

    @property
    def tables_by_split(self) -> dict[int, PathLike | FrameLike]:
        """The provided tables, by split code."""
        tables = (getattr(self, name) for name in SPLIT_NAMES)
        return {code: table for code, table in enumerate(tables) if table is not None}


def add_separate_labels(
    tables: SplitTables, side_labels: Iterable[LabelsLike | None], label_column: str | None
) -> tuple[SplitTables, str | None]:
    """Return `tables` with `side_labels`, which are in split order, and the label column's name."""
    labels_by_split = {
        code: labels for code, labels in enumerate(side_labels) if labels is not None
    }
    if not labels_by_split:
        return tables, label_column
    for code in labels_by_split.keys() - tables.tables_by_split.keys():
        raise UsageError(f"--{SPLIT_NAMES[code]}-labels requires --{SPLIT_NAMES[code]}.")
    unlabelled_codes = [
        code for code in [*tables.tables_by_split][:-1] if code not in labels_by_split
    ]
    if unlabelled_codes and not label_column:
        raise UsageError(
            "Only the last side may lack labels. Pass "
            f"--{SPLIT_NAMES[unlabelled_codes[0]]}-labels, or --label COL if that table "
            "contains them."
        )
    label_column = label_column or _DEFAULT_LABEL_COLUMN
    return replace(tables, labels_by_split=labels_by_split, label_column=label_column), label_column
