"""Detection of clusters of rows with equal features, independently of the folds.

Row id columns and split indicators are excluded, because a duplicate has a new value in them.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from enum import IntEnum

import numpy as np

from foldseal.columnar.arrays import (
    Floats,
    Ints,
    Mask,
    combine_codes,
    factorize,
    find_connected_components,
    find_run_starts,
    indices_to_mask,
    sample_indices,
    unique,
)
from foldseal.dataset.dataset import Dataset
from foldseal.dataset.selection import ComplementSelection, IndexSelection, RowSelection
from foldseal.features.categorical_duplicates import has_excess_pairs
from foldseal.features.collision_model import (
    UniqueRows,
    find_cyclic_columns,
    flag_significant_duplicates,
)
from foldseal.features.dependent_columns import find_normalized_indicator_columns
from foldseal.features.encoding import (
    UInt64Array,
    get_file_path_mask,
    get_free_text_mask,
    get_number_mask,
    group_equal_hashes,
    update_row_hashes,
)
from foldseal.features.matrix import FeatureMatrix, submit_background_task
from foldseal.features.near_duplicates import ColumnProfile, RoundedDuplicateDetector
from foldseal.features.oversampling import flag_oversampled_rows
from foldseal.frozen_dataclass import identity_dataclass

_SAVED_INDEX_PATTERN = re.compile(r"|unnamed: \d+(\.\d+)?|index|level_0|__index_level_\d+__")
_ID_NAME_PATTERN = re.compile(
    r"(?i:(.*[\W_])?(id|idx|key|uid|uuid|guid|serial|no|nr|row|index)([\W_].*)?)|.*[a-z]I[dD]"
)
# A row id may restart in each of three splits.
_MAX_ROW_ID_REPEATS = 3
_MIN_RANDOM_ID = 1e7
_MIN_SIDE_ROWS = 5
# One value in this many may be an outlier, up to the maximum count.
_VALUES_PER_OUTLIER, _MAX_OUTLIER_COUNT = 50, 10

# The mean number of duplicates per distinct row.
_HIGH_DUPLICATION_RATIO = 3
# Clusters that span sides are tested alone if they are fewer than this fraction of those that a
# random split would give.
_MIN_SPANNING_RATIO = 0.5


class ColumnCategory(IntEnum):
    """A column category for duplicate detection.

    The members are in ascending order of the probability that a row and its duplicate differ in the
    column. The categories between `FEATURE` and `ROW_ID` are inferred from a few values, so rows
    are compared both with and without such a column.
    """

    FEATURE = 0
    # File paths, of which a few repeat.
    PATH = 1
    NEARLY_UNIQUE_INTEGERS = 2
    NEARLY_UNIQUE_TEXTS = 3
    PROBABLE_ROW_ID = 4
    # A row id or a split indicator.
    ROW_ID = 5


def classify_column(
    name: str, encoded_values: Floats, sides: Sequence[RowSelection]
) -> ColumnCategory:
    """Return the `ColumnCategory` of column `name`, given its `encoded_values` and `sides`."""
    category = _classify_row_id(name, encoded_values)
    return (
        category
        if category is ColumnCategory.ROW_ID
        else max(category, _classify_split_indicator(encoded_values, sides))
    )


def is_row_id_column(name: str, encoded_values: Floats) -> bool:
    """Return whether the column `name` with `encoded_values` is a row identifier."""
    return _classify_row_id(name, encoded_values) is ColumnCategory.ROW_ID


def find_empty_sides(encoded_values: Floats, sides: Mapping[str, RowSelection]) -> list[str]:
    """Return the names of the `sides` with only nulls, unless the whole column is null."""
    if not (is_null := np.isnan(encoded_values)).any() or is_null.all():
        return []
    return [name for name, rows in sides.items() if rows.take(is_null).all()]


def has_type_conflict(encoded_values: Floats, sides: Mapping[str, RowSelection]) -> bool:
    """Return whether one of `sides` has only strings, and another has only numbers."""
    is_numeric = get_number_mask(encoded_values)
    if len(sides) < 2 or not is_numeric.any() or is_numeric.all():
        return False
    is_text = ~is_numeric & np.isfinite(encoded_values)
    types = {(rows.take(is_numeric).any(), rows.take(is_text).any()) for rows in sides.values()}
    return {(True, False), (False, True)} <= types


def nullify_text_outliers(encoded_values: Floats) -> Floats | None:
    """Return `encoded_values` with NaN for a few strings among numbers, or else None."""
    is_numeric = get_number_mask(encoded_values)
    if is_numeric.all():
        return None
    is_text = ~is_numeric & np.isfinite(encoded_values)
    if not 0 < np.count_nonzero(is_text) <= _get_outlier_limit(encoded_values) < is_numeric.sum():
        return None
    return np.where(is_text, np.nan, encoded_values)


@identity_dataclass
class DuplicateClusters:
    """Rows sorted by cluster and entity. Rows of one entity are not duplicates of each other."""

    row_indices: Ints
    cluster_ids: Ints
    entity_ids: Ints

    @classmethod
    def from_assignments(
        cls, dataset: Dataset, row_indices: Ints, cluster_ids: Ints
    ) -> DuplicateClusters:
        """Group `row_indices` by `cluster_ids`, and drop the clusters with a single entity."""
        cluster_ids, cluster_count = factorize(cluster_ids)
        entity_ids = _assign_entity_ids(dataset, row_indices, cluster_ids)
        order = np.lexsort((row_indices, entity_ids, cluster_ids))
        row_indices, cluster_ids, entity_ids = (
            row_indices[order],
            cluster_ids[order],
            entity_ids[order],
        )
        has_multiple_entities = indices_to_mask(
            cluster_ids[find_run_starts(entity_ids) & ~find_run_starts(cluster_ids)], cluster_count
        )[cluster_ids]
        return cls(
            row_indices[has_multiple_entities],
            cluster_ids[has_multiple_entities],
            entity_ids[has_multiple_entities],
        )

    def select_rows(self, selection: Ints) -> DuplicateClusters:
        return DuplicateClusters(
            self.row_indices[selection], self.cluster_ids[selection], self.entity_ids[selection]
        )

    def find_cross_split_pairs(
        self, fit: Sequence[RowSelection], held_out: RowSelection, row_count: int
    ) -> tuple[Ints, Ints]:
        """Return the sorted `held_out` rows with a duplicate in `fit`, and a duplicate of each."""
        if not len(self.row_indices):
            return self.row_indices, self.row_indices
        fit_clusters = self.select_rows(
            np.logical_or.reduce([side.to_mask(row_count)[self.row_indices] for side in fit])
        )
        held_out_clusters = self.select_rows(held_out.to_mask(row_count)[self.row_indices])
        first = np.searchsorted(fit_clusters.cluster_ids, held_out_clusters.cluster_ids)
        last = np.searchsorted(fit_clusters.cluster_ids, held_out_clusters.cluster_ids, "right") - 1
        held_out_clusters, first, last = (
            held_out_clusters.select_rows(first <= last),
            first[first <= last],
            last[first <= last],
        )
        partner_indices = np.where(
            fit_clusters.entity_ids[first] != held_out_clusters.entity_ids, first, last
        )
        matches = np.flatnonzero(
            fit_clusters.entity_ids[partner_indices] != held_out_clusters.entity_ids
        )
        matches = matches[np.argsort(held_out_clusters.row_indices[matches])]
        return held_out_clusters.row_indices[matches], fit_clusters.row_indices[
            partner_indices[matches]
        ]


@identity_dataclass
class DuplicateSearchResult:
    """The duplicate clusters of a table, and the columns that could not be compared."""

    exact_clusters: DuplicateClusters
    # Both exact and rounded duplicates.
    all_clusters: DuplicateClusters
    # Equal rows that are not statistically significant.
    coincidental_clusters: DuplicateClusters
    # The row id and split indicator columns, which were not compared.
    excluded_columns: tuple[str, ...]
    compared_column_count: int
    # The names of the all-null columns of each side that has any.
    empty_columns: frozendict[str, tuple[str, ...]] = frozendict()
    # The columns that have only numbers on one side, and only texts on another.
    type_conflicts: tuple[str, ...] = ()
    # Whether the rows were compared both with and without some column.
    has_optional_columns: bool = False


def find_duplicates(
    features: FeatureMatrix,
    dataset: Dataset,
    *,
    include_rounded: bool = True,
    fit_rows: RowSelection | None = None,
) -> DuplicateSearchResult:
    """Return the union of the duplicates found with and without each optional column category.

    Labels are not compared. With `include_rounded`, rows also match after rounding.
    `fit_rows` defaults to the first side of `dataset`, if it has a split.
    """
    sides = (
        {}
        if dataset.split is None
        else {
            split_name: rows
            for split_name, rows in dataset.get_rows_by_split().items()
            if rows.row_count
        }
    )
    fit_rows = fit_rows or next(iter(sides.values()), None)
    side_codes = _compute_side_codes(fit_rows, sides.values(), features.row_count)
    hashes, profiles = np.zeros(features.row_count, np.uint64), dict[int, ColumnProfile]()
    optional_columns, empty_columns = dict[ColumnCategory, list[int]](), dict[str, list[str]]()
    path_columns, type_conflicts = [], []
    for column, name in enumerate(features.column_names):
        category = classify_column(name, encoded_values := features[column], list(sides.values()))
        if category is ColumnCategory.FEATURE:
            hashes, profiles[column] = (
                update_row_hashes(hashes, encoded_values),
                ColumnProfile.from_values(encoded_values),
            )
        elif category is not ColumnCategory.ROW_ID:
            optional_columns.setdefault(category, []).append(column)
        elif get_file_path_mask(encoded_values).all():
            path_columns.append(column)
        for side in find_empty_sides(encoded_values, sides):
            empty_columns.setdefault(side, []).append(name)
        if has_type_conflict(encoded_values, sides):
            type_conflicts.append(name)
        del encoded_values
    if path_columns and not profiles and not optional_columns:
        # Distinct paths would hide duplicates in other columns. Without other columns, they prove
        # that there are no duplicates.
        optional_columns[ColumnCategory.PATH] = path_columns
    result = _compare_rows(features, dataset, hashes, profiles, include_rounded, side_codes)
    for _, columns in sorted(optional_columns.items()):
        for column in columns:
            hashes, profiles[column] = (
                update_row_hashes(hashes, encoded_values := features[column]),
                ColumnProfile.from_values(encoded_values),
            )
        wider_result = _compare_rows(
            features, dataset, hashes, profiles, include_rounded, side_codes
        )
        result = _merge_search_results(dataset, result, wider_result)
    return replace(
        result,
        empty_columns=frozendict({side: tuple(names) for side, names in empty_columns.items()}),
        type_conflicts=tuple(type_conflicts),
        has_optional_columns=bool(optional_columns),
    )


def _compute_side_codes(
    fit_rows: RowSelection | None, sides: Iterable[RowSelection], row_count: int
) -> Ints:
    """Return 0 for each of `fit_rows`, and a positive code for the side of each other row."""
    side_codes = np.full(row_count, fit_rows is not None, np.uint8)
    for side_code, rows in enumerate(sides, 2):
        side_codes[rows.to_mask(row_count)] = side_code
    if fit_rows is not None:
        side_codes[fit_rows.to_mask(row_count)] = 0
    return side_codes


def _get_outlier_limit(encoded_values: Floats) -> int:
    """Return the maximum number of `encoded_values` that may be outliers."""
    return min(max(1, len(encoded_values) // _VALUES_PER_OUTLIER), _MAX_OUTLIER_COUNT)


def _classify_split_indicator(
    encoded_values: Floats, sides: Sequence[RowSelection]
) -> ColumnCategory:
    """Classify a column by whether it is constant within each side, or null in one side.

    An undeclared label column is an example of the latter.
    """
    if len(sides) < 2:
        return ColumnCategory.FEATURE
    bits, outlier_limit = encoded_values.view(np.uint64), _get_outlier_limit(encoded_values)
    _, value_counts = np.unique(bits[sample_indices(len(bits))], return_counts=True)
    has_nulls = np.isnan(encoded_values).any()
    if not has_nulls and np.sort(value_counts)[: -len(sides)].sum() > outlier_limit:
        return ColumnCategory.FEATURE
    side_values = [side.take(bits) for side in sides]
    # A value that occurs in most rows of a side is its median.
    medians = [
        np.sort(values[sample_indices(len(values))])[len(sample_indices(len(values))) // 2]
        for values in side_values
    ]
    outlier_count = sum(
        np.count_nonzero(side_bits != median)
        for side_bits, median in zip(side_values, medians, strict=True)
    )
    is_nearly_flag = outlier_count <= outlier_limit and len(set(medians)) > 1
    if is_nearly_flag and not outlier_count:
        return ColumnCategory.ROW_ID
    filled_counts = np.array(
        [np.count_nonzero(~np.isnan(side_bits.view(np.float64))) for side_bits in side_values]
    )
    row_counts = np.array([len(values) for values in side_values])
    if not (max_filled_fraction := (filled_counts / row_counts).max()):
        return ColumnCategory.FEATURE
    min_row_count = 0 if max_filled_fraction == 1 else _MIN_SIDE_ROWS / max_filled_fraction
    if ((filled_counts == 0) & (row_counts >= min_row_count)).any():
        return ColumnCategory.ROW_ID
    is_nearly_empty = filled_counts <= np.minimum(outlier_limit, row_counts // _MIN_SIDE_ROWS)
    if is_nearly_flag or (max_filled_fraction > 0.5 and is_nearly_empty.any()):
        return ColumnCategory.PROBABLE_ROW_ID
    return ColumnCategory.FEATURE


def _find_null_or_fractional_values(encoded_values: Floats) -> Mask:
    # NaN differs from itself, and tokens are integral.
    is_irregular: Mask = encoded_values != np.rint(encoded_values)
    return is_irregular


def _classify_row_id(name: str, encoded_values: Floats) -> ColumnCategory:
    """Classify column `name` as a row id or not, tolerating null or fractional outliers."""
    sample = encoded_values[sample_indices(len(encoded_values))]
    outlier_count = np.count_nonzero(_find_null_or_fractional_values(sample))
    is_sentence = get_free_text_mask(sample) & ~get_file_path_mask(sample)
    if (
        outlier_count > min(_get_outlier_limit(encoded_values), len(encoded_values) // 2)
        or is_sentence.mean() > 0.5
    ):
        return ColumnCategory.FEATURE
    if not outlier_count:
        return _classify_discrete_column(name, encoded_values)
    category = _classify_discrete_column(
        name, encoded_values[~_find_null_or_fractional_values(encoded_values)]
    )
    return min(category, ColumnCategory.PROBABLE_ROW_ID)


def _classify_discrete_column(name: str, encoded_values: Floats) -> ColumnCategory:
    """Classify integer or string `encoded_values` by the column `name` and their uniqueness."""
    sample, outlier_limit = (
        encoded_values[sample_indices(len(encoded_values))],
        _get_outlier_limit(encoded_values),
    )
    if _SAVED_INDEX_PATTERN.fullmatch(name.strip().lower()):
        return ColumnCategory.ROW_ID
    if len(unique(sample)) * _MAX_ROW_ID_REPEATS < len(sample):
        return ColumnCategory.FEATURE
    values = unique(encoded_values)
    if len(values) * _MAX_ROW_ID_REPEATS < len(encoded_values):
        return ColumnCategory.FEATURE
    repeat_count = len(encoded_values) - len(values)
    is_named_as_id = _ID_NAME_PATTERN.fullmatch(name.strip())
    if repeat_count and get_file_path_mask(sample).mean() > 0.5:
        is_optional = is_named_as_id or repeat_count <= outlier_limit
        return ColumnCategory.PATH if is_optional else ColumnCategory.FEATURE
    if is_named_as_id or len(encoded_values) < 2:
        return ColumnCategory.ROW_ID
    is_nearly_unique, numbers = repeat_count <= outlier_limit, values[get_number_mask(values)]
    if (text_count := len(values) - len(numbers)) > outlier_limit or len(numbers) < 2:
        if not repeat_count:
            return ColumnCategory.ROW_ID
        return ColumnCategory.NEARLY_UNIQUE_TEXTS if is_nearly_unique else ColumnCategory.FEATURE
    category = _classify_sequence(encoded_values, numbers, repeat_count)
    if text_count:
        category = min(category, ColumnCategory.PROBABLE_ROW_ID)
    code_count = text_count + np.count_nonzero(np.abs(numbers) >= _MIN_RANDOM_ID)
    # Fewer codes than this may be outliers in a column of measurements.
    if code_count > outlier_limit and not repeat_count:
        return ColumnCategory.ROW_ID
    return (
        max(category, ColumnCategory.NEARLY_UNIQUE_INTEGERS)
        if code_count and is_nearly_unique
        else category
    )


def _classify_sequence(
    encoded_values: Floats, numbers: Floats, repeat_count: int
) -> ColumnCategory:
    """Classify integers by their order and spacing. `numbers` are distinct and sorted."""
    steps, outlier_limit = np.diff(numbers), _get_outlier_limit(encoded_values)
    is_increasing = (encoded_values[1:] > encoded_values[:-1]).mean() >= 0.9 or (
        np.diff(encoded_values) == 1
    ).mean() >= 0.5
    is_evenly_spaced = (
        len(steps) > 1 and (steps == np.median(steps[sample_indices(len(steps))])).mean() >= 0.9
    )
    if is_evenly_spaced and is_increasing:
        return ColumnCategory.ROW_ID
    if (is_evenly_spaced or is_increasing) and not repeat_count:
        return ColumnCategory.ROW_ID
    # Shuffled sides that were each numbered from the start.
    gap_count = np.count_nonzero(steps != 1)
    if is_evenly_spaced and numbers[0] in (0, 1) and not gap_count:
        return ColumnCategory.ROW_ID
    has_restarts = (
        is_evenly_spaced and 1 in numbers[: outlier_limit + 2] and gap_count <= outlier_limit
    )
    if has_restarts or ((is_evenly_spaced or is_increasing) and repeat_count <= outlier_limit):
        return ColumnCategory.PROBABLE_ROW_ID
    return ColumnCategory.FEATURE


def _merge_search_results(
    dataset: Dataset, narrow: DuplicateSearchResult, wide: DuplicateSearchResult
) -> DuplicateSearchResult:
    """Return the union of the search results `narrow` and `wide`.

    `wide` is the result of comparing more columns than `narrow`.
    """
    all_clusters = _merge_clusters(dataset, narrow.all_clusters, wide.all_clusters)
    return DuplicateSearchResult(
        _merge_clusters(dataset, narrow.exact_clusters, wide.exact_clusters),
        all_clusters,
        wide.coincidental_clusters.select_rows(
            np.flatnonzero(
                ~np.isin(wide.coincidental_clusters.row_indices, all_clusters.row_indices)
            )
        ),
        narrow.excluded_columns
        if len(all_clusters.row_indices) > len(wide.all_clusters.row_indices)
        else wide.excluded_columns,
        wide.compared_column_count,
    )


def _merge_clusters(
    dataset: Dataset, first: DuplicateClusters, second: DuplicateClusters
) -> DuplicateClusters:
    """Return the union of `first` and `second`, joining the clusters that share a row."""
    if not len(first.row_indices) or not len(second.row_indices):
        return first if len(first.row_indices) else second
    rows = np.concatenate([first.row_indices, second.row_indices])
    offset = np.int64(first.cluster_ids.max()) + 1
    cluster_ids = np.concatenate([first.cluster_ids, second.cluster_ids + offset])
    roots = find_connected_components([factorize(rows), factorize(cluster_ids)])
    unique_rows, indices = np.unique(rows, return_index=True)
    return DuplicateClusters.from_assignments(dataset, unique_rows, roots[indices])


def _compare_rows(
    features: FeatureMatrix,
    dataset: Dataset,
    hashes: UInt64Array,
    profiles: dict[int, ColumnProfile],
    include_rounded: bool,
    side_codes: Ints,
) -> DuplicateSearchResult:
    """Return the duplicates in the columns of `profiles`, whose row hashes are `hashes`."""
    repeated_rows, first_rows = _find_equal_rows(hashes if profiles else hashes[:0])
    equal_clusters = DuplicateClusters.from_assignments(dataset, repeated_rows, first_rows)
    representatives = np.arange(features.row_count, dtype=np.int32)
    representatives[repeated_rows] = first_rows
    distinct_selection = ComplementSelection(
        IndexSelection(repeated_rows[repeated_rows != first_rows]), features.row_count
    )
    rows, distinct_features = (
        distinct_selection.to_indices().astype(np.int32),
        features.select_rows(distinct_selection),
    )
    duplicate_count = np.count_nonzero(
        find_run_starts(equal_clusters.entity_ids) & ~find_run_starts(equal_clusters.cluster_ids)
    )
    samples = {
        column: profile.sample for column, profile in profiles.items() if profile.may_be_rounded
    }
    cyclic_columns = find_cyclic_columns(samples)
    unique_rows = UniqueRows(
        distinct_features.__getitem__,
        sorted(
            sorted(profiles.keys() - cyclic_columns),
            key=lambda column: profiles[column].unique_count,
        ),
        is_frequent=indices_to_mask(
            first_rows[2:][first_rows[2:] == first_rows[:-2]], features.row_count
        )[rows],
        is_highly_duplicated=bool(
            duplicate_count >= _HIGH_DUPLICATION_RATIO * distinct_features.row_count
        ),
        duplicate_count=int(np.count_nonzero(find_run_starts(equal_clusters.cluster_ids))),
    ).binarize_columns(find_normalized_indicator_columns(samples))
    unique_indices = np.searchsorted(rows, representatives[equal_clusters.row_indices])
    significance_future = submit_background_task(
        lambda: _flag_significant_clusters(equal_clusters, unique_rows, unique_indices, side_codes),
        features.row_count,
    )
    rounded_rows = source_rows = rows[:0]
    if include_rounded:
        entity_ids = _compute_id_codes(dataset, rows) if dataset.ids else None
        rounded_rows, source_rows = RoundedDuplicateDetector(
            unique_rows, profiles, entity_ids, distinct_features
        ).find_pairs()
    is_significant = significance_future.result()
    all_clusters = exact_clusters = equal_clusters.select_rows(is_significant)
    if len(rounded_rows):
        if not is_significant.all():
            # Rounded duplicates count as partial matches, and would hide the duplicates that
            # rounding left unchanged.
            is_retained = ~indices_to_mask(
                rounded_rows, distinct_features.row_count
            ) | indices_to_mask(unique_indices, distinct_features.row_count)
            is_significant = is_significant | _flag_significant_clusters(
                equal_clusters,
                unique_rows.select_rows(is_retained),
                np.cumsum(is_retained)[unique_indices] - 1,
                side_codes,
            )
        all_clusters = _merge_rounded_duplicates(
            dataset,
            equal_clusters.select_rows(is_significant),
            representatives,
            rows[rounded_rows],
            rows[source_rows],
        )
    excluded_columns = tuple(
        name for column, name in enumerate(features.column_names) if column not in profiles
    )
    return DuplicateSearchResult(
        exact_clusters,
        all_clusters,
        equal_clusters.select_rows(~is_significant),
        excluded_columns,
        len(profiles),
    )


def _find_equal_rows(hashes: UInt64Array) -> tuple[Ints, Ints]:
    """Return the rows with a repeated hash, and the first row with the same hash for each."""
    rows = np.sort(group_equal_hashes(hashes)[0]) if len(hashes) else np.empty(0, np.intp)
    rows = rows[np.argsort(hashes[rows], kind="stable")]
    starts = np.flatnonzero(find_run_starts(hashes[rows]))
    return rows, np.repeat(rows[starts], np.diff(starts, append=len(rows)))


def _flag_significant_clusters(
    clusters: DuplicateClusters, unique_rows: UniqueRows, unique_indices: Ints, side_codes: Ints
) -> Ints:
    """Return the mask of the rows of `clusters` whose cluster is statistically significant.

    `unique_indices` maps each of those rows to its index in `unique_rows`.
    """
    if not len(clusters.row_indices):
        return np.zeros(0, bool)
    starts = np.flatnonzero(is_cluster_start := find_run_starts(clusters.cluster_ids))
    entity_counts = np.add.reduceat(
        is_cluster_start | find_run_starts(clusters.entity_ids), starts, dtype=np.intp
    )
    duplicate_indices, row_sides = unique_indices[starts], side_codes[clusters.row_indices]
    min_sides = np.minimum.reduceat(row_sides, starts)
    spans_sides = min_sides != np.maximum.reduceat(row_sides, starts)
    is_significant = _flag_excess_clusters(unique_rows, duplicate_indices, entity_counts)
    if (
        is_significant[spans_sides].any()
        and is_significant[~spans_sides].any()
        and spans_sides.sum()
        < _MIN_SPANNING_RATIO * _estimate_spanning_count(side_codes, entity_counts)
    ):
        # Copies within one side, as after oversampling of train, are no evidence about the others.
        is_significant[spans_sides] &= _flag_excess_clusters(
            unique_rows, duplicate_indices[spans_sides], entity_counts[spans_sides]
        )
    if not is_significant.all():
        spans_fit_side = spans_sides & (min_sides == 0) if side_codes.any() else None
        is_significant |= flag_oversampled_rows(
            unique_rows, duplicate_indices, entity_counts, spans_fit_side
        )
    # A row that repeats more often than there are distinct rows is a category.
    is_significant &= entity_counts <= max(unique_rows.row_count, 2)
    return np.repeat(is_significant, np.diff(starts, append=len(is_cluster_start)))


def _flag_excess_clusters(
    unique_rows: UniqueRows, duplicate_indices: Ints, entity_counts: Ints
) -> Mask:
    """Return the mask of `duplicate_indices` that are too many or too rare to be coincidental."""
    is_significant = flag_significant_duplicates(unique_rows, duplicate_indices)
    if not is_significant.all():
        is_significant |= has_excess_pairs(unique_rows, duplicate_indices, entity_counts)
    return is_significant


def _estimate_spanning_count(side_codes: Ints, cluster_sizes: Ints) -> float:
    """Return the expected number of clusters that span sides, if `side_codes` were shuffled."""
    fractions = np.bincount(side_codes) / len(side_codes)
    return float((1 - (fractions[:, None] ** cluster_sizes).sum(axis=0)).sum())


def _merge_rounded_duplicates(
    dataset: Dataset,
    exact_clusters: DuplicateClusters,
    representatives: Ints,
    rounded_rows: Ints,
    source_rows: Ints,
) -> DuplicateClusters:
    """Return the connected components of the rows that match exactly or after rounding."""
    node_ids = np.concatenate(
        [rounded_rows, source_rows, representatives[exact_clusters.row_indices]]
    )
    edge_ids = np.concatenate(
        [rounded_rows, rounded_rows, representatives[exact_clusters.row_indices]]
    )
    roots = np.full(dataset.row_count, -1, np.int32)
    roots[node_ids] = find_connected_components([factorize(node_ids), factorize(edge_ids)])
    rows = np.flatnonzero(roots[representatives] >= 0)
    return DuplicateClusters.from_assignments(dataset, rows, roots[representatives[rows]])


def _compute_id_codes(dataset: Dataset, rows: Ints) -> Ints:
    """Return one code for the combined id columns of each of `rows`."""
    return combine_codes(
        [
            (column.select_rows(IndexSelection(rows)).codes, len(column.categories))
            for column in dataset.ids
        ]
    )[0]


def _assign_entity_ids(dataset: Dataset, rows: Ints, cluster_ids: Ints) -> Ints:
    """Return the entity of each of `rows`.

    An entity is an id, or without ids a run of equal rows at consecutive times, or else one row.
    """
    if dataset.ids:
        return _compute_id_codes(dataset, rows)
    if not dataset.times or not len(rows):
        return rows
    times = factorize(dataset.times.time_codes)[0][rows].astype(np.int64)
    order = np.lexsort((times, cluster_ids))
    entity_ids = np.empty(len(rows), np.intp)
    entity_ids[order] = np.cumsum(
        find_run_starts(cluster_ids[order]) | (np.diff(times[order], prepend=0) > 1)
    )
    return entity_ids
