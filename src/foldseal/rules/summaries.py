"""Summary evidence about a split: statistics, baselines and timelines.

A dataset without times has no timeline of its splits, and its folds have only row counts.
"""

from collections.abc import Iterator, Mapping

import numpy as np

from foldseal.columnar import arrow
from foldseal.columnar.arrays import compute_mean, find_run_starts, indices_to_mask, unique
from foldseal.dataset.dataset import Dataset, Labels, Split, TimeColumns, require_not_none
from foldseal.dataset.schema import DAY_SECONDS, TRAIN, TimeResolution
from foldseal.dataset.selection import RangeSelection, RowSelection
from foldseal.frozen_dataclass import frozen_dataclass
from foldseal.results.evidence import (
    Evidence,
    ReportSection,
    SegmentType,
    Timeline,
    TimelineLane,
    TimelineSegment,
)
from foldseal.results.formatting import format_count, format_list, format_statistic, truncate_value
from foldseal.results.result import MAX_EXAMPLES, Note
from foldseal.rules.runner import ResultCollector
lazy from foldseal.splitters.base import Policy

_TIMELINE_BIN_COUNT = 600
_GIANT_CLUSTER_FRACTION = 0.25


@frozen_dataclass
class SplitStatistics(Evidence):
    """The row, group and time counts of one split, and its range of prediction times."""

    n: int
    groups: int | None = None
    dates: int | None = None
    first_origin: str | None = None
    last_origin: str | None = None

    def __str__(self) -> str:
        parts = [format_count(self.n, "row")]
        if self.groups:
            parts.append(format_count(self.groups, "group"))
        if self.dates:
            parts.append(f"{self.first_origin} to {self.last_origin}")
        return ", ".join(parts)


@frozen_dataclass
class SplitsSummary(Evidence):
    """The statistics of each split, and the number of groups in more than one split."""

    splits: dict[str, SplitStatistics]
    groups_spanning_splits: int | None

    def build_sections(self) -> Iterator[ReportSection]:
        rows = [(name, str(statistics)) for name, statistics in self.splits.items()]
        if self.groups_spanning_splits:
            rows.append(("groups", f"{self.groups_spanning_splits:,} are in more than one split"))
        yield ReportSection("Splits", rows)


@frozen_dataclass
class LabelSpanDays(Evidence):
    """The minimum and maximum label span, in days."""

    label_span_days: dict[str, float]

    def build_sections(self) -> Iterator[ReportSection]:
        span = _format_range(self.label_span_days)
        yield ReportSection("Splits", [("label span", f"{span} days")], verbose_only=True)


@frozen_dataclass
class LabelSpanSteps(Evidence):
    """The minimum and maximum label span, in integer time steps."""

    label_span_steps: dict[str, int]

    def build_sections(self) -> Iterator[ReportSection]:
        span = _format_range(self.label_span_steps)
        yield ReportSection("Splits", [("label span", f"{span} steps")], verbose_only=True)


@frozen_dataclass
class TrainBaseline(Evidence):
    """The constant prediction computed from the train labels only."""

    training_event_rate: float | None = None
    training_majority_class: int | str | None = None
    training_majority_share: float | None = None
    training_mean: float | None = None

    def build_sections(self) -> Iterator[ReportSection]:
        names = ("event rate", "majority class", "share", "mean")
        statistics = zip(names, vars(self).values(), strict=True)
        if parts := [
            f"{name} {truncate_value(format_statistic(value))}"
            for name, value in statistics
            if value is not None
        ]:
            yield ReportSection("Splits", [("baseline", f"{', '.join(parts)} (train only)")])


@frozen_dataclass
class WrittenFiles(Evidence):
    """The names of the files that a command wrote."""

    written: list[str]


