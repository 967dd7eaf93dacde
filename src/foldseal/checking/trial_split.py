"""The trial split of a table that has none, on which the feature rules run."""

import numpy as np

from foldseal.checking.options import CheckOptions
from foldseal.columnar.arrays import Ints, Mask
from foldseal.dataset.dataset import Dataset
from foldseal.dataset.schema import FOLD_COLUMN, SPLIT_COLUMN
from foldseal.dataset.selection import RowSelection, mask_to_selection
from foldseal.errors import UsageError
from foldseal.results.formatting import format_count, quote_value
from foldseal.results.result import FailureNote, Limitation
from foldseal.rules.runner import ResultCollector
from foldseal.rules.subjects import SidePair, SplitConstraints, iter_side_pairs
from foldseal.tables.io.column_names import find_present_columns
from foldseal.tables.io.table import TableReader
lazy from foldseal.features.loading import FeatureTable
lazy from foldseal.rules.feature_checks import find_exact_duplicates

TRIAL_TRAIN, TRIAL_TEST = "trial train", "trial test"
_TEST_FRACTION = 0.2


def draw_trial_split(
    collector: ResultCollector, reader: TableReader, dataset: Dataset, options: CheckOptions
) -> list[SidePair]:
    """Return the sides of a trial split of `dataset`, or no pair if it cannot be split.

    The split is by time or by group if `options` has that role, and random otherwise.
    """
    _reject_unused_split_column(reader, options)
    duplicate_codes = _find_duplicate_codes(collector, reader, dataset, options)
    if dataset.times:
        design, ranks = "by time", dataset.times.time_codes
    elif (groups := dataset.group_clusters) and options.separates_groups:
        design, ranks = "by group", _draw_ranks(len(groups.categories))[groups.codes]
        if shared_count := int(dataset.group_sizes[dataset.group_sizes > 1].sum()):
            collector.add_results(
                FailureNote(
                    f"{shared_count:,} rows share a group with another row, so a random split of "
                    "the rows would leak. Split by group."
                )
            )
    else:
        design, ranks = "at random", _draw_ranks(dataset.row_count)
    is_test = _select_last_ranks(ranks)
    if design == "at random" and duplicate_codes is not None:
        _separate_one_duplicate(is_test, duplicate_codes)
    collector.add_results(
        Limitation("the table has no split"),
        FailureNote(
            f"The table has no split, so its features were examined on a trial split that holds "
            f"out {format_count(int(is_test.sum()), 'row')} {design}."
        ),
    )
    sides: dict[str, RowSelection] = {
        TRIAL_TRAIN: mask_to_selection(~is_test),
        TRIAL_TEST: mask_to_selection(is_test),
    }
    return list(iter_side_pairs(SplitConstraints(dataset, "disjoint", False), sides))


def _reject_unused_split_column(reader: TableReader, options: CheckOptions) -> None:
    """Raise `UsageError` for a column `split` or `fold`, whose option was probably forgotten."""
    for name in find_present_columns(reader.column_names, [SPLIT_COLUMN, FOLD_COLUMN]):
        if not find_present_columns([*options.roles.columns, *options.allowed_columns], [name]):
            raise UsageError(
                f"The table has a column {quote_value(name)}. Pass --{name} {quote_value(name)} "
                f"to check it, or --allow-column {quote_value(name)} to ignore it."
            )


def _find_duplicate_codes(
    collector: ResultCollector, reader: TableReader, dataset: Dataset, options: CheckOptions
) -> Ints | None:
    """Return the duplicate cluster code of each row of `dataset`, if it has duplicates.

    Also add a note about the exact duplicates to `collector`.
    """
    if options.keys_only:
        return None
    table = FeatureTable(
        reader, options.read_options, options.roles.columns, options.allowed_columns
    )
    duplicates = find_exact_duplicates(table, dataset)
    if not (clusters := duplicates.encode_clusters()):
        return None
    collector.add_results(
        FailureNote(
            f"In the whole table, {duplicates.row_count:,} rows are exact duplicates, in "
            f"{format_count(duplicates.cluster_count, 'cluster')}."
        )
    )
    return clusters.codes


def _draw_ranks(count: int) -> Ints:
    """Return a deterministic pseudorandom permutation of `count` ranks."""
    return np.random.RandomState(0).permutation(count)


def _select_last_ranks(ranks: Ints) -> Mask:
    """Return a mask of approximately the highest `_TEST_FRACTION` of `ranks`.

    The minimum rank is never selected.
    """
    if not len(ranks):
        return np.zeros(0, bool)
    index = int(len(ranks) * (1 - _TEST_FRACTION))
    is_selected: Mask = (ranks >= np.partition(ranks, index)[index]) & (ranks > ranks.min())
    return is_selected


def _separate_one_duplicate(is_test: Mask, duplicate_codes: Ints) -> None:
    """Modify `is_test` so that at least one cluster of `duplicate_codes` spans both sides.

    Otherwise the verdict on a table with few duplicates would depend on the seed.
    """
    sizes = np.bincount(duplicate_codes)
    test_counts = np.bincount(duplicate_codes[is_test], minlength=len(sizes))
    if not ((test_counts > 0) & (test_counts < sizes)).any():
        rows = np.flatnonzero(duplicate_codes == sizes.argmax())
        is_test[rows[0]], is_test[rows[-1]] = False, True
