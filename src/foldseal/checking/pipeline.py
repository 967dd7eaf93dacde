"""The `check` pipeline, which audits a split or folds created by another tool."""

from collections.abc import Callable

from foldseal.checking.diagnostics import iter_split_warnings
from foldseal.checking.features import check_features
from foldseal.checking.loading import LoadedTable, load_table
from foldseal.checking.options import CheckOptions
from foldseal.checking.splits import FoldsLike, SplitChecker, iter_fold_indices, parse_folds
from foldseal.dataset.schema import Guarantee, deduplicate_names
from foldseal.errors import UsageError
from foldseal.frozen_dataclass import frozen_dataclass
from foldseal.results.catalog import Rule
from foldseal.results.evidence import Evidence
from foldseal.results.result import Assertion, Audit, Limitation
from foldseal.rules.duplicate_key import TableKeys
from foldseal.rules.runner import ReadTableStage, ResultCollector, skip_rules
from foldseal.rules.subjects import SidePair
from foldseal.rules.value_invalid import IdentifierColumns
from foldseal.tables.io.concat import ConcatenatedReader
from foldseal.tables.io.source import get_table_name, open_table, reject_unused_options
from foldseal.tables.io.table import TableReader
from foldseal.tables.io.table_types import TableLike
lazy from foldseal.checking.scored_side import read_scored_side
lazy from foldseal.checking.trial_split import draw_trial_split

# The rules that detect leaks. The others only check that the table is well formed.
_LEAK_RULES = {
    Rule.DUPLICATE_KEY,
    Rule.PURGE_VIOLATED,
    Rule.GROUP_OVERLAP,
    Rule.ROW_COPIED,
    Rule.LABEL_PROXY,
}
# What each rule searches for, in the order of a passing headline.
_LEAK_DESCRIPTIONS = {
    Rule.DUPLICATE_KEY: "repeated keys",
    Rule.PURGE_VIOLATED: "training on the future",
    Rule.GROUP_OVERLAP: "shared groups",
    Rule.GROUP_UNDECLARED: "undeclared groups",
    Rule.ROW_COPIED: "copied rows",
    Rule.ROW_INTERPOLATED: "interpolated rows",
    Rule.LABEL_PROXY: "features that reveal the label",
    Rule.FITTED_ON_HELD_OUT: "preprocessing fitted on held-out rows",
    Rule.LOOK_AHEAD: "features copied from later rows",
}


def audit_external_split(table: TableLike, folds: FoldsLike | None, options: CheckOptions) -> Audit:
    """Audit the split of `table`. `folds` supplies row indices if no column defines the sides."""
    return audit_table(
        table, options, lambda collector: _check_table(collector, table, folds, options)
    )


def audit_table(
    table: TableLike, options: CheckOptions, run_checks: Callable[[ResultCollector], None]
) -> Audit:
    """Call `run_checks`, and return the audit of `table`.

    Raise `UsageError` instead of passing if no leak rule could run.
    """
    reject_unused_options([table], options.read_options)
    collector = ResultCollector()
    collector.add_results(GuaranteeEvidence(options.guarantee))
    collector.run_nested_stage(run_checks, ReadTableStage)
    audit = Audit(get_table_name(table), collector.to_results())
    if audit.ok and not any(
        check.rule in _LEAK_RULES and check.status == "passed" for check in audit.checks
    ):
        raise UsageError(
            "There is nothing to check: no leak rule is applicable. Pass --id, --group, or "
            "--time and --label-time, or a table with feature columns."
        )
    return audit.add_results(_describe_examined_leaks(audit, options.guarantee))


