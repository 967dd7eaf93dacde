"""An empty label is valid only at the end of the table or of a series."""

import numpy as np
import pandas as pd
import pytest

import foldseal

ROLES = {"id": "id", "time": "day", "label": "y", "dry_run": True}
DAYS = pd.date_range("2022-01-01", periods=200)
LABEL_TIMES = [{"label_time": "known"}, {"horizon": 4}, {"horizon": "4d"}]


def build_events():
    """Return one row per id, with no label where the label time is after the last day."""
    rng = np.random.RandomState(0)
    frame = pd.DataFrame({"id": rng.permutation(400), "day": DAYS.repeat(2)})
    frame["known"] = frame["day"] + pd.to_timedelta(rng.randint(1, 9, 400), "D")
    return frame.assign(y=np.where(frame["known"] > DAYS[-1], np.nan, rng.randint(2, size=400)))


def build_panel(days_by_id):
    """Return series whose label is known four rows later."""
    frame = pd.concat(pd.DataFrame({"id": name, "day": days}) for name, days in days_by_id.items())
    frame = frame.reset_index(drop=True)
    frame["known"] = frame.groupby("id")["day"].shift(-4)
    values = np.random.RandomState(0).standard_normal(len(frame))
    return frame.assign(y=np.where(frame["known"].isna(), np.nan, values))


@pytest.mark.parametrize("has_label_time", [True, False])
@pytest.mark.parametrize("has_repeated_id", [True, False])
def test_non_pending_empty_labels_require_drop_unlabelled(has_label_time, has_repeated_id):
    frame = build_events()
    if has_repeated_id:
        frame.loc[300, "id"] = frame.loc[0, "id"]
    pending_count = frame["y"].isna().sum()
    frame.loc[[11, 90, 250], "y"] = None
    if not has_label_time:
        frame["known"] = frame["known"].where(frame["y"].notna())
    with pytest.raises(foldseal.AuditError) as raised:
        foldseal.freeze(frame, label_time="known", **ROLES)
    assert {(f.rule, f.count) for f in raised.value.report.findings} == {("value-invalid", 3)}
    report = foldseal.freeze(frame, label_time="known", drop_unlabelled=True, **ROLES)
    dropped = report.audits[0].evidence["dropped"]
    assert (dropped["no label"], dropped["label not known yet"]) == (3, pending_count)


@pytest.mark.parametrize("options", LABEL_TIMES)
def test_rows_dropped_from_truncated_series_are_counted_separately(options, snapshot):
    frame = build_panel({"a": DAYS, "b": DAYS[:60], "c": DAYS[:150], "d": DAYS[30:]})
    result = foldseal.freeze(frame, **ROLES, **options).audits[0]
    dropped = result.evidence["dropped"]
    assert (dropped["label not known yet"], dropped["series ended early"]) == (8, 8)
    assert result.notes == snapshot


@pytest.mark.parametrize("options", LABEL_TIMES[:2])
def test_series_with_gap_is_not_counted_as_ended_early(options):
    frame = build_panel({"a": DAYS, "b": DAYS[:100].append(DAYS[-1:])})
    result = foldseal.freeze(frame, **ROLES, **options).audits[0]
    assert result.evidence["dropped"]["label not known yet"] == 8
    assert "series ended early" not in result.evidence["dropped"]
    complete = foldseal.freeze(build_panel({"a": DAYS, "b": DAYS}), **ROLES, **options).audits[0]
    assert len(result.notes) == len(complete.notes)


@pytest.mark.parametrize("options", LABEL_TIMES)
def test_series_padded_with_empty_labels_is_counted_as_ended_early(options):
    frame = build_panel({"a": DAYS, "b": DAYS})
    frame.loc[(frame["id"] == "b") & (frame["day"] >= DAYS[100]), "y"] = None
    dropped = foldseal.freeze(frame, **ROLES, **options).audits[0].evidence["dropped"]
    assert (dropped["label not known yet"], dropped["series ended early"]) == (9, 95)
