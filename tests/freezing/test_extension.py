"""`freeze --extends` derives the next split from its parent, and rejects what contradicts it."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

import foldseal
from foldseal.tables.io import writers
from support.chains import (
    DAYS,
    ROLES,
    build_chain,
    freeze_panel,
    get_labels_path,
    list_rules,
    make_panel,
    read_contract,
    read_development,
    read_test_keys,
    read_tree,
    score_test,
)
from support.directories import CONTRACT, DEVELOPMENT, EVALUATION, make_panel_rows, write_directory
from support.running import ROOT, audit, mentions_option


def extend_with_findings(table, parent="splits/0", **options):
    """Return the failing audit of extending `parent`, asserting that nothing was written."""
    before = read_tree()
    with pytest.raises(foldseal.AuditError) as raised:
        freeze_panel(table, "splits/next", parent, **options)
    assert read_tree() == before
    assert not get_labels_path("splits/next").exists()
    return raised.value.report.audits[0]


def extend_with_usage_error(table, parent="splits/0", directory="splits/next", **options):
    """Return the error message of extending `parent`, asserting that nothing was written."""
    before = read_tree()
    with pytest.raises(foldseal.UsageError) as raised:
        freeze_panel(table, directory, parent, **options)
    assert read_tree() == before
    assert not get_labels_path("splits/next").exists()
    return str(raised.value)


def test_child_of_scored_parent_tests_only_later_times():
    parent = freeze_panel(60, "splits/0").evidence["splits"]
    score_test("splits/0")
    before = read_tree("splits/0")
    evidence = freeze_panel(70, "splits/1", "splits/0").evidence
    assert sorted(set(read_test_keys("splits/1")["day"])) == list(DAYS[58:68])
    assert evidence["splits"]["validation"]["dates"] == parent["validation"]["dates"]
    assert evidence["splits"]["validation"]["last_origin"] == DAYS[55]
    assert evidence["changes"]["test"]["added"] == {
        "rows": 30,
        "first_time": DAYS[58],
        "last_time": DAYS[67],
    }
    assert evidence["changes"]["train"]["added"] == {"rows": 0}
    assert read_tree("splits/0") == before


def test_labels_that_are_formatted_on_demand_give_the_same_files(monkeypatch):
    table = make_panel(70).assign(y=lambda rows: rows["y"] * 10.0 ** (rows.index % 40 - 20))
    freeze_panel(table, "split")
    monkeypatch.setattr(writers, "_MAX_PREFORMATTED_VALUES", 1)
    monkeypatch.setattr(writers, "_CHUNK_ROWS", 7)
    assert freeze_panel(table, "split").evidence["written"] == []


def test_child_of_unscored_parent_keeps_its_development_table():
    build_chain(False, False)
    assert Path("splits/1", DEVELOPMENT).read_bytes() == Path("splits/0", DEVELOPMENT).read_bytes()
    assert sorted(set(read_test_keys("splits/1")["day"])) == list(DAYS[46:68])
    assert "evaluation_sha256" not in read_contract("splits/1")["parent"]


@pytest.mark.parametrize("is_scored", [True, False])
def test_backfilled_rows_are_counted_and_join_development_only_after_a_score(is_scored):
    build_chain(is_scored)
    table = make_panel(70)
    table = pd.concat([table, table[table["firm"] == "A"].assign(firm="D")])
    changes = freeze_panel(table, "splits/1", "splits/0").evidence["changes"]
    parent_counts = read_development("splits/0")["split"].value_counts() // 3
    assert {name: changes[name]["added"]["rows"] for name in parent_counts.index} == dict(
        parent_counts
    )
    assert ("D" in set(read_development("splits/1")["firm"])) == is_scored


def test_roles_metric_policy_and_horizon_come_from_the_parent():
    freeze_panel(60, "splits/0", metric="rank_ic", contract_id="study", horizon="2d")
    freeze_panel(70, "splits/1", "splits/0", horizon="2d", **ROLES)
    freeze_panel(80, "splits/2", "splits/1", horizon=None)
    first, last = read_contract("splits/0"), read_contract("splits/2")
    for key in ("column_roles", "label_kind", "metric", "default_policy", "contract_id"):
        assert last[key] == first[key]
    assert (last["schema_version"], last["horizon_seconds"]) == ("foldseal-4", 172_800)


def test_reduced_default_policy_is_kept_although_the_standard_one_becomes_feasible():
    freeze_panel(12, "splits/0", horizon=1, validation_size=0, test_size=0.4)
    score_test("splits/0")
    freeze_panel(60, "splits/1", "splits/0", horizon=1)
    policy = read_contract("splits/1")["default_policy"]
    assert policy == read_contract("splits/0")["default_policy"]
    assert policy["blocks"] < 6
    assert read_contract("splits/1")["splits"] == ["train", "test"]


@pytest.mark.parametrize("is_scored", [True, False])
def test_restatement_fails_until_it_is_accepted_and_recorded(is_scored):
    build_chain(is_scored)
    table = make_panel(70).query(f"not (firm == 'C' and day < '{DAYS[2]}')")
    table.loc[(table["firm"] == "A") & table["day"].between(DAYS[35], DAYS[37]), "y"] = 9.0
    for dry_run in (True, False):
        failure = extend_with_findings(table, dry_run=dry_run)
        assert [(item.rule, item.count) for item in failure.findings] == [
            ("member-mismatch", 2),
            ("member-mismatch", 3),
        ]
        assert failure.evidence["changes"]["validation"]["restated"] == {
            "rows": 3,
            "first_time": DAYS[35],
            "last_time": DAYS[37],
        }
    freeze_panel(table, "splits/1", "splits/0", accept_restated=True)
    link = read_contract("splits/1")["parent"]
    assert (link["removed"], link["restated"]) == ({"train": 2}, {"validation": 3})
    assert (read_development("splits/1")["y"] == 9).sum() == 3
    assert "3 rows restated" in foldseal.verify("splits/1").audits[0].headline


@pytest.mark.parametrize(
    ("column", "value", "field"), [("known", DAYS[9], "label time"), ("sector", "other", "group")]
)
def test_changed_label_time_or_group_is_a_restatement(column, value, field):
    table = make_panel(70).assign(known=lambda rows: rows["day"], sector="bank")
    roles = {"label_time": "known", "horizon": None, "group": "sector", "groups": "shared"}
    freeze_panel(table[:180], "splits/0", **roles)
    table.loc[0, column] = value
    (finding,) = extend_with_findings(table, horizon=None).findings
    assert (finding.count, f": the {field} of 1." in finding.message) == (1, True)


def test_removed_test_rows_are_recorded_and_test_labels_are_named_as_not_compared():
    build_chain(False)
    table = make_panel(70).query(f"firm != 'C' or day < '{DAYS[52]}'")
    result = freeze_panel(table, "splits/1", "splits/0")
    assert read_contract("splits/1")["parent"]["removed"] == {"test": 8}
    assert result.evidence["changes"]["test"]["restated"] is None
    assert any("test labels" in text for text in result.limitations)


@pytest.mark.parametrize("is_scored", [True, False])
@pytest.mark.parametrize(
    "convert_labels",
    [
        lambda y: y,
        lambda y: (y > 0).astype(int),
        lambda y: (y > 0).map({True: "up", False: "down"}),
    ],
    ids=["numeric", "binary", "classes"],
)
def test_restated_test_label_is_found_with_the_parents_labels_file(convert_labels, is_scored):
    table = make_panel(70)
    restated = table.assign(y=table["y"].mask(table["day"] == DAYS[50], -table["y"]))
    table, restated = (rows.assign(y=convert_labels(rows["y"])) for rows in (table, restated))
    freeze_panel(table[:180], "splits/0")
    if is_scored:
        assert score_test("splits/0", table["y"][0]).ok
    options = {"parent_test_labels": get_labels_path("splits/0")}
    # Row 140 is a test row, so the later ones have other positions than in the parent.
    unchanged = freeze_panel(table.drop(140), "splits/1", "splits/0", dry_run=True, **options)
    assert unchanged.evidence["changes"]["test"]["restated"] == {"rows": 0}
    assert not any("test labels" in text for text in unchanged.limitations)
    failure = extend_with_findings(restated, **options)
    assert [(item.rule, item.count) for item in failure.findings] == [("member-mismatch", 3)]
    assert "largest change" not in failure.findings[0].message
    freeze_panel(restated, "splits/1", "splits/0", accept_restated=True, **options)
    assert read_contract("splits/1")["parent"]["restated"] == {"test": 3}


@pytest.mark.parametrize(
    "edit_lines",
    [
        lambda lines: lines[:-1],
        lambda lines: lines[1:],
        lambda lines: [*lines[:-1], lines[-1].rsplit(",", 2)[0] + ",7.654321,"],
        lambda lines: [*lines[:-1], "7.654321,7.654321,7.654321,"],
        lambda lines: [],
    ],
)
def test_edited_parent_labels_file_is_a_usage_error_that_shows_no_label(edit_lines):
    build_chain(True)
    lines = get_labels_path("splits/0").read_text().splitlines()
    Path("edited.csv").write_text("".join(f"{line}\n" for line in edit_lines(lines)))
    message = extend_with_usage_error(70, parent_test_labels="edited.csv")
    assert mentions_option(message, "--parent-test-labels")
    assert "7.654321" not in message


def test_parent_labels_file_requires_a_parent_with_a_commitment():
    freeze_panel(60, "other")
    freeze_panel(60, "splits/0", test_labels=None)
    options = {"parent_test_labels": get_labels_path("other")}
    assert mentions_option(extend_with_usage_error(70, **options), "--parent-test-labels")
    assert mentions_option(extend_with_usage_error(70, None, **options), "--extends")
    assert freeze_panel(70, "splits/1", "splits/0", test_labels=None).ok


@pytest.mark.parametrize("dtypes", [("float64", "float32"), ("float32", "float64")])
def test_single_precision_copy_of_the_labels_is_not_a_restatement(dtypes):
    table = make_panel(70).assign(y=lambda rows: rows["y"] / 7)
    first, second = (table.astype({"y": dtype}) for dtype in dtypes)
    freeze_panel(first[:180], "splits/0")
    freeze_panel(second, "splits/1", "splits/0", parent_test_labels=get_labels_path("splits/0"))
    assert "restated" not in read_contract("splits/1")["parent"]
    second.loc[0, "y"] += 0.25
    (finding,) = extend_with_findings(second).findings
    assert "the label of 1. The largest change of a label is 0.25." in finding.message


def test_child_of_unscored_parent_counts_the_parents_purged_rows_as_purged():
    parent = freeze_panel(60, "splits/0").evidence["dropped"]
    assert parent["purged from train"] == 6
    assert freeze_panel(70, "splits/1", "splits/0").evidence["dropped"] == parent


def test_dry_run_reports_the_same_split_and_writes_nothing():
    build_chain(True)
    make_panel(70).to_csv("next.csv", index=False)
    before, command = read_tree(), ["freeze", "next.csv", "--extends", "splits/0", "--horizon", 2]
    preview = audit(*command, "--dry-run").assert_passed().evidence
    assert read_tree() == before
    outputs = ["--out", "splits/1", "--test-labels", "labels.csv"]
    evidence = audit(*command, *outputs).assert_passed().evidence
    for key in ("changes", "splits", "parent", "manifest_sha256"):
        assert preview[key] == evidence[key]


def test_repeated_extension_passes_even_after_the_child_is_scored():
    build_chain(True, True)
    assert freeze_panel(70, "splits/1", "splits/0").evidence["written"] == []


@pytest.mark.parametrize("is_scored", [True, False])
def test_table_without_a_new_labelled_time_is_a_usage_error(is_scored):
    build_chain(is_scored)
    assert DAYS[57] in extend_with_usage_error(60)


@pytest.mark.parametrize(
    ("options", "option"),
    [
        ({"horizon": None}, "--horizon"),
        ({"horizon": 1, "accept_restated": True}, "--horizon"),
        ({"test_labels": None}, "--test-labels"),
        ({"id": "day"}, "--id"),
        ({"label": "firm"}, "--label"),
        ({"label_kind": "classes"}, "--label-kind"),
        ({"metric": "rank_ic"}, "--metric"),
        ({"group": "firm"}, "--group"),
        ({"group_patterns": "firm:(.)"}, "--group-pattern"),
        ({"test_size": 0.1}, "--extends"),
        ({"split": "firm"}, "--extends"),
        ({"no_time": True}, "--extends"),
        ({"directory": "splits/0"}, "--out"),
        ({"directory": "splits/0/next"}, "--out"),
        ({"directory": "splits"}, "--out"),
    ],
)
def test_option_that_contradicts_the_parent_is_a_usage_error(options, option):
    build_chain(True)
    assert mentions_option(extend_with_usage_error(70, **options), option)


def test_horizon_must_equal_the_one_in_the_contract():
    build_chain(True, True)
    assert mentions_option(extend_with_usage_error(80, "splits/1", horizon=3), "--horizon")


def test_accept_restated_requires_extends():
    with pytest.raises(foldseal.UsageError, match="extends"):
        freeze_panel(60, "split", accept_restated=True)


@pytest.mark.parametrize(
    ("change", "expected_text"),
    [
        (lambda table: table.rename(columns={"y": "target"}), "'y'"),
        (lambda table: table.assign(firm=table["firm"] + "2"), "development keys"),
        (lambda table: table[150:], "development keys"),
        (lambda table: table.assign(day=table["day"] + " 09:30"), "precision"),
    ],
)
def test_table_of_other_data_is_a_usage_error(change, expected_text):
    build_chain(True)
    assert expected_text in extend_with_usage_error(change(make_panel(70)), accept_restated=True)


@pytest.mark.parametrize(
    "options",
    [{"time": None, "no_time": True, "horizon": None, "id": ["firm", "day"]}, {"test_size": 0}],
)
def test_parent_without_times_or_test_is_a_usage_error(options):
    foldseal.freeze(make_panel(60), "splits/0", **ROLES | {"horizon": 2} | options)
    assert mentions_option(extend_with_usage_error(70), "--extends")


@pytest.mark.parametrize("parent", ["missing", "splits"])
def test_parent_that_is_not_a_frozen_directory_is_a_usage_error(parent):
    build_chain(True)
    assert parent in extend_with_usage_error(70, parent, "next")


@pytest.mark.parametrize("name", [DEVELOPMENT, EVALUATION])
def test_edited_parent_fails_with_its_own_audit(name):
    build_chain(True)
    path = Path("splits/0", name)
    path.write_bytes(path.read_bytes().replace(b"1", b"2", 1))
    failure = extend_with_findings(70)
    assert failure.path == "splits/0"
    assert "hash-mismatch" in failure.failed_rules


def test_null_token_stays_a_missing_label_among_inherited_classes():
    table = make_panel(70).assign(y=lambda rows: (rows["y"].abs() * 2).astype(int).clip(0, 2))
    table = table.assign(y=table["y"].astype(str), known=table["day"])
    freeze_panel(table[:180], "splits/0", label_time="known", horizon=None)
    table.loc[table["day"] == DAYS[69], "y"] = "NA"
    evidence = freeze_panel(table, "splits/1", "splits/0", horizon=None).evidence
    assert evidence["label_kind"] == "classes"
    assert evidence["splits"]["test"]["last_origin"] == DAYS[68]


def test_groups_stay_apart_and_rows_dropped_for_them_are_not_counted_as_added():
    table = make_panel(90).assign(batch=lambda rows: "b" + (rows.index // 21).astype(str))
    parent = freeze_panel(table[:180], "splits/0", group="batch", groups="apart").evidence
    score_test("splits/0")
    evidence = freeze_panel(table, "splits/1", "splits/0").evidence
    assert evidence["changes"]["validation"]["added"] == {"rows": 0}
    assert evidence["splits"]["validation"]["dates"] >= parent["splits"]["validation"]["dates"]
    development, test = read_development("splits/1"), read_test_keys("splits/1")
    assert set(development["batch"]).isdisjoint(test["batch"])


def test_derived_group_needs_its_pattern_again():
    freeze_panel(60, "splits/0", group_patterns="firm:(.)", groups="shared")
    assert mentions_option(extend_with_usage_error(70), "--group-pattern")
    freeze_panel(70, "splits/1", "splits/0", group_patterns="firm:(.)")
    assert read_contract("splits/1")["column_roles"]["group"] == "firm_group"


def test_course_directory_is_extended_without_options():
    rows = pd.DataFrame(make_panel_rows())
    write_directory(Path("course"), make_panel_rows())
    last_rows = rows[rows["prediction_date"] == rows["prediction_date"].max()]
    later_rows = last_rows.assign(prediction_date="2030-01-01", label_date="2030-03-01")
    foldseal.freeze(pd.concat([rows, later_rows]).drop(columns="split"), "next", extends="course")
    assert foldseal.folds("next").ok
    assert len(foldseal.verify("next").audits[0].evidence["generations"]) == 2


@pytest.mark.parametrize("name", ["quarters", "weeks", "steps", "date-and-time"])
def test_each_stored_time_format_is_read_with_the_parents_roles(name):
    shutil.copytree(ROOT / "fixtures/foldseal-2" / name, "parent")
    with pytest.raises(foldseal.UsageError, match="no row to test"):
        foldseal.freeze(
            ROOT / f"fixtures/foldseal-2/{name}.csv", "next", extends="parent", horizon=1
        )


@pytest.mark.parametrize(
    "change",
    [
        {"schema_version": "foldseal-2"},
        {"parent": None},
        {"horizon_seconds": 1.5},
        {"parent": {"path": "/splits/0", "contract_sha256": "0" * 64}},
        {"parent": {"path": "../0", "contract_sha256": "0"}},
        {"parent": {"path": "../0", "contract_sha256": "0" * 64, "removed": {"other": 1}}},
    ],
)
def test_malformed_parent_link_is_contract_invalid(change):
    build_chain(True, False)
    Path("splits/1", CONTRACT).write_text(json.dumps(read_contract("splits/1") | change))
    assert "contract-invalid" in list_rules(foldseal.verify("splits"))
