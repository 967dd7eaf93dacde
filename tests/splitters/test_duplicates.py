"""Duplicate rows stay on one side of each fold and do not affect replicates."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from foldseal.columnar import arrow
from foldseal.dataset.dataset import Dataset, DictionaryColumn, Labels, SourceLocation
from foldseal.plans.policy_schema import parse_named_policy
from support.tables import create_plan, make_policy

ROW_COUNT = 80
K_FOLD = {"construction": "k-fold", "folds": 3}
BOOTSTRAP = {"construction": "bootstrap", "replicates": 3}


def build_column(codes):
    return DictionaryColumn(codes, arrow.make_string_array(map(str, range(ROW_COUNT))))


def generate_dataset(seed, grouped):
    rng = np.random.RandomState(seed)
    duplicate_codes = np.arange(ROW_COUNT)
    duplicate_codes[rng.choice(ROW_COUNT, 10, replace=False)] = rng.randint(ROW_COUNT, size=10)
    groups = (build_column(np.arange(ROW_COUNT) // 2),) if grouped else ()
    label = Labels("binary", rng.randint(2, size=ROW_COUNT))
    return Dataset(
        ROW_COUNT,
        SourceLocation("table"),
        groups=groups,
        label=label,
        duplicates=build_column(duplicate_codes),
    )


def build_splitter(**document):
    return parse_named_policy(make_policy(**document), None).splitter


def assert_no_duplicate_leaks(splitter, dataset):
    for split in splitter.iter_splits(dataset):
        for column in (dataset.duplicates, *dataset.groups):
            assert not set(split.fit.take(column.codes)) & set(split.score.take(column.codes))
        assert split.fit.row_count and split.score.row_count
        if split.inner:
            assert_no_duplicate_leaks(splitter.inner_splitter, split.inner.dataset)


@pytest.mark.parametrize(
    "document",
    [
        K_FOLD,
        K_FOLD | {"stratify": True},
        K_FOLD | {"balance": True, "repeats": 2},
        K_FOLD | {"bootstrap_fit": True},
        {"construction": "shuffle-split", "repeats": 4},
        {"construction": "shuffle-split", "repeats": 4, "stratify": True},
        {"construction": "leave-one-out"},
        {"construction": "nested", "outer": K_FOLD, "inner": {"construction": "leave-one-out"}},
    ],
)
@pytest.mark.parametrize("grouped", [False, True])
def test_folds_keep_duplicates_on_one_side(document, grouped):
    for seed in range(4):
        assert_no_duplicate_leaks(build_splitter(**document), generate_dataset(seed, grouped))


@pytest.mark.parametrize(("outer", "inner"), [(BOOTSTRAP, K_FOLD), (K_FOLD, BOOTSTRAP)])
def test_nested_bootstrap_scores_no_duplicate_of_drawn_row(outer, inner):
    nested = build_splitter(construction="nested", outer=outer, inner=inner)
    assert_no_duplicate_leaks(nested, generate_dataset(0, False))


def test_folds_with_duplicates_have_balanced_sizes():
    sizes = [
        split.score.row_count
        for split in build_splitter(**K_FOLD).iter_splits(generate_dataset(0, False))
    ]
    assert sorted(sizes) == [26, 27, 27]


@pytest.mark.parametrize("grouped", [False, True])
def test_leave_one_out_purges_only_duplicates(grouped):
    dataset = generate_dataset(1, grouped)
    codes = dataset.duplicates.codes
    for split in build_splitter(construction="leave-one-out").iter_splits(dataset):
        scored = set(split.score.take(codes))
        assert list(split.fit.to_indices()) == [
            r for r in range(ROW_COUNT) if codes[r] not in scored
        ]
        assert (
            split.fit.row_count
            + split.score.row_count
            + (split.purged.row_count if split.purged else 0)
            == ROW_COUNT
        )


@pytest.mark.parametrize(
    "document",
    [
        BOOTSTRAP,
        {"construction": "leave-one-out"},
        {"construction": "permutation", "replicates": 3},
    ],
)
def test_replicate_samples_are_independent_of_duplicate_rows(document):
    def get_samples(dataset):
        splitter = build_splitter(**document)
        sample = splitter.get_estimator(dataset).get_sample_rows
        return [sample(split).to_indices().tolist() for split in splitter.iter_splits(dataset)]

    dataset = generate_dataset(2, False)
    assert get_samples(dataset) == get_samples(replace(dataset, duplicates=None))


def build_frame_with_duplicates():
    frame = pd.DataFrame(np.random.RandomState(0).standard_normal((60, 4)), columns=list("abcy"))
    return pd.concat([frame, frame[:6]], ignore_index=True)


@pytest.mark.parametrize("example", ["k-fold", "leave-one-out", "bootstrapped-nested"])
def test_frozen_duplicates_stay_on_one_side_of_stored_folds(example):
    frame = build_frame_with_duplicates()
    splits = list(create_plan(frame, "d", example, label="y").cv(frame))
    assert sum(len(score) for _, score in splits) == len(frame)
    for fit, score in splits:
        assert not set(frame["a"].iloc[fit]) & set(frame["a"].iloc[score])


def test_bootstrap_notes_that_it_ignores_duplicates(snapshot):
    plan = create_plan(build_frame_with_duplicates(), "d", make_policy(**BOOTSTRAP), label="y")
    assert " ".join(plan.report.audits[0].notes) == snapshot


def test_jackknife_omits_one_row_despite_duplicates():
    frame = build_frame_with_duplicates()
    result = create_plan(frame, "d", "leave-one-out").estimate(lambda rows: rows["y"].mean(), frame)
    assert result.standard_error == pytest.approx(frame["y"].sem())
