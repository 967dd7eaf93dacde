"""Report formats for CI systems: GitHub workflow commands, JUnit XML and SARIF."""

import json
from collections import Counter
from collections.abc import Iterator
from urllib.parse import quote
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from foldseal.reports.locations import format_location, get_repository_relative_path
from foldseal.reports.report import Report, __version__
from foldseal.results.catalog import Rule
from foldseal.results.formatting import escape_ci_commands, escape_unprintable_text
from foldseal.results.result import Audit, Finding

_MESSAGE_ESCAPES = str.maketrans({"%": "%25", "\r": "%0D", "\n": "%0A"})
_PROPERTY_ESCAPES = _MESSAGE_ESCAPES | str.maketrans({":": "%3A", ",": "%2C"})
_MAX_GITHUB_ANNOTATIONS = 10
_JUNIT_COUNT_ATTRIBUTES = ("tests", "failures", "errors", "skipped")
# In a SARIF message, brackets denote a link and braces a placeholder.
_SARIF_ESCAPES = str.maketrans({"\\": "\\\\", "[": "\\[", "]": "\\]", "{": "{{", "}": "}}"})
# GitHub rejects a run with more results.
_MAX_SARIF_RESULTS = 25_000


def render_github(report: Report) -> str:
    """Return `report` as workflow commands, which GitHub Actions shows as annotations."""
    lines = []
    for audit in report.audits:
        for finding in audit.findings:
            # The log omits the properties, so the message repeats the location and rule.
            message = f"{format_location(audit, finding)}: {finding.rule}: {finding.message}"
            properties = {
                "file": get_repository_relative_path(audit, finding),
                "line": finding.notebook_line or finding.line,
                "title": finding.rule,
            }
            lines.append(_format_workflow_command("error", message, **properties))
        if audit.ok:
            skipped = [
                f"{check.rule} skipped: {check.reason}" for check in audit.checks if check.reason
            ]
            message = "\n".join([f"{audit.path}: {audit.headline}", *skipped, *audit.notes])
            level = "warning" if audit.limitations else "notice"
            lines.append(_format_workflow_command(level, message, title="Audit passed"))
        elif audit.limitations:
            lines.append(
                _format_workflow_command("warning", f"{audit.path}: {'; '.join(audit.limitations)}")
            )
    if (finding_count := len(report.findings)) > _MAX_GITHUB_ANNOTATIONS:
        lines.append(
            _format_workflow_command(
                "warning",
                f"GitHub shows {_MAX_GITHUB_ANNOTATIONS} of {finding_count} findings; see the log.",
            )
        )
    return "".join(lines)


def render_junit(report: Report) -> str:
    """Return `report` as JUnit XML, with a suite for each audit and a test case for each check."""
    suites = [_build_test_suite(audit) for audit in report.audits]
    totals = {
        name: str(sum(int(suite.attrib[name]) for suite in suites))
        for name in _JUNIT_COUNT_ATTRIBUTES
    }
    root = Element("testsuites", totals, name="foldseal")
    root.extend(suites)
    indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{tostring(root, encoding="unicode")}\n'


def render_sarif(report: Report) -> str:
    """Return `report` as SARIF 2.1.0, for code scanning."""
    rules = [
        {
            "id": rule.value,
            "shortDescription": {"text": rule.summary},
            "fullDescription": {"text": rule.rationale},
            "help": {"text": rule.remediation},
            "defaultConfiguration": {"level": "error"},
        }
        for rule in Rule
    ]
    findings = [(audit, finding) for audit in report.audits for finding in audit.findings]
    notifications = list(_iter_sarif_notifications(report))
    if (omitted_count := len(findings) - _MAX_SARIF_RESULTS) > 0:
        text = (
            f"{omitted_count:,} of {len(findings):,} findings are omitted, since GitHub accepts at "
            f"most {_MAX_SARIF_RESULTS:,} results. --format json lists all of them."
        )
        notifications.insert(0, {"level": "warning", "message": _build_sarif_message(text)})
        findings = _limit_findings(findings)
    run = {
        "tool": {"driver": {"name": "foldseal", "version": __version__, "rules": rules}},
        "invocations": [{"executionSuccessful": True, "toolExecutionNotifications": notifications}],
        "results": [_build_sarif_result(audit, finding) for audit, finding in findings],
    }
    schema = (
        "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json"
    )
    return json.dumps({"$schema": schema, "version": "2.1.0", "runs": [run]}, indent=2) + "\n"


