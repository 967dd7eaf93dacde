"""Assignment of rows to splits: predefined, by time, or at random.

Neither the choice nor the order of test rows may reveal their labels.
"""

import hmac
from collections.abc import Collection
from dataclasses import replace

import numpy as np

from foldseal.artifacts.contract import Contract
from foldseal.columnar.arrays import Ints, Mask, argsort_keys, downcast_codes, indices_to_mask
from foldseal.dataset.dataset import Dataset, DictionaryColumn, TimeColumns, require_not_none
from foldseal.dataset.schema import SPLIT_NAMES, TEST, TRAIN, VALIDATION, ReadOptions
from foldseal.dataset.selection import IndexSelection, mask_to_selection
from foldseal.errors import UsageError
from foldseal.freezing.filtering import (
    DroppedRowCounts,
    ValidatedRows,
    drop_shared_groups,
    purge_overlapping_rows,
)
from foldseal.freezing.loading import ColumnLayout, DeferredLabels
from foldseal.freezing.options import (
    FreezeOptions,
    NewSplitOptions,
    PredefinedSplitOptions,
    SplitBoundary,
)
from foldseal.results.formatting import quote_value
from foldseal.rules.label_exposed import NewSplitKeys, has_testable_keys
from foldseal.rules.runner import ResultCollector
from foldseal.rules.split_invalid import build_split_error
from foldseal.splitters.units import SamplingUnits, sample_unit_mask
from foldseal.tables.parsing.datetime_columns import parse_timestamp


def assign_random_splits(
    dataset: Dataset, split_options: NewSplitOptions, labels: DeferredLabels | None, secret_key: str
) -> Ints:
    """Return a random split code for each row of `dataset`.

    Test rows are sampled independently of labels, unless `--stratify` is set, which seeds from
    `secret_key`. Validation is stratified whenever the label has classes.
    """
    units = SamplingUnits.from_atomic_clusters(dataset)
    split = np.full(dataset.row_count, TRAIN, np.uint8)
    seed = split_options.seed or 0
    rng = np.random.RandomState(
        _derive_secret_seed(secret_key, seed) if split_options.stratify else seed
    )
    strata = _compute_strata(dataset, labels) if split_options.stratify else None
    if split_options.stratify and strata is None:
        raise UsageError("--stratify requires --label with --label-kind binary or classes.")
    split[_sample_units(units, split_options.test, units.unit_count, strata, rng)] = TEST
    development_rows = mask_to_selection(split == TRAIN)
    if development_rows.row_count and split_options.validation.is_enabled:
        development = dataset.select_rows(development_rows)
        strata = _compute_strata(development, labels)
        development_units = SamplingUnits.from_atomic_clusters(development)
        validation_mask = _sample_units(
            development_units, split_options.validation, units.unit_count, strata, rng
        )
        split[development_rows.to_indices()[validation_mask]] = VALIDATION
    return split


def move_test_rows_last(dataset: Dataset) -> Dataset:
    """Return the development rows in table order, followed by the test rows in key order."""
    is_test = require_not_none(dataset.split) == TEST
    if not is_test.any():
        return dataset
    test_rows = np.flatnonzero(is_test)
    test_rows = test_rows[argsort_keys(dataset.compute_key_codes()[test_rows])]
    dataset = dataset.select_rows(
        IndexSelection(np.concatenate([np.flatnonzero(~is_test), test_rows]))
    )
    return replace(
        dataset, duplicates=dataset.duplicates and _renumber_duplicate_sets(dataset.duplicates)
    )


def check_key_predictability(
    collector: ResultCollector,
    dataset: Dataset,
    development: Dataset,
    contract: Contract,
    columns: ColumnLayout,
) -> None:
    """Check that the keys of `dataset` do not predict its labels.

    This covers the `development` labels and any test labels that the caller provides.
    """
    if not has_testable_keys(contract, development):
        # An extension inherits the option from its parent.
        if contract.allow_predictable_keys and not contract.parent:
            raise UsageError(
                "--allow-predictable-keys has no effect on this table. Key order is tested only "
                "with "
                "--label and a test split, and with --time only if no id repeats."
            )
        return
    datasets = [development]
    if TEST in columns.provided_splits and contract.roles.label not in columns.withheld_columns:
        # A provided test split can be sorted by label even if the other splits are not.
        test = dataset.select_rows(dataset.get_split_rows(TEST))
        datasets.append(require_not_none(columns.labels).read_labels(test).select_valid_rows())
    collector.run_rules(NewSplitKeys(contract, datasets))


