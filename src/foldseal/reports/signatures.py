"""Detection of files that Foldseal wrote, which are the only files that it overwrites."""

import os
import re
from pathlib import Path

_SAMPLE_BYTES = 8192
_PAGE_START_PATTERN = rb"<!doctype html>\s*<html lang=\"en\">\s*<head>\s*(<meta [^>]*>\s*)*"
# These must also match the reports of earlier releases, starting with 0.2.0.
_REPORT_START_PATTERNS = (
    rb"(PASS|FAIL)  (the commit touches|[^\n]+: |[\d,]+ of [\d,]+ \w+ passed)",
    rb'\{\s*"ok": (true|false),\s*"audits": \[',
    rb"::(error|warning|notice) [^\n]*::",
    rb'\{\s*"\$schema": "[^"]*sarif[^"]*",[^}]*"name": "foldseal"',
    rb'<\?xml [^>]*>\s*<testsuites [^>]*name="foldseal"',
    # A spreadsheet may have saved the CSV report again.
    rb'(\xef\xbb\xbf)?"?(submission\W+)?path\W+ok\W+headline\W+findings\W+rules\W+first_finding',
    _PAGE_START_PATTERN + rb"<title>Foldseal: ",
)
# In release 0.2.0, a report of several submissions starts with their ranking and ends with this.
_SUMMARY_LINE_PATTERN = rb"\n(PASS|FAIL)  [\d,]+ passed, [\d,]+ failed\s*\Z"


def is_report(path: Path) -> bool:
    """Return whether `path` contains a report in any format."""
    with path.open("rb") as stream:
        head = stream.read(_SAMPLE_BYTES)
        stream.seek(max(stream.seek(0, os.SEEK_END) - _SAMPLE_BYTES, 0))
        tail = stream.read()
    has_known_start = any(re.match(pattern, head) for pattern in _REPORT_START_PATTERNS)
    return has_known_start or re.search(_SUMMARY_LINE_PATTERN, tail) is not None


def is_submission_page(path: Path, command: str) -> bool:
    """Return whether `path` contains a submission's page that `command` wrote."""
    generator = f'<meta name="generator" content="foldseal {command}">'.encode()
    with path.open("rb") as stream:
        return re.match(_PAGE_START_PATTERN + generator, stream.read(_SAMPLE_BYTES)) is not None
