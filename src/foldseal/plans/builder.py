"""In-memory construction of a plan's policy file and fold file, with rules run on each split."""

from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np

from foldseal import progress
from foldseal.artifacts import documents, layout
from foldseal.artifacts.store import OutputFile
from foldseal.columnar.arrays import find_run_starts
from foldseal.dataset.dataset import Dataset, Split
from foldseal.frozen_dataclass import frozen_dataclass
from foldseal.plans.diagnostics import PlanDiagnostics
from foldseal.plans.policy import FoldFile, get_plan_format
from foldseal.results.evidence import MAX_TIMELINE_LANES, Evidence
from foldseal.results.result import Note
from foldseal.rules.design_mismatch import SplitterInput
from foldseal.rules.policy_invalid import InfeasibleSplitter, PlanSize
from foldseal.rules.runner import ResultCollector
from foldseal.rules.score_overlap import ScoredKeyTracker
from foldseal.rules.subjects import IdCollisionPolicy, SidePair, SplitConstraints
from foldseal.splitters.base import PlanDraft, Policy, Splitter
from foldseal.splitters.units import InfeasibleSplitError

# Limits on the search for a feasible policy, which must not take much longer than the failed build.
_MAX_SEARCH_ROWS = 10**9
_MAX_SEARCH_SPLITS = 2000
# The maximum number of folds in a report. The fold file lists all of them.
MAX_REPORTED_FOLDS = 1000


class CheckedSplit(NamedTuple):
    """A split on which the rules have run, and its fold file entry."""

    split: Split
    # The split's entry in the fold file.
    entry: dict[str, object]
    # 1 plus the number of inner splits.
    split_count: int


def iter_checked_splits(
    collector: ResultCollector,
    splitter: Splitter,
    dataset: Dataset,
    collision_policy: IdCollisionPolicy,
    diagnostics: PlanDiagnostics,
    prefix: str = "",
) -> Iterator[CheckedSplit]:
    """Yield each split after running the rules on it and on its inner splits.

    Findings go to `collector`. Raise `InfeasibleSplitError` if a split cannot be built.
    """
    separates_groups = splitter.separates_groups(dataset)
    constraints = SplitConstraints(
        dataset, splitter.guarantee, separates_groups, True, collision_policy=collision_policy
    )
    scored_keys = ScoredKeyTracker()
    for split in splitter.iter_splits(dataset):
        name = prefix + split.id
        entry: dict[str, object] = {"id": split.id, "digest": split.compute_digest()}
        entry |= _count_split_rows(split, splitter, name)
        if split.score is not None and entry["score_rows"]:
            sides = SidePair(constraints, split.fit, split.score, name)
            rounds = [] if split.round is None else [scored_keys.add_score_side(sides, split.round)]
            collector.run_rules(sides, *rounds)
            if splitter.guarantee != "resample" and (boundary := sides.format_boundary()):
                entry["label_date_max"], entry["prediction_date_min"] = boundary
        diagnostics.add_split(name, split, dataset)
        inner_entries = []
        if split.inner and splitter.inner_splitter:
            inner_splits = iter_checked_splits(
                collector,
                splitter.inner_splitter,
                split.inner.dataset,
                collision_policy,
                diagnostics,
                f"{name}/",
            )
            # Keep only the entries, because there can be very many inner splits.
            entry["inner"] = inner_entries = [inner_split.entry for inner_split in inner_splits]
        yield CheckedSplit(split, entry, 1 + len(inner_entries))


def is_feasible(splitter: Splitter, dataset: Dataset) -> bool:
    """Return whether `splitter` can build every split of `dataset`, including inner splits."""
    try:
        for split in splitter.iter_splits(dataset):
            _count_split_rows(split, splitter, split.id)
            if (
                split.inner
                and splitter.inner_splitter
                and not is_feasible(splitter.inner_splitter, split.inner.dataset)
            ):
                return False
    except InfeasibleSplitError:
        return False
    return True