def build_splits_timeline(times: TimeColumns, splits: dict[str, RowSelection]) -> Timeline:
    """Return a timeline with one lane for each of `splits`."""
    lanes, time_count = [], len(times.axis)
    for name, rows in splits.items():
        segment_type: SegmentType = "fit" if name == "train" else "scored"
        time_codes = rows.take(times.time_codes)
        end = (int(time_codes.max()) + 1) / time_count
        labels = TimelineSegment(
            "labels", end, (int(rows.take(times.label_time_codes).max()) + 1) / time_count
        )
        segments = [labels] if labels.stop > end else []
        segments.append(TimelineSegment(segment_type, int(time_codes.min()) / time_count, end))
        lanes.append(TimelineLane(name, segments, {"rows": rows.row_count}))
    return Timeline("Timeline of the splits", *_format_axis_limits(times), lanes, verbose_only=True)


def build_plan_timeline(
    policy: Policy, train: Dataset, splits: list[Split], split_count: int
) -> Timeline:
    """Return the timeline of a plan's `splits`, with a title that describes `policy`."""
    title = f"Plan {policy.name}: {policy.construction}, guarantee {policy.splitter.guarantee}"
    return build_folds_timeline(title, train, splits, split_count)


def build_folds_timeline(
    title: str, train: Dataset, splits: list[Split], split_count: int
) -> Timeline:
    """Return a timeline with one lane for each of `splits`, out of `split_count` in total."""
    lanes = []
    for split in splits:
        sides = {"fit": split.fit, "purged": split.purged, "scored": split.score}
        counts = {
            segment_type: rows.row_count for segment_type, rows in sides.items() if rows is not None
        }
        segments = []
        if train.times:
            # Later segments are drawn on top, so a time appears purged only if all its rows are.
            order: tuple[SegmentType, ...] = ("purged", "fit", "scored")
            ordered_sides = [(segment_type, sides[segment_type]) for segment_type in order]
            segments = [
                segment
                for segment_type, rows in ordered_sides
                if rows
                for segment in _build_time_segments(train.times, segment_type, rows)
            ]
        lanes.append(TimelineLane(split.id, segments, counts))
    return Timeline(title, *_format_axis_limits(train.times), lanes, split_count - len(lanes))


def summarize_splits(collector: ResultCollector, dataset: Dataset) -> None:
    """Add the statistics and the timeline of the splits of `dataset` to `collector`."""
    sides = {name: rows for name, rows in dataset.get_rows_by_split().items() if rows.row_count}
    spanning_count = None
    if dataset.times and sides and (group := dataset.group_clusters):
        group_masks = [
            indices_to_mask(rows.take(group.codes), len(group.categories))
            for rows in sides.values()
        ]
        spanning_count = int((np.sum(group_masks, axis=0) > 1).sum())
    splits = SplitsSummary(
        {name: _compute_split_statistics(dataset, rows) for name, rows in sides.items()},
        spanning_count,
    )
    collector.add_results(
        splits,
        build_splits_timeline(dataset.times, sides) if dataset.times and sides else None,
        report_oversized_cluster(dataset),
    )


def report_oversized_cluster(dataset: Dataset) -> Note | None:
    """Return a note if the group columns of `dataset` form an oversized row cluster."""
    if len(dataset.groups) < 2 or not dataset.row_count:
        return None
    cluster_sizes = dataset.group_sizes
    max_group_size = max(int(np.bincount(group.codes).max()) for group in dataset.groups)
    if cluster_sizes.max() <= max(max_group_size, _GIANT_CLUSTER_FRACTION * dataset.row_count):
        return None
    first_group = dataset.groups[0]
    codes = unique(
        first_group.codes[require_not_none(dataset.group_clusters).codes == cluster_sizes.argmax()]
    )
    names = format_list(arrow.take(first_group.categories, codes).to_pylist(), MAX_EXAMPLES)
    return Note(
        f"Shared groups link {cluster_sizes.max():,} of {format_count(dataset.row_count, 'row')} "
        f"into one giant cluster, which cannot be split. It contains {names}."
    )


