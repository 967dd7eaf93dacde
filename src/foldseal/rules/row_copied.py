"""Rule `row-copied`: no held-out row may duplicate the features of a fit row."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np

from foldseal.columnar import arrow
from foldseal.columnar.arrays import Floats, Ints, Mask, find_indices
from foldseal.dataset.dataset import Dataset, require_not_none
from foldseal.dataset.selection import RowSelection
from foldseal.frozen_dataclass import frozen_dataclass, identity_dataclass
from foldseal.results.catalog import Rule
from foldseal.results.formatting import format_count, format_list, quote_value
from foldseal.results.result import MAX_EXAMPLES, Finding, Limitation, Note
from foldseal.rules.feature_subjects import (
    FlaggedRows,
    NamedSides,
    SplitFeatures,
    iter_sides_with_predecessors,
)
from foldseal.rules.runner import CheckResult, NotApplicableResult, RuleCheck
from foldseal.rules.subjects import format_fold_prefix
from foldseal.tables.io.table import TableReader
lazy from foldseal.features.file_contents import read_file_contents
lazy from foldseal.features.loading import read_labels
lazy from foldseal.features.reversed_pairs import find_reversed_pairs
lazy from foldseal.features.similar_texts import ShingleIndex, find_text_columns
lazy from foldseal.features.sliding_windows import find_sliding_windows

if TYPE_CHECKING:
    from foldseal.features.duplicates import DuplicateSearchResult

_MIN_COPY_SIMILARITY, _MIN_NOTE_SIMILARITY = 0.9, 0.5


@frozen_dataclass
class HeldOutRows:
    """One held-out side, and the sides that precede it in split order."""

    dataset: Dataset
    duplicates: DuplicateSearchResult
    earlier_sides: dict[str, RowSelection]
    name: str
    rows: RowSelection
    fold: str | int | None = None
    # Set for only one fold, because the notes of the others would be redundant.
    emit_notes: bool = True


@identity_dataclass
class RowReferences:
    """A table whose rows may refer to files or to pairs of entities, even if it has no features.

    `labels` overrides `label_column`. `label_cells` is as in `FeatureTable`.
    """

    reader: TableReader
    dataset: Dataset
    splits: Sequence[NamedSides]
    file_column: str | None
    label_column: str | None
    labels: Floats | None
    label_cells: Sequence[arrow.Array]


def iter_held_out_sides(
    dataset: Dataset,
    duplicates: DuplicateSearchResult,
    sides: dict[str, RowSelection],
    fold: str | int | None = None,
    emit_notes: bool = True,
) -> Iterator[HeldOutRows]:
    """Yield a subject for each held-out entry of `sides`."""
    for earlier_sides, name, rows in iter_sides_with_predecessors(sides):
        yield HeldOutRows(dataset, duplicates, earlier_sides, name, rows, fold, emit_notes)


def check_duplicate_rows(
    side: HeldOutRows,
) -> Iterator[Finding | FlaggedRows | Limitation | Note | NotApplicableResult]:
    """Report rows of `side` that duplicate an earlier side's row, exactly or after rounding."""
    dataset, duplicates = side.dataset, side.duplicates
    if not duplicates.compared_column_count:
        yield NotApplicableResult("every feature is a row number or a split indicator")
    for name, columns in duplicates.empty_columns.items():
        yield Limitation(
            f"not compared, as these columns are empty in {name}: {format_list(columns)}"
        )
    if conflicts := duplicates.type_conflicts:
        yield Limitation(
            f"not compared, as one side has text instead of numbers: {format_list(conflicts)}"
        )
    pair_arguments = (list(side.earlier_sides.values()), side.rows, dataset.row_count)
    earlier_names = " or ".join(side.earlier_sides)
    rows, original_rows = duplicates.all_clusters.find_cross_split_pairs(*pair_arguments)
    if len(rows):
        exact_count = len(duplicates.exact_clusters.find_cross_split_pairs(*pair_arguments)[0])
        match_type = "exactly" if exact_count == len(rows) else "after rounding"
        if 0 < exact_count < len(rows):
            match_type = f"{exact_count:,} exactly and {len(rows) - exact_count:,} after rounding"
        problem = (
            f"{format_fold_prefix(side.fold)} {format_count(len(rows), f'{side.name} row')} with "
            f"the features of a {earlier_names} row, {match_type}: "
            f"{_describe_first_duplicate(dataset, rows, original_rows)}."
        )
        if duplicates.excluded_columns:
            problem += (
                " Columns not compared, as they differ between duplicates: "
                f"{format_list(duplicates.excluded_columns)}."
            )
        yield Finding(
            Rule.ROW_COPIED, problem, fold=side.fold, **dataset.get_finding_location(rows)
        )
        yield FlaggedRows(Rule.ROW_COPIED, dataset, side.name, side.fold, rows, original_rows)
    if side.emit_notes and len(
        rows := duplicates.coincidental_clusters.find_cross_split_pairs(*pair_arguments)[0]
    ):
        yield Note(
            f"{format_fold_prefix(side.fold)} {format_count(len(rows), f'{side.name} row')} of "
            f"{side.rows.row_count:,} with the features of a {earlier_names} row. This can occur "
            "by chance, because these features do not identify rows uniquely."
        )


