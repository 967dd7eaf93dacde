"""Neither the row order nor the key order of a new directory predicts its test labels."""

import itertools
import json
import math
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import foldseal
from foldseal.columnar import arrow
from foldseal.dataset import label_inference
from foldseal.dataset.dataset import Dataset, DictionaryColumn, Labels, SourceLocation
from foldseal.dataset.schema import Roles
from foldseal.freezing import splitting
from support.directories import CONTRACT, MANIFEST, TEST_KEYS, read_files
from support.running import ROOT, audit, build_option_pattern
from support.tables import TIME_SERIES_ROLES, make_time_series_frame

OUTPUT = Path("frozen")
ROW_COUNT = 1500
UNPINNED_VERDICT = "consistent, not pinned"
KEY_OPTIONS = {
    "position": {},
    "index": {},
    "serial": {"id": "serial"},
    "text": {"id": "text"},
    "random": {"id": "random"},
    "composite": {"id": ["site", "site_serial"]},
    "serial-last": {"id": ["random", "serial"]},
    "grouped": {"id": "serial", "group": "site"},
}


def build_table(rng, label_kind="binary", sort_columns=(), row_count=ROW_COUNT):
    """Return a table whose serial numbers were assigned after sorting by `sort_columns`."""
    labels = {
        "binary": rng.randint(2, size=row_count),
        "classes": rng.choice(list("abcde"), row_count),
        "numeric": rng.standard_normal(row_count).round(4),
    }
    frame = pd.DataFrame({"y": labels[label_kind], "site": rng.randint(40, size=row_count)})
    frame["random"] = rng.permutation(row_count)
    frame = frame.sort_values(list(sort_columns), ignore_index=True)
    frame["serial"] = frame.index
    frame["text"] = "scan_" + frame["serial"].astype(str)
    frame["site_serial"] = frame.groupby("site").cumcount()
    return frame


def shuffle_rows(frame, rng):
    return frame.iloc[rng.permutation(len(frame))]


def freeze_table(frame, output=OUTPUT, **options):
    try:
        report = foldseal.freeze(frame, output, label="y", keys_only=True, **options)
    except foldseal.AuditError as error:
        report = error.report
    return report.audits[0]


def read_manifest():
    return pd.read_csv(OUTPUT / MANIFEST)


def compute_recovery_auc(ordered):
    """Return the best AUC on test of the previous development label, or of the row's rank."""
    is_test = (ordered["split"] == "test").to_numpy()
    ranks = ordered["y"].rank()
    is_high = (ranks > ranks.mean()).to_numpy()
    previous = pd.Series(is_high, dtype=float).mask(is_test).ffill().fillna(0.5).to_numpy()
    rank_in_site = ordered.groupby("site").cumcount().to_numpy()
    scores = (previous, np.arange(len(ordered)), rank_in_site)
    return max(0.5 + abs(roc_auc_score(is_high[is_test], s[is_test]) - 0.5) for s in scores)


@pytest.mark.parametrize("keys", KEY_OPTIONS)
@pytest.mark.parametrize("sort_columns", [["y"], ["random"], ["site", "y"]], ids="-".join)
@pytest.mark.parametrize("seed", range(3))
def test_freeze_rejects_keys_or_writes_label_independent_order(seed, sort_columns, keys):
    rng = np.random.RandomState([seed, len(keys), len(sort_columns[0])])
    frame = build_table(rng, ["binary", "classes", "numeric"][seed], sort_columns)
    if keys == "index":
        frame = shuffle_rows(frame, rng)
    options = dict(KEY_OPTIONS[keys])
    if keys != "grouped" and rng.randint(2):
        frame["side"] = rng.choice(["train", "validation", "test"], len(frame), p=[0.6, 0.2, 0.2])
        options["split"] = "side"
    result = freeze_table(frame, **options)
    assert result.ok == (sort_columns == ["random"] or keys == "random") or keys == "serial-last"
    if not result.ok:
        assert [finding.rule for finding in result.findings] == ["label-exposed"]
        assert not OUTPUT.exists()
        return
    key_columns = np.atleast_1d(options.get("id", "row")).tolist()
    frame = frame.assign(row=frame.index)
    manifest = read_manifest()[[*key_columns, "split"]].merge(frame, on=key_columns)
    assert compute_recovery_auc(manifest) < 0.62
    for columns in itertools.permutations(key_columns):
        assert compute_recovery_auc(manifest.sort_values(list(columns))) < 0.62
    assert audit("verify", OUTPUT).assert_passed().audits[0]["headline"] == UNPINNED_VERDICT


