"""Checking of the sides of an external split, given as columns, row indices or a splitter."""

from collections.abc import Iterable, Iterator, Sequence, Sized
from dataclasses import replace
from typing import Protocol, runtime_checkable

import numpy as np
from numpy.typing import ArrayLike

from foldseal.checking.options import CheckOptions
from foldseal.columnar import arrow
from foldseal.columnar.arrays import (
    Ints,
    argsort_stable,
    combine_codes,
    factorize,
    find_run_starts,
    fits_lookup_table,
    has_duplicates,
)
from foldseal.dataset.dataset import Dataset, DictionaryColumn, Split, require_not_none
from foldseal.dataset.schema import SPLIT_NAMES
from foldseal.dataset.selection import ComplementSelection, IndexSelection, RowSelection
from foldseal.errors import UsageError
from foldseal.frozen_dataclass import frozen_dataclass
from foldseal.results.catalog import Rule
from foldseal.results.evidence import MAX_TIMELINE_LANES, Evidence
from foldseal.results.result import FailureNote, Limitation
from foldseal.rules.duplicate_key import TableKeys
from foldseal.rules.runner import ResultCollector, skip_rules
from foldseal.rules.score_overlap import ScoredKeyTracker
from foldseal.rules.split_checks import summarize_boundaries
from foldseal.rules.split_invalid import FoldSizes
from foldseal.rules.subjects import IdCollisionPolicy, SidePair, SplitConstraints, iter_side_pairs
from foldseal.rules.summaries import build_folds_timeline, summarize_splits
from foldseal.tables.io.table import TableReader

# A fold's name and its sides in order, starting with the fit side.
NamedFold = tuple[str | int, dict[str, RowSelection]]

_NO_KEYS_REASON = "--id was not specified"
_SEPARATE_FOLDS_NOTE = FailureNote(
    "With --split and --fold, each fold is checked on its own rows. If the table holds one split "
    "and each row has one fold, check --split and --fold in separate runs."
)

# A score side may be a sequence of blocks, as in skfolio.
type FoldIndices = tuple[ArrayLike, ArrayLike | Sequence[ArrayLike]]
# If the score side is below this fraction, a complementary fit side is stored implicitly to save
# memory.
_MAX_COMPLEMENT_FRACTION = 0.01


@frozen_dataclass
class FoldCountEvidence(Evidence):
    """The number of folds that were checked."""

    fold_count: int


