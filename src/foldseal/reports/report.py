"""The report that a public function returns, or raises in an `AuditError`."""

from dataclasses import dataclass
from typing import Any, Literal

lazy import pandas as pd

from foldseal.errors import UsageError
from foldseal.results.formatting import escape_unprintable_text
from foldseal.results.result import Audit, Finding
lazy from foldseal.reports import finding_groups, frame, locations, scores, text_figures, verdicts
lazy from foldseal.reports.html import render_fragment

# The version that reports and `--version` show.
__version__ = "0.3.0"


@dataclass(frozen=True, repr=False)
class Report:
    """The result of a call: one audit for each directory or table.

    A report is truthy only if every audit passed, so it can be used in an `assert`. It is displayed
    as text in a terminal and as HTML in a notebook.

    Attributes
    ----------
    audits : list of Audit
        The result for each directory or table.
    ok : bool
        Whether every audit passed.
    findings : list of Finding
        The findings of all audits.
    """

    audits: list[Audit]

    @property
    def ok(self) -> bool:
        """Whether every audit passed."""
        return all(audit.ok for audit in self.audits)

    @property
    def findings(self) -> list[Finding]:
        """The findings of all audits, in order."""
        return [finding for audit in self.audits for finding in audit.findings]

    def by_submission(self) -> list[list[Audit]]:
        """Group the audits by submission.

        Returns
        -------
        list of list of Audit
            One list for each submission, which may contain several directories. An audit with no
            submission forms its own list.
        """
        groups: dict[str | int, list[Audit]] = {}
        for index, audit in enumerate(self.audits):
            key = index if audit.submission is None else audit.submission
            groups.setdefault(key, []).append(audit)
        return list(groups.values())

    def to_dict(self) -> dict[str, Any]:
        """Return the report in the structure of `--format json`.

        Returns
        -------
        dict
            The keys `ok` and `audits`. Each audit is the result of `Audit.to_dict`.
        """
        return {"ok": self.ok, "audits": [audit.to_dict() for audit in self.audits]}

    def to_frame(self, content: Literal["scores", "findings"] | None = None) -> pd.DataFrame:
        """Return the scores, or the findings, as a pandas frame.

        Parameters
        ----------
        content : {"scores", "findings"}, optional
            By default, the scores if a passing audit has any, and otherwise the findings.

        Returns
        -------
        pandas.DataFrame
            For scores, a row for each model or scored submission, the best first. Its columns are
            `model`, each metric, `interval_low`, `interval_high`, `difference`, `p_value`, `path`
            and `ok`, and for submissions `rank`. For findings, a row for each, with the column
            `path` and the keys of `Finding.to_dict`. `cell` is present only for a notebook.

        Raises
        ------
        UsageError
            If `content` has another value.

        Examples
        --------
        >>> foldseal.score("split", models, split="folds").to_frame().head()
        """
        return frame.build_frame(self.audits, content)

    def __bool__(self) -> bool:
        # Otherwise `assert foldseal.verify(...)` would pass on a failed audit.
        return self.ok

    def __repr__(self) -> str:
        lines = list(filter(None, [scores.summarize_ranking(self.audits)]))
        if len(self.audits) > 1:
            lines = [f"{'PASS' if self.ok else 'FAIL'} {verdicts.summarize_report(self)}"]
        for audit in self.audits:
            status = "PASS" if audit.ok else "FAIL"
            lines.append(f"{status} {audit.path}: {verdicts.format_verdict(audit)}")
            for group in finding_groups.group_findings(audit.findings):
                location = locations.format_location(audit, finding := group[0])
                lines.append(f"  {finding.rule}: {location}: {finding.message}")
                if len(group) > 1:
                    lines.append(f"    {finding_groups.describe_other_folds(group)}")
            blocks: list[scores.ReportBlock] = [
                *scores.list_general_notes(audit, verbose="models" not in audit.evidence)
            ]
            if audit.submission is None:
                blocks += scores.build_audit_blocks(audit)
            lines += map(str, text_figures.render_blocks(blocks))
        lines += map(str, text_figures.render_blocks(scores.build_ranking_blocks(self.audits)))
        return "\n".join(map(escape_unprintable_text, lines))

    def _repr_html_(self) -> str:
        return render_fragment(self)


class AuditError(ValueError):
    """The error raised when an audit that a call requires has findings.

    Parameters
    ----------
    report : Report
        The failed report.

    Attributes
    ----------
    report : Report
        The failed report, whose text is also the error message.
    """

    def __init__(self, report: Report) -> None:
        super().__init__(report)
        self.report = report


class IncompleteRunError(UsageError):
    """The error for a traced run that cannot pass, such as one that crashed.

    Parameters
    ----------
    message : str
        Why the run is incomplete.
    report : Report or None
        The report of the run so far, if it has findings.
    """

    def __init__(self, message: str, report: Report | None = None) -> None:
        super().__init__(message)
        self.report = report


def require_passing_audit(audit: Audit) -> Report:
    """Return a report of `audit`, or raise `AuditError` if it has findings."""
    if not audit.ok:
        raise AuditError(Report([audit]))
    return Report([audit])
