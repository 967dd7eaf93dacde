"""Comparison of a run's output with the baseline, in the rows that must not change."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np

from foldseal.columnar.arrays import (
    Floats,
    Ints,
    Mask,
    find_indices,
    indices_to_mask,
    subsample_values,
)
from foldseal.features.encoding import get_number_mask
from foldseal.frozen_dataclass import frozen_dataclass, identity_dataclass
from foldseal.replaying.baseline import BaselineOutput
from foldseal.replaying.edits import InputEdits, Perturbation, PerturbationType
from foldseal.replaying.fitted_steps import ColumnChange, ColumnFitProfile
from foldseal.replaying.inputs import NEVER_KNOWN, InMemoryTable, find_bitwise_differences
from foldseal.results.formatting import quote_value
from foldseal.rules.replay_subjects import OutputChange

_FLOAT64_TOLERANCE, _FLOAT32_TOLERANCE = 1e-9, 1e-5
# Absorbs the rounding error of a difference that should be zero.
_ABSOLUTE_TOLERANCE = 1e-14
_TOLERANCE_SAMPLE_SIZE = 256

# Margins on the label horizon, since a horizon in days spans a varying number of rows.
_HORIZON_MARGIN_FACTOR, _HORIZON_MARGIN_ROWS = 2, 5

_RESPONSE_SAMPLE_SIZE = 64


@identity_dataclass
class FloatTolerance:
    """The floating-point tolerance of one column, estimated from `baseline_values`.

    It separates a real change from rounding error, such as that of a reordered sum.
    """

    baseline_values: Floats

    def find_changes(self, before: Floats, after: Floats) -> Mask:
        """Return a mask of the values in `after` that differ from `before` beyond the tolerance."""
        are_equal = (before == after) | (np.isnan(before) & np.isnan(after))
        are_numbers = get_number_mask(before) & get_number_mask(after)
        before, after = np.where(are_numbers, before, 0), np.where(are_numbers, after, 0)
        magnitude = np.maximum(np.abs(before), self._median_magnitude)
        are_integers = (before == np.rint(before)) & (after == np.rint(after))
        is_exact = are_integers & (self._relative_tolerance == _FLOAT64_TOLERANCE)
        exceeds_tolerance = (
            np.abs(after - before) > magnitude * self._relative_tolerance + _ABSOLUTE_TOLERANCE
        )
        changed_mask: Mask = (exceeds_tolerance | is_exact | ~are_numbers) & ~are_equal
        return changed_mask

    @cached_property
    def _sampled_magnitudes(self) -> Floats:
        numbers = self.baseline_values[
            get_number_mask(self.baseline_values) & (self.baseline_values != 0)
        ]
        return np.sort(np.abs(subsample_values(numbers, _TOLERANCE_SAMPLE_SIZE)))

    @cached_property
    def _median_magnitude(self) -> float:
        return (
            float(self._sampled_magnitudes[len(self._sampled_magnitudes) // 2])
            if len(self._sampled_magnitudes)
            else 0.0
        )

    @cached_property
    def _relative_tolerance(self) -> float:
        """The float32 tolerance if the values are inferred to be float32, else that of float64.

        They are inferred to be float32 if all are representable as float32 and most have more than
        6 significant digits. The second condition excludes rounded values, such as prices.
        """
        numbers = self._sampled_magnitudes[
            self._sampled_magnitudes != np.rint(self._sampled_magnitudes)
        ][::8].tolist()
        high_precision_count = sum(float(f"{number:.6g}") != number for number in numbers)
        are_float32 = all(
            number in (float(float32_value := np.float32(number)), float(str(float32_value)))
            for number in numbers
        )
        return (
            _FLOAT32_TOLERANCE
            if are_float32 and 2 * high_precision_count > len(numbers)
            else _FLOAT64_TOLERANCE
        )


@identity_dataclass
class UnlabelledRowDetector:
    """Detector of the trailing rows of a series, which a program may drop for lack of a label."""

    baseline: BaselineOutput

    def find_expected_drops(self, rows: Ints, other_keys: Ints, perturbation: Perturbation) -> Mask:
        """Return a mask of the input `rows` that may be absent from an output with `other_keys`."""
        replay_input = self.baseline.replay_input
        if perturbation.cutoff is None or self._horizon is None:
            return np.zeros(len(rows), bool)
        series, time_codes = replay_input.series_codes[rows], replay_input.time_codes[rows]
        last_time_indices = np.full(replay_input.series_count, -1)
        np.maximum.at(last_time_indices, *self.baseline.decode_keys(other_keys))
        is_trailing: Mask = (last_time_indices[series] >= 0) & (
            2 * time_codes > last_time_indices[series]
        )
        if not perturbation.type.removes_rows:
            return is_trailing
        rows_until_cutoff = replay_input.count_rows_until_time(
            series, perturbation.cutoff
        ) - replay_input.count_rows_until_time(series, time_codes)
        return is_trailing | (
            rows_until_cutoff < _HORIZON_MARGIN_FACTOR * self._horizon + _HORIZON_MARGIN_ROWS
        )

    @cached_property
    def _horizon(self) -> int | None:
        """The estimated label horizon in rows, or None if it cannot be inferred."""
        baseline, replay_input = self.baseline, self.baseline.replay_input
        last_times = replay_input.find_last_times(~baseline.dropped_mask)
        trailing_row_counts = np.bincount(
            replay_input.series_codes[
                replay_input.time_codes > last_times[replay_input.series_codes]
            ],
            minlength=len(last_times),
        )[last_times >= 0]
        horizon = int(np.sort(trailing_row_counts)[len(trailing_row_counts) // 2])
        if baseline.label_time_indices is not None:
            spans = (baseline.label_time_indices - baseline.time_indices)[
                baseline.label_time_indices != NEVER_KNOWN
            ] // 2
            return max(horizon, int(spans.max(initial=0)))
        return horizon if trailing_row_counts.any() or baseline.creates_label else None


@frozen_dataclass
class OutputDiff:
    """The earliest change that one run caused in one column, or in the set of rows."""

    perturbation: Perturbation
    effect: OutputChange
    column: str | None
    change_count: int = 1
    key: int | None = None
    values: tuple[str, str] | None = None
    label_time: str | None = None


@frozen_dataclass
class RunComparison:
    """The differences between one perturbed run and the baseline."""

    perturbation: Perturbation
    diffs: list[OutputDiff]
    # The columns that changed in any row. A column reported by an earlier run may be omitted.
    changed_columns: set[str]
    has_row_changes: bool
    # The columns in which a step that is fitted on train could mask a look-ahead.
    inconclusive_columns: frozenset[str] = frozenset()


class OutputComparator:
    """Comparator of successive run outputs with one baseline."""

    def __init__(self, baseline: BaselineOutput) -> None:
        self._baseline, self._unlabelled_detector = baseline, UnlabelledRowDetector(baseline)
        self._tolerances = {
            name: FloatTolerance(values) for name, values in baseline.encoded_values.items()
        }
        self._changed_columns: set[str] = set()
        self._fit_profiles = defaultdict[str, ColumnFitProfile](ColumnFitProfile)

    def find_nondeterminism(self, output: InMemoryTable) -> tuple[list[str], bool]:
        """Return the columns of `output` that differ from the baseline, and whether rows differ."""
        baseline, aligned = self._baseline, self._align_output(output, None)
        columns = baseline.select_compared_columns(output)
        nondeterministic_columns = [
            name for name in baseline.column_indices | columns if name not in columns
        ]
        for name, column_index in columns.items():
            if name not in baseline.encoded_values:
                nondeterministic_columns.append(name)
                continue
            before, after = (
                baseline.encoded_values[name][aligned.baseline_rows],
                output.encode_column(column_index)[aligned.output_rows],
            )
            changed = find_bitwise_differences(before, after)
            if (
                changed.any()
                and self._tolerances[name].find_changes(before[changed], after[changed]).any()
            ):
                nondeterministic_columns.append(name)
        return nondeterministic_columns, self._has_row_changes(aligned)

    def compare_output(
        self, perturbation: Perturbation, input_edits: InputEdits, output: InMemoryTable
    ) -> RunComparison:
        """Return the changes in `output` that `input_edits` should not have caused."""
        baseline, aligned = (
            self._baseline,
            self._align_output(output, input_edits.table_edit.kept_rows),
        )
        if perturbation.type is PerturbationType.PERMUTE_TRAIN:
            return self._compare_in_train_run(perturbation, input_edits, aligned)
        diffs, changed_columns = list[OutputDiff](), set[str]()
        last_time_index = self._get_last_unperturbed_index(perturbation)
        protected_mask = ~input_edits.may_change_mask[baseline.input_rows] & (
            baseline.input_rows >= 0
        )
        if perturbation.cutoff is not None:
            protected_mask = (protected_mask | (baseline.input_rows < 0)) & (
                baseline.time_indices <= last_time_index
            )
        if has_row_changes := self._has_row_changes(aligned):
            diffs, first_expected_drop = self._diff_rows(perturbation, input_edits, aligned)
            # A cross-sectional rank or mean changes when rows are legitimately dropped.
            protected_mask &= baseline.time_indices < first_expected_drop
        columns = baseline.select_compared_columns(output)
        for name in (name for name in baseline.column_indices if name in columns):
            before = baseline.encoded_values[name][aligned.baseline_rows]
            after = output.encode_column(columns[name])[aligned.output_rows]
            if not (changed := find_bitwise_differences(before, after)).any():
                continue
            tolerance = self._tolerances[name]
            if name not in self._changed_columns or perturbation.type is PerturbationType.RELABEL:
                sampled_rows = np.flatnonzero(changed)
                sampled_rows = subsample_values(sampled_rows, _RESPONSE_SAMPLE_SIZE)
                if tolerance.find_changes(before[sampled_rows], after[sampled_rows]).any():
                    changed_columns.add(name)
            checked_mask = (
                self._restrict_to_known_labels(perturbation, input_edits, protected_mask)
                if name == baseline.label_name
                else protected_mask
            )
            if len(aligned_rows := np.flatnonzero(changed & checked_mask[aligned.baseline_rows])):
                aligned_rows = aligned_rows[
                    tolerance.find_changes(before[aligned_rows], after[aligned_rows])
                ]
            if len(aligned_rows):
                diffs.append(self._diff_values(perturbation, name, aligned, aligned_rows, after))
        if output.row_count:
            diffs += self._diff_columns(perturbation, columns, aligned, protected_mask)
        self._changed_columns |= changed_columns
        return RunComparison(perturbation, diffs, changed_columns, has_row_changes)

    def add_control_run(self, perturbation: Perturbation, output: InMemoryTable) -> None:
        """Update each column's fit profile from a control run's `output`. Call before any probe."""
        baseline, aligned = self._baseline, self._align_output(output, None)
        train_end = baseline.replay_input.train_end_time_code
        is_early = baseline.time_indices <= train_end
        distant_mask = is_early if perturbation.is_train_end_perturbation else ~is_early
        reference_mask = distant_mask | (baseline.time_indices > 2 * train_end)
        for name in baseline.column_indices.keys() - baseline.select_compared_columns(output):
            self._fit_profiles[name].is_nonlinear = True
        for name, change in self._list_changes(aligned, reference_mask):
            checked_mask = distant_mask
            if (
                name == baseline.label_name
                and perturbation.is_train_end_perturbation
                and baseline.label_time_indices is not None
            ):
                checked_mask = baseline.label_time_indices <= train_end
            self._fit_profiles[name].add_control_run(
                change, checked_mask, perturbation.is_train_end_perturbation
            )

    def _compare_in_train_run(
        self, perturbation: Perturbation, input_edits: InputEdits, aligned: _AlignedOutput
    ) -> RunComparison:
        """Return the changes in `aligned` at or before the cutoff of `perturbation`.

        Changes that are attributable to a step fitted on the whole train split are excluded.
        """
        baseline, last_time_index = self._baseline, self._get_last_unperturbed_index(perturbation)
        protected_mask = baseline.time_indices <= last_time_index
        reference_mask = protected_mask | (
            baseline.time_indices > 2 * baseline.replay_input.train_end_time_code
        )
        diffs, changed_columns, inconclusive_columns = list[OutputDiff](), set[str](), set[str]()
        # A filter that is fitted on train changes the rows, and with them each window and rank.
        baseline_keys = baseline.keys[protected_mask]
        keys = aligned.keys[baseline.decode_keys(aligned.keys)[1] <= last_time_index]
        has_same_past_rows = len(keys) == len(baseline_keys) and bool(
            np.isin(keys, baseline_keys).all()
        )
        for name, change in self._list_changes(aligned, reference_mask):
            changed_columns.add(name)
            is_label = name == baseline.label_name
            checked_mask = (
                self._restrict_to_known_labels(perturbation, input_edits, protected_mask)
                if is_label
                else protected_mask
            )
            if not (candidate_mask := change.changed_mask & checked_mask).any():
                continue
            look_ahead_mask, may_be_masked = self._fit_profiles[name].find_look_ahead(
                change, candidate_mask
            )
            # A look-ahead changes the last row up to the cutoff. A refitted threshold changes
            # arbitrary rows.
            last_time_indices = np.full(baseline.replay_input.series_count, -1)
            np.maximum.at(
                last_time_indices,
                baseline.series[checked_mask],
                baseline.time_indices[checked_mask],
            )
            reaches_cutoff = (
                look_ahead_mask & (baseline.time_indices == last_time_indices[baseline.series])
            ).any()
            if has_same_past_rows and reaches_cutoff:
                aligned_rows, after = (
                    np.flatnonzero(look_ahead_mask[aligned.baseline_rows]),
                    change.after[aligned.baseline_rows],
                )
                diffs.append(self._diff_values(perturbation, name, aligned, aligned_rows, after))
            elif may_be_masked or look_ahead_mask.any():
                inconclusive_columns.add(name)
        has_row_changes = self._has_row_changes(aligned)
        return RunComparison(
            perturbation, diffs, changed_columns, has_row_changes, frozenset(inconclusive_columns)
        )

    def _list_changes(
        self, aligned: _AlignedOutput, reference_mask: Mask
    ) -> Iterator[tuple[str, ColumnChange]]:
        """Yield the name and `ColumnChange` of each column that differs beyond its tolerance."""
        baseline, columns = self._baseline, self._baseline.select_compared_columns(aligned.table)
        is_present = np.zeros(len(baseline.keys), bool)
        is_present[aligned.baseline_rows] = True
        for name in (name for name in baseline.column_indices if name in columns):
            before, after = baseline.encoded_values[name], baseline.encoded_values[name].copy()
            after[aligned.baseline_rows] = aligned.table.encode_column(columns[name])[
                aligned.output_rows
            ]
            changed = find_bitwise_differences(before, after)
            changed[changed] = self._tolerances[name].find_changes(before[changed], after[changed])
            if changed.any():
                yield (
                    name,
                    ColumnChange(
                        before,
                        after,
                        changed,
                        baseline.series,
                        baseline.time_indices,
                        reference_mask & is_present,
                    ),
                )

    def _align_output(self, output: InMemoryTable, kept_rows: Ints | None) -> _AlignedOutput:
        """Match the rows of `output` to those of the baseline by key."""
        keys = self._baseline.encode_keys(output, kept_rows)
        if keys is self._baseline.keys:
            return _AlignedOutput(output, keys, slice(None), slice(None))
        baseline_rows = find_indices(keys, self._baseline.keys)
        if baseline_rows.min(initial=0) >= 0:
            return _AlignedOutput(output, keys, baseline_rows, slice(None))
        output_rows = np.flatnonzero(baseline_rows >= 0)
        return _AlignedOutput(output, keys[keys >= 0], baseline_rows[output_rows], output_rows)

    def _has_row_changes(self, aligned: _AlignedOutput) -> bool:
        row_count = len(self._baseline.keys)
        return (
            not aligned.table.row_count
            == len(self._baseline.keys[aligned.baseline_rows])
            == row_count
        )

    def _get_last_unperturbed_index(self, perturbation: Perturbation) -> int:
        """Return the last doubled time index that `perturbation` leaves unchanged.

        Only a source can have rows between the cutoff and the next time.
        """
        return 2 * (perturbation.cutoff or 0) + (0 if self._baseline.replay_input.sources else 1)

    def _restrict_to_known_labels(
        self, perturbation: Perturbation, input_edits: InputEdits, protected_mask: Mask
    ) -> Mask:
        """Restrict `protected_mask` to the rows whose label is known at the cutoff.

        A label may depend on data up to its label time.
        """
        baseline = self._baseline
        protected_mask = protected_mask & ~input_edits.relabelled_mask[baseline.input_rows]
        if not baseline.replay_input.dataset.times:
            return protected_mask
        if baseline.label_time_indices is None or perturbation.cutoff is None:
            return np.zeros_like(protected_mask)
        return protected_mask & (
            baseline.label_time_indices <= self._get_last_unperturbed_index(perturbation)
        )

    def _diff_rows(
        self, perturbation: Perturbation, input_edits: InputEdits, aligned: _AlignedOutput
    ) -> tuple[list[OutputDiff], int]:
        """Return the diffs for added and removed rows, and the time of the first expected drop.

        That time is a doubled time index. A drop is expected if the row's label is not yet known.
        """
        baseline, replay_input = self._baseline, self._baseline.replay_input
        protected_mask = ~input_edits.may_change_mask
        if perturbation.cutoff is not None:
            protected_mask &= replay_input.time_codes <= perturbation.cutoff
        rows = find_indices(aligned.keys, baseline.table_keys)
        is_present = indices_to_mask(rows[rows >= 0], replay_input.row_count)
        diffs, first_expected_drop = [], 2 * replay_input.time_count
        for effect, changed, other_keys in (
            (OutputChange.ROW_VANISHES, ~baseline.dropped_mask & ~is_present, aligned.keys),
            (OutputChange.ROW_APPEARS, baseline.dropped_mask & is_present, baseline.keys),
        ):
            if not len(rows := np.flatnonzero(changed & protected_mask)):
                continue
            is_expected = self._unlabelled_detector.find_expected_drops(
                rows, other_keys, perturbation
            )
            first_expected_drop = int(
                (2 * replay_input.time_codes[rows[is_expected]]).min(initial=first_expected_drop)
            )
            if len(rows := rows[~is_expected]):
                key = int(baseline.table_keys[rows[replay_input.time_codes[rows].argmin()]])
                diffs.append(OutputDiff(perturbation, effect, None, len(rows), key))
        return diffs, first_expected_drop

    def _diff_values(
        self,
        perturbation: Perturbation,
        name: str,
        aligned: _AlignedOutput,
        aligned_rows: Ints,
        after: Floats,
    ) -> OutputDiff:
        """Return the diff for the earliest of the changed `aligned_rows` in column `name`."""
        baseline, output = self._baseline, aligned.table
        baseline_rows = (
            aligned_rows
            if isinstance(aligned.baseline_rows, slice)
            else aligned.baseline_rows[aligned_rows]
        )
        output_rows = (
            aligned_rows
            if isinstance(aligned.output_rows, slice)
            else aligned.output_rows[aligned_rows]
        )
        earliest_index = int(baseline.time_indices[baseline_rows].argmin())
        row = int(baseline_rows[earliest_index])
        diff = OutputDiff(
            perturbation, OutputChange.VALUE, name, len(aligned_rows), int(baseline.keys[row])
        )
        if name == baseline.label_name:
            has_time = baseline.replay_input.dataset.times is not None
            return replace(diff, label_time=baseline.format_label_time(row) if has_time else None)
        old_value, new_value = (
            float(baseline.encoded_values[name][row]),
            float(after[aligned_rows[earliest_index]]),
        )
        digits = 6 if f"{old_value:.6g}" != f"{new_value:.6g}" else 17
        values = (
            _format_value(old_value, digits, baseline.output, baseline.column_indices[name], row),
            _format_value(
                new_value,
                digits,
                output,
                output.column_names.index(name),
                int(output_rows[earliest_index]),
            ),
        )
        return replace(diff, values=values)

    def _diff_columns(
        self,
        perturbation: Perturbation,
        columns: dict[str, int],
        aligned: _AlignedOutput,
        protected_mask: Mask,
    ) -> Iterator[OutputDiff]:
        """Yield a diff for each removed column or, if there is none, for each added column.

        Without a split, a column that is null or zero up to the cutoff leaks nothing, and is
        skipped.
        """
        baseline = self._baseline
        has_split = baseline.replay_input.options.split_column is not None
        removed_columns = [
            name
            for name in baseline.column_indices
            if name not in columns and name != baseline.label_name
        ]
        for name in removed_columns:
            if has_split or np.nan_to_num(baseline.encoded_values[name][protected_mask]).any():
                yield OutputDiff(perturbation, OutputChange.COLUMN_VANISHES, name)
        for name in (
            ()
            if removed_columns
            else (name for name in columns if name not in baseline.column_indices)
        ):
            values = aligned.table.encode_column(columns[name])[aligned.output_rows]
            if has_split or np.nan_to_num(values[protected_mask[aligned.baseline_rows]]).any():
                yield OutputDiff(perturbation, OutputChange.COLUMN_APPEARS, name)


@identity_dataclass
class _AlignedOutput:
    """An output, with the indices in both tables of the rows that it shares with the baseline."""

    table: InMemoryTable
    keys: Ints
    baseline_rows: Ints | slice
    output_rows: Ints | slice


def _format_value(
    value: float, digits: int, table: InMemoryTable, column_index: int, row: int
) -> str:
    """Format an encoded `value` for a finding.

    A non-integer number is formatted with `digits` significant digits.
    """
    if np.isnan(value):
        return "empty"
    if get_number_mask(np.array(value)) and not value.is_integer():
        return f"{value:.{digits}g}"
    text = table.format_cell(column_index, row)
    return text if get_number_mask(np.array(value)) else quote_value(text)
