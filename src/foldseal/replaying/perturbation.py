"""Conversion of a `Perturbation` into edits of the table and of its sources.

`fitted_steps` describes the probes and controls, which perturb train rows.
"""

from dataclasses import replace
from functools import cached_property

import numpy as np
from numpy.random import Generator

from foldseal.columnar.arrays import (
    Floats,
    Ints,
    Mask,
    combine_codes,
    factorize,
    find_run_starts,
    has_duplicates,
)
from foldseal.dataset.dataset import require_not_none
from foldseal.dataset.schema import TEST, VALIDATION, ReadOptions
from foldseal.frozen_dataclass import identity_dataclass
from foldseal.replaying.edits import (
    InputEdits,
    PerturbableColumn,
    PerturbableTable,
    Perturbation,
    PerturbationType,
    TableEdit,
)
from foldseal.replaying.inputs import InMemoryTable, ReplayInput, SourceInput, is_date_column

# A control perturbs 1 / _CONTROL_DIVISOR of a column's non-null train values.
_CONTROL_DIVISOR = 3

_DROPPED_SERIES_STRIDE = 10


@identity_dataclass
class LabelPerturber:
    """Generator of replacement labels, drawn from the existing `labels`. Nulls are preserved."""

    labels: Floats

    def draw_different_labels(self, perturbed_mask: Mask, rng: Generator) -> Ints:
        """Return source indices that change every non-null label in `perturbed_mask`."""
        codes, row_of_code = self._label_encoding
        rows = np.flatnonzero(perturbed_mask & ~np.isnan(self.labels))
        source_indices, label_count = np.arange(len(perturbed_mask)), len(row_of_code)
        if label_count > 1:
            source_indices[rows] = row_of_code[
                (codes[rows] + rng.integers(1, label_count, len(rows))) % label_count
            ]
        return source_indices

    def permute_labels(self, perturbed_mask: Mask) -> Ints:
        """Return source indices that permute the labels in `perturbed_mask`, with a fixed seed."""
        rows, source_indices = (
            np.flatnonzero(perturbed_mask & ~np.isnan(self.labels)),
            np.arange(len(perturbed_mask)),
        )
        source_indices[rows] = np.random.default_rng(0).permutation(rows)
        return source_indices

    def correlate_with_column(
        self, perturbed_mask: Mask, predictor: PerturbableColumn, columns: list[PerturbableColumn]
    ) -> Ints:
        """Return source indices that make the labels in `perturbed_mask` depend on `predictor`.

        The other `columns` do not predict the new labels. Random labels would reduce the
        correlation of all columns equally, and would rarely change the result of feature selection.
        """
        codes, row_of_code = self._label_encoding
        is_labelled = ~np.isnan(self.labels)
        rows, source_indices = (
            np.flatnonzero(perturbed_mask & is_labelled),
            np.arange(len(perturbed_mask)),
        )
        if not len(rows):
            return source_indices
        centred_codes = np.where(is_labelled, codes - codes[is_labelled].mean(), 0)
        scores = np.zeros(len(perturbed_mask))
        for column in (
            column for column in columns if column.is_numeric and column is not predictor
        ):
            z_scores = column.compute_z_scores()
            scores -= z_scores * (z_scores @ centred_codes)
        z_scores = predictor.compute_z_scores()
        scores = scores / (scores.std() or 1) + np.copysign(1, z_scores @ centred_codes) * z_scores
        # The lower half of the rows get the lowest label, and the upper half the highest.
        is_high = scores[rows] > np.median(scores[rows])
        source_indices[rows] = np.where(is_high, row_of_code[-1], row_of_code[0])
        return source_indices

    @cached_property
    def _label_encoding(self) -> tuple[Ints, Ints]:
        """The label code of each row, and one row for each non-null code."""
        distinct, rows, codes = np.unique(self.labels, return_index=True, return_inverse=True)
        return codes, rows[~np.isnan(distinct)]


