"""Reading a Jupyter notebook, and translating its magics to Python line by line."""

import ast
import json
import re
import warnings
from pathlib import Path

from pydantic import BaseModel, ValidationError

from foldseal.errors import UsageError
from foldseal.frozen_dataclass import frozen_dataclass, identity_dataclass
from foldseal.results.formatting import format_path, quote_value

# Magics that change only what is displayed, or the environment, which the user provides.
_IGNORED_MAGICS = frozenset(
    """aimport autoreload autosave cat conda config history load_ext ls lsmagic mamba matplotlib
    memit pdb pinfo pip pprint precision pwd reload_ext reset timeit uv watermark who whos
    xmode""".split()  # noqa: SIM905
)
_TRANSPARENT_CELL_MAGICS = frozenset({"time", "timeit", "capture", "prun"})
_DISPLAY_CELL_MAGICS = frozenset({"html", "HTML", "javascript", "js", "latex", "markdown", "svg"})
_INSTALLER_PATTERN = r"(\S+ -m )?(pip3?|conda|mamba|uv|apt|apt-get)\b"
_MAGIC_PATTERN = r"(\s*)(?:(\w+\s*=\s*)?([%!])\s*(.*)|(pip install .*|\?+[\w.]+|[\w.]+\?+)\s*)"
_SOURCE_KEY_PATTERN = r'^\s*"source"\s*:\s*(\[\s*$)?'


class _CellDocument(BaseModel):
    cell_type: str
    source: str | list[str]


class _NotebookDocument(BaseModel):
    cells: list[_CellDocument]


@frozen_dataclass
class Cell:
    """A code cell as Python source with the same line numbers. `number` counts all cells."""

    number: int
    source: str
    # The line of the cell's first line in the JSON file, and whether each line has its own.
    first_notebook_line: int
    has_separate_lines: bool

    def get_notebook_line(self, line: int) -> int:
        return self.first_notebook_line + (line - 1) * self.has_separate_lines


@identity_dataclass
class Notebook:
    """The code cells of the notebook at `path`, by the file name under which each one runs."""

    path: Path
    cells: dict[str, Cell]

    def write_cells(self, path: Path) -> None:
        """Write the input of `bootstrap/foldseal_notebook.py` to `path`."""
        path.write_text(json.dumps([(name, cell.source) for name, cell in self.cells.items()]))


def read_notebook(path: Path) -> Notebook:
    """Read the notebook at `path`. Raise `UsageError` if it cannot run as Python."""
    text = path.read_text(encoding="utf-8-sig", errors="replace")
    try:
        documents = _NotebookDocument.model_validate_json(text).cells
    except ValidationError as error:
        raise UsageError(
            f"{format_path(path)} is not a notebook of nbformat 4: {error.errors()[0]['msg']}."
        ) from None
    starts = [
        (number + bool(match[1]), bool(match[1]))
        for number, line in enumerate(text.split("\n"), 1)
        if (match := re.match(_SOURCE_KEY_PATTERN, line))
    ]
    if len(starts) != len(documents):
        # A minified file has no line for each cell.
        starts = [(1, False)] * len(documents)
    cells = {}
    for number, (document, start) in enumerate(zip(documents, starts, strict=True), 1):
        if document.cell_type == "code":
            source = _translate_cell("".join(document.source), f"{format_path(path)}:cell {number}")
            cells[f"<cell {number}>"] = Cell(number, source, *start)
    return Notebook(path, cells)


def _translate_cell(source: str, location: str) -> str:
    """Return `source` with its magics and shell commands as Python."""
    if match := re.match(r"(\s*)%%(\w+).*", source):
        if match[2] in _DISPLAY_CELL_MAGICS:
            return ""
        if match[2] not in _TRANSPARENT_CELL_MAGICS:
            raise _make_magic_error(f"%%{match[2]}", location)
        source = match[1] + source[match.end() :]
    # IPython ignores an indentation that the first line has.
    if indentation := re.match(r"(?:[ \t]*\n)*([ \t]*)", source):
        source = re.sub(f"(?m)^{indentation[1]}", "", source)
    lines = source.split("\n")
    # A line that starts with `%` may also be in a string, or continue an expression.
    for index, line in enumerate(lines):
        if (match := re.fullmatch(_MAGIC_PATTERN, line)) and _is_complete(lines[:index], match[1]):
            lines[index] = match[1] + _translate_magic(match, location)
    return "\n".join(lines)


def _is_complete(lines: list[str], indentation: str) -> bool:
    """Return whether a statement with `indentation` can follow `lines`."""
    with warnings.catch_warnings(action="ignore"):
        try:
            ast.parse("\n".join([*lines, f"{indentation}pass"]))
        except SyntaxError as error:
            return "expected 'except' or 'finally'" in error.msg
    return True


def _translate_magic(match: re.Match[str], location: str) -> str:
    """Return the Python statement for a `match` of `_MAGIC_PATTERN`."""
    _, assignment, prefix, text, _ = match.groups("")
    name, _, argument = text.partition(" ")
    # IPython replaces `{name}` and `$name` in a command with a variable's value.
    command = (
        rf"__import__('re').sub(r'\{{(\w+)\}}|\$(\w+)', "
        f"lambda match: str(globals().get(match[1] or match[2], match[0])), {text!r})"
    )
    if prefix == "!" and assignment:
        return f"{assignment}__import__('subprocess').getoutput({command}).splitlines()"
    if prefix == "!" and not re.match(_INSTALLER_PATTERN, text):
        return f"__import__('os').system({command});"
    if prefix != "%" or name in _IGNORED_MAGICS:
        return f"{assignment}None"
    if name == "time":
        return assignment + argument
    if name == "cd":
        return f"__import__('os').chdir({argument.strip(' \'"')!r})"
    if name == "env" and (variable := re.fullmatch(r"(\w+)[= ](.*)", argument)):
        return f"__import__('os').environ[{variable[1]!r}] = {variable[2]!r}"
    if name == "run" and re.fullmatch(r"\S+\.py", argument):
        return f"globals().update(__import__('runpy').run_path({argument!r}, run_name='__main__'))"
    raise _make_magic_error(f"%{name}", location)


def _make_magic_error(name: str, location: str) -> UsageError:
    return UsageError(
        f"{location} has the magic {quote_value(name)}, which trace cannot run. Replace it with "
        "Python."
    )
