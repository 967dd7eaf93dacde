"""Perturbation specifications, and the table edits that implement them."""

from dataclasses import field
from enum import Enum
from functools import cached_property
from typing import Self

import numpy as np
import pyarrow as pa
from numpy.random import Generator

from foldseal.columnar.arrays import (
    Floats,
    Ints,
    Mask,
    build_index_table,
    factorize,
    subsample_values,
)
from foldseal.features.encoding import get_number_mask
from foldseal.frozen_dataclass import frozen_dataclass, identity_dataclass
from foldseal.replaying.inputs import InMemoryTable, find_bitwise_differences

# A column with at most this many distinct values may be categorical, such as the day of month.
_MAX_CATEGORY_COUNT = 31
_SAMPLE_SIZE = 20_000
_EXTREME_ROW_COUNT = 4
_UNFILLED_ROW_STRIDE = 50
_NATURAL_BOUNDS = (0, 1, 100, 127, 255, 32_767, 65_535)


class PerturbationType(Enum):
    """The operation applied to the perturbed rows. Each value completes "The rows were ..."."""

    TRUNCATE = "removed"
    DROP_NEXT_TIME = "partly removed"
    DROP_SERIES = "removed for some ids"
    SHUFFLE = "shuffled"
    FILL_CONSTANT = "set to a constant"
    EXTEND_RANGE = "shuffled, with a new maximum and minimum"
    RELABEL = "relabelled"
    ADD_OUTLIERS = "modified to include outliers"
    # These two perturb train rows. See `fitted_steps`.
    PERMUTE_TRAIN = "permuted within train"
    BIAS_TRAIN = "set to extreme values"

    @property
    def removes_rows(self) -> bool:
        return self in (
            PerturbationType.TRUNCATE,
            PerturbationType.DROP_NEXT_TIME,
            PerturbationType.DROP_SERIES,
        )


@frozen_dataclass
class Perturbation:
    """The specification of one perturbed run."""

    type: PerturbationType
    # The last unperturbed time code. None if held-out rows are perturbed at all times.
    cutoff: int | None = None
    # Seeds the random generator. An even variant favours high values, and an odd one low values.
    variant: int = 0
    # Perturbs half of the held-out rows, so that the other half can be checked. Halves 2k and 2k +
    # 1 are complements, and every pair of rows is separated by some half.
    half_index: int | None = None
    # Also perturbs the train labels that are unknown at the cutoff.
    perturbs_train: bool = False
    # The index of the perturbable column that the new labels are correlated with.
    predictor_column: int | None = None
    # Permutes the train labels, identically in each such run, so that no column predicts them.
    permutes_train_labels: bool = False
    # The indices of the perturbable columns that get an outlier.
    outlier_columns: tuple[int, ...] = ()
    # Perturbs only this source, starting at its rows whose timestamp equals the cutoff.
    source_index: int | None = None

    @property
    def is_train_end_perturbation(self) -> bool:
        """Whether this control run perturbs the last train rows rather than the first.

        This is true for variants 0 and 1.
        """
        return self.type is PerturbationType.BIAS_TRAIN and self.variant < 2

    @property
    def uses_maximum(self) -> bool:
        """Whether the perturbed rows get high values rather than low ones."""
        return self.variant % 2 == 0

    @property
    def may_fail(self) -> bool:
        """Whether a valid program may fail on the perturbed table.

        For example, its feature selection step may select no column.
        """
        return self.type is PerturbationType.ADD_OUTLIERS or self.permutes_train_labels


@identity_dataclass
class TableEdit:
    """An edit of one table: a row subset, or new values for some columns."""

    kept_rows: Ints | None = None
    # By column index, the row from which each row takes its value.
    source_indices: dict[int, Ints] = field(default_factory=dict)
    # New numbers, by column index and row. Each is formatted like the value that it replaces.
    replacement_values: dict[int, dict[int, float]] = field(default_factory=dict)

    @classmethod
    def from_removed_rows(cls, removed_mask: Mask) -> TableEdit:
        return cls(np.flatnonzero(~removed_mask))

    def get_source_indices(self, column_index: int) -> Ints | None:
        """Return the source row of each value in the edited column, or None if it is unchanged."""
        return self.source_indices.get(column_index, self.kept_rows)


