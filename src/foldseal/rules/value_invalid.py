"""Rule `value-invalid`: ids, times, labels and predictions must be valid."""

from collections.abc import Iterator

import numpy as np

from foldseal.columnar import arrow
from foldseal.columnar.arrays import find_duplicate_rows
from foldseal.dataset.dataset import Dataset
from foldseal.dataset.id_normalization import NormalizationCollisions
from foldseal.dataset.schema import Roles
from foldseal.frozen_dataclass import frozen_dataclass
from foldseal.results.catalog import Rule
from foldseal.results.formatting import (
    format_count,
    quote_escaped_value,
    quote_value,
    truncate_value,
)
from foldseal.results.result import Finding
from foldseal.rules.runner import RuleCheck, ValidateValuesStage, build_stage_check
from foldseal.rules.subjects import ID_COLLISION_REMEDIATION, ValidatedTable

_NON_PRINTABLE_BYTES = bytes([*range(32), *range(127, 256)])


@frozen_dataclass
class IdentifierColumns:
    """A dataset whose id and group columns are checked for confusable values."""

    dataset: Dataset
    roles: Roles


@frozen_dataclass
class RandomSplitRows:
    """Rows to be split at random, so any two rows may be assigned to different sides."""

    dataset: Dataset


@frozen_dataclass
class HardClassPredictions:
    """A file of class predictions without probabilities, where the primary metric is log_loss."""

    file: str


@frozen_dataclass
class NonFiniteScore:
    """A predictions file for which `metric` is not finite."""

    file: str
    metric: str


def check_probabilities_present(predictions: HardClassPredictions) -> Iterator[Finding]:
    """Report that log_loss cannot be computed from the class `predictions`."""
    problem = "The predictions are classes, but log_loss requires class probabilities."
    remediation = "Add a column prediction_CLASS for each class."
    yield Finding(Rule.VALUE_INVALID, problem, remediation, predictions.file)


def check_finite_score(score: NonFiniteScore) -> Iterator[Finding]:
    """Report that `score.metric` overflowed for `score.file`."""
    problem = f"The prediction errors overflow {score.metric}, which is not a finite number."
    remediation = "Check the predictions, or pass --metric mean_absolute_error."
    yield Finding(Rule.VALUE_INVALID, problem, remediation, score.file)


def check_cell_errors(table: ValidatedTable) -> Iterator[Finding]:
    """Report the invalid cells of every column of `table` except the split column."""
    for cell_error in table.table.cell_errors:
        if cell_error.column != table.split_column:
            yield table.build_finding(Rule.VALUE_INVALID, cell_error)


def check_label_time_order(table: ValidatedTable) -> Iterator[Finding]:
    """Report rows of `table` whose label time precedes their prediction time."""
    dataset = table.valid_dataset
    if dataset.times and len(
        rows := np.flatnonzero(dataset.times.label_time_codes < dataset.times.time_codes)
    ):
        problem = (
            f"The label time is before the prediction time in {format_count(len(rows), 'row')}."
        )
        remediation = (
            "Set the label time to when the label became known. Check for swapped time columns."
        )
        yield Finding(
            Rule.VALUE_INVALID, problem, remediation, **dataset.get_finding_location(rows)
        )


def check_confusable_ids(subject: IdentifierColumns) -> Iterator[Finding]:
    """Report distinct ids or groups in `subject` that are visually identical.

    Such variants would let one entity occur on both sides undetected.
    """
    dataset, roles = subject.dataset, subject.roles
    columns = dict(zip([*roles.ids, *roles.groups], [*dataset.ids, *dataset.groups], strict=True))
    for name, column in columns.items():
        if (
            column.is_integer
            or not arrow.match_any_byte(column.categories, _NON_PRINTABLE_BYTES).any()
        ):
            continue
        normalized_codes, _ = arrow.dictionary_encode(
            arrow.normalize_visible_text(column.categories)
        )
        if len(duplicate_codes := find_duplicate_rows(normalized_codes)):
            first_code, second_code = np.flatnonzero(
                normalized_codes == normalized_codes[duplicate_codes[0]]
            )[:2].tolist()
            examples = " and ".join(
                quote_escaped_value(truncate_value(column.categories[code].as_py()))
                for code in (first_code, second_code)
            )
            problem = (
                f"The column {quote_value(name)} has distinct but visually identical values: "
                f"{examples}."
            )
            rows = np.flatnonzero(column.codes == second_code)
            yield Finding(
                Rule.VALUE_INVALID,
                problem,
                ID_COLLISION_REMEDIATION,
                **dataset.get_finding_location(rows),
            )


def check_id_collisions(subject: RandomSplitRows) -> Iterator[Finding]:
    """Report ids or groups in `subject` that are equal after normalization."""
    dataset = subject.dataset
    for columns in (dataset.ids, *([group] for group in dataset.groups)):
        if (collisions := NormalizationCollisions.from_columns(columns)) and len(
            rows := collisions.find_variant_rows()
        ):
            problem = (
                "Names that differ only in formatting, such as "
                f"{collisions.format_example(rows[0])}, could be assigned to different sides."
            )
            yield Finding(
                Rule.VALUE_INVALID,
                problem,
                ID_COLLISION_REMEDIATION,
                **dataset.get_finding_location(rows),
            )


CHECKS = [
    RuleCheck(RandomSplitRows, check_id_collisions),
    RuleCheck(ValidatedTable, check_cell_errors),
    RuleCheck(ValidatedTable, check_label_time_order),
    RuleCheck(IdentifierColumns, check_confusable_ids),
    RuleCheck(HardClassPredictions, check_probabilities_present),
    RuleCheck(NonFiniteScore, check_finite_score),
    build_stage_check(ValidateValuesStage),
]
