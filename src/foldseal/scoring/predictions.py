"""Parsing and validation of the values of one model's predictions."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain

import numpy as np

from foldseal.artifacts import store, test_labels
from foldseal.columnar import arrow
from foldseal.columnar.arrays import Floats, Ints, Mask, downcast_codes
from foldseal.dataset.dataset import (
    CellError,
    Labels,
    require_not_none,
)
from foldseal.dataset.schema import (
    PREDICTION_COLUMN,
    normalize_column_name,
)
from foldseal.frozen_dataclass import identity_dataclass
from foldseal.results.formatting import format_list, quote_value
from foldseal.scoring.metrics import TargetValues, predict_classes
from foldseal.scoring.task import (
    PredictionTask,
    TaskType,
)
from foldseal.tables.io.column import canonicalize_values
from foldseal.tables.io.column_names import find_present_columns
from foldseal.tables.io.table import TableReader
from foldseal.tables.parsing.labels import LabelValues
from foldseal.tables.parsing.numbers import AMBIGUOUS_SEPARATOR_MESSAGE, SeparatorUsage

_CLASS_COLUMN_PREFIX = f"{PREDICTION_COLUMN}_"
# Rounded probabilities do not sum to exactly 1.
_PROBABILITY_SUM_TOLERANCE = 0.0201
# Up to this fraction of values outside [0, 1] suggests corrupt probabilities, not raw scores.
_MAX_OUTLIER_FRACTION = 0.05
_BLOCK_ELEMENTS = 1 << 18


@identity_dataclass
class PredictionColumn:
    """One parsed column of predictions."""

    name: str
    # NaN where a value is not a number.
    numbers: Floats
    is_empty: Mask
    # Each value's class code, or the class count for an unknown class. Empty if classes were not
    # parsed.
    class_codes: Ints
    # The values whose separator could mark thousands or decimals. None outside semicolon files.
    is_ambiguous: Mask | None = None

    @property
    def probability_mask(self) -> Mask:
        return (self.numbers >= 0) & (self.numbers <= 1)

    def find_cell_errors(self, is_valid: Mask, cause: str, remediation: str) -> list[CellError]:
        """Return the errors of rows where `is_valid` is false.

        Empty and ambiguous values have their own messages. The others get `cause` and
        `remediation`.
        """
        invalid_rows = np.flatnonzero(~is_valid)
        cell_errors = [
            CellError(
                self.name,
                invalid_rows[self.is_empty[invalid_rows]],
                "is empty",
                "Add a prediction for every row.",
            )
        ]
        invalid_rows = invalid_rows[~self.is_empty[invalid_rows]]
        if self.is_ambiguous is not None:
            cell_errors.append(
                CellError(
                    self.name,
                    invalid_rows[self.is_ambiguous[invalid_rows]],
                    *AMBIGUOUS_SEPARATOR_MESSAGE,
                )
            )
            invalid_rows = invalid_rows[~self.is_ambiguous[invalid_rows]]
        cell_errors.append(CellError(self.name, invalid_rows, cause, remediation))
        return [cell_error for cell_error in cell_errors if len(cell_error.rows)]


def read_prediction_columns(
    reader: TableReader, names: list[str], task: PredictionTask | None
) -> list[PredictionColumn]:
    """Parse the columns `names` as numbers, and also as classes if `task` is not None.

    Columns are read in batches, since their text uses many times the memory of their values.
    """
    batches_by_column = [
        [_parse_batch(name, arrow.make_string_array([]), reader, task)] for name in names
    ]
    separator_usages = {
        name: [SeparatorUsage.from_values(arrow.make_string_array([]))] for name in names
    }
    for batch in reader.iter_batches_by_name(names):
        for name, values, parsed_batches in zip(names, batch, batches_by_column, strict=True):
            parsed_batches.append(_parse_batch(name, values, reader, task))
            if reader.decimal_comma:
                separator_usages[name].append(SeparatorUsage.from_values(values))
    columns = [
        PredictionColumn(
            name,
            np.concatenate([parsed.numbers for parsed in parsed_batches]),
            np.concatenate([parsed.is_empty for parsed in parsed_batches]),
            np.concatenate([parsed.class_codes for parsed in parsed_batches]),
        )
        for name, parsed_batches in zip(names, batches_by_column, strict=True)
    ]
    if not reader.decimal_comma:
        return columns
    # Any batch can determine the decimal separator for the other batches.
    return [
        _invalidate_ambiguous_predictions(
            column, SeparatorUsage.from_blocks(separator_usages[column.name]).ambiguous_mask
        )
        for column in columns
    ]


@identity_dataclass
class Predictions:
    """One model's parsed predictions: floats, class codes, or per-class probabilities."""

    values: TargetValues
    # Whether the input held raw scores, such as margins or logits, instead of probabilities.
    has_raw_scores: bool = False
    # For probability columns, their sorted class codes. Other classes have the probability 0.
    column_codes: Ints | None = None

    def take_rows(self, rows: Ints) -> Predictions:
        return replace(self, values=self.values[rows])

    def convert_classes(self, task: PredictionTask, target: PredictionTask) -> Predictions:
        """Return the predictions for `task` with the codes of `target`, which has its classes."""
        if task.classes == target.classes or task.task_type is not TaskType.MULTICLASS:
            return self
        codes = target.encode_class_names(arrow.make_string_array(task.classes))
        if self.column_codes is None:
            class_codes: Ints = self.values
            return replace(self, values=codes[class_codes])
        order = np.argsort(column_codes := codes[self.column_codes])
        return replace(self, values=self.values[:, order], column_codes=column_codes[order])

    @property
    def has_class_codes(self) -> bool:
        return self.values.dtype.kind != "f"

    def to_y_pred(self, task: PredictionTask) -> TargetValues:
        """Return the values for `MetricInput.y_pred`. Binary class codes become 0.0 and 1.0."""
        return (
            self.values.astype(float, copy=False)
            if task.task_type is TaskType.BINARY
            else self.values
        )

    def compute_sha256(self, task: PredictionTask) -> str:
        """Return the hash of the parsed values, independent of the file's format and row order."""
        if self.has_class_codes:
            blocks = iter([Labels("classes", self.values, arrow.make_string_array(task.classes))])
        else:
            blocks = (Labels("numeric", block) for block in self._iter_dense_blocks(task))
        return store.compute_hash_and_size(
            chain.from_iterable(map(test_labels.serialize_labels, blocks))
        )[0]

    def _iter_dense_blocks(self, task: PredictionTask) -> Iterator[Floats]:
        """Yield `values` in row blocks, with zeros for each class of `task` without a column."""
        if self.column_codes is None:
            yield self.values
            return
        block_rows = max(_BLOCK_ELEMENTS // len(task.classes), 1)
        for start in range(0, len(self.values), block_rows):
            rows = self.values[start : start + block_rows]
            block = np.zeros((len(rows), len(task.classes)))
            block[:, self.column_codes] = rows
            yield block


def concat_predictions(parts: Sequence[Predictions], task: PredictionTask) -> Predictions:
    """Concatenate `parts`. If only some have class probabilities, all become classes."""
    has_raw_scores = any(part.has_raw_scores for part in parts)
    if task.task_type is not TaskType.MULTICLASS:
        return Predictions(np.concatenate([part.to_y_pred(task) for part in parts]), has_raw_scores)
    if any(part.has_class_codes for part in parts):
        classes = [predict_classes(part.values, part.column_codes) for part in parts]
        return Predictions(np.concatenate(classes), has_raw_scores)
    part_codes = [require_not_none(part.column_codes) for part in parts]
    column_codes = np.unique(np.concatenate(part_codes))
    blocks = [np.zeros((len(part.values), len(column_codes))) for part in parts]
    for block, part, codes in zip(blocks, parts, part_codes, strict=True):
        block[:, np.searchsorted(column_codes, codes)] = part.values
    return Predictions(np.concatenate(blocks), column_codes=column_codes)


def select_prediction_columns(
    column_names: list[str], key_columns: list[str], task: PredictionTask
) -> dict[str, int | None]:
    """Map each prediction column in `column_names` to its class code in `task`.

    The column named `prediction` is mapped to None.
    """
    prefixed_names = [
        name.strip()
        for name in column_names
        if normalize_column_name(name).startswith(_CLASS_COLUMN_PREFIX)
        and not find_present_columns(key_columns, [name])
    ]
    class_code_by_name: dict[str, int | None] = {}
    if prefixed_names and task.task_type is not TaskType.REGRESSION:
        codes = task.encode_class_names(
            arrow.make_string_array(name[len(_CLASS_COLUMN_PREFIX) :] for name in prefixed_names)
        ).tolist()
        class_code_by_name = {
            name: code for name, code in zip(prefixed_names, codes, strict=True) if code >= 0
        }
    if len(class_code_by_name) > 1 or (
        class_code_by_name and not find_present_columns(column_names, [PREDICTION_COLUMN])
    ):
        return class_code_by_name
    return {PREDICTION_COLUMN: None}


def read_predictions(
    reader: TableReader, columns: dict[str, int | None], task: PredictionTask
) -> tuple[Predictions, list[CellError]]:
    """Return the predictions in `columns` of `reader`, in table order, and their errors.

    If there is any error, the returned predictions are invalid.
    """
    if PREDICTION_COLUMN not in columns:
        class_columns = read_prediction_columns(reader, list(columns), None)
        codes = [code or 0 for code in columns.values()]
        if _has_raw_scores(class_columns, task):
            return _parse_raw_scores(class_columns, codes, task)
        return _parse_probabilities(class_columns, codes, task)
    may_be_classes = task.task_type is not TaskType.REGRESSION and not task.has_binary_label_kind
    (column,) = read_prediction_columns(
        reader, [PREDICTION_COLUMN], task if may_be_classes else None
    )
    if task.task_type is TaskType.REGRESSION:
        remediation = "Use finite numbers without units or thousands separators."
        cell_errors = column.find_cell_errors(
            np.isfinite(column.numbers), "is not a finite number", remediation
        )
        return Predictions(column.numbers), cell_errors
    return (
        _parse_binary_predictions(column, task)
        if task.task_type is TaskType.BINARY
        else _parse_classes(column, task)
    )


def _invalidate_ambiguous_predictions(
    column: PredictionColumn, is_ambiguous: Mask
) -> PredictionColumn:
    numbers = np.where(is_ambiguous, np.nan, column.numbers)
    return replace(column, numbers=numbers, is_ambiguous=is_ambiguous)


def _parse_batch(
    name: str, values: arrow.Array, reader: TableReader, task: PredictionTask | None
) -> PredictionColumn:
    """Parse one batch of `values` as numbers, and also as classes if `task` is not None."""
    if task is None:
        parsed = LabelValues.from_array(canonicalize_values(values), reader.decimal_comma)
        return PredictionColumn(
            name, arrow.copy_to_pool(parsed.numbers), parsed.is_null, np.empty(0, np.uint8)
        )
    value_indices, unique_values = arrow.dictionary_encode(canonicalize_values(values))
    parsed, class_count = (
        LabelValues.from_array(unique_values, reader.decimal_comma),
        len(task.classes),
    )
    codes = downcast_codes(
        task.encode_class_names(parsed.format_class_names()) % (class_count + 1), class_count
    )
    return PredictionColumn(
        name,
        arrow.copy_to_pool(parsed.numbers[value_indices]),
        parsed.is_null[value_indices],
        codes[value_indices],
    )


def _parse_classes(
    column: PredictionColumn, task: PredictionTask
) -> tuple[Predictions, list[CellError]]:
    """Return `column` as class codes, with errors for unknown classes."""
    remediation = (
        f"Use one of {format_list(task.classes)}, "
        f"or add a probability column {_CLASS_COLUMN_PREFIX}CLASS for each class."
    )
    cause = "is not a class of the development rows"
    is_known = column.class_codes < len(task.classes)
    return Predictions(column.class_codes), column.find_cell_errors(
        is_known, cause, _append_regression_hint(remediation, task)
    )


def _parse_binary_predictions(
    column: PredictionColumn, task: PredictionTask
) -> tuple[Predictions, list[CellError]]:
    """Parse `column` as classes if it has only classes, else as probabilities or raw scores."""
    numbers = column.numbers
    if task.has_binary_label_kind:
        if task.classes[1] == "0" and np.isin(numbers, (0, 1)).all():
            return Predictions(1 - numbers), []
    elif (column.class_codes < 2).all() or np.isnan(numbers[column.class_codes >= 2]).all():
        return _parse_classes(column, task)
    if not task.has_positive_class:
        cause = "contains probabilities or raw scores, but the contract names no positive class,"
        expected_names = format_list(_CLASS_COLUMN_PREFIX + name for name in task.classes)
        remediation = _append_regression_hint(
            f"Rename the column to specify their class: one of {expected_names}.", task
        )
        return Predictions(numbers), column.find_cell_errors(
            column.class_codes < 2, cause, remediation
        )
    if _has_raw_scores([column], task):
        return _parse_raw_scores([column], [1], task)
    remediation = _append_regression_hint(
        f"Specify the probability of {quote_value(task.classes[1])}, from 0 to 1.", task
    )
    return Predictions(numbers), _find_probability_errors(column, remediation, task)


def _count_outliers(column: PredictionColumn) -> int:
    """Return the number of values in `column` that are outside [0, 1]."""
    return int(np.count_nonzero((column.numbers < 0) | (column.numbers > 1)))


def _has_raw_scores(columns: list[PredictionColumn], task: PredictionTask) -> bool:
    """Return whether `columns` hold raw scores, and the primary metric accepts them.

    A few outliers, such as a sentinel of -999, count as raw scores only with `--metric`.
    """
    max_outliers = max(_MAX_OUTLIER_FRACTION * len(columns[0].numbers), 1)
    outlier_count = sum(map(_count_outliers, columns))
    is_raw = outlier_count > (0 if task.is_metric_explicit else max_outliers)
    return is_raw and task.metric in task.raw_score_metrics


def _find_probability_errors(
    column: PredictionColumn, remediation: str, task: PredictionTask
) -> list[CellError]:
    """Return errors for values of `column` outside [0, 1], with a hint about raw scores."""
    if _count_outliers(column):
        metrics = " or ".join(task.raw_score_metrics)
        remediation += f" For raw scores, such as margins, pass --metric {metrics}."
        if task.metric not in task.raw_score_metrics:
            remediation += f" {task.metric} is undefined for raw scores."
    return column.find_cell_errors(column.probability_mask, "is not a probability", remediation)


def _parse_raw_scores(
    columns: list[PredictionColumn], codes: list[int], task: PredictionTask
) -> tuple[Predictions, list[CellError]]:
    """Convert the raw scores in `columns` to one prediction per row.

    For two classes, this is the margin of the positive class. Otherwise it is the argmax class
    code.
    """
    remediation = "Specify a finite score for every row, higher where the class is more likely."
    cell_errors = [
        cell_error
        for column in columns
        for cell_error in column.find_cell_errors(
            np.isfinite(column.numbers), "is not a finite number", remediation
        )
    ]
    if task.task_type is TaskType.BINARY:
        margins: Floats = np.zeros(len(columns[0].numbers))
        with np.errstate(over="ignore", invalid="ignore"):
            for column, code in zip(columns, codes, strict=True):
                margins += column.numbers if code else -column.numbers
        return Predictions(margins, has_raw_scores=True), cell_errors
    if missing_codes := sorted(set(range(len(task.classes))) - set(codes)):
        # Unlike probabilities, raw scores have no sum that would reveal a missing column.
        missing_columns = format_list(
            _CLASS_COLUMN_PREFIX + task.classes[code] for code in missing_codes
        )
        remediation = (
            f"Add {missing_columns}, or specify the predicted class in "
            f"{quote_value(PREDICTION_COLUMN)}."
        )
        cause = "contains raw scores, but not every class has a column,"
        cell_errors.append(
            CellError(columns[0].name, np.arange(len(columns[0].numbers)), cause, remediation)
        )
    order = np.argsort(codes)
    scores = np.column_stack([columns[index].numbers for index in order])
    predicted_codes = np.take(codes, order)[scores.argmax(axis=1)]
    return Predictions(
        downcast_codes(predicted_codes, len(task.classes)), has_raw_scores=True
    ), cell_errors


def _parse_probabilities(
    columns: list[PredictionColumn], codes: list[int], task: PredictionTask
) -> tuple[Predictions, list[CellError]]:
    """Combine the per-class probability `columns`, whose class codes are `codes`.

    A class without a column has the probability 0.
    """
    is_binary = task.task_type is TaskType.BINARY
    column_codes = np.array([0, 1] if is_binary else sorted(set(codes)))
    probabilities, cell_errors = np.zeros((len(columns[0].numbers), len(column_codes))), []
    for column, index in zip(columns, np.searchsorted(column_codes, codes), strict=True):
        cell_errors += _find_probability_errors(column, "Use values from 0 to 1.", task)
        probabilities[:, index] += np.where(column.probability_mask, column.numbers, 0)
    if is_binary and len(codes) == 1:
        probabilities[:, 1 - codes[0]] = 1 - probabilities[:, codes[0]]
    if not cell_errors and len(
        rows := np.flatnonzero(abs(probabilities.sum(axis=1) - 1) > _PROBABILITY_SUM_TOLERANCE)
    ):
        remediation = (
            f"Add a column {_CLASS_COLUMN_PREFIX}CLASS for each of {format_list(task.classes)}."
        )
        cell_errors.append(
            CellError(
                columns[0].name, rows, "and the other class columns do not sum to 1", remediation
            )
        )
    if is_binary:
        return Predictions(probabilities[:, 1].clip(0, 1)), cell_errors
    return Predictions(probabilities.clip(0, 1), column_codes=column_codes), cell_errors


def _append_regression_hint(remediation: str, task: PredictionTask) -> str:
    if task.has_numeric_classes:
        return f"{remediation} To read the classes as numbers, pass --metric mean_squared_error."
    return remediation
