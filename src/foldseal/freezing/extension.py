"""The split of `freeze --extends`, which follows from the parent's and whether it was scored."""

import os
from dataclasses import replace
from datetime import timedelta
from itertools import pairwise

import numpy as np

from foldseal.artifacts.contract import Contract, ParentLink
from foldseal.columnar.arrays import Ints, Mask, indices_to_mask
from foldseal.dataset.dataset import Dataset, TimeColumns, require_not_none
from foldseal.dataset.purge import find_purge_violations
from foldseal.dataset.schema import SPLIT_NAMES, TEST, TRAIN, VALIDATION
from foldseal.dataset.selection import mask_to_selection
from foldseal.errors import UsageError
from foldseal.freezing.filtering import (
    DroppedRowCounts,
    ValidatedRows,
    find_rows_sharing_groups,
    format_purge_reason,
)
from foldseal.freezing.options import ExtensionOptions, FreezeOptions, Horizon
from foldseal.freezing.parent import ParentSplit
from foldseal.freezing.parent_comparison import (
    NOT_IN_PARENT,
    ParentChanges,
    compare_with_parent,
    find_first_time_code,
)
from foldseal.frozen_dataclass import identity_dataclass
from foldseal.results.formatting import format_path
from foldseal.results.result import FailureNote, Limitation, Note, RuleResults
from foldseal.rules.runner import ResultCollector
from foldseal.verifying.chain import summarize_parent_link


@identity_dataclass
class Extension:
    """What a new split keeps of its parent, after the parent's tables are released."""

    link: ParentLink
    horizon: Horizon | None
    default_policy: dict[str, object] | None
    # The parent's last test time, as a value and as text.
    last_test_time: np.datetime64
    last_test_time_text: str
    # The changes since the parent, and the findings about them.
    change_results: RuleResults

    def link_contract(self, contract: Contract) -> Contract:
        """Return `contract` with its parent, its horizon and the parent's default policy."""
        horizon = self.horizon
        return contract.model_copy(
            update={
                "schema_version": "foldseal-4",
                "parent": self.link,
                "horizon_rows": horizon if isinstance(horizon, int) else None,
                "horizon_seconds": (
                    horizon.total_seconds() if isinstance(horizon, timedelta) else None
                ),
                "default_policy": self.default_policy,
            }
        )

    def require_new_times(self, dataset: Dataset) -> None:
        """Raise `UsageError` unless `dataset` has a row after the parent's last test time."""
        times = require_not_none(dataset.times)
        if times.axis[times.time_codes.max()] <= self.last_test_time:
            raise UsageError(
                "The table has no row to test after the parent's last test time, "
                f"{self.last_test_time_text}. Extend the split when later labels are known."
            )


def extend_parent_split(
    rows: ValidatedRows, parent: ParentSplit, options: FreezeOptions
) -> tuple[ValidatedRows, Extension]:
    """Return `rows` with their split codes, not yet purged, and the link to `parent`."""
    dataset, dropped_counts = rows.dataset.sort_by_key(), rows.dropped_counts
    times, parent_times = require_not_none(dataset.times), require_not_none(parent.manifest.times)
    comparison = compare_with_parent(
        dataset, require_not_none(rows.columns.labels), parent, options.horizon is not None
    )
    link = _build_link(parent, comparison.changes, options)
    collector = ResultCollector()
    if isinstance(options.split, ExtensionOptions) and not options.split.accept_restated:
        collector.run_rules(*comparison.restatements)
    if not collector.ok:
        # A brief failure report shows no evidence.
        collector.add_results(FailureNote(f"Since the parent, {comparison.changes}."))
    collector.add_results(
        comparison.changes,
        *summarize_parent_link(link),
        _describe_uncompared_labels(parent),
        _describe_test_split(parent),
    )
    last_code = parent_times.time_codes.max()
    extension = Extension(
        link,
        options.horizon,
        parent.contract.default_policy,
        parent_times.axis[last_code],
        parent_times.format_time(last_code),
        collector.to_results(),
    )
    extension.require_new_times(dataset)
    if parent.generation.is_scored:
        dataset = replace(dataset, split=_assign_after_test(dataset, parent, extension))
    else:
        split = comparison.parent_split
        split[times.time_codes >= find_first_time_code(times, parent, TEST)] = TEST
        is_dropped = split == NOT_IN_PARENT
        dataset = replace(dataset, split=split).select_rows(mask_to_selection(~is_dropped))
        dropped_counts = _count_omitted_rows(dropped_counts, times, is_dropped, parent)
    expected_splits = frozenset(map(SPLIT_NAMES.index, parent.contract.splits))
    return replace(
        rows, dataset=dataset, dropped_counts=dropped_counts, required_splits=expected_splits
    ), extension


