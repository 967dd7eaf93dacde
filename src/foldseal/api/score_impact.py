"""`check --predictions`: the score of the last side with and without its flagged rows.

This module is in `api` because it uses both `checking` and `scoring`.
"""

import math
from dataclasses import field, replace
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from foldseal.checking.flagged_rows import get_source_rows
from foldseal.checking.options import CheckOptions
from foldseal.checking.scored_side import ScoredSideEvidence
from foldseal.columnar.arrays import Mask
from foldseal.dataset.dataset import Dataset, DecodedTable
from foldseal.dataset.schema import PREDICTION_COLUMN, LabelKind, Roles
from foldseal.errors import UsageError
from foldseal.frozen_dataclass import frozen_dataclass
from foldseal.results.evidence import NULLABLE, Evidence
from foldseal.results.formatting import format_count, format_list, quote_value
from foldseal.results.result import Audit, FailureNote
from foldseal.rules.duplicate_key import TableKeys
from foldseal.rules.feature_subjects import FlaggedRows
from foldseal.rules.member_mismatch import KeyedValues
from foldseal.rules.runner import ReadTableStage, ResultCollector
from foldseal.rules.subjects import ValidatedTable
from foldseal.scoring.metrics import METRICS, MetricInput
from foldseal.scoring.predictions import Predictions, read_predictions, select_prediction_columns
from foldseal.scoring.task import PredictionTask
from foldseal.tables.io.column_names import find_present_columns, split_compound_name
from foldseal.tables.io.source import get_table_name, materialize_table, open_table
from foldseal.tables.io.table_types import TableLike
from foldseal.tables.parsing.key_join import decode_keys, join_by_key


@frozen_dataclass
class ScoreImpact(Evidence):
    """The value of `metric` on all rows and on the unflagged rows, or None where undefined."""

    metric: str
    all_rows: float | None = field(metadata=NULLABLE)
    unflagged_rows: float | None = field(metadata=NULLABLE)
    flagged_row_count: int


@frozen_dataclass
class ScoreImpactEvidence(Evidence):
    """The key `score_impact` of the JSON report."""

    score_impact: ScoreImpact


@frozen_dataclass
class _TaskSettings:
    """The settings of a `PredictionTask` for a table that has no contract."""

    label_kind: LabelKind
    roles: Roles
    metric: str | None = None
    positive: str | None = None


def add_score_impact(
    audit: Audit, table: TableLike | NDArray[Any], metric: str | None, options: CheckOptions
) -> Audit:
    """Return `audit` with the `metric` scores of the predictions in `table` added.

    The predictions are scored against the last side of the split.
    """
    if not (scored_sides := audit.get_evidence(ScoredSideEvidence)):
        return audit.add_results(FailureNote("The predictions were not scored: fix the split."))
    sides, column = scored_sides[0].sides, scored_sides[0].labels
    dataset, side_name = sides.constraints.dataset, sides.score_name
    source_rows = dataset.location.get_source_rows(dataset.row_count)
    has_label = ~column.column.decode_rows(column.values.is_null | column.values.formula_error_mask)
    fit_rows, score_rows = sides.fit.take(source_rows), sides.score.take(source_rows)
    for name, rows in ((sides.fit_name, fit_rows), (side_name, score_rows)):
        if not has_label[rows].any():
            raise UsageError(
                f"--predictions requires labels in {name}, but {quote_value(column.name)} has none."
            )
    fit_labels, _ = column.parse_rows(fit_rows[has_label[fit_rows]])
    task = PredictionTask.from_contract(
        _TaskSettings(fit_labels.kind, options.roles), fit_labels, metric
    )
    side, is_labelled = dataset.select_rows(sides.score), has_label[score_rows]
    key_roles = options.roles.to_key_roles() if scored_sides[0].has_keys else Roles()
    source = (
        pa.table({PREDICTION_COLUMN: table})
        if isinstance(table, np.ndarray)
        else materialize_table(table)
    )
    predictions, order_note = _load_predictions(source, side, side_name, task, key_roles, options)
    predictions = predictions.take_rows(np.flatnonzero(is_labelled))
    y_true = task.encode_labels(
        column.parse_held_out_rows(score_rows[is_labelled], fit_labels.kind)
    )
    if fit_labels.kind == "numeric" and np.isnan(y_true).any():
        raise UsageError(
            f"--predictions requires numbers in {quote_value(column.name)}, but {side_name} has "
            "other values."
        )
    is_flagged = _get_flagged_mask(audit, len(has_label))[score_rows[is_labelled]]
    metric_input = MetricInput(
        y_true,
        predictions.to_y_pred(task),
        side.times.time_codes[is_labelled] if side.times else None,
        predictions.column_codes,
    )
    impact = ScoreImpact(
        task.metric,
        _compute_score(task.metric, metric_input, np.ones_like(is_flagged)),
        _compute_score(task.metric, metric_input, ~is_flagged),
        int(is_flagged.sum()),
    )
    row_description = format_count(
        len(y_true), f"{side_name} row" if is_labelled.all() else f"labelled {side_name} row"
    )
    return audit.exclude_types(ScoredSideEvidence).add_results(
        ScoreImpactEvidence(impact), _describe_impact(impact, row_description), order_note
    )


