"""`balance`, `bootstrap_fit` and `size` match their definitions and scikit-learn."""

import json
import re
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import GroupKFold

import foldseal
from support.tables import create_plan, make_grouped_frame, make_policy, to_index_sets


def generate_uneven_groups(seed):
    rng = np.random.RandomState(seed)
    sizes = rng.choice([1, 1, 1, 2, 3, 7, 20], rng.randint(8, 40))
    groups = rng.permutation(np.repeat(np.arange(len(sizes)), sizes))
    return pd.DataFrame({"g": groups, "y": rng.choice(list("aab"), len(groups))})


@pytest.mark.parametrize("seed", range(12))
def test_balanced_fold_sizes_match_scikit_learn(seed):
    frame, folds = generate_uneven_groups(seed), 2 + seed % 5
    document = make_policy("k-fold", folds=folds, seed=seed, balance=True)
    actual = [score for _, score in create_plan(frame, "d", document, group="g").cv(frame)]
    expected = [score for _, score in GroupKFold(folds).split(frame, groups=frame["g"])]
    assert sorted(map(len, actual)) == sorted(map(len, expected))
    assert sum(frame["g"].iloc[score].nunique() for score in actual) == frame["g"].nunique()


def test_balanced_repeats_differ_with_distinct_group_sizes():
    frame = pd.DataFrame({"g": np.repeat(range(12), range(8, 20))})
    document = make_policy("k-fold", folds=3, repeats=3, balance=True)
    scored = {
        frozenset(score) for _, score in create_plan(frame, "d", document, group="g").cv(frame)
    }
    assert len(scored) > 6


def test_balanced_stratified_folds_equalize_class_counts():
    large = [(group, "abc"[row % 3]) for group in range(3) for row in range(4 + 3 * group)]
    frame = pd.DataFrame(large + [(9 + n, "abcdefg"[n % 7]) for n in range(98)], columns=["g", "y"])
    document = make_policy("k-fold", folds=4, stratify=True, balance=True)
    plan = create_plan(frame, "d", document, group="g", label="y")
    counts = pd.DataFrame([frame["y"].iloc[score].value_counts() for _, score in plan.cv(frame)])
    assert (counts.max() - counts.min()).max() <= 1
    assert np.ptp(counts.sum(axis=1)) <= 1


def test_explicit_default_parameters_do_not_change_stored_policy(tmp_path):
    baseline = {"construction": "k-fold"}
    explicit = baseline | {"balance": False, "bootstrap_fit": False}
    create_plan(make_grouped_frame(), "d", make_policy("nested", outer=baseline, inner=baseline))
    assert foldseal.folds("d", policy=make_policy("nested", outer=explicit, inner=explicit))
    (stored,) = (tmp_path / "d").glob("*policy*")
    assert json.loads(stored.read_bytes())["inner"].keys() == {
        *("construction", "folds", "repeats", "seed", "stratify")
    }


@pytest.mark.parametrize("group", [None, "patient"])
@pytest.mark.parametrize("stratify", [False, True])
def test_bootstrap_fit_resamples_fit_side_and_keeps_score_side(group, stratify):
    frame, roles = make_grouped_frame(), {"label": "kind", "group": group}
    shared = {"folds": 3, "repeats": 2, "stratify": stratify}
    baseline = create_plan(frame, "p", make_policy("k-fold", **shared), **roles)
    drawn = create_plan(frame, "d", make_policy("k-fold", bootstrap_fit=True, **shared), **roles)
    unit = frame[group] if group else frame.index.to_series()
    for (fit, score), (draw, same_score) in zip(baseline.cv(frame), drawn.cv(frame), strict=True):
        assert list(score) == list(same_score)
        assert set(draw) < set(fit)
        draw_counts = pd.Series(np.bincount(draw, minlength=len(frame))).groupby(unit)
        assert draw_counts.nunique().max() == 1
        assert draw_counts.max().sum() == unit.iloc[fit].nunique()
        if stratify and not group:
            assert Counter(frame["kind"].iloc[draw]) == Counter(frame["kind"].iloc[fit])


def test_bootstrapped_nested_keeps_drawn_row_on_one_inner_side():
    frame = make_grouped_frame()
    levels = list(create_plan(frame, "d", "bootstrapped-nested").nested(frame))
    assert sorted(row for _, score, _ in levels for row in score) == list(range(len(frame)))
    for fit, score, inner in levels:
        assert len(set(fit)) < len(fit) == len(frame) - len(score)
        assert inner.get_n_splits() == 5
        for inner_fit, inner_score in inner:
            assert sorted([*inner_fit, *inner_score]) == list(range(len(fit)))
            assert not set(fit[inner_fit]) & set(fit[inner_score])


@pytest.mark.parametrize(("size", "rows"), [(30, 30), (0.5, 45), (90, 90)])
def test_size_sets_number_of_drawn_rows(size, rows):
    frame, rng = make_grouped_frame(), np.random.RandomState(4)
    plan = create_plan(frame, "d", make_policy("bootstrap", size=size, replicates=3, seed=4))
    draws = [set(rng.randint(90, size=rows, dtype=np.int64)) for _ in range(3)]
    assert to_index_sets(plan.cv(frame)) == [(draw, set(range(90)) - draw) for draw in draws]


def test_stratified_subsample_keeps_class_proportions():
    frame = pd.DataFrame({"y": list("a" * 30 + "b" * 20 + "c" * 10)})
    document = make_policy("bootstrap", size=12, stratify=True, replicates=3)
    for fit, _ in create_plan(frame, "d", document, label="y").cv(frame):
        assert Counter(frame["y"].iloc[fit]) == {"a": 6, "b": 4, "c": 2}


@pytest.mark.parametrize("unit", ["moving-block", "circular-block", "stationary"])
def test_block_bootstrap_size_is_number_of_timestamps(unit):
    frame = pd.DataFrame({"day": pd.date_range("2020-01-01", periods=50)})
    document = make_policy("bootstrap", unit=unit, block_length=4, size=18, replicates=20)
    plan = create_plan(frame, "d", document, time="day", horizon=0)
    assert set(plan.estimate(len, frame).replicates) == {18}


def test_size_above_row_count_is_rejected():
    foldseal.freeze(make_grouped_frame(), "d", validation_size=0, test_size=0)
    (finding,) = foldseal.folds(
        "d", policy=make_policy("bootstrap", size=91, replicates=2)
    ).findings
    assert finding.rule == "policy-invalid"
    assert {"90", "91"} <= set(re.findall(r"\d+", finding.message))


def test_subsample_standard_error_is_rescaled_to_full_sample():
    frame = pd.DataFrame({"y": np.random.RandomState(0).standard_normal(200)})
    result = create_plan(frame, "d", "half-size-bootstrap").estimate(
        lambda rows: rows["y"].mean(), frame
    )
    # With 1,000 replicates, the relative error is 2.2%. Without rescaling it would be 41%.
    assert result.standard_error == pytest.approx(frame["y"].sem(), rel=0.08)
