"""Evidence: the typed facts that an audit establishes, and their JSON serialization."""

from collections.abc import Iterable, Mapping
from dataclasses import Field, fields
from enum import Enum
from typing import Any, ClassVar, Literal, NamedTuple, get_args

from foldseal.frozen_dataclass import frozen_dataclass

# Field metadata: serialize None as null instead of omitting the key.
NULLABLE = {"nullable": True}
# Field metadata: the field is only for human-readable formats, and is omitted from JSON.
NOT_IN_JSON = {"hidden": True}
MAX_TIMELINE_LANES = 10


class ReportSection(NamedTuple):
    """A titled list of (name, value) rows. Reports merge sections with the same title.

    If `verbose_only`, the text report shows these rows only with `--verbose`.
    """

    title: str
    rows: list[tuple[str, str]]
    verbose_only: bool = False


class Evidence:
    """The base class of evidence.

    A subclass is a frozen dataclass whose field names are its keys in the JSON report.
    """

    __dataclass_fields__: ClassVar[dict[str, Field[Any]]]
    in_json: ClassVar[bool] = True
    # Whether a text report of several audits, which otherwise has only verdicts, shows it.
    spans_directories: ClassVar[bool] = False

    def build_sections(self) -> Iterable[ReportSection]:
        """Return the sections that show this evidence in human-readable reports."""
        return ()


SegmentType = Literal["fit", "purged", "scored", "labels"]


class TimelineSegment(NamedTuple):
    """A range within a lane. `start` and `stop` are fractions of the timeline's width."""

    kind: SegmentType
    start: float
    stop: float


class TimelineLane(NamedTuple):
    """One split or fold of a timeline, with its row counts by label."""

    name: str
    segments: list[TimelineSegment]
    counts: dict[str, int]


@frozen_dataclass
class Timeline(Evidence):
    """A diagram of splits or folds.

    `first` and `last` label the ends of the axis. Without times, lanes have only their counts.
    If `verbose_only`, the text report shows the diagram only with `--verbose`.
    """

    in_json = False

    title: str
    first: str
    last: str
    lanes: list[TimelineLane]
    omitted_lane_count: int = 0
    verbose_only: bool = False

    @property
    def segment_types(self) -> list[SegmentType]:
        """The segment types that occur in the lanes, in legend order."""
        used_types = {segment.kind for lane in self.lanes for segment in lane.segments}
        return [
            segment_type for segment_type in get_args(SegmentType) if segment_type in used_types
        ]


def merge_sections(evidence: Iterable[Evidence], verbose: bool) -> list[ReportSection]:
    """Return the non-empty sections of `evidence`, merged by title.

    Sections that are `verbose_only` are included only if `verbose`.
    """
    rows_by_title: dict[str, list[tuple[str, str]]] = {}
    for item in evidence:
        for section in item.build_sections():
            if verbose or not section.verbose_only:
                rows_by_title.setdefault(section.title, []).extend(section.rows)
    return [ReportSection(title, rows) for title, rows in rows_by_title.items() if rows]


def to_json(evidence: Iterable[Evidence]) -> dict[str, Any]:
    """Merge `evidence` into one JSON object. A later key replaces an earlier one."""
    return {
        key: value
        for item in evidence
        if item.in_json
        for key, value in _to_json_object(item).items()
    }


def _to_json_object(item: Evidence) -> dict[str, object]:
    """Serialize the fields of `item`, applying `NULLABLE` and `NOT_IN_JSON`."""
    json_object = {}
    for field in fields(item):
        value = getattr(item, field.name)
        if field.metadata != NOT_IN_JSON and (value is not None or field.metadata == NULLABLE):
            json_object[field.name] = _to_json_value(value)
    return json_object


def _to_json_value(value: object) -> object:
    """Convert `value` recursively to JSON-compatible types."""
    if isinstance(value, Evidence):
        return _to_json_object(value)
    if isinstance(value, Mapping):
        return {key: _to_json_value(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_to_json_value(item) for item in value]
    return value.value if isinstance(value, Enum) else value
