"""`check` detects leakage in splits created by other tools."""

from pathlib import Path

import numpy as np
import pytest
from sklearn.model_selection import GroupKFold, KFold, StratifiedKFold, TimeSeriesSplit

import foldseal
from support.running import audit, run
from support.tables import make_grouped_frame, make_time_series_frame

TIMES = ["--time", "day", "--label-time", "known"]


def run_check(rows, *options, header="id,day,known,side"):
    """Run `check` on `rows`, in which integers are days of January 2020."""
    cells = ([f"2020-01-{c:02d}" if isinstance(c, int) else c for c in row] for row in rows)
    Path("t.csv").write_text("\n".join([header, *map(",".join, cells)]))
    return audit("check", "t.csv", "--split", "side", *options)


def check_folds(rows, *options):
    return run_check(
        rows, "--fold", "fold", "--id", "id", *options, header="fold,id,day,known,side"
    )


def get_finding_counts(report):
    return [(finding.rule, finding.fold, finding.count) for finding in report.findings]


def test_valid_split_passes_with_side_aliases():
    rows = [("a", 1, 2, "Fit"), ("a", 3, 4, "val"), ("a", 5, 6, "score")]
    assert len(run_check(rows, *TIMES).assert_passed().evidence["boundaries"]) == 2


def test_each_violated_split_boundary_produces_separate_finding():
    rows = [("a", 1, 3, "train"), ("b", 1, 4, "train"), ("a", 3, 5, "valid"), ("a", 5, 6, "test")]
    findings = run_check(rows, "--id", "id", *TIMES).findings
    assert [(f["rule"], f["line"], f["count"]) for f in findings] == [
        ("purge-violated", 2, 2),
        ("purge-violated", 4, 1),
    ]


def test_future_train_rows_pass_interval_disjoint_but_fail_forward(snapshot):
    rows = [("a", 1, 2, "test"), ("a", 3, 4, "train")]
    assert run_check(rows, *TIMES).get_finding("purge-violated")["message"] == snapshot
    run_check(rows, *TIMES, "--guarantee", "interval-disjoint").assert_passed()
    rows.append(("b", 2, 2, "train"))
    assert run_check(rows, *TIMES, "--guarantee", "interval-disjoint").rules == {"purge-violated"}


def test_interval_overlap_is_detected_between_any_two_sides():
    rows = [("a", 1, 2, "train"), ("a", 8, 9, "validation"), ("a", 2, 3, "test")]
    assert run_check(rows, *TIMES, "--guarantee", "interval-disjoint").rules == {"purge-violated"}


@pytest.mark.parametrize(
    ("rows", "options", "rule"),
    [
        ([("a", 1, 2, "train"), ("a", 3, 4, "test")], ["--id", "id", "--no-time"], "duplicate-key"),
        (
            [("a", 1, 2, "train"), ("a", 3, 4, "test")],
            ["--group", "id", "--no-time"],
            "group-overlap",
        ),
        ([("a", 1, 2, "train")], TIMES, "split-invalid"),
        ([("a", 1, 2, "test")], TIMES, "split-invalid"),
        ([], TIMES, "split-invalid"),
        ([("a", 1, 2, "train"), ("a", 3, 4, "test"), ("b", 3, 4, "x")], TIMES, "split-invalid"),
        ([("a", 1, 2, "train"), ("a", 3, 4, "test"), ("b", 2, "", "fit")], TIMES, "value-invalid"),
    ],
)
def test_single_defect_triggers_single_rule(rows, options, rule):
    assert run_check(rows, *options).rules == {rule}


def test_fold_table_is_checked_per_fold():
    rows = [("1", "a", 1, 2, "fit"), ("1", "a", 3, 4, "score")]
    rows += [("2", "a", 1, 2, "fit"), ("2", "a", 3, 4, "fit"), ("2", "a", 5, 6, "score")]
    assert check_folds(rows, *TIMES).assert_passed().evidence["fold_count"] == 2
    rescored = [*rows, ("3", "a", 1, 2, "fit"), ("3", "a", 5, 6, "score")]
    assert check_folds(rescored, *TIMES).get_finding("score-overlap")["fold"] == 3
    check_folds(rescored, *TIMES, "--repeated").assert_passed()
    overlapping = check_folds([*rows, ("2", "a", 5, 6, "fit")], *TIMES)
    assert overlapping.rules == {"duplicate-key", "purge-violated"}
    assert check_folds([*rows, ("3", "a", 1, 2, "fit")], *TIMES).rules == {"split-invalid"}


@pytest.mark.parametrize(
    "options",
    [
        pytest.param(["--no-time", "--keys-only"], id="no_rules"),
        pytest.param([], id="no_options"),
        pytest.param(["--id", "id"], id="id_only"),
        pytest.param(["--group", "id"], id="group_only"),
        pytest.param(
            [*TIMES, "--guarantee", "disjoint", "--guarantee", "forward"], id="two_guarantees"
        ),
        pytest.param([*TIMES, "--label", "id", "--label", "day"], id="two_labels"),
        pytest.param([*TIMES, "--no-time"], id="time_and_no_time"),
        pytest.param([*TIMES, "--groups", "apart"], id="apart_without_group"),
        pytest.param(["--id", "id", "--no-time", "--time-unit", "step"], id="unit_without_time"),
        pytest.param([*TIMES, "--train", "t.csv"], id="table_and_train"),
        pytest.param(["--time", "day"], id="no_label_time"),
    ],
)
def test_invalid_options_are_usage_errors(options, snapshot):
    run_check([("a", 1, 2, "train"), ("b", 3, 4, "test")], *TIMES).assert_passed()
    result = run("check", "t.csv", "--split", "side", *options)
    assert (result.code, result.out) == (2, "")
    assert result.err == snapshot


def test_horizon_option_is_rejected():
    rows = [("a", 1, 2, "train"), ("b", 3, 4, "test")]
    run_check(rows, *TIMES, "--horizon", 2).assert_usage_error("--horizon")


def test_splitter_leaks_are_counted_per_fold():
    frame, splitter = make_time_series_frame().sort_values("day"), TimeSeriesSplit(4, gap=3)
    expected = [
        ("purge-violated", number, (frame["known"].iloc[fit] >= frame["day"].iloc[score[0]]).sum())
        for number, (fit, score) in enumerate(splitter.split(frame), 1)
    ]
    for splits in (splitter, splitter.split(frame)):
        assert (
            get_finding_counts(foldseal.check(splits, frame, time="day", label_time="known"))
            == expected
        )
    assert foldseal.check(TimeSeriesSplit(4, gap=16), frame, time="day", label_time="known").ok


def test_splitter_receives_label_and_groups():
    frame = make_grouped_frame()
    assert foldseal.check(GroupKFold(3), frame, group="patient").ok
    assert foldseal.check(StratifiedKFold(3), frame, label="kind").ok
    assert {
        f.rule for f in foldseal.check(KFold(3).split(frame), frame, group="patient").findings
    } == {"group-overlap"}


def test_overlapping_and_empty_index_pairs_are_reported():
    report = foldseal.check([([0, 1, 2], [2, 3]), ([0], [3]), ([0], [])], make_grouped_frame())
    assert get_finding_counts(report) == [
        ("duplicate-key", 1, 1),
        ("score-overlap", 2, 1),
        ("split-invalid", 3, 1),
    ]


@pytest.mark.parametrize("pairs", [[], [([0], [-1])], [([0], [90])], [([0], np.array([1.5]))]])
def test_invalid_index_pairs_are_usage_errors(pairs):
    with pytest.raises(foldseal.UsageError):
        foldseal.check(pairs, make_grouped_frame())
