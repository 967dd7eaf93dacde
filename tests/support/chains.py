"""Helpers that build chains of frozen directories from a growing panel."""

import hashlib
import json
from pathlib import Path

import numpy as np
import pandas as pd

import foldseal
from support.directories import CONTRACT, DEVELOPMENT, TEST_KEYS

ROLES = {"id": "firm", "time": "day", "label": "y"}
DAYS = pd.date_range("2021-01-01", periods=400).strftime("%Y-%m-%d")
HORIZON = 2


def make_panel(day_count, seed=0):
    """Return the first `day_count` days of a panel with three firms and a numeric label."""
    panel = pd.MultiIndex.from_product([DAYS, ["A", "B", "C"]], names=["day", "firm"]).to_frame(
        index=False
    )
    panel["y"] = np.random.RandomState(seed).standard_normal(len(panel)).round(4)
    return panel[panel["day"] < DAYS[day_count]].copy()


def get_labels_path(directory):
    """Return a path for the test labels of `directory`, outside the search and any repository."""
    return Path("..", f"{Path.cwd().name}-labels", f"{str(directory).replace('/', '-')}.csv")


def freeze_panel(table, directory, extends=None, **options):
    """Freeze `table`, or the panel with that many days, and return the passing audit."""
    table = make_panel(table) if isinstance(table, int) else table
    defaults = {"horizon": HORIZON, "test_labels": get_labels_path(directory)}
    options = ({} if extends else ROLES) | defaults | options
    return foldseal.freeze(table, directory, extends=extends, **options).audits[0]


def score_test(directory, prediction=0.5, labels_of=None):
    """Score the constant `prediction` on the test of `directory`, and return the report."""
    keys = pd.read_csv(Path(directory, TEST_KEYS), dtype=str)
    roles = read_contract(directory)["column_roles"]
    predictions = keys[[*roles["ids"], roles["time"]]].assign(prediction=prediction)
    return foldseal.score(
        directory, predictions, test_labels=get_labels_path(labels_of or directory)
    )


def build_chain(*scored_flags):
    """Freeze `splits/0` and a descendant for each further flag, scoring those that are true."""
    for index, is_scored in enumerate(scored_flags):
        freeze_panel(60 + 10 * index, f"splits/{index}", f"splits/{index - 1}" if index else None)
        if is_scored:
            assert score_test(f"splits/{index}").ok


def read_contract(directory):
    return json.loads(Path(directory, CONTRACT).read_text())


def read_test_keys(directory):
    return pd.read_csv(Path(directory, TEST_KEYS), dtype=str)


def read_development(directory):
    return pd.read_csv(Path(directory, DEVELOPMENT), dtype={"firm": str})


def read_tree(root="."):
    """Return the content of every file under `root`."""
    return {path: path.read_bytes() for path in Path(root).rglob("*") if path.is_file()}


def list_rules(report):
    return [finding.rule for finding in report.findings]


def retire_contract(directory, list_path="retired-artifacts.txt"):
    sha256 = hashlib.sha256(Path(directory, CONTRACT).read_bytes()).hexdigest()
    Path(list_path).write_text(f"{sha256} no longer used\n")
