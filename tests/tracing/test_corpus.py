"""Each leaking program is flagged at a marked statement, and no honest program is accused.

The programs in `blind` were written without knowledge of the method. All labels are model-labelled.
"""

import ast
import json
import re
import runpy
from pathlib import Path

import pytest

import foldseal
from support.programs import PROGRAM_PYTHON

PROGRAMS = Path(__file__).with_name("programs")


def list_programs(kind):
    paths = sorted(path for path in PROGRAMS.glob(f"*/{kind}/*") if path.is_file())
    return [pytest.param(path, id=f"{path.parts[-3]}-{path.name}") for path in paths]


def trace_program(path):
    """Trace `path`. A script runs in this process if it can, to save time."""
    if path.suffix == ".py" and "imblearn" not in path.read_text("utf-8"):
        return foldseal.trace(lambda: runpy.run_path(str(path), run_name="__main__"))
    if not PROGRAM_PYTHON.exists():
        pytest.skip("`make test` has not created .venv-programs")
    return foldseal.trace(path, python=PROGRAM_PYTHON)


def read_marked_lines(path):
    """Return the rule, cell and line of each line of a statement with a `# leak:` comment."""
    text = path.read_text("utf-8")
    cells = {None: text}
    if path.suffix == ".ipynb":
        numbered_cells = enumerate(json.loads(text)["cells"], 1)
        cells = {number: "".join(cell["source"]) for number, cell in numbered_cells}
    marked_lines = set()
    for cell, source in cells.items():
        for match in re.finditer(r"# leak: ([\w-]+)", source):
            line = source.count("\n", 0, match.start()) + 1
            statements = [
                range(node.lineno, node.end_lineno + 1)
                for node in ast.walk(ast.parse(re.sub(r"(?m)^%.*", "", source)))
                if isinstance(node, ast.stmt) and not hasattr(node, "body")
            ]
            lines = next((lines for lines in statements if line in lines), [line])
            marked_lines |= {(match[1], cell, number) for number in lines}
    return marked_lines


@pytest.mark.parametrize("path", list_programs("leaking"))
def test_leak_is_found_at_marked_line(path):
    findings = {(item.rule, item.cell, item.line) for item in trace_program(path).findings}
    expected = read_marked_lines(path)
    assert findings & expected
    assert {rule for rule, _, _ in findings} == {rule for rule, _, _ in expected}


@pytest.mark.parametrize("path", list_programs("honest"))
def test_honest_program_passes_without_limitation(path):
    (audit,) = trace_program(path).audits
    assert (audit.findings, audit.limitations) == ([], [])
