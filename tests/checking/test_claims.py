"""A passing `check` reports what it examined, and no rule is silently skipped."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import KFold

import foldseal
from foldseal.reports import ReportFormat
from support.running import audit, run
from support.tables import make_time_series_frame

TIMES = {"time": "day", "label_time": "known"}
TIME_FLAGS = ["--time", "day", "--label-time", "known"]


def get_rule_ids(report):
    return {finding.rule for finding in report.findings}


def build_series(days=12):
    day = pd.date_range("2020-01-01", periods=days)
    side = np.where(np.arange(days) < days // 2, "train", "test")
    return pd.DataFrame({"day": day, "known": day, "x": np.arange(days) ** 0.5, "side": side})


def build_purged_panel():
    frame = make_time_series_frame()
    frame["side"] = np.where(frame["day"] < "2021-04-01", "train", "test")
    return frame[(frame["side"] == "test") | (frame["known"] < "2021-04-01")]


def test_group_overlap_is_detected_in_every_group_column():
    rows = [("h1", "p1", "train"), ("h1", "p2", "test")]
    pd.DataFrame(rows, columns=["hospital", "patient", "side"]).to_csv("t.csv", index=False)
    for groups in (["hospital", "patient"], ["patient", "hospital"]):
        flags = [word for group in groups for word in ("--group", group)]
        result = audit("check", "t.csv", "--split", "side", *flags)
        assert "'h1'" in result.get_finding("group-overlap")["message"]


@pytest.mark.parametrize("duplicate_count", [1, 2, 12, 60])
def test_series_with_any_number_of_duplicate_rows_fails(duplicate_count):
    frame = build_series()
    frame = pd.concat([frame, frame.iloc[np.arange(duplicate_count) % 6]])
    assert "duplicate-key" in get_rule_ids(foldseal.check(frame, split="side", **TIMES))


def test_series_with_few_duplicate_timestamps_fails_check():
    frame = build_series()
    frame = pd.concat([frame, frame[:2].assign(x=-1)])
    assert get_rule_ids(foldseal.check(frame, split="side", **TIMES)) == {"duplicate-key"}


@pytest.mark.parametrize("report_format", ReportFormat)
def test_panel_without_ids_reports_skipped_rule(report_format):
    build_purged_panel().to_csv("t.csv", index=False)
    out = (
        run("check", "t.csv", "--split", "side", *TIME_FLAGS, "--format", report_format)
        .assert_passed()
        .out
    )
    result = audit("check", "t.csv", "--split", "side", *TIME_FLAGS)
    assert result.get_status("duplicate-key") == "skipped"
    (check,) = (each for each in result.audits[0]["checks"] if each["rule"] == "duplicate-key")
    assert "--id" in check["reason"]
    assert "duplicate-key" in out
    assert check["reason"] in out


def test_panel_without_ids_is_checked_for_purge():
    frame = build_purged_panel()
    frame.loc[frame.index[0], "known"] = pd.Timestamp("2021-05-01")
    assert "purge-violated" in get_rule_ids(foldseal.check(frame, split="side", **TIMES))


def test_undeclared_time_columns_are_rejected_without_no_time_option(snapshot):
    with pytest.raises(foldseal.UsageError, match="'day', 'known'"):
        foldseal.check(KFold(5, shuffle=True), make_time_series_frame())
    report = foldseal.check(KFold(5), make_time_series_frame(), no_time=True, keys_only=True)
    assert report.audits[0].headline == snapshot


def test_check_without_applicable_rule_is_usage_error(snapshot):
    with pytest.raises(foldseal.UsageError) as raised:
        foldseal.check(
            build_purged_panel(), split="side", time="day", guarantee="disjoint", keys_only=True
        )
    assert str(raised.value) == snapshot


def test_groups_must_be_disjoint_unless_declared_shared(snapshot):
    options = {"split": "side", "id": "firm", "group": "firm", **TIMES}
    assert get_rule_ids(foldseal.check(build_purged_panel(), **options)) == {"group-overlap"}
    shared = foldseal.check(build_purged_panel(), groups="shared", **options)
    assert shared.audits[0].headline == snapshot


def test_leak_marker_appears_only_with_finding(snapshot):
    frame = build_series().assign(side=["train"] * 4 + ["test"] * 4 + ["train"] * 4)
    command = ["check", "t.csv", "--split", "side", *TIME_FLAGS, "--verbose", "--guarantee"]
    frame.to_csv("t.csv", index=False)
    out = run(*command, "interval-disjoint").assert_passed().out
    assert [line for line in out.splitlines() if "2020-01-08" in line] == snapshot(name="disjoint")
    assert "LEAK" not in out + run(*command, "disjoint").assert_passed().out
    assert "LEAK" in run(*command, "forward").out
    frame.assign(known=frame["day"] + pd.Timedelta("1D")).to_csv("t.csv", index=False)
    lines = run(*command, "interval-disjoint").out.splitlines()
    assert [line for line in lines if "LEAK" in line] == snapshot(name="overlapping")


EQUIVALENT_IDS = [
    ("17", "17.0"),
    ("000973", "973"),
    ("AAPL", "aapl"),
    ("ＡＢ１", "AB1"),
    ("+5", "5"),
    ("a  b", "a b"),
    ("0", "0.0"),
    ("1337994", "1.337994000000000000e+06"),
    ("1000000", "1e+06"),
    ("1337994", "1,337,994"),
    ("1337994", "1.337.994"),
    ("1.5", "1,5"),
    ("0017", "'0017"),
    ("0017", '="0017"'),
    ("123456789212892024", "123456789212892000"),
    ("0f8fad5b-d9cb-469f-a165-70867728950e", "0F8FAD5BD9CB469FA16570867728950E"),
    ("0f8fad5b-d9cb-469f-a165-70867728950e", "0f8fad5bd9cb469fa16570867728950e"),
    ("2020-01-02 09:00:00+09:00", "2020-01-01T19:00:00.000-0500"),
]


def build_id_table(*names_and_sides):
    return pd.DataFrame(names_and_sides, columns=["name", "side"])


@pytest.mark.parametrize(("role", "rule"), [("id", "duplicate-key"), ("group", "group-overlap")])
@pytest.mark.parametrize(("one", "other"), EQUIVALENT_IDS)
def test_equivalent_ids_on_different_sides_are_reported(role, rule, one, other):
    options = {"split": "side", role: "name"}
    table = build_id_table((one, "train"), ("z", "train"), (other, "test"))
    (finding,) = foldseal.check(table, **options).findings
    assert (finding.rule, finding.count) == (rule, 1)
    assert foldseal.check(table, exact_ids=True, **options).ok
    assert foldseal.check(
        build_id_table((one, "train"), (other, "train"), ("z", "test")), **options
    ).ok


@pytest.mark.parametrize("other", ["170", "1.7", "17.01", "-17", "17a", "0x17", "17e0", "1,7"])
def test_distinct_ids_are_not_reported_as_collision(other):
    assert foldseal.check(
        build_id_table(("017", "train"), (other, "test")), split="side", id="name"
    ).ok


@pytest.mark.parametrize("step", [1, 7, 10**6])
def test_sequential_long_ids_do_not_collide(step):
    frame = pd.DataFrame({"name": [10**17 + step * number for number in range(3000)]})
    assert foldseal.check(train=frame[frame.index % 3 > 0], test=frame[::3], id="name").ok


def test_long_id_with_one_trailing_zero_does_not_collide():
    table = build_id_table(("1700000000000451", "train"), ("1700000000000450", "test"))
    assert foldseal.check(table, split="side", id="name").ok


def test_ids_truncated_by_spreadsheet_are_detected():
    train = pd.DataFrame({"name": [123456789012345678 + 987654321 * n for n in range(50)]})
    (finding,) = foldseal.check(train=train, test=train[:9] // 1000 * 1000, id="name").findings
    assert (finding.rule, finding.count) == ("duplicate-key", 9)


def test_colliding_chinese_ids_are_not_escaped():
    table = build_id_table(("客户A", "train"), ("客户ａ", "test"))
    (finding,) = foldseal.check(table, split="side", id="name").findings
    assert "'客户A'" in finding.message
    assert "'客户\\uff41'" in finding.message


def test_decimal_commas_apply_to_labels_but_not_groups():
    Path("train.csv").write_text('lot,y\n"1,2",0.5\nb,1.5\n')
    Path("test.csv").write_text("lot;y\n1,2;2,5\n")
    sides = {"train": "train.csv", "test": "test.csv", "label": "y"}
    (finding,) = foldseal.check(group="lot", exact_ids=True, **sides).findings
    assert finding.rule == "group-overlap"
    assert foldseal.freeze(out="frozen", test_labels="labels.csv", **sides).ok
    assert pd.read_csv("labels.csv")["y"].tolist() == [2.5]


def test_fold_name_cannot_inject_ci_command():
    frame = pd.concat([build_series().assign(fold=name) for name in ("::error::x", "##[error]y")])
    frame.to_csv("t.csv", index=False)
    command = ["check", "t.csv", "--split", "side", "--fold", "fold", "--repeated", *TIME_FLAGS]
    out = run(*command).assert_passed().out
    assert "error::x" in out
    assert not [line for line in out.splitlines() if line.lstrip().startswith("::")]
    as_json = audit(*command).out
    assert "##[" not in out + as_json
    assert "##[error]y" in str(json.loads(as_json))


def test_wide_characters_keep_columns_aligned():
    frame = pd.concat([build_series().assign(fold=name) for name in ("第一折", "second")])
    frame.to_csv(Path("t.csv"), index=False)
    out = run("check", "t.csv", "--split", "side", "--fold", "fold", "--repeated", *TIME_FLAGS).out
    timelines = [line.replace("第一折", "first ") for line in out.splitlines() if "###" in line]
    assert [timeline.index("#") for timeline in timelines] == [timelines[0].index("#")] * 2


def test_invalid_times_are_not_also_reported_as_empty_side():
    frame = pd.DataFrame({"day": ["2020-01-01", "2020-01-02", "soon"]})
    report = foldseal.check(train=frame[:2], test=frame[2:], time="day", label_time="day")
    assert [finding.rule for finding in report.findings] == ["value-invalid"]
