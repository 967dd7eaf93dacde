"""Selection of the most informative counterexample for each column from all runs."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from foldseal.columnar.arrays import Floats, factorize, find_run_starts, subsample_values
from foldseal.replaying.baseline import BaselineOutput
from foldseal.replaying.comparison import OutputDiff, RunComparison
from foldseal.replaying.edits import Perturbation, PerturbationType
from foldseal.rules.replay_subjects import Counterexample, OutputChange, PerturbedInput

# A change that extends back fewer times than this may come from a short window.
_MIN_LOOKBACK_TIMES = 3
_SAMPLE_SIZE = 10_000
_CORRELATION_THRESHOLD = 0.95


def select_counterexamples(
    baseline: BaselineOutput, comparisons: Sequence[RunComparison]
) -> tuple[Counterexample, ...]:
    """Return one counterexample for each changed column, and one for any change in the rows."""
    diffs_by_column: dict[str | None, list[OutputDiff]] = {
        name: [] for name in (None, *baseline.column_indices)
    }
    label_dependent_columns: set[str | None] = set()
    for comparison in sorted(
        comparisons, key=lambda candidate: candidate.perturbation.permutes_train_labels
    ):
        # A run with permuted train labels is harder to interpret, so it is only a fallback.
        is_redundant = comparison.perturbation.permutes_train_labels and any(
            diffs_by_column.values()
        )
        for diff in () if is_redundant else comparison.diffs:
            diffs_by_column.setdefault(diff.column, []).append(diff)
        if comparison.perturbation.type is PerturbationType.RELABEL:
            label_dependent_columns |= comparison.changed_columns
    # An added column that replaces a removed one belongs to the same finding.
    if any(
        candidate.effect is OutputChange.COLUMN_VANISHES
        for column_diffs in diffs_by_column.values()
        for candidate in column_diffs
    ):
        diffs_by_column = {
            name: column_diffs
            for name, column_diffs in diffs_by_column.items()
            if any(
                candidate.effect is not OutputChange.COLUMN_APPEARS for candidate in column_diffs
            )
        }
    return tuple(
        replace(
            _build_counterexample(baseline, diffs, name in label_dependent_columns),
            has_permuted_train_labels=diffs[0].perturbation.permutes_train_labels,
        )
        for name, diffs in diffs_by_column.items()
        if diffs
    )


def _build_counterexample(
    baseline: BaselineOutput, diffs: list[OutputDiff], reads_labels: bool
) -> Counterexample:
    """Return the counterexample for the highest-priority of one column's `diffs`."""
    replay_input = baseline.replay_input
    diffs = [
        candidate
        for candidate in diffs
        if candidate.perturbation.type is not PerturbationType.PERMUTE_TRAIN
    ] or diffs
    best_diff = max(diffs, key=lambda diff: _compute_diff_priority(baseline, diff))
    perturbation, times = best_diff.perturbation, replay_input.dataset.times
    cutoff = (
        times.format_time(perturbation.cutoff)
        if times and perturbation.cutoff is not None
        else None
    )
    if best_diff.key is None:
        cause = _classify_cause(
            perturbation, reads_labels, is_fitted=replay_input.options.split_column is not None
        )
        return Counterexample(cause, best_diff.effect, best_diff.column, cutoff)
    rows = np.flatnonzero(baseline.table_keys == best_diff.key)
    # At a later cutoff, a window changes as many past rows, but a fitted step changes more.
    latest_diff = max(
        (candidate for candidate in diffs if candidate.key is not None),
        key=lambda candidate: (
            candidate.perturbation.cutoff or 0,
            _count_times_before_cutoff(baseline, candidate),
        ),
    )
    affects_most_past_rows = _count_times_before_cutoff(baseline, latest_diff) >= max(
        (latest_diff.perturbation.cutoff or 0) / 2, _MIN_LOOKBACK_TIMES
    )
    is_train_row = bool(len(rows) and not replay_input.held_out_mask[rows[0]])
    may_be_fitted = (
        is_train_row
        and not best_diff.label_time
        and perturbation.type is not PerturbationType.PERMUTE_TRAIN
    )
    cause = _classify_cause(
        perturbation, reads_labels, is_fitted=may_be_fitted and affects_most_past_rows
    )
    reads_labels |= perturbation.permutes_train_labels
    redacts_values = (
        reads_labels
        or not best_diff.values
        or _is_label_inferable(baseline, best_diff.column or "")
    )
    has_look_ahead_distance = (
        best_diff.effect is OutputChange.VALUE and cause is PerturbedInput.LATER_ROWS
    )
    return Counterexample(
        cause,
        best_diff.effect,
        best_diff.column,
        cutoff,
        best_diff.change_count,
        baseline.format_key(best_diff.key),
        replay_input.dataset.location.get_line_number(int(rows[0])) if len(rows) else None,
        None if redacts_values else best_diff.values,
        _count_look_ahead_rows(baseline, best_diff) if has_look_ahead_distance else None,
        affects_most_past_rows,
        best_diff.label_time,
    )


