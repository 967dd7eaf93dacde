"""The draft of a frozen split: its rows, contract and default policy, before any write.

A draft is checked by the same rules that later verify the directory.
"""

from dataclasses import field, replace
from typing import TYPE_CHECKING, cast

from foldseal.artifacts.contract import NO_HASHES, ColumnRoles, Contract
from foldseal.course.columns import is_course_layout
from foldseal.course.contract import get_default_contract_id
from foldseal.dataset.dataset import Dataset, require_not_none
from foldseal.dataset.label_inference import compute_span_leakage_auc
from foldseal.dataset.purge import compute_span_range
from foldseal.dataset.schema import (
    DAY_SECONDS,
    SPLIT_COLUMN,
    SPLIT_NAMES,
    TEST,
    TRAIN,
    VALIDATION,
    LabelKind,
    Roles,
    TimeResolution,
    deduplicate_names,
)
from foldseal.freezing.filtering import (
    DroppedRowCounts,
    ValidatedRows,
    check_duplicates,
    drop_censored_tail,
)
from foldseal.freezing.loading import resolve_positive_class, validate_metric
from foldseal.freezing.options import FreezeOptions, NewSplitOptions, PredefinedSplitOptions
from foldseal.freezing.splitting import assign_splits, check_key_predictability
from foldseal.frozen_dataclass import frozen_dataclass
from foldseal.plans.builder import is_feasible
from foldseal.plans.policy import build_default_policy, parse_policy
from foldseal.results.evidence import NULLABLE, Evidence
from foldseal.results.formatting import format_count
from foldseal.results.result import FailureNote, Note, RuleResults
from foldseal.rules.label_exposed import LabelSpanLeakage
from foldseal.rules.runner import ResultCollector, SplitStage
from foldseal.rules.split_checks import check_frozen_split
from foldseal.rules.subjects import ValidatedTable
from foldseal.rules.summaries import (
    build_plan_timeline,
    compute_baseline,
    report_missing_classes,
    report_oversized_cluster,
    summarize_splits,
)
from foldseal.rules.value_invalid import RandomSplitRows
from foldseal.tables.io.column_names import find_present_columns
lazy from foldseal.features.loading import FeatureTable
lazy from foldseal.freezing.undeclared_groups import check_undeclared_groups

if TYPE_CHECKING:
    from foldseal.freezing.extension import Extension

_MIN_BLOCK_FRACTION = 0.25
_GROUP_FOLD_COUNTS = (5, 3, 2)


_DUPLICATES_COLUMN = "copy_set"


@frozen_dataclass
class DefaultsEvidence(Evidence):
    """The label kind and the default fold policy that `freeze` selected."""

    label_kind: LabelKind | None
    policy: dict[str, object] | None = field(metadata=NULLABLE)


def select_default_policy(
    collector: ResultCollector, contract: Contract, train: Dataset
) -> dict[str, object] | None:
    """Return the default policy of `folds`, and add a preview of its folds to `collector`.

    A policy that `contract` has inherited is kept if it is feasible on `train`.
    """
    document = contract.default_policy
    if document and not is_feasible(parse_policy(document, None).splitter, train):
        collector.add_results(Note("The parent's default policy would leave a fold empty."))
        document = None
    document = document or _find_feasible_policy(contract, train)
    evidence = DefaultsEvidence(train.label.kind if train.label else None, document)
    if document is None:
        collector.add_results(
            evidence,
            Note(
                f"The train split ({format_count(train.row_count, 'row')}) is too small for any "
                "default fold policy."
            ),
        )
        return None
    policy = parse_policy(document, None)
    fold_count = policy.splitter.count_splits(train)
    note = Note(
        f"`audit folds` will build {format_count(fold_count, 'fold')} by {policy.construction}."
    )
    timeline = build_plan_timeline(
        policy, train, list(policy.splitter.iter_splits(train)), fold_count
    )
    collector.add_results(evidence, timeline, note)
    return document


def build_contract(
    dataset: Dataset, development: Dataset, rows: ValidatedRows, options: FreezeOptions
) -> Contract:
    """Return the contract for `dataset`, without its default policy and its hashes."""
    roles, label_options, times = rows.columns.roles, options.label, dataset.times
    resolution = times.resolution if times else TimeResolution()
    splits = [SPLIT_NAMES[code] for code in dataset.get_split_codes()]
    label_kind = development.label.kind if development.label else "none"
    has_course_layout = is_course_layout(roles, resolution, label_kind, splits)
    # Only the course's script needs the label times of test rows.
    keeps_test_label_times = has_course_layout and rows.has_test_label_times
    stored_times = times if keeps_test_label_times else development.times
    min_span_seconds = float(compute_span_range(stored_times)[0]) if stored_times else 0.0
    if label_options.metric:
        validate_metric(label_options.metric, require_not_none(development.label), roles)
    positive = None
    if label_options.positive is not None:
        positive = resolve_positive_class(
            label_options.positive, require_not_none(development.label)
        )
    return Contract(
        # Use the oldest schema version that supports these options.
        schema_version="foldseal-3" if options.allow_predictable_keys else "foldseal-2",
        artifact_hashes=NO_HASHES,
        contract_id=options.contract_id or get_default_contract_id(has_course_layout),
        column_roles=ColumnRoles.from_roles(roles),
        position_key=rows.columns.position_key,
        time_precision=resolution.precision if times else None,
        time_zone="UTC" if resolution.has_time_zone else None,
        min_label_days=min_span_seconds // DAY_SECONDS,
        min_label_seconds=min_span_seconds,
        label_kind=label_kind,
        splits=splits,
        keeps_test_label_times=keeps_test_label_times,
        groups="shared" if options.groups == "shared" else "apart",
        exact_ids=options.exact_ids,
        copies_column=_make_unique_column_name(_DUPLICATES_COLUMN, roles)
        if dataset.duplicates
        else None,
        metric=label_options.metric,
        positive=positive,
        allow_predictable_keys=options.allow_predictable_keys,
    )