@frozen_dataclass
class SplitChecker:
    """A checker for the key, time and group rules.

    Each check method returns the side pairs that it checked.
    """

    collector: ResultCollector
    dataset: Dataset
    options: CheckOptions
    has_keys: bool
    # The reason why `dataset` omits some of the table's rows, if it does.
    exclusion_reason: str | None = None

    def check_single_split(self) -> list[SidePair]:
        """Check the split that the dataset's split column defines."""
        has_unique_keys = self.check_keys()
        pairs = self._check_sides(
            self._build_constraints(), self.dataset.get_rows_by_split(), None, 1
        )
        if not has_unique_keys:
            self._flag_shared_keys(pairs)
        summarize_splits(self.collector, self.dataset)
        self.collector.add_results(summarize_boundaries(pairs))
        return pairs

    def check_fold_table(self, fold_column: DictionaryColumn) -> list[SidePair]:
        """Check a table that has one row per fold and sample, with its side in the split column."""
        fold_side_codes, _ = combine_codes(
            [
                (fold_column.codes, len(fold_column.categories)),
                (require_not_none(self.dataset.split), len(SPLIT_NAMES)),
            ]
        )
        folds: dict[str | int, dict[str, RowSelection]] = {}
        for fold_side_code, rows in _group_rows_by_code(fold_side_codes):
            code, side = divmod(fold_side_code, len(SPLIT_NAMES))
            sides = folds.setdefault(
                _get_fold_name(fold_column, code),
                {SPLIT_NAMES[0]: IndexSelection(rows.indices[:0])},
            )
            sides[SPLIT_NAMES[side]] = rows
        if not folds:
            return self.check_single_split()
        constraints = (
            self._build_keyed_constraints()
            if self.has_keys
            else replace(self._build_constraints(True), no_keys_reason=_NO_KEYS_REASON)
        )
        pairs = self._check_folds(constraints, folds.items(), max(map(len, folds.values())) - 1)
        if len(folds) == 1 or (constraints.key_codes and has_duplicates(constraints.key_codes[0])):
            return pairs
        # No key is known to occur in two folds, so this may be a single split whose train rows have
        # folds.
        limitation = (
            Limitation("rows of different folds were not compared") if self.has_keys else None
        )
        self.collector.add_results(limitation, _SEPARATE_FOLDS_NOTE)
        return pairs

    def check_fold_column(self, fold_column: DictionaryColumn) -> list[SidePair]:
        """Check folds in which each value of `fold_column` is scored against all other rows."""
        folds: list[NamedFold] = [
            (
                _get_fold_name(fold_column, code),
                {"fit": ComplementSelection(rows, self.dataset.row_count), "score": rows},
            )
            for code, rows in _group_rows_by_code(fold_column.codes)
        ]
        empty_fold: NamedFold = (0, {"fit": IndexSelection(fold_column.codes)})
        has_unique_keys = self.check_keys()
        pairs = self._check_folds(self._build_constraints(True), folds or [empty_fold], 1)
        if not has_unique_keys:
            self._flag_shared_keys(pairs)
        return pairs

    def check_index_folds(self, folds: Iterable[NamedFold]) -> list[SidePair]:
        """Check `folds` of row indices. Without key columns, the row index is the key."""
        constraints = (
            self._build_keyed_constraints() if self.has_keys else self._build_constraints(True)
        )
        return self._check_folds(constraints, folds, 1)

    def _build_constraints(self, compares_keys: bool = False) -> SplitConstraints:
        """Return the constraints that `options` define for each pair of sides."""
        return SplitConstraints(
            self.dataset,
            self.options.guarantee,
            self.options.separates_groups,
            compares_keys,
            collision_policy=IdCollisionPolicy.DIFFER
            if self.options.exact_ids
            else IdCollisionPolicy.LEAK,
        )

    def _build_keyed_constraints(self) -> SplitConstraints:
        """Return constraints that compare rows by their key columns."""
        keys, code_count = combine_codes(self.dataset.key_columns)
        key_codes = (
            (keys, code_count) if fits_lookup_table(code_count, len(keys)) else factorize(keys)
        )
        return replace(self._build_constraints(True), key_codes=key_codes)

    def check_keys(self) -> bool:
        """Check the keys for duplicates, and return whether all keys are unique.

        If the table has no key columns, record that and return True.
        """
        if self.has_keys:
            return self.collector.run_rules(TableKeys(self.dataset))
        return self.collector.run_rules(*skip_rules(_NO_KEYS_REASON, TableKeys))

    def _flag_shared_keys(self, pairs: Sequence[SidePair]) -> None:
        """Flag the score rows of `pairs` that caused the duplicate-key finding."""
        codes = self.dataset.compute_key_codes()
        self.collector.add_results(
            *(pair.flag_shared_codes(Rule.DUPLICATE_KEY, codes) for pair in pairs)
        )

    def _check_folds(
        self, constraints: SplitConstraints, folds: Iterable[NamedFold], score_side_count: int
    ) -> list[SidePair]:
        """Check the sides of each of `folds`, and the overlap between their score sides."""
        all_pairs, timeline_splits, fold_count = list[SidePair](), list[Split](), 0
        # Track each side separately: validation and test may each score the same key once.
        trackers = {name: ScoredKeyTracker() for name in (*SPLIT_NAMES, "score")}
        for fold_count, (fold, sides) in enumerate(folds, 1):
            pairs = self._check_sides(constraints, sides, fold, score_side_count)
            round_number = fold_count if self.options.repeated else 0
            fit_pairs = (pair for pair in pairs if pair.fit is pairs[0].fit)
            self.collector.run_rules(
                *(
                    trackers[fit_pair.score_name].add_score_side(fit_pair, round_number)
                    for fit_pair in fit_pairs
                )
            )
            all_pairs += pairs
            if pairs and len(timeline_splits) < MAX_TIMELINE_LANES:
                timeline_splits.append(Split(str(fold), pairs[0].fit, pairs[0].score))
        if timeline_splits:
            self.collector.add_results(
                build_folds_timeline("Folds", self.dataset, timeline_splits, fold_count)
            )
        self.collector.add_results(FoldCountEvidence(fold_count), summarize_boundaries(all_pairs))
        return all_pairs

    def _check_sides(
        self,
        constraints: SplitConstraints,
        sides: dict[str, RowSelection],
        fold: str | int | None,
        score_side_count: int,
    ) -> list[SidePair]:
        """Run the rules on the `sides` of one fold, and return its side pairs."""
        row_counts = [rows.row_count for rows in sides.values()]
        fold_sizes = FoldSizes(
            row_counts,
            max(score_side_count, 1),
            fold,
            self.dataset.location.file,
            self.exclusion_reason,
        )
        pairs = list(iter_side_pairs(constraints, sides, fold))
        skipped_subjects = (
            [] if fold_sizes.has_required_sides else skip_rules("a side is empty", SidePair)
        )
        self.collector.run_rules(fold_sizes, *pairs, *skipped_subjects)
        return pairs


@runtime_checkable
class SplitterLike(Protocol):
    """An object with a scikit-learn style `split` method."""

    def split(self, frame: object, /, **columns: object) -> Iterable[FoldIndices]: ...


type FoldsLike = SplitterLike | Iterable[FoldIndices] | FoldIndices


