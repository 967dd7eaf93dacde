"""Demo: audit a copy of the synthetic fixture, build its folds, then detect three leaks."""

import hashlib
import random
import shutil
import subprocess
import sys
import tempfile
from datetime import date, timedelta
from pathlib import Path

FIXTURE = Path(__file__).parents[1] / "fixtures" / "course"


def run_step(title, command, working_directory, expected_code):
    """Print `title`, run `audit COMMAND`, and exit unless it returns `expected_code`."""
    print(f"\n=== {title}\n$ audit {command}\n", flush=True)
    arguments = [
        sys.executable if argument == "python" else argument for argument in command.split()
    ]
    completed = subprocess.run(
        [sys.executable, "-m", "foldseal", *arguments], cwd=working_directory
    )
    if completed.returncode != expected_code:
        sys.exit(f"The demo expected the exit code {expected_code}, not {completed.returncode}.")


def inject_leak(directory):
    """Move the last train label time to the first validation day, and update the hashes."""
    rows = (directory / "project-manifest-v1.csv").read_bytes().splitlines()
    last_train = [row for row in rows if row.endswith(b",train")][-1]
    first_day = next(row for row in rows if row.endswith(b",validation")).split(b",")[1]
    leaking_row = b",".join([*last_train.split(b",")[:2], first_day, b"train"])
    contract = directory / "project-contract-v1.json"
    for table in directory.glob("*.csv"):
        before = table.read_bytes()
        table.write_bytes(after := before.replace(last_train, leaking_row))
        old_hash, new_hash = (hashlib.sha256(content).hexdigest() for content in (before, after))
        contract.write_text(contract.read_text().replace(old_hash, new_hash))


def write_prices(path):
    """Write a random walk of 120 daily closing prices to `path`."""
    rng, close, lines = random.Random(0), 50.0, ["day,close"]
    for day in range(120):
        close += rng.gauss(0, 1)
        lines.append(f"{date(2024, 1, 1) + timedelta(day)},{close:.2f}")
    path.write_text("\n".join(lines) + "\n")


with tempfile.TemporaryDirectory() as working_directory:
    clean, leaky = (
        shutil.copytree(FIXTURE, Path(working_directory, name)) for name in ("clean", "leaky")
    )
    run_step("1. Verify a frozen split, and seal its folds", "folds clean", working_directory, 0)
    inject_leak(leaky)
    run_step(
        "2. A train label reaches validation, though every hash matches",
        "verify leaky",
        working_directory,
        1,
    )
    write_prices(Path(working_directory, "prices.csv"))
    shutil.copy(Path(__file__).with_name("smooth.py"), working_directory)
    replay = "replay prices.csv --time day -- python smooth.py {input} {output}"
    run_step("3. A moving average is centred on its day", f"{replay} centred", working_directory, 1)
    run_step("4. Fixed: the window ends on its day", f"{replay} trailing", working_directory, 0)
    shutil.copy(Path(__file__).with_name("train.py"), working_directory)
    run_step("5. A script selects its features on all rows", "trace train.py", working_directory, 1)
    print("\nAll three leaks were detected.")
