"""The program's source code: the location of a call, and how its statement uses the result."""

import ast
import linecache
import re
import warnings
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path

from foldseal.results.formatting import format_path
from foldseal.rules.trace_subjects import CodeLocation
from foldseal.tracing.notebooks import Notebook

# An expression statement with one of these changes a variable.
_MUTATION_PATTERN = r"inplace\s*=|out\s*=|\.(append|extend|insert|update)\("


def format_relative_path(path: Path) -> str:
    """Return `path` relative to the working directory, if it is inside that directory."""
    return format_path(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)


class ProgramSources:
    """The source files of a run, and the cells of `notebook` if it is one."""

    def __init__(self, notebook: Notebook | None = None) -> None:
        self._notebook = notebook
        self._file_names: dict[tuple[str, int | None], str] = {}
        self.resolve_location = cache(self._build_location)
        self._get_statements = cache(self._parse_statements)
        self.read_source = cache(self._join_source)

    def get_statement_text(self, location: CodeLocation) -> str:
        """Return the source of the simple statement at `location`, or "" if it is unknown."""
        statement = self._find_statement(location)
        return ast.unparse(statement) if statement else ""

    def is_display_only(self, location: CodeLocation) -> bool:
        """Return whether the statement at `location` stores nothing, as when it only prints."""
        is_expression = isinstance(self._find_statement(location), ast.Expr | ast.Assert)
        return is_expression and not re.search(_MUTATION_PATTERN, self.get_statement_text(location))

    def _join_source(self, location: CodeLocation, *, is_from_line: bool = False) -> str:
        """Return the file or notebook of `location`, or its text from that line on."""
        file_name = self._file_names[location.file, location.cell]
        lines = self._read_text(file_name).splitlines()[(location.line - 1) * is_from_line :]
        if self._notebook and location.cell:
            lines += [
                cell.source
                for cell in self._notebook.cells.values()
                if cell.number > location.cell or not is_from_line
            ]
        return "\n".join(lines)

    def _build_location(self, file_name: str, line: int) -> CodeLocation:
        """Return the location of `line` in the file that Python calls `file_name`."""
        if self._notebook and (cell := self._notebook.cells.get(file_name)):
            file = format_path(self._notebook.path)
            location = CodeLocation(file, line, cell.number, cell.get_notebook_line(line))
        else:
            location = CodeLocation(format_relative_path(Path(file_name)), line)
        self._file_names[location.file, location.cell] = file_name
        return location

    def _read_text(self, file_name: str) -> str:
        if self._notebook and (cell := self._notebook.cells.get(file_name)):
            return cell.source
        linecache.checkcache(file_name)
        return "".join(linecache.getlines(file_name))

    def _find_statement(self, location: CodeLocation) -> ast.stmt | None:
        file_name = self._file_names[location.file, location.cell]
        return self._get_statements(file_name).get(location.line)

    def _parse_statements(self, file_name: str) -> Mapping[int, ast.stmt]:
        """Return the simple statement on each line of a file. A file may have changed since."""
        with warnings.catch_warnings(action="ignore"), suppress(SyntaxError, ValueError):
            return {
                line: node
                for node in ast.walk(ast.parse(self._read_text(file_name)))
                if isinstance(node, ast.stmt) and not hasattr(node, "body")
                for line in range(node.lineno, (node.end_lineno or 0) + 1)
            }
        return {}