def _count_omitted_rows(
    dropped_counts: DroppedRowCounts, times: TimeColumns, is_omitted: Mask, parent: ParentSplit
) -> DroppedRowCounts:
    """Count the rows in `is_omitted`, which `parent` lacks, as purged if it would purge them."""
    for code, next_code in pairwise(parent.manifest.get_split_codes()):
        next_start = find_first_time_code(times, parent, next_code)
        is_purged = is_omitted & (times.time_codes < next_start)
        is_purged &= find_purge_violations(times.label_time_codes, next_start)
        dropped_counts = dropped_counts.add_reason(format_purge_reason(code), is_purged)
        is_omitted = is_omitted & ~is_purged
    return dropped_counts.add_reason("not in the parent's development", is_omitted)


def _assign_after_test(dataset: Dataset, parent: ParentSplit, extension: Extension) -> Ints:
    """Return each row's split code, where test has the times after the test of `parent`."""
    times = require_not_none(dataset.times)
    is_test = (times.axis > extension.last_test_time)[times.time_codes]
    split = np.full(dataset.row_count, TRAIN, np.uint8)
    if "validation" in parent.contract.splits:
        start = _find_validation_start(dataset, parent, int(times.time_codes[is_test].min()))
        split[times.time_codes >= start] = VALIDATION
    split[is_test] = TEST
    return split


def _find_validation_start(dataset: Dataset, parent: ParentSplit, test_start: int) -> int:
    """Return the time code from which validation has as many distinct times as in `parent`.

    Times are counted after rows are dropped, or validation would shrink in every generation.
    """
    times, parent_times = require_not_none(dataset.times), require_not_none(parent.manifest.times)
    in_validation = require_not_none(parent.manifest.split) == VALIDATION
    expected_count = len(_list_time_codes(parent_times, in_validation))
    is_retained = ~find_purge_violations(times.label_time_codes, test_start)
    retained_codes, time_count = _list_time_codes(times, is_retained), expected_count
    while parent.contract.separates_groups and time_count < len(retained_codes):
        start = retained_codes[-time_count]
        is_train = ~find_purge_violations(times.label_time_codes, start)
        is_validation = is_retained & (times.time_codes >= start)
        is_validation &= ~find_rows_sharing_groups(dataset, is_train)
        if (missing_count := expected_count - len(_list_time_codes(times, is_validation))) <= 0:
            break
        time_count += missing_count
    return int(retained_codes[-time_count:].min(initial=test_start))


def _list_time_codes(times: TimeColumns, mask: Mask) -> Ints:
    """Return the distinct time codes of the rows in `mask`, in ascending order."""
    return np.flatnonzero(indices_to_mask(times.time_codes[mask], len(times.axis)))


def _build_link(parent: ParentSplit, changes: ParentChanges, options: FreezeOptions) -> ParentLink:
    generation = parent.generation
    parent_path = os.path.realpath(generation.directory.path)
    # A dry run may have no output directory, and then assumes one next to the parent.
    directory = options.output.directory or f"{parent_path}-next"
    try:
        relative_path = os.path.relpath(parent_path, directory)
    except ValueError:
        raise UsageError("--out must be on the same drive as --extends.") from None
    return ParentLink(
        path=format_path(relative_path),
        contract_sha256=generation.contract_sha256,
        evaluation_sha256=generation.evaluation_sha256,
        removed=changes.get_row_counts("removed"),
        restated=changes.get_row_counts("restated"),
    )


def _describe_uncompared_labels(parent: ParentSplit) -> Limitation | None:
    if parent.test_labels:
        return None
    cause = " without --parent-test-labels" if parent.contract.test_labels_hmac else ""
    return Limitation(f"the parent's test labels were not compared{cause}")


def _describe_test_split(parent: ParentSplit) -> Note:
    if parent.generation.is_scored:
        return Note("The parent's test is scored, so the new test has only later times.")
    return Note(
        "The parent's test is not scored, so the new test includes it. Only one of the two can "
        "be scored."
    )
