"""`label-proxy` reports a column that determines the label; a strong predictor gets a note."""

import numpy as np
import pandas as pd
import pytest

from support.features import (
    check_panel,
    check_table,
    list_findings,
    make_normal_features,
    make_price_panel,
    split_randomly,
)

EXPECTED_FINDINGS = [("label-proxy", "leak")]


def generate_labelled_table(label_kind, row_count=1500):
    rows, noise = make_normal_features(row_count, 4), make_normal_features(row_count, 1, seed=1).x0
    score = rows.x0 + noise
    y = {
        "binary": (score > 0.3).astype(int),
        "rare": (score.rank() > row_count - 8).astype(int),
        "words": pd.Series(np.where(score > 0, "stays", "leaves")),
        "classes": pd.cut(score, [-9, -1, 0, 1, 9], labels=list("dbac")).astype(str),
        "numeric": score,
        "counts": np.exp(score + 2).round(),
    }[label_kind]
    return split_randomly(rows.assign(y=y)), score


LEAKS = [
    *(
        (label_kind, lambda y, _: y)
        for label_kind in ("binary", "rare", "words", "classes", "numeric")
    ),
    ("binary", lambda y, _: 1 - y),
    ("binary", lambda y, _: y == 1),
    ("binary", lambda y, _: y.map({0: "open", 1: "closed"})),
    ("binary", lambda y, _: (y * 7 + np.arange(len(y)) % 7).map("code {}".format)),
    ("binary", lambda y, _: y.where(np.arange(len(y)) % 3 > 0)),
    ("binary", lambda y, score: y * np.exp(score)),
    ("binary", lambda y, score: (score * 1000 % 1).where(y == 1)),
    ("binary", lambda y, _: pd.Series("refunded", y.index).where(y == 0)),
    *(
        (label_kind, lambda _, score: -score)
        for label_kind in ("binary", "rare", "words", "classes")
    ),
    ("classes", lambda y, _: y.map({"a": 7, "b": 1, "c": 3, "d": 2})),
    ("classes", lambda y, score: (score * 1000 % 1).where(y == "b")),
    ("numeric", lambda y, _: 3 - 2 * y),
    ("numeric", lambda y, _: np.exp(y)),
    ("numeric", lambda y, _: y.rank()),
    ("numeric", lambda y, _: y.round(2)),
    ("numeric", lambda y, _: (-(y**3)).astype("float32")),
    ("numeric", lambda y, _: y > 1.5),
    ("numeric", lambda y, _: pd.qcut(y, 4, labels=["low", "fair", "dear", "top"]).astype(str)),
    ("counts", lambda y, _: np.log1p(y)),
    ("counts", lambda _, score: score),
]


@pytest.mark.parametrize(("label_kind", "leak"), LEAKS)
def test_column_determining_label_is_detected(label_kind, leak):
    table, score = generate_labelled_table(label_kind)
    assert list_findings(check_table(table, label="y")) == []
    assert (
        list_findings(check_table(table.assign(leak=leak(table.y, score)), label="y"))
        == EXPECTED_FINDINGS
    )


@pytest.mark.parametrize("label_kind", ["binary", "numeric", "classes"])
def test_strong_predictor_produces_note(label_kind, snapshot):
    table, score = generate_labelled_table(label_kind)
    audit = check_table(table.assign(strong=score + 0.08 * table.x1), label="y")
    assert audit.ok
    (note,) = audit.notes
    assert "'strong'" in note
    assert note == snapshot


def test_one_mismatch_in_long_column_is_detected():
    table, _ = generate_labelled_table("binary", 50_000)
    audit = check_table(table.assign(leak=table.y ^ (table.index == 31_337)), label="y")
    assert list_findings(audit) == EXPECTED_FINDINGS


