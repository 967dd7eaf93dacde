"""Run the demo, the tests or the benchmarks, each in its own virtual environment.

python scripts/make.py demo|test|bench [ARGUMENT...]
"""

import os
import subprocess
import sys
import tomllib
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
# Each job's environment, requirement and commands. Extra arguments go to the last command.
JOBS = {
    "demo": (".venv", ".[tutorial]", ["python scripts/demo.py"]),
    "test": (
        ".venv-test",
        ".[test]",
        ["ruff check .", "ruff format --check .", "mypy", "lint-imports", "pytest -q -n auto"],
    ),
    "bench": (".venv-bench", ".[bench]", ["python benchmarks/run.py"]),
}


def run_executable(bin_directory, name, *arguments):
    """Run `name` from `bin_directory`, and exit with its code if it fails."""
    if exit_code := subprocess.run([bin_directory / name, *arguments], cwd=ROOT).returncode:
        sys.exit(exit_code)


def ensure_environment(environment, requirements, python=sys.executable):
    """Return the environment's executable directory, installing `requirements` if it is stale."""
    bin_directory = environment / ("Scripts" if os.name == "nt" else "bin")
    marker_path = environment / "ready"
    if (
        not marker_path.exists()
        or marker_path.stat().st_mtime < (ROOT / "pyproject.toml").stat().st_mtime
    ):
        print(f"Installing packages in {environment.name}", file=sys.stderr, flush=True)
        # Clear the directory, because another Python version may have created it.
        subprocess.run([python, "-m", "venv", "--clear", environment], check=True)
        quiet_flags = ["--quiet", "--disable-pip-version-check"]
        run_executable(bin_directory, "python", "-m", "pip", "install", *quiet_flags, *requirements)
        if "--editable" in requirements:
            run_executable(bin_directory, "python", "-m", "compileall", "-q", "src")
        marker_path.touch()
    return bin_directory


if len(sys.argv) < 2 or sys.argv[1] not in JOBS:
    sys.exit(__doc__)
environment, requirement, commands = JOBS[sys.argv[1]]
bin_directory = ensure_environment(ROOT / environment, ["--editable", requirement])
if sys.argv[1] == "test":
    # The tests of `trace` run programs in an environment that has no Foldseal.
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))
    python = os.environ.get("PROGRAM_PYTHON", sys.executable)
    ensure_environment(ROOT / ".venv-programs", project["dependency-groups"]["programs"], python)
for command in commands:
    run_executable(
        bin_directory, *command.split(), *(sys.argv[2:] if command == commands[-1] else [])
    )
