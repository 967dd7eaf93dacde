"""The report has a note for each plan that has no leak but may give misleading scores."""

import re

import numpy as np
import pandas as pd
import pytest

from support.tables import create_plan, make_grouped_frame, make_policy


def get_notes(plan):
    """Return the notes that name the plan."""
    return [note for note in plan.report.audits[0].notes if f"'{plan.name}'" in note]


def find_integers(text):
    return [int(digits) for digits in re.findall(r"(?<![\w-])\d+(?![\w-])", text)]


def create_daily_frame(day_count, **columns):
    return pd.DataFrame({"day": pd.date_range("2020-01-01", periods=day_count), **columns})


@pytest.mark.parametrize(
    "document",
    [
        make_policy("expanding-date-blocks", blocks=4),
        make_policy("rolling-date-windows", fit_dates=5, score_dates=4, step=6),
        make_policy("purged-k-fold"),
    ],
)
def test_note_counts_never_scored_keys(document, snapshot):
    frame = create_daily_frame(30)
    plan = create_plan(frame, "d", document, time="day", horizon=0)
    unscored_count = 30 - len({row for _, score in plan.cv(frame) for row in score})
    unscored_notes = [note for note in get_notes(plan) if "(2020-01-01)" in note]
    # An expanding plan omits only its first block, which is true of every such plan.
    expected = [{unscored_count, 30}] if "step" in document else []
    assert [set(find_integers(note)) for note in unscored_notes] == expected
    assert get_notes(plan) == snapshot


@pytest.mark.parametrize(
    "document",
    [
        make_policy("k-fold", folds=3),
        make_policy("k-fold", folds=3, bootstrap_fit=True),
        make_policy("shuffle-split", repeats=6, score_size=0.5),
        make_policy("leave-one-out"),
    ],
)
def test_note_counts_fit_sides_missing_a_class(document, snapshot):
    frame = pd.DataFrame({"y": list("ab" * 10 + "ccd")})
    plan = create_plan(frame, "d", document, label="y")
    affected_fold_count = sum(frame["y"].iloc[fit].nunique() < 4 for fit, _ in plan.cv(frame))
    assert affected_fold_count
    assert any(affected_fold_count in find_integers(note) for note in get_notes(plan))
    assert get_notes(plan) == snapshot


def test_note_names_early_fold_without_positive_class(snapshot):
    frame = create_daily_frame(20_000, y=np.arange(20_000) == 7001).astype({"y": int})
    document = make_policy("expanding-date-blocks", blocks=4)
    plan = create_plan(frame, "d", document, time="day", horizon=0, label="y")
    assert any("fold-01" in note and "'1'" in note for note in get_notes(plan))
    assert get_notes(plan) == snapshot


def test_note_names_inner_fold_missing_a_class(snapshot):
    frame = pd.DataFrame({"y": list("ab" * 10 + "cc")})
    outer = {"construction": "k-fold", "folds": 2, "stratify": True}
    document = make_policy("nested", outer=outer, inner={"construction": "k-fold", "folds": 2})
    (note,) = get_notes(create_plan(frame, "d", document, label="y"))
    assert "fold-01/fold-0" in note
    assert note == snapshot


def test_note_names_fold_fitted_on_one_date(snapshot):
    frame = create_daily_frame(9, known=pd.date_range("2020-01-03", periods=9))
    document = make_policy("expanding-date-blocks", blocks=3)
    plan = create_plan(frame, "d", document, time="day", label_time="known")
    assert any("fold-01" in note and "2020-01-01" in note for note in get_notes(plan))
    assert get_notes(plan) == snapshot


@pytest.mark.parametrize("example", ["stratified-k-fold", "permutation", "leave-one-out"])
def test_plan_with_well_formed_folds_produces_no_note(example):
    assert get_notes(create_plan(make_grouped_frame(), "d", example, label="kind")) == []