def report_missing_classes(development: Dataset) -> Note | None:
    """Return a note that lists the `development` classes with no train row, if there are any."""
    label = development.label
    if label is None or label.kind == "numeric":
        return None
    names = label.class_names
    in_train = indices_to_mask(development.get_split_rows(TRAIN).take(label.values), len(names))
    if not len(missing_codes := np.flatnonzero(~in_train)):
        return None
    noun = "class" if len(missing_codes) == 1 else "classes"
    return Note(
        f"Train lacks the {noun} {format_list(arrow.take(names, missing_codes).to_pylist())}, "
        "which a model fitted on it cannot learn."
    )


def summarize_label_spans(
    shortest_seconds: float, longest_seconds: float, resolution: TimeResolution
) -> LabelSpanDays | LabelSpanSteps:
    """Return the range of label spans in days, or in steps if `resolution` is a step index."""
    if resolution.is_step_index:
        return LabelSpanSteps({"min": int(shortest_seconds), "max": int(longest_seconds)})
    days = (float(seconds) / DAY_SECONDS for seconds in (shortest_seconds, longest_seconds))
    shortest, longest = (
        int(day_count) if day_count.is_integer() else day_count for day_count in days
    )
    return LabelSpanDays({"min": shortest, "max": longest})


def compute_baseline(train_labels: Labels) -> TrainBaseline:
    """Return the event rate, majority class or mean of `train_labels`, by label kind."""
    if not len(train_labels.values):
        return TrainBaseline()
    if train_labels.kind == "binary":
        rate = int(np.count_nonzero(train_labels.values)) / len(train_labels.values)
        return TrainBaseline(rate, int(rate >= 0.5))
    if train_labels.classes is None:
        return TrainBaseline(training_mean=float(compute_mean(train_labels.values)))
    counts = np.bincount(train_labels.values)
    majority = train_labels.classes[int(counts.argmax())].as_py()
    return TrainBaseline(None, majority, int(counts.max()) / len(train_labels.values))


def _build_time_segments(
    times: TimeColumns, segment_type: SegmentType, rows: RowSelection
) -> list[TimelineSegment]:
    """Return the time ranges that `rows` cover, in at most `_TIMELINE_BIN_COUNT` bins."""
    time_count = len(times.axis)
    bin_count = min(time_count, _TIMELINE_BIN_COUNT)
    if isinstance(rows, RangeSelection):
        # Only splitters produce ranges, and their rows are sorted by time.
        bounds = [times.time_codes[rows.starts], times.time_codes[rows.stops - 1]]
    else:
        bounds = [np.flatnonzero(indices_to_mask(rows.take(times.time_codes), time_count))] * 2
    first_bins, last_bins = (codes.astype(np.int64) * bin_count // time_count for codes in bounds)
    depth = np.bincount(first_bins, minlength=bin_count + 1) - np.bincount(
        last_bins + 1, minlength=bin_count + 1
    )
    covered = RangeSelection.from_mask(np.cumsum(depth) > 0)
    spans = zip(covered.starts.tolist(), covered.stops.tolist(), strict=True)
    return [
        TimelineSegment(segment_type, start / bin_count, stop / bin_count) for start, stop in spans
    ]


def _format_range(bounds: Mapping[str, float]) -> str:
    """Return "min to max" for `bounds`, or one value if they are equal."""
    return " to ".join(dict.fromkeys(map(format_statistic, bounds.values())))


def _format_axis_limits(times: TimeColumns | None) -> tuple[str, str]:
    """Return the labels for the start and end of the timeline axis."""
    return (times.format_time(0), times.format_time(-1)) if times else ("", "")


def _compute_split_statistics(dataset: Dataset, rows: RowSelection) -> SplitStatistics:
    """Return the statistics of the split that consists of `rows`."""
    group_count = None
    if group := dataset.group_clusters:
        group_count = int(
            np.count_nonzero(indices_to_mask(rows.take(group.codes), len(group.categories)))
        )
    if not (times := dataset.times):
        return SplitStatistics(rows.row_count, group_count)
    time_codes = rows.take(times.time_codes)
    dates = np.flatnonzero(
        indices_to_mask(time_codes[find_run_starts(time_codes)], len(times.axis))
    )
    return SplitStatistics(
        rows.row_count, group_count, len(dates), *map(times.format_time, dates[[0, -1]])
    )