def iter_fold_indices(
    folds: FoldsLike, frame: object, reader: TableReader, label_column: str | None, dataset: Dataset
) -> Iterator[object]:
    """Yield the unvalidated (fit, score) pairs of `folds`.

    A splitter receives the label as `y` and the groups as `groups`, as in scikit-learn.
    """
    if isinstance(folds, SplitterLike):
        columns: dict[str, object] = {}
        if label_column:
            blocks = [values for (values,) in reader.iter_batches_by_name([label_column])]
            columns["y"] = np.asarray(arrow.concatenate(blocks or [arrow.make_string_array([])]))
        if group := dataset.group_clusters:
            group_names = (
                np.asarray(group.categories)
                if group.integer_categories is None
                else group.integer_categories
            )
            columns["groups"] = group_names[group.codes]
        try:
            yield from folds.split(frame, **columns)
        except (TypeError, ValueError) as error:
            raise UsageError(f"The splitter {type(folds).__name__} failed: {error}") from error
    elif isinstance(folds, Sequence) and len(folds) == 2 and _is_flat_sequence(folds[0]):
        yield folds
    else:
        yield from folds


def parse_folds(
    pairs: Iterable[object], row_count: int, valid_rows: RowSelection
) -> Iterator[NamedFold]:
    """Validate `pairs` of indices into `row_count` rows, and yield them as numbered folds.

    Indices are remapped to `valid_rows`, because rows with invalid values are excluded.
    """
    index_map = None
    if valid_rows.row_count < row_count:
        index_map = np.full(row_count, -1)
        index_map[valid_rows.to_indices()] = np.arange(valid_rows.row_count)
    fold_number = 0
    for fold_number, pair in enumerate(pairs, 1):
        if not isinstance(pair, Sequence | np.ndarray) or len(pair) != 2:
            raise UsageError(f"Fold {fold_number} is not a pair of fit and score indices.")
        sides = [
            _parse_indices(side, row_count, f"The {name} side of fold {fold_number}")
            for name, side in zip(("fit", "score"), pair, strict=True)
        ]
        fit, score = (
            IndexSelection(
                indices if index_map is None else index_map[indices][index_map[indices] >= 0]
            )
            for indices in sides
        )
        yield (
            fold_number,
            {"fit": _compact_fit_rows(fit, score, valid_rows.row_count), "score": score},
        )
    if not fold_number:
        raise UsageError(
            "No fold was provided: the iterable of folds is empty, or is an exhausted iterator."
        )


def _group_rows_by_code(codes: Ints) -> Iterator[tuple[int, IndexSelection]]:
    """Return each distinct value of `codes` with its rows, in ascending order."""
    order = argsort_stable(codes)
    starts = np.flatnonzero(find_run_starts(codes[order]))
    return zip(
        codes[order[starts]].tolist(),
        map(IndexSelection, np.split(order, starts[1:])),
        strict=False,
    )


def _get_fold_name(fold_column: DictionaryColumn, code: int) -> str | int:
    """Return the name of the fold `code`, as an integer if `fold_column` holds integers."""
    name = str(fold_column.categories[code].as_py())
    return int(name) if fold_column.is_integer else name


def _compact_fit_rows(fit: IndexSelection, score: IndexSelection, row_count: int) -> RowSelection:
    """Return `fit` as a `ComplementSelection` if it is the complement of `score`.

    This saves memory. It applies only if `score` is a small fraction of `row_count`.
    """
    complement = ComplementSelection(score, row_count)
    is_complement = score.row_count < _MAX_COMPLEMENT_FRACTION * row_count and np.array_equal(
        fit.indices, complement.to_indices()
    )
    return complement if is_complement else fit


def _is_flat_sequence(side: object) -> bool:
    """Return whether `side` is not a nested sequence."""
    return not isinstance(side, Iterable) or not isinstance(next(iter(side), None), Sized)


def _parse_indices(side: object, row_count: int, description: str) -> Ints:
    """Convert `side` (indices, a mask or blocks of those) to indices below `row_count`.

    `description` names the side in error messages.
    """
    if isinstance(side, Sequence) and not isinstance(side, str) and not _is_flat_sequence(side):
        return np.concatenate([_parse_indices(block, row_count, description) for block in side])
    rows = np.asarray(side)
    if rows.dtype == bool and rows.shape == (row_count,):
        return np.flatnonzero(rows)
    if rows.ndim != 1 or (len(rows) and rows.dtype.kind not in "iu"):
        raise UsageError(
            f"{description} is not a list of row indices: it has shape {rows.shape} and dtype "
            f"{rows.dtype}."
        )
    if len(rows) and not 0 <= rows.min() <= rows.max() < row_count:
        raise UsageError(
            f"{description} has an index outside the frame's {row_count:,} rows: its indices "
            f"range from {rows.min()} to {rows.max()}."
        )
    return rows.astype(np.intp, copy=False)
