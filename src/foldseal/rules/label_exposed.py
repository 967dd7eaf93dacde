"""Rule `label-exposed`: no test label may be readable or inferable from published files."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from foldseal.artifacts.changes import LABELS_ATTRIBUTE
from foldseal.columnar.arrays import Ints
from foldseal.dataset.dataset import Dataset
from foldseal.dataset.label_inference import (
    MIN_UNIT_COUNT,
    PredictiveOrder,
    compute_span_leakage_auc,
    count_independent_units,
    find_predictive_order,
    has_row_ids,
    has_test_rows_sorted_last,
)
from foldseal.dataset.schema import normalize_column_name
from foldseal.frozen_dataclass import frozen_dataclass, identity_dataclass
from foldseal.results.catalog import Rule
from foldseal.results.formatting import format_count, format_list, quote_value
from foldseal.results.result import Annotation, Finding, Limitation, Note
from foldseal.rules.runner import RuleCheck
from foldseal.rules.trace_subjects import SealedOutcome
from foldseal.tables.io.table import Table

if TYPE_CHECKING:
    # `check` has no contract, so it avoids the cost of importing pydantic.
    from foldseal.artifacts.contract import Contract

_MOVE_REMEDIATION = "Move the file out of the {}. Anyone with read access has had the test labels."
_UNSTAGE_REMEDIATION = (
    "Unstage it, and keep it outside the repository. If it must be committed, set the "
    f"attribute {LABELS_ATTRIBUTE} in .gitattributes."
)
_REFREEZE_REMEDIATION = (
    "A test score is valid only if its author did not infer the labels. To hide them, freeze the "
    "table again into a new directory, for users who have not seen this one."
)
_PREDICTABLE_KEYS_LIMITATION = Limitation(
    "frozen with --allow-predictable-keys, so its keys may predict test labels"
)


@frozen_dataclass
class KeysOnlyTable:
    """The manifest or the test keys table, including its extra columns."""

    table: Table
    contract: Contract


@frozen_dataclass
class LabelsFile:
    """A test-labels file inside the directory or submission."""

    name: str
    # What contains the file: "directory" or "submission".
    scope: str = "directory"


@frozen_dataclass
class StagedLabelsFile:
    """A test-labels file that a commit would add."""

    name: str


@frozen_dataclass
class TableWithTestLabels:
    """An additional table in the directory, and the count of its rows with a test label."""

    name: str
    exposed_row_count: int
    line: int | None
    scope: str = "directory"


@frozen_dataclass
class StagedTable:
    """A staged table, and the count of its rows that contain a test label of `directory`."""

    name: str
    exposed_row_count: int
    line: int | None
    directory: str


@identity_dataclass
class TestLabelTimes:
    """Test rows of the manifest that have a label time although the contract allows none."""

    manifest: Dataset
    rows: Ints


@frozen_dataclass
class LabelSpanLeakage:
    """A new split whose manifest would contain the label times of test rows.

    `auc` is set if the label spans predict the label.
    """

    auc: float | None


@frozen_dataclass
class NewSplitKeys:
    """The keys of a split that is about to be frozen.

    `sides` contains the development rows, followed by the test rows if the caller provided their
    labels.
    """

    contract: Contract
    sides: list[Dataset]


@frozen_dataclass
class StoredSplit:
    """The contract and tables of an existing frozen directory."""

    contract: Contract
    manifest: Dataset
    development: Dataset


def check_labels_file(file: LabelsFile) -> Iterator[Finding]:
    """Report a test-labels `file` in the audited directory or submission."""
    problem = f"The {file.scope} contains the test-labels file {file.name}."
    yield Finding(Rule.LABEL_EXPOSED, problem, _MOVE_REMEDIATION.format(file.scope), file.name)


def check_staged_labels(file: StagedLabelsFile) -> Iterator[Finding]:
    """Report a staged test-labels `file`."""
    problem = f"The commit would add the test-labels file {file.name} to git history."
    yield Finding(Rule.LABEL_EXPOSED, problem, _UNSTAGE_REMEDIATION, file.name)


def check_staged_table(table: StagedTable) -> Iterator[Finding]:
    """Report a staged `table` that contains test labels."""
    if table.exposed_row_count:
        keys = format_count(table.exposed_row_count, "test key")
        problem = f"The staged table {table.name} has the label of {keys} of {table.directory}."
        yield Finding(
            Rule.LABEL_EXPOSED,
            problem,
            _UNSTAGE_REMEDIATION,
            table.name,
            table.line,
            table.exposed_row_count,
        )


def check_table_with_test_labels(table: TableWithTestLabels) -> Iterator[Finding]:
    """Report a `table` in the directory or submission that contains test labels."""
    if table.exposed_row_count:
        problem = (
            f"The table {table.name} has the label of "
            f"{format_count(table.exposed_row_count, 'test key')}."
        )
        remediation = _MOVE_REMEDIATION.format(table.scope)
        yield Finding(
            Rule.LABEL_EXPOSED,
            problem,
            remediation,
            table.name,
            table.line,
            table.exposed_row_count,
        )


def check_test_label_times(subject: TestLabelTimes) -> Iterator[Finding]:
    """Report the test rows of `subject` that have a label time."""
    if len(subject.rows):
        problem = (
            f"A label time is set for {format_count(len(subject.rows), 'test row')}. A label time "
            "can reveal the label, so this contract allows none."
        )
        location = subject.manifest.get_finding_location(subject.rows)
        yield Finding(
            Rule.LABEL_EXPOSED, problem, "Clear the label time of each test row.", **location
        )


def check_label_span_leakage(spans: LabelSpanLeakage) -> Iterator[Finding]:
    """Report label `spans` that predict the label and would be published for test rows."""
    if spans.auc:
        problem = (
            f"The span to the label date predicts the label (AUC {spans.auc:.2f} in development), "
            "and the course's layout publishes each test row's label date."
        )
        remediation = (
            "Set label_date to the end of the label's window, regardless of the outcome. Or "
            "rename that column and pass --label-time, so that test rows are stored without it."
        )
        yield Finding(Rule.LABEL_EXPOSED, problem, remediation)


def has_testable_keys(contract: Contract, development: Dataset) -> bool:
    """Return whether the key order test applies to `contract` and `development`.

    It does not apply to the course's layout, in which an id identifies a stock rather than a row.
    """
    if development.times and contract.has_test_label_times:
        return False
    return "test" in contract.splits and bool(development.label) and has_row_ids(development)


def check_new_split_keys(subject: NewSplitKeys) -> Iterator[Finding | Annotation]:
    """Report keys of a new split whose order or tokens predict the label.

    An alternating pattern, or too few rows to test, produces a limitation instead of a finding.
    """
    contract, development = subject.contract, subject.sides[0]
    if contract.allow_predictable_keys:
        yield _PREDICTABLE_KEYS_LIMITATION
        return
    orders = [find_predictive_order(side, contract.roles) for side in subject.sides]
    for side_name, order in zip(("development", "test"), orders, strict=False):
        if order and order.pattern != "alternation":
            source = "A token of" if order.pattern == "token" else "Sorting by"
            problem = (
                f"{source} {_describe_order(order, contract)} predicts the {side_name} labels "
                f"(AUC {order.auc:.2f}), so the directory would expose the test labels."
            )
            remediation = _describe_renumbering(order, contract)
            yield Finding(Rule.LABEL_EXPOSED, problem, remediation, column=order.columns[0])
            return
    if order := orders[0]:
        yield _build_order_limitation(order, contract)
        yield Note(_describe_renumbering(order, contract))
    elif not development.times and count_independent_units(development) < MIN_UNIT_COUNT:
        unit = "groups" if development.groups else "rows"
        yield Limitation(
            f"the test for predictable keys requires {MIN_UNIT_COUNT} development {unit}"
        )


def check_stored_order(stored: StoredSplit) -> Iterator[Annotation]:
    """Add a limitation if the key or row order of a stored split predicts the label.

    A stored directory is immutable, so this is not a finding.
    """
    contract, development = stored.contract, stored.development
    if contract.allow_predictable_keys:
        yield _PREDICTABLE_KEYS_LIMITATION
    elif has_testable_keys(contract, development):
        with_row_order = not development.times and not has_test_rows_sorted_last(stored.manifest)
        if order := find_predictive_order(development, contract.roles, with_row_order):
            yield _build_order_limitation(order, contract)
            yield Note(_REFREEZE_REMEDIATION)


def check_inferable_labels(stored: StoredSplit) -> Iterator[Annotation]:
    """Add a limitation if test labels are inferable from a seeded split or from label times.

    A stored directory is immutable, so this is not a finding.
    """
    contract, times, label = stored.contract, stored.development.times, stored.development.label
    if not label or "test" not in contract.splits:
        return
    if not times and contract.predates_foldseal_2 and label.kind != "numeric":
        yield Limitation("its test labels can be inferred from the seeded, stratified split")
        yield Note(_REFREEZE_REMEDIATION)
    if times and contract.has_test_label_times and (auc := compute_span_leakage_auc(times, label)):
        yield Limitation(f"its test labels can be inferred from their label times (AUC {auc:.2f})")
        yield Note(_REFREEZE_REMEDIATION)


def check_extra_columns(subject: KeysOnlyTable) -> Iterator[Finding]:
    """Report the label column, and any extra column that is neither ignorable nor allowed."""
    table, contract = subject.table, subject.contract
    file, line = table.location.file, table.header_line
    allowed_columns = set(map(normalize_column_name, contract.allowed_columns)) - {""}
    label = contract.roles.label
    unknown_columns = []
    for column in table.extra_columns:
        if label and normalize_column_name(column.name) == normalize_column_name(label):
            problem = f"This file contains the label column {quote_value(column.name)}."
            remediation = "Remove the column. Test labels must stay outside the directory."
            yield Finding(
                Rule.LABEL_EXPOSED, problem, remediation, file, line, max(column.nonempty_count, 1)
            )
        elif not column.is_ignorable and normalize_column_name(column.name) not in allowed_columns:
            unknown_columns.append(column.name or f"(unnamed column {column.column_index + 1})")
    if unknown_columns:
        problem = (
            "An unknown column may be the label under another name: "
            f"{format_list(unknown_columns)}."
        )
        yield Finding(Rule.LABEL_EXPOSED, problem, file=file, line=line, count=len(unknown_columns))


def _build_order_limitation(order: PredictiveOrder, contract: Contract) -> Limitation:
    """Return the limitation that test labels can be inferred from `order`."""
    aspect = "a token" if order.pattern == "token" else "the order"
    source = f"{aspect} of {_describe_order(order, contract)}"
    return Limitation(f"its test labels can be inferred from {source} (AUC {order.auc:.2f})")


def _describe_order(order: PredictiveOrder, contract: Contract) -> str:
    """Return a noun phrase for the columns or rows that define `order`."""
    if not order.columns:
        return "the manifest's rows"
    if order.columns != contract.roles.ids and set(order.columns) <= set(contract.roles.groups):
        return f"the group {format_list(order.columns)}"
    key_type = "row position or index" if contract.position_key else "key"
    return f"the {key_type} {format_list(order.columns)}"


def _describe_renumbering(order: PredictiveOrder, contract: Contract) -> str:
    """Return instructions for replacing the predictive keys with random ones."""
    steps = "df = df.sample(frac=1).reset_index(drop=True)"
    options = ""
    if len(order.columns) == 1 and (name := order.columns[0]) in contract.roles.groups:
        steps += f"; df[{name!r}] = df[{name!r}].factorize()[0]"
    elif not contract.position_key:
        steps += "; df['new_id'] = df.index"
        options = " with --id new_id"
    return (
        f"Renumber in random order, with no fixed seed: `{steps}`. Save that table and freeze "
        f"it{options}. If adjacent rows belong to one entity, pass --group. To freeze the keys "
        "unchanged, pass --allow-predictable-keys."
    )


def check_traced_test_use(outcome: SealedOutcome) -> Iterator[Finding]:
    """Report where a traced program opens the test labels, or fits or scores on test rows."""
    for path, location in outcome.opened_label_files:
        yield location.build_finding(
            Rule.LABEL_EXPOSED,
            f"The program opens the test labels in {path}.",
            "Write the predictions to a file, and score them with `audit score`.",
        )
    for use in outcome.test_row_uses:
        rows = format_count(use.row_count, "row")
        yield use.location.build_finding(
            Rule.LABEL_EXPOSED,
            f"{use.name} is {use.action} on {rows} of the sealed test split.",
            "Use the test rows only to predict, and score those predictions with `audit score`.",
            use.row_count,
        )


CHECKS = [
    RuleCheck(SealedOutcome, check_traced_test_use),
    RuleCheck(KeysOnlyTable, check_extra_columns),
    RuleCheck(LabelsFile, check_labels_file),
    RuleCheck(StagedLabelsFile, check_staged_labels),
    RuleCheck(StagedTable, check_staged_table),
    RuleCheck(TableWithTestLabels, check_table_with_test_labels),
    RuleCheck(TestLabelTimes, check_test_label_times),
    RuleCheck(LabelSpanLeakage, check_label_span_leakage),
    RuleCheck(NewSplitKeys, check_new_split_keys),
    RuleCheck(StoredSplit, check_inferable_labels),
    RuleCheck(StoredSplit, check_stored_order),
]
