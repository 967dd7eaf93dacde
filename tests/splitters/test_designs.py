"""Every splitter satisfies a brute-force definition of its guarantee and purges no extra rows."""

import tempfile
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import foldseal
from foldseal.plans.policy_schema import CONSTRUCTIONS
from support.tables import make_policy

SEEDS, SMALL = st.integers(0, 99), st.integers(0, 2)


def generate_policy(construction, **parameters):
    return st.fixed_dictionaries({"construction": st.just(construction), **parameters})


FORWARD = generate_policy("expanding-date-blocks", blocks=st.integers(2, 4), gap=SMALL)
K_FOLD = generate_policy("k-fold", folds=st.integers(2, 3), seed=SEEDS, stratify=st.booleans())
DRAWS = {"replicates": st.just(3), "seed": SEEDS}
BLOCK_UNITS = st.sampled_from(["moving-block", "circular-block", "stationary"])
TIMED = {
    "expanding-date-blocks": FORWARD,
    "rolling-date-windows": generate_policy(
        "rolling-date-windows",
        fit_dates=st.integers(6, 12),
        score_dates=st.integers(1, 4),
        step=st.integers(4, 6),
        gap=SMALL,
    ),
    "grouped-forward": generate_policy(
        "grouped-forward", blocks=st.just(3), folds=st.just(2), seed=SEEDS
    ),
    "purged-k-fold": generate_policy("purged-k-fold", folds=st.integers(2, 5), embargo=SMALL),
    "combinatorial-purged": generate_policy(
        "combinatorial-purged", blocks=st.just(5), score_blocks=st.integers(1, 2), embargo=SMALL
    ),
    "bootstrap": generate_policy(
        "bootstrap", unit=BLOCK_UNITS, block_length=st.integers(1, 6), **DRAWS
    ),
    "nested": generate_policy(
        "nested",
        outer=generate_policy("expanding-date-blocks", blocks=st.just(2), gap=SMALL),
        inner=FORWARD,
    ),
}
UNTIMED = {
    "k-fold": K_FOLD,
    "shuffle-split": generate_policy(
        "shuffle-split", repeats=st.just(2), score_size=st.sampled_from([0.3, 9]), seed=SEEDS
    ),
    "leave-one-out": generate_policy("leave-one-out"),
    "bootstrap": generate_policy("bootstrap", stratify=st.booleans(), **DRAWS),
    "permutation": generate_policy("permutation", **DRAWS),
    "nested": generate_policy("nested", outer=K_FOLD, inner=K_FOLD),
}


