"""Short runs of the mutation tests and the fuzz targets."""

import random

import pytest

from support import frozen_mutations, fuzz
from support.mutations import mutate_byte, run_campaign


@pytest.mark.parametrize(
    ("run_mutations", "seed_count"), [(run_campaign, 400), (frozen_mutations.run_campaign, 200)]
)
def test_verify_matches_oracle_on_single_mutations(run_mutations, seed_count):
    outcomes = dict(run_mutations(range(seed_count)))
    assert set(outcomes.values()) == {"both pass", "both fail"}, {
        seed: outcome for seed, outcome in outcomes.items() if not outcome.startswith("both")
    }


@pytest.mark.parametrize("reader", fuzz.SEED_INPUTS)
def test_reader_raises_no_unexpected_exception_on_corrupt_bytes(reader):
    rng = random.Random(0)
    for seed in fuzz.SEED_INPUTS[reader]:
        reader(seed)
        for _ in range(20):
            fuzz.run_target(reader, seed := mutate_byte(rng, seed))