def suggest_parameter_change(splitter: Splitter, dataset: Dataset) -> str | None:
    """Describe the smallest change to one parameter that makes `splitter` feasible, if any."""
    max_split_count = min(_MAX_SEARCH_SPLITS, max(_MAX_SEARCH_ROWS // dataset.row_count, 10))
    for change, alternative in splitter.iter_alternatives():
        is_affordable = (
            alternative.count_splits(dataset) <= max_split_count
            or alternative.guarantee == "resample"
        )
        if is_affordable and is_feasible(alternative, dataset):
            return change
    return None


@frozen_dataclass
class PlanDetails(Evidence):
    """Report evidence for the first `MAX_REPORTED_FOLDS` folds of a plan."""

    fold_hashes: list[str]
    folds: list[dict[str, object]]


@frozen_dataclass
class BuiltPlan:
    """A plan's two files in memory, and the data that reports need."""

    policy: Policy
    policy_file: OutputFile
    folds: FoldFile
    # Each split's sizes, boundaries and digest, as JSON.
    entries: list[bytes]
    first_splits: list[Split]
    notes: list[Note]
    _reported_folds: list[dict[str, object]]

    @property
    def fold_file(self) -> OutputFile:
        return self.folds.output

    @property
    def output_files(self) -> tuple[OutputFile, OutputFile]:
        """The policy file and the fold file, in write order."""
        return self.policy_file, self.fold_file

    def get_details(self) -> PlanDetails:
        return PlanDetails(
            list(islice(self.folds.iter_fold_hashes(), MAX_REPORTED_FOLDS)), self._reported_folds
        )


def build_plan(
    collector: ResultCollector,
    policy: Policy,
    train: Dataset,
    contract_sha256: str,
    collision_policy: IdCollisionPolicy,
    file: str | None,
) -> BuiltPlan | None:
    """Build the plan of `policy`, or return None if `policy` is incompatible with `train`.

    Findings are added to `collector`. Findings about `policy` have `file` as their location.
    """
    if not (
        collector.run_rules(SplitterInput(policy, train, file))
        and collector.run_rules(PlanSize(policy.splitter, train, file))
    ):
        return None
    # If a split cannot be made, the results of the earlier splits are discarded.
    split_collector = ResultCollector()
    try:
        built_plan = _build_plan_files(
            split_collector, policy, train, contract_sha256, collision_policy
        )
    except InfeasibleSplitError as error:
        collector.run_rules(
            InfeasibleSplitter(str(error), suggest_parameter_change(policy.splitter, train), file)
        )
        return None
    collector.merge_collectors(split_collector.to_results())
    return built_plan


def _count_split_rows(split: Split, splitter: Splitter, name: str) -> dict[str, int]:
    """Return the row count of each side of `split`.

    Raise an exception if a side that `splitter` requires is empty.
    """
    row_counts = {"fit_rows": split.fit.row_count}
    if split.score is not None:
        row_counts["score_rows"] = split.score.row_count
    if split.purged is not None:
        row_counts["purged_rows"] = split.purged.row_count
    if not row_counts["fit_rows"]:
        purged = f": all {split.purged.row_count:,} are purged" if split.purged else ""
        raise InfeasibleSplitError(f"{name} would have no fit rows{purged}.")
    # A bootstrap of a small dataset can draw every row, and that replicate is still valid.
    if splitter.guarantee != "resample" and not row_counts["score_rows"]:
        raise InfeasibleSplitError(f"{name} would have no score rows.")
    return row_counts


def _build_plan_files(
    collector: ResultCollector,
    policy: Policy,
    train: Dataset,
    contract_sha256: str,
    collision_policy: IdCollisionPolicy,
) -> BuiltPlan:
    """Run the rules on each split, and serialize the policy file and the fold file."""
    plan_format, (policy_name, _) = get_plan_format(policy.name), layout.get_plan_files(policy.name)
    policy_file = OutputFile.from_bytes(policy_name, documents.to_canonical_json(policy.document))
    entries: list[bytes] = []
    retained_splits: list[Split] = []
    reported_folds: list[dict[str, object]] = []
    diagnostics = PlanDiagnostics(policy, train)
    splits = iter_checked_splits(collector, policy.splitter, train, collision_policy, diagnostics)
    with progress.start_task(
        f"Building {policy.name}", policy.splitter.count_splits(train)
    ) as task:
        for split, entry, split_count in splits:
            task.completed += split_count
            entries.append(documents.to_compact_json(entry))
            if plan_format.LISTS_KEYS or len(retained_splits) < MAX_TIMELINE_LANES:
                retained_splits.append(split)
            if len(reported_folds) < MAX_REPORTED_FOLDS:
                reported_folds.append({**entry, **_count_split_dates(split, train)})
        draft = PlanDraft(
            policy, policy_file.sha256, contract_sha256, train, entries, retained_splits
        )
        folds = plan_format.build_fold_file(draft)
    notes = list(diagnostics.iter_notes())
    return BuiltPlan(
        policy,
        policy_file,
        folds,
        entries,
        retained_splits[:MAX_TIMELINE_LANES],
        notes,
        reported_folds,
    )


def _count_split_dates(split: Split, train: Dataset) -> dict[str, int]:
    """Return the number of distinct times in each side of a purged split."""
    if not train.times or split.score is None or split.purged is None:
        return {}
    time_codes = train.times.time_codes
    sides = {"fit_dates": split.fit, "score_dates": split.score}
    return {
        name: int(np.count_nonzero(find_run_starts(side.take(time_codes))))
        for name, side in sides.items()
    }
