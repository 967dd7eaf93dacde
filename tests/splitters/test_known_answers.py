"""Splitters match hand-computed results and other libraries."""

import math

import arch.bootstrap
import numpy as np
import pandas as pd
import pytest
from sklearn import model_selection

import foldseal
from support.tables import (
    create_plan,
    make_grouped_frame,
    make_policy,
    make_time_series_frame,
    to_index_sets,
)

ZERO_HORIZON = {"time": "day", "horizon": 0}


def build_daily_frame(day_count):
    return pd.DataFrame({"day": pd.date_range("2020-01-01", periods=day_count)})


def compute_mean(frame):
    return frame["y"].mean()


def test_expanding_blocks_purge_two_day_horizon():
    frame = build_daily_frame(10).assign(known=lambda rows: rows["day"] + pd.Timedelta(days=2))
    document = make_policy("expanding-date-blocks", blocks=2)
    plan = create_plan(frame, "d", document, time="day", label_time="known")
    assert to_index_sets(plan.cv(frame)) == [({0, 1, 2}, {5, 6, 7, 8, 9})]


@pytest.mark.parametrize(
    "document",
    [
        make_policy("expanding-date-blocks", blocks=3),
        make_policy("rolling-date-windows", fit_dates=1, score_dates=1),
        make_policy("purged-k-fold", folds=3),
        make_policy("combinatorial-purged", blocks=4, score_blocks=2),
    ],
)
def test_splitters_keep_each_date_on_one_side(document):
    frame = build_daily_frame(4).loc[np.repeat(range(4), [3, 1, 4, 2])].assign(id=range(10))
    for pair in create_plan(frame, "d", document, id="id", **ZERO_HORIZON).cv(frame):
        for side in pair:
            assert frame["day"].isin(frame["day"].iloc[side]).sum() == len(side)


def test_repeated_bootstrap_rows_do_not_span_inner_fold_sides():
    def draw_rows(seed):
        return sorted(np.random.RandomState(seed).randint(6, size=6, dtype=np.int64))

    seed = next(seed for seed in range(10_000) if draw_rows(seed) == [0, 0, 1, 2, 2, 3])
    outer = {"construction": "bootstrap", "replicates": 1, "seed": seed}
    document = make_policy("nested", outer=outer, inner={"construction": "k-fold", "folds": 2})
    frame = pd.DataFrame({"x": range(6)})
    ((fit, score, inner),) = create_plan(frame, "d", document).nested(frame)
    assert (sorted(fit), sorted(score)) == ([0, 0, 1, 2, 2, 3], [4, 5])
    for inner_fit, inner_score in inner.split(frame.iloc[fit]):
        assert sorted([*inner_fit, *inner_score]) == list(range(6))
        assert not set(fit[inner_fit]) & set(fit[inner_score])


def test_moving_block_bootstrap_covers_every_date():
    document = make_policy("bootstrap", unit="moving-block", block_length=3, replicates=60)
    create_plan(build_daily_frame(11), "d", document, **ZERO_HORIZON)
    foldseal.export("d", "plan", output="members.csv")
    members = pd.read_csv("members.csv")
    drawn = members[members["split"] == "fit"]
    assert drawn["day"].nunique() == 11
    assert (
        set(drawn.groupby("fold").size()) == set(members.groupby("fold")["day"].nunique()) == {11}
    )
    assert members.groupby(["fold", "day"])["split"].nunique().max() == 1


def test_jackknife_of_mean_matches_formula():
    frame = pd.DataFrame({"y": [2, 4, 9]})
    result = create_plan(frame, "d", "leave-one-out", label="y").estimate(compute_mean, frame)
    error = math.sqrt(13 / 3)
    assert (result.value, result.standard_error) == pytest.approx((5, error))
    assert result.interval(0.95) == pytest.approx((5 - 1.959964 * error, 5 + 1.959964 * error))


def test_row_bootstrap_draws_63_percent_of_rows():
    frame = pd.DataFrame({"y": np.arange(100.0)})
    plan = create_plan(frame, "d", "bootstrap", label="y")
    fractions = [len(set(fit)) / 100 for fit, _ in plan.cv(frame)]
    assert np.mean(fractions) == pytest.approx(0.634, abs=0.004)
    means = [frame["y"].values[fit].mean() for fit, _ in plan.cv(frame)]
    result = plan.estimate(compute_mean, frame)
    assert result.standard_error == pytest.approx(np.std(means, ddof=1))
    assert result.interval(0.9) == pytest.approx(np.quantile(means, [0.05, 0.95]))


def test_repeated_group_draws_get_distinct_ids():
    frame = make_grouped_frame()
    document = make_policy("bootstrap", unit="group", replicates=20)
    plan = create_plan(frame, "d", document, group="patient")
    result = plan.estimate(lambda rows: rows["patient"].nunique(), frame)
    assert set(result.replicates) == {result.value}