def test_directory_is_independent_of_test_row_positions():
    rng = np.random.RandomState(1)
    frame = build_table(rng, row_count=200)[["random", "y"]]
    frame[list("abcd")] = rng.standard_normal((200, 4))
    frame["side"] = np.where(frame.index % 4, "train", "test")
    frame.loc[[8, 9], list("abcd")] = frame.loc[[100, 101], list("abcd")].to_numpy()
    is_test = frame["side"] == "test"
    moved = pd.concat([shuffle_rows(frame[is_test], rng), frame[~is_test]])
    for name, table in (("first", frame), ("second", moved)):
        foldseal.freeze(table, name, id="random", label="y", split="side")
    assert read_files(Path("first")) == read_files(Path("second"))
    manifest = pd.read_csv(Path("first", MANIFEST))
    assert manifest["copy_set"].nunique() == 198
    assert manifest["random"][:150].tolist() == frame["random"][~is_test].tolist()
    assert pd.read_csv(Path("first", TEST_KEYS))["random"].is_monotonic_increasing


def test_sorted_test_file_is_rejected_when_keys_are_positions():
    rng = np.random.RandomState(2)
    train, test = build_table(rng), build_table(rng, row_count=100)
    assert freeze_table(None, train=train, test=test, dry_run=True).ok
    test = test.sort_values("y", ignore_index=True)
    assert freeze_table(None, train=train, test=test).failed_rules == ["label-exposed"]


def test_group_ids_ordered_by_label_are_rejected():
    rng = np.random.RandomState(3)
    patients = build_table(rng, sort_columns=["y"], row_count=80)
    visits = patients.loc[patients.index.repeat(10)].assign(visit=rng.permutation(800))
    (finding,) = freeze_table(visits, id="visit", group="serial").findings
    assert (finding.rule, finding.column) == ("label-exposed", "serial")
    visits = visits.sort_values("random", ignore_index=True)
    assert freeze_table(visits, group="random").ok


def test_ids_sorted_by_site_and_label_are_rejected_despite_groups():
    rng = np.random.RandomState(4)
    frame = build_table(rng, sort_columns=["site", "y"]).assign(rater=rng.randint(8, size=1500))
    assert freeze_table(frame, id="serial", group="rater").failed_rules == ["label-exposed"]
    assert freeze_table(frame, id="random", group="rater").ok


@pytest.mark.parametrize(
    "labels",
    [np.arange(3000) >= 2985, [f"c{row // 4}" for row in range(3000)]],
    ids=["rare", "many"],
)
def test_label_sorted_table_with_small_classes_is_rejected(labels):
    assert freeze_table(pd.DataFrame({"y": labels})).failed_rules == ["label-exposed"]


def test_timed_row_ids_are_rejected_unless_ordered_by_time():
    rng = np.random.RandomState(5)
    frame = build_table(rng, sort_columns=["y"])
    options = {"id": "serial", "time": "day", "horizon": 0, "dry_run": True}
    days = pd.date_range("2021-01-01", periods=300).repeat(5)
    assert freeze_table(frame.assign(day=days), **options).ok
    frame["day"] = days[rng.permutation(ROW_COUNT)]
    assert freeze_table(frame, **options).failed_rules == ["label-exposed"]
    assert freeze_table(frame, allow_predictable_keys=True, **options).ok


def test_allow_predictable_keys_is_stored_and_named_in_each_verdict():
    build_table(np.random.RandomState(6), sort_columns=["y"]).to_csv("t.csv", index=False)
    arguments = ["freeze", "t.csv", "--out", OUTPUT, "--id", "serial", "--label", "y"]
    assert audit(*arguments).get_finding("label-exposed")["column"] == "serial"
    for command in (
        [*arguments, "--allow-predictable-keys"],
        ["folds", OUTPUT],
        ["verify", OUTPUT],
    ):
        assert "--allow-predictable-keys" in audit(*command).assert_passed().audits[0]["headline"]
    contract = json.loads((OUTPUT / CONTRACT).read_text())
    assert (contract["schema_version"], contract["allow_predictable_keys"]) == ("foldseal-3", True)
    (OUTPUT / CONTRACT).write_text(json.dumps(contract | {"schema_version": "foldseal-2"}))
    assert "contract-invalid" in audit("verify", OUTPUT).rules