def assign_splits(
    rows: ValidatedRows, options: FreezeOptions, secret_key: str
) -> tuple[Dataset, DroppedRowCounts]:
    """Return the retained rows with their split codes, and the counts of dropped rows.

    A predefined split loses rows only with `--purge`.
    """
    dataset, split_options = rows.dataset.sort_for_plan(), options.split
    if isinstance(split_options, NewSplitOptions):
        if dataset.times:
            split = _assign_temporal_splits(dataset.times, split_options, options.read_options)
        else:
            split = assign_random_splits(dataset, split_options, rows.columns.labels, secret_key)
        dataset = replace(dataset, split=split)
        expected_codes = [
            TRAIN,
            *(
                SPLIT_NAMES.index(boundary.name)
                for boundary in split_options.boundaries
                if boundary.is_enabled
            ),
        ]
        _require_nonempty_splits(
            dataset,
            expected_codes,
            "Change --validation-start, --test-start, --validation-size or --test-size. A size of "
            "0 omits a split.",
        )
    else:
        _require_nonempty_splits(
            dataset,
            rows.columns.provided_splits | rows.required_splits,
            "Add rows with known labels to that split.",
        )
    if not dataset.times:
        return move_test_rows_last(dataset), rows.dropped_counts
    if isinstance(split_options, PredefinedSplitOptions) and not split_options.purge:
        return dataset, rows.dropped_counts
    dataset, dropped = purge_overlapping_rows(dataset, rows.dropped_counts)
    return drop_shared_groups(dataset, dropped) if options.groups == "apart" else (dataset, dropped)


def _sample_units(
    units: SamplingUnits,
    boundary: SplitBoundary,
    total_count: int,
    strata: Ints | None,
    rng: np.random.RandomState,
) -> Mask:
    """Return a row mask for a random sample of `units`, stratified by any `strata`.

    The sample size is the fraction of `total_count` that `boundary` specifies.
    """
    if not (sample_size := min(boundary.compute_split_size(total_count), units.unit_count)):
        return np.zeros(units.dataset.row_count, bool)
    unit_mask = sample_unit_mask(rng, units.unit_count, sample_size, strata)
    return unit_mask if units.row_unit_codes is None else unit_mask[units.row_unit_codes]


def _compute_strata(dataset: Dataset, labels: DeferredLabels | None) -> Ints | None:
    """Return each sampling unit's stratum, or None if the label is absent or numeric."""
    if labels is None:
        return None
    labelled = labels.read_labels(dataset).dataset
    return SamplingUnits.from_atomic_clusters(labelled).get_strata(
        require_not_none(labelled.label).kind != "numeric"
    )


def _derive_secret_seed(secret_key: str, seed: int) -> Ints:
    """Return a seed array that cannot be computed without `secret_key`."""
    return np.frombuffer(hmac.digest(secret_key.encode(), b"stratify %d" % seed, "sha512"), "<u4")


def _renumber_duplicate_sets(duplicates: DictionaryColumn) -> DictionaryColumn:
    """Renumber `duplicates` by first manifest row, since their codes reveal table positions."""
    row_count, set_count = len(duplicates.codes), len(duplicates.categories)
    first_rows = np.full(set_count, row_count)
    np.minimum.at(first_rows, duplicates.codes, np.arange(row_count))
    ranks = np.empty(set_count, np.intp)
    ranks[argsort_keys(first_rows)] = np.arange(set_count)
    return replace(duplicates, codes=downcast_codes(ranks, set_count)[duplicates.codes])


def _require_nonempty_splits(dataset: Dataset, codes: Collection[int], remediation: str) -> None:
    """Raise a finding if any split of `codes` has no rows in `dataset`."""
    if empty_codes := sorted(set(codes) - set(dataset.get_split_codes())):
        time_range = (
            f" The times range from {_format_time_range(dataset.times)}." if dataset.times else ""
        )
        raise build_split_error(
            f"The {SPLIT_NAMES[empty_codes[0]]} split would be empty.{time_range}", remediation
        )


def _assign_temporal_splits(
    times: TimeColumns, split_options: NewSplitOptions, read_options: ReadOptions
) -> Ints:
    """Return each row's split code, from `times` and the boundaries in `split_options`.

    Each boundary is a start time or a fraction of the distinct times.
    """
    used_codes = np.flatnonzero(indices_to_mask(times.time_codes, len(times.axis)))

    def find_start_index(boundary: SplitBoundary, stop: int) -> int:
        if boundary.start is None:
            return max(stop - boundary.compute_split_size(len(used_codes)), 0)
        start = parse_timestamp(
            str(boundary.start), times.resolution, read_options.date_format, read_options.time_unit
        )
        if start is None:
            raise UsageError(
                f"--{boundary.name}-start {quote_value(str(boundary.start))} does not match the "
                "format "
                f"of the table's times, which range from {_format_time_range(times)}."
            )
        return int(np.count_nonzero(times.axis[used_codes] < start))

    test_start = find_start_index(split_options.test, len(used_codes))
    validation_start = find_start_index(split_options.validation, test_start)
    if validation_start > test_start:
        raise UsageError(
            f"--validation-start {quote_value(str(split_options.validation.start))} must be before "
            "the "
            "start of the test split."
        )
    split_by_time = np.full(len(times.axis), TRAIN, np.uint8)
    split_by_time[used_codes[validation_start:]], split_by_time[used_codes[test_start:]] = (
        VALIDATION,
        TEST,
    )
    return split_by_time[times.time_codes]


def _format_time_range(times: TimeColumns) -> str:
    first, last = times.time_codes.min(), times.time_codes.max()
    return f"{times.format_time(first)} to {times.format_time(last)}"