def _describe_first_duplicate(dataset: Dataset, rows: Ints, original_rows: Ints) -> str:
    """Describe the first of the duplicate `rows`, and its match in `original_rows`."""
    location, original_row = dataset.location, original_rows[0]
    original = dataset.format_key(original_row, rows[0])
    if dataset.has_displayed_key(original_row):
        if location.get_line_number(original_row):
            original += f" on {location.format_row(original_row, rows[0])}"
        elif (file := location.get_file(original_row)) != location.get_file(rows[0]):
            original += f" of {file}"
    return f"{dataset.format_key(rows[0])} matches {original}"


def check_file_contents(references: RowReferences) -> Iterator[CheckResult]:
    """Report held-out rows in `references` whose file is identical to a fit row's file.

    Files are compared by content. Unreadable files are also reported.
    """
    dataset, column = references.dataset, require_not_none(references.file_column)
    contents = read_file_contents(references.reader, dataset, column)
    for rule, state in ((Rule.FILE_MISSING, "missing"), (Rule.FILE_UNREADABLE, "unreadable")):
        if errors := [error for error in contents.errors if error.rule is rule]:
            names = tuple(error.file or "" for error in errors[:MAX_EXAMPLES])
            yield Finding(
                rule,
                f"The column {quote_value(column)} names "
                f"{format_count(len(errors), f'{state} file')}. The first is {names[0]}.",
                "Make each path name a readable, regular file, relative to its table's directory.",
                file=names[0],
                column=column,
                count=len(errors),
                examples=names,
            )
    if contents.empty_count:
        yield Limitation(
            f"not compared, as the path or the file in {quote_value(column)} is empty: "
            f"{format_count(contents.empty_count, 'row')}"
        )
    codes = contents.content_codes
    for side in _iter_side_masks(dataset, references.splits):
        yield from side.report_matches(
            *side.match_codes(codes, codes),
            f"whose file in {quote_value(column)} has the bytes of a {side.fit_name} row's file",
            "Remove the copies, or keep all rows with the same file on one side.",
            column,
        )


def check_reversed_pairs(references: RowReferences) -> Iterator[CheckResult]:
    """Report held-out rows in `references` whose id pair is the reverse of a fit row's."""
    dataset = references.dataset
    if not (pairs := find_reversed_pairs(dataset)):
        return
    labels = references.labels
    if labels is None and references.label_column:
        labels = read_labels(
            references.reader, dataset, references.label_column, references.label_cells
        )
    is_undirected = pairs.is_undirected(labels)
    for side in _iter_side_masks(dataset, references.splits):
        rows, fit_rows = side.match_codes(pairs.reversed_key_codes, pairs.key_codes)
        description = f"with the ids of a {side.fit_name} row in the other order"
        if is_undirected:
            yield from side.report_matches(
                rows,
                fit_rows,
                description,
                "Keep one row for each unordered pair, or split before adding the reversed rows.",
            )
        elif pairs.exceeds_chance and len(rows):
            yield Note(
                f"{side.format_row_count(rows)} {description}. This is a leak if the order of a "
                "pair has no meaning."
            )
            return


def check_sliding_windows(subject: SplitFeatures) -> Iterator[CheckResult]:
    """Report held-out rows of `subject` that equal a fit row at a small column offset."""
    if not (windows := find_sliding_windows(subject.features)):
        return
    first_name, *_, last_name = map(quote_value, windows.column_names)
    for side in _iter_side_masks(subject.dataset, subject.splits, subject.duplicates):
        yield from side.report_matches(
            *windows.find_cross_split_pairs(side.is_fit, side.is_held_out),
            f"with a shifted copy of a {side.fit_name} row in {first_name} to {last_name}, as in "
            "sliding windows of one series",
            "Split the series by time or by recording, and then build the windows of each side.",
        )