def generate_unbalanced_panel(seed):
    rng = np.random.RandomState(seed)
    cells = [(f"g{g}", day) for g in range(6) for day in range(45) if rng.random_sample() < 0.4]
    frame = pd.DataFrame(cells, columns=["group", "day"]).sample(frac=1, random_state=rng)
    frame["day"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(frame["day"], "D")
    spans = rng.choice([0, 1, 2, 3, 7], len(frame), p=[0.2, 0.3, 0.3, 0.15, 0.05])
    frame["known"] = frame["day"] + pd.to_timedelta(spans, "D")
    return frame.assign(y=rng.randint(2, size=len(frame)), key=range(len(frame)))


def split_into_blocks(days, block_count):
    return [list(block) for block in np.array_split(np.array(days, object), block_count)]


def compute_forward_splits(rows, document):
    days, gap = sorted({row.day for row in rows}), document["gap"]
    if "blocks" in document:
        windows = [(days[0], block) for block in split_into_blocks(days, document["blocks"])[1:]]
    else:
        lead, length = document["fit_dates"] + gap, document["score_dates"]
        starts = range(0, len(days) - lead - length + 1, document["step"])
        windows = [(days[start], days[start + lead :][:length]) for start in starts]
    for first, block in windows:
        limit = days[max(days.index(block[0]) - gap, 0)]
        fit = {row for row in rows if row.day >= first and row.known < limit}
        yield fit, {row for row in rows if row.day in block}


def compute_purged_splits(rows, document):
    days = sorted({row.day for row in rows})
    blocks = split_into_blocks(days, document.get("folds") or document["blocks"])
    for chosen in combinations(blocks, document.get("score_blocks", 1)):
        fit = set(rows)
        for block in chosen:
            end = max(row.known for row in rows if row.day in block)
            embargoed = [day for day in days if day > end][: document["embargo"]]
            fit -= {r for r in rows if (r.day <= end and r.known >= block[0]) or r.day in embargoed}
        yield fit, {row for row in rows if any(row.day in block for block in chosen)}


def get_groups(rows):
    return {row.group for row in rows}


def assert_guarantee(document, frame, splitter, grouped):
    rows, kind = list(frame.itertuples(index=False)), document["construction"]
    splits = [tuple({rows[index] for index in side} for side in pair) for pair in splitter]
    assert splits
    if kind in ("expanding-date-blocks", "rolling-date-windows"):
        assert splits == list(compute_forward_splits(rows, document))
    elif "purged" in kind:
        assert splits == list(compute_purged_splits(rows, document))
        assert all(f.known < s.day or s.known < f.day for F, S in splits for f in F for s in S)
    elif kind == "grouped-forward":
        for fit, score in splits:
            origin, first_block = min(row.day for row in score), splits[:2]
            held_out = get_groups(rows) - get_groups(fit)
            assert get_groups(score) <= held_out
            assert fit == {r for r in rows if r.known < origin and r.group not in held_out}
        assert not get_groups(first_block[0][1]) & get_groups(first_block[1][1])
    else:
        for fit, score in splits:
            assert fit == set(rows) - score
            assert not (grouped and get_groups(fit) & get_groups(score))
    if kind in ("k-fold", "leave-one-out"):
        assert sorted(row for _, score in splits for row in score) == sorted(rows)


def assert_valid_replicates(document, frame, plan, grouped):
    def compute_statistic(drawn):
        if document["construction"] == "permutation":
            cells = drawn["group"] if grouped else np.zeros(len(drawn))
            return drawn.groupby(cells)["y"].sum().tolist()
        # Rows of one time have equal draw counts, and the draws total the number of times.
        draw_counts = drawn["key"].value_counts().reindex(frame["key"], fill_value=0)
        by_day = draw_counts.groupby(frame["day"].values)
        return [by_day.nunique().max(), by_day.max().sum()]

    result = plan.estimate(compute_statistic, frame)
    assert (result.replicates == result.value).all()


def test_every_construction_has_hypothesis_strategy():
    assert TIMED.keys() | UNTIMED.keys() == CONSTRUCTIONS.keys()


@pytest.mark.parametrize(
    ("timed", "kind"), [(True, kind) for kind in TIMED] + [(False, kind) for kind in UNTIMED]
)
def test_generated_folds_satisfy_declared_split_guarantee(timed, kind):
    feasible_policies = []

    @settings(max_examples=12)
    @given(SEEDS, (TIMED if timed else UNTIMED)[kind], st.booleans())
    def check_example(seed, document, grouped):
        frame, grouped = generate_unbalanced_panel(seed), grouped or kind == "grouped-forward"
        roles = {"time": "day", "label_time": "known"} if timed else {"no_time": True}
        roles |= {"id": "key", "label": "y", "group": "group" if grouped else None}
        if timed and grouped:
            roles["groups"] = "shared"
        if kind == "bootstrap" and not timed:
            document = document | {"unit": "group" if grouped else "row"}
        with tempfile.TemporaryDirectory() as path:
            foldseal.freeze(frame, path, validation_size=0, test_size=0, keys_only=True, **roles)
            if not (report := foldseal.folds(path, policy=make_policy(**document))):
                assert [finding.rule for finding in report.findings] == ["policy-invalid"]
                return
            plan = foldseal.load(path, "plan")
        feasible_policies.append(document)
        if kind == "permutation" or (timed and kind == "bootstrap"):
            assert_valid_replicates(document, frame, plan, grouped)
        else:
            assert_guarantee(document.get("outer", document), frame, plan.cv(frame), grouped)
        for fit, _, inner in plan.nested(frame) if kind == "nested" else ():
            assert_guarantee(document["inner"], frame.iloc[fit], inner, grouped)

    check_example()
    assert len(feasible_policies) >= 4
