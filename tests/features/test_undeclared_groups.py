"""The rule `group-undeclared`, and the options that resolve it."""

import re
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pytest

import foldseal
from foldseal.results.result import Finding

RULE = "group-undeclared"


def make_visits(patient_count: int = 60, visit_count: int = 4, seed: int = 0) -> pd.DataFrame:
    """Return visits that are split at random, with one label for each patient."""
    rng = np.random.default_rng(seed)
    patients = np.repeat(np.arange(patient_count), visit_count)
    return pd.DataFrame(
        {
            "patient": patients,
            "x": rng.normal(size=len(patients)),
            "y": rng.integers(0, 2, patient_count)[patients],
            "side": np.where(rng.random(len(patients)) < 0.25, "test", "train"),
        }
    )


def make_recordings(template: str = "rec_S{patient}_{row}") -> pd.DataFrame:
    """Return visits whose patient occurs only inside the column `name`."""
    frame = make_visits()
    names = [
        template.format(patient=patient, row=row, side=side)
        for row, (patient, side) in enumerate(zip(frame.patient, frame.side, strict=True))
    ]
    return frame.drop(columns="patient").assign(name=names)


def get_findings(frame: pd.DataFrame, **options: Any) -> list[Finding]:
    report = foldseal.check(frame, split="side", label="y", **options)
    return [finding for finding in report.findings if finding.rule == RULE]


def count_shared_rows(frame: pd.DataFrame) -> int:
    is_test = frame.side == "test"
    return int(frame.patient[is_test].isin(frame.patient[~is_test]).sum())


@pytest.mark.parametrize("prefix", ["", "P"])
@pytest.mark.parametrize("is_numeric_label", [False, True])
def test_column_with_constant_labels_is_reported(prefix: str, is_numeric_label: bool) -> None:
    frame = make_visits()
    if is_numeric_label:
        frame["y"] = np.random.default_rng(1).normal(size=60)[frame.patient]
    frame["patient"] = prefix + frame.patient.astype(str)
    (finding,) = get_findings(frame)
    assert (finding.column, finding.count) == ("patient", count_shared_rows(frame))
    assert "group='patient'" in finding.advice


@pytest.mark.parametrize("roles", [{}, {"id": "name"}])
@pytest.mark.parametrize(
    "template",
    ["rec_S{patient}_{row}", "data/{patient}/{row}.png", "{side}/p{patient}-{row}.png"],
)
def test_printed_pattern_declares_the_prefix(template: str, roles: dict[str, str]) -> None:
    frame = make_recordings(template)
    (finding,) = get_findings(frame, **roles)
    assert (finding.column, finding.count) == ("name", count_shared_rows(make_visits()))
    (pattern,) = re.findall("group_patterns='(.*)'", finding.advice)
    report = foldseal.check(frame, split="side", label="y", group_patterns=pattern, **roles)
    assert [finding.rule for finding in report.findings] == ["group-overlap"]


def test_prefix_is_found_in_a_table_without_features() -> None:
    (finding,) = get_findings(make_recordings().drop(columns="x"), id="name")
    assert (finding.column, finding.count) == ("name", count_shared_rows(make_visits()))


def test_prefix_is_found_in_a_large_shuffled_table() -> None:
    frame = make_visits(3000, 2).sample(frac=1, random_state=0)
    named = frame.assign(patient=[f"p{value}_{row}" for row, value in frame.patient.items()])
    assert [finding.count for finding in get_findings(named)] == [count_shared_rows(frame)]


def test_groups_shared_disables_the_rule() -> None:
    assert foldseal.check(make_visits(), split="side", label="y", groups="shared").ok


def test_mostly_constant_label_gives_a_note() -> None:
    frame = make_visits(200)
    frame.loc[::40, "y"] ^= 1
    report = foldseal.check(frame, split="side", label="y")
    assert report.ok
    assert any("group='patient'" in note for note in report.audits[0].notes)


def test_split_by_patient_passes_despite_an_equal_attribute() -> None:
    frame = make_visits()
    frame["side"] = np.where(frame.patient < 45, "train", "test")
    same_label_patient = frame.patient[(frame.side == "test") & (frame.y == frame.y[0])].iloc[0]
    assert not get_findings(frame.assign(income=frame.patient.replace(same_label_patient, 0)))


def test_categories_and_functions_of_a_number_are_not_groups() -> None:
    frame = make_visits(200)
    assert not get_findings(frame.assign(y=frame.patient > 80))
    assert not get_findings(frame.assign(y=frame.patient * 0.37))
    assert not get_findings(frame.assign(patient=[f"c{y}{row % 4}" for row, y in frame.y.items()]))
    classes = frame.patient.astype(str)
    assert not get_findings(frame.assign(patient="code" + classes, y="class" + classes))


def test_copied_rows_are_not_groups() -> None:
    frame = make_visits()
    assert not get_findings(frame.assign(x=frame.groupby("patient").x.transform("first")))


def test_attribute_of_a_timed_panel_is_not_reported() -> None:
    frame = make_visits()
    day = frame.index % 4
    frame = frame.assign(
        day=pd.Timestamp("2020-01-01") + pd.to_timedelta(day, "D"),
        side=np.where(day < 3, "train", "test"),
        patient=[f"p{value}_a" for value in frame.patient],
        name=[f"n{value}" for value in frame.patient],
    )
    assert not get_findings(frame, id="patient", time="day", label_time="day")


def test_random_freeze_stops_until_the_group_is_declared(tmp_path: Path) -> None:
    frame = make_visits().drop(columns="side").sample(frac=1, random_state=0, ignore_index=True)
    with pytest.raises(foldseal.AuditError) as error:
        foldseal.freeze(frame, tmp_path / "split", label="y")
    assert {(item.rule, item.column) for item in error.value.report.findings} == {(RULE, "patient")}
    assert not (tmp_path / "split").exists()
    assert foldseal.freeze(frame, label="y", group="patient", dry_run=True).ok
    foldseal.freeze(frame, tmp_path / "split", label="y", groups="shared")
    assert foldseal.folds(tmp_path / "split").ok
    assert foldseal.check(frame, sealed=tmp_path / "split").ok


def test_freeze_stores_the_capture_as_a_group(tmp_path: Path) -> None:
    frame = make_recordings().drop(columns="side")
    foldseal.freeze(frame, tmp_path, id="name", label="y", group_patterns="name:^(.+)_")
    (manifest_path,) = tmp_path.glob("*manifest*.csv")
    sides_by_group = pd.read_csv(manifest_path).groupby("name_group").split.nunique()
    assert (len(sides_by_group), sides_by_group.max()) == (60, 1)
    assert foldseal.verify(tmp_path).ok
    assert foldseal.check(frame, sealed=tmp_path).ok


@pytest.mark.parametrize("pattern", ["name", "name:(", "name:rec", "name:(S1)_", "absent:(.)", 3])
def test_invalid_pattern_is_a_usage_error(pattern: Any) -> None:
    with pytest.raises(foldseal.UsageError):
        get_findings(make_recordings(), group_patterns=pattern)
