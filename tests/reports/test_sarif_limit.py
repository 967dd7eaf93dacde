"""A SARIF run stays within GitHub's limit on results."""

import json
import re

from foldseal.reports import ReportFormat
from foldseal.reports.report import Report
from foldseal.results.catalog import Rule
from foldseal.results.result import Audit, Finding, RuleResults


def test_sarif_keeps_every_rule_and_counts_omitted_results():
    findings = [Finding(Rule.GROUP_OVERLAP, "Problem.", "Advice.")] * 25_006
    findings.append(Finding(Rule.ROW_COPIED, "Problem.", "Advice."))
    report = Report([Audit("table.csv", RuleResults(tuple(findings)))])
    (run,) = json.loads(ReportFormat.SARIF.render_report(report))["runs"]
    assert len(run["results"]) == 25_000
    assert run["results"][-1]["ruleId"] == "row-copied"
    notification = run["invocations"][0]["toolExecutionNotifications"][0]
    numbers = re.findall(r"\d+(?:,\d+)*", notification["message"]["text"])
    assert numbers[:2] == ["7", "25,007"]
