"""The subjects of the rules for a traced program: what its analysis found, and where."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from foldseal.results.catalog import Rule
from foldseal.results.result import Finding


class CodeLocation(NamedTuple):
    """A line of the user's code. In a notebook, `line` counts from the start of `cell`."""

    file: str
    line: int
    cell: int | None = None
    notebook_line: int | None = None

    @property
    def sort_key(self) -> tuple[str, int, int]:
        """A key that orders the lines of a file or notebook."""
        return self.file, self.cell or 0, self.line

    def format_from(self, origin: CodeLocation) -> str:
        """Return this location for a message about `origin`, without a file that they share."""
        line = f"cell {self.cell}, line {self.line}" if self.cell else f"line {self.line}"
        return line if self.file == origin.file else f"{line} of {self.file}"

    def build_finding(
        self, rule: Rule, problem: str, remediation: str = "", count: int = 1
    ) -> Finding:
        return Finding(
            rule,
            problem,
            remediation,
            self.file,
            self.line,
            count,
            cell=self.cell,
            notebook_line=self.notebook_line,
        )


class ScoredFitRows(NamedTuple):
    """A score of `estimator` on `scored_count` rows, of which `leaked_count` are not held out."""

    cause: Literal["overlap", "no-held-out-score", "oversampling", "duplicates"]
    location: CodeLocation
    estimator: str
    fit_location: CodeLocation
    score_location: CodeLocation
    leaked_count: int
    scored_count: int


class TunedScore(NamedTuple):
    """A choice among `candidate_count` versions of `estimator`, on the rows of a final score."""

    cause: Literal["early-stopping", "search", "settings", "thresholds"]
    location: CodeLocation
    estimator: str
    score_location: CodeLocation
    row_count: int
    candidate_count: int = 1


class HeldOutStep(NamedTuple):
    """A step that learned from held-out rows. `description` precedes "rows that are held out"."""

    location: CodeLocation
    # The name that `--allow-step` takes.
    name: str
    description: str
    uses_label: bool
    score_location: CodeLocation
    row_count: int


class UnsealedScore(NamedTuple):
    """A score with rows outside the sides of `nearest_fold`, or on folds of unknown rows."""

    location: CodeLocation
    estimator: str
    nearest_fold: str | None = None
    extra_fit_count: int = 0
    extra_scored_count: int = 0
    # Whether `estimator` is a preprocessing step of a score that is otherwise sealed.
    is_step: bool = False


class TestRowUse(NamedTuple):
    """A fit or a score of `name` on rows of the sealed test split."""

    location: CodeLocation
    name: str
    row_count: int
    action: Literal["fitted", "scored", "stopped early"] = "fitted"


class TraceOutcome(NamedTuple):
    """The leaks among the fits and scores of one run."""

    scored_fit_rows: Sequence[ScoredFitRows]
    tuned_scores: Sequence[TunedScore]
    held_out_steps: Sequence[HeldOutStep]


class SealedOutcome(NamedTuple):
    """The differences between one run and a frozen directory."""

    unsealed_scores: Sequence[UnsealedScore]
    test_row_uses: Sequence[TestRowUse]
    opened_label_files: Sequence[tuple[str, CodeLocation]]