def permute_rows_within_series(
    table: PerturbableTable, columns: list[PerturbableColumn], window: Mask, rng: Generator
) -> dict[int, Ints]:
    """Return source indices that permute the non-null rows of `window` within each series.

    Every series uses the same permutation of times, which preserves each cross-section.
    """
    times, time_count = factorize(table.time_indices)
    time_ranks = rng.permutation(time_count)
    cycle = _build_cycles(np.flatnonzero(window), table.series, time_ranks[times])
    # A cycle of one row changes nothing, so that row takes the last value of its series.
    order = np.lexsort((table.time_indices, table.series))
    last_rows = np.empty(int(table.series.max()) + 1, np.intp)
    last_rows[table.series[order]] = order
    rows = np.arange(len(window))
    source_indices = {}
    for column in columns:
        column_sources = cycle.copy()
        column_sources[column.null_mask] = rows[column.null_mask]
        pending = np.flatnonzero(~column.null_mask)
        while len(pending := pending[column.null_mask[column_sources[pending]]]):
            column_sources[pending] = cycle[column_sources[pending]]
        fallback = last_rows[table.series]
        column_sources = np.where(
            window & (column_sources == rows) & ~column.null_mask & ~column.null_mask[fallback],
            fallback,
            column_sources,
        )
        source_indices[column.column_index] = _broadcast_indices_per_time(
            column_sources, column, times
        )
    return source_indices


