"""Tests of whether the values of a column are imputed, encoded or scaled with a statistic."""

from collections.abc import Iterator
from functools import lru_cache, partial
from typing import NamedTuple, SupportsFloat

import numpy as np

from foldseal.columnar.arrays import Floats, Mask, subsample_values, unique
from foldseal.dataset.dataset import require_not_none
from foldseal.features.encoding import get_number_mask
from foldseal.features.occurrences import count_occurrences, match_occurrences
from foldseal.frozen_dataclass import identity_dataclass
from foldseal.results.formatting import quote_value
from foldseal.rules.trace_subjects import CodeLocation, HeldOutStep
from foldseal.tracing.events import Statistic
from foldseal.tracing.joins import MAX_COMPARED_COLUMNS, MIN_DISTINCT_VALUES, match_columns
from foldseal.tracing.lineage import Ancestor
from foldseal.tracing.matrices import (
    Matrix,
    MatrixContent,
    RowView,
    get_fraction_mask,
    is_irregular,
    is_monotonic,
    round_values,
)
from foldseal.tracing.scores import Score

_FILL_STATISTICS = "mean", "median", "mode"
# A fill value may be rounded to at most this many decimals, or else differ by this tolerance.
_MAX_FILL_DECIMALS, _FILL_TOLERANCE = 3, 1e-5
_MIN_OBSERVED_SHARE = 0.1
# The share of scored rows whose group must have fit rows, and of values that make a raw column.
_MIN_GROUP_SHARE, _MIN_RAW_SHARE = 0.5, 0.5
# A scaling is screened on the first number of values of a column, and verified on the second.
_PROBE_COUNT, _VERIFIED_COUNT = 8, 2048
# Some scaling maps any two values to any other two.
_MIN_SCALED_VALUES = 3
_MIN_CONTINUOUS_SHARE = 0.9
# Relative to a column's range. This admits float32 and a small constant in the denominator.
_SCALING_TOLERANCE = 2e-5
# Relative to the median gap. In a dense column, a wider tolerance would match any value.
_MAX_GAP_TOLERANCE = 0.02
# A scaling this close to the identity would match the raw column.
_IDENTITY_TOLERANCE = 1e-3
_MAX_POOLED_CELLS = 1 << 20


@identity_dataclass
class ScoreSides:
    """The fit rows and the scored rows of a score, in one state before the model."""

    score: Score
    fit: Ancestor
    scored: Ancestor
    columns: list[int]

    @property
    def row_count(self) -> int:
        return self.fit.view.row_count + self.scored.view.row_count

    def build_step(
        self, location: CodeLocation, name: str, column: int, action: str, uses_label: bool = False
    ) -> HeldOutStep:
        column_name = self.scored.view.matrix.get_column_name(column)
        subject = f"Column {quote_value(column_name) if column_name else column}"
        score_location, row_count = self.score.event.location, self.score.all_scored_rows.row_count
        description = f"{subject} {action}"
        # `--allow-step mean` must not also accept a mean of the label.
        name = "label-statistic" if uses_label else name
        return HeldOutStep(location, name, description, uses_label, score_location, row_count)


class ColumnMatch(NamedTuple):
    """A statistic explains `column`. `action` describes it if it includes held-out rows."""

    column: int
    action: str | None
    uses_label: bool = False
    # False for a statistic of groups that are each within one side, such as the rows of a date.
    spans_sides: bool = True


def iter_statistic_matches(
    sides: ScoreSides, columns: list[int], statistic: Statistic, names: list[str]
) -> Iterator[ColumnMatch]:
    """Yield the `columns` of `sides` that `statistic`, which computes `names`, explains."""
    operand = require_not_none(statistic.input)
    fill_names = [name for name in names if name in _FILL_STATISTICS]
    if fill_names:
        yield from _match_imputation(sides, columns, operand, statistic.output, fill_names)
    if statistic.output:
        yield from _match_group_statistic(sides, columns, operand, statistic.output)
        return
    if fill_names:
        yield from _match_transformed_imputation(sides, columns, operand.content, fill_names[0])
    yield from _match_scaling(sides, columns, operand.content, names)


def _match_imputation(
    sides: ScoreSides,
    columns: list[int],
    operand: Matrix,
    group_results: Matrix | None,
    names: list[str],
) -> Iterator[ColumnMatch]:
    """Yield the columns whose values are those of `operand`, and copies of its statistic."""
    pairs = match_columns(sides.fit.view.matrix, operand, columns, _MIN_OBSERVED_SHARE)
    for column, operand_column in pairs.items():
        observed = operand.content.read_column(operand_column)
        fit, scored = (state.view.read_column(column) for state in (sides.fit, sides.scored))
        for values, is_leak in ((np.concatenate([fit, scored]), True), (fit, False)):
            filled = values[match_occurrences(round_values(values), round_values(observed)) < 0]
            if not 0 < len(filled) <= (1 - _MIN_OBSERVED_SHARE) * len(values):
                continue
            if not _are_fill_values(unique(filled), observed, group_results, names):
                continue
            # Some scored value must be in the operand for another reason than being filled.
            is_leak &= bool((count_occurrences(scored, filled) == 0).any())
            scope = "group " if group_results else ""
            yield ColumnMatch(
                column, f"is imputed with a {scope}{names[0]} of" if is_leak else None
            )
            break