@identity_dataclass
class InputEdits:
    """The edits of the table and of each source for one run."""

    table_edit: TableEdit
    source_edits: tuple[TableEdit, ...]
    # The input rows whose output may change, in addition to all rows after the cutoff.
    may_change_mask: Mask
    relabelled_mask: Mask


@identity_dataclass
class PerturbableColumn:
    """The encoded values and statistics of a column that may be perturbed."""

    column_index: int
    encoded_values: Floats
    # Whether all rows with the same time have the same value, like a market index in a panel.
    is_constant_per_time: bool
    # The minimum and maximum of the column's data type.
    dtype_limits: tuple[float, float] = (-np.inf, np.inf)

    @cached_property
    def null_mask(self) -> Mask:
        return np.isnan(self.encoded_values)

    @cached_property
    def has_nulls(self) -> bool:
        return bool(self.null_mask.any())

    @cached_property
    def sampled_values(self) -> Floats:
        """A bounded sample of the non-null values."""
        values = self.encoded_values[~self.null_mask]
        return subsample_values(values, _SAMPLE_SIZE)

    @cached_property
    def is_numeric(self) -> bool:
        return bool(
            len(self.sampled_values)
            and (get_number_mask(self.encoded_values) | self.null_mask).all()
        )

    @cached_property
    def is_low_cardinality(self) -> bool:
        """Whether the column has few enough distinct values to be categorical."""
        distinct_count = factorize(self.sampled_values)[1]
        are_integers = bool((self.sampled_values == np.rint(self.sampled_values)).all())
        return distinct_count <= _MAX_CATEGORY_COUNT and (
            are_integers or 2 * distinct_count <= len(self.sampled_values)
        )

    def compute_z_scores(self) -> Floats:
        """Return the z-score of each value, with 0 for nulls."""
        scores: Floats = (self.encoded_values - self.sampled_values.mean()) / (
            float(self.sampled_values.std()) or 1.0
        )
        scores[self.null_mask] = 0
        return scores

    def find_extreme_row(self, use_maximum: bool) -> int:
        """Return the row index of the maximum if `use_maximum`, else of the minimum.

        For a string column, the second most frequent value is used as the maximum and the least
        frequent as the minimum, so that neither is the mode.
        """
        if self.is_numeric:
            return int(
                np.nanargmax(self.encoded_values)
                if use_maximum
                else np.nanargmin(self.encoded_values)
            )
        distinct_values, counts = np.unique(self.sampled_values, return_counts=True)
        by_frequency = distinct_values[np.argsort(-counts, kind="stable")]
        return int(
            np.argmax(
                self.encoded_values
                == by_frequency[min(1, len(distinct_values) - 1) if use_maximum else -1]
            )
        )

    def compute_out_of_range_value(self, use_maximum: bool) -> float | None:
        """Return a number just above the maximum if `use_maximum`, else just below the minimum.

        Return None if that extreme may be a natural bound, or if the number overflows the data
        type.
        """
        maximum, minimum = (
            float(np.nanmax(self.encoded_values)),
            float(np.nanmin(self.encoded_values)),
        )
        extreme = maximum if use_maximum else -minimum
        if extreme in _NATURAL_BOUNDS:
            return None
        if (self.sampled_values == np.rint(self.sampled_values)).all():
            extended_value = extreme + 1 if extreme != -1 else extreme
        else:
            bound = next((ceiling for ceiling in _NATURAL_BOUNDS[:3] if ceiling > extreme), np.inf)
            extended_value = min(extreme + (maximum - minimum) / 10, (extreme + bound) / 2)
        number = extended_value if use_maximum else -extended_value
        return number if self.dtype_limits[0] <= number <= self.dtype_limits[1] else None


