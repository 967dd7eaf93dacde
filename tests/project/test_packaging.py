"""The wheel works outside the checkout, and each command imports only required modules."""

import importlib.util
import os
import subprocess
import sys
import zipfile
from pathlib import Path

from git_history.repositories import git
from support.directories import FOLDS, MANIFEST
from support.running import ROOT, run_subprocess

UNNEEDED_LIBRARIES = {"numpy.random", "numpy.ma", "multiprocessing", "python_calamine"}
UNNEEDED_MODULES = {
    "foldseal.checking",
    "foldseal.freezing",
    "foldseal.scoring",
    "foldseal.replaying",
    "foldseal.tables.io.source",
    "foldseal.splitters.registry",
    "foldseal.git.worktree",
    "foldseal.features.duplicates",
}


def get_imported_modules(*arguments):
    command = [sys.executable, "-X", "importtime", "-m", "foldseal"]
    lines = run_subprocess(*arguments, command=command).assert_passed().err.splitlines()
    return {line.rpartition("|")[2].strip() for line in lines}


def assert_not_imported(modules, names):
    """Assert that each of `names` is an existing module and is absent from `modules`."""
    assert "foldseal" in modules
    assert [name for name in names if importlib.util.find_spec(name) is None] == []
    assert modules.isdisjoint(names)


def test_wheel_contains_policies_and_templates(directory, tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    subprocess.run(build, cwd=ROOT, check=True, capture_output=True)
    zipfile.ZipFile(next(tmp_path.glob("*.whl"))).extractall("site")
    process_options = {"env": os.environ | {"PYTHONPATH": str(tmp_path / "site")}}
    code = "import foldseal; print(foldseal.__file__)"
    assert run_subprocess(code, command=[sys.executable, "-c"], **process_options).out.startswith(
        str(tmp_path)
    )
    assert (
        "<svg"
        in run_subprocess("folds", directory, "--format", "html", **process_options)
        .assert_passed()
        .out
    )
    assert (directory / FOLDS).exists()


def test_csv_audit_imports_no_unneeded_library(directory):
    modules = get_imported_modules("folds", directory)
    assert "pyarrow" in modules
    assert_not_imported(modules, {"pandas", "rich.console", "jinja2", "sklearn"})


def test_course_folds_imports_no_module_of_other_commands(directory):
    modules = get_imported_modules("folds", directory)
    assert_not_imported(modules, UNNEEDED_LIBRARIES | UNNEEDED_MODULES)


def test_python_key_check_does_not_import_pydantic(directory):
    """The command line is exempt, because Typer imports pydantic."""
    keys = "id='order_book_id', time='prediction_date', label_time='label_date'"
    call = f"foldseal.check(sys.argv[1], split='split', {keys})"
    code = f"import foldseal, sys; assert {call}; print(*sys.modules)"
    result = run_subprocess(
        directory / MANIFEST, command=[sys.executable, "-c", code]
    ).assert_passed()
    assert_not_imported(set(result.out.split()), {"pydantic"})


def test_hook_imports_no_table_library_for_unrelated_commit():
    Path("notes.txt").touch()
    git("init")
    git("add", ".")
    assert_not_imported(get_imported_modules("verify", "--staged"), {"numpy", "pyarrow"})