def _load_predictions(
    table: TableLike,
    side: Dataset,
    side_name: str,
    task: PredictionTask,
    key_roles: Roles,
    options: CheckOptions,
) -> tuple[Predictions, FailureNote | None]:
    """Return the predictions in `table`, in the row order of `side`.

    Also return a note if `table` has no key columns. Invalid predictions raise `UsageError`, so
    that the verdict depends only on the split.
    """
    read_options = replace(options.read_options, sheet=None, no_header=False)
    key_columns = key_roles.key_columns

    def read_table() -> tuple[Predictions, ValidatedTable]:
        """Return the predictions and their keys, if `table` has any, in table order."""
        with open_table(table, [PREDICTION_COLUMN], read_options) as reader:
            columns = select_prediction_columns(reader.column_names, key_columns, task)
            key_parts = [
                part
                for key in key_columns
                for part in split_compound_name(key, reader.column_names)
            ]
            roles = key_roles if find_present_columns(reader.column_names, key_parts) else Roles()
            # Without a key, a prediction column supplies the row count and the line numbers.
            key_table = reader.read_table(roles.key_columns or list(columns)[:1])
            predictions, cell_errors = read_predictions(reader, columns, task)
        resolution = side.times.resolution if side.times else None
        keys = decode_keys(key_table, roles, read_options, resolution)
        return predictions, ValidatedTable(
            DecodedTable(keys.dataset, keys.cell_errors + cell_errors), roles
        )

    collector = ResultCollector()
    parsed = collector.run_stage(read_table, ReadTableStage)
    if parsed and collector.run_rules(parsed[1]):
        predictions, validated = parsed
        if not validated.roles.key_columns:
            if len(predictions.values) != side.row_count:
                raise UsageError(
                    f"--predictions has {format_count(len(predictions.values), 'row')}, but "
                    f"{side_name} has {side.row_count:,}. Without a key, rows are matched by "
                    "position."
                )
            note = FailureNote(
                f"The predictions lack {format_list(key_columns)}, so they were matched by "
                "position."
            )
            return predictions, note if key_columns else None
        join = join_by_key(side, validated.table)
        if collector.run_rules(TableKeys(validated.valid_dataset), KeyedValues(side_name, join)):
            return predictions.take_rows(join.map_frozen_to_provided_rows()), None
    finding = collector.to_results().findings[0]
    raise UsageError(f"--predictions {get_table_name(table)}: {finding.message}")


def _get_flagged_mask(audit: Audit, table_row_count: int) -> Mask:
    """Return a mask of the table's rows that any rule of `audit` flagged."""
    is_flagged = np.zeros(table_row_count, bool)
    for item in audit.get_evidence(FlaggedRows):
        is_flagged[get_source_rows(item)] = True
    return is_flagged


def _compute_score(metric: str, metric_input: MetricInput, row_mask: Mask) -> float | None:
    """Return `metric` on the rows at `row_mask`, or None if it is undefined or infinite."""
    if not row_mask.any():
        return None
    time_codes = metric_input.time_codes
    selected_input = MetricInput(
        metric_input.y_true[row_mask],
        metric_input.y_pred[row_mask],
        None if time_codes is None else time_codes[row_mask],
        metric_input.column_codes,
    )
    with np.errstate(all="ignore"):
        value = float(METRICS[metric].formula.compute_value(selected_input))
    return value if math.isfinite(value) else None


def _describe_impact(impact: ScoreImpact, row_description: str) -> FailureNote:
    """Return the note that compares the two scores of `impact`."""
    all_rows, unflagged_rows = (
        "undefined" if value is None else f"{value:.4g}"
        for value in (impact.all_rows, impact.unflagged_rows)
    )
    comparison = (
        f"and {unflagged_rows} without the {impact.flagged_row_count:,} flagged"
        if impact.flagged_row_count
        else "and no row is flagged"
    )
    return FailureNote(f"{impact.metric} is {all_rows} on {row_description}, {comparison}.")
