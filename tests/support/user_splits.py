"""Mutation campaign for `check` on random splits, with an oracle that shares no code with it.

python -m support.user_splits FIRST_SEED COUNT
"""

import random
import tempfile
import unicodedata
from dataclasses import dataclass, replace
from datetime import date, timedelta
from itertools import combinations, product
from pathlib import Path

from support.directories import write_rows
from support.mutations import main
from support.running import audit

SIDES = ["train", "validation", "test"]
START_DATE = date(2020, 1, 1)


@dataclass(frozen=True)
class SplitCase:
    """The rows of a split, and the options to check them with."""

    rows: list
    guarantee: str
    has_folds: bool
    has_groups: bool

    @property
    def timed(self):
        return self.guarantee != "disjoint"


def make_valid_case(rng):
    """Return a random split with no leak."""
    guarantee = rng.choice(["forward", "interval-disjoint", "disjoint"])
    has_folds, sides = rng.random() < 0.5, rng.choice([SIDES, SIDES[::2]])
    rows = []
    for fold, (side_index, side) in product(range(1 + has_folds), enumerate(sides)):
        for offset in range(rng.randint(1, 4)):
            day = fold * 40 + side_index * 10 + offset
            name = f"{fold}{side_index}{offset}" if guarantee == "disjoint" else rng.choice("ab")
            row = {"id": name, "group": f"g{fold}{side_index}", "fold": fold, "side": side}
            rows.append(row | {"day": day, "known": day + rng.randint(0, 5)})
    return SplitCase(rows, guarantee, has_folds, rng.random() < 0.5)


def mutate_case(rng, case):
    """Return a copy of `case` with one random mutation, which may leave it valid."""
    rows = [dict(row) for row in case.rows]
    row, other = rng.choice(rows), rng.choice(rows)
    column = rng.choice(list(row))
    match rng.randrange(6):
        case 0:
            row[column] = other[column]
        case 1:
            rows.append(row | {column: other[column]})
        case 2:
            rows.remove(row)
        case 3:
            row["known"] = other["day"] + rng.randint(-1, 1)
        case 4:
            name = rng.choice(["id", "group"])
            row[name] = rng.choice([str.upper, lambda text: f"0{text}"])(other[name])
        case 5:
            row[rng.choice(["id", "group", "side"])] = rng.choice(["", "other"])
    return replace(case, rows=rows or case.rows)


def normalize_id(name):
    """Return the value under which ids such as `A` and `a`, or `01` and `1`, are equal."""
    name = unicodedata.normalize("NFKC", name).lower()
    return int(name) if name.isdigit() else name


def is_valid_case(case):
    """Return whether `check` should pass on `case`."""
    for row in case.rows:
        if row["side"] not in SIDES or not row["id"] or (case.has_groups and not row["group"]):
            return False
        if case.timed and row["known"] < row["day"]:
            return False
    folds = {}
    for row in case.rows:
        folds.setdefault(row["fold"] if case.has_folds else 0, []).append(row)
    sides_by_fold = [{row["side"] for row in rows} for rows in folds.values()]
    if any(
        "train" not in sides or len(sides) < max(2, *map(len, sides_by_fold))
        for sides in sides_by_fold
    ):
        return False
    for first, second in combinations(case.rows, 2):
        first, second = sorted((first, second), key=lambda row: SIDES.index(row["side"]))
        if has_conflict(case, first, second):
            return False
    return True


def has_conflict(case, first, second):
    """Return whether two rows violate a rule. The side of `first` must not follow `second`'s."""
    is_same_time = not case.timed or first["day"] == second["day"]
    if first["side"] == second["side"]:
        # A fold may fit on a key twice, as a bootstrap does.
        must_be_unique = not case.has_folds or first["side"] != "train"
        return must_be_unique and is_same_time and first["id"] == second["id"]
    if case.has_folds and first["fold"] != second["fold"]:
        return False
    if is_same_time and normalize_id(first["id"]) == normalize_id(second["id"]):
        return True
    if case.has_groups and normalize_id(first["group"]) == normalize_id(second["group"]):
        return True
    if case.guarantee == "interval-disjoint":
        return first["known"] >= second["day"] and second["known"] >= first["day"]
    return case.timed and first["known"] >= second["day"]


def run_check(case, directory, with_ids=True):
    """Write `case` to `directory`, run `audit check`, and return its exit code."""

    def convert_dates(row):
        return {name: START_DATE + timedelta(row[name]) for name in ("day", "known")}

    columns = ["side", "id"]
    flags = ["--split", "side", "--guarantee", case.guarantee, "--keys-only"]
    flags += ["--id", "id"] if with_ids else []
    for is_used, roles in (
        (case.timed, {"--time": "day", "--label-time": "known"}),
        (case.has_folds, {"--fold": "fold"}),
        (case.has_groups, {"--group": "group"}),
    ):
        for flag, column in roles.items() if is_used else ():
            columns.append(column)
            flags += [flag, column]
    path = write_rows(directory / "t.csv", [row | convert_dates(row) for row in case.rows], columns)
    return audit("check", path, *flags).code


def run_campaign(seeds):
    """Yield each seed with its outcome."""
    with tempfile.TemporaryDirectory() as temporary_directory:
        for seed in seeds:
            rng = random.Random(seed)
            case = mutate_case(rng, make_valid_case(rng))
            outcomes = {
                (0, True): "both pass",
                (1, False): "both fail",
                (0, False): "false pass",
                (1, True): "false failure",
            }
            code = run_check(case, Path(temporary_directory))
            yield seed, outcomes.get((code, is_valid_case(case)), f"exit {code}")


if __name__ == "__main__":
    main(run_campaign)