@identity_dataclass
class PerturbableTable:
    """The perturbable columns of a table, with the time and series of each row."""

    columns: list[PerturbableColumn]
    time_indices: Ints
    series: Ints

    @classmethod
    def from_table(
        cls, table: InMemoryTable, fixed_columns: list[int], time_indices: Ints, series: Ints | None
    ) -> Self:
        """Select the columns of `table` that vary and are not in `fixed_columns`.

        A column that is constant within each series is excluded, since programs join on it.
        """
        columns, time_representatives = [], _find_group_representatives(time_indices)
        series_representatives = None if series is None else _find_group_representatives(series)
        has_shared_times = 1 < factorize(time_indices)[1] < len(time_indices)
        for column_index in (
            index for index in range(len(table.column_names)) if index not in fixed_columns
        ):
            values = table.encode_column(column_index)
            if find_bitwise_differences(
                values,
                values[:1] if series_representatives is None else values[series_representatives],
            ).any():
                is_constant_per_time = (
                    has_shared_times
                    and not find_bitwise_differences(values, values[time_representatives]).any()
                )
                dtype_limits = _get_type_limits(table.arrays[column_index].type)
                columns.append(
                    PerturbableColumn(column_index, values, is_constant_per_time, dtype_limits)
                )
        return cls(
            columns,
            time_indices,
            np.zeros(len(time_indices), np.intp) if series is None else series,
        )

    @property
    def imputable_columns(self) -> list[PerturbableColumn]:
        """The columns that a program may impute with their mode or median."""
        return [column for column in self.columns if column.has_nulls and column.is_low_cardinality]

    def shuffle_rows(self, perturbed_mask: Mask, rng: Generator, use_maximum: bool) -> TableEdit:
        """Return an edit that permutes the rows in `perturbed_mask`, preserving null positions.

        Whole rows are permuted, which preserves constraints between columns, such as high >= low.
        No value is copied from an unperturbed row, so that a calendar column, such as the month,
        never assigns a perturbed row to an earlier period.
        """
        rows = np.flatnonzero(perturbed_mask)
        if len(rows) < 2 or not self.columns:
            return TableEdit()
        source_indices = _derange_rows(rows, len(perturbed_mask), rng)
        # A look-ahead most likely reads the earliest perturbed rows, so they get extreme values.
        times = self.time_indices[rows]
        earliest_rows = rows[times == times.min()][:_EXTREME_ROW_COUNT]
        z_score_sums = self._z_score_sums[rows]
        extremes = np.argpartition(
            -z_score_sums if use_maximum else z_score_sums, len(earliest_rows) - 1
        )[: len(earliest_rows)]
        for row, extreme in zip(earliest_rows, rows[np.sort(extremes)], strict=True):
            # Swap, so that a column of unique values stays unique.
            source_indices[np.argmax(source_indices == extreme)], source_indices[row] = (
                source_indices[row],
                extreme,
            )
        time_source_indices = source_indices
        if any(column.is_constant_per_time for column in self.columns):
            time_source_indices = self._derange_times(rows, rng)
        return TableEdit(
            source_indices={
                column.column_index: _preserve_nulls(
                    time_source_indices if column.is_constant_per_time else source_indices,
                    column,
                    perturbed_mask,
                    rng,
                )
                for column in self.columns
            }
        )

    def fill_with_constant(
        self,
        edit: TableEdit,
        columns: list[PerturbableColumn],
        perturbed_mask: Mask,
        use_maximum: bool,
    ) -> TableEdit:
        """Extend `edit` to set most `perturbed_mask` rows of `columns` to one extreme value.

        This also changes robust statistics, such as the median and the mode.
        """
        source_indices = dict(edit.source_indices)
        fill_mask = perturbed_mask.copy()
        # Skip some rows, since a program may divide by the variance.
        fill_mask[np.flatnonzero(perturbed_mask)[::_UNFILLED_ROW_STRIDE]] = False
        for column in (column for column in columns if len(column.sampled_values)):
            previous_indices = source_indices.get(
                column.column_index, np.arange(len(perturbed_mask))
            )
            extreme_row = column.find_extreme_row(use_maximum)
            source_indices[column.column_index] = np.where(
                fill_mask & ~column.null_mask, extreme_row, previous_indices
            )
        return TableEdit(source_indices=source_indices)

    def extend_range(self, edit: TableEdit, perturbed_mask: Mask) -> TableEdit:
        """Extend `edit` to assign each column a new maximum and minimum in `perturbed_mask`.

        Two rows of each column change. No other perturbation changes the range of a column whose
        extremes are in unperturbed rows.
        """
        source_indices, replacement_values = (
            dict(edit.source_indices),
            dict[int, dict[int, float]](),
        )
        for column in (
            column for column in self.columns if column.is_numeric and not column.is_low_cardinality
        ):
            rows = np.flatnonzero(perturbed_mask & ~column.null_mask)[-2:].tolist()
            column_sources = source_indices.get(
                column.column_index, np.arange(len(perturbed_mask))
            ).copy()
            for row, use_maximum in zip(rows, (True, False), strict=False):
                if (number := column.compute_out_of_range_value(use_maximum)) is not None:
                    column_sources[row] = column.find_extreme_row(use_maximum)
                    replacement_values.setdefault(column.column_index, {})[row] = number
            source_indices[column.column_index] = column_sources
        return TableEdit(source_indices=source_indices, replacement_values=replacement_values)

    def add_outliers(self, columns: list[PerturbableColumn], perturbed_mask: Mask) -> TableEdit:
        """Return an edit that adds an outlier to each of `columns`, making its variance highest."""
        max_range = max(
            float(np.ptp(numeric_column.sampled_values))
            for numeric_column in self.columns
            if numeric_column.is_numeric
        )
        source_indices, replacement_values = dict[int, Ints](), dict[int, dict[int, float]]()
        for index, column in enumerate(columns):
            if len(rows := np.flatnonzero(perturbed_mask & ~column.null_mask)):
                # Different rows, so that the outliers do not correlate the columns.
                row = int(rows[-1 - index % len(rows)])
                outlier = np.ceil(
                    column.sampled_values.max() + max_range * len(perturbed_mask) ** 0.5
                )
                source_indices[column.column_index] = np.arange(len(perturbed_mask))
                source_indices[column.column_index][row] = column.find_extreme_row(use_maximum=True)
                replacement_values[column.column_index] = {
                    row: min(float(outlier), column.dtype_limits[1])
                }
        return TableEdit(source_indices=source_indices, replacement_values=replacement_values)

    @cached_property
    def _z_score_sums(self) -> Floats:
        """The sum of each row's z-scores over the numeric columns."""
        sums = np.zeros(len(self.time_indices))
        for column in (column for column in self.columns if column.is_numeric):
            sums += column.compute_z_scores()
        return sums

    def _derange_times(self, rows: Ints, rng: Generator) -> Ints:
        """Return source indices that map each time in `rows` to one row of another time."""
        time_codes, time_count = factorize(self.time_indices[rows])
        row_of_time = np.empty(time_count, np.intp)
        row_of_time[time_codes] = rows
        source_indices = np.arange(len(self.time_indices))
        source_indices[rows] = row_of_time[
            _derange_rows(np.arange(time_count), time_count, rng)[time_codes]
        ]
        return source_indices


