"""Deterministic scheduling of perturbations and their cutoffs, the most sensitive first."""

from collections.abc import Iterator
from itertools import count, islice

import numpy as np

from foldseal import limits
from foldseal.columnar.arrays import Ints, Mask, subsample_values, unique
from foldseal.dataset.dataset import require_not_none
from foldseal.errors import UsageError
from foldseal.frozen_dataclass import identity_dataclass
from foldseal.replaying.baseline import BaselineOutput
from foldseal.replaying.edits import PerturbableTable, Perturbation, PerturbationType
from foldseal.replaying.inputs import ReplayInput, SourceInput, find_bitwise_differences
from foldseal.replaying.options import DEFAULT_RUNS

_GOLDEN_RATIO = 0.618_033_988_75
_MAX_CANDIDATES, _MAX_CANDIDATES_PER_SET = 512, 32
_HIGH_WEIGHT, _MEDIUM_WEIGHT, _LOW_WEIGHT = 100.0, 10.0, 1.0
# The factor applied to a candidate set's weight each time one of its cutoffs is selected.
_WEIGHT_DECAY = 0.2
_MAX_RARE_FRACTION = 0.2
_SAMPLE_SIZE = 1001
_DAYS_PER_WEEK = 7

# The first and the last run use the unperturbed table.
BASELINE_RUN_COUNT = 2
# Many programs fail on a table that is too short for their windows or their models.
_MIN_KEPT_FRACTION = 0.4
# Each end of train gets high values in one control run, and low values in another.
_CONTROLS = [Perturbation(PerturbationType.BIAS_TRAIN, variant=variant) for variant in range(4)]
_MIN_TRAIN_RUNS = len(_CONTROLS) + 1
_SOURCE_BUDGET_DIVISOR = 5


@identity_dataclass
class CutoffCandidates:
    """A weighted set of cutoffs, each of which can detect the same type of leak."""

    time_codes: Ints
    weight: float


class CutoffSelector:
    """Greedy selector of cutoffs from `times`, by the weights of `candidate_sets`."""

    def __init__(
        self, times: Ints, candidate_sets: list[CutoffCandidates], start_quantile: float
    ) -> None:
        """Sample the eligible cutoffs from `times`, and weight them by `candidate_sets`.

        The first tie is resolved in favour of the cutoff nearest to the quantile `start_quantile`
        of `times`.
        """
        eligible_sets = [
            candidates.time_codes[np.isin(candidates.time_codes, times)]
            for candidates in candidate_sets
        ]
        sampled_sets = [
            _sample_evenly_spaced_times(time_codes, _MAX_CANDIDATES_PER_SET)
            for time_codes in eligible_sets
        ]
        self._times = unique(
            np.concatenate([_sample_evenly_spaced_times(times, _MAX_CANDIDATES), *sampled_sets])
        )
        self._membership = np.array(
            [np.isin(self._times, time_codes) for time_codes in eligible_sets], bool
        )
        self._membership = self._membership.reshape(len(candidate_sets), len(self._times))
        self._weights = np.array([candidates.weight for candidates in candidate_sets])
        self._quantiles = np.searchsorted(times, self._times) / len(times)
        self._use_counts, self._target_quantile = np.zeros(len(self._times)), start_quantile

    def __call__(self) -> int:
        """Return the least frequently selected cutoff with the highest total weight.

        Ties are resolved so that the selected cutoffs are evenly spaced.
        """
        scores = self._weights @ self._membership - 2 * _LOW_WEIGHT * np.abs(
            self._quantiles - self._target_quantile
        )
        best_index = int(
            np.where(self._use_counts == self._use_counts.min(), scores, -np.inf).argmax()
        )
        self._weights[self._membership[:, best_index]] *= _WEIGHT_DECAY
        self._use_counts[best_index] += 1
        self._target_quantile = (self._target_quantile + _GOLDEN_RATIO) % 1
        return int(self._times[best_index])


