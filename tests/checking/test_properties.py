"""`check` matches a reference oracle, and adding rows never makes a failing split pass."""

import random
from dataclasses import replace

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from foldseal.dataset import purge
from support.user_splits import make_valid_case, mutate_case, run_campaign, run_check


def test_check_matches_oracle_on_single_mutations():
    outcomes = dict(run_campaign(range(250)))
    assert set(outcomes.values()) == {"both pass", "both fail"}, outcomes


def test_adding_duplicate_or_leaking_row_preserves_failure(tmp_path):
    failure_count = 0
    for seed in range(80):
        rng = random.Random(seed)
        case, with_ids = mutate_case(rng, make_valid_case(rng)), bool(seed % 2)
        if run_check(case, tmp_path, with_ids) != 1:
            continue
        failure_count += 1
        for _ in range(4):
            row = rng.choice(case.rows)
            is_leak = case.timed and row["side"] != "train" and rng.random() < 0.3
            case = replace(case, rows=[*case.rows, row | {"side": "train"} if is_leak else row])
            assert run_check(case, tmp_path, with_ids) == 1, case
    assert failure_count > 20


def generate_intervals(max_start):
    pairs = st.tuples(st.integers(0, max_start), st.integers(0, max_start // 4))
    return st.lists(pairs.map(lambda pair: (pair[0], sum(pair))), min_size=1, max_size=8)


@given(
    st.sampled_from([10, 200]).flatmap(
        lambda max_start: st.tuples(*[generate_intervals(max_start)] * 2)
    )
)
def test_interval_overlap_matches_closed_interval_definition(sides):
    fit, score = sides
    expected = [any(a <= d and c <= b for c, d in score) for a, b in fit]
    columns = [column for side in sides for column in np.array(side, np.uint8).T]
    assert purge.find_interval_overlaps(*columns).tolist() == expected
