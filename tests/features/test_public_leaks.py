"""`check` finds the known leaks in public tables, and passes their corrected versions."""

import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import train_test_split
from sklearn.neighbors import NearestNeighbors

import foldseal


@pytest.fixture
def read_table(shared):
    def read(name, has_header=True):
        path = shared / "data" / "leaks" / f"{name}.csv"
        table = pd.read_csv(path, header=0 if has_header else None)
        return table if has_header else table.set_axis([*map(str, table.columns[:-1]), "y"], axis=1)

    return read


def check_random_split(table, label, stratify=True, **options):
    classes = table[label] if stratify else None
    train, test = train_test_split(table, test_size=0.2, random_state=0, stratify=classes)
    return foldseal.check(train=train, test=test, label=label, **options).findings


def list_counts(findings, rule):
    return [finding.count for finding in findings if finding.rule == rule]


def apply_smote(table):
    """Return `table` with interpolated minority rows, truncated to each column's dtype."""
    rng, class_counts = np.random.default_rng(0), table["y"].value_counts()
    features = table[table["y"] == class_counts.idxmin()].drop(columns="y")
    points = features.to_numpy(float)
    neighbors = NearestNeighbors(n_neighbors=5).fit(points).kneighbors(return_distance=False)
    starts = rng.integers(len(points), size=class_counts.max() - class_counts.min())
    ends = neighbors[starts, rng.integers(5, size=len(starts))]
    rows = points[starts] + rng.random((len(starts), 1)) * (points[ends] - points[starts])
    synthetic = pd.DataFrame(rows, columns=features.columns).astype(features.dtypes)
    return pd.concat([table, synthetic.assign(y=class_counts.idxmin())], ignore_index=True)


@pytest.mark.parametrize(("version", "has_leak"), [("original", True), ("corrected", False)])
def test_dermamnist_lesions_are_undeclared_groups(read_table, version, has_leak):
    findings = foldseal.check(
        read_table(f"dermamnist_{version}"), split="split", label="dx"
    ).findings
    groups = [(each.column, each.count) for each in findings if each.rule == "group-undeclared"]
    assert groups[-1:] == [("lesion_id", 693)] * has_leak


def test_parkinsons_name_prefix_is_undeclared_group(read_table):
    findings = check_random_split(read_table("parkinsons"), "status")
    assert list_counts(findings, "group-undeclared") == [39]


@pytest.mark.parametrize("name", ["mammography", "pima"])
def test_smote_before_split_is_reported(read_table, name):
    table = apply_smote(read_table(name, has_header=False).drop_duplicates())
    assert list_counts(check_random_split(table, "y"), "row-interpolated")


def test_pima_fails_only_after_imputation_by_class(read_table):
    table = read_table("pima", has_header=False)
    assert check_random_split(table, "y") == []
    for name in "12345":
        observed = table[name].where(table[name] != 0)
        table[name] = observed.fillna(observed.groupby(table["y"]).transform("median"))
    assert list_counts(check_random_split(table, "y"), "fitted-on-held-out")


def test_bike_sharing_count_is_formula(read_table):
    findings = check_random_split(read_table("bike_sharing"), "count", False, no_time=True)
    (message,) = [finding.message for finding in findings if finding.rule == "label-proxy"]
    assert "'casual' + 'registered'" in message


def test_heart_duplicates_are_counted(read_table):
    assert list_counts(check_random_split(read_table("heart"), "target"), "row-copied") == [193]


def test_white_wine_duplicates_are_all_listed(read_table):
    table = read_table("white_wines")
    findings = check_random_split(table, "quality", False, flagged_rows="flagged.csv")
    assert list_counts(findings, "row-copied") == [len(pd.read_csv("flagged.csv"))] == [261]


def test_banking77_punctuation_variants_are_duplicates(read_table):
    train, test = read_table("banking77_train"), read_table("banking77_test")
    train_texts, test_texts = (
        side["text"].str.lower().str.replace(r"[\W_]+", "", regex=True) for side in (train, test)
    )
    findings = foldseal.check(train=train, test=test, label="category").findings
    assert list_counts(findings, "row-copied")[0] == test_texts.isin(train_texts).sum() == 29


def test_mushrooms_pass(read_table):
    assert check_random_split(read_table("mushrooms"), "type") == []
