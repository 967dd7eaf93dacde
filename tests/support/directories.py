"""Helpers that create and modify artifact directories in the course's layout."""

import csv
import hashlib
import io
import json
import random
from datetime import date, timedelta

CONTRACT = "project-contract-v1.json"
MANIFEST = "project-manifest-v1.csv"
DEVELOPMENT = "project-development-v1.csv"
TEST_KEYS = "project-test-keys-v1.csv"
POLICY = "forward-fold-policy-v1.json"
FOLDS = "forward-folds-v1.json"
EVALUATION = "final-evaluation-v1.json"
TABLES = {MANIFEST: "manifest_sha256", DEVELOPMENT: "development_sha256", TEST_KEYS: "test_sha256"}
KEYS = ["order_book_id", "prediction_date", "label_date"]


def make_panel_rows(ids=("A", "B", "C"), days=60, seed=0, suspended=0.1, horizon=2):
    """Return the rows of a purged 60/20/20 split, sorted by date.

    Each stock but the first skips a day with probability `suspended`, which delays its label times.
    """
    rng, rows = random.Random(seed), []
    calendar = [str(date(2020, 1, 1) + timedelta(day)) for day in range(days)]
    starts = {"validation": calendar[days * 6 // 10], "test": calendar[days * 8 // 10]}
    for index, name in enumerate(ids):
        trading_days = [day for day in calendar if not index or rng.random() >= suspended]
        for day, label_day in zip(trading_days, trading_days[horizon:], strict=False):
            split, label_split = (
                ["train", *(split_name for split_name, start in starts.items() if start <= time)][
                    -1
                ]
                for time in (day, label_day)
            )
            if split == label_split:
                row = dict(zip(KEYS, (name, day, label_day), strict=True))
                rows.append(row | {"split": split, "y": str(int(rng.random() < 0.3))})
    return sorted(rows, key=lambda row: row["prediction_date"])


def write_directory(path, rows, **contract):
    """Write the three tables for `rows`, and a contract with the extra fields in `contract`."""
    path.mkdir(parents=True, exist_ok=True)
    write_rows(path / MANIFEST, rows, [*KEYS, "split"])
    write_rows(
        path / DEVELOPMENT, [row for row in rows if row["split"] != "test"], [*KEYS, "split", "y"]
    )
    write_rows(path / TEST_KEYS, [row for row in rows if row["split"] == "test"], KEYS)
    (path / CONTRACT).write_text("{}")
    return rehash_contract(path, **contract)


def write_rows(path, rows, columns=None):
    """Write `rows` as CSV with LF line endings, and return `path`."""
    text = io.StringIO()
    writer = csv.DictWriter(text, columns or list(rows[0]), extrasaction="ignore")
    writer.writeheader()
    writer.writerows(rows)
    path.write_bytes(text.getvalue().replace("\r\n", "\n").encode())
    return path


def read_rows(path):
    with path.open(newline="", encoding="utf-8") as stream:
        return list(csv.DictReader(stream))


def hash_file(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()


def rehash_contract(directory, **changes):
    """Update the contract's hashes to match the tables, and set the fields in `changes`."""
    contract = json.loads((directory / CONTRACT).read_bytes())
    contract["artifact_hashes"] = {key: hash_file(directory / name) for name, key in TABLES.items()}
    (directory / CONTRACT).write_text(json.dumps(contract | changes))
    return directory


def edit_rows(directory, name, change):
    """Apply `change` to the rows of the table `name` in place, and rehash the contract."""
    rows = read_rows(directory / name)
    change(rows)
    write_rows(directory / name, rows)
    return rehash_contract(directory)


def set_cell(directory, name, row, column, value):
    return edit_rows(directory, name, lambda rows: rows[row].update({column: value}))


def edit_bytes(path, change):
    path.write_bytes(change(path.read_bytes()))


def flip_label(directory):
    """Invert the first development label, and rehash the contract."""
    return edit_rows(directory, DEVELOPMENT, lambda rows: rows[0].update(y=1 - int(rows[0]["y"])))


def read_files(directory):
    """Return the bytes of each file in `directory` by name."""
    return {path.name: path.read_bytes() for path in directory.iterdir() if path.is_file()}


def stat_files(directory):
    """Return each file's inode and modification time, which change if it is rewritten."""
    return {
        path.name: (path.stat().st_ino, path.stat().st_mtime_ns) for path in directory.iterdir()
    }