def test_non_finite_statistic_is_usage_error():
    frame = pd.DataFrame({"y": [2, 4, 9]})
    plan = create_plan(frame, "d", "leave-one-out")
    with pytest.raises(foldseal.UsageError, match=r"\b1\b.*\b3\b"):
        plan.estimate(lambda rows: 1 if 9 in rows["y"].values else math.nan, frame)


def compute_mean_difference(rows):
    return rows["x"][rows["y"] == 1].mean() - rows["x"][rows["y"] == 0].mean()


@pytest.mark.parametrize("rows_in_group", [1, 3])
def test_exact_permutation_test_matches_known_p_values(rows_in_group):
    frame = pd.DataFrame({"x": range(6), "y": [0, 0, 0, 1, 1, 1]})
    frame = frame.loc[frame.index.repeat(rows_in_group)].reset_index(names="unit")
    group = "unit" if rows_in_group > 1 else None
    result = create_plan(frame, "d", "permutation", label="y", group=group).estimate(
        compute_mean_difference, frame
    )
    assert len(result.replicates) == 20
    assert [result.p_value(side) for side in ("greater", "less", "two-sided")] == [0.05, 1, 0.1]
    # Only the observed 3, and the seven differences of -1 or less, are as far from 1.
    assert result.p_value(center=1) == 8 / 20


def test_sampled_permutation_p_value_includes_observed_statistic():
    frame = pd.DataFrame({"x": range(40), "y": [0] * 20 + [1] * 20})
    plan = create_plan(frame, "d", make_policy("permutation", replicates=99), label="y")
    assert plan.estimate(compute_mean_difference, frame).p_value("greater") == 1 / 100


@pytest.mark.parametrize(
    ("document", "reference"),
    [
        (
            make_policy("k-fold", folds=7, seed=3),
            model_selection.KFold(7, shuffle=True, random_state=3),
        ),
        (
            make_policy("k-fold", folds=4, seed=1, repeats=3),
            model_selection.RepeatedKFold(n_splits=4, n_repeats=3, random_state=1),
        ),
        *(
            (
                make_policy("shuffle-split", repeats=3, score_size=size, seed=2),
                model_selection.ShuffleSplit(3, test_size=size, random_state=2),
            )
            for size in (0.25, 31)
        ),
        (make_policy("leave-one-out"), model_selection.LeaveOneOut()),
    ],
)
def test_folds_match_scikit_learn(document, reference):
    frame = make_grouped_frame()
    assert to_index_sets(create_plan(frame, "d", document).cv(frame)) == to_index_sets(
        reference.split(frame)
    )


def test_stratified_class_counts_differ_by_at_most_one():
    frame = make_grouped_frame(rows=97)
    plan = create_plan(frame, "d", "stratified-k-fold", label="kind")
    counts = pd.DataFrame([frame["kind"].iloc[score].value_counts() for _, score in plan.cv(frame)])
    assert (counts.max() - counts.min()).max() <= 1


@pytest.mark.parametrize(
    ("unit", "reference"),
    [
        ("moving-block", arch.bootstrap.MovingBlockBootstrap),
        ("circular-block", arch.bootstrap.CircularBlockBootstrap),
        ("stationary", arch.bootstrap.StationaryBootstrap),
    ],
)
def test_block_bootstrap_standard_errors_match_arch(unit, reference):
    noise = np.random.RandomState(0).standard_normal(309)
    frame = build_daily_frame(300).assign(y=np.convolve(noise, np.ones(10), "valid"))
    document = make_policy("bootstrap", unit=unit, block_length=12, replicates=3000)
    actual = (
        create_plan(frame, "d", document, **ZERO_HORIZON)
        .estimate(compute_mean, frame)
        .standard_error
    )
    expected = reference(12, frame["y"].values, seed=1).apply(np.mean, 3000).std(ddof=1)
    # Each has a relative error of 1 / sqrt(2 * 3000); this is three times that of their ratio.
    assert actual == pytest.approx(expected, rel=0.055)


def test_block_bootstrap_preserves_dtypes_and_index():
    frame = make_time_series_frame(firms=120, days=40).sort_values(["day", "firm"])
    frame = frame.assign(kind=frame["firm"].astype("category"), note=frame["firm"].astype(object))
    document = make_policy("bootstrap", unit="moving-block", block_length=20, replicates=3)
    samples = []
    plan = create_plan(frame, "d", document, id="firm", **ZERO_HORIZON)
    plan.estimate(lambda rows: samples.append(rows) or 0, frame)
    assert len(samples) == 4
    for rows in samples:
        pd.testing.assert_frame_equal(rows, frame.loc[rows.index])


def test_block_bootstrap_rejects_cv(snapshot):
    frame = make_time_series_frame()
    plan = create_plan(frame, "d", "moving-block-bootstrap", id="firm", **ZERO_HORIZON)
    with pytest.raises(foldseal.UsageError) as raised:
        plan.cv(frame)
    assert str(raised.value) == snapshot