def _compute_diff_priority(
    baseline: BaselineOutput, diff: OutputDiff
) -> tuple[bool, bool, bool, int, bool]:
    """Return a sort key that prefers label-only perturbations, then the longest look-ahead.

    A label-only perturbation identifies the cause unambiguously.
    """
    return (
        diff.key is not None,
        diff.perturbation.type is PerturbationType.RELABEL,
        diff.perturbation.cutoff is not None,
        _count_look_ahead_rows(baseline, diff),
        not diff.perturbation.type.removes_rows,
    )


def _classify_cause(
    perturbation: Perturbation, reads_labels: bool, is_fitted: bool
) -> PerturbedInput:
    """Return the input on which a change under `perturbation` depends."""
    if perturbation.cutoff is None or is_fitted:
        return (
            PerturbedInput.HELD_OUT_LABELS
            if perturbation.type is PerturbationType.RELABEL
            else PerturbedInput.HELD_OUT_ROWS
        )
    if perturbation.type is PerturbationType.RELABEL:
        return PerturbedInput.LABELS
    is_mixed = reads_labels and not perturbation.type.removes_rows
    return PerturbedInput.ROWS_OR_LABELS if is_mixed else PerturbedInput.LATER_ROWS


def _count_times_before_cutoff(baseline: BaselineOutput, diff: OutputDiff) -> int:
    """Return the number of times from the changed row of `diff` to its cutoff."""
    _, time_indices = baseline.decode_keys(np.array([diff.key]))
    return (diff.perturbation.cutoff or 0) - int(time_indices[0]) // 2


def _count_look_ahead_rows(baseline: BaselineOutput, diff: OutputDiff) -> int:
    """Return the row offset from the changed row of `diff` to the first perturbed row.

    The offset counts only the rows of the same series.
    """
    if diff.key is None or diff.perturbation.cutoff is None:
        return 0
    series, time_indices = baseline.decode_keys(np.array([diff.key]))
    count_rows_until = baseline.replay_input.count_rows_until_time
    return (
        int(
            count_rows_until(series, diff.perturbation.cutoff)[0]
            - count_rows_until(series, time_indices // 2)[0]
        )
        + 1
    )


def _is_label_inferable(baseline: BaselineOutput, column: str) -> bool:
    """Return whether the labels can be inferred from the output `column` of `baseline`.

    Examples are a copy of the label and a thresholded label.
    """
    if baseline.labels is None:
        return False
    values, labels = baseline.encoded_values[column], baseline.labels
    rows = np.flatnonzero(~np.isnan(values) & ~np.isnan(labels))
    rows = subsample_values(rows, _SAMPLE_SIZE)
    values, sampled_labels = values[rows], labels[rows]
    # A shifted copy discloses the labels of other rows.
    if not len(rows) or np.isin(values, labels).mean() > _CORRELATION_THRESHOLD:
        return True
    return (
        _is_step_function(sampled_labels, values)
        or _is_step_function(values, sampled_labels)
        or _is_rank_correlated(values, sampled_labels)
    )


def _is_step_function(values: Floats, inputs: Floats) -> bool:
    """Return whether `values` is a piecewise constant function of `inputs`.

    It must have few distinct values, each determined by an interval or a set of `inputs`.
    """
    order = np.lexsort((values, inputs))
    run_count, level_count = np.count_nonzero(find_run_starts(values[order])), factorize(values)[1]
    has_repeated_inputs = 2 * factorize(inputs)[1] <= len(inputs)
    is_single_valued = not (find_run_starts(values[order]) & ~find_run_starts(inputs[order])).any()
    return is_single_valued and bool(
        has_repeated_inputs or run_count <= 2 * level_count <= len(inputs)
    )


def _is_rank_correlated(values: Floats, labels: Floats) -> bool:
    """Return whether the rank correlation of `values` and `labels` exceeds the threshold."""
    ranks, label_ranks = (
        factorize(array)[0] - factorize(array)[0].mean() for array in (values, labels)
    )
    norm_product = np.sqrt((ranks @ ranks) * (label_ranks @ label_ranks))
    return bool(abs(ranks @ label_ranks) > _CORRELATION_THRESHOLD * norm_product)
