"""The README's first example shows real output."""

import re

from support.running import ROOT, run


def test_first_example_matches_actual_output(monkeypatch):
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    directory, command, documented_output = re.search(
        r"\$ cd (.*?)\n\$ audit (.*?)\n(.*?)```", readme, re.S
    ).groups()
    monkeypatch.chdir(ROOT / directory)
    assert " ".join(documented_output.split()) in " ".join(run(*command.split()).out.split())
