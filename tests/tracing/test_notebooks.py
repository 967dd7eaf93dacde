"""Notebooks: their magics, their locations in each report format, and their files."""

import json
import re
from pathlib import Path

import pytest

from foldseal.tracing.notebooks import read_notebook
from support.programs import LEAKING_SCORE, PREAMBLE, write_notebook
from support.running import audit, run


def translate_cell(source):
    (cell,) = read_notebook(Path(write_notebook(source))).cells.values()
    return cell.source


def test_finding_has_cell_and_annotates_line_of_file():
    Path("work").mkdir()
    Path("work/data.txt").write_text("rows")
    sources = PREAMBLE, f"%%time\nopen('data.txt').read()\n{LEAKING_SCORE}"
    path = Path(write_notebook(*sources, name="work/analysis.ipynb"))
    content, modified_time = path.read_bytes(), path.stat().st_mtime_ns
    result = audit("trace", path)
    finding = result.get_finding("scored-on-fit-rows")
    assert (finding["file"], finding["cell"], finding["line"]) == ("work/analysis.ipynb", 3, 3)
    assert result.evidence["opened_files"] == ["work/data.txt"]
    line = re.search(r"line=(\d+)", run("trace", path, "--format", "github").out)[1]
    assert json.loads(content.splitlines()[int(line) - 1]) == LEAKING_SCORE
    assert (path.read_bytes(), path.stat().st_mtime_ns) == (content, modified_time)


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("%matplotlib inline\nvalue = 1", 1),
        ("!pip install nothing\npip install nothing\nlen?\nvalue = 1", 1),
        ("value = %time 1 + 2", 3),
        ("%%capture\nvalue = 2", 2),
        ("for _ in range(2):\n    %time value = 4", 4),
        ("try:\n    %time value = 4\nexcept KeyError:\n    pass", 4),
        ("name = 'text'\nvalue = !echo {name} $name", ["text text"]),
        ("value = (7\n% 4)", 3),
        ("value = (7\n!= 4)", True),
        ('value = """\n%sql\n!ls"""', "\n%sql\n!ls"),
        ("  value = 1\n  value += 1", 2),
    ],
)
def test_translated_cell_keeps_lines_and_result(source, expected):
    exec(translation := translate_cell(source), namespace := {})
    assert (namespace["value"], translation.count("\n")) == (expected, source.count("\n"))


@pytest.mark.parametrize("source", ["%%sql\nselect 1", "%store -r model"])
def test_unknown_magic_is_error_before_any_cell_runs(source):
    result = audit("trace", write_notebook("open('ran', 'w')", source))
    result.assert_usage_error("cell 3")
    assert not Path("ran").exists()


@pytest.mark.parametrize("content", ["", "[]", '{"worksheets": []}', '{"cells": [{}]}'])
def test_malformed_notebook_is_error(content):
    Path("bad.ipynb").write_text(content)
    audit("trace", "bad.ipynb").assert_usage_error("bad.ipynb")


def test_minified_notebook_is_annotated_on_its_only_line():
    (cell,) = read_notebook(Path(write_notebook("a = 1\nb = 2", indent=None))).cells.values()
    assert cell.get_notebook_line(2) == 1
