"""The schema of a table: column roles, time resolution, read options and applicable metrics."""

from collections.abc import Sequence
from typing import Literal

from foldseal.frozen_dataclass import frozen_dataclass

SPLIT_COLUMN = "split"
# The columns that predictions and exports have in addition to the keys.
FOLD_COLUMN, PREDICTION_COLUMN = "fold", "prediction"
# The key column of a table that has no id or time.
POSITION_COLUMN = "row"
# Refers to the first column, which may be unnamed.
FIRST_COLUMN = "#1"
SPLIT_NAMES = ("train", "validation", "test")
TRAIN, VALIDATION, TEST = range(3)
# The split names that are accepted in a user's table.
SPLIT_ALIASES = {
    **dict.fromkeys(("train", "training", "fit", "训练集"), TRAIN),
    **dict.fromkeys(("validation", "val", "valid", "dev", "验证集"), VALIDATION),
    **dict.fromkeys(("test", "testing", "score", "holdout", "测试集"), TEST),
}
DAY_SECONDS = 86_400

LabelKind = Literal["binary", "classes", "numeric", "none"]
Guarantee = Literal["forward", "interval-disjoint", "disjoint", "resample"]
# The unit of a numeric time: an epoch unit since 1970, or steps of unspecified duration.
TimeUnit = Literal["s", "ms", "us", "ns", "step"]

# The NumPy unit of each precision, from coarse to fine. A period is stored as its start, and a
# step as one second.
PRECISIONS = {
    "year": "Y",
    "quarter": "M",
    "month": "M",
    "week": "D",
    "day": "D",
    "second": "s",
    "millisecond": "ms",
    "microsecond": "us",
    "nanosecond": "ns",
    "step": "s",
}

# The first metric of each tuple is the default.
BINARY_METRICS = ("auc", "log_loss", "brier_score", "average_precision", "error_rate")
MULTICLASS_METRICS = ("error_rate", "balanced_accuracy", "log_loss")
REGRESSION_METRICS = ("mean_squared_error", "mean_absolute_error", "rank_ic")
METRIC_NAMES = tuple(dict.fromkeys(BINARY_METRICS + MULTICLASS_METRICS + REGRESSION_METRICS))


@frozen_dataclass
class GroupPattern:
    """A group that is the first capture of `regex` in `column`."""

    column: str
    regex: str

    @property
    def group_name(self) -> str:
        """The name of the derived column, which a frozen directory stores."""
        return f"{self.column}_group"


@frozen_dataclass
class Roles:
    """Column names by role."""

    ids: tuple[str, ...] = ()
    time: str | None = None
    label_time: str | None = None
    groups: tuple[str, ...] = ()
    label: str | None = None
    # The patterns of those `groups` that are derived from another column.
    group_patterns: tuple[GroupPattern, ...] = ()

    @property
    def key_columns(self) -> list[str]:
        """The id columns and the time column."""
        return deduplicate_names(*self.ids, self.time)

    @property
    def non_label_columns(self) -> list[str]:
        """The key, label time and group columns. A derived group is listed as its source."""
        sources = {pattern.group_name: pattern.column for pattern in self.group_patterns}
        groups = (sources.get(name, name) for name in self.groups)
        return deduplicate_names(*self.key_columns, self.label_time, *groups)

    @property
    def columns(self) -> list[str]:
        """Every column that has a role."""
        return deduplicate_names(*self.non_label_columns, self.label)

    def to_key_roles(self) -> Roles:
        return Roles(self.ids, self.time)


@frozen_dataclass
class TimeResolution:
    """Precision of a table's times, and whether they have a time zone."""

    precision: str = "day"
    has_time_zone: bool = False

    @property
    def is_calendar(self) -> bool:
        """Whether times are dates or longer periods."""
        return self.precision in ("year", "quarter", "month", "week", "day")

    @property
    def is_step_index(self) -> bool:
        return self.precision == "step"

    @property
    def dtype(self) -> str:
        return f"datetime64[{PRECISIONS[self.precision]}]"


@frozen_dataclass
class ReadOptions:
    """Options for reading a file that cannot be inferred from its content."""

    encoding: str | None = None
    date_format: str | None = None
    sheet: str | None = None
    time_unit: TimeUnit | None = None
    # Whether the first row is data. The columns are then named `#1`, `#2` and so on.
    no_header: bool = False
    # Tokens that are read as null, in addition to the standard ones.
    missing_values: tuple[str, ...] = ()


def normalize_column_name(name: str) -> str:
    """Return `name` in the form used for matching, which ignores case and outer whitespace."""
    return name.strip().casefold()


def deduplicate_names(*names: str | None) -> list[str]:
    """Return the distinct `names` in order, omitting None."""
    return list(dict.fromkeys(name for name in names if name is not None))


def is_text_encoding(name: str) -> bool:
    """Return whether `name` is a text encoding that Python supports."""
    try:
        "a".encode(name)
    except LookupError, ValueError:
        return False
    return True


def get_applicable_metrics(
    label_kind: LabelKind, *, has_two_classes: bool, has_numeric_classes: bool, is_panel: bool
) -> tuple[str, ...]:
    """Return the metrics that apply to `label_kind`, with the default first.

    `has_two_classes` and `has_numeric_classes` describe the development classes if `label_kind` is
    "classes". Classes that are all numbers, such as counts, also allow regression metrics.
    """
    regression_metrics = tuple(name for name in REGRESSION_METRICS if is_panel or name != "rank_ic")
    if label_kind == "none":
        return ()
    if label_kind == "numeric":
        return regression_metrics
    names: tuple[str, ...] = MULTICLASS_METRICS
    if label_kind == "binary" or has_two_classes:
        names = (*BINARY_METRICS, "balanced_accuracy")
    if label_kind == "classes" and has_numeric_classes:
        names += regression_metrics
    return names


def find_positive_class(classes: Sequence[str], declared_class: str | None) -> int | None:
    """Return the index of the positive class in the binary `classes`, or None.

    The positive class is `declared_class` if that is set, and otherwise the class named 1, true or
    yes.
    """
    if declared_class is not None:
        return classes.index(declared_class) if declared_class in classes else None
    names = [name.casefold() for name in classes]
    candidates = [index for index, name in enumerate(names) if name in ("1", "true", "yes")]
    # If the other class is 2 or more, 1 is an ordinal and not the positive class.
    if len(candidates) != 1 or (
        (other_class := names[1 - candidates[0]]).isdecimal() and int(other_class) > 1
    ):
        return None
    return candidates[0]