def check_similar_texts(subject: SplitFeatures) -> Iterator[CheckResult]:
    """Report held-out texts in `subject` that are near-duplicates of a fit text.

    Also yield a limitation for columns of file paths whose files were not opened.
    """
    dataset, names = subject.dataset, subject.features.column_names
    text_columns, path_columns = find_text_columns(subject.features)
    if path_columns and not subject.table.file_column and subject.emit_notes:
        yield Limitation(
            f"the files in {format_list(names[column] for column in path_columns)} were not "
            "opened, which --file-column COL does"
        )
    for name in (names[column] for column in text_columns):
        index = ShingleIndex.from_batches(
            subject.table.iter_feature_batches(name),
            dataset.location.get_source_rows(dataset.row_count),
        )
        entity_codes = dataset.compute_id_codes() if dataset.ids else None
        for side in _iter_side_masks(dataset, subject.splits, subject.duplicates):
            rows, fit_rows, fractions = index.find_similar_rows(
                side.is_fit, side.is_held_out, entity_codes
            )
            is_copy = fractions >= _MIN_COPY_SIMILARITY
            yield from side.report_matches(
                rows[is_copy],
                fit_rows[is_copy],
                f"whose text in {quote_value(name)} shares at least {_MIN_COPY_SIMILARITY:.0%} of "
                f"its three-word shingles with a {side.fit_name} row",
                "Remove the near-duplicates, or keep each text and its variants on one side.",
                name,
            )
            similar_rows = rows[~is_copy & (fractions >= _MIN_NOTE_SIMILARITY)]
            if len(similar_rows) and subject.emit_notes and side.fold == subject.splits[0][0]:
                yield Note(
                    f"{side.format_row_count(similar_rows)} whose text in {quote_value(name)} "
                    f"shares {_MIN_NOTE_SIMILARITY:.0%} to {_MIN_COPY_SIMILARITY:.0%} of its "
                    f"three-word shingles with a {side.fit_name} row, such as "
                    f"{dataset.format_key(similar_rows[0])}."
                )


@identity_dataclass
class _SideMasks:
    """The row masks of one held-out side and of the sides that precede it in split order."""

    dataset: Dataset
    fold: str | int | None
    name: str
    fit_name: str
    is_held_out: Mask
    is_fit: Mask

    def match_codes(self, held_out_codes: Ints, fit_codes: Ints) -> tuple[Ints, Ints]:
        """Join `held_out_codes` to `fit_codes`, and return the matching row indices of each.

        Each matched held-out row is paired with one fit row. Negative codes never match.
        """
        rows = np.flatnonzero(self.is_held_out & (held_out_codes >= 0))
        fit_rows = np.flatnonzero(self.is_fit & (fit_codes >= 0))
        indices = find_indices(held_out_codes[rows], fit_codes[fit_rows])
        return rows[indices >= 0], fit_rows[indices[indices >= 0]]

    def format_row_count(self, rows: Ints) -> str:
        return f"{format_fold_prefix(self.fold)} {format_count(len(rows), f'{self.name} row')}"

    def report_matches(
        self,
        rows: Ints,
        fit_rows: Ints,
        description: str,
        remediation: str,
        column: str | None = None,
    ) -> Iterator[Finding | FlaggedRows]:
        """Yield the finding for the held-out `rows` that match `fit_rows`, if there are any."""
        if not len(rows):
            return
        yield Finding(
            Rule.ROW_COPIED,
            f"{self.format_row_count(rows)} {description}: "
            f"{_describe_first_duplicate(self.dataset, rows, fit_rows)}.",
            remediation,
            column=column,
            fold=self.fold,
            **self.dataset.get_finding_location(rows),
        )
        yield FlaggedRows(Rule.ROW_COPIED, self.dataset, self.name, self.fold, rows, fit_rows)


def _iter_side_masks(
    dataset: Dataset, splits: Sequence[NamedSides], duplicates: DuplicateSearchResult | None = None
) -> Iterator[_SideMasks]:
    """Yield each held-out side of `splits`, without the rows that `duplicates` already reports."""
    row_count = dataset.row_count
    for fold, sides in splits:
        for earlier_sides, name, rows in iter_sides_with_predecessors(sides):
            is_held_out, fit_sides = rows.to_mask(row_count), list(earlier_sides.values())
            if duplicates:
                clusters = duplicates.all_clusters
                is_held_out[clusters.find_cross_split_pairs(fit_sides, rows, row_count)[0]] = False
            is_fit = np.logical_or.reduce([side.to_mask(row_count) for side in fit_sides])
            # A row on both sides is a finding of another rule, and is not its own copy.
            yield _SideMasks(
                dataset, fold, name, " or ".join(earlier_sides), is_held_out & ~is_fit, is_fit
            )


CHECKS = [
    RuleCheck(HeldOutRows, check_duplicate_rows),
    RuleCheck(RowReferences, check_file_contents, lambda subject: bool(subject.file_column)),
    RuleCheck(RowReferences, check_reversed_pairs, lambda subject: len(subject.dataset.ids) == 2),
    RuleCheck(SplitFeatures, check_sliding_windows),
    RuleCheck(SplitFeatures, check_similar_texts),
]