def _format_workflow_command(level: str, message: str, **properties: object) -> str:
    """Return an escaped workflow command for `level` and `message`, omitting empty `properties`."""
    formatted_properties = (
        f"{name}={_escape_text(str(value), _PROPERTY_ESCAPES)}"
        for name, value in properties.items()
        if value
    )
    return (
        f"::{level} {','.join(formatted_properties)}::{_escape_text(message, _MESSAGE_ESCAPES)}\n"
    )


def _escape_text(text: str, escapes: dict[int, str]) -> str:
    """Apply `escapes` to `text`, then escape unprintable characters and CI commands."""
    return escape_ci_commands(escape_unprintable_text(text.translate(escapes)))


def _build_test_suite(audit: Audit) -> Element:
    """Return the `testsuite` element for `audit`."""
    # ElementTree would write control characters, which no XML parser accepts.
    name, statuses = escape_unprintable_text(audit.path), [check.status for check in audit.checks]
    counts = (len(statuses), statuses.count("failed"), 0, statuses.count("skipped"))
    suite = Element(
        "testsuite", dict(zip(_JUNIT_COUNT_ATTRIBUTES, map(str, counts), strict=True)), name=name
    )
    for check in audit.checks:
        case = SubElement(suite, "testcase", classname=name, name=check.rule.value)
        if findings := [finding for finding in audit.findings if finding.rule == check.rule]:
            failure = SubElement(case, "failure", type=check.rule.value)
            failure.set("message", escape_unprintable_text(findings[0].problem))
            lines = (
                f"{format_location(audit, finding)}: {finding.message}" for finding in findings
            )
            failure.text = "\n".join(
                escape_unprintable_text(line.replace("\n", " ")) for line in lines
            )
        elif check.reason:
            SubElement(case, "skipped", message=escape_unprintable_text(check.reason))
    messages = map(escape_unprintable_text, [audit.headline, *audit.notes])
    SubElement(suite, "system-out").text = "\n".join(messages)
    return suite


def _limit_findings(findings: list[tuple[Audit, Finding]]) -> list[tuple[Audit, Finding]]:
    """Select at most `_MAX_SARIF_RESULTS` of `findings`, round-robin by path and rule.

    This keeps every path and rule represented in the output.
    """
    counts, ordinals = Counter[tuple[str, Rule]](), []
    for audit, finding in findings:
        counts[audit.path, finding.rule] += 1
        ordinals.append(counts[audit.path, finding.rule])
    indices = sorted(range(len(findings)), key=ordinals.__getitem__)[:_MAX_SARIF_RESULTS]
    return [findings[index] for index in sorted(indices)]


def _iter_sarif_notifications(report: Report) -> Iterator[dict[str, object]]:
    """Yield each audit's headline, limitations and notes, which SARIF results cannot express."""
    for audit in report.audits:
        messages = [audit.headline] if audit.ok else [audit.headline, *audit.limitations]
        level = "warning" if audit.limitations else "note"
        yield {
            "level": level,
            "message": _build_sarif_message(f"{audit.path}: {'; '.join(messages)}"),
        }
        for note in audit.notes:
            yield {"level": "note", "message": _build_sarif_message(note)}


def _build_sarif_message(text: str) -> dict[str, str]:
    """Return `text` as an escaped, single-line SARIF message."""
    return {"text": escape_unprintable_text(text.replace("\n", " ")).translate(_SARIF_ESCAPES)}


def _build_sarif_result(audit: Audit, finding: Finding) -> dict[str, object]:
    """Return the SARIF result for `finding`."""
    location = {
        "artifactLocation": {"uri": quote(get_repository_relative_path(audit, finding))},
        "region": {"startLine": finding.notebook_line or finding.line or 1},
    }
    return {
        "ruleId": finding.rule.value,
        "ruleIndex": list(Rule).index(finding.rule),
        "level": "error",
        "message": _build_sarif_message(finding.message),
        "locations": [{"physicalLocation": location}],
    }
