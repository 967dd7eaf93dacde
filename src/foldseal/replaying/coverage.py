"""Report evidence for a replay: its runs, cutoffs, columns and counterexamples."""

from collections.abc import Iterator

from foldseal.frozen_dataclass import frozen_dataclass
from foldseal.results.evidence import Evidence, ReportSection
from foldseal.results.formatting import format_count, format_list
from foldseal.results.result import Annotation, Assertion, Limitation
from foldseal.rules.replay_subjects import Counterexample


@frozen_dataclass
class CounterexampleEvidence(Evidence):
    """The JSON representation of a finding's counterexample."""

    column: str | None
    key: str | None
    cut: str | None
    values: tuple[str, str] | None
    rows_ahead: int | None

    @classmethod
    def from_counterexample(cls, example: Counterexample) -> CounterexampleEvidence:
        return cls(example.column, example.key, example.cutoff, example.values, example.rows_ahead)


@frozen_dataclass
class ReplayCoverage(Evidence):
    """The runs, cutoffs and columns that a replay tested."""

    runs: int
    rows: int
    # The number of cutoffs tested, and of possible cutoffs: every time except the last.
    times_tried: int | None
    times: int | None
    columns: list[str]
    never_responded: list[str]
    allowed_columns: list[str]
    witnesses: list[CounterexampleEvidence]

    def iter_annotations(self) -> Iterator[Annotation]:
        """Yield the headline's assertion, and a limitation for each set of unchecked columns."""
        cutoff_suffix = "" if self.times is None else f", at {self._cutoff_summary}"
        columns = format_count(len(self.columns), "column")
        yield Assertion(
            f"no leak found in {columns} by {format_count(self.runs, 'run')}{cutoff_suffix}"
        )
        if self.never_responded:
            yield Limitation(f"{format_list(self.never_responded)} never responded")
        if self.allowed_columns:
            yield Limitation(f"{format_list(self.allowed_columns)} not examined")

    def build_sections(self) -> Iterator[ReportSection]:
        """Yield the "Replay" section of the report."""
        rows = [("runs", f"{self.runs:,}"), ("output rows", f"{self.rows:,}")]
        if self.times is not None:
            rows.append(("cutoffs tested", self._cutoff_summary))
        if self.columns:
            rows.append(("columns", format_list(self.columns)))
        if self.never_responded:
            rows.append(("never responded", format_list(self.never_responded)))
        yield ReportSection("Replay", rows)

    @property
    def _cutoff_summary(self) -> str:
        return f"{self.times_tried:,} of {format_count(self.times or 0, 'time')}"
