"""Prove that a model's evaluation split is frozen and free of leaks."""

# Each is imported on first use, so that the hook and `--help` load neither NumPy nor Arrow.
lazy from foldseal.api.check import check
lazy from foldseal.api.directory import export, folds, load, register
lazy from foldseal.api.freeze import freeze
lazy from foldseal.api.replay import replay
lazy from foldseal.api.score import score
lazy from foldseal.api.trace import trace
lazy from foldseal.api.verify import verify
lazy from foldseal.errors import UsageError
lazy from foldseal.model_selection.plan import Plan
lazy from foldseal.reports.report import AuditError, Report
lazy from foldseal.reports.report import __version__ as __version__
lazy from foldseal.results.result import Finding

__all__ = [
    "AuditError",
    "Finding",
    "Plan",
    "Report",
    "UsageError",
    "check",
    "export",
    "folds",
    "freeze",
    "load",
    "register",
    "replay",
    "score",
    "trace",
    "verify",
]


def __dir__() -> list[str]:
    return __all__
