"""Rule `purge-violated`: the label interval of a fit row must not overlap a scored period."""

from collections.abc import Iterator

import numpy as np

from foldseal.dataset import purge
from foldseal.dataset.dataset import require_not_none
from foldseal.results.catalog import Rule
from foldseal.results.formatting import format_count
from foldseal.results.result import Finding
from foldseal.rules.feature_subjects import FlaggedRows
from foldseal.rules.runner import RuleCheck
from foldseal.rules.subjects import SidePair


def check_forward_purge(sides: SidePair) -> Iterator[Finding | FlaggedRows]:
    """Report fit rows of `sides` whose label time is on or after the first scored time."""
    times = require_not_none(sides.constraints.dataset.times)
    last_label_time, first_score_time = sides.boundary_time_codes
    if purge.find_purge_violations(last_label_time, first_score_time):
        yield _flag_preceding_rows(sides)
        # A label that overlaps a later side also overlaps the adjacent one, and is reported there.
        if not sides.is_adjacent:
            return
        is_leaking = purge.find_purge_violations(
            sides.fit.take(times.label_time_codes), first_score_time
        )
        problem = (
            f"{format_count(np.count_nonzero(is_leaking), f'{sides.fit_name} row')} with a label "
            f"known on or after {times.format_time(first_score_time)}, the first prediction time "
            f"in {sides.score_name}; the latest is {times.format_time(last_label_time)}."
        )
        if future_row_count := np.count_nonzero(
            sides.fit.take(times.time_codes) >= first_score_time
        ):
            problem += (
                f" That includes {format_count(future_row_count, 'row')} with a prediction time "
                "on or after that time."
            )
        yield sides.build_finding(Rule.PURGE_VIOLATED, sides.fit, is_leaking, problem)


def check_interval_overlap(sides: SidePair) -> Iterator[Finding | FlaggedRows]:
    """Report fit rows of `sides` whose label interval overlaps that of a scored row."""
    is_leaking = sides.find_overlapping_rows()
    if row_count := np.count_nonzero(is_leaking):
        problem = (
            f"{format_count(row_count, f'{sides.fit_name} row')} whose interval from time to "
            f"label time overlaps that of a row in {sides.score_name}."
        )
        remediation = "Purge the overlapping fit rows before and after each scored block."
        yield sides.build_finding(Rule.PURGE_VIOLATED, sides.fit, is_leaking, problem, remediation)
        yield _flag_overlapping_rows(sides)


def _flag_preceding_rows(sides: SidePair) -> FlaggedRows:
    """Return the score rows of `sides` at or before the latest label time of the fit side.

    Each is paired with the fit row that has that label time.
    """
    times = require_not_none(sides.constraints.dataset.times)
    label_time_codes = sides.fit.take(times.label_time_codes)
    last_index = label_time_codes.argmax()
    is_flagged = purge.find_purge_violations(
        label_time_codes[last_index], sides.score.take(times.time_codes)
    )
    fit_indices = np.full(np.count_nonzero(is_flagged), last_index)
    return sides.flag_score_rows(Rule.PURGE_VIOLATED, is_flagged, fit_indices)


def _flag_overlapping_rows(sides: SidePair) -> FlaggedRows:
    """Return the score rows of `sides` whose label interval overlaps that of a fit row.

    Each is paired with one overlapping fit row.
    """
    times = require_not_none(sides.constraints.dataset.times)
    fit, score = times.select_rows(sides.fit), times.select_rows(sides.score)
    is_flagged = purge.find_interval_overlaps(
        score.time_codes, score.label_time_codes, fit.time_codes, fit.label_time_codes
    )
    # Of the fit rows that start by the end of a score interval, the one that ends last overlaps it.
    order = np.argsort(fit.time_codes, kind="stable")
    running_maxima = np.maximum.accumulate(fit.label_time_codes[order])
    stops = np.searchsorted(fit.time_codes[order], score.label_time_codes[is_flagged], "right")
    fit_indices = order[np.searchsorted(running_maxima, running_maxima[stops - 1])]
    return sides.flag_score_rows(Rule.PURGE_VIOLATED, is_flagged, fit_indices)


CHECKS = [
    RuleCheck(
        SidePair, check_forward_purge, lambda sides: sides.constraints.guarantee == "forward"
    ),
    RuleCheck(
        SidePair,
        check_interval_overlap,
        lambda sides: sides.constraints.guarantee == "interval-disjoint",
    ),
]
