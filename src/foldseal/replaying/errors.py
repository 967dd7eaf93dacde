"""The error for a run that produced no usable table, and its conversion to `UsageError`."""

from pathlib import Path

from foldseal.errors import UsageError
from foldseal.results.formatting import format_path

TEMPORARY_PREFIX = "foldseal-replay-"


class RunError(Exception):
    """A failed run. `problem` completes "The program ...". Internal to this package."""

    def __init__(self, problem: str, detail: str = "") -> None:
        super().__init__(problem)
        self.problem, self.detail = problem, detail

    def to_baseline_error(self) -> UsageError:
        """Return the `UsageError` for a failure on the unperturbed table."""
        return UsageError(f"The program {self.problem}. {self.detail}".strip())

    def to_perturbed_run_error(self, description: str, saved_path: Path) -> UsageError:
        """Return the `UsageError` for a failure on the perturbed table saved at `saved_path`."""
        return UsageError(
            f"On a perturbed table ({description}), the program {self.problem}. "
            f"That table is saved as {format_path(saved_path)}. {self.detail}".strip()
        )