def _describe_examined_leaks(audit: Audit, guarantee: Guarantee) -> Assertion:
    """Return an assertion that lists the leak type of each rule that passed in `audit`.

    It is the first part of the headline of a passing report.
    """
    descriptions = dict(_LEAK_DESCRIPTIONS)
    if guarantee == "interval-disjoint":
        descriptions[Rule.PURGE_VIOLATED] = "overlapping label periods"
    passed_rules = {check.rule for check in audit.checks if check.status == "passed"}
    leaks = [description for rule, description in descriptions.items() if rule in passed_rules]
    leak_list = " and ".join(filter(None, [", ".join(leaks[:-1]), *leaks[-1:]]))
    return Assertion(f"no leak found in a search for {leak_list}")


@frozen_dataclass
class GuaranteeEvidence(Evidence):
    """The guarantee that the split was checked against."""

    guarantee: Guarantee


def _check_table(
    collector: ResultCollector, table: TableLike, folds: FoldsLike | None, options: CheckOptions
) -> None:
    """Open `table` once, and check its sides, features and values."""
    roles = options.roles
    expected_columns = deduplicate_names(*roles.columns, options.split_column, options.fold_column)
    with open_table(table, expected_columns, options.read_options, accepts_arrays=True) as reader:
        optional_columns = (roles.label, roles.label_time, *options.allowed_columns)
        reader.require_columns(
            deduplicate_names(*expected_columns, *options.allowed_columns), optional_columns
        )
        loaded_table = load_table(reader, options)
        value_collector = collector.create_child()
        pairs = _check_sides(collector, table, reader, loaded_table, folds, options)
        dataset = loaded_table.validated_table.valid_dataset
        check_features(
            collector, reader, options, dataset, pairs, label_cells=loaded_table.label_cells
        )
        collector.add_results(_report_missing_features(reader, options))
        if options.has_predictions:
            collector.add_results(read_scored_side(reader, loaded_table, pairs, options))
    subjects: list[object] = [loaded_table.validated_table]
    if not options.exact_ids:
        subjects.append(IdentifierColumns(loaded_table.validated_table.table.dataset, roles))
    if loaded_table.validated_table.exclusion_reason:
        subjects += skip_rules(loaded_table.validated_table.exclusion_reason, TableKeys, SidePair)
    value_collector.run_rules(*subjects)
    value_collector.add_results(loaded_table.limitation)
    if options.has_split:
        collector.add_results(*iter_split_warnings(loaded_table, pairs))
    if options.shares_groups:
        collector.add_results(Limitation("groups may occur on both sides"))


def _report_missing_features(reader: TableReader, options: CheckOptions) -> Limitation | None:
    """Return a limitation if one side's table has none of the feature columns."""
    if options.keys_only or reader.sparse_matrix or not isinstance(reader, ConcatenatedReader):
        return None
    feature_indices = reader.find_remaining_columns(*options.roles.columns)
    if feature_indices and not reader.has_column_in_every_side(feature_indices):
        return Limitation("features not compared, because one side has no feature columns")
    return None


def _check_sides(
    collector: ResultCollector,
    table: TableLike,
    reader: TableReader,
    loaded_table: LoadedTable,
    folds: FoldsLike | None,
    options: CheckOptions,
) -> list[SidePair]:
    """Check the sides from `folds`, the fold column or the split column, and return their pairs."""
    checker = SplitChecker(
        collector,
        loaded_table.validated_table.valid_dataset,
        options,
        loaded_table.has_keys,
        loaded_table.validated_table.exclusion_reason,
    )
    decoded = loaded_table.validated_table.table
    if not options.has_split:
        checker.check_keys()
        return draw_trial_split(collector, reader, checker.dataset, options)
    if folds is not None:
        pairs = iter_fold_indices(folds, table, reader, options.roles.label, decoded.dataset)
        return checker.check_index_folds(
            parse_folds(pairs, decoded.dataset.row_count, decoded.get_valid_rows())
        )
    if loaded_table.fold_column is None:
        return checker.check_single_split()
    return (
        checker.check_fold_table(loaded_table.fold_column)
        if options.split_column
        else checker.check_fold_column(loaded_table.fold_column)
    )
