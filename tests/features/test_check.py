"""End-to-end tests of the feature rules with options, files, folds and frozen directories."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from sklearn.model_selection import KFold, LeaveOneOut

import foldseal
from foldseal.course import variables
from foldseal.features import matrix
from support.directories import CONTRACT, hash_file
from support.features import (
    check_table,
    concat_splits,
    count_duplicate_rows,
    list_findings,
    make_normal_features,
    make_price_panel,
    split_randomly,
)
from support.running import audit, build_option_pattern, run

ALL_RULES = {"row-copied", "label-proxy", "fitted-on-held-out"}


def build_loans(row_count=400):
    rows = make_normal_features(row_count, 5)
    y = (rows.x0 + make_normal_features(row_count, 1, seed=1).x0 > 0).astype(int)
    return rows.assign(
        loan=np.arange(row_count), y=y, town=[f"Town {n % 7}" for n in range(row_count)]
    )


def build_leaky_table():
    rows = build_loans()
    table = concat_splits(rows[:300], rows[300:], rows[:2].assign(loan=[900, 901]))
    return table.assign(leak=table.y, z=(table.x1 - table.x1.mean()) / table.x1.std())


def run_check(*options):
    return audit("check", "t.csv", "--split", "split", "--id", "loan", "--label", "y", *options)


def test_findings_report_column_and_line():
    build_leaky_table().to_csv("t.csv")
    result = run_check()
    assert result.rules == ALL_RULES
    duplicate_finding = result.get_finding("row-copied")
    assert (duplicate_finding["count"], duplicate_finding["line"], duplicate_finding["column"]) == (
        2,
        402,
        None,
    )
    assert re.findall(r"\d+", duplicate_finding["message"].partition("(900)")[2])[:2] == ["0", "2"]
    assert result.get_finding("label-proxy")["column"] == "leak"
    assert result.get_finding("fitted-on-held-out")["column"] == "z"


def test_headline_reports_skipped_rules_and_allowed_columns(snapshot):
    build_leaky_table()[:-2].to_csv("t.csv", index=False)
    skipped = run_check("--keys-only").assert_passed()
    assert skipped.audits[0]["headline"] == snapshot
    assert {skipped.get_status(rule) for rule in ALL_RULES} == {"skipped"}
    allowed = run_check("--allow-column", "LEAK", "--allow-column", "z").assert_passed()
    assert "'LEAK', 'z'" in allowed.audits[0]["headline"]
    assert {allowed.get_status(rule) for rule in ALL_RULES} == {"passed"}


def test_table_with_only_row_numbers_is_usage_error(snapshot):
    with pytest.raises(foldseal.UsageError) as raised:
        check_table(split_randomly(pd.DataFrame({"id": range(50)})))
    assert str(raised.value) == snapshot


def test_spilling_to_disk_gives_identical_report(monkeypatch):
    expected = check_table(build_leaky_table(), label="y").to_dict()
    monkeypatch.setattr(matrix, "MAX_IN_MEMORY_BYTES", 100)
    assert check_table(build_leaky_table(), label="y").to_dict() == expected


def test_full_disk_error_mentions_tmpdir(monkeypatch):
    def raise_disk_full(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(matrix.SpooledTemporaryFile, "write", raise_disk_full)
    with pytest.raises(foldseal.UsageError, match="TMPDIR"):
        check_table(build_leaky_table())


def test_sides_may_differ_in_format_types_and_columns():
    rows = build_loans().assign(
        paid=lambda f: f.x1 > 0,
        day=pd.date_range("2024-01-01", periods=10).repeat(40),
        fee=lambda f: f.x2.round(2).where(f.x2 > 0),
    )
    rows[:300].assign(split="train").to_csv("train.csv", sep=";", decimal=",")
    test = pd.concat([rows[300:], rows[:3].assign(loan=[900, 901, 902])]).drop(columns="y")
    test = test.astype({"x0": "float32", "town": "category"}).assign(split="test")
    test.iloc[:, ::-1].to_parquet("test.parquet")
    sides = ["--train", "train.csv", "--test", "test.parquet", "--id", "loan", "--no-time"]
    for label in ([], ["--label", "y"]):
        result = audit("check", *sides, *label)
        assert result.rules == {"row-copied"}
        duplicate_finding = result.get_finding("row-copied")
        assert (duplicate_finding["count"], duplicate_finding["file"]) == (3, "test.parquet")
        assert "train.csv" in duplicate_finding["message"]


@pytest.mark.parametrize(
    "formatted", ["(1,234.5)", "1234.50-", "−1234,5", " -１２３４.５ ", "-1.2345E3"]
)
def test_duplicate_is_detected_in_any_number_format(formatted):
    rows = build_loans().drop(columns="loan")
    pair = [rows[:1].assign(x1=x1) for x1 in (-1234.5, formatted)]
    concat_splits(pd.concat([pair[0], rows[1:300]]), rows[300:], pair[1]).to_csv(
        "t.csv", index=False
    )
    assert count_duplicate_rows(check_table("t.csv")) == 1


@pytest.mark.parametrize(
    "formatter",
    [
        lambda text: text.translate(str.maketrans(",.", ".,")),
        lambda text: text.translate(str.maketrans(",.", "\u00a0,")) + " €",
        lambda text: text.replace(",", "'"),
        "${}".format,
        "{}%".format,
    ],
)
def test_threshold_proxy_is_detected_with_separators_and_units(formatter):
    table = split_randomly(build_loans())
    amounts = 500 + 3000 * table.y + 400 * table.x1.abs()
    table["owed"] = amounts.map("{:,.2f}".format).map(formatter)
    assert list_findings(check_table(table, label="y")) == [("label-proxy", "owed")]


def test_headline_reports_skipped_list_and_binary_columns():
    table = pa.Table.from_pandas(split_randomly(build_loans()))
    table = table.append_column("tags", pa.array([[1]] * 400))
    pq.write_table(table.append_column("scan", pa.array([b"\xff"] * 400)), "t.parquet")
    result = check_table("t.parquet", label="y")
    assert result.ok
    assert "'tags', 'scan'" in result.headline


def test_feature_rules_run_on_polars_frames():
    table = pl.from_pandas(build_leaky_table()).lazy()
    assert {rule for rule, _ in list_findings(check_table(table, label="y"))} == ALL_RULES


@pytest.mark.parametrize("placeholder", ["", "?", -1, 0])
@pytest.mark.parametrize("column", ["y", "leak"])
def test_held_out_placeholders_do_not_mask_label_proxy(column, placeholder):
    table = split_randomly(build_loans().eval("leak = y"))
    table[column] = table[column].astype(object).where(table.split == "train", placeholder)
    table.to_csv("t.csv", index=False)
    assert run_check().rules == {"label-proxy"}


@pytest.mark.parametrize("marker", [np.inf, -np.inf, "?", "not due"])
def test_non_numeric_class_marker_is_label_proxy(marker):
    table = split_randomly(build_loans())
    table.assign(leak=table.x3.astype(object).where(table.y == 0, marker)).to_csv(
        "t.csv", index=False
    )
    assert run_check().get_finding("label-proxy")["column"] == "leak"


@pytest.mark.parametrize("label", ["y", "x4"])
def test_infinite_value_does_not_mask_label_proxy(label):
    table = split_randomly(build_loans())
    leak = table.y + np.tanh(table.x3) / 3 if label == "y" else np.exp(table.x4)
    leak[leak.idxmax()] = np.inf
    assert list_findings(check_table(table.assign(leak=leak), label=label)) == [
        ("label-proxy", "leak")
    ]


@pytest.mark.parametrize("unit", ["1D", "1D 1h 1ms"])
@pytest.mark.parametrize("formatter", [str, lambda span: str(span.to_pytimedelta()), None])
def test_durations_are_analyzed_as_numbers(unit, formatter):
    table = split_randomly(build_loans())
    spans = (table.y * 200 + table.loan % 200 - 50).replace(0, 1) * pd.Timedelta(unit)
    table["late"] = spans.map(formatter) if formatter else spans.dt.as_unit("ns")
    assert list_findings(check_table(table, id="loan", label="y")) == [("label-proxy", "late")]


def test_mean_equal_to_discrete_value_is_not_reported_as_imputation():
    minutes = np.random.RandomState(0).randint(600, size=400)
    minutes[0] = 301
    minutes[1] += 301 * 400 - minutes.sum()
    table = split_randomly(build_loans()).assign(hours=minutes / 60)
    assert table.hours.mean() == pytest.approx(table.hours[0], abs=1e-12)
    assert not list_findings(check_table(table, label="y"))


def test_extreme_floats_do_not_mask_findings():
    table = build_leaky_table()
    extreme_values = np.resize(
        [np.inf, -np.inf, 1e308, -1e200, 5e-324, -0.0, np.nan, 1.5], len(table)
    )
    table = table.assign(odd=extreme_values, empty=np.nan, same=1, long=2**62 + table.index % 200)
    assert {
        rule for rule, _ in list_findings(check_table(table, id="loan", label="y"))
    } == ALL_RULES
    # Each value of `long` has one value of `odd`, so it would be an undeclared group.
    options = {"id": "loan", "label": "odd", "groups": "shared"}
    assert count_duplicate_rows(check_table(table.drop(columns=["z", "leak"]), **options)) == 2


@pytest.mark.parametrize("splitter", [KFold(4), LeaveOneOut()])
def test_column_findings_are_reported_once_and_duplicates_per_fold(splitter):
    table = build_leaky_table().drop(columns="split")
    (result,) = foldseal.check(splitter, table, id="loan", label="y").audits
    rules = [rule for rule, _ in list_findings(result)]
    assert (rules.count("label-proxy"), rules.count("fitted-on-held-out")) == (1, 1)
    assert sum(f.count for f in result.findings if f.rule == "row-copied") == 4


def build_fold_table(rows, leaking_fold=None):
    folds = []
    for fold, (fit, score) in enumerate(KFold(3).split(rows)):
        fitted_values = rows.x1 if fold == leaking_fold else rows.x1.iloc[fit]
        sides = np.where(np.isin(np.arange(len(rows)), score), "test", "train")
        folds.append(
            rows.assign(
                fold=fold, split=sides, z=(rows.x1 - fitted_values.mean()) / fitted_values.std()
            )
        )
    return pd.concat(folds, ignore_index=True).sample(frac=1, random_state=0)


@pytest.mark.parametrize("keys", [{"id": "loan"}, {}])
def test_features_are_checked_per_fold(keys):
    options = {"fold": "fold", "label": "y", **keys}
    assert check_table(build_fold_table(build_loans()), **options).ok
    (finding,) = check_table(build_fold_table(build_loans(), 1), **options).findings
    assert (finding.rule, finding.column, finding.fold) == ("fitted-on-held-out", "z", 1)
    with_copy = pd.concat([build_loans(), build_loans()[:1].assign(loan=900)], ignore_index=True)
    findings = check_table(build_fold_table(with_copy), **options).findings
    assert [(f.rule, f.fold) for f in findings] == [("row-copied", 0), ("row-copied", 2)]


@pytest.fixture
def prices():
    """A panel frozen with only its key and label columns."""
    table = make_price_panel().drop(columns="split")
    table[["stock", "day", "known", "y"]].to_csv("keys.csv", index=False)
    roles = ["--id", "stock", "--time", "day", "--label-time", "known", "--label", "y"]
    run("freeze", "keys.csv", "--out", "frozen", *roles).assert_passed()
    return table


def run_sealed_check(table, *options):
    table.sample(frac=1, random_state=0).to_csv("features.csv", index=False)
    return audit("check", "features.csv", "--sealed", "frozen", *options)


def test_sealed_check_uses_frozen_sides_roles_and_labels(prices):
    features = prices.drop(columns=["y", "known"])
    assert {run_sealed_check(features).assert_passed().get_status(rule) for rule in ALL_RULES} == {
        "passed"
    }
    features["lagged"] = prices.groupby("stock").y.shift(2)
    features["z"] = (features.volume - features.volume.mean()) / features.volume.std()
    features["sign"] = -prices.y
    features.iloc[-1, 2:] = features.iloc[7, 2:]
    features["z"] = (features.z - features.z.mean()) / features.z.std()
    assert {
        (finding["rule"], finding["column"]) for finding in run_sealed_check(features).findings
    } == {
        ("row-copied", None),
        ("label-proxy", "lagged"),
        ("label-proxy", "sign"),
        ("fitted-on-held-out", "z"),
    }


def test_sealed_check_ignores_split_column_and_compares_labels(prices):
    assert run_sealed_check(prices.assign(split="train")).code == 0
    assert run_sealed_check(prices.assign(y=prices.volume)).rules == {"member-mismatch"}


def test_sealed_check_reports_missing_rows_and_rejects_invalid_input(prices, snapshot):
    assert run_sealed_check(prices[3:]).assert_passed().audits[0]["headline"] == snapshot(
        name="missing_rows"
    )
    assert run_sealed_check(pd.concat([prices, prices[:1]])).rules == {"duplicate-key"}
    for name, table, options in [
        ("unknown_keys", prices.assign(stock="other"), []),
        ("label", prices, ["--label", "price"]),
        ("split", prices, ["--split", "stock"]),
        ("keys_only", prices, ["--keys-only"]),
    ]:
        result = run_sealed_check(table, *options)
        assert (result.code, result.out) == (2, "")
        assert result.err == snapshot(name=name)
    run_sealed_check(prices, "--guarantee", "disjoint").assert_usage_error("--guarantee")
    run_sealed_check(prices, "--groups", "apart").assert_usage_error("--groups")
    assert run_sealed_check(prices.drop(columns="day")).rules == {"file-unreadable"}


def test_sealed_validation_table_must_match_frozen_side():
    foldseal.freeze(build_loans(), out="frozen", id="loan", label="y")
    plan = foldseal.load("frozen")
    train, validation = (plan.rows(build_loans(), side) for side in ("train", "validation"))
    assert foldseal.check(train=train, validation=validation, sealed="frozen")
    reordered = pd.concat([validation, train[:2]])
    with pytest.raises(foldseal.UsageError, match=r"(?=.*validation)(?=.*\b2\b)"):
        foldseal.check(train=train[2:], validation=reordered, sealed="frozen")


def test_sealed_check_rejects_ids_without_leading_zeros(snapshot):
    table = build_loans().assign(loan=lambda rows: rows.loan.map("{:03}".format))
    foldseal.freeze(table, out="frozen", id="loan", label="y")
    with pytest.raises(foldseal.UsageError) as raised:
        foldseal.check(table.astype({"loan": int}), sealed="frozen")
    assert str(raised.value) == snapshot


@pytest.mark.parametrize("label", ["y", "x4"])
def test_sealed_check_rejects_reordered_rows_without_key(label, snapshot):
    table = build_loans()
    foldseal.freeze(table, out="frozen", label=label)
    leaky = table.assign(leak=table[label])
    for reordered in (leaky.sample(frac=1, random_state=0), leaky.drop(index=200)):
        assert list_findings(foldseal.check(reordered, sealed="frozen")) == [
            ("label-proxy", "leak")
        ]
        with pytest.raises(foldseal.UsageError) as raised:
            foldseal.check(reordered.reset_index(drop=True), sealed="frozen")
        assert str(raised.value) == snapshot
    for unchanged in (table, table.drop(columns=label), table.assign(**{label: None})):
        (result,) = foldseal.check(unchanged, sealed="frozen").audits
        assert [result.headline, *result.notes] == snapshot


def test_sealed_check_detects_modified_manifest(prices, tmp_path):
    with (tmp_path / "frozen" / "project-manifest-v1.csv").open("ab") as manifest:
        manifest.write(b"\n")
    assert "hash-mismatch" in run_sealed_check(prices).rules


def test_sealed_check_enforces_contract_pin(monkeypatch):
    build_loans().to_csv("t.csv", index=False)
    run("freeze", "t.csv", "--out", "frozen", "--label", "y", "--id", "loan").assert_passed()
    command, contract_hash = (
        ("check", "t.csv", "--sealed", "frozen"),
        hash_file(Path("frozen", CONTRACT)),
    )
    audit(*command, "--contract-sha256", contract_hash).assert_passed()
    assert audit(*command, "--contract-sha256", "0" * 64).rules == {"hash-mismatch"}
    monkeypatch.setenv(variables.CONTRACT, "0" * 64)
    assert audit(*command).rules == {"hash-mismatch"}
    with pytest.raises(foldseal.UsageError, match=build_option_pattern("--sealed")):
        foldseal.check("t.csv", split="town", contract_sha256=contract_hash)


@pytest.mark.parametrize("keys", [[], ["--id", "loan"]])
def test_freeze_output_passes_sealed_check(keys):
    table = build_loans().sample(900, replace=True, random_state=0).assign(loan=range(900))
    table.to_csv("t.csv", index=False)
    run("freeze", "t.csv", "--out", "frozen", "--label", "y", *keys).assert_passed()
    assert (
        audit("check", "t.csv", "--sealed", "frozen").assert_passed().get_status("row-copied")
        == "passed"
    )
    assert (
        count_duplicate_rows(check_table(split_randomly(table.reset_index(drop=True)), label="y"))
        > 100
    )