@frozen_dataclass
class SplitDraft:
    """A split that has passed its checks and is ready to write."""

    # Has no labels.
    manifest: Dataset
    development: Dataset
    # None if no test labels are to be stored.
    labelled_test: Dataset | None
    # Has no hashes yet.
    contract: Contract


def build_split_draft(
    collector: ResultCollector,
    rows: ValidatedRows,
    options: FreezeOptions,
    secret_key: str,
    extension: Extension | None,
) -> SplitDraft | None:
    """Split `rows`, check the split, and return its draft, or None if there is a finding."""
    assignment = collector.run_stage(lambda: assign_splits(rows, options, secret_key), SplitStage)
    if assignment is None:
        collector.add_results(rows.dropped_counts, report_oversized_cluster(rows.dataset))
        return None
    dataset, dropped_counts = assignment
    development = _read_development_labels(collector, dataset, rows)
    _check_random_assignment(collector, dataset, options)
    if not collector.ok:
        collector.add_results(dropped_counts)
        return None
    contract = build_contract(dataset, development, rows, options)
    if extension:
        contract = extension.link_contract(contract)
    # Keys and label times can leak test labels even if the input has no test labels.
    hides_labels = "test" in contract.splits and contract.roles.label is not None
    has_test_labels = hides_labels and contract.roles.label not in rows.columns.withheld_columns
    _check_random_split_groups(collector, dataset, development, rows, options)
    check_key_predictability(collector, dataset, development, contract, rows.columns)
    if hides_labels and dataset.times:
        auc = compute_span_leakage_auc(
            require_not_none(development.times), require_not_none(development.label)
        )
        if contract.has_test_label_times:
            collector.run_rules(LabelSpanLeakage(auc))
        elif auc and has_test_labels:
            dataset, dropped_counts = _apply_tail_removal(
                collector, dataset, development, dropped_counts, auc
            )
    if extension:
        extension.require_new_times(dataset)
    manifest = replace(dataset, label=None)
    if not contract.has_test_label_times:
        manifest = manifest.mask_test_label_times()
    summarize_splits(collector, manifest)
    collector.add_results(dropped_counts)
    split_collector = collector.create_child()
    check_frozen_split(split_collector, manifest, contract)
    collector.add_results(_suggest_purge(split_collector.to_results(), manifest, options))
    check_duplicates(collector, rows.duplicates, manifest, rows.columns, options)
    if has_test_labels:
        require_not_none(rows.columns.labels).validate_test_labels(
            collector,
            dataset,
            require_not_none(development.label),
            contract.roles,
            bool(options.output.test_labels_path),
        )
    if not collector.ok:
        return None
    train = development.select_rows(development.get_split_rows(TRAIN))
    _summarize_labels(collector, train, development, is_kind_inherited=extension is not None)
    labelled_test = None
    if has_test_labels:
        labelled_test = _read_committed_labels(collector, dataset, rows, contract, options)
    policy = select_default_policy(collector, contract, train)
    contract = contract.model_copy(update={"default_policy": policy})
    return SplitDraft(manifest, development, labelled_test, contract)


def _find_feasible_policy(contract: Contract, train: Dataset) -> dict[str, object] | None:
    """Return the standard policy if it is feasible, or else the closest feasible policy.

    A policy is feasible if it yields no empty fold on `train`.
    """
    standard_policy = build_default_policy(contract)
    count_parameter = require_not_none(
        parse_policy(standard_policy, None).splitter.fold_count_parameter
    )
    candidates = [
        standard_policy | {count_parameter: fold_count}
        for fold_count in range(cast(int, standard_policy[count_parameter]), 1, -1)
    ]
    unstratified = [
        document | {"stratify": False} for document in candidates if document.get("stratify")
    ]
    grouped_candidates = []
    if train.times and contract.separates_groups:
        # A model that must generalise to new groups must also be tuned on new groups.
        grouped_parameters = {"construction": "grouped-forward", "seed": 0}
        grouped_candidates = [
            document | grouped_parameters | {"folds": group_fold_count}
            for document in candidates
            for group_fold_count in _GROUP_FOLD_COUNTS
        ]
    return _find_first_feasible_policy(
        grouped_candidates, count_parameter, train
    ) or _find_first_feasible_policy(candidates + unstratified, count_parameter, train)


