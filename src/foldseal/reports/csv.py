"""The CSV report: one row for each submission, or otherwise for each directory or model."""

import csv
import io
from collections.abc import Iterable, Iterator

from foldseal.reports.locations import get_finding_path
from foldseal.reports.report import Report
from foldseal.reports.scores import list_general_notes
from foldseal.results.formatting import escape_unprintable_text
from foldseal.results.result import Audit
from foldseal.results.scores import BaseScore, Score, SubmissionRank

CsvRow = dict[str, str | bool | int | float | None]

_HASH_COLUMNS = ("contract_sha256", "manifest_sha256", "policy_sha256", "fold_sha256")
_FIXED_COLUMNS = ("path", "ok", "headline", "findings", "rules", "first_finding", *_HASH_COLUMNS)


def render_csv(report: Report) -> str:
    """Return `report` as CSV, with a byte-order mark if it contains non-ASCII text."""
    rows = [
        _build_result_fields(audits) | score_fields
        for audits in report.by_submission()
        for score_fields in _iter_score_fields(audits)
    ]
    column_names = dict.fromkeys(
        [*_FIXED_COLUMNS, "submission", "failures", *(name for row in rows for name in row)]
    )
    if any(audit.submission is not None for audit in report.audits):
        column_names = dict.fromkeys(["submission", *column_names])
    buffer = io.StringIO()
    writer = csv.writer(buffer, lineterminator="\n")
    writer.writerow(map(_format_cell, column_names))
    writer.writerows([_format_cell(row.get(name)) for name in column_names] for row in rows)
    # Excel reads a file as UTF-8 only if it begins with a byte-order mark.
    content = buffer.getvalue()
    return content if content.isascii() else "\ufeff" + content


def _build_result_fields(audits: list[Audit]) -> CsvRow:
    """Return the verdict, finding and hash columns for the `audits` of one submission."""
    findings = [(audit, finding) for audit in audits for finding in audit.findings]
    row: CsvRow = {
        "path": _join_unique_texts(audit.path for audit in audits),
        "ok": all(audit.ok for audit in audits),
        "headline": _join_unique_texts(audit.headline for audit in audits),
        "findings": len(findings),
        "rules": _join_unique_texts((rule for audit in audits for rule in audit.failed_rules), " "),
        "first_finding": findings[0][1].message.replace("\n", " ") if findings else "",
        "submission": audits[0].submission,
        "failures": _join_unique_texts(
            f"{finding.rule}: {get_finding_path(audit, finding)}" for audit, finding in findings
        ),
    }
    return row | {
        key: _join_unique_texts(audit.evidence.get(key, "") for audit in audits)
        for key in _HASH_COLUMNS
    }


def _iter_score_fields(audits: list[Audit]) -> Iterator[CsvRow]:
    """Yield the score columns of each model in `audits`, or of a submission's first model."""
    audit = next((audit for audit in audits if audit.get_evidence(BaseScore)), None)
    if audit is None:
        yield {}
    elif not isinstance(score := audit.get_evidence(BaseScore)[0], Score):
        yield {**score.metrics}
    else:
        for model in score.models if audit.submission is None else score.models[:1]:
            low, high = model.interval or (None, None)
            row: CsvRow = {"model": model.name, "metric": score.metric, **model.metrics}
            yield row | {"interval_low": low, "interval_high": high} | _build_rank_fields(audit)


def _build_rank_fields(audit: Audit) -> CsvRow:
    """Return the ranking columns of `audit`, or an empty row if it is not ranked."""
    for ranking in audit.get_evidence(SubmissionRank):
        return {
            "rank": ranking.rank,
            "tied_with_best": ranking.tied_with_best,
            "remarks": " ".join(list_general_notes(audit)),
        }
    return {}


def _join_unique_texts(texts: Iterable[str], separator: str = "; ") -> str:
    """Join the distinct non-empty `texts` with `separator`."""
    return separator.join(dict.fromkeys(filter(None, texts)))


def _format_cell(value: str | float | None) -> str:
    """Format `value` as a cell that cannot be executed as a formula or CI command."""
    if not isinstance(value, str):
        return "" if value is None else str(value).lower()
    # A spreadsheet evaluates text that starts like a formula, and a CI runner parses `::`.
    text = escape_unprintable_text(value)
    return "'" + text if text.lstrip().startswith(("=", "+", "-", "@", "::")) else text