def assign_extreme_train_values(
    table: PerturbableTable,
    columns: list[PerturbableColumn],
    train: Mask,
    is_late: bool,
    use_maximum: bool,
    rng: Generator,
) -> dict[int, Ints]:
    """Return source indices that set the first or last third of `train` to extreme values.

    The values come from distinct rows of the column, so quantile bins keep distinct edges.
    """
    times = factorize(table.time_indices)[0]
    row_ranks = rng.random(len(train))
    source_indices = {}
    for column in columns:
        non_null_rows = np.flatnonzero(~column.null_mask)
        rows = non_null_rows[train[non_null_rows]]
        if not len(rows):
            continue
        time_indices, biased_count = table.time_indices[rows], -(-len(rows) // _CONTROL_DIVISOR)
        rows = rows[
            time_indices >= np.sort(time_indices)[-biased_count]
            if is_late
            else time_indices <= np.sort(time_indices)[biased_count - 1]
        ]
        sorted_rows = non_null_rows[np.argsort(column.encoded_values[non_null_rows], kind="stable")]
        column_sources = np.arange(len(train))
        # Using the same ranks in all columns keeps a high price above its low.
        column_sources[rows[np.argsort(row_ranks[rows])]] = (
            sorted_rows[-len(rows) :] if use_maximum else sorted_rows[: len(rows)]
        )
        source_indices[column.column_index] = _broadcast_indices_per_time(
            column_sources, column, times
        )
    return source_indices


class InputPerturber:
    """Builder of the input edits for each perturbation of `replay_input`."""

    def __init__(self, replay_input: ReplayInput) -> None:
        """Find the perturbable columns of `replay_input`.

        Key, split, label, date and saved index columns are excluded.
        """
        self.replay_input, options = replay_input, replay_input.options
        fixed_columns = replay_input.table.get_column_indices(
            [*options.required_columns, options.roles.label, options.roles.label_time]
        )
        fixed_columns += (
            _find_date_columns(replay_input.table, options.read_options)
            + replay_input.table.find_saved_index_columns()
        )
        series = replay_input.series_codes if replay_input.dataset.times else None
        self.table = PerturbableTable.from_table(
            replay_input.table, fixed_columns, replay_input.time_codes, series
        )
        self._sources = [
            _to_perturbable_table(source, options.read_options) for source in replay_input.sources
        ]
        self._label_perturber = (
            None if replay_input.labels is None else LabelPerturber(replay_input.labels)
        )
        self._empty_mask = np.zeros(replay_input.row_count, bool)

    def build_identity_edits(self) -> InputEdits:
        """Return edits that leave the table and all sources unchanged."""
        return InputEdits(
            TableEdit(), (TableEdit(),) * len(self._sources), self._empty_mask, self._empty_mask
        )

    def build_edits(self, perturbation: Perturbation) -> InputEdits:
        """Return the edits for `perturbation`. The result is deterministic."""
        rng = np.random.default_rng(
            [perturbation.variant, perturbation.cutoff or 0, perturbation.half_index or 0]
        )
        if perturbation.source_index is not None:
            return self._perturb_simultaneous_rows(perturbation, rng)
        if perturbation.type in (PerturbationType.PERMUTE_TRAIN, PerturbationType.BIAS_TRAIN):
            return self._perturb_train_rows(perturbation, rng)
        if perturbation.permutes_train_labels:
            return self._permute_train_labels(perturbation, rng)
        perturbed_mask, relabelled_mask = (
            self._select_perturbed_rows(perturbation),
            self._select_relabelled_rows(perturbation),
        )
        if perturbation.type is PerturbationType.RELABEL:
            edit = TableEdit()
            perturbed_mask = (
                ~self.replay_input.held_out_mask
                if perturbation.perturbs_train
                else self._empty_mask
            )
        elif perturbation.type.removes_rows:
            edit = TableEdit.from_removed_rows(
                self._select_removed_rows(perturbation, perturbed_mask)
            )
        elif perturbation.type is PerturbationType.ADD_OUTLIERS:
            edit = self.table.add_outliers(
                [self.table.columns[index] for index in perturbation.outlier_columns],
                perturbed_mask,
            )
        else:
            edit = _perturb_values(self.table, perturbation, perturbed_mask, rng)
        label_index = self.replay_input.label_index
        if self._label_perturber and label_index is not None and relabelled_mask.any():
            if perturbation.predictor_column is None:
                source_indices = self._label_perturber.draw_different_labels(relabelled_mask, rng)
            else:
                columns = self.table.columns
                source_indices = self._label_perturber.correlate_with_column(
                    relabelled_mask, columns[perturbation.predictor_column], columns
                )
            edit = replace(edit, source_indices=edit.source_indices | {label_index: source_indices})
        # Rows with the same time or id may legitimately depend on each other across a split.
        if perturbation.cutoff is None and self.replay_input.dataset.times:
            perturbed_mask = self.replay_input.held_out_mask
        source_edits = tuple(
            _build_source_edit(source, perturbation, rng) for source in self._sources
        )
        return InputEdits(edit, source_edits, perturbed_mask, relabelled_mask)

    def _perturb_simultaneous_rows(self, perturbation: Perturbation, rng: Generator) -> InputEdits:
        """Return edits that perturb one source, from its rows whose timestamp equals the cutoff."""
        cutoff_index, source_edits = (
            2 * require_not_none(perturbation.cutoff),
            [TableEdit()] * len(self._sources),
        )
        source = self._sources[index := require_not_none(perturbation.source_index)]
        if perturbation.type.removes_rows and (source.time_indices != cutoff_index).any():
            source_edits[index] = TableEdit.from_removed_rows(source.time_indices == cutoff_index)
        else:
            # At the last timestamp there are no later rows to shuffle with, so shuffle all rows.
            rows = source.time_indices >= (
                cutoff_index
                if (source.time_indices > cutoff_index).any()
                else source.time_indices.min()
            )
            source_edits[index] = source.shuffle_rows(rows, rng, perturbation.uses_maximum)
        return InputEdits(TableEdit(), tuple(source_edits), self._empty_mask, self._empty_mask)

    def _perturb_train_rows(self, perturbation: Perturbation, rng: Generator) -> InputEdits:
        """Return the edits of the train rows for `perturbation`, a probe run or a control run."""
        replay_input, train = self.replay_input, ~self.replay_input.held_out_mask

        def draw_source_indices(
            table: PerturbableTable, columns: list[PerturbableColumn], rows: Mask
        ) -> dict[int, Ints]:
            # Equal seeds keep each label with the features of its row.
            seeded_rng = np.random.default_rng(seed)
            if perturbation.type is PerturbationType.PERMUTE_TRAIN:
                return permute_rows_within_series(table, columns, rows, seeded_rng)
            return assign_extreme_train_values(
                table,
                columns,
                rows,
                perturbation.is_train_end_perturbation,
                perturbation.uses_maximum,
                seeded_rng,
            )

        seed = rng.integers(1 << 32)
        rows = (
            train
            if perturbation.cutoff is None
            else train & (replay_input.time_codes > perturbation.cutoff)
        )
        source_indices, relabelled_mask = (
            draw_source_indices(self.table, self.table.columns, rows),
            self._empty_mask,
        )
        label_index = replay_input.label_index
        if replay_input.labels is not None and label_index is not None:
            relabelled_mask = (
                train
                if perturbation.cutoff is None
                else train & self._find_unknown_labels(perturbation.cutoff)
            )
            label = PerturbableColumn(label_index, replay_input.labels, is_constant_per_time=False)
            source_indices |= draw_source_indices(self.table, [label], relabelled_mask)
            # A permutation leaves many binary labels unchanged, so force a change at the cutoff.
            cutoff_mask = train & (replay_input.time_codes == perturbation.cutoff)
            different_labels = require_not_none(self._label_perturber).draw_different_labels(
                cutoff_mask, rng
            )
            source_indices[label_index] = np.where(
                cutoff_mask, different_labels, source_indices.get(label_index, different_labels)
            )
        source_edits = []
        for source in self._sources:
            window = source.time_indices <= 2 * replay_input.train_end_time_code
            if perturbation.cutoff is not None:
                window &= source.time_indices > 2 * perturbation.cutoff
            source_edits.append(
                TableEdit(source_indices=draw_source_indices(source, source.columns, window))
            )
        return InputEdits(
            TableEdit(source_indices=source_indices), tuple(source_edits), rows, relabelled_mask
        )

    def _permute_train_labels(self, perturbation: Perturbation, rng: Generator) -> InputEdits:
        """Return edits that permute the train labels, and replace the held-out labels.

        Variant 0 keeps the held-out labels, and is the reference for the other variants.
        """
        replay_input, label_perturber = self.replay_input, require_not_none(self._label_perturber)
        held_out = replay_input.held_out_mask
        source_indices = label_perturber.permute_labels(~held_out)
        if perturbation.predictor_column is not None:
            column = self.table.columns[perturbation.predictor_column]
            source_indices = np.where(
                held_out,
                label_perturber.correlate_with_column(held_out, column, [column]),
                source_indices,
            )
        elif perturbation.variant:
            source_indices = np.where(
                held_out, label_perturber.draw_different_labels(held_out, rng), source_indices
            )
        label_index = require_not_none(replay_input.label_index)
        return replace(
            self.build_identity_edits(),
            table_edit=TableEdit(source_indices={label_index: source_indices}),
            may_change_mask=held_out,
            relabelled_mask=held_out,
        )

    def _find_unknown_labels(self, cutoff: int) -> Mask:
        """Return a mask of the rows whose label is unknown at `cutoff`."""
        unknown = self.replay_input.time_codes >= cutoff
        if self.replay_input.label_time_indices is not None:
            unknown |= self.replay_input.label_time_indices > 2 * cutoff
        return unknown

    def _select_perturbed_rows(self, perturbation: Perturbation) -> Mask:
        """Return a mask of the held-out rows whose features `perturbation` changes."""
        replay_input = self.replay_input
        if perturbation.cutoff is not None:
            return replay_input.held_out_mask & (replay_input.time_codes > perturbation.cutoff)
        if perturbation.half_index is None:
            rows = replay_input.held_out_mask.copy()
            # Imputation is observable only in an unperturbed row that has a null.
            for column in (column for column in self.table.columns if column.has_nulls):
                rows[column.null_mask.argmax()] = False
            return rows
        bit, bit_value = divmod(perturbation.half_index, 2)
        ranks = np.random.default_rng(0).permutation(np.count_nonzero(replay_input.held_out_mask))
        rows = self._empty_mask.copy()
        rows[replay_input.held_out_mask] = (ranks >> bit) % 2 == bit_value
        return rows

    def _select_relabelled_rows(self, perturbation: Perturbation) -> Mask:
        """Return a mask of the rows whose label is unknown at the cutoff of `perturbation`.

        These labels are replaced. A label is always treated as unknown at the time of its own row.
        """
        replay_input = self.replay_input
        if self._label_perturber is None or perturbation.type.removes_rows:
            return self._empty_mask
        if perturbation.cutoff is None:
            return (
                replay_input.held_out_mask
                if perturbation.type is PerturbationType.RELABEL
                else self._empty_mask
            )
        unknown = self._find_unknown_labels(perturbation.cutoff)
        return unknown if perturbation.perturbs_train else unknown & replay_input.held_out_mask

    def _select_removed_rows(self, perturbation: Perturbation, rows: Mask) -> Mask:
        """Return the subset of `rows` that `perturbation` removes."""
        replay_input = self.replay_input
        if perturbation.type is PerturbationType.DROP_NEXT_TIME:
            rows = rows & (
                replay_input.time_codes
                == replay_input.time_codes[rows].min(initial=replay_input.time_count)
            )
        elif perturbation.type is PerturbationType.DROP_SERIES:
            # Remove few series, so that each time keeps enough ids for a rank or a regression.
            last_times = replay_input.find_last_times(rows)
            surviving_series = np.flatnonzero(last_times == last_times.max())
            rows = rows & np.isin(
                replay_input.series_codes, surviving_series[::-_DROPPED_SERIES_STRIDE]
            )
        if replay_input.dataset.split is None:
            return rows
        # A model fails on an empty side, so each side keeps at least a third of its rows.
        rows = rows.copy()
        for side in (VALIDATION, TEST):
            side_rows = np.flatnonzero(replay_input.dataset.split == side)
            if 3 * np.count_nonzero(~rows[side_rows]) < len(side_rows):
                latest_rows = side_rows[
                    np.argsort(replay_input.time_codes[side_rows], kind="stable")
                ][2 * len(side_rows) // 3 :]
                rows[latest_rows] = False
        return rows


def _build_cycles(rows: Ints, groups: Ints, ranks: Ints) -> Ints:
    """Return a permutation with one cycle for the `rows` of each group, in the order of `ranks`."""
    successors = np.arange(len(groups))
    if len(rows):
        rows = rows[np.lexsort((ranks[rows], groups[rows]))]
        starts = np.flatnonzero(find_run_starts(groups[rows]))
        successors[rows] = np.roll(rows, -1)
        successors[rows[np.roll(starts, -1) - 1]] = rows[starts]
    return successors


def _broadcast_indices_per_time(
    source_indices: Ints, column: PerturbableColumn, times: Ints
) -> Ints:
    """Return `source_indices` with one source row per time, if `column` is constant per time."""
    if not column.is_constant_per_time:
        return source_indices
    source_by_time = np.empty(int(times.max()) + 1, np.intp)
    source_by_time[times] = source_indices
    return source_by_time[times]


def _perturb_values(
    table: PerturbableTable, perturbation: Perturbation, rows: Mask, rng: Generator
) -> TableEdit:
    """Return an edit that shuffles `rows`, then applies any range extension or constant fill."""
    edit = table.shuffle_rows(rows, rng, perturbation.uses_maximum)
    if perturbation.type is PerturbationType.EXTEND_RANGE:
        return table.extend_range(edit, rows)
    if perturbation.type is not PerturbationType.FILL_CONSTANT:
        return edit
    if perturbation.cutoff is not None:
        # Ties would break quantile binning, so fill only the columns that may be imputed.
        columns = table.imputable_columns
    elif perturbation.variant < 2:
        columns = table.columns
    else:
        # Filling a random subset of columns changes their ranking in any feature selection.
        columns = [column for column in table.columns if rng.random() < 0.5]
    return table.fill_with_constant(edit, columns, rows, perturbation.uses_maximum)


def _build_source_edit(
    source: PerturbableTable, perturbation: Perturbation, rng: Generator
) -> TableEdit:
    """Return the edit of the rows of `source` that become known after the cutoff."""
    if perturbation.cutoff is None or perturbation.type in (
        PerturbationType.RELABEL,
        PerturbationType.DROP_SERIES,
        PerturbationType.ADD_OUTLIERS,
    ):
        return TableEdit()
    later_mask = source.time_indices > 2 * perturbation.cutoff
    if not perturbation.type.removes_rows:
        return _perturb_values(source, perturbation, later_mask, rng)
    if perturbation.type is PerturbationType.DROP_NEXT_TIME:
        later_mask &= source.time_indices == source.time_indices[later_mask].min(
            initial=source.time_indices.max()
        )
    if later_mask.all():
        # Keep one row, since a program cannot infer column types from an empty table.
        later_mask[source.time_indices.argmax()] = False
    return TableEdit.from_removed_rows(later_mask)


def _find_date_columns(table: InMemoryTable, read_options: ReadOptions) -> list[int]:
    """Return the indices of the date columns of `table`.

    These columns are not perturbed, because programs use them as sort and join keys.
    """
    return [
        column_index
        for column_index, values in table.arrays.items()
        if is_date_column(values, read_options)
    ]


def _to_perturbable_table(source: SourceInput, read_options: ReadOptions) -> PerturbableTable:
    """Return `source` as a `PerturbableTable` that excludes its time, id and date columns."""
    table = source.table
    time_columns = table.indices_by_name[source.spec.known_time_column]
    id_columns = [
        column_index
        for column_indices in table.indices_by_name.values()
        for column_index in column_indices
        if column_index not in time_columns
    ]
    id_columns = id_columns or _infer_id_columns(source)
    series = (
        combine_codes(
            [factorize(table.encode_column(column_index)) for column_index in id_columns]
        )[0]
        if id_columns
        else None
    )
    return PerturbableTable.from_table(
        table,
        [*time_columns, *id_columns, *_find_date_columns(table, read_options)],
        source.known_time_indices,
        series,
    )


def _infer_id_columns(source: SourceInput) -> list[int]:
    """Return the index of the first low-cardinality column that is unique within each time."""
    table = source.table
    times: tuple[Ints, int] = factorize(
        table.get_column(source.spec.known_time_column).deduplicate_values().compute_row_codes()
    )
    for column_index in range(len(table.column_names)) if has_duplicates(times[0]) else ():
        codes, distinct_count = factorize(table.encode_column(column_index).view(np.int64))
        if 2 * distinct_count <= len(codes) and not has_duplicates(
            combine_codes([times, (codes, distinct_count)])[0]
        ):
            return [column_index]
    return []