def _get_type_limits(data_type: pa.DataType) -> tuple[float, float]:
    """Return the minimum and maximum of `data_type`, which are infinite for non-integers."""
    if not pa.types.is_integer(data_type):
        return -np.inf, np.inf
    is_signed = pa.types.is_signed_integer(data_type)
    # Integers above 2**53 are not exactly representable as float64.
    bound = 2.0 ** min(data_type.bit_width - is_signed, 53)
    return -bound if is_signed else 0, bound - 1


def _find_group_representatives(groups: Ints) -> Ints:
    """Return, for each row, the index of one representative row of its group in `groups`."""
    codes, group_count = factorize(groups)
    return build_index_table(codes, group_count)[codes]


def _derange_rows(rows: Ints, row_count: int, rng: Generator) -> Ints:
    """Return source indices that permute `rows` in one cycle and leave other rows unchanged."""
    cycle, source_indices = rng.permutation(rows), np.arange(row_count)
    source_indices[cycle[1:]], source_indices[cycle[0]] = cycle[:-1], cycle[-1]
    return source_indices


def _preserve_nulls(
    source_indices: Ints, column: PerturbableColumn, perturbed_mask: Mask, rng: Generator
) -> Ints:
    """Adjust `source_indices` so that the null positions of `column` are unchanged.

    A new null could make a label null, and a valid program could then drop that row.
    """
    if not column.has_nulls:
        return source_indices
    source_indices = np.where(column.null_mask, np.arange(len(source_indices)), source_indices)
    non_null_rows = np.flatnonzero(perturbed_mask & ~column.null_mask)
    if len(rows_with_null_source := non_null_rows[column.null_mask[source_indices[non_null_rows]]]):
        source_indices[rows_with_null_source] = _derange_rows(
            non_null_rows, len(source_indices), rng
        )[rows_with_null_source]
    return source_indices
