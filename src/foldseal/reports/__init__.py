"""Rendering of a `Report` in each output format."""

from enum import StrEnum
from importlib import import_module

from foldseal.reports.report import Report


class ReportFormat(StrEnum):
    """An output format, whose value is the argument of `--format`."""

    TEXT = "text"
    JSON = "json"
    GITHUB = "github"
    SARIF = "sarif"
    JUNIT = "junit"
    CSV = "csv"
    HTML = "html"

    def render_report(self, report: Report) -> str:
        """Return `report` in this format. Only that format's module is imported."""
        is_ci_format = self in (ReportFormat.GITHUB, ReportFormat.SARIF, ReportFormat.JUNIT)
        module = import_module(f"{__name__}.{'ci' if is_ci_format else self}")
        return str(getattr(module, f"render_{self}")(report))
