"""The outcome of a replay as input to the rules, and the descriptions of its counterexamples."""

from enum import Enum

from foldseal.frozen_dataclass import frozen_dataclass
from foldseal.results.catalog import Rule
from foldseal.results.formatting import format_count, quote_value
from foldseal.results.result import Finding


class PerturbedInput(Enum):
    """The input that an output depends on. Each value completes "... depends on"."""

    LATER_ROWS = "later rows"
    LABELS = "its row's own label, or another label that is not yet known"
    ROWS_OR_LABELS = "later rows, or labels that are not yet known"
    HELD_OUT_ROWS = "other held-out rows"
    HELD_OUT_LABELS = "held-out labels"


class OutputChange(Enum):
    """The type of a change in the output. Each value is a predicate for a message."""

    VALUE = "changes"
    COLUMN_VANISHES = "is omitted"
    COLUMN_APPEARS = "is added"
    ROW_VANISHES = "is dropped"
    ROW_APPEARS = "appears"


@frozen_dataclass
class Counterexample:
    """A part of the output that changed, although its permitted inputs did not."""

    cause: PerturbedInput
    effect: OutputChange
    # None if rows were added or dropped.
    column: str | None
    # The last unperturbed time.
    cutoff: str | None
    row_count: int = 1
    key: str | None = None
    line: int | None = None
    # The baseline value and the perturbed value. None if they could disclose a label.
    values: tuple[str, str] | None = None
    rows_ahead: int | None = None
    # Whether most earlier rows changed, which is typical of a fitted step.
    affects_most_past_rows: bool = False
    # Set only if the column is the label.
    label_time: str | None = None
    # Both compared runs had the same permutation of the train labels.
    has_permuted_train_labels: bool = False

    @property
    def rule(self) -> Rule:
        """The one rule that the counterexample violates, so each column gets one finding."""
        if self.label_time is not None:
            return Rule.LABEL_TIME_WRONG
        is_fitted = self.cause in (PerturbedInput.HELD_OUT_ROWS, PerturbedInput.HELD_OUT_LABELS)
        return Rule.FITTED_ON_HELD_OUT if is_fitted else Rule.LOOK_AHEAD

    @property
    def is_column_change(self) -> bool:
        return self.effect in (OutputChange.COLUMN_VANISHES, OutputChange.COLUMN_APPEARS)


@frozen_dataclass
class ReplayOutcome:
    """The counterexamples of a replay, and the properties that decide which rules apply."""

    file: str
    counterexamples: tuple[Counterexample, ...]
    has_time: bool
    has_split: bool
    computes_label: bool
    has_label_time: bool

    def get_counterexamples(self, rule: Rule) -> list[Counterexample]:
        return [
            counterexample for counterexample in self.counterexamples if counterexample.rule is rule
        ]

    def build_finding(
        self, counterexample: Counterexample, problem: str, remediation: str = ""
    ) -> Finding:
        """Return a finding with `problem` and `remediation` for `counterexample`.

        The finding has the rule and the location of `counterexample`.
        """
        return Finding(
            counterexample.rule,
            problem,
            remediation,
            self.file,
            counterexample.line,
            counterexample.row_count,
            column=counterexample.column,
        )


def describe_counterexample(counterexample: Counterexample) -> str:
    """Describe the dependence in `counterexample`, and the perturbation that exposed it."""
    cause, column = counterexample.cause.value, quote_value(counterexample.column or "")
    condition, effect = _describe_perturbation(counterexample), counterexample.effect.value
    if counterexample.is_column_change:
        return f"The column selection depends on {cause}. {condition}, {column} {effect}."
    if counterexample.effect is not OutputChange.VALUE:
        key = counterexample.key
        return f"The row selection depends on {cause}. {condition}, the row {key} {effect}."
    return f"The column {column} depends on {cause}. {describe_value_change(counterexample)}"


def describe_value_change(counterexample: Counterexample) -> str:
    """Describe the changed value of `counterexample`, and its look-ahead distance if known."""
    change = (
        "changes from {} to {}".format(*counterexample.values)
        if counterexample.values
        else "changes"
    )
    sentence = (
        f"{_describe_perturbation(counterexample)}, its value at {counterexample.key} {change}."
    )
    if counterexample.rows_ahead:
        return (
            f"{sentence} It reads at least {format_count(counterexample.rows_ahead, 'row')} ahead."
        )
    return sentence


def _describe_perturbation(counterexample: Counterexample) -> str:
    """Return the "When ..." clause that describes the perturbation of `counterexample`."""
    if counterexample.has_permuted_train_labels:
        return "When they are perturbed between two runs with equally permuted train labels"
    if counterexample.cutoff is None:
        return "When they are perturbed"
    if counterexample.cause in (PerturbedInput.LABELS, PerturbedInput.HELD_OUT_LABELS):
        return f"When the labels that are unknown at {counterexample.cutoff} are perturbed"
    return f"When the data after {counterexample.cutoff} is perturbed"
