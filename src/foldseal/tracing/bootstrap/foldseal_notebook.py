"""Run the cells in a JSON file of (file name, Python source) pairs, as one `__main__` module."""

import ast
import builtins
import json
import linecache
import os
import sys
import traceback
import types


def display_values(*values: object, **_: object) -> None:
    """Print each of `values` that is not None, as a notebook displays it."""
    for value in values:
        if value is not None:
            print(repr(value))


def run_cell(file_name: str, source: str, namespace: dict[str, object]) -> None:
    """Execute `source`, and display the value of its last expression."""
    linecache.cache[file_name] = len(source), None, source.splitlines(True), file_name
    module = ast.parse(source, file_name)
    last_statement = module.body[-1] if module.body else None
    if not isinstance(last_statement, ast.Expr) or source.rstrip().endswith(";"):
        exec(compile(module, file_name, "exec"), namespace)
        return
    module.body.pop()
    exec(compile(module, file_name, "exec"), namespace)
    expression = compile(ast.Expression(last_statement.value), file_name, "eval")
    display_values(eval(expression, namespace))


def run_cells(cells_path: str) -> None:
    """Run each cell of `cells_path`, and exit with 1 at the first exception."""
    with open(cells_path, encoding="utf-8") as file:
        cells = json.load(file)
    sys.argv[:], sys.path[0] = [""], os.getcwd()
    vars(builtins)["display"] = display_values
    main_module = sys.modules["__main__"] = types.ModuleType("__main__")
    for file_name, source in cells:
        try:
            run_cell(file_name, source, vars(main_module))
        except Exception:
            traceback.print_exc()
            sys.exit(1)


run_cells(sys.argv[1])
