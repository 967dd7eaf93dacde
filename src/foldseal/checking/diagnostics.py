"""Warnings about an external split, matching those for stored plans.

No warning names a class that occurs only in the test split.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby

import numpy as np

from foldseal.checking.loading import LoadedTable
from foldseal.columnar import arrow
from foldseal.columnar.arrays import Mask, factorize, indices_to_mask
from foldseal.dataset.dataset import Dataset, Labels
from foldseal.dataset.schema import TEST
from foldseal.dataset.selection import mask_to_selection
from foldseal.plans.diagnostics import FoldDiagnostics
from foldseal.results.formatting import format_count, quote_value
from foldseal.results.result import Note
from foldseal.rules.subjects import SidePair
from foldseal.rules.summaries import report_missing_classes
from foldseal.tables.parsing.label_validation import CLASS_VARIANT_CAUSE, find_test_label_errors
from foldseal.tables.parsing.labels import LabelColumn


def iter_split_warnings(table: LoadedTable, pairs: Sequence[SidePair]) -> Iterator[Note]:
    """Yield warnings about the classes and folds of `pairs`.

    They describe conditions that are not leaks, but can make scores misleading.
    """
    if not pairs:
        return
    dataset, is_one_split = table.validated_table.valid_dataset, pairs[0].fold == pairs[-1].fold
    if dataset.split is not None:
        is_test = dataset.split == TEST
    else:
        is_test = pairs[0].score.to_mask(dataset.row_count) & is_one_split
    label, test_only_count = (
        _encode_classes(table.labels, dataset, is_test) if table.labels else (None, 0)
    )
    dataset = replace(dataset, label=label)
    if (
        table.labels
        and label
        and (note := _describe_class_variants(table.labels, label, dataset, is_test))
    ):
        yield note
    elif test_only_count:
        yield Note(
            f"The test split has {test_only_count:,} of its classes in no other split, so no "
            "model can learn them."
        )
    if pairs[0].fold is not None:
        yield from _iter_fold_warnings(dataset, pairs, table, is_one_split)
    elif label and label.classes is not None:
        labelled_dataset = dataset.select_rows(mask_to_selection(label.values < len(label.classes)))
        yield from filter(None, [report_missing_classes(labelled_dataset)])


def _describe_class_variants(
    column: LabelColumn, development_labels: Labels, dataset: Dataset, is_test: Mask
) -> Note | None:
    """Return a note if test labels are spelling variants of the development classes."""
    table_rows = dataset.location.get_source_rows(dataset.row_count)
    cell_errors = find_test_label_errors(
        column, table_rows[is_test], "classes", development_labels.classes, True
    )
    if not (
        variant_error := next(
            (error for error in cell_errors if error.cause == CLASS_VARIANT_CAUSE), None
        )
    ):
        return None
    first_index = int(np.argmax(table_rows == variant_error.rows[0]))
    file = dataset.location.get_file(first_index)
    location = dataset.location.format_row(first_index)
    return Note(
        f"The column {quote_value(variant_error.column)} {variant_error.cause} in "
        f"{format_count(len(variant_error.rows), 'row')}, "
        f"first at {location} of {file}. {variant_error.remediation}"
    )


def _iter_fold_warnings(
    dataset: Dataset, pairs: Sequence[SidePair], table: LoadedTable, is_one_split: bool
) -> Iterator[Note]:
    """Yield notes about degenerate fit sides, and about rows that no fold scores."""
    diagnostics = FoldDiagnostics(
        "this design", dataset, pairs[0].constraints.guarantee == "forward"
    )
    for fold, fold_pairs in groupby(pairs, lambda pair: pair.fold):
        diagnostics.add_fit_side(f"fold {fold}", next(fold_pairs).fit, dataset)
    for pair in pairs:
        diagnostics.add_score_side(pair.score)
    yield from diagnostics.iter_fit_side_notes()
    # A single split is not expected to score its fit side.
    if not is_one_split and dataset.split is None:
        yield from diagnostics.iter_unscored_notes("the")
    elif not is_one_split and table.has_keys:
        yield from diagnostics.iter_unscored_notes("the", factorize(dataset.compute_key_codes())[0])


def _encode_classes(
    column: LabelColumn, dataset: Dataset, is_test: Mask
) -> tuple[Labels | None, int]:
    """Return the class labels in `column`, and the number of test-only classes.

    A test-only class occurs only in the rows of `is_test`. Its rows are treated as unlabelled. The
    labels are None if the label is numeric.
    """
    table_rows = dataset.location.get_source_rows(dataset.row_count)
    is_labelled = ~column.column.decode_rows(
        column.values.is_null | column.values.formula_error_mask
    )[table_rows]
    label_kind = column.parse_rows(table_rows[is_labelled & ~is_test])[0].kind
    if label_kind == "numeric":
        return None, 0
    labels, in_test = (
        column.parse_held_out_rows(table_rows[is_labelled], label_kind),
        is_test[is_labelled],
    )
    class_names = labels.class_names
    is_development_class, is_test_class = (
        indices_to_mask(labels.values[row_mask], len(class_names))
        for row_mask in (~in_test, in_test)
    )
    class_count = int(is_development_class.sum())
    codes = np.full(dataset.row_count, class_count)
    codes[is_labelled] = np.where(
        is_development_class, np.cumsum(is_development_class) - 1, class_count
    )[labels.values]
    # A constant test label is a placeholder, such as -1.
    test_only_count = (
        int((is_test_class & ~is_development_class).sum()) if is_test_class.sum() > 1 else 0
    )
    return Labels(
        "classes", codes, arrow.filter_by_mask(class_names, is_development_class)
    ), test_only_count