def _find_first_feasible_policy(
    documents: list[dict[str, object]], count_parameter: str, train: Dataset
) -> dict[str, object] | None:
    """Return the first feasible policy of `documents`, preferring a large enough first fit side.

    The first document is the standard policy, which only has to be feasible. `count_parameter`
    names the parameter that holds the number of folds or blocks.
    """
    first_feasible = None
    for document in documents:
        splitter = parse_policy(document, None).splitter
        if is_feasible(splitter, train):
            # Prefer fewer blocks only if the first fold then has enough fit rows.
            block_size = train.row_count / cast(int, document[count_parameter])
            if (
                document is documents[0]
                or next(splitter.iter_splits(train)).fit.row_count
                >= block_size * _MIN_BLOCK_FRACTION
            ):
                return document
            first_feasible = first_feasible or document
    return first_feasible


def _make_unique_column_name(name: str, roles: Roles) -> str:
    """Append underscores to `name` until it differs from every manifest and role column."""
    while find_present_columns(deduplicate_names(*roles.columns, SPLIT_COLUMN), [name]):
        name += "_"
    return name


def _read_development_labels(
    collector: ResultCollector, dataset: Dataset, rows: ValidatedRows
) -> Dataset:
    """Return the train and validation rows with parsed labels, and report invalid labels."""
    development = dataset.select_rows(dataset.get_split_rows(TRAIN, VALIDATION))
    labels = rows.columns.labels
    if labels is None:
        return development
    labelled = labels.read_labels(development)
    ambiguous = labels.find_ambiguous_nulls(
        rows.unlabelled_rows, require_not_none(labelled.dataset.label)
    )
    invalid_tables = [table for table in (labelled, ambiguous) if table.cell_errors]
    collector.run_rules(
        *(ValidatedTable(table, rows.columns.roles, None) for table in invalid_tables)
    )
    return labelled.dataset


def _summarize_labels(
    collector: ResultCollector, train: Dataset, development: Dataset, is_kind_inherited: bool
) -> None:
    """Add the baseline of `train`, its label kind, and the classes that a split lacks."""
    if train.label:
        kind_note = Note(f"The label kind is {train.label.kind}. Override it with --label-kind.")
        collector.add_results(
            compute_baseline(train.label),
            None if is_kind_inherited else kind_note,
            report_missing_classes(development),
        )


def _read_committed_labels(
    collector: ResultCollector,
    dataset: Dataset,
    rows: ValidatedRows,
    contract: Contract,
    options: FreezeOptions,
) -> Dataset | None:
    """Return the test rows of `dataset` with parsed labels, or None without `--test-labels`."""
    if not options.output.test_labels_path:
        collector.add_results(Note("Without --test-labels, the test labels are not committed."))
        return None
    test = dataset.select_rows(dataset.get_split_rows(TEST))
    return require_not_none(rows.columns.labels).read_held_out_labels(test, contract.label_kind)


def _check_random_assignment(
    collector: ResultCollector, dataset: Dataset, options: FreezeOptions
) -> None:
    """Check the untimed rows that are assigned at random: to a new split, or later to folds."""
    if dataset.times or options.exact_ids:
        return
    is_new_split = isinstance(options.split, NewSplitOptions)
    collector.run_rules(
        RandomSplitRows(
            dataset if is_new_split else dataset.select_rows(dataset.get_split_rows(TRAIN))
        )
    )


def _check_random_split_groups(
    collector: ResultCollector,
    dataset: Dataset,
    development: Dataset,
    rows: ValidatedRows,
    options: FreezeOptions,
) -> None:
    """Search a new random split of labelled rows for undeclared groups."""
    is_random = isinstance(options.split, NewSplitOptions) and not dataset.times
    if is_random and rows.table is not None and development.label and options.groups != "shared":
        table = FeatureTable(rows.table, options.read_options, rows.columns.role_columns)
        check_undeclared_groups(collector, table, dataset, development)


def _apply_tail_removal(
    collector: ResultCollector,
    dataset: Dataset,
    development: Dataset,
    dropped_counts: DroppedRowCounts,
    auc: float,
) -> tuple[Dataset, DroppedRowCounts]:
    """Drop the censored last test rows, and add a note that gives the label span's `auc`."""
    result = collector.run_stage(
        lambda: drop_censored_tail(dataset, development, dropped_counts), SplitStage
    )
    note = Note(
        f"The label span predicts the label (AUC {auc:.2f}). Labels are censored near the "
        "table's last time, so test rows within the maximum label span of it are dropped."
    )
    collector.add_results(note)
    return result or (dataset, dropped_counts)


def _suggest_purge(results: RuleResults, manifest: Dataset, options: FreezeOptions) -> Note | None:
    """Return a note that suggests `--purge` if a predefined temporal split has failed."""
    can_purge = isinstance(options.split, PredefinedSplitOptions) and not options.split.purge
    if results.ok or not manifest.times or not can_purge:
        return None
    return FailureNote("A predefined split is frozen unchanged. Pass --purge to drop leaking rows.")
