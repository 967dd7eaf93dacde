"""The column that `Plan.predict` fits on instead of the frozen label."""

import numpy as np
import pyarrow as pa

from foldseal.columnar import arrow
from foldseal.columnar.arrays import Ints
from foldseal.dataset.dataset import Labels, require_not_none
from foldseal.dataset.selection import IndexSelection
from foldseal.errors import UsageError
from foldseal.model_selection.fit_schedule import FitSchedule
from foldseal.results.formatting import format_count, format_list, quote_value


def read_target(schedule: FitSchedule, name: str, has_classes: bool) -> Labels:
    """Return the column `name` as the labels of the dataset of `schedule`.

    Only the rows of some fit side are read. The others get the value or the class code 0.
    """
    frame = schedule.selector.frame
    if not frame.has_column(name):
        raise UsageError(f"target is {quote_value(name)}, but train has no such column.")
    is_fit = np.zeros(frame.row_count, bool)
    for fit in schedule.iter_fits():
        is_fit[fit.fit] = True
    rows = np.flatnonzero(is_fit)
    reader = frame.select_columns([name]).take_rows(IndexSelection(rows)).create_reader()
    column = arrow.concatenate([values for (values,) in reader.iter_batches_by_name([name])])
    subset = schedule.dataset_indices[rows]
    labels = _parse_target(column, name, has_classes, schedule, subset)
    if has_classes:
        _validate_classes(labels, require_not_none(schedule.dataset.label), name)
    values = np.zeros(schedule.dataset.row_count, labels.values.dtype)
    values[subset] = labels.values
    return Labels(labels.kind, values, labels.classes)


def _parse_target(
    column: arrow.Array, name: str, has_classes: bool, schedule: FitSchedule, subset: Ints
) -> Labels:
    """Convert `column`, which holds the target of the dataset rows `subset`, to labels."""
    is_text = arrow.is_string_type(column.type)
    is_integer = pa.types.is_integer(column.type) or pa.types.is_boolean(column.type)
    is_real = pa.types.is_floating(column.type) or pa.types.is_decimal(column.type)
    if not (is_integer or is_real or (is_text and has_classes)):
        expected = "integers or text for a classifier" if has_classes else "numbers"
        raise UsageError(
            f"The target {quote_value(name)} must hold {expected}, but its type is {column.type}."
        )
    is_valid = arrow.is_valid(column)
    if is_text:
        is_valid = is_valid & ~arrow.find_empty_strings(arrow.to_strings(column))
    else:
        numbers = arrow.to_numpy(column, np.int64 if is_integer else np.float64)
        is_valid = is_valid & np.isfinite(numbers)
    if len(invalid_rows := subset[~is_valid]):
        raise UsageError(
            f"The target {quote_value(name)} is empty or infinite in "
            f"{format_count(len(invalid_rows), 'fit row')}, such as "
            f"{schedule.dataset.format_key(invalid_rows[0])}."
        )
    if not has_classes:
        return Labels("numeric", numbers)
    if is_text:
        codes, names = arrow.dictionary_encode(column)
        order = arrow.argsort(names)
        return Labels("classes", np.argsort(order)[codes], arrow.take(names, order))
    if (numbers % 1).any():
        raise UsageError(
            f"The target {quote_value(name)} has fractional values, but the model is a classifier."
        )
    classes, codes = np.unique(numbers, return_inverse=True)
    return Labels("classes", codes, arrow.make_string_array(str(int(value)) for value in classes))


def _validate_classes(target: Labels, label: Labels, name: str) -> None:
    """Raise `UsageError` if `score` could not read the classes of `target` as those of `label`."""
    if label.kind == "numeric":
        return
    classes = label.class_names.to_pylist()
    if unknown_classes := sorted(set(target.class_names.to_pylist()) - set(classes)):
        raise UsageError(
            f"The target {quote_value(name)} has the class {quote_value(unknown_classes[0])}, but "
            f"its predictions are scored against the label's classes: {format_list(classes)}."
        )
