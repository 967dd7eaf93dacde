"""Checks of split boundaries and their evidence, shared by `verify`, `freeze` and `check`."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import field, replace

import numpy as np

from foldseal.dataset import purge
from foldseal.dataset.dataset import Dataset, require_not_none
from foldseal.dataset.purge import compute_span_range
from foldseal.dataset.schema import TRAIN, VALIDATION, Guarantee
from foldseal.frozen_dataclass import frozen_dataclass
from foldseal.results.evidence import NOT_IN_JSON, Evidence, ReportSection
from foldseal.results.formatting import truncate_value
from foldseal.rules.horizon_violated import LabelSpans
from foldseal.rules.runner import ResultCollector, skip_rules
from foldseal.rules.subjects import IdCollisionPolicy, SidePair, SplitConstraints, iter_side_pairs
from foldseal.rules.summaries import summarize_label_spans
lazy from foldseal.artifacts.contract import Contract

_MAX_SHOWN_BOUNDARIES = 12


@frozen_dataclass
class PurgeBoundary(Evidence):
    """The last label time of one side and the first prediction time of the next."""

    fold: str | int | None
    before: str
    after: str
    label_date_max: str
    prediction_date_min: str


@frozen_dataclass
class PurgeBoundaries(Evidence):
    """All purge boundaries, and their section in human-readable reports."""

    boundaries: list[PurgeBoundary]
    section: ReportSection = field(metadata=NOT_IN_JSON)

    def build_sections(self) -> Iterator[ReportSection]:
        yield self.section


def summarize_boundaries(pairs: Sequence[SidePair]) -> PurgeBoundaries | None:
    """Return the boundaries of the adjacent `pairs`, or None if they have no times."""
    timed_pairs = [
        (side_pair, boundary)
        for side_pair in pairs
        if side_pair.is_adjacent and (boundary := side_pair.format_boundary())
    ]
    if not timed_pairs:
        return None
    title, format_pair = _BOUNDARY_FORMATS.get(pairs[0].constraints.guarantee, ("", None))
    rows = (
        [
            (_format_pair_name(pair), format_pair(pair))
            for pair, _ in timed_pairs[:_MAX_SHOWN_BOUNDARIES]
        ]
        if format_pair
        else []
    )
    boundaries = [
        PurgeBoundary(pair.fold, pair.fit_name, pair.score_name, *boundary)
        for pair, boundary in timed_pairs
    ]
    return PurgeBoundaries(boundaries, ReportSection(title, rows))


def get_collision_policy(contract: Contract) -> IdCollisionPolicy:
    """Return how `contract` treats ids that are equal after normalization."""
    if contract.predates_foldseal_2:
        return IdCollisionPolicy.UNSETTLED
    return IdCollisionPolicy.DIFFER if contract.exact_ids else IdCollisionPolicy.LEAK


def check_frozen_split(collector: ResultCollector, manifest: Dataset, contract: Contract) -> None:
    """Check the purge of a timed split, and the group separation that `contract` requires."""
    if manifest.times:
        _check_label_spans(collector, manifest, contract)
    guarantee: Guarantee = "forward" if manifest.times else "disjoint"
    collision_policy, sides = get_collision_policy(contract), manifest.get_rows_by_split()
    constraints = SplitConstraints(
        manifest, guarantee, contract.separates_groups, collision_policy=collision_policy
    )
    pairs = list(iter_side_pairs(constraints, sides))
    if any(not sides[name].row_count for name in contract.splits):
        collector.run_rules(*skip_rules("a split is empty", SidePair))
    collector.run_rules(*pairs)
    collector.add_results(summarize_boundaries(pairs))


def check_stored_duplicates(collector: ResultCollector, manifest: Dataset) -> None:
    """Check that no duplicate cluster in `manifest` spans more than one side.

    The features are not stored, so the clusters are checked as groups.
    """
    if manifest.duplicates is None:
        return
    constraints = SplitConstraints(
        replace(manifest, groups=(manifest.duplicates,)), "disjoint", True
    )
    collector.run_rules(*iter_side_pairs(constraints, manifest.get_rows_by_split()))


def _format_pair_name(pair: SidePair) -> str:
    name = f"{pair.fit_name} to {pair.score_name}"
    return name if pair.fold is None else f"{truncate_value(str(pair.fold))}: {name}"


def _format_forward_boundary(pair: SidePair) -> str:
    """Format the comparison of the last label time and the first prediction time of `pair`."""
    times = require_not_none(pair.constraints.dataset.times)
    last_label_time, first_score_time = pair.boundary_time_codes
    if purge.find_purge_violations(last_label_time, first_score_time):
        return (
            f"{times.format_time(last_label_time)} >= {times.format_time(first_score_time)}  LEAK"
        )
    return f"{times.format_time(last_label_time)} < {times.format_time(first_score_time)}"


def _format_interval_overlap(pair: SidePair) -> str:
    """Format the number of overlapping fit rows and the scored period of `pair`."""
    times = require_not_none(pair.constraints.dataset.times)
    score, overlap_count = (
        times.select_rows(pair.score),
        int(np.count_nonzero(pair.find_overlapping_rows())),
    )
    span = (
        f"{times.format_time(score.time_codes.min())} to "
        f"{times.format_time(score.label_time_codes.max())}"
    )
    return (
        f"{overlap_count:,} of {pair.fit.row_count:,}, scoring "
        f"{span}{'  LEAK' if overlap_count else ''}"
    )


def _check_label_spans(collector: ResultCollector, manifest: Dataset, contract: Contract) -> None:
    """Check and summarize the label spans of the `manifest` rows that have a label time."""
    dataset = manifest
    if not contract.has_test_label_times:
        dataset = manifest.select_rows(manifest.get_split_rows(TRAIN, VALIDATION))
    if not dataset.times or not dataset.row_count:
        return
    shortest, longest = compute_span_range(dataset.times)
    spans = LabelSpans(dataset, shortest, contract.min_label_seconds)
    collector.add_results(summarize_label_spans(shortest, longest, dataset.times.resolution))
    collector.run_rules(spans)


_BOUNDARY_FORMATS: dict[Guarantee, tuple[str, Callable[[SidePair], str]]] = {
    "forward": (
        "Purge boundaries: the last label must precede the first prediction",
        _format_forward_boundary,
    ),
    "interval-disjoint": (
        "Fit rows whose interval overlaps a scored row's",
        _format_interval_overlap,
    ),
}