def _match_transformed_imputation(
    sides: ScoreSides, columns: list[int], operand: MatrixContent, name: str
) -> Iterator[ColumnMatch]:
    """Yield the columns that are a function of an imputed column of `operand`, row by row."""
    content = sides.scored.view.content
    if content is not sides.fit.view.content or content.row_count != operand.row_count:
        return
    for operand_column, sample in zip(operand.columns, operand.sample, strict=True):
        is_missing = np.isnan(sample)
        if not 0 < np.count_nonzero(is_missing) < (1 - _MIN_OBSERVED_SHARE) * len(sample):
            continue
        observed = operand.read_column(operand_column)
        fill_value = _compute_fill_values(observed[~np.isnan(observed)], [name])[:1]
        if not len(fill_value):
            continue
        filled = np.where(is_missing, fill_value[0], sample)
        # A few categories may be numbered in any order.
        is_ordered = name != "mode" or len(unique(filled)) > len(filled) // 4
        for column in columns:
            values = content.sample[content.positions[column]]
            if is_irregular(values) and is_monotonic(filled, values, is_ordered=is_ordered):
                yield ColumnMatch(column, f"is imputed with a {name} of")


def _compute_fill_values(observed: Floats, names: list[str]) -> Floats:
    """Return the statistics `names` of `observed`. There may be several modes."""
    if "mode" in names:
        counts = count_occurrences(observed, observed)
        return unique(observed[counts == counts.max()])
    if not get_number_mask(observed).all():
        return np.empty(0)
    return np.array(
        [np.mean(observed) if name == "mean" else np.median(observed) for name in names]
    )


def _are_fill_values(
    values: Floats, observed: Floats, group_results: Matrix | None, names: list[str]
) -> bool:
    """Return whether `values` are among `group_results`, or are a statistic of `observed`."""
    if np.isnan(values).any():
        return False
    if group_results:
        content = group_results.content
        codes = np.concatenate([content.get_distinct_codes(column) for column in content.columns])
        return bool(count_occurrences(round_values(values), codes).all())
    if len(values) > 1 or not len(observed := observed[~np.isnan(observed)]):
        return False
    value, results = values[0], _compute_fill_values(observed, names)
    if "mode" in names:
        return bool(value in results)
    return any(_is_rounded_from(value, result) for result in results)


def _is_rounded_from(value: float, result: float) -> bool:
    """Return whether `value` is `result`, possibly after rounding or truncation."""
    candidates = [result, *(round(result, digits) for digits in range(_MAX_FILL_DECIMALS + 1))]
    is_close = np.isclose(value, candidates, rtol=_FILL_TOLERANCE, atol=0).any()
    return bool(is_close or (value == int(result) and value != 0))


def _match_group_statistic(
    sides: ScoreSides, columns: list[int], operand: Matrix, results: Matrix
) -> Iterator[ColumnMatch]:
    """Yield the columns whose values are `results` for groups with rows on both sides."""
    scored_view = sides.scored.view
    for column in match_columns(sides.fit.view.matrix, results, columns):
        fit, scored = (state.view.read_column(column) for state in (sides.fit, sides.scored))
        is_raw_column = column in match_columns(
            sides.fit.view.matrix, operand, [column], _MIN_RAW_SHARE
        )
        if is_raw_column or (fit == np.rint(fit)).all():
            continue
        is_shared = (count_occurrences(scored, fit) > 0).mean() >= _MIN_GROUP_SHARE
        labels = [view.read_row_labels() for view in (scored_view, RowView(operand))]
        has_rows = operand.row_count >= sides.row_count and (
            labels[0] is None or labels[1] is None or count_occurrences(labels[0], labels[1]).all()
        )
        names = sides.score.fit.labels and sides.score.fit.labels.names
        uses_label = bool(names and names == (results.names or operand.names))
        action = "is a group statistic of" if is_shared and has_rows else None
        yield ColumnMatch(column, action, uses_label, bool(is_shared))


