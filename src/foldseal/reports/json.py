"""The JSON report."""

import json

from foldseal.reports.report import Report


def render_json(report: Report) -> str:
    """Return `report` as indented, ASCII-only JSON."""
    # Escape non-ASCII text and DEL, which a terminal may interpret, and `##`, a CI command prefix.
    text = json.dumps(report.to_dict(), indent=2, allow_nan=False)
    return text.replace("\x7f", "\\u007f").replace("##", "#\\u0023") + "\n"
