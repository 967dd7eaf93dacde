import re

from support.running import ROOT, run

PAGE = (ROOT / "docs" / "replay.md").read_text(encoding="utf-8")


def test_documented_example_reports_leak_and_passes_after_fix():
    namespace = {}
    exec("".join(re.findall(r"(?ms)^```python\n(.*?)^```", PAGE)), namespace)
    (finding,) = namespace["leaking"].findings
    assert finding.column == "smooth"
    (witness,) = namespace["leaking"].audits[0].evidence["witnesses"]
    assert witness["rows_ahead"] == 2
    assert namespace["fixed"].ok


def test_all_replay_options_are_documented():
    options = set(re.findall(r"--[a-z][a-z-]+", run("replay", "--help").assert_passed().out))
    common_options = {"--format", "--verbose", "--output", "--help"}
    assert [option for option in options - common_options if option not in PAGE] == []