def _match_scaling(
    sides: ScoreSides, columns: list[int], operand: MatrixContent, names: list[str]
) -> Iterator[ColumnMatch]:
    """Yield the columns that are a column of `operand`, scaled by its own statistics."""
    views = sides.scored.view, sides.fit.view
    probes = [_select_probes(view.content, columns) for view in views]
    candidates = [i for i in range(len(columns)) if not np.isnan(probes[0][i] + probes[1][i]).any()]
    if not candidates:
        return
    for operand_column in operand.columns[:MAX_COMPARED_COLUMNS]:
        values = operand.read_column(operand_column)
        values = values[get_number_mask(values)]
        if len(distinct := unique(values)) < _MIN_SCALED_VALUES:
            continue
        min_distinct_count = max(_MIN_CONTINUOUS_SHARE * len(values), MIN_DISTINCT_VALUES)
        is_continuous = len(distinct) >= min_distinct_count
        tolerance = min(
            _SCALING_TOLERANCE * (distinct[-1] - distinct[0]),
            _MAX_GAP_TOLERANCE * float(np.median(np.diff(distinct))),
        )
        for description, center, scale in _iter_scalings(values, operand, names):
            contains = partial(_are_scaled_values, distinct, center, scale, tolerance)
            is_candidate = contains(probes[0][candidates]) | contains(probes[1][candidates])
            for index in np.array(candidates, np.intp)[is_candidate].tolist():
                has_scored, has_fit = (
                    contains(_read_numbers(view, columns[index])) for view in views
                )
                is_large_enough = operand.row_count >= sides.row_count or not has_fit
                is_leak = has_scored and (is_continuous or is_large_enough)
                if is_leak or has_fit:
                    candidates.remove(index)
                    yield ColumnMatch(columns[index], f"is {description} of" if is_leak else None)
            if not candidates:
                return


def _are_scaled_values(
    distinct: Floats, center: float, scale: float, tolerance: float, scaled: Floats
) -> Mask:
    """Return whether all values on the last axis of `scaled` are among `distinct` when unscaled."""
    raw = scaled * scale + center
    nearest = distinct.take(distinct.searchsorted(raw - tolerance), mode="clip")
    return np.asarray((np.abs(nearest - raw) <= tolerance).all(axis=-1))


def _select_probes(content: MatrixContent, columns: list[int]) -> Floats:
    """Return some values of each of `columns`, or NaN if a scaling cannot have produced it."""
    probes = np.full((len(columns), _PROBE_COUNT), np.nan)
    for index, column in enumerate(columns):
        sample = content.sample[content.positions[column]]
        distinct = unique(sample[get_number_mask(sample)])
        if len(distinct) >= _MIN_SCALED_VALUES and get_fraction_mask(distinct).any():
            probes[index] = distinct[np.arange(_PROBE_COUNT) * len(distinct) // _PROBE_COUNT]
    return probes


def _read_numbers(view: RowView, column: int) -> Floats:
    values = subsample_values(view.read_column(column), _VERIFIED_COUNT)
    return values[get_number_mask(values)]


def _iter_scalings(
    values: Floats, operand: MatrixContent, names: list[str]
) -> Iterator[tuple[str, float, float]]:
    """Yield the description, center and scale of each scaling by the statistics `names`."""
    scalings: list[tuple[str, SupportsFloat, SupportsFloat]] = []
    scopes = [values]
    cell_count = operand.row_count * operand.column_count
    if 1 < len(operand.columns) == operand.column_count and cell_count <= _MAX_POOLED_CELLS:
        # NumPy reduces all columns together by default.
        scopes.append(_read_all_numbers(operand))
    for numbers in scopes:
        if "std" in names:
            deviations = numbers.std(), numbers.std(ddof=1)
            scalings += [
                ("scaled by the standard deviation", center, scale)
                for center in (numbers.mean(), 0)
                for scale in deviations
            ]
        if "mean" in names:
            scalings.append(("centered by the mean", numbers.mean(), 1))
        if "max" in names:
            low, high = numbers.min(), numbers.max()
            scalings += [
                ("scaled by the range", low, high - low),
                ("scaled by the range", numbers.mean(), high - low),
                ("scaled by the maximum", 0, max(high, -low)),
            ]
        if "quantile" in names:
            low, median, high = np.percentile(numbers, [25, 50, 75])
            scalings.append(("scaled by the quartiles", median, high - low))
    spread = float(values.max() - values.min())
    for description, center_value, scale_value in scalings:
        center, scale = float(center_value), float(scale_value)
        is_shifted = abs(center) > _IDENTITY_TOLERANCE * spread
        if scale > 0 and (is_shifted or abs(scale - 1) > _IDENTITY_TOLERANCE):
            yield description, center, scale


@lru_cache(1)
def _read_all_numbers(content: MatrixContent) -> Floats:
    values = np.concatenate([content.read_column(column) for column in content.columns])
    return values[get_number_mask(values)]