def test_schema_version_3_fixture_passes_verify():
    shutil.copytree(ROOT / "fixtures" / "foldseal-3" / "predictable-keys", OUTPUT)
    result = audit("verify", OUTPUT).assert_passed()
    assert "--allow-predictable-keys" in result.audits[0]["headline"]
    assert [plan["state"] for plan in result.evidence["plans"]] == ["stored"]


def test_stored_predictive_key_order_passes_with_limitation(snapshot):
    frame = build_table(np.random.RandomState(7), sort_columns=["y"])
    freeze_table(frame, id="serial", allow_predictable_keys=True)
    contract = json.loads((OUTPUT / CONTRACT).read_text()) | {"schema_version": "foldseal-2"}
    del contract["allow_predictable_keys"]
    (OUTPUT / CONTRACT).write_text(json.dumps(contract))
    headline = audit("verify", OUTPUT).assert_passed().audits[0]["headline"]
    assert headline == snapshot
    assert "'serial'" in headline


@pytest.mark.parametrize("sort_columns", [[], ["y"], ["site", "y"]])
def test_stored_predictive_row_order_passes_with_limitation(monkeypatch, sort_columns, snapshot):
    # Version 0.2.0 wrote test rows at their table positions.
    monkeypatch.setattr(splitting, "move_test_rows_last", lambda dataset: dataset)
    freeze_table(build_table(np.random.RandomState(8), sort_columns=sort_columns), id="random")
    headline = audit("verify", OUTPUT).assert_passed().audits[0]["headline"]
    assert (headline != UNPINNED_VERDICT) == bool(sort_columns)
    assert headline == snapshot


def test_untestable_and_alternating_keys_are_named_in_verdict(snapshot):
    rng = np.random.RandomState(9)
    tables = {
        "untestable": build_table(rng, row_count=20),
        "control": build_table(rng, row_count=60),
        "alternating": pd.DataFrame({"y": [0, 1] * 200}),
    }
    headlines = {name: freeze_table(frame, dry_run=True).headline for name, frame in tables.items()}
    assert headlines == snapshot


@pytest.mark.parametrize("event_count", [1, 3, 7, 12])
def test_p_values_are_conservative_over_all_permutations(event_count):
    indicators = [np.isin(range(14), c) for c in itertools.combinations(range(14), event_count)]
    for test_order in (
        label_inference._run_wald_wolfowitz_test,
        label_inference._run_mann_whitney_test,
    ):
        p_values = np.sort(
            [math.exp(test_order(indicator).log_p_value) for indicator in indicators]
        )
        assert (np.arange(1, len(p_values) + 1) / len(p_values) <= p_values + 1e-9).all()


def test_shuffled_tables_give_no_false_positive():
    rng = np.random.RandomState(10)
    for _ in range(1000):
        row_count = rng.choice([30, 100, 400])
        ids = DictionaryColumn(
            np.arange(row_count, dtype=np.uint32),
            arrow.make_string_array(map(str, range(row_count))),
        )
        values = (rng.random_sample(row_count) < rng.choice([0.02, 0.2, 0.5])).astype(np.uint8)
        dataset = Dataset(row_count, SourceLocation("t"), (ids,), label=Labels("binary", values))
        assert label_inference.find_predictive_order(dataset, Roles(("id",))) is None


@pytest.mark.parametrize(
    ("option", "keywords"),
    [
        ("--allow-predictable-keys", {"allow_predictable_keys": True} | TIME_SERIES_ROLES),
        ("--allow-predictable-keys", {"allow_predictable_keys": True, "no_time": True}),
        (
            "--allow-predictable-keys",
            {"allow_predictable_keys": True, "no_time": True, "label": "up", "test_size": 0},
        ),
        ("--seed", {"seed": 0} | TIME_SERIES_ROLES),
        ("--seed", {"seed": 0, "no_time": True, "split": "side"}),
        ("--seed", {"seed": 3, "no_time": True, "test_size": 0, "validation_size": 0}),
        ("--exact-ids", {"exact_ids": True, "no_time": True}),
        ("--date-format", {"date_format": "%d/%m/%Y", "no_time": True}),
    ],
)
def test_option_without_effect_is_usage_error(option, keywords):
    with pytest.raises(foldseal.UsageError, match=build_option_pattern(option)):
        foldseal.freeze(make_time_series_frame(), OUTPUT, **keywords)
    assert not OUTPUT.exists()