def list_cutoff_candidates(
    baseline: BaselineOutput, table: PerturbableTable
) -> list[CutoffCandidates]:
    """Return all sets of candidate cutoffs for `baseline` and `table`.

    Many leaks are detectable only at a cutoff adjacent to a null or to a gap in a series.
    """
    replay_input = baseline.replay_input
    return [
        *_find_null_cutoffs(replay_input, table),
        *_find_gap_cutoffs(replay_input),
        *_find_source_cutoffs(replay_input),
        *_find_rare_output_cutoffs(baseline),
        *_find_calendar_cutoffs(replay_input),
    ]


def schedule_perturbations(baseline: BaselineOutput, table: PerturbableTable) -> list[Perturbation]:
    """Return the perturbations to run, within the budget of the `runs` option."""
    replay_input, runs = baseline.replay_input, baseline.replay_input.options.runs
    max_count = (
        min(DEFAULT_RUNS if runs == "all" else runs, limits.MAX_REPLAY_RUNS) - BASELINE_RUN_COUNT
    )
    if not replay_input.dataset.times:
        return list(
            islice(_schedule_held_out_runs(baseline, table), None if runs == "all" else max_count)
        )
    times, candidate_sets = (
        np.arange(replay_input.first_cutoff, replay_input.time_count - 1),
        list_cutoff_candidates(baseline, table),
    )
    optional_count = max_count - (replay_input.options.min_runs - BASELINE_RUN_COUNT)
    perturbations = list(
        islice(_schedule_simultaneous_rows(baseline, candidate_sets, max_count), optional_count)
    )
    perturbations += _schedule_in_train_runs(
        baseline, candidate_sets, min(optional_count - len(perturbations), max_count // 3 + 2)
    )
    # This many runs apply every perturbation type at every cutoff.
    remaining_count = min(max_count - len(perturbations), DEFAULT_RUNS + 4 * len(times))
    perturbations += islice(
        _schedule_temporal_runs(baseline, table, times, candidate_sets), remaining_count
    )
    if runs != "all":
        return perturbations
    perturbations = list(
        dict.fromkeys([*perturbations, *_schedule_every_cutoff(replay_input, times)])
    )
    if len(perturbations) > limits.MAX_REPLAY_RUNS:
        raise UsageError(
            f"--runs all on {replay_input.time_count - 1:,} times exceeds the limit of "
            f"{limits.MAX_REPLAY_RUNS:,} runs. Pass a number to --runs, or use a shorter table."
        )
    return perturbations


def _find_null_cutoffs(
    replay_input: ReplayInput, table: PerturbableTable
) -> Iterator[CutoffCandidates]:
    """Yield the times of the nulls in `table` that could be imputed from a later value.

    Interior nulls have a higher weight, because some programs only interpolate between two values.
    """
    for column in (column for column in table.columns if column.has_nulls):
        rows = np.flatnonzero(column.null_mask)
        series, time_codes = replay_input.series_codes[rows], replay_input.time_codes[rows]
        has_later_value = time_codes < replay_input.find_last_times(~column.null_mask)[series]
        is_interior = has_later_value & (
            time_codes > _find_first_times(replay_input, ~column.null_mask)[series]
        )
        yield CutoffCandidates(unique(time_codes[is_interior]), _HIGH_WEIGHT)
        yield CutoffCandidates(unique(time_codes[has_later_value & ~is_interior]), _MEDIUM_WEIGHT)


def _find_gap_cutoffs(replay_input: ReplayInput) -> Iterator[CutoffCandidates]:
    """Yield the times at gaps in a series, at its start and end, and at gaps in the time axis."""
    time_count, all_rows = replay_input.time_count, np.ones(replay_input.row_count, bool)
    first_times, last_times = (
        _find_first_times(replay_input, all_rows),
        replay_input.find_last_times(all_rows),
    )
    started_counts = np.cumsum(np.bincount(first_times, minlength=time_count))
    ended_counts = np.cumsum(np.bincount(last_times + 1, minlength=time_count + 1))[:-1]
    yield CutoffCandidates(
        np.flatnonzero(np.bincount(replay_input.time_codes) < started_counts - ended_counts),
        _HIGH_WEIGHT,
    )
    yield CutoffCandidates(unique(first_times[first_times > 0] - 1), _MEDIUM_WEIGHT)
    yield CutoffCandidates(unique(last_times), _MEDIUM_WEIGHT)
    intervals = np.diff(require_not_none(replay_input.dataset.times).axis.view(np.int64))
    lengths, counts = np.unique(intervals, return_counts=True)
    if len(lengths) > 1:
        yield CutoffCandidates(np.flatnonzero(intervals == lengths[-1]), _HIGH_WEIGHT)
        # A holiday in the middle of a week is a shorter gap than a weekend, but a rarer one.
        yield CutoffCandidates(
            np.flatnonzero(intervals == lengths[1:][counts[1:].argmin()]), _MEDIUM_WEIGHT
        )


def _find_source_cutoffs(replay_input: ReplayInput) -> Iterator[CutoffCandidates]:
    """Yield, for each source, the last times before its rows become known."""
    for source in replay_input.sources:
        yield CutoffCandidates(unique((source.known_time_indices - 1) // 2), _HIGH_WEIGHT)


def _find_rare_output_cutoffs(baseline: BaselineOutput) -> Iterator[CutoffCandidates]:
    """Yield the times at which `baseline` has a rare value or omits an input row.

    A sparse trading signal is an example of a column with rare values.
    """
    for values in baseline.encoded_values.values():
        sample = np.sort(subsample_values(values, _SAMPLE_SIZE))
        is_rare = find_bitwise_differences(values, sample[[len(sample) // 2]]) & ~np.isnan(values)
        if 0 < np.count_nonzero(is_rare) < _MAX_RARE_FRACTION * len(values):
            yield CutoffCandidates(unique(baseline.time_indices[is_rare] // 2), _MEDIUM_WEIGHT)
    yield CutoffCandidates(
        unique(baseline.replay_input.time_codes[baseline.dropped_mask]), _MEDIUM_WEIGHT
    )


def _find_calendar_cutoffs(replay_input: ReplayInput) -> Iterator[CutoffCandidates]:
    """Yield cutoff candidates for each day of the week, and for day and month boundaries.

    Resampling to a coarser frequency can cause look-ahead at these times.
    """
    axis = require_not_none(replay_input.dataset.times).axis
    weekdays = axis.astype("datetime64[D]").view(np.int64) % _DAYS_PER_WEEK
    for weekday in range(_DAYS_PER_WEEK):
        yield CutoffCandidates(np.flatnonzero(weekdays == weekday), _LOW_WEIGHT)
    for unit in "DM":
        ends = np.flatnonzero(np.diff(axis.astype(f"datetime64[{unit}]").view(np.int64)))
        yield CutoffCandidates(ends, _LOW_WEIGHT)
        yield CutoffCandidates(ends + 1, _LOW_WEIGHT)


def _find_first_times(replay_input: ReplayInput, rows: Mask) -> Ints:
    """Return each series' first time code among `rows`, or `time_count` if it has none."""
    first_times = np.full(replay_input.series_count, replay_input.time_count, np.int32)
    np.minimum.at(first_times, replay_input.series_codes[rows], replay_input.time_codes[rows])
    return first_times


def _sample_evenly_spaced_times(times: Ints, max_count: int) -> Ints:
    """Return at most `max_count` evenly spaced elements of `times`."""
    if len(times) <= max_count:
        return times
    return times[np.linspace(0, len(times) - 1, max_count).astype(np.intp)]


def _schedule_simultaneous_rows(
    baseline: BaselineOutput, candidate_sets: list[CutoffCandidates], max_count: int
) -> Iterator[Perturbation]:
    """Yield perturbations of source rows at the cutoff, for sources with no declared delay."""
    selectors = {
        index: CutoffSelector(_select_observable_cutoffs(baseline, times), candidate_sets, 0.5)
        for index, source in enumerate(baseline.replay_input.sources)
        if len(times := _select_ambiguous_times(baseline.replay_input, source))
    }
    for variant in range(max(max_count // _SOURCE_BUDGET_DIVISOR // max(len(selectors), 1), 2)):
        perturbation_type = (
            PerturbationType.SHUFFLE if variant % 2 else PerturbationType.DROP_NEXT_TIME
        )
        for index, selector in selectors.items():
            yield Perturbation(perturbation_type, selector(), variant // 2, source_index=index)


def _select_ambiguous_times(replay_input: ReplayInput, source: SourceInput) -> Ints:
    """Return the ambiguous times of `source`, excluding those in train.

    A step that is fitted on train may read all source rows up to the end of train.
    """
    times = source.ambiguous_times
    return (
        times[times > replay_input.train_end_time_code]
        if replay_input.options.split_column
        else times
    )


def _schedule_in_train_runs(
    baseline: BaselineOutput, candidate_sets: list[CutoffCandidates], budget: int
) -> list[Perturbation]:
    """Return the control runs and then the probe runs, at most `budget` in total.

    Return an empty list if `budget` is less than `_MIN_TRAIN_RUNS`, which is too few to include
    both types.
    """
    times = np.arange(baseline.replay_input.train_end_time_code)
    if not len(times) or budget < _MIN_TRAIN_RUNS:
        return []
    observable_cutoffs = _select_observable_cutoffs(baseline, times)
    selector = CutoffSelector(observable_cutoffs, candidate_sets, 0.5)
    # A cutoff at the first time tests how the warm-up period of a window is filled.
    cutoffs = [
        selector(),
        int(observable_cutoffs[0]),
        *(selector() for _ in range(min(budget, len(observable_cutoffs)))),
    ]
    return [
        *_CONTROLS,
        *(
            Perturbation(PerturbationType.PERMUTE_TRAIN, cutoff)
            for cutoff in dict.fromkeys(cutoffs)
        ),
    ][:budget]


def _schedule_temporal_runs(
    baseline: BaselineOutput,
    table: PerturbableTable,
    times: Ints,
    candidate_sets: list[CutoffCandidates],
) -> Iterator[Perturbation]:
    """Yield an infinite sequence of perturbations with cutoffs from `times`, by priority."""
    replay_input = baseline.replay_input
    observable_cutoffs = _select_observable_cutoffs(baseline, times)
    truncation_cutoffs = observable_cutoffs[
        observable_cutoffs >= min(_get_earliest_truncation(replay_input), observable_cutoffs[-1])
    ]
    select_shuffle_cutoff, select_drop_cutoff, select_truncation_cutoff = (
        CutoffSelector(observable_cutoffs, candidate_sets, 0.5),
        CutoffSelector(observable_cutoffs, candidate_sets, 0.3),
        CutoffSelector(truncation_cutoffs, candidate_sets, 0.7),
    )
    first_cutoff, middle_cutoff = (
        int(observable_cutoffs[0]),
        int(observable_cutoffs[len(observable_cutoffs) // 2]),
    )
    early_cutoff = (
        first_cutoff
        if replay_input.options.split_column
        else int(observable_cutoffs[len(observable_cutoffs) // 4])
    )
    variants = count()

    yield Perturbation(PerturbationType.SHUFFLE, select_shuffle_cutoff(), next(variants))
    if replay_input.labels is not None:
        yield Perturbation(PerturbationType.RELABEL, middle_cutoff)
    yield Perturbation(PerturbationType.TRUNCATE, int(truncation_cutoffs[0]))
    # A window's first values are null, and only a cutoff among them tests their imputation.
    yield Perturbation(PerturbationType.SHUFFLE, first_cutoff, next(variants))
    yield Perturbation(PerturbationType.DROP_NEXT_TIME, select_drop_cutoff())
    yield Perturbation(PerturbationType.EXTEND_RANGE, early_cutoff, next(variants))
    if replay_input.series_count > 2:
        yield Perturbation(PerturbationType.DROP_SERIES, middle_cutoff)
    yield Perturbation(PerturbationType.TRUNCATE, int(truncation_cutoffs[-1]))
    yield from _schedule_label_runs(baseline, first_cutoff)
    if replay_input.is_interleaved:
        yield Perturbation(PerturbationType.EXTEND_RANGE)
        yield Perturbation(PerturbationType.TRUNCATE)
    if replay_input.options.split_column and _find_unselected_columns(baseline, table):
        yield from _schedule_selection_runs(baseline, table)
    if imputable_columns := table.imputable_columns:
        fill_cutoff = max(
            early_cutoff,
            *(int(replay_input.time_codes[column.null_mask].min()) for column in imputable_columns),
        )
        yield from (
            Perturbation(PerturbationType.FILL_CONSTANT, min(fill_cutoff, int(times[-1])), variant)
            for variant in range(2)
        )
    while True:
        yield from (
            Perturbation(PerturbationType.SHUFFLE, select_shuffle_cutoff(), next(variants))
            for _ in range(3)
        )
        yield Perturbation(PerturbationType.TRUNCATE, select_truncation_cutoff())
        yield from (
            Perturbation(PerturbationType.SHUFFLE, select_shuffle_cutoff(), next(variants))
            for _ in range(2)
        )
        yield Perturbation(PerturbationType.DROP_NEXT_TIME, select_drop_cutoff())


def _schedule_label_runs(baseline: BaselineOutput, first_cutoff: int) -> Iterator[Perturbation]:
    """Yield the perturbations that change only labels, if the table has labels."""
    replay_input = baseline.replay_input
    if replay_input.labels is None:
        return
    yield Perturbation(
        PerturbationType.RELABEL, None if replay_input.is_interleaved else first_cutoff, 1
    )
    # The last rows have no later rows, but may still depend on their own labels.
    yield Perturbation(
        PerturbationType.RELABEL, max(int(baseline.time_indices.max()) // 2, first_cutoff)
    )
    if replay_input.label_time_indices is not None:
        # A step may be fitted on train labels, but held-out rows must not depend on them before
        # their label time.
        held_out_start = int(replay_input.time_codes[replay_input.held_out_mask].min())
        if (
            replay_input.label_time_indices[~replay_input.held_out_mask] > 2 * held_out_start
        ).any() and not replay_input.is_interleaved:
            yield Perturbation(PerturbationType.RELABEL, held_out_start, perturbs_train=True)


def _find_unselected_columns(baseline: BaselineOutput, table: PerturbableTable) -> list[int]:
    """Return the indices of the numeric columns that the output lacks, or holds as constants."""
    indices = []
    for index, column in enumerate(table.columns):
        values = baseline.encoded_values.get(
            baseline.replay_input.table.column_names[column.column_index]
        )
        if column.is_numeric and (
            values is None or not find_bitwise_differences(values, values[:1]).any()
        ):
            indices.append(index)
    return indices


def _schedule_selection_runs(
    baseline: BaselineOutput, table: PerturbableTable
) -> Iterator[Perturbation]:
    """Yield held-out perturbations that bias feature selection toward an unselected column."""
    replay_input, unselected = baseline.replay_input, _find_unselected_columns(baseline, table)
    if replay_input.labels is not None:
        yield Perturbation(PerturbationType.RELABEL, permutes_train_labels=True)
        yield Perturbation(
            PerturbationType.RELABEL,
            None,
            1,
            predictor_column=next(iter(unselected), None),
            permutes_train_labels=True,
        )
    if unselected:
        cutoff = (
            replay_input.first_cutoff
            if replay_input.dataset.times and not replay_input.is_interleaved
            else None
        )
        yield Perturbation(PerturbationType.ADD_OUTLIERS, cutoff, outlier_columns=tuple(unselected))
    if replay_input.labels is not None and unselected:
        yield Perturbation(
            PerturbationType.RELABEL,
            None,
            2,
            predictor_column=unselected[-1],
            permutes_train_labels=True,
        )


def _schedule_every_cutoff(replay_input: ReplayInput, times: Ints) -> Iterator[Perturbation]:
    """Yield the perturbations for `--runs all`, which test every cutoff."""
    for time in times.tolist():
        yield Perturbation(
            PerturbationType.TRUNCATE
            if time >= _get_earliest_truncation(replay_input)
            else PerturbationType.DROP_NEXT_TIME,
            time,
        )
        yield from (Perturbation(PerturbationType.SHUFFLE, time, variant) for variant in range(2))
    if replay_input.train_end_time_code:
        yield from _CONTROLS
    yield from (
        Perturbation(PerturbationType.PERMUTE_TRAIN, time)
        for time in range(replay_input.train_end_time_code)
    )
    for index, source in enumerate(replay_input.sources):
        for time in _select_ambiguous_times(replay_input, source).tolist():
            yield Perturbation(PerturbationType.DROP_NEXT_TIME, time, source_index=index)


def _schedule_held_out_runs(
    baseline: BaselineOutput, table: PerturbableTable
) -> Iterator[Perturbation]:
    """Yield the perturbations of held-out rows for a table without times, by priority."""
    replay_input = baseline.replay_input
    has_labels = replay_input.labels is not None
    yield Perturbation(PerturbationType.EXTEND_RANGE)
    if has_labels:
        yield Perturbation(PerturbationType.RELABEL)
    yield Perturbation(PerturbationType.TRUNCATE, half_index=0)
    yield Perturbation(PerturbationType.SHUFFLE, half_index=1)
    yield Perturbation(PerturbationType.TRUNCATE)
    yield from _schedule_selection_runs(baseline, table)
    yield from (
        Perturbation(PerturbationType.FILL_CONSTANT, variant=variant) for variant in range(6)
    )
    if has_labels:
        yield Perturbation(PerturbationType.RELABEL, variant=1)
        for index in _find_unselected_columns(baseline, table)[:2]:
            yield Perturbation(PerturbationType.RELABEL, predictor_column=index)
    yield from (
        Perturbation(PerturbationType.FILL_CONSTANT, variant=half_index, half_index=half_index)
        for half_index in range(2)
    )
    yield from (
        Perturbation(PerturbationType.EXTEND_RANGE, half_index=0),
        Perturbation(PerturbationType.TRUNCATE, half_index=1),
    )
    for half_index in range(
        2, 2 * int(np.count_nonzero(replay_input.held_out_mask) - 1).bit_length()
    ):
        yield from (
            Perturbation(PerturbationType.SHUFFLE, variant=half_index, half_index=half_index),
            Perturbation(PerturbationType.TRUNCATE, half_index=half_index),
        )


def _select_observable_cutoffs(baseline: BaselineOutput, times: Ints) -> Ints:
    """Return the `times` that have an output row or a label time, or all `times` if none does."""
    time_indices = [
        baseline.time_indices,
        *([] if baseline.label_time_indices is None else [baseline.label_time_indices]),
    ]
    observable_cutoffs = times[np.isin(times, unique(np.concatenate(time_indices)) // 2)]
    return observable_cutoffs if len(observable_cutoffs) else times


def _get_earliest_truncation(replay_input: ReplayInput) -> int:
    """Return the earliest cutoff at which the table may be truncated."""
    if replay_input.options.split_column and not replay_input.is_interleaved:
        return replay_input.first_cutoff
    return int(_MIN_KEPT_FRACTION * replay_input.time_count)
