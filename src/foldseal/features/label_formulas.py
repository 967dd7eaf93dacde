"""Detection of a label that is an arithmetic formula of two or three feature columns."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from itertools import islice
from math import log
lazy from statistics import median

import numpy as np

from foldseal.columnar.arrays import (
    Floats,
    Ints,
    Mask,
    find_run_starts,
    make_chunk_slices,
    sample_indices,
)
from foldseal.features.encoding import (
    compute_median_tolerance,
    compute_rounding_tolerance,
    get_number_mask,
    nullify_tokens,
)
from foldseal.features.matrix import FeatureMatrix
from foldseal.features.target import EncodedTarget, make_shuffle_keys
from foldseal.frozen_dataclass import identity_dataclass

# Each formula's template and function, simplest first.
_FORMULAS: dict[str, Callable[..., Floats]] = {
    "{} + {}": lambda a, b: a + b,
    "{} - {}": lambda a, b: a - b,
    "{} * {}": lambda a, b: a * b,
    "{} / {}": lambda a, b: a / b,
    "{} / {} - 1": lambda a, b: a / b - 1,
    "100 * {} / {}": lambda a, b: 100 * a / b,
    "{} / {} ** 2": lambda a, b: a / b**2,
    "{} + {} + {}": lambda a, b, c: a + b + c,
    "{} + {} - {}": lambda a, b, c: a + b - c,
    "{} - {} - {}": lambda a, b, c: a - b - c,
    "{} * {} * {}": lambda a, b, c: a * b * c,
    "{} * {} / {}": lambda a, b, c: a * b / c,
    "{} / ({} * {})": lambda a, b, c: a / (b * c),
    "{} * {} + {}": lambda a, b, c: a * b + c,
    "{} * {} - {}": lambda a, b, c: a * b - c,
    "{} - {} * {}": lambda a, b, c: a - b * c,
    "({} + {}) * {}": lambda a, b, c: (a + b) * c,
    "({} - {}) * {}": lambda a, b, c: (a - b) * c,
    "({} + {}) / {}": lambda a, b, c: (a + b) / c,
    "({} - {}) / {}": lambda a, b, c: (a - b) / c,
    "{} / ({} + {})": lambda a, b, c: a / (b + c),
}
# The formulas that are also searched with a constant factor, such as a mean or a percent change.
_SCALED_TEMPLATES = (
    "{} + {}",
    "{} - {}",
    "{} * {}",
    "{} / {}",
    "{} / {} - 1",
    "{} / {} ** 2",
    "{} + {} + {}",
    "{} * {} * {}",
    "{} * {} / {}",
)
_MIN_ROWS = 20
# The search is cubic in the number of columns, so a wider table is reduced to this many.
_MAX_SEARCHED_COLUMNS = 16
_SCREENING_ROW_COUNT, _SIGNIFICANCE_ROW_COUNT = 256, 1 << 14
_MAX_VERIFIED_CANDIDATES = 12
# The number of columns from which the effective sample size is estimated.
_MAX_REFERENCE_COLUMNS = 64
_CHUNK_SIZE = 1 << 16
# The family-wise level for all formulas of all columns.
_SIGNIFICANCE_LEVEL = 1e-9
# An operand within this many tolerances of the label explains the match without the formula.
_SINGLE_OPERAND_TOLERANCE_FACTOR = 5
_RELATIVE_FLOAT_ERROR = 1e-14


@identity_dataclass
class LabelFormula:
    """A formula of `column_names` that equals the label in all of `row_indices`."""

    # A format string with one field for each of `column_names`.
    template: str
    column_names: Sequence[str]
    row_indices: Ints


@identity_dataclass
class _RoundedValues:
    """Numbers and their maximum rounding errors. The last axis holds the rows."""

    values: Floats
    tolerances: Floats
    is_integer: bool = False

    @classmethod
    def from_column(cls, encoded_values: Floats) -> _RoundedValues:
        """Replace tokens with NaN, and estimate the tolerances. An integer column is exact."""
        values = nullify_tokens(encoded_values)
        tolerances = np.abs(values) * _RELATIVE_FLOAT_ERROR
        if (is_fractional := np.abs(values - np.rint(values)) > 0).any():
            fractions = values[is_fractional]
            # R and Stata write a float32 with 15 digits, which parses to an adjacent float64.
            casts = fractions.astype(np.float32)
            is_cast = np.abs(casts - fractions) <= tolerances[is_fractional]
            tolerances[is_fractional] += compute_rounding_tolerance(
                np.where(is_cast, casts, fractions)
            )
            if not is_fractional.all():
                tolerances[~is_fractional] += compute_median_tolerance(fractions[:_MIN_ROWS])
        return cls(values, tolerances, not is_fractional.any())

    def __getitem__(self, index: Ints | slice | tuple[Ints, slice]) -> _RoundedValues:
        return _RoundedValues(self.values[index], self.tolerances[index], self.is_integer)


@np.errstate(all="ignore")
def find_label_formula(
    features: FeatureMatrix, samples: Floats, target: EncodedTarget, excluded_names: Collection[str]
) -> LabelFormula | None:
    """Return the simplest formula of `features` that equals the label, or None.

    `samples` is the result of `target.sample_features(features)`.
    """
    labels = target.encoded_values[target.sample_indices]
    if target.unique_count < 3 or len(labels) < _MIN_ROWS or not get_number_mask(labels).all():
        return None
    rows = _select_screening_rows(labels)
    numbers = nullify_tokens(samples[:, rows])
    is_eligible = (
        (np.isnan(numbers).mean(axis=1) <= 0.5)
        & (np.fmax.reduce(numbers, axis=1) > np.fmin.reduce(numbers, axis=1))
        & np.array([name not in excluded_names for name in features.column_names], bool)
    )
    columns = np.flatnonzero(is_eligible)
    if len(columns) < 2:
        return None
    if len(columns) > _MAX_SEARCHED_COLUMNS:
        columns = columns[_preselect_columns(numbers[columns], labels[rows])]
    candidates = _iter_candidates(numbers[columns], labels[rows])
    for template, is_scaled, indices in islice(candidates, _MAX_VERIFIED_CANDIDATES):
        if formula := _verify_formula(template, is_scaled, columns[indices], features, target):
            return formula
    return None


def _select_screening_rows(labels: Floats) -> Ints:
    """Return shuffled indices of `labels`, with distinct labels first.

    Rows with distinct labels reject an incorrect formula earlier.
    """
    order = np.argsort(labels, kind="stable")
    is_repeat = ~find_run_starts(labels[order])
    shuffle_keys = make_shuffle_keys(len(labels))
    return order[np.argsort(is_repeat + shuffle_keys)[:_SCREENING_ROW_COUNT]]


def _preselect_columns(numbers: Floats, labels: Floats) -> Ints:
    """Return the indices of the columns of `numbers` that best fit `labels` or their logarithms."""
    additive = _select_forward(numbers, labels)
    multiplicative = _select_forward(np.log(np.abs(numbers)), np.log(np.abs(labels)))
    return np.array(sorted({*additive, *multiplicative}), np.intp)


def _select_forward(numbers: Floats, labels: Floats) -> list[int]:
    """Return the indices of the columns that forward stepwise least squares selects."""
    has_label = np.isfinite(labels)
    residuals = np.vstack([numbers, labels])[:, has_label]
    is_finite = np.isfinite(residuals)
    residuals[~is_finite] = 0
    residuals -= (residuals.sum(axis=1) / is_finite.sum(axis=1).clip(min=1))[:, None]
    residuals[~is_finite] = 0
    residuals /= np.abs(residuals).max(axis=1, initial=1e-300)[:, None]
    selected: list[int] = []
    for _ in range(_MAX_SEARCHED_COLUMNS // 2):
        # The constant prevents the selection of a column that is only a rounding residual.
        squared_norms = np.einsum("ij,ij->i", residuals, residuals) + 1e-18
        gains = (residuals @ residuals[-1]) ** 2 / squared_norms
        selected.append(best := int(np.argmax(gains[:-1])))
        residuals -= np.outer(residuals @ residuals[best] / squared_norms[best], residuals[best])
    return selected


def _iter_candidates(numbers: Floats, labels: Floats) -> Iterator[tuple[str, bool, Ints]]:
    """Yield each formula of the columns of `numbers` that is consistent with `labels`.

    An item holds the template, whether it has a constant factor, and the operand indices.
    """
    rounded_columns = [_RoundedValues.from_column(column) for column in numbers]
    table = _RoundedValues(numbers, np.array([column.tolerances for column in rounded_columns]))
    rounded_labels = _RoundedValues.from_column(labels)
    permutations = {size: _build_permutations(len(numbers), size) for size in (2, 3)}
    searches = [(item, False) for item in _FORMULAS] + [(item, True) for item in _SCALED_TEMPLATES]
    for template, is_scaled in searches:
        candidates, rows = permutations[template.count("{}")], slice(0, 1 + is_scaled)
        # The first rows refute most candidates, so the batches grow geometrically.
        while len(candidates) and rows.start < len(labels):
            # One factor must fit the rows of all batches.
            batch = slice(0, rows.stop) if is_scaled else rows
            operands = [table[indices, batch] for indices in candidates.T]
            if is_scaled:
                lower, upper = _compute_factor_bounds(template, operands, rounded_labels[batch])
                candidates = candidates[lower <= upper]
            else:
                is_mismatch, _ = _compare_formula(template, 1, operands, rounded_labels[batch])
                candidates = candidates[~is_mismatch.any(axis=1)]
            rows = slice(rows.stop, 4 * rows.stop)
        # Commutative operands give several candidates with the same columns.
        by_column_set = {frozenset(indices.tolist()): indices for indices in candidates[::-1]}
        yield from ((template, is_scaled, indices) for indices in reversed(by_column_set.values()))


def _build_permutations(column_count: int, size: int) -> Ints:
    """Return a row for each ordered selection of `size` distinct indices below `column_count`."""
    tuples = np.indices((column_count,) * size).reshape(size, -1)
    # Cyclic neighbors cover every pair of up to three items.
    permutations: Ints = tuples.T[(tuples != np.roll(tuples, 1, axis=0)).all(axis=0)]
    return permutations


def _evaluate_formula(template: str, operands: Sequence[_RoundedValues]) -> tuple[Floats, Floats]:
    """Return the results of `template` applied to `operands`, and their maximum rounding errors."""
    function, values = _FORMULAS[template], [operand.values for operand in operands]
    results = function(*values)
    errors = np.zeros(results.shape)
    for index, operand in enumerate(operands):
        perturbed = function(
            *values[:index], operand.values + operand.tolerances, *values[index + 1 :]
        )
        errors += np.abs(perturbed - results)
    # The margin covers second-order terms.
    return results, 1.1 * errors


def _compute_factor_bounds(
    template: str, operands: Sequence[_RoundedValues], labels: _RoundedValues
) -> tuple[Floats, Floats]:
    """Return the bounds of the factors that scale `template` of `operands` to `labels`.

    The lower bound exceeds the upper bound if no factor fits all rows.
    """
    results, errors = _evaluate_formula(template, operands)
    ratios = labels.values / results
    label_errors = labels.tolerances + 0.5 * labels.is_integer
    margins = (np.abs(ratios) * errors + label_errors) / (np.abs(results) - errors).clip(min=0)
    return (
        np.fmax.reduce(ratios - margins, axis=-1, initial=-np.inf),
        np.fmin.reduce(ratios + margins, axis=-1, initial=np.inf),
    )


def _fit_factor(template: str, table: Sequence[Floats]) -> float | None:
    """Return the shortest decimal that scales `template` to the labels, or None if none does.

    `table` holds the operands and then the labels.
    """
    lower, upper = -np.inf, np.inf
    for chunk in make_chunk_slices(len(table[-1]), _CHUNK_SIZE):
        *operands, labels = (_RoundedValues.from_column(item[chunk]) for item in table)
        chunk_lower, chunk_upper = _compute_factor_bounds(template, operands, labels)
        lower, upper = max(lower, float(chunk_lower)), min(upper, float(chunk_upper))
        if lower > upper:
            return None
    factors = (float(f"{(lower + upper) / 2:.{precision}g}") for precision in range(1, 18))
    return next((item for item in factors if lower <= item <= upper and np.isfinite(item)), None)


def _compare_formula(
    template: str, factor: float, operands: Sequence[_RoundedValues], labels: _RoundedValues
) -> tuple[Mask, Floats]:
    """Return the mask of rows where a formula differs from `labels`, and the tolerances.

    The formula is `factor` times `template` applied to `operands`. The tolerance is not finite if
    an operand is null, or if the formula divides by zero and the label is 0.
    """
    results, errors = _evaluate_formula(template, operands)
    results = factor * results
    tolerances = abs(factor) * errors + labels.tolerances
    if labels.is_integer:
        # The label may be a fractional result that was rounded.
        tolerances += 0.5 * (results != np.rint(results))
    is_mismatch = np.abs(results - labels.values) > tolerances
    is_zero_division = ~np.isfinite(results) & ~np.isnan(sum(item.values for item in operands))
    return is_mismatch | (is_zero_division & (labels.values != 0)), tolerances


def _verify_formula(
    template: str, is_scaled: bool, columns: Ints, features: FeatureMatrix, target: EncodedTarget
) -> LabelFormula | None:
    """Return the formula of `columns` if it is significant, and equals the label in every row."""
    table = [*(target.rows.take(features[column]) for column in columns), target.encoded_values]
    if not (factor := _fit_factor(template, table) if is_scaled else 1):
        return None
    rows = sample_indices(target.rows.row_count, _SIGNIFICANCE_ROW_COUNT)
    sample = np.array([item[rows] for item in table])
    is_complete = get_number_mask(sample).all(axis=0)
    rows, sample = rows[is_complete], sample[:, is_complete]
    distinct_rows, cell_codes = _factorize_rows(sample)
    if len(distinct_rows) >= _MIN_ROWS:
        sample, max_trial_count = sample[:, distinct_rows], len(distinct_rows)
    else:
        other_columns = (
            target.rows.take(features[column])[rows]
            for column in sample_indices(len(features.column_names), _MAX_REFERENCE_COLUMNS)
            if column not in columns
        )
        # Another indicator of an operand's category depends on it even in independent rows.
        is_nonzero = sample[:-1] != 0
        reference_columns = (
            item for item in other_columns if is_nonzero[:, item != 0].any(axis=1).all()
        )
        max_trial_count = _estimate_independent_row_count(cell_codes, reference_columns)
    if max_trial_count < _MIN_ROWS:
        return None
    match_rate, trial_count = _estimate_match_rate(template, factor, sample)
    # A fitted factor always matches one row.
    trial_count = min(trial_count, max_trial_count) - is_scaled
    template_count = len(_FORMULAS) + len(_SCALED_TEMPLATES)
    candidate_count = template_count * len(features.column_names) ** len(columns)
    if trial_count * log(match_rate) > log(_SIGNIFICANCE_LEVEL / candidate_count):
        return None
    is_compared = np.zeros(target.rows.row_count, bool)
    for chunk in make_chunk_slices(len(is_compared), _CHUNK_SIZE):
        *operands, labels = (_RoundedValues.from_column(item[chunk]) for item in table)
        is_mismatch, tolerances = _compare_formula(template, factor, operands, labels)
        if is_mismatch.any():
            return None
        is_compared[chunk] = np.isfinite(tolerances)
    names = [features.column_names[column] for column in columns]
    if factor != 1:
        template = f"{factor:.15g} * ({template})"
    return LabelFormula(template, names, np.flatnonzero(is_compared))


def _factorize_rows(table: Floats) -> tuple[Ints, Ints]:
    """Return the index of each distinct row of `table`, and a code for every row.

    The last axis holds the rows.
    """
    order = np.lexsort(table)
    is_start = np.any([find_run_starts(column[order]) for column in table], axis=0)
    codes = np.empty(len(order), np.intp)
    codes[order] = np.cumsum(is_start) - 1
    return order[is_start], codes


def _estimate_independent_row_count(cell_codes: Ints, other_columns: Iterable[Floats]) -> int:
    """Return the effective sample size of rows whose operands have few distinct combinations.

    `cell_codes` identifies each row's combination. Rows may repeat a few entities, whose attributes
    can fit a formula by chance. Among n independent units, k cells explain about (k - 1) / n of the
    variance of an unrelated column, so the discrete `other_columns` give an estimate of n.
    """
    cell_sizes, row_codes = np.bincount(cell_codes), cell_codes
    variance_ratios = []
    for column in other_columns:
        distinct_rows, codes = _factorize_rows(column[None])
        if 1 < len(distinct_rows) < _MIN_ROWS:
            deviations = codes - codes.mean()
            explained = (np.bincount(cell_codes, deviations) ** 2 / cell_sizes).sum()
            variance_ratios.append(float(explained / (deviations @ deviations)))
            _, row_codes = _factorize_rows(np.array([row_codes, codes], float))
    if not variance_ratios:
        return 0
    mean_ratio = max(float(np.mean(variance_ratios)), _RELATIVE_FLOAT_ERROR)
    return min(int((len(cell_sizes) - 1) / mean_ratio), int(row_codes.max()) + 1)


def _estimate_match_rate(template: str, factor: float, table: Floats) -> tuple[float, int]:
    """Return the match rate of a formula if an operand is irrelevant, and the compared row count.

    `table` holds the operands and then the labels. The match rate by chance is the highest rate
    with one operand shuffled, or with one operand in place of the formula.
    """
    *operands, labels = (_RoundedValues.from_column(column) for column in table)
    _, tolerances = _compare_formula(template, factor, operands, labels)
    is_compared = np.isfinite(tolerances)
    if (row_count := int(np.count_nonzero(is_compared))) < _MIN_ROWS:
        return 1.0, row_count
    shuffled_rows, match_counts = np.random.RandomState(0).permutation(len(tolerances)), []
    for index, operand in enumerate(operands):
        shuffled = [*operands[:index], operand[shuffled_rows], *operands[index + 1 :]]
        is_mismatch, _ = _compare_formula(template, factor, shuffled, labels)
        ratios = (labels.values / operand.values)[operand.values != 0]
        operand_factor = median(ratios.tolist() or [1]) if factor != 1 else 1
        distances = np.abs(operand_factor * operand.values - labels.values)
        is_close = distances <= _SINGLE_OPERAND_TOLERANCE_FACTOR * tolerances
        match_counts += [np.count_nonzero(mask & is_compared) for mask in (~is_mismatch, is_close)]
    return (max(match_counts) + 1) / (row_count + 1), row_count