@pytest.mark.parametrize("row_count", [4, 8, 12])
def test_exact_match_in_tiny_table_produces_only_note(row_count, snapshot):
    table = split_randomly(pd.DataFrame({"y": [0, 1] * (row_count // 2)}))
    audit = check_table(table.assign(flag=table.y, number=table.y + table.index / 99), label="y")
    assert audit.ok
    assert audit.notes[0] == snapshot


def test_label_copy_in_small_table_is_detected():
    table = split_randomly(pd.DataFrame({"y": [0, 1, 1, 0] * 6}))
    assert list_findings(check_table(table.assign(leak=table.y), label="y")) == EXPECTED_FINDINGS


def test_index_of_label_sorted_table_produces_note(snapshot):
    table = (
        generate_labelled_table("classes")[0].sort_values("y").reset_index(drop=True).reset_index()
    )
    audit = check_table(table.sample(frac=1, random_state=0), label="y")
    assert audit.ok
    assert audit.notes[0] == snapshot


def test_label_function_is_detected_in_label_sorted_table():
    table = (
        generate_labelled_table("numeric", 200)[0]
        .sort_values("y")
        .reset_index(drop=True)
        .reset_index()
    )
    table["trend"] = np.exp(table.x1).cumsum()
    assert (
        list_findings(check_table(table.assign(leak=np.log(table.y + 9)), label="y"))
        == EXPECTED_FINDINGS
    )


@pytest.mark.parametrize("row_count", [80, 300, 3000])
@pytest.mark.parametrize("separation", [5, 6, 7, 20])
def test_clusters_with_disjoint_label_ranges_are_not_reported(row_count, separation):
    for seed in range(5):
        table = split_randomly(make_normal_features(row_count, 2, seed))
        table["is_large"] = table.x0 > 0
        table["y"] = separation * table.is_large + table.pop("x1")
        assert check_table(table, label="y").ok


def test_one_hot_label_is_detected_but_single_indicator_is_not():
    table, _ = generate_labelled_table("classes")
    table = table.join(pd.get_dummies(table.y, drop_first=True))
    assert list_findings(check_table(table, label="y")) == [("label-proxy", name) for name in "bcd"]
    assert check_table(table.drop(columns=["c", "d"]), label="y").ok


def test_group_with_constant_label_counts_as_one_sample():
    table = make_normal_features(600, 3).assign(patient=np.arange(600) // 100)
    table = table.assign(y=table.patient % 2, ward=table.patient.map(dict(enumerate("abcdab"))))
    table["split"] = np.where(table.patient < 4, "train", "test")
    assert check_table(table, label="y", group="patient").ok


def test_high_cardinality_column_is_not_label_recoding():
    table = make_normal_features(3000, 3).assign(
        birth_weight=np.arange(3000) // 5 * 7919 % 1009 / 7
    )
    table["y"] = np.random.default_rng(0).integers(0, 2, 600).repeat(5)
    assert check_table(split_randomly(table), label="y").ok


@pytest.mark.parametrize("binary", [False, True])
@pytest.mark.parametrize(
    ("lag", "leaks"), [(-3, True), (1, True), (4, True), (5, False), (9, False)]
)
def test_label_lagged_within_horizon_is_reported_as_leak(lag, leaks, binary):
    prices = make_price_panel(horizon=5)
    prices["y"] = (prices.y > 0).astype(int) if binary else prices.y
    prices["leak"] = prices.groupby("stock").y.shift(lag).fillna(0).round(6)
    assert (
        list_findings(check_panel(prices.sample(frac=1, random_state=0)))
        == EXPECTED_FINDINGS * leaks
    )


def test_current_price_predicting_next_price_produces_only_note():
    prices = make_price_panel(horizon=1).eval("y = price * (1 + y)").round({"price": 2, "y": 2})
    audit = check_panel(prices)
    assert audit.ok
    assert "'price'" in audit.notes[0]


def test_lagged_seasonal_label_is_not_reported_as_lag_leak(snapshot):
    prices = make_price_panel()
    prices["y"] = prices.day.dt.day_of_week**2 + 0.5
    prices["yesterday"] = prices.groupby("stock").y.shift(1)
    findings = check_panel(prices).findings
    assert [(finding.column, finding.problem) for finding in findings] == snapshot


def test_report_omits_labels_and_proxy_values():
    table, score = generate_labelled_table("words")
    recoded = table.y.map({"stays": "KEPT", "leaves": "GONE"})
    audit = check_table(table.assign(a=table.y, b=recoded, c=score + 7777), label="y")
    assert len(audit.findings) == 3
    assert not any(word in str(audit.to_dict()) for word in ("stays", "leaves", "KEPT", "777"))


def test_headline_reports_skipped_rule_without_label():
    assert "label-proxy" in check_table(split_randomly(make_normal_features())).headline
    assert (
        "label-proxy"
        not in check_table(split_randomly(make_normal_features()), label="x0").headline
    )
