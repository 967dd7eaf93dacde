"""Detection and false positive counts of `check` and targetleak on real tables.

Leaks are injected into one table. Only findings that fail the run count; notes and warnings do not.
"""

from importlib import import_module

import numpy as np
import pandas as pd
import targetleak
from sklearn import datasets

import foldseal
from timing import print_row, print_table_header

# Smaller datasets are omitted, because targetleak rejects them.
STATSMODELS_DATASETS = """anes96 cancer ccard committee copper engel fair grunfeld heart
modechoice nile randhie scotland spector stackloss statecrime strikes sunspots"""
SEEDS = range(3)


def load_real_tables():
    """Yield the statsmodels and scikit-learn datasets, with the label renamed to `y`."""
    for name in STATSMODELS_DATASETS.split():
        dataset = import_module(f"statsmodels.datasets.{name}").load_pandas()
        yield dataset.data.rename(columns={dataset.endog_name: "y"}).reset_index(drop=True)
    for name in ("breast_cancer", "diabetes", "digits", "iris", "wine"):
        frame = getattr(datasets, f"load_{name}")(as_frame=True).frame
        yield frame.rename(columns={"target": "y"})


def split_randomly(frame, seed):
    """Return `frame` with a `split` column that assigns a random quarter of the rows to test."""
    is_test = np.random.default_rng(seed).permutation(len(frame)) < len(frame) / 4
    return frame.assign(split=np.where(is_test, "test", "train"))


def make_row_injector(row_count, transform=lambda rows: rows):
    """Return a function that appends `row_count` train rows to test, after `transform`."""

    def inject_rows(table):
        duplicates = transform(table[table.split == "train"].head(row_count)).assign(split="test")
        return pd.concat([table, duplicates], ignore_index=True)

    return inject_rows


def make_column_injector(make_column):
    """Return a function that adds the column `make_column(table, feature)` to a table."""
    return lambda table: table.assign(made=make_column(table, table["mean texture"]))


def mask_values(column):
    """Return `column` with every ninth value missing."""
    return column.mask(column.index % 9 == 0)


def group_labels(table):
    """Group the labels by a synthetic category with 12 levels."""
    return table.y.groupby(table.index % 12)


LEAK_INJECTORS = {
    "One exact copy": make_row_injector(1),
    "30 exact copies": make_row_injector(30),
    "30 copies with a row id column": lambda table: make_row_injector(30)(table).reset_index(),
    "30 copies rounded to 2 decimals": make_row_injector(30, lambda rows: rows.round(2)),
    "30 copies cast to float32": make_row_injector(
        30, lambda rows: rows.astype(dict.fromkeys(rows.select_dtypes(float), "float32"))
    ),
    "A copy of the label": make_column_injector(lambda table, _: table.y),
    "A recoding of the label": make_column_injector(lambda table, _: table.y.map({0: "a", 1: "b"})),
    "A threshold": make_column_injector(lambda table, x: table.y * 40 + x),
    "Missing for one class": make_column_injector(lambda table, x: x.where(table.y == 1)),
    "Standardised on all rows": make_column_injector(lambda _, x: (x - x.mean()) / x.std()),
    "Imputed with the mean of all rows": make_column_injector(
        lambda _, x: mask_values(x).fillna(mask_values(x).mean())
    ),
    "Target-encoded on all rows": make_column_injector(
        lambda table, _: group_labels(table).transform("mean")
    ),
}


def run_foldseal(table):
    """Return the rule and column of each finding of `foldseal.check`."""
    (audit,) = foldseal.check(table, split="split", label="y", no_time=True).audits
    return {(finding.rule, finding.column) for finding in audit.findings}


def run_targetleak(table):
    """Return the type and column of each critical finding of targetleak."""
    findings = targetleak.analyse(table, target="y", split="split")
    return {
        (finding.kind, finding.column) for finding in findings if finding.severity == "critical"
    }


TOOLS = (run_foldseal, run_targetleak)
print_table_header(
    "Features: leaks injected into scikit-learn's breast cancer data", "Leak", "check", "targetleak"
)
cancer = datasets.load_breast_cancer(as_frame=True).frame.rename(columns={"target": "y"})
tables = [split_randomly(cancer, seed) for seed in SEEDS]
for name, inject_leak in LEAK_INJECTORS.items():
    # A finding that the clean table also has does not count as a detection.
    detection_counts = (
        sum(bool(tool(inject_leak(table)) - tool(table)) for table in tables) for tool in TOOLS
    )
    print_row(name, *(f"{count} of {len(tables)}" for count in detection_counts))
clean_tables = [split_randomly(frame, seed) for frame in load_real_tables() for seed in SEEDS]
false_positive_counts = (sum(bool(tool(table)) for table in clean_tables) for tool in TOOLS)
print_row(
    f"False positives: {len(clean_tables) // len(SEEDS)} real tables, {len(SEEDS)} splits each",
    *(f"{count} of {len(clean_tables)}" for count in false_positive_counts),
)
